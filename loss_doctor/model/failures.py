"""The errors of a job, grouped by the moment at which each struck."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import BARE_BAR, NEW_STARTS, TROUBLE, Event, EventKind, Topic
from loss_doctor.model.run import Run
from loss_doctor.model.stops import outside_stops

_NEARBY_LINES = 5  # lines closer than this are taken for parts of one error report
_WORDS_OF_AN_ERROR = 5  # room for a logger's prefix, the exception's name and the start of its message
_WORD = re.compile(r"[^\W\d_]{2,}")
_SURE_SIGNS = (EventKind.STACK_FRAME, EventKind.FATAL, EventKind.LAUNCHER)
_KINDS_WITH_A_REASON = (EventKind.EXCEPTION, EventKind.FATAL, EventKind.INTERRUPT, EventKind.ERROR)


class Failure(NamedTuple):
    """An error, with all that other ranks, the launcher and the scheduler said of it."""

    events: tuple[Event, ...]
    steps_after: int  # how many steps the log still shows after the error

    @property
    def culprit(self) -> Event:
        """The first line that says why the job failed, or else one with its exit status, or else the last."""
        with_reason = [event for event in self.events if event.kind in _KINDS_WITH_A_REASON]
        if with_reason:
            return min(with_reason, key=lambda event: (Topic.ECHO in event.topics, event.kind is EventKind.ERROR))
        return next((event for event in self.events if Topic.EXIT_STATUS in event.topics), self.events[-1])

    @property
    def sequel(self) -> Event | None:
        """The last of the errors that were raised in handling the culprit. It is the one that nothing caught."""
        return self._chain[-1] if self._chain and self._chain[-1].kind is EventKind.EXCEPTION else None

    @property
    def was_still_being_handled(self) -> bool:
        """Whether Ctrl-C came while the culprit was being handled. The job might have got over that."""
        return bool(self._chain) and self._chain[-1].kind is EventKind.INTERRUPT

    @property
    def _chain(self) -> list[Event]:
        later = self.events[self.events.index(self.culprit) + 1 :]
        return list(takewhile(lambda event: Topic.CHAINED in event.topics, later))

    @property
    def has_own_cause(self) -> bool:
        """Whether the failure names a cause. If not, it may be the last of what an earlier error set off."""
        return self.culprit.kind in _KINDS_WITH_A_REASON and Topic.ECHO not in self.culprit.topics

    @property
    def is_fatal(self) -> bool:
        """Whether the log says in so many words that a process ended. A program can outlive an exception."""
        return self.culprit.kind is EventKind.FATAL or self.includes(EventKind.LAUNCHER)

    @property
    def may_have_been_caught(self) -> bool:
        """Whether the traceback stops short of the top level. What printed it may then have gone on, or quit."""
        is_traced = self.culprit.kind is EventKind.EXCEPTION and self.culprit.opening is not None
        return is_traced and not self.says(Topic.UNCAUGHT)

    def says(self, *topics: Topic) -> bool:
        return any(not event.topics.isdisjoint(topics) for event in self.events)

    def includes(self, *kinds: EventKind) -> bool:
        return any(event.kind in kinds for event in self.events)


def failures_in(run: Run) -> list[Failure]:
    """Returns the run's failures in order. A step, or a new start of the job, comes between one and the next."""
    if not run.events_of(*TROUBLE, EventKind.HANDLED):
        return []
    rows, steps_left = _steps_left(run)
    sure_signs = run.events_of(*_SURE_SIGNS)
    groups: list[tuple[list[Event], int]] = []
    has_started_again = False
    for event in outside_stops(run):
        has_started_again |= event.kind in NEW_STARTS
        steps_after = int(steps_left[np.searchsorted(rows, rows.dtype.type(event.row))])
        joins_last_group = bool(groups) and groups[-1][1] == steps_after and not has_started_again
        if not _is_an_error(run, event, joins_last_group, sure_signs):
            continue
        if not joins_last_group:
            groups.append(([], steps_after))
        groups[-1][0].append(event)
        has_started_again = False
    return [Failure(tuple(events), steps_after) for events, steps_after in groups]


