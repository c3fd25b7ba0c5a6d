"""A diff for a pull request."""

from __future__ import annotations

from loss_doctor.model.results import DiffOutcome
from loss_doctor.reports import Screen
from loss_doctor.reports.diff.base import TITLES, changes, figures, gap_rows, gate_sentence, overview, remarks
from loss_doctor.reports.markdown import ICONS, escaped, plot, table_row


def render(outcome: DiffOutcome, screen: Screen) -> str:
    diff = outcome.diff
    if diff is None:
        errors = (f"- {escaped(error.message)}" for error in outcome.errors)
        return f"## {ICONS['warning']} lossdoctor diff: not graded\n\n" + "\n".join(errors) + "\n"
    alignments = ("---", *("--:" for _ in TITLES[1:]))
    table = [TITLES, alignments, *(tuple(map(escaped, row)) for row in gap_rows(diff))]
    changed = "\n".join(f"- {escaped(line)}" for line in changes(diff))
    blocks = (
        f"## {ICONS['healthy' if diff.meets(outcome.required) else 'failed']} lossdoctor diff: {diff.grade}",
        escaped(diff.summary),
        f"**Look at:** {escaped(diff.points_to)}" if diff.points_to else "",
        f"**What changed**\n\n{changed}" if changed else "",
        *map(plot, figures(diff)),
        "\n".join(map(table_row, table)),
        escaped(f"{diff.new} against {diff.old}: {overview(diff)}. {gate_sentence(outcome)}"),
        "\n".join(f"- {escaped(remark)}" for remark in remarks(outcome)),
    )
    return "\n\n".join(filter(None, blocks)) + "\n"
