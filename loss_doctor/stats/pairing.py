"""Finds the series that a run and its baselines have in common, and lays them out by step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import step_label
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Points
from loss_doctor.model.run import Role, Run, Series, TrainingKind, Trait

# A baseline that stops sooner than this share of the others' steps would keep the run's end from being compared.
_LONG_ENOUGH = 0.8


class Pair(NamedTuple):
    series: Series  # the run's, reading for reading as in `ours`
    ours: Points
    theirs: list[Points]


def by_reward(run: Run) -> bool:
    return run.first(Role.REWARD) is not None and (run.loss is None or run.kind is TrainingKind.REINFORCEMENT)


def aims(run: Run, rewards: bool) -> tuple[list[Series], list[Series]]:
    """What it aims to improve, the most telling first: in training, and in evaluation."""
    if not rewards:
        return [run.loss] if run.loss else [], run.with_role(Role.EVAL_LOSS)
    found = run.with_role(Role.REWARD)
    training = [one for one in found if Trait.HELD_OUT not in one.traits]
    return (training, [one for one in found if one not in training]) if training else (found, [])


def steps_of(series: Series) -> Floats:
    """In a run with no loss, a series has only its own steps."""
    return series.axis if series.progress is not None or series.step is None else series.step


def unit_of(series: Series) -> str:
    return "reading" if series.step is None else series.unit


def paired(ours: Sequence[Series], baselines: Sequence[tuple[str, Sequence[Series]]]) -> Pair:
    """Takes a series that all name alike, and else each run's most telling. The error says why there is no pair."""
    shared = (one for one in ours if all(one.name in (other.name for other in theirs) for _, theirs in baselines))
    series, points = _laid_out(next(shared, ours[0]), "")
    if not len(series):
        raise LossDoctorError(f"its {series.name} has no finite reading.")
    found, reasons = [], []
    for name, theirs in baselines:
        try:
            found.append(_counterpart(series, points, theirs, name))
        except LossDoctorError as reason:
            reasons.append(reason)
    if not found:
        raise reasons[0]
    return Pair(series, points, list(_reaching_furthest(points, found)))


def _laid_out(series: Series, run: str) -> tuple[Series, Points]:
    steps = steps_of(series)
    # In a run with no loss, nothing has yet dropped what a restart overtook.
    kept = np.isfinite(series.value) & (steps <= np.fmin.accumulate(steps[::-1])[::-1])
    return series.select(kept), Points(steps[kept], series.value[kept], run)


def _counterpart(series: Series, ours: Points, candidates: Sequence[Series], name: str) -> Points:
    alike = [one for one in candidates if (Trait.PERPLEXITY in one.traits) == (Trait.PERPLEXITY in series.traits)]
    laid_out = (_laid_out(one, name) for one in sorted(alike, key=lambda one: one.name != series.name))
    other, theirs = next(((one, points) for one, points in laid_out if len(one)), (None, None))
    if other is None or theirs is None:
        raise LossDoctorError(f"the baseline {name} has nothing to compare with its {series.name}.")
    if unit_of(series) != unit_of(other):
        units = f"{unit_of(series)}s and the baseline {name} counts {unit_of(other)}s"
        raise LossDoctorError(f"it counts {units}, so they cannot be aligned.")
    if ours.step[0] > theirs.step[-1] or ours.step[-1] < theirs.step[0]:
        spans = [f"{step_label(one.step[0])}-{step_label(one.step[-1])}" for one in (ours, theirs)]
        raise LossDoctorError(f"its steps ({spans[0]}) do not overlap those of the baseline {name} ({spans[1]}).")
    return theirs


def _reaching_furthest(ours: Points, baselines: Sequence[Points]) -> Iterator[Points]:
    """Each once, since a copy is no second seed."""
    furthest = max(baselines, key=lambda one: one.step[-1])
    start, end = max(ours.step[0], furthest.step[0]), min(ours.step[-1], furthest.step[-1])
    enough = start + _LONG_ENOUGH * (end - start)
    for place, one in enumerate(baselines):
        is_copy = any(np.array_equal(one[:2], other[:2]) for other in baselines[:place])
        if one.step[0] <= enough <= one.step[-1] and not is_copy:
            yield one
