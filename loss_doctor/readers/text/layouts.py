"""Meanings compiled to arrays, so that the fields of every frame in a chunk are extracted at once."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loss_doctor.errors import LimitError
from loss_doctor.formats.vocabulary import Vocabulary
from loss_doctor.model import limits
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import BARE_BAR, ELAPSED, SIDE_BAR, EventKind, Template, total_of
from loss_doctor.readers.store import LEFT_OUT, ColumnStore, GrowingArray
from loss_doctor.readers.text import digits
from loss_doctor.readers.text.fields import Field, non_finite_value
from loss_doctor.readers.text.interpreter import LONGEST_FRAME, Meaning

EVENT_KINDS = tuple(EventKind)
BLANK = 0  # the layout of a frame with nothing on it
_DIGITS = re.compile(r"[0-9]+")
_BARE_BAR_COLUMNS = {BARE_BAR, total_of(BARE_BAR), ELAPSED, SIDE_BAR}
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15
_MOST_THOUSANDS = 99  # a much higher power of 1,000 would overflow


class _Term(NamedTuple):
    """A number on a frame. Neighbouring terms of one column and record add up, as a time's hours and minutes do."""

    column: int
    record: int
    run: int  # its first run of digits, counted within the frame
    form: int  # as in digits.py, or 0 for a constant
    weight: str  # its factor, or the constant; as text, since NaN would not equal itself


class _Layout(NamedTuple):
    terms: tuple[_Term, ...] = ()
    templates: tuple[int, ...] = ()  # one for each record
    deciding_runs: tuple[int, ...] = ()
    event: int = -1  # an index in EVENT_KINDS
    stamped: bool = False
    bare_bar: bool = False  # a progress bar that shows no other numbers
    glued_bar: bool = False  # such a bar, and then another writer's fields
    blank: bool = False


class _ColumnTable:
    """A table that grows by rows and is read by columns."""

    def __init__(self, **dtypes: type) -> None:
        self._rows = GrowingArray(np.dtype(list(dtypes.items()), align=True))
        self._waiting: list[tuple[float, ...]] = []
        self.length = 0

    def append(self, *row: float) -> None:
        self._waiting.append(row)
        self.length += 1

    def __getitem__(self, name: str) -> np.typing.NDArray[np.int64]:
        if self._waiting:
            self._rows.extend(np.array(self._waiting, self._rows.view.dtype))
            self._waiting.clear()
        return self._rows.view[name]


