"""A diff as one annotation for GitHub Actions."""

from loss_doctor.model.results import DiffOutcome
from loss_doctor.reports import Screen
from loss_doctor.reports.diff.base import plain_text
from loss_doctor.reports.github import annotation


def render(outcome: DiffOutcome, screen: Screen) -> str:
    lines = [annotation("error", error.message, title="lossdoctor could not judge") for error in outcome.errors]
    if diff := outcome.diff:
        level = "notice" if diff.meets(outcome.required) else "error"
        lines.append(annotation(level, plain_text(outcome), title="lossdoctor diff"))
    return "\n".join((*lines, f"lossdoctor diff: {diff.grade if diff else 'not graded'}")) + "\n"
