"""Dialects: what cannot be inferred about a trainer's lines, and so is stated in dialects.toml."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from loss_doctor.errors import LossDoctorError
from loss_doctor.formats.entries import Entry
from loss_doctor.formats.markers import ANY_LINE, cued_search, cues_of
from loss_doctor.formats.numbers import NUMBER
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.model.log import Fact


@dataclass(frozen=True)
class Dialect:
    pattern: str  # named groups are numbers; the rest of the line is read as usual
    cues: tuple[str, ...] = ANY_LINE
    format: str = ""  # empty for lines that many trainers print
    names: Mapping[str, Sense] = field(default_factory=dict)  # what names mean in this trainer's logs alone
    placeholder: Mapping[str, float] = field(default_factory=dict)  # values that together mark a loss as no reading
    placeholder_while: str = ""  # a column that must be above 0 for the placeholder to count
    implies: str = ""  # a column that gets a 1 for each such line
    implies_without_loss: str = ""  # a column that gets a 1 for each such line that shows no loss
    skip: bool = False  # the line holds no readings, whatever it looks like
    facts: tuple[Fact, ...] = ()

    @classmethod
    def parse(cls, entry: Entry) -> Dialect:
        entry.allow(*(name.replace("_", "-") for name in cls.__dataclass_fields__), "reads")
        placeholder = entry.get("placeholder", dict[str, float]())
        if not all(isinstance(value, int | float) for value in placeholder.values()):
            raise LossDoctorError(f"placeholder in {entry.label} must give a number for each name.")
        return cls(
            entry.pattern().replace("NUM", NUMBER),
            cues_of(entry),
            entry.get("format", ""),
            {name: entry.member(sense, Sense) for name, sense in entry.get("names", dict[str, str]()).items()},
            placeholder,
            entry.get("placeholder-while", ""),
            entry.get("implies", ""),
            entry.get("implies-without-loss", ""),
            entry.get("skip", False),
            tuple(entry.member(fact, Fact) for fact in entry.texts("facts")),
        )

    def search(self, text: str, lowered: str | None = None) -> re.Match[str] | None:
        return cued_search(self.cues, self.pattern, text, lowered)
