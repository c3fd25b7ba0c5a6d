from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.measure import Measurements
from loss_doctor.model.results import RuleTraits
from loss_doctor.rules.base import Rule, Size, Skip, Symptom, Thresholds, required

_MANUAL = """
The step counter went back, and not because a new epoch began: the job was resumed from a checkpoint or started
afresh. The readings that the new attempt overtook are still judged, but their trouble is at most a warning.
"""
_MOST_REPORTED = 100  # more are only counted


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    loss = required(measurements.whole.loss, "training loss")
    restarts = measurements.whole.restarts
    if loss.step is None:
        raise Skip("no steps in the log")
    are_many = len(restarts) > _MOST_REPORTED
    for index in restarts[: 1 if are_many else None].tolist():
        at = loss.moment(index)
        more = f", and at least {len(restarts):,} times in all" if are_many else ""
        start, end = str(loss.moment(index - 1).as_logged()), str(at.as_logged())
        goes_back = start != end and loss.axis[index] < loss.axis[index - 1]
        message = f"The readings {f'go back from {start} to {end}' if goes_back else f'begin again at {end}'}{more}"
        yield Symptom(Size.HARMLESS, message, at, loss.name)


RULE = Rule(
    "restart",
    "The step counter went back",
    _MANUAL,
    _check,
    only_notes=True,
    traits=RuleTraits(stands_alone=True, recurs=True, of_the_log=True),
    spans_stages=True,
)
