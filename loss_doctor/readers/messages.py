"""Finds the console line inside a log service's record. Each service has its own key for it, so content must tell."""

from __future__ import annotations

import re
from collections.abc import Sequence

from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.console import Console
from loss_doctor.readers.records import Record, flattened, number_in, seconds_in

_LEVELS = frozenset({"debug", "info", "notice", "warn", "warning", "error", "critical", "fatal", "stdout", "stderr"})
_SECONDS_SINCE_1970 = 1e9  # or more, in any unit: a time, and no measurement
_SEARCHED_CHARACTERS = 500
_SHOWS_TRAINING = re.compile(r"(?i)loss\w{0,20}\W{1,6}(?:\d*\.\d|nan\b|inf\b)|^\W*Traceback \(most")


def shows_training(text: str) -> bool:
    return bool(_SHOWS_TRAINING.search(text, 0, _SEARCHED_CHARACTERS))


def time_in(value: object) -> float | None:
    if (number := number_in(value)) is not None:
        return number if number >= _SECONDS_SINCE_1970 else None
    return seconds_in(value.removesuffix(" UTC")) if isinstance(value, str) and value[:1].isdecimal() else None


def is_level(value: object) -> bool:
    return isinstance(value, str) and value.lower() in _LEVELS


class Messages:
    """Takes the records of one file, in order."""

    def __init__(self) -> None:
        self._key: str | None = None  # that has held a line of training
        self._previous: dict[str, str] = {}

    def line_in(self, record: Record) -> bytes:
        """Empty for a record that holds none, such as a metric's or a data set's."""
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
        """A service stamps each line with a level or a time. Its other fields are labels, which repeat."""
        times = [time_in(value) is not None for value in values]
        has_measurement = any(
            type(value) is float and not is_time for value, is_time in zip(values, times, strict=True)
        )
        if not any(map(is_level, values)) and (has_measurement or not any(times)):
            return ""
        news = (text for key, text in texts.items() if text != self._previous.get(key))
        lines = (text for text in news if not is_level(text) and time_in(text) is None)
        return max(lines, key=lambda text: (" " in text, len(text)), default="")


def console_of(records: Sequence[Record], options: ReadOptions) -> Console | None:
    """For a whole export, which most services give newest first. None if it holds no console line."""
    times = [_first_time(record) for record in (*records[:1], *records[-1:])]
    is_reversed = bool(times) and times[0] > times[-1]
    messages, console, found = Messages(), Console(options), False
    for record in records[::-1] if is_reversed else records:
        if line := messages.line_in(record):
            console.write(None, line + b"\n")
            found = True
    return console if found else None


def _first_time(record: Record) -> float:
    return next(filter(None, (time_in(value) for _, value in flattened(record))), 0.0)
