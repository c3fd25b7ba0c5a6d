"""Files at a URL, read from their copy and reported by their address."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePath

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import listed
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.model import limits
from loss_doctor.model.run import Run
from loss_doctor.readers.base import ReadOptions
from loss_doctor.sources.base import Piece, Source
from loss_doctor.sources.copies import on_disk, scratch_folder
from loss_doctor.sources.discovery import Discovery, FileGroup
from loss_doctor.sources.files import FileSource
from loss_doctor.sources.layout import Checkpoints, home_of, pattern_for
from loss_doctor.sources.remote.addresses import WEB_SCHEMES
from loss_doctor.sources.remote.buckets import BucketStore
from loss_doctor.sources.remote.clients import AccessError, PollTimer, error_lines
from loss_doctor.sources.remote.mirror import LARGE_BYTES, Mirror
from loss_doctor.sources.remote.web import WebStore


def mirrored_source(
    given: str,
    url: str,
    options: ReadOptions,
    stack: ExitStack,
    on_found: Callable[[int], None] | None,
    written_after: float | None,
) -> Source:
    """Opens the files at a URL. They are fetched at once, unless `written_after` says that they are to be followed."""
    store = WebStore(url) if url.partition("://")[0].lower() in WEB_SCHEMES else BucketStore(url)
    mirror = Mirror(store, scratch_folder(stack), options, on_found)
    if written_after is not None:
        return _MirroredSource(given, mirror, mirror.path, options, on_found, written_after)
    failures = mirror.update()
    if mirror.path in failures:
        raise failures[mirror.path]
    path = stack.enter_context(on_disk(str(mirror.path)))  # it may be an archive
    return _MirroredSource(given, mirror, path, options, on_found, failures=failures)


class AddressedFiles(FileSource):
    """Files that the user knows by an address, and not by where they lie."""

    def runs(self, pieces: Sequence[tuple[Piece, Run]]) -> list[Run]:
        checkpoints = Checkpoints()
        paths = {run.name: piece.path for piece, run in pieces}

        def with_checkpoints(run: Run) -> Run:
            if not (run.loss and run.name in paths and self.path.is_dir()):
                return run
            saved = [
                event._replace(text=masked(self._name_of(Path(event.text))))
                for event in checkpoints.beside(self.path / paths[run.name])
                if self.path in Path(event.text).parents  # outside the folder that was asked for, nothing is the user's
            ]
            return replace(run, events=(*run.events, *saved)) if saved else run

        return [with_checkpoints(run) for run in super().runs(pieces)]

    def why_empty(self) -> str:
        return super().why_empty().replace("this archive", "it")

    def _name_of(self, path: Path) -> str:
        if self.path not in path.parents:
            return self.label
        return f"{self.label.partition('?')[0].rstrip('/')}/{path.relative_to(self.path).as_posix()}"


class _MirroredSource(AddressedFiles):
    def __init__(
        self,
        given: str,
        mirror: Mirror,
        path: Path,
        options: ReadOptions,
        on_found: Callable[[int], None] | None,
        written_after: float = 0.0,
        failures: dict[Path, LossDoctorError] | None = None,
    ) -> None:
        """`failures` is given if the mirror has just been brought up to date, and is what that update returned."""
        super().__init__(given, path, options, on_found, written_after=written_after, is_followed=failures is None)
        self._mirror = mirror
        self._timer = PollTimer()
        self._is_fresh = failures is not None
        self._failures = failures or {}

    def poll(self, final: bool) -> bool:
        if not self._is_fresh and (self._timer.is_due() or final):
            self._update(final)
        self._is_fresh = False
        withheld = self._withhold() if final and self._failures else []
        grew = super().poll(final)
        failures = ((self._relative_name(file), error) for file, error in self._failures.items())
        lines = error_lines(failures, self.label)
        if withheld:
            lines[-1] += f" Not judged, since a part may be missing: {listed(map(self._relative_name, withheld))}."
        self.errors = lines if self.path in self._failures else [*lines, *self.errors]
        notice = self._too_large_notice()
        if notice and notice not in self.notices:
            self.notices.append(notice)
        return grew

    def pieces(self) -> list[Piece]:
        return super().pieces() if self.path.exists() else []

    def why_empty(self) -> str:
        return f"{super().why_empty()} {self._too_large_notice()}".rstrip()

    def _update(self, final: bool) -> None:
        try:
            with explained():
                self._failures = self._mirror.update()
        except LossDoctorError as error:
            if isinstance(error, AccessError) and self._timer.is_first:
                raise
            self._failures = {self.path: error}
        self._timer.schedule_next(bool(self._failures))

    def _withhold(self) -> list[Path]:
        """Drops the copies of runs that were fetched only in part, so that no part is judged as the whole.

        Returns the dropped logs that no failure already names.
        """
        groups = Discovery(self.path, self._options).groups() if self.path.exists() else []
        partial = [group for group in groups if self.path in self._failures or _lacks_one_of(group, self._failures)]
        for file in (file for group in partial for file in group.files):
            self._mirror.drop(file)
        if self.path in self._failures:
            return []
        return [group.place for group in partial if group.place not in self._failures]

    def _too_large_notice(self) -> str:
        names = listed(map(self._relative_name, self._mirror.too_large()))
        size = f"{LARGE_BYTES // limits.MB} MB"
        return f"Over {size} and with no loss near their start, so fetched only when named: {names}." if names else ""

    def _relative_name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix() if self.path in path.parents else ""


def _lacks_one_of(group: FileGroup, missing: Iterable[Path]) -> bool:
    """Whether a missing file belongs to the group's run.

    It may be another file of its logger, its other stream or journal, another rank, or a later checkpoint's history.
    """
    first = group.files[0]

    def job_of(file: Path) -> tuple[PurePath, str]:
        return home_of(file), pattern_for("rank").sub("*", file.stem)

    return any(
        group.reader.run_key(file) == group.reader.run_key(first) or job_of(file) == job_of(first) for file in missing
    )
