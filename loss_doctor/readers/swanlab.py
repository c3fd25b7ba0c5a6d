"""SwanLab's `backup.swanlab`, up to the version that holds JSON records."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from pathlib import Path

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.log import Log, Origin
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.console import Console
from loss_doctor.readers.leveldb import BlockReader
from loss_doctor.readers.records import Scalar, number_in, scalar_log, seconds_in
from loss_doctor.readers.stream import Stream


class SwanlabReader(DocumentReader):
    name = "swanlab"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return head.startswith(b":SWL")

    def read(self) -> list[Log]:
        blocks, console, scalars = BlockReader(), Console(self.options), list[Scalar]()
        for chunk in Stream(self.files[0], self.options.on_bytes).chunks():
            for payload in blocks.feed(chunk):
                try:
                    record = json.loads(payload)
                except (ValueError, RecursionError) as error:
                    raise LossDoctorError("it is in a newer SwanLab format. Export its metrics as CSV.") from error
                match record:
                    case {"data": {"key": str(key), "step": int(step), "metric": {"data": data} as metric}}:
                        if (value := number_in(data)) is not None:
                            time = seconds_in(str(metric.get("create_time"))) or math.nan
                            scalars.append((time, step, key, value))
                    case {"model_type": "Log", "data": {"message": str(message)}}:
                        console.write(None, f"{message}\n".encode(errors="replace"), len(scalars))
        console.flush(final=True)
        log = scalar_log(self.name, Origin(str(self.files[0])), scalars, self.options)
        damage = (f"It is damaged in {blocks.damaged_places} place(s), which were skipped.",) * bool(
            blocks.damaged_places
        )
        return [console.beside(replace(log, notices=(*log.notices, *damage)))]
