"""The units of memory and of GPU use, from beside the number or from its name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from loss_doctor.formats.vocabulary import Vocabulary
from loss_doctor.model.log import Column, Log, total_of

# Loggers that write "GB" nearly always divide by 1024, as those that write "GiB" do.
_SIZES = {letter: 1024.0**power for power, letter in enumerate("bkmgt")}
_NAMED = {unit.lower(): unit for unit in ("bytes", "KB", "MB", "GB", "TB", "KiB", "MiB", "GiB", "TiB")}
_NAMED |= {"megabytes": "MB", "gigabytes": "GB", "percent": "%", "percentage": "%", "pct": "%"}


def in_one_unit(columns: Sequence[Column], vocabulary: Vocabulary) -> list[Column]:
    """Joins columns of one name, as where a log goes from "980MB" to "1.1GB", in the unit that they end with."""
    merged: dict[tuple[str, str | None], Column] = {}
    for column in sorted(filter(len, columns), key=lambda column: -int(column.row[-1])):
        column = replace(column, unit=column.unit or _unit_in(column.name, vocabulary))
        key = column.name, None if _size(column.unit) else column.unit  # all sizes convert to one another
        merged[key] = merged[key].joined(_converted(column, merged[key].unit)) if key in merged else column
    order = {column.name: index for index, column in enumerate(columns)}
    return sorted(merged.values(), key=lambda column: order[column.name])


def limits_of(columns: Sequence[Column], log: Log) -> Iterator[Column]:
    """Yields each column's limit, such as the 80 of "20.1/80GiB", in the column's own unit."""
    for column in columns:
        if limit := log.column(total_of(column.name)):
            yield _converted(limit, column.unit)


def _unit_in(name: str, vocabulary: Vocabulary) -> str:
    words = vocabulary.words_of(name.replace("iB", "ib"))
    return "%" if "%" in name else next((_NAMED[word] for word in words if word in _NAMED), "")


def _size(unit: str) -> float | None:
    """Returns the bytes in a unit, or None if it is no unit of size."""
    return _SIZES.get(unit[:1].lower()) if len(unit) == 1 or "b" in unit.lower() else None


def _converted(column: Column, unit: str) -> Column:
    old, new = _size(column.unit), _size(unit)
    return replace(column, value=column.value * (old / new if old and new else 1), unit=unit)
