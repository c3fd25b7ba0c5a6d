from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import duration, times
from loss_doctor.measure import Measurements
from loss_doctor.measure.curve import Curve
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.rules.base import Rule, Setting, Size, Skip, Symptom, Thresholds, required
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import median

_MANUAL = """
Steps became slower and stayed so. Time is divided by steps, so a changed logging interval does not count.
A batch size or sequence length that grows on a schedule has the same effect, which is why this is only noted.
"""
_LEAST_READINGS = 40  # to show two paces
_STRETCHES = 100  # into which the run is cut, so that single slow steps average out
_LEAST_SECONDS = 120  # time stamps are too coarse for shorter runs
_LEAST_SHARE = 0.15  # of the run, on either side of the change


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    loss = required(measurements.run.loss, "training loss")
    if loss.time is None or len(loss) < _LEAST_READINGS:
        raise Skip("no times in the log" if loss.time is None else f"fewer than {_LEAST_READINGS} readings")
    edges = np.unique(np.linspace(1, len(loss) - 1, _STRETCHES).astype(np.int64))
    seconds, steps = np.diff(loss.time[edges]), np.diff(loss.axis[edges])
    is_usable = (seconds > 0) & (steps > 0)
    if is_usable.sum() < _LEAST_READINGS / 2 or seconds[is_usable].sum() < _LEAST_SECONDS:
        return
    pace = seconds[is_usable] / steps[is_usable]
    edges = edges[:-1][is_usable]
    rise = Curve(pace).rise
    if rise and rise.change.exceeds() is Certainty.SURE and min(rise.onset, rise.length) >= _LEAST_SHARE * len(pace):
        before, after = median(pace[: rise.onset]), median(pace[rise.onset :])
        if after > thresholds["least-ratio"] * before:
            at = loss.moment(edges[rise.onset])
            longer = f"about {times(after / before)} as long after {at} as before it"
            message = f"A typical {loss.unit} took {longer}: {duration(after)}, with its share of any work in between"
            yield Symptom(Size.HARMLESS, message, at, loss.name)


RULE = Rule(
    "slowdown",
    "Steps became lastingly slower",
    _MANUAL,
    _check,
    {"least-ratio": Setting(1.5, "Least slowdown. It leaves room for the varying load of a shared cluster.")},
    only_notes=True,
    traits=RuleTraits(Subject.TREND, stands_alone=True),
    spans_stages=True,
)
