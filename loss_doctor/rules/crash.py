from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from loss_doctor.measure import Measurements
from loss_doctor.model.arrays import Ints
from loss_doctor.model.log import BARE_BAR, DEAD_KERNEL, TROUBLE, Event, EventKind, Topic
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Moment, Run
from loss_doctor.model.stops import Stop, outside_stops, stops_in
from loss_doctor.rules.base import Rule, Setting, Size, Symptom, Tag, Thresholds

_MANUAL = """
The job died: an exception, lack of memory, a signal, a communication timeout or a time limit. The finding names
the error that came first, not the launcher's last words, and stands even if a calm summary follows.

A death is known by its form: a stack trace in any language, the last word of a shell, scheduler or launcher, or a
refused command line. A line that only says "error" counts beside one of those, or as the last word of a job that
stopped short.

Ctrl-C, and a traceback that training outlived, are only noted. A crash that a restart made good is a warning, and so
is an error in a notebook's cell after the one that trained, unless it ends the kernel or another training.
What a job prints as `lossdoctor run` stops it is no crash. The stop is reported if the log does not show its reason.
"""
_LINES_TO_A_HANDLED_TRACEBACK = 4
_LAST_LINES = 5
_READINGS_OF_A_TRIAL = 2  # a cell that tries the model on a batch or two has not trained it
_OF_A_SCHEDULER = {Topic.CANCELLED, Topic.TIME_LIMIT}
_NEW_STARTS = (EventKind.RESUME, EventKind.RELAUNCH, EventKind.SETUP, EventKind.FINISH)
_TELL_OF_THEIR_STOPS = ("hang", "never-started")
_LONGEST_QUOTE = 200
_PREFIX = re.compile(r"^(?:\[[^\]]{0,80}\]:? ?|\d{1,4}: |\([^)]{0,60}\) ){0,6}")
_BAR = re.compile(r"^.{0,200}\| *\d+/\d+ \[[^\]]{0,400}\]")  # that the error was written onto
_RANK = re.compile(r"(?i)\[rank ?(\d{1,5})\]")
_EXCEPTION = re.compile(r"(?:\w{1,40}\.){0,9}_?[A-Z]\w{0,60}(?:Error|Exception)\b")


