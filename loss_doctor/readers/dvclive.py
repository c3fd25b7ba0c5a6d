"""DVCLive's folder: a table of steps and values for each metric, named by its path under `plots/metrics`."""

from __future__ import annotations

import math
from pathlib import Path

from loss_doctor.model.log import Log, Origin
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.records import Scalar, number_in, scalar_log
from loss_doctor.readers.stream import TextStream


def _metrics_folder(file: Path) -> Path | None:
    return next((folder for folder in file.parents if folder.parts[-2:] == ("plots", "metrics")), None)


class DvcliveReader(DocumentReader):
    name = "dvclive"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return _metrics_folder(file) is not None and head.removeprefix(b"timestamp\t").startswith(b"step\t")

    @staticmethod
    def run_key(file: Path) -> Path:
        folder = _metrics_folder(file)
        return folder.parent.parent if folder else file

    def read(self) -> list[Log]:
        # The files are interleaved by the furthest step so far, so that each keeps its own order.
        by_furthest_step: list[tuple[float, Scalar]] = []
        for file in self.files:
            name = file.relative_to(_metrics_folder(file) or file.parent).with_suffix("").as_posix()
            text = decode(b"".join(TextStream(file, self.options.on_bytes).chunks()))
            furthest = -math.inf
            for line in text.split("\n")[1:-1]:
                match [number_in(cell) for cell in line.split("\t")]:
                    case [*milliseconds, float(step), float(value)]:
                        furthest = max(furthest, step)
                        time = milliseconds[0] / 1000 if milliseconds and milliseconds[0] else math.nan
                        by_furthest_step.append((furthest, (time, step, name, value)))
        by_furthest_step.sort(key=lambda pair: pair[0])
        scalars = [scalar for _, scalar in by_furthest_step]
        return [scalar_log(self.name, Origin(str(self.files[0])), scalars, self.options)]
