"""Several launches that share one file."""

import numpy as np
import pytest
from helpers import falling, finding, lines, traceback_of

OPENING = "Namespace(model='resnet', data='cifar')\n"
GOOD = lines(falling(40))
NO_MEMORY = traceback_of("RuntimeError: CUDA out of memory.")
NO_TORCH = traceback_of("ModuleNotFoundError: No module named 'torch'")


@pytest.mark.parametrize(
    "log",
    [
        OPENING + GOOD + OPENING + NO_MEMORY,
        GOOD + "train.py: error: unrecognized arguments: --lr0 3\n",
        NO_TORCH + GOOD + NO_TORCH,
    ],
)
def test_an_error_of_a_later_launch_is_not_the_trainings(scan, log):
    diagnosis = scan(log)
    (crash,) = (found for found in diagnosis.findings if found.severity == "error")
    assert crash.message.startswith("The job died: ")
    assert crash.context == ("It seems to be the error of a later launch.",)
    assert crash.last_good_step is None
    assert "gpu-memory-later" not in [cause.name for cause in crash.causes]


@pytest.mark.parametrize(
    "log",
    [
        OPENING + GOOD + NO_MEMORY,
        OPENING * 4 + GOOD + NO_TORCH,
        "".join(OPENING + line for line in GOOD.splitlines(True)) + OPENING + NO_MEMORY,
        "Running the evaluation\n" + GOOD + "Running the evaluation\n" + NO_MEMORY,
    ],
)
def test_a_line_that_one_job_repeats_is_no_launch(scan, log):
    diagnosis = scan(log)
    assert diagnosis.summary.startswith("The job died: " if NO_TORCH in log else "The job died after step 40: ")
    assert finding(diagnosis, "crash").context[0].endswith("at step 40.")


def test_a_launch_that_finds_its_port_taken_ends_no_training(scan):
    taken = traceback_of("RuntimeError: The server socket has failed to listen on any local network address.")
    diagnosis = scan(GOOD + taken + lines(falling(20, seed=1)))
    assert diagnosis.verdict == "warning"
    assert finding(diagnosis, "crash").message.startswith("What seems to be another launch died: ")


def test_the_last_of_several_failed_launches_is_reported(scan):
    diagnosis = scan(OPENING + traceback_of("KeyError: 'first'") + OPENING + traceback_of("KeyError: 'second'"))
    assert diagnosis.summary.endswith("KeyError: 'second'.")


def test_the_wait_for_the_next_launch_is_no_hang(scan):
    stamped = "".join(f"2026-01-05 10:00:{n:02} {line}" for n, line in enumerate(GOOD.splitlines(True)))
    launch = "2026-01-05 {0}:00:00 Checking the settings\n2026-01-05 {0}:00:01 Counting neighbours\n"
    assert scan(launch.format("09") + stamped + launch.format("19")).verdict == "healthy"


@pytest.mark.parametrize(("later_lines", "verdict"), [(12, "healthy"), (0, "failed")])
def test_an_error_that_the_job_keeps_outliving_is_no_death(scan, later_lines, verdict):
    def error(sample):
        return traceback_of(f"ValueError: could not parse the answer {sample}")

    rows = GOOD.splitlines(True)
    log = "".join([*rows[:10], error("one"), *rows[10:20], error("two"), *rows[20:], error("three")])
    assert scan(log + "sampling a batch\n" * later_lines).verdict == verdict


def test_two_warnings_from_one_folder_are_not_one_line(scan):
    folder = "/home/someone/miniconda/envs/training/lib/python/site-packages"
    log = f"{folder}/optim.py:5: FutureWarning: deprecated\n{GOOD}{folder}/io.py:9: UserWarning: slow\n{NO_MEMORY}"
    assert scan(log).summary.startswith("The job died after step 40")


def test_set_up_that_comes_again_for_an_evaluation_is_no_launch(scan):
    line = "Loading dataset from disk\n"
    crash = finding(scan(line + GOOD + line + NO_MEMORY), "crash")
    assert (crash.step, crash.message.startswith("The job died: "), "launch" in str(crash.context)) == (40, True, False)


@pytest.mark.parametrize("before", ["", lines(falling(5000, seed=2))])
@pytest.mark.parametrize(("saved", "reached"), [(300, 320), (300, 3500)])
def test_a_resume_that_the_log_announces_is_one_however_early(scan, before, saved, reached):
    first = lines(np.append(falling(200), falling(reached - 200, seed=1) / 50 + 1))
    lost = "Resuming from checkpoint a.pt\n" + lines(4 + falling(4000, seed=3) / 50, first=saved)
    assert finding(scan(before + first + lost), "divergence").causes[0].name == "resumed-without-weights"


def test_an_error_says_that_another_launch_follows_it(scan):
    crash = finding(scan(OPENING + NO_TORCH + OPENING + "All is well\n"), "crash")
    assert crash.context == ("Another launch may have begun by line 6.",)


def test_a_new_launch_that_logs_less_often_is_no_resume(scan):
    def launch(epochs):
        losses = falling(len(epochs))
        return "".join(
            f"{{'loss': {loss:.4f}, 'epoch': {epoch}}}\n" for loss, epoch in zip(losses, epochs, strict=True)
        )

    diagnosis = scan(launch([n / 32 for n in range(1, 321)]) + launch([n / 4 for n in range(1, 41)]))
    assert diagnosis.verdict == "healthy"
    assert diagnosis.summary.startswith("In the last part of the log")


def test_a_launch_after_a_death_in_the_first_epoch_starts_over(scan):
    def epochs(count):
        return "".join(f"Epoch {n} loss {loss:.4f}\n" for n, loss in enumerate(falling(12)[:count]))

    death = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\nKeyError: 1\n'
    crash = finding(scan(epochs(1).replace("loss ", "loss 1") + death + epochs(12)), "crash")
    assert (crash.severity, crash.message) == (
        "warning",
        "The job died in or after epoch 0, and more training follows: KeyError: 1",
    )


def test_the_steps_of_each_epoch_are_no_counter_though_launches_differ_in_them(scan):
    def launch(steps):
        return "".join(
            f"Epoch: {n}, Steps: {steps} | Train Loss: {loss:.4f}\n" for n, loss in enumerate(falling(30), 1)
        )

    assert scan(launch(5) + launch(63)).loss.last_step == 30


@pytest.mark.parametrize(("words", "is_likely"), [("Resuming from checkpoint a.pt\n", True), ("", False)])
def test_lost_weights_are_likely_only_at_a_resume_that_the_log_announces(scan, words, is_likely):
    log = lines(falling(400)) + words + lines(4.8 + falling(300, seed=3) / 50, first=300)
    cause = finding(scan(log), "divergence").causes[0]
    assert (cause.name, cause.suspected) == ("resumed-without-weights", not is_likely)
