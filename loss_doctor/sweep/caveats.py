"""How far the order of a sweep can be trusted: which runs tie with the winner, and which stopped short."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import counted, number, step_label
from loss_doctor.stats.robust import median
from loss_doctor.sweep.curves import RankedCurve

_CLEAR_LEAD = 2.0  # standard errors of a difference; a smaller lead may be noise
_MOST_NOISE_RATIO = 2.0  # times the winner's noise: a run that thrashes far behind is not tied for that
_SHORT_SHARE = 0.9  # of the longest run's length, under which a run stopped short
_LEAST_REPEATS = 2  # degrees of freedom from which to tell how much seeds matter
_INTERVAL_READINGS = 10  # at the end of a run, which show how often it logs


class Caveats(NamedTuple):
    tied: set[int]  # the indices of the runs whose gap to the winner is within noise
    short: set[int]  # the indices of those that ended well before the longest
    notes: list[str]


def caveats_of(curves: Mapping[int, RankedCurve], configs: Mapping[int, Hashable]) -> Caveats:
    """Takes the curves of the runs that did not fail, best first. Runs with equal `configs` differ only in seed."""
    if not curves:
        return Caveats(set(), set(), [])
    winner = next(iter(curves.values()))
    seed_noise = _seed_noise(curves, configs)
    tied = {
        index: curve
        for index, curve in curves.items()
        if curve is not winner and curve.lowest_cost - winner.lowest_cost <= _clear_lead(curve, winner, seed_noise)
    }
    same_unit = {index: curve for index, curve in curves.items() if curve.unit == winner.unit}
    longest = max(curve.x[-1] for curve in same_unit.values())
    short = {index: curve for index, curve in same_unit.items() if _likely_end(curve) < _SHORT_SHARE * longest}
    units = dict.fromkeys(f"{curve.unit}s" for curve in curves.values())

    notes = []
    if tied:
        notes.append(_note_on_ties(list(tied.values()), winner, seed_noise))
    if short:
        notes.append(_note_on_lengths(list(short.values()), longest, winner, seed_noise))
    if len(units) > 1:
        notes.append(f"Runs count in {' and in '.join(units)}, so their lengths cannot be compared.")
    return Caveats(set(tied), set(short), notes)


def _clear_lead(curve: RankedCurve, winner: RankedCurve, seed_noise: float) -> float:
    """Returns the least gap between a run and the winner that is more than noise."""
    noise = min(curve.noise, _MOST_NOISE_RATIO * winner.noise)
    return _CLEAR_LEAD * math.hypot(max(winner.noise, seed_noise), max(noise, seed_noise))


def _note_on_ties(tied: Sequence[RankedCurve], winner: RankedCurve, seed_noise: float) -> str:
    gap = max(curve.lowest_cost for curve in tied) - winner.lowest_cost
    source = "between seeds" if seed_noise > winner.noise else "of the curves"
    rivals = f"{counted(len(tied), 'other run')} {'is' if len(tied) == 1 else 'are'}"
    return f"The lead is within the noise {source}: {rivals} tied with the first, at most {number(gap)} behind."


def _note_on_lengths(short: Sequence[RankedCurve], longest: float, winner: RankedCurve, seed_noise: float) -> str:
    ends = [curve.x[-1] for curve in short]
    span = " to ".join(dict.fromkeys((step_label(min(ends)), step_label(max(ends)))))
    note = (
        f"Runs of different length cannot be compared fairly: {counted(len(short), 'run')} stopped short, "
        f"at {winner.unit} {span} of {step_label(longest)}."
    )
    if winner in short:
        return f"{note} The first is among them."
    winners_best_so_far = np.minimum.accumulate(winner.cost)
    leads = (np.interp(curve.x[-1], winner.x, winners_best_so_far) - curve.lowest_cost for curve in short)
    ahead = sum(lead > _clear_lead(curve, winner, seed_noise) for lead, curve in zip(leads, short, strict=True))
    how_many = f"{ahead:,} of them" if ahead else "none"
    return f"{note} Up to there, {how_many} did clearly better than the first."


def _likely_end(curve: RankedCurve) -> float:
    """Returns how far a run may have got without another reading: half an interval past its last."""
    interval = median(np.diff(curve.x[-_INTERVAL_READINGS:])) if len(curve.x) > 1 else 0
    return float(curve.x[-1] + interval / 2)


def _seed_noise(curves: Mapping[int, RankedCurve], configs: Mapping[int, Hashable]) -> float:
    """Returns the standard deviation among runs that differ only in their seed, or 0 if there are too few.

    Only the better half of the configs count: bad ones scatter more than a winner would.
    """
    costs_by_config: dict[Hashable, list[float]] = {}
    for index, curve in curves.items():
        if index in configs:
            costs_by_config.setdefault(configs[index], []).append(curve.lowest_cost)
    groups = [np.array(costs) for costs in costs_by_config.values() if len(costs) > 1]
    groups = groups[: max(_LEAST_REPEATS, len(groups) // 2)]
    degrees_of_freedom = sum(len(group) - 1 for group in groups)
    squares = sum(float(((group - group.mean()) ** 2).sum()) for group in groups)
    return math.sqrt(squares / degrees_of_freedom) if degrees_of_freedom >= _LEAST_REPEATS else 0.0
