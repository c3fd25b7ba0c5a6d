import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli, write
from jobs import job

from loss_doctor.live.activity import Activity
from loss_doctor.live.processes import Process, family_of
from loss_doctor.live.ranks import describe_stacks
from loss_doctor.live.stacks import Frame, StackCollector

pytestmark = pytest.mark.skipif(os.name != "posix", reason="`run` needs Linux or macOS")

NO_PID = 2**30  # above any that a system gives out

RANKS = """
import os, subprocess, sys, time
def all_reduce(): os.write(1, b"ready\\n"); time.sleep(60)
def load_batch(): os.write(1, b"ready\\n"); time.sleep(60)
if "RANK" not in os.environ:
    ranks = [subprocess.Popen([sys.executable, __file__], env={**os.environ, "RANK": str(n)}) for n in range(3)]
    ranks[0].wait()
load_batch() if os.environ["RANK"] == "1" else all_reduce()
"""


@pytest.mark.parametrize("by", ["py-spy", "faulthandler"])
def test_the_rank_that_differs_comes_first(tmp_path, monkeypatch, by):
    has_spy = shutil.which("py-spy") or Path(sys.executable).with_name("py-spy").exists()
    if by == "faulthandler":
        monkeypatch.setattr(shutil, "which", lambda *arguments, **options: None)
    elif not has_spy or os.geteuid():
        pytest.skip("needs py-spy, and the right to trace")
    collector = StackCollector(tmp_path)
    environment = {**os.environ, **(collector.environment() if by == "faulthandler" else {})}
    command = [sys.executable, write(tmp_path, RANKS, "ranks.py")]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, start_new_session=True) as launcher:
        try:
            assert [launcher.stdout.readline() for _ in range(3)] == [b"ready\n"] * 3
            said = describe_stacks(collector.collect(family_of(launcher.pid)))
        finally:
            os.killpg(launcher.pid, 9)
    assert said == [
        "Rank 1 differs from the others, and was in load_batch (ranks.py:4), from <module> (ranks.py:8)",
        "Ranks 0, 2 were in all_reduce (ranks.py:3), from <module> (ranks.py:8)",
    ]


def test_of_two_workers_the_one_outside_a_collective_differs():
    waits, loads = Frame("barrier", "torch/distributed/distributed_c10d.py", 9), Frame("load", "data.py", 3)
    loader = Frame("_worker_loop", "torch/utils/data/_utils/worker.py", 1)
    said = describe_stacks(
        {Process(NO_PID + n, 1, 1, "python", False, 0): (frame,) for n, frame in enumerate((waits, loads, loader), 1)}
    )
    assert (len(said), said[0]) == (2, f"Process {NO_PID + 2} differs from the others, and was in load (data.py:3)")


def test_the_report_of_a_hang_says_where():
    done = cli(
        "run", "--hang-timeout", "2s", "--format", "json", *job("def stuck(): time.sleep(60)\ntrain(good); stuck()")
    )
    assert '"The job was in stuck (<string>:8)' in done.stdout


def test_the_jobs_own_sitecustomize_and_path_are_kept(tmp_path):
    write(tmp_path, "MINE = 7\n", "site/sitecustomize.py")
    code = "import sitecustomize; print(sitecustomize.MINE, any('hook' in folder for folder in sys.path))"
    path = os.pathsep.join(filter(None, ("site", os.environ.get("PYTHONPATH"))))
    assert cli("run", *job(code), env={**os.environ, "PYTHONPATH": path}).stdout == "7 False\n"


@pytest.mark.parametrize(("names", "doubt"), [([], "cannot see whether"), (["bash", "srun"], "works through srun")])
def test_what_cannot_be_seen_is_not_called_idle(names, doubt):
    activity = Activity(lambda: [Process(NO_PID, 1, 1, name, False, 0) for name in names], lambda: 0)
    activity.sample(0)
    assert doubt in activity.why_silent(9000)
