"""Jupyter notebooks: what their cells printed, showed as tables and raised. The code is not read.

Nor are the values of cells, which show what the author looked at, unless they are a history or hold a NaN loss.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

from loss_doctor.formats.vocabulary import Vocabulary
from loss_doctor.model.log import CELL_MARK, DEAD_KERNEL, Log
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.console import Console
from loss_doctor.readers.json_text import load_json
from loss_doctor.readers.shown_frame import history_in
from loss_doctor.readers.text.bars import find_bar

_LONGEST_BAR = 1000  # characters at the end of an output that are searched for a progress bar
_ONE_RECORD_A_LINE = re.compile(rb"\{[^\n]+\}\r?\n\{")
_STYLE_OF_PANDAS = ".dataframe tbody"  # the tables of transformers and fastai borrow its class, but not this
_BROKEN_LOSS = re.compile(r"(?i)loss['\"]? ?[:=] ?(?:nan|inf)\b")
_UNREAD_FRAME = "Left out a data frame with a loss: it has no step or epoch, or is not shown whole. Save it as CSV."


class NotebookReader(DocumentReader):
    name = "notebook"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        # The keys come in any order, and a pasted picture or the state of Colab's widgets can fill the head.
        signs = (
            b'"cells"',
            b'"cell_type"',
            b'"nbformat"',
            b'"nbformat_minor"',
            b'"attachments"',
            b'"kernelspec"',
            b"vnd.jupyter.widget",
        )
        is_one_document = not _ONE_RECORD_A_LINE.match(head)
        return (
            head.lstrip().startswith(b"{")
            and is_one_document
            and (sum(sign in head for sign in signs) > 1 or file.suffix == ".ipynb")
        )

    def read(self) -> list[Log]:
        document, notices = load_json(self.files[0], self.options)
        console = Console(self.options)
        remarks: set[str] = set()
        for cell in _objects(document, "cells"):
            outputs = list(_objects(cell, "outputs"))
            if outputs:
                console.end_lines()
                console.write("", f"{CELL_MARK}\n".encode())
            for output in outputs:
                stream, text = _text(output.get("name")), _shown(output, self.options.vocabulary, remarks)
                if not stream:  # a table or an error
                    text += "\n"
                elif find_bar(text[-_LONGEST_BAR:].rpartition("\n")[2]):
                    # Jupyter keeps only a bar's last draw in each output, without the carriage return before it.
                    text += "\r"
                console.write(stream, text.encode(errors="replace"))
        log = console.alone(self.name, str(self.files[0]))
        return [replace(log, notices=(*log.notices, *notices, *remarks))]


def _objects(holder: Any, key: str) -> Iterator[dict[str, Any]]:
    """Returns the JSON objects listed under a key, and none if the document is shaped otherwise."""
    items = holder.get(key) if isinstance(holder, dict) else None
    return (item for item in (items if isinstance(items, list) else ()) if isinstance(item, dict))


def _text(value: object) -> str:
    return "".join(map(str, value)) if isinstance(value, list) else str(value or "")


def _shown(output: dict[str, Any], vocabulary: Vocabulary, remarks: set[str]) -> str:
    """Returns a cell's output as a console would show it, and adds to `remarks` if a loss is left out."""
    if "ename" in output:
        reason = output.get("evalue")
        # VS Code names no exception when its kernel dies, and says why in the traceback's place.
        if not reason and not output["ename"]:
            reason = output.get("traceback")
        if reason == "ignored" and isinstance(frames := output.get("traceback"), list) and frames:  # Colab's
            named = (_text(frame) for frame in reversed(frames) if _text(output["ename"]) in _text(frame))
            reason = next(named, "").partition(": ")[2]
        first_line = _text(reason).partition("\n")[0]
        return f"Traceback (most recent call last):\n{output['ename'] or DEAD_KERNEL}: {first_line}"
    data = output["data"] if isinstance(output.get("data"), dict) else {}
    page = _text(data.get("text/html"))
    if "<table" in page:
        tables = _TableParser()
        tables.feed(page.replace("<![", "&lt;!["))  # the parser would raise on "<!["
        if _STYLE_OF_PANDAS not in page:
            return "\n".join("\t".join(row) for row in tables.rows)
        if (history := history_in(tables.rows, vocabulary)) is None:
            remarks.add(_UNREAD_FRAME)
        return history or ""
    text = _text(output.get("text") or data.get("text/plain"))
    return text if output.get("output_type") != "execute_result" or _BROKEN_LOSS.search(text) else ""


class _TableParser(HTMLParser):
    """Collects the text of each row's cells. transformers and fastai show their progress as HTML tables."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[str]] = [[]]
        self._in_cell = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag: str) -> None:
        if tag in ("td", "th", "tr"):
            self._in_cell = False

    def handle_data(self, data: str) -> None:
        if self._in_cell and self.rows[-1]:
            self.rows[-1][-1] += data.strip()
