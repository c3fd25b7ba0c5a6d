from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import duration
from loss_doctor.measure import Measurements
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import EventKind, Quote, Topic
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Role, Series
from loss_doctor.model.stops import stops_in
from loss_doctor.rules.base import Rule, Setting, Size, Skip, Symptom, Tag, Thresholds, required
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SHORT_WINDOW, median

_MANUAL = """
A long time passed with no new step, measured against the run's own pace. It is a warning if training went on,
and an error if it never did while the job kept repeating some line.

Pauses that recur, or that hold an evaluation, a checkpoint, a new epoch or a restart, are allowed for.
While following a run, any progress bar that moves counts as progress, and `--hang-timeout` replaces the allowance.
Silence is then only a warning where it proves nothing, as when the job is still busy.
"""
_SIMILAR = 3.0
_LONGEST_CHORE_SECONDS = 7200  # an evaluation or a save
_HOUR, _HALF_DAY, _CLOCK_SLACK = 3600, 43_200, 10
_SMALL_HOURS = 10_800
_NEARBY = 50
_FINEST_SECONDS = 1.0  # of most time stamps
_MOST_REPORTED, _LONGEST_QUOTE = 20, 200
_LEAST_LATER_LINES = 2
_LONGEST_PAUSE = 365 * 86_400  # no job waits so long: its times went from seconds since the start to dates


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    stops = [stop for stop in stops_in(measurements.whole) if stop.rule == RULE.name]
    for stop in stops:
        at = stop.last_moment(measurements.whole)
        tags = frozenset({Tag.NEVER_WENT_ON, Tag.RECORDED})
        yield Symptom(
            Size.RUINOUS if stop.is_final else Size.NOTABLE, stop.message, at, details=stop.details, tags=tags
        )
    if not (stops and stops[-1].is_final):
        try:
            yield from _measured(measurements, thresholds)
        except Skip:
            if not stops:
                raise


