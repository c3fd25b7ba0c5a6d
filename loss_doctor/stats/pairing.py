"""Finds the series that a run and its baselines have in common, and lays them out by step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import step_label
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Points
from loss_doctor.model.run import Run, TrainingKind
from loss_doctor.model.series import Role, Series, Trait

# A baseline that stops sooner than this share of the others' steps would keep the run's end from being compared.
_LONG_ENOUGH = 0.8


class Pair(NamedTuple):
    """One series of a run (`ours`), and its counterpart in each baseline (`theirs`)."""

    series: Series  # the run's, reading for reading as in `ours`
    ours: Points
    theirs: list[Points]


def by_reward(run: Run) -> bool:
    """Whether the run is compared by its reward, and not by its loss."""
    return run.first(Role.REWARD) is not None and (run.loss is None or run.kind is TrainingKind.REINFORCEMENT)


def aims(run: Run, rewards: bool) -> tuple[list[Series], list[Series]]:
    """Returns the series that a run aims to improve, the most telling first: in training, and in evaluation."""
    if not rewards:
        return [run.loss] if run.loss else [], run.with_role(Role.EVAL_LOSS)
    found = run.with_role(Role.REWARD)
    training = [series for series in found if Trait.HELD_OUT not in series.traits]
    return (training, [series for series in found if series not in training]) if training else (found, [])


def steps_of(series: Series) -> Floats:
    """Returns the steps to align a series by. In a run with no loss, a series has only its own steps."""
    return series.axis if series.progress is not None or series.step is None else series.step


def unit_of(series: Series) -> str:
    return "reading" if series.step is None else series.unit


def paired(ours: Sequence[Series], baselines: Sequence[tuple[str, Sequence[Series]]]) -> Pair:
    """Pairs a series that all runs name alike, or else each run's most telling. Raises the reason if there is none."""
    baseline_names = [{series.name for series in theirs} for _, theirs in baselines]
    shared = (series for series in ours if all(series.name in names for names in baseline_names))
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
    """Returns the finite readings of a series in ascending order of step, as a series and as points."""
    steps = steps_of(series)
    # In a run with no loss, nothing has yet dropped what a restart overtook.
    kept = np.isfinite(series.value) & (steps <= np.fmin.accumulate(steps[::-1])[::-1])
    return series.select(kept), Points(steps[kept], series.value[kept], run)


def _counterpart(series: Series, ours: Points, candidates: Sequence[Series], name: str) -> Points:
    """Returns the series of the baseline `name` to compare with `series`. Raises the reason if there is none."""
    is_perplexity = Trait.PERPLEXITY in series.traits
    alike = [candidate for candidate in candidates if (Trait.PERPLEXITY in candidate.traits) == is_perplexity]
    for candidate in sorted(alike, key=lambda candidate: candidate.name != series.name):
        other, theirs = _laid_out(candidate, name)
        if len(other):
            break
    else:
        raise LossDoctorError(f"the baseline {name} has nothing to compare with its {series.name}.")
    if unit_of(series) != unit_of(other):
        units = f"{unit_of(series)}s and the baseline {name} counts {unit_of(other)}s"
        raise LossDoctorError(f"it counts {units}, so they cannot be aligned.")
    if ours.step[0] > theirs.step[-1] or ours.step[-1] < theirs.step[0]:
        spans = [f"{step_label(curve.step[0])}-{step_label(curve.step[-1])}" for curve in (ours, theirs)]
        raise LossDoctorError(f"its steps ({spans[0]}) do not overlap those of the baseline {name} ({spans[1]}).")
    return theirs


def _reaching_furthest(ours: Points, baselines: Sequence[Points]) -> Iterator[Points]:
    """Yields the baselines that cover enough of the run. Each comes once, since a copy is no second seed."""
    furthest = max(baselines, key=lambda baseline: baseline.step[-1])
    start, end = max(ours.step[0], furthest.step[0]), min(ours.step[-1], furthest.step[-1])
    enough = start + _LONG_ENOUGH * (end - start)
    for index, baseline in enumerate(baselines):
        is_copy = any(np.array_equal(baseline[:2], other[:2]) for other in baselines[:index])  # steps and values
        if baseline.step[0] <= enough <= baseline.step[-1] and not is_copy:
            yield baseline
