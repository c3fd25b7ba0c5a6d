from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import about, number, times
from loss_doctor.measure import LEAST_READINGS, Measurements
from loss_doctor.measure.curve import FAR_FROM_BEST, ROUNDING, Curve, Rise
from loss_doctor.measure.peaks import setback
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import RuleTraits
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Symptom, Tag, Thresholds, main_loss
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import LARGEST, SIGNIFICANT, median, rolling_median, sample

_MANUAL = """
The loss stepped or crept up by more than its noise allows, and stayed there, but kept most of its progress.
Each separate step is reported. A rise at the very end is not, since many recipes change their augmentation there,
unless the loss doubled. A step counts too if the loss then falls again, but never to where it was.

An evaluation loss is judged here if the training loss rose with it. If it rose alone, that is `overfitting`.
"""
# A moving average drifts this many times as far as it moves from one reading to the next.
_DRIFT_SIGMAS = 15.0
_LEAST_READINGS = 5  # to hold two levels
_AT_ONCE = 3  # readings in which a step, unlike a climb, comes half of its way
_LEAST_LENGTH = 3  # readings at the higher level; fewer may be a spike
_LEAP_SIGMAS = 7.0  # from one reading to the next, which no drift does
# Near zero, a loss drifts by a large ratio that is a tiny part of what was learned.
_LEAST_SHARE_OF_PROGRESS = 0.01
_WINDOWS_IN_A_RUN = (40, 10)  # the narrow window is true to a falling curve, and the wide one to a noisy curve
_SHOWN_SHARE = 1 / 3  # of the fitted rise, on a log scale, that the medians around it must show
_SHOWN_ERRORS = 1.5  # and standard errors; few, since the fit has already weighed all the readings
_UNLIKE = 1.5  # the ratio of two readings whose median is like neither
_HUMP = 1.25  # times the level that a climb ends at; one that went higher on the way says so
_TOLD_AS_A_RATIO = 2.0  # a rise of hundreds of percent is hard to read
_PLAINLY_WORSE = 1.01  # times the start; less hardly shows in the digits that are quoted
# The less sure a rise is, the larger it must be to be worth a word.
_LEAST_IF_UNSURE = {Certainty.LIKELY: 0.15, Certainty.POSSIBLE: 0.25}


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    curve = main_loss(measurements, _LEAST_READINGS)
    if curve.rise is None:
        yield NoFinding(f"{curve.name} ends within noise of its best level")
    shifts = [_shift(curve, rise, thresholds) for rise in _steps(curve)]
    if not any(isinstance(shift, Symptom) for shift in shifts) and (step := setback(curve)):
        shifts = [_shift(curve, step, thresholds)]
    yield from shifts
    evaluation = measurements.evaluation
    is_reported = any(isinstance(shift, Symptom) and shift.certainty >= Certainty.LIKELY for shift in shifts)
    if not is_reported and evaluation and evaluation.rise and measurements.training_rose_with(evaluation):
        yield _shift(evaluation, evaluation.rise, thresholds)


