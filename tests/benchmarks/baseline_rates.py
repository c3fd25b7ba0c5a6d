"""How often another seed passes `--baseline`, and how often a run 8% worse from halfway fails at the right step.

PYTHONPATH=tests python tests/benchmarks/baseline_rates.py
"""

import tempfile
from pathlib import Path

import curves

import loss_doctor

PAIRS = 1000


def regression_step(folder, seed, worse_by):
    """Where the regression was found, if it was, as a share of the run away from halfway."""
    baseline, run, halfway = curves.seed_pair(seed, worse_by)
    for name, (steps, losses) in (("old.log", baseline), ("new.log", run)):
        (folder / name).write_text("".join(map("step {} loss {:.5f}\n".format, steps, losses)))
    (diagnosis,) = loss_doctor.scan(folder / "new.log", baseline=folder / "old.log")
    return next((abs(f.step - halfway) / (2 * halfway) for f in diagnosis.findings if f.rule == "regression"), None)


def rates(folder, pairs):
    passed = sum(regression_step(folder, seed, 0) is None for seed in range(pairs))
    errors = [error for seed in range(pairs) if (error := regression_step(folder, seed, 0.08)) is not None]
    return passed / pairs, len(errors) / pairs, sum(error <= 0.02 for error in errors) / pairs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        shares = rates(Path(scratch), PAIRS)
    print(
        "another seed passes: {:.1%}; 8% worse fails: {:.1%}; and is dated within 2% of the run: {:.1%}".format(*shares)
    )
