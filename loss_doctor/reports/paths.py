"""Paths cut to fit a column, around the part that names each run."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from os.path import commonprefix

from rich.cells import cell_len

_ELLIPSIS = "..."
# Names that loggers make up. They may differ between runs, but tell a person nothing.
_GENERATED = re.compile(
    r"events\.out\..*|.*\.wandb|(?:offline-)?run-\d{8}_.*|version_\d+|checkpoint-\d+|[0-9a-f]{32}"
    r"|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*"
)
# Names that most runs have.
_GENERIC = re.compile(
    r"(?:train|trainer_state|training|metrics|progress|output|stdout|run|logs?|tb|tensorboard|wandb|files)(?:\.\w+)?"
)


def shortened(paths: Sequence[str], room: int) -> list[str]:
    """Returns each path cut to `room` columns. The parts that tell it from the others are kept."""
    split = [re.split(r"[/\\]", path) for path in paths]
    counts = Counter(part for parts in split for part in set(parts))
    orders = [_most_telling_first(parts, counts, len(paths)) for parts in split]
    names = [parts[order[0]] for parts, order in zip(split, orders, strict=True)]
    too_long = {name for name in names if cell_len(name) > room}
    shared_prefix = len(commonprefix(list(too_long))) if len(too_long) > 1 else 0  # noqa: RUF071 - of names, not paths
    return [
        path if cell_len(path) <= room else _fitted(parts, order, room, shared_prefix)
        for path, parts, order in zip(paths, split, orders, strict=True)
    ]


def _most_telling_first(parts: list[str], counts: Counter[str], path_count: int) -> list[int]:
    """Returns the indices of a path's parts: chosen names before generated ones, rare before common, later first."""

    def rank(index: int) -> tuple[bool, bool, int, bool, int]:
        part = parts[index]
        says_nothing = not part or bool(_GENERATED.fullmatch(part))
        is_in_every_path = counts[part] == path_count > 1
        return is_in_every_path, says_nothing, counts[part], bool(_GENERIC.fullmatch(part)), -index

    return sorted(range(len(parts)), key=rank)


def _fitted(parts: list[str], order: list[int], room: int, shared_prefix: int) -> str:
    """Returns a path with as many of its parts as fit, taken in `order`, and an ellipsis for each stretch left out."""

    def joined(kept: set[int]) -> str:
        stretches = groupby(range(len(parts)), kept.__contains__)
        return "/".join(
            "/".join(parts[index] for index in indices) if shown else _ELLIPSIS for shown, indices in stretches
        )

    kept = {order[0]}
    for index in order[1:]:
        if cell_len(joined(kept | {index})) <= room:
            kept.add(index)
    return joined(kept) if cell_len(joined(kept)) <= room else _cut(parts[order[0]], room, shared_prefix)


def _cut(name: str, room: int, shared_prefix: int) -> str:
    """Cuts one name to `room` columns: first the start that it shares with other names, and then its middle."""
    if cell_len(name) <= room:
        return name
    kept = (room - len(_ELLIPSIS)) // (1 if name.isascii() else 2)  # a wide letter takes two columns
    if len(name) - shared_prefix <= kept:
        return _ELLIPSIS + name[-kept:]
    if shared_prefix > kept // 2:
        return _ELLIPSIS + name[shared_prefix : shared_prefix + kept - len(_ELLIPSIS)] + _ELLIPSIS
    return name[: kept - kept // 3] + _ELLIPSIS + name[len(name) - kept // 3 :]
