"""Where training ended, for trainers that do not say so as their last word."""

from __future__ import annotations

from loss_doctor.formats import Formats
from loss_doctor.model.log import Event, EventKind, Fact, Topic
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role

_LEAST_PATIENCE = 2  # epochs since the best, after which people let a fit stop
_CLOSING_FRAMES = 2  # rich draws its bar as it ends, and again as it lets go of the screen


def with_ending(run: Run, formats: Formats) -> tuple[Event, ...]:
    """Returns the run's events, with a FINISH moved or added after the last reading where training ended there."""
    if (loss := run.loss) is None:
        return run.events
    end = int(loss.row[-1]) + 1

    def precedes_its_bar(event: Event) -> bool:
        is_near = event.kind is EventKind.FINISH and 0 < len(loss) - loss.count_before(event.row) <= _CLOSING_FRAMES
        return is_near and Topic.BAR_STILL_OPEN in formats.topics_of(event.text)

    events = [event._replace(row=end) if precedes_its_bar(event) else event for event in run.events]
    if Fact.ENDS_UNANNOUNCED in run.facts and (run.reached_last_step or _stopped_itself(run, end)):
        index = sum(event.row < end for event in events)
        events.insert(index, Event(EventKind.FINISH, "The last epoch ended", end))
    return tuple(events)


def _stopped_itself(run: Run, end: int) -> bool:
    """Whether a cell ends in a whole epoch, and another follows with no error between. Early stopping says nothing."""
    evaluation = run.first(Role.EVAL_LOSS)
    if evaluation is None or run.epochs is None or evaluation.row[-1] < max(end - 1, run.epochs.row[-1]):
        return False
    later = (event.kind for event in run.after_last_reading() if event.kind is not EventKind.CHECKPOINT)
    return next(later, None) is EventKind.CELL and bool(evaluation.value.argmin() < len(evaluation) - _LEAST_PATIENCE)
