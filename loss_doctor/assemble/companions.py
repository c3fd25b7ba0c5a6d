"""The series beside the main loss, placed on its steps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.assemble.repeats import same_as_previous
from loss_doctor.assemble.selection import merit
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import IDLE_BAR, RECORD_STEP, Column, Log, Role
from loss_doctor.model.run import Series

_PER_STEP_ROLES = (Role.GRAD_NORM, Role.RATE, Role.LOSS_SCALE, Role.REWARD)
_ROLES = (Role.EVAL_LOSS, *_PER_STEP_ROLES, Role.SKIPPED, Role.LOSS_OMITTED, Role.PEAK, Role.OTHER)


def companion_columns(log: Log) -> list[Column]:
    """Within each role, the most telling first."""

    def rank(column: Column) -> float:
        return merit(column) if column.role is Role.EVAL_LOSS else len(column.row)

    return [column for role in _ROLES for column in sorted(log.with_role(role), key=rank, reverse=True)]


def companion(log: Log, column: Column, loss: Series | None, step_column: Column | None) -> Series:
    """Labelled with its own step where it has one, and else with that of the loss before it."""
    if loss is None:
        own = step_column.on(column.row) if step_column else None
        return Series(column.name, column.role, column.value, column.row, step=own)
    if log.printed and column.role in _PER_STEP_ROLES:
        column = _without_settings(log, column, loss)
    if log.printed and column.role is Role.EVAL_LOSS:
        column = _last_words(column, loss)
    series = Series(column.name, column.role, column.value, column.row, unit=loss.unit)
    if np.array_equal(column.row, loss.row):
        return replace(series, step=loss.step, epoch=loss.epoch, progress=loss.progress)
    before = loss.latest_at(column.row)
    if loss.step is None or loss.progress is None:
        return replace(series, number=before)
    if loss.epoch is not None:
        return replace(series, step=loss.step[before], epoch=loss.epoch[before], progress=loss.progress[before])
    step = _own_steps(log, column, step_column, loss.step, before)
    if step_column is None or step_column.name != RECORD_STEP:
        return replace(series, step=step, progress=step)
    # Each scalar has a row of its own here. One written just ahead of its step's loss belongs with that loss.
    after = np.minimum(before + 1, len(loss) - 1)
    ahead = (step == loss.step[after]) & (step != loss.step[before])
    row = np.maximum.accumulate(np.where(ahead, loss.row[after], column.row))
    # Tags may count in different units: steps for training, epochs for validation.
    same_unit = step.max() > 0.5 * loss.step[before].max()
    return replace(series, row=row, step=step, progress=step if same_unit else loss.progress[before])


def _own_steps(log: Log, column: Column, step_column: Column | None, loss_step: Floats, before: Ints) -> Floats:
    steps = loss_step[before]
    if step_column is None or step_column.name == IDLE_BAR:
        return steps
    own = step_column.on(column.row)
    # Evaluation lines may call the same counter by another name: "step" beside "iter".
    for other in log.with_role(step_column.role) if np.isnan(own).any() else ():
        theirs = other.on(column.row)
        fits = (theirs >= steps) & (theirs <= loss_step[np.minimum(before + 1, len(loss_step) - 1)])
        own = np.where(np.isnan(own) & fits, theirs, own)
    return np.where(np.isnan(own), steps, own)


def _without_settings(log: Log, column: Column, loss: Series) -> Column:
    """`lr=0.1` before training starts is a setting, not a reading."""
    if column.row[0] >= loss.row[0]:
        return column
    keep = column.row >= loss.row[0]
    if column.role is Role.LOSS_SCALE:
        for skipped in log.with_role(Role.SKIPPED):
            keep |= np.isfinite(skipped.on(column.row))
    return column.select(keep)


def _last_words(column: Column, loss: Series) -> Column:
    """An evaluation shows as a running value over its batches, or stays on the bar. Its last word counts."""
    after = np.searchsorted(loss.row, column.row, side="right")
    column = column.select(np.append(after[1:] != after[:-1], True))
    lingers = same_as_previous(column.value, len(column.row)) & np.isfinite(column.value)
    return column.select(~lingers) if lingers.mean() > 0.5 else column
