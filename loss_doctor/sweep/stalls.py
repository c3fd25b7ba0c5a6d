"""Finds the runs that levelled off far short of the others. Alone, each looks as if it had converged."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Diagnosis
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role, Trait
from loss_doctor.stats.robust import MAD_TO_SIGMA, SIGNIFICANT, median, quantile
from loss_doctor.sweep.curves import RankedCurve

_GOOD_SHARE = 0.1  # of the runs, which show what could be reached; one freak among many does not
# A run is far behind if it misses this share of what the good runs gained. Much of that gain is trivial, as is a
# language model's fall to its words' frequencies, so less will do for a run that is also an outlier among all runs.
_FAR_SHARE = 0.3
_FAR_SHARE_OF_AN_OUTLIER = 0.1
_OUTLIER_SIGMAS = 6.0  # above the median run
_LEAST_RUNS_FOR_OUTLIERS = 4  # fewer have no spread to go by
# It must also miss this share of the good runs' cost, or twice that for an outlier: less is a matter of tuning.
_LEAST_EXCESS = 0.1
_CATCHING_UP = 1 / 3  # of the gap: a run that would close this much in as many steps again is only slow
_MOST_STEPS_COMPARED = 100  # bounds the work where every run has another length


def stalled(curves: Sequence[RankedCurve | None], diagnoses: Sequence[Diagnosis], runs: Sequence[Run]) -> list[bool]:
    """Returns whether each run stalled.

    Each is set against the others at the step where it ended, so that a short one is not blamed for being short.
    """
    stalls = [False] * len(curves)
    by_unit: dict[str, dict[int, RankedCurve]] = {}
    for index, curve in enumerate(curves):
        if curve and diagnoses[index].verdict != "failed":
            by_unit.setdefault(curve.unit, {})[index] = curve
    for comparable in by_unit.values():
        initial_cost = median(np.array([_initial_cost(curve, runs[index]) for index, curve in comparable.items()]))
        ends = np.unique([curve.x[-1] for curve in comparable.values()])
        ends = ends[:: len(ends) // _MOST_STEPS_COMPARED + 1]
        costs = np.array([np.interp(ends, curve.x, curve.cost) for curve in comparable.values()])
        at_each_end = [_CostsAtStep(column, initial_cost) for column in costs.T]
        for index, curve in comparable.items():
            at_its_end = at_each_end[int(np.searchsorted(ends, curve.x[-1], side="right")) - 1]
            stalls[index] = at_its_end.has_stalled(curve, _final_cost(curve, diagnoses[index]))
    return stalls


class _CostsAtStep:
    """The costs of all runs at one step, against which a run that ended there is judged."""

    def __init__(self, costs: Floats, initial_cost: float) -> None:
        self._initial_cost = initial_cost
        self._good_cost = quantile(costs, _GOOD_SHARE) if len(costs) > 1 / _GOOD_SHARE else float(costs.min())
        middle = median(costs)
        sigma = MAD_TO_SIGMA * median(np.abs(costs - middle))
        self._outlier_cost = middle + _OUTLIER_SIGMAS * sigma if len(costs) >= _LEAST_RUNS_FOR_OUTLIERS else np.inf

    def has_stalled(self, curve: RankedCurve, final_cost: float) -> bool:
        gap = final_cost - self._good_cost
        # However noisy a run is, it is far behind if even its luckiest reading was.
        is_beyond_noise = gap > SIGNIFICANT * curve.noise or self._is_far_behind(curve.lowest_cost)
        if not (self._is_far_behind(final_cost) and is_beyond_noise):
            return False
        gain = curve.projected_gain
        return gain is not None and (gain < _CATCHING_UP * gap or final_cost > self._initial_cost)

    def _is_far_behind(self, cost: float) -> bool:
        gap = cost - self._good_cost
        good_gain = self._initial_cost - self._good_cost
        least_gap = _LEAST_EXCESS * abs(self._good_cost)
        is_far_outlier = cost > self._outlier_cost and gap > max(_FAR_SHARE_OF_AN_OUTLIER * good_gain, 2 * least_gap)
        return good_gain > least_gap and (gap > max(_FAR_SHARE * good_gain, least_gap) or is_far_outlier)


def _final_cost(curve: RankedCurve, diagnosis: Diagnosis) -> float:
    """Returns the better of the last two costs, so that one bad evaluation does not decide."""
    # A run that overfits did not stall, and its best checkpoint is as good as it was.
    overfits = any(finding.traits.checkpoint == "keep" for finding in diagnosis.findings)
    return curve.lowest_cost if overfits else float(curve.cost[-2:].min())


def _initial_cost(curve: RankedCurve, run: Run) -> float:
    """Returns the cost before training. The first loss may say more than an evaluation after much learning."""
    first = float(curve.raw_cost[0])
    if curve.series.role is not Role.EVAL_LOSS or not run.loss:
        return first
    is_same_scale = (Trait.PERPLEXITY in curve.series.traits) == (Trait.PERPLEXITY in run.loss.traits)
    return float(np.fmax(first, run.loss.value[0])) if is_same_scale else first
