"""A sweep in a pull request or a lab notebook."""

from __future__ import annotations

from loss_doctor.display.wording import counted
from loss_doctor.model.ranking import Ranking, Sweep
from loss_doctor.reports import Screen
from loss_doctor.reports.markdown import (
    BYTES_FOR_CONTENT,
    ICONS,
    error_lines,
    escaped,
    fitting,
    left_out_note,
    plot,
    size_of,
    table_row,
)
from loss_doctor.reports.ranking import base

_MOST_ROWS, _MOST_SETTINGS, _MOST_CURVES = 100, 8, 12  # what stays readable in a comment
_ICONS = ICONS | {"stalled": "🟠"}


def render(sweep: Sweep, screen: Screen) -> str:
    ranking = sweep.ranking
    errors = error_lines(sweep)
    blocks = [f"## {ICONS['info']} lossdoctor: {base.title(sweep)}", "\n".join(errors)]
    omitted = {"input error": len(sweep.errors) - len(errors), "setting": len(ranking.columns[_MOST_SETTINGS:])}
    if ranking.runs:
        names = base.short_names(ranking)
        blocks.insert(1, _answers(sweep, names[0]))
        labels = {rank: names[rank] for rank in base.ranks_to_show(ranking, _MOST_CURVES)}
        blocks.append(plot(base.figure(ranking, labels)))
        head = _head(ranking)
        rows = [_row(ranking, rank, names[rank]) for rank in base.ranks_to_show(ranking, _MOST_ROWS)]
        rows = fitting(rows, BYTES_FOR_CONTENT - size_of((*blocks, head)))
        blocks.append("\n".join((head, *rows)))
        omitted["run"] = len(names) - len(rows)
    left_out = [counted(count, noun) for noun, count in omitted.items() if count]
    if left_out:
        blocks.append(left_out_note(left_out))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _answers(sweep: Sweep, winner_name: str) -> str:
    """Returns a list of the best run, the patterns and the notes."""
    lines = [f"**Best:** {escaped(base.winner_sentence(sweep.ranking, winner_name))}"]
    lines += [f"**Pattern:** {escaped(pattern.message)}." for pattern in sweep.ranking.patterns]
    lines += map(escaped, (*base.notes_of(sweep.ranking), *base.notices_of(sweep)))
    return "\n".join(f"- {line}" for line in fitting(lines, BYTES_FOR_CONTENT // 4))


def _head(ranking: Ranking) -> str:
    settings = ranking.columns[:_MOST_SETTINGS]
    titles = ("Rank", "Run", "Verdict", f"Best {base.metric_name(ranking)}", ranking.unit.title(), *settings, "Remarks")
    return f"{table_row(map(escaped, titles))}\n|--:|---|---|--:|--:|{'---|' * len(settings)}---|"


def _row(ranking: Ranking, rank: int, name: str) -> str:
    entry = ranking.runs[rank]
    verdict = base.verdict_of(entry)
    settings = (base.setting_cell(entry, setting) for setting in ranking.columns[:_MOST_SETTINGS])
    cells = (
        str(rank + 1),
        name,
        f"{_ICONS[verdict]} {verdict}",
        *base.best_cells(entry),
        *settings,
        base.remark(entry),
    )
    return table_row(map(escaped, cells))
