from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import number
from loss_doctor.model.results import RuleTraits
from loss_doctor.model.run import Role, Trait
from loss_doctor.rules.base import History, Rule, Setting, Symptom, Thresholds
from loss_doctor.signs.means import is_one_bad_batch, is_within_batch_noise
from loss_doctor.stats.curve import FEW, Rise
from loss_doctor.stats.reward import Reward
from loss_doctor.stats.robust import median, trailing

_MANUAL = """
The loss left its best level, lost much of what it had learned, and did not return. The end of the run is
compared with its best level so far, which cannot follow the loss upwards as a moving window would.

A loss that climbs from its first reading and then falls well is warming up, and a climb after the schedule
restarts is expected. It is only a warning if the evaluation loss ends better than it was at any time before.
GAN and RL losses wander by nature, so they must explode to count, and never count while
the reward improves. A run that is still going is left to its reward, unless its loss grew a millionfold.
A held-out loss that creeps up, in a log with no training loss, is a warning: it may only be overfitting.
A running mean that one bad batch raised in the last epoch has not diverged.
A loss that runs a million times its size below 0 has diverged too.
"""
_LEAST_READINGS = 3  # fewer may be a spike
_EXPLOSION, _FAR_ABOVE_BEST = 100.0, 10.0
_BEYOND_ANY_VALUE = 1e6  # a squared error, once values are a thousand times off
# No change of data or of schedule multiplies a loss by this.
_MULTIPLIED = 2.5
# Near zero, a loss can multiply and have lost next to nothing.
_LEAST_LINEAR_SHARE = 0.05
_NEAR_START = 0.2
_RECOVERING = 0.9  # of the excess is left from one third of a rise to the next
# A milder rise stops a job only after this many times `live-readings`, and this share of the run.
_PATIENCE, _LIVE_SHARE_OF_RUN = 1.5, 0.02


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    curve, rise = history.curve(_LEAST_READINGS + 1), history.rise
    if runaway := _runaway_below_zero(history, thresholds):
        yield runaway
        return
    if rise is None or not _is_lost(history, rise, thresholds):
        return
    if any(excuses(history.run, history.finite, rise.onset) for excuses in (is_within_batch_noise, is_one_bad_batch)):
        return
    at, start = history.finite.moment(rise.onset), history.settled.start
    if history.is_warm_restart(at.row) and rise.end < start:
        return
    peak = float(curve.values[rise.onset :].max())
    peaked = f", peaked at {number(peak)}" if peak > 2 * rise.end > 0 else ""
    back_at_start = abs(rise.end - start) < _NEAR_START * abs(start)
    began = min(start, float(curve.values[: rise.onset].max()))  # a fitted line can start above every reading
    yield Symptom(
        "error" if _is_beyond_hope(history, rise, thresholds) else "warning",
        f"Loss {'blew up' if rise.abrupt else 'began to climb'} at {at}: it left {number(rise.before)}{peaked} and "
        f"{'is now' if history.live else 'ended'} near {number(rise.end)}",
        at,
        history.loss.name,
        lasting=True,
        details=(f"It began near {number(began)}, and its best level was {number(rise.best)}.",),
        level=rise.end,
        tags=frozenset({"abrupt" if rise.abrupt else "gradual", *["back at start"] * back_at_start}),
    )


def _runaway_below_zero(history: History, thresholds: Thresholds) -> Symptom | None:
    """A loss with no floor, such as an energy, can explode downwards."""
    loss = history.finite
    scale = max(abs(float(loss.value[0])), 1)
    if loss.value.min() > -_BEYOND_ANY_VALUE * scale:
        return None
    onset = len(loss) - trailing(np.abs(loss.value) > _FAR_ABOVE_BEST * scale)
    if len(loss) - onset < (thresholds["live-readings"] if history.live else _LEAST_READINGS):
        return None
    at = loss.moment(onset)
    message = f"Loss ran away from {at}: it began at {number(loss.value[0])} and reached {number(loss.value.min())}"
    return Symptom("error", message, at, loss.name, lasting=True, tags=frozenset({"gradual"}))


