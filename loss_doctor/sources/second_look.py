"""A plain search of a file's text for trouble. It shares nothing with the readers, and so finds what they miss."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.log import Quote
from loss_doctor.model.run import TroubleKind, TroubleSign
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.stream import TextStream

# Searched in lower case. The best loss so far starts out infinite, and improves "from inf".
_PATTERNS = {
    TroubleKind.NAN: re.compile(
        rb"loss(?<!best.loss)(?<!min.loss)[\w/. -]{0,20}?(?:[\s:=\"'(\[|,]|tensor){1,9}[-+]?"
        rb"(?:nan|(?<!from )inf(?! ?-+>| to ))(?![a-z_])"
    ),
    TroubleKind.TRACEBACK: re.compile(rb"traceback \(most recent call last\)"),
}
_QUOTED_BYTES = 60  # on either side of a match


def sightings_in(files: Sequence[Path]) -> list[TroubleSign]:
    """Returns each kind of trouble that the files show, with its count and a quote of its first match."""
    found: dict[TroubleKind, TroubleSign] = {}
    for file in files:
        with suppress(OSError, LossDoctorError):  # the reader has already said what is wrong with it
            for sight, count, quote in _matches(file):
                earlier = found.get(sight, TroubleSign(sight, 0, quote))
                found[sight] = earlier._replace(times=earlier.times + count)
    return list(found.values())


def _matches(file: Path) -> Iterator[tuple[TroubleKind, int, Quote]]:
    """Yields, for each chunk of the file, the kinds of trouble in it, each with its count and first quote."""
    line = 1
    for chunk in TextStream(file).chunks():
        lowered = chunk.lower()
        for sight, pattern in _PATTERNS.items():
            if first := pattern.search(lowered):
                before = re.split(rb"[\r\n]", chunk[max(0, first.start() - _QUOTED_BYTES) : first.start()])[-1]
                after = re.split(rb"[\r\n]", chunk[first.start() : first.end() + _QUOTED_BYTES])[0]
                quote = Quote(decode(before + after).strip(), line + chunk.count(b"\n", 0, first.start()))
                yield sight, len(pattern.findall(lowered)), quote
        line += chunk.count(b"\n")
