"""Chooses the series that a sweep is ranked by, and finds it in each run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import listed
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.run import Run, TrainingKind
from loss_doctor.model.series import Role, Series, Trait
from loss_doctor.sweep.curves import RankedCurve

_HIGHER_IS_BETTER = (Role.REWARD, Role.ACCURACY, Role.SCORE)
_LOWER_IS_BETTER = (Role.LOSS, Role.EVAL_LOSS, Role.ERROR_RATE)
_MOST_NAMES = 20  # of series, in the error for an unknown `--by`
_LARGEST_ERROR_RATE = 5.0  # as a fraction: a word error rate passes 1 when the model inserts words


class Metric(NamedTuple):
    name: str | None
    curves: Sequence[RankedCurve | None]  # one for each run
    higher_is_better: bool = False
    notes: Sequence[str] = ()


def default_metric(runs: Sequence[Run], failed: Sequence[bool]) -> Metric:
    """Returns evaluation loss, else reward, else training loss: the first that half of the unfailed runs have."""
    candidates = [
        [run.first(Role.EVAL_LOSS) for run in runs],
        [run.first(Role.REWARD) if run.kind is TrainingKind.REINFORCEMENT or not run.loss else None for run in runs],
        [run.loss for run in runs],
    ]
    deciding_runs = [index for index, run in enumerate(runs) if not failed[index] and run.objective] or range(len(runs))
    counts = [sum(candidate[index] is not None for index in deciding_runs) for candidate in candidates]
    if not any(counts):
        return Metric(None, [None] * len(runs))
    per_run = next(candidate for candidate, count in zip(candidates, counts, strict=True) if 2 * count >= max(counts))
    name = Counter(series.name for series in per_run if series).most_common(1)[0][0]
    reference = next(series for series in per_run if series and series.name == name)
    chosen = [_counterpart(reference, run, fallback) for run, fallback in zip(runs, per_run, strict=True)]
    other_names = [masked(series.name) for series in chosen if series and series.name != name]
    notes = [f"Where a run has no {masked(name)}, it is ranked by {listed(other_names, 3)}."] if other_names else []
    return _metric(name, chosen, runs, higher_is_better=reference.role is Role.REWARD, notes=notes)


def training_loss_metric(runs: Sequence[Run]) -> Metric:
    return _metric("training loss", [run.loss for run in runs], runs, higher_is_better=False)


def named_metric(runs: Sequence[Run], name: str) -> Metric:
    """Returns the metric that `--by` names. If its role is unknown, the way that most runs move it is better."""
    chosen = [_series_named(run, name) for run in runs]
    present = [series for series in chosen if series]
    if not present:
        names = Counter(masked(series.name) for run in runs for series in _all_series(run))
        known = listed((name for name, _ in names.most_common()), _MOST_NAMES)
        raise LossDoctorError(f"--by: no run has a series named {name!r}. They have: {known or 'none'}.")
    name, role = present[0].name, present[0].role
    if role in (*_HIGHER_IS_BETTER, *_LOWER_IS_BETTER):
        return _metric(name, chosen, runs, higher_is_better=role in _HIGHER_IS_BETTER)
    finite_values = (series.finite().value for series in present)
    most_rise = bool(sum(np.sign(values[-1] - values[0]) for values in finite_values if len(values)) > 0)
    direction, evidence = ("Higher", "raise it") if most_rise else ("Lower", "do not raise it")
    note = f"{direction} {masked(name)} is taken to be better, since most runs {evidence}."
    return _metric(name, chosen, runs, higher_is_better=most_rise, notes=[note])


def _counterpart(reference: Series, run: Run, fallback: Series | None) -> Series | None:
    """Returns the run's series of the reference's name and role, or else `fallback`, which may be spelled otherwise."""
    for series in _all_series(run):
        if series.name == reference.name and series.role == reference.role:
            return series
    # A perplexity is never set against a loss.
    if fallback and (Trait.PERPLEXITY in fallback.traits) == (Trait.PERPLEXITY in reference.traits):
        return fallback
    return None


def _metric(
    name: str, chosen: Sequence[Series | None], runs: Sequence[Run], higher_is_better: bool, notes: Sequence[str] = ()
) -> Metric:
    """Makes a curve of each run's chosen series. Percentages become fractions if other runs log fractions."""
    in_percent = [series is not None and _is_in_percent(series) for series in chosen]
    is_mixed = 0 < sum(in_percent) < sum(series is not None for series in chosen)
    if is_mixed:
        notes = [*notes, f"Some runs log {masked(name)} in percent. Those values were divided by 100."]
    curves = []
    for series, run, is_percent in zip(chosen, runs, in_percent, strict=True):
        divisor = 100 if is_mixed and is_percent else 1
        curves.append(RankedCurve.of(series, higher_is_better, len(run.loss or ()), divisor) if series else None)
    return Metric(masked(name), curves, higher_is_better, notes)


def _is_in_percent(series: Series) -> bool:
    largest_fraction = _LARGEST_ERROR_RATE if series.role is Role.ERROR_RATE else 1
    is_a_share = series.role in (Role.ACCURACY, Role.SCORE, Role.ERROR_RATE)
    return series.value_unit == "%" or (is_a_share and bool(np.fmax.reduce(series.value) > largest_fraction))


def _all_series(run: Run) -> list[Series]:
    return [series for series in (run.loss, *run.others) if series]


def _series_named(run: Run, name: str) -> Series | None:
    exact = (series for series in _all_series(run) if series.name == name)
    in_any_case = (series for series in _all_series(run) if series.name.lower() == name.lower())
    return next(exact, None) or next(in_any_case, None)
