"""A data frame as pandas shows it in a notebook. Most hold data or results, and a few a training's history."""

from __future__ import annotations

from collections.abc import Sequence

from loss_doctor.formats.vocabulary import Sense, Vocabulary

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
    is_missing = [[cell == _NAN for cell in column] for column in zip(*rows, strict=True)]
    # Trainer's last row is a summary, with columns of its own and no loss.
    if len(rows) > 1 and any(all(column[:-1]) and not column[-1] for column in is_missing):
        rows = rows[:-1]
    # A broken loss stays NaN. A column that has values after a NaN was only not logged there.
    has_gaps = [column != sorted(column) for column in is_missing]
    return "\n".join(_as_line(header, row, has_gaps) for row in rows)


def _is_a_numbered_row(row: Sequence[str], header: Sequence[str]) -> bool:
    """False of the dots that stand for hidden cells, and of statistics such as "mean"."""
    return len(row) == len(header) and row[0].isdigit() and _HIDDEN not in row


def _as_line(header: Sequence[str], row: Sequence[str], has_gaps: Sequence[bool]) -> str:
    cells = zip(header, row, has_gaps, strict=True)
    return ", ".join(
        f"{name}: {cell}" for name, cell, may_be_blank in cells if name and not (may_be_blank and cell == _NAN)
    )
