"""From what a log says to the run that it describes, by evidence from the whole log."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import listed
from loss_doctor.formats import Formats
from loss_doctor.formats.vocabulary import MEASURES, Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.alignment import with_lines
from loss_doctor.identify.attempts import find_attempts
from loss_doctor.identify.bars import training_bar, with_doubt_about_steps
from loss_doctor.identify.cells import within_cells_that_train
from loss_doctor.identify.clock import find_clock, trailing_seconds
from loss_doctor.identify.counters import is_a_duration, is_a_length
from loss_doctor.identify.ending import with_ending
from loss_doctor.identify.epochs import counts_epochs, with_the_logs_own_epochs
from loss_doctor.identify.kind import find_kind
from loss_doctor.identify.launches import (
    facts_of_every_launch,
    with_true_launches,
    without_openings,
    without_routine_finishes,
)
from loss_doctor.identify.length import find_length
from loss_doctor.identify.losses import Losses, find_losses, is_held_out
from loss_doctor.identify.mixtures import why_not_one_curve
from loss_doctor.identify.notices import no_loss_notice, notices_about_loss
from loss_doctor.identify.other_series import find_other_series, traits_of
from loss_doctor.identify.placeholders import (
    is_rate_rounded_to_zero,
    may_be_unused_class_count,
    without_false_evaluations,
)
from loss_doctor.identify.preparation import prepare
from loss_doctor.identify.readings import all_lines_of, find_readings
from loss_doctor.identify.stages import find_stages
from loss_doctor.identify.streams import Stream, labelled_streams, logs_that_disagree
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.arrays import Ints
from loss_doctor.model.log import (
    BAR,
    BARE_BAR,
    RECORD_STEP,
    SIDE_BAR,
    UNREAD_LINE,
    Column,
    EventKind,
    Fact,
    Log,
    Quote,
    is_made_up,
    total_of,
)
from loss_doctor.model.run import Run, TroubleKind, TroubleSign, surviving
from loss_doctor.model.series import ROUND, UNNAMED, Role, Series, Trait

# A log that ends in this many like records of fractions is training, in a form that we cannot read.
_LIKE_RECORDS = 5
# These change before training starts too, so their readings do not show that a step was taken.
_SHOW_NO_STEP = (Role.LEARNING_RATE, Role.MEMORY, Role.GPU_USE, Role.OTHER)


@np.errstate(all="ignore")  # logs hold any number at all
def identify(log: Log, name: str, formats: Formats, chosen_loss: str | None = None) -> Run:
    """Returns the run that a log describes. `chosen_loss` is the name that the user gave with `--loss`."""
    hyperparameters = log.hyperparameters
    survey, losses = _survey_records_or_console(log, formats, chosen_loss)
    log = survey.log
    run = Run(
        name,
        log.format,
        log.origin,
        None,
        events=log.events,
        facts=log.facts,
        last_words=log.last_words,
        printed=log.printed,
    )
    if losses.main:
        lines, losses = all_lines_of(survey, losses)
        streams = labelled_streams(survey, lines)
        if separate_logs := logs_that_disagree(survey, lines, streams):
            return _as_separate_runs(separate_logs, name, formats, chosen_loss)
        run = _with_loss(survey, run, losses, lines, streams, chosen_loss)
    else:
        run = _without_loss(survey, run, losses)
    run = replace(run, kind=find_kind(survey, run.loss), length=find_length(survey, run))
    run = replace(run, events=with_true_launches(survey, run))
    # What belongs to other cells and launches goes first, so that the ends of what is left are this training's.
    for own_series in (within_cells_that_train, without_openings, without_false_evaluations):
        run = replace(run, others=own_series(survey, run))
    run = replace(run, facts=facts_of_every_launch(survey, run))
    if is_rate_rounded_to_zero(run):
        run = replace(run, facts={Fact.ROUNDED_RATE: "", **run.facts})
    if may_be_unused_class_count(run):
        run = replace(run, facts={fact: value for fact, value in run.facts.items() if fact is not Fact.CLASSES})
    if run.loss is None and run.leading:
        survey.notices.append(no_loss_notice(run.leading, losses))
        run = replace(run, mixture=why_not_one_curve(survey, run.leading))
    return replace(
        run,
        loss=run.loss and with_lines(run.loss, log.origin),
        others=tuple(with_lines(series, log.origin) for series in run.others),
        events=with_ending(survey, run, formats),
        hyperparameters=hyperparameters,
        choices=tuple(survey.choices),
        notices=(*log.notices, *survey.notices),
        candidates=tuple(losses.likeliest),
        latest_counts=_latest_counts(survey, run),
    )


def _latest_counts(survey: Survey, run: Run) -> tuple[float, ...]:
    """Returns numbers that change whenever the log gains a loss or an evaluation, or any counter moves."""
    counters = (*survey.columns(Sense.STEP), *survey.columns_named(BARE_BAR, SIDE_BAR))
    last_values = (counter.value.item(-1) for counter in counters)
    evaluations = (len(series) for series in run.with_role(Role.EVAL_LOSS))
    return (len(run.loss or ()), *evaluations, *(0 if math.isnan(last) else last for last in last_values))


def _as_separate_runs(logs: Mapping[str, Log], name: str, formats: Formats, chosen_loss: str | None) -> Run:
    """Returns the first log's run, with the others as siblings. It keeps `name`, so a followed run stays the same."""
    (first, first_log), *others = logs.items()
    run = identify(first_log, name, formats, chosen_loss)
    siblings = tuple(identify(log, masked(f"{name}: {label}"), formats, chosen_loss) for label, log in others)
    notice = f"This is {first}. Judged apart, since their losses differ: {listed(label for label, _ in others)}."
    return replace(run, siblings=siblings, notices=(*run.notices, notice))


