"""Rows of numbers under a header line, as notebooks, numpy and Ultralytics print them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from loss_doctor.formats.numbers import NUMBER
from loss_doctor.formats.vocabulary import Sense, Vocabulary
from loss_doctor.model.log import total_of
from loss_doctor.readers.text.fields import Field

_MOST_HEADERS = 50  # each new header makes the engine interpret the rows below it again
_MOST_NAME_WORDS = 3  # a cell with more is a phrase, and no column's name
_LEAST_CELLS_OF_A_CUT_ROW = 5  # fewer numbers could fit a wider header by chance
# From the surest way to cut a line into cells to the least sure.
_CELLS = tuple(re.compile(cell) for cell in (r"[^\t|│┃]+", r"[^\s|│┃]+(?: [^\s|│┃]+)*", r"[^\s|│┃]+"))
_CELL_VALUE = re.compile(rf"\s*({NUMBER})(?:/(\d+)|[A-Za-z%]{{1,3}})?:?\s*")
_NOT_A_HEADER = re.compile(r"[=:,{]|(?<![\w@.-])-?\d")
_CUT_BAR = re.compile(r"(?<=:) {1,3}\d{1,3}%\|.*")  # all that a narrow terminal leaves of the bar after a row
_BORDER = " \t|│┃"
_TUPLE_MARKS = str.maketrans("(,)", "\t\t\t")
# YOLOv5 before 6.2 names its loss terms without the word.
_YOLO_TERMS = {"box": "box_loss", "obj": "obj_loss", "cls": "cls_loss", "GIoU": "GIoU_loss", "total": "total_loss"}
_LOGGER_PREFIX = re.compile(r".{0,160}?\b(?:INFO|DEBUG)\b(?: [-|] |\]:? ?|: ?| )")


def without_prefix(text: str) -> str:
    """Blanks out what a logger puts before each line, which is no cell. Offsets are kept."""
    prefix = _LOGGER_PREFIX.match(text) if "INFO" in text or "DEBUG" in text else None
    return text[prefix.end() :].rjust(len(text)) if prefix else text


def _is_tuple(text: str) -> bool:
    return text.startswith("(") and text.rstrip().endswith(")")


def _without_tuple(text: str) -> str:
    return text.translate(_TUPLE_MARKS) if _is_tuple(text) else text


def _has_a_suffix(value: re.Match[str] | None) -> bool:
    return value is not None and bool(value.string[value.end(1) : value.end()].strip(": \t"))


class _Form(NamedTuple):
    """How a row is written. That tells it from the rows of another table that is as wide."""

    has_tabs: bool  # as a notebook's rows do
    with_suffix: frozenset[int]  # the cells that have a total or a unit, as in "3/10" and "4.1G"

    def fits(self, later: _Form) -> bool:
        """False if the tabs are gone, or both the total in front and a unit. Rows do change in lesser ways."""
        bare = self.with_suffix - later.with_suffix
        return (later.has_tabs or not self.has_tabs) and not (0 in bare and len(bare) > 1)


class Tables:
    """Remembers the headers seen so far, and names the cells of rows by them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._headers: dict[int, list[str]] = {}  # by their number of cells
        self._forms: dict[tuple[str, ...], _Form] = {}  # of each header's last row
        self.revision = 0  # goes up whenever a header is added or replaced

    def learn_header(self, text: str) -> bool:
        """Remembers a line if it is a header, and returns whether it is."""
        text = text.rstrip().removesuffix("\\")  # pandas' sign that the table goes on below
        is_marked = text.lstrip().startswith("#") or _is_tuple(text)
        if is_marked:
            text = text.strip("#() ").replace(", ", "\t")
        if self.revision >= _MOST_HEADERS or _NOT_A_HEADER.search(text):
            return False
        found = False
        for cell in reversed(_CELLS):
            names = [name.strip() for name in cell.findall(text) if name.strip()]
            if {"obj", "cls"} <= set(names):
                names = [_YOLO_TERMS.get(name, name) for name in names]
            if self._are_names(names, set_apart=is_marked or cell is not _CELLS[-1]):
                found = True
                if self._headers.get(len(names)) != names:
                    self._headers[len(names)] = names
                    self.revision += 1
        return found

    def _are_names(self, names: list[str], set_apart: bool) -> bool:
        """Whether cells are a header's, which takes two of three signs: a loss, a counter, and being `set_apart`.

        A sentence may hold a counter's name or a loss's, but seldom has both, or wide gaps between its words.
        """
        if len(names) < 2 or any(len(name.replace(" / ", "/").split()) > _MOST_NAME_WORDS for name in names):
            return False
        has_loss = any(map(self._vocabulary.mentions_loss, names))
        has_counter = any(self._vocabulary.means(name, Sense.STEP, Sense.EPOCH) for name in names)
        return [has_loss, has_counter, set_apart].count(True) >= 2

    def _cut_header(self, values: Sequence[re.Match[str] | None]) -> list[str] | None:
        """Returns the first names of a header that is a little wider than a row, or None if there is none.

        A row that is a bar's title, as YOLO's are, loses its last cells to a narrow terminal.
        """
        if len(values) < _LEAST_CELLS_OF_A_CUT_ROW or not (values[0] and values[0][2] and all(values)):
            return None
        for lost in (1, 2, 3):
            names = self._headers.get(len(values) + lost)
            if names and self._vocabulary.means(names[0], Sense.EPOCH):
                return names[: len(values)]
        return None

    @staticmethod
    def may_be_row(text: str) -> bool:
        first = _without_tuple(text).lstrip(_BORDER).replace("|", " ").split(maxsplit=1)[:1]
        return bool(first and _CELL_VALUE.fullmatch(first[0].rstrip(_BORDER)))

    def row_fields(self, text: str) -> list[Field]:
        """Returns a row's numbers under the names of the header that fits it, or none if no header does."""
        text = _CUT_BAR.sub("", _without_tuple(text))
        cuts = [[match for match in cell.finditer(text) if match[0].strip(": ")] for cell in _CELLS]
        # R and pandas write a row's number in a column with no name.
        unnumbered = (cells[1:] for cells in cuts if cells and "/" not in cells[0][0])
        for cells in (*cuts, *unnumbered):
            values = [_CELL_VALUE.fullmatch(text, *match.span()) for match in cells]
            names = self._headers.get(len(cells)) or self._cut_header(values)
            if names and 2 * sum(map(bool, values)) >= len(cells):
                form = _Form("\t" in text, frozenset(n for n, value in enumerate(values) if _has_a_suffix(value)))
                if not self._forms.get(tuple(names), form).fits(form):
                    continue
                self._forms[tuple(names)] = form
                named = [(name, value) for name, value in zip(names, values, strict=True) if value]
                totals = [Field.at(total_of(name), value.span(2)) for name, value in named if value[2]]
                return [Field.at(name, value.span(1)) for name, value in named] + totals
        return []
