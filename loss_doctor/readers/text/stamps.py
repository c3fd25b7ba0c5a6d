"""The time of day at the start of a line, and its date where that is unambiguous."""

from __future__ import annotations

import re
from datetime import date

from loss_doctor.model.log import CLOCK, Role
from loss_doctor.readers.text.fields import Field

DATE = "(date)"
SECONDS_A_DAY = 86_400
_PREFIX_CHARACTERS = 100  # launchers put a rank or a host name first
_EPOCH = date(1970, 1, 1)

# 03/06/2025 may be March or June, so only year-first dates are used. The others still mark a stamp.
_STAMP = re.compile(
    r"(?:(?P<year>\d{4})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[ T_]{1,2}"
    r"|\d\d[-/.]\d\d(?:[-/.]\d{2,4})? {1,2}|\b[IWEF]\d{4} |[A-Z][a-z]{2} {1,2}\d{1,2} |^\W{0,3})"
    r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?(?![\d<])"
)


def find_stamp(text: str, start: int = 0) -> re.Match[str] | None:
    return _STAMP.search(text, start, start + _PREFIX_CHARACTERS) if ":" in text else None


def stamp_fields(stamp: re.Match[str]) -> list[Field]:
    def weighted(name: str, **weights: float) -> Field:
        return Field(name, Role.TIME, tuple((stamp.span(part), weight) for part, weight in weights.items()))

    clock = weighted(CLOCK, hour=3600, minute=60, second=1)
    return [clock, weighted(DATE, year=10_000, month=100, day=1)] if stamp["year"] else [clock]


def date_seconds(yyyymmdd: int) -> float:
    try:
        return (date(yyyymmdd // 10_000, yyyymmdd // 100 % 100, yyyymmdd % 100) - _EPOCH).days * SECONDS_A_DAY
    except ValueError:
        return float("nan")


def stamp_seconds(text: str) -> float | None:
    stamp = find_stamp(text)
    if stamp is None:
        return None
    clock = int(stamp["hour"]) * 3600 + int(stamp["minute"]) * 60 + int(stamp["second"])
    return clock + (date_seconds(int(stamp["year"] + stamp["month"] + stamp["day"])) if stamp["year"] else 0.0)
