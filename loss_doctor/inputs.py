"""From one path to its diagnoses: discover, read, assemble, diagnose."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from loss_doctor.assemble import assemble
from loss_doctor.assemble.selection import listed
from loss_doctor.diagnose import diagnose
from loss_doctor.display.masking import masked
from loss_doctor.errors import LossDoctorError, NothingToJudge, UnreadTraining, explained
from loss_doctor.folders import once_each
from loss_doctor.folders.layout import saved_checkpoints
from loss_doctor.model.log import Log, Origin, Role
from loss_doctor.model.results import Diagnosis, InputError, Outcome, with_notice
from loss_doctor.model.run import Live, Run
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.discovery import Discovery, Source
from loss_doctor.settings import Settings

STANDARD_INPUT = "-"
# Below this, starting more processes costs more than it saves.
_SOURCES_WORTH_SHARING = 32
_WAYS_OUT = (
    "Name the loss with --loss NAME, describe its lines with "
    r"--pattern 'it (?P<step>\d+) J (?P<loss>\S+)', or set --input-format."
)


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

    def label(self, place: Path) -> str:
        """A file or folder of this input, spelled from the PATH as the user gave it."""
        if place != self.path and place.is_relative_to(self.path):
            return str(Path(self.given, place.relative_to(self.path)))
        return "standard input" if self.given == STANDARD_INPUT else self.given

    def runs_in(self, source: Source, logs: Sequence[Log]) -> list[Run]:
        runs, failure, label = [], None, self.label(source.place)
        for log in logs:
            # A copy of a stream is gone by the time that anyone reads the report.
            origin = log.origin if Path(self.given) == self.path else replace(log.origin, file="")
            name = masked(f"{label}: {log.name}" if log.name else label)
            try:
                runs.append(assemble(replace(log, origin=origin), name, self.settings.loss))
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
        if (
            diagnosis.verdict != "healthy"
            and run.loss
            and run.origin.file
            and (saved := saved_checkpoints(Path(run.origin.file)))
        ):
            return diagnose(replace(run, events=run.events + saved), self.settings, self.given)
        return diagnosis

    def judge(self, source: Source, logs: Sequence[Log]) -> list[Diagnosis]:
        diagnoses = [self.diagnose(run) for run in self.runs_in(source, logs)]
        judged = [one for one in diagnoses if one.loss or one.verdict != "healthy"]
        if not judged:
            run = diagnoses[0]._run if diagnoses else None
            raise (UnreadTraining if run and run.has_stepped else NothingToJudge)(why_unread(run))
        if left_out := [one.name for one in diagnoses if not (one.loss or one.verdict != "healthy")]:
            judged[0] = with_notice(judged[0], f"Not judged, for lack of a loss: {listed(left_out)}.")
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
        raise LossDoctorError(
            "it is binary, and no training log. Give a console log, a table, an event file or a .wandb file."
        )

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

    def conclude(
        self, sources: Sequence[Source], results: Sequence[list[Diagnosis] | LossDoctorError], problems: dict[Path, str]
    ) -> Outcome:
        diagnoses = [one for result in results if isinstance(result, list) for one in result]
        diagnoses = once_each(diagnoses, self.path) if self.path.is_dir() else diagnoses
        failures = [
            (source, result)
            for source, result in zip(sources, results, strict=True)
            if isinstance(result, LossDoctorError)
        ]
        errors = [
            self.error(source.place, error) for source, error in failures if not isinstance(error, NothingToJudge)
        ]
        errors += [self.error(path, f"{problem}.") for path, problem in problems.items()]
        if not diagnoses and not errors and failures:
            source, error = max(failures, key=lambda failure: _size(failure[0]))
            errors.append(self.error(source.place, error))
        unread = [self.label(source.place) for source, error in failures if isinstance(error, UnreadTraining)]
        if diagnoses and unread:
            notice = masked(f"Not judged, for lack of a loss: {listed(unread)}. Scan one alone to see why.")
            diagnoses[0] = with_notice(diagnoses[0], notice)
        return Outcome(tuple(diagnoses), tuple(errors))

    def error(self, place: Path, reason: object) -> InputError:
        return InputError(self.given, masked(f"{self.label(place)}: {reason}"))

    def scan_source(self, source: Source) -> list[Diagnosis] | LossDoctorError:
        try:
            with explained():
                return self.judge(source, self.read(source))
        except LossDoctorError as error:
            return type(error)(str(error)) if isinstance(error, NothingToJudge) else LossDoctorError(str(error))

    def _scan_all(self, sources: Sequence[Source]) -> list[list[Diagnosis] | LossDoctorError]:
        if len(sources) < _SOURCES_WORTH_SHARING:
            return [self.scan_source(source) for source in sources]
        from loss_doctor.workers import map_on_all_cores

        results = []
        for source, result in zip(
            sources, map_on_all_cores(replace(self, on_progress=None).scan_source, sources), strict=True
        ):
            results.append(result)
            if self.on_progress:
                self.on_progress(_size(source), 0)
        return results


def _size(source: Source) -> int:
    return sum(file.stat().st_size for file in source.files if file.exists())


def why_unread(run: Run | None) -> str:
    names = [*(series.name for series in run.others if series.role is not Role.SKIPPED), *run.unread] if run else []
    finished = (
        "the run finished, but logged no training loss"
        if run and run.finished
        else "no training loss found, and no sign of trouble"
    )
    seen = f" Numbers seen: {listed(names, 12)}." if names else ""
    return f"{finished}.{seen} {_WAYS_OUT}"
