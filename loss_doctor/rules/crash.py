from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from loss_doctor.model import Event, EventKind, Moment, Run
from loss_doctor.results import Severity
from loss_doctor.rules.base import Case, Limits, Rule, Setting, Symptom

_MANUAL = """
The job died: an exception, lack of memory, a signal, a communication timeout or a time limit. The finding names
the error that came first, not the launcher's last words, and stands even if a calm summary follows.

Ctrl-C, and a traceback that training outlived, are only noted. A crash that a restart made good is a warning.
"""
_TROUBLE = (EventKind.TRACEBACK, EventKind.EXCEPTION, EventKind.FATAL, EventKind.LAUNCHER, EventKind.INTERRUPT)
_LINES_TO_A_HANDLED_TRACEBACK = 3
_LAST_LINES = 5
_LONGEST_QUOTE = 200
# What the other processes say when one of them dies, or when Ctrl-C reaches them all.
_ECHO = re.compile(
    r"exited unexpectedly|Connection (?:reset|closed|refused)|Broken ?[Pp]ipe|EOFError|remote process exited"
    r"|communicator was aborted|\b_?queue\.Empty|killed by signal: (?:Terminated|Interrupt)"
)
_PREFIX = re.compile(r"^(?:\[[^\]]{0,80}\]:? ?|\d{1,4}: |\([^)]{0,60}\) ){0,6}")
_EXCEPTION = re.compile(r"(?:\w{1,40}\.){0,9}[A-Z]\w{0,60}(?:Error|Exception)\b")


def _check(case: Case, limits: Limits) -> Iterator[Symptom]:
    run = case.whole
    events = _unhandled(run)
    if not events:
        return
    progress = _progress_rows(run)
    steps_after = len(progress) - np.searchsorted(progress, [event.row for event in events])
    stray = limits["stray-readings"] if not case.live else 0
    final = [event for event, count in zip(events, steps_after, strict=True) if count <= stray]
    # A new start that got to the end shows that an earlier death was not the last word.
    finishes = [event for event in run.events_of(EventKind.FINISH) if "exit" not in event.text or "code 0" in event.text]
    if final and finishes and _outlived(run, final, finishes[-1]):
        final = []
    earlier = events[: len(events) - len(final)]
    if any(event.kind is not EventKind.INTERRUPT for event in earlier):
        yield _survived(run, earlier)
    if final:
        yield _death(case, final, limits)


def _unhandled(run: Run) -> list[Event]:
    """Signs of trouble, less the tracebacks that announce themselves as handled and errors merely mentioned."""
    events: list[Event] = []
    announced, in_traceback, harmless = None, False, False
    last_line = run.last_words.line if run.last_words else None
    for event in run.events:
        if event.kind is EventKind.HANDLED:
            announced, harmless = event, "Traceback" in event.text
        elif event.kind is EventKind.TRACEBACK:
            near = announced and (event.line or 0) - (announced.line or 0) <= _LINES_TO_A_HANDLED_TRACEBACK
            announced, in_traceback, harmless = None, True, bool(near)
        elif event.kind is EventKind.EXCEPTION:
            closing = event.line is not None and last_line is not None and last_line - event.line < _LAST_LINES
            follows = bool(events) and events[-1].row == event.row
            if harmless or not (in_traceback or follows or closing or "out of memory" in event.text):
                in_traceback = harmless = False
                continue
            in_traceback = False
        if event.kind in _TROUBLE and not (harmless and event.kind is EventKind.TRACEBACK):
            events.append(event)
    return events


def _progress_rows(run: Run) -> np.typing.NDArray[np.signedinteger]:
    """Where steps come from a bar, the bar shows progress: buffered readings can land long after a crash."""
    if run.counter is not None and (run.loss is None or run.counter.name.startswith("(bare")):
        return run.counter.row[np.append(True, np.diff(run.counter.value) != 0)]
    return run.loss.row if run.loss else np.zeros(0, np.int64)


def _outlived(run: Run, final: Sequence[Event], finish: Event) -> bool:
    """Exit code 0 after an exception means that something caught it."""
    last = max(run.events.index(event) for event in (final[0], final[-1]))
    only_exceptions = all(event.kind in (EventKind.TRACEBACK, EventKind.EXCEPTION) for event in final)
    return only_exceptions and run.events.index(finish) > last and "code 0" in finish.text


