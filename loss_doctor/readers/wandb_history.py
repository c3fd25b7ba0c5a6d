"""W&B's history records, from a `.wandb` file or already decoded, as columns. Trackio logs the same records."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import Column
from loss_doctor.readers.amounts import amounts_in, has_amounts
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.protowire import FIXED64, VARINT, Interner, Spans, Wire, tag
from loss_doctor.readers.records import Record, flattened, number_in
from loss_doctor.readers.store import ColumnStore

_LONGEST_NUMBER = 32
_STARTS_NUMBER = np.isin(np.arange(256), list(b"-0123456789NI"))
# Before 0.28.1 a numpy NaN was stored as null, like None. This many nulls to the end, after none, are NaN.
_NULLS_THAT_MEAN_NAN = 3


class HistoryTable:
    def __init__(self, options: ReadOptions) -> None:
        self.store = ColumnStore(options.vocabulary)
        self.names: list[str] = []
        self._options = options
        self._column_of: list[int] = []
        self._interner = Interner()
        self._nulls: dict[str, list[int]] = {}

    def add(self, wire: Wire, rows: Spans) -> None:
        (items,) = wire.fields(rows, tag(1))
        keys, nested, texts, integers, doubles = wire.fields(
            items, tag(1), tag(2), tag(16), tag(5, VARINT), tag(6, FIXED64)
        )
        name = self._names(wire, len(items.start), keys, nested)
        column = np.array(self._column_of, np.int64)[name]
        value, numeric = np.zeros(len(name)), np.zeros(len(name), np.bool_)
        zigzag = wire.varints(integers.start)[0]
        value[integers.owner], numeric[integers.owner] = (zigzag >> 1) ^ -(zigzag & 1), True
        value[doubles.owner], numeric[doubles.owner] = wire.floats(doubles.start, "<f8"), True

        plain = _may_be_number(wire, texts)
        numbers = texts.take(plain)
        value[numbers.owner], numeric[numbers.owner] = _parse_numbers(wire, numbers)
        kept = np.flatnonzero(numeric)
        cells: list[NDArray[Any]] = [column[kept], items.owner[kept], value[kept]]

        rest = texts.take(~plain)
        extra = [
            cell
            for item, text in zip(rest.owner.tolist(), wire.texts(rest), strict=True)
            for cell in self._structured(self.names[name[item]], int(items.owner[item]), text)
        ]
        if extra:
            cells = [np.concatenate((part, more)) for part, more in zip(cells, zip(*extra, strict=True), strict=True)]
            cells = [part[np.argsort(cells[1], kind="stable")] for part in cells]
        self.store.add_mixed(*cells)
        self.store.rows += len(rows.start)

    def add_records(self, records: Sequence[Record]) -> None:
        """Here a null is a key that was not logged, as it is in a table."""
        cells: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for row, record in enumerate(records):
            for name, value in sorted(record.items()):  # the service gives them in any order
                if type(value) is float:
                    cells[self.store.id_of(name)].append((row, value))
                elif not (isinstance(value, dict) and "_type" in value):
                    for key, leaf in flattened({name: value}):
                        for column, number in self._numbers(key, leaf):
                            cells[column].append((row, number))
        for column, readings in cells.items():
            self.store.add(column, *map(np.array, zip(*readings, strict=True)))
        self.store.rows += len(records)

    def _names(self, wire: Wire, count: int, keys: Spans, nested: Spans) -> Ints:
        """Each item's place in `self.names`. A nested key has one part for each level."""
        hashes = np.zeros(count, np.uint64)
        hashes[keys.owner] = wire.hashes(keys)
        depth = np.arange(len(nested.owner)) - np.searchsorted(nested.owner, nested.owner)
        np.add.at(hashes, nested.owner, wire.hashes(nested) * (2 * depth + 1).astype(np.uint64))
        new = self._interner.unknown(hashes)
        self._interner.learn(hashes[new], list(range(len(self.names), len(self.names) + len(new))))
        for item in new.tolist():
            parts = (field.take(np.arange(*np.searchsorted(field.owner, (item, item + 1)))) for field in (keys, nested))
            self.names.append(".".join(text.decode(errors="replace") for part in parts for text in wire.texts(part)))
            self._column_of.append(self.store.id_of(self.names[-1]))
        return self._interner.numbers(hashes)

    def _structured(self, name: str, row: int, text: bytes) -> Iterator[tuple[int, int, float]]:
        if b'"_type"' in text:  # an image, a table or a histogram
            return
        try:
            leaves = list(flattened({name: json.loads(text)}))
        except (ValueError, RecursionError):
            return
        for key, leaf in leaves:
            if leaf is None and self._options.vocabulary.mentions_loss(key):
                self._nulls.setdefault(key, []).append(self.store.rows + row)
            yield from ((column, row, number) for column, number in self._numbers(key, leaf))

    def _numbers(self, key: str, leaf: object) -> Iterator[tuple[int, float]]:
        if (number := number_in(leaf)) is not None:
            yield self.store.id_of(key), number
        elif isinstance(leaf, str) and has_amounts(key, self._options.vocabulary):
            yield from ((self.store.id_of(one.name, one.unit), one.value) for one in amounts_in(key, leaf))

    def columns(self) -> tuple[list[Column], list[str]]:
        """The columns, and notices about how they were read."""
        columns, notices = list(self.store.columns()), list(self.store.notices)
        for place, column in enumerate(columns):
            nulls = self._nulls.get(column.name, [])
            if len(nulls) >= _NULLS_THAT_MEAN_NAN and nulls[0] > column.row[-1]:
                rows = np.concatenate((column.row, np.array(nulls, np.int32)))
                columns[place] = Column(column.name, rows, np.append(column.value, [np.nan] * len(nulls)))
                notices.append(
                    f"The last {len(nulls):,} values of {column.name} are null, which old wandb wrote for NaN."
                )
        return columns, notices


def plain_numbers(wire: Wire, texts: Spans) -> tuple[Ints, Floats]:
    """The owners of those JSON texts that are numbers, and the numbers."""
    numbers = texts.take(_may_be_number(wire, texts))
    values, sound = _parse_numbers(wire, numbers)
    return numbers.owner[sound], values[sound]


def _may_be_number(wire: Wire, texts: Spans) -> Mask:
    return np.asarray(_STARTS_NUMBER[wire.bytes[texts.start]] & (texts.end - texts.start <= _LONGEST_NUMBER))


def _parse_numbers(wire: Wire, spans: Spans) -> tuple[Floats, Mask]:
    windows = np.lib.stride_tricks.sliding_window_view(wire.bytes, _LONGEST_NUMBER)[spans.start]
    windows *= np.arange(_LONGEST_NUMBER) < (spans.end - spans.start)[:, None]
    try:
        return windows.view(f"S{_LONGEST_NUMBER}").ravel().astype(np.float64), np.ones(len(windows), np.bool_)
    except ValueError:
        numbers = [number_in(text.decode(errors="replace")) for text in wire.texts(spans)]
        return np.array(numbers, np.float64), np.array([number is not None for number in numbers])
