"""Readers state what a log says, and judge nothing. To add a format, write its file and list it here."""

from __future__ import annotations

from pathlib import Path

from loss_doctor.errors import LossDoctorError
from loss_doctor.readers.base import Reader, ReadOptions
from loss_doctor.readers.csv_table import CsvReader
from loss_doctor.readers.json_document import JsonDocumentReader
from loss_doctor.readers.mlflow import MlflowDatabaseReader, MlflowFileReader
from loss_doctor.readers.parquet import ParquetReader
from loss_doctor.readers.stream import head_of
from loss_doctor.readers.tbparse import TbparseReader
from loss_doctor.readers.tensorboard import TensorBoardReader
from loss_doctor.readers.text import TextReader
from loss_doctor.readers.text.interpreter import compile_pattern
from loss_doctor.readers.wandb import WandbReader

# The first that recognises a file reads it, so the most particular come first.
READERS: tuple[type[Reader], ...] = (
    WandbReader,
    TensorBoardReader,
    TbparseReader,
    ParquetReader,
    MlflowDatabaseReader,
    MlflowFileReader,
    JsonDocumentReader,
    CsvReader,
    TextReader,
)


def reader_named(name: str) -> type[Reader]:
    for reader in READERS:
        if reader.name == {"jsonl": "text"}.get(name, name):
            return reader
    raise LossDoctorError(f"--input-format takes {', '.join(sorted(r.name for r in READERS))} or jsonl, not {name!r}.")


def check_options(options: ReadOptions) -> None:
    """Raises on a mistake that would otherwise be blamed on each input."""
    if options.input_format:
        reader_named(options.input_format)
    if options.pattern:
        compile_pattern(options.pattern)


def recognise(file: Path, options: ReadOptions) -> type[Reader] | None:
    """The reader for a file, going by its content. None for an empty file, or one that is no log."""
    head = head_of(file)
    if not head:
        return None
    reader = next((reader for reader in READERS if reader.recognises(head)), None)
    if options.pattern and reader in (CsvReader, JsonDocumentReader):
        return TextReader
    # Damage to an event file's first bytes leaves only its name to go by.
    return TensorBoardReader if "tfevents" in file.name and b"brain.Event" in head[:100] else reader
