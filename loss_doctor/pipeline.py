"""The one way from a source to its diagnoses, for `scan`, `watch`, `run`, `export` and Python alike."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from loss_doctor.diagnose import diagnose
from loss_doctor.diagnose.refusal import signs_of_trouble, why_refused
from loss_doctor.display.masking import masked
from loss_doctor.display.wording import listed
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.identify import identify
from loss_doctor.model.log import Event, Fact, Origin
from loss_doctor.model.results import Diagnosis, InputError, Outcome, run_of, with_notice
from loss_doctor.model.run import Live, Run
from loss_doctor.readers.base import ReadOptions
from loss_doctor.settings import Settings
from loss_doctor.sources import sources_for
from loss_doctor.sources.base import Piece, Source
from loss_doctor.sources.workers import WORTH_SHARING, map_on_all_cores

_MOST_EXPLAINED = 5  # of the logs in a folder that show trouble and no loss


class Pipeline:
    """Is fed, and asked for a diagnosis, in any order and as often as needed. A scan is one final feeding."""

    def __init__(self, source: Source, settings: Settings, baselines: Sequence[Run] = ()) -> None:
        self.source, self.settings, self._baselines = source, settings, tuple(baselines)
        self._identified: dict[Piece, Run | LossDoctorError] = {}
        self._runs: list[Run] = []
        self._awaited = Run(masked(source.given), "text", Origin(""), None)
        source.identify = self._identify

    def feed(self, final: bool = False) -> bool:
        """Takes in what the source has gained, and says whether it had."""
        has_news = self.source.poll(final)
        if self.source.refusal:
            raise LossDoctorError(f"{self.source.label}: {self.source.refusal}")
        return has_news

    def runs(self) -> list[Run]:
        """Each run once and whole, not yet judged. Only pieces that have changed are identified again."""
        pieces = self.source.pieces()
        if pieces != list(self._identified):
            new = [piece for piece in pieces if piece.run is None and piece not in self._identified]
            known = self._identified | dict(zip(new, map_on_all_cores(self._identify, new), strict=True))
            self._identified = {piece: piece.run or known[piece] for piece in pieces}
            found = [(piece, run) for piece, run in self._identified.items() if isinstance(run, Run)]
            self._runs = _told_apart([one for run in self.source.runs(found) for one in (run, *run.siblings)])
        return self._runs

    def live_runs(self) -> list[Run]:
        """Where nothing has been read yet, an empty run stands for the one that is awaited."""
        return self.runs() or [self._awaited]

    def diagnose(self, clock: Callable[[Run], Live] | None = None, ending: Event | None = None) -> Outcome:
        """With a clock, the runs are judged as still going. `ending` is how their job is known to have ended."""
        if clock:
            return self.judge([replace(run, live=clock(run)) for run in self.live_runs()])
        runs = map(self._looked_over, self.runs())
        outcome = self.judge([replace(run, events=(*run.events, ending)) if ending else run for run in runs])
        if (diagnoses := self._judged(list(outcome.diagnoses))) or outcome.errors:
            return replace(outcome, diagnoses=tuple(diagnoses))
        return replace(outcome, diagnoses=(), errors=(InputError(self.source.given, masked(self.why_unjudged())),))

    def judge(self, runs: Sequence[Run]) -> Outcome:
        """Just these of its runs, whatever they hold."""
        runs = [
            replace(run, baselines=_others_than(run, self._baselines)) if self._baselines and run.objective else run
            for run in runs
        ]
        errors = self.errors()
        diagnoses = []
        for run, result in zip(runs, map_on_all_cores(self._diagnose, runs), strict=True):
            if isinstance(result, Diagnosis):
                diagnoses.append(replace(result, _run=run))
            else:
                errors.append(f"{run.name}: {result}")
        failures = tuple(InputError(self.source.given, masked(message)) for message in errors)
        return Outcome(tuple(diagnoses), failures, self.settings.fail_on)

    def is_judged(self, diagnosis: Diagnosis) -> bool:
        """A run with no loss is judged by its evaluation, a metric or its reward, unless `--loss` asked for one."""
        has_a_curve = run_of(diagnosis).leading is not None and not self.settings.loss
        return bool(diagnosis.loss or diagnosis.verdict != "healthy" or has_a_curve)

    def errors(self) -> list[str]:
        """One for each piece that could not be read."""
        unidentified = ((piece, run) for piece, run in self._identified.items() if isinstance(run, LossDoctorError))
        return [*self.source.errors, *(f"{piece.name}: {error}" for piece, error in unidentified)]

    def why_unjudged(self) -> str:
        """For a source that holds neither a loss nor a sign of trouble."""
        if not (runs := self.runs()):
            return next(iter(self.errors()), None) or f"{self.source.label}: {self.source.why_empty()}"
        run = max(
            map(self._looked_over, runs),
            key=lambda one: (len(signs_of_trouble(one)), one.has_stepped, len(one.candidates)),
        )
        return f"{run.name}: {why_refused(run, self.settings.loss)}"

    def _looked_over(self, run: Run) -> Run:
        """Where no loss was found, the readers may have missed more."""
        return run if run.loss else replace(run, sightings=(*run.sightings, *self.source.second_look(run)))

    def _identify(self, piece: Piece) -> Run | LossDoctorError:
        try:
            with explained():
                return identify(piece.log, piece.name, self.settings.formats, self.settings.loss)
        except LossDoctorError as error:
            return LossDoctorError(str(error))  # its subclasses cannot all be unpickled

    def _diagnose(self, run: Run) -> Diagnosis | str:
        """Without the run itself, which a worker need not send back."""
        try:
            with explained():
                settings = self.settings.for_runs(live=bool(run.live))
                diagnosis = diagnose(run, settings, self.source.given, partial(self._facts_beside, run))
        except LossDoctorError as error:
            return str(error)
        return replace(diagnosis, _run=Run(run.name, run.format, Origin(""), None))

    def _facts_beside(self, run: Run) -> dict[Fact, str]:
        stated = self.source.settings_beside(run).items()
        # A list or a mapping is no fact, and through aliases it may be vast.
        lines = (f"{name}: {value}" for name, value in stated if isinstance(value, str | int | float))
        return self.settings.formats.facts_in("\n".join(lines))

    def _judged(self, diagnoses: list[Diagnosis]) -> list[Diagnosis]:
        """A log with no loss and no trouble is not healthy. If it looks like training, it is mentioned."""
        judged = [one for one in diagnoses if self.is_judged(one)]
        unjudged = {
            one.name: (run_of(one), signs_of_trouble(run_of(one))) for one in diagnoses if not self.is_judged(one)
        }
        troubled = {name: signs for name, (_, signs) in unjudged.items() if signs}
        explained_ones = list(troubled)[:_MOST_EXPLAINED]
        notices = [
            f"Not judged, for lack of a loss: {name}, though {'; and '.join(troubled[name])}."
            for name in explained_ones
        ]
        if unread := [
            name for name, (run, signs) in unjudged.items() if (run.has_stepped or signs) and name not in explained_ones
        ]:
            notices.append(f"Not judged, for lack of a loss: {listed(unread)}. Scan one alone to see why.")
        for notice in (*notices, *self.source.notices) if judged else ():
            judged[0] = with_notice(judged[0], masked(notice))
        return judged


def _told_apart(runs: list[Run]) -> list[Run]:
    """Trackers let runs share a name."""
    seen: Counter[str] = Counter()
    named = []
    for run in runs:
        seen[run.name] += 1
        named.append(run if seen[run.name] == 1 else replace(run, name=f"{run.name} ({seen[run.name]})"))
    return named


def scan_paths(
    paths: Sequence[str],
    settings: Settings,
    on_progress: Callable[[int, int], None] | None = None,
    hyperparameters: bool = False,
) -> Outcome:
    """Never raises on a bad input: that is an error in the outcome. `on_progress` gets bytes read and bytes found."""
    baselines = load_baselines(settings, paths)
    options = replace(read_options(settings), hyperparameters=hyperparameters or bool(baselines))
    on_found = None
    # Many PATHs, as from a shell's `runs/*`, are shared among the cores whole. Progress then counts them.
    shared = len(paths) >= WORTH_SHARING and all(map(os.path.exists, paths))
    if (progress := on_progress) and not shared:
        options, on_found = (
            replace(options, on_bytes=lambda count: progress(count, 0)),
            lambda count: progress(0, count),
        )

    def scan(path: tuple[str, AbstractContextManager[Source]]) -> Outcome:
        given, opened = path
        try:
            with explained(), opened as source:
                pipeline = Pipeline(source, settings, baselines)
                pipeline.feed(final=True)
                return pipeline.diagnose()
        except LossDoctorError as error:
            return Outcome(errors=(InputError(given, masked(f"{given}: {error}")),))

    sources = list(sources_for(paths, options, on_found))
    diagnoses: list[Diagnosis] = []
    errors: list[InputError] = []
    for done, outcome in enumerate(map_on_all_cores(scan, sources) if shared else map(scan, sources)):
        diagnoses += outcome.diagnoses
        errors += outcome.errors
        if progress and shared:
            progress(1, 0 if done else len(sources))
    return Outcome(tuple(diagnoses), tuple(errors), settings.fail_on)


def read_options(settings: Settings) -> ReadOptions:
    return ReadOptions(settings.formats, settings.loss, settings.pattern, settings.input_format)


def load_baselines(settings: Settings, scanned: Sequence[str] = ()) -> tuple[Run, ...]:
    own = replace(settings, baseline=(), require_finished=False)
    runs: list[Run] = []
    for given in settings.baseline:
        outcome = scan_paths([given], own, hyperparameters=True)
        if outcome.errors:  # it may be in another format, to which the run's overrides do not apply
            outcome = scan_paths(
                [given], replace(own, pattern=None, input_format=None, loss=None), hyperparameters=True
            )
        if outcome.errors:
            raise LossDoctorError(f"Cannot use the baseline {outcome.errors[0].message}")
        runs += (_sound_run(one) for one in outcome.diagnoses if not _is_scanned(run_of(one), given, scanned))
    if settings.baseline and not runs:
        raise LossDoctorError("A run cannot be its own baseline, and --baseline names no other.")
    return tuple(runs)


def _is_scanned(baseline: Run, given: str, scanned: Sequence[str]) -> bool:
    """A folder of baselines may hold the very run that is to be judged, which may well be broken."""
    if not baseline.origin.file or not os.path.exists(baseline.origin.file):  # noqa: PTH110 - an address is no path
        return False
    file, home = Path(baseline.origin.file).resolve(), Path(given).resolve()
    places = [Path(path).resolve() for path in scanned]
    # Where the scanned folder holds the baselines too, each of its runs is compared with the others.
    return any(file == place or (file.is_relative_to(place) and not home.is_relative_to(place)) for place in places)


def _others_than(run: Run, baselines: Sequence[Run]) -> tuple[Run, ...]:
    def place(one: Run) -> tuple[str, str | None]:
        return os.path.realpath(one.origin.file), one.loss.name if one.loss else None

    own = place(run) if run.origin.file else None
    return tuple(one for one in baselines if place(one) != own or not _has_same_readings(one, run))


def _has_same_readings(one: Run, other: Run) -> bool:
    """One file may hold several runs."""
    ours, theirs = one.objective, other.objective
    return ours is not None and theirs is not None and np.array_equal(ours.value, theirs.value, equal_nan=True)


def _sound_run(baseline: Diagnosis) -> Run:
    faults = [finding.message for finding in baseline.findings if finding.severity == "error"]
    loss = run_of(baseline).objective
    if faults or loss is None or not np.isfinite(loss.value).any():
        raise LossDoctorError(f"The baseline {baseline.name} is itself broken: {[*faults, 'it has no loss'][0]}.")
    return run_of(baseline)
