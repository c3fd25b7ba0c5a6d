"""Removes ids and generated text from frames. They mean nothing, and would make each frame a new shape."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from loss_doctor.formats import Formats
from loss_doctor.formats.markers import compiled
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.text.digits import Chunk, Frames
from loss_doctor.readers.text.fields import IDENTIFIER, visible
from loss_doctor.readers.text.prose import FUNCTION_WORD, MEASUREMENT, TEN_WORDS

# What follows the word after a frame's last number. That word may be the number's unit.
_PROSE = r"(^|[0-9][^0-9 ]* +[^0-9 ]+ )[^0-9]*$"
_ALWAYS_MATTERS = r"(?-u)loss|(?:\b|_)(?:nan|inf|(?:epoch|step|iter|iteration)s?)\b"


def simplified(frames: Frames, formats: Formats) -> Chunk:
    """Returns the frames without their ids, and without their closing words unless those have a meaning."""
    import polars as pl

    # Latin-1 gives one character for each byte, whatever the bytes are.
    lines = pl.Series("frame", frames.as_lines().decode("latin-1").split("\n")[:-1], pl.String)
    lowered = lines.str.to_lowercase()
    is_sentence = lines.str.contains(FUNCTION_WORD).to_numpy(writable=True)
    wordy = lines.filter(is_sentence)
    is_sentence[np.flatnonzero(is_sentence)] = (
        wordy.str.contains(TEN_WORDS) & ~wordy.str.contains(MEASUREMENT)
    ).to_numpy()
    is_prose = is_sentence | ~lowered.str.contains(_ALWAYS_MATTERS).to_numpy()
    cues = {cue.encode().decode("latin-1").lower(): entries for cue, entries in formats.cues.items()}
    cued = np.flatnonzero(is_prose & lowered.str.contains("|".join(map(pl.escape_regex, cues))).to_numpy())
    # Cues such as "at " and "val" are in most sentences, so their entries' patterns must decide.
    found = lowered.gather(cued).str.extract_many(list(cues), overlapping=True).to_list()
    for index, words in zip(cued.tolist(), found, strict=True):
        is_prose[index] = not _matches(frames.frame(index), {entry.pattern for word in words for entry in cues[word]})
    plain = lines.str.replace_all(f"(?-u){IDENTIFIER}", "\t")
    prose = np.flatnonzero(is_prose)
    plain = plain.scatter(prose, plain.gather(prose).str.replace(_PROSE, "${1}."))
    sentences = np.flatnonzero(is_prose & is_sentence)
    if len(sentences):
        plain = plain.scatter(sentences, ".")
    return Chunk((plain.str.join("\n").item() + "\n").encode("latin-1"))


def _matches(frame: bytes, patterns: Iterable[str]) -> bool:
    """Whether any pattern matches a frame, as written or without its escapes and padding, as a heading is read."""
    text = decode(frame)
    spellings = {text, visible(text)}
    return any(compiled(pattern).search(spelling) for pattern in patterns for spelling in spellings)
