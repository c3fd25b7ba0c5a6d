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
        """Readers ask it only where a name begins and ends, and whether a line of text is a record at all."""
        words = (self.loss or "").split()
        chosen = dict.fromkeys([" ".join(words), *words[-1:]], Sense.LOSS) if words else {}
        return self.formats.vocabulary.with_names(chosen, "was chosen")


class Reader(ABC):
    """Reads the files of one source, and remembers its place in them."""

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
        """Take in what is new, and say whether there was any. Unless `final`, an unfinished end is held back."""

    @abstractmethod
    def logs(self) -> list[Log]:
        """Everything read so far."""

    @abstractmethod
    def outdated(self) -> bool:
        """Whether what was read has been cut or replaced, so that a new reader must start over."""


class StreamReader(Reader):
    """For formats that only ever grow at the end."""

    stream_type: ClassVar[type[Stream]] = TextStream

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self.streams = [self.stream_type(file, options.on_bytes) for file in files]

    def outdated(self) -> bool:
        return any(stream.replaced() for stream in self.streams)

    def stream_notices(self) -> list[str]:
        return [stream.notice for stream in self.streams if stream.notice]


class DocumentReader(Reader):
    """For formats that are rewritten in place, and so are read whole after each change."""

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self._logs: list[Log] = []
        self._version: object = None

    @abstractmethod
    def read(self) -> list[Log]: ...

    def watched(self) -> list[Path]:
        return self.files

    def poll(self, final: bool) -> bool:
        version = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, self.watched())]
        if version == self._version:
            return False
        self._logs, self._version = self.read(), version
        return True

    def logs(self) -> list[Log]:
        return self._logs

    def outdated(self) -> bool:
        return False
