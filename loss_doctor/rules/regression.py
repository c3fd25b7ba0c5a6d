from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, number, step_label
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.results import RuleTraits
from loss_doctor.model.run import Series
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.stats.comparison import Points, first_difference, lasting_excess

_MANUAL = """
The loss is worse than that of the `--baseline` runs, from some step to the last step they share, by more than
noise, the spread between the baselines and the tolerance together allow. Runs are aligned by step, so formats,
logging intervals and lengths may differ. A run that lags for a while and catches up passes.

A tolerance of 0 is the determinism check: it names the first shared step at which the losses differ, in either
direction, by more than the two logs' rounding.
"""


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    if not history.whole.baselines:
        raise Skip("no --baseline given")
    history.curve(1)
    loss = history.finite
    references = [_aligned(History(baseline).finite, loss, baseline.name) for baseline in history.whole.baselines]
    points = Points(loss.axis, loss.value)
    if thresholds["tolerance"] == 0:
        yield from _first_difference(loss, points, references)
    elif (excess := lasting_excess(points, references, thresholds["tolerance"])) is not None:
        at = loss.moment(excess.onset)
        message = f"Loss is {excess.share:.1%} worse than the baseline from {at} on"
        details = (
            f"At the last shared steps it is {number(excess.ours)}, against {number(excess.theirs)}.",
            f"Noise, the tolerance and {counted(len(references), 'baseline')} allow {excess.allowed:.1%}.",
        )
        yield Symptom("error", message, at, loss.name, details=details, size=excess.share)


def _aligned(baseline: Series, loss: Series, name: str) -> Points:
    if (baseline.unit, baseline.step is None) != (loss.unit, loss.step is None):
        units = [series.unit + "s" if series.step is not None else "readings only" for series in (loss, baseline)]
        raise LossDoctorError(
            f"it counts {units[0]} and the baseline {name} counts {units[1]}, so they cannot be aligned."
        )
    ours, theirs = loss.axis, baseline.axis
    if max(ours[0], theirs[0]) > min(ours[-1], theirs[-1]) or not ((ours >= theirs[0]) & (ours <= theirs[-1])).any():
        spans = [f"{step_label(axis[0])}-{step_label(axis[-1])}" for axis in (ours, theirs)]
        raise LossDoctorError(f"its steps ({spans[0]}) do not overlap those of the baseline {name} ({spans[1]}).")
    return Points(theirs, baseline.value)


def _first_difference(loss: Series, points: Points, references: list[Points]) -> Iterator[Symptom]:
    if not all(np.isin(points.step, reference.step).any() for reference in references):
        raise LossDoctorError("it logs no step that the baseline also logs, so --tolerance 0 has nothing to compare.")
    differences = [found for reference in references if (found := first_difference(points, reference))]
    for index, theirs in sorted(differences)[:1]:
        at = loss.moment(index)
        message = f"Loss first differs from the baseline at {at}: {loss.value[index]:.9g} against {theirs:.9g}"
        yield Symptom("error", message, at, loss.name, tags=frozenset({"determinism"}))


RULE = Rule(
    "regression",
    "The loss is worse than the baseline's by more than noise and tolerance",
    _MANUAL,
    _check,
    {
        "tolerance": Setting(
            0.03, "Allowed excess as a share of the baseline. It leaves room for another seed. `--tolerance` sets it."
        )
    },
    traits=RuleTraits(precursor=True, checkpoint=None),
    spans_stages=True,
)
