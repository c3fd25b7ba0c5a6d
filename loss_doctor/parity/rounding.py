"""Tells rounding from a real change, in runs that saw the same batches.

Rounding starts tiny and has no steady sign, though it may grow chaotically. A real change starts at once, or is biased.
All gaps here are shares of the old value.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.series import Role
from loss_doctor.parity.shared import SharedSeries, computing_order
from loss_doctor.stats.robust import median

# What float32 makes of one value, and of a long sum: another order of adding gives a few units of 1e-7.
FLOAT32_GAP, _FLOAT32_SUM_GAP = 1e-6, 3e-6
_FINEST_GAP = FLOAT32_GAP / 5  # runs that agree exactly so far count as agreeing to about float32's last bit
_STEPS_OF_ROUNDING = 5  # a real change has left float32's level by then
_OPENING_READINGS = 5  # in which the weights have hardly moved apart, so that a gap there was there from the start
_EARLY_STEPS = 25  # within which rounding does not reach `_CHAOS_GAP`, unless it is that of 16 bits
_INTERVAL_READINGS = 10  # that show how many steps lie between two readings
_CHAOS_GAP = 1e-3  # from here on, a gap grows as that between two seeds does
# The relative gap that 16-bit arithmetic opens at once. More is allowed where a setting names such a precision.
_OPENING_GAP, _OPENING_GAP_16_BIT = 4e-4, 2e-3
_GRADIENT_FACTOR = 15.0  # times the loss's gap: the errors of gradients do not average out as those of its terms do
_LEAP_FACTOR = 30.0  # times the largest gap so far, within a few steps; chaos grows by less
_STEADY_SIGN = 0.6  # the mean of the signs: four gaps in five lie on one side
_BIAS_SIGMAS = 3.3  # standard errors: more than is usual, since several stretches are tried
_BIAS_STRETCHES = (12, 25, 50, 100, 200)  # readings; later on, any two runs are like two seeds, of which one is better
# Megatron's guide takes a mean relative gap of 1e-4 for noise, and asks for a review at 1e-3.
_LEAST_BIAS, _LEAST_BIAS_16_BIT = 1e-4, 1e-3


class Reason(Enum):
    """Why a gap is not rounding."""

    AT_ONCE = auto()
    BIASED = auto()
    BEYOND_RTOL = auto()
    SETTING = auto()  # the gap is small, but a setting of the method itself was changed


class Departure(NamedTuple):
    """The reading from which two runs differ by more than rounding."""

    shared: SharedSeries
    reading: int  # an index into `shared`
    reason: Reason

    @property
    def step(self) -> float:
        return float(self.shared.step[self.reading])


def earliest(departures: Sequence[Departure | None]) -> Departure | None:
    """Returns the departure at the lowest step and, within a step, in the series that is computed first."""
    found = filter(None, departures)
    return min(found, key=lambda departure: (departure.step, computing_order(departure.shared)), default=None)


def first_beyond(shared: SharedSeries, allowed: float | Floats, reason: Reason = Reason.AT_ONCE) -> Departure | None:
    is_beyond = shared.least_gap > allowed
    return Departure(shared, int(is_beyond.argmax()), reason) if is_beyond.any() else None


def first_not_finite(shared: SharedSeries) -> Departure | None:
    """Returns the first reading at which only one of the runs is NaN or infinite."""
    return first_beyond(shared, np.finfo(float).max)


def first_beyond_float32(series: Sequence[SharedSeries], reason: Reason) -> Departure | None:
    beyond = ((shared, shared.differs & (np.abs(shared.gap) > FLOAT32_GAP)) for shared in series)
    return earliest([Departure(shared, int(flags.argmax()), reason) for shared, flags in beyond if flags.any()])


def first_departure(series: Sequence[SharedSeries], is_16_bit: bool) -> Departure | None:
    """Returns where the runs first differ by more than rounding, or None. `series` begins with the main one."""
    main = series[0]
    # Runs that began as float32 rounding may drift into chaos. From that step on, the sign of a gap says nothing.
    chaos = first_beyond(main, _CHAOS_GAP) if began_as_float32_rounding(series) else None
    chaos_step = chaos.step if chaos else math.inf
    first = earliest([_departure_in(shared, main, is_16_bit, chaos_step) for shared in series if shared.differs.any()])
    if first is None or (first.reason is Reason.AT_ONCE and first.reading >= _OPENING_READINGS):
        return first
    # Once the gap has proved real, date it by the first reading of any series that is beyond float32 rounding.
    return earliest([first, first_beyond_float32(series, first.reason)])


def began_as_float32_rounding(series: Sequence[SharedSeries]) -> bool:
    """Whether the runs differ only in float32's last bits for some steps, which shows that they compute the same."""
    judged = [shared for shared in series if shared.role in (Role.LOSS, Role.GRAD_NORM) and shared.differs.any()]
    steps = series[0].step
    if not judged or len(steps) < 2:
        return False
    first_gap = min(float(shared.step[shared.differs.argmax()]) for shared in judged)
    steps_with_large_gaps = (shared.step[np.abs(shared.gap) > _FLOAT32_SUM_GAP] for shared in judged)
    first_large_gap = min(float(large[0]) if len(large) else math.inf for large in steps_with_large_gaps)
    return min(first_large_gap, float(steps[-1])) - first_gap >= _STEPS_OF_ROUNDING


