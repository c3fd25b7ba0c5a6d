"""A file or a folder on disk, which may still be growing."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import counted, listed
from loss_doctor.errors import LossDoctorError, NothingToJudge, explained
from loss_doctor.model.hyperparameters import Hyperparameters, flat
from loss_doctor.model.log import Log, Origin
from loss_doctor.model.run import Run, TroubleSign
from loss_doctor.readers.base import Reader, ReadOptions, StreamReader
from loss_doctor.readers.database import stamp_of
from loss_doctor.readers.stream import head_of
from loss_doctor.sources.base import Piece, Source
from loss_doctor.sources.copies import STANDARD_INPUT, is_archive
from loss_doctor.sources.discovery import Discovery, FileGroup
from loss_doctor.sources.grouping import LocatedRun, group_into_runs
from loss_doctor.sources.layout import Checkpoints, home_of, is_named
from loss_doctor.sources.second_look import sightings_in
from loss_doctor.sources.workers import LEAST_ITEMS_FOR_WORKERS, in_batches_on_all_cores

# Searching a folder again waits this many times as long as it took: about 1% of a core.
_SEARCH_PAUSE_FACTOR = 80
_EMPTY_NOTICE = "Not judged, because they are empty or link to nothing: "
ARCHIVE_REFUSAL = "it is an archive, which cannot be followed. Use `lossdoctor scan` on it."


class FileSource(Source):
    def __init__(
        self,
        given: str,
        path: Path,
        options: ReadOptions,
        on_found: Callable[[int], None] | None = None,
        error_stream: Path | None = None,
        written_after: float = 0.0,
        is_followed: bool = False,
    ) -> None:
        """`on_found` is told how many bytes there are to read. Logs older than `written_after` are left out."""
        super().__init__(given, "standard input" if given == STANDARD_INPUT else given)
        self.path = path
        self._options, self._on_found, self._written_after = options, on_found, written_after
        self._is_followed = is_followed
        self._discoveries = [Discovery(root, options) for root in (path, error_stream) if root]
        self._readers: dict[FileGroup, Reader | None] = {}
        self._pieces: dict[FileGroup, list[Piece]] = {}
        self._files_by_name: dict[str, Sequence[Path]] = {}  # by run, for runs that share no file
        self._located: Sequence[LocatedRun] = ()
        self._settings_files: dict[str, dict[Path, bool]] | None = None  # by the name of their run
        self._stale: set[FileGroup] = set()  # the groups that have grown since their pieces were made
        self._search_errors: list[str] = []
        self._nothing_because = ""
        self._next_search = 0.0
        self._stamps: dict[FileGroup, object] = {}  # of each group's files, when they were last read
        self._inode: int | None = None  # of the path, to find the log again if it is renamed

    def poll(self, final: bool) -> bool:
        if final or time.monotonic() >= self._next_search:
            self._search(final)
        self.errors = list(self._search_errors)
        if final and len(self._readers) >= LEAST_ITEMS_FOR_WORKERS and not any(self._readers.values()):
            self._read_on_all_cores()
            return True
        for group in self._readers:
            try:
                with explained():
                    self._read(group, final)
            except LossDoctorError as error:
                self._note_error(group, error, final)
        return bool(self._stale)

    def pieces(self) -> list[Piece]:
        while self._stale:
            group = self._stale.pop()
            try:
                with explained():
                    reader = self._readers.get(group)
                    logs = reader.logs() if reader else []
                    self._pieces[group] = self._pieces_of(group, logs)
            except LossDoctorError as error:
                self._note_error(group, error, final=True)
        return [piece for group in self._readers for piece in self._pieces.get(group, ())]

    def runs(self, pieces: Sequence[tuple[Piece, Run]]) -> list[Run]:
        self._files_by_name = {own[0].name: group.files for group, own in self._pieces.items() if len(own) == 1}
        folder_name = self.path.absolute().name if self.path.is_dir() else None
        self._located = group_into_runs(pieces, folder_name)
        self._settings_files = None
        self._mention_empty_logs(self._located)
        runs = [run for run, _ in self._located]
        if self._options.hyperparameters:
            from loss_doctor.sources.configs import with_configs

            runs = with_configs(self._located, self.path)
        checkpoints = Checkpoints()
        return [_with_checkpoints(run, checkpoints) for run in runs]

    def second_look(self, run: Run) -> Sequence[TroubleSign]:
        return sightings_in(self.files_of(run))

    def files_of(self, run: Run) -> Sequence[Path]:
        """Returns the files that the run was read from, or none if it shares them with other runs."""
        return self._files_by_name.get(run.name, ())

    def settings_beside(self, run: Run) -> Hyperparameters:
        from loss_doctor.sources.configs import claimed_files, read_claimed

        if self._options.hyperparameters:
            return run.hyperparameters
        if self._settings_files is None:
            names = (run.name for run, _ in self._located)
            self._settings_files = dict(zip(names, claimed_files(self._located, self.path), strict=True))
        layers, _ = read_claimed(self._settings_files.get(run.name, {}))
        return flat(*layers)

    def why_empty(self) -> str:
        if self._nothing_because:
            return self._nothing_because
        if self.path.is_dir():
            kind = "folder" if Path(self.given) == self.path else "archive"
            return f"this {kind} holds no training log. Give the log file itself, whatever its name."
        if not self.path.stat().st_size:
            return "it is empty. If the job is still running, it may be buffering: try `python -u`."
        if self._readers:
            return super().why_empty()
        return "it is binary, and no training log. Give a console log, a table, an event file or a .wandb file."

    def _mention_empty_logs(self, located: Sequence[LocatedRun]) -> None:
        """Adds a notice of empty logs, except those that belong to a run that was read."""
        read = [path for run, paths in located if run.loss or run.events for path in paths]
        stems = {path.with_suffix("") for path in read}
        logs_in_home = Counter(map(home_of, read))
        names = []
        for file in self._discoveries[0].empty:
            path = PurePath(*self._parts_within(file))
            is_another_stream = path.with_suffix("") in stems
            is_another_loggers = logs_in_home[home_of(path)] == 1 and is_named(path.parent.name, "logger-folder")
            if not (is_another_stream or is_another_loggers):
                names.append(self._name_of(self.path / path))
        self.notices = [notice for notice in self.notices if not notice.startswith(_EMPTY_NOTICE)]
        if names:
            self.notices.append(f"{_EMPTY_NOTICE}{listed(names)}.")

    def _search(self, final: bool) -> None:
        """Finds the logs again: a folder gains files, and a file's format may show only as it grows.

        A group whose files or format have changed is read from its start.
        """
        started = time.process_time()
        self._search_errors = []
        self._discoveries[0].path = self._path_after_rotation()
        try:
            with explained():
                self._refuse_an_archive()
                found = self._without_old_logs(
                    [group for discovery in self._discoveries for group in discovery.groups()]
                )
                self._readers = {group: self._readers.get(group) for group in found}
                if self._on_found:
                    self._on_found(sum(group.size() for group in found))
        except LossDoctorError as error:
            if self.path.exists() or (final and not self._readers):  # a live one may be between a rotation's steps
                self._search_errors.append(f"{self.label}: {error}")
        discovery = self._discoveries[0]
        self._search_errors += [f"{self._name_of(path)}: {problem}." for path, problem in discovery.problems.items()]
        if final and discovery.archives:
            self.notices.append(
                f"Archives are opened only when named: {listed(map(self._name_of, discovery.archives))}."
            )
        self._next_search = time.monotonic() + _SEARCH_PAUSE_FACTOR * (time.process_time() - started)

    def _refuse_an_archive(self) -> None:
        """Raises if the followed path is an archive. Only a scan unpacks one; as it is, its logs would read as one."""
        self.refusal = ""
        if self._is_followed and self.path.is_file() and is_archive(head_of(self.path)):
            self.refusal = ARCHIVE_REFUSAL
            self._readers = {}
            raise LossDoctorError(self.refusal)

    def _path_after_rotation(self) -> Path:
        """Returns where the log is now. After a rotation, the renamed file grows until its writer opens the new one."""
        with suppress(OSError):
            status = self.path.stat()
            if status.st_size or self._inode in (None, status.st_ino):
                self._inode = status.st_ino
                return self.path
        with suppress(OSError), os.scandir(self.path.parent) as siblings:
            renamed = (
                entry.name for entry in siblings if entry.inode() == self._inode and self.path.stem in entry.name
            )
            return next(map(self.path.with_name, renamed), self.path)
        return self.path

    def _without_old_logs(self, groups: list[FileGroup]) -> list[FileGroup]:
        """Leaves out the old logs in a followed folder, whose failures and silence say nothing of the live run."""
        if len(groups) < 2 or not self._written_after:
            return groups
        current = [group for group in groups if group.written_at() > self._written_after]
        old = len(groups) - len(current)
        self.notices = [f"Left out, until they grow: {counted(old, 'log')} over an hour old."] if old else []
        return current

    def _read(self, group: FileGroup, final: bool) -> None:
        reader = self._readers[group]
        stamps = [stamp_of(file) for file in group.files]
        # Only a StreamReader can be skipped: other readers watch more files than their group's.
        is_unchanged = isinstance(reader, StreamReader) and stamps == self._stamps.get(group) and not final
        has_lost_a_file = reader and not all(stamps)
        if is_unchanged or has_lost_a_file:
            return
        if reader is None or reader.outdated():
            reader = self._readers[group] = group.open(self._options)
            self._stale.add(group)
        if reader.poll(final) or final:
            self._stale.add(group)
        self._stamps[group] = stamps

    def _read_on_all_cores(self) -> None:
        groups = list(self._readers)
        quiet = replace(self._options, on_bytes=None)
        results = in_batches_on_all_cores(partial(self._read_batch, options=quiet), groups, threads_help=True)
        for group, result in zip(groups, results, strict=True):
            if isinstance(result, LossDoctorError):
                self._note_error(group, result, final=True)
            else:
                self._pieces[group] = result
            if self._options.on_bytes:
                self._options.on_bytes(group.size())

    def _read_batch(self, groups: Sequence[FileGroup], options: ReadOptions) -> list[list[Piece] | LossDoctorError]:
        """Reads and identifies these groups in a worker, from which only plain data comes back.

        All are read before any is identified: each kind of work then finds its code in the processor's cache.
        """
        results = [self._read_whole(group, options) for group in groups]
        return [
            result if isinstance(result, LossDoctorError) else list(map(self._identified, result)) for result in results
        ]

    def _read_whole(self, group: FileGroup, options: ReadOptions) -> list[Piece] | LossDoctorError:
        try:
            with explained():
                reader = group.open(options)
                reader.poll(final=True)
                return self._pieces_of(group, reader.logs())
        except LossDoctorError as error:
            return (NothingToJudge if isinstance(error, NothingToJudge) else LossDoctorError)(str(error))

    def _identified(self, piece: Piece) -> Piece:
        """Returns the piece with its run in place of its log, whose numbers need not be sent back as well."""
        if self.identify is None:
            return piece
        return Piece(Log(piece.log.format, Origin(""), ()), piece.name, piece.path, self.identify(piece))

    def _pieces_of(self, group: FileGroup, logs: list[Log]) -> list[Piece]:
        name = self._name_of(group.place)
        file = group.files[0]
        path = PurePath(*(self._parts_within(file) or (file.name,)))
        unchanged = {piece.log: piece for piece in self._pieces.get(group, ())}
        if Path(self.given) != self.path:  # a scratch copy is gone by the time that anyone reads the report
            logs = [_without_file(log) for log in logs]
        return [
            unchanged.get(log) or Piece(log, masked(f"{name}: {log.name}" if log.name else name), path) for log in logs
        ]

    def _note_error(self, group: FileGroup, error: LossDoctorError, final: bool) -> None:
        if isinstance(error, NothingToJudge):
            self._nothing_because = str(error)
        else:
            self.errors.append(f"{self._name_of(group.place)}: {error}")
        if final:
            self._stale.discard(group)
            self._pieces.pop(group, None)

    def _name_of(self, path: Path) -> str:
        """Returns the name to show for a file or folder, spelled from the PATH as the user gave it."""
        if within := self._parts_within(path):
            return str(Path(self.given, *within))
        return self.label if path == self._discoveries[0].path or path in self.path.parents else str(path)

    def _parts_within(self, path: Path) -> tuple[str, ...]:
        """Returns the parts of `path` below this source's own, or none if it does not lie below that."""
        own = self.path.parts
        is_below = path.parts[: len(own)] == own and path.anchor == self.path.anchor
        return path.parts[len(own) :] if is_below else ()


def _with_checkpoints(run: Run, checkpoints: Checkpoints) -> Run:
    saves = checkpoints.beside(Path(run.origin.file)) if run.loss and run.origin.file else []
    return replace(run, events=(*run.events, *saves)) if saves else run


def _without_file(log: Log) -> Log:
    return replace(log, origin=replace(log.origin, file=""), console=log.console and _without_file(log.console))
