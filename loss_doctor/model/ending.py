"""How a job ended: the facts that bear on it, and the one table that says what they add up to."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import Enum, StrEnum, auto
from typing import NamedTuple

import numpy as np

from loss_doctor.model.failures import Failure, failures_in, wording_of
from loss_doctor.model.log import BARE_BAR, DEAD_KERNEL, NEW_STARTS, Event, EventKind, Fact, Topic
from loss_doctor.model.run import Run

STRAY_READINGS = 2  # how many readings other ranks, or a buffer, may still print after an error
_STEPS_OF_A_TRIAL = 2  # a cell that tries the model on a batch or two has not trained it
_HABIT = 2  # earlier errors that the job outlived; one may be another rank's or another launch's
_LINES_THAT_GO_ON = 10  # after an error; its own message and a launcher's last words take fewer
_SCHEDULER_TOPICS = (Topic.CANCELLED, Topic.TIME_LIMIT)
_SIGNS_OF_GOING_ON = (EventKind.RESUME, EventKind.RELAUNCH, EventKind.SETUP, EventKind.FINISH)


class Progress(StrEnum):
    NOTHING = "no sign of a job"
    LOADING = "a job that loads something, and may not be a trainer"
    SET_UP = "a trainer that was set up, and no step"
    UNDER_WAY = "steps, of a length that is not stated"
    SHORT = "short of its stated length"
    COMPLETE = "at its stated length"


class Error(StrEnum):
    """The form of the last attempt's error."""

    NONE = "none"
    INTERRUPT = "Ctrl-C"
    REMARK = "a last line that a job can outlive"  # "ERROR: ...", or a thread's traceback
    DEBUGGER = "leaving the debugger"  # by hand, or at a forgotten breakpoint
    EXCEPTION = "an exception or a stack trace"
    DEATH = "word of a death"  # from the shell, the launcher, the scheduler or the GPU


class Closing(StrEnum):
    """What the log says of its end, after the last reading."""

    NONE = "none"
    BEFORE_THE_ERROR = "training finished before the error"
    IN_AN_EARLIER_CELL = "the error is in a cell after the one that trained"
    WORDS = "closing words"
    EXIT_ZERO = "exit status 0"
    BY_OTHERS = "a tracker closed the run, or lossdoctor stopped it"


class JobOutcome(Enum):
    FINISHED = auto()
    INTERRUPTED = auto()
    DIED = auto()
    DIED_AFTER_FINISHING = auto()
    LATER_CELL_FAILED = auto()
    NEVER_STARTED = auto()
    STOPPED_SHORT = auto()
    UNKNOWN = auto()


class _OutcomeRow(NamedTuple):
    """An outcome, and the facts that it applies to. A fact that is not given may have any value."""

    outcome: JobOutcome
    error: Collection[Error] = tuple(Error)
    progress: Collection[Progress] = tuple(Progress)
    closing: Collection[Closing] = tuple(Closing)


_SURE_ERRORS = (Error.EXCEPTION, Error.DEATH, Error.DEBUGGER)
_UNFINISHED = (Progress.LOADING, Progress.SET_UP, Progress.SHORT)
_SAYS_FINISHED = (Closing.WORDS, Closing.EXIT_ZERO, Closing.BEFORE_THE_ERROR)
# The first row that fits decides.
_OUTCOMES = (
    _OutcomeRow(JobOutcome.INTERRUPTED, [Error.INTERRUPT]),
    _OutcomeRow(JobOutcome.INTERRUPTED, [Error.DEBUGGER], [Progress.UNDER_WAY, Progress.COMPLETE]),
    _OutcomeRow(JobOutcome.LATER_CELL_FAILED, [Error.EXCEPTION], closing=[Closing.IN_AN_EARLIER_CELL]),
    # The program outlived the exception. Closing words alone do not show that: scripts print them whatever happened.
    _OutcomeRow(JobOutcome.FINISHED, [Error.EXCEPTION], [Progress.COMPLETE], [Closing.WORDS, Closing.EXIT_ZERO]),
    _OutcomeRow(JobOutcome.FINISHED, [Error.EXCEPTION], [Progress.UNDER_WAY], [Closing.EXIT_ZERO]),
    _OutcomeRow(JobOutcome.DIED_AFTER_FINISHING, _SURE_ERRORS, closing=[Closing.BEFORE_THE_ERROR]),
    _OutcomeRow(JobOutcome.DIED, _SURE_ERRORS),
    _OutcomeRow(JobOutcome.FINISHED, closing=_SAYS_FINISHED),
    _OutcomeRow(JobOutcome.DIED, [Error.REMARK], _UNFINISHED),
    _OutcomeRow(JobOutcome.FINISHED, progress=[Progress.COMPLETE]),
    _OutcomeRow(JobOutcome.UNKNOWN, closing=[Closing.BY_OTHERS]),
    _OutcomeRow(JobOutcome.NEVER_STARTED, progress=[Progress.SET_UP]),
    _OutcomeRow(JobOutcome.STOPPED_SHORT, progress=[Progress.SHORT]),
    _OutcomeRow(JobOutcome.UNKNOWN),
)


