"""Where training ended, for trainers that do not say so as their last word."""

from __future__ import annotations

from loss_doctor.formats import Formats
from loss_doctor.model.log import Event, EventKind, Fact, Topic
from loss_doctor.model.run import Run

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
    if Fact.ENDS_UNANNOUNCED in run.facts and run.reached_last_step:
        index = sum(event.row < end for event in events)
        events.insert(index, Event(EventKind.FINISH, "The last epoch ended", end))
    return tuple(events)
