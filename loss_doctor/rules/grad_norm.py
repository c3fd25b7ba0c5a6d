from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import change, counted
from loss_doctor.model.log import Role
from loss_doctor.model.run import Series
from loss_doctor.rules.base import History, Rule, Setting, Symptom, Thresholds
from loss_doctor.stats.curve import Curve
from loss_doctor.stats.robust import median, trailing
from loss_doctor.stats.spikes import find_spikes

_MANUAL = """
The gradient norm exploded, or stayed NaN or infinite. The second is an error, since no update gets through,
unless the loss shows that some do.

A non-finite norm now and then, or for the first steps, is an fp16 scaler at work and is not reported.
"""
_LEAST_READINGS = 12
# A scaler that starts at 2**32 can take this many steps to find its level.
_OPENING_OVERFLOWS = 32
_STILL_LEARNING = 0.05
_RECENT, _SHARE_OF_STEPS = 10, 0.25  # with accumulation, not every step is an update
# What counts as a jump at all, before its size is judged.
_JUMP_RATIO, _JUMP_SIGMAS = 3, 5
_SETTLING_READINGS = 3


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    norm = history.needs(Role.GRAD_NORM, "gradient norm")
    broken = trailing(~np.isfinite(norm.value))
    if broken >= thresholds["least-readings"] and _is_current(history, norm):
        yield _non_finite(history, norm, broken, thresholds)
    norm = norm.finite()
    if len(norm) >= _LEAST_READINGS and norm.value.max() >= thresholds["burst-ratio"] * norm.value.min() >= 0:
        yield from _bursts(norm, thresholds)


def _is_current(history: History, norm: Series) -> bool:
    """Whether the non-finite norms speak for the latest steps. Some trainers mention the norm only when it is NaN."""
    loss = history.run.loss
    if loss is None:
        return True
    first = max(0, loss.count_before(int(norm.row[-min(len(norm), _RECENT)])) - 1)
    if np.isfinite(norm.value).any() or np.isin(norm.row[-1], loss.row):
        return len(loss) - first <= 2 * _RECENT * max(1, len(loss) / len(norm))
    mentions = len(norm) - norm.count_before(int(loss.row[first]))
    return bool(mentions >= _SHARE_OF_STEPS * (loss.axis[-1] - loss.axis[first]))


def _non_finite(history: History, norm: Series, count: int, thresholds: Thresholds) -> Symptom:
    at = norm.moment(len(norm) - count)
    sure = count >= (thresholds["live-readings"] if history.live else 2 * thresholds["least-readings"])
    opening = (
        count == len(norm)
        and count <= _OPENING_OVERFLOWS
        and (norm.step is None or norm.step[-1] <= _OPENING_OVERFLOWS)
    )
    since = history.finite.value[history.finite.count_before(at.row) :] if history.run.loss else np.zeros(0)
    learning = len(since) >= _LEAST_READINGS and since.all() and Curve(since).learned > _STILL_LEARNING
    stuck = sure and not learning and not opening
    message = f"{norm.name} was not finite from {at} on, {counted(count, 'time')} in a row"
    message += ", so no update got through" if stuck else ""
    return Symptom(
        "error" if stuck else "info" if opening else "warning",
        message,
        at,
        norm.name,
        lasting=stuck,
        tags=frozenset({"non-finite"}),
    )


def _bursts(norm: Series, thresholds: Thresholds) -> Iterator[Symptom]:
    curve = Curve(norm.value)
    if not curve.positive:
        return
    usual = curve.value_of(median(curve.trend[: max(1, len(curve.trend) // 2)]))
    for burst in find_spikes(curve, _JUMP_RATIO, _JUMP_SIGMAS):
        length = (len(norm) if burst.end is None else burst.end) - burst.onset
        ratio = burst.peak / max(burst.before, usual)
        if length >= 2 and burst.onset >= _SETTLING_READINGS and ratio >= thresholds["burst-ratio"]:
            at, end = norm.moment(burst.onset), None if burst.end is None else norm.moment(burst.end)
            message = f"{norm.name} burst at {at}, from {change(burst.before, burst.peak)}"
            yield Symptom("warning", message, at, norm.name, end, size=ratio, tags=frozenset({"burst"}))


RULE = Rule(
    "grad-norm",
    "Gradients exploded, or stay non-finite",
    _MANUAL,
    _check,
    {
        "burst-ratio": Setting(100, "Least peak over the usual norm. Healthy runs reach ten times and more."),
        "least-readings": Setting(5, "Non-finite norms in a row at the end for a warning. Twice as many are an error."),
        "live-readings": Setting(50, "The same, to fail a run that is still going."),
    },
)
