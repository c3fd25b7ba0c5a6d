"""Logs from sources that come as Python objects."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from loss_doctor.errors import LimitError
from loss_doctor.model import limits
from loss_doctor.model.log import CLOCK, RECORD_STEP, Log, Origin, total_of
from loss_doctor.readers.amounts import amounts_in, has_amounts
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.row_labels import LabelKeys, RowLabels
from loss_doctor.readers.store import ColumnStore

Record = Mapping[str, object]
Scalar = tuple[float, float, str, float]  # time, step, name, value

EARLIEST_TIMESTAMP = 1e9  # a number this large is a time since 1970, in some unit, and no step or measurement
_DURATION = re.compile(r"(?:(\d{1,5}) days?, )?(\d{1,5}):(\d\d):(\d\d)")
_DURATION_SECONDS = (86_400, 3600, 60, 1)
_SHORTEST_TIME_STAMP = len("2025-01-01 00:00")
_SHORT_ID = 8  # as W&B's are, and as many digits of a hash as people compare by eye


def number_in(value: object) -> float | None:
    """Returns a JSON value as a number, or None. Strings count, since strict JSON writes NaN as one."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf
    except ValueError:
        return None


def seconds_in(text: str) -> float | None:
    """Returns the seconds of a duration, or those since 1970 of an ISO time stamp, or None for other text."""
    if duration := _DURATION.fullmatch(text):
        return float(
            sum(int(part or 0) * size for part, size in zip(duration.groups(), _DURATION_SECONDS, strict=True))
        )
    with suppress(ValueError, OverflowError):
        if len(text) >= _SHORTEST_TIME_STAMP:
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def flattened(record: Record, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    """Yields the values of a nested record, under keys such as `train.loss`."""
    if depth > limits.JSON_DEPTH:
        raise LimitError("its JSON nesting", f"{limits.JSON_DEPTH} levels")
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


class RecordTable:
    """A table with a row for each record, which is a mapping of names to values."""

    def __init__(self, options: ReadOptions) -> None:
        self.store = ColumnStore(options.vocabulary)
        self.labels = RowLabels()
        self._vocabulary = options.vocabulary
        self._keys: dict[tuple[tuple[str, ...], tuple[str, ...]], LabelKeys] = {}

    def add(self, records: Iterable[Record]) -> None:
        cells: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
        amounts: dict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)
        runs, splits = [], []
        for row, record in enumerate(records):
            numbers, texts = _numbers_and_texts(record)
            for key in [key for key in texts if has_amounts(key, self._vocabulary)]:
                for name, unit, value in amounts_in(key, texts[key]):
                    amounts[name, unit].append((row, value))
            keys = self._label_keys(texts, numbers)
            runs.append(str(record.get(keys.run, "")) if keys.run else "")
            splits.append(texts[keys.split] if keys.split else "")
            numbers.pop(keys.run or "", None)
            if keys.metric and keys.value in numbers:
                numbers[texts[keys.metric]] = numbers.pop(keys.value)
            for name, number in numbers.items():
                rows, values = cells[name]
                rows.append(row)
                values.append(number)
        for name, (rows, values) in cells.items():
            self.store.add(self.store.id_of(name), np.array(rows), np.array(values))
        for (name, unit), readings in amounts.items():
            self.store.add_readings(self.store.id_of(name, unit), readings)
        self.labels.extend(len(runs), runs, splits)
        self.store.rows += len(runs)

    def _label_keys(self, texts: Mapping[str, str], numbers: Mapping[str, float]) -> LabelKeys:
        layout = tuple(texts), tuple(numbers)
        if layout not in self._keys:
            self._keys[layout] = LabelKeys.among(*layout, self._vocabulary)
        return self._keys[layout]

    def log(self, format_name: str, origin: Origin) -> Log:
        return Log(format_name, origin, self.store.columns(), notices=self.store.notices)


def _numbers_and_texts(record: Record) -> tuple[dict[str, float], dict[str, str]]:
    """Sorts a record's values into numbers and texts. A list of one number, "3/10" and a time count as numbers."""
    numbers, texts = {}, {}
    for key, value in flattened(record):
        if type(value) is float:
            numbers[key] = value
            continue
        number = number_in(value[0] if isinstance(value, list) and len(value) == 1 else value)
        if number is not None:
            numbers[key] = number
        elif isinstance(value, str):
            count, _, total = value.partition("/")
            if count.isdecimal() and total.isdecimal():
                numbers[key], numbers[total_of(key)] = float(count), float(total)
            elif value[:1].isdecimal() and (seconds := seconds_in(value)) is not None:
                numbers[key] = seconds
            else:
                texts[key] = value
    return numbers, texts


def scalar_log(format_name: str, origin: Origin, scalars: Sequence[Scalar], options: ReadOptions) -> Log:
    """Returns a log with a row for each scalar. A scalar with no time has NaN for it."""
    store = ColumnStore(options.vocabulary)
    rows = np.arange(len(scalars))
    if scalars:
        times, steps, names, values = zip(*scalars, strict=True)
        timed = np.isfinite(times)
        store.add(store.id_of(CLOCK), rows[timed], np.array(times, np.float64)[timed])
        store.add(store.id_of(RECORD_STEP), rows, np.array(steps, np.float64))
        store.add_mixed(np.array([store.id_of(name) for name in names]), rows, np.array(values, np.float64))
    return Log(format_name, origin, store.columns(), notices=store.notices)


def distinct_names(names: Mapping[str, str]) -> dict[str, str]:
    """Returns a distinct name for each id of a tracker's runs. Names that repeat get as much of the id as it takes."""
    uses = Counter(names.values())
    short_uses = Counter((name, str(run)[:_SHORT_ID]) for run, name in names.items())

    def distinct(run: str, name: str) -> str:
        if not name or uses[name] == 1:
            return name or run
        short_id = run[:_SHORT_ID]
        return f"{name} ({short_id if short_uses[name, short_id] == 1 else run})"

    return {run: distinct(str(run), name) for run, name in names.items()}
