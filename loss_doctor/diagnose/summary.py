"""The one sentence that says why a run has its status."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from loss_doctor.display.wording import about, apart, duration, listed, step_label
from loss_doctor.measure import LEAST_READINGS, Measurements
from loss_doctor.measure.curve import FAR_FROM_BEST
from loss_doctor.measure.learning import assess_learning
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.log import EventKind
from loss_doctor.model.results import Finding
from loss_doctor.model.run import Run
from loss_doctor.rules import DATA_ORDER, INCOMPLETE, INCONCLUSIVE, PLATEAU, REWARD_COLLAPSE
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SIGNIFICANT, median, sample

_LEVELLED_OFF = 0.02  # the most that a curve may have fallen from its third quarter to its last
_VISIBLE = 0.005  # of its level; a curve that fell less in its last eighth looks flat
_BEYOND_CHANCE = 2.0  # standard errors of an eighth's level; a flat curve often falls by one
_SLOWED = 0.15  # of an eighth's fall; at a steady pace, half of that lies between the halves of the last eighth
_CLEAR_OF_NOISE = 20  # times the scatter of single readings
_FEW_READINGS = 30  # of which a reader weighs the last by itself
_RECENT, _LATEST = 15, 5  # readings that show the present pace, and whether it holds
_STEADY = 1.3  # times that pace; one that changes by more foretells nothing


def summary_of(findings: Sequence[Finding], measurements: Measurements, is_a_later_part: bool) -> str:
    if errors := [finding for finding in findings if finding.severity == "error"]:
        return _sentence(next((error for error in errors if error.caused_by is None), errors[0]).message)
    leads = [finding for finding in findings if finding.caused_by is None]
    by_rule = {finding.rule: finding for finding in leads}
    warnings = [finding for finding in leads if finding.severity == "warning"]
    improved = [curve for curve in assess_learning(measurements).improved if not warnings or _how_far(curve)]
    doubt = by_rule.get(INCONCLUSIVE.name)
    is_unfinished = measurements.whole.live is not None or INCOMPLETE.name in by_rule
    # How far a curve once got is no summary of it, if it has since lost ground.
    # Nor are two of its readings, if they lie at different places in a pattern.
    rules = (REWARD_COLLAPSE.name, DATA_ORDER.name)
    setbacks = [finding for finding in warnings if finding.traits.lasting_rise or finding.rule in rules]
    setbacks = [finding for finding in setbacks if improved and finding.series == improved[0].name]
    # In a log of several parts, the progress of one says little beside a warning that may be of another.
    if improved and not (doubt or setbacks or measurements.run.mixture or (is_a_later_part and warnings)):
        warned = {finding.series for finding in warnings}
        also = [curve for curve in improved[1:] if curve.name not in warned and _ends_better(curve)]
        lead_curve = improved[0]
        # Beside a warning, the finding tells how the run went on. Only a run without one is given a present trend.
        trend = "" if warnings else _trend(lead_curve, is_unfinished, PLATEAU.name in by_rule)
        text = _progress(lead_curve, _lost_ground(lead_curve) or trend, also)
        if is_a_later_part:
            text = f"In the last part of the log: {text}"
        if warnings:
            text += f", but with a warning of {listed(finding.rule for finding in warnings)}"
    elif lead := next(iter(setbacks or warnings), doubt):
        text = lead.message
    else:
        text = "No rule found trouble, and nothing shows that the run learned"
    if is_unfinished and (measurements.whole.live or not warnings):  # `incomplete` says how far it got, too
        text += _what_is_left(measurements.whole)
    return _sentence(text)


def _ends_better(curve: SeriesCurve) -> bool:
    """Whether a reader who compares the first value with the last also sees an improvement."""
    return not curve.rise and bool(curve.height[-1] < curve.height[0])


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."


def _progress(lead: SeriesCurve, lately: str, others: Sequence[SeriesCurve]) -> str:
    """Says how far the leading curve improved, and which others followed."""
    followed = f"; {' and '.join(curve.name for curve in others)} improved too" if others else ""
    how_far = _how_far(lead)
    told = (
        f"{how_far}{lately}" if how_far else f"to {about(lead.best)} at its best, and ended at {lead.quoted_since(1)}"
    )
    return f"{lead.label} {'rose' if lead.higher_is_better else 'fell'} {told}{followed}"


def _lost_ground(curve: SeriesCurve) -> str:
    rise = curve.rise
    if rise and rise.change.exceeds() is Certainty.SURE and rise.change.ratio - 1 > FAR_FROM_BEST:
        return f", though it had reached {about(rise.best)} on the way"
    return ""


def _trend(curve: SeriesCurve, is_unfinished: bool, has_plateau: bool) -> str:
    """A clause on whether a curve was still improving at its end, or "" where that is unclear."""
    moving = "rising" if curve.higher_is_better else "falling"
    ends_at_its_best = curve.height.argmin() == len(curve) - 1
    is_at_its_best = len(curve) > _FEW_READINGS or ends_at_its_best
    may_be_falling = is_at_its_best and curve.rise is None and curve.is_still_falling and not has_plateau
    recent_fall = _recent_fall(curve) if may_be_falling else 0
    error = curve.noise / math.sqrt(max(1, len(curve) // 8))
    has_fallen = recent_fall > max(_VISIBLE, _BEYOND_CHANCE * error)
    if has_fallen and _fall_in_the_last_eighth(curve) + _BEYOND_CHANCE * error >= recent_fall * _SLOWED:
        return f" and was still {moving}"
    late_fall = curve.late_fall.share
    if curve.rise is None and -_LEVELLED_OFF < late_fall.value <= late_fall.high < _LEVELLED_OFF and recent_fall <= 0:
        return " and had levelled off"
    return f", and was not clearly {moving} at the end" if is_unfinished and not ends_at_its_best else ""


def _recent_fall(curve: SeriesCurve) -> float:
    """How much better the last eighth of a curve is than the best of the three before it."""
    eighth = max(1, len(curve) // 8)
    ends = range(len(curve), max(0, len(curve) - 4 * eighth), -eighth)
    last, *earlier = (median(sample(curve.height[max(0, end - eighth) : end])) for end in ends)
    return min(earlier, default=last) - last


def _fall_in_the_last_eighth(curve: SeriesCurve) -> float:
    half = max(1, len(curve) // 16)
    return median(sample(curve.height[-2 * half : -half])) - median(sample(curve.height[-half:]))


def _how_far(curve: SeriesCurve) -> str:
    """Words such as "from 5 to 2", of values that a reader can find in the log, or "" if none show a fall."""
    first, end = curve.quoted(0), curve.quoted_since(1)
    if curve.height[0] - curve.height[-1] > (0 if len(curve) < LEAST_READINGS else _CLEAR_OF_NOISE * curve.noise):
        return f"from {first} to {curve.quoted(-1)}"
    # A single first batch may be a hard one, so the fall must dwarf the noise.
    beyond_noise = max(1 + _LEVELLED_OFF, math.exp(SIGNIFICANT * curve.noise))
    if curve.ratio(first.value, end.value) > beyond_noise:
        return f"from {first} to {end}"
    if curve.ratio(curve.early_median, curve.late_median) > 1 and curve.ratio(end.value, first.value) < beyond_noise:
        early, late = apart(curve.early_median, curve.late_median)
        return f"from about {early} in its first quarter to about {late} in its last"
    return ""


def _what_is_left(run: Run) -> str:
    """A clause on how far an unfinished run has got, or "" if its length is not known."""
    if (length := run.length) is None or length.reached >= length.total:
        return ""
    reached = f"; it is at {length.unit} {step_label(length.reached)} of {step_label(length.total)}"
    seconds = None if run.ends_with(EventKind.INTERRUPT) else _seconds_left(run)
    return f"{reached}, with about {duration(seconds)} left at its recent pace" if seconds else reached


def _seconds_left(run: Run) -> float | None:
    """The time to the end of the run, at the pace of the latest readings."""
    loss = run.loss
    length = run.length
    if loss is None or loss.time is None or length is None or len(loss) < 2:
        return None
    progress = loss.axis if loss.unit == length.unit else loss.epoch
    if progress is None:
        return None
    moves = np.flatnonzero(np.diff(progress) > 0)[-_RECENT:] + 1
    if len(moves) < 2:
        return None
    pace, latest = (np.ptp(loss.time[part]) / np.ptp(progress[part]) for part in (moves, moves[-_LATEST:]))
    is_steady = (np.diff(loss.time[moves]) >= 0).all() and pace / _STEADY < latest < pace * _STEADY
    return float(pace) * (length.total - length.reached) if is_steady else None
