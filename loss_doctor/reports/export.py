"""What was read, as a tidy CSV table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.model.arrays import Floats
from loss_doctor.model.run import Run
from loss_doctor.model.series import Series

_HEADER = "run,series,index,step,time,value\n"
_ROWS_PER_CHUNK = 200_000  # so that a long series is never in memory as text all at once
_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_chunks(runs: Sequence[Run]) -> Iterator[str]:
    """Yields the table in chunks of text. The main loss of each run comes first."""
    yield _HEADER
    for run in runs:
        for series in filter(None, (run.loss, *run.others)):
            yield from _rows(run, series)


def _name_cell(text: str) -> str:
    """Masks a name, and quotes it if it starts like a formula, which a spreadsheet would run."""
    text = masked(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _rows(run: Run, series: Series) -> Iterator[str]:
    import polars as pl

    def whole_if_possible(values: Floats | None) -> pl.Series:
        column = pl.Series(np.full(len(series), np.nan) if values is None else values).fill_nan(None)
        fits_int64 = ((column % 1 == 0) & (column.abs() < 1e18)).all()
        return column.cast(pl.Int64) if fits_int64 else column

    times = run.clock.latest(series.row) if run.clock else None
    table = pl.DataFrame(
        {
            "index": np.arange(len(series)),
            "step": whole_if_possible(series.step),
            "time": whole_if_possible(times),
            "value": series.value,
        }
    )
    table = table.select(
        pl.lit(_name_cell(run.name)).alias("run"), pl.lit(_name_cell(series.name)).alias("series"), pl.all()
    )
    for chunk in table.iter_slices(_ROWS_PER_CHUNK):
        yield chunk.write_csv(include_header=False)
