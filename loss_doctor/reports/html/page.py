"""The page around a report: self-contained, and with a policy that lets only our script run."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path


def escape(text: object) -> str:
    return str(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")


def tag(name: str, text: object, classes: str = "") -> str:
    attribute = f' class="{classes}"' if classes else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"


def plot_box(place: int) -> str:
    """Where the plots at this place in the document's data are drawn."""
    return f'<div class="plots" data-run="{place}"></div>'


def document(title: str, body: Iterable[str], plots: Sequence[object]) -> str:
    data = json.dumps(plots, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    style, script = ((Path(__file__).parent / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
{tag("title", title)}
<style>{style}</style>
<main>
{tag("h1", title)}
{chr(10).join(filter(None, body))}
</main>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</html>
"""
    return page.encode("ascii", "xmlcharrefreplace").decode()
