"""Where a run's own folder is, and which checkpoints lie in it."""

from __future__ import annotations

import re
from pathlib import Path

from loss_doctor.model.log import Event, EventKind

# Folders that loggers make inside a run's own.
_LOGGER_FOLDER = re.compile(
    r"(?i)tb|tb_?logs?|tensorboard\w*|logs?|runs|events|wandb|files|mlruns|lightning_logs|csv|vis_data|metrics"
    r"|checkpoints?|checkpoint-\d+|version_\d+|(?:offline-)?run-\d{8}_\d{6}-\w+|[a-z]{3}\d\d_\d\d-\d\d-\d\d.*"
    r"|\d{8}[-_]\d{4,6}|[0-9a-f]{32}"
)
_CHECKPOINT = re.compile(
    r"(?i)(?:checkpoint|ckpt|global_step|iter|step|model)[-_=]?0*(\d{1,12})(?:\.(?:pt|pth|ckpt|gguf|safetensors))?$"
)
_MOST_LEVELS_UP = 3


def home_of(file: Path, root: Path) -> Path:
    """The folder that holds the loggers' folders, but no higher than `root`."""
    folder = file.parent
    while folder != root and folder.is_relative_to(root) and _LOGGER_FOLDER.fullmatch(folder.name):
        folder = folder.parent
    return folder


def saved_checkpoints(file: Path) -> tuple[Event, ...]:
    """Checkpoints that lie beside a log. They belong to no row of it."""
    for folder in file.parents[:_MOST_LEVELS_UP]:
        try:
            places = [place for place in (folder, folder / "checkpoints") if place.is_dir()]
            entries = [entry for place in places for entry in place.iterdir()]
        except OSError:
            break
        found = [(entry, match) for entry in entries if (match := _CHECKPOINT.search(entry.name))]
        # Checkpoints beside several logs could be any run's.
        alone = file.suffix == ".json" or "tfevents" in file.name or sum(e.suffix == file.suffix for e in entries) <= 1
        if found and alone:
            return tuple(Event(EventKind.CHECKPOINT, str(entry), -1, step=float(match[1])) for entry, match in found)
        if not _LOGGER_FOLDER.fullmatch(folder.name):
            break
    return ()
