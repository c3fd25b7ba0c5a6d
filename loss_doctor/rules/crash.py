from __future__ import annotations

import re
from collections.abc import Iterator

from loss_doctor.display.wording import step_label
from loss_doctor.measure import Measurements
from loss_doctor.model.ending import STRAY_READINGS, Error, Outcome, ending_of, is_cured
from loss_doctor.model.failures import Failure
from loss_doctor.model.log import BARE_BAR, Event, EventKind, Topic
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Moment, Run
from loss_doctor.model.stops import Stop, stops_in
from loss_doctor.rules.base import Rule, Setting, Size, Symptom, Tag, Thresholds

_MANUAL = """
The job died: an exception, lack of memory, a signal, a communication timeout or a time limit. The finding names
the last attempt's first error, not the launcher's last words, and stands even if a calm summary follows.

A death is known by its form: a stack trace in any language, the last word of a shell, scheduler or launcher, or a
refused command line. A line that only says "error" counts beside one of those, or as the last word of a job that
stopped short.

Ctrl-C, and a traceback that the job outlived, are only noted. A crash is a warning once a later attempt has got past
it or run to its end. So is an error in a notebook's cell after the one that trained, unless it ends the kernel or
another training.
What a job prints as `lossdoctor run` stops it is no crash. The stop is reported if the log does not show its reason.
"""
_OF_A_FAILURE = (Outcome.INTERRUPTED, Outcome.DIED, Outcome.DIED_AFTER_FINISHING, Outcome.LATER_CELL_FAILED)
_MOST_WEIGHED = 50  # of the errors before the last, of which the worst is reported
_MOST_LINES_SINCE = 200  # with numbers on them; after more, a counter with no loss beside it is out of date
_LONGEST_QUOTE = 200
_PREFIX = re.compile(r"^(?:\[[^\]]{0,80}\]:? ?|\d{1,4}: |\([^)]{0,60}\) |[IWEF]\d{4} [^\]]{0,300}\] ){0,6}")
_BAR = re.compile(r"^.{0,200}\| *\d+/\d+ \[[^\]]{0,400}\]")  # that the error was written onto
_RANK = re.compile(r"(?i)\[rank ?(\d{1,5})\]")
_EXCEPTION = re.compile(r"(?:\w{1,40}\.){0,9}_?[A-Z]\w{0,60}(?:Error|Exception)\b")


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    run = measurements.whole
    for stop in (stop for stop in stops_in(run) if not stop.is_for_silence):
        yield _stopped(run, stop)
    ending = ending_of(run, thresholds["stray-readings"])
    earlier = [failure for failure in ending.earlier if failure.culprit.kind is not EventKind.INTERRUPT]
    if earlier:
        has_died = ending.outcome in (Outcome.DIED, Outcome.INTERRUPTED)
        survived = (_survived(run, failure, has_died) for failure in earlier[-_MOST_WEIGHED:])
        yield max(survived, key=lambda symptom: symptom.size.value)
    if ending.failure and ending.outcome in _OF_A_FAILURE:
        yield _final(run, ending.failure, ending.outcome)
    elif ending.failure and ending.error is Error.EXCEPTION:
        yield _outlived(run, ending.failure)


def _wording(event: Event) -> str:
    if event.kind is EventKind.STACK_FRAME:
        return "it left a stack trace"
    if event.kind is EventKind.TRACEBACK:
        return "it left a traceback, whose error is not in the log"
    text = _PREFIX.sub("", _BAR.sub("", event.text) or event.text).strip()
    if event.kind in (EventKind.EXCEPTION, EventKind.HANDLED) and (match := _EXCEPTION.search(text)):
        text = text[match.start() :]
    elif status := re.search(r"exits with return code = -?\d+|[Ss]ignal \d+ \(SIG\w+\)", text):
        text = status[0]
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE].rpartition(' ')[0]} ..."


def _fate(culprit: Event) -> str:
    if Topic.TIME_LIMIT in culprit.topics:
        return "ran out of time"
    return "was cancelled" if Topic.CANCELLED in culprit.topics else "died"


def _moment(run: Run, event: Event) -> Moment | None:
    """The last step shown before an event."""
    if not run.has_stepped:
        return None
    reading, shown = (
        series.moment(count - 1) if series and (count := series.count_before(event.row)) else None
        for series in (run.loss, run.counter)
    )
    if run.loss is None and shown and (not shown.step or event.row - shown.row > _MOST_LINES_SINCE):
        return None
    if reading and shown and run.counter and run.counter.name == BARE_BAR:
        return reading._replace(step=max(reading.step or 0.0, shown.step or 0.0))
    return reading or shown or (run.loss.moment(0) if run.loss else None)


