"""What is asked of a place that keeps files at URLs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError


class Entry(NamedTuple):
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
    """Every failure is a LossDoctorError that is safe to show."""

    at_once: int

    @abstractmethod
    def root(self) -> Entry:
        """What the address names, as it is now."""

    @abstractmethod
    def beside(self, suffix: str) -> Entry:
        """The file whose name is that of the root, and then this."""

    @abstractmethod
    def children(self, folder: Entry) -> list[Entry]: ...

    @abstractmethod
    def chunks(self, file: Entry, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        """Raises if they break off."""

    @abstractmethod
    def file_name(self) -> str:
        """The last part of the address."""

    def described(self, file: Entry) -> Entry:
        """With its size and version, where listing did not give them."""
        return file
