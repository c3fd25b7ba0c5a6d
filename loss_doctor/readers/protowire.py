"""Protocol buffers, decoded for many messages at once.

All messages advance one field at a time, in step, so Python's work follows the fields in a message
and not the number of messages.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loss_doctor.model.arrays import Floats, Ints

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_PADDING = 128  # lets a read run past the last message
_LONGEST_VARINT = 10
_LONGEST_NAME = 512  # bytes that are hashed
_MOST_FIELDS = 100_000  # bounds the work on a message of garbage
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_FIXED_SIZES = np.array([0, 8, 0, -1, -1, 4, -1, -1])  # by wire type; -1 makes an unknown type malformed


def tag(number: int, wire_type: int = BYTES) -> int:
    return number << 3 | wire_type


class Spans(NamedTuple):
    """Messages or values in a buffer. `owner` is the index of the message that holds each."""

    owner: Ints
    start: Ints
    end: Ints

    def take(self, which: Ints | NDArray[np.bool_]) -> Spans:
        return Spans(self.owner[which], self.start[which], self.end[which])


_NONE = Spans(*(np.zeros(0, np.int64) for _ in range(3)))


class Wire:
    """A buffer of encoded messages."""

    def __init__(self, data: bytes) -> None:
        self.data = data + bytes(_PADDING)
        self.bytes = np.frombuffer(self.data, np.uint8)

    @classmethod
    def of_messages(cls, payloads: Sequence[bytes]) -> tuple[Wire, Spans]:
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        return cls(b"".join(payloads)), Spans(np.arange(len(sizes)), np.cumsum(sizes) - sizes, np.cumsum(sizes))

    def fixed(self, at: Ints, dtype: str) -> NDArray[np.generic]:
        """The little-endian value at each offset."""
        size = np.dtype(dtype).itemsize
        # numpy gathers raw bytes faster than unaligned numbers.
        at_every_offset = np.ndarray(len(self.data) - size + 1, f"V{size}", self.data, strides=(1,))
        values: NDArray[np.generic] = at_every_offset[at].view(dtype)
        return values

    def floats(self, at: Ints, dtype: str) -> Floats:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            return self.fixed(at, dtype).astype(np.float64)

    def varints(self, at: Ints) -> tuple[Ints, Ints]:
        """The value at each offset, and the offset after it."""
        value, after = self.bytes[at].astype(np.int64), at + 1
        longer = np.flatnonzero(value >= 0x80)
        value &= 0x7F
        for shift in range(7, 7 * _LONGEST_VARINT, 7):
            if not len(longer):
                break
            which = slice(None) if len(longer) == len(at) else longer
            byte = self.bytes[after[which]]
            value[which] |= (byte & 0x7F).astype(np.int64) << shift
            after[which] += 1
            longer = longer[byte >= 0x80]
        return value, after

    def fields(self, messages: Spans, *tags: int) -> list[Spans]:
        """For each tag, where its values lie, in the order of the buffer. A malformed message just ends early."""
        found: list[list[Spans]] = [[] for _ in tags]
        live = Spans(np.arange(len(messages.start)), messages.start, messages.end)
        empty = live.start >= live.end
        if empty.any():
            live = live.take(~empty)
        for _ in range(_MOST_FIELDS):
            if not len(live.owner):
                break
            key, start = self.varints(live.start)
            start, end = self._extent(key & 7, start)
            well_formed = (end >= start) & (end <= live.end)
            values = Spans(live.owner, start, end)
            for wanted, pieces in zip(tags, found, strict=True):
                match = (key == wanted) & well_formed
                if match.any():
                    pieces.append(values if match.all() else values.take(match))
            has_more = well_formed & (end < live.end)
            live = Spans(live.owner, end, live.end)
            if not has_more.all():
                live = live.take(has_more)
        return [_in_order(pieces) for pieces in found]

    def _extent(self, wire_type: Ints, start: Ints) -> tuple[Ints, Ints]:
        """Where each value starts and ends, given its wire type and the offset after its key."""
        if (wire_type == BYTES).all():
            size, start = self.varints(start)
            return start, start + size
        end = start + _FIXED_SIZES[wire_type]
        varied = np.flatnonzero((wire_type == BYTES) | (wire_type == VARINT))
        value, after = self.varints(start[varied])
        sized = wire_type[varied] == BYTES
        start[varied] = np.where(sized, after, start[varied])
        end[varied] = after + value * sized
        return start, end

    def integers(self, field: Spans, messages: int) -> Ints:
        """A varint field's value in each message. Protocol buffers leave out zeros."""
        values = np.zeros(messages, np.int64)
        values[field.owner] = self.varints(field.start)[0]
        return values

    def texts(self, spans: Spans) -> Iterator[bytes]:
        return (self.data[start:end] for start, end in zip(spans.start.tolist(), spans.end.tolist(), strict=True))

    def hashes(self, spans: Spans) -> NDArray[np.uint64]:
        """A hash of each span's bytes."""
        length = spans.end - spans.start
        mixed = length.astype(np.uint64)
        for offset in range(0, min(int(length.max(initial=0)), _LONGEST_NAME), 8):
            word = self.fixed(np.minimum(spans.start + offset, spans.end), "<u8").view(np.uint64)
            word &= _LOW_BYTES[np.clip(length - offset, 0, 8)]
            word *= np.uint64((0x9E3779B97F4A7C15 * (2 * offset + 1)) % (1 << 64))
            word ^= word >> np.uint64(31)
            mixed += word * np.uint64(0xD6E8FEB86659FD93)
        return mixed


def _in_order(pieces: list[Spans]) -> Spans:
    if len(pieces) < 2:
        return pieces[0] if pieces else _NONE
    joined = Spans(*map(np.concatenate, zip(*pieces, strict=True)))
    return joined.take(np.argsort(joined.start, kind="stable"))


class Interner:
    """Gives each distinct hash a number, asking for it only when the hash is new."""

    def __init__(self) -> None:
        self._hashes: NDArray[np.uint64] = np.zeros(0, np.uint64)
        self._numbers: Ints = np.zeros(0, np.int64)

    def unknown(self, hashes: NDArray[np.uint64]) -> Ints:
        """The index of the first occurrence of each hash that has no number yet, in order."""
        if len(self._hashes):
            indices = np.flatnonzero(self._hashes[self._slots(hashes)] != hashes)
        else:
            indices = np.arange(len(hashes))
        return np.sort(indices[np.unique(hashes[indices], return_index=True)[1]])

    def learn(self, hashes: NDArray[np.uint64], numbers: list[int]) -> None:
        joined = np.concatenate((self._hashes, hashes))
        order = np.argsort(joined)
        self._hashes = joined[order]
        self._numbers = np.concatenate((self._numbers, np.array(numbers, np.int64)))[order]

    def numbers(self, hashes: NDArray[np.uint64]) -> Ints:
        return self._numbers[self._slots(hashes)]

    def _slots(self, hashes: NDArray[np.uint64]) -> Ints:
        return np.minimum(np.searchsorted(self._hashes, hashes), len(self._hashes) - 1)
