"""Tells one incident once: finds which symptoms follow from which."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from loss_doctor.model.run import Series
from loss_doctor.rules.base import Rule, Symptom

# Symptoms this few readings apart are one event.
_NEAR = 10
# Signs of trouble in the gradients. They lead an incident only if the loss shows nothing.
_MINOR = ("grad-norm", "loss-scale")
_LEAD_THEIR_OWN = ("restart", "slowdown", "plateau", "overfitting")
_END_OF_LOG = 1 << 60


class Observed(NamedTuple):
    rule: Rule
    symptom: Symptom
    rolled_back: bool = False


def without_restatements(observed: Sequence[Observed]) -> list[Observed]:
    lasting = {one.rule.name for one in observed if one.symptom.lasting and not one.rolled_back}
    return [one for one in observed if one.symptom.end or not lasting.intersection(one.rule.yields_to)]


def find_roots(observed: Sequence[Observed], loss: Series | None) -> list[int | None]:
    """For each symptom, the place of the one that leads its incident. `observed` is in the order of the rules."""

    def reading(row: int) -> int:
        return loss.count_before(row) if loss else row

    onsets = [reading(one.symptom.row) for one in observed]
    ends = [reading(one.symptom.end.row) if one.symptom.end else _END_OF_LOG for one in observed]
    roots: list[int | None] = [None] * len(observed)
    alarms = [
        n for n, one in enumerate(observed) if one.symptom.severity != "info" and one.rule.name not in _LEAD_THEIR_OWN
    ]
    current = [n for n in alarms if not observed[n].rolled_back]
    lasting = [n for n in current if observed[n].symptom.lasting and observed[n].rule.name != "crash"]
    if lasting:
        first = min(lasting, key=lambda n: (observed[n].rule.name in _MINOR, onsets[n]))
        for n in current:
            leads_up = (
                observed[n].rule.name in (*_MINOR, "spike", "nan", "regression") and ends[n] >= onsets[first] - _NEAR
            )
            if n != first and (onsets[n] >= onsets[first] or leads_up or observed[n].rule.name == "crash"):
                roots[n] = first

    def attach(followers: Sequence[str], leaders: Sequence[str]) -> None:
        heads = sorted((onsets[n], n) for n in alarms if observed[n].rule.name in leaders and roots[n] is None)
        for n in (n for n in alarms if observed[n].rule.name in followers and roots[n] is None):
            earliest, latest = onsets[n] - _NEAR, min(ends[n] + 2, onsets[n] + 5 * _NEAR)
            near = heads[bisect_left(heads, (earliest, 0)) : bisect_left(heads, (latest + 1, 0))]
            roots[n] = min(((abs(at - onsets[n]), head) for at, head in near), default=(0, None))[1]

    attach(("spike",), ("level-shift", "divergence"))
    attach(_MINOR, ("spike", "level-shift", "divergence", "nan"))
    deaths = [
        n for n in current if observed[n].rule.name == "crash" and observed[n].symptom.lasting and roots[n] is None
    ]
    for n in current:
        if deaths and roots[n] is None and "never went on" in observed[n].symptom.tags:
            roots[n] = deaths[0]
    return roots
