"""Finds the series that are logged beside the main loss, and gives each its role and traits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from loss_doctor.formats.vocabulary import COUNTERS, FULL_WEIGHT, Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.alignment import aligned_with_counter, aligned_with_loss
from loss_doctor.identify.kind import trains_a_policy
from loss_doctor.identify.launches import lie_at_a_restart, without_unmarked_openings
from loss_doctor.identify.losses import Losses, is_whole_loss
from loss_doctor.identify.metrics import is_of_several_sets, parts_of, rows_of_evaluations
from loss_doctor.identify.placeholders import without_a_recap, without_closing_tests, without_tests_after_a_finish
from loss_doctor.identify.repeats import same_as_previous
from loss_doctor.identify.summaries import with_summaries_first
from loss_doctor.identify.sums import as_gains_of_a_sum
from loss_doctor.identify.survey import Survey
from loss_doctor.identify.units import in_one_unit, limits_of
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import BAR, NEW_STARTS, Column, Fact, is_made_up, marks_before, total_of
from loss_doctor.model.series import Role, Series, Trait
from loss_doctor.stats.robust import median

# A name that suggests several of these is taken for the first.
_ROLES = {
    Sense.PEAK: Role.PEAK,
    Sense.LOSS_OMITTED: Role.LOSS_OMITTED,
    Sense.SKIPPED: Role.SKIPPED,
    Sense.LOSS_SCALE: Role.LOSS_SCALE,
    Sense.GRAD_NORM: Role.GRAD_NORM,
    Sense.RATE: Role.LEARNING_RATE,
    Sense.EQUAL_GROUPS: Role.EQUAL_GROUPS,
    Sense.REWARD_SPREAD: Role.REWARD_SPREAD,
    Sense.CUT_OFF: Role.CUT_OFF,
    Sense.CHOSEN: Role.CHOSEN,
    Sense.REJECTED: Role.REJECTED,
    Sense.PAIRS_WON: Role.PAIRS_WON,
    Sense.KL: Role.KL,
    Sense.ENTROPY: Role.ENTROPY,
    Sense.REWARD: Role.REWARD,
    Sense.ACCURACY: Role.ACCURACY,
    Sense.SCORE: Role.SCORE,
    Sense.ERROR_RATE: Role.ERROR_RATE,
    Sense.GPU_USE: Role.GPU_USE,
    Sense.MEMORY: Role.MEMORY,
}
_SENSES = {role: sense for sense, role in _ROLES.items()}
_TRAITS_OF_ANY = {Sense.EVALUATION: Trait.HELD_OUT, Sense.PER_TOKEN: Trait.PER_TOKEN, Sense.TIMING: Trait.TIMING}
_NEVER_COUNT = (Role.GRAD_NORM, Role.LEARNING_RATE, Role.KL, Role.ENTROPY)
_MOST_RESULTS_IN_A_ROW = 3  # so few are other evaluation sets, or a batch and its summary; more are batches
_LEAST_REWARDS = 6  # to judge; a reward with fewer yields to any with more
_LEAST_FOR_A_CURVE = 5  # readings; fewer of a loss may be a first try, and fewer of a metric are not judged anyway
_SAMPLED_BY_THE_CLOCK = "system/"  # by a tracker, between the steps
_METRICS = (Role.ACCURACY, Role.SCORE, Role.ERROR_RATE)
_WITH_UNITS = (Role.MEMORY, Role.GPU_USE)
_NEVER_SETTINGS = (Role.LOSS, Role.EVAL_LOSS, Role.PEAK, Role.LOSS_OMITTED, Role.SKIPPED)


def traits_of(survey: Survey, name: str) -> frozenset[Trait]:
    vocabulary = survey.vocabulary
    holds = {
        Trait.TOTAL: is_whole_loss(survey, name),
        Trait.AVERAGE: vocabulary.means(name, Sense.AVERAGE),
        Trait.STAND_IN: vocabulary.weight(name, Sense.LOSS) < FULL_WEIGHT,
        Trait.CROSS_ENTROPY: vocabulary.means(name, Sense.CROSS_ENTROPY),
        Trait.PERPLEXITY: vocabulary.means(name, Sense.PERPLEXITY),
    }
    return frozenset(trait for trait, held in holds.items() if held)


def find_other_series(
    survey: Survey,
    losses: Losses,
    set_aside: Sequence[tuple[Column, Role]],
    loss: Series | None,
    step_column: Column | None,
) -> tuple[Series, ...]:
    """Returns every series but the main loss, with its steps. Within each role, the most telling comes first."""
    found = [(scored.candidate.column, Role.LOSS) for scored in losses.training]
    found += [(scored.candidate.column, Role.EVAL_LOSS) for scored in losses.evaluation]
    found = [(column, role) for column, role in found if not survey.vocabulary.means(column.name, Sense.PEAK)]
    taken = {scored.candidate.label for scored in (*losses.training, *losses.evaluation)}
    if losses.main:
        taken.add(losses.main.label)
    if trains_a_policy(survey):
        monitored = {column.name for column, role in found if role is Role.LOSS and _is_kl_or_entropy(survey, column)}
        found = [(column, role) for column, role in found if column.name not in monitored]
        taken -= monitored
    evaluated = rows_of_evaluations(survey, losses, set_aside)
    others = (*found, *set_aside, *_roles_by_name(survey, taken, loss, evaluated))
    built = (_series_of(survey, column, role, loss, step_column) for column, role in others)
    return with_summaries_first([series for series in built if series is not None])


def _is_kl_or_entropy(survey: Survey, term: Column) -> bool:
    """Whether a term such as `kl_loss` is a policy's KL or entropy. If not finite, it stays a term of the loss."""
    return survey.vocabulary.means(term.name, Sense.KL, Sense.ENTROPY) and bool(np.isfinite(term.value).all())


