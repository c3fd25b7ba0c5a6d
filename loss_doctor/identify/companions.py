"""The series beside the main loss, each with its role and placed on the loss's steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from loss_doctor.formats.vocabulary import COUNTERS, FULL_WEIGHT, Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.candidates import by_split
from loss_doctor.identify.kind import trains_a_policy
from loss_doctor.identify.losses import Losses, is_whole_loss
from loss_doctor.identify.repeats import same_as_previous
from loss_doctor.identify.survey import Survey
from loss_doctor.identify.units import in_one_unit, limits_of
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import BAR, BARE_BAR, RECORD_STEP, Column, Fact, is_made_up
from loss_doctor.model.run import Role, Series, Trait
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
_EPOCH_DIGIT = 0.01  # older versions of Trainer round it to this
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


def companions(
    survey: Survey,
    losses: Losses,
    set_aside: Sequence[tuple[Column, Role]],
    loss: Series | None,
    step_column: Column | None,
) -> tuple[Series, ...]:
    """Within each role, the most telling first."""
    found = [(one.candidate.column, Role.LOSS) for one in losses.training]
    found += [(one.candidate.column, Role.EVAL_LOSS) for one in losses.evaluation]
    found = [pair for pair in found if not survey.vocabulary.means(pair[0].name, Sense.PEAK)]
    taken = {one.candidate.label for one in (*losses.training, *losses.evaluation)}
    taken |= {losses.main.label} if losses.main else set()
    if trains_a_policy(survey):
        signals = {column.name for column, role in found if role is Role.LOSS and _is_signal(survey, column)}
        found, taken = [pair for pair in found if pair[0].name not in signals], taken - signals
    others = (*found, *set_aside, *_by_name(survey, taken, loss))
    placed = (_placed(survey, column, role, loss, step_column) for column, role in others)
    return tuple(series for series in placed if series is not None)


def _is_signal(survey: Survey, term: Column) -> bool:
    """A policy's `kl_loss` is its KL. One that is not finite stays a term of the loss, which it breaks."""
    return survey.vocabulary.means(term.name, Sense.KL, Sense.ENTROPY) and bool(np.isfinite(term.value).all())


def _role_of(survey: Survey, column: Column) -> Role:
    role = next((role for sense, role in _ROLES.items() if survey.vocabulary.means(column.name, sense)), Role.OTHER)
    # Some loggers write the step of each value under a name like its own.
    return Role.OTHER if role in _NEVER_COUNT and behaviour.counts(column.value) else role


def _by_name(survey: Survey, taken: set[str], loss: Series | None) -> Iterator[tuple[Column, Role]]:
    vocabulary = survey.vocabulary
    roles = {column.name: _role_of(survey, column) for column in survey.log.columns}

    def merit(column: Column) -> tuple[float, int]:
        sense = _SENSES.get(roles[column.name])
        return vocabulary.weight(column.name, sense) if sense else 0, len(column)

    measured = [column for column in survey.log.columns if roles[column.name] in _WITH_UNITS]
    columns = [column for column in survey.log.columns if roles[column.name] not in _WITH_UNITS]
    measured = in_one_unit(measured, vocabulary)
    yield from ((limit, Role.OTHER) for limit in limits_of(measured, survey.log))
    for column in sorted((*columns, *measured), key=merit, reverse=True):
        name, role = column.name, roles[column.name]
        if role is Role.PEAK and not (loss and name.startswith(loss.name + "_")):
            continue
        is_label = is_made_up(name) or vocabulary.means(name, Sense.TIME, *COUNTERS)
        # Console text is full of numbers that are printed once.
        is_stray = survey.log.printed and len(column) < 2
        if (
            len(column)
            and (role is Role.PEAK or name not in taken)
            and not (role is Role.OTHER and (is_label or is_stray))
        ):
            yield from ((part, role) for part in (by_split(survey, column) if role in _METRICS else [column]))


def _placed(
    survey: Survey, column: Column, role: Role, loss: Series | None, step_column: Column | None
) -> Series | None:
    """Labelled with its own step where it has one, and else with that of the loss before it."""
    traits = traits_of(survey, column.name) if role in (Role.LOSS, Role.EVAL_LOSS) else frozenset()
    traits |= {trait for sense, trait in _TRAITS_OF_ANY.items() if survey.vocabulary.means(column.name, sense)}
    if role is Role.KL and survey.vocabulary.weight(column.name, Sense.KL) < FULL_WEIGHT:
        traits |= {Trait.STAND_IN}
    if loss is None:
        series = Series(column.name, role, column.value, column.row, value_unit=column.unit, traits=traits)
        return _counted_by(survey, series, step_column) if step_column else series
    if survey.log.printed and role not in _NEVER_SETTINGS:
        column = _without_settings(survey, column, role, loss)
    if survey.log.printed and (
        role is Role.EVAL_LOSS or (role in _METRICS and Trait.HELD_OUT in traits and len(column))
    ):
        column = _one_for_each_evaluation(survey, column, loss)
    if not len(column):
        return None
    series = Series(column.name, role, column.value, column.row, unit=loss.unit, value_unit=column.unit, traits=traits)
    series = replace(series, epoch_name=loss.epoch_name)
    if np.array_equal(column.row, loss.row):
        return replace(series, step=loss.step, epoch=loss.epoch, progress=loss.progress)
    before = loss.latest_at(column.row)
    if loss.step is None or loss.progress is None:
        return replace(series, number=before)
    if loss.epoch is not None:
        return replace(series, step=loss.step[before], epoch=loss.epoch[before], progress=loss.progress[before])
    step = _own_steps(survey, column, step_column, loss.step, before)
    if Trait.HELD_OUT in traits and step_column is not None and step_column.name == BARE_BAR:
        step = _by_fractional_epochs(survey, column, loss, before)
    if step_column is None or step_column.name != RECORD_STEP:
        return replace(series, step=step, progress=step)
    # Each scalar has a row of its own here. One written just ahead of its step's loss belongs with that loss.
    after = np.minimum(before + 1, len(loss) - 1)
    ahead = (step == loss.step[after]) & (step != loss.step[before])
    row = np.maximum.accumulate(np.where(ahead, loss.row[after], column.row))
    # Tags may count in different units: steps for training, epochs for validation.
    same_unit = step.max() > 0.5 * loss.step[before].max()
    return replace(series, row=row, step=step, progress=step if same_unit else loss.progress[before])


