"""The options that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Annotated, Any

import typer

from loss_doctor.readers import FORMATS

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

OUTPUT = {"format": Format, "report": Reports}
REQUIRE_FINISHED = {"require_finished": RequireFinished}
GATE = {"fail_on": FailOn, **REQUIRE_FINISHED, "ignore": Ignore}
READING = {"config": Config, "loss": Loss, "pattern": Pattern, "input_format": InputFormat}
# What `scan`, `watch` and `run` all take.
JUDGING = {**OUTPUT, **GATE, **READING, "baseline": Baselines, "tolerance": Tolerance}
LIVE = {"hang_timeout": HangTimeout, "on_failure": OnFailure, "webhook": Webhook}

Command = Callable[..., None]


def with_options(options: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Returns a decorator that adds options to the signature that typer reads. Their values go to `context.params`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def extended(**arguments: Any) -> None:
            command(**{name: value for name, value in arguments.items() if name not in options})

        own = inspect.signature(command).parameters.values()
        added = (
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
            for name, option in options.items()
        )
        extended.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        extended.__annotations__ = {**command.__annotations__, **options}
        return extended

    return decorate
