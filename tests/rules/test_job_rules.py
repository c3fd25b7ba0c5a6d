import datetime

import numpy as np
import pytest
from helpers import alarms, falling, finding, lines, traceback_of

GOOD = lines(falling(60))
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
LAUNCHER = "Sending process 77 closing signal SIGTERM\nfailed (exitcode: 1) local_rank: 0\n" + traceback_of(
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "
)


@pytest.mark.parametrize(
    ("ending", "quoted"),
    [
        (traceback_of(OOM) + LAUNCHER + "Job done. Have a nice day.\n" * 9, "CUDA out of memory"),
        (traceback_of("RuntimeError: Connection reset by peer") + traceback_of("KeyError: 'ids'"), "KeyError"),
        ("".join(f"[rank3]: {line}\n" for line in traceback_of("ValueError: x").splitlines()), "step 60: ValueError: x"),
        (" 60%|███  | 60/100 [00:06<00:04, 9.9it/s]" + traceback_of("my.lib.Stop: enough"), "died"),
        (traceback_of("KeyError: 3") + "Training complete\n", "KeyError"),
        ("Killed\n", "Killed"),
        ("run.sh: line 3: 411 Killed     python train.py\n", "Killed"),
        ("已杀死\n", "已杀死"),
        ("Segmentation fault (core dumped)\n", "Segmentation"),
        ("slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2025-01-01 DUE TO TIME LIMIT ***\nstep 61 | loss 1.0\n", "TIME LIMIT"),
        ("[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=6)\n" + LAUNCHER, "Watchdog"),
        ("mpirun noticed that process rank 2 exited on signal 9 (Killed).\n", "signal 9"),
        ("TERM_MEMLIMIT: job killed\nExited with exit code 130.\n", "TERM_MEMLIMIT"),
        ("F0301 10:00:00.123456 1 client.h:80] Terminating process\n", "Terminating"),
        ("[2026-01-02T03:04:05.678] error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02 DUE TO PREEMPTION ***\n", "PREEMPTION"),
        ("srun: error: n4: tasks 0-3: Killed\n", "Killed"),
        ("java.lang.IllegalStateException: no data\n\tat org.a.Net.fit(Net.java:12)\n", "IllegalStateException"),
        ("panic: index out of range\n\ngoroutine 1 [running]:\nmain.main()\n", "index out of range"),
        ("ERROR: DimensionMismatch: 3 and 4\nStacktrace:\n [1] fit\n", "DimensionMismatch"),
        ("Error in fit(model): no data\nExecution halted\n", "no data"),
        ("Error: bad layer\n1/2: ./net(parse+0x14) [0x5c6c92]\n2/2: ./net(main+0x32) [0x5c6c93]\n", "bad layer"),
        ("usage: eval.py [-h]\neval.py: error: unrecognized arguments: --x\n", "unrecognized"),
        ("ERROR - Training failed: no data\n", "no data"),
        ("worker exited with code 0\nworker exited with code 3\n", "code 3"),
    ],
)  # fmt: skip
def test_deaths(scan, ending, quoted):
    diagnosis = scan(GOOD + ending)
    assert diagnosis.verdict == "failed"
    assert quoted in finding(diagnosis, "crash").message


@pytest.mark.parametrize(
    "text",
    [
        GOOD + traceback_of("KeyboardInterrupt") + LAUNCHER,
        GOOD + traceback_of("RuntimeError: DataLoader worker (pid 1) exited unexpectedly") + traceback_of("KeyboardInterrupt"),
        traceback_of("ImportError: no apex") + GOOD,
        GOOD + traceback_of("OSError: upload failed") + lines(falling(60)[-9:], first=61),
        GOOD + "Exception ignored in: <function Loader.__del__>\n" + traceback_of("AssertionError: no child"),
        GOOD + "--- Logging error ---\n" + traceback_of("UnicodeEncodeError: x"),
        GOOD + traceback_of("OSError: busy").replace("<module>", "_run_finalizers"),
        GOOD + traceback_of("OSError: upload failed") + "Process finished with exit code 0\n",
        GOOD + "run.sh: line 9: 411 Terminated     nvidia-smi -l 60\n",
        GOOD + "Mean Absolute Error: 0.23\nSample: Killed\nGenerated: the loss is nan\n",
        "step 1/2 loss 3.0\nstep 2/2 loss 2.0\n" + traceback_of("OSError: upload failed") + "Training complete\n",
        GOOD + "MeanSquaredError: 0.03\n",
        GOOD + "ERROR: could not upload the plot\n",
        "CondaError: run conda init\n" + GOOD,
    ],
)  # fmt: skip
def test_what_is_no_death(scan, text):
    assert scan(text).verdict == "healthy"


def test_a_crash_that_a_restart_made_good_warns(scan):
    text = GOOD + traceback_of(OOM) + lines(falling(60)[40:], first=41)
    assert alarms(scan(text)) == [("crash", "warning", 59)]


def test_a_crash_before_the_first_step_is_not_also_never_started(scan):
    diagnosis = scan("Loading dataset\nStarting training\n" + traceback_of(OOM))
    assert (diagnosis.loss, [(found.rule, found.line) for found in diagnosis.findings]) == (None, [("crash", 3)])


def test_never_started_quotes_the_last_thing_done(scan):
    text = "Loading dataset\nMap: 100%|██| 9/9 [00:01<00:00, 9.0it/s]\ntrainable params: 9\nBuilding the index\n"
    found = finding(scan(text), "never-started")
    assert (found.severity, found.line, found.evidence[0].text) == ("error", 4, "Building the index")


