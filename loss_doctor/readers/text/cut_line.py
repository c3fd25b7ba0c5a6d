"""The last line of a log whose job was killed while writing it."""

import re

_LINES_TO_COMPARE = 20  # enough to hold a few of each kind of line that a loop prints
_LONGEST_COMPARED = 1 << 14  # bytes; no more than this of the earlier text is kept
_LEAST_LINES_ALIKE = 3  # that must end in the same number of digits, to show a fixed precision
_DIGITS = b"0123456789"
_NUMBER_CHARACTERS = _DIGITS + b".eE+-"


def trim_cut_frame(frame: bytes, before: bytes) -> bytes:
    """Returns a file's last frame, without its final number if the frames `before` it show that to be unfinished."""
    head = frame.rstrip(_NUMBER_CHARACTERS)
    if len(frame) > _LONGEST_COMPARED or not any(byte in _DIGITS for byte in frame[len(head) :]):
        return frame
    shape = _shape(frame)
    lines = list(filter(None, before.replace(b"\b", b"\n").splitlines()))[-_LINES_TO_COMPARE:]
    earlier = [(line, _shape(line)) for line in lines]
    lengths = [_final_digits(line) for line, other in earlier if other == shape]
    if lengths:
        has_fixed_precision = len(lengths) >= _LEAST_LINES_ALIKE and len(set(lengths)) == 1
        is_cut = has_fixed_precision and _final_digits(frame) < lengths[0]
    else:
        is_cut = any(other.startswith(shape) for _, other in earlier)
    return head if is_cut else frame


def _shape(frame: bytes) -> bytes:
    return re.sub(rb"\d+", b"0", frame).replace(b" ", b"")


def _final_digits(frame: bytes) -> int:
    """Returns how many digits the frame ends in."""
    stripped = frame.rstrip()
    return len(stripped) - len(stripped.rstrip(_DIGITS))
