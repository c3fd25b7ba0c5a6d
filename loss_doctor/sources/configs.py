"""Finds the settings files that lie with each run. A file that several runs could claim is credited to none."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.hyperparameters import Hyperparameters, flat
from loss_doctor.model.log import TROUBLE
from loss_doctor.model.run import Run
from loss_doctor.readers.hyperparameters.files import REQUIREMENTS, read_settings_file
from loss_doctor.sources.grouping import LocatedRun
from loss_doctor.sources.layout import holds_no_log, is_named, pattern_for
from loss_doctor.sources.workers import map_on_all_cores

_SUFFIXES = (".json", ".yaml", ".yml", ".toml")
_SUBFOLDERS = (".hydra", "files")  # Hydra's and wandb's
_SPLITS = ("train", "validation")  # Keras's folders of event files
# Kinds of name, from formats/folders.toml, that a file beside a log can have without being another run's log.
_NOT_ANOTHER_RUN = ("rank", "error-stream", "other-job", "settings-word", "no-log")


class _Listing(NamedTuple):
    """The names in one folder, and the settings files among them."""

    names: list[str]
    general: list[Path]  # named for no particular log, like `config.json`
    by_stem: dict[str, list[Path]]  # by their log's stem: `run7.yaml` and `run7_args.json` belong to `run7.log`


def with_configs(located: Sequence[LocatedRun], root: Path) -> list[Run]:
    """Returns the runs with the settings from their files added. What a log itself says takes precedence.

    `root` is the folder or the one file that these runs were found in.
    """
    wanted = claimed_files(located, root)
    # Only YAML and the like take longer to parse than to send to a worker.
    is_slow = any(file.suffix != ".json" for files in wanted for file in files)
    read = map_on_all_cores(read_claimed, wanted) if is_slow else map(read_claimed, wanted)
    return [
        replace(run, hyperparameters=flat(run.hyperparameters, *layers), notices=(*run.notices, *notices))
        for (run, _), (layers, notices) in zip(located, read, strict=True)
    ]


def claimed_files(located: Sequence[LocatedRun], root: Path) -> list[dict[Path, bool]]:
    """Returns, for each run, the settings files around it, and whether each belongs to that run alone."""
    finder = _SettingsFinder(root)
    claims = [finder.files_of(paths) if run.objective or run.events_of(*TROUBLE) else {} for run, paths in located]
    # A logger writes one log for each run, so two of one format are two runs.
    claimants = Counter((file, run.format) for (run, _), files in zip(located, claims, strict=True) for file in files)
    shared = {file for (file, _), count in claimants.items() if count > 1}
    return [{file: is_own and file not in shared for file, is_own in files.items()} for files in claims]


def read_claimed(files: dict[Path, bool]) -> tuple[Sequence[Hyperparameters], list[str]]:
    """Returns the settings in each of a run's own files, and a notice for each file that was left out."""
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


class _SettingsFinder:
    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.abspath(root))  # noqa: PTH100 - a link to a log lies with its settings
        self._is_folder = root.is_dir()
        self._listing = cache(_listing)

    def files_of(self, paths: Sequence[PurePath]) -> dict[Path, bool]:
        """Returns the settings files around a run's logs, nearest first, and whether each may be that run's alone."""
        logs = [self._root / path if self._is_folder else self._root for path in paths]
        return {file: is_own for log in logs for file, is_own in self._around(log) if file not in logs}

    def _around(self, log: Path) -> Iterator[tuple[Path, bool]]:
        """Yields the files named after the log, then the general ones from its folder up to the run's own."""
        stem = log.name.removesuffix(".gz").rpartition(".")[0]
        named = self._listing(log.parent).by_stem.get(stem, [])
        yield from ((file, True) for file in named)
        is_own = True
        entry = log  # the child of `folder` that leads to the log
        for folder in log.parents:
            listing = self._listing(folder)
            # Beyond the PATH no log has been read, and only names can show that there are other runs.
            if is_own and listing.general and not folder.is_relative_to(self._root):
                is_own = not _has_siblings(entry, listing.names, is_log=entry is log)
            yield from ((file, is_own) for file in listing.general if file not in named)
            if not is_named(folder.name, "logger-folder") and folder.name not in _SPLITS:
                return
            if is_own and not folder.parent.is_relative_to(self._root):
                is_own = not _has_siblings(folder, self._listing(folder.parent).names, is_log=False)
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
    similar = (name for name in others if name.startswith(start) and name.endswith(entry.suffix))
    return any(not any(is_named(name, kind) for kind in _NOT_ANOTHER_RUN) for name in similar)


def _unnumbered(name: str) -> str:
    """Returns a folder's name up to its first digit: `version_` for `version_3`, and nothing for an MLflow run id."""
    return re.sub(r"^[0-9a-f]{32}$|\d.*", "", name)


def _listing(folder: Path) -> _Listing:
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208 - names are enough, and far cheaper
    except OSError:
        return _Listing([], [], {})
    listing = _Listing(names, [], {})
    log_stems = {name.rpartition(".")[0] for name in names if not name.endswith(_SUFFIXES) and not holds_no_log(name)}
    for name in names:
        if not name.endswith((*_SUFFIXES, ".txt")) or is_named(name, "not-settings"):
            continue
        stem, settings_words = pattern_for("settings-word").subn("", name.rpartition(".")[0])
        if not (settings_words or name.endswith(_SUFFIXES)) or not (folder / name).is_file():
            continue
        listing.by_stem.setdefault(stem, []).append(folder / name)
        names_a_run = (stem and stem in log_stems) or any(map(str.isdigit, stem))
        if settings_words and not names_a_run:
            listing.general.append(folder / name)
    for name in _SUBFOLDERS:
        if name in names:
            listing.general.extend(filter(Path.is_file, [folder / name / "config.yaml", folder / name / REQUIREMENTS]))
    if REQUIREMENTS in names:
        listing.general.append(folder / REQUIREMENTS)
    return listing