def wording_of(error: Event) -> list[str]:
    """The first words of an error, which its repeats share. Its numbers and later words differ by rank or sample."""
    return _WORD.findall(error.text)[:_WORDS_OF_AN_ERROR]


def is_of_a_later_launch(run: Run, failure: Failure) -> bool:
    """Whether a failure comes after readings, and yet is of a launch that logged none. Launches often share a file."""
    series = run.leading or run.counter
    first = failure.events[0]
    count = series.count_before(first.row) if series and run.has_stepped else 0
    if series is None or not count:
        return False
    before = run.events_before(first)
    if any(event.kind is EventKind.LAUNCH and event.row > series.row[count - 1] for event in before):
        return True
    # An import can fail late, but not one that also stopped a launch before any training.
    culprit = failure.culprit
    has_stopped_a_start = any(event.row <= series.row[0] and event.text == culprit.text for event in before)
    return Topic.START_UP in culprit.topics or (Topic.MISSING_MODULE in culprit.topics and has_stopped_a_start)


def is_set_up_as_at_first(run: Run, events: Sequence[Event]) -> bool:
    """Whether, among these events, set-up that only ever came before a training comes again after the last reading."""
    if (loss := run.loss) is None:
        return False
    places: dict[tuple[str, ...], set[int]] = {}
    for event in events:
        if event.kind is EventKind.SETUP:
            places.setdefault(tuple(wording_of(event)), set()).add(loss.count_before(event.row))
    starts = {0, *run.restarts.tolist(), *(stage.start for stage in run.stages)}
    return any(counts - starts == {len(loss)} and len(counts) > 1 for counts in places.values())


def _is_an_error(run: Run, event: Event, follows_an_error: bool, sure_signs: Sequence[Event]) -> bool:
    """Whether an event is part of a failure. Programs also say "error", or name an exception, and go on."""
    words = run.last_words
    lines_left = None if words is None or words.line is None or event.line is None else words.line - event.line
    if event.kind is EventKind.HANDLED:  # `run` may add one line, with the job's ending
        return Topic.THREAD in event.topics and lines_left is not None and lines_left <= 1
    if event.kind is EventKind.TRACEBACK and _is_followed_in_its_cell(run, event):  # so it was only printed
        return False
    if event.kind is EventKind.ERROR:
        return (words is not None and words.text == event.text) or any(_is_near(event, sign) for sign in sure_signs)
    if event.kind is EventKind.EXCEPTION and event.opening is None:
        is_closing = lines_left is not None and lines_left < _NEARBY_LINES
        return (
            follows_an_error
            or is_closing
            or Topic.GPU_MEMORY in event.topics
            or any(_is_near(event, sign) for sign in sure_signs)
        )
    return event.kind in TROUBLE


def _is_followed_in_its_cell(run: Run, event: Event) -> bool:
    """Whether the cell of a notebook that holds an event goes on to another reading."""
    if run.loss is None or not run.events_of(EventKind.CELL) or event.row > run.loss.row[-1]:
        return False
    return not run.is_of_another_cell(event, int(run.loss.row[run.loss.count_before(event.row)]))


def _is_near(event: Event, other: Event) -> bool:
    return event.row == other.row if event.line is None else abs((other.line or 0) - event.line) < _NEARBY_LINES


def _steps_left(run: Run) -> tuple[Ints, Floats]:
    """Returns the rows that show a step, and how many steps are shown from each on, with a final 0 for the end."""
    # Where steps come from a bar, the bar shows progress: buffered readings can land long after a crash.
    if run.counter is not None and (run.loss is None or run.counter.name == BARE_BAR):
        rows, counts = run.counter.row, np.nan_to_num(run.counter.value)
        moves = np.diff(counts, prepend=0)
        steps = np.where(moves < 0, counts, moves) if run.counter.name == BARE_BAR else moves != 0
    else:
        rows = run.leading.row if run.leading else np.zeros(0, np.int64)
        steps = np.ones(len(rows))
    return rows, np.append(np.cumsum(steps[::-1], dtype=np.float64)[::-1], 0)
