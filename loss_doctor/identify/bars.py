"""Steps from a progress bar that shows no loss, for readings that are printed beside it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.identify.behaviour import varies
from loss_doctor.identify.survey import MOSTLY, Survey
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import BARE_BAR, Column, EventKind, total_of
from loss_doctor.model.series import Series, Trait
from loss_doctor.stats.robust import median, resolution

_FOUR_DIGITS = 1e-3  # newer versions of Trainer round the epoch to this share of its value
_SAMPLE = 1000  # readings; the logging interval shows long before that
_MOST_WITHOUT_A_BAR = 0.4  # of the readings: if more come before the bar's first draw, it counts something else
_LAG = 1  # step, by which a bar may be behind the reading that is printed beside it
_ROUND_NUMBERS = (1000, 500, 100, 50, 10, 5, 1)
_MOST_STRAY_FALLS = 2  # of a bar's count, that torn lines may explain
# These two bound the work on a long log.
_MOST_FALLS = 1000
_READINGS_CHECKED = 10_000


def training_bar(survey: Survey, rows: Ints | None) -> Column | None:
    """Returns the bare bar that counts training steps: the one whose total is most often seen at the loss's `rows`."""
    bar, totals = survey.log.column(BARE_BAR), survey.log.column(total_of(BARE_BAR))
    if bar is None or totals is None:
        return None
    if rows is None:
        # With no loss to go by, a bar counts steps only if it comes after training was announced.
        begun = survey.event_rows(EventKind.SETUP).max(initial=0)
        last = bar.select((totals.on(bar.row) == totals.value[-1]) & (bar.row >= begun))
        return last if len(last) else None
    shown = totals.latest(rows)
    if np.isnan(shown).all():
        return None
    if varies(shown):
        distinct, counts = np.unique(shown[np.isfinite(shown)], return_counts=True)
        total = distinct[counts == counts.max()].max()  # an evaluation is the shorter, as a rule
    else:
        total = np.nanmax(shown)
    has_that_total = totals.on(bar.row) == total
    return bar if has_that_total.all() else bar.select(has_that_total)


def steps_from_bar(bar: Column, rows: Ints, epoch: Floats | None, is_hf_trainer: bool) -> Floats | None:
    """Returns steps for readings that are printed beside a progress bar, as Hugging Face's are, or None if it has none.

    Buffering makes readings land in bursts after a later bar, and a throttled bar lags. Both are undone by
    fitting the constant logging interval to the last reading of each burst.
    """
    # Only Trainer's readings are known to belong to a bar that was over before the first of them.
    if bar.row[-1] < rows[0] and len(rows) > 1 and not is_hf_trainer:
        return None
    shown = bar.latest(rows)
    if len(rows) > 1 and not is_hf_trainer and not varies(shown):
        return None
    is_up_to_date = len(rows) > 1 and shown[0] > 0 and (shown == shown[0] * np.arange(1, len(rows) + 1)).all()
    steps = _redrawn_below(bar, rows) if is_hf_trainer and not is_up_to_date else None
    if steps is None:
        if np.isnan(shown).mean() > _MOST_WITHOUT_A_BAR or (len(bar) > 1 and not varies(bar.value)):
            return shown if len(rows) == 1 and np.isfinite(shown).all() else None
        steps = _fitted(shown)
    if steps is None or epoch is None or not is_hf_trainer:
        return steps
    return _corrected_by_epoch(steps, epoch) if _moves_with_the_epoch(steps, epoch) else None


def _moves_with_the_epoch(steps: Floats, epoch: Floats) -> bool:
    """Trainer's own count does. A bar that does not is an evaluation's, or another launch's."""
    moves, epoch_moves = np.diff(steps), np.diff(epoch)
    forward, back = moves[epoch_moves > 0], moves[epoch_moves < 0]
    stands_still = (forward == 0).sum() > max(_MOST_STRAY_FALLS, (1 - MOSTLY) * len(forward))
    return bool((forward < 0).sum() <= _MOST_STRAY_FALLS and not stands_still and (back < 0).all())


def with_doubt_about_steps(series: Series, bar: Column | None) -> Series:
    """Marks steps from a bare bar as estimates, unless it shows each of them just above or below its reading."""
    if bar is None or bar.name != BARE_BAR or series.step is None:
        return series
    below = np.searchsorted(bar.row, series.row, side="right").clip(max=len(bar) - 1)
    is_shown = (series.step == bar.latest(series.row)) | (series.step == bar.value[below])
    return series if is_shown.all() else replace(series, traits=series.traits | {Trait.ESTIMATED_STEPS})


