"""What the gradient norm says about the training loop."""

from __future__ import annotations

import numpy as np

from loss_doctor.display.wording import about, counted, number
from loss_doctor.measure import Measurements
from loss_doctor.measure.series import Sign
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role, Series
from loss_doctor.stats.robust import SAMPLE_SIZE, SHORT_WINDOW, median, quantile, sample

_LEAST_NORMS = 30  # readings, to tell a trend in the norm from its scatter
_LEAST_ZEROS = 10  # readings; fewer may be the start of a warm-up
_FIRST_MOVES = 5  # in which a running sum must already grow
# Independent norms move the same way twice in a row a third of the time, and a sum at least half of it.
_PERSISTENT = 0.5
_PILED_UP = 4.0  # times the first norm; a fresh gradient seldom lasts at more than two or three
_LEAP = 5.0  # times the usual move; chance seldom gives three
_DEAD = 0.2  # of the norm that training began with


def all_zero(run: Run, role: Role, least_readings: int = _LEAST_ZEROS) -> Sign | None:
    """Returns a sign if the series with this role was 0 throughout, and not just rounded to 0."""
    if role is Role.LEARNING_RATE and Fact.ROUNDED_RATE in run.facts:
        return None
    series = run.first(role)
    if series is None or len(series) < least_readings or series.value.any():
        return None
    return Sign(series.moment(0), series.name, f"{series.name} was 0 in all {counted(len(series), 'reading')}")


def gradients_piling_up(measurements: Measurements) -> Sign | None:
    """Returns a sign if the gradient norm behaves like a running sum, as when gradients are never cleared.

    A sum grows from the first step on, and moves smoothly where single gradients scatter.
    """
    norm = measurements.grad_norm
    # A policy's gradients grow of themselves, as it begins to earn rewards.
    if norm is None or len(norm) < _LEAST_NORMS or norm.values[0] <= 0 or measurements.is_reinforcement:
        return None
    values = norm.values[:SAMPLE_SIZE]
    moves = np.sign(np.diff(values))
    grew = quantile(values, 0.75) >= _PILED_UP * values[0] and moves[:_FIRST_MOVES].sum() > 0
    # A sum grows no faster than its count. A blow-up multiplies itself at every step.
    exploded = values[_FIRST_MOVES] > _FIRST_MOVES**2 * values[1]
    has_leapt = np.diff(values).max() > values.max() / 2
    if exploded or has_leapt or not grew or (moves[1:] * moves[:-1] > 0).mean() < _PERSISTENT:
        return None
    # The mean of an epoch so far moves as smoothly.
    if Fact.RUNNING_MEAN in measurements.run.facts or _leaps_at_each_epoch(norm.series):
        return None
    text = f"{norm.name} climbed smoothly from {number(values[0])} to {number(values.max())}, as a running sum does"
    return Sign(norm.moment(0), norm.name, text)


def _leaps_at_each_epoch(norm: Series) -> bool:
    """Whether the norm moves far more where an epoch begins than within one. A sum knows nothing of epochs."""
    if norm.epoch is None:
        return False
    moves, begins_an_epoch = np.abs(np.diff(norm.value)), np.diff(np.floor(norm.epoch)) > 0
    if not 0 < begins_an_epoch.mean() < 0.5:
        return False
    return median(moves[begins_an_epoch]) > _LEAP * median(sample(moves[~begins_an_epoch]))


def gradients_vanished(measurements: Measurements) -> Sign | None:
    """Returns a sign if the gradient norm shrank to next to nothing, as when large steps saturate or kill units."""
    norm = measurements.grad_norm
    if norm is None or len(norm) < _LEAST_NORMS:
        return None
    early, late = float(norm.values[: len(norm) // 4].max()), median(norm.values[len(norm) // 2 :][-SAMPLE_SIZE:])
    if late >= _DEAD**2 * early and late >= _DEAD * median(norm.values[:SHORT_WINDOW]):
        return None
    return Sign(norm.moment(0), norm.name, f"{norm.name} fell from {number(early)} to {about(late)}")
