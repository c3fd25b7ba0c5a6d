"""Time `compare` on a sweep of many runs, each with a config.json, a tenth of which blow up.

    PYTHONPATH=tests python tests/benchmarks/sweep_speed.py [--runs N] [text|csv|jsonl|tensorboard ...]

Each time is the best of three.
"""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from helpers import COMMAND, event_file
from sweeps import curve

READINGS, EVALUATE_EVERY, TOO_HIGH = 1000, 100, 0.04
# The file, its header, a row, and what an evaluation adds to it.
LAYOUTS = {
    "text": ("train.log", "", "step {0}/1000 | loss {1:.4f} | lr {2:.2e}{3}\n", " | val_loss {:.4f}"),
    "csv": ("metrics.csv", "step,loss,lr,val_loss\n", "{0},{1:.4f},{2:.2e},{3}\n", "{:.4f}"),
    "jsonl": ("metrics.jsonl", "", '{{"step": {0}, "loss": {1:.4f}, "lr": {2:.2e}{3}}}\n', ', "val_loss": {:.4f}'),
}


def write_log(run, layout, losses, rate):
    readings = [(step, loss, None if step % EVALUATE_EVERY else 1.05 * loss) for step, loss in enumerate(losses, 1)]
    if layout == "tensorboard":
        scalars = (
            (tag, step, value)
            for step, loss, held_out in readings
            for tag, value in (("loss", loss), ("lr", rate), ("val_loss", held_out))
            if value is not None
        )
        (run / "events.out.tfevents.1").write_bytes(event_file(scalars))
        return
    name, header, row, evaluation = LAYOUTS[layout]
    rows = (
        row.format(step, loss, rate, evaluation.format(held_out) if held_out else "")
        for step, loss, held_out in readings
    )
    (run / name).write_text(header + "".join(rows))


def generate(folder, layout, runs):
    rng = np.random.default_rng(0)
    for number in range(runs):
        rate, losses = (
            10 ** rng.uniform(-5, -1),
            curve(rng.uniform(1, 1.5), READINGS, rng.uniform(100, 250), 0.03, number),
        )
        if rate > TOO_HIGH:
            losses[600:] += np.linspace(1, 9, READINGS - 600)
        settings = {"lr": rate, "wd": rng.random(), "bs": int(rng.choice([16, 32, 64])), "seed": number}
        (run := folder / f"run{number:04}").mkdir()
        write_log(run, layout, losses.tolist(), rate)
        (run / "config.json").write_text(json.dumps(settings))


def timed(folder):
    """Seconds on the clock, and of CPU."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    report = subprocess.check_output([*COMMAND, "compare", folder], text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert "runs with lr of 0.04" in report
    return time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=[*LAYOUTS, "tensorboard"])
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    for layout in arguments.layouts:
        with tempfile.TemporaryDirectory() as scratch:
            generate(Path(scratch), layout, arguments.runs)
            seconds, cpu = min(timed(scratch) for _ in range(3))
        print(f"{layout}: {arguments.runs:,} runs in {seconds:.1f} s, with {cpu:.1f} s of CPU", flush=True)
