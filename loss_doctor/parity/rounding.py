"""Tells rounding from a real change, in runs that saw the same batches.

Rounding starts tiny and has no steady sign, though it may grow chaotically. A real change starts at once, or is biased.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.run import Role
from loss_doctor.parity.shared import Shared, in_order_of_computing
from loss_doctor.stats.robust import SHORT_WINDOW, median

# All gaps are shares of the value. Another order of float32 sums makes a few units of 1e-7.
FLOAT32, _FLOAT32_SUMS = 1e-6, 3e-6
_STEPS_OF_ROUNDING = 5  # a real change has left that level by then
_FIRST_STEPS = 25
_CHAOS = 1e-3  # from here on, a gap grows as that between two seeds does
# What 16-bit arithmetic makes of a loss at first: if no setting speaks of it, and if one does.
_SIXTEEN_BITS_UNSTATED, _SIXTEEN_BITS = 4e-4, 2e-3
_GRADIENTS_ROUND_WORSE = 15.0  # times the loss's gap: their errors do not average out as those of its terms do
_LEAP = 30.0  # times the largest gap so far, within a few steps; chaos grows by less
_STEADY_SIGN = 0.6  # the mean of the signs: four gaps in five lie on one side
_BEYOND_CHANCE = 3.3  # standard errors: more than is usual, since several stretches are tried
_STRETCHES = (12, 25, 50, 100, 200)  # readings; later on, any two runs are like two seeds, of which one is better
_BIAS, _BIAS_OF_SIXTEEN_BITS = (
    1e-4,
    1e-3,
)  # Megatron's guide takes a mean gap of the first for noise, and reviews the second


class Reason(Enum):
    AT_ONCE = auto()
    BIASED = auto()
    BEYOND_RTOL = auto()
    SETTING = auto()  # small, but one that changes the arithmetic itself was changed


class Departure(NamedTuple):
    shared: Shared
    at: int  # among its shared readings
    reason: Reason

    @property
    def step(self) -> float:
        return float(self.shared.step[self.at])


def first_of(departures: Sequence[Departure | None]) -> Departure | None:
    return min(filter(None, departures), key=lambda one: (one.step, in_order_of_computing(one.shared)), default=None)


def beyond(shared: Shared, allowed: float | Floats, reason: Reason = Reason.AT_ONCE) -> Departure | None:
    is_beyond = shared.excess > allowed
    return Departure(shared, int(is_beyond.argmax()), reason) if is_beyond.any() else None


def first_departure(series: Sequence[Shared], is_16_bit: bool) -> Departure | None:
    """The main series comes first."""
    main, opening = series[0], _SIXTEEN_BITS if is_16_bit else _SIXTEEN_BITS_UNSTATED
    until = _start_of_chaos(main) if began_as_float32_rounding(series) else math.inf
    found = [_of_one(one, main, opening, is_16_bit, until) for one in series if one.differs.any()]
    if (first := first_of(found)) is None or (first.reason is Reason.AT_ONCE and first.at >= SHORT_WINDOW):
        return first
    # What is no rounding in the end was none where it began, in whichever series that was.
    return first_of([first, first_sign(series, first.reason)])


def began_as_float32_rounding(series: Sequence[Shared]) -> bool:
    """For some steps they differ, and only in the last bits. Then the two compute the same."""
    judged = [one for one in series if one.role in (Role.LOSS, Role.GRAD_NORM) and one.differs.any()]
    steps = series[0].step
    if not judged or len(steps) < 2:
        return False
    first = min(float(one.step[one.differs.argmax()]) for one in judged)
    large = (one.step[np.abs(one.gap) > _FLOAT32_SUMS] for one in judged)
    end = min(float(places[0]) if len(places) else math.inf for places in large)
    return min(end, float(steps[-1])) - first >= _STEPS_OF_ROUNDING


def _start_of_chaos(main: Shared) -> float:
    """From this step on, the sign of a gap says nothing."""
    large = beyond(main, _CHAOS)
    return large.step if large else math.inf


def first_sign(series: Sequence[Shared], reason: Reason) -> Departure | None:
    """The first gap beyond float32's own."""
    real = ((one, one.differs & (np.abs(one.gap) > FLOAT32)) for one in series)
    return first_of([Departure(one, int(is_real.argmax()), reason) for one, is_real in real if is_real.any()])


