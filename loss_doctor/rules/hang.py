from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from loss_doctor.model import EventKind, Floats, Role, Series
from loss_doctor.rules.base import Case, Limits, Rule, Setting, Skip, Symptom
from loss_doctor.stats.robust import median
from loss_doctor.wording import duration

_MANUAL = """
A long time passed with no new step, measured against the run's own pace. It is a warning if training went on,
and an error if it never did, even where other lines kept arriving.

Pauses that recur, or that hold an evaluation, a checkpoint, a new epoch or a restart, are allowed for.
While following a run, any progress bar that moves counts as progress, and `--hang-timeout` replaces the allowance.
"""
_LEAST_READINGS = 5
_SIMILAR = 3.0
_BUSY_FACTOR = 12  # an evaluation or a save may take this many times the least wait
_CLOCK_CHANGES, _CLOCK_SLACK = (3600, 43_200), 5
_ENOUGH_TO_COMPARE = 4
_FINEST_SECONDS = 1.0  # of most time stamps
_MOST_REPORTED = 20
_LEAST_LATER_LINES = 2
_AT_WORK = re.compile(r"(?i)eval|valid|test|infer|predict|generat|sampl|sav|upload|export|convert|done|finish|complet|result|accura|metric|\d%\|")


def _check(case: Case, limits: Limits) -> Iterator[Symptom]:
    loss = case.run.loss
    timed = loss is not None and loss.time is not None and len(loss) >= _LEAST_READINGS
    gaps = np.nan_to_num(np.diff(loss.time)).clip(0) if loss and loss.time is not None and timed else np.zeros(0)
    if loss and timed:
        yield from _pauses(case, loss, gaps, limits)
    if case.live:
        yield from _still_waiting(case, gaps, limits)
    elif loss and timed:
        yield from _never_went_on(case, loss, gaps, limits)
    else:
        raise Skip("no times in the log" if case.loss.time is None else f"fewer than {_LEAST_READINGS} readings")


def _pauses(case: Case, loss: Series, gaps: Floats, limits: Limits) -> Iterator[Symptom]:
    long = np.flatnonzero(gaps >= limits["least-seconds"])
    long = long[long > 0]  # the first steps compile and fill caches
    for gap in long[np.argsort(-gaps[long])][:_MOST_REPORTED].tolist():
        near = slice(max(0, gap - 50), gap + 50)
        strides = np.diff(loss.axis[near.start : near.stop + 1])
        usual = max(median(gaps[near]), _FINEST_SECONDS) * max(1, strides[gap - near.start] / (median(strides) or np.inf))
        similar = int((gaps > gaps[gap] / _SIMILAR).sum()) - 1
        clock_change = any(abs(gaps[gap] - usual - change) < _CLOCK_SLACK + 0.1 * usual for change in _CLOCK_CHANGES) and loss.time is not None and loss.time[gap] % 1 == 0 and (loss.time[gap] % 86_400 < 3 * 3600 or gaps[gap] > 7200)
        first, last = int(loss.row[gap]), int(loss.row[gap + 1])
        if gaps[gap] < limits["times-usual"] * usual or similar >= 2 or clock_change or _restarted(case, first, last):
            continue
        if _may_have_been_busy(case, loss, gap, bool(similar)) and (similar or gaps[gap] < _BUSY_FACTOR * limits["least-seconds"]):
            continue
        at = loss.moment(gap + 1)
        message = f"No new step for {duration(gaps[gap])} after {loss.moment(gap)}, where {duration(usual)}{' or less' * (usual == _FINEST_SECONDS)} is usual; then training went on"
        yield Symptom("warning", message, at, loss.name, at, size=float(gaps[gap]), tags=frozenset({"went on"}))


def _restarted(case: Case, first: int, last: int) -> bool:
    kinds = (EventKind.RESUME, EventKind.SETUP, EventKind.INTERRUPT, EventKind.LAUNCHER, EventKind.FATAL, EventKind.FINISH)
    whole = case.whole.loss
    rewound = whole is not None and whole.count_before(last) - whole.count_before(first) > 1
    return rewound or any(first < event.row <= last for event in case.run.events_of(*kinds))


def _may_have_been_busy(case: Case, loss: Series, gap: int, recurs: bool) -> bool:
    """Whether the pause holds an evaluation, a save or a new epoch, unless others of its kind were all quick."""
    kinds = [series.row for series in case.run.with_role(Role.EVAL_LOSS)]
    kinds.append(np.array([event.row for event in case.run.events_of(EventKind.CHECKPOINT)], np.int64))
    if loss.epoch is not None:
        kinds.append(loss.row[1:][loss.epoch[1:] != loss.epoch[:-1]])
    held = [rows for rows in kinds if ((rows >= loss.row[gap]) & (rows <= loss.row[gap + 1])).any()]
    return any(recurs or len(rows) < _ENOUGH_TO_COMPARE for rows in held)


def _allowance(gaps: Floats, limits: Limits) -> float:
    """Generous, because a long evaluation looks just the same until it ends."""
    return max(_SIMILAR * limits["least-seconds"], limits["times-usual"] * median(gaps[-1000:]) if len(gaps) else 0, _SIMILAR * gaps.max(initial=0))


def _never_went_on(case: Case, loss: Series, gaps: Floats, limits: Limits) -> Iterator[Symptom]:
    run, words = case.run, case.run.last_words
    last_row, last_line = int(loss.row[-1]), run.origin.line_of(int(loss.row[-1]))
    if run.trailing_seconds is None or run.trailing_seconds < _allowance(gaps, limits) or words is None:
        return
    ended = run.reached_last_step or any(event.row > last_row for event in run.events_of(EventKind.FINISH, EventKind.INTERRUPT))
    if ended or _AT_WORK.search(words.text) or (words.line or 0) - (last_line or 0) < _LEAST_LATER_LINES:
        return
    at = loss.moment(-1)
    message = f"No new step after {at}, though the log went on for {duration(run.trailing_seconds)}"
    yield Symptom("error", message, at, loss.name, details=(f"last line: {words.text}",), tags=frozenset({"never went on"}))


def _still_waiting(case: Case, gaps: Floats, limits: Limits) -> Iterator[Symptom]:
    live, run = case.live, case.run
    shown = run.loss or run.counter
    if live is None or shown is None or (run.loss is None and not run.has_stepped):
        return
    if run.finished or (run.reached_last_step and live.timeout is None):
        return
    # Until a few readings have shown the pace, the next may be hours away.
    least = limits["live-seconds"] * (1 if len(shown) >= _LEAST_READINGS else _SIMILAR)
    allowance = max(least, _allowance(gaps, limits), _SIMILAR * live.longest_wait)
    at_work = run.last_words is not None and _AT_WORK.search(run.last_words.text) and live.quiet_for < least
    if live.timeout is not None:
        allowance = live.timeout
    elif at_work:
        return
    if live.silent_for > allowance:
        at = shown.moment(-1)
        details = (f"last line: {run.last_words.text}",) if run.last_words else ()
        yield Symptom("error", f"No new step for {duration(live.silent_for)}, since {at}", at, shown.name if run.loss else None, details=details, tags=frozenset({"never went on"}))


RULE = Rule(
    "hang",
    "A long time passed with no new step",
    _MANUAL,
    _check,
    {
        "least-seconds": Setting(600, "The shortest pause reported: NCCL's own timeout. Three times this to fail a log."),
        "live-seconds": Setting(3600, "The least wait before a followed run counts as hung. Evaluations can be silent."),
        "times-usual": Setting(20, "Least pause as a multiple of the usual time between readings."),
    },
)
