"""SQLite stores. They are never written to, and each poll reads only the rows that are new."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.log import Log
from loss_doctor.readers.base import Reader, ReadOptions

if TYPE_CHECKING:
    from sqlite3 import Connection

MAGIC = b"SQLite format 3\0"
Row = tuple[Any, ...]
# A query locks the writer out while it runs, so each is kept short.
_ROWS_PER_QUERY = 20_000
_JOURNAL_MODE = slice(18, 19)  # in the file's header
_WRITE_AHEAD = b"\2"


def stamp_of(file: Path | str) -> tuple[int, int, int] | None:
    """Returns a file's size, time and inode, which change whenever it does, or None if there is no such file."""
    try:
        status = os.stat(file)  # noqa: PTH116 - half the time, for thousands of files at each poll
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


def is_at_rest(file: Path) -> bool:
    """Whether a database in write-ahead mode is open nowhere. An ordinary read would leave two files beside it."""
    with file.open("rb") as content:
        return content.read(_JOURNAL_MODE.stop)[_JOURNAL_MODE] == _WRITE_AHEAD and not _journal_of(file).exists()


def opened(file: Path, at_rest: bool) -> closing[Connection]:
    import sqlite3

    flags = "mode=ro&immutable=1" if at_rest else "mode=ro"
    database = sqlite3.connect(f"{file.resolve().as_uri()}?{flags}", uri=True)
    database.text_factory = lambda text: text.decode(errors="replace")
    return closing(database)


def columns_of(database: Connection, table: str) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def _journal_of(file: Path) -> Path:
    return Path(f"{file.resolve()}-wal")


class _TableTail:
    """Reads the rows that a table has gained since the last time."""

    def __init__(self, table: str, columns: str, condition: str) -> None:
        self._select = f"SELECT rowid, {columns} FROM {table} WHERE {condition} AND rowid"
        self._last: Row | None = None

    def is_rewritten(self, database: Connection) -> bool:
        """Whether the last row read has changed. SQLite uses row ids again once rows have been deleted."""
        return bool(self._last and database.execute(f"{self._select} = ?", self._last[:1]).fetchone() != self._last)

    def batches(self, database: Connection) -> Iterator[list[Row]]:
        """Yields the new rows, each of which starts with its row id."""
        query = f"{self._select} > ? ORDER BY rowid LIMIT {_ROWS_PER_QUERY}"
        while rows := database.execute(query, (self._last[0] if self._last else -1,)).fetchall():
            yield rows
            self._last = rows[-1]
            if len(rows) < _ROWS_PER_QUERY:
                return


class DatabaseReader(Reader):
    tracker: ClassVar[str]

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self._watched = files[0], _journal_of(files[0])
        self._stamps: object = None
        self._tails: dict[str, _TableTail] = {}
        self.forget()

    @abstractmethod
    def forget(self) -> None:
        """Drops all that was read, to start with no runs."""

    @abstractmethod
    def read(self, database: Connection) -> None:
        """Reads what is new, through `new_rows`."""

    @abstractmethod
    def logs(self) -> list[Log]:
        """Returns a log for each run. A run that has not changed gives the same object as before."""

    def new_rows(self, database: Connection, table: str, columns: str, condition: str = "1") -> Iterator[list[Row]]:
        return self._tails.setdefault(table, _TableTail(table, columns, condition)).batches(database)

    def outdated(self) -> bool:
        return False

    def poll(self, final: bool) -> bool:
        import sqlite3

        stamps = [stamp_of(file) for file in self._watched]
        if stamps == self._stamps:
            return False
        try:
            is_read = is_at_rest(self.files[0]) and self._read_without_lock(stamps[0])
            if not is_read:
                self._read(at_rest=False)
        except sqlite3.OperationalError as error:  # such as a lock, which passes
            raise self._unreadable(error) from error
        except (sqlite3.Error, TypeError, ValueError) as error:
            self._start_over()
            raise self._unreadable(error) from error
        if self.options.on_bytes and self._stamps is None and stamps[0]:
            self.options.on_bytes(stamps[0][0])
        self._stamps = stamps
        return True

    def _read_without_lock(self, stamp: object) -> bool:
        """Reads a database that is at rest. If a writer came meanwhile, drops what was read and returns False."""
        try:
            self._read(at_rest=True)
        except Exception:
            if stamp_of(self.files[0]) == stamp:
                raise
        if stamp_of(self.files[0]) == stamp:
            return True
        self._start_over()
        return False

    def _read(self, at_rest: bool) -> None:
        with opened(self.files[0], at_rest) as database:
            if any(tail.is_rewritten(database) for tail in self._tails.values()):
                self._start_over()
            self.read(database)

    def _start_over(self) -> None:
        self._tails = {}
        self.forget()

    def _unreadable(self, error: Exception) -> LossDoctorError:
        return LossDoctorError(f"it is an SQLite database, but not a readable {self.tracker} store ({error}).")