def _of_one(shared: Shared, main: Shared, opening: float, is_16_bit: bool, until: float) -> Departure | None:
    if shared.role is Role.LEARNING_RATE:  # a formula of the step, which nothing else can move
        return beyond(shared, FLOAT32)
    if shared is main or (shared.role is Role.GRAD_NORM and len(shared) >= len(main) // 2):
        factor = 1 if shared is main else _GRADIENTS_ROUND_WORSE
        least_bias = factor * (_BIAS_OF_SIXTEEN_BITS if is_16_bit else _BIAS if shared is main else opening)
        at_first = _large_at_first(shared, factor * opening) if until == math.inf else None
        if shared is main and until == math.inf and not is_16_bit:
            at_first = at_first or _soon_large(shared)
        leap = _leap(shared) if shared is main else None
        return first_of([beyond(shared, np.finfo(float).max), at_first, leap, _bias(shared, least_bias, until)])
    # Any other series follows from the weights, so it may differ as far as the main one shows that those do.
    until_next = np.minimum(main.step.searchsorted(shared.step, "right"), len(main) - 1)
    so_far = np.maximum.accumulate(np.abs(main.gap))[until_next]
    if shared.role in (Role.LOSS, Role.EVAL_LOSS):
        return beyond(shared, np.maximum(_LEAP * so_far, _GRADIENTS_ROUND_WORSE * opening))
    # One answer that flips moves an accuracy far, so only equal weights must give an equal one.
    return None if main.differs.any() else beyond(shared, _LEAP * _SIXTEEN_BITS)


def _large_at_first(shared: Shared, allowed: float) -> Departure | None:
    opening = shared.excess[:SHORT_WINDOW]
    is_large = math.sqrt(np.square(opening.clip(max=1)).mean()) > allowed
    return Departure(shared, int((opening > allowed).argmax()), Reason.AT_ONCE) if is_large else None


def _soon_large(shared: Shared) -> Departure | None:
    """A gap that shows from the start, and has outgrown 16-bit rounding within the first steps."""
    soon = shared.excess[: max(SHORT_WINDOW, int(shared.step.searchsorted(shared.step[0] + _FIRST_STEPS)))]
    is_large = shared.differs[:SHORT_WINDOW].any() and math.sqrt(np.square(soon.clip(max=1)).mean()) > _CHAOS
    return Departure(shared, int(shared.differs.argmax()), Reason.AT_ONCE) if is_large else None


def _leap(shared: Shared) -> Departure | None:
    """After a stretch in which the two agreed far more closely."""
    if len(shared) <= SHORT_WINDOW:
        return None
    so_far = np.maximum.accumulate(np.maximum(np.abs(shared.gap), shared.last_digit)).clip(FLOAT32 / SHORT_WINDOW)
    steps_between = median(np.diff(shared.step[: 2 * SHORT_WINDOW])) if shared.series.unit == "step" else 1
    allowed = _LEAP * max(steps_between, 1) * so_far[SHORT_WINDOW - 1 : -1]
    soon = np.append(shared.excess[SHORT_WINDOW:], [0, 0])
    # It may take a few steps to show in full, as when a layer stops learning.
    has_leapt = np.maximum.reduce([soon[:-2], soon[1:-1], soon[2:]]) > allowed
    if not has_leapt.any():
        return None
    at = int(has_leapt.argmax())
    return Departure(
        shared,
        SHORT_WINDOW + at + int((soon[at : at + 3] > 2 * so_far[SHORT_WINDOW - 1 + at]).argmax()),
        Reason.AT_ONCE,
    )


def _bias(shared: Shared, least: float, until: float) -> Departure | None:
    """In any opening stretch: a change that speeds up learning at first may slow it later."""
    places = np.flatnonzero(shared.differs & (np.abs(shared.gap) > FLOAT32) & (shared.step < until))
    for count in sorted({min(count, len(places)) for count in _STRETCHES} - {0}):
        lean = abs(float(np.sign(shared.gap[places[:count]]).mean()))
        # Gaps that round to nothing make the mean smaller.
        size = abs(float(shared.gap[places[0] : places[count - 1] + 1].clip(-1, 1).mean()))
        if lean >= max(_STEADY_SIGN, _BEYOND_CHANCE / math.sqrt(count)) and size > least:
            return Departure(shared, int(places[0]), Reason.BIASED)
    return None
