"""Tells sentences from records, cheaply: data sets and generated text lie beside logs, and inside them."""

from __future__ import annotations

import re

from loss_doctor.formats import Formats

# polars reads these patterns too, so they have no look-around.
TEN_WORDS = r"^ *(?:[^ ]+ +){9}[^ ]"
FUNCTION_WORD = r" (?:the|of|and|to|is|was|that|in|for|a) "
MEASUREMENT = r"[0-9][./][0-9]|[0-9A-Za-z_][:=] ?-?[0-9]|(?:^|[^A-Za-z])(?:[Nn][Aa][Nn]|[Ii]nf)(?:$|[^A-Za-z])"
# An error or a warning is known by its first words.
OPENING_CHARACTERS = 300
# A table of bare numbers with fewer rows shows no curve.
_LEAST_ROWS = 8

_IS_LONG, _HAS_FUNCTION_WORD, _MEASURES = (re.compile(one).search for one in (TEN_WORDS, FUNCTION_WORD, MEASUREMENT))
_HAS_NUMBER, _HAS_NAME = re.compile(r"(?i)\d|nan").search, re.compile(r"[^\W\deE]").search


def is_prose(line: str) -> bool:
    """Its whole numbers, as in "a loss of 3 men", are no readings."""
    return bool(_IS_LONG(line) and _HAS_FUNCTION_WORD(line) and not _MEASURES(line))


def may_be_a_log(text: str, formats: Formats) -> bool:
    """Whether this whole text has a named number, a table of numbers, or a line that matters for its words."""
    lines = text.splitlines()
    others = [line for line in lines if not is_prose(line)]
    rows = sum(map(bool, map(_HAS_NUMBER, others)))
    if rows >= _LEAST_ROWS or (rows and any(map(_HAS_NAME, others))):
        return True
    openings = (line[:OPENING_CHARACTERS] for line in lines if _HAS_NAME(line))
    return any(formats.event_kind(line)[0] or formats.facts_in(line) for line in openings)
