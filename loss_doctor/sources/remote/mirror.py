"""A copy of the logs at a URL in a scratch folder, kept up to date. What is no log is not fetched."""

from __future__ import annotations

import filecmp
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from loss_doctor.errors import LimitError, LossDoctorError
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.model import limits
from loss_doctor.readers import recognise
from loss_doctor.readers.base import DocumentReader, Reader, ReadOptions
from loss_doctor.readers.database import DatabaseReader
from loss_doctor.readers.stream import HEAD_BYTES, head_of
from loss_doctor.sources.copies import is_archive, target_in
from loss_doctor.sources.layout import holds_no_log, is_named
from loss_doctor.sources.remote.clients import AccessError, few_at_a_time
from loss_doctor.sources.remote.stores import Entry, Missing, Store

# How much is fetched to recognise a file. The second try is for bzip2, which gives nothing before the end of its
# first block, of up to 900 KB.
_SNIFFED_BYTES = (HEAD_BYTES, limits.MB)
# Data sets are text and tables too. Below this, a needless download takes about a second.
LARGE_BYTES = 16 * limits.MB
_FORMATS_OF_DATA_TOO = ("text", "csv", "json", "jsonl", "parquet")
_LOG_NAME = re.compile(r"(?i)(?:^|[._-])(?:log|out|err|stdout|stderr|output|metrics|history|[oe]\d+)(?:$|[._-])")
_NAMED_NUMBER = re.compile(r"""(?<![\w/.-])([A-Za-z][\w/.-]{0,60})["']?[ :=]{1,3}["']?-?\d+\.\d""")
_HEADER_CELL = re.compile(r'(?:^|(?<=[,;\t]))"?([\w/. -]{1,60})"?(?=[,;\t]|\r?$)')
# The newest rows of a database are in its write-ahead log, which by itself looks like nothing.
_JOURNAL = "-wal"
_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_LONGEST_FILE_NAME = 100  # characters, well within what file systems allow
_OVERLAP_BYTES = 256  # asked for again, to see that a file has only grown
# Far more than a sweep has. Links can make a listing endless.
_MOST_ENTRIES, _MOST_LEVELS = 1_000_000, 30


class _Copy(NamedTuple):
    """What is known of a file as it was last fetched."""

    entry: Entry
    only_grows: bool = False  # its format is appended to, so only its new end need be fetched
    is_too_large: bool = False


