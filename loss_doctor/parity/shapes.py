"""How two runs part, in words, and where that says to look."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import apart, counted, number, step_label
from loss_doctor.model.arrays import Floats
from loss_doctor.model.diff import Shape
from loss_doctor.model.run import Role
from loss_doctor.parity.rounding import FLOAT32, Departure, Reason
from loss_doctor.parity.shared import Shared
from loss_doctor.stats.robust import SHORT_WINDOW, median

_LEAST_READINGS = 3  # that show a pattern
_CONSTANT = 0.02  # of its own size, by which a factor or an offset may vary
_EXACTLY = 2e-3
_LONGEST_LAG = 10  # readings
_SUDDEN = 0.1  # of the usual gap later on, that a jump has at once
_FIRST_UPDATES = 5  # steps


class Parting(NamedTuple):
    shape: Shape
    text: str  # what is seen
    points_to: str


def described(departure: Departure, unit: str, was_resumed: bool) -> Parting:
    shared, at = departure.shared, departure.at
    shape, how = _pattern(shared, at, unit) or (_jump_or_drift(departure), "")
    old, new = apart(float(shared.old[at]), float(shared.new[at]))
    text = f"{shared.name} first differs at {unit} {step_label(departure.step)}, with {new} against {old}"
    if not how and departure.reason is Reason.BIASED:
        how = "from there the gap keeps its sign for longer than rounding would"
    if not how and departure.reason is Reason.SETTING:
        how = "the gap is small, but a setting of the method itself changed"
    return Parting(shape, f"{text}: {how}" if how else text, _points_to(departure, shape, was_resumed))


def _pattern(shared: Shared, at: int, unit: str) -> tuple[Shape, str] | None:
    """Of the first readings, before the weights have moved apart."""
    old, new = shared.old[at : at + SHORT_WINDOW], shared.new[at : at + SHORT_WINDOW]
    if len(old) < _LEAST_READINGS or not np.isfinite(old + new).all():
        return None
    if steps := _lag(shared, at):
        return "lag", f"it runs {counted(round(abs(steps)), unit)} {'ahead' if steps > 0 else 'behind'}"
    digit = float((shared.last_digit[at : at + SHORT_WINDOW] * np.abs(old)).max())
    ratios, offsets = new[old != 0] / old[old != 0], new - old
    if len(ratios) >= _LEAST_READINGS and _is_constant(ratios - 1, digit / np.abs(old).max()):
        return "factor", f"it is {number(median(ratios))} times as large"
    # Larger updates soon change all that follows, so a whole factor counts by its first reading.
    if at == 0 and len(ratios) and _is_whole_factor(float(ratios[0])):
        return "factor", f"it is {number(ratios[0])} times as large"
    if _is_constant(offsets, digit):
        return "offset", f"it is {number(abs(median(offsets)))} {'higher' if offsets[0] > 0 else 'lower'}"
    return None


def _is_whole_factor(ratio: float) -> bool:
    factor = max(ratio, 1 / ratio) if ratio > 0 else 0
    return round(factor) > 1 and abs(factor - round(factor)) <= _EXACTLY


def _is_constant(values: Floats, last_digit: float) -> bool:
    """Beyond what a few units of the last digit would give by chance."""
    size = abs(median(values))
    return bool(size > 2 * SHORT_WINDOW * last_digit and np.ptp(values) <= _CONSTANT * size + 2 * last_digit)


def _lag(shared: Shared, at: int) -> float:
    """In steps, if the new series is the old one shifted."""
    for lag in (sign * size for size in range(1, _LONGEST_LAG + 1) for sign in (1, -1)):
        places = np.arange(max(at, -lag), min(len(shared), len(shared) - lag))[: 20 * SHORT_WINDOW]
        if len(places) < SHORT_WINDOW or not np.ptp(shared.new[places]):
            continue
        allowed = (FLOAT32 + shared.last_digit[places]) * np.abs(shared.new[places])
        if (np.abs(shared.new[places] - shared.old[places + lag]) <= allowed).all():
            return float(shared.step[places[0] + lag] - shared.step[places[0]])
    return 0


def _jump_or_drift(departure: Departure) -> Shape:
    gaps = np.abs(departure.shared.gap[departure.at :])
    is_sudden = gaps[:2].max() >= _SUDDEN * median(gaps[: 10 * SHORT_WINDOW])
    return "jump" if is_sudden and departure.reason in (Reason.AT_ONCE, Reason.BEYOND_RTOL) else "drift"


def _points_to(departure: Departure, shape: Shape, was_resumed: bool) -> str:
    shared, role = departure.shared, departure.shared.role
    is_in_steps = shared.series.unit == "step" and shared.series.step is not None
    # Only a reading of the very first step is taken before any update.
    is_before_any_update = is_in_steps and departure.at == 0 and departure.step <= 1
    if role is Role.LEARNING_RATE:
        if shape == "lag":
            return "The scheduler is stepped at another time, or the learning rate is logged at another point."
        return "The learning rate that was set." if shape == "factor" else "The schedule: its shape, length or warm-up."
    if shared.is_held_out:
        return "The evaluation, as the training still agrees there: its data, its mode or its code."
    if not np.isfinite(shared.gap[departure.at]):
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
    if departure.at == 0:
        return "Anything before this first shared reading. Log each of the first steps to narrow it down."
    if is_in_steps and departure.step <= _FIRST_UPDATES:
        return "The optimizer, its settings or the clipping: the first forward pass agrees."
    if shape == "jump":
        return "What happens at this step: the data there, a scheduled change, an overflow or a resume."
    return "A change that builds up slowly: the optimizer's settings, the precision, or weights that stopped learning."