def _shift(curve: SeriesCurve, rise: Rise, thresholds: Thresholds) -> Symptom | NoFinding:
    """Judges whether a rise is large enough, and lasts long enough, to report."""
    low = rise.before if rise.abrupt else rise.best
    risen = curve.values[rise.onset : rise.onset + rise.length]
    high = max(rise.end, median(sample(risen)))
    at = curve.moment(rise.onset)
    growth = curve.ratio(high, low) - 1
    certainty = rise.change.exceeds()
    has_leapt = curve.height[rise.onset] - curve.height[rise.onset - 1] > _LEAP_SIGMAS * curve.noise
    drift = curve.noise * (_DRIFT_SIGMAS if curve.is_smoothed and not has_leapt else 1)
    least_growth = max(thresholds["least-rise"], drift, _LEAST_IF_UNSURE.get(certainty, 0))
    lasts = len(curve) - rise.onset >= max(_LEAST_LENGTH, thresholds["least-share-of-run"] * len(curve))
    matters = curve.lost_share(rise, since=curve.opening_index) >= _LEAST_SHARE_OF_PROGRESS
    doubled = growth > max(1, thresholds["least-rise"]) and rise.abrupt
    if len(curve) - rise.onset < _LEAST_LENGTH:  # so few show no level, where the loss has often been as high
        doubled = doubled and int(np.sum(curve.values[len(curve) // 2 : rise.onset] >= high)) < _LEAST_LENGTH
    if not (doubled or (growth >= least_growth and lasts and matters)):
        if matters and certainty is Certainty.SURE and rise.change.ratio - 1 >= FAR_FROM_BEST:
            end = curve.quoted_since(rise.onset)
            message = f"{curve.label} ended at {end}, well above its best level of {about(rise.best)}"
            return Symptom(
                Size.NOTABLE, message, at, curve.name, certainty=Certainty.POSSIBLE, curve=curve, readings=rise.length
            )
        return NoFinding(f"{curve.name} rose by {growth:.1%} from {at}, which is too little or too brief")
    has_stepped = curve.ratio(median(risen[:_AT_ONCE]), low) - 1 >= growth / 2
    is_a_step = rise.abrupt and has_stepped
    if (windows := _windows_that_show_it(curve, rise.onset, risen, growth, is_a_step)) is None:
        return NoFinding(f"the fit of {curve.name} rises from {at}, but the medians of its readings do not")
    before, after = (median(sample(window)) for window in windows)
    if after - before <= ROUNDING * curve.resolution:
        return NoFinding(f"{curve.name} rose from {at} by no more than its last digit")
    if curve.quoted_since(rise.onset).value < (before + after) / 2 and growth < curve.noise:
        return NoFinding(f"{curve.name} rose from {at} by less than its noise, and ends near where it had been")
    # A step that is smaller than the noise has no one reading at which it came.
    shows_at_once = is_a_step and growth > curve.noise and _crosses_at(curve, rise.onset, (before + after) / 2)
    how = f"stepped up {'at' if shows_at_once else 'around'} {at}," if is_a_step else "climbed"
    levels = _describe_levels(curve, rise.onset, rise.onset + len(risen) - 1, windows, is_a_step)
    ratio = curve.ratio(after, before)
    has_a_ratio = (
        curve.has_scale and before and after < LARGEST and not any(_has_no_level(curve, window) for window in windows)
    )
    share = f" ({times(ratio) if ratio >= _TOLD_AS_A_RATIO else f'+{ratio - 1:.0%}'})" if has_a_ratio else ""
    top = float(rolling_median(sample(risen), _AT_ONCE).max(initial=after))
    is_hump = not is_a_step and curve.ratio(top, after) > max(_HUMP, math.exp(SIGNIFICANT * curve.noise))
    by_way_of = f", by way of {about(top)}" if is_hump else ""
    outcome = _outcome(curve, rise, before, after)
    return Symptom(
        Size.NOTABLE,
        f"{curve.label} {how} {levels}{share}{by_way_of}{outcome}",
        at,
        curve.name,
        certainty=certainty,
        curve=curve,
        readings=rise.length,
        tags=frozenset({Tag.ABRUPT if is_a_step else Tag.GRADUAL}),
    )


def _describe_levels(curve: SeriesCurve, onset: int, last: int, windows: tuple[Floats, Floats], is_a_step: bool) -> str:
    """Gives each level with the readings that it is the median of. A reader who takes others finds another."""

    def level(window: Floats, where: str, of_one: str) -> str:
        if len(window) == 1:
            return f"{number(window[0])}{of_one}"
        if _has_no_level(curve, window):
            return f"{number(window[0])} and {number(window[1])} in the 2 readings {where}"
        return f"{about(median(sample(window)))} over the {len(window):,} readings {where}"

    if is_a_step:
        return f"from {level(windows[0], 'before', '')} to {level(windows[1], 'from there', '')}"
    ends = curve.moment(onset - 1), curve.moment(last)
    earlier, later = (level(window, f"up to {end}", f" at {end}") for window, end in zip(windows, ends, strict=True))
    return f"from {earlier} to {later}"


def _has_no_level(curve: SeriesCurve, window: Floats) -> bool:
    return len(window) == 2 and curve.ratio(window.max(), window.min()) > _UNLIKE


def _windows_that_show_it(
    curve: SeriesCurve, onset: int, risen: Floats, growth: float, is_a_step: bool
) -> tuple[Floats, Floats] | None:
    """The readings before a rise and at its top, or None if their medians do not show it.

    The fit is of logarithms, so a few readings near 0 can pull it far below the level that a reader sees.
    """
    # Among noisy readings, a narrow window can hold a chance dip.
    for parts in _WINDOWS_IN_A_RUN if math.log1p(max(growth, 0)) > SIGNIFICANT * curve.noise else _WINDOWS_IN_A_RUN[1:]:
        width = min(max(_AT_ONCE, len(curve) // parts), len(risen))
        windows = curve.lead_up(onset, width), risen[:width] if is_a_step else risen[-width:]
        before, after = (median(sample(window)) for window in windows)
        error = curve.noise * math.sqrt(math.pi / width)  # of the difference of two medians
        if curve.ratio(after, before) > max((1 + growth) ** _SHOWN_SHARE, math.exp(_SHOWN_ERRORS * error)):
            return windows
    return None


def _crosses_at(curve: SeriesCurve, onset: int, halfway: float) -> bool:
    return bool(curve.lead_up(onset, _AT_ONCE).max() < halfway < curve.values[onset])


def _outcome(curve: SeriesCurve, rise: Rise, level_before: float, level_after: float) -> str:
    end = curve.quoted_since(rise.onset)
    if curve.ratio(min(curve.late_median, end.value), max(curve.start, curve.values[0])) > _PLAINLY_WORSE:
        return ", and ended worse than it began"
    halfway = (level_before + level_after) / 2
    if end.value < halfway:
        return f", and ended at {end}"
    has_stayed = len(curve) - rise.onset >= _LEAST_LENGTH and (curve.values[rise.onset :] > halfway).all()
    return ", and stayed higher" if has_stayed else ""


def _steps(curve: SeriesCurve) -> Iterator[Rise]:
    """The late rise, with each separate step before it and in it."""
    rise = curve.rise
    if rise and (earlier := _step_in(Curve(curve.values[: rise.onset]))):
        yield earlier
        rise = rise._replace(best=rise.before)
    while rise and (further := _step_in(Curve(curve.values[rise.onset :]))):
        yield rise._replace(end=further.before, length=further.onset)
        rise = further._replace(onset=rise.onset + further.onset)
    if rise:
        yield rise


def _step_in(part: Curve) -> Rise | None:
    """Returns the rise in this part of a curve, if it is an abrupt and sure step with enough readings around it."""
    rise = part.rise if len(part) >= 2 * LEAST_READINGS else None
    if rise and rise.abrupt and min(rise.onset, rise.length) >= LEAST_READINGS:
        return rise if rise.change.exceeds() is Certainty.SURE else None
    return None


RULE = Rule(
    "level-shift",
    "The loss stepped or crept up, clearly but not by much, and stayed",
    _MANUAL,
    _check,
    {
        "least-rise": Setting(
            0.015, "Least rise over the best level. Healthy runs ripple a little as their data changes."
        ),
        "least-share-of-run": Setting(0.04, "How much of the run the higher level must last."),
    },
    traits=RuleTraits(lasting_rise=True),
)
