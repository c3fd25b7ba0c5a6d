"""What the text engine must undo: placeholders, dates apart from their times, and a line cut short."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loss_doctor.model.log import CLOCK, Column, Role
from loss_doctor.readers.text.dialects import Dialect
from loss_doctor.readers.text.stamps import DATE, date_seconds

_LINES_TO_COMPARE = 20
_LIKE_LINES = 5
_LONGEST_COMPARED = 1 << 14
_NUMBER_CHARACTERS = b"0123456789.eE+-"


def without_placeholders(columns: Sequence[Column], dialects: Sequence[Dialect]) -> list[Column]:
    kept = list(columns)
    for conditions in (dialect.placeholder for dialect in dialects if dialect.placeholder):
        for place, column in enumerate(kept):
            if column.role is not Role.LOSS or column.name not in conditions:
                continue
            suspects = np.flatnonzero(column.value == conditions[column.name])
            for other in columns:
                if other.name in conditions and other.name != column.name:
                    suspects = suspects[other.on(column.row[suspects]) == conditions[other.name]]
            if len(suspects):
                kept[place] = replace(
                    column, row=np.delete(column.row, suspects), value=np.delete(column.value, suspects)
                )
    return kept


def with_dates(columns: Sequence[Column]) -> tuple[Column, ...]:
    """Times of day become seconds since 1970, where most lines give a date."""
    named = {column.name: column for column in columns if column.role is Role.TIME}
    dates, clock = named.get(DATE), named.get(CLOCK)
    others = tuple(column for column in columns if column is not dates)
    if dates is None or clock is None or 2 * len(dates.row) < len(clock.row):
        return others
    days, inverse = np.unique(dates.value, return_inverse=True)
    seconds = np.array([date_seconds(int(min(day, 1e9))) for day in days])[inverse] + clock.on(dates.row)
    return tuple(replace(clock, row=dates.row, value=seconds) if column is clock else column for column in others)


def trim_cut_frame(frame: bytes, before: bytes) -> bytes:
    """A file's last frame, less a final number that the frames `before` it show to be unfinished."""
    if frame.lstrip().startswith(b'{"') and not frame.rstrip().endswith(b"}"):
        return b""
    head = frame.rstrip(_NUMBER_CHARACTERS)
    if len(frame) > _LONGEST_COMPARED or not re.search(rb"\d", frame[len(head) :]):
        return frame
    shape, digits = _shape(frame), _final_digits(frame)
    earlier = [(line, _shape(line)) for line in re.split(rb"[\n\r\x08]+", before)[-_LINES_TO_COMPARE:]]
    same = [_final_digits(line) for line, other in earlier if other == shape]
    if same:
        always_longer = len(same) > 2 and len(set(same)) == 1 and digits < same[0]
        return head if always_longer else frame
    return head if any(other.startswith(shape) for _, other in earlier) else frame


def repeats_numbers(ending: bytes) -> bool:
    """Whether a log ends in many like lines of decimals, as training in a format that we cannot read would."""
    frames = [frame for frame in re.split(rb"[\n\r\x08]+", ending)[-2 * _LINES_TO_COMPARE :] if b"%|" not in frame]
    shapes = Counter(_shape(frame) for frame in set(frames) if re.search(rb"(?<![\d:.])\d+\.\d\d", frame))
    return max(shapes.values(), default=0) >= _LIKE_LINES


def _shape(frame: bytes) -> bytes:
    return re.sub(rb"\d+", b"0", frame).replace(b" ", b"")


def _final_digits(frame: bytes) -> int:
    stripped = frame.rstrip()
    return len(stripped) - len(stripped.rstrip(b"0123456789"))
