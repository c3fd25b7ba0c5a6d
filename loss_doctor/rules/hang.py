from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import duration
from loss_doctor.measure import Measurements
from loss_doctor.model.arrays import Floats, Mask
from loss_doctor.model.failures import is_set_up_as_at_first
from loss_doctor.model.log import ELAPSED, EventKind, Quote, Topic
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.series import Series
from loss_doctor.model.stops import stops_in
from loss_doctor.rules.base import Rule, Setting, Size, Skip, Symptom, Tag, Thresholds, required
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import median

_MANUAL = """
A long time passed with no new step, measured against the run's own pace. It is a warning if training went on,
and an error if it never did while the job kept repeating some line.

Pauses that recur, or that hold an evaluation, a checkpoint, a new epoch or a restart, are allowed for.
While following a run, any progress bar that moves counts as progress, and `--hang-timeout` replaces the allowance.
Silence is then only a warning where it proves nothing, as when the job is still busy.
"""
_SIMILAR = 3.0  # waits within this factor of one another are of one kind
_LEAST_READINGS = 5  # that show the run's pace
_SAME_STALL = 5  # readings; long waits closer than this are one stall, and no habit of the job's
_HABITUAL = 0.25  # of the waits; so many long ones are the pace of the job
_FEW_CHORES = 5  # evaluations, saves or epochs; fewer do not show how long one takes
_LONGEST_CHORE_SECONDS = 7200  # an evaluation or a save
_HOUR, _HALF_DAY = 3600, 43_200
_CLOCK_SLACK = 10  # seconds by which a pause may differ from a change of the clock
_SMALL_HOURS = 10_800  # seconds after midnight, within which daylight saving begins
_NEARBY = 50  # readings on either side of a pause, which show the usual wait there
_FINEST_SECONDS = 1.0  # of most time stamps
_MOST_REPORTED = 20  # pauses, the longest first
_LONGEST_QUOTE = 200  # characters
_LEAST_LATER_LINES = 2  # after the last reading; a single one may be a sign-off
_OFTEN_SHORTER = 0.2  # of the epochs; the time on one bar over all epochs falls only at a restart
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
            yield from _from_timing(measurements, thresholds)
        except Skip:
            if not stops:
                raise


