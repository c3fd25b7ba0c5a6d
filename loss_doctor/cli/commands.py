"""What each command does. Each returns its exit status: 0 the gate passed, 1 it failed, 2 could not judge."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from loss_doctor.cli import output
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.model.results import InputError, Outcome
from loss_doctor.pipeline import Pipeline, load_baselines, read_options, scan_paths
from loss_doctor.readers import check_options
from loss_doctor.settings import Settings, load_settings
from loss_doctor.sources import sources_for
from loss_doctor.sources.copies import STANDARD_INPUT
from loss_doctor.sources.files import FileSource

Flags = Mapping[str, Any]


def _settings(flags: Flags) -> Settings:
    """The file's settings, under every flag that names one."""
    given = {name: value for name, value in flags.items() if name in Settings.__dataclass_fields__}
    settings = load_settings(Path(flags["config"]) if flags.get("config") else None).updated(**given)
    check_options(read_options(settings))
    if flags.get("tolerance") is not None and not settings.baseline:
        raise LossDoctorError("--tolerance needs a --baseline to compare with.")
    return settings


def scan(paths: Sequence[str], flags: Flags) -> int:
    destinations = None
    try:
        settings = _settings(flags)
        destinations = output.Destinations(settings, paths)
        with output.progress_bar() as on_progress:
            outcome = scan_paths(paths, settings, on_progress)
    except LossDoctorError as error:
        if destinations is None and flags.get("format") != "json":
            raise
        # The JSON document is printed whatever the exit status.
        destinations = destinations or output.Destinations(Settings(format="json"), ())
        outcome = Outcome(errors=(InputError(paths[0], str(error)),))
    return destinations.deliver(outcome, sys.stdout)


def watch(path: str, flags: Flags) -> int:
    from loss_doctor.live.follower import STALE_SECONDS, Follower
    from loss_doctor.live.notify import Notifier
    from loss_doctor.live.watch import watch as follow

    if path == STANDARD_INPUT or Path(path).is_fifo():
        raise LossDoctorError("watch follows files. For a job's output, use `lossdoctor run -- COMMAND`.")
    settings = _settings(flags)
    destinations = output.Destinations(settings, [path])
    notifier = Notifier(flags["on_failure"], flags["webhook"], output.warn)
    source = FileSource(path, Path(path), read_options(settings), written_after=time.time() - STALE_SECONDS)
    follower = Follower(Pipeline(source, settings, load_baselines(settings)))
    if not source.path.exists():
        output.warn(f"Waiting for {path} to appear.")
    outcome = follow(follower, notifier, flags["keep_going"], settings.format)
    # Piped, the lines already printed are the output.
    streamed = settings.format == "json" or (settings.format == "terminal" and not output.is_terminal())
    return destinations.deliver(outcome, None if streamed else sys.stdout)


def run(command: Sequence[str], flags: Flags) -> int:
    import tempfile

    from loss_doctor.live.follower import Follower
    from loss_doctor.live.guard import guard
    from loss_doctor.live.job import Job
    from loss_doctor.live.notify import Notifier

    settings, log = _settings(flags), flags["log"]
    destinations = output.Destinations(settings, [log] if log else [])
    notifier, baselines = Notifier(flags["on_failure"], flags["webhook"], output.warn), load_baselines(settings)
    with tempfile.TemporaryDirectory(prefix="lossdoctor-") as scratch:
        copy = Path(log) if log else Path(scratch, "output")
        output.refuse_input(copy, [Path(path) for path in (*settings.baseline, *command) if os.path.isfile(path)])  # noqa: PTH113 - takes any text
        source = FileSource(log or "job output", copy, read_options(settings))
        follower = Follower(Pipeline(source, settings, baselines), job_alive=True)
        outcome, status = guard(Job(command, copy), follower, notifier, may_stop=not flags["no_stop"])
    # Standard output is the job's, unless another format was asked for.
    delivered = destinations.deliver(outcome, sys.stderr if settings.format == "terminal" else sys.stdout)
    return status or delivered


def export(path: str, flags: Flags) -> int:
    from loss_doctor.reports.explain import explain
    from loss_doctor.reports.export import export as table

    settings = _settings(flags)
    ((_, opened),) = sources_for([path], read_options(settings))
    try:
        with explained(), opened as source:
            pipeline = Pipeline(source, settings)
            pipeline.feed(final=True)
            runs = [run for run in pipeline.runs() if run.loss or (run.others and not settings.loss)]
            runs = runs or (pipeline.runs() if flags["explain"] else [])
            refusal = "" if runs else pipeline.why_unjudged()
    except LossDoctorError as error:
        raise LossDoctorError(f"{path}: {error}") from error
    if refusal:
        raise LossDoctorError(refusal)
    for piece in [explain(runs)] if flags["explain"] else table(runs):
        output.write(piece)
    for message in pipeline.errors():
        output.warn(message)
    return 2 if pipeline.errors() else 0