def _role_of(survey: Survey, column: Column) -> Role:
    role = next((role for sense, role in _ROLES.items() if survey.vocabulary.means(column.name, sense)), Role.OTHER)
    if role is Role.LEARNING_RATE and (column.value < 0).any():  # its logarithm
        return Role.OTHER
    # Some loggers write the step of each value under a name like its own.
    return Role.OTHER if role in _NEVER_COUNT and behaviour.acts_as_counter(column.value) else role


def _roles_by_name(
    survey: Survey, taken: set[str], loss: Series | None, evaluated: Ints
) -> Iterator[tuple[Column, Role]]:
    """Yields the columns that are not `taken` as losses, each with its role. The best name for a role comes first."""
    vocabulary = survey.vocabulary
    roles = {column.name: _role_of(survey, column) for column in survey.log.columns}

    def merit(column: Column) -> tuple[bool, float, int]:
        sense = _SENSES.get(roles[column.name])
        is_too_few = roles[column.name] is Role.REWARD and len(column) < _LEAST_REWARDS
        is_a_curve = not (is_too_few or _is_a_remark(survey, column, roles))
        return is_a_curve, vocabulary.weight(column.name, sense) if sense else 0, len(column)

    measured = [column for column in survey.log.columns if roles[column.name] in _WITH_UNITS]
    columns = [column for column in survey.log.columns if roles[column.name] not in _WITH_UNITS]
    measured = in_one_unit(measured, vocabulary)
    yield from ((limit, Role.OTHER) for limit in limits_of(measured, survey.log))
    for column in sorted((*columns, *measured), key=merit, reverse=True):
        name, role = column.name, roles[column.name]
        if role is Role.PEAK:
            is_wanted = bool(loss and name.startswith(loss.name + "_"))
        elif role is Role.OTHER:
            is_label = is_made_up(name) or vocabulary.means(name, Sense.TIME, *COUNTERS)
            is_stray = survey.log.printed and len(column) < 2  # console text is full of numbers that are printed once
            is_wanted = name not in taken and not is_label and not is_stray
        else:
            is_wanted = name not in taken
        if is_wanted and len(column):
            parts = parts_of(survey, column, evaluated) if role in _METRICS else [column]
            yield from ((part, role) for part in parts)


def _is_a_remark(survey: Survey, metric: Column, roles: Mapping[str, Role]) -> bool:
    """Whether a metric has one value, beside a longer one that varies. It may be a warning such as "accuracy is 0"."""
    role = roles[metric.name]
    if role not in _METRICS or not survey.log.printed or not len(metric) or behaviour.varies(metric.value):
        return False
    longer = (column for column in survey.log.columns if roles[column.name] is role and len(column) > len(metric))
    return any(behaviour.varies(column.value) for column in longer)