def _from_timing(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    """The hangs that the log's time stamps show, or the clock of a live run."""
    loss = measurements.run.loss
    if loss is None or loss.time is None or len(loss) < _LEAST_READINGS:
        if not measurements.run.live:
            has_times = required(loss, "training loss").time is not None
            raise Skip(f"fewer than {_LEAST_READINGS} readings" if has_times else "no times in the log")
        yield from _still_waiting(measurements, np.zeros(0), thresholds)
        return
    # A reading may get the time of another bar, such as an evaluation's. So a wait counts from the latest time yet.
    between_bars = _is_between_two_bars(measurements, loss)  # each epoch's own clock then begins at 0
    since_latest = loss.time[1:] - (loss.time[:-1] if between_bars.any() else np.fmax.accumulate(loss.time[:-1]))
    gaps = np.nan_to_num(np.where(since_latest > 0, since_latest, np.diff(loss.time)), posinf=0).clip(0)
    if _has_a_bar_for_each_reading(measurements, loss):
        gaps = np.nan_to_num(loss.time[1:])
    yield from _pauses(measurements, loss, np.where(between_bars, np.nan, gaps), thresholds)
    if measurements.run.live:
        yield from _still_waiting(measurements, gaps, thresholds)
    else:
        yield from _never_went_on(measurements, loss, gaps, thresholds)


def _pauses(measurements: Measurements, loss: Series, gaps: Floats, thresholds: Thresholds) -> Iterator[Symptom]:
    """The long waits after which training went on. `gaps` holds the seconds from each reading to the next, or NaN."""
    long = np.flatnonzero(gaps[1:] >= thresholds["least-seconds"]) + 1  # the first steps compile and fill caches
    apart = np.count_nonzero(np.diff(long) > 1)  # long waits in a row are one stall
    if apart > _HABITUAL * len(gaps):  # as where each epoch prints a few lines at once
        long = long[gaps[long] > _SIMILAR * median(gaps[long])]
    stalls = np.split(long, np.flatnonzero(np.diff(long) >= _SAME_STALL) + 1)
    long = np.array([stall[gaps[stall].argmax()] for stall in stalls if len(stall)], np.int64)
    for index in long[np.argsort(-gaps[long], kind="stable")][:_MOST_REPORTED].tolist():
        seconds = float(gaps[index])
        usual = _usual_wait(loss, gaps, index)
        similar = int((gaps[long] > seconds / _SIMILAR).sum()) - 1
        is_a_habit = similar >= 2
        if seconds < thresholds["times-usual"] * usual or is_a_habit or _is_clock_change(loss, index, seconds - usual):
            continue
        if _restarted_between(measurements, int(loss.row[index]), int(loss.row[index + 1])):
            continue
        recurs = bool(similar)
        if _may_have_been_busy(measurements, loss, index, recurs) and (recurs or seconds < _LONGEST_CHORE_SECONDS):
            continue
        at = loss.moment(index + 1)
        typical = max(_typical_gap(gaps, index), _FINEST_SECONDS)
        pace = f"{duration(typical)} or less" if typical == _FINEST_SECONDS else f"about {duration(typical)}"
        what = "step" if loss.axis[index + 1] - loss.axis[index] <= 1 else "reading"  # steps may come between readings
        message = f"No new {what} for {duration(seconds)} after {loss.moment(index)}, where the usual wait is {pace}"
        yield Symptom(Size.NOTABLE, message, at, loss.name, at, magnitude=seconds, tags=frozenset({Tag.WENT_ON}))


def _typical_gap(gaps: Floats, index: int) -> float:
    nearby = gaps[max(0, index - _NEARBY) : index + _NEARBY]
    return median(nearby[np.isfinite(nearby)])


def _usual_wait(loss: Series, gaps: Floats, index: int) -> float:
    """The usual seconds between readings near this one, scaled up if more steps than usual follow it."""
    first, last = max(0, index - _NEARBY), index + _NEARBY
    strides = np.diff(loss.axis[first : last + 1])
    stretch = max(1, strides[index - first] / (median(strides) or np.inf))
    return max(_typical_gap(gaps, index) * float(stretch), _FINEST_SECONDS)


def _is_clock_change(loss: Series, index: int, extra_seconds: float) -> bool:
    """Whether the clock jumped: daylight saving adds an hour in the small hours, and a 12-hour clock half a day."""
    if extra_seconds > _LONGEST_PAUSE:
        return True
    at_night = loss.time is not None and loss.time[index] % (2 * _HALF_DAY) < _SMALL_HOURS
    shifts = (_HALF_DAY, _HOUR) if at_night else (_HALF_DAY,)
    return any(abs(extra_seconds - shift) < _CLOCK_SLACK for shift in shifts)


def _is_timed_by_bars(measurements: Measurements) -> bool:
    clock = measurements.run.clock
    return clock is not None and clock.name == ELAPSED


def _is_between_two_bars(measurements: Measurements, loss: Series) -> Mask:
    """Marks the gaps between times that the bars of different epochs had taken. Those are no waits."""
    if not _is_timed_by_bars(measurements) or loss.epoch is None:
        return np.zeros(len(loss) - 1, np.bool_)
    return np.asarray(np.diff(loss.epoch) != 0)


def _has_a_bar_for_each_reading(measurements: Measurements, loss: Series) -> bool:
    """Whether each time is how long its own epoch took. That is the wait itself, and it falls as often as it rises."""
    if not _is_timed_by_bars(measurements) or loss.unit != "epoch" or loss.time is None:
        return False
    return bool((np.diff(loss.time) < 0).mean() > _OFTEN_SHORTER)


def _restarted_between(measurements: Measurements, first_row: int, last_row: int) -> bool:
    kinds = (
        EventKind.RESUME,
        EventKind.RELAUNCH,
        EventKind.SETUP,
        EventKind.LAUNCH,
        EventKind.INTERRUPT,
        EventKind.LAUNCHER,
        EventKind.FATAL,
        EventKind.FINISH,
    )
    logged = measurements.whole.loss
    rewound = logged is not None and logged.count_before(last_row) - logged.count_before(first_row) > 1
    return rewound or any(first_row < event.row <= last_row for event in measurements.run.events_of(*kinds))


def _may_have_been_busy(measurements: Measurements, loss: Series, index: int, recurs: bool) -> bool:
    """Whether the pause holds an evaluation, a save or a new epoch, unless others of its kind were all quick."""
    chore_rows = [series.row for series in measurements.run.others if series.is_held_out]
    chore_rows.append(np.array([event.row for event in measurements.run.events_of(EventKind.CHECKPOINT)], np.int64))
    if loss.epoch is not None:
        chore_rows.append(loss.row[1:][loss.epoch[1:] != loss.epoch[:-1]])
    held = [rows for rows in chore_rows if ((rows >= loss.row[index]) & (rows <= loss.row[index + 1])).any()]
    return any(recurs or len(rows) < _FEW_CHORES for rows in held)


def _allowed_silence(gaps: Floats, thresholds: Thresholds) -> float:
    """The seconds that may pass with no step. It is generous: a long evaluation looks the same until it ends."""
    return max(
        _SIMILAR * thresholds["least-seconds"],
        thresholds["times-usual"] * median(gaps[-_NEARBY:]) if len(gaps) else 0,
        _SIMILAR * gaps.max(initial=0),
    )


def _last_line(last_words: Quote | None) -> tuple[str, ...]:
    return (f"The last line is: {last_words.text[:_LONGEST_QUOTE]}",) if last_words else ()


def _never_went_on(measurements: Measurements, loss: Series, gaps: Floats, thresholds: Thresholds) -> Iterator[Symptom]:
    """Finds a log that went on for long after its last step."""
    run = measurements.run
    last_words = measurements.run.last_words
    last_line = run.origin.line_of(int(loss.row[-1]))
    if run.trailing_seconds is None or run.trailing_seconds < _allowed_silence(gaps, thresholds) or last_words is None:
        return
    ended = run.reached_last_step or run.ends_with(EventKind.FINISH, EventKind.INTERRUPT, EventKind.LAUNCH)
    ended |= any(event.line == last_words.line for event in run.events_of(EventKind.SETUP))  # a new job is starting
    ended |= is_set_up_as_at_first(run, run.events) and not last_words.is_heartbeat
    if ended or Topic.AT_WORK in last_words.topics or (last_words.line or 0) - (last_line or 0) < _LEAST_LATER_LINES:
        return
    at = loss.moment(-1)
    message = f"No new step after {at}, though the log went on for {duration(run.trailing_seconds)}"
    yield Symptom(
        Size.RUINOUS,
        message,
        at,
        loss.name,
        # A job that waits says the same again and again. Other lines may be from a later job that shares the file.
        certainty=Certainty.SURE if last_words.is_heartbeat else Certainty.LIKELY,
        details=_last_line(last_words),
        tags=frozenset({Tag.NEVER_WENT_ON}),
    )


def _still_waiting(measurements: Measurements, gaps: Floats, thresholds: Thresholds) -> Iterator[Symptom]:
    """Finds a live run that has been without a step for too long."""
    live, run = measurements.run.live, measurements.run
    shown = run.loss or run.counter
    if live is None or shown is None or (run.loss is None and not run.has_stepped):
        return
    if run.finished or (run.reached_last_step and not (live.job_alive and live.timeout is not None)):
        return
    # Until a few readings have shown the pace, the next may be hours away.
    least_wait = thresholds["live-seconds"] * (1 if len(shown) >= _LEAST_READINGS else _SIMILAR)
    allowance = max(least_wait, _allowed_silence(gaps, thresholds), _SIMILAR * live.longest_wait)
    at_work = run.last_words is not None and Topic.AT_WORK in run.last_words.topics and live.quiet_for < least_wait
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
