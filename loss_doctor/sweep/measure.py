"""Chooses the series that a sweep is ranked by, and finds it in each run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import listed
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.run import Role, Run, Series, TrainingKind, Trait
from loss_doctor.sweep.tracks import Track

_RISING = (Role.REWARD, Role.ACCURACY, Role.SCORE)
_FALLING = (Role.LOSS, Role.EVAL_LOSS, Role.ERROR_RATE)
_MOST_NAMES = 20
_LARGEST_ERROR_RATE = 5.0


class Measure(NamedTuple):
    name: str | None
    tracks: Sequence[Track | None]  # one for each run
    rising: bool = False
    notes: Sequence[str] = ()


def default_measure(runs: Sequence[Run], sound: Sequence[bool]) -> Measure:
    """Evaluation loss, else reward, else training loss: the first that at least half of the sound runs have."""
    options = [
        [run.first(Role.EVAL_LOSS) for run in runs],
        [run.first(Role.REWARD) if run.kind is TrainingKind.REINFORCEMENT or not run.loss else None for run in runs],
        [run.loss for run in runs],
    ]
    voters = [n for n, run in enumerate(runs) if sound[n] and run.objective] or range(len(runs))
    counts = [sum(option[n] is not None for n in voters) for option in options]
    usable = (option for option, count in zip(options, counts, strict=True) if 2 * count >= max(counts) and count)
    if (found := next(usable, None)) is None:
        return Measure(None, [None] * len(runs))
    name = Counter(series.name for series in found if series).most_common(1)[0][0]
    model = next(series for series in found if series and series.name == name)
    chosen = [_like(model, own, run) for run, own in zip(runs, found, strict=True)]
    stand_ins = [masked(series.name) for series in chosen if series and series.name != name]
    notes = [f"Where a run has no {masked(name)}, it is ranked by {listed(stand_ins, 3)}."] * bool(stand_ins)
    return _measure(name, chosen, runs, model.role is Role.REWARD, notes)


def training_measure(runs: Sequence[Run]) -> Measure:
    return _measure("training loss", [run.loss for run in runs], runs, False, [])


def named_measure(runs: Sequence[Run], name: str) -> Measure:
    chosen = [_named(run, name) for run in runs]
    found = [series for series in chosen if series]
    if not found:
        names = Counter(masked(series.name) for run in runs for series in _all_of(run))
        known = listed((name for name, _ in names.most_common()), _MOST_NAMES)
        raise LossDoctorError(f"--by: no run has a series named {name!r}. They have: {known or 'none'}.")
    name, role = found[0].name, found[0].role
    if role in (*_RISING, *_FALLING):
        return _measure(name, chosen, runs, role in _RISING, [])
    moves = [np.sign(values[-1] - values[0]) for series in found if len(values := series.finite().value)]
    rising = sum(moves) > 0
    guess = f"{'Higher' if rising else 'Lower'} {masked(name)} is taken to be better, since most runs "
    return _measure(name, chosen, runs, rising, [guess + ("raise it." if rising else "do not raise it.")])


def _like(model: Series, own: Series | None, run: Run) -> Series | None:
    """Another logger may spell it otherwise, but a perplexity is never set against a loss."""
    same = (series for series in _all_of(run) if (series.name, series.role) == (model.name, model.role))
    return next(same, own if own and Trait.PERPLEXITY not in own.traits ^ model.traits else None)


def _measure(
    name: str, chosen: Sequence[Series | None], runs: Sequence[Run], rising: bool, notes: list[str]
) -> Measure:
    in_percent = [series is not None and _is_in_percent(series) for series in chosen]
    is_mixed = 0 < sum(in_percent) < sum(series is not None for series in chosen)
    if is_mixed:
        notes = [*notes, f"Some runs log {masked(name)} in percent. Those values were divided by 100."]
    tracks = [
        Track.of(series, rising, len(run.loss or ()), 100 if is_mixed and is_percent else 1) if series else None
        for series, run, is_percent in zip(chosen, runs, in_percent, strict=True)
    ]
    return Measure(masked(name), tracks, rising, notes)


def _is_in_percent(series: Series) -> bool:
    """A word error rate passes 1 when the model inserts words."""
    largest_share = _LARGEST_ERROR_RATE if series.role is Role.ERROR_RATE else 1
    is_a_share = series.role in (Role.ACCURACY, Role.SCORE, Role.ERROR_RATE)
    return series.value_unit == "%" or (is_a_share and bool(np.fmax.reduce(series.value) > largest_share))


def _all_of(run: Run) -> list[Series]:
    return [series for series in (run.loss, *run.others) if series]


def _named(run: Run, name: str) -> Series | None:
    exact = (series for series in _all_of(run) if series.name == name)
    alike = (series for series in _all_of(run) if series.name.lower() == name.lower())
    return next(exact, None) or next(alike, None)
