from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from loss_doctor.display.wording import number, times
from loss_doctor.measure import LEAST_READINGS, Measurements
from loss_doctor.measure.curve import ROUNDING, Curve
from loss_doctor.measure.peaks import Peak, find_peaks
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.results import RuleTraits
from loss_doctor.model.series import Role
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Symptom, Thresholds, main_loss
from loss_doctor.stats.robust import LARGEST, SHORT_WINDOW, median, sample, trailing

_MANUAL = """
The loss rose and came back, in one reading or in a long hump. A rise is measured from the level around it,
against the noise nearby and against the run's own heavy tail, so that diffusion and batch-1 losses stay quiet.
A single high reading may be just a hard batch, and must be higher to count.

An evaluation loss is judged too where the training loss shows no spike. It must triple.
"""
_NEVER_SMALL = 5.0  # times the level before, though that was near zero
_NOTHING = 1e-6  # of the opening loss: as little as single precision can tell from 0 beside it
_EVALUATION_RATIO = 3.0  # times the level; a smaller jump of the evaluation alone is ordinary
_OF_A_BUCKET = "That peak is from the chart's MAX column. The mean that is plotted is lower."
_DRIFT = 0.05  # of a peak's height; a rise before it is also no drift if it doubles the loss
_BACK = 0.1  # of the level before; a loss that is no further above it has recovered
_MOST_TRIED = 20  # low readings, as the first that is back; this bounds the cost
_LONGEST_BURST = 40  # readings before a peak, of which most must show the level that the burst rose from
_FOOT_OF_A_BURST = 0.25  # of the peak's height; a lower reading is noise


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    loss, evaluation = measurements.loss, measurements.evaluation
    if loss or evaluation is None:
        loss = main_loss(measurements)
    spikes = []
    if loss:
        # A tracker's chart gives a mean and a maximum for each bucket, and only the second shows a spike.
        highs = measurements.run.first(Role.PEAK)
        highs = highs.finite() if highs else None
        shape = Curve(highs.value) if highs and len(highs) == len(loss) else loss
        spikes = _spikes(loss, _peaks(shape, loss.opening_index, thresholds))
    if not spikes and evaluation and evaluation is not loss and len(evaluation) >= LEAST_READINGS:
        peaks = _peaks(evaluation, evaluation.opening_index, thresholds)
        spikes = _spikes(evaluation, (peak for peak in peaks if peak.ratio >= _EVALUATION_RATIO))
    yield from spikes
    if not spikes:
        yield NoFinding("no reading stands out far enough from the level and the noise around it")


