"""Jobs with no callback, guarded from outside."""

import json
import subprocess
import sys
from pathlib import Path

from helpers import COMMAND


def run(jobs, job, *options):
    """The report, and what the job wrote as it finished."""
    command = [*COMMAND, "run", "--report", "report.json", *options, "--", sys.executable, jobs.__file__, job]
    result = subprocess.run(command, capture_output=True, text=True, timeout=jobs.MOST_SECONDS, check=False)
    assert result.returncode == 0, result.stderr
    return (json.loads(Path(name).read_text()) for name in ("report.json", "finished.json"))


def test_a_killed_job_is_resumed_and_finishes(jobs):
    report, finished = run(jobs, "killed", "--retries", "1", "--resume-with", "--resume {checkpoint}")
    assert (finished["steps"], Path(finished["resume"]).name) == (200, "checkpoint-100")
    (whole,) = report["runs"]
    assert whole["verdict"] != "failed"
    assert whole["loss"]["points"] == (128 + 100) / 2


def test_a_job_that_keeps_one_checkpoint_is_resumed_from_before_its_nan(jobs):
    report, finished = run(jobs, "nan", "--retries", "1", "--resume-with", "--resume {checkpoint}", "--keep-checkpoint")
    assert (finished["steps"], finished["is_finite"], report["runs"][0]["verdict"]) == (300, True, "warning")
    resumed = Path(finished["resume"])
    assert (resumed.parent, int(resumed.name.rpartition("-")[2]) < 190) == (Path("out/_lossdoctor_kept"), True)
    assert not resumed.parent.exists()


def test_a_piped_lightning_job_finishes(jobs):
    report, finished = run(jobs, "lightning")
    assert finished["steps"] == 400
    assert [one["verdict"] for one in report["runs"]] == ["healthy"]
