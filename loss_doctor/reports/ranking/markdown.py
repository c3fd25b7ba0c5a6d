"""A sweep in a pull request or a lab notebook."""

from __future__ import annotations

from loss_doctor.display.wording import counted
from loss_doctor.model.ranking import Entry, Ranking, Sweep
from loss_doctor.reports import Screen
from loss_doctor.reports.markdown import ICONS, MOST_CHARACTERS, escaped, fitting, plot
from loss_doctor.reports.ranking import base

_MOST_ROWS, _MOST_COLUMNS, _MOST_CURVES, _MOST_ERRORS = 100, 8, 12, 20
_KEPT_FOR_THE_CLOSING_NOTE = 300
_ICONS = ICONS | {"stalled": "🟠"}


def render(sweep: Sweep, screen: Screen) -> str:
    ranking, room = sweep.ranking, MOST_CHARACTERS - _KEPT_FOR_THE_CLOSING_NOTE
    errors = [f"- **Not judged:** {escaped(error.message)}" for error in sweep.errors[:_MOST_ERRORS]]
    errors = fitting(errors, room // 6)
    blocks = [f"## {ICONS['info']} lossdoctor: {base.title(sweep)}", "\n".join(errors)]
    left_out = {"input error": len(sweep.errors) - len(errors), "setting": len(ranking._columns[_MOST_COLUMNS:])}
    if ranking.runs:
        names = base.short_names(ranking)
        lines = [f"**Best:** {escaped(base.winner(ranking, names[0]))}"]
        lines += [f"**Pattern:** {escaped(pattern.message)}." for pattern in ranking.patterns]
        lines += map(escaped, (*base.notes_of(ranking), *base.notices_of(sweep)))
        blocks.insert(1, "\n".join(f"- {line}" for line in fitting(lines, room // 4)))
        blocks.append(plot(base.figure(ranking, {place: names[place] for place in base.picked(ranking, _MOST_CURVES)})))
        rows = [_row(ranking, place, names[place], ranking.runs[place]) for place in base.picked(ranking, _MOST_ROWS)]
        head = _head(ranking)
        rows = fitting(rows, room - sum(len(block.encode()) + 2 for block in (*blocks, head)))
        blocks.append("\n".join((head, *rows)))
        left_out["run"] = len(names) - len(rows)
    if parts := [counted(count, noun) for noun, count in left_out.items() if count]:
        blocks.append(f"*Left out to fit a comment: {', '.join(parts)}. The JSON report has everything.*")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _head(ranking: Ranking) -> str:
    settings = ranking._columns[:_MOST_COLUMNS]
    titles = ("Rank", "Run", "Verdict", f"Best {base.measure_of(ranking)}", ranking.unit.title(), *settings, "Remarks")
    return f"| {' | '.join(map(escaped, titles))} |\n|--:|---|---|--:|--:|{'---|' * len(settings)}---|"


def _row(ranking: Ranking, place: int, name: str, entry: Entry) -> str:
    verdict = base.verdict_of(entry)
    settings = (base.setting_text_of(entry, name) for name in ranking._columns[:_MOST_COLUMNS])
    cells = (
        str(place + 1),
        name,
        f"{_ICONS[verdict]} {verdict}",
        *base.best_cells(entry),
        *settings,
        base.remark(entry),
    )
    return f"| {' | '.join(map(escaped, cells))} |"
