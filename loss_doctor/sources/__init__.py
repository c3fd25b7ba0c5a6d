"""Where runs live, and which of the pieces found there are one run."""

from __future__ import annotations

import atexit
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.stream import head_of
from loss_doctor.sources.base import Source
from loss_doctor.sources.copies import is_archive, on_disk
from loss_doctor.sources.files import ARCHIVE_REFUSAL, FileSource

_OUTPUT_SUFFIXES = (".out", ".log")
_ERROR_SUFFIX = ".err"


def is_address(given: str) -> bool:
    """Whether a PATH is a URL. A scheme of one letter is a Windows drive."""
    return "://" in given and bool(re.match(r"[A-Za-z][A-Za-z\d+.-]+://", given))


def shown(given: str) -> str:
    """Returns a PATH in a form that is safe to print: an address loses its credentials."""
    if not is_address(given):
        return given
    from loss_doctor.sources.remote import addresses

    return addresses.shown(given)


def sources_for(
    paths: Sequence[str], options: ReadOptions, on_found: Callable[[int], None] | None = None
) -> Iterator[tuple[str, AbstractContextManager[Source]]]:
    """Yields the printable name of each PATH, and a context manager that opens it.

    Where both `job.out` and `job.err` are named, they are opened as one source.
    """
    error_streams = {given: _error_stream_beside(given) for given in paths}
    joined_streams = set(error_streams.values())
    named = set(map(Path, paths))
    for given in paths:
        if Path(given) in joined_streams:
            continue
        if is_address(given):
            yield shown(given), _open_remote(given, options, on_found)
        else:
            stream = error_streams[given]
            yield given, _open_local(given, stream, stream in named, options, on_found)


def followed(given: str, options: ReadOptions, written_after: float) -> Source:
    """Opens a PATH that is still being written, and need not exist yet.

    If it holds several logs, those last written before `written_after` are left out.
    """
    if not is_address(given):
        _refuse_an_archive(given)
        return FileSource(given, Path(given), options, written_after=written_after, is_followed=True)
    from loss_doctor.sources.remote import source_at

    try:
        with explained(), ExitStack() as stack:
            source = source_at(given, options, stack, written_after=written_after)
            source.poll(final=False)  # a refused login raises now, before any job starts, and never later
            if source.refusal:
                raise LossDoctorError(source.refusal)
            atexit.register(stack.pop_all().close)  # last, so that it runs before a client's own
    except LossDoctorError as error:
        raise LossDoctorError(f"{shown(given)}: {error}") from error
    return source


@cache  # only before any job starts: a retry follows the PATH anew, when its job is already running
def _refuse_an_archive(given: str) -> None:
    head = b""
    with suppress(LossDoctorError), explained():  # a file that cannot be read now may become readable
        if _is_file(Path(given)):
            head = head_of(Path(given))
    if is_archive(head):
        raise LossDoctorError(f"{given}: {ARCHIVE_REFUSAL}")


def _error_stream_beside(given: str) -> Path | None:
    """Returns the `job.err` that lies beside `job.out` or `job.log`, or None if there is none."""
    path = Path(given)
    if path.suffix not in _OUTPUT_SUFFIXES:
        return None
    stream = path.with_suffix(_ERROR_SUFFIX)
    return stream if _is_file(stream) else None


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


@contextmanager
def _open_remote(given: str, options: ReadOptions, on_found: Callable[[int], None] | None) -> Iterator[Source]:
    from loss_doctor.sources.remote import source_at

    with ExitStack() as stack:
        yield source_at(given, options, stack, on_found)


@contextmanager
def _open_local(
    given: str, stream: Path | None, is_named: bool, options: ReadOptions, on_found: Callable[[int], None] | None
) -> Iterator[Source]:
    """The error `stream` is read too if the user named it, and otherwise only mentioned."""
    with on_disk(given) as path:
        source = FileSource(given, path, options, on_found, error_stream=stream if is_named else None)
        if stream and not is_named and stream.stat().st_size:
            source.notices.append(f"A crash may be in {stream}; scan both.")
        yield source