def _culprit(events: Sequence[Event]) -> Event:
    """The first line that says why."""
    telling = [event for event in events if event.kind in (EventKind.EXCEPTION, EventKind.FATAL, EventKind.INTERRUPT)]
    telling.sort(key=lambda event: bool(_ECHO.search(event.text)) or "SIGABRT" in event.text)
    with_status = [event for event in events if re.search(r"code|status", event.text) and event.kind is EventKind.LAUNCHER]
    return next(iter([*telling, *with_status]), events[-1])


def _wording(event: Event) -> str:
    text = _PREFIX.sub("", event.text).strip()
    if event.kind is EventKind.EXCEPTION and (match := _EXCEPTION.search(text)):
        text = text[match.start() :]
    elif status := re.search(r"exits with return code = -?\d+|[Ss]ignal \d+ \(SIG\w+\)", text):
        text = status[0]
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE].rpartition(' ')[0]} ..."


def _moment(run: Run, event: Event) -> Moment | None:
    """The last step shown before an event."""
    shown = [(series, series.count_before(event.row) - 1) for series in (run.loss, run.counter) if series]
    moments = [series.moment(index) for series, index in shown if index >= 0]
    if len(moments) == 2 and run.counter and run.counter.name.startswith("(bare"):
        return moments[0]._replace(step=max(moment.step or 0 for moment in moments))
    if moments and run.has_stepped:
        return moments[0]
    return run.loss.moment(0) if run.loss else None


def _death(case: Case, events: Sequence[Event], limits: Limits) -> Symptom:
    run, culprit = case.whole, _culprit(events)
    at = _moment(run, events[0])
    if culprit.kind is EventKind.INTERRUPT:
        return Symptom("info", f"The job was interrupted {f'after {at}' if at else 'before its first step'}", at, events=(culprit,))
    finished = any(finish.row <= events[0].row and run.events.index(finish) < run.events.index(events[0]) for finish in run.events_of(EventKind.FINISH)[-1:]) and run.finished
    when = "after training had finished" if finished else f"after {at}" if at else "before its first step"
    severity: Severity = "error"
    if case.live:
        # A traceback may be one that the job goes on from, and a launcher may start its workers again.
        certain = any(event.kind in (EventKind.FATAL, EventKind.LAUNCHER) for event in events)
        wait = limits["live-seconds"] * (0.1 if certain else 1)
        quiet = case.live.quiet_for >= wait and case.live.silent_for >= (0 if certain else 2 * case.live.longest_wait)
        severity = "error" if quiet and not case.live.job_alive else "warning"
    first = events[0] if events[0].kind is EventKind.TRACEBACK or culprit.kind is EventKind.EXCEPTION else culprit
    tags = {"after finishing"} if finished else set() if at else {"before first step"}
    verb = "died" if severity == "error" else "reported an error"
    return Symptom(severity, f"The job {verb} {when}: {_wording(culprit)}", at, lasting=True, events=tuple(dict.fromkeys((first, culprit))), tags=frozenset(tags))


def _survived(run: Run, events: Sequence[Event]) -> Symptom:
    culprit = _culprit([event for event in events if event.kind is not EventKind.INTERRUPT])
    at = _moment(run, culprit)
    loss = run.loss
    began = loss is not None and loss.row[0] < culprit.row
    resumed = any(event.row >= culprit.row for event in run.events_of(EventKind.RESUME))
    rewound = loss is not None and bool((loss.row[run.restarts] >= culprit.row).any())
    if began and (resumed or rewound):
        return Symptom("warning", f"The job died after {at} and was started again: {_wording(culprit)}", at, events=(culprit,))
    return Symptom("info", f"Training outlived an error: {_wording(culprit)}", at, events=(culprit,))


RULE = Rule(
    "crash",
    "The job died",
    _MANUAL,
    _check,
    {
        "stray-readings": Setting(2, "Readings that may land after the error without meaning that training went on."),
        "live-seconds": Setting(30, "Silence after a traceback before `watch` takes the job for dead."),
    },
)