def _check(measured: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    run = measured.whole
    for stop in (stop for stop in stops_in(run) if stop.rule not in _TELL_OF_THEIR_STOPS):
        yield _stopped(run, stop)
    if not run.events_of(*TROUBLE):
        return
    progress = _progress_rows(run)

    def steps_after(event: Event) -> int:
        return len(progress) - int(np.searchsorted(progress, progress.dtype.type(event.row)))

    events = _unhandled(run, steps_after)
    stray = 0 if measured.run.live else thresholds["stray-readings"]
    relaunches = run.events_of(EventKind.RELAUNCH)
    last_attempt = run.events[run.events.index(relaunches[-1]) :] if relaunches else None
    # An attempt that ends with no step and no error has cured nothing, if steps remain to be taken.
    if last_attempt and not measured.run.live and run.reached_last_step is False and not steps_after(relaunches[-1]):
        last_attempt = last_attempt if set(last_attempt) & set(events) else None
    if not measured.run.live and (sentence := _last_sentence(run, events)):
        stray = max(stray, steps_after(sentence))
    final = [one for one in events if steps_after(one) <= stray and (last_attempt is None or one in last_attempt)]
    if final and _was_caught(run, final):
        final = []
    bursts = (list(burst) for _, burst in groupby(events[: len(events) - len(final)], key=steps_after))
    if earlier := [event for burst in bursts if _culprit(burst).kind is not EventKind.INTERRUPT for event in burst]:
        yield _survived(run, earlier)
    if final:
        yield _death(run, final)


def _last_sentence(run: Run, events: Sequence[Event]) -> Event | None:
    """A scheduler's word that it is ending the job, which may then train on for a grace period."""
    sentences = [one for one in events if one.kind is EventKind.FATAL and one.topics & _OF_A_SCHEDULER]
    if not sentences or run.loss is None or run.reached_last_step:
        return None
    row = sentences[-1].row
    goes_on = any(one.kind in _NEW_STARTS for one in run.events[run.events.index(sentences[-1]) :])
    is_brief = len(run.loss) - run.loss.count_before(row) <= run.loss.count_before(row)
    return sentences[-1] if is_brief and not goes_on and not (run.loss.row[run.restarts] >= row).any() else None


def _unhandled(run: Run, steps_after: Callable[[Event], int]) -> list[Event]:
    """Signs of trouble, less the tracebacks that announce themselves as handled and errors merely mentioned."""
    events: list[Event] = []
    announced: list[Event] = []
    in_traceback, harmless = False, False
    overlapping = 0  # handled tracebacks that threads print through one another
    last_line = run.last_words.line if run.last_words else None
    for event in (event for event in outside_stops(run) if event.kind is not EventKind.ERROR or _is_deadly(run, event)):
        if event.kind is EventKind.HANDLED and not _was_a_vital_thread(run, event):
            announced = [one for one in announced if _is_just_before(one, event)] + [event]
            harmless = "Traceback" in event.text
        elif event.kind is EventKind.TRACEBACK:
            near = announced and _is_just_before(announced[-1], event)
            overlapping = (overlapping + (in_traceback and harmless)) * bool(near)
            announced, in_traceback, harmless = announced[1:] * bool(near), True, bool(near)
        elif event.kind is EventKind.CLEANUP and in_traceback and not harmless:
            events, harmless = events[:-1], True
        elif event.kind is EventKind.EXCEPTION:
            closing = event.line is not None and last_line is not None and last_line - event.line < _LAST_LINES
            follows = bool(events) and steps_after(events[-1]) == steps_after(event)
            if harmless or not (in_traceback or follows or closing or Topic.GPU_MEMORY in event.topics):
                in_traceback = harmless = harmless and overlapping > 0
                overlapping -= harmless
                continue
            in_traceback = False
        if event.kind in TROUBLE and not (harmless and event.kind is EventKind.TRACEBACK):
            events.append(event)
    return events


def _was_a_vital_thread(run: Run, announcement: Event) -> bool:
    """A job that stops short on the death of a thread, such as its loader's, was left waiting for it."""
    errors, words = run.events_of(EventKind.EXCEPTION), run.last_words
    if "in thread" not in announcement.text or announcement is not run.events_of(EventKind.HANDLED)[-1] or not errors:
        return False
    is_last_word = words is not None and (words.line or 0) - (errors[-1].line or 0) <= 1  # `run` may add an ending
    never_began = not run.has_stepped and not run.events_of(EventKind.FINISH)
    return is_last_word and run.ends_with(EventKind.EXCEPTION) and (run.reached_last_step is False or never_began)


def _is_just_before(announcement: Event, event: Event) -> bool:
    return announcement.line is None or (event.line or 0) - announcement.line <= _LINES_TO_A_HANDLED_TRACEBACK


def _is_deadly(run: Run, error: Event) -> bool:
    """Programs also say "error" and go on."""

    def is_near(sign: Event) -> bool:
        return sign.row == error.row if error.line is None else abs((sign.line or 0) - error.line) < _LAST_LINES

    if any(map(is_near, run.events_of(EventKind.STACK_FRAME, EventKind.FATAL, EventKind.LAUNCHER))):
        return True
    stopped_short = run.reached_last_step is False if run.loss else bool(run.events_of(EventKind.SETUP))
    stopped_short |= Topic.SCRIPT in error.topics and not run.has_stepped
    is_last_word = not run.finished and run.last_words is not None and run.last_words.text == error.text
    return is_last_word and (stopped_short or Topic.GPU_MEMORY in error.topics)


def _progress_rows(run: Run) -> Ints:
    """Where steps come from a bar, the bar shows progress: buffered readings can land long after a crash."""
    if run.counter is not None and (run.loss is None or run.counter.name == BARE_BAR):
        return run.counter.select(np.append(True, np.diff(run.counter.value) != 0)).row
    return run.loss.row if run.loss else np.zeros(0, np.int64)


def _was_caught(run: Run, final: Sequence[Event]) -> bool:
    """An exception was caught if a good ending follows it, with exit code 0 or with every step taken."""
    if any(event.kind not in (EventKind.TRACEBACK, EventKind.EXCEPTION) for event in final):
        return False
    endings = [event for event in run.events[run.events.index(final[-1]) :] if event.kind is EventKind.FINISH]
    cut_short = run.reached_last_step is False or any(Topic.GPU_MEMORY in event.topics for event in final)
    return not cut_short and any(run.reached_last_step or "code 0" in event.text for event in endings)


def _culprit(events: Sequence[Event]) -> Event:
    """The first line that says why."""
    kinds = (EventKind.EXCEPTION, EventKind.FATAL, EventKind.INTERRUPT, EventKind.ERROR)
    telling = [event for event in events if event.kind in kinds]
    telling.sort(key=lambda event: (Topic.ECHO in event.topics, event.kind is EventKind.ERROR))
    with_status = [event for event in events if event.kind is EventKind.LAUNCHER and Topic.EXIT_STATUS in event.topics]
    return next(iter([*telling, *with_status]), events[-1])


def _wording(event: Event) -> str:
    if event.kind is EventKind.STACK_FRAME:
        return "it left a stack trace"
    text = _PREFIX.sub("", _BAR.sub("", event.text) or event.text).strip()
    if event.kind is EventKind.EXCEPTION and (match := _EXCEPTION.search(text)):
        text = text[match.start() :]
    elif status := re.search(r"exits with return code = -?\d+|[Ss]ignal \d+ \(SIG\w+\)", text):
        text = status[0]
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE].rpartition(' ')[0]} ..."


