"""A data frame as pandas shows it in a notebook. Most hold data or results, and a few a training's history."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np

from loss_doctor.formats.vocabulary import Sense, Vocabulary
from loss_doctor.model.arrays import Mask

_HIDDEN = "..."
_NAN = "NaN"  # which pandas shows for a missing value too


def history_in(table: Sequence[Sequence[str]], vocabulary: Vocabulary) -> str | None:
    """Returns a line for each row of a whole history, "" if the frame has no loss, and None for any other."""
    header, *rows = [row for row in table if row] or [[]]
    if not any(vocabulary.means(name, Sense.LOSS) for name in header):
        return ""
    has_counter = any(vocabulary.means(name, Sense.STEP, Sense.EPOCH) for name in header)
    if not has_counter or not all(_is_a_numbered_row(row, header) for row in rows):
        return None
    has_value = np.array(rows, np.str_).reshape(-1, len(header)) != _NAN
    is_a_loss = np.array([vocabulary.means(name, Sense.LOSS) for name in header])
    is_logged = has_value | _is_a_true_nan(has_value, is_a_loss)
    return "\n".join(
        ", ".join(f"{name}: {cell}" for name, cell in compress(zip(header, row, strict=True), logged) if name)
        for row, logged in zip(rows, is_logged, strict=True)
    )


def _is_a_numbered_row(row: Sequence[str], header: Sequence[str]) -> bool:
    """False of the dots that stand for hidden cells, and of statistics such as "mean"."""
    return len(row) == len(header) and row[0].isdigit() and _HIDDEN not in row


def _is_a_true_nan(has_value: Mask, is_a_loss: Mask) -> Mask:
    """Marks the cells in which a NaN is a result, and not a blank.

    It is in a row with no loss at all. It is too in a column that had a value in every row until then, unless that
    row is of another kind, such as an evaluation's or a summary.
    """
    has_no_loss = ~has_value[:, is_a_loss].any(axis=1, keepdims=True)
    has_gaps = (has_value[1:] & ~has_value[:-1]).any(axis=0)
    is_in_every_row = has_value[:1].all(axis=0) & ~has_gaps
    is_another_kind = has_value[:, is_a_loss & ~is_in_every_row].any(axis=1, keepdims=True)
    return np.asarray((has_no_loss & is_a_loss) | (is_in_every_row & ~is_another_kind))
