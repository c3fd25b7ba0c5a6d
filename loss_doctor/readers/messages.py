"""Finds the console line inside a log service's record. Each service has its own key for it, so content must tell."""

from __future__ import annotations

import re
from collections.abc import Sequence

from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.console import Console
from loss_doctor.readers.records import EARLIEST_TIMESTAMP, Record, flattened, number_in, seconds_in

_LEVELS = frozenset({"debug", "info", "notice", "warn", "warning", "error", "critical", "fatal", "stdout", "stderr"})
_SEARCHED_CHARACTERS = 500  # at the start of a text, since a field may hold a whole document
_SHOWS_TRAINING = re.compile(r"(?i)loss\w{0,20}\W{1,6}(?:\d*\.\d|nan\b|inf\b)|^\W*Traceback \(most")


def shows_training(text: str) -> bool:
    return bool(_SHOWS_TRAINING.search(text, 0, _SEARCHED_CHARACTERS))


def time_in(value: object) -> float | None:
    """Returns a value as a time, or None if it is neither a time stamp nor a number large enough to be one."""
    number = number_in(value)
    if number is not None:
        return number if number >= EARLIEST_TIMESTAMP else None
    return seconds_in(value.removesuffix(" UTC")) if isinstance(value, str) and value[:1].isdecimal() else None


def is_level(value: object) -> bool:
    return isinstance(value, str) and value.lower() in _LEVELS


class MessageFinder:
    """Finds the console line in each record of one file. It must be given the records in order."""

    def __init__(self) -> None:
        self._key: str | None = None  # the key whose text last showed training
        self._previous: dict[str, str] = {}

    def line_in(self, record: Record) -> bytes:
        """Returns the record's console line, or nothing if it holds none, as a metric's or a data set's does."""
        values = dict(flattened(record))
        texts = {key: text for key, text in values.items() if isinstance(text, str) and text.strip()}
        if not texts:
            return b""
        if self._key not in texts:
            self._key = next((key for key, text in texts.items() if shows_training(text)), self._key)
        line = texts[self._key] if self._key in texts else self._likeliest(texts, list(values.values()))
        self._previous = texts
        return line.rstrip().replace("\n", "\r").encode(errors="replace")

    def _likeliest(self, texts: dict[str, str], values: Sequence[object]) -> str:
        """Guesses the console line while its key is unknown: the longest text that changed since the last record.

        A service stamps each line with a level or a time. Its other fields are labels, which repeat.
        """
        times = [time_in(value) is not None for value in values]
        has_measurement = any(
            type(value) is float and not is_time for value, is_time in zip(values, times, strict=True)
        )
        if not any(map(is_level, values)) and (has_measurement or not any(times)):
            return ""
        changed = (text for key, text in texts.items() if text != self._previous.get(key))
        lines = (text for text in changed if not is_level(text) and time_in(text) is None)
        return max(lines, key=lambda text: (" " in text, len(text)), default="")


def console_of(records: Sequence[Record], options: ReadOptions) -> Console | None:
    """Returns the console that a whole export holds, or None if there is no console line in it."""
    if records and _first_time(records[0]) > _first_time(records[-1]):  # most services give the newest first
        records = records[::-1]
    messages = MessageFinder()
    console = Console(options)
    found = False
    for record in records:
        if line := messages.line_in(record):
            console.write(None, line + b"\n")
            found = True
    return console if found else None


def _first_time(record: Record) -> float:
    return next(filter(None, (time_in(value) for _, value in flattened(record))), 0.0)