class Ending(NamedTuple):
    progress: Progress
    error: Error
    closing: Closing
    failure: Failure | None  # the one that ended the last attempt
    earlier: tuple[Failure, ...]  # failures after which the job went on, or was started again

    @property
    def outcome(self) -> JobOutcome:
        return next(
            row.outcome
            for row in _OUTCOMES
            if self.error in row.error and self.progress in row.progress and self.closing in row.closing
        )


def ending_of(run: Run, stray_readings: float = STRAY_READINGS) -> Ending:
    progress = _progress(run)
    failures = failures_in(run)
    first_final = len(failures) - _count_final_failures(run, failures, progress, 0 if run.live else stray_readings)
    earlier, final = failures[:first_final], failures[first_final:]
    failure = Failure(tuple(event for part in final for event in part.events), final[-1].steps_after) if final else None
    return Ending(progress, _error_form(failure), _closing(run, failure), failure, tuple(earlier))


def is_cured(run: Run, row: int) -> bool:
    """Whether training, once started again, got past the step that it had reached at this row, or ran to its end."""
    loss = run.loss
    if loss is None or run.live or run.finished or _progress(run) is Progress.COMPLETE:
        return True
    later_restarts = run.restarts[loss.row[run.restarts] >= row]
    if not len(later_restarts):
        return True
    restart = later_restarts[0]
    index_at_row = max(0, loss.count_before(row + 1) - 1)
    return bool(np.max(loss.axis[restart:]) >= loss.axis[min(index_at_row, restart - 1)])


def _progress(run: Run) -> Progress:
    if not run.has_stepped:
        if (run.counter is not None and run.counter.name == BARE_BAR) or Fact.TRAINER in run.facts:
            return Progress.SET_UP
        return Progress.LOADING if run.events_of(EventKind.SETUP) or _left_a_remark(run) else Progress.NOTHING
    if run.length is None:
        return Progress.UNDER_WAY
    if run.length.is_reached:
        return Progress.COMPLETE
    return Progress.SHORT if run.length.furthest < run.length.total else Progress.UNDER_WAY


def _left_a_remark(run: Run) -> bool:
    """Whether the log has a line that only a running program leaves: a shell script's error or a thread's traceback."""
    return any(event.topics & {Topic.SCRIPT, Topic.THREAD} for event in run.events)


def _count_final_failures(run: Run, failures: Sequence[Failure], progress: Progress, stray_readings: float) -> int:
    """Returns how many failures ended the job: the last, if no training follows, and any of which it is the echo."""
    relaunches = run.events_of(EventKind.RELAUNCH)
    last_attempt = set(run.events[run.events.index(relaunches[-1]) :] if relaunches else run.events)
    # An attempt that ends with no step and no error has cured nothing, if steps remain to be taken.
    if failures and not run.live and progress is Progress.SHORT and last_attempt.isdisjoint(failures[-1].events):
        return 1 if failures[-1].steps_after == 0 else 0
    count = 0
    for failure in reversed(failures):
        later_events = _events_after(run, failure)
        is_set_up_again = any(event.kind in (EventKind.SETUP, EventKind.RESUME) for event in later_events)
        allowed_steps = 0 if is_set_up_again else stray_readings
        is_last = failure.steps_after <= allowed_steps or _is_in_its_grace_period(run, failure, progress)
        if not is_last or failure.events[-1] not in last_attempt or _is_caught(run, failure, failures):
            break
        count += 1
        names_the_cause = failure.has_own_cause and _error_form(failure) is not Error.REMARK
        if names_the_cause and not (count < len(failures) and _is_told_again(run, failures[-count - 1], failure)):
            break
    return count


