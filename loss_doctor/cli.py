"""The command line. Exit status: 0 the gate passed, 1 it failed, 2 could not judge."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from loss_doctor import output
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.inputs import STANDARD_INPUT, Input
from loss_doctor.readers import check_options
from loss_doctor.readers.base import ReadOptions
from loss_doctor.results import InputError, Outcome
from loss_doctor.scanning import as_file, load_baselines, scan_paths
from loss_doctor.settings import Settings, load_settings, rule_named
from loss_doctor.version import __version__

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)  # fmt: skip

Format = Annotated[
    str | None,
    typer.Option("--format", metavar="KIND", help="terminal (default), markdown, json, html, junit or github."),
]
Reports = Annotated[
    list[str] | None, typer.Option(metavar="FILE", help="Also write a .md, .json, .html or .xml report. Repeatable.")
]
FailOn = Annotated[str | None, typer.Option(metavar="LEVEL", help="Exit 1 on: error (default), warning or never.")]
Ignore = Annotated[list[str] | None, typer.Option(metavar="RULE", help="Mute a rule. Repeatable.")]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Settings. Default: the nearest lossdoctor.toml or pyproject.toml.")
]
Loss = Annotated[
    str | None, typer.Option(metavar="NAME", help="The training loss's key or tag, if the guess is wrong.")
]
Pattern = Annotated[
    str | None,
    typer.Option(
        metavar="REGEX", help="Read lines by named groups: loss, and any of step, epoch, lr, grad_norm, val_loss."
    ),
]
InputFormat = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="text, csv, json, jsonl, parquet, tensorboard, tbparse, wandb, mlflow or mlflow-sqlite."
    ),
]
Baselines = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="A known-good run to compare with. Repeat it for several seeds."),
]
Tolerance = Annotated[
    str | None,
    typer.Option(metavar="FRACTION", help="Allowed excess over the baseline (default 0.03). 0 demands equal losses."),
]
HangTimeout = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", help="Fail after this long with no new step: 90s, 30m, 2h. Default: by the run's pace."
    ),
]
OnFailure = Annotated[
    str | None,
    typer.Option(
        metavar="COMMAND", help="Run this shell command on failure, with the JSON report on its standard input."
    ),
]
Webhook = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar="LOSSDOCTOR_WEBHOOK", help="Post a Slack-compatible message on failure."),
]


def _show_version(asked: bool) -> None:
    if asked:
        output.write(f"lossdoctor {__version__}\n")
        raise typer.Exit


@app.callback()
def _lossdoctor(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Say what went wrong in a training run, and when.

    Start with: lossdoctor scan run.log

    Exit status: 0 the gate passed, 1 it failed, 2 could not judge.
    """


def _settings(context: typer.Context) -> Settings:
    """The file's settings, under every flag of this command that names one."""
    flags = {name: value for name, value in context.params.items() if name in Settings.__dataclass_fields__}
    config = context.params["config"]
    settings = load_settings(config and Path(config)).updated(**flags)
    check_options(ReadOptions(settings.loss, settings.pattern, settings.input_format))
    return settings


@app.command()
def scan(
    context: typer.Context,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="A log, a folder of runs, or - for standard input.")
    ],
    format: Format = None,
    report: Reports = None,
    fail_on: FailOn = None,
    ignore: Ignore = None,
    config: Config = None,
    loss: Loss = None,
    pattern: Pattern = None,
    input_format: InputFormat = None,
    baseline: Baselines = None,
    tolerance: Tolerance = None,
) -> None:
    """Judge finished logs: console text, TensorBoard, wandb, MLflow, CSV, JSON or parquet."""
    destinations = None
    try:
        settings = _settings(context)
        destinations = output.Destinations(settings, paths)
        if tolerance is not None and not settings.baseline:
            raise LossDoctorError("--tolerance needs a --baseline to compare with.")
        with output.progress_bar() as on_progress:
            outcome = scan_paths(paths, settings, on_progress)
    except LossDoctorError as error:
        if destinations is None and format != "json":
            raise
        # The JSON document is printed whatever the exit status.
        destinations = destinations or output.Destinations(Settings(format="json"), ())
        outcome = Outcome(errors=(InputError(paths[0], str(error)),))
    raise typer.Exit(destinations.deliver(outcome, sys.stdout))


