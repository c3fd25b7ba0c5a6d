"""The last line of a log whose job was killed while writing it."""

import re

_LINES_TO_COMPARE = 20
_LONGEST_COMPARED = 1 << 14
_DIGITS = b"0123456789"
_NUMBER_CHARACTERS = _DIGITS + b".eE+-"


def trim_cut_frame(frame: bytes, before: bytes) -> bytes:
    """A file's last frame, less a final number that the frames `before` it show to be unfinished."""
    head = frame.rstrip(_NUMBER_CHARACTERS)
    if len(frame) > _LONGEST_COMPARED or not any(byte in _DIGITS for byte in frame[len(head) :]):
        return frame
    shape, digits = _shape(frame), _final_digits(frame)
    lines = list(filter(None, before.replace(b"\b", b"\n").splitlines()))[-_LINES_TO_COMPARE:]
    earlier = [(line, _shape(line)) for line in lines]
    same = [_final_digits(line) for line, other in earlier if other == shape]
    if same:
        always_longer = len(same) > 2 and len(set(same)) == 1 and digits < same[0]
        return head if always_longer else frame
    return head if any(other.startswith(shape) for _, other in earlier) else frame


def _shape(frame: bytes) -> bytes:
    return re.sub(rb"\d+", b"0", frame).replace(b" ", b"")


def _final_digits(frame: bytes) -> int:
    stripped = frame.rstrip()
    return len(stripped) - len(stripped.rstrip(_DIGITS))
