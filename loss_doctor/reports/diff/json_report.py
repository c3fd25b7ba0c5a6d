"""A diff for programs: the usual document, and its grade."""

from loss_doctor.model.results import DiffOutcome
from loss_doctor.reports import Screen, json_report


def render(outcome: DiffOutcome, screen: Screen) -> str:
    graded = {"diff": outcome.diff} if outcome.diff else {}
    return json_report.render(outcome, screen, **graded, required=outcome.required)
