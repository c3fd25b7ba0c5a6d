"""From what a log says to the run it describes: the main loss, its steps, its attempts."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.assemble.attempts import Course, find_course
from loss_doctor.assemble.counters import Counters, find_counters, find_times, is_redrawn, main_bar, steps_from_bar
from loss_doctor.assemble.repeats import distinct_readings, one_loop, same_as_previous
from loss_doctor.assemble.selection import choice_notice, loss_columns, merit
from loss_doctor.model import IDLE_BAR, RECORD_STEP, Column, Floats, Log, Mask, Role, Run, Series
from loss_doctor.vocabulary import step_priority

_COMPANION_ROLES = (
    Role.EVAL_LOSS, Role.GRAD_NORM, Role.RATE, Role.LOSS_SCALE, Role.SKIPPED, Role.LOSS_OMITTED, Role.REWARD, Role.PEAK,
    Role.OTHER,
)  # fmt: skip


def assemble(log: Log, name: str, chosen_loss: str | None = None) -> Run:
    losses = loss_columns(log, chosen_loss)
    bar = main_bar(log)
    run = Run(
        name, log.format, log.origin, None, events=log.events, facts=log.facts, notices=log.notices, unread=log.unread,
        last_words=log.last_words, last_time=log.last_time,
    )  # fmt: skip
    counters, terms = Counters(), losses[1:]
    if losses:
        column, counters, set_aside = _readings(log, losses[0], bar)
        loss, course = _main_series(log, column, counters)
        notice = None if chosen_loss else choice_notice(losses)
        run = replace(run, loss=loss, notices=(*log.notices, notice) if notice else log.notices)
        run = replace(run, restarts=course.restarts, surviving=course.surviving) if course else run
        terms += set_aside
    step_column = counters.source or (None if losses else _best_step_column(log))
    companions = [column for role in _COMPANION_ROLES for column in sorted(log.with_role(role), key=_rank, reverse=True)]
    others = tuple(_companion(log, column, run.loss, step_column) for column in (*terms, *companions))
    shown = bar if (counters.source and counters.source.name == IDLE_BAR) or not (losses or step_column) else step_column
    return replace(run, others=others, counter=shown and Series(shown.name, Role.STEP, shown.value, shown.row, shown.value))


def _rank(column: Column) -> float:
    return merit(column) if column.role is Role.EVAL_LOSS else len(column.row)


def _best_step_column(log: Log) -> Column | None:
    columns = [column for column in log.with_role(Role.STEP) if column.name != IDLE_BAR]
    return max(columns, key=lambda column: (len(column.row), step_priority(column.name)), default=None)


def _readings(log: Log, column: Column, bar: Column | None) -> tuple[Column, Counters, list[Column]]:
    """One entry for each reading, and what other ranks printed."""
    counters, set_aside = find_counters(log, column.row), []
    if log.printed:
        ours = one_loop(log, column, counters)
        if not ours.all() and log.with_role(Role.RANK):
            set_aside.append(replace(column.select(~ours), name=f"{column.name} on another rank"))
        column, counters = _narrowed(column, counters, ours)
        column, counters = _narrowed(column, counters, distinct_readings(column, counters))
    epochs_suffice = counters.epoch is not None and not (counters.epoch % 1).any() and "hides nan" not in log.facts
    if counters.step is None and bar and not epochs_suffice and (steps := steps_from_bar(bar, column.row)) is not None:
        counters = counters._replace(step=steps, source=bar)
    return column, counters, set_aside


def _narrowed(column: Column, counters: Counters, keep: Mask) -> tuple[Column, Counters]:
    if keep.all():
        return column, counters
    step, epoch, total = (None if values is None else values[keep] for values in counters[:3])
    return column.select(keep), Counters(step, epoch, total, counters.source)


def _main_series(log: Log, column: Column, counters: Counters) -> tuple[Series, Course | None]:
    series = Series(column.name, Role.LOSS, column.value, column.row, time=find_times(log, column.row))
    step = counters.epoch if counters.step is None else counters.step
    if step is None or not np.isfinite(step).any():
        return series, None
    course = find_course(step, counters, column.value)
    unit = "epoch" if counters.step is None else "step"
    progress: Floats | None = course.progress
    if not np.isfinite(course.progress).all():
        known = np.isfinite(course.progress)
        progress = np.interp(np.arange(len(step)), np.flatnonzero(known), course.progress[known])
    return replace(series, step=step, epoch=course.epoch, progress=progress, unit=unit), course


def _companion(log: Log, column: Column, loss: Series | None, step_column: Column | None) -> Series:
    """Any other series, labelled with its own step where it has one and else with that of the loss before it."""
    if log.printed and loss and column.role in (Role.RATE, Role.GRAD_NORM, Role.LOSS_SCALE, Role.REWARD):
        column = _without_settings(log, column, loss)
    if log.printed and (is_redrawn(column) or (column.role is Role.EVAL_LOSS and len(column.row) > 1)):
        column = _without_redraws(column, loss)
    series = Series(column.name, column.role, column.value, column.row, unit=loss.unit if loss else "step")
    if loss and np.array_equal(column.row, loss.row):
        return replace(series, step=loss.step, epoch=loss.epoch, progress=loss.progress)
    own = step_column.on(column.row) if step_column and step_column.name != IDLE_BAR else None
    if loss is None:
        return replace(series, step=own, progress=own)
    before = np.maximum(np.searchsorted(loss.row, column.row, side="right") - 1, 0)
    if loss.step is None or loss.progress is None:
        return replace(series, progress=before + 1.0, number=before)
    if own is None or loss.epoch is not None:
        return replace(series, step=loss.step[before], epoch=None if loss.epoch is None else loss.epoch[before], progress=loss.progress[before])
    step = np.where(np.isnan(own), loss.step[before], own)
    # Each tag of an event file may count in its own unit: steps for training, epochs for validation.
    shares_unit = step_column is None or step_column.name != RECORD_STEP or not len(step) or step.max() > 0.5 * loss.step[before].max()
    return replace(series, step=step, progress=step if shares_unit else loss.progress[before])


def _without_settings(log: Log, column: Column, loss: Series) -> Column:
    """`lr=0.1` before training starts is a setting. One printed only there is no series at all."""
    if not len(column.row) or column.row[0] >= loss.row[0]:
        return column
    keep = column.row >= loss.row[0]
    if column.role is Role.LOSS_SCALE:
        for skipped in log.with_role(Role.SKIPPED):
            keep |= np.isfinite(skipped.on(column.row))
    return column.select(keep)


def _without_redraws(column: Column, loss: Series | None) -> Column:
    """An evaluation shows as a running value over its batches, or stays on the bar. Its last word counts."""
    if loss is None or column.role is not Role.EVAL_LOSS:
        return column
    after = np.searchsorted(loss.row, column.row, side="right")
    column = column.select(np.append(after[1:] != after[:-1], True))
    lingers = same_as_previous(column.value, len(column.row)) & np.isfinite(column.value)
    return column.select(~lingers) if lingers.mean() > 0.5 else column
