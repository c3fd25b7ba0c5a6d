"""Turns the bytes of a text file into UTF-8, which is what the readers parse."""

from __future__ import annotations

import codecs
import re

from loss_doctor.errors import LossDoctorError

# Left to choose among all that it knows, charset_normalizer takes progress bars for Cyrillic and French for Korean.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "gb18030"]
_SAMPLE_BYTES = 2048
_BEYOND_ASCII = bytes(range(0x80, 0x100))
# Read as UTF-16, lines of ASCII would pass for Chinese, and hide how the run ended.
_ASCII_LINES = re.compile(rb"[\r -~]{8}\n[\n\r -~]{64}")


def _encoding_of(text: bytes) -> str:
    from charset_normalizer import from_bytes

    sample = text[: min(_SAMPLE_BYTES, len(text) // 2 * 2)].rstrip(_BEYOND_ASCII)  # ends on a whole character
    match = from_bytes(sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    return match.encoding if match else "utf_8"


class Transcoder:
    """Converts a file chunk by chunk. ASCII reads alike in every encoding, so the first other line decides which."""

    def __init__(self) -> None:
        self._encoding = ""
        self._decoder: codecs.IncrementalDecoder | None = None

    def to_utf8(self, chunk: bytes) -> bytes:
        start = 0
        if not self._encoding and not chunk.isascii():
            start = re.match(rb"(?:[\x00-\x7f]*[\r\n])?", chunk).end()  # type: ignore[union-attr]
            self._encoding = _encoding_of(chunk[start:])
            if self._encoding != "utf_8":
                self._decoder = codecs.getincrementaldecoder(self._encoding)("replace")
        if self._encoding == "utf_16" and _ASCII_LINES.search(chunk, max(start, len(chunk) - _SAMPLE_BYTES)):
            raise LossDoctorError("it begins in UTF-16 and goes on in another encoding. Save it in one.")
        if self._decoder:
            chunk = chunk[:start] + self._decoder.decode(chunk[start:]).encode()
        # NUL is never text. A crash leaves runs of it in a file.
        return chunk.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"")


def in_utf8(data: bytes) -> bytes:
    return Transcoder().to_utf8(data)


def decode(utf8: bytes) -> str:
    return utf8.decode(errors="replace")
