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

_LONGEST_NUMBER = 32  # characters; a float64 takes 24 at most
_STARTS_NUMBER = np.isin(np.arange(256), list(b"-0123456789NI"))  # with NaN and Infinity
# Before wandb 0.28.1 a numpy NaN was stored as null, like None. So a loss that is never null, and then is null this
# many times up to the end, is taken to be NaN.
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
        """Adds a row for each encoded history record. An item's value is an integer, a double or a JSON text."""
        (items,) = wire.fields(rows, tag(1))
        keys, nested, texts, integers, doubles = wire.fields(
            items, tag(1), tag(2), tag(16), tag(5, VARINT), tag(6, FIXED64)
        )
        name_index = self._name_indices(wire, len(items.start), keys, nested)
        column = np.array(self._column_of, np.int64)[name_index]
        value = np.zeros(len(name_index))
        is_numeric = np.zeros(len(name_index), np.bool_)
        zigzag = wire.varints(integers.start)[0]
        value[integers.owner] = (zigzag >> 1) ^ -(zigzag & 1)
        value[doubles.owner] = wire.floats(doubles.start, "<f8")
        is_numeric[integers.owner] = is_numeric[doubles.owner] = True

        plain = _may_be_number(wire, texts)
        numbers = texts.take(plain)
        value[numbers.owner], is_numeric[numbers.owner] = _parse_numbers(wire, numbers)
        kept = np.flatnonzero(is_numeric)
        cells: list[NDArray[Any]] = [column[kept], items.owner[kept], value[kept]]  # columns, rows, values

        rest = texts.take(~plain)
        extra = [
            cell
            for item, text in zip(rest.owner.tolist(), wire.texts(rest), strict=True)
            for cell in self._cells_in_json(self.names[name_index[item]], int(items.owner[item]), text)
        ]
        if extra:
            cells = [np.concatenate((part, more)) for part, more in zip(cells, zip(*extra, strict=True), strict=True)]
            cells = [part[np.argsort(cells[1], kind="stable")] for part in cells]
        self.store.add_mixed(*cells)
        self.store.rows += len(rows.start)

    def add_records(self, records: Sequence[Record]) -> None:
        """Adds a row for each decoded record. Here a null is a key that was not logged, as it is in a table."""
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
            self.store.add_readings(column, readings)
        self.store.rows += len(records)

    def _name_indices(self, wire: Wire, count: int, keys: Spans, nested: Spans) -> Ints:
        """Returns the index of each item's name in `self.names`. A nested key has one part for each level."""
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

    def _cells_in_json(self, name: str, row: int, text: bytes) -> Iterator[tuple[int, int, float]]:
        """Yields the column, row and value of each number in a JSON text, and notes each loss that is null."""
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
        """Yields the column and value of a number, or of an amount such as "20/80 GiB" and its limit."""
        if (number := number_in(leaf)) is not None:
            yield self.store.id_of(key), number
        elif isinstance(leaf, str) and has_amounts(key, self._options.vocabulary):
            for amount in amounts_in(key, leaf):
                yield self.store.id_of(amount.name, amount.unit), amount.value

    def columns(self) -> tuple[list[Column], list[str]]:
        """Returns the columns, and notices about how they were read."""
        columns, notices = list(self.store.columns()), list(self.store.notices)
        for index, column in enumerate(columns):
            nulls = self._nulls.get(column.name, [])
            if len(nulls) >= _NULLS_THAT_MEAN_NAN and nulls[0] > column.row[-1]:
                rows = np.concatenate((column.row, np.array(nulls, np.int32)))
                columns[index] = Column(column.name, rows, np.append(column.value, [np.nan] * len(nulls)))
                notices.append(
                    f"The last {len(nulls):,} values of {column.name} are null, which old wandb wrote for NaN."
                )
        return columns, notices


def plain_numbers(wire: Wire, texts: Spans) -> tuple[Ints, Floats]:
    """Returns the owners of the JSON texts that are numbers, and those numbers."""
    numbers = texts.take(_may_be_number(wire, texts))
    values, is_number = _parse_numbers(wire, numbers)
    return numbers.owner[is_number], values[is_number]


def _may_be_number(wire: Wire, texts: Spans) -> Mask:
    return np.asarray(_STARTS_NUMBER[wire.bytes[texts.start]] & (texts.end - texts.start <= _LONGEST_NUMBER))


def _parse_numbers(wire: Wire, spans: Spans) -> tuple[Floats, Mask]:
    """Returns each text's value, and whether it is a number at all."""
    windows = np.lib.stride_tricks.sliding_window_view(wire.bytes, _LONGEST_NUMBER)[spans.start]
    windows *= np.arange(_LONGEST_NUMBER) < (spans.end - spans.start)[:, None]
    try:
        return windows.view(f"S{_LONGEST_NUMBER}").ravel().astype(np.float64), np.ones(len(windows), np.bool_)
    except ValueError:
        numbers = [number_in(text.decode(errors="replace")) for text in wire.texts(spans)]
        return np.array(numbers, np.float64), np.array([number is not None for number in numbers])
