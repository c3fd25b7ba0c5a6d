from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import number, step_label
from loss_doctor.measure import Measurements
from loss_doctor.model.log import total_of
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Role, Series
from loss_doctor.rules.base import Rule, Setting, Size, Symptom, Thresholds, required
from loss_doctor.stats.robust import SIGNIFICANT, median, noise, sample

_MANUAL = """
Logged memory keeps growing and does not level off. The run after its start-up, or else its second half, is cut
into eight parts. Nearly each must lie above the one before, and the last three must keep up the pace. So a start-up
climb is no leak, nor is a peak counter that rises in a few stairs.

If the limit is known, from a percentage or a reading such as `20.1/80GiB`, it says when memory would run out, and
is only noted if that would take fifty times as long as the run so far. A replay buffer or a cache that is still filling
looks the same as a leak.
"""
LEAST_GROWTH = 0.1
_PARTS = 8
_START_UP, _SECOND_HALF = 0.1, 0.5  # of the run
_RISING = 0.25  # of the mean rise from part to part, which all but one must make
_KEEPS_PACE = 0.6  # a logarithm or a square root, as of an allocator that settles, falls short of this
_SAME_LIMIT = 0.05  # both numbers are rounded
_HARMLESS = 50  # times the run so far; a leak that needs longer to fill memory is unlikely ever to


class Leak(NamedTuple):
    series: Series  # from where it grows
    first: float
    last: float
    pace: float  # for each step, lately
    limit: float | None

    def amount(self, value: float) -> str:
        unit = self.series.value_unit
        return f"{number(value)}{'' if unit in ('', '%') else ' '}{unit}"

    def __str__(self) -> str:
        return f"{self.series.name} grew from {self.amount(self.first)} to {self.amount(self.last)}"


def find_leak(
    measurements: Measurements, least_growth: float = LEAST_GROWTH, among: Callable[[Series], bool] = bool
) -> Leak | None:
    """Of several, the one that runs out first, or else the one that grew most."""
    series = (_while_training(measurements, one) for one in measurements.run.with_role(Role.MEMORY) if among(one))
    leaks = [leak for one in series if (leak := _leak_in(measurements, one, least_growth))]
    return min(leaks, key=lambda leak: (_steps_left(leak), leak.first / leak.last), default=None)


def _while_training(measurements: Measurements, series: Series) -> Series:
    """In the last attempt. Set-up and error messages speak of memory too."""
    series, loss, restarts = series.finite(), measurements.whole.loss, measurements.whole.restarts
    if loss is None:
        return series.select(np.full(len(series), measurements.run.has_stepped))
    return series.select((series.row >= loss.row[restarts[-1] if len(restarts) else 0]) & (series.row <= loss.row[-1]))


def _leak_in(measurements: Measurements, series: Series, least_growth: float) -> Leak | None:
    for share in (_START_UP, _SECOND_HALF):
        start = math.ceil(share * len(series))
        if len(series) - start < _PARTS * (1 if share == _START_UP else 2):
            break
        values, steps = series.value[start:], series.axis[start:]
        levels, places = (np.array([median(sample(p)) for p in np.array_split(one, _PARTS)]) for one in (values, steps))
        rises, late = np.diff(levels), _PARTS // 2
        growth = levels[-1] - levels[0]
        if (
            levels[0] > 0
            and growth > max(least_growth * levels[0], SIGNIFICANT * noise(values))
            and places[-1] > places[late]
            and np.count_nonzero(rises < _RISING * rises.mean()) <= 1
            and median(rises[late:]) >= _KEEPS_PACE * median(rises[: late - 1])
            and rises[-1] >= _RISING * rises.mean()
        ):
            pace = float((levels[-1] - levels[late]) / (places[-1] - places[late]))
            grown = series.select(np.arange(0 if share == _START_UP else start, len(series)))
            return Leak(grown, float(grown.value[0]), float(values[-1]), pace, _limit(measurements, series))
    return None


def _limit(measurements: Measurements, series: Series) -> float | None:
    if series.value_unit == "%":
        return 100.0
    # The same amount may also be logged as a share of the limit.
    for share in measurements.run.with_role(Role.MEMORY):
        if share.value_unit == "%" and np.array_equal(series.row, (share := _while_training(measurements, share)).row):
            limits = 100 * sample(series.value) / sample(share.value)
            if np.allclose(limits, limits[-1], rtol=_SAME_LIMIT):
                return float(limits[-1])
    totals = (one for one in measurements.run.others if one.name == total_of(series.name) and len(one))
    return next((float(one.value[-1]) for one in totals), None)


def _steps_left(leak: Leak) -> float:
    return (leak.limit - leak.last) / leak.pace if leak.limit and leak.limit > leak.last and leak.pace > 0 else math.inf


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    required(measurements.run.first(Role.MEMORY), "memory")
    if (leak := find_leak(measurements, thresholds["least-growth"])) is None:
        return
    series = leak.series
    unit = "reading" if series.progress is None else series.unit
    details = [f"Lately it gains {leak.amount(leak.pace)} with each {unit}."]
    left = _steps_left(leak)
    is_harmless = math.inf > left > _HARMLESS * (series.axis[-1] - series.axis[0])
    if leak.limit and math.isfinite(left):
        details.append(
            f"At that pace it reaches {leak.amount(leak.limit)} in about {step_label(math.ceil(left))} more {unit}s."
        )
    message = f"Memory keeps growing: {leak}, and has not levelled off"
    yield Symptom(
        Size.HARMLESS if is_harmless else Size.NOTABLE,
        message,
        series.moment(0),
        series.name,
        readings=len(series),
        details=tuple(details),
    )


RULE = Rule(
    "memory-leak",
    "Logged memory keeps growing",
    _MANUAL,
    _check,
    {"least-growth": Setting(LEAST_GROWTH, "Least growth after the start-up, as a share of the level then.")},
    spans_stages=True,
    traits=RuleTraits(Subject.TREND, stands_alone=True, has_onset=False, checkpoint=None),
)
