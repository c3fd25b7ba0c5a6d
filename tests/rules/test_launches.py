"""Several launches that share one file."""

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
    assert crash.message.startswith("A later launch died: ")
    assert (crash.context, crash.last_good_step) == ((), None)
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
    assert scan(log).summary.startswith("The job died after step 40: ")


def test_a_launch_that_finds_its_port_taken_ends_no_training(scan):
    taken = traceback_of("RuntimeError: The server socket has failed to listen on any local network address.")
    diagnosis = scan(GOOD + taken + lines(falling(20, seed=1)))
    assert diagnosis.verdict == "warning"
    assert finding(diagnosis, "crash").message.startswith("Another launch in this log died: ")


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