def _departure_in(shared: SharedSeries, main: SharedSeries, is_16_bit: bool, chaos_step: float) -> Departure | None:
    if shared.role is Role.LEARNING_RATE:  # a formula of the step, which nothing else can move
        return first_beyond(shared, FLOAT32_GAP)
    opening_gap = _OPENING_GAP_16_BIT if is_16_bit else _OPENING_GAP
    is_chaotic = chaos_step != math.inf
    if shared is main:
        at_first = None if is_chaotic else _large_at_first(shared, opening_gap)
        if at_first is None and not is_chaotic and not is_16_bit:
            at_first = _soon_large(shared)
        bias = _bias(shared, _LEAST_BIAS_16_BIT if is_16_bit else _LEAST_BIAS, chaos_step)
        return earliest([first_not_finite(shared), at_first, _leap(shared), bias])
    if shared.role is Role.GRAD_NORM and len(shared) >= len(main) // 2:
        at_first = None if is_chaotic else _large_at_first(shared, _GRADIENT_FACTOR * opening_gap)
        bias = _bias(shared, _GRADIENT_FACTOR * (_LEAST_BIAS_16_BIT if is_16_bit else opening_gap), chaos_step)
        return earliest([first_not_finite(shared), at_first, bias])
    # Any other series follows from the weights, so it may differ as far as the main one shows that those do.
    if shared.role in (Role.LOSS, Role.EVAL_LOSS):
        next_in_main = np.minimum(main.step.searchsorted(shared.step, "right"), len(main) - 1)
        main_gap_so_far = np.maximum.accumulate(np.abs(main.gap))[next_in_main]
        return first_beyond(shared, np.maximum(_LEAP_FACTOR * main_gap_so_far, _GRADIENT_FACTOR * opening_gap))
    # One answer that flips moves an accuracy far, so only equal weights must give an equal one.
    return None if main.differs.any() else first_beyond(shared, _LEAP_FACTOR * _OPENING_GAP_16_BIT)


def _root_mean_square(gaps: Floats) -> float:
    return math.sqrt(np.square(gaps.clip(max=1)).mean())


def _large_at_first(shared: SharedSeries, allowed: float) -> Departure | None:
    opening = shared.least_gap[:_OPENING_READINGS]
    is_large = _root_mean_square(opening) > allowed
    return Departure(shared, int((opening > allowed).argmax()), Reason.AT_ONCE) if is_large else None


def _soon_large(shared: SharedSeries) -> Departure | None:
    """Finds a gap that shows from the start, and has outgrown 16-bit rounding within the first steps."""
    count = max(_OPENING_READINGS, int(shared.step.searchsorted(shared.step[0] + _EARLY_STEPS)))
    is_large = shared.differs[:_OPENING_READINGS].any() and _root_mean_square(shared.least_gap[:count]) > _CHAOS_GAP
    return Departure(shared, int(shared.differs.argmax()), Reason.AT_ONCE) if is_large else None


def _leap(shared: SharedSeries) -> Departure | None:
    """Finds a gap that opens suddenly, after a stretch in which the runs agreed far more closely."""
    if len(shared) <= _OPENING_READINGS:
        return None
    largest_so_far = np.maximum.accumulate(np.maximum(np.abs(shared.gap), shared.last_digit)).clip(_FINEST_GAP)
    largest_before = largest_so_far[_OPENING_READINGS - 1 : -1]  # for each reading after the opening
    steps_between = median(np.diff(shared.step[:_INTERVAL_READINGS])) if shared.new_series.unit == "step" else 1
    allowed = _LEAP_FACTOR * max(steps_between, 1) * largest_before
    # A leap may take three readings to show in full, as when a layer stops learning.
    gaps = np.append(shared.least_gap[_OPENING_READINGS:], [0, 0])
    has_leapt = np.maximum.reduce([gaps[:-2], gaps[1:-1], gaps[2:]]) > allowed
    if not has_leapt.any():
        return None
    start = int(has_leapt.argmax())
    first_doubled = start + int((gaps[start : start + 3] > 2 * largest_before[start]).argmax())
    return Departure(shared, _OPENING_READINGS + first_doubled, Reason.AT_ONCE)


def _bias(shared: SharedSeries, least_mean_gap: float, chaos_step: float) -> Departure | None:
    """Finds a gap that keeps its sign over any opening stretch: what speeds up learning at first may slow it later."""
    indices = np.flatnonzero(shared.differs & (np.abs(shared.gap) > FLOAT32_GAP) & (shared.step < chaos_step))
    for count in sorted({min(length, len(indices)) for length in _BIAS_STRETCHES} - {0}):
        mean_sign = abs(float(np.sign(shared.gap[indices[:count]]).mean()))
        # The gaps in between, which round to nothing, make the mean smaller.
        mean_gap = abs(float(shared.gap[indices[0] : indices[count - 1] + 1].clip(-1, 1).mean()))
        if mean_sign >= max(_STEADY_SIGN, _BIAS_SIGMAS / math.sqrt(count)) and mean_gap > least_mean_gap:
            return Departure(shared, int(indices[0]), Reason.BIASED)
    return None
