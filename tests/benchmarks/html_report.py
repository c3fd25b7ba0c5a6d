"""Hold the largest HTML reports to a size, and to a time from opening to use, in Chromium and Firefox.

    PYTHONPATH=tests python tests/benchmarks/html_report.py

A report is usable once its first plot is drawn and has answered a hover. Each time is the median of three openings in
a browser that is already running, and includes the driver's own delays.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from browsers import BROWSERS, programs, started
from helpers import NAN, cli, falling, lines, write

MOST_BYTES = 3_000_000  # small enough to mail, or to attach to every CI run
MOST_SECONDS = 3  # a longer wait feels like a hang
READINGS, RUNS, READINGS_OF_EACH = 1_000_000, 1000, 1000
HEALTHY_EVERY, EVALUATE_EVERY, OPENINGS = 10, 50, 3


def write_long_run(folder):
    losses, norms = falling(READINGS), 1 + 0.1 * np.random.default_rng(1).random(READINGS)
    spike, blow_up = int(0.4 * READINGS), int(0.9 * READINGS)
    losses[spike], norms[spike] = 9, 80
    losses[blow_up:] *= np.linspace(5, 50, READINGS - blow_up)
    return write(folder, lines(losses, grad_norm=norms, lr=np.linspace(3e-4, 3e-5, READINGS)))


def write_runs(folder):
    """Nine in ten fail, by divergence or by NaN."""
    rng, onset = np.random.default_rng(0), int(0.6 * READINGS_OF_EACH)
    for number in range(RUNS):
        losses, rate = rng.uniform(1, 1.5) * falling(READINGS_OF_EACH, seed=number), 10 ** rng.uniform(-5, -1)
        if number % HEALTHY_EVERY:
            losses[onset:] *= np.linspace(5, 50, READINGS_OF_EACH - onset) if number % 2 else NAN
        held_out = [None if step % EVALUATE_EVERY else 1.05 * loss for step, loss in enumerate(losses, 1)]
        text = lines(losses, grad_norm=losses / 2, lr=np.full(READINGS_OF_EACH, rate), val_loss=held_out)
        write(folder, text, f"run{number:04}/train.log")
        write(folder, json.dumps({"lr": rate, "wd": rng.random(), "seed": number}), f"run{number:04}/config.json")
    return folder


def built(command, logs, path):
    result = cli(command, logs, "--report", path)
    if not path.exists():
        sys.exit(result.stderr)
    return path


def seconds_until_usable(page, path):
    page.driver.get("about:blank")
    page.point((1, 1))
    start = time.perf_counter()
    page.open(path)
    page.until(lambda: page.all(".plots[data-view]"))
    page.run("document.querySelector('canvas').scrollIntoView()")
    box = page.boxes("canvas")[0]
    page.point((box["x"] + box["width"] / 3, box["y"] + box["height"] / 2))
    page.until(lambda: page.texts(".readout div"))
    return time.perf_counter() - start


def main(folder):
    if missing := [name for name in BROWSERS if programs(name) is None]:
        return f"Needs selenium, and these browsers with their drivers: {', '.join(missing)}."
    runs = write_runs(folder / "runs")
    reports = {
        f"scan of {READINGS:,} readings": built("scan", write_long_run(folder), folder / "long.html"),
        f"scan of {RUNS:,} runs": built("scan", runs, folder / "scan.html"),
        f"compare of {RUNS:,} runs": built("compare", runs, folder / "compare.html"),
    }
    missed = []
    for name, path in reports.items():
        print(f"{name}: {path.stat().st_size / 1e6:.2f} MB", flush=True)
        if path.stat().st_size >= MOST_BYTES:
            missed.append(f"Too large: {name}")
    for browser in BROWSERS:
        with started(browser) as page:
            for name, path in reports.items():
                times = [seconds_until_usable(page, path) for _ in range(OPENINGS)]
                seconds = statistics.median(times)
                print(f"{name}, {browser}: usable in {seconds:.2f} s, at worst {max(times):.2f} s", flush=True)
                if seconds > MOST_SECONDS:
                    missed.append(f"Too slow: {name}, {browser}")
    return "\n".join(missed) or None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
