"""The options and help of `watch` and `run`."""

from typing import Annotated

import typer

from loss_doctor.cli.options import (
    Baselines,
    Config,
    FailOn,
    Format,
    HangTimeout,
    Ignore,
    InputFormat,
    Loss,
    OnFailure,
    Pattern,
    Reports,
    RequireFinished,
    Tolerance,
    Webhook,
)


def watch(
    context: typer.Context,
    path: Annotated[str, typer.Argument(metavar="PATH", help="A log or folder. It need not exist yet.")],
    keep_going: Annotated[bool, typer.Option("--keep-going", help="Go on watching after the gate has failed.")] = False,
    hang_timeout: HangTimeout = None,
    on_failure: OnFailure = None,
    webhook: Webhook = None,
    format: Format = None,
    report: Reports = None,
    fail_on: FailOn = None,
    require_finished: RequireFinished = None,
    ignore: Ignore = None,
    config: Config = None,
    loss: Loss = None,
    pattern: Pattern = None,
    input_format: InputFormat = None,
    baseline: Baselines = None,
    tolerance: Tolerance = None,
) -> None:
    """Follow a log or folder until its run fails or ends."""
    from loss_doctor.live import commands

    raise typer.Exit(commands.watch(path, context.params))


def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The training job, after --.")],
    log: Annotated[str | None, typer.Option(metavar="FILE", help="Keep a copy of the job's output.")] = None,
    follow: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Also judge what the job writes to this file or folder. Repeatable."),
    ] = None,
    retries: Annotated[
        int, typer.Option(metavar="N", min=0, help="Start it again after a failure that a restart can cure.")
    ] = 0,
    resume_with: Annotated[
        str | None, typer.Option(metavar="ARGS", help="Added to the command for a retry: '--resume {checkpoint}'.")
    ] = None,
    checkpoints: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where the job saves, if neither its log nor its command says.")
    ] = None,
    keep_checkpoint: Annotated[
        bool, typer.Option("--keep-checkpoint", help="Keep the last good checkpoint from the trainer's rotation.")
    ] = False,
    no_stop: Annotated[bool, typer.Option("--no-stop", help="Only warn; never stop the job.")] = False,
    grace: Annotated[str | None, typer.Option(metavar="TIME", help="From SIGTERM to SIGKILL (default 30s).")] = None,
    hang_timeout: HangTimeout = None,
    on_failure: OnFailure = None,
    webhook: Webhook = None,
    format: Format = None,
    report: Reports = None,
    fail_on: FailOn = None,
    require_finished: RequireFinished = None,
    ignore: Ignore = None,
    config: Config = None,
    loss: Loss = None,
    pattern: Pattern = None,
    input_format: InputFormat = None,
    baseline: Baselines = None,
    tolerance: Tolerance = None,
) -> None:
    """Start a training job, and stop it when its run has failed."""
    from loss_doctor.live import commands

    raise typer.Exit(commands.run(command, context.params))
