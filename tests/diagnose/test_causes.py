"""Each cause shows on its evidence, and not on a like log without it."""

import math

import numpy as np
import pytest
from helpers import NAN, falling, finding, lines, scan_one, traceback_of, write
from trainings import MISTAKES

from loss_doctor.diagnose.causes import CANDIDATES, reinforcement

GOOD, FLAT = falling(), 3 + np.random.default_rng(0).normal(0, 0.02, 400)
SET_UP = "Loading dataset\ntrainable params: 9\n"
FP16, OOM = "dtype: float16\n", "RuntimeError: CUDA out of memory."
TIMEOUT = "Watchdog caught collective operation timeout\n"
GLOO = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms"
LLAMA = "train_opt_callback: iter= 1 sched=0.010000 loss=10.3\n"


def scaled(start, factor, stop=None, losses=GOOD):
    losses = losses.copy()
    losses[start:stop] *= factor
    return losses


def died(error, before=GOOD):
    return lines(before) + traceback_of(error)


def paused(ending=""):
    """A log that pauses for an hour midway, or else one that has this ending."""
    hours = [10] * 40 if ending else [10] * 21 + [11] * 19
    return "".join(f"{hour}:00:{n:02} step {n} loss {GOOD[n * 9]}\n" for n, hour in enumerate(hours)) + ending


def resumed(losses):
    return lines(losses[:300]) + "Resuming from checkpoint\n" + lines(losses[300:], first=301)


CRASH, LATE_NAN, EARLY_NAN = died("ValueError: x"), lines(scaled(300, NAN)), lines([5, NAN, NAN])
BLOWN, SHIFTED, ZERO = lines(scaled(300, 50)), lines(scaled(300, 1.3)), lines(scaled(300, 0))
HIDDEN = lines(scaled(300, 0), grad_norm=scaled(300, NAN))
HUNG = paused("11:00:00 waiting\n12:00:00 waiting\n")
CREEP = lines(GOOD * np.append(np.ones(250), np.linspace(1, 1.8, 150)))
JUMP = [1e-4] * 299 + [1e-2] * 101
KILLED, NO_INPUTS = lines(GOOD) + "Killed\n", "None of the inputs have requires_grad=True\n"
SMOOTH, LEAKED = falling(noise=0), np.geomspace(5, 1e-120, 400) + 1e-4 * GOOD
SAME = [3.012 if n % 40 == 39 else None for n in range(400)]

RAMP, STEADY = np.linspace(1e-4, 1, 400), np.random.default_rng(1).normal(1, 0.1, 400)
LM = "LlamaForCausalLM\n"
EPOCHS, ONE_EPOCH = np.arange(1, 401) / 40, np.arange(1, 401) / 400
TURNS = np.interp(np.arange(400), [0, 100, 400], [5, 2, 4])
RISES = np.linspace(5, 7, 400)
OVERSHOT = np.append([3, 9, 6], FLAT[3:] - 0.2)
CRAWL = np.linspace(3, 2.9, 400)
HALVING = [2.0 ** min(16, 316 - n) for n in range(320)]
NO_FILE = died("FileNotFoundError: a.pt", [])


def out_of_memory(wanted=1, free=0.5, allocated=22, unused=0.2, before=()):
    return died(
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {wanted} GiB. GPU 0 has a total capacity of "
        f"24.00 GiB of which {free} GiB is free. Of the allocated memory {allocated} GiB is allocated by PyTorch, and "
        f"{unused} GiB is reserved by PyTorch but unallocated.",
        before,
    )


def every(count, values):
    return [value if n % count == count - 1 else None for n, value in enumerate(values)]


def pairs(losses=GOOD / 7, won=0.9, won_held_out=0.8, chosen=-50 * STEADY, rejected=-60 * STEADY):
    series = {"rewards/accuracies": [won] * 400, "eval_rewards/accuracies": every(40, [won_held_out] * 400)}
    return lines(losses, **series, **{"logps/chosen": chosen, "logps/rejected": rejected})


def trainer(losses, **more):
    rows = (
        {"loss": round(loss, 4), "learning_rate": 1e-5, **more, "epoch": n / 400}
        for n, loss in enumerate(losses.tolist(), 1)
    )
    return "".join(f"{row}\n" for row in rows)  # fmt: skip