def _redrawn_below(bar: Column, rows: Ints) -> Floats | None:
    """Returns the bar's count just below each reading, or None if the bar is not drawn there.

    Trainer prints through tqdm, which then draws the bar again, up to date. That needs output with no buffer.
    """
    below = np.searchsorted(bar.row, rows, side="right")
    if below[0] == len(bar) or not (np.diff(below) > 0).all():
        return None
    nearest = np.minimum(below, len(bar) - 1)
    steps = bar.value[nearest]
    if (bar.row[nearest] - rows <= 1).mean() <= MOSTLY:
        return None
    interval = median(np.diff(steps[:_SAMPLE])) if len(steps) > 1 else steps[0]
    log_ends_with_a_reading = below[-1] == len(bar)
    if not interval >= 1 or (log_ends_with_a_reading and len(steps) < 3):
        return None
    if log_ends_with_a_reading:
        steps[-1] = steps[-2] + interval
    return steps if ((steps % interval == 0) | (steps == 1)).mean() > MOSTLY else None


def _corrected_by_epoch(steps: Floats, epoch: Floats) -> Floats:
    """Shifts steps that are all out by up to an interval. A fractional epoch shows that, since it is 0 at step 0."""
    gained = epoch[-1] - epoch[0]
    if len(steps) < 3 or not gained > 0 or not (np.diff(steps) > 0).all():
        return steps
    interval = median(np.diff(steps[:_SAMPLE]))
    steps_an_epoch = (steps[-1] - steps[1]) / (epoch[-1] - epoch[1])
    rounding = max(resolution(epoch), _FOUR_DIGITS * epoch[1])
    if not rounding * steps_an_epoch * (1 + 2 * epoch[1] / gained) < interval:
        return steps
    shift = np.round(epoch[1] * steps_an_epoch / interval) * interval - steps[1]
    if not 0 < abs(shift) <= interval:
        return steps
    shifted: Floats = steps + shift
    shifted[0] = max(1, np.round(epoch[0] * steps_an_epoch / interval) * interval)
    return shifted


def _fitted(shown: Floats) -> Floats | None:
    """Returns the counts that the bar showed at the readings, evened out, or None if too few of them differ."""
    strides = np.diff(shown)
    if not len(strides):
        return shown
    if (strides == np.median(strides[:_SAMPLE])).mean() > MOSTLY and strides.all() and np.isfinite(shown[0]):
        return shown
    steps = shown.copy()
    for part in np.split(np.arange(len(shown)), np.flatnonzero(strides < 0)[:_MOST_FALLS] + 1):
        steps[part] = _evenly_spaced(shown[part])
    # A bar drawn less often than the readings still places them better than a rounded epoch does.
    checked = steps[:_READINGS_CHECKED]
    return steps if len(np.unique(checked)) > len(checked) / 10 + 1 else None


def _evenly_spaced(shown: Floats) -> Floats:
    """Returns steps at a constant interval that fits the last reading of each burst, or `shown` if none fits."""
    lasts = np.flatnonzero(np.append(shown[1:] > shown[:-1], np.isfinite(shown[-1])))
    if not len(lasts):
        return shown
    if len(lasts) <= len(shown) / 2 and (interval := _roundest_interval(shown[lasts], lasts + 1)):
        return interval * np.arange(1.0, len(shown) + 1)
    if len(lasts) > 1:
        typical = np.median(np.diff(shown[lasts]) / np.diff(lasts))
        overall = (shown[lasts[-1]] - shown[lasts[0]]) / (lasts[-1] - lasts[0])
    else:
        typical = overall = shown[-1] // len(shown)
    for interval in dict.fromkeys(np.round([typical, overall]).clip(1)):
        offsets = np.round(shown[lasts] / interval) - lasts
        offset = np.sort(offsets)[(len(offsets) - 1) // 2]
        # One count alone can only confirm steps that begin at the start. The bar may have stopped being recorded.
        if 0 <= offset <= (np.inf if len(lasts) > 1 else 1) and (np.abs(offsets - offset) <= 1).mean() > MOSTLY:
            return np.asarray(np.maximum((np.arange(len(shown)) + offset) * interval, 1))
    return shown


def _roundest_interval(shown: Floats, readings: Ints) -> int | None:
    """Returns the interval at which just so many readings are due by each count, or None if there is none.

    A buffer is let out at any step between two readings, or by the next, so several may fit. People choose round ones.
    """
    shortest, longest = (shown / (readings + 1)).max(), ((shown + _LAG) / readings).min()
    rounded = (int(longest // unit * unit) for unit in _ROUND_NUMBERS)
    return next((interval for interval in rounded if interval >= shortest), None)
