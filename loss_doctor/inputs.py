"""From a path to its diagnoses: discover, read, assemble, diagnose."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from loss_doctor.assemble import assemble
from loss_doctor.assemble.selection import listed
from loss_doctor.diagnose import diagnose
from loss_doctor.errors import LossDoctorError
from loss_doctor.folders import once_each, saved_checkpoints
from loss_doctor.masking import masked
from loss_doctor.model import Live, Log, Origin, Role, Run
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.discovery import Discovery, Source
from loss_doctor.results import Diagnosis, InputError, Outcome
from loss_doctor.settings import Settings

STANDARD_INPUT = "-"
# Below this, starting more processes costs more than it saves.
_SOURCES_WORTH_SHARING = 32
_PATTERN_HINT = r"--pattern 'it (?P<step>\d+) J (?P<loss>\S+)'"


class NothingToJudge(LossDoctorError):
    """A file holds neither a loss nor a sign of trouble. Inside a folder, that is no error."""


@dataclass(frozen=True)
class Input:
    """One PATH of the command line, and how to judge what is in it."""

    given: str
    path: Path
    settings: Settings
    baselines: tuple[Run, ...] = ()
    on_progress: Callable[[int, int], None] | None = field(default=None, compare=False)  # bytes read, bytes found

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(self.settings.loss, self.settings.pattern, self.settings.input_format)

    def name_of(self, source: Source, log: Log) -> str:
        place = self.given if source.place == self.path or not source.place.is_relative_to(self.path) else str(Path(self.given, source.place.relative_to(self.path)))
        place = "standard input" if place == STANDARD_INPUT else place
        return masked(f"{place}: {log.name}" if log.name else place)

    def runs_in(self, source: Source, logs: Sequence[Log]) -> list[Run]:
        runs, failure = [], None
        for log in logs:
            try:
                with np.errstate(all="ignore"):
                    run = assemble(log, self.name_of(source, log), self.settings.loss)
                runs.append(run if self.path.exists() and Path(self.given) == self.path else replace(run, origin=replace(run.origin, file=self.given)))
            except LossDoctorError as error:
                failure = error
        if failure and not runs:
            raise NothingToJudge(str(failure))
        return runs

    def empty_run(self) -> Run:
        """What there is to judge before anything has been written."""
        return Run(masked(self.given), "text", Origin(self.given), None)

    def diagnose(self, run: Run, live: Live | None = None) -> Diagnosis:
        run = replace(run, baselines=self.baselines if run.loss else (), live=live)
        diagnosis = diagnose(run, self.settings, self.given)
        if diagnosis.verdict != "healthy" and run.loss and (saved := saved_checkpoints(Path(run.origin.file))):
            return diagnose(replace(run, events=run.events + saved), self.settings, self.given)
        return diagnosis

    def judge(self, source: Source, logs: Sequence[Log]) -> list[Diagnosis]:
        diagnoses = [self.diagnose(run) for run in self.runs_in(source, logs)]
        judged = [one for one in diagnoses if one.loss or one.verdict != "healthy"]
        if not judged:
            raise NothingToJudge(why_unread(diagnoses[0]._run if diagnoses else None))
        if left_out := [one.name for one in diagnoses if not (one.loss or one.verdict != "healthy")]:
            judged[0] = replace(judged[0], notices=(*judged[0].notices, f"Not judged, for lack of a loss: {listed(left_out)}."))
        return judged

    def read(self, source: Source, options: ReadOptions | None = None) -> list[Log]:
        progress = self.on_progress
        reader = source.open(replace(options or self.options, on_bytes=progress and (lambda count: progress(count, 0))))
        reader.poll(final=True)
        return reader.logs()

    def sources(self, discovery: Discovery) -> list[Source]:
        if sources := discovery.sources():
            return sources
        if self.path.is_dir():
            raise LossDoctorError("this folder holds no training log. Give the log file itself, whatever its name.")
        if not self.path.stat().st_size:
            raise LossDoctorError("it is empty. If the job is still running, it may be buffering: try `python -u`.")
        raise LossDoctorError("it is binary, and in no format that lossdoctor reads. Give a console log, a table, an event file or a .wandb file.")

    def scan(self) -> Outcome:
        """Never raises on bad input: that is an error in the outcome."""
        try:
            with explained():
                discovery = Discovery(self.path, self.options)
                sources = self.sources(discovery)
                if self.on_progress:
                    self.on_progress(0, sum(map(_size, sources)))
                return self.conclude(sources, self._scan_all(sources), discovery.problems)
        except LossDoctorError as error:
            return Outcome(errors=(self.error(self.path, error),))

    def conclude(self, sources: Sequence[Source], results: Sequence[list[Diagnosis] | LossDoctorError], problems: dict[Path, str]) -> Outcome:
        diagnoses = [one for result in results if isinstance(result, list) for one in result]
        diagnoses = once_each(diagnoses, self.path) if self.path.is_dir() else diagnoses
        failures = [(source, result) for source, result in zip(sources, results, strict=True) if isinstance(result, LossDoctorError)]
        errors = [self.error(source.place, error) for source, error in failures if not isinstance(error, NothingToJudge)]
        errors += [self.error(path, f"{problem}.") for path, problem in problems.items()]
        if not diagnoses and not errors and failures:
            source, error = max(failures, key=lambda failure: _size(failure[0]))
            errors.append(self.error(source.place, error))
        return Outcome(tuple(diagnoses), tuple(errors))

    def error(self, place: Path, reason: object) -> InputError:
        name = self.given if place == self.path or not place.is_relative_to(self.path) else Path(self.given, place.relative_to(self.path))
        return InputError(self.given, masked(f"{'standard input' if name == STANDARD_INPUT else name}: {reason}"))

    def scan_source(self, source: Source) -> list[Diagnosis] | LossDoctorError:
        try:
            with explained():
                return self.judge(source, self.read(source))
        except LossDoctorError as error:
            return (NothingToJudge if isinstance(error, NothingToJudge) else LossDoctorError)(str(error))

    def _scan_all(self, sources: Sequence[Source]) -> list[list[Diagnosis] | LossDoctorError]:
        if len(sources) < _SOURCES_WORTH_SHARING:
            return [self.scan_source(source) for source in sources]
        from loss_doctor.workers import map_on_all_cores

        results = []
        for source, result in zip(sources, map_on_all_cores(replace(self, on_progress=None).scan_source, sources), strict=True):
            results.append(result)
            if self.on_progress:
                self.on_progress(_size(source), 0)
        return results


def _size(source: Source) -> int:
    return sum(file.stat().st_size for file in source.files if file.exists())


@contextmanager
def explained() -> Iterator[None]:
    """Whatever goes wrong with one input becomes a sentence, so that it cannot stop the others."""
    try:
        yield
    except LossDoctorError:
        raise
    except FileNotFoundError as error:
        raise LossDoctorError("no such file or folder. Check the path, or use `watch` to wait for it.") from error
    except OSError as error:
        raise LossDoctorError(f"it cannot be read ({error.strerror or error}).") from error
    except MemoryError as error:
        raise LossDoctorError("there is not enough memory to read it.") from error
    except Exception as error:
        if os.environ.get("LOSSDOCTOR_DEBUG"):
            raise
        raise LossDoctorError(f"lossdoctor failed on it ({error!r}). Please report this; LOSSDOCTOR_DEBUG=1 shows where.") from error


def why_unread(run: Run | None) -> str:
    names = [*(series.name for series in run.others if series.role is not Role.SKIPPED), *run.unread] if run else []
    finished = "the run finished, but logged no training loss" if run and run.finished else "no training loss found, and no sign of trouble"
    seen = f" Numbers seen: {listed(names, 12)}." if names else ""
    return f"{finished}.{seen} Name the loss with --loss NAME, describe its lines with {_PATTERN_HINT}, or set --input-format."


@contextmanager
def as_file(given: str) -> Iterator[Path]:
    """Standard input and pipes are copied to a file first, since lines are read again to be quoted."""
    try:
        is_stream = given == STANDARD_INPUT or stat.S_ISFIFO(Path(given).stat().st_mode)
    except (OSError, ValueError):
        is_stream = False
    if not is_stream:
        yield Path(given)
        return
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(prefix="lossdoctor-") as folder:
        copy = Path(folder, "input")
        with copy.open("wb") as target, Path(given).open("rb") if given != STANDARD_INPUT else open(sys.stdin.fileno(), "rb", closefd=False) as source:
            shutil.copyfileobj(source, target)
        yield copy


def scan_paths(paths: Sequence[str], settings: Settings, on_progress: Callable[[int, int], None] | None = None) -> Outcome:
    baselines = load_baselines(settings)
    outcomes = []
    for given in paths:
        try:
            with explained(), as_file(given) as path:
                outcomes.append(Input(given, path, settings, baselines, on_progress).scan())
        except LossDoctorError as error:
            outcomes.append(Outcome(errors=(InputError(given, masked(f"{given}: {error}")),)))
    return Outcome(
        tuple(one for outcome in outcomes for one in outcome.diagnoses),
        tuple(error for outcome in outcomes for error in outcome.errors),
        settings.fail_on,
    )


def load_baselines(settings: Settings) -> tuple[Run, ...]:
    if not settings.baseline:
        return ()
    # A baseline may be in another format, to which the overrides for the run do not apply.
    plain = replace(settings, baseline=(), pattern=None, input_format=None, loss=None)
    runs = []
    for given in settings.baseline:
        outcome = scan_paths([given], replace(settings, baseline=()))
        outcome = scan_paths([given], plain) if outcome.errors else outcome
        for error in outcome.errors:
            raise LossDoctorError(f"Cannot use the baseline {error.message}")
        for one in outcome.diagnoses:
            if one.verdict == "failed" or one.loss is None or not np.isfinite(one._run.loss.value if one._run.loss else []).any():
                worst = max(one.findings, key=lambda finding: finding.severity == "error", default=None)
                raise LossDoctorError(f"The baseline {one.name} is itself broken: {worst.message if worst else 'it has no finite loss'}.")
            runs.append(one._run)
    return tuple(runs)
