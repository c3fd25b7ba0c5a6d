from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import about, number, times
from loss_doctor.measure import LEAST_READINGS, Measurements
from loss_doctor.measure.curve import BEYOND_ANY_VALUE, FAR_FROM_BEST, Rise
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.results import RuleTraits
from loss_doctor.model.series import Role
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Symptom, Tag, Thresholds, judged_losses
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SHORT_WINDOW, median, trailing

_MANUAL = """
The training or evaluation loss left its best level, lost much of what it had learned, and did not return. The end of
the run is compared with its best level so far, which cannot follow the loss upwards as a moving window would.

A loss that learned little, or ends above its start, must have risen by half. One that fell by orders of magnitude
diverges too if it multiplies again and undoes much of what was learned after the first steps. A loss that runs a
million times its size below 0 has diverged as well.

The last evaluation scores the final weights, so a tenfold leap in it counts though it is one reading. That is a
warning if it has often leapt so and come back. The first reading is the baseline if the loss keeps falling back to it,
and is otherwise 30 times as high.
"""
_LEAST_READINGS = 3  # away from the best level; fewer may be a spike
_EXPLOSION = 100.0  # times the start: no hard batch does this
_MULTIPLIED = 2.5  # no change of data or of schedule multiplies a loss by this
_ORDERS = 30.0  # a loss near zero drifts by a smaller ratio
_WORTH_QUOTING = 2.0  # times the final level, for a peak to be quoted
_NEAR_BASELINE = 2.0  # times the first reading, either way, for a later one to be back at it
_LEAP = 10.0  # times the usual late evaluation
_MUCH_OF_ITS_START = 0.25  # near zero, an evaluation can leap and still be good
_LATELY = 20  # readings before an onset
_OFTEN = 0.1  # of the later readings must be back at the first, for that to be no fluke
_LOOKED_BACK = 10.0  # times its first value: where a loss that ran away below 0 began to


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    for curve in judged_losses(measurements, _LEAST_READINGS + 1):
        result = _runaway_below_zero(curve) or _divergence(curve, thresholds, _ends_in_nan(measurements, curve))
        if isinstance(result, NoFinding):
            result = _far_above_its_baseline(curve) or result
        if curve.is_held_out and not (isinstance(result, Symptom) and result.certainty is Certainty.SURE):
            result = _leap_in_last_evaluations(curve) or result
        yield result
        if isinstance(result, Symptom) and result.certainty is Certainty.SURE:
            return  # the evaluation would only say it again


def _ends_in_nan(measurements: Measurements, curve: SeriesCurve) -> bool:
    logged = measurements.run.loss if curve is measurements.loss else measurements.run.first(Role.EVAL_LOSS)
    return logged is not None and not math.isfinite(logged.value[-1])


