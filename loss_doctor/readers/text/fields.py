"""The numbers found on one frame, and how numbers are spelled."""

from __future__ import annotations

import re
from typing import NamedTuple

from loss_doctor.model.log import Role

Span = tuple[int, int]

NON_FINITE = r"(?:1\.\#(?:INF|IND|QNAN|SNAN)\d*|(?i:nan(?:\(\w{1,8}\)|xxx|\.0)?|inf(?:inity|\.0)?)(?![A-Za-z_]))"
DECIMAL = r"(?:\d+(?:\.\d+|\.(?=[eE][-+]?\d))?|\.\d+)(?:[eE][-+]?\d+)?"
NUMBER = rf"[-+]?(?:{NON_FINITE}|{DECIMAL})"


class Field(NamedTuple):
    name: str
    role: Role
    # The value is the sum of the number at each span times its weight; or `constant`, where there is no span.
    terms: tuple[tuple[Span, float], ...] = ()
    constant: float = 1.0
    # Digits here are part of the name, so frames that differ in them are not alike.
    name_span: Span | None = None

    @classmethod
    def at(cls, name: str, role: Role, span: Span, name_span: Span | None = None) -> Field:
        return cls(name, role, ((span, 1.0),), name_span=name_span)


def non_finite_value(text: str) -> float | None:
    lowered = text.lower()
    if "inf" in lowered:
        return float("-inf" if lowered.startswith("-") else "inf")
    return float("nan") if "nan" in lowered or "#ind" in lowered else None


def blank(text: str, start: int, end: int, filler: str = " ") -> str:
    """Hide a part of a frame from later searches, keeping all offsets."""
    return text[:start] + filler * (end - start) + text[end:]


_ESCAPES = re.compile(r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b]{0,500}\x07?)|\x00")


def hide_escapes(text: str) -> str:
    return _ESCAPES.sub(lambda match: "\0" * len(match[0]), text) if "\x1b" in text else text


def visible(text: str) -> str:
    return _ESCAPES.sub("", text).strip()
