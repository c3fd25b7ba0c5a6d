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
from loss_doctor.stats.robust import FEW, SIGNIFICANT, median

# All gaps are shares of the value. Another order of float32 sums makes a few units of 1e-7.
FLOAT32 = 1e-6
# What 16-bit arithmetic makes of a loss at first: if no setting speaks of it, and if one does.
_SIXTEEN_BITS_UNSTATED, _SIXTEEN_BITS = 4e-4, 2e-3
_GRADIENTS_ROUND_WORSE = 15.0  # times the loss's gap: their errors do not average out as those of its terms do
_LEAP = 30.0  # times the largest gap so far, within a few steps; chaos grows by less
_STEADY_SIGN = 0.6  # the mean of the signs: four gaps in five lie on one side
_EARLY_READINGS = 200  # later on, two runs that only rounded differently are like two seeds, of which one is better
_BIAS_OF_SIXTEEN_BITS = 1e-3  # Megatron's guide asks for a review from here


class Reason(Enum):
    AT_ONCE = auto()
    BIASED = auto()
    BEYOND_RTOL = auto()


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
    found = [_of_one(one, main, opening, is_16_bit) for one in series if one.differs.any()]
    if (first := first_of(found)) is None or (first.reason is Reason.AT_ONCE and first.at >= FEW):
        return first
    # What is no rounding in the end was none where it began, in whichever series that was.
    return first_of([first, *(_first_sign(one, first.reason) for one in series if one.step[0] <= first.step)])


def began_as_float32_rounding(main: Shared) -> bool:
    """Then the two compute the same, however far chaos takes them apart."""
    first = int(main.differs.argmax())
    since = slice(first, first + FEW)
    return bool(len(main) >= first + FEW and (np.abs(main.gap[since]) + main.last_digit[since]).max() <= FLOAT32)


def _first_sign(shared: Shared, reason: Reason) -> Departure | None:
    is_real = shared.differs & (np.abs(shared.gap) > FLOAT32)
    return Departure(shared, int(is_real.argmax()), reason) if is_real.any() else None


def _of_one(shared: Shared, main: Shared, opening: float, is_16_bit: bool) -> Departure | None:
    if shared.role is Role.RATE:  # a formula of the step, which nothing else can move
        return beyond(shared, FLOAT32)
    if shared is main or (shared.role is Role.GRAD_NORM and len(shared) >= len(main) // 2):
        factor = 1 if shared is main else _GRADIENTS_ROUND_WORSE
        least_bias = factor * (_BIAS_OF_SIXTEEN_BITS if is_16_bit else FLOAT32 if shared is main else opening)
        leap = _leap(shared) if shared is main else None
        found = beyond(shared, np.finfo(float).max), _large_at_first(shared, factor * opening), leap
        return first_of([*found, _bias(shared, least_bias)])
    # Any other series follows from the weights, so it may differ as far as the main one shows that those do.
    so_far = np.maximum.accumulate(np.abs(main.gap))[np.maximum(main.step.searchsorted(shared.step, "right") - 1, 0)]
    if shared.role in (Role.LOSS, Role.EVAL_LOSS):
        return beyond(shared, np.maximum(_LEAP * so_far, _GRADIENTS_ROUND_WORSE * opening))
    # One answer that flips moves an accuracy far, so only equal weights must give an equal one.
    return None if main.differs.any() else beyond(shared, _LEAP * _SIXTEEN_BITS)


def _large_at_first(shared: Shared, allowed: float) -> Departure | None:
    opening = shared.excess[:FEW]
    is_large = math.sqrt(np.square(opening.clip(max=1)).mean()) > allowed
    return Departure(shared, int((opening > allowed).argmax()), Reason.AT_ONCE) if is_large else None


def _leap(shared: Shared) -> Departure | None:
    """After a stretch in which the two agreed far more closely."""
    if len(shared) <= FEW:
        return None
    so_far = np.maximum.accumulate(np.maximum(np.abs(shared.gap), shared.last_digit)).clip(FLOAT32 / FEW)
    steps_between = median(np.diff(shared.step[: 2 * FEW])) if shared.series.unit == "step" else 1
    allowed = _LEAP * max(steps_between, 1) * so_far[FEW - 1 : -1]
    soon = np.append(shared.excess[FEW:], [0, 0])
    # It may take a few steps to show in full, as when a layer stops learning.
    has_leapt = np.maximum.reduce([soon[:-2], soon[1:-1], soon[2:]]) > allowed
    if not has_leapt.any():
        return None
    at = int(has_leapt.argmax())
    return Departure(shared, FEW + at + int((soon[at : at + 3] > 2 * so_far[FEW - 1 + at]).argmax()), Reason.AT_ONCE)


def _bias(shared: Shared, least: float) -> Departure | None:
    places = np.flatnonzero(shared.differs & (np.abs(shared.gap) > FLOAT32))[:_EARLY_READINGS]
    if not len(places):
        return None
    gaps = shared.gap[places]
    lean = abs(float(np.sign(gaps).mean()))
    # Chance can lean one way in a few readings. Those that round to no gap make the mean smaller.
    is_steady = lean >= max(_STEADY_SIGN, SIGNIFICANT / math.sqrt(len(gaps)))
    size = abs(float(shared.gap[places[0] : places[-1] + 1].clip(-1, 1).mean()))
    return Departure(shared, int(places[0]), Reason.BIASED) if is_steady and size > least else None
