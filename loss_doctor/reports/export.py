"""What was read, as a tidy CSV table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.model.arrays import Floats
from loss_doctor.model.run import Run, Series

HEADER = "run,series,index,step,time,value\n"
_ROWS_A_PIECE = 200_000
_FORMULA_STARTS = ("=", "+", "-", "@")


def export(runs: Sequence[Run]) -> Iterator[str]:
    """Pieces of the table. The main loss of each run comes first."""
    yield HEADER
    for run in runs:
        for series in filter(None, (run.loss, *run.others)):
            yield from _rows(run, series)


def _cell(text: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    text = masked(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _rows(run: Run, series: Series) -> Iterator[str]:
    import polars as pl

    def labels(values: Floats | None) -> pl.Series:
        column = pl.Series(np.full(len(series), np.nan) if values is None else values).fill_nan(None)
        return column.cast(pl.Int64) if ((column % 1 == 0) & (column.abs() < 1e18)).all() else column

    times = run.clock.latest(series.row) if run.clock else None
    table = pl.DataFrame(
        {"index": np.arange(len(series)), "step": labels(series.step), "time": labels(times), "value": series.value}
    )
    table = table.select(pl.lit(_cell(run.name)).alias("run"), pl.lit(_cell(series.name)).alias("series"), pl.all())
    for piece in table.iter_slices(_ROWS_A_PIECE):
        yield piece.write_csv(include_header=False)