def _moment(run: Run, event: Event) -> Moment | None:
    """The last step shown before an event."""
    if not run.has_stepped:
        return None
    reading, shown = (
        series.moment(count - 1) if series and (count := series.count_before(event.row)) else None
        for series in (run.loss, run.counter)
    )
    if reading and shown and run.counter and run.counter.name == BARE_BAR:
        return reading._replace(step=max(reading.step or 0.0, shown.step or 0.0))
    return reading or shown or (run.loss.moment(0) if run.loss else None)


def _when(run: Run, at: Moment | None) -> str:
    return f"after {at}" if at else "during training" if run.has_stepped else "before its first step"


def _death(run: Run, events: Sequence[Event]) -> Symptom:
    culprit = _culprit(events)
    at = _moment(run, events[0])
    # A job that ran out its time may well have trained, and logged that elsewhere.
    when = "with no step in this log" if culprit.topics & _OF_A_SCHEDULER and not run.has_stepped else _when(run, at)
    if culprit.kind is EventKind.INTERRUPT:
        return Symptom(Size.HARMLESS, f"The job was interrupted {when}", at, events=(culprit,))
    beforehand = run.events[: run.events.index(events[0])]
    finished = replace(run, events=beforehand).finished
    if _is_in_a_later_cell(replace(run, events=beforehand), culprit):
        message = f"A cell after the training raised an error: {_wording(culprit)}"
        return Symptom(Size.NOTABLE, message, at, events=(culprit,), tags=frozenset({Tag.AFTER_FINISHING}))
    ending = f"{'after training had finished' if finished else when}: {_wording(culprit)}"
    tags = {Tag.AFTER_FINISHING} if finished else set()
    if any(event.kind in (EventKind.FATAL, EventKind.LAUNCHER) for event in events):
        tags.add(Tag.MAY_BE_RELAUNCHED)
    return Symptom(
        Size.RUINOUS,
        f"The job died {ending}",
        at,
        lasting=True,
        details=_who_failed(run, culprit),
        events=tuple(dict.fromkeys((events[0] if events[0].kind is EventKind.TRACEBACK else culprit, culprit))),
        tags=frozenset(tags),
        hedged=f"The job reported an error {ending}",
    )


def _is_in_a_later_cell(until_then: Run, error: Event) -> bool:
    """The kernel outlives it, and so does the model."""
    is_another_training = until_then.ends_with(EventKind.SETUP) or Topic.GPU_MEMORY in error.topics
    is_mere_exception = error.kind is EventKind.EXCEPTION and not error.text.startswith(DEAD_KERNEL)
    has_trained = until_then.loss is not None and len(until_then.loss) > _READINGS_OF_A_TRIAL
    return has_trained and until_then.ends_with(EventKind.CELL) and is_mere_exception and not is_another_training


def _stopped(run: Run, stop: Stop) -> Symptom:
    at = stop.last_moment(run)
    message = f"lossdoctor stopped the job {_when(run, at)}: {stop.message}"
    return Symptom(
        Size.RUINOUS if stop.is_final else Size.HARMLESS, message, at, tags=frozenset({Tag.RECORDED, Tag.STANDS_IN})
    )


def _who_failed(run: Run, culprit: Event) -> tuple[str, ...]:
    notes = [f"Rank {rank[1]} reported it first."] if (rank := _RANK.search(culprit.text)) else []
    if run.loss is not None and len(run.restarts) and not run.stages:
        notes.append(f"It was attempt {_attempt_of(run, culprit)} of the {len(run.restarts) + 1} in this log.")
    return tuple(notes)


def _attempt_of(run: Run, event: Event) -> int:
    return 1 + int((run.loss.row[run.restarts] < event.row).sum()) if run.loss else 1


def _survived(run: Run, events: Sequence[Event]) -> Symptom:
    culprit = _culprit([event for event in events if event.kind is not EventKind.INTERRUPT])
    at = _moment(run, culprit)
    loss = run.loss
    began = loss is not None and loss.row[0] < culprit.row
    resumed = any(event.row >= culprit.row for event in run.events_of(EventKind.RESUME))
    relaunched = any(event.row >= culprit.row for event in run.events_of(EventKind.RELAUNCH))
    rewound = loss is not None and bool((loss.row[run.restarts] >= culprit.row).any())
    if relaunched or (began and (resumed or rewound)):
        when = _when(run, at) if began or loss is None else "before its first step"
        return Symptom(
            Size.NOTABLE,
            f"The job died {when} and was started again: {_wording(culprit)}",
            at,
            events=(culprit,),
            details=_who_failed(run, culprit),
        )
    return Symptom(Size.HARMLESS, f"Training outlived an error: {_wording(culprit)}", at, events=(culprit,))


RULE = Rule(
    "crash",
    "The job died",
    _MANUAL,
    _check,
    {
        "stray-readings": Setting(2, "Readings that may land after the error without meaning that training went on."),
        "live-seconds": Setting(30, "Silence after a traceback before `watch` takes the job for dead."),
    },
    spans_stages=True,
    traits=RuleTraits(Subject.JOB),
)
