"""What the bad runs share: a value, a threshold, a range, or a pair of settings."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import listed
from loss_doctor.model.arrays import Mask
from loss_doctor.model.ranking import Pattern
from loss_doctor.stats.association import Association, Groups
from loss_doctor.sweep.conditions import Condition, Scale
from loss_doctor.sweep.differences import Difference

# The share of sweeps that get a pattern though their runs fail at random. Well under the usual 5%, to stay under it.
LEVEL = 0.03
# How that risk is spent. A simple explanation needs less evidence, and wins unless another fits much better.
_FOR_PLAIN, _FOR_COMPOUND, _FOR_PAIRS = 0.55, 0.1, 0.35
_MOST_PATTERNS = 3
# Groups of one kind times runs. It bounds time and memory: large sweeps try fewer thresholds, and refine the best.
_MOST_CELLS = 4_000_000
_MOST_CUTS = 30


class _Clause(NamedTuple):
    scale: Scale
    condition: Condition


class _Found(NamedTuple):
    score: float
    clauses: tuple[_Clause, ...]


def find_patterns(settings: Sequence[Difference], runs: Sequence[int], bad: Mask) -> list[Pattern]:
    """Among the runs at these places. Each further pattern is sought in the runs that those before it leave out."""
    scales = [Scale(setting, runs) for setting in settings]
    alike: dict[bytes, list[Scale]] = {}
    for scale in (scale for scale in scales if scale.size > 1 and scale.plain(1)):
        alike.setdefault(scale.place.tobytes(), []).append(scale)
    distinct = [first for first, *_ in alike.values()]
    marked, left = bad[list(runs)], np.ones(len(runs), np.bool_)
    patterns: list[Pattern] = []
    while distinct and len(patterns) < _MOST_PATTERNS and 1 < marked[left].sum() < left.sum():
        clauses, p_value = _Search(distinct, left, marked).strongest()
        if p_value > LEVEL:
            break
        twins = [twin.name for scale, _ in clauses for twin in alike[scale.place.tobytes()][1:]]
        patterns.append(_pattern(clauses, marked, twins, p_value))
        left &= ~_holding(clauses)
    return patterns


class _Search:
    def __init__(self, scales: list[Scale], left: Mask, marked: Mask) -> None:
        self._scales, self._left = scales, left
        self._association = Association(marked[left])
        self._room = _MOST_CELLS // int(left.sum())  # for groups of one kind

    def strongest(self) -> tuple[tuple[_Clause, ...], float]:
        kinds = [kind for kind in self._kinds() if len(kind[1].first)]
        found = []
        for clauses, groups in kinds:
            scores = self._association.scores(groups.members()) + groups.log_cost
            best = int(scores.argmin())
            places = dict.fromkeys((groups.first[best], groups.second[best]))
            found.append((_Found(scores[best], tuple(clauses[n] for n in places)), groups.log_cost[best]))
        p_value = self._association.p_value(_joined([one for _, one in kinds]), min(f.score for f, _ in found), LEVEL)
        if p_value > LEVEL:
            return (), p_value
        refined = min((self._refined(one, log_cost) for one, log_cost in found), key=lambda one: one.score)
        strongest_first = self._association.scores(self._sets(refined.clauses)).argsort(kind="stable")
        return tuple(refined.clauses[place] for place in strongest_first), p_value

    def _kinds(self) -> Iterator[tuple[list[_Clause], Groups]]:
        """A setting's share of the risk is split evenly among all the conditions that it has."""
        count = len(self._scales)
        plain_costs = {scale: math.log(len(scale.plain())) for scale in self._scales}
        cuts = min(_MOST_CUTS, max(1, self._room // (2 * count)))
        clauses = [_Clause(scale, one) for scale in self._scales for one in scale.plain(cuts)]
        yield self._singly(clauses, [plain_costs[scale] + math.log(count / _FOR_PLAIN) for scale, _ in clauses])

        cuts = min(_MOST_CUTS, math.isqrt(self._room // count))
        clauses = [_Clause(scale, one) for scale in self._scales for one in scale.compound(cuts)]
        costs = {scale: math.log(max(1, scale.compound_count) * count / _FOR_COMPOUND) for scale in self._scales}
        yield self._singly(clauses, [costs[scale] for scale, _ in clauses])

        most_clauses = math.isqrt(2 * self._room)
        cuts = min(_MOST_CUTS, max(1, most_clauses // (2 * count)))
        clauses = [_Clause(scale, one) for scale in self._scales for one in scale.plain(cuts)]
        if count > 1 and len(clauses) <= 2 * most_clauses:
            owner = np.array([id(scale) for scale, _ in clauses])
            first, second = np.nonzero(np.triu(owner[:, None] != owner))
            each = np.array([plain_costs[scale] for scale, _ in clauses])
            log_cost = each[first] + each[second] + math.log(math.comb(count, 2) / _FOR_PAIRS)
            yield clauses, Groups(self._sets(clauses), first, second, log_cost)

    def _singly(self, clauses: list[_Clause], log_costs: list[float]) -> tuple[list[_Clause], Groups]:
        every = np.arange(len(clauses))
        return clauses, Groups(self._sets(clauses), every, every, np.array(log_costs))

    def _sets(self, clauses: Sequence[_Clause]) -> Mask:
        rows = np.array([scale.holds(condition) for scale, condition in clauses], np.bool_)
        return rows.reshape(-1, len(self._left))[:, self._left]

    def _refined(self, found: _Found, log_cost: float) -> _Found:
        """Each threshold in turn is moved to wherever it fits best. Of equal fits, the one that claims fewest runs."""
        score, clauses = found.score, list(found.clauses)
        for place, end in ((0, 0), (len(clauses) - 1, 1)):
            scale, condition = clauses.pop(place)
            options = [_Clause(scale, moved) for moved in scale.moved(condition, end)]
            members = self._sets(options) & self._sets(clauses).all(axis=0)
            scores = self._association.scores(members)
            best = np.lexsort((members.sum(axis=1), scores))[0]
            score = scores[best] + log_cost
            clauses.insert(place, options[best])
        return _Found(score, tuple(clauses))


def _joined(kinds: list[Groups]) -> Groups:
    offsets = np.cumsum([0, *(len(kind.sets) for kind in kinds)])
    moved = [(one.sets, one.first + at, one.second + at, one.log_cost) for one, at in zip(kinds, offsets, strict=False)]
    return Groups(*(np.concatenate(part) for part in zip(*moved, strict=True)))


def _holding(clauses: Sequence[_Clause]) -> Mask:
    return np.asarray(np.logical_and.reduce([scale.holds(condition) for scale, condition in clauses]))


def _pattern(clauses: Sequence[_Clause], marked: Mask, twins: list[str], p_value: float) -> Pattern:
    held = _holding(clauses)
    runs, bad, others, other_bad = (int(one.sum()) for one in (held, held & marked, ~held, ~held & marked))
    subject = "Both" if bad == runs == 2 else f"All {runs:,}" if bad == runs else f"{bad:,} of the {runs:,}"
    condition = " and ".join(scale.describe(condition) for scale, condition in clauses)
    rest = f"{f'{other_bad:,}' if other_bad else 'none'} of the other {others:,} did"
    message = f"{subject} runs with {condition} failed or stalled; {rest}"
    if twins:
        message += f". It could as well be {listed(twins, 3)}, which varied in step"
    names = tuple(scale.name for scale, _ in clauses)
    return Pattern(names[0], message, names, runs, bad, others, other_bad, p_value)
