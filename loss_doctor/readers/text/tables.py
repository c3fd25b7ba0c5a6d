"""Rows of numbers under a header line, as notebooks and Ultralytics print them."""

from __future__ import annotations

import re

from loss_doctor.model.log import Role
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.text.fields import NUMBER, Field

_MOST_HEADERS = 50
_MOST_NAME_WORDS = 3
# From the surest way to cut a line into cells to the least sure.
_CELLS = tuple(re.compile(cell) for cell in (r"[^\t|│┃]+", r"[^\s|│┃]+(?: [^\s|│┃]+)*", r"[^\s|│┃]+"))
_CELL_VALUE = re.compile(rf"\s*({NUMBER})(?:/\d+|[A-Za-z%]{{1,3}})?:?\s*")
_ROW_START = re.compile(r"[\s|│┃]*\d[\d./]*(?:[\s|│┃]|$)")
# YOLOv5 before 6.2 names its loss terms without the word.
_YOLO_TERMS = {"box": "box_loss", "obj": "obj_loss", "cls": "cls_loss", "GIoU": "GIoU_loss", "total": "total_loss"}


class Tables:
    """Remembers the headers seen so far."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._headers: dict[int, list[str]] = {}
        self.revision = 0

    def learn_header(self, text: str) -> bool:
        if self.revision >= _MOST_HEADERS or re.search(r"[=:,{]|(?<![\w@.-])\d", text):
            return False
        found = False
        for cell in reversed(_CELLS):
            names = [name.strip() for name in cell.findall(text) if name.strip()]
            if {"obj", "cls"} <= set(names):
                names = [_YOLO_TERMS.get(name, name) for name in names]
            roles = {self._options.role(name) for name in names}
            short = all(len(name.split()) <= _MOST_NAME_WORDS for name in names)
            # Without a counter, only wide gaps tell a header from a sentence.
            spaced_out = cell is not _CELLS[-1] and len(names) > 1
            if short and Role.LOSS in roles and (spaced_out or roles & {Role.STEP, Role.EPOCH}):
                found = True
                if self._headers.get(len(names)) != names:
                    self._headers[len(names)] = names
                    self.revision += 1
        return found

    @staticmethod
    def may_be_row(text: str) -> bool:
        return bool(_ROW_START.match(text))

    def row_fields(self, text: str) -> list[Field]:
        for cell in _CELLS:
            cells = [match for match in cell.finditer(text) if match[0].strip(": ")]
            values = [_CELL_VALUE.fullmatch(text, *match.span()) for match in cells]
            names = self._headers.get(len(cells))
            if names and 2 * sum(map(bool, values)) > len(cells) - 1:
                named = zip(names, map(self._options.role, names), values, strict=True)
                return [
                    Field.at(name, role, value.span(1))
                    for name, role, value in named
                    if value and role is not Role.TIME
                ]
        return []
