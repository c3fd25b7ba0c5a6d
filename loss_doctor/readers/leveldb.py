"""wandb's and SwanLab's framing, which is LevelDB's: blocks of 32 KB that hold checksummed chunks of records."""

from __future__ import annotations

import re
import struct
import zlib

from loss_doctor.errors import LimitError
from loss_doctor.model import limits

_FILE_HEADER_BYTES = 7
_BLOCK_BYTES = 1 << 15
_CHUNK_HEADER = struct.Struct("<IHB")  # 7 bytes: checksum, length, kind. The checksum covers the kind and the payload.
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4  # kinds of chunk: which part of its record it holds
# After this much damage the rest of a bad block is given up, so that garbage is passed over quickly.
_MOST_SEARCHES = 100


class BlockReader:
    """Finds the records in a file that arrives in pieces, and passes over damage."""

    def __init__(self) -> None:
        self.damaged_places = self.records = 0
        self._pending = b""
        self._offset = 0  # of the pending bytes in the file
        self._skip = _FILE_HEADER_BYTES
        self._pieces: list[bytes] = []

    @property
    def cut_off(self) -> bool:
        return bool(self._pending or self._pieces)

    def feed(self, chunk: bytes) -> list[bytes]:
        """Returns the records that these bytes complete."""
        data = self._pending + chunk
        records: list[bytes] = []
        at = self._skip
        while at < len(data):
            block_end = at + _BLOCK_BYTES - (self._offset + at) % _BLOCK_BYTES
            at = self._read_block(data, at, block_end, records)
            if at < block_end:
                break
        done = min(at, len(data))
        self._pending = data[done:]
        self._skip = at - done
        self._offset += done
        self.records += len(records)
        return records

    def _read_block(self, data: bytes, at: int, block_end: int, records: list[bytes]) -> int:
        """Adds a block's records to `records`. Returns where to go on: the block's end, unless the data ends first."""
        unpack, crc32, size = _CHUNK_HEADER.unpack_from, zlib.crc32, len(data)
        last_header = min(block_end, size) - _CHUNK_HEADER.size
        while at <= last_header:
            checksum, length, kind = unpack(data, at)
            end = at + 7 + length
            if size < end <= block_end:
                return at
            if end > block_end or crc32(data[at + 6 : end]) != checksum:
                if any(data[at:block_end]):  # zeros are only padding
                    self.damaged_places += 1
                self._pieces = []
                at = _next_intact_chunk(data, at + 1, block_end, search=self.damaged_places <= _MOST_SEARCHES)
                continue
            if kind == _WHOLE:
                records.append(data[at + 7 : end])
            else:
                self._add_piece(kind, data[at + 7 : end], records)
            at = end
        return block_end if block_end - at < _CHUNK_HEADER.size else at

    def _add_piece(self, kind: int, piece: bytes, records: list[bytes]) -> None:
        if kind == _FIRST:
            self._pieces = [piece]
        elif self._pieces:
            self._pieces.append(piece)
            if len(self._pieces) * _BLOCK_BYTES > limits.RECORD_BYTES:
                raise LimitError("a record", f"{limits.RECORD_BYTES // limits.MB:,} MB")
            if kind == _LAST:
                records.append(b"".join(self._pieces))
                self._pieces = []


def _next_intact_chunk(data: bytes, start: int, block_end: int, search: bool) -> int:
    """Returns the offset of the block's next whole or first chunk with a right checksum, or else the block's end.

    A short run fits in one block, so always skipping to the next block after damage could lose all of it.
    """
    if not search:
        return block_end
    for match in re.compile(rb"[\x01\x02]").finditer(data, start + 6, block_end):
        at = match.start() - 6
        checksum, length, _ = _CHUNK_HEADER.unpack_from(data, at)
        if at + 7 + length <= block_end and zlib.crc32(data[at + 6 : at + 7 + length]) == checksum:
            return at
    return block_end
