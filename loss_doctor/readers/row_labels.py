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
from loss_doctor.readers.store import GrowingArray, indices_by_id


class LabelKeys(NamedTuple):
    run: str | None
    split: str | None
    metric: str | None  # in a table with one row for each metric, it names what `value` holds
    value: str | None

    @classmethod
    def among(cls, texts: Iterable[str], numbers: Iterable[str], vocabulary: Vocabulary) -> LabelKeys:
        """Picks the label keys from the keys that hold text and those that hold numbers. Either may name a run."""
        texts, numbers = list(texts), list(numbers)

        def first(keys: list[str], kind: str) -> str | None:
            return next((key for key in keys if key.lower() in vocabulary.lists[kind]), None)

        value = next((key for key in (*numbers, *texts) if key.lower() == "value"), None)
        metric = first(texts, "@name-keys") if value else None
        run, split = first(texts + numbers, "@run-keys"), first(texts, "@split-keys")
        return cls(run, split, metric, value if metric else None)


class RowLabels:
    """The run and the split of each row."""

    def __init__(self) -> None:
        self._runs: dict[str, int] = {}
        self._splits: dict[str, int] = {"": 0}
        self._run_of, self._split_of = GrowingArray(np.int32), GrowingArray(np.int32)

    def extend(self, count: int, runs: Sequence[str] | None, splits: Sequence[str] | None) -> None:
        """Adds the labels of `count` rows. A row with no run belongs to the run of the row before."""
        run_ids = []
        latest = int(self._run_of.view[-1]) if len(self._run_of.view) else 0
        for run in runs or ():
            if run:
                latest = self._runs.setdefault(run, len(self._runs))
            run_ids.append(latest)
        if len(self._runs) > limits.SERIES:
            raise LimitError("its number of runs", f"{limits.SERIES:,}")
        self._run_of.extend(np.array(run_ids) if runs else np.full(count, latest))
        if splits:
            self._split_of.extend(np.array([self._splits.setdefault(split, len(self._splits)) for split in splits]))
        else:
            self._split_of.extend(np.zeros(count, np.int32))

    def logs(self, log: Log) -> list[Log]:
        """Divides the log of the whole table into one for each run, with each row's split noted."""
        if len(self._splits) > 1:
            templates = tuple(Template(split=split) for split in self._splits)
            log = replace(log, templates=templates, template_of=self._split_of.view)
        if len(self._runs) < 2:
            return [log]
        run_of_row: Ints = self._run_of.view
        columns_of_run: list[list[Column]] = [[] for _ in self._runs]
        for column in log.columns:
            for run, members in indices_by_id(run_of_row[column.row]):
                columns_of_run[run].append(column.select(members))
        # An event belongs to the run of the row before it, or of the first row.
        event_runs = [run_of_row[min(max(event.row, 1), len(run_of_row)) - 1] for event in log.events]
        return [
            replace(
                log,
                name=name,
                columns=tuple(columns_of_run[run]),
                events=tuple(event for event, owner in zip(log.events, event_runs, strict=True) if owner == run),
                console=None,
            )
            for name, run in self._runs.items()
            if columns_of_run[run]
        ]


def name_from_file(file: Path, vocabulary: Vocabulary, otherwise: str) -> str:
    """Returns the name of a series that was saved alone, as TensorBoard's downloads are, from its file's name."""
    stem = file.name.partition(".csv")[0].partition(".json")[0].partition(".txt")[0]
    if "-tag-" in stem:
        return stem.partition("-tag-")[2]
    return stem if vocabulary.knows(stem) else otherwise  # an unknown name may be that of the run
