"""Finds the logs under a path: which reader takes each file, and which files it takes together."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError
from loss_doctor.readers import reader_named, recognise
from loss_doctor.readers.base import Reader, ReadOptions
from loss_doctor.readers.encoding import decode, in_utf8
from loss_doctor.readers.stream import head_of
from loss_doctor.readers.text.prose import may_be_a_log
from loss_doctor.sources.copies import is_archive
from loss_doctor.sources.layout import holds_no_log, is_named
from loss_doctor.sources.workers import map_on_all_cores

_REPORT_HEAD_CHARACTERS = 1024  # a report of our own shows what it is within these
_SHORT_FILE_BYTES = 1 << 14  # a shorter text is searched for signs of a log before any reader is asked


class FileGroup(NamedTuple):
    """The files of one run as one logger wrote it, or one file that names several runs."""

    reader: type[Reader]
    files: tuple[Path, ...]
    place: Path  # the file, or the folder that the files share

    def open(self, options: ReadOptions) -> Reader:
        return self.reader(self.files, options)

    def written_at(self) -> float:
        return max((file.stat().st_mtime for file in self.files if file.exists()), default=0.0)

    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files if file.exists())


class _FileKind(NamedTuple):
    """What a file turned out to be."""

    size: int | None = None  # None if it could not be read
    reader: type[Reader] | None = None
    is_archive: bool = False
    problem: str = ""


class Discovery:
    """The logs under one path. It remembers what each file turned out to be, since `watch` searches repeatedly."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.problems: dict[Path, str] = {}
        self.archives: dict[Path, None] = {}  # an ordered set
        self.empty: list[Path] = []  # empty files and broken links that are named like a log
        self._known: dict[Path, _FileKind] = {}
        self._forced = reader_named(options.input_format) if options.input_format else None

    def groups(self) -> list[FileGroup]:
        """Searches the path, and updates `problems`, `archives` and `empty` with what it could not use."""
        if not self.path.is_dir():
            reader = self._forced or recognise(self.path, head_of(self.path), self.options)
            return [FileGroup(reader, (self.path,), self.path)] if reader else []
        self.problems, self.empty = {}, []
        grouped: dict[tuple[type[Reader], Path], list[Path]] = {}
        for file, reader in self._readers_of(list(self._files())):
            if reader:
                grouped.setdefault((reader, reader.run_key(file)), []).append(file)
        groups = []
        for (reader, key), files in grouped.items():
            if self._is_wanted(reader):
                place = files[0] if len(files) == 1 and key.suffix else key
                groups.append(FileGroup(self._forced or reader, tuple(files), place))
        return _without_older_checkpoints(groups)

    def _is_wanted(self, reader: type[Reader]) -> bool:
        """Whether `--input-format` allows this reader's files. tbparse is another reader for TensorBoard's."""
        return self._forced in (None, reader) or (self.options.input_format, reader.name) == ("tbparse", "tensorboard")

    def _files(self) -> Iterator[Path]:
        """Yields each file that may be a log, once however many links lead to it."""
        root = self.path.resolve()
        seen_folders, seen_files = set(), set()
        resolved: dict[Path, Path] = {}

        def note_problem(error: OSError) -> None:
            self.problems[Path(error.filename)] = error.strerror or "it cannot be read"

        for folder, subfolders, names in os.walk(self.path, onerror=note_problem, followlinks=True):
            here = Path(folder)
            is_linked = here == self.path or here.is_symlink()
            real = resolved[here] = here.resolve() if is_linked else resolved[here.parent] / here.name
            leads_back_up = is_linked and here != self.path and root.is_relative_to(real)
            if real in seen_folders or leads_back_up:
                subfolders.clear()
                continue
            seen_folders.add(real)
            # Links go last, so that a run is known by its own name and not as "latest-run".
            subfolders[:] = sorted(
                (name for name in subfolders if not is_named(name, "no-logs-inside")),
                key=lambda name: ((here / name).is_symlink(), name),
            )
            for file in (here / name for name in sorted(names) if name == "meta.yaml" or not holds_no_log(name)):
                if not os.path.isfile(file):  # noqa: PTH113 - never raises
                    self._note_empty(file)
                    continue
                target = file.resolve() if file.is_symlink() else real / file.name
                if target not in seen_files:
                    seen_files.add(target)
                    yield file

    def _readers_of(self, files: list[Path]) -> Iterator[tuple[Path, type[Reader] | None]]:
        new = [file for file in files if file not in self._known]
        self._known.update(zip(new, map_on_all_cores(self._classify, new), strict=True))
        for file in files:
            kind = self._known[file] = self._classify(file, self._known[file])
            if kind.problem:
                self.problems[file] = kind.problem
            if kind.size == 0:
                self._note_empty(file)
            if kind.is_archive:
                self.archives[file] = None
            yield file, kind.reader

    def _note_empty(self, file: Path) -> None:
        if (
            is_named(file.name, "log")
            and not is_named(file.name, "error-stream")
            and not is_named(file.as_posix(), "tracker-diary")
        ):
            self.empty.append(file)

    def _classify(self, file: Path, earlier: _FileKind | None = None) -> _FileKind:
        """Returns what the file is. An `earlier` answer stands while its size is the same."""
        try:
            size = file.stat().st_size
            return earlier if earlier and earlier.size == size else self._recognise(file, size)
        except FileNotFoundError:
            return _FileKind()
        except (OSError, LossDoctorError) as error:
            return _FileKind(problem=getattr(error, "strerror", None) or str(error))

    def _recognise(self, file: Path, size: int) -> _FileKind:
        head = head_of(file)
        if is_archive(head):
            return _FileKind(size, is_archive=True)
        text = decode(in_utf8(head[:_SHORT_FILE_BYTES]))
        if is_named(text[:_REPORT_HEAD_CHARACTERS], "our-report") or is_named(file.as_posix(), "tracker-diary"):
            return _FileKind(size)
        if file.name == "meta.yaml":
            reader = reader_named("mlflow")
            return _FileKind(size, reader if reader.recognises(file, head, self.options) else None)
        # A data set may be thousands of short texts, and to open a reader for each takes minutes.
        if len(head) < _SHORT_FILE_BYTES and b"\0" not in head and self._is_no_log(file, text):
            return _FileKind(size)
        return _FileKind(size, recognise(file, head, self.options))

    def _is_no_log(self, file: Path, text: str) -> bool:
        """Whether a short text is surely no log. Bare numbers may be named by their file, as in `loss.txt`.

        So may those in a file with no suffix, as in MLflow's store.
        """
        if self.options.pattern or may_be_a_log(text, self.options.formats):
            return False
        return bool(file.suffix) and "loss" not in file.name.lower()


def _without_older_checkpoints(groups: list[FileGroup]) -> list[FileGroup]:
    """Drops the `trainer_state.json` of each Hugging Face checkpoint whose history a further one repeats.

    The last one written is kept too: in a folder that was used again, it is another run's.
    """
    by_run: dict[Path, dict[FileGroup, float]] = {}
    for group in groups:
        if not group.place.name.startswith("trainer_state.json"):
            continue
        folder = group.place.parent
        step = folder.name.removeprefix("checkpoint-")
        if step != folder.name and step.isdecimal():
            by_run.setdefault(folder.parent, {})[group] = float(step)
        else:  # the state that was saved when training ended
            by_run.setdefault(folder, {})[group] = math.inf
    older = set[FileGroup]()
    for steps in by_run.values():
        furthest = max(steps, key=steps.__getitem__)
        latest = max(steps, key=lambda group: (group.written_at(), steps[group]))
        older |= set(steps) - {furthest, latest}
    return [group for group in groups if group not in older]
