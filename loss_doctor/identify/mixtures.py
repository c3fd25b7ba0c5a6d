"""Finds values that share the loss's name and are not one curve. Their rises and falls say nothing of training."""

from __future__ import annotations

import re

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.survey import MOSTLY, Survey
from loss_doctor.model.arrays import Floats, Mask
from loss_doctor.model.log import EventKind, Heading, marks_before
from loss_doctor.model.series import Role, Series, Trait
from loss_doctor.stats.robust import median

_MOST_IN_ROTATION = 8  # data sets, heads or protocols that are printed one after another
_SAMPLE = 1000  # readings; a rotation shows long before that
_LEAST_REPEATS = 5  # of a rotation, or of a new fold for each value; fewer may be chance
_LEAST_LABELS = 3  # columns of words; a history may have a time and a phase
_RISES_TO_A_FALL = 2  # a counter has more; values in no order have one
_LEAST_SWEPT = 2  # columns; one may be a cycling learning rate
_MOST_COMPARED = 50  # models, that a script prints a line for
_LEAST_STARTS = 2  # one may be a resume
# In one curve, neighbours differ least. In a rotation, values that lie one period apart differ far less than they do.
_CLOSER_THAN_NEIGHBOURS = 0.4
_ONE_IN_TWO = 0.4  # of the readings; the label changes within a step so often where two take turns
_NAME_OF_RUN, _LENGTH_OF_RUN = "Name", "Runtime"  # columns of the table of runs that wandb exports
_WORD = re.compile(r"[^\W\d_]{2,}|/\d+")  # the size of a set, as in "9,000/10000", names it too
_NO_WORD = re.compile(r"\b[0-9a-f]{6,}\b|[\W\d_]+")  # a hash, a number or a sign


def why_not_one_curve(survey: Survey, loss: Series) -> str:
    """Returns the reason as a sentence without its full stop, or "" where the readings pass for one curve."""
    if _are_results_of_separate_cells(survey, loss):
        return f"The values of {loss.name} come from one cell after another, so the notebook holds no curve"
    if loss.role is Role.REWARD and loss.step is None and _cells_between(survey, loss).any():
        return f"Several cells print {loss.name}, and nothing counts its steps, so it may not be one curve"
    if _NAME_OF_RUN in survey.log.unreadable and survey.log.column(_LENGTH_OF_RUN):
        return f"Each row is one run of a wandb project, so {loss.name} is no curve. Export a run's chart instead"
    if label := _label_of_each_row(survey, loss):
        return f"The rows are labelled by {label}, and none by a step or an epoch, so {loss.name} is no curve"
    if _lists_trials(survey, loss) or _is_a_grid(survey, loss):
        return f"No step or epoch counts up through the rows, so each seems to be a trial, and {loss.name} no curve"
    if not survey.log.printed or len(loss) < _LEAST_REPEATS:
        return ""
    if loss.step is not None and behaviour.counts_down(loss.step):
        return f"The {loss.unit}s beside {loss.name} count down, so the lines may not be in the order of training"
    if _are_results_of_separate_fits(survey, loss):
        return f"Each value of {loss.name} is from another fold or model, so the log holds no curve"
    if _lists_models(survey, loss):
        return (
            f"Each line with {loss.name} has other words and no new step, so each seems to be of another model or class"
        )
    if loss.role not in (Role.LOSS, Role.REWARD) and _starts_over_again_and_again(survey, loss):
        return f"The {loss.unit}s of {loss.name} start over again and again, so its values are not one curve"
    if label := _label_that_takes_turns(survey, loss):
        return f"{loss.name} is printed for one {label} after another, in turn, so its values are not one curve"
    if period := _period_of_rotation(survey, loss):
        return f"{period} kinds of line print {loss.name} in turn, at different levels, so its values are not one curve"
    return ""


def _are_results_of_separate_cells(survey: Survey, loss: Series) -> bool:
    """Whether most values are the only ones in their cell of a notebook, and no step or epoch orders them."""
    if len(loss) < 2 or (loss.step is not None and behaviour.varies(loss.step)):
        return False
    return bool(_cells_between(survey, loss).mean() >= 0.5)


def _cells_between(survey: Survey, series: Series) -> Mask:
    return marks_before(survey.event_rows(EventKind.CELL), series.row)[1:]


def _label_of_each_row(survey: Survey, loss: Series) -> str | None:
    """Returns a column of words that tells the rows of a table of results apart, such as a task or a model."""
    if Trait.TOTAL in loss.traits:
        return None
    schedules = (rate for rate in survey.columns(Sense.RATE) if not _is_drawn_for_each_row(rate.value))
    history = (*survey.columns(Sense.STEP, Sense.EPOCH), *schedules)
    if any(len(column) > MOSTLY * len(loss) for column in history):
        return None
    labels = (name for name, (count, _) in survey.log.unreadable.items() if count > MOSTLY * len(loss))
    return next((name for name in labels if not survey.vocabulary.means(name, Sense.TIME)), None)


def _is_drawn_for_each_row(rates: Floats) -> bool:
    """Whether a learning rate turns at about every other row, as in a random search. A schedule seldom turns."""
    moves = np.diff(rates)
    return len(rates) > _LEAST_REPEATS and bool((moves[1:] * moves[:-1] < 0).mean() > _ONE_IN_TWO)


