"""The time of day at the start of a line, and its date where that is unambiguous."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np

from loss_doctor.model.log import CLOCK, Column
from loss_doctor.readers.text.fields import Field

DATE = "(date)"
SECONDS_A_DAY = 86_400
_PREFIX_CHARACTERS = 100  # launchers put a rank or a host name first
_EPOCH = date(1970, 1, 1)
_PAST_ANY_DATE = 1e9  # as yyyymmdd; a larger number could overflow

# 03/06/2025 may be March or June, so only year-first dates are used. The others still mark a stamp.
_STAMP = re.compile(
    r"(?:(?P<year>\d{4})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[ T_]{1,2}"
    r"|\d\d[-/.]\d\d(?:[-/.]\d{2,4})? {1,2}|\b[IWEF]\d{4} |[A-Z][a-z]{2} {1,2}\d{1,2} |^\W{0,3})"
    r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?(?![\d<])"
)


def find_stamp(text: str) -> re.Match[str] | None:
    return _STAMP.search(text, 0, _PREFIX_CHARACTERS) if ":" in text else None


def stamp_fields(stamp: re.Match[str]) -> list[Field]:
    def weighted(name: str, **weights: float) -> Field:
        return Field(name, tuple((stamp.span(part), weight) for part, weight in weights.items()))

    clock = weighted(CLOCK, hour=3600, minute=60, second=1)
    return [clock, weighted(DATE, year=10_000, month=100, day=1)] if stamp["year"] else [clock]


def date_seconds(yyyymmdd: int) -> float:
    """Returns the seconds from 1970 to the start of a day, or NaN if there is no such day."""
    try:
        return (date(yyyymmdd // 10_000, yyyymmdd // 100 % 100, yyyymmdd % 100) - _EPOCH).days * SECONDS_A_DAY
    except ValueError:
        return float("nan")


def stamp_seconds(text: str) -> float | None:
    """Returns a line's time stamp in seconds: since 1970 if it has a date, and else since midnight."""
    stamp = find_stamp(text)
    if stamp is None:
        return None
    clock = int(stamp["hour"]) * 3600 + int(stamp["minute"]) * 60 + int(stamp["second"])
    return clock + (date_seconds(int(stamp["year"] + stamp["month"] + stamp["day"])) if stamp["year"] else 0.0)


def with_dates(columns: Sequence[Column]) -> tuple[Column, ...]:
    """Drops the column of dates. Where most lines give a date, the times of day become seconds since 1970."""
    named = {column.name: column for column in columns}
    dates, clock = named.get(DATE), named.get(CLOCK)
    others = tuple(column for column in columns if column is not dates)
    if dates is None or clock is None or 2 * len(dates) < len(clock):
        return others
    days, inverse = np.unique(dates.value, return_inverse=True)
    seconds = np.array([date_seconds(int(min(day, _PAST_ANY_DATE))) for day in days])[inverse] + clock.on(dates.row)
    return tuple(replace(clock, row=dates.row, value=seconds) if column is clock else column for column in others)
