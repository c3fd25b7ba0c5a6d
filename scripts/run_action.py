"""Run action.yml's shell steps as GitHub's runner would, with this Python standing in for setup-python's.

    python scripts/run_action.py RUNNER_TEMP path=run.log fail-on=warning

The install step is passed over where RUNNER_TEMP already holds its result.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parent.parent


def main(scratch, given):
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    if unknown := set(given) - set(action["inputs"]):
        sys.exit(f"The action has no input {unknown.pop()}")
    context = {f"inputs.{name}": given.get(name, "") for name in action["inputs"]}
    context["steps.python.outputs.python-path"] = sys.executable
    runner = {**os.environ, "RUNNER_TEMP": str(scratch), "GITHUB_ACTION_PATH": str(ROOT)}
    for step in (step for step in action["runs"]["steps"] if "run" in step):
        if step["name"].startswith("Install") and (scratch / "lossdoctor/bin/lossdoctor").exists():
            continue
        own = {name: context[re.fullmatch(r"\$\{\{ (.+) \}\}", value)[1]] for name, value in step["env"].items()}
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        if status := subprocess.run(command, env=runner | own, check=False).returncode:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), dict(argument.split("=", 1) for argument in sys.argv[2:])))