def _counted_by(survey: Survey, series: Series, counter: Column) -> Series:
    """For a log with no loss, where nothing has worked out what a fall of the counter means."""
    own, unit = counter.on(series.row), "epoch" if survey.vocabulary.means(counter.name, Sense.EPOCH) else "step"
    only_rises = np.isfinite(own).all() and (np.diff(own) > 0).all()
    return replace(series, step=own, unit=unit, progress=own if only_rises else None)


def _own_steps(survey: Survey, column: Column, step_column: Column | None, loss_step: Floats, before: Ints) -> Floats:
    steps = loss_step[before]
    if step_column is None or step_column.name == BARE_BAR:
        return steps
    sense = Sense.EPOCH if survey.vocabulary.means(step_column.name, Sense.EPOCH) else Sense.STEP
    own = step_column.on(column.row)
    # Evaluation lines may call the same counter by another name: "step" beside "iter".
    for other in survey.columns(sense) if np.isnan(own).any() else ():
        theirs = other.on(column.row)
        fits = (theirs >= steps) & (theirs <= loss_step[np.minimum(before + 1, len(loss_step) - 1)])
        own = np.where(np.isnan(own) & fits, theirs, own)
    return np.where(np.isnan(own), steps, own)


def _by_fractional_epochs(survey: Survey, evaluation: Column, loss: Series, before: Ints) -> Floats:
    """Trainer's evaluations name no step, and may fall between two readings. Their epoch says where."""
    assert loss.step is not None
    earliest, epochs = loss.step[before], max(survey.columns(Sense.EPOCH), key=len, default=None)
    if epochs is None or not (last := float(epochs.on(loss.row[-1:])[0])) > 0 or behaviour.is_whole(epochs.value):
        return earliest
    own, latest = epochs.on(evaluation.row), np.append(loss.step[1:], np.inf)[before]
    estimates = np.where(own == epochs.on(loss.row[before]), earliest, own * loss.step[-1] / last)
    # An epoch has few digits. Evaluations come at a fixed interval, which gives the rest.
    counts = np.arange(1, len(own) + 1)
    regular = counts * np.round(estimates[-2:][0] / counts[-2:][0])
    is_regular = np.abs(regular - estimates) <= _EPOCH_DIGIT * loss.step[-1] / last
    steps = np.where(is_regular, regular, estimates.round())
    return np.where((steps >= earliest) & (steps < latest), steps, earliest)


def _without_settings(survey: Survey, column: Column, role: Role, loss: Series) -> Column:
    """`lr=0.1` before training starts is a setting, not a reading."""
    if column.row[0] >= loss.row[0]:
        return column
    keep = column.row >= loss.row[0]
    for skipped in survey.columns(Sense.SKIPPED) if role is Role.LOSS_SCALE else ():
        keep |= np.isfinite(skipped.on(column.row))
    return column.select(keep)


def _one_for_each_evaluation(survey: Survey, column: Column, loss: Series) -> Column:
    """An evaluation shows batch by batch, as a running mean, or stays on the training bar long after."""
    after = np.searchsorted(loss.row, column.row, side="right")
    lasts = np.flatnonzero(np.append(after[1:] != after[:-1], True))
    sizes = np.diff(lasts, prepend=-1)
    bar = survey.log.column(BAR)
    on_a_bar = bar is not None and np.isfinite(bar.on(column.row[-1:])[0])
    # Two or three in a row are other sets, or a batch and its summary.
    is_batches = median(sizes.astype(np.float64)) > 3 and not on_a_bar and Fact.RUNNING_MEAN not in survey.log.facts
    values = np.add.reduceat(column.value, lasts - sizes + 1) / sizes if is_batches else column.value[lasts]
    column = replace(column, row=column.row[lasts], value=values)
    lingers = same_as_previous(column.value, len(column)) & np.isfinite(column.value)
    return column.select(~lingers) if on_a_bar and lingers.mean() > 0.5 else column