def _measured(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    loss = measurements.run.loss
    if loss is None or loss.time is None or len(loss) < SHORT_WINDOW:
        if not measurements.run.live:
            has_times = required(loss, "training loss").time is not None
            raise Skip(f"fewer than {SHORT_WINDOW} readings" if has_times else "no times in the log")
        yield from _still_waiting(measurements, np.zeros(0), thresholds)
        return
    gaps = np.nan_to_num(np.diff(loss.time), posinf=0).clip(0)
    yield from _pauses(measurements, loss, gaps, thresholds)
    yield from (
        _still_waiting(measurements, gaps, thresholds)
        if measurements.run.live
        else _never_went_on(measurements, loss, gaps, thresholds)
    )


def _pauses(measurements: Measurements, loss: Series, gaps: Floats, thresholds: Thresholds) -> Iterator[Symptom]:
    long = np.flatnonzero(gaps[1:] >= thresholds["least-seconds"]) + 1  # the first steps compile and fill caches
    # Long waits in a row are one stall, and no habit of the job's.
    long = long[np.diff(long, prepend=-SHORT_WINDOW) >= SHORT_WINDOW]
    for gap in long[np.argsort(-gaps[long], kind="stable")][:_MOST_REPORTED].tolist():
        seconds, usual = float(gaps[gap]), _usual_wait(loss, gaps, gap)
        similar = int((gaps[long] > seconds / _SIMILAR).sum()) - 1
        if seconds < thresholds["times-usual"] * usual or similar >= 2 or _is_clock_change(loss, gap, seconds - usual):
            continue
        if _restarted(measurements, int(loss.row[gap]), int(loss.row[gap + 1])):
            continue
        if _may_have_been_busy(measurements, loss, gap, bool(similar)) and (
            similar or seconds < _LONGEST_CHORE_SECONDS
        ):
            continue
        at, pace = loss.moment(gap + 1), duration(usual) + " or less" * (usual == _FINEST_SECONDS)
        message = f"No new step for {duration(seconds)} after {loss.moment(gap)}, where {pace} is usual"
        yield Symptom(Size.NOTABLE, message, at, loss.name, at, magnitude=seconds, tags=frozenset({Tag.WENT_ON}))


def _usual_wait(loss: Series, gaps: Floats, gap: int) -> float:
    """From the readings nearby, and longer if more steps than usual lie between these two."""
    first, last = max(0, gap - _NEARBY), gap + _NEARBY
    strides = np.diff(loss.axis[first : last + 1])
    stretch = max(1, strides[gap - first] / (median(strides) or np.inf))
    return max(median(gaps[first:last]) * float(stretch), _FINEST_SECONDS)


def _is_clock_change(loss: Series, gap: int, extra_seconds: float) -> bool:
    """Daylight saving adds an hour in the small hours, and a 12-hour clock half a day."""
    if extra_seconds > _LONGEST_PAUSE:
        return True
    at_night = loss.time is not None and loss.time[gap] % (2 * _HALF_DAY) < _SMALL_HOURS
    return any(abs(extra_seconds - shift) < _CLOCK_SLACK for shift in (_HALF_DAY, *[_HOUR] * bool(at_night)))


def _restarted(measurements: Measurements, first: int, last: int) -> bool:
    kinds = (
        EventKind.RESUME,
        EventKind.RELAUNCH,
        EventKind.SETUP,
        EventKind.INTERRUPT,
        EventKind.LAUNCHER,
        EventKind.FATAL,
        EventKind.FINISH,
    )
    whole = measurements.whole.loss
    rewound = whole is not None and whole.count_before(last) - whole.count_before(first) > 1
    return rewound or any(first < event.row <= last for event in measurements.run.events_of(*kinds))


def _may_have_been_busy(measurements: Measurements, loss: Series, gap: int, recurs: bool) -> bool:
    """Whether the pause holds an evaluation, a save or a new epoch, unless others of its kind were all quick."""
    kinds = [series.row for series in measurements.run.with_role(Role.EVAL_LOSS)]
    kinds.append(np.array([event.row for event in measurements.run.events_of(EventKind.CHECKPOINT)], np.int64))
    if loss.epoch is not None:
        kinds.append(loss.row[1:][loss.epoch[1:] != loss.epoch[:-1]])
    held = [rows for rows in kinds if ((rows >= loss.row[gap]) & (rows <= loss.row[gap + 1])).any()]
    return any(recurs or len(rows) < SHORT_WINDOW for rows in held)


def _allowance(gaps: Floats, thresholds: Thresholds) -> float:
    """Generous, because a long evaluation looks just the same until it ends."""
    return max(
        _SIMILAR * thresholds["least-seconds"],
        thresholds["times-usual"] * median(gaps[-_NEARBY:]) if len(gaps) else 0,
        _SIMILAR * gaps.max(initial=0),
    )


def _last_line(words: Quote | None) -> tuple[str, ...]:
    return (f"The last line is: {words.text[:_LONGEST_QUOTE]}",) if words else ()


def _never_went_on(measurements: Measurements, loss: Series, gaps: Floats, thresholds: Thresholds) -> Iterator[Symptom]:
    run, words = measurements.run, measurements.run.last_words
    last_line = run.origin.line_of(int(loss.row[-1]))
    if run.trailing_seconds is None or run.trailing_seconds < _allowance(gaps, thresholds) or words is None:
        return
    ended = run.reached_last_step or run.ends_with(EventKind.FINISH, EventKind.INTERRUPT)
    if ended or Topic.AT_WORK in words.topics or (words.line or 0) - (last_line or 0) < _LEAST_LATER_LINES:
        return
    at = loss.moment(-1)
    message = f"No new step after {at}, though the log went on for {duration(run.trailing_seconds)}"
    yield Symptom(
        Size.RUINOUS,
        message,
        at,
        loss.name,
        # A job that waits says the same again and again. Other lines may be from a later job that shares the file.
        certainty=Certainty.SURE if words.is_heartbeat else Certainty.LIKELY,
        details=_last_line(words),
        tags=frozenset({Tag.NEVER_WENT_ON}),
    )


def _still_waiting(measurements: Measurements, gaps: Floats, thresholds: Thresholds) -> Iterator[Symptom]:
    live, run = measurements.run.live, measurements.run
    shown = run.loss or run.counter
    if live is None or shown is None or (run.loss is None and not run.has_stepped):
        return
    if run.finished or (run.reached_last_step and not (live.job_alive and live.timeout is not None)):
        return
    # Until a few readings have shown the pace, the next may be hours away.
    least = thresholds["live-seconds"] * (1 if len(shown) >= SHORT_WINDOW else _SIMILAR)
    allowance = max(least, _allowance(gaps, thresholds), _SIMILAR * live.longest_wait)
    at_work = run.last_words is not None and Topic.AT_WORK in run.last_words.topics and live.quiet_for < least
    if live.timeout is not None:
        allowance = live.timeout
    elif at_work:
        return
    if live.silent_for > allowance:
        at = shown.moment(-1)
        message = f"No new step for {duration(live.silent_for)}, since {at}"
        yield Symptom(
            Size.RUINOUS,
            message,
            at,
            shown.name if run.loss else None,
            details=_last_line(run.last_words),
            hedged_message=f"{message}, but {live.excuse}",
            tags=frozenset({Tag.NEVER_WENT_ON}),
        )


RULE = Rule(
    "hang",
    "A long time passed with no new step",
    _MANUAL,
    _check,
    {
        "least-seconds": Setting(
            600, "The shortest pause reported: NCCL's own timeout. Three times this to fail a log."
        ),
        "live-seconds": Setting(
            3600, "The least wait before a followed run counts as hung. Evaluations can be silent."
        ),
        "times-usual": Setting(20, "Least pause as a multiple of the usual time between readings."),
    },
    traits=RuleTraits(Subject.JOB, recurs=True),
    spans_stages=True,
)