def _is_told_again(run: Run, first: Failure, again: Failure) -> bool:
    """Whether two failures are one error from several ranks, between which a buffer let out a last reading."""
    has_started_again = any(event.kind in (*NEW_STARTS, EventKind.CELL) for event in _events_after(run, first))
    return wording_of(first.culprit) == wording_of(again.culprit) and not has_started_again


def _is_caught(run: Run, failure: Failure, failures: Sequence[Failure]) -> bool:
    """Whether the job's output goes on, and it has trained on after this exception or after one like it."""
    if len(run.restarts) or _error_form(failure) is not Error.EXCEPTION:
        return False
    wording = wording_of(failure.culprit)
    alike = [other for other in failures if other.steps_after and wording_of(other.culprit) == wording]
    if finishes := [event for event in _events_after(run, failure) if event.kind is EventKind.FINISH]:
        # A `finally` prints its closing words at once, and a buffer lets out a last reading with them.
        worked_on = (finishes[0].line or 0) - (failure.events[-1].line or 0) >= _LINES_THAT_GO_ON
        needed = 0 if failure.may_have_been_caught and worked_on else STRAY_READINGS
        return any(other.steps_after > needed for other in alike)
    errors = [event for event in failure.events if event.kind is not EventKind.TRACEBACK] or [failure.culprit]
    lines_left = ((run.last_words and run.last_words.line) or 0) - (errors[-1].line or 0)
    has_no_other = all(wording_of(error) == wording for error in errors)
    return len(alike) >= _HABIT and has_no_other and lines_left >= _LINES_THAT_GO_ON


def _is_in_its_grace_period(run: Run, failure: Failure, progress: Progress) -> bool:
    """Whether the job only trained on for a little after the scheduler had said that it was ending it."""
    if run.live or run.loss is None or progress is Progress.COMPLETE or not failure.says(*_SCHEDULER_TOPICS):
        return False
    row = failure.events[-1].row
    goes_on = any(event.kind in _SIGNS_OF_GOING_ON for event in _events_after(run, failure))
    is_brief = len(run.loss) - run.loss.count_before(row) <= run.loss.count_before(row)
    return is_brief and not goes_on and not (run.loss.row[run.restarts] >= row).any()


def _error_form(failure: Failure | None) -> Error:
    if failure is None:
        return Error.NONE
    if failure.culprit.kind is EventKind.INTERRUPT:
        return Error.INTERRUPT
    if Topic.DEBUGGER in failure.culprit.topics:
        return Error.DEBUGGER
    is_dead = failure.says(Topic.GPU_MEMORY) or failure.culprit.text.startswith(DEAD_KERNEL)
    if is_dead or failure.includes(EventKind.FATAL, EventKind.LAUNCHER):
        return Error.DEATH
    is_traced = failure.includes(EventKind.TRACEBACK, EventKind.EXCEPTION, EventKind.STACK_FRAME)
    return Error.EXCEPTION if is_traced else Error.REMARK


def _closing(run: Run, failure: Failure | None) -> Closing:
    events = run.after_last_reading()
    if failure is not None:
        events_before = set(run.events_before(failure.events[0]))
        before = {event.kind for event in events if event in events_before}
        if EventKind.CELL in before and EventKind.SETUP not in before and _has_trained(run):
            return Closing.IN_AN_EARLIER_CELL
        finishes = [event for event in _events_after(run, failure) if event.kind is EventKind.FINISH]
        # A script may print its closing words whatever happened, or go on to another training.
        if EventKind.FINISH in before and not finishes and not failure.says(Topic.IN_TRAINING):
            return Closing.BEFORE_THE_ERROR
    else:
        finishes = [event for event in events if event.kind is EventKind.FINISH]
    if finishes:
        return Closing.EXIT_ZERO if any(Topic.EXIT_STATUS in event.topics for event in finishes) else Closing.WORDS
    return Closing.BY_OTHERS if run.ends_with(EventKind.CLOSED, EventKind.STOPPED) else Closing.NONE


def _events_after(run: Run, failure: Failure) -> Sequence[Event]:
    return run.events[run.events.index(failure.events[-1]) + 1 :]


def _has_trained(run: Run) -> bool:
    return run.leading is not None and max(len(run.leading), run.leading.axis[-1]) > _STEPS_OF_A_TRIAL
