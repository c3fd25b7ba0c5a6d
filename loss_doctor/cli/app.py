"""The command line's options and help."""

import gc
from typing import Annotated

import typer

from loss_doctor import output
from loss_doctor.cli import commands
from loss_doctor.cli.manual import rule_list, rule_manual
from loss_doctor.cli.options import GATE, JUDGING, LIVE, OUTPUT, READING, REQUIRE_FINISHED, with_options
from loss_doctor.settings import rule_named
from loss_doctor.version import __version__

# We make few reference cycles. At its default threshold, the garbage collector would go through a large sweep's runs
# again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000

_SweepFailOn = Annotated[
    str | None, typer.Option(metavar="LEVEL", help="Exit 1 on: error, warning or never (default).")
]

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)  # fmt: skip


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
    # Start-up left the garbage collector off. What was imported stays for good, so it need never be searched.
    gc.freeze()
    gc.enable()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


@app.command()
@with_options(JUDGING)
def scan(
    context: typer.Context,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="A log, a folder or archive of runs, or - for standard input.")
    ],
) -> None:
    """Judge finished logs.

    Reads console text, notebooks, TensorBoard, wandb, MLflow, CSV, JSON and parquet.
    """
    raise typer.Exit(commands.scan(paths, context.params))


@app.command()
@with_options(OUTPUT | GATE | {"fail_on": _SweepFailOn} | READING)
def compare(
    context: typer.Context,
    paths: Annotated[list[str], typer.Argument(metavar="PATH", help="A folder or archive of runs, or several runs.")],
    by: Annotated[
        str | None,
        typer.Option(
            metavar="SERIES",
            help="What to rank by. Default: evaluation loss, else reward, else smoothed training loss.",
        ),
    ] = None,
) -> None:
    """Rank the runs of a sweep, and say what the bad ones share.

    Their settings are read from the tracker, a printed argument dump, or a file such as config.json beside each log.
    """
    raise typer.Exit(commands.compare(paths, context.params))


@app.command()
@with_options(OUTPUT | REQUIRE_FINISHED | READING)
def diff(
    context: typer.Context,
    old: Annotated[str, typer.Argument(metavar="OLD", help="The run from before the change.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The run from after it.")],
    require: Annotated[
        str | None,
        typer.Option(metavar="GRADE", help="Exit 1 below: identical, rounding, equivalent (default) or different."),
    ] = None,
    seed_run: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Another run of OLD, to show how far runs differ by chance. Repeatable."),
    ] = None,
    rtol: Annotated[
        str | None, typer.Option(metavar="FRACTION", help="A gap of your own to allow at every step, either way.")
    ] = None,
) -> None:
    """Say whether two runs are the same training, and if not, from which step and what changed.

    The grades are identical, rounding (the same batches, and a gap such as floating-point order or precision makes),
    equivalent (other batches, and no further apart than two seeds) and different.
    """
    raise typer.Exit(commands.diff(old, new, context.params))


@app.command()
@with_options(LIVE | JUDGING)
def watch(
    context: typer.Context,
    path: Annotated[str, typer.Argument(metavar="PATH", help="A log or folder. It need not exist yet.")],
    keep_going: Annotated[bool, typer.Option("--keep-going", help="Go on watching after the gate has failed.")] = False,
) -> None:
    """Follow a log or folder until its run fails or ends."""
    from loss_doctor.cli import live_commands

    raise typer.Exit(live_commands.watch(path, context.params))


@app.command(context_settings={"allow_interspersed_args": False})
@with_options(LIVE | JUDGING)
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
) -> None:
    """Start a training job, and stop it when its run has failed."""
    from loss_doctor.cli import live_commands

    raise typer.Exit(live_commands.run(command, context.params))


@app.command()
@with_options(READING)
def export(
    context: typer.Context,
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A log, a folder or archive of runs, or - for standard input.")
    ],
    explain: Annotated[
        bool, typer.Option("--explain", help="Instead, show how the loss, its steps and the rest were chosen.")
    ] = False,
) -> None:
    """Show what was read, as CSV: run, series, index, step, time, value."""
    raise typer.Exit(commands.export(path, context.params))


@app.command()
def rules(rule: Annotated[str | None, typer.Argument(metavar="RULE", help="A rule's name.")] = None) -> None:
    """List the rules, or print one rule's manual and settings."""
    output.write(rule_list() if rule is None else rule_manual(rule_named(rule)))
