"""Readers state what a log says, and judge nothing. To add a format, write its file and list it here."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError
from loss_doctor.readers.base import Reader, ReadOptions
from loss_doctor.readers.encoding import in_utf8
from loss_doctor.readers.stream import HEAD_BYTES
from loss_doctor.readers.text.interpreter import compile_pattern


class Format(NamedTuple):
    """Where a format's reader is. It is imported only for a file that has its `signature`, to keep start-up short."""

    module: str
    reader: str
    signature: bytes = b""  # in the first `within_bytes` of every file of this format
    within_bytes: int = 32
    is_text: bool = True

    def load(self) -> type[Reader]:
        reader: type[Reader] = getattr(import_module(f"{__name__}.{self.module}"), self.reader)
        return reader


_LONGEST_FIRST_COLUMN_NAME = 60
# The first reader that recognises a file reads it, so the most specific come first.
FORMATS = {
    "wandb": Format("wandb", "WandbReader", b":W&B", is_text=False),
    "swanlab": Format("swanlab", "SwanlabReader", b":SWL", is_text=False),
    "tensorboard": Format("tensorboard", "TensorBoardReader", bytes(4), is_text=False),
    "tbparse": Format("tbparse", "TbparseReader", bytes(4), is_text=False),
    "parquet": Format("parquet", "ParquetReader", b"PAR1", is_text=False),
    "trackio": Format("trackio", "TrackioReader", b"SQLite", is_text=False),
    "mlflow-sqlite": Format("mlflow", "MlflowDatabaseReader", b"SQLite", is_text=False),
    "mlflow": Format("mlflow", "MlflowFileReader"),
    "dvclive": Format("dvclive", "DvcliveReader", b"step\t"),
    "notebook": Format("notebook", "NotebookReader", b"{"),
    "kaggle": Format("kaggle", "KaggleReader", b'"stream_name"', HEAD_BYTES),
    "trackio-inbox": Format("trackio", "TrackioInboxReader", b'"run_id"', HEAD_BYTES),
    "jsonl": Format("json_lines", "JsonLinesReader", b'"', HEAD_BYTES),
    "json": Format("json_document", "JsonDocumentReader"),
    "log-export": Format("message_table", "MessageTableReader", b",", _LONGEST_FIRST_COLUMN_NAME),
    "csv": Format("csv_table", "CsvReader"),
    "text": Format("text", "TextReader"),
}


def reader_named(name: str) -> type[Reader]:
    if name not in FORMATS:
        raise LossDoctorError(f"--input-format takes {', '.join(sorted(FORMATS))}; not {name!r}.")
    return FORMATS[name].load()


def check_options(options: ReadOptions) -> None:
    """Raises on a mistake that would otherwise be blamed on each input."""
    if options.input_format:
        reader_named(options.input_format)
    if options.pattern:
        compile_pattern(options.pattern, options.vocabulary)


def recognise(file: Path, head: bytes, options: ReadOptions) -> type[Reader] | None:
    """Returns the reader for a file, going by its content, or None if the file is empty or no log."""
    if not head:
        return None
    # Damage to an event file's first bytes leaves only its name to go by.
    if "tfevents" in file.name and b"brain.Event" in head[:100]:
        return reader_named("tensorboard")
    reader = _first_to_recognise(file, head, options, is_text=False)
    reader = reader or _first_to_recognise(file, in_utf8(head), options, is_text=True)
    if options.pattern and reader and reader.name in ("csv", "json", "jsonl"):
        return reader_named("text")  # only the text reader applies --pattern
    return reader


def _first_to_recognise(file: Path, head: bytes, options: ReadOptions, is_text: bool) -> type[Reader] | None:
    for file_format in FORMATS.values():
        if file_format.is_text == is_text and file_format.signature in head[: file_format.within_bytes]:
            reader = file_format.load()
            if reader.recognises(file, head, options):
                return reader
    return None
