from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import step_label
from loss_doctor.measure import Measurements
from loss_doctor.model.ending import STRAY_READINGS, Error, JobOutcome, ending_of, is_cured
from loss_doctor.model.failures import Failure, is_of_a_later_launch, is_set_up_as_at_first, wording_of
from loss_doctor.model.log import BAR, BARE_BAR, COUNTER, DEAD_KERNEL, Event, EventKind, Topic
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Run
from loss_doctor.model.series import Moment, Series
from loss_doctor.model.stops import Stop, stops_in
from loss_doctor.rules.base import Rule, Setting, Size, Symptom, Tag, Thresholds

_MANUAL = """
The job died: an exception, lack of memory, a signal, a communication timeout or a time limit. The finding names
the last attempt's first error, not the launcher's last words, and stands even if a calm summary follows.

A death is known by its form: a stack trace in any language, the last word of a shell, scheduler or launcher, or a
refused command line. A line that only says "error" counts beside one of those, or as the last word of a job that
stopped short.

A traceback that begins inside a function was caught there, so the job is said to have died only on other evidence.
Ctrl-C, and a traceback that the job outlived, are only noted. A crash is a warning once a later attempt has got past
it or run to its end. So is an error that was still being handled when Ctrl-C came. And so is an error in a
notebook's cell after the one that trained, unless it ends the kernel or another training.
Launches often share a file. An error is a later launch's if the log's first line has come again since the last
reading, or if only a job that is starting can have it, as with a refused command line.
What a job prints as `lossdoctor run` stops it is no crash. The stop is reported if the log does not show its reason.
"""
_ENDED_BY_FAILURE = (
    JobOutcome.INTERRUPTED,
    JobOutcome.DIED,
    JobOutcome.DIED_AFTER_FINISHING,
    JobOutcome.LATER_CELL_FAILED,
)
_MOST_WEIGHED = 50  # of the errors before the last, of which the worst is reported
_MOST_LINES_SINCE = 200  # with numbers on them; after more, a counter with no loss beside it is out of date
_LEAST_TO_COUNT = 4  # values of a counter with no loss beside it; fewer may number the stages of a script
_OFTEN_BACK = 0.3  # of its moves; "steps" that go back so often are the lengths of episodes
_SOON_AFTER = 10  # lines with numbers on them; after more, the job may be far beyond its last reading, or be another
_MANY_TRIALS = 20  # errors with other work between them; fewer may be those of ranks or retries, and the job's end
_LAST_WORDS = 200  # lines after an error, which hold what other ranks, the launcher and a tracker say of it
_LAST_WORDS_IN_A_CONSOLE = 30  # a tracker's copy is of one process, and lacks its own closing lines
_LONGEST_QUOTE = 200  # characters of an error that fit in a message
_MAY_BE_A_LATER_LAUNCH = "It seems to be the error of a later launch."
_LOG_PREFIX = re.compile(r"^(?:\[[^\]]{0,80}\]:? ?|\d{1,4}: |\([^)]{0,60}\) |[IWEF]\d{4} [^\]]{0,300}\] ){0,6}")
_PROGRESS_BAR = re.compile(r"^.{0,200}\| *\d+/\d+ \[[^\]]{0,400}\]")  # that the error was written onto
_WORD = re.compile(r"[^\W\d_]{3,}")
_RANK = re.compile(r"(?i)\[rank ?(\d{1,5})\]")
_EXCEPTION = re.compile(r"(?:\w{1,40}\.){0,9}_?[A-Z]\w{0,60}(?:Error|Exception)\b")


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    run = measurements.whole
    yield from (_recorded_stop(run, stop) for stop in stops_in(run) if not stop.is_for_silence)
    ending = ending_of(run, thresholds["stray-readings"])
    earlier = [failure for failure in ending.earlier if failure.culprit.kind is not EventKind.INTERRUPT]
    if earlier:
        has_died = ending.outcome in (JobOutcome.DIED, JobOutcome.INTERRUPTED)
        survived = (_earlier_failure(run, failure, has_died) for failure in earlier[-_MOST_WEIGHED:])
        yield max(survived, key=lambda symptom: symptom.size.value)
    if ending.failure and ending.outcome in _ENDED_BY_FAILURE:
        yield _final_failure(run, ending.failure, ending.outcome)
    elif ending.failure and ending.error is Error.EXCEPTION:
        yield _outlived_error(run, ending.failure)


