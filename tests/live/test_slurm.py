"""The scripts of docs/slurm.md, under stand-ins that signal in Slurm's order."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest
from helpers import COMMAND, ROOT, write
from jobs import wait_until

pytestmark = pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="needs bash on Linux or macOS")

PLAIN, REQUEUEING = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/slurm.md").read_text("utf-8"), re.DOTALL)

SRUN = """
import os, signal, subprocess, sys
def cancel(*_):
    os.write(2, b"srun: forcing job termination\\n")
    os.write(2, b"slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2025-01-01T10:00:00 ***\\n")
    task.kill()
signal.signal(signal.SIGTERM, cancel)
task = subprocess.Popen(sys.argv[2:], start_new_session=True)
if status := task.wait():
    print("srun: error: n1: task 0:", f"Exited with exit code {status}" if status > 0 else "Killed", file=sys.stderr)
sys.exit(status if status >= 0 else 128 - status)
"""
# It does not return before the job is signalled.
SCONTROL = 'echo "$@" > asked.tmp; mv asked.tmp asked; until [ -e signalled ]; do sleep 0.05; done'
TRAIN = """
import math, os, random, signal, sys, time
from pathlib import Path
options = dict(zip(sys.argv[1::2], sys.argv[2::2]))
Path("resumed").write_text(Path(options.get("--resume", "")).name)
step = int(options.get("--resume", "-0").rpartition("-")[2])
def save():
    folder = Path(options.get("--output_dir", "out"), f"checkpoint-{step}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.safetensors").write_text("weights")
    print(f"Saving model checkpoint to {folder}")
    time.sleep(0.02)  # files are stamped by a coarse clock
def train(last, times=1):
    global step
    for step in range(step + 1, last + 1):
        print(f"step {step} loss {times * (0.4 + 2 * math.exp(-step / 300) + random.Random(step).gauss(0, 0.02)):.4f}")
        if step % 200 == 0:
            save()
def work_on():
    Path("working").touch()
    time.sleep(600)
def lose_a_peer():
    raise RuntimeError("NCCL error: unhandled system error, Connection reset by peer")
"""


class Slurm:
    """One job. Each `attempt` is a start of its batch script."""

    def __init__(self, script, signals_all=False):
        self.script, self.signals_all, self.restarts = script, signals_all, 0
        programs = {
            "lossdoctor": f'exec {shlex.join(map(str, COMMAND))} "$@"',
            "python": f'exec {shlex.quote(sys.executable)} "$@"',
            "srun": f'exec python -c {shlex.quote(SRUN)} "$@"',
            "scontrol": SCONTROL,
        }
        for name, text in programs.items():
            write(Path("bin"), f"#!/bin/sh\n{text}\n", name).chmod(0o755)

    def attempt(self, code, meanwhile=None):
        """Says whether the script requeued itself. `meanwhile` is what befalls it once the job is at `work_on`."""
        for name in ("asked", "signalled", "working", "resumed"):
            Path(name).unlink(missing_ok=True)
        path = f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}"
        environment = {**os.environ, "PATH": path, "SLURM_JOB_ID": "7", "TMPDIR": str(Path.cwd())}
        environment["SLURM_RESTART_COUNT"] = str(self.restarts or "")
        write(Path(), TRAIN + code, "train.py")
        with Path("train-7.log").open("a") as log:
            command = ["bash", write(Path(), self.script, "job.sh")]
            self.shell = psutil.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        self.seen = {self.shell}
        try:
            if meanwhile:
                self._wait_for("working")
                meanwhile(self)
            self._wait_for("asked")
            if is_requeued := Path("asked").exists():
                assert Path("asked").read_text() == "requeue 7\n"
                self.cancel()
                Path("signalled").touch()
            self.status = self.shell.wait(60)
        finally:
            self.kill()
        self.restarts += 1
        return is_requeued

    def _wait_for(self, file):
        wait_until(lambda: Path(file).exists() or self.shell.poll() is not None)

    def _send(self, number, to_all):
        """Only to what the shell has started. psutil refuses a pid that has since been given to another."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self.seen.update(self.shell.children(recursive=True))
        for process in (self.shell, *(self.seen - {self.shell} if to_all else ())):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def warn(self):
        assert re.search(r"^#SBATCH .*--signal=B:USR1@\d+", self.script, re.MULTILINE)
        self._send(signal.SIGUSR1, to_all=False)

    def cancel(self):
        """As at a time limit, on scancel, on preemption and on a requeue."""
        self._send(signal.SIGTERM, self.signals_all)

    def kill(self):
        self._send(signal.SIGKILL, to_all=True)


