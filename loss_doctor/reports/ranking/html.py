"""A sweep on one page. The plot stays in view above the table, and a row and its curve highlight each other."""

from __future__ import annotations

from loss_doctor.display.wording import listed
from loss_doctor.model.ranking import Entry, Ranking, Sweep
from loss_doctor.reports import Screen
from loss_doctor.reports.html.page import document, escape, plot_box, tag
from loss_doctor.reports.html.plots import figure_data
from loss_doctor.reports.ranking import base

_MOST_COLUMNS = 30
# Buckets of one curve. Shared among the runs, so that the page stays near 1 MB and redraws at once.
_BUCKETS_IN_ALL, _MOST_BUCKETS, _LEAST_BUCKETS = 24_000, 1000, 12
_STYLE = """<style>
main { max-width: 1200px; }
.stalled { --accent: var(--error); }
.ranking { max-height: max(260px, 100vh - 400px); margin-top: 8px; overflow: auto; white-space: nowrap; }
.ranking th { position: sticky; top: 0; background: var(--paper); }
.ranking td { max-width: 420px; overflow: hidden; text-overflow: ellipsis; }
</style>"""


def render(sweep: Sweep, screen: Screen) -> str:
    ranking, title = sweep.ranking, f"lossdoctor: {base.title(sweep)}"
    errors = [tag("p", f"Not judged: {error.message}", "incident error") for error in sweep.errors]
    if not ranking.runs:
        return document(title, errors, [])
    names = base.short_names(ranking)
    hidden = ranking._columns[_MOST_COLUMNS:]
    body = (
        _STYLE,
        f"<p><b>Best:</b> {escape(base.winner(ranking, names[0]))}</p>",
        *(f"<p><b>Pattern:</b> {escape(pattern.message)}.</p>" for pattern in ranking.patterns),
        *(tag("p", note, "quiet") for note in ranking.notes),
        tag("p", "The curves are of the training loss.", "quiet") if ranking._draws_training_loss else "",
        plot_box(0),
        _table(ranking, names),
        tag("p", f"Not shown: {listed(hidden)}. The JSON report has them.", "quiet") if hidden else "",
        *(tag("p", notice, "quiet") for notice in base.notices_of(sweep)),
        *errors,
    )
    buckets = min(_MOST_BUCKETS, max(_LEAST_BUCKETS, _BUCKETS_IN_ALL // len(names)))
    return document(title, body, [figure_data(base.figure(ranking, dict(enumerate(names)), name_all=True), buckets)])


def _table(ranking: Ranking, names: list[str]) -> str:
    settings = ranking._columns[:_MOST_COLUMNS]
    numeric = [any(type(entry.settings.get(name)) in (int, float) for entry in ranking.runs) for name in settings]
    columns = [("Rank", True), ("Run", False), ("Verdict", False), (f"Best {base.measure_of(ranking)}", True)]
    columns += [(ranking.unit.title(), True), *zip(settings, numeric, strict=True), ("Remarks", False)]
    head = "".join(f"<th{' class=number' * right}>{tag('button', title)}</th>" for title, right in columns)
    rows = "\n".join(
        _row(place, name, entry, dict(zip(settings, numeric, strict=True)))
        for place, (name, entry) in enumerate(zip(names, ranking.runs, strict=True))
    )
    return f'<div class="ranking"><table><thead><tr>{head}</tr></thead><tbody>\n{rows}\n</tbody></table></div>'


def _row(place: int, name: str, entry: Entry, is_numeric: dict[str, bool]) -> str:
    verdict = base.verdict_of(entry)
    settings = ((base.setting_text_of(entry, key), entry.settings.get(key), is_numeric[key]) for key in is_numeric)
    cells = (
        _number(f"{place + 1:,}", place),
        f'<td title="{escape(entry.name)}">{escape(name)}</td>',
        f"<td>{tag('span', verdict, f'badge {verdict}')}</td>",
        *map(_number, base.best_cells(entry), (entry.best, entry.best_step)),
        *(_number(text, value) if numeric else tag("td", text) for text, value, numeric in settings),
        tag("td", base.remark(entry)),
    )
    return f'<tr data-line="{place}">{"".join(cells)}</tr>'


def _number(text: str, value: object) -> str:
    return f'<td class="number" data-sort="{value if type(value) in (int, float) else "nan"}">{escape(text)}</td>'
