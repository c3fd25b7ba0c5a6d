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
_WORDS_A_FETCH = 16  # a scattered read costs the same for 4 bytes as for 64

Checksums = NDArray[np.uint32]


@cache
def _tables() -> tuple[Checksums, Checksums, Checksums]:
    """CRC-32C's effect of one byte, and of the low and the high half of a 32-bit word."""

    def shifted(values: Checksums, bits: int) -> Checksums:
        for _ in range(bits):
            values = (values >> 1) ^ (values & 1) * np.uint32(_CASTAGNOLI)
        return values

    byte = np.arange(256, dtype=np.uint32)
    effect = [shifted(byte, 8 * later) for later in (1, 2, 3, 4)]
    return effect[0], (effect[2][:, None] ^ effect[3]).ravel(), (effect[0][:, None] ^ effect[1]).ravel()


def masked_checksums(wire: Wire, start: Ints, length: Ints) -> Checksums:
    """For many stretches at once, four bytes at a time. The longest go first, so those still going are a prefix."""
    one_byte, low_half, high_half = _tables()
    order = np.argsort((-length).astype(np.int16) if length.max(initial=0) < 1 << 15 else -length, kind="stable")
    at, length = start[order], length[order]
    crc = np.full(len(at), 0xFFFFFFFF, np.uint32)
    words = length // 4
    for word, going in enumerate(np.searchsorted(-words, -np.arange(words.max(initial=0))).tolist()):
        if word % _WORDS_A_FETCH == 0:
            fetched = wire.fixed(at[:going] + 4 * word, f"V{4 * _WORDS_A_FETCH}").view("<u4").reshape(going, -1)
        mixed = crc[:going] ^ fetched[:going, word % _WORDS_A_FETCH]
        np.bitwise_xor(low_half.take(mixed & 0xFFFF), high_half.take(mixed >> 16), out=crc[:going])
    at += 4 * words
    for extra in range(3):
        rest = np.flatnonzero(length & 3 > extra)
        crc[rest] = one_byte.take((crc[rest] ^ wire.bytes[at[rest] + extra]) & 0xFF) ^ (crc[rest] >> 8)
    result = np.empty_like(crc)
    result[order] = ~crc
    return ((result >> 15) | (result << 17)) + np.uint32(_MASK_DELTA)


def intact(wire: Wire, spans: Spans) -> Mask:
    """Whether each stretch agrees with the checksum that follows it."""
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
        self._held = self._needed = 0

    @property
    def cut_off(self) -> bool:
        return self._held > 0

    def feed(self, chunk: bytes) -> tuple[Wire, Spans] | None:
        """The payloads that this chunk completes."""
        self._pieces.append(chunk)
        self._held += len(chunk)
        if self._held < max(self._needed, HEADER_BYTES):
            return None
        data = b"".join(self._pieces)
        wire = Wire(data)
        start, end = _frames(wire, len(data), thorough=False)
        if not (len(start) and start[0] == 0 and (end[:-1] == start[1:]).all() and end[-1] > len(data) - HEADER_BYTES):
            start, end = _frames(wire, len(data), thorough=True)
            outer = _outermost(start, end)
            start, end = start[outer], end[outer]
        self.damaged_places += int((start != np.concatenate(([0], end[:-1]))).sum()) if len(start) else 0
        done = int(end[-1]) if len(end) else 0
        self._needed = 0
        if done > len(data):
            self._needed, done = done - int(start[-1]), int(start[-1])
            start, end = start[:-1], end[:-1]
        elif len(data) - done >= HEADER_BYTES:
            _refuse_huge_record(data[done : done + HEADER_BYTES])
            self.damaged_places += 1
            done = len(data) - (HEADER_BYTES - 1)
        self._pieces, self._held = [data[done:]], len(data) - done
        return wire, Spans(np.arange(len(start)), start + HEADER_BYTES, end - FOOTER_BYTES)


def _refuse_huge_record(header: bytes) -> None:
    if starts_with_header(header) and (size := int.from_bytes(header[:8], "little")) > limits.RECORD_BYTES:
        raise LimitError(f"a record of {size:,} bytes", f"{limits.RECORD_BYTES // limits.MB:,} MB")


def _frames(wire: Wire, size: int, thorough: bool) -> tuple[Ints, Ints]:
    """A length under 4 GB ends in four zero bytes. Its checksum, next, is never all zero and seldom starts so."""
    zero = wire.bytes[:size] == 0
    pairs = zero[:-1] & zero[1:]
    quads = pairs[:-2] & pairs[2:]
    count = size - HEADER_BYTES + 1
    start = np.flatnonzero(quads[4 : 4 + count] & ~(quads if thorough else zero)[8 : 8 + count])
    length = wire.fixed(start, "<u4").astype(np.int64)
    small = length < len(_small_length_checksums())
    sound = _small_length_checksums()[length * small] == wire.fixed(start + 8, "<u4")
    large = np.flatnonzero(~small)
    sound[large] = intact(wire, Spans(large, start[large], start[large] + 8))
    start, length = start[sound], length[sound]
    if len(start) and length.max() > limits.RECORD_BYTES:
        _refuse_huge_record(wire.data[start[length.argmax()] :][:HEADER_BYTES])
    return start, start + length + (HEADER_BYTES + FOOTER_BYTES)


@cache
def _small_length_checksums() -> Checksums:
    lengths = np.arange(1 << 12, dtype="<i8")
    return masked_checksums(Wire(lengths.tobytes()), lengths * 8, np.full(len(lengths), 8))


def _outermost(start: Ints, end: Ints) -> list[int]:
    """Leaves out what only looks like a header, inside another record. A record cut short by a crash goes instead."""
    following = np.searchsorted(start, end).tolist()
    starts, ends = start.tolist(), end.tolist()
    chosen, place = [], 0
    while place < len(starts):
        after = following[place]
        if after == place + 1 or after == len(starts) or starts[after] == ends[place]:
            chosen.append(place)
            place = after
        else:
            place += 1
    return chosen
