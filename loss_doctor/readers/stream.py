"""A file as chunks of bytes: decompressed, in UTF-8 if it was UTF-16, and resumable while it grows."""

from __future__ import annotations

import codecs
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from loss_doctor.errors import LimitError, LossDoctorError
from loss_doctor.model import limits

# Small enough for the arrays made from it to stay in the processor's cache.
CHUNK_BYTES = 1 << 20
HEAD_BYTES = 1 << 16
_FINGERPRINT_BYTES = 256
_SNIFFED_BYTES = 32
_QUOTE_BYTES = 2000
_MISTAKEN_FOR_WIDE = re.compile(r"[^\x00-\xff]{8,}")
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _decompressor(head: bytes) -> tuple[Callable[[IO[bytes]], Any], tuple[type[Exception], ...]] | None:
    """How to open a compressed file, and what its library raises on damage."""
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


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0:32:2], head[1:32:2]
    if len(odd) == 16 and all(even) and not any(odd):
        return "utf-16-le"
    return "utf-16-be" if len(odd) == 16 and all(odd) and not any(even) else None


class Stream:
    def __init__(self, path: Path, on_bytes: Callable[[int], None] | None = None, is_text: bool = False) -> None:
        self.path = path
        self.notice = ""
        self.verbatim = True  # whether offsets in the chunks are offsets in the file
        self._on_bytes, self._is_text = on_bytes, is_text
        self._encoding = ""
        self._position = 0
        self._compressed = False
        self._started = False
        self._decoder: codecs.IncrementalDecoder | None = None
        self._inode = 0
        self._first_bytes = self._last_bytes = b""

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        """The bytes that have not been given out yet."""
        for chunk in self._raw_chunks(size):
            if not self._started:
                chunk = self._detect_encoding(chunk)
            if self._decoder:
                chunk = _MISTAKEN_FOR_WIDE.sub(self._narrowed, self._decoder.decode(chunk)).encode()
            elif self._is_text and b"\0" in chunk:  # PowerShell appends UTF-16 to a file in UTF-8
                chunk, self.verbatim = chunk.replace(b"\0", b"").replace(codecs.BOM_UTF16_LE, b""), False
            yield chunk

    def _narrowed(self, stretch: re.Match[str]) -> str:
        """Lines of ASCII that were appended to a file in UTF-16."""
        written = stretch[0].encode(self._encoding, "replace").removeprefix(codecs.BOM_UTF16)
        return written.decode() if written.isascii() and b"\n" in written else stretch[0]

    def replaced(self) -> bool:
        """Whether the part already read is no longer there: the file was cut, rewritten or rotated."""
        if not self._position:
            return self._compressed  # it could not be unpacked yet
        status = self.path.stat()
        # Compressed data cannot be resumed, and a few bytes do not show their encoding.
        unsure = self._compressed or self._position < _SNIFFED_BYTES
        if status.st_ino != self._inode or (unsure and status.st_size != self._position):
            return True
        with self.path.open("rb") as file:
            first = file.read(len(self._first_bytes))
            file.seek(self._position - len(self._last_bytes))
            return (first, file.read(len(self._last_bytes))) != (self._first_bytes, self._last_bytes)

    def _detect_encoding(self, chunk: bytes) -> bytes:
        self._started = True
        if encoding := _wide_encoding(chunk):
            self._encoding = encoding
            self._decoder = codecs.getincrementaldecoder(encoding)("replace")
        self.verbatim = not (self._compressed or encoding or chunk.startswith(codecs.BOM_UTF8))
        return chunk.removeprefix(codecs.BOM_UTF8)

    def _raw_chunks(self, size: int) -> Iterator[bytes]:
        if self._compressed:
            return
        with self.path.open("rb") as file:
            if not self._position:
                self._inode = self.path.stat().st_ino
                self._first_bytes = file.read(_FINGERPRINT_BYTES)
            file.seek(self._position)
            if not self._position and (codec := _decompressor(self._first_bytes)):
                self._compressed = True
                yield from self._expand(file, *codec, size)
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
        unsound: tuple[type[Exception], ...] = (EOFError, OSError, *damage)
        expanded, source, more = 0, opener(file), True
        while more:
            chunk = io.BytesIO()
            try:
                while chunk.tell() < size and (more := bool(piece := source.read1(size))):
                    chunk.write(piece)
            except unsound as error:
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


def head_of(path: Path) -> bytes:
    return next(Stream(path).chunks(HEAD_BYTES), b"")[:HEAD_BYTES]


def decode(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError as error:
        # Latin-1 has lone high bytes; a cut or stray byte in real UTF-8 sits among valid sequences.
        lenient = text.decode(errors="replace")
        return text.decode("latin-1") if lenient.replace("\ufffd", "").isascii() and error.end < len(text) else lenient


def first_frame(text: bytes) -> str:
    return decode(next(iter(text.replace(b"\b", b"\n").splitlines()), b""))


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
        chunks, window, start = Stream(self.path, is_text=True).chunks(), b"", 0
        for offset in offsets:
            while start + len(window) < offset + _QUOTE_BYTES and (chunk := next(chunks, None)) is not None:
                passed = min(offset - start, len(window))
                window, start = window[passed:] + chunk, start + passed
            yield window[offset - start : offset - start + _QUOTE_BYTES]
