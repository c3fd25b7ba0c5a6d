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
_EMPTY_ROW_CHARACTERS = " " + _SEPARATORS
_MOST_TITLE_LINES = 12  # searched for the header, since a title or comments may come first
# A sample of the rows and names is enough to tell a table, and bounds the work on a large one.
_ROWS_TO_CONFIRM = 20
_NAMES_TO_CONFIRM = 8
_LONGEST_NAME = 300
_LEAST_BARE_NUMBERS = 3  # lines of one number each that make a table with no header
# A name may hold digits, as a chart's "lr=0.1 - loss" does, but a console line has them standing alone.
_HOLDS_A_VALUE = rf"^(?!.* - \S*[A-Za-z]\D*$)(?:\{{|.*?(?:^|[\s:=(]){NUMBER}(?:$|[\s/]))"
_NUMERIC_CELL = rf"\s*(?:tensor\()?{NUMBER}(?:[,/]\d[\deE+-]*)?(?:, .*)?\)?\s*"


class Header(NamedTuple):
    names: list[str]
    separator: str
    lines: int  # how many lines come before the first row
    text_columns: frozenset[int] = frozenset()  # seen to hold something other than plain numbers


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
    """Returns the first line of names that the lines below it fit, or None if the text is no table."""
    count = _MOST_TITLE_LINES + _ROWS_TO_CONFIRM
    lines = [decode(line) for line in b"".join(islice(BytesIO(head), count)).splitlines()[:count]]
    if len(lines) > _LEAST_BARE_NUMBERS and all(map(_is_plain_number, lines[:-1])):
        return Header([], ",", 0)
    is_very_wide = len(head) >= HEAD_BYTES and len(lines) < count
    below = [line for line in lines if line.strip(_EMPTY_ROW_CHARACTERS)]
    for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
        if line.strip(_EMPTY_ROW_CHARACTERS):
            below = below[1:]
        separator = max(_SEPARATORS, key=line.count)
        names = _names(line, separator)
        # A line with no separator, above another with a word on it, is the start of most console logs.
        if not names or (len(names) == 1 and not _are_single_numbers(below, separator)):
            continue
        is_tuple = line.startswith("(") and line.endswith(")")
        if is_tuple or not _are_names(names, vocabulary, needs_known_name=index > 0 or not below):
            continue
        header = Header(names, separator, index + 1)
        if not below and len(names) > 1 and (is_very_wide or index == 0):
            return header
        if confirmed := _confirmed(header, below):
            return confirmed
    return None


def _are_single_numbers(lines: list[str], separator: str) -> bool:
    rows = (cells_of(line, separator) for line in lines)
    return all(len(row) == 1 and _is_plain_number(row[0]) for row in rows)


def _confirmed(header: Header, below: list[str]) -> Header | None:
    """Returns the header with what the lines below show about its columns, or None unless most of them fit it."""
    names = header.names
    rows = [cells_of(line, header.separator) for line in below]
    fitting = [row for row in rows if len(names) // 2 < len(row) <= len(names) + 1 and any(map(_is_number, row))]
    if 2 * len(fitting) <= len(rows):
        return None
    # R and pandas write a row's number in a column with no name.
    if all(len(row) > len(names) and row[-1] and row[0].isdecimal() for row in fitting):
        names = ["", *names]
    fitting = [row for row in fitting if not row[0].startswith("#")] or fitting  # the others are comments
    text_columns = {index for row in fitting for index, cell in enumerate(row) if cell and not _is_plain_number(cell)}
    return header._replace(names=names, text_columns=frozenset(text_columns))


def first_line_as_header(data: bytes) -> Header:
    """For a file that the user says is a table, though no header was found in it."""
    first = decode(data.partition(b"\n")[0])
    separator = max(_SEPARATORS, key=first.count)
    return Header(_names(first, separator), separator, 1)


def next_header(data: bytes, current: Header, vocabulary: Vocabulary) -> tuple[int, Header | None]:
    """Returns the offset of another header among the rows and that header, or else the end of the data and None."""
    for line in re.finditer(rb"(?m)^[^\d\n]{4}.*", data):
        names = _names(decode(line[0]), current.separator)
        if len(names) > 1 and not any(map(_is_number, names)) and sum(map(vocabulary.knows, names)) > 1:
            return line.start(), Header(names, current.separator, 1, current.text_columns)
    return len(data), None


def _names(line: str, separator: str) -> list[str]:
    return [name.strip() for name in cells_of(line.removeprefix("#"), separator)]


def _are_names(names: list[str], vocabulary: Vocabulary, needs_known_name: bool) -> bool:
    if any(map(_is_number, names[:_NAMES_TO_CONFIRM])):
        return False
    # A line of code or a printed list, cut at its commas.
    if names[0].count("(") > names[0].count(")") or names[0].count("[") > names[0].count("]"):
        return False
    plain = [name for name in names if not re.match(_HOLDS_A_VALUE, name[:_LONGEST_NAME])]
    has_known_name = any(vocabulary.knows(name.rpartition(" - ")[2]) or name.lower() == "value" for name in plain)
    return (has_known_name and 2 * len(plain) >= len(names)) or (not needs_known_name and len(plain) == len(names))


def _is_plain_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
