from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.model.results import RuleTraits
from loss_doctor.model.run import Role
from loss_doctor.rules.base import History, Rule, Symptom, Thresholds
from loss_doctor.signs.schedule import ran_out, started_over

_MANUAL = """
The learning rate reached 0 with a fifth of the run or more still to go, or its schedule began again by mistake: at
a resume, or once only and in the middle of its decay.

A cycle that runs down before it restarts is a warm restart, and is not reported.
"""


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    history.needs(Role.RATE, "learning rate")
    for sign, tag in ((ran_out(history.run), "ran out"), (started_over(history.run, history.whole), "started over")):
        if sign:
            yield Symptom("warning", sign.text, sign.at, sign.series, tags=frozenset({tag}))


RULE = Rule(
    "schedule",
    "The learning rate ran out early, or its schedule began again",
    _MANUAL,
    _check,
    traits=RuleTraits(checkpoint=None),
)
