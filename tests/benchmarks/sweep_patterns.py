"""How often `compare` sees a pattern in failures at random, and how often it names a planted cause first.

PYTHONPATH=tests python tests/benchmarks/sweep_patterns.py [--sweeps N] [--seed N]
"""

import argparse

import numpy as np
from sweeps import CAUSES, by_chance, patterns_in, planted

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rng, count = np.random.default_rng(arguments.seed), arguments.sweeps
    for runs in (12, 30, 100):
        share = np.mean([bool(patterns_in(*by_chance(rng, runs))) for _ in range(count)])
        print(f"{runs} runs that fail at random: a pattern in {share:.1%} of {count:,} sweeps", flush=True)
    print("30 runs with a cause: the first pattern has one of its settings (has exactly its settings)")
    for least, unrelated in ((6, 0), (6, 0.05), (6, 0.15), (4, 0.05)):
        cells = []
        for kind in CAUSES:
            sweeps = [planted(rng, kind, unrelated, least) for _ in range(count // 4)]
            firsts = [(patterns_in(settings, bad)[:1], names) for settings, bad, names in sweeps]
            named = np.mean([any(one.setting in names for one in first) for first, names in firsts])
            exact = np.mean([any(set(one.settings) == names for one in first) for first, names in firsts])
            cells.append(f"{kind} {named:.0%} ({exact:.0%})")
        print(f"  it takes {least} to 15 runs, and {unrelated:.0%} of the others fail: {', '.join(cells)}", flush=True)
