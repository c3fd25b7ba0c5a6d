"""How a log was read and judged, for `export --explain`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import counted, listed
from loss_doctor.model.results import Explanation
from loss_doctor.model.run import Choice, Option, Run
from loss_doctor.model.series import Role


def explain(runs: Sequence[tuple[Run, Explanation]]) -> str:
    blocks = ((*_reading_lines(run), *_judging_lines(workings)) for run, workings in runs)
    return "\n".join("".join(f"{masked(line)}\n" for line in block) for block in blocks)


def _judging_lines(workings: Explanation) -> Iterator[str]:
    for title, section in (("measured, with 95% intervals", workings.measured), ("rules", workings.rulings)):
        if section:
            yield f"  {title}:"
        for name, (first, *rest) in section.items():
            yield f"    {name}: {first}"
            yield from (f"        {line}" for line in rest)


def _reading_lines(run: Run) -> Iterator[str]:
    yield f"run {run.name}: {run.format}, {counted(len(run.loss or ()), 'reading')}"
    for choice in run.choices:
        yield from _choice_lines(choice)
    for role in Role:
        if names := [series.name for series in run.with_role(role)]:
            yield f"  {'other losses' if role is Role.LOSS else role}: {listed(names)}"
    yield from (f"  note: {notice}" for notice in run.notices)


def _choice_lines(choice: Choice) -> Iterator[str]:
    chosen = choice.chosen
    if len(chosen.clues) == 1 and not choice.runners_up:
        yield f"  {choice.question}: {chosen.name} ({chosen.clues[0].reason})"
        return
    yield f"  {choice.question}: {chosen.name}"
    yield from _evidence_lines(chosen, " " * 4)
    for option in choice.runners_up:
        yield f"    not {option.name}, at {option.score:.2f} against {chosen.score:.2f}"
        yield from _evidence_lines(option, " " * 8)


def _evidence_lines(option: Option, indent: str) -> Iterator[str]:
    return (f"{indent}{clue.weight:+6.2f}  {clue.reason}" for clue in option.clues)