def timed(seconds, between=None, start="2025-03-01 10:00:00"):
    """A log whose readings are these many seconds apart."""
    now, text = datetime.datetime.fromisoformat(start), ""
    for n, (wait, loss) in enumerate(zip(seconds, falling(len(seconds)), strict=True)):
        now += datetime.timedelta(seconds=wait)
        text += (between or {}).get(n, "") + f"{now} step {n + 1} loss {loss:.4f}\n"
    return text


def waits(*long_at, long=3000):
    return [long if n in long_at else 5 for n in range(100)]


def test_a_pause_warns(scan):
    assert alarms(scan(timed(waits(50)))) == [("hang", "warning", 50)]


@pytest.mark.parametrize(
    "text",
    [
        timed(waits(25, 50, 75)),
        timed(waits(1)),
        timed([3000] * 100),
        timed(waits(50), {50: "val_loss 1.5\n"}),
        timed(waits(50), {50: "Resuming from checkpoint\n"}),
        timed(waits(50, long=3605), start="2025-03-30 01:55:50"),
        timed(waits(), start="2025-03-01 23:58:00").replace("2025-03-01 ", "").replace("2025-03-02 ", ""),
        timed(waits()) + "2025-03-01 11:00:00 Evaluating\n2025-03-01 12:00:00 Evaluating\n",
    ],
)
def test_pauses_that_are_normal(scan, text):
    assert alarms(scan(text)) == []


def test_a_hang_while_the_log_keeps_growing(scan):
    text = timed(waits()) + "".join(f"2025-03-01 {hour}:00:00 watchdog: still here\n" for hour in (11, 12, 13))
    assert alarms(scan(text)) == [("hang", "error", 99)]


def test_slowdown_is_noted(scan):
    diagnosis = scan(timed([5] * 60 + [12] * 40))
    assert (diagnosis.verdict, finding(diagnosis, "slowdown").index) == ("healthy", 59)


def test_a_crash_while_the_bar_is_at_zero(scan):
    text = "0%| | 0/9 [00:00<?, ?it/s]\n{'loss': 2.5, 'epoch': 0.0}\nKilled\n"
    assert finding(scan(text), "crash").step == 0


def test_a_bare_error_is_a_death_as_the_last_word_of_a_job_that_stopped_short(scan):
    def verdict(last):
        return scan("".join(f"step {n}/60 loss {9 - n / 9}\n" for n in range(1, last + 1)) + "ERROR: no data\n").verdict

    assert (verdict(30), verdict(60)) == ("failed", "healthy")


def test_times_that_turn_from_seconds_into_dates_are_no_hang(scan):
    assert "hang" not in {found.rule for found in scan(timed(waits(50, long=1_700_000_000))).findings}


def stamped(seconds, text):
    return f"2025-09-25 {seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02} {text}\n"


def test_a_wait_that_comes_with_every_other_reading_is_no_pause(scan):
    seconds = np.cumsum([2240, 81] * 10)
    log = "".join(
        stamped(time, f"step {n} loss {loss:.4f}")
        for n, (time, loss) in enumerate(zip(seconds, falling(20), strict=True))
    )
    assert not alarms(scan(log))


def test_the_time_of_a_whole_bar_is_no_pause(scan):
    def bar(epoch, step, loss):
        return f"Epoch {epoch}: 50%|#    | {step}/5000 [{step // 250:02}:00<01:00, 4.2it/s, loss={loss:.4f}]\n"

    draws = (
        bar(n, 4, loss + 0.1) * (n in (2, 4, 5, 7, 8, 9)) + bar(n, 5000, loss) for n, loss in enumerate(falling(20), 1)
    )
    assert "hang" not in [found.rule for found in scan("".join(draws)).findings]


def test_a_stall_that_lasts_for_many_readings_is_no_habit(scan):
    seconds = np.cumsum([10] * 24 + [2400] * 12)
    log = "".join(stamped(time, f"step {n} loss {falling(36)[n]:.4f}") for n, time in enumerate(seconds))
    assert finding(scan(log), "hang").severity == "warning"


def test_a_job_that_never_went_on_has_hung_whatever_its_loss_is_called(scan):
    readings = "".join(stamped(10 * n, f"mse {loss:.4f}") for n, loss in enumerate(falling(40)))
    waiting = "".join(stamped(3600 * hour, "still waiting for rank 3") for hour in range(1, 12))
    assert finding(scan(readings + waiting), "hang").severity == "error"


def test_a_pause_on_a_bar_is_timed_by_the_clock_of_its_own_epoch(scan):
    def bar(index, loss):
        minutes = index % 20 + 43 * (index >= 25)
        clock = f"{minutes // 60}:{minutes % 60:02}:00"
        return f"Epoch {index // 20 + 1}: 5%|#  | {index % 20 + 1}/20 [{clock}<01:00, 60s/it, loss={loss:.4f}]\n"

    log = "".join(bar(index, loss) for index, loss in enumerate(falling(40)))
    assert "for 44 min" in finding(scan(log), "hang").message


def test_the_time_on_each_epochs_own_bar_is_the_wait(scan):
    times = [f"{11 + epoch % 3}:00" for epoch in range(30)]
    times[15] = "8:00:00"
    log = "".join(
        f"Epoch {epoch}: 100%|##########| 83/83 [{time}<00:00,  0.12it/s, train_loss={loss:.3f}]\n"
        for epoch, (time, loss) in enumerate(zip(times, falling(30), strict=True))
    )
    assert finding(scan(log), "hang").message.endswith("8 h after epoch 14, where the usual wait is about 12 min")
