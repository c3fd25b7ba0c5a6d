"""What each command does. Each returns its exit status: 0 the gate passed, 1 it failed, 2 could not judge."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from loss_doctor import output
from loss_doctor.cli.progress import OnProgress, progress_bar
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.model.results import DiffOutcome, InputError, Outcome
from loss_doctor.pipeline import Pipeline, read_options, scan_paths
from loss_doctor.readers import check_options
from loss_doctor.settings import Settings, load_settings
from loss_doctor.sources import shown, sources_for

Flags = Mapping[str, Any]


def settings_from(flags: Flags) -> Settings:
    """Returns the settings file's settings, overridden by the flags that were given."""
    given = {name: value for name, value in flags.items() if name in Settings.__dataclass_fields__}
    settings = load_settings(Path(flags["config"]) if flags.get("config") else None).updated(**given)
    check_options(read_options(settings))
    if flags.get("tolerance") is not None and not settings.baseline:
        raise LossDoctorError("--tolerance needs a --baseline to compare with.")
    return settings


def scan(paths: Sequence[str], flags: Flags) -> int:
    return _judge_and_report(
        paths, flags, lambda settings, on_progress: scan_paths(paths, settings, on_progress), Outcome
    )


def compare(paths: Sequence[str], flags: Flags) -> int:
    from loss_doctor import sweep
    from loss_doctor.model.ranking import Sweep

    def judge(settings: Settings, on_progress: OnProgress) -> Sweep:
        # A settings file's gate and baseline are for single runs. Some runs of a sweep are meant to fail.
        settings = replace(settings, fail_on=flags["fail_on"] or "never", baseline=())
        outcome = scan_paths(paths, settings, on_progress, hyperparameters=True)
        return sweep.compare(outcome, flags["by"])

    return _judge_and_report(paths, flags, judge, Sweep)


def diff(old: str, new: str, flags: Flags) -> int:
    from loss_doctor.diffing import diff_paths

    return _judge_and_report([old, new], flags, partial(diff_paths, old, new), DiffOutcome)


def _judge_and_report(
    paths: Sequence[str], flags: Flags, judge: Callable[[Settings, OnProgress], Outcome], outcome_type: type[Outcome]
) -> int:
    """Calls `judge` and writes its reports. If it raises, they show an `outcome_type` that holds only the error."""
    destinations = None
    try:
        settings = settings_from(flags)
        destinations = output.Destinations(settings, paths)
        with progress_bar() as on_progress:
            outcome = judge(settings, on_progress)
    except LossDoctorError as error:
        if destinations is None and flags.get("format") != "json":
            raise
        # The JSON document is printed whatever the exit status.
        destinations = destinations or output.Destinations(Settings(format="json"), ())
        outcome = outcome_type(errors=(InputError(shown(paths[0]), str(error)),))
    return destinations.deliver(outcome, sys.stdout)


def export(path: str, flags: Flags) -> int:
    from loss_doctor.diagnose.explanation import explanation_of
    from loss_doctor.reports.explain import explain
    from loss_doctor.reports.export import csv_chunks

    settings = settings_from(flags)
    ((_, opened),) = sources_for([path], read_options(settings))
    try:
        with explained(), opened as source:
            pipeline = Pipeline(source, settings)
            pipeline.feed(final=True)
            runs = [run for run in pipeline.runs() if run.loss or (run.others and not settings.loss)]
            if not runs and flags["explain"]:
                runs = pipeline.runs()
            refusal = "" if runs else pipeline.why_unjudged()
    except LossDoctorError as error:
        raise LossDoctorError(f"{shown(path)}: {error}") from error
    if refusal:
        raise LossDoctorError(refusal)
    if flags["explain"]:
        output.write(explain([(run, explanation_of(run, settings)) for run in runs]))
    else:
        for chunk in csv_chunks(runs):
            output.write(chunk)
    for message in pipeline.errors():
        output.warn(message)
    return 2 if pipeline.errors() else 0
