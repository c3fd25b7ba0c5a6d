"""Whether two runs saw the same batches. Hard and easy batches make the same zigzag in both."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.series import Role
from loss_doctor.parity.shared import SharedSeries
from loss_doctor.stats.robust import SHORT_WINDOW, median, noise

_PER_BATCH_ROLES = (Role.LOSS, Role.GRAD_NORM, Role.REWARD)
_OPENING_READINGS = 30  # are also correlated by themselves, since runs that end far apart may be alike only at first
_MOST_READINGS = 4096  # bounds the work of correlating at every shift
_LEAST_TO_CORRELATE = 12  # readings; fewer can zigzag alike by chance
_WELL_WITHIN_NOISE = 0.1  # of the noise from batch to batch; other batches give a gap of about that noise
_TOO_CLOSE_FOR_CHANCE = 1e-4  # a relative gap, for where there are too few readings to show their noise
_MANY_DIGITS = 1e-5  # a relative gap that other batches would not give even once
_LARGEST_CHANCE_LEVEL = 13.0  # nats: ln of more tokens than any vocabulary has
_LEAST_CORRELATION = 0.5  # of ranks; that of other batches is 0
# Standard errors by which a correlation must pass 0, and by which the highest among many shifts must.
_SIGMAS, _SIGMAS_OVER_ALL_SHIFTS = 3.0, 4.5
_ERROR_INFLATION = 1.4  # of that standard error, since neighbouring bends share readings


def have_same_batches(series: Sequence[SharedSeries]) -> bool:
    """Whether the runs saw the same batches at the start of the steps that they share."""
    per_batch = [shared for shared in series if shared.role in _PER_BATCH_ROLES and not shared.is_held_out]
    tested = per_batch or series[:1]
    return any(map(_starts_close, tested)) or any(_zigzags_alike(shared.old, shared.new) for shared in tested)


def _starts_close(shared: SharedSeries) -> bool:
    """Whether the first readings agree more closely than those of other batches could."""
    old = shared.old[: 2 * SHORT_WINDOW]
    gaps = np.abs(shared.gap[:SHORT_WINDOW])
    if not old[:SHORT_WINDOW].any():
        return False  # a loss that is 0 by construction is so on any batch
    # One reading is enough if it agrees in many digits, unless it is at chance level, which any batch gives.
    is_at_chance = shared.role is Role.LOSS and _is_chance_level(old[0])
    if gaps[0] + shared.last_digit[0] <= _MANY_DIGITS and old[0] and not is_at_chance:
        return True
    relative_noise = noise(np.diff(old)) / (np.abs(old).mean() or 1) if len(old) > SHORT_WINDOW else 0
    return median(gaps) <= max(_WELL_WITHIN_NOISE * np.nan_to_num(relative_noise), _TOO_CLOSE_FOR_CHANCE)


def _is_chance_level(loss: float) -> bool:
    """Whether a loss is ln(k), that of an even guess among a whole number of classes."""
    if not 0 < loss < _LARGEST_CHANCE_LEVEL:
        return False
    classes = math.exp(loss)
    return abs(classes - round(classes)) <= 2 * _MANY_DIGITS * classes


def _zigzag(values: Floats) -> Floats:
    """Returns the standardised ranks of a curve's bends (second differences), which no trend or spike can sway."""
    values = np.nan_to_num(values[:_MOST_READINGS], posinf=0, neginf=0)
    bends = np.diff(np.log(values) if values.min() > 0 else values, 2)
    distinct, indices, counts = np.unique(bends, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[indices]
    return np.asarray((ranks - ranks.mean()) / ranks.std()) if len(distinct) > 1 else np.zeros(len(bends))


def _needed_correlation(readings: Floats | int, sigmas: float) -> Floats:
    return np.maximum(_LEAST_CORRELATION, np.tanh(sigmas * _ERROR_INFLATION / np.sqrt(readings)))


def _zigzags_alike(old: Floats, new: Floats) -> bool:
    for count in sorted({min(len(old), _OPENING_READINGS), min(len(old), _MOST_READINGS)}):
        if count >= _LEAST_TO_CORRELATE:
            correlation = np.mean(_zigzag(old[:count]) * _zigzag(new[:count]))
            if correlation >= _needed_correlation(count, _SIGMAS):
                return True
    return False


def batch_shift(old: Floats, new: Floats) -> int | None:
    """Returns the index of the old loss whose batch the new run begins with, or None if it sees other batches.

    The index is negative if the old run's first batch comes later in the new one.
    """
    if min(len(old), len(new)) < _OPENING_READINGS:
        return None
    old_zigzag, new_zigzag = _zigzag(old), _zigzag(new)
    overlaps = np.correlate(np.ones(len(old_zigzag)), np.ones(len(new_zigzag)), "full")
    correlations = np.correlate(old_zigzag, new_zigzag, "full") / overlaps
    is_long_enough = overlaps >= _OPENING_READINGS - 2  # there are two bends fewer than readings
    is_alike = is_long_enough & (correlations >= _needed_correlation(overlaps, _SIGMAS_OVER_ALL_SHIFTS))
    if not is_alike.any():
        return None
    evidence = np.where(is_alike, correlations * np.sqrt(overlaps), -math.inf)
    return int(evidence.argmax()) - (len(new_zigzag) - 1)
