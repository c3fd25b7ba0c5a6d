"""What every reader is given, and what it promises."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from loss_doctor.formats import Formats, built_in
from loss_doctor.formats.vocabulary import Sense, Vocabulary
from loss_doctor.model.log import Log
from loss_doctor.readers.stream import Stream, TextStream


@dataclass(frozen=True)
class ReadOptions:
    formats: Formats = field(default_factory=built_in)
    loss: str | None = None
    pattern: str | None = None
    input_format: str | None = None
    on_bytes: Callable[[int], None] | None = None  # told how much more of the input has been read
    hyperparameters: bool = False  # also read the settings that each run was trained with

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The known names and the one given by --loss. Readers use them only to find names and records in text."""
        words = (self.loss or "").split()
        chosen = [" ".join(words), words[-1]] if words else []
        return self.formats.vocabulary.with_names(dict.fromkeys(chosen, Sense.LOSS), "was chosen")


class Reader(ABC):
    """Reads the files of one source, and remembers how far it has read."""

    name: ClassVar[str]

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        self.files = list(files)
        self.options = options

    @staticmethod
    @abstractmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        """Whether a file that starts like this, once decompressed, is of this format. Text is given in UTF-8."""

    @staticmethod
    def run_key(file: Path) -> Path:
        """Files of this format with the same key are one run."""
        return file

    @abstractmethod
    def poll(self, final: bool) -> bool:
        """Reads what is new, and returns whether there was any. Unless `final`, an unfinished end is held back."""

    @abstractmethod
    def logs(self) -> list[Log]:
        """Returns a log for each run, with everything read so far."""

    @abstractmethod
    def outdated(self) -> bool:
        """Whether what was read has been cut or replaced, so that a new reader must start over."""


class StreamReader(Reader):
    """A reader of a format whose files only grow at the end."""

    stream_type: ClassVar[type[Stream]] = TextStream

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self.streams = [self.stream_type(file, options.on_bytes) for file in files]

    def outdated(self) -> bool:
        return any(stream.replaced() for stream in self.streams)

    def stream_notices(self) -> list[str]:
        return [stream.notice for stream in self.streams if stream.notice]


class DocumentReader(Reader):
    """A reader of a format whose files are rewritten in place, and so are read whole after each change."""

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self._logs: list[Log] = []
        self._version: object = None

    @abstractmethod
    def read(self) -> list[Log]: ...

    def poll(self, final: bool) -> bool:
        version = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, self.files)]
        if version == self._version:
            return False
        self._logs = self.read()
        self._version = version
        return True

    def logs(self) -> list[Log]:
        return self._logs

    def outdated(self) -> bool:
        return False
