"""What a fall of the counter means, and when a later attempt cures an earlier one's failure."""

import pytest
from helpers import NAN, SAMPLES, alarms, cli, falling, finding, lines, steps, traceback_of, values, write

from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role

GOOD, OTHER = falling(300).round(4).tolist(), falling(300, seed=1).round(4).tolist()
DEAD = [*GOOD[:200], *[NAN] * 100]
CRASH = traceback_of("OSError: [Errno 5] Input/output error")


def meanings(diagnosis):
    choices = run_of(diagnosis).choices
    return [choice.chosen.name for choice in choices if choice.question.startswith("the counter's fall")]


def epoch_of(losses, total=None, heading=""):
    return heading + "".join(f"batch {n}/{total or len(losses)} loss {x}\n" for n, x in enumerate(losses, 1))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (epoch_of(GOOD[:150]) + epoch_of(GOOD[150:]), "a new epoch"),
        (lines(GOOD) + "Testing\n" + lines([3.01, 3.02, 2.99] * 9), "an evaluation loop"),
        (lines(GOOD) + "Best: step 198 loss 1.01\n", "a quotation of earlier readings"),
        (lines(GOOD) + "History\n" + lines(GOOD, first=0), "a quotation of earlier readings"),
        (lines(GOOD[:200]) + lines(OTHER[150:], first=151), "a resume"),
        (lines(GOOD) + "Resuming from step 150\n" + lines(GOOD[150:], first=151), "a resume"),
        (lines(GOOD[:100]) + lines(OTHER), "a new try from the start"),
        ("Fold 1\n" + lines(GOOD) + "Fold 2\n" + lines(OTHER), "a new fold or model"),
    ],
    ids=range(8),
)
def test_each_meaning(scan, text, meaning):
    assert meanings(scan(text)) == [meaning]


def test_explain_shows_the_clues_and_the_runner_up(tmp_path):
    shown = cli("export", "--explain", write(tmp_path, lines(GOOD) + "Best: step 198 loss 1.01\n")).stdout
    assert "the counter's fall from 300 to 198 on line 301: a quotation" in shown
    assert "+2.50  it is one line" in shown and "not a resume" in shown


@pytest.mark.parametrize(
    "after",
    ["Best: step 198 loss 1.01\n", lines(GOOD[:5]), lines(OTHER[:3]), lines(OTHER[150:190], first=151)],
    ids=["quoted", "its head", "a short try", "a short resume"],
)
def test_only_training_that_gets_past_it_cures_a_failure(scan, after):
    assert alarms(scan(lines(DEAD) + after)) == [("nan", "error", 200)]


@pytest.mark.parametrize("after", [lines(OTHER[:210]), lines(OTHER[:99]) + "Training complete\n"], ids=range(2))
def test_a_later_attempt_that_gets_past_a_failure_or_finishes_cures_it(scan, after):
    assert alarms(scan(lines(DEAD) + after)) == [("nan", "warning", 200)]


@pytest.mark.parametrize(("reached", "severity"), [(120, "error"), (300, "warning")])
def test_only_training_that_gets_past_it_cures_a_crash(scan, reached, severity):
    text = lines(GOOD[:200]) + CRASH + lines(OTHER[100:reached], first=101)
    assert finding(scan(text), "crash").severity == severity


@pytest.mark.parametrize("lengths", [(300, 300, 300), (300, 300, 90), (300, 220, 300), (250, 300, 280)])
def test_one_bad_fit_of_three_fails_whatever_their_lengths(scan, lengths):
    fits = (fit[:length] for fit, length in zip((DEAD, OTHER, falling(300, seed=2)), lengths, strict=True))
    assert scan("".join(map(lines, fits))).verdict == "failed"


def test_two_bad_tries_and_then_a_good_one_are_no_folds(scan):
    assert scan(lines(DEAD) + lines([*OTHER[:220], *[NAN] * 80]) + lines(falling(300, seed=2))).verdict == "warning"