@app.command()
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
    ignore: Ignore = None,
    config: Config = None,
    loss: Loss = None,
    pattern: Pattern = None,
    input_format: InputFormat = None,
    baseline: Baselines = None,
    tolerance: Tolerance = None,
) -> None:
    """Follow a log or folder that is still being written, until its run fails or ends."""
    from loss_doctor.live.follower import Follower
    from loss_doctor.live.notify import Notifier
    from loss_doctor.live.watch import watch as follow

    if path == STANDARD_INPUT or Path(path).is_fifo():
        raise LossDoctorError("watch follows files. For a job's output, use `lossdoctor run -- COMMAND`.")
    settings = _settings(context)
    destinations, notifier = output.Destinations(settings, [path]), Notifier(on_failure, webhook, output.warn)
    outcome = follow(
        Follower(Input(path, Path(path), settings, load_baselines(settings))), notifier, keep_going, settings.format
    )
    # Piped, the lines already printed are the output.
    streamed = settings.format == "json" or (settings.format == "terminal" and not output.is_terminal())
    raise typer.Exit(destinations.deliver(outcome, None if streamed else sys.stdout))


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The training job.")],
    log: Annotated[Path | None, typer.Option(metavar="FILE", help="Keep a copy of the job's output.")] = None,
    no_stop: Annotated[bool, typer.Option("--no-stop", help="Only warn; never stop the job.")] = False,
    grace: Annotated[str | None, typer.Option(metavar="TIME", help="From SIGTERM to SIGKILL (default 30s).")] = None,
    hang_timeout: HangTimeout = None,
    on_failure: OnFailure = None,
    webhook: Webhook = None,
    format: Format = None,
    report: Reports = None,
    fail_on: FailOn = None,
    ignore: Ignore = None,
    config: Config = None,
    loss: Loss = None,
    pattern: Pattern = None,
    input_format: InputFormat = None,
    baseline: Baselines = None,
    tolerance: Tolerance = None,
) -> None:
    """Start a training job, pass its output through, and stop it when its run has failed."""
    import tempfile

    from loss_doctor.live.follower import Follower
    from loss_doctor.live.guard import guard
    from loss_doctor.live.job import Job
    from loss_doctor.live.notify import Notifier

    settings = _settings(context)
    destinations = output.Destinations(settings, [str(log)] if log else [])
    notifier, baselines = Notifier(on_failure, webhook, output.warn), load_baselines(settings)
    with tempfile.TemporaryDirectory(prefix="lossdoctor-") as scratch:
        copy = log or Path(scratch, "output")
        output.refuse_input(copy, [Path(path) for path in (*settings.baseline, *command)])
        follower = Follower(Input(str(log or "job output"), copy, settings, baselines), job_alive=True)
        outcome, status = guard(Job(command, copy), follower, notifier, may_stop=not no_stop)
    # Standard output is the job's, unless another format was asked for.
    delivered = destinations.deliver(outcome, sys.stderr if settings.format == "terminal" else sys.stdout)
    raise typer.Exit(status or delivered)


@app.command()
def export(
    context: typer.Context,
    path: Annotated[str, typer.Argument(metavar="PATH", help="A log, a folder of runs, or - for standard input.")],
    config: Config = None,
    loss: Loss = None,
    pattern: Pattern = None,
    input_format: InputFormat = None,
) -> None:
    """Show what was read, as CSV: run, series, index, step, time, value."""
    from loss_doctor.export import export as table

    settings = _settings(context)
    try:
        with explained(), as_file(path) as file:
            for piece in table(Input(path, file, settings)):
                output.write(piece)
    except LossDoctorError as error:
        raise LossDoctorError(f"{path}: {error}") from error


@app.command()
def rules(rule: Annotated[str | None, typer.Argument(metavar="[RULE]", help="A rule's name.")] = None) -> None:
    """List the rules, or print one rule's manual and settings."""
    from loss_doctor.manual import rule_list, rule_manual

    output.write(rule_list() if rule is None else rule_manual(rule_named(rule)))


def main() -> None:
    try:
        app(prog_name="lossdoctor")
    except LossDoctorError as error:
        output.warn(str(error))
        sys.exit(2)
    except Exception as error:
        if os.environ.get("LOSSDOCTOR_DEBUG"):
            raise
        # Python's own status for this would be 1, which reads as a failed run.
        output.warn(f"Internal error: {error!r}. Please report this; LOSSDOCTOR_DEBUG=1 shows where.")
        sys.exit(2)
