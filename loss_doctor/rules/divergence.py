from __future__ import annotations

import math
from collections.abc import Iterator

from loss_doctor.rules.base import Case, Limits, Rule, Setting, Symptom
from loss_doctor.stats.rises import Rise
from loss_doctor.wording import number

_MANUAL = """
The loss left its best level, lost much of what it had learned, and did not return. The end of the run is
compared with its best level so far, which cannot follow the loss upwards as a moving window would.

A loss that climbs early and then falls well is warming up, and a climb after the schedule restarts is expected.
GAN and RL losses wander by nature, so they must explode to count.
"""
_LEAST_READINGS = 3
_EXPLOSION = 100.0
# Near zero, a loss can multiply and have lost next to nothing.
_LEAST_LINEAR_SHARE = 0.05
_WELL_LEARNED = 0.25  # a fall of this share of the starting loss
_WORSE_THAN_UNTRAINED = 3.0
# To stop a job, the loss must have multiplied by this or lost this share, and for this much of the run.
_LIVE_RATIO, _LIVE_SHARE, _LIVE_SHARE_OF_RUN = 2.5, 0.45, 0.02
_WARM_UP_GROWTH = 3.0


def _check(case: Case, limits: Limits) -> Iterator[Symptom]:
    rise = case.rise
    if rise is None or not _is_lost(case, rise, limits):
        return
    at = case.finite.moment(rise.onset)
    if case.is_warm_restart(at.row) and rise.end < rise.start:
        return
    warming_up = rise.recovering and rise.end < _EXPLOSION * rise.start and _rose_with_the_warm_up(case, rise, limits)
    sure = _beyond_hope(case, rise, limits) if case.live else not warming_up
    peak = f", peaked at {number(rise.peak)}" if rise.peak > 2 * rise.end > 0 else ""
    yield Symptom(
        "error" if sure else "warning",
        f"Loss {'blew up' if rise.abrupt else 'began to climb'} at {at}: it left {number(rise.before)}{peak} and "
        f"{'is now' if case.live else 'ended'} at {number(rise.end)}",
        at,
        case.loss.name,
        lasting=True,
        details=(f"It began at {number(rise.start)}, and its best level was {number(rise.best)}.",),
        level=rise.end,
        tags=frozenset(
            {"abrupt" if rise.abrupt else "gradual"}
            | ({"back at start"} if 0.8 < rise.end / (rise.start or 1) < 1.25 else set())
        ),
    )


def _is_lost(case: Case, rise: Rise, limits: Limits) -> bool:
    lost, learned = rise.end - rise.best, max(rise.start - rise.best, 0)
    scale = max(abs(rise.start), abs(rise.best))
    if rise.length < _LEAST_READINGS and (rise.length < 2 or lost < 10 * scale):
        return False
    if case.is_game or not scale:
        opening = abs(case.finite.value[: max(rise.onset, len(case.finite) // 10)]).max()
        return bool(opening > 0 and rise.end > _EXPLOSION * max(opening, 1 if case.is_reinforcement else 0))
    if rise.best <= 0:
        return lost >= limits["lost-share"] * learned and lost >= limits["least-rise"] * scale
    # With little learned to compare with, as in a resumed run, the rise must be large by itself.
    least = limits["least-rise"] * (1 if learned > _WELL_LEARNED * rise.start else 2.5)
    share = lost / learned if learned else math.inf
    if share >= _LEAST_LINEAR_SHARE and learned and rise.end > 3 * rise.best:
        share = max(share, math.log(rise.end / rise.best) / math.log(rise.start / rise.best) * 0.75)
    return share >= limits["lost-share"] and lost >= least * rise.best


def _beyond_hope(case: Case, rise: Rise, limits: Limits) -> bool:
    """A spike looks like a divergence until it turns, and a jump in the data is no reason to stop a job."""
    if rise.length < limits["live-readings"]:
        return False
    if rise.end > _EXPLOSION * abs(rise.start):
        return True
    if _rose_with_the_warm_up(case, rise, limits):
        return False
    if rise.end > _WORSE_THAN_UNTRAINED * abs(rise.start) and rise.end > 10 * abs(rise.best):
        return True
    learned = rise.start - rise.best
    heavy = rise.end > _LIVE_RATIO * rise.best or (
        learned > _WELL_LEARNED * rise.start and rise.end - rise.best > _LIVE_SHARE * learned
    )
    return (
        heavy
        and not rise.recovering
        and rise.length >= max(1.5 * limits["live-readings"], _LIVE_SHARE_OF_RUN * len(case.finite))
    )


def _rose_with_the_warm_up(case: Case, rise: Rise, limits: Limits) -> bool:
    """Some losses climb all through the warm-up, and take long to come back down."""
    if rise.abrupt or rise.onset > limits["live-readings"]:
        return False
    then, since = case.rate_around(case.finite.moment(rise.onset).row, 1, len(case.loss))
    return bool(len(then) and len(since) and since.max() > _WARM_UP_GROWTH * then[0])


RULE = Rule(
    "divergence",
    "The loss left its best level, lost much of its progress and did not return",
    _MANUAL,
    _check,
    {
        "lost-share": Setting(0.35, "Share of the fall from start to best that was lost. Less is a level shift."),
        "least-rise": Setting(0.2, "Least rise over the best level, so that a run which learned little can wobble."),
        "live-readings": Setting(30, "Readings away from the best level needed to fail a run that is still going."),
    },
    on_rolled_back=True,
)
