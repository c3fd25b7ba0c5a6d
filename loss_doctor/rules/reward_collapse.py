from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import counted, number
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Role, Trait
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.stats.reward import LEAST_STRETCH, LIVE_READINGS, LOST_SHARE, Reward

_MANUAL = """
The reward, return or win rate rose, lost most of that, and stayed down. One that began high, as a pretrained
model's does, must lose most of its whole value.

Policies often dip and come back. So it is only a warning if the fall is in the last tenth of the run, if the run
has come back from a dip a third as long, or if a held-out reward went on improving, as under a curriculum. A run
that is still going fails only once it has spent 30% of its readings down, with no sign of recovery.
"""


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    reward = history.needs(Role.REWARD, "reward").finite()
    if not history.is_reinforcement:
        raise Skip("not reinforcement learning")
    if len(reward) < 2 * LEAST_STRETCH:
        raise Skip(f"fewer than {2 * LEAST_STRETCH} readings of the reward")
    if (fall := Reward(reward.value).collapse(thresholds["lost-share"])) is None:
        return
    at = reward.moment(fall.onset)
    held_out = (one.finite() for one in history.run.with_role(Role.REWARD) if Trait.HELD_OUT in one.traits)
    better = next((one for one in held_out if Reward(one.value).improved(one.count_before(at.row))), None)
    is_final = fall.is_final(thresholds["live-readings"] if history.live else None) and better is None
    rose = f"rose from {number(fall.start)} to" if fall.rose else "had stood near"
    details = [f"It has been down for {counted(fall.down, 'reading')}."]
    if fall.longest_dip:
        details.append(f"It came back from an earlier dip of {counted(fall.longest_dip, 'reading')}.")
    if better:
        details.append(f"{better.name} went on improving, so the training tasks may have become harder.")
    yield Symptom(
        "error" if is_final else "warning",
        f"Reward collapsed at {at}: {reward.name} {rose} {number(fall.best)}, and "
        f"{'is now' if history.live else 'ended'} near {number(fall.end)}",
        at,
        reward.name,
        lasting=is_final,
        details=tuple(details),
    )


RULE = Rule(
    "reward-collapse",
    "The reward rose, lost most of that, and stayed down",
    _MANUAL,
    _check,
    {
        "lost-share": Setting(LOST_SHARE, "Share of the rise from start to best that was lost."),
        "live-readings": Setting(LIVE_READINGS, "Readings down needed to fail a run that is still going."),
    },
    on_rolled_back=True,
    traits=RuleTraits(Subject.TREND, quotes_levels=True),
)