def _is_lost(history: History, rise: Rise, thresholds: Thresholds) -> bool:
    start = history.settled.start
    lost, learned = rise.end - rise.best, start - rise.best
    if history.run.kind.is_nonstationary:
        # A critic starts by expecting nothing, so without a reward its first losses settle nothing.
        lacks_reward = history.is_reinforcement and history.run.first(Role.REWARD) is None
        if lacks_reward and rise.onset < FEW and not _dwarfs_any_value(history):
            return False
        usual = abs(history.finite.value[: rise.onset]).max()
        return rise.end > _EXPLOSION * max(usual, history.is_reinforcement) and not _reward_improved(history)
    if rise.length < _LEAST_READINGS and not _has_exploded(history, rise):
        return False
    least = thresholds["least-rise"] * (rise.best if rise.best > 0 else max(abs(start), -rise.best))
    # With little learned to compare with, as in a resumed run, the rise must be large by itself.
    if lost < least or (learned < least and (lost < _MULTIPLIED * least or rise.sigmas < 2)):
        return False
    if learned < least and rise.end < 0:  # it only ever rose towards 0, as an objective that is maximised does
        return False
    if lost >= thresholds["lost-share"] * learned:
        return True
    # A loss that fell by orders of magnitude can lose most of them and still be far below its start.
    return (
        rise.end > _MULTIPLIED * rise.best > 0
        and lost >= _LEAST_LINEAR_SHARE * learned
        and math.log(rise.end / rise.best) >= thresholds["lost-share"] * math.log(start / rise.best)
    )


def _has_exploded(history: History, rise: Rise) -> bool:
    return rise.end > _EXPLOSION * abs(history.settled.start)


def _dwarfs_any_value(history: History) -> bool:
    """A value loss grows with the returns that an agent expects, and may do so long before the reward follows."""
    return history.rise is not None and history.rise.end > _BEYOND_ANY_VALUE * max(abs(history.settled.start), 1)


def _reward_improved(history: History) -> bool:
    reward = history.run.first(Role.REWARD)
    return reward is not None and Reward(reward.finite().value).improved()


def _evaluation_is_at_its_best(history: History, rise: Rise) -> bool:
    """Then the model is sound, whatever its training loss did."""
    evaluation = history.run.first(Role.EVAL_LOSS)
    if evaluation is None or not np.isfinite(evaluation.value).all():
        return False
    before = evaluation.count_before(int(history.finite.row[rise.onset]))
    is_current = evaluation.count_before(int(history.finite.row[(rise.onset + len(history.finite)) // 2])) < len(
        evaluation
    )
    return bool(before >= _LEAST_READINGS and is_current and evaluation.value[-1] <= evaluation.value[:before].min())


def _may_be_overfitting(history: History, rise: Rise) -> bool:
    """With no training loss to compare, a held-out loss that creeps up does not tell the two apart."""
    is_mild = not rise.abrupt and rise.end < _MULTIPLIED * abs(history.settled.start)
    return Trait.HELD_OUT in history.loss.traits and is_mild


def _is_beyond_hope(history: History, rise: Rise, thresholds: Thresholds) -> bool:
    """A spike looks like a divergence until it turns, and a jump in the data is no reason to stop a job."""
    if history.live and history.is_reinforcement and history.run.first(Role.REWARD) and not _dwarfs_any_value(history):
        return False
    if _has_exploded(history, rise):
        return not history.live or rise.length >= thresholds["live-readings"]
    if _evaluation_is_at_its_best(history, rise) or _may_be_overfitting(history, rise):
        return False
    *_, earlier, lately = (median(part) - rise.best for part in np.array_split(history.finite.value[rise.onset :], 3))
    recovering = lately < _RECOVERING * earlier
    # Some losses climb all through the warm-up of the rate, and take long to come back down.
    then, since = history.rate_around(history.finite.moment(rise.onset).row)
    rate_grew = len(then) > 0 and len(since) > 1 and since.max() > _MULTIPLIED * then[-1]
    warming_up = rate_grew and rise.onset < thresholds["live-readings"]
    if not history.live:
        return not (warming_up and recovering and not rise.abrupt)
    if rise.length < thresholds["live-readings"] or (warming_up and (since[-1] > since[-2] or not rise.abrupt)):
        return False
    start = history.settled.start
    if rise.end > max(_MULTIPLIED * abs(start), _FAR_ABOVE_BEST * abs(rise.best)):  # much worse than untrained
        return True
    heavy = rise.end > _MULTIPLIED * rise.best or start - rise.best > thresholds["least-rise"] * abs(start)
    lasted = rise.length >= max(_PATIENCE * thresholds["live-readings"], _LIVE_SHARE_OF_RUN * len(history.finite))
    return heavy and lasted and not recovering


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
    traits=RuleTraits(quotes_levels=True),
)
