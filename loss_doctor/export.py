"""What was read, as a tidy CSV table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from loss_doctor.assemble.counters import find_times
from loss_doctor.display.masking import masked
from loss_doctor.errors import LossDoctorError, NothingToJudge
from loss_doctor.inputs import Input, why_unread
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import Log
from loss_doctor.model.run import Run, Series
from loss_doctor.readers.discovery import Discovery

HEADER = "run,series,index,step,time,value\n"
_ROWS_A_PIECE = 200_000
_FORMULA_STARTS = ("=", "+", "-", "@")


def export(source: Input) -> Iterator[str]:
    """Pieces of the table. The main loss of each run comes first."""
    options = replace(source.options, every_series=True)
    started, last_run, failure = False, None, None
    for found in source.sources(Discovery(source.path, options)):
        for log in source.read(found, options):
            try:
                (last_run,) = source.runs_in(found, [log])
            except NothingToJudge as error:
                failure = error
                continue
            for series in filter(None, (last_run.loss, *last_run.others)):
                if not started:
                    started = True
                    yield HEADER
                yield from _rows(last_run, log, series)
    if not started:
        raise failure or LossDoctorError(why_unread(last_run))


def _cell(text: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    text = masked(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _rows(run: Run, log: Log, series: Series) -> Iterator[str]:
    import polars as pl

    def labels(values: Floats | None) -> pl.Series:
        column = pl.Series(np.full(len(series), np.nan) if values is None else values).fill_nan(None)
        return column.cast(pl.Int64) if ((column % 1 == 0) & (column.abs() < 1e18)).all() else column

    times = series.time if series is run.loss else find_times(log, series.row)
    table = pl.DataFrame(
        {"index": np.arange(len(series)), "step": labels(series.step), "time": labels(times), "value": series.value}
    )
    table = table.select(pl.lit(_cell(run.name)).alias("run"), pl.lit(_cell(series.name)).alias("series"), pl.all())
    for piece in table.iter_slices(_ROWS_A_PIECE):
        yield piece.write_csv(include_header=False)
