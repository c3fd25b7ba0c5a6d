"""However a command ends, it leaves no worker and no temporary copy."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil
import pytest
from helpers import COMMAND, falling, lines, write

from loss_doctor.sources.workers import LEAST_ITEMS_FOR_WORKERS, cores

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")
forks = pytest.mark.skipif(sys.platform != "linux" or cores() < 2, reason="needs workers")
PATIENCE = 60


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture
def copying(tmp_path, scratch):
    """Starts a command, and gives it once it is copying an input that does not end."""
    with ExitStack() as stack:

        def end(process):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        def start(*arguments, **options):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = subprocess.Popen([*COMMAND, *arguments], text=True, start_new_session=True, **pipes | options)
            stack.enter_context(process)
            stack.callback(end, process)
            deadline = time.monotonic() + PATIENCE
            while not list(scratch.glob("*/input")):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            return process

        os.mkfifo("endless")
        stack.callback(os.close, os.open("endless", os.O_RDWR))
        yield start


@pytest.fixture
def many(tmp_path):
    return [write(tmp_path, lines(falling(20)), f"{number}.log").name for number in range(LEAST_ITEMS_FOR_WORKERS)]


def ending_of(process):
    return process.wait(PATIENCE), process.stderr.read()


@pytest.mark.parametrize("arguments", [["scan", "-"], ["compare", "-"], ["export", "-"], ["diff", "run.log", "-"]])
def test_sigterm_removes_the_copy(tmp_path, copying, scratch, arguments):
    write(tmp_path, lines(falling()))
    process = copying(*arguments)
    process.terminate()
    assert (ending_of(process), list(scratch.iterdir())) == ((143, ""), [])


def test_under_nohup_a_hangup_is_still_ignored(copying):
    process = copying("scan", "-", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    process.send_signal(signal.SIGHUP)
    process.communicate(lines(falling()), PATIENCE)
    assert process.returncode == 0


@forks
@pytest.mark.parametrize(
    ("send", "name"), [("kill", "SIGTERM"), ("killpg", "SIGTERM"), ("killpg", "SIGHUP"), ("killpg", "SIGINT")]
)
def test_a_signal_ends_the_workers_and_removes_their_copies(copying, scratch, many, send, name):
    number = getattr(signal, name)
    process = copying("scan", "endless", *many, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    workers = psutil.Process(process.pid).children()
    getattr(os, send)(process.pid, number)
    assert (ending_of(process), list(scratch.iterdir())) == ((128 + number, ""), [])
    assert workers and not any(worker.is_running() for worker in workers)


@forks
def test_a_killed_worker_is_one_line(copying, scratch, many):
    process = copying("scan", "endless", *many)
    for worker in psutil.Process(process.pid).children():
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    status, said = ending_of(process)
    assert (status, said.count("\n"), list(scratch.iterdir())) == (2, 1, [])
    assert "a worker process was killed, perhaps for lack of memory" in said


@forks
@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("list(map_on_all_cores(lambda n: 1 / n, items))", "ZeroDivisionError"),
        ("results = map_on_all_cores(str, items); next(results); sys.exit('left early')", "left early"),
        ("results = map_on_all_cores(str, items); next(results); os.kill(os.getpid(), 9)", ""),
        # Its answer is more than a pipe holds, and nobody reads it.
        (
            "results = map_on_all_cores(lambda n: bytes(1 << 20), items); next(results)\n"
            "for worker in multiprocessing.active_children(): worker.kill()\n"
            "list(results)",
            "a worker process was killed",
        ),
    ],
)
def test_workers_never_outlast_or_hold_up_their_caller(code, said):
    prelude = "import multiprocessing, os, sys; from loss_doctor.sources.workers import *; items = range(9999)\n"
    # This returns only once every worker has let go of the pipes.
    done = subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode and (said in done.stderr if said else not done.stderr)
