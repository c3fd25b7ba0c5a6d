"""Finds the settings files that lie with each run. One that several runs could claim is no run's."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.hyperparameters import Hyperparameters, flat
from loss_doctor.model.log import TROUBLE
from loss_doctor.model.run import Run
from loss_doctor.readers.hyperparameters.files import REQUIREMENTS, read_settings_file
from loss_doctor.sources.grouping import Placed
from loss_doctor.sources.layout import holds_no_log, is_named, pattern_for
from loss_doctor.sources.workers import map_on_all_cores

_SUFFIXES = (".json", ".yaml", ".yml", ".toml")
_SUBFOLDERS = (".hydra", "files")  # Hydra's and wandb's
_SPLITS = ("train", "validation")  # Keras's


class _Listing(NamedTuple):
    names: list[str]
    general: list[Path]  # as `config.json` is
    by_stem: dict[str, list[Path]]  # as `run7.yaml` and `run7_args.json` are `run7.log`'s


def with_configs(placed: Sequence[Placed], root: Path) -> list[Run]:
    """`root` is the folder or the one file that these runs were found in. What a log itself says comes first."""
    wanted = claimed_files(placed, root)
    # Only YAML and the like take longer to parse than to hand over.
    is_slow = any(file.suffix != ".json" for files in wanted for file in files)
    read = map_on_all_cores(read_claimed, wanted) if is_slow else map(read_claimed, wanted)
    return [
        replace(run, hyperparameters=flat(run.hyperparameters, *layers), notices=(*run.notices, *notices))
        for (run, _), (layers, notices) in zip(placed, read, strict=True)
    ]


def claimed_files(placed: Sequence[Placed], root: Path) -> list[dict[Path, bool]]:
    """For each run, the files around it, and whether each is that run's alone."""
    finder = _Finder(root)
    claims = [finder.files_of(one) if one.run.objective or one.run.events_of(*TROUBLE) else {} for one in placed]
    # A logger writes one log for each run, so two of one format are two runs.
    rivals = Counter((file, one.run.format) for one, files in zip(placed, claims, strict=True) for file in files)
    shared = {file for (file, _), count in rivals.items() if count > 1}
    return [{file: own and file not in shared for file, own in files.items()} for files in claims]


def read_claimed(files: dict[Path, bool]) -> tuple[Sequence[Hyperparameters], list[str]]:
    layers, notices = [], []
    for file, is_own in files.items():
        if not is_own:
            if file.name != REQUIREMENTS:
                notices.append(f"{file.name} lies beside several runs, so its settings are credited to none.")
            continue
        try:
            layers.append(flat(read_settings_file(file)))
        except LossDoctorError as error:
            notices.append(f"The settings in {file.name} were left out: {error}.")
    return layers, notices


class _Finder:
    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.abspath(root))  # noqa: PTH100 - a link to a log lies with its settings
        self._is_folder = root.is_dir()
        self._listing = cache(_listing)

    def files_of(self, placed: Placed) -> dict[Path, bool]:
        """Nearest first, each with whether it may be this run's alone."""
        logs = [self._root / place if self._is_folder else self._root for place in placed.places]
        return {file: is_own for log in logs for file, is_own in self._around(log) if file not in logs}

    def _around(self, log: Path) -> Iterator[tuple[Path, bool]]:
        named = self._listing(log.parent).by_stem.get(log.name.removesuffix(".gz").rpartition(".")[0], [])
        yield from ((file, True) for file in named)
        is_own, entry = True, log
        for folder in log.parents:
            listing = self._listing(folder)
            # Beyond the PATH no log has been read, and only names can show that there are other runs.
            if is_own and listing.general and not folder.is_relative_to(self._root):
                is_own = not _has_siblings(entry, listing.names, entry is log)
            yield from ((file, is_own) for file in listing.general if file not in named)
            if not is_named(folder.name, "logger-folder") and folder.name not in _SPLITS:
                return
            if is_own and not folder.parent.is_relative_to(self._root):
                is_own = not _has_siblings(folder, self._listing(folder.parent).names, False)
            entry = folder


def _has_siblings(entry: Path, names: list[str], is_log: bool) -> bool:
    """Whether this log, or this logger's folder, lies beside another of its kind."""
    others = (name for name in names if name != entry.name)
    if not is_log:
        kind = _unnumbered(entry.name)
        return kind != "checkpoint-" and any(_unnumbered(name) == kind for name in others)
    if "tfevents" in entry.name:
        return False
    # A name such as `train.log` tells no runs apart, so `debug.log` beside it is not another.
    start = entry.stem if is_named(entry.stem, "plain-log") else ""
    parts_of_a_run = ("rank", "error-stream", "other-job", "settings-word", "no-log")
    return any(
        name.startswith(start) and name.endswith(entry.suffix) and not any(is_named(name, k) for k in parts_of_a_run)
        for name in others
    )


def _unnumbered(name: str) -> str:
    return re.sub(r"^[0-9a-f]{32}$|\d.*", "", name)


def _listing(folder: Path) -> _Listing:
    try:
        listing = _Listing(sorted(os.listdir(folder)), [], {})  # noqa: PTH208 - names are enough, and far cheaper
    except OSError:
        return _Listing([], [], {})
    stems = {
        name.rpartition(".")[0] for name in listing.names if not name.endswith(_SUFFIXES) and not holds_no_log(name)
    }
    for name in (name for name in listing.names if name.endswith((*_SUFFIXES, ".txt"))):
        stem, said = pattern_for("settings-word").subn("", name.rpartition(".")[0])
        if is_named(name, "not-settings") or not (said or name.endswith(_SUFFIXES)) or not (folder / name).is_file():
            continue
        listing.by_stem.setdefault(stem, []).append(folder / name)
        if said and not (stem and stem in stems) and not any(map(str.isdigit, stem)):
            listing.general.append(folder / name)
    for name in (name for name in _SUBFOLDERS if name in listing.names):
        listing.general.extend(filter(Path.is_file, [folder / name / "config.yaml", folder / name / REQUIREMENTS]))
    listing.general.extend(folder / name for name in listing.names if name == REQUIREMENTS)
    return listing
