"""Parquet tables, such as wandb's history exports."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.log import Log, Origin
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.data_frames import DataFrameTable
from loss_doctor.readers.stream import Stream

if TYPE_CHECKING:
    import polars as pl

_SIGNATURE = b"PAR1"


class ParquetReader(DocumentReader):
    name = "parquet"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return head.startswith(_SIGNATURE)

    def read(self) -> list[Log]:
        import polars as pl

        try:
            lazy = _unnested(pl.scan_parquet(self._contents(), glob=False, hive_partitioning=False))
            flat = [index for index, dtype in enumerate(lazy.collect_schema().dtypes()) if not dtype.is_nested()]
            table = DataFrameTable(self.options)
            table.add(lazy.select(pl.nth(index) for index in flat).collect())
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise LossDoctorError(f"it is a damaged parquet file ({str(error).splitlines()[0]}).") from error
        return table.logs(self.name, Origin(str(self.files[0])), [])

    def _contents(self) -> Path | bytes:
        """The file's path, so that polars reads only the columns that it needs, or else its unpacked bytes."""
        with self.files[0].open("rb") as file:
            is_packed = file.read(len(_SIGNATURE)) != _SIGNATURE
        return b"".join(Stream(self.files[0]).chunks()) if is_packed else self.files[0].resolve()


def _unnested(lazy: pl.LazyFrame) -> pl.LazyFrame:
    """Makes each field of a struct, at any depth, a column named like `train.loss`."""
    import polars as pl

    while structs := {name: dtype for name, dtype in lazy.collect_schema().items() if isinstance(dtype, pl.Struct)}:
        for name, dtype in structs.items():
            renamed = pl.col(name).struct.rename_fields([f"{name}.{field.name}" for field in dtype.fields])
            lazy = lazy.with_columns(renamed).unnest(name)
    return lazy
