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

_LONGEST_SUBJECT = 40
_SCRIPTS = ("axes.js", "panel.js", "plot.js", "page.js")  # each uses those before it


def escape(text: object) -> str:
    return str(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")


def tag(name: str, text: object, classes: str = "") -> str:
    attribute = f' class="{classes}"' if classes else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"


def badge(status: str) -> str:
    return tag("span", status, f"badge {status}")


def number_cell(text: str, value: object) -> str:
    """It sorts by `value`, and comes last if that is no number."""
    return f'<td class="number" data-sort="{value if isinstance(value, int | float) else "nan"}">{escape(text)}</td>'


def scrolling(table: str, label: str) -> str:
    """A table that keeps its columns whole on a narrow screen, and can be scrolled by keyboard."""
    return f'<div class="table" tabindex="0" role="region" aria-label="{label}"><table>{table}</table></div>'


def sortable(columns: Sequence[tuple[str, bool]], rows: Iterable[str]) -> str:
    """Each column is a title, and whether it holds numbers."""
    head = "".join(f"<th{' class=number' * is_number}>{tag('button', title)}</th>" for title, is_number in columns)
    return scrolling(f"<thead><tr>{head}</tr></thead><tbody>\n{chr(10).join(rows)}\n</tbody>", "Runs")


def plot_box(place: int) -> str:
    """Where the plot at this place in the document's data is drawn. The script replaces its text."""
    return f'<div class="plots" data-plot="{place}">A plot is missing here: it needs JavaScript.</div>'


def subject_of(outcome: Outcome) -> str:
    """What was scanned, in a few words."""
    inputs = [one.input for one in outcome.diagnoses] + [one.input for one in outcome.errors]
    return listed(shortened(list(dict.fromkeys(inputs)), _LONGEST_SUBJECT), most=2)


def document(subject: str, heading: str, body: Iterable[str], plots: Sequence[object]) -> str:
    """The `subject` leads the title, since a tab shows only the start of that."""
    data = json.dumps(plots, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    style, *scripts = ((Path(__file__).parent / name).read_text(encoding="utf-8") for name in ("page.css", *_SCRIPTS))
    script = "\n".join(('"use strict";', *scripts))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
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
{chr(10).join(filter(None, body))}
</main>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</html>
"""
    return page.encode("ascii", "xmlcharrefreplace").decode()
