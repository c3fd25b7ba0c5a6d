"""TensorBoard's framing: a length, its checksum, a payload, its checksum."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray

from loss_doctor.errors import LimitError
from loss_doctor.model import limits
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.readers.protowire import Spans, Wire

HEADER_BYTES, FOOTER_BYTES = 12, 4
_CASTAGNOLI = 0x82F63B78
_MASK_DELTA = 0xA282EAD8
_WORDS_PER_FETCH = 16  # a scattered read costs the same for 4 bytes as for 64

Checksums = NDArray[np.uint32]


@cache
def _tables() -> tuple[Checksums, Checksums, Checksums]:
    """Returns CRC-32C's look-up tables: for one byte, and for the low and the high half of a 32-bit word."""

    def shifted(values: Checksums, bits: int) -> Checksums:
        for _ in range(bits):
            values = (values >> 1) ^ (values & 1) * np.uint32(_CASTAGNOLI)
        return values

    byte = np.arange(256, dtype=np.uint32)
    effect = [shifted(byte, 8 * later) for later in (1, 2, 3, 4)]
    return effect[0], (effect[2][:, None] ^ effect[3]).ravel(), (effect[0][:, None] ^ effect[1]).ravel()


def masked_checksums(wire: Wire, start: Ints, length: Ints) -> Checksums:
    """Returns the checksum of each span, as TensorBoard stores it.

    All spans advance together, four bytes at a time. The longest come first, so the unfinished ones are a prefix.
    """
    one_byte, low_half, high_half = _tables()
    order = np.argsort((-length).astype(np.int16) if length.max(initial=0) < 1 << 15 else -length, kind="stable")
    at, length = start[order], length[order]
    crc = np.full(len(at), 0xFFFFFFFF, np.uint32)
    words = length // 4
    for word, active in enumerate(np.searchsorted(-words, -np.arange(words.max(initial=0))).tolist()):
        if word % _WORDS_PER_FETCH == 0:
            fetched = wire.fixed(at[:active] + 4 * word, f"V{4 * _WORDS_PER_FETCH}").view("<u4").reshape(active, -1)
        mixed = crc[:active] ^ fetched[:active, word % _WORDS_PER_FETCH]
        np.bitwise_xor(low_half.take(mixed & 0xFFFF), high_half.take(mixed >> 16), out=crc[:active])
    at += 4 * words
    for extra in range(3):
        rest = np.flatnonzero(length & 3 > extra)
        crc[rest] = one_byte.take((crc[rest] ^ wire.bytes[at[rest] + extra]) & 0xFF) ^ (crc[rest] >> 8)
    result = np.empty_like(crc)
    result[order] = ~crc
    return ((result >> 15) | (result << 17)) + np.uint32(_MASK_DELTA)


def intact(wire: Wire, spans: Spans) -> Mask:
    """Whether each span agrees with the checksum that follows it."""
    agrees: Mask = masked_checksums(wire, spans.start, spans.end - spans.start) == wire.fixed(spans.end, "<u4")
    return agrees


def starts_with_header(head: bytes) -> bool:
    first = np.zeros(1, np.int64)
    return len(head) >= HEADER_BYTES and bool(intact(Wire(head[:HEADER_BYTES]), Spans(first, first, first + 8))[0])


class Framer:
    """Finds the records in a file that arrives in pieces. A header's checksum marks where to go on after damage."""

    def __init__(self) -> None:
        self.damaged_places = 0
        self._pieces: list[bytes] = []
        self._pending_bytes = 0
        self._needed_bytes = 0  # the size of the unfinished record, once its header has come

    @property
    def cut_off(self) -> bool:
        return self._pending_bytes > 0

    def feed(self, chunk: bytes) -> tuple[Wire, Spans] | None:
        """Returns the payloads that this chunk completes, or None if more must come first."""
        self._pieces.append(chunk)
        self._pending_bytes += len(chunk)
        if self._pending_bytes < max(self._needed_bytes, HEADER_BYTES):
            return None
        data = b"".join(self._pieces)
        wire = Wire(data)
        start, end = _find_records(wire, len(data), thorough=False)
        is_gapless = len(start) and start[0] == 0 and (end[:-1] == start[1:]).all()
        if not (is_gapless and end[-1] > len(data) - HEADER_BYTES):
            start, end = _find_records(wire, len(data), thorough=True)
            outer = _outermost(start, end)
            start, end = start[outer], end[outer]
        if len(start):
            self.damaged_places += int((start != np.concatenate(([0], end[:-1]))).sum())
        done = int(end[-1]) if len(end) else 0
        self._needed_bytes = 0
        if done > len(data):  # the last record is unfinished
            self._needed_bytes = done - int(start[-1])
            done = int(start[-1])
            start, end = start[:-1], end[:-1]
        elif len(data) - done >= HEADER_BYTES:
            _refuse_huge_record(data[done : done + HEADER_BYTES])
            self.damaged_places += 1
            done = len(data) - (HEADER_BYTES - 1)
        self._pieces = [data[done:]]
        self._pending_bytes = len(data) - done
        return wire, Spans(np.arange(len(start)), start + HEADER_BYTES, end - FOOTER_BYTES)


def _refuse_huge_record(header: bytes) -> None:
    if starts_with_header(header) and (size := int.from_bytes(header[:8], "little")) > limits.RECORD_BYTES:
        raise LimitError(f"a record of {size:,} bytes", f"{limits.RECORD_BYTES // limits.MB:,} MB")


def _find_records(wire: Wire, size: int, thorough: bool) -> tuple[Ints, Ints]:
    """Returns the start and end of every record whose header has a right checksum.

    A length under 4 GB ends in four zero bytes. Its checksum, next, is never all zero and seldom starts with a zero.
    Only a `thorough` search finds the headers whose checksum does.
    """
    zero = wire.bytes[:size] == 0
    pairs = zero[:-1] & zero[1:]
    quads = pairs[:-2] & pairs[2:]
    count = size - HEADER_BYTES + 1
    start = np.flatnonzero(quads[4 : 4 + count] & ~(quads if thorough else zero)[8 : 8 + count])
    length = wire.fixed(start, "<u4").astype(np.int64)
    small = length < len(_small_length_checksums())
    is_header = _small_length_checksums()[length * small] == wire.fixed(start + 8, "<u4")
    large = np.flatnonzero(~small)
    is_header[large] = intact(wire, Spans(large, start[large], start[large] + 8))
    start, length = start[is_header], length[is_header]
    if len(start) and length.max() > limits.RECORD_BYTES:
        _refuse_huge_record(wire.data[start[length.argmax()] :][:HEADER_BYTES])
    return start, start + length + (HEADER_BYTES + FOOTER_BYTES)


@cache
def _small_length_checksums() -> Checksums:
    lengths = np.arange(1 << 12, dtype="<i8")
    return masked_checksums(Wire(lengths.tobytes()), lengths * 8, np.full(len(lengths), 8))


def _outermost(start: Ints, end: Ints) -> list[int]:
    """Returns the indices of the true records, without what only looks like a header inside another record.

    Of a record that a crash cut short, it is the other way round: the records that it seems to hold are kept.
    """
    following = np.searchsorted(start, end).tolist()
    starts, ends = start.tolist(), end.tolist()
    chosen, index = [], 0
    while index < len(starts):
        after = following[index]
        if after == index + 1 or after == len(starts) or starts[after] == ends[index]:
            chosen.append(index)
            index = after
        else:
            index += 1
    return chosen
