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

_has_ten_words = re.compile(TEN_WORDS).search
_has_function_word = re.compile(FUNCTION_WORD).search
_has_measurement = re.compile(MEASUREMENT).search
_has_number = re.compile(r"(?i)\d|nan").search
_has_name = re.compile(r"[^\W\deE]").search


def is_prose(line: str) -> bool:
    """Whether a line is a sentence, whose whole numbers, as in "a loss of 3 men", are no readings."""
    return bool(_has_ten_words(line) and _has_function_word(line) and not _has_measurement(line))


def may_be_a_log(text: str, formats: Formats) -> bool:
    """Whether this whole text has a named number, a table of numbers, or a line that matters for its words."""
    lines = text.splitlines()
    others = [line for line in lines if not is_prose(line)]
    rows = sum(map(bool, map(_has_number, others)))
    if rows >= _LEAST_ROWS or (rows and any(map(_has_name, others))):
        return True
    openings = (line[:OPENING_CHARACTERS] for line in lines if _has_name(line))
    return any(formats.event_kind(line)[0] or formats.facts_in(line) for line in openings)
