"""Finds what the bad runs share: a value, a threshold, a range, or a pair of settings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import listed
from loss_doctor.model.arrays import Mask
from loss_doctor.model.ranking import Pattern
from loss_doctor.stats.association import Association, Groups
from loss_doctor.sweep.conditions import Condition, DistinctValues
from loss_doctor.sweep.differences import VariedSetting

# The share of sweeps that get a pattern though their runs fail at random. Well under the usual 5%, to stay under it.
_FALSE_ALARM_RATE = 0.03
# How that risk is shared out. A simple explanation needs less evidence, and wins unless another fits much better.
_RISK_FOR_SIMPLE, _RISK_FOR_COMPOUND, _RISK_FOR_PAIRS = 0.55, 0.1, 0.35
_MOST_PATTERNS = 3
# Candidates of one family times runs. It bounds time and memory: large sweeps try fewer cuts, and refine the best.
_MOST_CELLS = 4_000_000
_MOST_CUTS = 30  # of one setting, before the best is refined


class _Clause(NamedTuple):
    setting: DistinctValues
    condition: Condition


class _Family(NamedTuple):
    """Candidate patterns of one form. Each of the `groups` is the runs that match one or two of the `clauses`."""

    clauses: list[_Clause]
    groups: Groups


class _Candidate(NamedTuple):
    clauses: tuple[_Clause, ...]
    score: float  # the logarithm of its p-value, plus `log_cost`; lower is stronger
    log_cost: float  # the penalty for how many candidates like it were tried


def find_patterns(settings: Sequence[VariedSetting], runs: Sequence[int], bad: Mask) -> list[Pattern]:
    """Returns the patterns among the runs with these indices, strongest first.

    Each further pattern is sought in the runs that those before it leave out.
    """
    # Settings that varied in step split the runs alike, so only the first of them is tried.
    in_step: dict[bytes, list[DistinctValues]] = {}
    for setting in settings:
        values = DistinctValues(setting, runs)
        if values.count > 1 and values.simple_conditions(most_cuts=1):
            in_step.setdefault(values.index_by_run.tobytes(), []).append(values)
    tried = [first for first, *_ in in_step.values()]
    bad = bad[list(runs)]
    unexplained = np.ones(len(runs), np.bool_)
    patterns: list[Pattern] = []
    while tried and len(patterns) < _MOST_PATTERNS and 1 < bad[unexplained].sum() < unexplained.sum():
        clauses, p_value = _Search(tried, unexplained, bad).strongest()
        if p_value > _FALSE_ALARM_RATE:
            break
        confounded = [other.name for values, _ in clauses for other in in_step[values.index_by_run.tobytes()][1:]]
        patterns.append(_pattern(clauses, bad, confounded, p_value))
        unexplained &= ~_matching_all(clauses)
    return patterns


class _Search:
    """The search for one pattern among the `included` runs."""

    def __init__(self, settings: list[DistinctValues], included: Mask, bad: Mask) -> None:
        self._settings = settings
        self._included = included
        self._association = Association(bad[included])
        self._most_candidates = _MOST_CELLS // int(included.sum())  # of one family
        # A setting's share of the risk is split evenly among all the conditions that it has.
        self._log_simple_count = {setting: math.log(len(setting.simple_conditions())) for setting in settings}

    def strongest(self) -> tuple[tuple[_Clause, ...], float]:
        """Returns the best pattern's clauses, strongest first, and its p-value. There are none if it may be chance."""
        families = [
            family
            for family in (self._simple_family(), self._compound_family(), self._pair_family())
            if family and len(family.groups.first)
        ]
        candidates = [self._best_of(family) for family in families]
        all_groups = _concatenated([family.groups for family in families])
        best_score = min(candidate.score for candidate in candidates)
        p_value = self._association.p_value(all_groups, best_score, _FALSE_ALARM_RATE)
        if p_value > _FALSE_ALARM_RATE:
            return (), p_value
        best = min(map(self._refined, candidates), key=lambda candidate: candidate.score)
        strongest_first = self._association.scores(self._matches(best.clauses)).argsort(kind="stable")
        return tuple(best.clauses[index] for index in strongest_first), p_value

    def _best_of(self, family: _Family) -> _Candidate:
        clauses, groups = family
        scores = self._association.scores(groups.members()) + groups.log_cost
        best = int(scores.argmin())
        indices = dict.fromkeys((groups.first[best], groups.second[best]))
        return _Candidate(tuple(clauses[index] for index in indices), scores[best], groups.log_cost[best])

    def _simple_clauses(self, budget: int) -> list[_Clause]:
        """Returns about `budget` simple clauses at most, over all settings. Each cut makes two."""
        cuts = min(_MOST_CUTS, max(1, budget // (2 * len(self._settings))))
        return [_Clause(setting, simple) for setting in self._settings for simple in setting.simple_conditions(cuts)]

    def _simple_family(self) -> _Family:
        clauses = self._simple_clauses(self._most_candidates)
        family_cost = math.log(len(self._settings) / _RISK_FOR_SIMPLE)
        return self._one_clause_each(clauses, [self._log_simple_count[setting] + family_cost for setting, _ in clauses])

    def _compound_family(self) -> _Family:
        settings, count = self._settings, len(self._settings)
        cuts = min(_MOST_CUTS, math.isqrt(self._most_candidates // count))
        clauses = [_Clause(setting, compound) for setting in settings for compound in setting.compound_conditions(cuts)]
        costs = {setting: math.log(max(1, setting.compound_count) * count / _RISK_FOR_COMPOUND) for setting in settings}
        return self._one_clause_each(clauses, [costs[setting] for setting, _ in clauses])

    def _pair_family(self) -> _Family | None:
        """Returns the pairs of simple clauses on two settings, or None with one setting or far too many pairs."""
        most_clauses = math.isqrt(2 * self._most_candidates)
        clauses = self._simple_clauses(most_clauses)
        if len(self._settings) < 2 or len(clauses) > 2 * most_clauses:
            return None
        setting_ids = np.array([id(setting) for setting, _ in clauses])
        first, second = np.nonzero(np.triu(setting_ids[:, None] != setting_ids))
        clause_costs = np.array([self._log_simple_count[setting] for setting, _ in clauses])
        family_cost = math.log(math.comb(len(self._settings), 2) / _RISK_FOR_PAIRS)
        log_costs = clause_costs[first] + clause_costs[second] + family_cost
        return _Family(clauses, Groups(self._matches(clauses), first, second, log_costs))

    def _one_clause_each(self, clauses: list[_Clause], log_costs: list[float]) -> _Family:
        indices = np.arange(len(clauses))
        return _Family(clauses, Groups(self._matches(clauses), indices, indices, np.array(log_costs)))

    def _matches(self, clauses: Sequence[_Clause]) -> Mask:
        """Returns which runs match, with a row for each clause and a column for each included run."""
        rows = np.array([setting.runs_matching(condition) for setting, condition in clauses], np.bool_)
        return rows.reshape(-1, len(self._included))[:, self._included]

    def _refined(self, candidate: _Candidate) -> _Candidate:
        """Moves each threshold in turn to wherever it fits best. Of equal fits, that with the fewest runs wins."""
        score = candidate.score
        clauses = list(candidate.clauses)
        # Two turns cover both ends of a range, or both clauses of a pair.
        for index, move_upper in ((0, False), (len(clauses) - 1, True)):
            setting, condition = clauses.pop(index)
            options = [_Clause(setting, moved) for moved in setting.with_threshold_moved(condition, move_upper)]
            members = self._matches(options) & self._matches(clauses).all(axis=0)
            scores = self._association.scores(members)
            best = np.lexsort((members.sum(axis=1), scores))[0]
            score = scores[best] + candidate.log_cost
            clauses.insert(index, options[best])
        return _Candidate(tuple(clauses), score, candidate.log_cost)


def _concatenated(parts: list[Groups]) -> Groups:
    offsets = np.cumsum([0, *(len(part.sets) for part in parts[:-1])])
    shifted = [
        (part.sets, part.first + offset, part.second + offset, part.log_cost)
        for part, offset in zip(parts, offsets, strict=True)
    ]
    return Groups(*(np.concatenate(arrays) for arrays in zip(*shifted, strict=True)))


def _matching_all(clauses: Sequence[_Clause]) -> Mask:
    return np.asarray(np.logical_and.reduce([setting.runs_matching(condition) for setting, condition in clauses]))


def _pattern(clauses: Sequence[_Clause], bad: Mask, confounded: list[str], p_value: float) -> Pattern:
    matches = _matching_all(clauses)
    runs, bad_runs = int(matches.sum()), int(bad[matches].sum())
    other_runs, other_bad_runs = int((~matches).sum()), int(bad[~matches].sum())
    if bad_runs < runs:
        subject = f"{bad_runs:,} of the {runs:,}"
    elif runs == 2:
        subject = "Both"
    else:
        subject = f"All {runs:,}"
    conditions = " and ".join(setting.describe(condition) for setting, condition in clauses)
    other_bad = f"{other_bad_runs:,}" if other_bad_runs else "none"
    message = f"{subject} runs with {conditions} failed or stalled; {other_bad} of the other {other_runs:,} did"
    if confounded:
        message += f". It could as well be {listed(confounded, 3)}, which varied in step"
    names = tuple(setting.name for setting, _ in clauses)
    return Pattern(names[0], message, names, runs, bad_runs, other_runs, other_bad_runs, p_value)
