"""Gives each symptom a severity, by its size and certainty. The limits in `limits.py` may lower that."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from loss_doctor.measure import Measurements
from loss_doctor.policy.base import Case, Level, Limit
from loss_doctor.policy.limits import LIMITS
from loss_doctor.rules.base import Rule, Size, Symptom, Thresholds
from loss_doctor.stats.estimate import Certainty

LEVELS = {
    Size.RUINOUS: {Certainty.SURE: Level.ERROR, Certainty.LIKELY: Level.WARNING, Certainty.POSSIBLE: Level.DOUBT},
    Size.NOTABLE: {Certainty.SURE: Level.WARNING, Certainty.LIKELY: Level.WARNING, Certainty.POSSIBLE: Level.DOUBT},
    Size.HARMLESS: {Certainty.SURE: Level.INFO, Certainty.LIKELY: Level.INFO},
}


class Ruling(NamedTuple):
    """The level that the policy gives a symptom."""

    level: Level
    is_lowered: bool  # below what its size alone would give
    limit: Limit | None = None  # the limit that lowered it, if one did

    @property
    def reason(self) -> str:
        """Why the level is no higher."""
        return self.limit.when if self.limit else "noise could explain it"


def decide(rule: Rule, symptom: Symptom, measurements: Measurements, thresholds: Thresholds) -> Ruling:
    levels = LEVELS[symptom.size]
    case = Case(symptom, measurements, thresholds)
    level = levels.get(symptom.certainty, Level.SILENT)
    binding = None
    for limit in limits_on(rule.name):
        if limit.at_most < level and limit.holds(case):
            level = limit.at_most
            binding = limit
    return Ruling(level, level < levels[Certainty.SURE], binding)


@cache
def limits_on(rule_name: str) -> tuple[Limit, ...]:
    return tuple(limit for limit in LIMITS if any(rule.name == rule_name for rule in limit.rules))
