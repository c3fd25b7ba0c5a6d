"""The page around a report: self-contained, and with a policy that lets only our script run."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from loss_doctor.display.wording import listed
from loss_doctor.model.results import Outcome
from loss_doctor.reports.paths import shortened

_LONGEST_SUBJECT = 40  # of each input that the page's title names
_SCRIPTS = ("axes.js", "panel.js", "plot.js", "page.js")  # each uses those before it


def escape(text: object) -> str:
    return str(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")


def tag(name: str, text: object, classes: str = "") -> str:
    """Returns an element around escaped text."""
    attribute = f' class="{classes}"' if classes else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"


def badge(status: str) -> str:
    return tag("span", status, f"badge {status}")


def number_cell(text: str, value: object) -> str:
    """Returns a cell that shows `text` and sorts by `value`, or last if that is no number."""
    sort_key = value if isinstance(value, int | float) else "nan"
    return f'<td class="number" data-sort="{sort_key}">{escape(text)}</td>'


def scrolling(table: str, label: str) -> str:
    """Wraps a table's content so that its columns stay whole on a narrow screen, and it scrolls by keyboard."""
    return f'<div class="table" tabindex="0" role="region" aria-label="{label}"><table>{table}</table></div>'


def sortable(columns: Sequence[tuple[str, bool]], rows: Iterable[str]) -> str:
    """Returns a table that sorts on a click. Each column is a title, and whether it holds numbers."""
    head = "".join(f"<th{' class=number' if numeric else ''}>{tag('button', title)}</th>" for title, numeric in columns)
    body = "\n".join(rows)
    return scrolling(f"<thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody>", "Runs")


def plot_box(index: int) -> str:
    """Returns the element in which the script draws the document's plot of this index, in place of its text."""
    return f'<div class="plots" data-plot="{index}">A plot is missing here: it needs JavaScript.</div>'


def subject_of(outcome: Outcome) -> str:
    """Returns what was scanned, in a few words."""
    inputs = [run.input for run in outcome.diagnoses] + [error.input for error in outcome.errors]
    return listed(shortened(list(dict.fromkeys(inputs)), _LONGEST_SUBJECT), most=2)


def document(subject: str, heading: str, body: Iterable[str], plots: Sequence[object]) -> str:
    """Returns the whole page. The `subject` leads its title, since a tab shows only the start of that."""
    data = json.dumps(plots, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    style, *scripts = ((Path(__file__).parent / name).read_text(encoding="utf-8") for name in ("page.css", *_SCRIPTS))
    script = "\n".join(('"use strict";', *scripts))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    content = "\n".join(filter(None, body))
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="lossdoctor" content="report">
{tag("title", f"{subject} - {heading}")}
<style>{style}</style>
<main>
{tag("h1", heading)}
{content}
</main>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</html>
"""
    return page.encode("ascii", "xmlcharrefreplace").decode()
