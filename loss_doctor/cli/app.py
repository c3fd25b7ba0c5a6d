"""The command line's options and help."""

import gc
from typing import Annotated

import typer

from loss_doctor.cli import commands, output
from loss_doctor.cli.manual import rule_list, rule_manual
from loss_doctor.readers import FORMATS
from loss_doctor.settings import rule_named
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
RequireFinished = Annotated[
    bool | None,
    typer.Option(
        "--require-finished/--no-require-finished",
        help="Fail a run whose log stops short, or holds too little to judge.",
        show_default=False,
    ),
]
Ignore = Annotated[list[str] | None, typer.Option(metavar="RULE", help="Mute a rule. Repeatable.")]
Config = Annotated[
    str | None, typer.Option(metavar="FILE", help="Settings. Default: the nearest lossdoctor.toml or pyproject.toml.")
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
    typer.Option(metavar="NAME", help=f"One of {', '.join(sorted(FORMATS))}."),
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
    # Start-up left the collector off. What it loaded stays for good, and need never be searched.
    gc.freeze()
    gc.enable()


@app.command()
def scan(
    context: typer.Context,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="A log, a folder or archive of runs, or - for standard input.")
    ],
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
    """Judge finished logs.

    Reads console text, notebooks, TensorBoard, wandb, MLflow, CSV, JSON and parquet.
    """
    raise typer.Exit(commands.scan(paths, context.params))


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
    raise typer.Exit(commands.watch(path, context.params))


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The training job, after --.")],
    log: Annotated[str | None, typer.Option(metavar="FILE", help="Keep a copy of the job's output.")] = None,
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
    raise typer.Exit(commands.run(command, context.params))


@app.command()
def export(
    context: typer.Context,
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A log, a folder or archive of runs, or - for standard input.")
    ],
    explain: Annotated[
        bool, typer.Option("--explain", help="Instead, show how the loss, its steps and the rest were chosen.")
    ] = False,
    config: Config = None,
    loss: Loss = None,
    pattern: Pattern = None,
    input_format: InputFormat = None,
) -> None:
    """Show what was read, as CSV: run, series, index, step, time, value."""
    raise typer.Exit(commands.export(path, context.params))


@app.command()
def rules(rule: Annotated[str | None, typer.Argument(metavar="RULE", help="A rule's name.")] = None) -> None:
    """List the rules, or print one rule's manual and settings."""
    output.write(rule_list() if rule is None else rule_manual(rule_named(rule)))
