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
from loss_doctor.model.run import Run, Sighting
from loss_doctor.readers.base import Reader, ReadOptions, StreamReader
from loss_doctor.readers.database import stamp_of
from loss_doctor.readers.stream import head_of
from loss_doctor.sources.base import Piece, Source
from loss_doctor.sources.copies import STANDARD_INPUT, is_archive
from loss_doctor.sources.discovery import Discovery, FileGroup
from loss_doctor.sources.grouping import Placed, one_for_each_run
from loss_doctor.sources.layout import Checkpoints, home_of, is_named
from loss_doctor.sources.second_look import sightings_in
from loss_doctor.sources.workers import WORTH_SHARING, in_batches_on_all_cores

# Searching a folder again waits this many times as long as it took: about 1% of a core.
_REST_FROM_SEARCHING = 80
_EMPTY = "Not judged, because they are empty or link to nothing: "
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
        self._discoveries = [Discovery(place, options) for place in (path, error_stream) if place]
        self._readers: dict[FileGroup, Reader | None] = {}
        self._pieces: dict[FileGroup, list[Piece]] = {}
        self._files_by_name: dict[str, Sequence[Path]] = {}  # of the runs that have their files to themselves
        self._placed: Sequence[Placed] = ()
        self._settings_files: dict[str, dict[Path, bool]] | None = None  # by the name of their run
        self._stale: set[FileGroup] = set()  # has grown since its pieces were made
        self._search_errors: list[str] = []
        self._nothing_because = ""
        self._next_search = 0.0
        self._stamps: dict[FileGroup, object] = {}  # of its files, when they were last read
        self._inode: int | None = None

    def poll(self, final: bool) -> bool:
        if final or time.monotonic() >= self._next_search:
            self._search(final)
        self.errors = list(self._search_errors)
        if final and len(self._readers) >= WORTH_SHARING and not any(self._readers.values()):
            self._read_on_all_cores()
            return True
        for group in self._readers:
            try:
                with explained():
                    self._read(group, final)
            except LossDoctorError as error:
                self._refuse(group, error, final)
        return bool(self._stale)

    def pieces(self) -> list[Piece]:
        while self._stale:
            group = self._stale.pop()
            try:
                with explained():
                    logs = reader.logs() if (reader := self._readers.get(group)) else []
                    self._pieces[group] = self._pieces_of(group, logs)
            except LossDoctorError as error:
                self._refuse(group, error, final=True)
        return [piece for group in self._readers for piece in self._pieces.get(group, ())]

    def runs(self, pieces: Sequence[tuple[Piece, Run]]) -> list[Run]:
        self._files_by_name = {own[0].name: group.files for group, own in self._pieces.items() if len(own) == 1}
        placed = one_for_each_run(pieces, self.path.absolute().name if self.path.is_dir() else None)
        self._mention_empty_logs(placed)
        self._placed, self._settings_files = placed, None
        runs = [one.run for one in placed]
        if self._options.hyperparameters:
            from loss_doctor.sources.configs import with_configs

            runs = with_configs(placed, self.path)
        checkpoints = Checkpoints()
        saved = (checkpoints.beside(Path(run.origin.file)) if run.loss and run.origin.file else [] for run in runs)
        return [
            replace(run, events=(*run.events, *more)) if more else run for run, more in zip(runs, saved, strict=True)
        ]

    def second_look(self, run: Run) -> Sequence[Sighting]:
        return sightings_in(self.files_of(run))

    def files_of(self, run: Run) -> Sequence[Path]:
        """Empty if it shares them with other runs."""
        return self._files_by_name.get(run.name, ())

    def settings_beside(self, run: Run) -> Hyperparameters:
        from loss_doctor.sources.configs import claimed_files, read_claimed

        if self._options.hyperparameters:
            return run.hyperparameters
        if self._settings_files is None:
            names = (one.run.name for one in self._placed)
            self._settings_files = dict(zip(names, claimed_files(self._placed, self.path), strict=True))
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

    def _mention_empty_logs(self, placed: Sequence[Placed]) -> None:
        """Unless one is another stream of a run that was read, or lies in a tracker's folder."""
        places = [place for one in placed if one.run.loss or one.run.events for place in one.places]
        stems, homes = {place.with_suffix("") for place in places}, Counter(map(home_of, places))
        empty = (PurePath(*self._parts_within(file)) for file in self._discoveries[0].empty)
        names = [
            self._name_of(self.path / place)
            for place in empty
            if place.with_suffix("") not in stems
            and not (homes[home_of(place)] == 1 and is_named(place.parent.name, "logger-folder"))
        ]
        self.notices = [notice for notice in self.notices if not notice.startswith(_EMPTY)]
        if names:
            self.notices.append(f"{_EMPTY}{listed(names)}.")

    def _search(self, final: bool) -> None:
        """A file's format may show only as it grows, and a folder gains files. Either way, reading starts over."""
        started, self._search_errors = time.process_time(), []
        self._discoveries[0].path = self._whereabouts()
        try:
            with explained():
                self._refuse_an_archive()
                found = self._current([group for discovery in self._discoveries for group in discovery.groups()])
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
        self._next_search = time.monotonic() + _REST_FROM_SEARCHING * (time.process_time() - started)

    def _refuse_an_archive(self) -> None:
        """A scan unpacks it first. Read as it is, its logs would run together as one."""
        self.refusal = ""
        if self._is_followed and self.path.is_file() and is_archive(head_of(self.path)):
            self.refusal, self._readers = ARCHIVE_REFUSAL, {}
            raise LossDoctorError(self.refusal)

    def _whereabouts(self) -> Path:
        """A log that is rotated by renaming is still written to, until its writer opens the new one."""
        with suppress(OSError):
            if (status := self.path.stat()).st_size or self._inode in (None, status.st_ino):
                self._inode = status.st_ino
                return self.path
        with suppress(OSError), os.scandir(self.path.parent) as siblings:
            renamed = (one.name for one in siblings if one.inode() == self._inode and self.path.stem in one.name)
            return next(map(self.path.with_name, renamed), self.path)
        return self.path

    def _current(self, groups: list[FileGroup]) -> list[FileGroup]:
        """Old logs beside a live one are history. Their failures and their silence are no news."""
        if len(groups) < 2 or not self._written_after:
            return groups
        current = [group for group in groups if group.written_at() > self._written_after]
        old = len(groups) - len(current)
        self.notices = [f"Left out, until they grow: {counted(old, 'log')} over an hour old."] * bool(old)
        return current

    def _read(self, group: FileGroup, final: bool) -> None:
        reader, stamps = self._readers[group], [stamp_of(file) for file in group.files]
        # Other readers watch more files than their group's.
        is_unchanged = isinstance(reader, StreamReader) and stamps == self._stamps.get(group) and not final
        if is_unchanged or (reader and not all(stamps)):
            return
        if reader is None or reader.outdated():
            reader = self._readers[group] = group.open(self._options)
            self._stale.add(group)
        if reader.poll(final) or final:
            self._stale.add(group)
        self._stamps[group] = stamps

    def _read_on_all_cores(self) -> None:
        groups, quiet = list(self._readers), replace(self._options, on_bytes=None)
        results = in_batches_on_all_cores(partial(self._read_batch, options=quiet), groups, threads_help=True)
        for group, result in zip(groups, results, strict=True):
            if isinstance(result, LossDoctorError):
                self._refuse(group, result, final=True)
            else:
                self._pieces[group] = result
            if self._options.on_bytes:
                self._options.on_bytes(group.size())

    def _read_batch(self, groups: Sequence[FileGroup], options: ReadOptions) -> list[list[Piece] | LossDoctorError]:
        """In another process, from which only plain data comes back.

        All are read before any is identified: each kind of work then finds its code in the processor's cache.
        """
        read = [self._read_whole(group, options) for group in groups]
        return [one if isinstance(one, LossDoctorError) else list(map(self._identified, one)) for one in read]

    def _read_whole(self, group: FileGroup, options: ReadOptions) -> list[Piece] | LossDoctorError:
        try:
            with explained():
                reader = group.open(options)
                reader.poll(final=True)
                return self._pieces_of(group, reader.logs())
        except LossDoctorError as error:
            return (NothingToJudge if isinstance(error, NothingToJudge) else LossDoctorError)(str(error))

    def _identified(self, piece: Piece) -> Piece:
        """Its run holds all that is needed from here on, so the log's numbers are not handed back too."""
        if self.identify is None:
            return piece
        return Piece(Log(piece.log.format, Origin(""), ()), piece.name, piece.place, self.identify(piece))

    def _pieces_of(self, group: FileGroup, logs: list[Log]) -> list[Piece]:
        name, file = self._name_of(group.place), group.files[0]
        place = PurePath(*(self._parts_within(file) or (file.name,)))
        unchanged = {piece.log: piece for piece in self._pieces.get(group, ())}
        # A copy is gone by the time that anyone reads the report.
        logs = logs if Path(self.given) == self.path else [_without_file(log) for log in logs]
        return [
            unchanged.get(log) or Piece(log, masked(f"{name}: {log.name}" if log.name else name), place) for log in logs
        ]

    def _refuse(self, group: FileGroup, error: LossDoctorError, final: bool) -> None:
        if isinstance(error, NothingToJudge):
            self._nothing_because = str(error)
        else:
            self.errors.append(f"{self._name_of(group.place)}: {error}")
        if final:
            self._stale.discard(group)
            self._pieces.pop(group, None)

    def _name_of(self, place: Path) -> str:
        """Spelled from the PATH as the user gave it."""
        if within := self._parts_within(place):
            return str(Path(self.given, *within))
        return self.label if place == self._discoveries[0].path or place in self.path.parents else str(place)

    def _parts_within(self, place: Path) -> tuple[str, ...]:
        """Empty unless it lies below the path."""
        own = self.path.parts
        is_below = place.parts[: len(own)] == own and place.anchor == self.path.anchor
        return place.parts[len(own) :] if is_below else ()


def _without_file(log: Log) -> Log:
    return replace(log, origin=replace(log.origin, file=""), console=log.console and _without_file(log.console))
