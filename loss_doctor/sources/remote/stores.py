"""What is asked of a place that keeps files at URLs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError


class Entry(NamedTuple):
    """A file or a folder in a store."""

    url: str  # as its store knows it
    name: str  # within the folder that was asked for; empty for what was asked for itself
    is_folder: bool
    size: int | None = None
    modified: float | None = None
    version: object = None  # with the size, differs once the content does; None if there is no telling

    def child_named(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


class Missing(LossDoctorError):
    def __init__(self, message: str = "there is no such file or folder.") -> None:
        super().__init__(message)


class Store(ABC):
    """Files at URLs. Every failure is raised as a LossDoctorError that is safe to show."""

    at_once: int  # how many requests it may be sent at a time

    @abstractmethod
    def root(self) -> Entry:
        """Returns the file or folder that the address names, as it is now."""

    @abstractmethod
    def beside(self, suffix: str) -> Entry:
        """Returns the file whose name is the root's with this suffix added."""

    @abstractmethod
    def children(self, folder: Entry) -> list[Entry]: ...

    @abstractmethod
    def chunks(self, file: Entry, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        """Yields the file's bytes from `start` up to `stop`. Raises if the download breaks off."""

    @abstractmethod
    def file_name(self) -> str:
        """Returns the last part of the address."""

    def described(self, file: Entry) -> Entry:
        """Returns the entry with its size and version, where listing did not give them."""
        return file
