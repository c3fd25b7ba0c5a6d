"""Set up .venv, with nothing but Python, and run a command in it.

python3 scripts/quickstart.py scan sample_logs/nan.log    any lossdoctor command
python3 scripts/quickstart.py test                        the tests
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".venv"
PROGRAMS = HOME / ("Scripts" if os.name == "nt" else "bin")


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before pip can say so
        return "lossdoctor needs Python 3.11 or newer."
    installed, wanted = HOME / "installed-from.toml", (ROOT / "pyproject.toml").read_bytes()
    if not installed.exists() or installed.read_bytes() != wanted:
        print(f"Installing into {HOME} ...", file=sys.stderr)
        venv.create(HOME, with_pip=True)
        pip = [PROGRAMS / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        if status := subprocess.call([*pip, "--editable", ".[test]"], cwd=ROOT, stdout=sys.stderr):
            return status
        installed.write_bytes(wanted)
    if arguments[:1] == ["test"]:
        workers = ["-n", "auto", "--dist", "loadgroup"]  # the browser tests are a group, and share one worker
        return subprocess.call([PROGRAMS / "python", "-m", "pytest", *workers, *arguments[1:]], cwd=ROOT)
    return subprocess.call([PROGRAMS / "lossdoctor", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
