"""The numbers found on one frame."""

from __future__ import annotations

import re
from typing import NamedTuple

from loss_doctor.display.masking import ESCAPES

Span = tuple[int, int]

# Hashes, UUIDs, URLs and places in source code. polars reads this pattern too, so it has no look-around.
# The name of a file such as loss.py goes with its place, so that it is not taken for a loss.
# A hash that begins with many digits needs two letters, since one may begin an exponent.
IDENTIFIER = (
    r"(?:\b|_)(?:(?:[0-9]+[a-f]|[a-f]+[0-9])[0-9a-f-]{6,}|[0-9]{7,}[a-f][0-9]*[a-f][0-9a-f]*)\b"
    r"|://[!-~]+|(?:\bloss(?:es)?)?\.(?:py|cc|cpp|cu|h)[:(][0-9]+"
)
# A colour code whose escape byte was spelled out or lost, by syslog, a pager or a paste. "[5m 30s]" is a time.
_BARE_COLOUR = (
    r"(?:#033|\^\[|\\(?:x1[bB]|033|u001[bB]|e)|[␛←\ufffd])\[[0-9;]{0,40}[mK]"
    r"|\[\d[\d;]{0,40}m(?!s\b|in\b|\]| ?[\d.]+s\b)"
)
_ESCAPES = re.compile(rf"{ESCAPES}|{_BARE_COLOUR}|\x00")


class Field(NamedTuple):
    """A named number on a frame, given by where its digits are."""

    name: str
    # The value is the sum of the number at each span times its weight; or `constant`, where there is no span.
    terms: tuple[tuple[Span, float], ...] = ()
    constant: float = 1.0
    # Digits here are part of the name, so frames that differ in them are not alike.
    name_span: Span | None = None
    unit: str = ""
    split: str = ""  # the last word such as "validation" before it on the line
    decimal_comma: bool = False

    @classmethod
    def at(cls, name: str, span: Span, weight: float = 1.0) -> Field:
        return cls(name, ((span, weight),))

    @property
    def start(self) -> int:
        """The offset of its first digits, or -1 for a constant."""
        return self.terms[0][0][0] if self.terms else -1


def non_finite_value(text: str) -> float | None:
    lowered = text.lower()
    if "inf" in lowered:
        return float("-inf" if lowered.startswith("-") else "inf")
    return float("nan") if "nan" in lowered or "#ind" in lowered else None


def blank(text: str, start: int, end: int) -> str:
    """Hides a part of a frame from later searches, keeping all offsets. It becomes tabs, which end a phrase."""
    return text[:start] + "\t" * (end - start) + text[end:]


def hide_escapes(text: str) -> str:
    """Replaces colour codes and other escapes with NULs, keeping all offsets."""
    return _ESCAPES.sub(lambda match: "\0" * len(match[0]), text) if "[" in text or "\x1b" in text else text


def visible(text: str) -> str:
    return _ESCAPES.sub("", text).strip()
