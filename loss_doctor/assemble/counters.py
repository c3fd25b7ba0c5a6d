"""Finds the step, epoch and time of each reading."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import BAR, CLOCK, ELAPSED, IDLE_BAR, Column, EventKind, Log, Role, total_of
from loss_doctor.model.run import Series
from loss_doctor.vocabulary import step_priority, time_priority

# A counter belongs to a series if it is beside this share of its readings.
_BESIDE = 0.6
_MILLISECOND_STAMPS = 1e11  # as seconds, this would be the year 5000
_SECONDS_A_DAY = 86_400
# A time of day that falls by more than a clock change has passed midnight.
_MIDNIGHT_FALL = 4000
_MOSTLY, _NEARLY_ALWAYS = 0.8, 0.97


class Counters(NamedTuple):
    step: Floats | None = None
    epoch: Floats | None = None
    total: Floats | None = None
    source: Column | None = None  # of the steps


def _beside(column: Column, rows: Ints) -> Floats | None:
    values = column.on(rows)
    missing = np.isnan(values)
    if missing.mean() > 1 - _BESIDE:
        return None
    return np.where(missing, column.latest(rows), values) if missing.any() else values


def _nearby(column: Column, rows: Ints) -> Floats:
    """From a line of its own: above each reading, unless one follows each."""
    follows = len(column.row) == len(rows) and (column.row > rows).all() and (column.row[:-1] < rows[1:]).all()
    return column.value if follows else column.latest(rows)


def _rises(values: Floats) -> bool:
    """What a number with no name must do to pass for a step, and not for a rank or a batch size."""
    return len(values) > 2 and (values[1:] > values[:-1]).mean() > _NEARLY_ALWAYS


def _varies(values: Floats) -> bool:
    return len(values) == 1 or bool(np.fmax.reduce(values) > np.fmin.reduce(values))


def _moving_share(values: Floats) -> float:
    return float((values[1:] != values[:-1]).mean()) if len(values) > 1 else 1.0


def find_counters(log: Log, rows: Ints) -> Counters:
    epoch = _epochs(log, rows)
    steps = [column for column in log.with_role(Role.STEP) if column.name != IDLE_BAR]
    found = [(column, values) for column in steps if (values := _beside(column, rows)) is not None and _varies(values)]
    found = [(column, values) for column, values in found if step_priority(column.name) or _rises(values)]
    if not found and log.printed:  # a record may span lines
        above = [(column, _nearby(column, rows)) for column in steps if step_priority(column.name)]
        found = [
            (c, values)
            for c, values in above
            if np.isfinite(values).mean() > _MOSTLY and _moving_share(values) > _MOSTLY
        ]
    if not found:
        return Counters(epoch=epoch)

    def merit(candidate: tuple[Column, Floats]) -> tuple[bool, bool, int]:
        column, values = candidate
        unexplained_falls = epoch is None and int((values[1:] < values[:-1]).sum()) > 1
        # A bar's title may show a step that changes only now and then.
        lags = _moving_share(values) < 0.5 * max(_moving_share(other) for _, other in found)
        return not unexplained_falls, not lags, step_priority(column.name)

    column, values = max(found, key=merit) if len(found) > 1 else found[0]
    totals = next((total for total in log.with_role(Role.TOTAL) if total.name == total_of(column.name)), None)
    return Counters(values, epoch, totals.on(rows) if totals else None, column)


def _epochs(log: Log, rows: Ints) -> Floats | None:
    columns = log.with_role(Role.EPOCH)
    for column in columns:
        if (values := _beside(column, rows)) is not None:
            return values
    # Otherwise it is announced on a line of its own, above the readings.
    above = [_nearby(column, rows) for column in columns if log.printed]
    return max((values for values in above if np.isfinite(values).any()), key=_moving_share, default=None)


def main_bar(log: Log) -> Column | None:
    """The bare progress bar that counts training steps: the one whose total is most often seen as training goes."""
    named = {column.name: column for column in log.columns}
    bar, totals = named.get(IDLE_BAR), named.get(total_of(IDLE_BAR))
    losses = log.with_role(Role.LOSS)
    if bar is None or totals is None:
        return None
    if not losses:
        # With no loss to go by, a bar counts steps only if it comes after training was announced.
        begun = [event.row for event in log.events if event.kind is EventKind.SETUP]
        last = bar.select((totals.on(bar.row) == totals.value[-1]) & (bar.row >= max(begun, default=0)))
        return last if len(last.row) else None
    shown = totals.latest(max(losses, key=lambda column: len(column.row)).row)
    if np.isnan(shown).all():
        return None
    if np.nanmin(shown) == np.nanmax(shown):
        total = np.nanmax(shown)
    else:
        distinct, counts = np.unique(shown[np.isfinite(shown)], return_counts=True)
        total = distinct[counts.argmax()]
    ours = totals.on(bar.row) == total
    return bar if ours.all() else bar.select(ours)


def steps_from_bar(bar: Column, rows: Ints) -> Floats | None:
    """Steps for readings that are printed beside a progress bar, as Hugging Face's are.

    Buffering makes readings land in bursts after a later bar, and a throttled bar lags. Both are undone by
    fitting the constant logging interval to the last reading of each burst.
    """
    shown = bar.latest(rows)
    if np.isnan(shown).mean() > 1 - _BESIDE or not _varies(bar.value):
        return shown if len(rows) == 1 and np.isfinite(shown).all() else None
    strides = np.diff(shown)
    if not len(strides) or (
        (strides == np.median(strides[:1000])).mean() > _MOSTLY and strides.all() and np.isfinite(shown[0])
    ):
        return shown
    steps = shown.copy()
    for part in np.split(np.arange(len(shown)), np.flatnonzero(strides < 0)[:1000] + 1):
        steps[part] = _regular(shown[part])
    # A bar drawn less often than the readings still places them better than a rounded epoch does.
    return steps if len(np.unique(steps[:10_000])) > min(len(steps), 10_000) / 10 + 1 else None


def _regular(shown: Floats) -> Floats:
    lasts = np.flatnonzero(np.append(shown[1:] > shown[:-1], np.isfinite(shown[-1])))
    if not len(lasts):
        return shown
    spans = np.diff(shown[lasts]) / np.diff(lasts)
    overall = (shown[lasts[-1]] - shown[lasts[0]]) / (lasts[-1] - lasts[0]) if len(spans) else shown[-1] // len(shown)
    for interval in dict.fromkeys(np.round([np.median(spans) if len(spans) else overall, overall]).clip(1)):
        offsets = np.round(shown[lasts] / interval) - lasts
        offset = np.sort(offsets)[(len(offsets) - 1) // 2]
        if offset >= 0 and (np.abs(offsets - offset) <= 1).mean() > _MOSTLY:
            return np.asarray(np.maximum((np.arange(len(shown)) + offset) * interval, 1))
    return shown


def find_times(log: Log, rows: Ints) -> Floats | None:
    """Seconds on any clock that runs forwards. Many logs also call the duration of a step "time"."""
    for column in sorted(
        log.with_role(Role.TIME), key=lambda column: (column.name == ELAPSED, -time_priority(column.name))
    ):
        values = (
            column.latest(rows) if log.printed and len(column.row) >= _BESIDE * len(rows) else _beside(column, rows)
        )
        if values is None or len(values) < 2 or not _varies(values):
            continue
        gaps = np.diff(values)
        if column.name == CLOCK and np.nanmax(values) < _SECONDS_A_DAY:
            return np.asarray(values + _SECONDS_A_DAY * np.append(0, np.cumsum(gaps < -_MIDNIGHT_FALL)))
        if column.name in (CLOCK, ELAPSED) or ((gaps < 0).mean() < 0.05 and (gaps > 0).mean() > 0.2):
            return values / 1000 if np.nanmin(values) > _MILLISECOND_STAMPS else values
    return None


def trailing_seconds(log: Log, loss: Series) -> float | None:
    """How long the log went on after its last reading."""
    clock = next((column for column in log.with_role(Role.TIME) if column.name == CLOCK), None)
    if clock is None or log.last_time is None or not np.isfinite(last := float(clock.latest(loss.row[-1:])[0])):
        return None
    seconds = log.last_time - last
    if min(last, log.last_time) >= _SECONDS_A_DAY:
        return seconds
    # With only times of day, another writer's time zone looks like a long wait. So both must lack a date.
    return (
        (seconds + _MIDNIGHT_FALL) % _SECONDS_A_DAY - _MIDNIGHT_FALL
        if max(last, log.last_time) < _SECONDS_A_DAY
        else None
    )


def is_redrawn(column: Column) -> bool:
    return BAR in column.counters
