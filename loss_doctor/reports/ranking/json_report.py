"""A sweep for programs: the usual document, and its ranking."""

from loss_doctor.model.ranking import Sweep
from loss_doctor.reports import Screen, json_report


def render(sweep: Sweep, screen: Screen) -> str:
    return json_report.render(sweep, screen, ranking=sweep.ranking)
