"""What is seen of a job's processes, also on a system that counts no writes."""

import contextlib
import functools
import os
import signal
import subprocess
import sys

import psutil
import pytest
from jobs import PRELUDE, wait_until

from loss_doctor.live import activity
from loss_doctor.live.processes import family_of

pytestmark = pytest.mark.skipif(os.name != "posix", reason="`run` needs Linux or macOS")

MINUTE = 60


@contextlib.contextmanager
def started(code):
    """It ends when its input is closed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-uc", PRELUDE + code], start_new_session=True, **pipes) as process:
        yield process


def pids(*arguments):
    return {process.pid for process in family_of(*arguments)}


def test_a_worker_in_its_own_group_is_found_and_once_known_outlives_its_launcher():
    with started("print(subprocess.Popen(['cat'], start_new_session=True).pid); time.sleep(600)") as launcher:
        worker = int(launcher.stdout.readline())
        found = pids(launcher.pid)
        os.kill(launcher.pid, signal.SIGKILL)
        wait_until(lambda: not pids(launcher.pid))  # as a zombie, it does not count
        assert (found, pids(launcher.pid, found)) == ({launcher.pid, worker}, {worker})


def test_a_process_that_is_hidden_from_us_hides_no_other(monkeypatch):
    @functools.wraps(psutil.Process.ppid)
    def ppid(process, real=psutil.Process.ppid):
        if process.pid == os.getpid():
            raise psutil.AccessDenied(process.pid)
        return real(process)

    monkeypatch.setattr(psutil.Process, "ppid", ppid)
    with started("sys.stdin.read()") as job:
        assert pids(job.pid) == {job.pid}


def test_where_writes_are_not_counted_only_a_job_that_never_wakes_is_idle(monkeypatch):
    monkeypatch.delattr(psutil.Process, "io_counters", raising=False)
    monkeypatch.setattr(activity, "_LEAST_INTERVAL", 0)
    monkeypatch.setattr(activity, "_PAUSE_FACTOR", 0)
    with started("for line in sys.stdin: open('events', 'a').write(line); print()") as job:
        seen, minutes = activity.Activity(lambda: family_of(job.pid), lambda: 0), iter(range(10**6))

        def doubt_after_a_minute():
            seen.sample(next(minutes) * MINUTE)
            return seen.why_silent(MINUTE)

        def write_a_little():
            job.stdin.write("x\n")
            job.stdout.readline()
            # Linux counts a turn when it ends. macOS calls a process running even while it waits.
            wait_until(lambda: psutil.MACOS or psutil.Process(job.pid).status() == psutil.STATUS_SLEEPING)

        write_a_little()
        wait_until(lambda: not doubt_after_a_minute())
        write_a_little()
        assert "cannot see whether it writes files" in doubt_after_a_minute()
        wait_until(lambda: not doubt_after_a_minute())
