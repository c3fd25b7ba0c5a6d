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
from loss_doctor.readers.store import LEFT_OUT, ColumnStore, Growing
from loss_doctor.readers.text import digits
from loss_doctor.readers.text.fields import Field, non_finite_value
from loss_doctor.readers.text.interpreter import LONGEST_FRAME, Meaning

EVENT_KINDS = tuple(EventKind)
BLANK = 0  # the layout of a frame with nothing on it
_DIGITS = re.compile(r"[0-9]+")
_BARE_BAR_COLUMNS = {BARE_BAR, total_of(BARE_BAR), ELAPSED, SIDE_BAR}
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15


class _Part(NamedTuple):
    """A number on a frame. Neighbouring parts of one column and record add up."""

    column: int
    record: int
    run: int  # its first run of digits, counted within the frame
    form: int  # 0 for a constant
    weight: str  # as text, since NaN would not equal itself


class _Layout(NamedTuple):
    parts: tuple[_Part, ...] = ()
    templates: tuple[int, ...] = ()  # one for each record
    deciding_runs: tuple[int, ...] = ()
    event: int = -1
    stamped: bool = False
    bare_bar: bool = False
    glued_bar: bool = False  # a bare bar, then another writer's fields
    blank: bool = False


class _Arrays:
    """A table that grows by rows and is read by columns."""

    def __init__(self, **dtypes: type) -> None:
        self._rows = Growing(np.dtype(list(dtypes.items()), align=True))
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
    def __init__(self, store: ColumnStore, vocabulary: Vocabulary) -> None:
        self._store, self._vocabulary = store, vocabulary
        self._ids: dict[_Layout, int] = {}
        self.templates: dict[Template, int] = {}
        self.table = _Arrays(
            first_part=np.int64, parts=np.int64, first_record=np.int64, records=np.int64, first_deciding=np.int64,
            deciding=np.int64, event=np.int8, stamped=np.bool_, bare_bar=np.bool_, glued_bar=np.bool_,
        )  # fmt: skip
        self._parts = _Arrays(
            column=np.int16, record=np.int64, run=np.int64, form=np.int8, weight=np.float64, adds=np.bool_
        )
        self._records, self._deciding = _Arrays(template=np.int32), _Arrays(run=np.int64)
        self._register(_Layout(blank=True))

    def id_of(self, meaning: Meaning, frame: str) -> int:
        names = {field.name for record in meaning.records for field in record}
        if 2 * len(self._ids) >= limits.LINE_SHAPES and not any(map(self._vocabulary.mentions_loss, names)):
            meaning, names = meaning._replace(records=[], deciding=()), set()
        needs_runs = meaning.records or meaning.deciding
        runs = [match.start() for match in _DIGITS.finditer(frame, 0, LONGEST_FRAME)] if needs_runs else []
        parts = [
            part
            for number, record in enumerate(meaning.records)
            for field in record
            for part in self._compile(field, number, frame, runs)
        ]
        deciding = [
            run for start, end in meaning.deciding for run in range(bisect_left(runs, start), bisect_left(runs, end))
        ]
        templates = tuple(self._template(record, meaning.dialect) for record in meaning.records)
        event = EVENT_KINDS.index(meaning.event) if meaning.event else -1
        bare = bool(names) and names <= _BARE_BAR_COLUMNS
        layout = _Layout(
            tuple(parts), templates, tuple(deciding), event, meaning.stamped, bare, BARE_BAR in names and not bare
        )
        return self._ids[layout] if layout in self._ids else self._register(layout)

    def _template(self, record: list[Field], dialect: bool) -> int:
        template = Template(tuple(f.name for f in record), tuple(f.split for f in record), dialect=dialect)
        return self.templates.setdefault(template, len(self.templates))

    def templates_of(self, ids: Ints) -> Ints:
        """One for each record of these layouts."""
        return self._records["template"][_ranges(self.table["first_record"][ids], self.table["records"][ids])]

    def _compile(self, field: Field, record: int, frame: str, runs: list[int]) -> Iterator[_Part]:
        if (column := self._store.id_of(field.name, field.unit)) == LEFT_OUT:
            return
        if not field.terms:
            yield _Part(column, record, 0, 0, str(field.constant))
        for (start, end), weight in field.terms:
            text = frame[start:end].replace("\u2212", "-")
            if (constant := non_finite_value(text)) is not None:
                yield _Part(column, record, 0, 0, str(constant))
                continue
            groups = [text.replace(",", ".")] if field.decimal_comma else text.split(",")  # thousands
            for place, group in enumerate(groups):
                factor = (-weight if text.startswith("-") else weight) * 1000.0 ** min(len(groups) - 1 - place, 99)
                yield _Part(column, record, bisect_left(runs, start) + place, _form(group), str(factor))

    def _register(self, layout: _Layout) -> int:
        if len(self._ids) >= limits.LINE_SHAPES:
            raise LimitError("its number of line shapes", f"{limits.LINE_SHAPES:,}")
        self.table.append(
            self._parts.length, len(layout.parts), self._records.length, len(layout.templates), self._deciding.length,
            len(layout.deciding_runs), layout.event, layout.stamped, layout.bare_bar, layout.glued_bar,
        )  # fmt: skip
        for previous, part in zip((None, *layout.parts), layout.parts, strict=False):
            self._parts.append(*part[:4], float(part.weight), previous is not None and previous[:2] == part[:2])
        for template in layout.templates:
            self._records.append(template)
        for run in layout.deciding_runs:
            self._deciding.append(run)
        self._ids[layout] = len(self._ids)
        return self._ids[layout]

    def extract(self, chunk: digits.Chunk, frames: Ints, ids: Ints, first_rows: Ints) -> tuple[Ints, Ints, Floats]:
        """The column, row and value of every field on these frames."""
        counts = self.table["parts"][ids]
        part = _ranges(self.table["first_part"][ids], counts)
        runs = chunk.first_runs(frames).repeat(counts) + self._parts["run"][part]
        rows = first_rows.repeat(counts) + self._parts["record"][part]
        form, values = self._parts["form"][part], self._parts["weight"][part].astype(np.float64, copy=False)
        written = slice(None) if form.all() else np.flatnonzero(form)
        with np.errstate(over="ignore"):
            values[written] *= chunk.decimals(runs[written], form[written])
        columns, adds = self._parts["column"][part], self._parts["adds"][part]
        if not adds.any():
            return columns, rows, values
        firsts = np.flatnonzero(~adds)
        return columns[firsts], rows[firsts], np.add.reduceat(values, firsts)

    def variants(self, chunk: digits.Chunk, ids: Ints) -> tuple[Ints, Ints]:
        """The frames whose meaning hangs on some digits, and for each a hash of its layout and those digits."""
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
    """The ranges from each start, joined."""
    ends = counts.cumsum()
    return np.asarray(np.arange(ends[-1]) + (starts - (ends - counts)).repeat(counts))


def _form(number: str) -> int:
    mantissa, _, exponent = number.lower().replace("d", "e").lstrip("+-").partition("e")
    whole, _, fraction = mantissa.partition(".")
    return (
        digits.WHOLE * bool(whole)
        | digits.FRACTION * bool(fraction)
        | digits.EXPONENT * bool(exponent)
        | digits.NEGATIVE_EXPONENT * exponent.startswith("-")
    )