def _survey_records_or_console(log: Log, formats: Formats, chosen_loss: str | None) -> tuple[Survey, Losses]:
    """Surveys the log's records, or what was printed beside them if that has a surer loss."""
    survey, losses = _surveyed(log, formats, chosen_loss)
    if log.console is not None and (losses.main is None or losses.guessed):
        console, console_losses = _surveyed(replace(log.console, notices=log.notices), formats, chosen_loss)
        if console_losses.main is not None and (losses.main is None or not console_losses.guessed):
            console.notices.append("No training loss was found in the records, so it was read from the console output.")
            return console, console_losses
    return survey, losses


def _surveyed(log: Log, formats: Formats, chosen_loss: str | None) -> tuple[Survey, Losses]:
    dialects = [formats.dialects[number] for number in log.dialects]
    names = {name: sense for dialect in dialects for name, sense in dialect.names.items()}
    survey = Survey(log, formats.vocabulary.with_names(names, "is this trainer's name for it"))
    prepare(survey, dialects)
    return survey, find_losses(survey, chosen_loss)


def _with_loss(
    survey: Survey, run: Run, losses: Losses, lines: Readings, streams: Sequence[Stream], chosen_loss: str | None
) -> Run:
    assert losses.main is not None
    readings, set_aside = find_readings(survey, losses.main, lines, streams)
    column = readings.column
    clock = find_clock(survey, column.row)
    has_fewer = len(column) + sum(len(other) for other, _ in set_aside) < len(lines)
    is_sifted = survey.log.printed and (has_fewer or _may_miss_lines(survey, losses, column.row))
    traits = {Trait.HELD_OUT: is_held_out(survey, losses), Trait.SIFTED: is_sifted}
    loss = Series(
        column.name,
        Role.LOSS,
        column.value,
        column.row,
        time=clock.value if clock else None,
        logged=readings.logged,
        traits=traits_of(survey, column.name) | {trait for trait, holds in traits.items() if holds},
    )
    unit = "epoch" if counts_epochs(readings) else "step"
    readings = with_the_logs_own_epochs(survey, readings) if unit == "epoch" else readings
    if attempts := find_attempts(survey, readings):
        loss = replace(loss, step=readings.position, epoch=attempts.epoch, progress=attempts.progress, unit=unit)
        loss = replace(loss, epoch_name=readings.epoch_name)
        numbers_epochs = readings.epoch is not None or (survey.columns(Sense.EPOCH) and not run.printed)
        has_epochs = numbers_epochs or Fact.TOTAL_EPOCHS in run.facts or Fact.RUNNING_MEAN in run.facts
        # Our count of epochs begins again at a restart, and the job's own may not.
        if not has_epochs or (attempts.epochs_are_counted and (len(attempts.restarts) or _miscounts(loss, readings))):
            loss = replace(loss, epoch_name=UNNAMED if len(attempts.restarts) else ROUND)
        run = replace(run, restarts=attempts.restarts, surviving=surviving(loss.axis, attempts.restarts))
        survey.log = replace(survey.log, events=without_routine_finishes(survey, loss))
        run = replace(run, events=survey.log.events)
    if Fact.EXACT_MEAN in run.facts and readings.logged is not None:
        run = replace(run, facts={fact: value for fact, value in run.facts.items() if fact is not Fact.RUNNING_MEAN})
    elif readings.step is not None and loss.epoch is not None and behaviour.is_running_mean(loss.value, readings.step):
        run = replace(run, facts={Fact.RUNNING_MEAN: "", **run.facts})
    epochs = survey.longest_column(Sense.EPOCH)
    step_column = epochs if loss.unit == "epoch" else readings.counter
    others = find_other_series(survey, losses, set_aside, loss, step_column)
    run = replace(
        run,
        loss=with_doubt_about_steps(loss, step_column),
        others=tuple(with_doubt_about_steps(series, step_column) for series in others),
        counter=_as_series(readings.counter),
        clock=clock,
        epochs=epochs,
        guessed=losses.guessed,
        mixture=why_not_one_curve(survey, loss),
        has_stepped=True,
        trailing_seconds=trailing_seconds(survey, loss.row),
    )
    survey.notices += notices_about_loss(survey, losses, loss, readings, chosen_loss)
    return replace(run, stages=find_stages(survey, run, attempts.new_models if attempts else run.restarts))


