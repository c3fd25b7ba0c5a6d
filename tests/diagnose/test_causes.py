"""Each cause shows on its evidence, and not on a like log without it."""

import math

import numpy as np
import pytest
from helpers import NAN, falling, lines, traceback_of, write
from trainings import MISTAKES

from loss_doctor.diagnose.causes import CANDIDATES, signals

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
    return (
        "".join(f"{10 + (n > 20) * (not ending)}:00:{n:02} step {n} loss {GOOD[n * 9]}\n" for n in range(40)) + ending
    )


def resumed(losses):
    return lines(losses[:300]) + "Resuming from checkpoint\n" + lines(losses[300:], first=301)


CRASH, LATE_NAN, EARLY_NAN = died("ValueError: x"), lines(scaled(300, NAN)), lines([5, NAN, NAN])
BLOWN, SHIFTED, ZERO = lines(scaled(300, 50)), lines(scaled(300, 1.3)), lines(scaled(300, 0))
HIDDEN = lines(scaled(300, 0), grad_norm=scaled(300, NAN))
HUNG = paused("11:00:00 waiting\n12:00:00 waiting\n")
CREEP = lines(GOOD * np.append(np.ones(250), np.linspace(1, 1.8, 150)))
JUMP = [1e-4] * 299 + [1e-2] * 101

EVIDENCE = {
    "evaluation-memory": (died(OOM).replace("<module>", "evaluate"), died(OOM)),
    "gpu-memory": (died(OOM, []), died(OOM)),
    "gpu-memory-later": (died(OOM), died(OOM, [])),
    "shared-memory": (died("RuntimeError: DataLoader worker is killed by signal: Bus error"), CRASH),
    "host-memory": (lines(GOOD) + "Killed\n", died(OOM)),
    "time-limit": (lines(GOOD) + "slurmstepd: error: JOB 1 CANCELLED DUE TO TIME LIMIT\n", CRASH),
    "disk-full": (died("OSError: No space left on device"), CRASH),
    "index-out-of-range": (died("RuntimeError: device-side assert triggered"), CRASH),
    "flash-attention-gpu": (died("RuntimeError: Expected is_sm80 to be true"), CRASH),
    "ranks-out-of-step": (lines(GOOD) + TIMEOUT, TIMEOUT),
    "peer-to-peer": (TIMEOUT, lines(GOOD) + TIMEOUT),
    "backward-graph": ("GGML_ASSERT(!node->view_src) failed\n", "GGML_ASSERT(a == b) failed\n"),
    "allocator-fault": (LLAMA + "Segmentation fault\n", lines(GOOD) + "Segmentation fault\n"),
    "after-training": (lines(GOOD) + "Training finished\n" + traceback_of("ValueError: x"), CRASH),
    "missing-file": (died("FileNotFoundError: a.pt"), CRASH),
    "counting-tokens": (SET_UP + "Using auto half precision backend\n", SET_UP),
    "unknown-wait": (HUNG, "world_size: 8\n" + HUNG),
    "idle-job": (lines(GOOD) + "[lossdoctor] Stopping the job for error[hang]: No new step for 2 h\n", HUNG),
    "outside-pause": (paused(), HUNG),
    "labels-masked": (ZERO, lines(scaled(300, 1e-4))),
    "label-leak": (lines(scaled(300, 1e-4)), ZERO),
    "some-labels-masked": (lines(scaled(300, NAN, 301)), LATE_NAN),
    "checkpointing-cuts-gradient": ("None of the inputs have requires_grad=True\n" + lines(FLAT), lines(FLAT)),
    "zero-rate": (lines(FLAT, lr=[0] * 400), lines(FLAT, lr=[0.1] * 400)),
    "zero-gradient": (lines(FLAT, grad_norm=[0] * 400), lines(FLAT, grad_norm=FLAT)),
    "policy-is-reference": (lines([0.6931] * 40, **{"rewards/chosen": [0] * 40}), lines([0.6931] * 40)),
    "guessing": (lines([math.log(10)] * 40), lines([2.7123] * 40)),
    "same-batch": (lines([2.7123] * 40), lines([math.log(10)] * 40)),
    "labels-wrong": (lines(FLAT), lines(FLAT, lr=[0] * 400)),
    "targets-out-of-range": (lines(-900 * GOOD, dice=GOOD / 9), lines(-900 * GOOD)),
    "loss-summed": ("vocab_size: 100\n" + lines(FLAT * 900), lines(FLAT * 900)),
    "checkpoint-not-written": (died("RuntimeError: File out/a.pt cannot be opened."), CRASH),
    "weights-in-fp16": (died("ValueError: Attempting to unscale FP16 gradients."), CRASH),
    "ranks-never-met": (died(GLOO, []), died(GLOO)),
    "t5-in-fp16": (FP16 + "model: t5-large\n" + lines([NAN]), "dtype: bfloat16\nmodel: t5-large\n" + lines([NAN])),
    "resumed-without-weights": (resumed(scaled(300, 4.7)), resumed(scaled(300, 1.3))),
    "resumed-without-state": (resumed(scaled(300, 1.3)), SHIFTED),
    "rate-jumped": (lines(scaled(300, 50), lr=JUMP), lines(scaled(300, 50), lr=[1e-4] * 400)),
    "adam-eps-in-fp16": (FP16 + EARLY_NAN, EARLY_NAN),
    "first-update": (EARLY_NAN, LATE_NAN),
    "weights-replaced": (lines(scaled(1, 5, losses=FLAT), lr=[1e-7] * 400), lines(scaled(1, 5, losses=FLAT), lr=[0.1] * 400)),
    "fp16-overflow": (FP16 + LATE_NAN, LATE_NAN),
    "deepspeed-overlap": ("[deepspeed] ready\n" + HIDDEN, HIDDEN),
    "gtx-16": ("CUDA:0 (GeForce GTX 1660)\n" + LATE_NAN, LATE_NAN),
    "rate-too-high": (lines(scaled(300, NAN), lr=np.linspace(0, 1, 400)), lines([5] + [NAN] * 99, lr=np.linspace(0, 1, 100))),
    "flash-attention-in-bf16": ("dtype=bf16 attn_backend=flash_attn\n" + BLOWN, "dtype=bf16\n" + BLOWN),
    "hidden-nan": (HIDDEN, LATE_NAN),
    "nan-from-the-start": (lines([NAN]), LATE_NAN),
    "sudden-nan": (LATE_NAN, FP16 + LATE_NAN),
    "data-changed": (lines(scaled(300, 1.3), val_loss=GOOD), lines(scaled(300, 1.3), val_loss=scaled(300, 1.3))),
    "slow-instability": (CREEP, SHIFTED),
    "step-in-data": (SHIFTED, CREEP),
    "hard-batch": (lines(scaled(300, 5, 301)), lines(scaled(300, 3, 330))),
    "unstable-update": (lines(scaled(300, 3, 330)), lines(scaled(300, 3, 330), lr=JUMP)),
    "memorising": (lines(GOOD, val_loss=GOOD[::-1]), lines(GOOD, val_loss=GOOD)),
}  # fmt: skip
AGAINST_A_BASELINE = {"not-deterministic": (0, 0.03), "changed-training": (0.03, 0)}


