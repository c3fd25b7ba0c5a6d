from __future__ import annotations

import math
from collections.abc import Iterator

from loss_doctor.rules.base import Case, Limits, Rule, Setting, Symptom
from loss_doctor.stats.rises import Rise
from loss_doctor.wording import counted, number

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
_SAME_AS_A_FRESH_MODEL = 3.0
_LIVE_SHARE_OF_RUN = 0.02


def _check(case: Case, limits: Limits) -> Iterator[Symptom]:
    rise = case.rise
    if rise is None or not _is_lost(case, rise, limits):
        return
    at = case.finite.moment(rise.onset)
    if case.is_warm_restart(at.row) and rise.end < rise.start:
        return
    sure = not case.live or _beyond_hope(case, rise, limits)
    peak = f", peaked at {number(rise.peak)}" if rise.peak > 2 * rise.end > 0 else ""
    yield Symptom(
        "error" if sure else "warning",
        f"Loss {'blew up' if rise.abrupt else 'began to climb'} at {at}: it left {number(rise.before)}{peak} and "
        f"{'is now' if case.live else 'ended'} at {number(rise.end)}",
        at,
        case.loss.name,
        lasting=True,
        details=(f"start {number(rise.start)}, best {number(rise.best)}, end {number(rise.end)}, after {counted(rise.length, 'reading')} away",),
        level=rise.end,
        tags=frozenset({"abrupt" if rise.abrupt else "gradual"} | ({"back at start"} if 0.8 < rise.end / (rise.start or 1) < 1.25 else set())),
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
    least = limits["least-rise"] * (1 if learned > 0.25 * rise.start else 2.5)
    share = lost / learned if learned else math.inf
    if share >= _LEAST_LINEAR_SHARE and learned and rise.end > 3 * rise.best:
        share = max(share, math.log(rise.end / rise.best) / math.log(rise.start / rise.best) * 0.75)
    return share >= limits["lost-share"] and lost >= least * rise.best


def _beyond_hope(case: Case, rise: Rise, limits: Limits) -> bool:
    """A spike looks like a divergence until it turns."""
    if rise.length < limits["live-readings"]:
        return False
    if rise.onset <= 0.05 * len(case.finite) + limits["live-readings"] and rise.end < _EXPLOSION * abs(rise.start):
        # Some losses climb all through the warm-up and take long to come back down.
        earlier, later = case.rate_around(case.finite.moment(rise.onset).row, 1, 1 << 30)
        if len(earlier) and len(later) and later.max() > _EXPLOSION * earlier[0] > -1 and later[-1] > 0.5 * later.max():
            return False
    if rise.end > _SAME_AS_A_FRESH_MODEL * abs(rise.start) and rise.end > 10 * abs(rise.best):
        return True
    return not rise.recovering and rise.length >= max(1.5 * limits["live-readings"], _LIVE_SHARE_OF_RUN * len(case.finite))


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
