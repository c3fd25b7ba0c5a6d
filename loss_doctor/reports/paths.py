"""Paths cut to fit a column, around the part that names each run."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from os.path import commonprefix

from rich.cells import cell_len

_GAP = "..."
# Names that loggers make up. They may differ between runs, but tell a person nothing.
_MADE_UP = re.compile(
    r"events\.out\..*|.*\.wandb|(?:offline-)?run-\d{8}_.*|version_\d+|checkpoint-\d+|[0-9a-f]{32}"
    r"|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*"
)
_USUAL = re.compile(
    r"(?:train|trainer_state|training|metrics|progress|output|stdout|run|logs?|tb|tensorboard|wandb|files)(?:\.\w+)?"
)


def shortened(paths: Sequence[str], room: int) -> list[str]:
    split = [re.split(r"[/\\]", path) for path in paths]
    counts = Counter(part for parts in split for part in set(parts))
    orders = [_most_telling_first(parts, counts) for parts in split]
    names = [parts[order[0]] for parts, order in zip(split, orders, strict=True)]
    too_long = {name for name in names if cell_len(name) > room}
    shared = len(commonprefix(list(too_long))) if len(too_long) > 1 else 0  # noqa: RUF071 - of names, not paths
    return [
        path if cell_len(path) <= room else _fitted(parts, order, room, shared)
        for path, parts, order in zip(paths, split, orders, strict=True)
    ]


def _most_telling_first(parts: list[str], counts: Counter[str]) -> list[int]:
    def dullness(place: int) -> tuple[bool, int, bool, int]:
        part = parts[place]
        return not part or bool(_MADE_UP.fullmatch(part)), counts[part], bool(_USUAL.fullmatch(part)), -place

    return sorted(range(len(parts)), key=dullness)


def _fitted(parts: list[str], order: list[int], room: int, shared: int) -> str:
    def joined(kept: set[int]) -> str:
        stretches = groupby(range(len(parts)), kept.__contains__)
        return "/".join("/".join(parts[n] for n in places) if shown else _GAP for shown, places in stretches)

    kept = {order[0]}
    for place in order[1:]:
        if cell_len(joined(kept | {place})) <= room:
            kept.add(place)
    return joined(kept) if cell_len(joined(kept)) <= room else _cut(parts[order[0]], room, shared)


def _cut(name: str, room: int, shared: int) -> str:
    """Drops the start that it shares with other names, and then its middle."""
    if cell_len(name) <= room:
        return name
    letters = (room - len(_GAP)) // (1 if name.isascii() else 2)
    if len(name) - shared <= letters:
        return _GAP + name[-letters:]
    if shared > letters // 2:
        return _GAP + name[shared : shared + letters - len(_GAP)] + _GAP
    return name[: letters - letters // 3] + _GAP + name[len(name) - letters // 3 :]
