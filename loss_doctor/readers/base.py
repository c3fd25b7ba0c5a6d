"""What every reader is given, and what it promises."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from loss_doctor.model.log import Log, Role
from loss_doctor.readers.stream import Stream
from loss_doctor.vocabulary import role_of


@dataclass(frozen=True)
class ReadOptions:
    loss: str | None = None
    pattern: str | None = None
    input_format: str | None = None
    every_series: bool = False  # also keep numbers that no rule looks at
    on_bytes: Callable[[int], None] | None = None  # told how much more of the input has been read

    def role(self, name: str) -> Role:
        return Role.LOSS if self.is_chosen(name) else role_of(name)

    def is_chosen(self, name: str) -> bool:
        return self.loss is not None and name.casefold() == self.loss.casefold()

    def keeps(self, role: Role) -> bool:
        return self.every_series or role is not Role.OTHER


class Reader(ABC):
    """Reads the files of one source, and remembers its place in them."""

    name: ClassVar[str]

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        self.files = list(files)
        self.options = options

    @staticmethod
    @abstractmethod
    def recognises(head: bytes) -> bool:
        """Whether a file that starts like this, once decompressed and in UTF-8, is of this format."""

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

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self.streams = [Stream(file, options.on_bytes) for file in files]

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