def _series_of(
    survey: Survey, column: Column, role: Role, loss: Series | None, step_column: Column | None
) -> Series | None:
    """Returns a column as a series with traits and steps, or None if it holds no readings."""
    traits = traits_of(survey, column.name) if role in (Role.LOSS, Role.EVAL_LOSS) else frozenset()
    traits |= {trait for sense, trait in _TRAITS_OF_ANY.items() if survey.vocabulary.means(column.name, sense)}
    if role in _WITH_UNITS and column.name.startswith(_SAMPLED_BY_THE_CLOCK):
        traits |= {Trait.ESTIMATED_STEPS}
    if role is Role.KL and survey.vocabulary.weight(column.name, Sense.KL) < FULL_WEIGHT:
        traits |= {Trait.STAND_IN}
    is_an_evaluation = role is Role.EVAL_LOSS or (role in _METRICS and Trait.HELD_OUT in traits)
    if is_an_evaluation and survey.log.printed:
        column = without_a_recap(survey, column, role, loss)
    if loss is not None and survey.log.printed:
        if role not in _NEVER_SETTINGS:
            column = _without_settings(survey, column, role, loss)
        if role in _METRICS and not is_an_evaluation and _are_closing_scores(survey, column, loss):
            survey.notices.append(f"Did not judge {column.name}, whose values all come after training, with no step.")
            role = Role.OTHER
        elif role in _METRICS and not is_an_evaluation and is_of_several_sets(column, loss):
            survey.notices.append(f"Judged only the last {column.name} after each reading of the loss.")
            column = column.select(np.append(marks_before(loss.row, column.row)[1:], True))
        if is_an_evaluation and len(column):
            column, how = _one_for_each_evaluation(survey, column, role, loss)
            traits |= how
    # A loop that forgets to reset one sum may forget the other too.
    if role is Role.EVAL_LOSS and loss is not None and loss.logged is not None:
        column = as_gains_of_a_sum(survey, column)
    series = Series(column.name, role, column.value, column.row, value_unit=column.unit, traits=traits)
    if loss is None:
        if role is Role.EVAL_LOSS and survey.log.printed and _is_in_a_file_name(survey, column):
            return None
        if _meters_means(survey, column.name, column.row) is not None:
            series = replace(series, traits=traits | {Trait.OF_BATCHES})
        return aligned_with_counter(survey, series, step_column) if step_column else series
    return aligned_with_loss(survey, series, loss, step_column) if len(series) else None


def _is_in_a_file_name(survey: Survey, column: Column) -> bool:
    """Whether a loss has only the value that a checkpoint is named for, as in `val_loss=0.205.ckpt`."""
    quotes = () if behaviour.varies(column.value) else survey.log.origin.quote([int(column.row[0])]).values()
    return any(re.search(rf"{re.escape(column.name)}\W[\d.]+\d\.[a-z]", quote.text) for quote in quotes)


def _are_closing_scores(survey: Survey, metric: Column, loss: Series) -> bool:
    """Whether many values all come after training, and so are of several sets or models and not of its progress."""
    if min(len(metric), len(loss)) < _LEAST_FOR_A_CURVE or metric.row[0] <= loss.row[-1] or not metric.value.any():
        return False
    return not any(behaviour.varies(counter.on(metric.row)) for counter in survey.columns(Sense.STEP, Sense.EPOCH))


def _without_settings(survey: Survey, column: Column, role: Role, loss: Series) -> Column:
    """Drops values from before training starts: `lr=0.1` is then a setting, not a reading."""
    if column.row[0] >= loss.row[0]:
        return column
    keep = column.row >= loss.row[0]
    if role is Role.LEARNING_RATE and lie_at_a_restart(column.row[keep], loss).all():  # each launch's own setting
        return column.select(slice(0))
    if role is Role.REWARD and survey.log.template_of is not None:  # a policy acts before its first update
        kinds_of_line = survey.log.template_of[column.row]
        keep |= np.isin(kinds_of_line, kinds_of_line[keep])
    if role is Role.LOSS_SCALE:  # steps that were skipped for overflow have a scale, and no loss
        for skipped in survey.columns(Sense.SKIPPED):
            keep |= np.isfinite(skipped.on(column.row))
    return column.select(keep)


