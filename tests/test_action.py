import os
import re
import shlex
import subprocess
import sys

import pytest
import yaml
from helpers import COMMAND, ROOT, SAMPLES, write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the action needs bash")


def run_action(tmp_path, inputs):
    installed = write(tmp_path, f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n', "temp/lossdoctor/bin/lossdoctor")
    installed.chmod(0o755)
    command = [sys.executable, ROOT / "scripts/run_action.py", tmp_path / "temp", *map("=".join, inputs.items())]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("sample", "status"), [("nan.log", 1), ("healthy.log", 0)])
def test_the_readmes_three_lines_gate_a_run(tmp_path, sample, status):
    snippet = re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "README.md").read_text("utf-8"))[1]
    (step,) = yaml.safe_load(snippet)
    write(tmp_path, (SAMPLES / sample).read_bytes(), step["with"]["path"])
    assert (len(snippet.splitlines()), run_action(tmp_path, step["with"]).returncode) == (3, status)


def test_every_input_is_passed_on(tmp_path):
    inputs = {
        "path": f"{SAMPLES / 'healthy.log'}\n{SAMPLES / 'tensorboard-spike'}\n",
        "fail-on": "warning",
        "baseline": str(SAMPLES / "healthy-other-seed.log"),
        "tolerance": "0.2",
        "ignore": "spike\nplateau",
        "config": str(write(tmp_path, "", "my settings.toml")),
        "report": "a report.md",
    }
    done = run_action(tmp_path, inputs)
    *compared, tally = done.stdout.splitlines()
    assert (done.returncode, tally, (tmp_path / "a report.md").exists()) == (0, "lossdoctor: 2 healthy", True)
    assert [line.startswith("::notice title=lossdoctor baseline::") for line in compared] == [True, True]


@pytest.mark.parametrize(("given", "status"), [("true", 1), ("false", 0), ("", 0), ("yes", 2)])
def test_require_finished(tmp_path, given, status):
    log = write(tmp_path, "step 1/600 | loss 2.5\n")
    assert run_action(tmp_path, {"path": str(log), "require-finished": given}).returncode == status


def test_inputs_stay_text(tmp_path):
    done = run_action(tmp_path, {"path": '$(touch pwned)"; touch pwned; "\n--version'})
    assert (done.returncode, done.stdout.count("no such file"), (tmp_path / "pwned").exists()) == (2, 2, False)
