"""Signals that reach more of `run` than its first process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from jobs import job, start, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="`run` needs Linux or macOS")


def relay_of(guard):
    def relays():
        return [child for child in psutil.Process(guard.pid).children() if "relay.py" in " ".join(child.cmdline())]

    wait_until(relays)
    return relays()[0]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_to_every_process_loses_no_output_and_no_report(name):
    code = (
        f"signal.signal(signal.{name}, lambda *_: 0); train(good); input(); train([1.1], 41); os.kill(os.getpid(), 9)"
    )
    with start("run", "--report", "report.json", *job(code), stdin=subprocess.PIPE) as guard:
        guard.stdout.readline()
        for process in (psutil.Process(guard.pid), *psutil.Process(guard.pid).children()):
            process.send_signal(getattr(signal, name))
        printed, errors = guard.communicate("\n", timeout=60)
    report = json.loads(Path("report.json").read_text())
    assert (guard.returncode, printed.endswith("step 41 loss 1.1\n"), "Cannot go on" in errors) == (137, True, False)
    assert (report["errors"], report["runs"][0]["loss"]["points"]) == ([], 41)


def test_a_killed_relay_is_named_and_the_disk_is_not():
    with start("run", "--report", "report.json", *job("print('ready'); input()"), stdin=subprocess.PIPE) as guard:
        guard.stdout.readline()
        relay_of(guard).kill()
        errors = guard.communicate("\n", timeout=60)[1]
    assert (guard.returncode, "relay" in errors, "killed by signal 9" in errors) == (2, True, True)
    assert "disk" not in errors
    assert "was not judged" in Path("report.json").read_text()


def test_giving_up_on_a_slow_reader_does_not_blame_the_disk():
    unread, full = os.pipe()
    os.set_blocking(full, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(full, b"x")
    with start("run", *job("train(good); Path('done').touch()"), stdout=full) as guard:
        os.close(full)
        with os.fdopen(unread, "rb"):
            wait_until(Path("done").exists)
            wait_until(lambda: guard.terminate() or guard.poll() is not None)
        errors = guard.communicate(timeout=60)[1]
    assert ("its reader was holding it up" in errors, "disk" in errors) == (True, False)


def test_a_signal_that_comes_while_the_job_starts_is_passed_on():
    code = """
import signal, types
from loss_doctor.live.signals import Signals
signals = Signals()
signal.raise_signal(signal.SIGTERM)
signals.job = types.SimpleNamespace(send=print)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{signal.SIGTERM:d}\n"
