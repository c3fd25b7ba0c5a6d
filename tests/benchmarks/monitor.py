"""What a step costs a training loop, in CPU time, and how soon trouble after the last of them stops it.

PYTHONPATH=tests python tests/benchmarks/monitor.py [STEPS]
"""

import copy
import sys
import time

import numpy as np
from helpers import NAN, falling

from loss_doctor import Monitor

MOST_MICROSECONDS = 50
FAULTS = {"NaN": lambda loss: NAN, "explosion": lambda loss: 1000 * loss, "zero": lambda loss: 0.0}


def with_false_leads(losses):
    """Harmless streaks of each kind that calls for another look, all through the run."""
    losses = losses.copy()
    for start in range(len(losses) // 20, len(losses) - 2000, len(losses) // 200):
        losses[start : start + 25] *= 5
        losses[start + 300 : start + 325] = losses[start + 300]
    return losses


def measure(name, losses):
    monitor, norms = Monitor(), falling(len(losses), 0.1, seed=1).tolist()
    slowest, started = 0, time.process_time()
    for step, (loss, norm) in enumerate(zip(losses.tolist(), norms, strict=True), start=1):
        before = time.perf_counter()
        monitor.log({"loss": loss, "grad_norm": norm, "lr": 1e-3 / (1 + step / 1e5)}, step=step)
        assert not monitor.should_stop, step
        slowest = max(slowest, time.perf_counter() - before)
    cost = 1e6 * (time.process_time() - started) / len(losses)
    print(f"{name}: {cost:.1f} µs a step over {len(losses):,} steps; the slowest took {slowest:.2f} s")
    for fault, spoil in FAULTS.items():
        print(f"  {fault} stopped after {delay(copy.deepcopy(monitor), map(spoil, losses[-2000:]), len(losses))} steps")
    return cost


def delay(monitor, losses, last_step):
    for count, loss in enumerate(losses, start=1):
        monitor.log({"loss": loss}, step=last_step + count)
        if monitor.should_stop:
            return count
    return np.inf


if __name__ == "__main__":
    healthy = falling(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, 0.05)
    costs = measure("healthy", healthy), measure("400 harmless streaks", with_false_leads(healthy))
    sys.exit(max(costs) > MOST_MICROSECONDS)
