"""The system metrics of a W&B run that a rule can use: how busy the GPUs are, and how full memory is."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.model.log import Column
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.protowire import Interner, Spans, Wire, tag
from loss_doctor.readers.records import Record, number_in
from loss_doctor.readers.store import LEFT_OUT, ColumnStore
from loss_doctor.readers.wandb_history import plain_numbers

# `gpu.N.memory` is how busy the memory is, not how full. The host's own memory counts other jobs too.
_WANTED = re.compile(r"gpu\.(?:process\.)?\d+\.(?:gpu|memoryAllocated)|proc\.memory\.(?:percent|rssMB)")
_WANTED_ENDINGS = [int.from_bytes(end, "little") for end in (b".gpu", b"ated", b"cent", b"ssMB")]
_PREFIX, _ANY_GPU, _OWN_GPU = "system/", "system/gpu.", "system/gpu.process."


class SystemTable:
    """A run's system metrics. Samples have no step, so each goes on the row of the history record that follows it."""

    def __init__(self, options: ReadOptions) -> None:
        self._store = ColumnStore(options.vocabulary)
        self._interner = Interner()

    def add(self, wire: Wire, records: Spans, rows: Ints) -> None:
        (items,) = wire.fields(records, tag(3))
        items = items.take(_may_be_wanted(wire, items))
        keys, texts = wire.fields(items, tag(1), tag(16))
        hashes = wire.hashes(keys)
        new = self._interner.unknown(hashes)
        names = (key.decode(errors="replace") for key in wire.texts(keys.take(new)))
        self._interner.learn(hashes[new], [self._column_of(name) for name in names])
        column = np.full(len(items.owner), LEFT_OUT)
        column[keys.owner] = self._interner.numbers(hashes)
        texts = texts.take(column[texts.owner] != LEFT_OUT)
        owners, values = plain_numbers(wire, texts)
        if len(owners):
            self._store.add_mixed(column[owners], rows[items.owner[owners]], values)

    def add_records(self, records: Sequence[Record], rows: Ints) -> None:
        """Adds samples as W&B's service gives them, with "system." before each name."""
        for key in sorted({key for record in records for key in record}):
            column = self._column_of(re.sub(r"^system[./]", "", key))
            values = np.array([number_in(record.get(key)) for record in records], np.float64)
            self._store.add(column, rows[~np.isnan(values)], values[~np.isnan(values)])

    def _column_of(self, name: str) -> int:
        if not _WANTED.fullmatch(name):
            return LEFT_OUT
        return self._store.id_of(_PREFIX + name, "MB" if name.endswith("MB") else "%")

    def columns(self, rows: int) -> list[Column]:
        """Returns the samples between the first and the last of `rows` history rows.

        Where the job's own GPUs are known, other GPUs are left out.
        """
        trimmed = (column.select((column.row > 0) & (column.row < rows)) for column in self._store.columns())
        columns = [column for column in trimmed if len(column)]
        if not any(column.name.startswith(_OWN_GPU) for column in columns):
            return columns
        return [
            column for column in columns if column.name.startswith(_OWN_GPU) or not column.name.startswith(_ANY_GPU)
        ]


def _may_be_wanted(wire: Wire, items: Spans) -> Mask:
    """Whether each item is worth decoding. Most are not, which the last four bytes of a key that comes first show."""
    key_end = np.minimum(items.start + 2 + wire.bytes[items.start + 1], items.end)
    ending = wire.fixed(np.maximum(key_end - 4, 0), "<u4")
    return np.asarray(np.isin(ending, _WANTED_ENDINGS) | (wire.bytes[items.start] != tag(1)))
