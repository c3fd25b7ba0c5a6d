"""The settings that a run was trained with. Our own are `Settings`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice

Hyperparameters = Mapping[str, object]
Value = bool | int | float | str | None  # of one setting, as it is reported

# A few lines of YAML can name billions of values through aliases, so only this many are ever visited.
MOST_VALUES = 10_000
_LONGEST_NAME = 300  # characters; this also ends the walk into a mapping that holds itself


def flat(*layers: Hyperparameters) -> dict[str, object]:
    """Merges nested settings under dotted names, as in `optimizer.lr`. Where layers disagree, the first wins."""
    merged: dict[str, object] = {}
    for layer in layers:
        for name, value in islice(_walk(layer, ""), MOST_VALUES):
            if not isinstance(value, dict):
                merged.setdefault(name, value)
    return merged


def _walk(layer: Hyperparameters, prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in layer.items():
        name = prefix + str(key)[:_LONGEST_NAME]
        yield name, value
        if isinstance(value, dict) and len(name) < _LONGEST_NAME:
            yield from _walk(value, f"{name}.")