def causes(diagnosis):
    return {cause.name: cause for finding in diagnosis.findings for cause in finding.causes}


def test_every_cause_is_tested():
    # These are tested beside their rules.
    elsewhere = {"only-held-out", *(candidate.name for candidate in signals.CANDIDATES)}
    assert {candidate.name for candidate in CANDIDATES} == {*EVIDENCE, *AGAINST_A_BASELINE, *MISTAKES, *elsewhere}


@pytest.mark.parametrize("name", EVIDENCE)
def test_a_cause_needs_its_evidence(scan, name):
    assert [name in causes(scan(text)) for text in EVIDENCE[name]] == [True, False]


@pytest.mark.parametrize("name", AGAINST_A_BASELINE)
def test_causes_of_a_regression(scan, tmp_path, name):
    old = write(tmp_path, lines(GOOD), "old.log")
    found = [
        causes(scan(lines(GOOD * 1.2), baseline=old, tolerance=tolerance)) for tolerance in AGAINST_A_BASELINE[name]
    ]
    assert [name in one for one in found] == [True, False]


def test_ln_k_names_k(scan):
    assert "ln(1,000)" in causes(scan(lines([math.log(1000)] * 40)))["guessing"].explanation


def test_an_unconfirmed_cause_is_marked(scan):
    assert causes(scan(EVIDENCE["flash-attention-in-bf16"][0]))["flash-attention-in-bf16"].suspected


def test_no_advice_goes_back_before_the_first_step(scan):
    early, late = (causes(scan(lines(scaled(at, 3, at + 30, FLAT))))["unstable-update"].advice for at in (40, 300))
    assert ("100 steps earlier" in early, "100 steps earlier" in late) == (False, True)


def test_rewards_that_differ_are_not_blamed(scan):
    text = lines([0] * 40, grad_norm=[0] * 40, reward=FLAT, reward_std=[0.15] * 40)
    ((name, cause),) = causes(scan(text)).items()
    assert (name, "near 0.15" in cause.explanation) == ("zero-gradient", True)


def test_a_crash_names_its_rank_and_attempt_and_no_bar(scan):
    bar = "Epoch 1:  24%|##4   | 419/1757 [09:42<28:57,  1.30s/it]"
    crash = scan(lines(GOOD) + lines(GOOD[200:], first=201) + f"{bar}[Rank 3] {TIMEOUT}").findings[-1]
    assert crash.message.endswith(": Watchdog caught collective operation timeout")
    assert crash.context[:2] == ("Rank 3 reported it first.", "It was attempt 2 of the 2 in this log.")
