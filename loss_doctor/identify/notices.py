"""Tells the user of any doubt about the choice of loss, and of whatever may be a reading and was not used."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, listed, step_label
from loss_doctor.errors import LossDoctorError
from loss_doctor.formats.vocabulary import FULL_WEIGHT, Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.losses import Losses, is_whole_loss
from loss_doctor.identify.survey import Readings, Survey
from loss_doctor.model.log import BAR, BARE_BAR, RECORD_STEP, UNREAD_LINE, Column, is_made_up
from loss_doctor.model.series import Series, Trait

_NEARLY_AS_GOOD = 0.11  # less than any one word of a name is worth
# An unused family of lines is worth a notice if it is this large, and this many times the readings.
_LARGE_FAMILY, _TIMES_THE_READINGS = 20, 3
_RECENT = 20  # readings, which show the logging interval
_MISSED_READINGS = 5  # fewer may be the closing summary of a run
# More unreadable cells than this, and the column is not what we take it for.
_MOST_UNREADABLE_SHARE = 0.2
_LONGEST_EXAMPLE = 80  # characters, so that a notice stays short
_MOST_SUGGESTED = 4  # names, of which the likeliest come first
_CHOOSE = "Choose with --loss NAME."


def notices_about_loss(
    survey: Survey, losses: Losses, loss: Series, readings: Readings, chosen: str | None
) -> Iterator[str]:
    if not chosen:
        yield from _unclear_choice(survey, losses, loss)
    if loss.finite().opens_with_a_placeholder:
        yield f"The first {loss.name} is 0, as scripts log before they have one, and was not judged."
    yield from _unused_readings(survey, losses, loss)
    yield from _unexplained_lines(survey, loss)
    yield from _early_end(survey, loss, readings)
    yield from _unreadable_cells(survey, loss)


def no_loss_notice(judged: Series, losses: Losses) -> str:
    """Says what was judged in place of a loss, and lists candidates: it may have a name that we do not know."""
    others = ", ".join([name for name in losses.likeliest if name != judged.name][:_MOST_SUGGESTED])
    choose = f" If the log has one, such as {others}, name it with --loss NAME." if others else ""
    return f"Found no training loss, so {judged.name} was judged in its place.{choose}"


def _unclear_choice(survey: Survey, losses: Losses, loss: Series) -> Iterator[str]:
    assert losses.main is not None
    is_called_loss = survey.vocabulary.weight(losses.main.label, Sense.LOSS) >= FULL_WEIGHT
    best = next(choice for choice in survey.choices if choice.question == "loss").chosen.score
    is_clear = is_called_loss and is_whole_loss(survey, losses.main.label)
    rivals = [
        scored.candidate.name
        for scored in losses.training
        if scored.candidate.name != loss.name and (not is_clear or scored.option.score > best - _NEARLY_AS_GOOD)
    ]
    if Trait.HELD_OUT in loss.traits:
        yield f"Found no training loss, so {loss.name}, an evaluation's, was judged in its place. {_CHOOSE}"
    elif losses.guessed:
        yield f"No name says which is the training loss. {loss.name} acts as one: that is a guess. {_CHOOSE}"
    elif rivals:
        yield f"Took {loss.name} as the training loss. The log also has {listed(rivals)}. {_CHOOSE}"
    elif not is_called_loss:
        yield f"Took {loss.name} as the training loss, though it is not called one. {_CHOOSE}"


def _unused_readings(survey: Survey, losses: Losses, loss: Series) -> Iterator[str]:
    for other in (scored.candidate for scored in losses.training):
        rows = other.column.row
        later = len(rows) - int(np.searchsorted(rows, loss.row[-1], side="right"))
        is_a_list = survey.log.format.startswith("json") and later == len(loss)  # as long as the loss's, and beside it
        # Each reading may have a few lines of terms after it.
        values_per_reading = max(1, (len(rows) - later) / len(loss))
        if later >= _MISSED_READINGS * values_per_reading and not is_a_list:
            yield f"Not judged as the loss: at least {later:,} values of {other.description}, after the last reading."
            return
        if len(rows) >= max(_LARGE_FAMILY, _TIMES_THE_READINGS * len(loss)) and other.counters != (BAR,):
            yield f"Not judged as the loss: {len(rows):,} values of {other.description}."
            return


def _unexplained_lines(survey: Survey, loss: Series) -> Iterator[str]:
    log = survey.log
    unread = log.column(UNREAD_LINE)
    if unread is not None and len(unread) > max(_MISSED_READINGS, len(loss)):
        quote = log.origin.quote([int(unread.row[0])]).get(int(unread.row[0]))
        example = f", such as {quote.text.strip()[:_LONGEST_EXAMPLE]!r}" if quote else ""
        yield f"{len(unread):,} lines speak of a loss that could not be read{example}. Describe them with --pattern."
    shown = len(log.column(loss.name) or loss)  # a bar redraws the other series too
    larger = [
        column
        for column in log.columns
        if len(column) >= max(_LARGE_FAMILY, _TIMES_THE_READINGS * len(loss), shown + 1)
        and not (is_made_up(column.name) or column.unit or survey.vocabulary.knows(column.name))
        and _may_be_a_loss(survey, column, loss)
    ]
    if larger:
        names = listed(column.name for column in larger)
        few = f"{loss.name} has only {counted(len(loss), 'reading')}"
        yield f"{few}, and other series have more ({names}). If one is the loss, name it with --loss."


def _may_be_a_loss(survey: Survey, column: Column, loss: Series) -> bool:
    """Whether an unknown column falls as a loss does or, where the loss has few readings, goes on after it."""
    takes_over = len(loss) < _LARGE_FAMILY and column.row[-1] > loss.row[-1] and survey.is_near_the_end(column.row[-1])
    return not behaviour.is_whole(column.value) and bool(takes_over or behaviour.falls_plainly(column.value))


def _early_end(survey: Survey, loss: Series, readings: Readings) -> Iterator[str]:
    """Yields a notice if the steps go on without a loss: pandas writes NaN as an empty cell, and JSON as null."""
    counter = readings.counter
    if counter is None or counter.name in (RECORD_STEP, BARE_BAR) or loss.step is None or len(loss) < 2:
        return
    interval = np.abs(np.diff(loss.step[-_RECENT:])).max()
    is_later = counter.row > loss.row[-1]
    if not is_later.any():
        return
    for skipped in survey.columns(Sense.SKIPPED):  # a skipped step has no loss, and says why
        is_later &= ~(skipped.on(counter.row) > 0)
    # A tracker counts the batches of an evaluation as steps too.
    for other in survey.columns(Sense.LOSS):
        if survey.vocabulary.is_evaluation(other.name) and not np.isin(other.row, loss.row).any():
            is_later &= ~np.isfinite(other.on(counter.row))
    later = counter.value[is_later]
    # A counter that started over is counting something else, such as validation batches.
    if len(later) > 1 and later.min() >= loss.step[-1] and later[-1] > loss.step[-1] + _MISSED_READINGS * interval:
        yield (
            f"{loss.name} stops at {loss.moment(-1)}, but the log goes on to {step_label(counter.value[-1])} or more. "
            "If its writer leaves NaN empty or writes it as None, the loss was NaN from there."
        )


def _unreadable_cells(survey: Survey, loss: Series) -> Iterator[str]:
    for name, (count, example) in survey.log.unreadable.items():
        message = f"{name} has {counted(count, 'cell')} with no number, such as {example[:_LONGEST_EXAMPLE]!r}"
        if name == loss.name and count > max(2, _MOST_UNREADABLE_SHARE * (len(loss) + count)):
            raise LossDoctorError(f"{message}. Save the column as plain numbers.")
        if name == loss.name or (survey.vocabulary.means(name, Sense.LOSS) and survey.log.column(name)):
            yield f"{message}; they were left out."
