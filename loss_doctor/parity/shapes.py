"""Describes how two runs begin to differ, and says where that suggests looking."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import apart, counted, number, step_label
from loss_doctor.model.arrays import Floats
from loss_doctor.model.diff import Shape
from loss_doctor.model.series import Role
from loss_doctor.parity.rounding import FLOAT32_GAP, Departure, Reason
from loss_doctor.parity.shared import SharedSeries
from loss_doctor.stats.robust import median

_PATTERN_READINGS = 5  # from the departure on, before the weights have moved apart
_LEAST_READINGS = 3  # that show a pattern
_CONSTANT_TOLERANCE = 0.02  # of its own size, by which a factor or an offset may vary
_LEAST_LAST_DIGITS = 10  # units of the last printed digit; a smaller offset may be constant by chance
_WHOLE_TOLERANCE = 2e-3  # by which a whole factor may miss its integer
_LONGEST_LAG = 10  # readings
_LAG_READINGS = 100  # at most, that must match once they are shifted
_JUMP_SHARE = 0.1  # of the usual gap, that a jump has at once and a drift has not
_USUAL_GAP_READINGS = 50  # from the departure on, that show the usual gap
_FIRST_UPDATES = 5  # steps, in which a change to the optimizer first shows


class Description(NamedTuple):
    shape: Shape
    text: str  # what is seen
    points_to: str  # where to look


def describe(departure: Departure, unit: str, was_resumed: bool) -> Description:
    shared, start = departure.shared, departure.reading
    shape, detail = _regular_pattern(shared, start, unit) or (_jump_or_drift(departure), "")
    old, new = apart(float(shared.old[start]), float(shared.new[start]))
    text = f"{shared.name} first differs at {unit} {step_label(departure.step)}, with {new} against {old}"
    if detail:
        text += f": {detail}"
    elif departure.reason is Reason.BIASED:
        text += ": from there the gap keeps its sign for longer than rounding would"
    elif departure.reason is Reason.SETTING:
        text += ": the gap is small, but a setting of the method itself changed"
    return Description(shape, text, _points_to(departure, shape, was_resumed))


def _regular_pattern(shared: SharedSeries, start: int, unit: str) -> tuple[Shape, str] | None:
    """Returns the lag, factor or offset that the readings from `start` on show, with words for it, or None."""
    window = slice(start, start + _PATTERN_READINGS)
    old, new = shared.old[window], shared.new[window]
    if len(old) < _LEAST_READINGS or not np.isfinite(old + new).all():
        return None
    if steps := _lag_in_steps(shared, start):
        return "lag", f"it runs {counted(round(abs(steps)), unit)} {'ahead' if steps > 0 else 'behind'}"
    last_digit = float((shared.last_digit[window] * np.abs(old)).max())
    ratios = new[old != 0] / old[old != 0]
    if len(ratios) >= _LEAST_READINGS and _is_constant(ratios - 1, last_digit / np.abs(old).max()):
        return "factor", f"it is {number(median(ratios))} times as large"
    # Larger updates soon change all that follows, so a whole factor counts by its first reading.
    if start == 0 and len(ratios) and _is_whole_factor(float(ratios[0])):
        return "factor", f"it is {number(ratios[0])} times as large"
    offsets = new - old
    if _is_constant(offsets, last_digit):
        return "offset", f"it is {number(abs(median(offsets)))} {'higher' if offsets[0] > 0 else 'lower'}"
    return None


def _is_whole_factor(ratio: float) -> bool:
    factor = max(ratio, 1 / ratio) if ratio > 0 else 0
    return round(factor) > 1 and abs(factor - round(factor)) <= _WHOLE_TOLERANCE


def _is_constant(values: Floats, last_digit: float) -> bool:
    """Whether the values are alike, and larger than a few units of the last digit would make them by chance."""
    size = abs(median(values))
    is_alike = np.ptp(values) <= _CONSTANT_TOLERANCE * size + 2 * last_digit
    return bool(size > _LEAST_LAST_DIGITS * last_digit and is_alike)


def _lag_in_steps(shared: SharedSeries, start: int) -> float:
    """Returns by how many steps the new series runs ahead if it is the old one shifted, and else 0."""
    for lag in (sign * size for size in range(1, _LONGEST_LAG + 1) for sign in (1, -1)):
        indices = np.arange(max(start, -lag), min(len(shared), len(shared) - lag))[:_LAG_READINGS]
        if len(indices) < _PATTERN_READINGS or not np.ptp(shared.new[indices]):
            continue
        allowed = (FLOAT32_GAP + shared.last_digit[indices]) * np.abs(shared.new[indices])
        if (np.abs(shared.new[indices] - shared.old[indices + lag]) <= allowed).all():
            return float(shared.step[indices[0] + lag] - shared.step[indices[0]])
    return 0


def _jump_or_drift(departure: Departure) -> Shape:
    gaps = np.abs(departure.shared.gap[departure.reading :])
    is_sudden = gaps[:2].max() >= _JUMP_SHARE * median(gaps[:_USUAL_GAP_READINGS])
    return "jump" if is_sudden and departure.reason in (Reason.AT_ONCE, Reason.BEYOND_RTOL) else "drift"


def _points_to(departure: Departure, shape: Shape, was_resumed: bool) -> str:
    """Returns a sentence on where to look, going by the series that differs first, when, and how."""
    shared, role = departure.shared, departure.shared.role
    is_in_steps = shared.new_series.unit == "step" and shared.new_series.step is not None
    # Only a reading of the very first step is taken before any update.
    is_before_any_update = is_in_steps and departure.reading == 0 and departure.step <= 1
    if role is Role.LEARNING_RATE:
        if shape == "lag":
            return "The scheduler is stepped at another time, or the learning rate is logged at another point."
        return "The learning rate that was set." if shape == "factor" else "The schedule: its shape, length or warm-up."
    if shared.is_held_out:
        return "The evaluation, as the training still agrees there: its data, its mode or its code."
    if not np.isfinite(shared.gap[departure.reading]):
        return "An overflow or a bad batch at this step, in the run that is not finite."
    if shape == "factor" and role is Role.GRAD_NORM:
        return "How gradients are scaled: a sum in place of a mean, over accumulated batches or over ranks."
    if shape in ("factor", "offset"):
        return "How it is reduced or weighted." if shape == "factor" else "A term that was added or dropped."
    if shape == "lag":
        return "How steps are counted, or when this is logged."
    if was_resumed:
        return "What the resume restored: the optimizer's state, the random state or the place in the data."
    if is_before_any_update and role is Role.GRAD_NORM:
        return "The backward pass, or how gradients are reduced: the loss of that step still agrees."
    if is_before_any_update:
        return "The forward pass, the initial weights or the labels: no update had been made yet."
    if departure.reading == 0:
        return "Anything before this first shared reading. Log each of the first steps to narrow it down."
    if is_in_steps and departure.step <= _FIRST_UPDATES:
        return "The optimizer, its settings or the clipping: the first forward pass agrees."
    if shape == "jump":
        return "What happens at this step: the data there, a scheduled change, an overflow or a resume."
    return "A change that builds up slowly: the optimizer's settings, the precision, or weights that stopped learning."