def resumed_from():
    return Path("resumed").read_text()


def rules_in(report):
    (run,) = json.loads(Path(report).read_text())["runs"]
    return [finding["rule"] for finding in run["findings"] if finding["severity"] == "error"]


both_ways = pytest.mark.parametrize("signals_all", [False, True], ids=["shell", "every-process"])


@both_ways
def test_the_plain_script_reports_at_a_time_limit(signals_all):
    Slurm(PLAIN, signals_all).attempt("train(450); work_on()", Slurm.cancel)
    assert "checkpoint-400" in Path("report-7.html").read_text("utf-8")
    assert "Cannot go on" not in Path("train-7.log").read_text("utf-8")


def test_a_job_outlasts_a_time_limit_a_lost_node_and_a_lost_peer():
    slurm = Slurm(REQUEUEING)
    assert slurm.attempt("train(450); work_on()", Slurm.warn)
    assert (resumed_from(), rules_in("report-7-0.json")) == ("", ["crash"])
    slurm.attempt("time.sleep(1); train(650); work_on()", Slurm.kill)  # an old bash compares whole seconds
    assert resumed_from() == "checkpoint-400"
    assert slurm.attempt("train(850); lose_a_peer()")
    assert resumed_from() == "checkpoint-600"
    assert not slurm.attempt("train(950)")
    assert (resumed_from(), slurm.status) == ("checkpoint-800", 0)


def test_a_checkpoint_saved_after_nan_is_never_resumed_from():
    slurm = Slurm(REQUEUEING, signals_all=True)
    assert slurm.attempt("train(395); train(420, math.nan); work_on()")
    assert Path("out-7/checkpoint-400").exists()
    assert slurm.attempt("train(250); train(270, math.nan); work_on()")  # this report names no checkpoint
    assert resumed_from() == "checkpoint-200"
    assert not slurm.attempt("train(300)")
    assert resumed_from() == "checkpoint-200"


def test_without_srun_a_job_may_save_at_the_time_limit():
    slurm = Slurm(REQUEUEING.replace("srun --unbuffered ", ""))
    assert slurm.attempt("signal.signal(15, lambda *_: sys.exit(save())); train(450); work_on()", Slurm.warn)
    assert not slurm.attempt("train(550)")
    assert resumed_from() == "checkpoint-450"


@both_ways
def test_scancel_is_reported_and_not_requeued(signals_all):
    # Without srun's words the report cannot tell it from a kill that a restart would cure.
    slurm = Slurm(REQUEUEING.replace("srun --unbuffered ", ""), signals_all)
    assert not slurm.attempt("train(450); work_on()", Slurm.cancel)
    assert (rules_in("report-7-0.json"), slurm.status) == (["crash"], 143)


def test_the_jobs_own_bug_is_not_requeued():
    slurm = Slurm(REQUEUEING)
    assert not slurm.attempt("train(450); raise KeyError('ids')")
    assert (rules_in("report-7-0.json"), slurm.status) == (["crash"], 1)


def test_restarts_are_bounded():
    slurm = Slurm(REQUEUEING)
    slurm.restarts = int(re.search(r"most_restarts=(\d+)", REQUEUEING)[1]) - 1
    assert [slurm.attempt("train(step + 250); lose_a_peer()") for _ in range(2)] == [True, False]
