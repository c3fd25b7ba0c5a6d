"""Where training ended, for trainers that do not say so as their last word."""

from __future__ import annotations

from loss_doctor.formats import Formats
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.survey import Survey
from loss_doctor.model.log import BAR, COUNTER, Column, Event, EventKind, Fact, Topic, total_of
from loss_doctor.model.run import Run

_CLOSING_FRAMES = 2  # rich draws its bar as it ends, and again as it lets go of the screen


def with_ending(survey: Survey, run: Run, formats: Formats) -> tuple[Event, ...]:
    if (loss := run.loss) is None:
        return run.events
    end = int(loss.row[-1]) + 1

    def precedes_its_bar(event: Event) -> bool:
        is_near = event.kind is EventKind.FINISH and 0 < len(loss) - loss.count_before(event.row) <= _CLOSING_FRAMES
        return is_near and Topic.BAR_STILL_OPEN in formats.topics_of(event.text)

    events = [event._replace(row=end) if precedes_its_bar(event) else event for event in run.events]
    if Fact.ENDS_UNANNOUNCED in run.facts and _closed_last_epoch(survey, end):
        place = sum(event.row < end for event in events)
        events.insert(place, Event(EventKind.FINISH, "The last epoch ended", end))
    return tuple(events)


def _closed_last_epoch(survey: Survey, end: int) -> bool:
    """Both the epochs and the batches are at their totals, and the last reading follows the last epoch's heading."""

    def is_at_total(counter: Column) -> bool:
        totals = survey.log.column(total_of(counter.name))
        return totals is not None and bool(counter.value[-1] == totals.value[-1] and counter.row[-1] < end)

    batches = (counter.select(counter.row < end) for counter in filter(None, map(survey.log.column, (BAR, COUNTER))))
    latest = max(filter(None, batches), key=lambda counter: counter.row[-1], default=None)
    return any(map(is_at_total, survey.columns(Sense.EPOCH))) and latest is not None and is_at_total(latest)
