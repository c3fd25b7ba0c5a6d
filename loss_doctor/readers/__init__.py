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
    module: str
    reader: str
    # In the start of every such file. A reader is loaded only if it may be needed, to keep start-up short.
    cue: bytes = b""
    within: int = 32  # bytes
    is_text: bool = True

    def load(self) -> type[Reader]:
        reader: type[Reader] = getattr(import_module(f"{__name__}.{self.module}"), self.reader)
        return reader


_LONGEST_FIRST_NAME = 60
# The first that recognises a file reads it, so the most particular come first.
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
    "log-export": Format("message_table", "MessageTableReader", b",", _LONGEST_FIRST_NAME),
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
    """The reader for a file, going by its content. None for an empty file, or one that is no log."""
    if not head:
        return None
    # Damage to an event file's first bytes leaves only its name to go by.
    if "tfevents" in file.name and b"brain.Event" in head[:100]:
        return reader_named("tensorboard")
    reader = _first_to_recognise(file, head, options, is_text=False)
    reader = reader or _first_to_recognise(file, in_utf8(head), options, is_text=True)
    return reader_named("text") if options.pattern and reader and reader.name in ("csv", "json", "jsonl") else reader


def _first_to_recognise(file: Path, head: bytes, options: ReadOptions, is_text: bool) -> type[Reader] | None:
    cued = (one.load() for one in FORMATS.values() if one.is_text == is_text and one.cue in head[: one.within])
    return next((reader for reader in cued if reader.recognises(file, head, options)), None)
