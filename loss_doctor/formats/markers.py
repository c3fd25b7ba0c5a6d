"""Lines that matter for their words: crashes, checkpoints, headings, and facts about the set-up."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Generic, TypeVar

from loss_doctor.formats.entries import Entry

Meaning = TypeVar("Meaning", bound=Enum)
ANY_LINE = ("",)

# Compiled on first use: most logs never show most cues, and compiling is much of a short scan.
compiled = cache(re.compile)


def cues_of(entry: Entry) -> tuple[str, ...]:
    return tuple(cue.lower() for cue in entry.texts("cues")) or ANY_LINE


def cued_search(cues: tuple[str, ...], pattern: str, text: str, lowered: str | None) -> re.Match[str] | None:
    """Searches for a pattern only if a cue is in the text. A caller that has the text in lower case may pass it."""
    lowered = text.lower() if lowered is None else lowered
    for cue in cues:
        if cue in lowered:
            return compiled(pattern).search(text)
    return None


@dataclass(frozen=True)
class Marker(Generic[Meaning]):
    means: Meaning
    cues: tuple[str, ...]  # lower-case; one is in every such line, and is cheaper to look for than the pattern
    pattern: str

    @staticmethod
    def parse(entry: Entry, meanings: type[Meaning]) -> Marker[Meaning]:
        entry.allow("means", "cues", "pattern")
        return Marker(entry.member(entry.get("means", "fatal"), meanings), cues_of(entry), entry.pattern())

    def search(self, text: str, lowered: str | None = None) -> re.Match[str] | None:
        return cued_search(self.cues, self.pattern, text, lowered)
