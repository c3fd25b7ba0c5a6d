"""Streams and archives are copied to a scratch folder, since lines are read again to be quoted."""

from __future__ import annotations

import io
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any

from loss_doctor.errors import LimitError, LossDoctorError
from loss_doctor.model import limits
from loss_doctor.readers.stream import Stream, head_of
from loss_doctor.sources.layout import holds_no_log, is_named
from loss_doctor.sources.workers import scratch_prefix

if TYPE_CHECKING:
    from tarfile import TarInfo

STANDARD_INPUT = "-"
_TAR_MAGIC = slice(257, 262)


def is_archive(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04") or head[_TAR_MAGIC] == b"ustar"


@contextmanager
def on_disk(given: str) -> Iterator[Path]:
    """Gives a file or a folder with the content of this PATH. Any copy is removed on exit."""
    with ExitStack() as stack:
        path = Path(given)
        if given == STANDARD_INPUT or stat.S_ISFIFO(path.stat().st_mode):
            path = scratch_folder(stack) / "input"
            is_standard = given == STANDARD_INPUT
            # A buffer would wait to be filled before a signal that has come is handled.
            with open(sys.stdin.fileno() if is_standard else given, "rb", 0, closefd=not is_standard) as stream:
                _copy(stream, path)
        head = head_of(path) if path.is_file() else b""
        if is_archive(head):
            folder = scratch_folder(stack)
            unpack = _unpack_zip if head.startswith(b"PK") else _unpack_tar
            unpack(path, folder)
            path = folder
        yield path


def scratch_folder(stack: ExitStack) -> Path:
    """Makes a temporary folder that is removed when `stack` closes."""
    import tempfile

    folder = tempfile.TemporaryDirectory(prefix=scratch_prefix(), ignore_cleanup_errors=True)
    stack.callback(folder.cleanup)  # once more, in case a signal breaks off the first removal
    return Path(stack.enter_context(folder))


def _copy(source: IO[bytes], target: Path) -> None:
    import shutil

    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(source, file)


def target_in(folder: Path, member: str) -> Path | None:
    """Returns where to unpack `member`, always inside `folder`, or None if it is neither a log nor a run's settings."""
    parts = [part for part in PurePosixPath(member.replace("\\", "/")).parts if part.strip("./")]
    parts = [part[:2].replace(":", "_") + part[2:] for part in parts]  # on Windows, that would be a drive
    if parts and is_named("/".join(parts), "may-hold-settings"):
        return folder.joinpath(*parts)
    if not parts or any(is_named(part, "no-logs-inside") for part in parts[:-1]):
        return None
    return None if holds_no_log(parts[-1]) else folder.joinpath(*parts)


def _unpack_zip(archive: Path, folder: Path) -> None:
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(archive) as zipped:
            wanted = [
                (member, target_in(folder, member.filename)) for member in zipped.infolist() if not member.is_dir()
            ]
            allowed = max(limits.EXPANSION_EXEMPT_BYTES, limits.EXPANSION_RATIO * archive.stat().st_size)
            if sum(member.file_size for member, target in wanted if target) > allowed:
                raise LimitError("its expansion", f"{limits.EXPANSION_RATIO} times the compressed size")
            for member, target in wanted:
                if target:
                    is_a_link = stat.S_ISLNK(member.external_attr >> 16)  # whose content is only a path
                    with io.BytesIO() if is_a_link else zipped.open(member) as content:
                        _copy(content, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise LossDoctorError(f"it is a zip archive that cannot be unpacked ({error}).") from error


def _unpack_tar(archive: Path, folder: Path) -> None:
    """Unpacks the logs and settings. A link becomes a copy if its target was passed over, as a cache's blobs are."""
    links: dict[str, Path] = {}  # where each link is to go, by the name of the member that it points to
    unpacked: set[str] = set()

    def target_of(member: TarInfo) -> Path | None:
        target = target_in(folder, member.name)
        if target and (member.islnk() or member.issym()):
            start = posixpath.dirname(member.name) if member.issym() else ""
            links[posixpath.normpath(posixpath.join(start, member.linkname))] = target
        elif target:
            unpacked.add(posixpath.normpath(member.name))
        return target

    _copy_members(archive, target_of)
    missing = {name: target for name, target in links.items() if name not in unpacked and not target.exists()}
    if missing:
        _copy_members(archive, lambda member: missing.get(posixpath.normpath(member.name)))
    for target in missing.values():
        if not target.exists():  # the link points outside the archive, and will be reported as empty
            _copy(io.BytesIO(), target)


def _copy_members(archive: Path, target_of: Callable[[TarInfo], Path | None]) -> None:
    import tarfile

    stream = Stream(archive)
    try:
        with tarfile.open(fileobj=io.BufferedReader(_ChunkFile(stream.chunks())), mode="r|") as tar:
            for member in tar:
                target = target_of(member)
                if target and member.isfile() and not member.issparse() and (content := tar.extractfile(member)):
                    _copy(content, target)
                    os.utime(target, (member.mtime, member.mtime))
    except (tarfile.TarError, OverflowError) as error:
        raise LossDoctorError(f"it is a tar archive that is cut off or damaged ({error}).") from error
    if stream.notice:
        raise LossDoctorError("it is a tar archive that is cut off or damaged.")


class _ChunkFile(io.RawIOBase):
    """An iterator of chunks as a file that tarfile can read."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size
