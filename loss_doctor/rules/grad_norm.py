from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.measure import LEAST_READINGS, Measurements
from loss_doctor.measure.gradients import gradients_piling_up
from loss_doctor.measure.peaks import find_peaks
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.series import Role, Series
from loss_doctor.rules.base import Rule, Setting, Size, Symptom, Tag, Thresholds, required
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SHORT_WINDOW, SIGNIFICANT, median, quantile, trailing

_MANUAL = """
The gradient norm exploded, or stayed NaN or infinite. The second is an error, since no update gets through.
A norm that climbs smoothly from the first step, as a running sum does, is a
warning: the gradients are never cleared.

A non-finite norm now and then, or for the first steps, is an fp16 scaler at work and is not reported.
"""
# A scaler that starts at 2**32 can take this many steps to find its level.
_OPENING_OVERFLOWS = 32
_USUAL = 0.75  # a quantile above the median, since batches with nothing to teach have a norm near 0
_SHARE_OF_STEPS = 0.25  # with accumulation, not every step is an update
_LEAST_PEAK_RATIO = 2  # low, since `burst-ratio` then picks among the peaks
_FIRST_UPDATES = 2  # their norm is often far from what it settles at


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    logged = required(measurements.run.first(Role.GRAD_NORM), "gradient norm")
    non_finite_count = trailing(~np.isfinite(logged.value))
    if non_finite_count >= thresholds["least-readings"] and _is_current(measurements, logged):
        yield _non_finite(logged, non_finite_count, thresholds)
    norm = measurements.grad_norm
    if norm and norm.has_scale and len(norm) >= LEAST_READINGS:
        yield from _bursts(norm, thresholds["burst-ratio"])
    if sign := gradients_piling_up(measurements):
        yield Symptom.from_sign(sign)


def _is_current(measurements: Measurements, norm: Series) -> bool:
    """Whether the non-finite norms speak for the latest steps. Some trainers mention the norm only when it is NaN."""
    loss = measurements.run.loss
    if loss is None:
        return True
    first = max(0, loss.count_before(int(norm.row[-min(len(norm), LEAST_READINGS)])) - 1)
    if np.isfinite(norm.value).any() or np.isin(norm.row[-1], loss.row):
        return len(loss) - first <= 2 * LEAST_READINGS * max(1, len(loss) / len(norm))
    mentions = len(norm) - norm.count_before(int(loss.row[first]))
    return bool(mentions >= _SHARE_OF_STEPS * (loss.axis[-1] - loss.axis[first]))


def _non_finite(norm: Series, count: int, thresholds: Thresholds) -> Symptom:
    at = norm.moment(len(norm) - count)
    is_opening = count == len(norm) and max(count, norm.moment(-1).step or 0) <= _OPENING_OVERFLOWS
    message = f"{norm.name} was not finite from {at} on, {counted(count, 'time')} in a row"
    return Symptom(
        Size.HARMLESS if is_opening else Size.RUINOUS,
        message,
        at,
        norm.name,
        certainty=Certainty.SURE if count >= 2 * thresholds["least-readings"] else Certainty.LIKELY,
        readings=count,
        lasting=not is_opening,
        tags=frozenset({Tag.NON_FINITE}),
    )


def _bursts(norm: SeriesCurve, least_ratio: float) -> Iterator[Symptom]:
    if norm.values.max() < least_ratio * norm.values.min():
        return
    usual = quantile(norm.values[: len(norm) // 2], _USUAL)
    peaks = find_peaks(norm, _LEAST_PEAK_RATIO, least_sigmas=2 * SIGNIFICANT)
    bursts = [(peak.onset, peak.end, peak.before, peak.value) for peak in peaks if peak.length > 1]
    if (rise := norm.rise) and rise.end >= least_ratio * usual:  # a burst that never ended
        bursts = [*(burst for burst in bursts if burst[0] < rise.onset), (rise.onset, None, rise.before, rise.end)]
    for onset, stop, before, top in bursts:
        if onset <= _FIRST_UPDATES:
            continue
        ratio = top / max(before, usual)
        if ratio >= least_ratio:
            at, end = norm.moment(onset), norm.moment(stop) if stop else None
            highest = onset + int(norm.values[onset:stop].argmax())
            leaving = norm.describe_leaving(median(norm.values[:onset][-SHORT_WINDOW:]), norm.values[highest], onset)
            message = f"{norm.name} burst {leaving} to {norm.quoted(highest)} at {norm.moment(highest)}"
            yield Symptom(Size.NOTABLE, message, at, norm.name, end, magnitude=ratio, tags=frozenset({Tag.BURST}))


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
    traits=RuleTraits(Subject.GRADIENTS, precursor=True, recurs=True),
)
