"""Numbers and durations as people would write them."""

import math
from collections.abc import Iterable

_BEYOND_MEASURE = 1e150  # curves are cut off here, so the digits of a value this large may not be the log's


def number(value: float) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if abs(value) >= _BEYOND_MEASURE:
        return f"{'over ' if value > 0 else 'under -'}{_BEYOND_MEASURE:g}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e7 else f"{value + 0.0:.4g}"  # adding 0.0 turns -0.0 into 0.0


def apart(first: float, second: float) -> tuple[str, str]:
    """Returns two numbers as text, with as many more digits as it takes to tell them apart."""
    finer = ((f"{first:.{digits}g}", f"{second:.{digits}g}") for digits in range(5, 10))
    usual = number(first), number(second)
    return next((pair for pair in (usual, *finer) if pair[0] != pair[1]), usual)


def about(level: float) -> str:
    """Marks a mean or a fitted level, which no line of the log need hold."""
    return number(level) if _BEYOND_MEASURE <= abs(level) < math.inf else f"about {number(level)}"


def step_label(step: float) -> str:
    return f"{step:,.0f}" if step == round(step) and abs(step) < 1e15 else f"{step:.6g}"


def share(fraction: float) -> str:
    """Returns a fraction as a percentage, unless it is too small or too large to read as one."""
    if fraction < 1e-4:
        return f"{fraction:.0e}".replace("e-0", "e-")
    if fraction < 0.1:
        return f"{100 * fraction:.2g}%"
    return f"{fraction:,.0%}" if fraction < 1e4 else times(fraction)


def times(ratio: float) -> str:
    if ratio < 10:
        return f"{ratio:.1f}x"
    return f"{ratio:,.0f}x" if ratio < 1e6 else f"{ratio:.0e}x"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            decimals = 1 if seconds < 10 * size else 0
            return f"{seconds / size:.{decimals}f} {unit}".replace(".0 ", " ")
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def distance(value: float, reference: float) -> str:
    """Returns how far a value is from a reference: as a share of it, or as a difference if their signs differ."""
    if not (min(value, reference) > 0 or max(value, reference) < 0):
        return number(abs(value - reference))
    ratio = value / reference
    return times(ratio) if ratio >= 10 else f"{abs(ratio - 1):.1%}"


def listed(names: Iterable[str], most: int = 6) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most} more" if len(distinct) > most else "")
