"""Print how often each curve rule raises an alarm on real healthy curves.

    python tests/benchmarks/false_alarms.py CORPUS [SETTINGS.toml ...]

CORPUS holds `cases.jsonl`. The main loss of each real run labelled healthy is judged by itself: whole, cut short
and logged less often. Alarms from a rule that the case's label tolerates are not counted. Each settings file adds a
table, to show what moving a threshold would cost.
"""

import csv
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import loss_doctor

RULES = ("divergence", "level-shift", "spike", "no-learning", "zero-loss", "frozen")
LEAST_READINGS = 20
VIEWS = {
    "whole": lambda count: [slice(None)],
    "cut short": lambda count: [slice(count * fifths // 5) for fifths in range(1, 5)],
    "thinned": lambda count: [slice(None, None, stride) for stride in (2, 5, 10, 50)],
}


def main_loss(path):
    """Its values and steps, or None where the curve alone would mislead: restarts, RL, a GAN."""
    try:
        runs = loss_doctor.scan(path)
    except loss_doctor.LossDoctorError:
        return None
    run = runs[0]
    if len(runs) > 1 or not run.loss or run.loss.points < LEAST_READINGS:
        return None
    if run._run.kind.is_nonstationary or "restart" in {one.rule for one in run.findings}:
        return None
    table = subprocess.check_output([sys.executable, "-m", "loss_doctor", "export", path], encoding="utf-8")
    rows = list(csv.DictReader(table.splitlines()))[: run.loss.points]
    steps = np.array([float(row["step"] or "nan") for row in rows])
    return np.array([float(row["value"]) for row in rows]), steps if (np.diff(steps) > 0).all() else None


def healthy_curves(corpus):
    for case in map(json.loads, (corpus / "cases.jsonl").read_text().splitlines()):
        if (case["set"], case["verdict"]) == ("real", "healthy") and (loss := main_loss(corpus / case["path"])):
            yield *loss, set(case["tolerated"])


def report(curves, config):
    print(f"\n{config or 'defaults'}\n{'':10}{'curves':>7}" + "".join(f"{name:>13}" for name in (*RULES, "failed")))
    for view, parts in VIEWS.items():
        counts = Counter()
        for values, steps, tolerated in curves:
            for part in (part for part in parts(len(values)) if len(values[part]) >= LEAST_READINGS):
                findings = loss_doctor.check(
                    values[part], None if steps is None else steps[part], config=config
                ).findings
                alarms = [one for one in findings if one.severity != "info" and one.rule not in tolerated]
                counts.update({"curves", *("failed" for one in alarms if one.severity == "error")})
                counts.update({one.rule for one in alarms})
        rates = "".join(f"{counts[name] / counts['curves']:>13.1%}" for name in (*RULES, "failed"))
        print(f"{view:10}{counts['curves']:>7}{rates}")


if __name__ == "__main__":
    found = list(healthy_curves(Path(sys.argv[1])))
    for settings in (None, *sys.argv[2:]):
        report(found, settings)