def _error_text(event: Event) -> str:
    """The error on this line, without the prefixes of loggers and launchers."""
    if event.kind is EventKind.STACK_FRAME:
        return "it left a stack trace"
    if event.kind is EventKind.TRACEBACK:
        return "it left a traceback"
    text = _LOG_PREFIX.sub("", _PROGRESS_BAR.sub("", event.text) or event.text).strip()
    if event.kind in (EventKind.EXCEPTION, EventKind.HANDLED) and (match := _EXCEPTION.search(text)):
        text = text[match.start() :]
    elif status := re.search(r"exits with return code = -?\d+|[Ss]ignal \d+ \(SIG\w+\)|(?<=\d)Killed$", text):
        text = status[0]
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE].rpartition(' ')[0]} ..."


def _fate(failure: Failure) -> str:
    culprit = failure.culprit
    may_go_on = failure.may_have_been_caught and not failure.says(Topic.EXIT_STATUS)
    # An error that keeps coming ends only a process that the job starts.
    is_a_habit = len({event.row for event in failure.events if event.opening}) >= _MANY_TRIALS
    if may_go_on or (is_a_habit and not failure.is_fatal):
        return "reported an error"
    if Topic.TIME_LIMIT in culprit.topics:
        return "ran out of time"
    return "was cancelled" if Topic.CANCELLED in culprit.topics else "died"


def _last_step_before(run: Run, event: Event) -> Moment | None:
    if not run.has_stepped:
        return None
    by_loss, by_counter = _last_reading_before(run.loss, event), _last_reading_before(run.counter, event)
    if run.loss is None and run.counter and by_counter:
        is_out_of_date = event.row - by_counter.row > _MOST_LINES_SINCE
        is_a_length = (np.diff(run.counter.value) < 0).mean() > _OFTEN_BACK if len(run.counter) > 1 else False
        if is_out_of_date or is_a_length or not by_counter.step or _numbers_headings(run, run.counter):
            return None
    if run.loss and by_loss and by_counter:
        # A bar is drawn once more as the job ends, and its last draw of a step is the one that is kept.
        following = _last_reading_before(run.loss, event, ahead=1)
        if following and following.step == by_counter.step != by_loss.step and following.row == run.loss.row[-1]:
            return following
        is_a_bar = run.counter is not None and run.counter.name == BARE_BAR
        # The last steps may have been logged with no loss. A counter that went back is counting something else.
        if is_a_bar or (by_loss.epoch is None and by_counter.row > by_loss.row):
            is_further = (by_counter.step or 0) >= (by_loss.step or 0)
            return by_loss._replace(step=by_counter.step or 0.0, is_estimate=False) if is_further else by_loss
    return by_loss or by_counter or (run.loss.moment(0) if run.loss else None)


def _numbers_headings(run: Run, counter: Series) -> bool:
    """Whether a counter may number the stages of a script, as in "Step 2: training". Those are few, or differ."""
    if counter.name == BARE_BAR or len(np.unique(counter.value)) < _LEAST_TO_COUNT:
        return counter.name != BARE_BAR
    quotes = run.origin.quote(counter.row[-_LEAST_TO_COUNT:].tolist()).values() if run.printed else ()
    return len({tuple(_WORD.findall(quote.text)) for quote in quotes}) == _LEAST_TO_COUNT


def _last_reading_before(series: Series | None, event: Event, ahead: int = 0) -> Moment | None:
    count = min(series.count_before(event.row) + ahead, len(series)) if series else 0
    return series.moment(count - 1) if series and count else None


def _when_phrase(run: Run, at: Moment | None, error: Event | None = None) -> str:
    """Words such as " after step 300", or none. That no step was found does not show that none was taken."""
    if at and error and (run.is_of_another_cell(error, at.row) or error.row - at.row > _SOON_AFTER):
        return ""
    if error and Topic.MISSING_MODULE in error.topics:  # most imports come first, so another launch may have begun
        return ""
    if at and run.loss is None and run.counter and _may_count_anything(run, run.counter):
        return f" after a progress bar had reached {step_label(at.step or 0)}"
    if run.loss is None and run.counter and run.counter.name == COUNTER:  # a bare "11/128", which may too
        return ""
    return f" {at.since()}" if at else ""


def _may_count_anything(run: Run, counter: Series) -> bool:
    """Whether a counter is a bar's that shows no curve, as that of a download does."""
    return counter.name == BARE_BAR or (counter.name == BAR and run.leading is None)


def _quoted_events(failure: Failure) -> tuple[Event, ...]:
    """The line on which a failure's traceback began, and the line that says why it failed."""
    culprit = failure.culprit
    opening = failure.events[0].opening
    if opening is None or culprit.line is None or opening.line == culprit.line:
        return (culprit,)
    return Event(EventKind.TRACEBACK, opening.text, culprit.row, opening.line, file=failure.events[0].file), culprit


