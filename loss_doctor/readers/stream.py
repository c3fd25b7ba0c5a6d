"""A file as chunks of bytes: decompressed, and resumable while it grows."""

from __future__ import annotations

import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from loss_doctor.errors import LimitError, LossDoctorError
from loss_doctor.model import limits
from loss_doctor.readers.encoding import Transcoder, decode

# Small enough for the arrays made from it to stay in the processor's cache.
CHUNK_BYTES = 1 << 20
HEAD_BYTES = 1 << 16  # the start of a file, by which its format is recognised
_FINGERPRINT_BYTES = 256  # kept from both ends of what was read, to notice that a file was replaced
_BYTES_TO_SHOW_ENCODING = 32
_QUOTE_BYTES = 2000  # the most of a line that is fetched as evidence


def _decompressor(head: bytes) -> tuple[Callable[[IO[bytes]], Any], tuple[type[Exception], ...]] | None:
    """Returns how to open a compressed file and what its library raises on damage, or None for any other file."""
    if head.startswith(b"\x1f\x8b\x08"):
        import gzip

        return gzip.open, (zlib.error,)
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        import bz2

        return bz2.open, ()
    if head.startswith(b"\xfd7zXZ\0"):
        import lzma

        return lzma.open, (lzma.LZMAError,)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        import zstandard

        library = zstandard.ZstdDecompressor()
        return lambda file: library.stream_reader(file, read_across_frames=True), (zstandard.ZstdError,)
    return None


class Stream:
    def __init__(self, path: Path, on_bytes: Callable[[int], None] | None = None) -> None:
        self.path = path
        self.notice = ""
        self.verbatim = True  # whether offsets in the chunks are offsets in the file
        self._on_bytes = on_bytes
        self._position = 0
        self._compressed = False
        self._inode = 0
        self._first_bytes = self._last_bytes = b""

    def replaced(self) -> bool:
        """Whether the part already read is no longer there: the file was cut, rewritten or rotated."""
        if not self._position:
            return self._compressed  # it could not be unpacked yet
        status = self.path.stat()
        # Compressed data cannot be resumed, and a few bytes do not show their encoding.
        cannot_resume = self._compressed or self._position < _BYTES_TO_SHOW_ENCODING
        if status.st_ino != self._inode or (cannot_resume and status.st_size != self._position):
            return True
        with self.path.open("rb") as file:
            first = file.read(len(self._first_bytes))
            file.seek(self._position - len(self._last_bytes))
            return (first, file.read(len(self._last_bytes))) != (self._first_bytes, self._last_bytes)

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        """Yields the bytes that have not been given out yet."""
        if self._compressed:
            return
        with self.path.open("rb") as file:
            if not self._position:
                self._inode = self.path.stat().st_ino
                self._first_bytes = file.read(_FINGERPRINT_BYTES)
            file.seek(self._position)
            decompressor = None if self._position else _decompressor(self._first_bytes)
            if decompressor:
                self._compressed = True
                self.verbatim = False
                yield from self._expand(file, *decompressor, size)
                return
            # A job that writes faster than we read must not keep us here for ever.
            end = self.path.stat().st_size
            while self._position < end and (chunk := file.read(size)):
                self._advance(self._position + len(chunk))
                self._last_bytes = chunk[-_FINGERPRINT_BYTES:]
                yield chunk

    def _expand(
        self, file: IO[bytes], opener: Callable[[IO[bytes]], Any], damage: tuple[type[Exception], ...], size: int
    ) -> Iterator[bytes]:
        read_errors: tuple[type[Exception], ...] = (EOFError, OSError, *damage)
        source = opener(file)
        expanded = 0
        more = True
        while more:
            chunk = io.BytesIO()
            try:
                while more and chunk.tell() < size:
                    piece = source.read1(size)
                    chunk.write(piece)
                    more = bool(piece)
            except read_errors as error:
                # A checksum comes last, so its failure puts all that came before in doubt. A cut does not.
                is_cut = isinstance(error, EOFError) or "Not a gzipped file" in str(error)
                if not (is_cut and expanded + chunk.tell()):
                    raise LossDoctorError(f"it is compressed, but cannot be unpacked ({error}).") from error
                self.notice = f"The compressed data is cut off ({error}); what came before was read."
                more = False
            expanded += chunk.tell()
            self._advance(file.tell())
            if expanded > max(limits.EXPANSION_EXEMPT_BYTES, limits.EXPANSION_RATIO * self._position):
                raise LimitError("its expansion", f"{limits.EXPANSION_RATIO} times the compressed size")
            if chunk.tell():
                yield chunk.getvalue()
        self._advance(self.path.stat().st_size)

    def _advance(self, position: int) -> None:
        if self._on_bytes:
            self._on_bytes(position - self._position)
        self._position = position


class TextStream(Stream):
    """A stream whose chunks are converted to UTF-8."""

    def __init__(self, path: Path, on_bytes: Callable[[int], None] | None = None) -> None:
        super().__init__(path, on_bytes)
        self._transcoder = Transcoder()

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        for chunk in super().chunks(size):
            text = self._transcoder.to_utf8(chunk)
            self.verbatim &= text == chunk
            yield text


def head_of(path: Path) -> bytes:
    return next(Stream(path).chunks(HEAD_BYTES), b"")[:HEAD_BYTES]


def first_frame(text: bytes) -> str:
    """Returns the text up to the first line feed, carriage return or backspace."""
    frames = text.replace(b"\b", b"\n").splitlines()
    return decode(frames[0]) if frames else ""


@dataclass(frozen=True)
class LineFetcher:
    """Reads again the lines that start at some ascending offsets of a stream."""

    path: Path
    verbatim: bool

    def __call__(self, offsets: Sequence[int]) -> list[str]:
        try:
            pieces = list(self._seek(offsets) if self.verbatim else self._replay(offsets))
        except (OSError, LossDoctorError):
            return []  # the file went away since it was read: findings stand without quotes
        return [first_frame(piece) for piece in pieces]

    def _seek(self, offsets: Sequence[int]) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                yield file.read(_QUOTE_BYTES)

    def _replay(self, offsets: Sequence[int]) -> Iterator[bytes]:
        """Reads the file again from its start, since offsets in decompressed or converted text cannot be sought."""
        chunks = TextStream(self.path).chunks()
        window, start = b"", 0  # the text at hand, and its offset
        for offset in offsets:
            while start + len(window) < offset + _QUOTE_BYTES and (chunk := next(chunks, None)) is not None:
                passed = min(offset - start, len(window))
                window, start = window[passed:] + chunk, start + passed
            yield window[offset - start : offset - start + _QUOTE_BYTES]
