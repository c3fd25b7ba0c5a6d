"""What each command does. Each returns its exit status: 0 the gate passed, 1 it failed, 2 could not judge."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from loss_doctor import output
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.inputs import STANDARD_INPUT, Input
from loss_doctor.model.results import InputError, Outcome
from loss_doctor.readers import check_options
from loss_doctor.readers.base import ReadOptions
from loss_doctor.scanning import as_file, load_baselines, scan_paths
from loss_doctor.settings import Settings, load_settings

Flags = Mapping[str, Any]


def _settings(flags: Flags) -> Settings:
    """The file's settings, under every flag that names one."""
    given = {name: value for name, value in flags.items() if name in Settings.__dataclass_fields__}
    settings = load_settings(Path(flags["config"]) if flags.get("config") else None).updated(**given)
    check_options(ReadOptions(settings.loss, settings.pattern, settings.input_format))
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
    from loss_doctor.live.follower import Follower
    from loss_doctor.live.notify import Notifier
    from loss_doctor.live.watch import watch as follow

    if path == STANDARD_INPUT or Path(path).is_fifo():
        raise LossDoctorError("watch follows files. For a job's output, use `lossdoctor run -- COMMAND`.")
    settings = _settings(flags)
    destinations = output.Destinations(settings, [path])
    notifier = Notifier(flags["on_failure"], flags["webhook"], output.warn)
    follower = Follower(Input(path, Path(path), settings, load_baselines(settings)))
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
        follower = Follower(Input(log or "job output", copy, settings, baselines), job_alive=True)
        outcome, status = guard(Job(command, copy), follower, notifier, may_stop=not flags["no_stop"])
    # Standard output is the job's, unless another format was asked for.
    delivered = destinations.deliver(outcome, sys.stderr if settings.format == "terminal" else sys.stdout)
    return status or delivered


def export(path: str, flags: Flags) -> int:
    from loss_doctor.export import export as table

    settings = _settings(flags)
    try:
        with explained(), as_file(path) as file:
            for piece in table(Input(path, file, settings)):
                output.write(piece)
    except LossDoctorError as error:
        raise LossDoctorError(f"{path}: {error}") from error
    return 0