def test_lines_out_of_order_are_all_kept(scan):
    order = [n + offset for n in range(0, 300, 3) for offset in (0, 2, 1)]
    assert len(values(scan("".join(f"step {n} loss {GOOD[n]}\n" for n in order)))) == 300


def test_evaluations_after_a_fit_are_no_further_epochs(scan):
    fit = "".join(epoch_of(GOOD[50 * n : 50 * n + 50], heading=f"Epoch {n + 1}/6\n") for n in range(6))
    diagnosis = scan(fit + epoch_of([4.0, 4.2, 4.1] * 4) * 3 + epoch_of([4.3, 4.2, 4.4] * 3))
    assert (values(diagnosis), run_of(diagnosis).first(Role.EVAL_LOSS) is not None) == (GOOD, True)


@pytest.mark.parametrize("first", ["nan", "diverged", "no_zero_grad"])
def test_sample_logs_joined_end_to_end(scan, first):
    bad, good = ((SAMPLES / f"{name}.log").read_text("utf-8") for name in (first, "healthy"))
    assert (scan(bad + good).verdict != "failed", scan(good + bad).verdict) == (True, "failed")


def llama_finetune(losses, epochs, per_step):
    text = f"-optimizer adamw -lr0 0.001 -wd 0 -lr-min -1 -min-epochs -1 -epochs {epochs} -period 1 -val 0\n"
    for index in range(len(losses)):
        epoch, n = divmod(index, 100)
        mean = sum(losses[index - n : index + 1]) / (n + 1)
        text += f"epoch {epoch} lr=0.001\n" * (n % per_step == per_step - 1)
        text += f"train: [██  ] data={n + 1:07}/0000100 loss={mean:.5f}±0.01000 acc=9.00±0.50% t=00:00:01\r"
    return text


@pytest.mark.parametrize("per_step", [1, 4])
def test_llama_finetune_gives_each_batchs_loss_its_epochs_and_its_end(scan, per_step):
    diagnosis = scan(llama_finetune(GOOD, 3, per_step))
    assert values(diagnosis) == pytest.approx(GOOD, abs=2e-3)
    assert (diagnosis.findings, run_of(diagnosis).finished, steps(diagnosis)[100]) == ((), True, 1)
    assert "epoch 2 of 3" in finding(scan(llama_finetune(GOOD[:150], 3, per_step)), "incomplete").message
    assert alarms(scan(llama_finetune([*GOOD[:294], *[9.0] * 6], 3, per_step))) == [("divergence", "error", 294)]


@pytest.mark.parametrize("torn_at", ["train: [", "val:   [", "[██"])
def test_llama_finetunes_epoch_printed_into_a_bar_changes_no_reading(scan, torn_at):
    bars = [f"{bar}\n" for bar in llama_finetune(GOOD, 3, 1).split("\r")]
    for last, level in ((99, 4), (199, 3), (299, 2)):
        bars[last] += "".join(f"val:   [██  ] data={n:07}/0000005 loss={level}.{n}0000±0.01000\r" for n in range(1, 6))
    whole = scan("".join(bars))
    torn = scan("".join(bar.replace(torn_at, f"{torn_at}epoch {n // 100} lr=0.001\n") for n, bar in enumerate(bars)))
    assert (values(torn), torn.status) == (values(whole), "healthy")
    assert run_of(torn).with_role(Role.EVAL_LOSS)[0].value.tolist() == [4.5, 3.5, 2.5]


@pytest.mark.parametrize("lag", [0, 2, 5])
@pytest.mark.parametrize("is_redrawn", [True, False])
def test_trainers_steps_do_not_depend_on_its_bars_lag(scan, lag, is_redrawn):
    bar = "\r  3%|▎   | {}/300 [00:01<00:09, 9.0it/s]"
    text = "".join(
        f"{bar.format(n - lag)}\r   \r{{'loss': {GOOD[n - 1]}, 'epoch': {n / 1700:.4g}}}\n{bar.format(n) * is_redrawn}"
        for n in range(5, 301, 5)
    )
    assert steps(scan(text)) == list(range(5, 301, 5))
