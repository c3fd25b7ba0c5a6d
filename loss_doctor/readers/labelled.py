"""Keys whose text says what the numbers of a record are: its run, its split, its metric."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loss_doctor.errors import LimitError
from loss_doctor.formats.vocabulary import Vocabulary
from loss_doctor.model import limits
from loss_doctor.model.arrays import Ints
from loss_doctor.model.log import Column, Log, Template
from loss_doctor.readers.store import Growing, groups


class LabelKeys(NamedTuple):
    run: str | None
    split: str | None
    metric: str | None  # in a table with one row for each metric, it names what `value` holds
    value: str | None

    @classmethod
    def among(cls, texts: Iterable[str], numbers: Iterable[str], vocabulary: Vocabulary) -> LabelKeys:
        """From the keys that hold text, and those that hold numbers. A run may be named by either."""
        texts, numbers = list(texts), list(numbers)

        def first(keys: list[str], kind: str) -> str | None:
            return next((key for key in keys if key.lower() in vocabulary.lists[kind]), None)

        value = next((key for key in (*numbers, *texts) if key.lower() == "value"), None)
        metric = first(texts, "@name-keys") if value else None
        return cls(first(texts + numbers, "@run-keys"), first(texts, "@split-keys"), metric, metric and value)


class RowLabels:
    """The run and the split of each row."""

    def __init__(self) -> None:
        self._runs: dict[str, int] = {}
        self._splits: dict[str, int] = {"": 0}
        self._run_of, self._split_of = Growing(np.int32), Growing(np.int32)

    def extend(self, count: int, runs: Sequence[str] | None, splits: Sequence[str] | None) -> None:
        """A row with no run belongs to that of the row before."""
        codes = []
        latest = int(self._run_of.view[-1]) if len(self._run_of.view) else 0
        for run in runs or ():
            codes.append(latest := self._runs.setdefault(run, len(self._runs)) if run else latest)
        if len(self._runs) > limits.SERIES:
            raise LimitError("its number of runs", f"{limits.SERIES:,}")
        self._run_of.extend(np.array(codes) if runs else np.full(count, latest))
        if splits:
            self._split_of.extend(np.array([self._splits.setdefault(split, len(self._splits)) for split in splits]))
        else:
            self._split_of.extend(np.zeros(count, np.int32))

    def logs(self, log: Log) -> list[Log]:
        """One for each run."""
        if len(self._splits) > 1:
            templates = tuple(Template(split=split) for split in self._splits)
            log = replace(log, templates=templates, template_of=self._split_of.view)
        if len(self._runs) < 2:
            return [log]
        owner: Ints = self._run_of.view
        parts: list[list[Column]] = [[] for _ in self._runs]
        for column in log.columns:
            for run, members in groups(owner[column.row]):
                parts[run].append(column.select(members))
        event_owners = [owner[min(max(event.row, 1), len(owner)) - 1] for event in log.events]
        return [
            replace(
                log,
                name=name,
                columns=tuple(parts[run]),
                events=tuple(event for event, whose in zip(log.events, event_owners, strict=True) if whose == run),
                console=None,
            )
            for name, run in self._runs.items()
            if parts[run]
        ]


def name_from_file(file: Path, vocabulary: Vocabulary, otherwise: str) -> str:
    """A series that was saved alone, as TensorBoard's downloads are, has only its file's name to say what it is."""
    stem = file.name.partition(".csv")[0].partition(".json")[0].partition(".txt")[0]
    _, has_tag, tag = stem.partition("-tag-")
    # Without "-tag-" the name may be that of the run.
    return tag if has_tag else stem if vocabulary.knows(stem) else otherwise