def _final_failure(run: Run, failure: Failure, outcome: JobOutcome) -> Symptom:
    culprit = failure.culprit
    at = _last_step_before(run, failure.events[0])
    # A buffer lets the last readings out after the error, and a tracker writes a step's record only as the next begins.
    if (series := run.leading) and at and 0 < len(series) - series.count_before(culprit.row) <= STRAY_READINGS:
        at = max(at, series.moment(-1), key=lambda moment: (moment.epoch or 0, moment.step or 0))
    who, when, details = "The job", _when_phrase(run, at, culprit), _rank(culprit)
    tags = set() if outcome is JobOutcome.DIED else {Tag.AFTER_FINISHING}
    if is_of_a_later_launch(run, failure) and outcome is not JobOutcome.LATER_CELL_FAILED:
        when, details, tags = "", (_MAY_BE_A_LATER_LAUNCH,), {Tag.LATER_LAUNCH}
    elif outcome is JobOutcome.DIED_AFTER_FINISHING:
        when = " after a training had finished"
    elif is_set_up_as_at_first(run, run.events_before(failure.events[0])):  # by another launch, or for a test
        when = ""
    elif at and _follows_other_jobs(run, at, failure.events[0]):
        tags.add(Tag.LATER_LAUNCH)
    if outcome is JobOutcome.INTERRUPTED:
        if run.events_of(EventKind.CELL):
            who = "A cell"
        elif not when and run.events_of(EventKind.LAUNCH):  # it is far from any reading, so it may be any of them
            who = "A launch in this log"
        return Symptom(Size.HARMLESS, f"{who} was interrupted{when}", at, events=(culprit,))
    if failure.was_still_being_handled:
        message = f"{who} was interrupted{when}, while it handled an error: {_error_text(culprit)}"
        return Symptom(Size.NOTABLE, message, at, events=(culprit,))
    if outcome is JobOutcome.LATER_CELL_FAILED:
        shows_training = run.leading is not None and (run.leading.step is not None or (run.loss and not run.guessed))
        message = f"A cell below the last reading raised an error: {_error_text(culprit)}"
        tags = tags if shows_training else set()
        return Symptom(Size.NOTABLE, message, at, events=(culprit,), tags=frozenset(tags))
    if failure.includes(EventKind.FATAL, EventKind.LAUNCHER):
        tags.add(Tag.MAY_BE_RELAUNCHED)
    if not when and _another_error(failure):  # launches that log no step cannot be told apart
        who = "A process"
    # An exception ends a notebook's cell, and its kernel lives on.
    is_of_a_cell = bool(run.events_of(EventKind.CELL)) and culprit.opening and not culprit.text.startswith(DEAD_KERNEL)
    goes_on = _lines_after(run, failure)
    fate = "reported an error" if goes_on and not failure.is_fatal else _fate(failure)
    what = "A cell raised an error" if is_of_a_cell else f"{who} {fate}"
    if is_of_a_cell and Tag.LATER_LAUNCH in tags:  # one cell may launch several
        when = ""
    how = f"{when}: {_error_text(culprit)}"
    if (sequel := failure.sequel) and _error_text(sequel) != _error_text(culprit):
        how = f"{how.rstrip('.')}, which led to {_error_text(sequel)}"
    return Symptom(
        Size.RUINOUS,
        f"{what}{how}",
        at,
        lasting=True,
        details=(*details, *goes_on, *_another_error(failure)),
        events=_quoted_events(failure),
        tags=frozenset(tags),
        hedged_message=f"{who} reported an error{how}",
    )


def _follows_other_jobs(run: Run, last_reading: Moment, error: Event) -> bool:
    """Whether a job ended or began, and very much was printed, between the last reading and an error."""
    return error.row - last_reading.row > _MOST_LINES_SINCE and _has_a_break(run, last_reading, error)


def _has_a_break(run: Run, last_reading: Moment, error: Event) -> bool:
    breaks = (EventKind.FINISH, EventKind.CLOSED, EventKind.SETUP)
    return any(event.kind in breaks and last_reading.row < event.row for event in run.events_before(error))


def _recorded_stop(run: Run, stop: Stop) -> Symptom:
    at = stop.last_moment(run)
    message = f"lossdoctor stopped the job{_when_phrase(run, at)}: {stop.message}"
    return Symptom(
        Size.RUINOUS if stop.is_final else Size.HARMLESS, message, at, tags=frozenset({Tag.RECORDED, Tag.STANDS_IN})
    )


def _rank(culprit: Event) -> tuple[str, ...]:
    rank = _RANK.search(culprit.text)
    return (f"The quoted error is from rank {rank[1]}.",) if rank else ()


