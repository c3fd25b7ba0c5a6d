"""From what a log says to the run it describes: the main loss, its steps, its attempts."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor import vocabulary
from loss_doctor.assemble.attempts import Course, find_course
from loss_doctor.assemble.companions import companion, companion_columns
from loss_doctor.assemble.counters import (
    Counters,
    find_counters,
    find_times,
    main_bar,
    steps_from_bar,
    trailing_seconds,
)
from loss_doctor.assemble.repeats import announced_evaluations, distinct_readings, one_loop
from loss_doctor.assemble.selection import choice_notice, loss_columns
from loss_doctor.display.wording import step_label
from loss_doctor.model.arrays import Floats, Mask
from loss_doctor.model.log import IDLE_BAR, RECORD_STEP, Column, Fact, Log, Role, total_of
from loss_doctor.model.run import Run, Series, TrainingKind, Trait
from loss_doctor.vocabulary import step_priority

_RECENT, _MISSED_READINGS = 20, 5


@np.errstate(all="ignore")  # logs hold any number at all
def assemble(log: Log, name: str, chosen_loss: str | None = None) -> Run:
    losses = loss_columns(log, chosen_loss)
    bar = main_bar(log)
    run = Run(
        name, log.format, log.origin, None, events=log.events, facts=log.facts, notices=log.notices, unread=log.unread,
        last_words=log.last_words,
    )  # fmt: skip
    counters, terms = Counters(), losses[1:]
    if losses:
        column, counters, set_aside = _readings(log, losses[0], bar)
        loss, course = _main_series(log, column, counters)
        notices = [None if chosen_loss else choice_notice(losses), _early_end_notice(log, loss, counters)]
        notices += [f"Left out {len(one.row):,} values of {one.name}." for one in set_aside if one.role is Role.OTHER]
        run = replace(run, loss=loss, notices=(*log.notices, *filter(None, notices)))
        run = replace(run, restarts=course.restarts, surviving=course.surviving) if course else run
        run = replace(
            run, trailing_seconds=trailing_seconds(log, loss), reached_last_step=_reached_last_step(log, loss, counters)
        )
        terms += set_aside
    step_column = counters.source or (None if losses else _best_step_column(log))
    by_epoch = run.loss is not None and run.loss.unit == "epoch"
    labels = max(log.with_role(Role.EPOCH), key=lambda column: len(column.row)) if by_epoch else step_column
    others = tuple(companion(log, column, run.loss, labels) for column in (*terms, *companion_columns(log)))
    counter = step_column if losses or step_column else bar
    shown = None if counter is None else Series(counter.name, Role.STEP, counter.value, counter.row, counter.value)
    main = run.loss and _with_traits(run.loss)
    run = replace(run, loss=main, others=tuple(map(_with_traits, others)), counter=shown)
    return replace(run, kind=_kind(run))


def _with_traits(series: Series) -> Series:
    tests = {
        Trait.TOTAL: vocabulary.is_whole_loss,
        Trait.AVERAGE: vocabulary.is_average,
        Trait.STAND_IN: vocabulary.is_stand_in,
        Trait.PERPLEXITY: vocabulary.is_perplexity,
    }
    return replace(series, traits=frozenset(trait for trait, test in tests.items() if test(series.name)))


def _kind(run: Run) -> TrainingKind:
    name = run.loss.name if run.loss else ""
    if Fact.PREFERENCE in run.facts:
        return TrainingKind.PREFERENCE
    if run.first(Role.REWARD) is not None or vocabulary.is_policy(name):
        return TrainingKind.REINFORCEMENT
    if vocabulary.is_adversarial(name):
        return TrainingKind.ADVERSARIAL
    return TrainingKind.DIFFUSION if Fact.DIFFUSION in run.facts else TrainingKind.SUPERVISED


def _reached_last_step(log: Log, loss: Series, counters: Counters) -> bool | None:
    source, steps = counters.source, counters.step
    if source is None or steps is None or len(steps) < 2 or loss.epoch is not None:
        return None
    totals = next((column for column in log.with_role(Role.TOTAL) if column.name == total_of(source.name)), None)
    within_an_epoch = counters.epoch is not None and not (counters.epoch % 1).any()
    if totals is None or within_an_epoch:
        return None
    # The last reading may come an interval before the end.
    furthest = max(2 * steps[-1] - steps[-2], source.value[-1] if source.name == IDLE_BAR else 0)
    return bool(furthest >= totals.latest(source.row[-1:])[0])


def _early_end_notice(log: Log, loss: Series, counters: Counters) -> str | None:
    """pandas writes NaN as an empty cell, which reads as "not logged"."""
    source = counters.source
    if log.printed or source is None or source.name == RECORD_STEP or loss.step is None or len(loss) < 2:
        return None
    last, interval = loss.step[-1], max(np.abs(np.diff(loss.step[-_RECENT:])))
    if source.value[-1] <= last + _MISSED_READINGS * interval:
        return None
    return (
        f"{loss.name} stops at {loss.moment(-1)}, but the log goes on to {step_label(source.value[-1])}. "
        "If its writer leaves NaN empty, as pandas does, the loss was NaN from there."
    )


def _best_step_column(log: Log) -> Column | None:
    columns = [column for column in log.with_role(Role.STEP) if column.name != IDLE_BAR]
    return max(columns, key=lambda column: (len(column.row), step_priority(column.name)), default=None)


def _readings(log: Log, column: Column, bar: Column | None) -> tuple[Column, Counters, list[Column]]:
    """One entry for each reading, and the lines of the same name that were set aside."""
    counters, set_aside = find_counters(log, column.row), []
    if log.printed:
        if (evaluations := announced_evaluations(log, column, counters)).any() and not evaluations.all():
            set_aside.append(replace(column.select(evaluations), name=f"eval {column.name}", role=Role.EVAL_LOSS))
            column, counters = _narrowed(column, counters, ~evaluations)
        if not (ours := one_loop(log, column, counters)).all():
            ranked = bool(log.with_role(Role.RANK))
            name, role = ("on another rank", Role.LOSS) if ranked else ("in a shorter loop", Role.OTHER)
            set_aside.append(replace(column.select(~ours), name=f"{column.name} {name}", role=role))
            column, counters = _narrowed(column, counters, ours)
        column, counters = _narrowed(column, counters, distinct_readings(column, counters))
    epochs_suffice = (
        counters.epoch is not None and not (counters.epoch % 1).any() and Fact.TRANSFORMERS not in log.facts
    )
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
    if step is None or not np.isfinite(step).any() or (len(step) > 2 and np.nanmin(step) == np.nanmax(step)):
        return series, None
    course = find_course(step, counters, column.value)
    unit = "epoch" if counters.step is None else "step"
    progress: Floats | None = course.progress
    if not np.isfinite(course.progress).all():
        known = np.isfinite(course.progress)
        progress = np.interp(np.arange(len(step)), np.flatnonzero(known), course.progress[known])
    return replace(series, step=step, epoch=course.epoch, progress=progress, unit=unit), course
