import pytest
from helpers import NAN, falling, lines, scan_one, traceback_of, write

GOOD = lines(falling())
OUT_OF_MEMORY = traceback_of("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB")
CANCELLED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 {}***\n"


@pytest.mark.parametrize(
    ("log", "retryable"),
    [
        (GOOD + CANCELLED.format("DUE TO NODE FAILURE "), True),
        (GOOD + CANCELLED.format("DUE TO TIME LIMIT "), True),
        (GOOD + CANCELLED.format(""), False),
        (GOOD + "[E] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n", True),
        (traceback_of("requests.exceptions.ReadTimeout: Read timed out."), True),
        (GOOD + "Killed\n", True),
        ("Loading checkpoint shards\nKilled\n", False),
        (GOOD + "[lossdoctor] The job exited with code 124\n", True),
        (GOOD + traceback_of("KeyError: 'Connection reset by peer'"), False),
        (GOOD + OUT_OF_MEMORY, True),
        (lines([3, 2.9]) + OUT_OF_MEMORY, False),
        (GOOD + traceback_of("NameError: name 'timeout' is not defined"), False),
        (GOOD + traceback_of("OSError: [Errno 28] No space left on device"), False),
        (GOOD + "Training complete\n" + traceback_of("ConnectionError: refused"), False),
        (GOOD + lines([NAN] * 20, first=401) + traceback_of("ValueError: bad input"), True),
        (lines([3, *[NAN] * 20]), False),
        (lines([2.5] * 300), False),
    ],
    ids=lambda value: str(value)[-50:],
)
def test_whether_a_restart_can_help(tmp_path, log, retryable):
    findings = scan_one(write(tmp_path, log)).findings
    assert {finding.retryable for finding in findings if finding.severity == "error"} == {retryable}
    assert {finding.retryable for finding in findings if finding.severity != "error"} <= {None}


@pytest.mark.parametrize(("every", "expected"), [(100, "checkpoint_300.pt"), (1, None)])
def test_checkpoints_that_count_epochs_are_not_taken_for_early_ones(tmp_path, every, expected):
    for save in range(1, 6):
        write(tmp_path, "", f"checkpoint_{save * every}.pt")
    (nan,) = scan_one(write(tmp_path, GOOD + lines([NAN] * 150, first=401))).findings
    assert nan.checkpoint == (expected and str(tmp_path / expected))
