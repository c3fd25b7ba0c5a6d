"""What the number in a checkpoint's name counts."""

from __future__ import annotations

from collections.abc import Collection

_FEWEST_STEPS_APART = 10  # nobody saves more often than this


def are_steps(numbers: Collection[float], reached: float) -> bool:
    """Numbers that lie close together, and far below the step that the run reached, count epochs or saves."""
    ordered = sorted(numbers)
    spacing = ordered[-1] - (ordered[-2] if len(ordered) > 1 else 0) if ordered else 0
    return not ordered or spacing >= _FEWEST_STEPS_APART or 2 * ordered[-1] >= reached
