"""The options that several commands share."""

from typing import Annotated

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
