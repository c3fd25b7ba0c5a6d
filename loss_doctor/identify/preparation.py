"""Takes out of a log what only looks like a reading, and puts its rows in the order of training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.formats.dialects import Dialect
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.survey import Survey
from loss_doctor.model.log import BAR, BARE_BAR, MEAN_OF, Column, Event, EventKind, Fact, Heading

_LEAST_ROWS_TO_REVERSE = 4  # fewer may be in descending order by chance
_SAMPLE = 1000  # readings, which are enough to show whether a counter is on the loss's lines
_MOST_EXAMPLES_IN_A_SCRIPT = 4  # more losses than this before a line of code are a run's own


def prepare(survey: Survey, dialects: Sequence[Dialect]) -> None:
    _set_meters_aside(survey)
    for dialect in dialects:
        _drop_placeholders(survey, dialect)
    _drop_summary(survey)
    _drop_script(survey)
    if _is_newest_first(survey):
        _reverse_rows(survey)


def _set_meters_aside(survey: Survey) -> None:
    """A meter's mean is no series of its own, though it is named like one."""
    meters = [column for column in survey.log.columns if column.name.startswith(MEAN_OF)]
    if meters:
        survey.meters = {meter.name.removeprefix(MEAN_OF): meter for meter in meters}
        survey.log = replace(survey.log, columns=tuple(column for column in survey.log.columns if column not in meters))


def _drop_placeholders(survey: Survey, dialect: Dialect) -> None:
    """Drops the losses that a known trainer prints on steps where it has none."""
    log = survey.log
    for loss in (column for column in survey.columns(Sense.LOSS) if column.name in dialect.placeholder):
        suspects = np.flatnonzero(loss.value == dialect.placeholder[loss.name])
        for other in (column for column in log.columns if column.name in dialect.placeholder):
            suspects = suspects[other.on(loss.row[suspects]) == dialect.placeholder[other.name]]
        if count := log.column(dialect.placeholder_while):
            suspects = suspects[count.on(loss.row[suspects]) > 0]
        if len(suspects):
            kept = replace(loss, row=np.delete(loss.row, suspects), value=np.delete(loss.value, suspects))
            survey.log = replace(
                log, columns=tuple(kept if column is loss else column for column in survey.log.columns)
            )
            survey.note("left out", counted(len(suspects), "value"), f"{dialect.format} prints them as placeholders")


def _drop_summary(survey: Survey) -> None:
    """Drops the mean loss that Hugging Face closes a run with, beside the time it took. It marks the run's end."""
    log = survey.log
    losses = survey.columns(Sense.LOSS)
    summaries = max(map(len, survey.columns(Sense.SUMMARY)), default=0)
    longest = max(map(len, losses), default=0)
    means = [
        column
        for column in losses
        if column.name.endswith("train_loss") and len(column) <= summaries and len(column) < max(longest, 2)
    ]
    if not means:
        return
    closing = [] if log.printed else [Event(EventKind.FINISH, "train_runtime", int(row)) for row in means[0].row]
    survey.log = replace(
        log,
        columns=tuple(column for column in log.columns if column not in means),
        events=tuple(sorted((*log.events, *closing), key=lambda event: event.row)),
    )
    survey.note("left out", means[0].name, "it is the mean of the whole run")


def _drop_script(survey: Survey) -> None:
    """Drops the script that some logs open with, whose comments may quote a reading."""
    code = survey.heading_rows(Heading.SOURCE)
    losses = survey.columns(Sense.LOSS)
    if len(code) < 2 or not losses:
        return
    # The first learning rate in a script is as often some function's default.
    facts = dict(survey.log.facts)
    facts.pop(Fact.LEARNING_RATE, None)
    survey.log = replace(survey.log, facts=facts)
    longest = max(losses, key=len)
    first_sure_reading = _MOST_EXAMPLES_IN_A_SCRIPT if len(longest) > 2 * _MOST_EXAMPLES_IN_A_SCRIPT else 0
    code = code[code < longest.row[first_sure_reading]]
    examples = max(int(np.searchsorted(column.row, code[-1])) for column in losses) if len(code) > 1 else 0
    if 0 < examples <= _MOST_EXAMPLES_IN_A_SCRIPT:
        columns = (column.select(column.row > code[-1]) for column in survey.log.columns)
        survey.log = replace(survey.log, columns=tuple(filter(len, columns)))
        survey.notices.append(f"Left out {counted(examples, 'reading')} in the script that the log opens with.")


def _orders_the_loss(survey: Survey, counter: Column) -> bool:
    """Whether a counter is on the loss's lines, unlike that of "learning rate after update 0.1"."""
    losses = survey.columns(Sense.LOSS)
    return not losses or any(np.isfinite(counter.on(loss.row[:_SAMPLE])).any() for loss in losses)


def _is_newest_first(survey: Survey) -> bool:
    # A console prints in order. Lines that were redrawn over one another can show any counter.
    has_events = any(event.kind is not EventKind.LAUNCH for event in survey.log.events)
    if has_events or (survey.log.printed and survey.columns_named(BAR, BARE_BAR)):
        return False
    counters = [column for column in survey.columns(Sense.STEP, Sense.EPOCH) if _orders_the_loss(survey, column)]
    opening_moves = (np.diff(column.value[: 10 * _LEAST_ROWS_TO_REVERSE]) for column in counters)
    if not any((moves < 0).sum() >= _LEAST_ROWS_TO_REVERSE - 1 for moves in opening_moves):
        return False
    # With epochs, the steps of a reversed table still jump up now and then. Some counter never does.
    return any(column.value[0] > column.value[-1] and (np.diff(column.value) <= 0).all() for column in counters)


def _reverse_rows(survey: Survey) -> None:
    log = survey.log
    last = max(int(column.row[-1]) for column in log.columns if len(column))
    line, offset, template_of = (
        None if rows is None else rows[last::-1] for rows in (log.origin.line, log.origin.offset, log.template_of)
    )
    survey.log = replace(
        log,
        columns=tuple(replace(column, row=last - column.row[::-1], value=column.value[::-1]) for column in log.columns),
        origin=replace(log.origin, line=line, offset=offset),
        template_of=template_of,
    )
    survey.notices.append("The rows are newest first, and were read from the bottom up.")