def _lists_trials(survey: Survey, loss: Series) -> bool:
    """Whether a table's counters are settings or results, such as how many epochs each trial was given."""
    counters = [counter.value for counter in survey.columns(Sense.STEP, Sense.EPOCH) if not survey.log.printed]
    if survey.log.printed and loss.step is not None and loss.unit == "epoch":
        is_like_a_setting = loss.step.min() > 1 and (np.diff(loss.step) < 0).sum() >= _LEAST_REPEATS
        counters = [loss.step] if is_like_a_setting else []
    if not counters or len(loss) < _LEAST_REPEATS or any(map(_may_count, counters)):
        return False
    columns_of_words = len(survey.log.unreadable)
    return columns_of_words >= _LEAST_LABELS or loss.unit == "epoch"


def _is_a_grid(survey: Survey, loss: Series) -> bool:
    """Whether a table with no counter has columns that each hold a value for equally many rows, as nested loops do."""
    if survey.log.printed or loss.step is not None or len(loss) < _LEAST_REPEATS:
        return False
    settings = (column.value for column in survey.log.columns if len(column) == len(loss))
    # Schedules change together, and nested loops each at their own pace.
    return len(set(filter(None, map(_rows_at_each_value, settings)))) >= _LEAST_SWEPT


def _rows_at_each_value(values: Floats) -> int:
    """Returns for how many rows each value holds, if a few come in turn again and again, or else 0."""
    starts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    turns = values[starts]
    period = int(np.argmax(turns[1:] == turns[0])) + 1 if len(turns) > 1 else 0
    if not 2 <= period <= len(turns) / 2 or not np.array_equal(turns[period:], turns[:-period]):
        return 0
    if len(np.unique(turns[:period])) < period:  # a value that comes twice in a pass is a wave's
        return 0
    sizes = np.diff(starts)
    return int(sizes[0]) if (sizes == sizes[0]).all() else 0


def _may_count(values: Floats) -> bool:
    """Whether values mostly rise, or rise on the whole, or are those of a run that never left its first epoch."""
    moves = np.diff(values)
    quarter = max(1, len(values) // 4)
    rises_on_the_whole = median(values[-quarter:]) > values[:quarter].max()
    rises, falls = np.count_nonzero(moves > 0), np.count_nonzero(moves < 0)
    # The last pass has no fall, which counts against values such as 10, 15, 20 that never show a first epoch.
    mostly_rises = rises > _RISES_TO_A_FALL * (falls + bool(falls and values.min() > 1))
    return bool(mostly_rises or rises_on_the_whole or values.max() <= 1)


def _are_results_of_separate_fits(survey: Survey, loss: Series) -> bool:
    """Whether the fold changes from each value to the next, while no step or epoch moves."""
    if loss.step is not None and behaviour.varies(loss.step):
        return False
    folds = [*survey.columns(Sense.FOLD), *survey.columns_named(Heading.FOLD)]
    return any((np.abs(np.diff(fold.latest(loss.row))) > 0).mean() > MOSTLY for fold in folds)


def _lists_models(survey: Survey, loss: Series) -> bool:
    """Whether a few values with no counter are each labelled differently, as in a comparison of models."""
    is_counted = loss.step is not None and behaviour.varies(loss.step)
    if is_counted or len(loss) > _MOST_COMPARED or behaviour.falls_plainly(loss.value):
        return False
    quotes = survey.log.origin.quote(loss.row.tolist()).values()
    wordings = {_NO_WORD.sub("", quote.text.partition(loss.name)[0]) for quote in quotes}
    return len(wordings) > MOSTLY * len(loss)


def _starts_over_again_and_again(survey: Survey, score: Series) -> bool:
    """Only a loss is cut into its fits, so a score that stands in for one would be judged across them."""
    if score.step is None:
        return False
    starts = np.diff(score.step) < 0
    if score.unit != "epoch":  # a training's steps start over with each epoch, and go back less far at a resume
        starts &= (score.step[1:] <= 1) & score.is_held_out
        for epochs in survey.columns(Sense.EPOCH):
            starts &= ~(np.diff(epochs.latest(score.row)) > 0)
    return bool(starts.sum() >= _LEAST_STARTS)


def _label_that_takes_turns(survey: Survey, loss: Series) -> str | None:
    """Returns the name of a task or fold that keeps changing, and going back, while the counter stands still."""
    if loss.step is None:
        return None
    stands_still = np.diff(loss.step) == 0
    for label in survey.columns(Sense.FOLD, Sense.STAGE):
        if not behaviour.is_whole(label.value):  # a term of the loss, as in "Task: 0.31"
            continue
        moves = np.diff(label.latest(loss.row))
        if (stands_still & (np.abs(moves) > 0)).mean() >= _ONE_IN_TWO and (moves < 0).sum() >= _LEAST_REPEATS:
            return label.name
    return None


def _period_of_rotation(survey: Survey, loss: Series) -> int | None:
    """Returns how many kinds of line print the loss in turn, or None.

    Unshuffled batches repeat with a period too, but on lines that are worded alike.
    """
    finite = loss.finite()
    values = finite.value[:_SAMPLE]
    periods = range(2, min(_MOST_IN_ROTATION, len(values) // _LEAST_REPEATS) + 1)
    limit = _CLOSER_THAN_NEIGHBOURS * median(np.abs(np.diff(values))) if periods else 0
    for period in periods:
        if median(np.abs(values[period:] - values[:-period])) < limit:
            middle = len(values) // 2
            quotes = survey.log.origin.quote(finite.row[middle : middle + 2 * period].tolist())
            wordings = [_WORD.findall(quote.text) for quote in quotes.values()]
            rotates = wordings[:period] == wordings[period:] and any(words != wordings[0] for words in wordings)
            return period if rotates else None
    return None
