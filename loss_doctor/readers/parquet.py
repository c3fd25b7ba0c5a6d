"""Parquet tables, such as wandb's history exports."""

from __future__ import annotations

from pathlib import Path

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.log import Log, Origin
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.frames import FrameLog


class ParquetReader(DocumentReader):
    name = "parquet"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return head.startswith(b"PAR1")

    def read(self) -> list[Log]:
        import polars as pl

        try:
            lazy = pl.scan_parquet(self.files[0].resolve(), glob=False, hive_partitioning=False)
            while nested := {name: kind for name, kind in lazy.collect_schema().items() if isinstance(kind, pl.Struct)}:
                for name, kind in nested.items():
                    renamed = pl.col(name).struct.rename_fields([f"{name}.{field.name}" for field in kind.fields])
                    lazy = lazy.with_columns(renamed).unnest(name)
            names = [name for name, kind in lazy.collect_schema().items() if not kind.is_nested()]
            table = FrameLog(self.options)
            table.add(lazy.select(pl.nth(lazy.collect_schema().names().index(name)) for name in names).collect())
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise LossDoctorError(f"it is a damaged parquet file ({str(error).splitlines()[0]}).") from error
        return table.logs(self.name, Origin(str(self.files[0])), [])
