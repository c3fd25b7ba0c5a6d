"""Standard output, standard error and report files."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from loss_doctor.display.masking import masked
from loss_doctor.errors import LossDoctorError, one_of
from loss_doctor.model.results import Outcome, run_of
from loss_doctor.reports import REPORTS, Report, Screen
from loss_doctor.settings import Settings

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_PIPED_WIDTH = 80
_NARROWEST = 40
_SECONDS_BEFORE_A_BAR = 0.7  # with start-up, about a second
_SECONDS_A_REDRAW = 0.1


def is_terminal(stream: TextIO | None = None) -> bool:
    return (stream or sys.stdout).isatty()


def screen(stream: TextIO | None = None) -> Screen:
    stream = stream or sys.stdout
    width = _PIPED_WIDTH
    with contextlib.suppress(OSError, ValueError):
        width = max(_NARROWEST, os.get_terminal_size(stream.fileno()).columns or _PIPED_WIDTH)
    dumb = os.environ.get("TERM") == "dumb"
    colour = not os.environ.get("NO_COLOR") and bool(os.environ.get("FORCE_COLOR") or (stream.isatty() and not dumb))
    return Screen(width, colour, (stream.encoding or "").lower().startswith("utf") and not (dumb and stream.isatty()))


def write(text: str) -> None:
    """A reader that has gone, as `head` does, is no error: the exit status still says what was found."""
    try:
        _send(sys.stdout, text)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails again as it exits
        if not isinstance(error, BrokenPipeError):
            raise LossDoctorError(f"Cannot write to standard output: {error.strerror}.") from error


def write_error(text: str) -> None:
    try:
        _send(sys.stderr, text)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _send(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "replace").decode(encoding))
    stream.flush()


def write_aside(text: str) -> None:
    """To standard error. Where that is a job's log, each line is marked, so that a later scan passes over it."""
    write_error(text if sys.stderr.isatty() else "".join(f"lossdoctor| {line}" for line in text.splitlines(True)))


def warn(message: str) -> None:
    write_error(f"lossdoctor: {masked(message)}\n")


class Destinations:
    """Where an outcome goes. Made before any work, so that a mistake here costs no time."""

    def __init__(self, settings: Settings, inputs: Sequence[str]) -> None:
        self.report = REPORTS[one_of(settings.format, REPORTS, "--format")]
        self._inputs = [Path(path) for path in (*inputs, *settings.baseline, *settings.seed_run)]
        self._files = [(Path(path), _report_for(Path(path))) for path in settings.report]
        for path, _ in self._files:
            if not path.parent.is_dir():
                raise LossDoctorError(f"Cannot write {path}: there is no folder {path.parent}.")
            refuse_input(path, self._inputs)

    def deliver(self, outcome: Outcome, to: TextIO | None) -> int:
        """Writes the reports, and `--format` to a stream. Returns the exit status."""
        status = outcome.exit_status
        read = [Path(run_of(run).origin.file) for run in outcome.diagnoses]
        tasks: list[Callable[[], None]] = [partial(_save, path, report, outcome, read) for path, report in self._files]
        if to is not None:
            tasks.insert(
                0, lambda: (write if to is sys.stdout else write_aside)(self.report.render(outcome, screen(to)))
            )
        if self.report is REPORTS["github"] and (summary := os.environ.get("GITHUB_STEP_SUMMARY")):
            tasks.append(lambda: _append(Path(summary), REPORTS["markdown"].render(outcome, Screen())))
        for task in tasks:
            try:
                task()
            except LossDoctorError as error:
                warn(str(error))
                status = status or 2
        for failure in outcome.errors:
            warn(failure.message)
        return status


def _report_for(path: Path) -> Report:
    by_suffix = {report.suffix: report for report in REPORTS.values() if report.suffix}
    if path.suffix.lower() not in by_suffix:
        raise LossDoctorError(f"--report {path}: the name must end in {', '.join(by_suffix)}.")
    return by_suffix[path.suffix.lower()]


def refuse_input(path: Path, inputs: Sequence[Path]) -> None:
    same = any(
        path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))
        for other in inputs
    )
    inside = any(other.is_dir() and path.resolve().is_relative_to(other.resolve()) for other in inputs)
    # Of the kinds of report, only JSON could be a log that lies in a scanned folder.
    if inside and path.suffix == ".json" and path.is_file():
        with path.open("rb") as file:
            same |= b'"schema_version"' not in file.read(40)
    if same:
        raise LossDoctorError(f"Will not write {path}: it is an input.")


def _save(path: Path, report: Report, outcome: Outcome, inputs: Sequence[Path]) -> None:
    """Atomically: a reader sees the old file or the new one, and a full disk leaves the old."""
    refuse_input(path, inputs)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("x", encoding="utf-8", errors="replace", newline="\n") as file:
            file.write(report.render(outcome, Screen()))
        draft.replace(path)
    except OSError as error:
        raise LossDoctorError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _append(path: Path, text: str) -> None:
    try:
        with path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"\n{text}")
    except OSError as error:
        raise LossDoctorError(f"Cannot write the job summary: {error.strerror}.") from error


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """A callback for bytes read and bytes found. The bar appears only on a terminal, and only if it takes a while."""
    if not sys.stderr.isatty():
        yield None
        return
    started, drawn, counts = time.monotonic(), 0.0, [0, 0]
    with contextlib.ExitStack() as stack:
        bars: list[tuple[Progress, TaskID]] = []

        def advance(read: int, found: int) -> None:
            nonlocal drawn
            counts[:] = counts[0] + read, counts[1] + found
            if not bars and time.monotonic() - started > _SECONDS_BEFORE_A_BAR:
                from rich import progress as bar
                from rich.console import Console

                # A thread to redraw it would forbid the forks that share out the work.
                progress = bar.Progress(console=Console(stderr=True), transient=True, auto_refresh=False)
                bars.append((stack.enter_context(progress), progress.add_task("Reading")))
            if bars and time.monotonic() - drawn > _SECONDS_A_REDRAW:
                drawn, (progress, task) = time.monotonic(), bars[0]
                progress.update(task, completed=counts[0], total=counts[1], refresh=True)

        yield advance
