"""Takes out of frames what changes and means nothing, so that ids and generated text do not make each a new shape."""

from __future__ import annotations

from collections.abc import Collection

from loss_doctor.readers.text.digits import Chunk, Frames
from loss_doctor.readers.text.fields import IDENTIFIER

# What follows the word after a frame's last number. That word may be the number's unit.
_PROSE = r"(^|[0-9][^0-9 ]* +[^0-9 ]+ )[^0-9]*$"
_NUMBER_IN_WORDS = r"(?i-u)\b(?:nan|inf)\b"


def plain_chunk(frames: Frames, cues: Collection[str]) -> Chunk:
    """The same frames without their ids, and without their closing words unless the frame holds a cue."""
    import polars as pl

    # Latin-1 gives one character for each byte, whatever the bytes are.
    lines = pl.Series("frame", frames.one_a_line().decode("latin-1").split("\n")[:-1], pl.String)
    frame = pl.col("frame")
    spelled = [cue.encode().decode("latin-1") for cue in cues]
    matters = frame.str.contains_any(spelled, ascii_case_insensitive=True) | frame.str.contains(_NUMBER_IN_WORDS)
    plain = pl.when(matters).then(frame).otherwise(frame.str.replace(_PROSE, "${1}."))
    text = lines.str.replace_all(f"(?-u){IDENTIFIER}", "\t").to_frame().select(plain.str.join("\n")).item()
    return Chunk(f"{text}\n".encode("latin-1"))