def _one_for_each_evaluation(survey: Survey, column: Column, role: Role, loss: Series) -> tuple[Column, set[Trait]]:
    """Keeps one value of an evaluation that shows batch by batch, as a running mean, or on the training bar after.

    Also returns the traits that say so.
    """
    column = without_tests_after_a_finish(survey, column, loss)
    column = without_unmarked_openings(survey, column, loss)
    column = without_closing_tests(survey, column, role, loss)
    after = np.searchsorted(loss.row, column.row, side="right")
    is_last = after[1:] != after[:-1]
    goes_back = lie_at_a_restart(column.row, loss)
    # Evaluations may come more often than readings of the loss. After the last, a summary may repeat them.
    if epochs := survey.longest_column(Sense.EPOCH):
        moves = np.diff(epochs.on(column.row))
        is_last |= ((moves > 0) | ((moves < 0) & goes_back[1:])) & (after[1:] < len(loss))
    # One launch's last evaluation and the next one's first have no reading between them.
    is_last |= (goes_back & marks_before(survey.event_rows(*NEW_STARTS), column.row))[1:]
    lasts = np.flatnonzero(np.append(is_last, True))
    sizes = np.diff(lasts, prepend=-1)
    bar = survey.log.column(BAR)
    on_a_bar = bar is not None and np.isfinite(bar.on(column.row[-1:])[0])
    has_many_values = median(sizes.astype(np.float64)) > _MOST_RESULTS_IN_A_ROW
    is_batches = has_many_values and not on_a_bar and Fact.RUNNING_MEAN not in survey.log.facts
    values = np.add.reduceat(column.value, lasts - sizes + 1) / sizes if is_batches else column.value[lasts]
    has_many_values |= len(lasts) < len(column) and _stop_at_one_batch(survey, column.row[lasts])
    is_last_shown = has_many_values and not is_batches and Fact.RUNNING_MEAN not in survey.log.facts
    is_last_shown = is_last_shown and int(np.count_nonzero(np.diff(column.value))) > 2 * len(lasts)
    if (means := _meters_means(survey, column.name, column.row[lasts])) is not None:
        values, is_batches, has_many_values, is_last_shown = means, False, True, False
    column = replace(column, row=column.row[lasts], value=values)
    lingers = same_as_previous(column.value, len(column)) & np.isfinite(column.value)
    traits = {
        Trait.OF_BATCHES: has_many_values or on_a_bar,
        Trait.WORKED_OUT: is_batches,
        Trait.LAST_SHOWN: is_last_shown,
    }
    kept = column.select(~_shown_again(lingers)) if on_a_bar else column
    return kept, {trait for trait, holds in traits.items() if holds}


def _shown_again(repeats: Mask) -> Mask:
    """Marks the repeats that are a bar's, which shows a result until the next. A few are a model's that is stuck."""
    if repeats.mean() > 0.5:
        return repeats
    comes_in_pairs = len(repeats) > _LEAST_FOR_A_CURVE and repeats[1::2].all()
    return np.asarray(repeats & comes_in_pairs)


def _stop_at_one_batch(survey: Survey, rows: Ints) -> bool:
    """Whether these rows all have the same n/N short of its end, as the last line that each evaluation prints has."""
    for counter in survey.columns(Sense.STEP) if len(rows) > 2 else ():
        batches, totals = counter.on(rows), survey.log.column(total_of(counter.name))
        if totals and not behaviour.varies(batches) and (batches < totals.on(rows)).all():
            return True
    return False


def _meters_means(survey: Survey, name: str, rows: Ints) -> Floats | None:
    """Returns the mean so far that stands beside a batch's value on each of these rows, or None if none does."""
    # A series is named with its line's word for evaluation in front, and the meter is not.
    for meter in filter(None, map(survey.meters.get, (name, name.partition(" ")[2]))):
        if np.isin(rows, meter.row).all():
            return meter.on(rows)
    return None
