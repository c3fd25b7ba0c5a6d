from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import about, number
from loss_doctor.measure import Measurements
from loss_doctor.measure.collapse import LEAST_REWARDS, LOST_SHARE, collapse_of
from loss_doctor.measure.reward_terms import lost_reward_term
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Skip, Symptom, Tag, Thresholds, required
from loss_doctor.stats.estimate import Certainty

_MANUAL = """
The reward, return or win rate rose, lost most of that, and stayed down. One that began high, as a pretrained
model's does, must lose most of its whole value.

Policies often dip and come back. So it is only a warning if the fall is in the last tenth of the run, or if the run
has come back from a dip a third as long.

It is also a warning if one term of the reward fell to nothing while the total rose. A run that keeps under half of
its gain, and has not collapsed, is `inconclusive`.
"""
_SETBACK = 0.5  # of what the reward had won; a run that ends without so much is not near its best


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    reward = required(measurements.reward, "reward")
    if len(reward) < LEAST_REWARDS:
        raise Skip(f"fewer than {LEAST_REWARDS} readings of the reward")
    if (collapse := collapse_of(reward, thresholds["lost-share"])) is None:
        levels = f"{reward.name} ends at {number(reward.end)}, and its best level was {number(reward.best)}"
        sign = lost_reward_term(measurements)
        yield Symptom.from_sign(sign) if sign else _setback(reward) or NoFinding(levels)
        return
    at = reward.moment(collapse.onset)
    details = ["At one point it came at least halfway back from such a fall."] if collapse.longest_dip else []
    best, end = collapse.best, reward.quoted_since(collapse.onset)
    verb = "collapsed" if best - end.value > abs(best) / 2 else "fell back"
    yield Symptom(
        Size.RUINOUS,
        f"{reward.name} {verb} {reward.describe_leaving(best, end.value, collapse.onset)} to {end} in the end",
        at,
        reward.name,
        certainty=collapse.certainty,
        curve=reward,
        readings=collapse.readings_down,
        lasting=True,
        details=tuple(details),
    )


def _setback(reward: SeriesCurve) -> Symptom | None:
    """Finds a lasting fall that is short of a collapse, and too large for the run to be called healthy."""
    setback = collapse_of(reward, _SETBACK)
    if setback is None or setback.certainty is not Certainty.SURE:
        return None
    end = reward.quoted_since(setback.onset)
    message = f"{reward.name} ended at {end}, well below its best level of {about(setback.best)}"
    return Symptom(Size.NOTABLE, message, reward.moment(setback.onset), reward.name, tags=frozenset({Tag.SETBACK}))


RULE = Rule(
    "reward-collapse",
    "The reward rose, lost most of that, and stayed down",
    _MANUAL,
    _check,
    {
        "lost-share": Setting(LOST_SHARE, "Share of the rise from start to best that was lost."),
        "live-readings": Setting(50, "Readings down needed to fail a run that is still going."),
    },
    on_rolled_back=True,
    traits=RuleTraits(Subject.TREND, vital_for="reward"),
)
