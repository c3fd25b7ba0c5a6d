"""Makes one event of the many lines of a stack trace, and marks a trace that the log says was handled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from loss_doctor.model.log import Event, EventKind, Quote, Topic

_LINES_AFTER_AN_ANNOUNCEMENT = 4  # such as "Exception ignored in", within which its traceback begins
_LINES_AFTER_A_WARNING = 2  # one more line may name the error, before the first frame
_LONGEST_TRACEBACK = 500  # lines, with those of other ranks in between
_TOPICS_OF_FRAMES = {
    EventKind.TRAINING_FRAME: Topic.IN_TRAINING,
    EventKind.EVALUATION_FRAME: Topic.IN_EVALUATION,
    EventKind.TOP_FRAME: Topic.UNCAUGHT,
}
_CLOSE_A_TRACEBACK = (EventKind.EXCEPTION, EventKind.INTERRUPT, EventKind.LAUNCHER)


@dataclass
class _Traceback:
    opening: Event
    index: int  # among the parsed events
    handled_by: Event | None  # the line that says that it does not end the job
    topics: frozenset[Topic]  # that its frames, and the line before it, show

    def as_event(self, error: Event) -> Event:
        """Returns the event for the whole traceback, given the last line that is known of it."""
        opening = Quote(self.opening.text, self.opening.line)
        event = error._replace(row=self.opening.row, opening=opening, topics=error.topics | self.topics)
        if self.handled_by is None or error.kind is EventKind.INTERRUPT:
            return event
        if Topic.ECHO in self.handled_by.topics:  # it arose in reporting another error, so the job did end
            return event._replace(topics=event.topics | {Topic.ECHO})
        return event._replace(kind=EventKind.HANDLED, topics=event.topics | self.handled_by.topics)


def with_traces_parsed(events: Sequence[Event]) -> tuple[Event, ...]:
    """A Python traceback becomes the error that it ends in, and any other trace its first frame."""
    return tuple(_with_other_traces(_with_tracebacks(events)))


def _with_tracebacks(events: Sequence[Event]) -> list[Event]:
    parsed: list[Event] = []
    # Threads and ranks print through one another, so several of each may be waiting.
    announcements: list[Event] = []
    unfinished: list[_Traceback] = []
    latest: _Traceback | None = None
    is_chained = False
    for event in events:
        announcements = [
            earlier for earlier in announcements if _is_within(_LINES_AFTER_AN_ANNOUNCEMENT, earlier, event)
        ]
        if unfinished and not _is_within(_LONGEST_TRACEBACK, unfinished[-1].opening, event):
            unfinished.clear()
        if event.kind is EventKind.HANDLED:
            announcements.append(event)
        elif event.kind is EventKind.CHAINED:
            is_chained = True
            if latest and latest.handled_by:
                announcements.append(latest.handled_by._replace(line=event.line))
        elif event.kind is EventKind.TRACEBACK:
            if announcements:
                handled_by: Event | None = announcements.pop(0)
            else:
                handled_by = event if Topic.WARNING in event.topics else None
            latest = _Traceback(event, len(parsed), handled_by, frozenset({Topic.CHAINED} if is_chained else ()))
            is_chained = False
            unfinished.append(latest)
            parsed.append(latest.as_event(event))
        elif event.kind is EventKind.CLEANUP:
            if unfinished:
                traceback = unfinished[-1]
                traceback.handled_by = traceback.handled_by or event
                parsed[traceback.index] = traceback.as_event(traceback.opening)
        elif event.kind in _TOPICS_OF_FRAMES:
            if unfinished:
                traceback = unfinished[-1]
                traceback.topics |= {_TOPICS_OF_FRAMES[event.kind]}
                parsed[traceback.index] = traceback.as_event(traceback.opening)  # in case the log is cut off here
        elif event.kind is EventKind.ERROR and unfinished and _is_within(1, unfinished[-1].opening, event):
            traceback = unfinished.pop()  # a notebook's, of an exception that is just called Error
            parsed[traceback.index] = traceback.as_event(event._replace(kind=EventKind.EXCEPTION))
        elif event.kind in _CLOSE_A_TRACEBACK and unfinished:
            traceback = unfinished.pop()
            parsed[traceback.index] = traceback.as_event(event)
        else:
            parsed.append(event)
    return parsed


def _with_other_traces(events: Sequence[Event]) -> list[Event]:
    """Keeps the first frame of each trace that is not Python's, marked as handled if it is part of a warning."""
    parsed: list[Event] = []
    for index, event in enumerate(events):
        before = events[max(0, index - _LINES_AFTER_A_WARNING) : index]
        if event.kind is not EventKind.STACK_FRAME:
            parsed.append(event)
        elif before and before[-1].kind is EventKind.STACK_FRAME and before[-1].row == event.row:
            continue
        elif _is_part_of_a_warning(event, before):
            if before[-1].kind is EventKind.EXCEPTION:
                parsed.pop()
            parsed.append(event._replace(kind=EventKind.HANDLED))
        else:
            parsed.append(event)
    return [event for event in parsed if event.kind is not EventKind.WARNING]


def _is_part_of_a_warning(frame: Event, before: Sequence[Event]) -> bool:
    kinds = [event.kind for event in before if _is_within(_LINES_AFTER_A_WARNING, event, frame)]
    return kinds[-1:] == [EventKind.WARNING] or kinds == [EventKind.WARNING, EventKind.EXCEPTION]


def _is_within(lines: int, earlier: Event, later: Event) -> bool:
    return (later.line or 0) - (earlier.line or 0) <= lines
