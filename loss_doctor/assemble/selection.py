"""Chooses the main training loss, and says so when the choice is not obvious."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loss_doctor import vocabulary
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.log import BAR, Column, Log, Role

# Merit is in powers of ten of the number of readings: the whole loss beats one of its terms logged ten times as often.
_WHOLE_LOSS = 1.05
_SAYS_TOTAL, _SAYS_TRAIN, _IS_PLAIN = 0.12, 0.1, 0.06
_AVERAGED = -0.05
_ALL_ZERO_TERM, _STAND_IN, _PERPLEXITY = -2.0, -2.0, -1.0
_LEADS_ITS_KIND = 0.03  # a generator's loss, or a detector's box loss
_NEARLY_AS_GOOD = 0.11
_LEAST_READINGS_TO_JOIN = 3
_READINGS_THAT_SHOW_A_COUNT = 20
_MOST_NAMES_SHOWN = 6


def merit(column: Column) -> float:
    name, words = column.name, set(vocabulary.words_of(column.name))
    whole = vocabulary.is_whole_loss(name)
    # A bar shows each value about twice.
    readings = len(column.row) / (2 if column.counters == (BAR,) else 1)
    return (
        round(math.log10(readings), 1)
        + _WHOLE_LOSS * whole
        + _SAYS_TOTAL * ("total" in words)
        + _SAYS_TRAIN * bool(words & vocabulary.TRAIN_WORDS)
        + _IS_PLAIN
        * (words <= {"loss"} | vocabulary.TRAIN_WORDS | vocabulary.EVAL_WORDS and not any(map(str.isdigit, name)))
        + _AVERAGED * vocabulary.is_average(name)
        + _STAND_IN * vocabulary.is_stand_in(name)
        + _PERPLEXITY * vocabulary.is_perplexity(name)
        + _ALL_ZERO_TERM * (not whole and not column.value.any())
        + _LEADS_ITS_KIND * bool(words & {"g", "gen", "generator", "box", "pg"})
    )


def loss_columns(log: Log, chosen: str | None) -> list[Column]:
    """Every training loss, the main one first."""
    columns = [column for column in log.with_role(Role.LOSS) if not (log.printed and _is_mistaken(column, chosen))]
    columns.sort(key=merit, reverse=True)
    if chosen is not None:
        columns.sort(key=lambda column: column.name.casefold() != chosen.casefold())
        if not columns or columns[0].name.casefold() != chosen.casefold():
            present = [column.name for column in log.columns if column.role not in (Role.TIME, Role.TOTAL, Role.STEP)]
            raise LossDoctorError(
                f"it has no series named {chosen!r}. It has: {listed([*present, *log.unread], 30) or 'none'}."
            )
    if not columns:
        return []
    main, rest = columns[0], []
    for column in columns[1:]:
        if column.name == main.name and _continues(main, column):
            order = np.argsort(rows := np.concatenate((main.row, column.row)))
            main = replace(main, row=rows[order], value=np.concatenate((main.value, column.value))[order])
        else:
            rest.append(column)
    return [main, *rest]


def _is_mistaken(column: Column, chosen: str | None) -> bool:
    """Whether a number only stood next to the word: a setting such as `aux_loss: 0.01`, or a count."""
    if chosen is not None and column.name.casefold() == chosen.casefold():
        return False
    strides = np.diff(column.value[:_READINGS_THAT_SHOW_A_COUNT])
    if (
        len(strides) >= _LEAST_READINGS_TO_JOIN
        and strides[0] >= 1
        and strides[0] % 1 == 0
        and (strides == strides[0]).all()
    ):
        return True
    constant = bool((column.value == column.value[0]).all())
    return constant and not column.counters and not vocabulary.is_whole_loss(column.name)


def _continues(main: Column, other: Column) -> bool:
    """Whether lines of another kind take over from the main ones, as after a resume with a changed script."""
    apart = other.row[0] > main.row[-1] or other.row[-1] < main.row[0]
    return bool(apart and other.counters and len(other.row) >= _LEAST_READINGS_TO_JOIN)


def choice_notice(columns: Sequence[Column]) -> str | None:
    main = columns[0]
    clear = vocabulary.is_whole_loss(main.name) and not vocabulary.is_stand_in(main.name)
    rivals = [
        column.name
        for column in columns[1:]
        if column.name != main.name and (not clear or merit(column) > merit(main) - _NEARLY_AS_GOOD)
    ]
    if rivals:
        return f"Took {main.name} as the training loss. The log also has {listed(rivals)}; choose with --loss NAME."
    if vocabulary.is_stand_in(main.name) or "loss" not in main.name.lower():
        return f"Nothing is called a loss, so {main.name} was taken as one; choose with --loss NAME."
    return None


def listed(names: Sequence[str], most: int = _MOST_NAMES_SHOWN) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most} more" if len(distinct) > most else "")
