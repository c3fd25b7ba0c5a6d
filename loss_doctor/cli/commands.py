"""What each command does. Each returns its exit status: 0 the gate passed, 1 it failed, 2 could not judge."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from loss_doctor import output
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.model.results import DiffOutcome, InputError, Outcome
from loss_doctor.pipeline import Pipeline, read_options, scan_paths
from loss_doctor.readers import check_options
from loss_doctor.settings import Settings, load_settings
from loss_doctor.sources import shown, sources_for

Flags = Mapping[str, Any]
Progress = Callable[[int, int], None] | None


def settings_from(flags: Flags) -> Settings:
    """The file's settings, under every flag that names one."""
    given = {name: value for name, value in flags.items() if name in Settings.__dataclass_fields__}
    settings = load_settings(Path(flags["config"]) if flags.get("config") else None).updated(**given)
    check_options(read_options(settings))
    if flags.get("tolerance") is not None and not settings.baseline:
        raise LossDoctorError("--tolerance needs a --baseline to compare with.")
    return settings


def scan(paths: Sequence[str], flags: Flags) -> int:
    return _report(paths, flags, lambda settings, on_progress: scan_paths(paths, settings, on_progress), Outcome)


def compare(paths: Sequence[str], flags: Flags) -> int:
    from loss_doctor import sweep
    from loss_doctor.model.ranking import Sweep

    def judge(settings: Settings, on_progress: Progress) -> Sweep:
        # A settings file's gate and baseline are for single runs. Some runs of a sweep are meant to fail.
        settings = replace(settings, fail_on=flags["fail_on"] or "never", baseline=())
        outcome = scan_paths(paths, settings, on_progress, hyperparameters=True)
        return sweep.compare(outcome, flags["by"])

    return _report(paths, flags, judge, Sweep)


def diff(old: str, new: str, flags: Flags) -> int:
    from loss_doctor.diffing import diff_paths

    return _report([old, new], flags, partial(diff_paths, old, new), DiffOutcome)


def _report(
    paths: Sequence[str], flags: Flags, judge: Callable[[Settings, Progress], Outcome], kind: type[Outcome]
) -> int:
    destinations = None
    try:
        settings = settings_from(flags)
        destinations = output.Destinations(settings, paths)
        with output.progress_bar() as on_progress:
            outcome = judge(settings, on_progress)
    except LossDoctorError as error:
        if destinations is None and flags.get("format") != "json":
            raise
        # The JSON document is printed whatever the exit status.
        destinations = destinations or output.Destinations(Settings(format="json"), ())
        outcome = kind(errors=(InputError(shown(paths[0]), str(error)),))
    return destinations.deliver(outcome, sys.stdout)


def export(path: str, flags: Flags) -> int:
    from loss_doctor.diagnose.workings import workings_of
    from loss_doctor.reports.explain import explain
    from loss_doctor.reports.export import export as table

    settings = settings_from(flags)
    ((_, opened),) = sources_for([path], read_options(settings))
    try:
        with explained(), opened as source:
            pipeline = Pipeline(source, settings)
            pipeline.feed(final=True)
            runs = [run for run in pipeline.runs() if run.loss or (run.others and not settings.loss)]
            runs = runs or (pipeline.runs() if flags["explain"] else [])
            refusal = "" if runs else pipeline.why_unjudged()
    except LossDoctorError as error:
        raise LossDoctorError(f"{shown(path)}: {error}") from error
    if refusal:
        raise LossDoctorError(refusal)
    for piece in [explain([(run, workings_of(run, settings)) for run in runs])] if flags["explain"] else table(runs):
        output.write(piece)
    for message in pipeline.errors():
        output.warn(message)
    return 2 if pipeline.errors() else 0
