"""What `watch` and `run` do. Each returns its exit status."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from loss_doctor import output
from loss_doctor.cli.commands import Flags, settings_from
from loss_doctor.errors import LossDoctorError
from loss_doctor.live.notify import Notifier
from loss_doctor.pipeline import Pipeline, load_baselines, read_options
from loss_doctor.sources import followed
from loss_doctor.sources.copies import STANDARD_INPUT
from loss_doctor.sources.files import FileSource


def watch(path: str, flags: Flags) -> int:
    from loss_doctor.live.follower import STALE_SECONDS, Follower
    from loss_doctor.live.watch import watch as follow

    if path == STANDARD_INPUT or Path(path).is_fifo():
        raise LossDoctorError("watch follows files. For a job's output, use `lossdoctor run -- COMMAND`.")
    settings = settings_from(flags)
    destinations = output.Destinations(settings, [path])
    notifier = Notifier(flags["on_failure"], flags["webhook"], output.warn)
    source = followed(path, read_options(settings), written_after=time.time() - STALE_SECONDS)
    follower = Follower(Pipeline(source, settings, load_baselines(settings)))
    if isinstance(source, FileSource) and not source.path.exists():
        output.warn(f"Waiting for {source.label} to appear.")
    outcome = follow(follower, notifier, flags["keep_going"], settings.format)
    # As JSON or into a pipe, the lines that were printed along the way are the whole output.
    is_already_printed = settings.format == "json" or (settings.format == "terminal" and not output.is_terminal())
    return destinations.deliver(outcome, None if is_already_printed else sys.stdout)


def run(command: Sequence[str], flags: Flags) -> int:
    if os.name != "posix":
        raise LossDoctorError("`run` needs Linux or macOS. Use `watch` with --on-failure.")
    from loss_doctor.live.checkpoints import CheckpointSearch
    from loss_doctor.live.guard import Guard, JobOptions
    from loss_doctor.live.recovery import Recovery

    settings = settings_from(flags)
    log = flags["log"]
    follow = flags["follow"] or ()
    logs = [path for path in (log, *follow) if path]
    destinations = output.Destinations(settings, logs)
    notifier = Notifier(flags["on_failure"], flags["webhook"], output.warn)
    checkpoints = CheckpointSearch(flags["checkpoints"], command, logs)
    recovery = Recovery(flags["retries"], flags["resume_with"], checkpoints)
    if log:
        files = (path for path in (*settings.baseline, *command) if os.path.isfile(path))  # noqa: PTH113 - takes any text
        output.refuse_input(Path(log), [Path(path) for path in (*files, *follow)])
    with tempfile.TemporaryDirectory(prefix="lossdoctor-") as scratch:
        job_options = JobOptions(
            command, log, follow, may_stop=not flags["no_stop"], keeps_checkpoint=flags["keep_checkpoint"]
        )
        outcome, status = Guard(job_options, settings, recovery, notifier, Path(scratch)).run()
    # Standard output is the job's, unless another format was asked for.
    report_status = destinations.deliver(outcome, sys.stderr if settings.format == "terminal" else sys.stdout)
    return status or report_status