class Mirror:
    def __init__(
        self, store: Store, folder: Path, options: ReadOptions, on_found: Callable[[int], None] | None
    ) -> None:
        safe_name = re.sub(r"^\.*$|[\\/:\0]", "_", store.file_name())
        self.path = folder / "copy" / safe_name[-_LONGEST_FILE_NAME:]
        self.path.parent.mkdir()
        self._store, self._options, self._on_found = store, options, on_found
        self._drafts = folder  # a download lies here until it is whole
        self._copies: dict[Path, _Copy] = {}
        self._began = time.time()
        self._progress_lock = threading.Lock()

    def too_large(self) -> list[Path]:
        return sorted(target for target, copy in self._copies.items() if copy.is_too_large)

    def update(self) -> dict[Path, LossDoctorError]:
        """Fetches what has changed, and returns the files that failed and why. Raises if the listing itself fails."""
        root = self._store.root()
        files = dict(self._files_in(root)) if root.is_folder else {self.path: root}
        if not root.is_folder and self.path.suffix in _DATABASE_SUFFIXES:
            with suppress(Missing, AccessError):  # a signed address is good for one file
                files[Path(f"{self.path}{_JOURNAL}")] = self._store.beside(_JOURNAL)
        for gone in self._copies.keys() - files.keys():
            self.drop(gone)
        results = few_at_a_time(
            lambda target: self._update_file(files[target], target), list(files), self._store.at_once
        )
        return {target: result for target, result in results if result}

    def drop(self, target: Path) -> None:
        self._copies.pop(target, None)
        target.unlink(missing_ok=True)

    def _files_in(self, root: Entry) -> Iterator[tuple[Path, Entry]]:
        """Lists the folder level by level, and yields each file worth fetching with the path for its copy."""
        self.path.mkdir(exist_ok=True)
        folders = [root]
        count = 0
        for _ in range(_MOST_LEVELS):
            listings = few_at_a_time(self._store.children, folders, self._store.at_once)
            folders = []
            for folder, entries in listings:
                if isinstance(entries, Missing) and folder.name:  # an old checkpoint was removed meanwhile
                    continue
                if isinstance(entries, LossDoctorError):
                    raise LossDoctorError(f"{folder.name}: {entries}") if folder.name else entries
                count += len(entries)
                if count > _MOST_ENTRIES:
                    raise LimitError("its number of files", f"{_MOST_ENTRIES:,}")
                for entry in _without_folder_markers(entries):
                    self._mark_checkpoint(entry)
                    if entry.is_folder:
                        if self._is_worth_listing(entry):
                            folders.append(entry)
                    elif (target := target_in(self.path, entry.name)) and self._is_needed(target.name):
                        yield target, entry
        if folders:
            raise LimitError("its depth", f"{_MOST_LEVELS} folders")

    def _is_worth_listing(self, folder: Entry) -> bool:
        holds_wanted_settings = self._options.hyperparameters and folder.name.endswith(".hydra")
        return holds_wanted_settings or target_in(self.path, f"{folder.name}/_") is not None

    def _is_needed(self, name: str) -> bool:
        """Whether to fetch a file. Only `compare` needs settings, except MLflow's, which say how a run ended."""
        return self._options.hyperparameters or name == "meta.yaml" or not holds_no_log(name)

    def _mark_checkpoint(self, entry: Entry) -> None:
        """Mirrors a checkpoint as an empty folder of its name, so that a finding can name the last good one."""
        name = entry.name.rpartition("/")[2]
        is_checkpoint = is_named(name, "checkpoint") and (entry.is_folder or holds_no_log(name))
        if is_checkpoint and (inside := target_in(self.path, f"{entry.name}/_")):
            inside.parent.mkdir(parents=True, exist_ok=True)

    def _update_file(self, entry: Entry, target: Path) -> None:
        entry = self._store.described(entry)
        known = self._copies.get(target)
        if known and known.entry == entry and entry.version is not None:
            return
        if known and known.only_grows and self._append(entry, target):
            self._copies[target] = known._replace(entry=entry)
        else:
            draft = self._drafts / str(threading.get_ident())
            copy, is_wanted = self._fetch(entry, target, draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            if not is_wanted:
                target.unlink(missing_ok=True)
            elif not (target.exists() and filecmp.cmp(draft, target, shallow=False)):
                draft.replace(target)
            self._copies[target] = copy
        if not known and target.exists():
            modified = entry.modified or self._began
            os.utime(target, (modified, modified))

    def _fetch(self, entry: Entry, target: Path, draft: Path) -> tuple[_Copy, bool]:
        """Downloads a log, or only the head of another file, into `draft`. Also returns whether to keep that."""
        is_large = (entry.size or 0) > LARGE_BYTES
        if entry.name.endswith(_JOURNAL) or (is_named(entry.name, "may-hold-settings") and not is_large):
            self._download(entry, draft)
            return _Copy(entry), True
        head, is_whole = self._sniff(entry, draft)
        reader = None if is_archive(head) else recognise(draft, head, self._options)
        is_named_by_user = not entry.name
        if is_named_by_user:
            is_wanted = bool(
                reader or self._options.input_format or (is_archive(head) and not holds_no_log(target.name))
            )
            if not (is_wanted or is_whole):
                raise LossDoctorError("it is no training log, so it was not fetched.")
        elif reader and is_large and not self._looks_like_a_log(reader, target.name, head):
            return _Copy(entry, is_too_large=True), False
        if not is_whole and (reader or is_named_by_user or not head):
            self._download(entry, draft)
        only_grows = reader is not None and not issubclass(reader, DocumentReader | DatabaseReader)
        return _Copy(entry, only_grows), True

    def _sniff(self, entry: Entry, draft: Path) -> tuple[bytes, bool]:
        """Fetches the file's start. Returns its head as a reader would see it, and whether the whole file has come."""
        head = b""
        for size in _SNIFFED_BYTES:
            is_whole = draft.write_bytes(b"".join(self._store.chunks(entry, 0, size))) < size
            with suppress(LossDoctorError):
                head = head_of(draft)
            if head or is_whole:
                break
        return head, is_whole

    def _looks_like_a_log(self, reader: type[Reader], name: str, head: bytes) -> bool:
        if reader.name not in _FORMATS_OF_DATA_TOO or _LOG_NAME.search(name):
            return True
        text = head.decode(errors="replace")
        header = text.partition("\n")[0] if reader.name == "csv" else ""
        names = {*_NAMED_NUMBER.findall(text), *_HEADER_CELL.findall(header)}
        return any(self._options.vocabulary.means(name, Sense.LOSS) for name in names)

    def _download(self, entry: Entry, draft: Path) -> None:
        self._report_progress(self._on_found, entry.size or 0)
        with draft.open("wb") as file:
            for chunk in self._store.chunks(entry):
                self._report_progress(self._options.on_bytes, file.write(chunk))

    def _append(self, entry: Entry, target: Path) -> bool:
        """Fetches the file's new end onto its copy. Returns False if the copy is no longer the file's start."""
        size = target.stat().st_size
        if entry.size is not None and entry.size <= size:
            return False
        start = max(0, size - _OVERLAP_BYTES)
        with target.open("r+b") as file, closing(self._store.chunks(entry, start)) as chunks:
            file.seek(start)
            for chunk in chunks:
                had = file.read(len(chunk))
                if not chunk.startswith(had):
                    return False
                file.write(chunk[len(had) :])
            return file.tell() >= size

    def _report_progress(self, listener: Callable[[int], None] | None, count: int) -> None:
        if listener:
            with self._progress_lock:
                listener(count)


def _without_folder_markers(entries: list[Entry]) -> list[Entry]:
    """Drops the empty file of a folder's name with which some tools mark that folder in an object store."""
    folder_names = {entry.name for entry in entries if entry.is_folder}
    return [entry for entry in entries if entry.is_folder or entry.name not in folder_names]
