"""Where training ended, for trainers that do not say so as their last word."""

from __future__ import annotations

from loss_doctor.formats import Formats
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.survey import Survey
from loss_doctor.model.log import Event, EventKind, Fact, Topic
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role

_LEAST_PATIENCE = 2  # epochs since the best, after which people let a fit stop
_CLOSING_FRAMES = 2  # rich draws its bar as it ends, and again as it lets go of the screen


def with_ending(survey: Survey, run: Run, formats: Formats) -> tuple[Event, ...]:
    """Returns the run's events, with a FINISH moved or added after the last reading where training ended there."""
    if (loss := run.loss) is None:
        return run.events
    end = int(loss.row[-1]) + 1

    def precedes_its_bar(event: Event) -> bool:
        is_near = event.kind is EventKind.FINISH and 0 < len(loss) - loss.count_before(event.row) <= _CLOSING_FRAMES
        return is_near and Topic.BAR_STILL_OPEN in formats.topics_of(event.text)

    events = [event._replace(row=end) if precedes_its_bar(event) else event for event in run.events]
    ends_unannounced = Fact.ENDS_UNANNOUNCED in run.facts and (run.reached_last_step or _another_cell_follows(run, end))
    if ends_unannounced or _stopped_early_for_a_test(survey, run, end):
        index = sum(event.row < end for event in events)
        events.insert(index, Event(EventKind.FINISH, "The last epoch ended", end))
    return tuple(events)


def _another_cell_follows(run: Run, end: int) -> bool:
    """Whether a cell stopped early, and another follows with no error between."""
    later = (event.kind for event in run.after_last_reading() if event.kind is not EventKind.CHECKPOINT)
    return next(later, None) is EventKind.CELL and _may_have_stopped_early(run, end)


def _stopped_early_for_a_test(survey: Survey, run: Run, end: int) -> bool:
    """Whether an unfinished count is followed by the log's first result on another set, and by no other event."""
    is_quiet = all(event.kind is EventKind.CHECKPOINT for event in run.after_last_reading())
    if run.length is None or run.reached_last_step or not is_quiet or not _may_have_stopped_early(run, end):
        return False
    measured = survey.columns(Sense.LOSS, Sense.ACCURACY, Sense.SCORE)
    rows = [column.row for column in measured if survey.vocabulary.is_evaluation(column.name)]
    rows += [series.row for series in run.with_role(Role.EVAL_LOSS)]
    return any(results[0] >= end for results in rows)


def _may_have_stopped_early(run: Run, end: int) -> bool:
    """Whether the last epoch is whole, and the best lies some way back. Early stopping often says nothing."""
    evaluation = run.first(Role.EVAL_LOSS)
    if evaluation is None or run.epochs is None or evaluation.row[-1] < max(end - 1, run.epochs.row[-1]):
        return False
    return bool(evaluation.value.argmin() < len(evaluation) - _LEAST_PATIENCE)