class Layouts:
    """The distinct layouts seen so far. A layout's row in `table` points to its rows in the other tables."""

    def __init__(self, store: ColumnStore, vocabulary: Vocabulary) -> None:
        self._store = store
        self._vocabulary = vocabulary
        self._ids: dict[_Layout, int] = {}
        self.templates: dict[Template, int] = {}
        self.table = _ColumnTable(
            first_term=np.int64, terms=np.int64, first_record=np.int64, records=np.int64, first_deciding=np.int64,
            deciding=np.int64, event=np.int8, stamped=np.bool_, bare_bar=np.bool_, glued_bar=np.bool_,
        )  # fmt: skip
        self._terms = _ColumnTable(
            column=np.int16, record=np.int64, run=np.int64, form=np.int8, weight=np.float64, adds=np.bool_
        )
        self._records = _ColumnTable(template=np.int32)
        self._deciding = _ColumnTable(run=np.int64)
        self._register(_Layout(blank=True))

    def id_of(self, meaning: Meaning, frame: str) -> int:
        """Returns the id of the layout for a frame with this meaning, and registers the layout if it is new."""
        names = {field.name for record in meaning.records for field in record}
        # Past half of the limit, only the lines with a loss on them are read.
        if 2 * len(self._ids) >= limits.LINE_SHAPES and not any(map(self._vocabulary.mentions_loss, names)):
            meaning = meaning._replace(records=[], deciding=())
            names = set()
        needs_runs = meaning.records or meaning.deciding
        run_starts = [match.start() for match in _DIGITS.finditer(frame, 0, LONGEST_FRAME)] if needs_runs else []
        terms = [
            term
            for number, record in enumerate(meaning.records)
            for field in record
            for term in self._compile(field, number, frame, run_starts)
        ]
        deciding = [
            run
            for start, end in meaning.deciding
            for run in range(bisect_left(run_starts, start), bisect_left(run_starts, end))
        ]
        templates = tuple(self._template(record, meaning.dialect) for record in meaning.records)
        event = EVENT_KINDS.index(meaning.event) if meaning.event else -1
        is_bare = bool(names) and names <= _BARE_BAR_COLUMNS
        is_glued = BARE_BAR in names and not is_bare
        layout = _Layout(tuple(terms), templates, tuple(deciding), event, meaning.stamped, is_bare, is_glued)
        return self._ids[layout] if layout in self._ids else self._register(layout)

    def _template(self, record: list[Field], dialect: bool) -> int:
        names = tuple(field.name for field in record)
        template = Template(names, tuple(field.split for field in record), dialect=dialect)
        return self.templates.setdefault(template, len(self.templates))

    def templates_of(self, ids: Ints) -> Ints:
        """Returns the template of each record of these layouts."""
        return self._records["template"][_ranges(self.table["first_record"][ids], self.table["records"][ids])]

    def _compile(self, field: Field, record: int, frame: str, run_starts: list[int]) -> Iterator[_Term]:
        """Yields a field's terms, which find its digits by their run, since offsets differ between frames."""
        column = self._store.id_of(field.name, field.unit)
        if column == LEFT_OUT:
            return
        if not field.terms:
            yield _Term(column, record, 0, 0, str(field.constant))
        for (start, end), weight in field.terms:
            text = frame[start:end].replace("\u2212", "-")
            if (constant := non_finite_value(text)) is not None:
                yield _Term(column, record, 0, 0, str(constant))
                continue
            # Each group of "1,234.5" is a term of its own.
            groups = [text.replace(",", ".")] if field.decimal_comma else text.split(",")
            signed = -weight if text.startswith("-") else weight
            for index, group in enumerate(groups):
                factor = signed * 1000.0 ** min(len(groups) - 1 - index, _MOST_THOUSANDS)
                yield _Term(column, record, bisect_left(run_starts, start) + index, _form(group), str(factor))

    def _register(self, layout: _Layout) -> int:
        if len(self._ids) >= limits.LINE_SHAPES:
            raise LimitError("its number of line shapes", f"{limits.LINE_SHAPES:,}")
        self.table.append(
            self._terms.length, len(layout.terms), self._records.length, len(layout.templates), self._deciding.length,
            len(layout.deciding_runs), layout.event, layout.stamped, layout.bare_bar, layout.glued_bar,
        )  # fmt: skip
        for previous, term in zip((None, *layout.terms), layout.terms, strict=False):
            adds = previous is not None and previous.column == term.column and previous.record == term.record
            self._terms.append(term.column, term.record, term.run, term.form, float(term.weight), adds)
        for template in layout.templates:
            self._records.append(template)
        for run in layout.deciding_runs:
            self._deciding.append(run)
        self._ids[layout] = len(self._ids)
        return self._ids[layout]

    def extract(self, chunk: digits.Chunk, frames: Ints, ids: Ints, first_rows: Ints) -> tuple[Ints, Ints, Floats]:
        """Returns the column, row and value of every field on these frames, whose layouts are `ids`."""
        counts = self.table["terms"][ids]
        term = _ranges(self.table["first_term"][ids], counts)
        runs = chunk.first_runs(frames).repeat(counts) + self._terms["run"][term]
        rows = first_rows.repeat(counts) + self._terms["record"][term]
        form = self._terms["form"][term]
        values = self._terms["weight"][term].astype(np.float64, copy=False)
        written = slice(None) if form.all() else np.flatnonzero(form)
        with np.errstate(over="ignore"):
            values[written] *= chunk.decimals(runs[written], form[written])
        columns = self._terms["column"][term]
        adds = self._terms["adds"][term]
        if not adds.any():
            return columns, rows, values
        firsts = np.flatnonzero(~adds)
        return columns[firsts], rows[firsts], np.add.reduceat(values, firsts)

    def variants(self, chunk: digits.Chunk, ids: Ints) -> tuple[Ints, Ints]:
        """Returns the frames whose meaning depends on digits, and for each a hash of those digits and its layout."""
        frames = np.flatnonzero(self.table["deciding"][ids])
        if not len(frames):
            return frames, frames
        counts = self.table["deciding"][ids[frames]]
        within = self._deciding["run"][_ranges(self.table["first_deciding"][ids[frames]], counts)]
        values = chunk.integers(chunk.first_runs(frames).repeat(counts) + within)[0]
        mixed = (values + (within.astype(np.uint64) << np.uint64(40))) * np.uint64(_HASH_MULTIPLIER)
        mixed ^= mixed >> np.uint64(29)
        hashes = np.add.reduceat(mixed * np.uint64(_HASH_MULTIPLIER), np.cumsum(counts) - counts)
        return frames, hashes.view(np.int64) + ids[frames]


def _ranges(starts: Ints, counts: Ints) -> Ints:
    """Returns `range(start, start + count)` for each start and count, joined into one array."""
    ends = counts.cumsum()
    return np.asarray(np.arange(ends[-1]) + (starts - (ends - counts)).repeat(counts))


def _form(number: str) -> int:
    """Returns the bits for the parts that a number is written with."""
    mantissa, _, exponent = number.lower().replace("d", "e").lstrip("+-").partition("e")
    whole, _, fraction = mantissa.partition(".")
    form = digits.WHOLE if whole else 0
    if fraction:
        form |= digits.FRACTION
    if exponent:
        form |= digits.EXPONENT
    if exponent.startswith("-"):
        form |= digits.NEGATIVE_EXPONENT
    return form
