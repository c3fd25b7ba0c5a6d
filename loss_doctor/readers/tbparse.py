"""TensorBoard through tbparse: a second opinion, used only when asked for by name."""

from __future__ import annotations

import warnings
from pathlib import Path

from loss_doctor.model.log import Log, Origin
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.records import Scalar, scalar_log


class TbparseReader(DocumentReader):
    name = "tbparse"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return False

    def read(self) -> list[Log]:
        from tbparse import SummaryReader

        scalars: list[Scalar] = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # it uses calls that pandas has deprecated
            for file in self.files:
                table = SummaryReader(str(file), extra_columns={"wall_time"}).scalars
                if len(table):
                    scalars += zip(*(table[key].tolist() for key in ("wall_time", "step", "tag", "value")), strict=True)
        # tbparse sorts by tag and step. The clock is the best guide back to the order of writing.
        return [scalar_log(self.name, Origin(str(self.files[0])), sorted(scalars), self.options)]
