"""A bar that shows the mean of its epoch so far is wild at first and then drifts, which can look like any trouble."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.log import Fact
from loss_doctor.model.run import Run, Series
from loss_doctor.stats.robust import median

_LEAST_MOVES = 8
# The later half of an epoch moves a third as much as the earlier. A batch loss moves alike in both.
_CALMER = 0.7
# In standard errors, by the median move. It is wide because the luckiest of many readings is taken, and tails are long.
_MARGIN = 6.0
_LITTLE_LEFT = 0.5  # of the mean's excess, in the batches since


def is_one_bad_batch(run: Run, loss: Series, onset: int) -> bool:
    """Whether a jump in the last epoch is only being averaged away, by batches as good as those before it."""
    if Fact.RUNNING_MEAN not in run.facts or loss.step is None or loss.unit != "step" or not 0 < onset < len(loss) - 1:
        return False
    batches, means = loss.step[onset:] + (loss.step.min() == 0), loss.value[onset:]
    if not (np.diff(batches) > 0).all():
        return False
    since = (means[-1] * batches[-1] - means[0] * batches[0]) / (batches[-1] - batches[0])
    return bool(since - loss.value[onset - 1] < _LITTLE_LEFT * (means[-1] - loss.value[onset - 1]))


def is_within_batch_noise(run: Run, loss: Series, onset: int, end: int | None = None) -> bool:
    """Whether no running mean from the onset to the end is surely higher than some mean before it."""
    if Fact.RUNNING_MEAN not in run.facts or loss.step is None or loss.unit != "step" or not onset:
        return False
    if not (loss.value > 0).all() or not np.isfinite(loss.step).all():
        return False
    batches, height = np.maximum(loss.step + (loss.step.min() == 0), 1), np.log(loss.value)
    within = np.flatnonzero(np.diff(batches) > 0)
    if len(within) < _LEAST_MOVES:
        return False
    count, added = batches[within + 1], np.diff(batches)[within]
    moves = np.abs(np.diff(height)[within]) / np.sqrt(added)
    is_late = count > median(count)
    if not is_late.any() or median(moves[is_late]) > _CALMER * median(moves[~is_late]):
        return False
    error = _MARGIN * median(moves * count) / np.sqrt(batches)
    return bool((height - error)[onset:end].max() <= (height + error)[:onset].min())
