"""Turns a source into diagnoses. `scan`, `watch`, `run`, `export` and the Python API all go through here."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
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
from loss_doctor.sources.workers import LEAST_ITEMS_FOR_WORKERS, map_on_all_cores

_MOST_EXPLAINED = 5  # logs in a folder that get a notice of their own for showing trouble and no loss


class Pipeline:
    """Reads and judges one source. Call `feed` and `diagnose` in any order and as often as needed.

    A scan is one `feed(final=True)` and one `diagnose()`.
    """

    def __init__(self, source: Source, settings: Settings, baselines: Sequence[Run] = ()) -> None:
        self.source = source
        self.settings = settings
        self._baselines = tuple(baselines)
        self._identified: dict[Piece, Run | LossDoctorError] = {}
        self._runs: list[Run] = []
        self._placeholder_run = Run(masked(source.given), "text", Origin(""), None)
        source.identify = self._identify

    def feed(self, final: bool = False) -> bool:
        """Reads whatever is new in the source, and returns whether there was anything."""
        has_new_data = self.source.poll(final)
        if self.source.refusal:
            raise LossDoctorError(f"{self.source.label}: {self.source.refusal}")
        return has_new_data

    def runs(self) -> list[Run]:
        """Returns the runs, joined from their pieces and not yet judged. Only changed pieces are identified again."""
        pieces = self.source.pieces()
        if pieces != list(self._identified):
            new = [piece for piece in pieces if piece.run is None and piece not in self._identified]
            known = self._identified | dict(zip(new, map_on_all_cores(self._identify, new), strict=True))
            self._identified = {piece: piece.run or known[piece] for piece in pieces}
            readable = [(piece, run) for piece, run in self._identified.items() if isinstance(run, Run)]
            joined_runs = self.source.runs(readable)
            self._runs = _with_unique_names([run for joined in joined_runs for run in (joined, *joined.siblings)])
        return self._runs

    def live_runs(self) -> list[Run]:
        """Returns the runs so far or, where nothing has been read yet, an empty run in place of the awaited one."""
        return self.runs() or [self._placeholder_run]

    def diagnose(self, clock: Callable[[Run], Live] | None = None, ending: Event | None = None) -> Outcome:
        """Judges all runs: with a `clock`, as still going. `ending` is how their job is known to have ended."""
        if clock:
            return self.judge([replace(run, live=clock(run)) for run in self.live_runs()])
        runs = [self._with_second_look(run) for run in self.runs()]
        if ending:
            runs = [replace(run, events=(*run.events, ending)) for run in runs]
        outcome = self.judge(runs)
        diagnoses = self._without_unjudged(outcome.diagnoses)
        if diagnoses or outcome.errors:
            return replace(outcome, diagnoses=tuple(diagnoses))
        return replace(outcome, diagnoses=(), errors=(InputError(self.source.given, masked(self.why_unjudged())),))

    def judge(self, runs: Sequence[Run]) -> Outcome:
        """Diagnoses just these runs. Unlike `diagnose`, it keeps those that hold nothing to judge."""
        runs = [self._with_baselines(run) for run in runs]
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
        """Whether the run gave the rules anything to judge.

        A run with no loss is judged by its evaluation, a metric or its reward, unless `--loss` asked for a loss.
        """
        has_a_curve = run_of(diagnosis).leading is not None and not self.settings.loss
        return bool(diagnosis.loss or diagnosis.verdict != "healthy" or has_a_curve)

    def errors(self) -> list[str]:
        """Returns a message for each piece that could not be read."""
        unidentified = ((piece, run) for piece, run in self._identified.items() if isinstance(run, LossDoctorError))
        return [*self.source.errors, *(f"{piece.name}: {error}" for piece, error in unidentified)]

    def why_unjudged(self) -> str:
        """Returns the error message for a source that holds neither a loss nor a sign of trouble."""
        runs = self.runs()
        if not runs:
            return next(iter(self.errors()), None) or f"{self.source.label}: {self.source.why_empty()}"
        most_like_training = max(
            map(self._with_second_look, runs),
            key=lambda run: (len(signs_of_trouble(run)), run.has_stepped, len(run.candidates)),
        )
        return f"{most_like_training.name}: {why_refused(most_like_training, self.settings.loss)}"

    def _with_second_look(self, run: Run) -> Run:
        """Searches a run with no loss for signs of trouble, since the readers may have missed more than its loss."""
        return run if run.loss else replace(run, trouble_signs=(*run.trouble_signs, *self.source.second_look(run)))

    def _with_baselines(self, run: Run) -> Run:
        if self._baselines and run.objective:
            return replace(run, baselines=_baselines_other_than(run, self._baselines))
        return run

    def _identify(self, piece: Piece) -> Run | LossDoctorError:
        try:
            with explained():
                return identify(piece.log, piece.name, self.settings.formats, self.settings.loss)
        except LossDoctorError as error:
            return LossDoctorError(str(error))  # its subclasses cannot all be unpickled

    def _diagnose(self, run: Run) -> Diagnosis | str:
        """Returns the diagnosis or an error message. The run itself is left out: a worker need not send it back."""
        try:
            with explained():
                settings = self.settings.for_runs(live=bool(run.live))
                diagnosis = diagnose(run, settings, self.source.given, partial(self._facts_from_config_files, run))
        except LossDoctorError as error:
            return str(error)
        return replace(diagnosis, _run=Run(run.name, run.format, Origin(""), None))

    def _facts_from_config_files(self, run: Run) -> dict[Fact, str]:
        stated = self.source.settings_beside(run).items()
        # A list or a mapping is no fact, and through YAML's aliases it may be vast.
        lines = (f"{name}: {value}" for name, value in stated if isinstance(value, str | int | float))
        return self.settings.formats.facts_in("\n".join(lines))

    def _without_unjudged(self, diagnoses: Sequence[Diagnosis]) -> list[Diagnosis]:
        """Drops the runs with no loss and no trouble, which are not healthy either. The first run kept says so."""
        judged = [diagnosis for diagnosis in diagnoses if self.is_judged(diagnosis)]
        unjudged = {diagnosis.name: run_of(diagnosis) for diagnosis in diagnoses if not self.is_judged(diagnosis)}
        if judged:
            for notice in (*_notices_of_unjudged(unjudged), *self.source.notices):
                judged[0] = with_notice(judged[0], masked(notice))
        return judged


def _notices_of_unjudged(runs: Mapping[str, Run]) -> list[str]:
    """Returns notices that name those of these runs, all without a loss, that look like training."""
    signs = {name: signs_of_trouble(run) for name, run in runs.items()}
    in_detail = [name for name in runs if signs[name]][:_MOST_EXPLAINED]
    notices = [f"Not judged, for lack of a loss: {name}, though {'; and '.join(signs[name])}." for name in in_detail]
    others = [name for name, run in runs.items() if (run.has_stepped or signs[name]) and name not in in_detail]
    if others:
        notices.append(f"Not judged, for lack of a loss: {listed(others)}. Scan one alone to see why.")
    return notices


def _with_unique_names(runs: list[Run]) -> list[Run]:
    """Numbers the runs that repeat a name, which trackers allow."""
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
    """Diagnoses every run under these paths. Never raises on a bad path: that is an error in the outcome.

    `on_progress` gets bytes read and bytes found. With `hyperparameters`, each run's own settings are read too.
    """
    baselines = load_baselines(settings, paths)
    options = replace(read_options(settings), hyperparameters=hyperparameters or bool(baselines))
    # Many PATHs, as from a shell's `runs/*`, are shared among the cores whole. Progress then counts paths, not bytes.
    in_parallel = len(paths) >= LEAST_ITEMS_FOR_WORKERS and all(map(os.path.exists, paths))
    on_found = None
    if on_progress and not in_parallel:
        options = replace(options, on_bytes=lambda bytes_read: on_progress(bytes_read, 0))
        on_found = partial(on_progress, 0)

    def scan(given_and_source: tuple[str, AbstractContextManager[Source]]) -> Outcome:
        given, opened = given_and_source
        try:
            with explained(), opened as source:
                pipeline = Pipeline(source, settings, baselines)
                pipeline.feed(final=True)
                return pipeline.diagnose()
        except LossDoctorError as error:
            return Outcome(errors=(InputError(given, masked(f"{given}: {error}")),))

    sources = list(sources_for(paths, options, on_found))
    outcomes = map_on_all_cores(scan, sources) if in_parallel else map(scan, sources)
    diagnoses: list[Diagnosis] = []
    errors: list[InputError] = []
    for index, outcome in enumerate(outcomes):
        diagnoses += outcome.diagnoses
        errors += outcome.errors
        if on_progress and in_parallel:
            newly_found = len(sources) if index == 0 else 0
            on_progress(1, newly_found)
    return Outcome(tuple(diagnoses), tuple(errors), settings.fail_on)


def read_options(settings: Settings) -> ReadOptions:
    return ReadOptions(settings.formats, settings.loss, settings.pattern, settings.input_format)


def load_baselines(settings: Settings, scanned: Sequence[str] = ()) -> tuple[Run, ...]:
    """Returns the runs that `--baseline` names, except those under the `scanned` paths. Raises if one is broken."""
    with_overrides = replace(settings, baseline=(), require_finished=False)
    without_overrides = replace(with_overrides, pattern=None, input_format=None, loss=None)
    runs: list[Run] = []
    for given in settings.baseline:
        outcome = scan_paths([given], with_overrides, hyperparameters=True)
        if outcome.errors:  # it may be in another format, to which the run's overrides do not apply
            outcome = scan_paths([given], without_overrides, hyperparameters=True)
        if outcome.errors:
            raise LossDoctorError(f"Cannot use the baseline {outcome.errors[0].message}")
        for baseline in outcome.diagnoses:
            if not _is_being_scanned(run_of(baseline), given, scanned):
                _refuse_if_broken(baseline)
                runs.append(run_of(baseline))
    if settings.baseline and not runs:
        raise LossDoctorError("A run cannot be its own baseline, and --baseline names no other.")
    return tuple(runs)


def _is_being_scanned(baseline: Run, given: str, scanned: Sequence[str]) -> bool:
    """Whether a run in a folder of baselines is the very run that is to be judged, which may well be broken."""
    if not baseline.origin.file or not os.path.exists(baseline.origin.file):  # noqa: PTH110 - an address is no path
        return False
    file = Path(baseline.origin.file).resolve()
    baseline_path = Path(given).resolve()
    paths = [Path(path).resolve() for path in scanned]
    # Where the scanned folder holds the baselines too, each of its runs is compared with the others.
    return any(file == path or (file.is_relative_to(path) and not baseline_path.is_relative_to(path)) for path in paths)


def _baselines_other_than(run: Run, baselines: Sequence[Run]) -> tuple[Run, ...]:
    """Returns the baselines that are not `run` itself. One file may hold several runs, so readings are compared too."""
    own = _file_and_loss_name(run) if run.origin.file else None
    return tuple(other for other in baselines if _file_and_loss_name(other) != own or not _same_readings(other, run))


def _file_and_loss_name(run: Run) -> tuple[str, str | None]:
    return os.path.realpath(run.origin.file), run.loss.name if run.loss else None


def _same_readings(run: Run, other: Run) -> bool:
    ours, theirs = run.objective, other.objective
    return ours is not None and theirs is not None and np.array_equal(ours.value, theirs.value, equal_nan=True)


def _refuse_if_broken(baseline: Diagnosis) -> None:
    faults = [finding.message for finding in baseline.findings if finding.severity == "error"]
    loss = run_of(baseline).objective
    if loss is None or not np.isfinite(loss.value).any():
        faults.append("it has no loss")
    if faults:
        raise LossDoctorError(f"The baseline {baseline.name} is itself broken: {faults[0]}.")
