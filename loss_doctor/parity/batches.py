"""Whether two runs saw the same batches. Hard and easy batches make the same zigzag in both."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.run import Role
from loss_doctor.parity.shared import Shared
from loss_doctor.stats.robust import SHORT_WINDOW, median, noise

_OF_A_BATCH = (Role.LOSS, Role.GRAD_NORM, Role.REWARD)
_OPENING, _MOST_READINGS = 30, 4096
_WELL_WITHIN_NOISE = 0.1  # of the scatter from batch to batch; other batches give a gap of about that scatter
_TOO_CLOSE_FOR_CHANCE = 1e-4  # where there are too few readings to show a scatter
_MANY_DIGITS = 1e-5
_LARGEST_GUESS = 13.0  # nats: ln of more tokens than any vocabulary has
_ALIKE = 0.5  # a rank correlation; that of other batches is 0
# Standard errors of such a correlation, and of the highest among many lags. Neighbouring bends share readings.
_BEYOND_CHANCE, _BEYOND_ANY_LAG, _SHARED_READINGS = 3.0, 4.5, 1.4
_LEAST_TO_CORRELATE = 12


def have_same_batches(series: Sequence[Shared]) -> bool:
    """At the start of the steps that they share."""
    of_batches = [one for one in series if one.role in _OF_A_BATCH and not one.is_held_out] or series[:1]
    return any(map(_starts_close, of_batches)) or any(_zigzags_alike(one.old, one.new) for one in of_batches)


def _starts_close(shared: Shared) -> bool:
    old, gaps = shared.old[: 2 * SHORT_WINDOW], np.abs(shared.gap[:SHORT_WINDOW])
    if not old[:SHORT_WINDOW].any():
        return False  # a loss that is 0 by construction is so on any batch
    # One reading is enough if it agrees in many digits, unless it is the ln(k) that any batch gives an even guess.
    is_a_guess = shared.role is Role.LOSS and 0 < old[0] < _LARGEST_GUESS and _is_whole(math.exp(old[0]))
    if gaps[0] + shared.last_digit[0] <= _MANY_DIGITS and old[0] and not is_a_guess:
        return True
    scatter = noise(np.diff(old)) / (np.abs(old).mean() or 1) if len(old) > SHORT_WINDOW else 0
    return median(gaps) <= max(_WELL_WITHIN_NOISE * np.nan_to_num(scatter), _TOO_CLOSE_FOR_CHANCE)


def _is_whole(classes: float) -> bool:
    return abs(classes - round(classes)) <= 2 * _MANY_DIGITS * classes


def _zigzag(values: Floats) -> Floats:
    """The ranks of its bends, centred and of unit variance, which neither a trend nor a spike can sway."""
    values = np.nan_to_num(values[:_MOST_READINGS], posinf=0, neginf=0)
    bends = np.diff(np.log(values) if values.min() > 0 else values, 2)
    distinct, places, counts = np.unique(bends, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[places]
    return np.asarray((ranks - ranks.mean()) / ranks.std()) if len(distinct) > 1 else np.zeros(len(bends))


def _least_correlation(readings: Floats | int, errors: float) -> Floats:
    return np.maximum(_ALIKE, np.tanh(errors * _SHARED_READINGS / np.sqrt(readings)))


def _zigzags_alike(old: Floats, new: Floats) -> bool:
    """Runs that part widely may be alike only at first."""
    for count in sorted({min(len(old), _OPENING), min(len(old), _MOST_READINGS)}):
        if count >= _LEAST_TO_CORRELATE:
            correlation = np.mean(_zigzag(old[:count]) * _zigzag(new[:count]))
            if correlation >= _least_correlation(count, _BEYOND_CHANCE):
                return True
    return False


def replayed_from(old: Floats, new: Floats) -> int | None:
    """The reading of the old run whose batch the new one begins with, if it goes through the same batches."""
    if min(len(old), len(new)) < _OPENING:
        return None
    theirs, ours = _zigzag(old), _zigzag(new)
    overlaps = np.correlate(np.ones(len(theirs)), np.ones(len(ours)), "full")
    correlations = np.correlate(theirs, ours, "full") / overlaps
    is_alike = (overlaps >= _OPENING - 2) & (correlations >= _least_correlation(overlaps, _BEYOND_ANY_LAG))
    if not is_alike.any():
        return None
    return int(np.where(is_alike, correlations * np.sqrt(overlaps), -math.inf).argmax()) - (len(ours) - 1)
