"""What the names of files and folders say: where a run's own folder is, and which checkpoints lie in it."""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path, PurePath

from loss_doctor.formats import document
from loss_doctor.model.checkpoints import KEPT_FOLDER
from loss_doctor.model.log import Event, EventKind

_MOST_LEVELS_UP = 3  # from a log to its checkpoints, as from `out/runs/DATE/` to `out/`


@cache
def pattern_for(kind: str) -> re.Pattern[str]:
    """Returns the pattern for a kind of name, from formats/folders.toml."""
    pattern: str = document("folders")["patterns"][kind]
    return re.compile(pattern)


def is_named(name: str, kind: str) -> bool:
    return bool(pattern_for(kind).search(name))


def holds_no_log(name: str) -> bool:
    return "tfevents" not in name and is_named(name, "no-log")


def home_of(file: PurePath) -> PurePath:
    """Returns the run's own folder: the nearest above the file that no logger made."""
    folder = file.parent
    while is_named(folder.name, "logger-folder"):
        folder = folder.parent
    return folder


class Checkpoints:
    """Finds the checkpoints that lie beside a log. Each folder is listed once, however many logs it holds."""

    def __init__(self) -> None:
        self._listed: dict[Path, tuple[list[Event], list[str]]] = {}

    def beside(self, file: Path) -> list[Event]:
        """Returns an event for each checkpoint near this log. Its row is -1, since the log does not mention it."""
        for folder in file.parents[:_MOST_LEVELS_UP]:
            if folder not in self._listed:
                self._listed[folder] = _listing(folder)
            found, suffixes = self._listed[folder]
            # Checkpoints beside several logs could be any run's.
            if found and (file.suffix == ".json" or "tfevents" in file.name or suffixes.count(file.suffix) <= 1):
                return found
            if not is_named(folder.name, "logger-folder"):
                break
        return []


def _listing(folder: Path) -> tuple[list[Event], list[str]]:
    """Returns the checkpoints in a folder and in its checkpoint folders, and the suffix of every name there."""
    try:
        entries = [(folder, name) for name in os.listdir(folder)]  # noqa: PTH208 - names are far cheaper than paths
        for inner in (folder / "checkpoints", folder / KEPT_FOLDER, folder / "checkpoints" / KEPT_FOLDER):
            if (inner.parent, inner.name) in entries and inner.is_dir():
                entries += [(inner, entry.name) for entry in inner.iterdir()]
    except OSError:
        return [], []
    found = [
        Event(EventKind.CHECKPOINT, str(parent / name), -1, step=float(numbered[1]))
        for parent, name in entries
        if (numbered := pattern_for("checkpoint").search(name))
    ]
    suffixes = [name[name.rfind(".") :] if "." in name[1:] else "" for _, name in entries]
    return found, suffixes
