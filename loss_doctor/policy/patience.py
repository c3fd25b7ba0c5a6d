"""How long trouble must last before it fails a run that is still going. Stopping a good job costs more than waiting."""

from __future__ import annotations

import numpy as np

from loss_doctor.measure.collapse import collapse_of
from loss_doctor.measure.curve import BEYOND_ANY_VALUE
from loss_doctor.measure.schedule import lrs_around
from loss_doctor.policy.base import Case
from loss_doctor.rules.base import Tag
from loss_doctor.stats.robust import median

_LONG_RUN = 200  # readings, by which any warm-up has let some learning through
_RL_PATIENCE = 4  # times the usual: groups whose answers all score alike come in streaks
_FAR_ABOVE_START, _FAR_ABOVE_BEST = 2.5, 10.0  # times the start and the best level: much worse than untrained
_WARM_UP_GROWTH = 2.5  # times the learning rate at the onset; only a warm-up lifts it so far
_RECOVERING = 0.95  # of the excess is left from one third of a rise to the next
# A milder rise stops a job only after this many times `live-readings`, and this share of the run.
_MORE_PATIENCE, _SHARE_OF_RUN = 1.5, 0.02
_REWARD_READINGS, _SHARE_OF_RUN_DOWN = 50, 0.3  # policies often dip and come back
_NOTHING_LEFT = 0.1  # of the best reward; an agent that ends lower has lost even what it came with
_SECONDS_TO_RELAUNCH = 3  # a launcher that restarts its workers says so at once
_FILLING_READINGS = 50  # of memory: a start-up climb looks like a leak until it ends


def is_live(case: Case) -> bool:
    return case.run.live is not None


def is_recent(case: Case) -> bool:
    return is_live(case) and case.symptom.readings < case.thresholds["live-readings"]


def zeros_are_recent(case: Case) -> bool:
    patience = _RL_PATIENCE if case.measurements.is_reinforcement else 1
    return is_live(case) and case.symptom.readings < patience * case.thresholds["live-readings"]


def skips_are_recent(case: Case) -> bool:
    return is_live(case) and case.symptom.readings < case.thresholds["live-skips"]


def is_of_a_live_evaluation(case: Case) -> bool:
    curve = case.symptom.curve
    return is_live(case) and curve is not None and curve is not case.measurements.loss


def may_yet_learn(case: Case) -> bool:
    return is_live(case) and Tag.NO_UPDATES not in case.symptom.tags


def may_yet_be_updated(case: Case) -> bool:
    return is_live(case) and case.symptom.readings < _LONG_RUN


def may_be_filling(case: Case) -> bool:
    return is_live(case) and case.symptom.readings < _FILLING_READINGS


def critic_may_lead_its_reward(case: Case) -> bool:
    """Whether an RL loss may be a value loss, which grows with expected returns long before the reward follows."""
    curve = case.symptom.curve
    if curve is None or not case.measurements.is_reinforcement or (case.measurements.reward and not is_live(case)):
        return False
    return abs(curve.end) < BEYOND_ANY_VALUE * max(abs(curve.start), 1)


def loss_may_come_back(case: Case) -> bool:
    """Whether a live run's rise is too recent to judge, or is recovering.

    A spike looks like a divergence until it turns, and a jump in the data is no reason to stop a job.
    """
    curve = case.symptom.curve
    if not is_live(case) or curve is None or (rise := curve.rise) is None or Tag.EXPLODED in case.symptom.tags:
        return False
    if curve.ratio(rise.end, curve.start) > _FAR_ABOVE_START and rise.change.ratio > _FAR_ABOVE_BEST:
        return False
    if rise.length < max(_MORE_PATIENCE * case.thresholds["live-readings"], _SHARE_OF_RUN * len(curve)):
        return True
    # Any jump falls back a little at first. A recovery goes on after that.
    _, earlier, lately = (median(part) - rise.best for part in np.array_split(curve.values[rise.onset :], 3))
    return lately < _RECOVERING * earlier


def is_warming_up(case: Case) -> bool:
    """Whether a live run's loss climbs along with the warm-up of the learning rate, as some losses do."""
    earlier, later = lrs_around(case.run, case.symptom.row)
    if not is_live(case) or Tag.EXPLODED in case.symptom.tags or not len(earlier) or len(later) < 2:
        return False
    is_gradual_or_climbing = Tag.GRADUAL in case.symptom.tags or later[-1] > later[-2]
    return bool(later.max() > _WARM_UP_GROWTH * earlier[-1]) and is_gradual_or_climbing


def reward_may_come_back(case: Case) -> bool:
    reward = case.measurements.reward
    if not is_live(case) or reward is None:
        return False
    if (collapse := collapse_of(reward)) is None:
        return True
    least_readings = max(case.thresholds.get("live-readings", _REWARD_READINGS), _SHARE_OF_RUN_DOWN * len(reward))
    # Many agents get worse before they learn at all.
    has_lost_its_gains = collapse.had_risen or collapse.end <= _NOTHING_LEFT * collapse.best
    return collapse.readings_down < least_readings or not has_lost_its_gains or reward.late_fall.share.low > 0


def job_may_go_on(case: Case) -> bool:
    """Whether a live job may yet outlive its traceback, or have its workers started again by the launcher."""
    live = case.run.live
    if live is None or Tag.RECORDED in case.symptom.tags:
        return False
    if Tag.MAY_BE_RELAUNCHED in case.symptom.tags:
        return live.job_alive or live.quiet_for < _SECONDS_TO_RELAUNCH
    return live.job_alive or live.quiet_for < case.thresholds["live-seconds"] or live.silent_for < 2 * live.longest_wait


def silence_proves_nothing(case: Case) -> bool:
    return case.run.live is not None and bool(case.run.live.excuse) and Tag.RECORDED not in case.symptom.tags


def is_early_in_its_baseline(case: Case) -> bool:
    return is_live(case) and Tag.EARLY in case.symptom.tags


def may_catch_up(case: Case) -> bool:
    return is_live(case) and Tag.MAY_CATCH_UP in case.symptom.tags
