"""The settings that a run was trained with. Our own are `Settings`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice

from loss_doctor.model import limits

Hyperparameters = Mapping[str, object]

# A few lines of YAML can name billions of values through aliases, so only this many are ever visited.
MOST_VALUES = 10_000


def flat(*layers: Hyperparameters) -> dict[str, object]:
    """Under dotted names, as in `optimizer.lr`. Where layers disagree, the first is right."""
    merged: dict[str, object] = {}
    for layer in layers:
        for name, value in islice(_walk(layer, "", 0), MOST_VALUES):
            if not isinstance(value, dict):
                merged.setdefault(name, value)
    return merged


def _walk(layer: Hyperparameters, prefix: str, depth: int) -> Iterator[tuple[str, object]]:
    for key, value in layer.items():
        yield f"{prefix}{key}", value
        if isinstance(value, dict) and depth < limits.JSON_DEPTH:
            yield from _walk(value, f"{prefix}{key}.", depth + 1)
