"""Times `diff` of two runs of a million readings against one `scan`. Exit status 1: it took over 2.5 times as long."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

READINGS, MOST_TIMES, REPEATS = 1_000_000, 2.5, 5


def write(path, seed, error=0.0):
    random, steps = np.random.default_rng(seed), np.arange(1, READINGS + 1)
    loss = (2 + 8 * steps**-0.3) * random.normal(1, 0.02, READINGS)
    norm = random.lognormal(0, 0.2, READINGS)
    loss *= np.random.default_rng(9).normal(1, error, READINGS)
    table = pl.DataFrame({"step": steps, "loss": loss.round(7), "grad_norm": norm.round(7), "lr": 1e-3 / steps**0.5})
    table.write_csv(path)
    return path


def timed(*arguments):
    """The least seconds, and the most megabytes."""
    results = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        job = subprocess.Popen([sys.executable, "-m", "loss_doctor", *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(job.pid, 0)
        assert status == 0, arguments
        results.append((time.perf_counter() - start, usage.ru_maxrss / 1024))
    return min(seconds for seconds, _ in results), max(megabytes for _, megabytes in results)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        old = write(Path(scratch, "old.csv"), 0)
        scan, memory = timed("scan", old)
        print(f"scan: {scan:.2f} s, {memory:.0f} MB")
        ratios = []
        for name, seed, error in (("identical", 0, 0), ("rounding", 0, 1e-7), ("equivalent", 1, 0)):
            seconds, megabytes = timed("diff", old, write(Path(scratch, "new.csv"), seed, error), "--require", name)
            ratios.append(seconds / scan)
            print(f"diff, {name}: {seconds:.2f} s ({ratios[-1]:.2f} scans), {megabytes:.0f} MB")
    return max(ratios) > MOST_TIMES


if __name__ == "__main__":
    sys.exit(main())
