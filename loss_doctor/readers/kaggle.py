"""The log of a Kaggle notebook's run: a JSON list of what was written to each stream."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from loss_doctor.model.log import Log
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.console import Console
from loss_doctor.readers.json_text import load_json


class KaggleReader(DocumentReader):
    name = "kaggle"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return head.lstrip().startswith(b"[") and b'"data"' in head and head.lstrip(b"[ \r\n").startswith(b"{")

    def read(self) -> list[Log]:
        document, notices = load_json(self.files[0], self.options)
        console = Console(self.options)
        writes = document if isinstance(document, list) else []
        for write in writes:
            if isinstance(write, dict) and isinstance(write.get("data"), str):
                console.write(str(write.get("stream_name")), write["data"].encode(errors="replace"))
        log = console.alone(self.name, str(self.files[0]))
        return [replace(log, notices=(*log.notices, *notices))]