def _when(run: Run, at: Moment | None) -> str:
    """A job may have trained without logging it, so nothing is said of its first step."""
    if at and run.loss is None and run.counter and run.counter.name == BARE_BAR:  # which may count anything
        return f" with a progress bar at {step_label(at.step or 0)}"
    return f" after {at}" if at else "" if run.has_stepped else " before it logged a step"


def _proof(failure: Failure) -> tuple[Event, ...]:
    """Where it began, and the line that says why."""
    culprit, opening = failure.culprit, failure.events[0].opening
    if opening is None or opening.line == culprit.line is not None:
        return (culprit,)
    return Event(EventKind.TRACEBACK, opening.text, culprit.row, opening.line, file=failure.events[0].file), culprit


def _final(run: Run, failure: Failure, outcome: Outcome) -> Symptom:
    culprit, at = failure.culprit, _moment(run, failure.events[0])
    when = _when(run, at)
    if outcome is Outcome.INTERRUPTED:
        return Symptom(Size.HARMLESS, f"The job was interrupted{when}", at, events=(culprit,))
    tags = set() if outcome is Outcome.DIED else {Tag.AFTER_FINISHING}
    if outcome is Outcome.LATER_CELL_FAILED:
        message = f"A cell after the training raised an error: {_wording(culprit)}"
        return Symptom(Size.NOTABLE, message, at, events=(culprit,), tags=frozenset(tags))
    if failure.includes(EventKind.FATAL, EventKind.LAUNCHER):
        tags.add(Tag.MAY_BE_RELAUNCHED)
    how = f"{when if outcome is Outcome.DIED else ' after training had finished'}: {_wording(culprit)}"
    return Symptom(
        Size.RUINOUS,
        f"The job {_fate(culprit)}{how}",
        at,
        lasting=True,
        details=_who_failed(run, culprit),
        events=_proof(failure),
        tags=frozenset(tags),
        hedged_message=f"The job reported an error{how}",
    )


def _stopped(run: Run, stop: Stop) -> Symptom:
    at = stop.last_moment(run)
    message = f"lossdoctor stopped the job{_when(run, at)}: {stop.message}"
    return Symptom(
        Size.RUINOUS if stop.is_final else Size.HARMLESS, message, at, tags=frozenset({Tag.RECORDED, Tag.STANDS_IN})
    )


def _who_failed(run: Run, culprit: Event) -> tuple[str, ...]:
    notes = [f"The first line of this error is marked rank {rank[1]}."] if (rank := _RANK.search(culprit.text)) else []
    if run.loss is not None and len(run.restarts) and not run.stages:
        notes.append(f"It was attempt {_attempt_of(run, culprit)} of the {len(run.restarts) + 1} that logged a loss.")
    return tuple(notes)


def _attempt_of(run: Run, event: Event) -> int:
    return 1 + int((run.loss.row[run.restarts] < event.row).sum()) if run.loss else 1


def _survived(run: Run, failure: Failure, has_ended_since: bool) -> Symptom:
    culprit, loss = failure.culprit, run.loss
    at, began = _moment(run, culprit), loss is not None and loss.row[0] < culprit.row
    resumed = any(event.row >= culprit.row for event in run.events_of(EventKind.RESUME))
    relaunched = any(event.row >= culprit.row for event in run.events_of(EventKind.RELAUNCH))
    rewound = loss is not None and bool((loss.row[run.restarts] >= culprit.row).any())
    if not (relaunched or (began and (resumed or rewound))):
        if failure.steps_after:
            return _outlived(run, failure)
        return Symptom(Size.HARMLESS, f"An earlier error: {_wording(culprit)}", at, events=(culprit,))
    when = _when(run, at) if began or loss is None else " before it logged a step"
    if has_ended_since or is_cured(run, culprit.row):
        size, since = Size.NOTABLE, " and was started again"
    else:
        size, since = Size.RUINOUS, ", and no later attempt got that far"
    message = f"The job {_fate(culprit)}{when}{since}: {_wording(culprit)}"
    return Symptom(size, message, at, events=(culprit,), details=_who_failed(run, culprit))


def _outlived(run: Run, failure: Failure) -> Symptom:
    culprit = failure.culprit
    return Symptom(
        Size.HARMLESS, f"The log goes on after an error: {_wording(culprit)}", _moment(run, culprit), events=(culprit,)
    )


RULE = Rule(
    "crash",
    "The job died",
    _MANUAL,
    _check,
    {
        "stray-readings": Setting(
            STRAY_READINGS, "Readings that may land after the error without meaning that training went on."
        ),
        "live-seconds": Setting(30, "Silence after a traceback before `watch` takes the job for dead."),
    },
    spans_stages=True,
    traits=RuleTraits(Subject.JOB, vital_for="loss"),
)
