"""What `watch` costs while one run gains ten readings a second, and how soon it then tells of a NaN.

    PYTHONPATH=tests python tests/benchmarks/watching.py [NAME ...]

Linux only.
"""

import math
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from helpers import falling, lines, write
from speed import COMMAND, LLAMA, generate_apart

from loss_doctor.live.processes import family_of

RUNS, READINGS = 200, 1000
SECONDS = 30


def appender(path, form):
    file = path.open("a", buffering=1)
    return lambda step, loss: file.write(form(step, loss))


def long_run(folder):
    generate_apart("llama", folder / "run.log", 1_000_000)
    return appender(folder / "run.log", lambda step, loss: LLAMA.format(step=10**6 + step, loss=loss + 1.03, rate=0.1))


def many_logs(folder):
    logs = [write(folder, lines(falling(READINGS, seed=run)), f"run{run}.log") for run in range(RUNS)]
    return appender(logs[0], lambda step, loss: lines([loss], first=step))


def mlflow_files(folder):
    def point(step, loss):
        return f"{1_700_000_000_000 + 100 * step} {loss} {step}\n"

    for run in range(RUNS):
        write(folder, "status: 1\n", f"0/{run:032x}/meta.yaml")
        for key in ("lr", "accuracy", "loss"):
            points = enumerate(falling(READINGS, seed=run).tolist(), 1)
            file = write(folder, "".join(point(*one) for one in points), f"0/{run:032x}/metrics/{key}")
    return appender(file, point)


def mlflow_database(folder):
    database = sqlite3.connect(folder / "mlflow.db")
    database.executescript("""
        CREATE TABLE runs (run_uuid, name, status, lifecycle_stage, start_time);
        CREATE TABLE params (run_uuid, key, value);
        CREATE TABLE metrics (run_uuid, key, timestamp, step, value, is_nan);
    """)

    def add(run, points):
        rows = [(run, 1_700_000_000_000 + 100 * n, n, 0 if math.isnan(x) else x, math.isnan(x)) for n, x in points]
        database.executemany("INSERT INTO metrics VALUES (?, 'loss', ?, ?, ?, ?)", rows)
        database.commit()

    for run in range(RUNS):
        database.execute("INSERT INTO runs VALUES (?, ?, 'RUNNING', 'active', ?)", (f"{run:032x}", f"run{run}", run))
        add(f"{run:032x}", enumerate(falling(READINGS, seed=run).tolist(), 1))
    return lambda step, loss: add(f"{0:032x}", [(step, loss)])


def cpu_seconds(pid):
    """With that of its workers."""
    return sum(process.cpu_seconds for process in family_of(pid))


def measure(store, folder):
    log = store(folder)
    with subprocess.Popen([*COMMAND, "watch", folder], stdout=subprocess.DEVNULL, start_new_session=True) as watcher:
        earlier, before = -1, 0
        while before - earlier > 0.2:  # until it has taken in what was there
            time.sleep(4)
            earlier, before = before, cpu_seconds(watcher.pid)
        start, step = time.perf_counter(), READINGS
        while time.perf_counter() - start < SECONDS:
            log(step := step + 1, 1 + step % 7 / 100)
            time.sleep(0.1)
        share, start = (cpu_seconds(watcher.pid) - before) / (time.perf_counter() - start), time.perf_counter()
        for later in range(1, 11):
            log(step + later, math.nan)
        assert watcher.wait(120) == 1
    print(f"{store.__name__}: {share:.1%} of one core, NaN told after {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    for store in (long_run, many_logs, mlflow_files, mlflow_database):
        if store.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                measure(store, Path(scratch))
