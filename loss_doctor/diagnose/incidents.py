"""Tells one incident once: finds which symptoms follow from which."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence

from loss_doctor.diagnose.judging import Observation
from loss_doctor.model.results import Subject
from loss_doctor.model.run import Series
from loss_doctor.policy.precedence import PART_OF, YIELDS_TO
from loss_doctor.rules.base import Tag

# Symptoms this few readings apart are one event.
_NEAR = 10
_LONGEST_LEAD = 50  # that a symptom still under way may have on the one that leads its incident


def without_restatements(observed: Sequence[Observation]) -> list[Observation]:
    lasting = {one.rule for one in observed if one.symptom.lasting and not one.rolled_back}
    is_alarming = any(one.severity != "info" and one.rule.traits.subject is not Subject.JOB for one in observed)
    observed = [one for one in observed if not (is_alarming and one.rule.traits.reassures)]
    kept = [
        one
        for one in observed
        if one.symptom.end or not one.symptom.yields or not lasting.intersection(YIELDS_TO.get(one.rule, ()))
    ]
    # A record that the job was stopped stands in for a failure that the log itself does not show.
    shown = [one for one in kept if Tag.STANDS_IN not in one.symptom.tags or one.severity != "error"]
    return shown if any(one.severity == "error" for one in shown) else kept


def find_roots(observed: Sequence[Observation], loss: Series | None) -> list[int | None]:
    """For each symptom, the place of the one that leads its incident. `observed` is in the order of the rules."""

    def reading(row: int) -> int:
        return loss.count_before(row) if loss else row

    onsets = [reading(one.symptom.row) for one in observed]
    ends = [reading(one.symptom.end.row) if one.symptom.end else math.inf for one in observed]
    roots: list[int | None] = [None] * len(observed)
    traits = [one.rule.traits for one in observed]
    alarms = [n for n, one in enumerate(observed) if one.severity != "info" and not traits[n].stands_alone]
    current = [n for n in alarms if not observed[n].rolled_back]
    deaths = [n for n in current if observed[n].symptom.lasting and traits[n].subject is Subject.JOB]
    if lasting := [n for n in current if observed[n].symptom.lasting and n not in deaths]:
        first = min(lasting, key=lambda n: (traits[n].subject is Subject.GRADIENTS, onsets[n]))
        for n in current:
            leads_up = traits[n].precursor and ends[n] >= onsets[first] - _NEAR
            if n != first and (onsets[n] >= onsets[first] or leads_up or n in deaths):
                roots[n] = first
    for leaders in dict.fromkeys(PART_OF.values()):
        heads = sorted((onsets[n], n) for n in alarms if observed[n].rule in leaders and roots[n] is None)
        for n in (n for n in alarms if PART_OF.get(observed[n].rule) == leaders and roots[n] is None):
            earliest, latest = onsets[n] - _NEAR, min(ends[n] + 2, onsets[n] + _LONGEST_LEAD)
            near = heads[bisect_left(heads, (earliest, 0)) : bisect_left(heads, (latest + 1, 0))]
            roots[n] = min(
                ((abs(at - onsets[n]), head) for at, head in near if observed[head].stage is observed[n].stage),
                default=(0, None),
            )[1]
    for n in current:
        if deaths and roots[n] is None and Tag.NEVER_WENT_ON in observed[n].symptom.tags:
            roots[n] = deaths[0]
    return roots
