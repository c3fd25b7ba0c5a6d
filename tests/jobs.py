"""Small jobs for `run` to guard."""

import signal
import subprocess
import sys
import time

from helpers import COMMAND

# It does not flush: lossdoctor must see to that.
PRELUDE = """
import os, signal, subprocess, sys, time
from pathlib import Path
def train(losses, first=1):
    for step, loss in enumerate(losses, first):
        print(f"step {step} loss {loss}")
good = [5 / (1 + n) + 1 for n in range(40)]
"""


def job(code):
    return ["--", sys.executable, "-c", PRELUDE + code]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # Under `cmd &` a shell ignores SIGINT, and children would inherit that.
    return subprocess.Popen(
        [*COMMAND, *arguments], preexec_fn=lambda: signal.signal(2, signal.SIG_DFL), **pipes | options
    )