def _may_miss_lines(survey: Survey, losses: Losses, rows: Ints) -> bool:
    """Whether a few lines of another form, such as torn ones, show the loss's name too."""
    assert losses.main is not None
    namesakes = [scored.candidate.column for scored in losses.training if scored.candidate.label == losses.main.label]
    return any(len(lines) < (1 - MOSTLY) * len(rows) for lines in (*namesakes, *survey.columns_named(UNREAD_LINE)))


def _miscounts(loss: Series, readings: Readings) -> bool:
    """Whether our count of epochs ends at another number than the log's own, which may count from 0."""
    return loss.epoch is not None and readings.epoch is not None and abs(loss.epoch[-1] - readings.epoch[-1]) > 1


def _without_loss(survey: Survey, run: Run, losses: Losses) -> Run:
    steps = [step for step in survey.columns(Sense.STEP) if not is_a_duration(step) and _counts_training(survey, step)]
    steps = [step for step in steps if is_made_up(step.name) or not is_a_length(step, step.value, None)]
    named = max(steps, key=lambda step: (len(step), survey.vocabulary.weight(step.name, Sense.STEP)), default=None)
    counter = named
    if not named or not behaviour.varies(named.value):
        counter = training_bar(survey, None) or named
    others = find_other_series(survey, losses, [], None, named or survey.longest_column(Sense.EPOCH))
    # A notebook keeps only a bar's last draw, so any count above 0 shows that it moved.
    moved = counter is not None and bool(counter.value.max() > (0 if counter.name == BARE_BAR else counter.value.min()))
    moved |= any(_is_of_a_training(survey, bar) for bar in survey.columns_named(BAR))
    measured = any(len(series) > 1 and series.role not in _SHOW_NO_STEP for series in others)
    logs = filter(None, (survey.log, survey.log.console))
    has_stepped = moved or measured or any(_ends_in_records(Survey(log, survey.vocabulary)) for log in logs)
    broken = [series for series in others if series.role is Role.OTHER and behaviour.blows_up(series.value)]
    trouble_signs = (TroubleSign(TroubleKind.BROKEN_SERIES, 1, Quote(broken[0].name)),) if broken else ()
    return replace(
        run, others=others, counter=_as_series(counter), has_stepped=has_stepped, trouble_signs=trouble_signs
    )


def _counts_training(survey: Survey, counter: Column) -> bool:
    """Whether a counter is training's. Compilers and downloads print an "n/N" too, but no measurement beside it."""
    if not is_made_up(counter.name) or counter.name == RECORD_STEP:
        return True
    measures = survey.columns(*(sense for sense in MEASURES if sense is not Sense.TIME), Sense.EPOCH)
    return any(np.isfinite(column.on(counter.row)).any() for column in measures)


def _is_of_a_training(survey: Survey, bar: Column) -> bool:
    """Whether the log stops within a bar that shows several measurements, whatever it calls them."""
    total = survey.log.column(total_of(BAR))
    if not total or not 0 < bar.value[-1] < total.value[-1] or (survey.event_rows(EventKind.SETUP) > bar.row[-1]).any():
        return False
    shown = (column.on(bar.row[-1:])[0] for column in survey.log.columns if not is_made_up(column.name))
    return sum(value % 1 > 0 for value in shown) > 1


def _ends_in_records(survey: Survey) -> bool:
    long_enough = (column for column in survey.log.columns if len(column) >= _LIKE_RECORDS)
    fractions = (column for column in long_enough if not behaviour.is_whole(column.value))
    return any(survey.is_near_the_end(int(column.row[-_LIKE_RECORDS])) for column in fractions)


def _as_series(counter: Column | None) -> Series | None:
    return Series(counter.name, Role.STEP, counter.value, counter.row, counter.value) if counter else None