def _another_error(failure: Failure) -> tuple[str, ...]:
    """A remark if another process failed later in another way. Any launch that logs no step leaves only that."""
    # The log may be cut off within a traceback, which then names no error.
    last = next((event for event in reversed(failure.events) if event.kind is not EventKind.TRACEBACK), failure.culprit)
    is_its_own = last.opening is not None and last.topics.isdisjoint({Topic.CHAINED, Topic.ECHO})
    is_alike = _WORD.findall(_error_text(last)) == _WORD.findall(_error_text(failure.culprit))
    if last.kind is not EventKind.EXCEPTION or not is_its_own or is_alike:
        return ()
    return (f"Another error follows: {_error_text(last)}",)


def _lines_after(run: Run, failure: Failure) -> tuple[str, ...]:
    """A remark if the log opens again or goes on for long after this error, which then need not have ended it."""
    last = failure.events[-1]
    later = run.events[run.events.index(last) :]
    opening = next((event.line for event in later if event.kind is EventKind.LAUNCH), None)
    if opening and run.last_words and opening != run.last_words.line:  # the last may be only the shell's prompt
        return (f"Another launch may have begun by line {opening:,}.",)
    if not failure.is_fatal:
        wording = wording_of(failure.culprit)
        last = next(event for event in reversed(failure.events) if wording_of(event) == wording)
    if last.lines_below >= _LAST_WORDS_IN_A_CONSOLE and not run.events_of(EventKind.CELL):
        return (f"Its output goes on for {last.lines_below:,} lines.",)
    if last.line is None or last.file or run.last_words is None or (run.last_words.line or 0) < last.line + _LAST_WORDS:
        return ()
    return (f"The log goes on to line {run.last_words.line:,}: see whether another launch or trial follows.",)


def _earlier_failure(run: Run, failure: Failure, has_ended_since: bool) -> Symptom:
    """The symptom of an error after which the job went on, or was started again."""
    culprit = failure.culprit
    loss = run.loss
    at = _last_step_before(run, culprit)
    if at and run.is_of_another_cell(culprit, at.row):
        return _outlived_error(run, failure)
    had_logged = loss is not None and loss.row[0] < culprit.row
    resumed = any(event.row >= culprit.row for event in run.events_of(EventKind.RESUME))
    relaunched = any(event.row >= culprit.row for event in run.events_of(EventKind.RELAUNCH))
    rewound = loss is not None and bool((loss.row[run.restarts] >= culprit.row).any())
    if not (relaunched or (had_logged and (resumed or rewound))):
        if failure.steps_after:
            return _outlived_error(run, failure)
        return Symptom(Size.HARMLESS, f"An earlier error: {_error_text(culprit)}", at, events=(culprit,))
    if is_of_a_later_launch(run, failure):
        message = f"What seems to be another launch {_fate(failure)}: {_error_text(culprit)}"
        return Symptom(Size.NOTABLE, message, at, events=(culprit,), tags=frozenset({Tag.LATER_LAUNCH}))
    when = _when_phrase(run, at, culprit) if had_logged or loss is None else ""
    size = Size.NOTABLE if has_ended_since or is_cured(run, culprit.row) else Size.RUINOUS
    is_its_own = resumed or relaunched or failure.says(Topic.IN_TRAINING)
    if at and had_logged and _may_be_of_another_launch(run, at, culprit, _SOON_AFTER if is_its_own else 1):
        ending = ", which stops short of that" if size is Size.RUINOUS else ""
        what = f"An error lies between {at} and the first reading of a later attempt{ending}"
    elif run.events_of(EventKind.CELL) and size is Size.NOTABLE:  # whose next cell may train another model
        what = f"A cell raised an error{when}"
    else:
        went_on = " and was started again" if resumed or relaunched else ", and more training follows"
        ending = ", and no later attempt got that far" if size is Size.RUINOUS else went_on
        what = f"The job {_fate(failure)}{when}{ending}"
    message = f"{what}: {_error_text(culprit)}"
    return Symptom(size, message, at, events=(culprit,), details=_rank(culprit))


def _may_be_of_another_launch(run: Run, last_reading: Moment, error: Event, most_lines: int) -> bool:
    """Whether a job ended or began, or more than so many lines lie between the last reading and an exception."""
    began, last_line = (error.opening or error).line, run.origin.line_of(last_reading.row)
    lines_between = began - last_line if began and last_line else 0
    is_far = max(error.row - last_reading.row, lines_between) > most_lines
    return error.kind is not EventKind.FATAL and (is_far or _has_a_break(run, last_reading, error))


def _outlived_error(run: Run, failure: Failure) -> Symptom:
    culprit = failure.culprit
    return Symptom(
        Size.HARMLESS,
        f"The log goes on after an error: {_error_text(culprit)}",
        _last_step_before(run, culprit),
        events=(culprit,),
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
