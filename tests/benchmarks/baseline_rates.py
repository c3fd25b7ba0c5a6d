"""How often `--baseline` fails another seed and catches a worse run, when finished and while still going.

    PYTHONPATH=tests python tests/benchmarks/baseline_rates.py          # trains the tasks of tasks.py
    PYTHONPATH=tests python tests/benchmarks/baseline_rates.py FOLDER   # exits 1 on any miss

FOLDER holds a folder for each task, with logs named `seed*` and `worse*`. Against any three seeds, each other seed must
pass and each worse run must fail. Replayed reading by reading against any one or any three, no seed may be stopped.
"""

import random
import sys
import tempfile
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import curves
import numpy as np
from benchmarks.replay import logs_of, until
from benchmarks.tasks import write_tasks

import loss_doctor
from loss_doctor.diagnose import judging
from loss_doctor.identify import identify
from loss_doctor.measure import Measurements
from loss_doctor.model.run import Live
from loss_doctor.rules import RULES
from loss_doctor.rules.base import Skip
from loss_doctor.settings import Settings

PAIRS, SEEDS, SETS_OF_BASELINES, SETS_REPLAYED, LOOKS = 1000, 12, 10, 2, 20
FIRST_SEED = 100
SETTINGS = Settings()
(REGRESSION,) = (rule for rule in RULES if rule.name == "regression")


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


class Replay:
    """A run when finished, and as it stood after each reading, or at so many `looks`."""

    def __init__(self, path, looks=None):
        (log,) = logs_of(path)
        self.name, self.kind = f"{path.parent.name}/{path.name}", path.stem.rstrip("0123456789")
        self.whole = identify(log, self.name, SETTINGS.formats)
        rows = self.whole.objective.row
        rows = rows[np.linspace(0, len(rows) - 1, looks or len(rows)).astype(int)]
        self.prefixes = [replace(identify(until(log, row), self.name, SETTINGS.formats), live=Live()) for row in rows]
        self.prefixes.append(replace(self.whole, live=Live()))  # with what was logged after its last reading

    def fails(self, baselines):
        return is_error(self.whole, baselines)

    def stopped_at(self, baselines):
        """The share of the run after which `regression` would stop it."""
        stopped = (run for run in self.prefixes if is_error(run, baselines))
        return next((len(run.objective) / len(self.whole.objective) for run in stopped), None)


def is_error(run, baselines):
    try:
        found = judging.judge(REGRESSION, Measurements(replace(run, baselines=baselines)), SETTINGS).observed
    except (Skip, loss_doctor.LossDoctorError):
        if not run.live:
            raise
        return False
    return any(one.severity == "error" for one in found)


def trials(runs, count, most=None):
    """Each run, with sets of so many other seeds."""
    for run in runs:
        sets = list(combinations((one.whole for one in runs if one.kind == "seed" and one is not run), count))
        yield from (
            (run, baselines) for baselines in random.Random(run.name).sample(sets, min(len(sets), most or len(sets)))
        )


def check(folder):
    """Exit status 1 on any miss."""
    misses, tried, stops = [], 0, []
    for task in sorted(path for path in folder.iterdir() if path.is_dir()):
        runs = [Replay(path, None if path.name.startswith("seed") else LOOKS) for path in sorted(task.iterdir())]
        for run, baselines in (*trials(runs, 1), *trials(runs, 3)):
            tried += 1
            case, stop = f"{run.name} against {', '.join(one.name for one in baselines)}", run.stopped_at(baselines)
            if len(baselines) == 3 and run.kind != "mild" and run.fails(baselines) != (run.kind == "worse"):
                misses.append(f"wrong verdict: {case}")
            if run.kind == "seed" and stop:
                misses.append(f"stopped after {stop:.0%}: {case}")
            stops += [stop or 1] * (run.kind == "worse")
    print(*misses, f"{len(misses)} misses in {tried} comparisons", sep="\n")
    print(f"worse runs stopped before their end: {sum(stop < 1 for stop in stops)} of {len(stops)}")
    return int(bool(misses) or not tried)


def measure(folder):
    tasks = {task.name: [Replay(path, LOOKS) for path in sorted(task.iterdir())] for task in sorted(folder.iterdir())}
    for verb, judge, counts, sets in (
        ("failed", Replay.fails, (1, 2, 3, 5), SETS_OF_BASELINES),
        ("stopped", Replay.stopped_at, (1, 3), SETS_REPLAYED),
    ):
        for count in counts:
            print(f"{verb} with {count} as baselines:")
            every = []
            for name, runs in tasks.items():
                every += (results := [(run.kind, judge(run, them)) for run, them in trials(runs, count, sets)])
                print(f"  {name:22} {summary(results)}")
            print(f"  {'all':22} {summary(every)}")


def summary(results):
    kinds = {kind: [bool(hit) for of, hit in results if of == kind] for kind in ("seed", "mild", "worse")}
    return ", ".join(f"{kind} {sum(hits):3}/{len(hits)}" for kind, hits in kinds.items())


if __name__ == "__main__":
    np.seterr(all="ignore")
    if sys.argv[1:]:
        sys.exit(check(Path(sys.argv[1])))
    with tempfile.TemporaryDirectory() as scratch:
        shares = rates(Path(scratch), PAIRS)
        print("another seed passes: {:.1%}; 8% worse fails: {:.1%}; dated within 2% of the run: {:.1%}".format(*shares))
        write_tasks(Path(scratch, "tasks"), SEEDS, FIRST_SEED)
        measure(Path(scratch, "tasks"))
