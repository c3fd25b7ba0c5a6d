from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import change, counted
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Role, Series
from loss_doctor.rules.base import LEAST_READINGS, History, Rule, Setting, Symptom, Thresholds
from loss_doctor.signs.gradients import piling_up
from loss_doctor.stats.curve import Curve
from loss_doctor.stats.peaks import find_peaks
from loss_doctor.stats.robust import SIGNIFICANT, quantile, trailing

_MANUAL = """
The gradient norm exploded, or stayed NaN or infinite. The second is an error, since no update gets through,
unless the loss shows that some do. A norm that climbs smoothly from the first step, as a running sum does, is a
warning: the gradients are never cleared.

A non-finite norm now and then, or for the first steps, is an fp16 scaler at work and is not reported.
"""
# A scaler that starts at 2**32 can take this many steps to find its level.
_OPENING_OVERFLOWS = 32
_USUAL = 0.75  # a quantile above the median, since batches with nothing to teach have a norm near 0
_SHARE_OF_STEPS = 0.25  # with accumulation, not every step is an update


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    norm = history.needs(Role.GRAD_NORM, "gradient norm")
    broken = trailing(~np.isfinite(norm.value))
    if broken >= thresholds["least-readings"] and _is_current(history, norm):
        yield _non_finite(history, norm, broken, thresholds)
    norm = norm.finite()
    if len(norm) >= LEAST_READINGS and norm.value.max() >= thresholds["burst-ratio"] * norm.value.min() >= 0:
        yield from _bursts(norm, thresholds)
    if sign := piling_up(history.run):
        yield Symptom("warning", sign.text, sign.at, sign.series)


def _is_current(history: History, norm: Series) -> bool:
    """Whether the non-finite norms speak for the latest steps. Some trainers mention the norm only when it is NaN."""
    loss = history.run.loss
    if loss is None:
        return True
    first = max(0, loss.count_before(int(norm.row[-min(len(norm), LEAST_READINGS)])) - 1)
    if np.isfinite(norm.value).any() or np.isin(norm.row[-1], loss.row):
        return len(loss) - first <= 2 * LEAST_READINGS * max(1, len(loss) / len(norm))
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
    learning = len(since) >= LEAST_READINGS and since.all() and Curve(since).learned > 0
    stuck = sure and not learning and not opening
    message = f"{norm.name} was not finite from {at} on, {counted(count, 'time')} in a row"
    message += ", so no sound update got through" if stuck else ""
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
    usual, least = quantile(norm.value[: len(norm) // 2], _USUAL), thresholds["burst-ratio"]
    peaks = find_peaks(curve, 2, 2 * SIGNIFICANT)
    bursts = [(peak.onset, peak.end, peak.before, peak.value) for peak in peaks if peak.length > 1]
    if (rise := curve.rise) and rise.end >= least * usual:  # a burst that never ended
        bursts = [*(burst for burst in bursts if burst[0] < rise.onset), (rise.onset, None, rise.before, rise.end)]
    for onset, stop, before, top in bursts:
        # The norm of the first updates is often far from what it settles at.
        if onset > 2 and (ratio := top / max(before, usual)) >= least:
            at, end = norm.moment(onset), norm.moment(stop) if stop else None
            message = f"{norm.name} burst at {at}, from {change(before, top)}"
            yield Symptom("warning", message, at, norm.name, end, size=ratio, tags=frozenset({"burst"}))


RULE = Rule(
    "grad-norm",
    "Gradients exploded, pile up, or stay non-finite",
    _MANUAL,
    _check,
    {
        "burst-ratio": Setting(100, "Least peak over the usual norm. Healthy runs reach ten times and more."),
        "least-readings": Setting(5, "Non-finite norms in a row at the end for a warning. Twice as many are an error."),
        "live-readings": Setting(50, "The same, to fail a run that is still going."),
    },
    traits=RuleTraits(
        Subject.GRADIENTS, precursor=True, part_of=("spike", "level-shift", "divergence", "nan"), recurs=True
    ),
)
