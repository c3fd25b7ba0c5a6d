from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.measure import Measurements
from loss_doctor.model.results import RuleTraits
from loss_doctor.rules.base import Rule, Size, Skip, Symptom, Thresholds, required

_MANUAL = """
The step counter went back, and not because a new epoch began: the job was resumed from a checkpoint or started
afresh. The readings that the new attempt overtook are still judged, but their trouble is at most a warning.
"""
_MOST_REPORTED = 100  # the rest are only counted


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    loss = required(measurements.whole.loss, "training loss")
    restarts = measurements.whole.restarts
    if loss.step is None:
        raise Skip("no steps in the log")
    for count, index in enumerate(restarts[:_MOST_REPORTED].tolist(), start=1):
        at = loss.moment(index)
        more = f" ({len(restarts):,} times in all)" if count == 1 and len(restarts) > _MOST_REPORTED else ""
        yield Symptom(
            Size.HARMLESS, f"The counter went back from {loss.moment(index - 1)} to {at}{more}", at, loss.name
        )


RULE = Rule(
    "restart",
    "The step counter went back",
    _MANUAL,
    _check,
    only_notes=True,
    traits=RuleTraits(stands_alone=True, recurs=True),
    spans_stages=True,
)