def _divergence(curve: SeriesCurve, thresholds: Thresholds, ends_in_nan: bool) -> Symptom | NoFinding:
    if (rise := curve.rise) is None:
        return NoFinding(f"{curve.name} ends within noise of its best level")
    if not _has_lost_much(curve, rise, thresholds):
        return NoFinding(f"{curve.name} ends at {times(rise.change.ratio)} its best level, which loses too little")
    is_back = curve.values[-1] <= rise.before and curve.values[-1] != 0  # Trainer logs NaN as 0
    if is_back and rise.length <= SHORT_WINDOW and rise.change.ratio < _EXPLOSION:
        return NoFinding(f"{curve.name} is back at its level, after a few high readings")
    rise = _since_it_was_last_back(curve, rise)
    at = curve.moment(rise.onset)
    growth = curve.ratio(rise.end, curve.start)
    has_lasted = rise.length >= min(_LEAST_READINGS, len(curve) // 2)
    certainty = rise.change.exceeds() if has_lasted else Certainty.POSSIBLE
    is_worse = rise.onset > 1 and min(rise.end, curve.values[-1]) > curve.values[0]
    worse = f"It ends worse than at {curve.moment(0)}, when it was {number(curve.values[0])}."
    tags = {Tag.ABRUPT if rise.abrupt else Tag.GRADUAL}
    if growth > _EXPLOSION:
        tags.add(Tag.EXPLODED)
        certainty = Certainty.SURE
    return Symptom(
        Size.RUINOUS,
        _describe(curve, rise, ends_in_nan),
        at,
        curve.name,
        certainty=certainty,
        curve=curve,
        readings=rise.length,
        lasting=True,
        details=(worse,) if is_worse else (),
        level=rise.end,
        tags=frozenset(tags),
    )


def _since_it_was_last_back(curve: SeriesCurve, rise: Rise) -> Rise:
    """Moves an explosion past any reading that is back at the best level. A fit of so few readings can miss that."""
    if len(curve) >= LEAST_READINGS or curve.ratio(rise.end, rise.best) < _EXPLOSION:
        return rise
    back = np.flatnonzero(curve.values[rise.onset : -1] <= rise.best + FAR_FROM_BEST * abs(rise.best))
    if not len(back):
        return rise
    skipped = int(back[-1]) + 1
    if curve.ratio(float(curve.values[rise.onset : rise.onset + skipped].max()), rise.best) > _LEAP:
        return rise  # that was no mere bump
    return rise._replace(onset=rise.onset + skipped, length=max(1, rise.length - skipped))


def _describe(curve: SeriesCurve, rise: Rise, ends_in_nan: bool) -> str:
    since = curve.values[rise.onset :]
    before, end = curve.quoted_rise(rise)
    # The reading at the onset must show the leap, and those after it must not take it back.
    landed = min(float(since[:2].max()), median(since[:SHORT_WINDOW]), end.value)
    has_leapt = (
        curve.ratio(landed, before.value) > _MULTIPLIED and curve.ratio(since[0], before.value) > 1 + FAR_FROM_BEST
    )
    # In a noisy loss, a reading no higher than others just before it dates nothing.
    lately = curve.lead_up(rise.onset, _LATELY)
    has_leapt = has_leapt and since[0] > lately.max()
    peak = float(since.max())
    reached = f"{end} {'while it was finite' if ends_in_nan else 'in the end'}"
    if curve.ratio(peak, end.value) > _WORTH_QUOTING:
        reached = f"a peak of {number(peak)}{'' if ends_in_nan else f', and ended at {end}'}"
    how = f"blew up at {curve.moment(rise.onset)}: it went from {before}"
    if not has_leapt:
        how = f"rose {curve.describe_leaving(before.value, end.value, rise.onset)}"
    return f"{curve.label} {how} to {reached}"


def _far_above_its_baseline(curve: SeriesCurve) -> Symptom | None:
    """Finds a loss that is mostly far above its first reading, and falls back to it now and then.

    That makes the first reading a baseline, though it is only one.
    """
    first, late = curve.values[0], curve.values[len(curve) // 2 :]
    if not (first > 0 and curve.late_median > _ORDERS * first):
        return None
    times_back = np.count_nonzero((late < _NEAR_BASELINE * first) & (late > first / _NEAR_BASELINE))
    if times_back < max(_LEAST_READINGS, _OFTEN * len(late)):
        return None
    is_high = curve.values > _ORDERS * first
    at = curve.moment(int(is_high.argmax()))
    message = (
        f"{curve.label} blew up at {at}: it began at {number(first)}, and {is_high.sum():,} of its {len(curve):,} "
        f"readings are over {_ORDERS:.0f} times that"
    )
    return Symptom(Size.RUINOUS, message, at, curve.name, curve=curve, readings=int(is_high.sum()), lasting=True)


def _has_lost_much(curve: SeriesCurve, rise: Rise, thresholds: Thresholds) -> bool:
    least_rise = thresholds["least-rise"]
    lost_share = thresholds["lost-share"]
    grown = rise.change.ratio - 1
    if grown < least_rise:
        return False
    if curve.lost_share(rise) >= lost_share:
        # With little learned to compare with, as in a resumed run, the rise must be large by itself.
        return curve.ratio(curve.start, rise.best) - 1 >= least_rise or grown >= 2 * least_rise
    # The first readings can dwarf all that is learned later.
    if grown >= _MULTIPLIED - 1 and curve.lost_share(rise, since=max(curve.opening_index, 1)) >= lost_share:
        return True
    # A loss that fell by orders of magnitude can lose most of them and still be far below its start.
    lost_orders, won_orders = math.log(rise.change.ratio), math.log(max(curve.ratio(curve.start, rise.best), 1))
    return lost_orders >= max(lost_share * won_orders, math.log(_ORDERS))


def _leap_in_last_evaluations(curve: SeriesCurve) -> Symptom | None:
    """Finds a leap at the very end. One reading is enough: it is no hard batch, and it scores the final weights."""
    late = curve.values[len(curve) // 2 :]
    usual = median(late)
    count = trailing(late > _LEAP * usual)
    if not count or usual <= 0 or late[-1] < _MUCH_OF_ITS_START * curve.values[0]:
        return None
    at = curve.moment(len(curve) - trailing(late > _MULTIPLIED * usual))
    message = f"{curve.label} blew up at {at}: it went from {about(usual)} to {number(late[-1])}"
    has_come_back_before = np.count_nonzero(late[:-count] > _LEAP * usual) >= _LEAST_READINGS
    return Symptom(
        Size.RUINOUS,
        message,
        at,
        curve.name,
        certainty=Certainty.LIKELY if has_come_back_before else Certainty.SURE,
        curve=curve,
        readings=count,
        lasting=True,
        tags=frozenset({Tag.ABRUPT}),
    )


def _runaway_below_zero(curve: SeriesCurve) -> Symptom | None:
    """Finds a loss that exploded downwards, as one with no floor can, such as an energy."""
    first = float(curve.values[0])
    lowest = float(curve.values.min())
    scale = max(abs(first), 1)
    if lowest > -BEYOND_ANY_VALUE * scale:
        return None
    is_far = np.abs(curve.values) > _LOOKED_BACK * scale
    if trailing(is_far) < _LEAST_READINGS:
        return None
    # One reading near 0 is no recovery, so long as the loss stays below it.
    since = len(curve) - trailing(is_far | (curve.values < 0))
    onset = since + int(is_far[since:].argmax())
    at, count = curve.moment(onset), len(curve) - onset
    tags = frozenset({Tag.GRADUAL, Tag.NEGATIVE, Tag.EXPLODED})
    way = f"it was {number(first)} at {curve.moment(0)} and {curve.quoted(onset)} at {at}, and reached {number(lowest)}"
    message = f"{curve.label} ran away below 0: {way}"
    return Symptom(Size.RUINOUS, message, at, curve.name, curve=curve, readings=count, lasting=True, tags=tags)


RULE = Rule(
    "divergence",
    "A loss left its best level, lost much of its progress and did not return",
    _MANUAL,
    _check,
    {
        "lost-share": Setting(0.5, "Share of the fall from start to best that was lost. Less is a level shift."),
        "least-rise": Setting(0.25, "Least rise over the best level. Twice that, if the run had learned less."),
        "live-readings": Setting(30, "Readings away from the best level needed to fail a run that is still going."),
    },
    on_rolled_back=True,
    traits=RuleTraits(lasting_rise=True, vital_for="loss"),
)
