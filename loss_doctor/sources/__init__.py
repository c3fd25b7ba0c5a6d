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

_OUTPUT_SUFFIXES, _ERROR_SUFFIX = (".out", ".log"), ".err"


def is_address(given: str) -> bool:
    """One letter is a drive."""
    return "://" in given and bool(re.match(r"[A-Za-z][A-Za-z\d+.-]+://", given))


def shown(given: str) -> str:
    """A PATH as it may be repeated: an address loses its credentials."""
    if not is_address(given):
        return given
    from loss_doctor.sources.remote import addresses

    return addresses.shown(given)


def sources_for(
    paths: Sequence[str], options: ReadOptions, on_found: Callable[[int], None] | None = None
) -> Iterator[tuple[str, AbstractContextManager[Source]]]:
    """Each PATH as it may be shown, and how to open it. `job.err` goes with `job.out`, also where both are named."""
    streams = {
        given: stream
        for given in paths
        if Path(given).suffix in _OUTPUT_SUFFIXES and _is_file(stream := Path(given).with_suffix(_ERROR_SUFFIX))
    }
    named = set(map(Path, paths))
    for given in (given for given in paths if Path(given) not in streams.values()):
        if is_address(given):
            yield shown(given), _reached(given, options, on_found)
        else:
            yield given, _opened(given, streams.get(given), streams.get(given) in named, options, on_found)


def followed(given: str, options: ReadOptions, written_after: float) -> Source:
    """A PATH that is still being written, and need not exist yet. Of its logs, older ones are left out."""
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
    with suppress(LossDoctorError), explained():  # what cannot be read may yet mend
        head = head_of(Path(given)) if _is_file(Path(given)) else b""
    if is_archive(head):
        raise LossDoctorError(f"{given}: {ARCHIVE_REFUSAL}")


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


@contextmanager
def _reached(given: str, options: ReadOptions, on_found: Callable[[int], None] | None) -> Iterator[Source]:
    from loss_doctor.sources.remote import source_at

    with ExitStack() as stack:
        yield source_at(given, options, stack, on_found)


@contextmanager
def _opened(
    given: str, stream: Path | None, is_named: bool, options: ReadOptions, on_found: Callable[[int], None] | None
) -> Iterator[Source]:
    with on_disk(given) as path:
        source = FileSource(given, path, options, on_found, error_stream=stream if is_named else None)
        if stream and not is_named and stream.stat().st_size:
            source.notices.append(f"A crash may be in {stream}; scan both.")
        yield source
