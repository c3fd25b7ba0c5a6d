"""Where the epochs of a run begin, and what its loss does there."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.run import Run
from loss_doctor.model.series import Series

_ROWS_OF_A_HEADING = 2  # above the first reading; an epoch that is last named further up is a setting
_ROUNDING = 1e-6  # a fractional epoch that is this far past a whole number is still that number


def epochs_completed(run: Run, rows: Ints) -> Floats | None:
    """How often the data had been gone through in full before each row. None where the log counts no epochs."""
    if run.epochs is None:
        return None
    counter = run.epochs.select(np.isfinite(run.epochs.value))
    if not len(counter) or (run.loss and counter.row[-1] < run.loss.row[0] - _ROWS_OF_A_HEADING):
        return None
    epoch = np.nan_to_num(counter.latest(rows), nan=counter.value[0])
    # Whole epochs are numbered from 0 or from 1. In fractions, 1.0 is the end of the first.
    counts_from_zero = counter.value.min() == 0 and not (counter.value % 1).any()
    return np.asarray(epoch if counts_from_zero else np.ceil(epoch - _ROUNDING) - 1).clip(0)


def is_in_first_epoch(run: Run, row: int) -> bool | None:
    done = epochs_completed(run, np.array([row]))
    return None if done is None else bool(done[0] == 0)


def epoch_starts(run: Run, series: Series) -> Ints:
    """The index of the first reading of each epoch but the first."""
    done = epochs_completed(run, series.row)
    return np.zeros(0, np.int64) if done is None else np.flatnonzero(np.diff(done) > 0) + 1
