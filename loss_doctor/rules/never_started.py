from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import duration
from loss_doctor.measure import Measurements
from loss_doctor.model.ending import JobOutcome
from loss_doctor.model.log import BARE_BAR, Event, EventKind, Fact
from loss_doctor.model.run import Run
from loss_doctor.model.stops import stops_in
from loss_doctor.rules.base import Rule, Setting, Size, Symptom, Tag, Thresholds

_MANUAL = """
The log shows a trainer being set up, or its progress bar at 0, and ends with no first step, no error and no sign of
having finished. The finding quotes the last thing the job did. Loading a model is no such sign: inference does it too.

A run that finished, or took steps, without logging a loss is not judged at all.
"""
_ENDINGS = (EventKind.FINISH, EventKind.CLOSED, EventKind.INTERRUPT)


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    run, live = measurements.run, measurements.run.live
    stops = [stop for stop in stops_in(measurements.whole) if stop.rule == RULE.name]
    for stop in stops:
        size = Size.RUINOUS if stop.is_final else Size.NOTABLE
        yield Symptom(size, stop.message, details=stop.details, tags=frozenset({Tag.RECORDED}))
    if stops and stops[-1].is_final:
        return
    if run.has_stepped or Fact.SENT_TO_TRACKER in run.facts or run.events_of(*_ENDINGS) or _a_later_cell_ran(run):
        return
    last_words = run.last_words
    quoted = (
        (Event(EventKind.SETUP, last_words.text, 0, last_words.line, topics=last_words.topics),) if last_words else ()
    )
    if live:
        # A job that keeps printing may be training in a format that we cannot read, so it must be silent too.
        if live.timeout is None:
            is_overdue = live.quiet_for > thresholds["start-seconds"]
        else:
            is_overdue = live.silent_for > live.timeout
        if is_overdue:
            message = f"No first step after {duration(live.silent_for)}"
            yield Symptom(Size.RUINOUS, message, events=quoted, hedged_message=f"{message}, but {live.excuse}")
        return
    setup_lines = {"".join(filter(str.isalpha, event.text)) for event in run.events_of(EventKind.SETUP)}
    is_a_trainer = len(setup_lines) >= thresholds["least-signs"] or (
        run.counter is not None and run.counter.name == BARE_BAR
    )
    if measurements.ending.outcome is JobOutcome.NEVER_STARTED and is_a_trainer:
        yield Symptom(Size.RUINOUS, "The log has a trainer's set-up lines, but no first step was found", events=quoted)


def _a_later_cell_ran(run: Run) -> bool:
    """Whether a notebook went on beyond its last set-up and its last bar, so that neither of them hung."""
    marks = run.events_of(EventKind.SETUP, EventKind.CELL)
    last_bar = run.counter.row[-1] if run.counter else -1
    return bool(marks and marks[-1].kind is EventKind.CELL and marks[-1].row > last_bar)


RULE = Rule(
    "never-started",
    "Training was set up, but took no first step",
    _MANUAL,
    _check,
    {
        "least-signs": Setting(2, "Distinct set-up lines needed, so that other text is not taken for a training log."),
        "start-seconds": Setting(
            3600, "How long a followed run may be silent before its first step. Tokenizing and compiling are slow."
        ),
    },
    spans_stages=True,
)
