"""Standard output, standard error and report files."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TextIO

from loss_doctor.display.masking import masked
from loss_doctor.errors import LossDoctorError, one_of
from loss_doctor.model.results import Outcome, run_of
from loss_doctor.reports import REPORTS, Report, Screen
from loss_doctor.settings import Settings

_PIPED_WIDTH = 80  # columns, where there is no terminal to ask
_NARROWEST = 40  # columns that a report is laid out for, however narrow the terminal
_REPORT_HEAD_BYTES = 40  # within which our own JSON report has its "schema_version"


def is_terminal(stream: TextIO | None = None) -> bool:
    return (stream or sys.stdout).isatty()


def screen(stream: TextIO | None = None) -> Screen:
    """Returns what a stream, by default standard output, can show: its width, colour and Unicode."""
    stream = stream or sys.stdout
    width = _PIPED_WIDTH
    with contextlib.suppress(OSError, ValueError):
        width = max(_NARROWEST, os.get_terminal_size(stream.fileno()).columns or _PIPED_WIDTH)
    is_dumb = os.environ.get("TERM") == "dumb"
    wants_colour = bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and not is_dumb)
    colour = wants_colour and not os.environ.get("NO_COLOR")
    is_utf = (stream.encoding or "").lower().startswith("utf")
    return Screen(width, colour, unicode=is_utf and not (is_dumb and stream.isatty()))


def write(text: str) -> None:
    """Writes to standard output. A closed pipe (`| head`) is no error: the exit status still says what was found."""
    try:
        _write_and_flush(sys.stdout, text)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails again as it exits
        if not isinstance(error, BrokenPipeError):
            raise LossDoctorError(f"Cannot write to standard output: {error.strerror}.") from error


def write_error(text: str) -> None:
    try:
        _write_and_flush(sys.stderr, text)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _write_and_flush(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "replace").decode(encoding))
    stream.flush()


def _write_report_to_stderr(text: str) -> None:
    """Marks each line where standard error may be a job's log, so that a later scan skips the report."""
    if not sys.stderr.isatty():
        text = "".join(f"lossdoctor| {line}" for line in text.splitlines(keepends=True))
    write_error(text)


def warn(message: str) -> None:
    write_error(f"lossdoctor: {masked(message)}\n")


class Destinations:
    """The reports that the settings ask for. Made before any work, so that a mistake in them costs no time."""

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
        files_read = [Path(run_of(diagnosis).origin.file) for diagnosis in outcome.diagnoses]
        tasks: list[Callable[[], None]] = []
        if to is not None:
            tasks.append(partial(self._print, outcome, to))
        tasks += [partial(_save, path, report, outcome, files_read) for path, report in self._files]
        summary_file = os.environ.get("GITHUB_STEP_SUMMARY")
        if self.report is REPORTS["github"] and summary_file:
            tasks.append(partial(_append_job_summary, Path(summary_file), outcome))
        for task in tasks:
            try:
                task()
            except LossDoctorError as error:
                warn(str(error))
                status = status or 2
        for failure in outcome.errors:
            warn(failure.message)
        return status

    def _print(self, outcome: Outcome, stream: TextIO) -> None:
        text = self.report.render(outcome, screen(stream))
        if stream is sys.stdout:
            write(text)
        else:
            _write_report_to_stderr(text)


def _report_for(path: Path) -> Report:
    by_suffix = {report.suffix: report for report in REPORTS.values() if report.suffix}
    if path.suffix.lower() not in by_suffix:
        raise LossDoctorError(f"--report {path}: the name must end in {', '.join(by_suffix)}.")
    return by_suffix[path.suffix.lower()]


def refuse_input(path: Path, inputs: Sequence[Path]) -> None:
    """Raises LossDoctorError if writing to `path` would overwrite one of the inputs, or a log inside one."""
    is_input = any(
        path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))
        for other in inputs
    )
    is_in_input_folder = any(other.is_dir() and path.resolve().is_relative_to(other.resolve()) for other in inputs)
    # Of the kinds of report, only JSON could be a log that lies in a scanned folder.
    if is_in_input_folder and path.suffix == ".json" and path.is_file():
        with path.open("rb") as file:
            is_input |= b'"schema_version"' not in file.read(_REPORT_HEAD_BYTES)
    if is_input:
        raise LossDoctorError(f"Will not write {path}: it is an input.")


def _save(path: Path, report: Report, outcome: Outcome, inputs: Sequence[Path]) -> None:
    """Writes a report atomically: a reader sees the old file or the new one, and a full disk leaves the old."""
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


def _append_job_summary(path: Path, outcome: Outcome) -> None:
    text = REPORTS["markdown"].render(outcome, Screen())
    try:
        with path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"\n{text}")
    except OSError as error:
        raise LossDoctorError(f"Cannot write the job summary: {error.strerror}.") from error
