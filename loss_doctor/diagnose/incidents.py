"""Tells one incident once: finds which symptoms follow from which."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from loss_doctor.diagnose.judging import Observation
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.series import Series
from loss_doctor.policy.precedence import PART_OF, YIELDS_TO
from loss_doctor.rules.base import Tag

# Symptoms this few readings apart are one event.
_NEAR = 10
_LONGEST_LEAD = 50  # readings by which a symptom that is still under way may precede its incident's leader
_AFTER_RECOVERY = 2  # readings by which that leader may follow the symptom's end


def without_restatements(observed: Sequence[Observation]) -> list[Observation]:
    """Drops what another observation says better, and reassuring notes beside an alarm about a curve."""
    current = (observation for observation in observed if not observation.rolled_back)
    lasting_rules = {observation.rule for observation in current if observation.symptom.lasting}
    alarms = (observation for observation in observed if observation.severity != "info")
    has_curve_alarm = any(alarm.rule.traits.subject is not Subject.JOB for alarm in alarms)

    def is_kept(observation: Observation) -> bool:
        rule, symptom = observation.rule, observation.symptom
        if has_curve_alarm and rule.traits.reassures:
            return False
        return bool(symptom.end) or not symptom.may_be_superseded or lasting_rules.isdisjoint(YIELDS_TO.get(rule, ()))

    kept = list(filter(is_kept, observed))
    # A record that the job was stopped stands in for a failure that the log itself does not show.
    shown = [observation for observation in kept if not _stands_in(observation)]
    return shown if any(observation.severity == "error" for observation in shown) else kept


def _stands_in(observation: Observation) -> bool:
    return observation.severity == "error" and Tag.STANDS_IN in observation.symptom.tags


class _Alarm(NamedTuple):
    """A warning or an error that can be part of an incident."""

    position: int  # among all observations
    observation: Observation
    onset: int  # in readings of the loss
    end: float  # infinite if it did not recover

    @property
    def traits(self) -> RuleTraits:
        return self.observation.rule.traits


def find_roots(observed: Sequence[Observation], loss: Series | None) -> list[int | None]:
    """For each observation, the index of the one that leads its incident, or None. They come in the rules' order."""

    def reading(row: int) -> int:
        return loss.count_before(row) if loss else row

    alarms = []
    for index, observation in enumerate(observed):
        if observation.severity != "info" and not observation.rule.traits.stands_alone:
            symptom = observation.symptom
            end = reading(symptom.end.row) if symptom.end else math.inf
            alarms.append(_Alarm(index, observation, reading(symptom.row), end))
    roots: list[int | None] = [None] * len(observed)
    current = [alarm for alarm in alarms if not alarm.observation.rolled_back]
    _join_to_first_lasting(current, roots)
    _join_to_nearby_leaders(alarms, roots)
    if death := next(filter(_is_a_death, current), None):
        for alarm in current:
            if roots[alarm.position] is None and Tag.NEVER_WENT_ON in alarm.observation.symptom.tags:
                roots[alarm.position] = death.position
    return roots


def _is_a_death(alarm: _Alarm) -> bool:
    return alarm.observation.symptom.lasting and alarm.traits.subject is Subject.JOB


def _join_to_first_lasting(alarms: Sequence[_Alarm], roots: list[int | None]) -> None:
    """Makes the first lasting trouble the root of its precursors, of all that follows, and of the job's death."""
    lasting = [alarm for alarm in alarms if alarm.observation.symptom.lasting and not _is_a_death(alarm)]
    if not lasting:
        return
    first = min(lasting, key=lambda alarm: (alarm.traits.subject is Subject.GRADIENTS, alarm.onset))
    for alarm in alarms:
        leads_up = alarm.traits.precursor and alarm.end >= first.onset - _NEAR
        if alarm is not first and (alarm.onset >= first.onset or leads_up or _is_a_death(alarm)):
            roots[alarm.position] = first.position


def _join_to_nearby_leaders(alarms: Sequence[_Alarm], roots: list[int | None]) -> None:
    """Gives each alarm that has no root the nearest one of which `PART_OF` makes it a part."""
    for leading_rules in dict.fromkeys(PART_OF.values()):
        free = [alarm for alarm in alarms if roots[alarm.position] is None]
        leaders = sorted((alarm for alarm in free if alarm.observation.rule in leading_rules), key=_onset_of)
        for alarm in free:
            if PART_OF.get(alarm.observation.rule) == leading_rules:
                roots[alarm.position] = _nearest_leader(alarm, leaders)


def _onset_of(alarm: _Alarm) -> int:
    return alarm.onset


def _nearest_leader(alarm: _Alarm, leaders: Sequence[_Alarm]) -> int | None:
    """The position of the leader that begins nearest to this alarm, in its stage. They are sorted by onset."""
    earliest = alarm.onset - _NEAR
    latest = min(alarm.end + _AFTER_RECOVERY, alarm.onset + _LONGEST_LEAD)
    near = leaders[bisect_left(leaders, earliest, key=_onset_of) : bisect_right(leaders, latest, key=_onset_of)]
    in_stage = [leader for leader in near if leader.observation.stage is alarm.observation.stage]
    nearest = min(in_stage, key=lambda leader: (abs(leader.onset - alarm.onset), leader.position), default=None)
    return nearest.position if nearest else None