def _peaks(curve: Curve, opening_index: int, thresholds: Thresholds) -> Iterator[Peak]:
    """The peaks that are large enough to report."""
    opening_level = curve.value_of(curve.floor[curve.fit.bin_of(opening_index // 2)])
    for peak in find_peaks(curve, thresholds["least-ratio"], thresholds["least-sigmas"]):
        share_of_start = curve.ratio(peak.value, opening_level) - curve.ratio(peak.base, opening_level)
        is_large = share_of_start >= thresholds["least-share-of-start"] or peak.ratio >= _NEVER_SMALL
        is_large = is_large and curve.ratio(peak.value, opening_level) > _NOTHING
        is_a_hard_batch = peak.length == 1 and peak.ratio < thresholds["least-ratio-alone"]
        if is_large and not is_a_hard_batch and peak.value - peak.base > ROUNDING * curve.resolution:
            yield peak


def _spikes(curve: SeriesCurve, peaks: Iterable[Peak]) -> list[Symptom]:
    return [spike for peak in peaks if (spike := _spike(curve, peak))]


def _spike(curve: SeriesCurve, peak: Peak) -> Symptom | None:
    before = _level_before(curve, peak.onset)
    # A reading that stands out from the fit may still lie below the level that is quoted.
    onset = peak.onset + int((curve.values[peak.onset : peak.top + 1] > before).argmax())
    # Nor is a drift before a sudden leap the start of it.
    drift = curve.values[onset : peak.top].max(initial=before) - before
    if peak.top - onset > SHORT_WINDOW and drift < min(abs(before), _DRIFT * (peak.value - before)):
        onset, before = peak.top, _level_before(curve, peak.top)
    at, top, end = curve.moment(onset), curve.moment(peak.top), curve.moment(peak.end) if peak.end else None
    if (start := _start_of_its_burst(curve, peak)) is not None:
        onset, before = start, _level_before(curve, start)
    if (rose := _describe_rise(curve, peak, onset, before)) is None:
        return None
    return Symptom(
        Size.NOTABLE,
        f"{curve.label} {rose}, and {_outcome(curve, peak, before)}",
        at,
        curve.name,
        end,
        curve=curve,
        readings=peak.length,
        magnitude=peak.ratio if curve.has_scale else None,
        peak=top,
        details=() if peak.value == curve.values[peak.top] else (_OF_A_BUCKET,),
    )


def _describe_rise(curve: SeriesCurve, peak: Peak, onset: int, before: float) -> str | None:
    """From the last reading at the old level to the highest since, which may be an earlier peak of the same burst.

    None if that is no rise. The fit of a loss that is often near 0 lies far below most of its readings.
    """
    top, height = peak.top, peak.value
    if curve.values[onset:top].max(initial=height) > height:
        top = onset + int(curve.values[onset:top].argmax())
        height = float(curve.values[top])
    foot = curve.last_at(before, height, onset)
    if len(higher := np.flatnonzero(curve.values[foot:onset] > height)):  # that level lies before a higher peak
        foot += int(higher[-1])
        foot += int(curve.values[foot:onset].argmin())
    if curve.ratio(height, curve.values[foot]) <= 1 + _BACK:
        return None
    since = "" if foot + 1 == top or str(curve.moment(foot)) == str(curve.moment(top)) else f" at {curve.moment(foot)}"
    ratio = f" ({times(height / curve.values[foot])})" if curve.values[foot] > 0 and height < LARGEST else ""
    return f"spiked from {curve.quoted(foot)}{since} to {number(height)}{ratio} at {curve.moment(top)}"


def _level_before(curve: SeriesCurve, index: int) -> float:
    return median(curve.values[max(0, index - SHORT_WINDOW) : index])


def _start_of_its_burst(curve: SeriesCurve, peak: Peak) -> int | None:
    """Where the loss left its level, if a peak is not the first of a burst. One low reading parts two peaks."""
    lately = curve.lead_up(peak.onset, _LONGEST_BURST)
    if len(lately) <= 2 * SHORT_WINDOW:
        return None
    level = median(lately)
    is_high = lately > level + _FOOT_OF_A_BURST * (peak.value - level)
    if is_high[-SHORT_WINDOW:].mean() < 0.5:
        return None
    is_calm = ~is_high[1:] & ~is_high[:-1]
    return peak.onset - trailing(~is_calm)


def _outcome(curve: SeriesCurve, peak: Peak, before: float) -> str:
    if peak.end is None:
        return "had not come back by its last reading"
    # The fit's floor may lie below the level that is quoted, so a reader sees the loss back sooner.
    low = peak.top + 1 + np.flatnonzero(curve.values[peak.top + 1 : peak.end + 1] <= before + _BACK * abs(before))
    for index in (*low[:_MOST_TRIED].tolist(), peak.end):
        if _is_back(curve, index, peak.length, before):
            return _was_down(curve, peak, index)
    if median(curve.values[peak.end : peak.end + SHORT_WINDOW]) > (curve.values[peak.end] + peak.value) / 2:
        return "came down later"  # that reading was only a low one among high ones
    return _was_down(curve, peak, peak.end)


def _was_down(curve: SeriesCurve, peak: Peak, index: int) -> str:
    at = str(curve.moment(index))
    when = f"later in that {curve.series.unit}" if at == str(curve.moment(peak.top)) else f"by {at}"
    return f"was down to {curve.quoted(index)} {when}"


def _is_back(curve: SeriesCurve, end: int, length: int, before: float) -> bool:
    """Whether a reading is at the level before a peak, and is no lucky batch among higher ones."""
    following = median(sample(curve.values[end : end + max(length, SHORT_WINDOW)]))
    if not following:  # a loss of 0 is another fault, and no recovery
        return False
    return max(float(curve.values[end]), following) <= before + _BACK * abs(before)


RULE = Rule(
    "spike",
    "A loss jumped and came back",
    _MANUAL,
    _check,
    {
        "least-sigmas": Setting(7, "Least height in units of the noise nearby, as in OLMo 2's spike score."),
        "least-ratio": Setting(1.3, "Least peak over the level before. Smaller bumps are common in healthy runs."),
        "least-ratio-alone": Setting(2, "The same, for a spike of one reading."),
        "least-share-of-start": Setting(
            0.1, "Least height as a share of the opening loss, to pass over noise near zero."
        ),
    },
    on_rolled_back=True,
    traits=RuleTraits(precursor=True, recurs=True, brief=True),
)
