from __future__ import annotations

import math
from collections.abc import Iterator

from loss_doctor.display.wording import number
from loss_doctor.rules.base import History, Rule, Setting, Symptom, Thresholds
from loss_doctor.stats.rises import Rise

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


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    rise = history.rise
    if rise is None or not _is_lost(history, rise, thresholds):
        return
    at = history.finite.moment(rise.onset)
    if history.is_warm_restart(at.row) and rise.end < rise.start:
        return
    warming_up = (
        rise.recovering and rise.end < _EXPLOSION * rise.start and _rose_with_the_warm_up(history, rise, thresholds)
    )
    sure = _beyond_hope(history, rise, thresholds) if history.live else not warming_up
    peak = f", peaked at {number(rise.peak)}" if rise.peak > 2 * rise.end > 0 else ""
    yield Symptom(
        "error" if sure else "warning",
        f"Loss {'blew up' if rise.abrupt else 'began to climb'} at {at}: it left {number(rise.before)}{peak} and "
        f"{'is now' if history.live else 'ended'} at {number(rise.end)}",
        at,
        history.loss.name,
        lasting=True,
        details=(f"It began at {number(rise.start)}, and its best level was {number(rise.best)}.",),
        level=rise.end,
        tags=frozenset(
            {"abrupt" if rise.abrupt else "gradual"}
            | ({"back at start"} if 0.8 < rise.end / (rise.start or 1) < 1.25 else set())
        ),
    )


def _is_lost(history: History, rise: Rise, thresholds: Thresholds) -> bool:
    lost, learned = rise.end - rise.best, max(rise.start - rise.best, 0)
    scale = max(abs(rise.start), abs(rise.best))
    if rise.length < _LEAST_READINGS and (rise.length < 2 or lost < 10 * scale):
        return False
    if history.run.kind.is_nonstationary or not scale:
        opening = abs(history.finite.value[: max(rise.onset, len(history.finite) // 10)]).max()
        return bool(opening > 0 and rise.end > _EXPLOSION * max(opening, 1 if history.is_reinforcement else 0))
    if rise.best <= 0:
        return lost >= thresholds["lost-share"] * learned and lost >= thresholds["least-rise"] * scale
    # With little learned to compare with, as in a resumed run, the rise must be large by itself.
    least = thresholds["least-rise"] * (1 if learned > _WELL_LEARNED * rise.start else 2.5)
    share = lost / learned if learned else math.inf
    if share >= _LEAST_LINEAR_SHARE and learned and rise.end > 3 * rise.best:
        share = max(share, math.log(rise.end / rise.best) / math.log(rise.start / rise.best) * 0.75)
    return share >= thresholds["lost-share"] and lost >= least * rise.best


def _beyond_hope(history: History, rise: Rise, thresholds: Thresholds) -> bool:
    """A spike looks like a divergence until it turns, and a jump in the data is no reason to stop a job."""
    if rise.length < thresholds["live-readings"]:
        return False
    if rise.end > _EXPLOSION * abs(rise.start):
        return True
    if _rose_with_the_warm_up(history, rise, thresholds):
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
        and rise.length >= max(1.5 * thresholds["live-readings"], _LIVE_SHARE_OF_RUN * len(history.finite))
    )


def _rose_with_the_warm_up(history: History, rise: Rise, thresholds: Thresholds) -> bool:
    """Some losses climb all through the warm-up, and take long to come back down."""
    if rise.abrupt or rise.onset > thresholds["live-readings"]:
        return False
    then, since = history.rate_around(history.finite.moment(rise.onset).row, 1, len(history.loss))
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
