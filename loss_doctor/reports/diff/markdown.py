"""A diff for a pull request."""

from __future__ import annotations

from loss_doctor.model.results import DiffOutcome
from loss_doctor.reports import Screen
from loss_doctor.reports.diff.base import TITLES, changes, figures, gate, overview, remarks, rows
from loss_doctor.reports.markdown import ICONS, escaped, plot


def render(outcome: DiffOutcome, screen: Screen) -> str:
    diff = outcome.diff
    if diff is None:
        errors = (f"- {escaped(error.message)}" for error in outcome.errors)
        return f"## {ICONS['warning']} lossdoctor diff: not graded\n\n" + "\n".join(errors) + "\n"
    table = [TITLES, ("---", *["--:"] * (len(TITLES) - 1)), *(tuple(map(escaped, row)) for row in rows(diff))]
    changed = "\n".join(f"- {escaped(line)}" for line in changes(diff))
    blocks = (
        f"## {ICONS['healthy' if diff.meets(outcome.required) else 'failed']} lossdoctor diff: {diff.grade}",
        escaped(diff.summary),
        diff.points_to and f"**Look at:** {escaped(diff.points_to)}",
        changed and f"**What changed**\n\n{changed}",
        *map(plot, figures(diff)),
        "\n".join(f"| {' | '.join(row)} |" for row in table),
        escaped(f"{diff.new} against {diff.old}: {overview(diff)}. {gate(outcome)}"),
        "\n".join(f"- {escaped(remark)}" for remark in remarks(outcome)),
    )
    return "\n\n".join(filter(None, blocks)) + "\n"
