"""Fit the thresholds of the curve rules, with whole repositories held out.

    python tests/benchmarks/fit_thresholds.py CURVES...

Each file is a set of labelled curves, as rebuild_curves.py writes it. The repositories are dealt into five folds.
For each threshold, the value that costs least on four folds is scored on the fifth. A default is worth changing
only if that beats it: curves of one repository are often siblings, so a gain on all of them at once proves little.
"""

import csv
import gzip
import json
import sys
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

import loss_doctor
from loss_doctor.diagnose import diagnose
from loss_doctor.settings import load_settings, rule_named

FOLDS = 5
FACTORS = (1, 0.7, 1.4, 0.5, 2)  # of the default; a tie goes to the first
THRESHOLDS = {
    "divergence": ("lost-share", "least-rise"),
    "no-learning": ("least-fall", "least-steps"),
    "bad-metric": ("kept-share",),
    "overfitting": ("least-rise",),
    "level-shift": ("least-rise", "least-share-of-run"),
    "spike": ("least-sigmas", "least-ratio-alone"),
    "inconclusive": ("least-gain",),
}
# In the order of what matters: never fail a good run, then catch every broken one.
FALSE_FAILURE, MISSED_FAILURE, OTHER_MISS = 5, 3, 1


def as_run(curve, folder):
    rows = defaultdict(dict)
    for name, series in curve["series"].items():
        for step, value in zip(series["step"], series["value"], strict=True):
            rows[step] |= {curve["unit"]: step, name: value}
    path = folder / "train.csv"
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, list(filter(None, (curve["unit"], *curve["series"]))), extrasaction="ignore")
        table.writeheader()
        table.writerows(row for _, row in sorted(rows.items()))
    return loss_doctor.scan(path)[0]._run


def cost(curve, status):
    codes = {label[0] for label in curve["labels"]}
    if codes == {"F"}:
        return 0 if status == "failed" else MISSED_FAILURE
    if status == "failed" and "F" not in codes:
        return FALSE_FAILURE
    if codes <= {"F", "W"}:
        return 0 if status in ("failed", "warning") else OTHER_MISS
    return OTHER_MISS if codes == {"H"} and status != "healthy" else 0


def main(paths, folder):
    curves = [json.loads(line) for path in paths for line in gzip.decompress(path.read_bytes()).splitlines()]
    runs = [as_run(curve, folder) for curve in curves]
    folds = [zlib.crc32(curve["group"].encode()) % FOLDS for curve in curves]

    def costs_by_fold(config):
        (folder / "settings.toml").write_text(config)
        settings = load_settings(folder / "settings.toml")
        costs = [cost(curve, diagnose(run, settings, "run").status) for curve, run in zip(curves, runs, strict=True)]
        return np.bincount(folds, costs, FOLDS)

    at_defaults = costs_by_fold("")
    print(f"{len(curves)} curves cost {at_defaults.sum():.0f} at the defaults")
    for rule, keys in THRESHOLDS.items():
        for key in keys:
            values = [rule_named(rule).settings[key].default * factor for factor in FACTORS]
            costs = np.array([at_defaults, *(costs_by_fold(f"rules.{rule}.{key} = {value}") for value in values[1:])])
            chosen = (costs.sum(axis=1, keepdims=True) - costs).argmin(axis=0)
            held_out = costs[chosen, np.arange(FOLDS)].sum()
            picks = ", ".join(f"{values[choice]:g}" for choice in chosen)
            print(f"{rule}.{key} = {values[0]:g}: the folds choose {picks}, at a held-out cost of {held_out:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main([Path(name) for name in sys.argv[1:]], Path(scratch))
