"""Finds a table's header, and so tells a table from console text."""

from __future__ import annotations

import csv
import re
from io import BytesIO
from itertools import islice
from typing import NamedTuple

from loss_doctor.formats.numbers import NUMBER
from loss_doctor.formats.vocabulary import Vocabulary
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.stream import HEAD_BYTES

_SEPARATORS = ",;\t"
_FILLING = " " + _SEPARATORS  # all that an empty row holds
_MOST_TITLE_LINES = 12
_ROWS_TO_CONFIRM, _NAMES_TO_CONFIRM = 20, 8
_LONGEST_NAME = 300
_LEAST_BARE_NUMBERS = 3
# A name may hold digits, as a chart's "lr=0.1 - loss" does, but a console line has them standing alone.
_HOLDS_A_VALUE = rf"^(?!.* - \S*[A-Za-z]\D*$)(?:\{{|.*?(?:^|[\s:=(]){NUMBER}(?:$|[\s/]))"
_NUMERIC_CELL = rf"\s*(?:tensor\()?{NUMBER}(?:[,/]\d[\deE+-]*)?(?:, .*)?\)?\s*"


class Header(NamedTuple):
    names: list[str]
    separator: str
    lines: int  # up to and including its own
    texts: frozenset[int] = frozenset()  # the columns that were seen to hold something other than plain numbers


def cells_of(line: str, separator: str) -> list[str]:
    if line and separator not in line and '"' not in line and line.isprintable():  # as most console lines are
        return [line.lstrip(" ")]
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMERIC_CELL, cell))


def find_header(head: bytes, vocabulary: Vocabulary) -> Header | None:
    """The first line of names that the lines after it fit."""
    count = _MOST_TITLE_LINES + _ROWS_TO_CONFIRM
    lines = [decode(line) for line in b"".join(islice(BytesIO(head), count)).splitlines()[:count]]
    if len(lines) > _LEAST_BARE_NUMBERS and all(map(_is_plain_number, lines[:-1])):
        return Header([], ",", 0)
    below = [line for line in lines if line.strip(_FILLING)]
    for place, line in enumerate(lines[:_MOST_TITLE_LINES]):
        separator = max(_SEPARATORS, key=line.count)
        names = _names(line, separator)
        below = below[1:] if line.strip(_FILLING) else below
        cells = (cells_of(row, separator) for row in below)
        # A line with no separator, above another with a word on it, is the start of most console logs.
        if (len(names) < 2 and not all(len(row) == 1 and _is_plain_number(row[0]) for row in cells)) or not names:
            continue
        is_tuple = line.startswith("(") and line.endswith(")")
        if is_tuple or not _are_names(names, vocabulary, needs_a_known_one=bool(place or not below)):
            continue
        rows = [cells_of(row, separator) for row in below]
        is_very_wide = len(head) >= HEAD_BYTES and len(lines) < count
        if not rows and len(names) > 1 and (is_very_wide or not place):
            return Header(names, separator, place + 1)
        fitting = [row for row in rows if len(names) // 2 < len(row) <= len(names) + 1 and any(map(_is_number, row))]
        if 2 * len(fitting) > len(rows):
            # R and pandas write a row's number in a column with no name.
            numbered = all(len(row) > len(names) and row[-1] and row[0].isdecimal() for row in fitting)
            texts = {n for row in fitting for n, cell in enumerate(row) if cell and not _is_plain_number(cell)}
            return Header([""] * numbered + names, separator, place + 1, frozenset(texts))
    return None


def any_header(data: bytes) -> Header:
    """The first line, for a file that is said to be a table."""
    first = decode(data.partition(b"\n")[0])
    separator = max(_SEPARATORS, key=first.count)
    return Header(_names(first, separator), separator, 1)


def next_header(data: bytes, current: Header, vocabulary: Vocabulary) -> tuple[int, Header | None]:
    """Where another header begins among the rows, or their end."""
    for line in re.finditer(rb"(?m)^[^\d\n]{4}.*", data):
        names = _names(decode(line[0]), current.separator)
        if len(names) > 1 and not any(map(_is_number, names)) and sum(map(vocabulary.knows, names)) > 1:
            return line.start(), Header(names, current.separator, 1, current.texts)
    return len(data), None


def _names(line: str, separator: str) -> list[str]:
    return [name.strip() for name in cells_of(line.removeprefix("#"), separator)]


def _are_names(names: list[str], vocabulary: Vocabulary, needs_a_known_one: bool) -> bool:
    if any(map(_is_number, names[:_NAMES_TO_CONFIRM])):
        return False
    # A line of code or a printed list, cut at its commas.
    if names[0].count("(") > names[0].count(")") or names[0].count("[") > names[0].count("]"):
        return False
    plain = [name for name in names if not re.match(_HOLDS_A_VALUE, name[:_LONGEST_NAME])]
    known = any(vocabulary.knows(name.rpartition(" - ")[2]) or name.lower() == "value" for name in plain)
    return (known and 2 * len(plain) >= len(names)) or (not needs_a_known_one and len(plain) == len(names))


def _is_plain_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