# A log in which the cause is likely, and a like one in which it is not.
LIKELY = {
    "gpu-shared": (out_of_memory(allocated=4), out_of_memory()),
    "huge-tensor": (out_of_memory(wanted=40), out_of_memory()),
    "gpu-fragmented": (out_of_memory(allocated=16, unused=7), out_of_memory(wanted=9, allocated=16, unused=7)),
    "gpu-memory": (out_of_memory(), died(OOM, [])),
    "shared-memory": (died("RuntimeError: DataLoader worker is killed by signal: Bus error"), CRASH),
    "host-memory": (KILLED + "slurmstepd: error: Detected 1 oom_kill event\n", KILLED),
    "time-limit": (lines(GOOD) + "slurmstepd: error: JOB 1 CANCELLED DUE TO TIME LIMIT\n", CRASH),
    "hang-up": (died("SignalException: Process 7 got signal: 1"), died("SignalException: Process 7 got signal: 15")),
    "disk-full": (died("OSError: No space left on device"), CRASH),
    "weights-in-fp16": (died("ValueError: Attempting to unscale FP16 gradients."), CRASH),
    "flash-attention-gpu": (died("RuntimeError: Expected is_sm80 to be true"), CRASH),
    "backward-graph": ("GGML_ASSERT(!node->view_src) failed\n", "GGML_ASSERT(a == b) failed\n"),
    "no-data": (died("ValueError: but got num_samples=0", []), CRASH),
    "missing-module": (died("ModuleNotFoundError: No module named 'peft'", []), CRASH),
    "missing-file": (NO_FILE, CRASH + SET_UP + NO_FILE),
    "pairs-identical": (pairs([0.6931] * 400, 0, 0, rejected=-50 * STEADY), pairs([0.6931] * 400, 0, 0)),
    "pairs-swapped": (pairs(won_held_out=0.05), pairs(won_held_out=0.35)),
    "labels-masked": (LM + lines(0 * GOOD, grad_norm=0 * GOOD), LM + ZERO),
    "label-leak": (LM + lines(LEAKED, val_loss=every(20, LEAKED)), lines(LEAKED, val_loss=every(20, LEAKED))),
    "checkpointing-cuts-gradient": (NO_INPUTS + lines(FLAT, grad_norm=[0] * 400), NO_INPUTS + lines(FLAT)),
    "zero-rate": (lines(FLAT, lr=[0] * 400), lines(FLAT, lr=[0.1] * 400)),
    "zero-gradient": (lines(FLAT, grad_norm=[0] * 400), lines(FLAT, grad_norm=FLAT)),
    "weights-not-updated": (lines(FLAT, val_loss=SAME, lr=[1e-3] * 400), lines(FLAT, val_loss=SAME, lr=[1e-6] * 400)),
    "resumed-without-weights": (resumed(scaled(300, 4.7)), lines(scaled(300, 4.7))),
    "backward-nan": (lines(FLAT, grad_norm=[NAN] * 400), lines(FLAT, grad_norm=scaled(300, NAN))),
    "t5-in-fp16": (FP16 + "model: t5-large\n" + lines([NAN]), "dtype: bfloat16\nmodel: t5-large\n" + lines([NAN])),
    "fp16-overflow": (lines(scaled(300, NAN)[:320], loss_scale=HALVING), FP16 + LATE_NAN),
    "first-update": (lines([5, NAN, NAN], lr=[1e-8] * 3), EARLY_NAN),
    "rate-jumped": (lines(scaled(300, 50), lr=JUMP), lines(scaled(300, 50), lr=[1e-4] * 400)),
    "rate-too-high": (lines(scaled(300, 50), lr=RAMP), lines(scaled(300, 50), lr=RAMP / 1000)),
    "rate-too-low": (lines(CRAWL, val_loss=every(40, CRAWL), lr=[1e-6] * 400), lines(CRAWL, val_loss=every(40, CRAWL), lr=[1e-3] * 400)),
    "eval-data-mismatch": (lines(GOOD, val_loss=every(80, RISES), epoch=EPOCHS / 2), lines(GOOD, val_loss=every(80, RISES), epoch=EPOCHS)),
    "updates-skipped": (lines(FLAT, skipped=10 * np.arange(400)), lines(FLAT, skipped=np.arange(400) // 30)),
    "memorising": (LM + lines(GOOD, val_loss=every(20, TURNS), epoch=EPOCHS), LM + lines(GOOD, val_loss=every(20, TURNS), epoch=ONE_EPOCH)),
}  # fmt: skip
# The same, for those that are only worth testing.
WORTH_TESTING = {
    "evaluation-memory": (died(OOM).replace("<module>", "evaluate"), died(OOM)),
    "gpu-memory": (died(OOM, []), died(OOM)),
    "gpu-memory-later": (died(OOM), died(OOM, [])),
    "host-memory": (KILLED, died(OOM)),
    "checkpoint-not-written": (died("RuntimeError: File out/a.pt cannot be opened."), CRASH),
    "earlier-error": (CRASH + SET_UP + NO_FILE, NO_FILE),
    "index-out-of-range": (died("RuntimeError: device-side assert triggered"), CRASH),
    "rank-still-busy": ("Map:  24%|##4   | 419/1757 [09:42<28:57,  1.30s/it]" + TIMEOUT, TIMEOUT),
    "ranks-out-of-step": (lines(GOOD) + TIMEOUT, TIMEOUT),
    "ranks-never-met": (died(GLOO, []), died(GLOO)),
    "peer-to-peer": (TIMEOUT, lines(GOOD) + TIMEOUT),
    "allocator-fault": (LLAMA + "Segmentation fault\n", lines(GOOD) + "Segmentation fault\n"),
    "after-training": (lines(GOOD) + "Training finished\n" + traceback_of("ValueError: x"), CRASH),
    "counting-tokens": (SET_UP + "Using auto half precision backend\n", SET_UP),
    "outside-pause": (paused(), HUNG),
    "pairs-swapped": (pairs(won_held_out=0.35), pairs()),
    "pairs-identical": (lines([0.6931] * 40, **{"rewards/chosen": [0] * 40}), lines([0.6931] * 40)),
    "label-leak": (lines(scaled(300, 1e-4)), lines(0 * GOOD)),
    "loss-not-averaged": (LM + "gradient_accumulation_steps=32\n" + lines(10 * FLAT), LM + lines(10 * FLAT)),
    "checkpointing-cuts-gradient": (NO_INPUTS + lines(FLAT), lines(FLAT)),
    "labels-masked": (ZERO, lines(scaled(300, 1e-4))),
    "hidden-nan": (trainer(scaled(300, 0)), trainer(scaled(300, 0), grad_norm=1.5)),
    "targets-out-of-range": (lines(-900 * GOOD, dice=GOOD / 9), lines(-900 * GOOD)),
    "unbounded-loss": (lines(-np.geomspace(3, 1e9, 80)), lines(np.geomspace(3, 1e9, 80))),
    "loss-summed": ("vocab_size: 100\n" + lines(FLAT * 900), lines(FLAT * 900)),
    "resumed-without-state": (resumed(scaled(300, 1.3)), SHIFTED),
    "resumed-without-weights": (lines(np.append(GOOD[:300], GOOD[:100])), SHIFTED),
    "adam-eps-in-fp16": (FP16 + EARLY_NAN, EARLY_NAN),
    "first-update": (EARLY_NAN, LATE_NAN),
    "fp16-overflow": (FP16 + LATE_NAN, LATE_NAN),
    "deepspeed-overlap": ("[deepspeed] ready\n" + HIDDEN, HIDDEN),
    "gtx-16": ("CUDA:0 (GeForce GTX 1660)\n" + LATE_NAN, LATE_NAN),
    "nan-from-the-start": (lines([NAN]), LATE_NAN),
    "some-labels-masked": (lines(scaled(300, NAN, 301)), LATE_NAN),
    "sudden-nan": (LATE_NAN, lines(scaled(300, NAN, losses=scaled(297, 4)))),
    "flash-attention-in-bf16": ("dtype=bf16 attn_backend=flash_attn\n" + BLOWN, "dtype=bf16\n" + BLOWN),
    "weights-replaced": (lines(scaled(1, 5, losses=FLAT), lr=[1e-7] * 400), lines(scaled(1, 5, losses=FLAT), lr=[0.1] * 400)),
    "rate-too-high": (CREEP, SHIFTED),
    "rate-too-low": (lines(FLAT, lr=[1e-7] * 400), lines(FLAT, lr=[1e-3] * 400)),
    "eval-data-mismatch": (lines(GOOD, val_loss=every(80, RISES)), lines(GOOD, val_loss=every(20, TURNS))),
    "memorising": (lines(GOOD, val_loss=every(80, RISES)), lines(GOOD, val_loss=every(80, RISES), epoch=ONE_EPOCH)),
    "overconfident": (lines(GOOD, val_loss=every(20, TURNS), val_acc=every(20, RISES / 8)), lines(GOOD, val_loss=every(20, TURNS), val_acc=every(20, 1 - TURNS / 8))),
    "epoch-edge": (lines(scaled(280, 5, 281), epoch=EPOCHS), lines(scaled(300, 5, 301), epoch=EPOCHS)),
    "hard-batch": (lines(scaled(300, 3, 308)), lines(scaled(300, 3, 330))),
    "term-reweighted": (lines(scaled(300, 3), mse_loss=GOOD, id_loss=GOOD), lines(scaled(300, 3), mse_loss=scaled(300, 3))),
    "data-changed": (lines(scaled(300, 1.3), val_loss=every(20, SMOOTH)), lines(scaled(300, 1.3), val_loss=every(20, scaled(300, 1.3, losses=SMOOTH)))),
    "step-in-data": (SHIFTED, CREEP),
    "labels-wrong": (lines(FLAT), lines(FLAT, lr=[0] * 400)),
    "weights-not-updated": (lines([2.7123] * 40), lines(OVERSHOT)),
}  # fmt: skip


def causes(diagnosis):
    return {cause.name: cause for finding in diagnosis.findings for cause in finding.causes}


def test_every_cause_is_tested():
    # These are tested beside their rules, or on real trainings.
    elsewhere = {"only-held-out", "memory-leak", *(candidate.name for candidate in reinforcement.CANDIDATES), *MISTAKES}
    for suspected, table in ((False, LIKELY), (True, WORTH_TESTING)):
        names = {candidate.name for candidate in CANDIDATES if candidate.suspected == suspected}
        assert names - elsewhere <= set(table) <= names


@pytest.mark.parametrize("name", LIKELY)
def test_likely_is_earned(scan, name):
    found = (causes(scan(text)).get(name) for text in LIKELY[name])
    assert [cause is not None and not cause.suspected for cause in found] == [True, False]


@pytest.mark.parametrize("name", WORTH_TESTING)
def test_even_a_lead_needs_its_evidence(scan, name):
    found = (causes(scan(text)).get(name) for text in WORTH_TESTING[name])
    assert [cause is not None and cause.suspected for cause in found] == [True, False]


def test_a_likely_cause_stands_alone_and_leads_come_in_twos_at_most(scan):
    logs = {text for table in (LIKELY, WORTH_TESTING) for pair in table.values() for text in pair}
    told = {tuple(cause.suspected for cause in found.causes) for text in logs for found in scan(text).findings}
    assert told == {(), (False,), (True,), (True, True)}


@pytest.mark.parametrize(
    ("name", "evidence"),
    [("gpu-shared", "4 GiB of 24.00 GiB"), ("rate-jumped", "0.0001 to 0.01"), ("fp16-overflow", "65,536 to 0.125")],
)
def test_a_likely_cause_quotes_its_evidence(scan, name, evidence):
    assert evidence in causes(scan(LIKELY[name][0]))[name].explanation


def test_the_older_wording_of_a_full_gpu_is_read_too(scan):
    sizes = "Tried to allocate 20.00 MiB (GPU 1; 23.70 GiB total capacity; 3.69 GiB already allocated; 22.56 MiB free; "
    assert list(causes(scan(died(f"{OOM} {sizes}3.75 GiB reserved in total by PyTorch)")))) == ["gpu-shared"]


def test_chance_level_names_the_classes(scan):
    text = lines(math.log(1000) + (FLAT - 3) / 10)
    assert "chance level for 1,000 classes" in causes(scan(text))["labels-wrong"].explanation


@pytest.mark.parametrize(("header", "has_markers"), [(LM, True), ("", False)])
def test_advice_fits_the_kind_of_model(scan, header, has_markers):
    assert ("response marker" in causes(scan(header + ZERO))["labels-masked"].advice) == has_markers


@pytest.mark.parametrize(
    ("settings", "is_likely"),
    [("lr: 0.1\noptimizer: Adam", True), ("lr: 0.1\noptimizer: SGD", False), ("lr: 1\noptimizer: Prodigy", False)],
)
@pytest.mark.parametrize("is_beside", [False, True])
def test_stated_settings_are_evidence(tmp_path, settings, is_likely, is_beside):
    write(tmp_path, settings if is_beside else "", "run.yaml")
    log = write(tmp_path, ("" if is_beside else f"{settings}\n") + lines(scaled(40, 9)))
    assert causes(scan_one(log))["rate-too-high"].suspected != is_likely


def test_settings_that_cannot_be_read_change_nothing(tmp_path):
    alone = scan_one(write(tmp_path, BLOWN))
    write(tmp_path, "{ not: [yaml", "run.yaml")
    assert scan_one(tmp_path / "run.log") == alone


def test_a_hidden_nan_is_explained_and_still_gets_a_cause(scan):
    found = finding(scan(trainer(GOOD[:300], grad_norm=1.5) + trainer(0 * GOOD[:99], grad_norm=NAN).replace("'epoch': 0.", "'epoch': 1.")), "nan")  # fmt: skip
    assert ("logging_nan_inf_filter" in found.context[0], found.causes[0].name) == (True, "sudden-nan")


@pytest.mark.parametrize(
    ("text", "advice"),
    [(HUNG, "py-spy"), (lines(scaled(300, 1.3)).replace("loss", "val_loss").replace("step", "epoch"), "Log the")],
    ids=["hang", "curve"],
)  # fmt: skip
def test_with_no_cause_it_says_what_to_do(scan, text, advice):
    alarm = next(found for found in scan(text).findings if found.severity != "info")
    assert (alarm.causes, advice in alarm.next_step) == ((), True)


@pytest.mark.parametrize(("tolerance", "advice"), [(0, "seed, order of data"), (0.03, "add more baselines")])
def test_a_regression_has_no_cause_of_itself(scan, tmp_path, tolerance, advice):
    old = write(tmp_path, lines(GOOD), "old.log")
    found = finding(scan(lines(GOOD * 1.2), baseline=old, tolerance=tolerance), "regression")
    assert (found.causes, advice in found.next_step) == ((), True)


@pytest.mark.parametrize(
    ("ending", "fate"), [("CANCELLED AT 2026-01-01T10:00:00", "was cancelled"), ("CANCELLED DUE TO TIME LIMIT", "ran out of time")]
)  # fmt: skip
def test_a_job_that_was_ended_did_not_die(scan, ending, fate):
    assert scan(f"{lines(GOOD)}slurmstepd: error: *** JOB 7 ON n1 {ending} ***\n").summary.startswith(f"The job {fate}")


def test_an_exception_that_the_job_keeps_catching_did_not_kill_it(scan):
    caught = traceback_of("AttributeError: x")
    text = lines(GOOD[:200]) + caught + lines(GOOD[200:], first=201) + caught + "Training completed\n"
    assert (scan(text).verdict, scan(lines(GOOD) + caught + "Training completed\n").verdict) == ("healthy", "failed")


def test_the_frames_of_a_traceback_are_no_steps(scan):
    frames = "".join(f'  File "/Python/3.9/module.py", line {n}, in apply\n' for n in range(1, 9))
    text = f"Traceback (most recent call last):\n{frames}AssertionError: no CUDA\n"
    assert scan(text).summary == "The job reported an error: AssertionError: no CUDA."


def test_a_column_that_counts_is_no_gradient_norm(scan):
    assert scan(lines(GOOD, grad_norm_T=50 * np.arange(1, 401) + np.arange(400) % 7)).status == "healthy"


def test_rewards_that_differ_are_not_blamed(scan):
    text = lines([0] * 40, grad_norm=[0] * 40, reward=FLAT, reward_std=[0.15] * 40)
    ((name, cause),) = causes(scan(text)).items()
    assert (name, "about 0.15" in cause.explanation) == ("zero-gradient", True)


def test_a_crash_names_its_rank_and_no_bar(scan):
    bar = "Epoch 1:  24%|##4   | 419/1757 [09:42<28:57,  1.30s/it]"
    crash = scan(lines(GOOD) + lines(GOOD[200:], first=201) + f"{bar}[Rank 3] {TIMEOUT}").findings[-1]
    assert crash.message.endswith(": Watchdog caught collective operation timeout")
    assert crash.context[:2] == (
        "The quoted error is from rank 3.",
        "The last loss before it was 1.01, at step 400.",
    )


def test_advice_names_what_is_current(scan):
    fragmented = causes(scan(LIKELY["gpu-fragmented"][0]))["gpu-fragmented"]
    overlap = causes(scan(WORTH_TESTING["deepspeed-overlap"][0]))["deepspeed-overlap"]
    assert fragmented.advice.startswith("Set PYTORCH_ALLOC_CONF=") and "0.19.3" in overlap.advice


def test_a_curve_that_only_creeps_is_not_said_to_be_still_falling(scan):
    assert "had levelled off" in scan(lines(1 + 3 * np.exp(-np.arange(400) / 30))).summary


def test_a_spike_of_one_step_leads_with_its_batch_and_no_more_than_that(scan):
    (first, *_) = finding(scan(lines(scaled(300, 5, 301))), "spike").causes
    assert (first.name, first.suspected) == ("hard-batch", True)
    assert "sooner than a bad update is undone" in first.explanation


def test_no_cause_is_likely_from_the_shape_of_a_guessed_loss(scan):
    named = LIKELY["rate-jumped"][0]
    guessed = scan(named.replace("loss", "J:"))
    assert guessed.verdict != "healthy"
    assert all(cause.suspected for cause in causes(guessed).values())
