"""A chunk of text cut into frames and runs of digits, with no Python work for each line.

A frame is what a terminal shows at once: text between line feeds, carriage returns or backspaces.
Its shape is the frame with each run of digits made one mark, and with padding and bar glyphs dropped.
"""

from __future__ import annotations

import numpy as np

from loss_doctor.model import Floats, Ints

FRAME_ENDS = b"\n\r\b"
_MARK = 1
_WORD = 8
_LEAD = 3 * _WORD  # so that reading whole words backwards from a digit stays inside the buffer
_BAR_GLYPH_BYTES = b"#=\xe2\x96\x94\x81" + bytes(range(0x88, 0x90))
_DROPPED = b"0123456789 \0" + _BAR_GLYPH_BYTES
_ONE_SEPARATOR = bytes.maketrans(FRAME_ENDS, b"\n" * len(FRAME_ENDS))
_ENDS_FRAME = np.isin(np.arange(256), list(FRAME_ENDS))
# For a run of n digits at the top of a little-endian word: their low four bits.
_DIGIT_BITS = np.array([0x0F0F0F0F0F0F0F0F >> 8 * (8 - n) << 8 * (8 - n) for n in range(9)], np.uint64)
_MOST_DIGITS = 19  # fit 64 bits
_EXACT_DIGITS, _EXACT_POWER = 15, 22  # within these, one float64 operation rounds correctly
_INTEGER_POWERS = 10 ** np.arange(_MOST_DIGITS + 1, dtype=np.uint64)
_POWERS = np.array([float(10**power) for power in range(_EXACT_POWER + 1)])
_WIDE_POWERS = _POWERS.astype(np.longdouble)


class Chunk:
    """Whole frames: `data` ends with one of FRAME_ENDS."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        padded = b" " * _LEAD + data.replace(bytes([_MARK]), b" ")
        self._padded = padded
        buffer = np.frombuffer(padded, np.uint8)
        self._words = np.ndarray(len(buffer) - _WORD + 1, "<u8", padded, strides=(1,))
        digit = (buffer - np.uint8(ord("0"))) < 10
        edges = np.flatnonzero(digit[1:] != digit[:-1])
        # Both are one less than the true offsets in the buffer, which saves a pass over them.
        self._before, self._last = edges[0::2], edges[1::2]

        controls = np.flatnonzero(buffer <= ord("\r"))
        self.ends = controls[_ENDS_FRAME[buffer[controls]]] - _LEAD
        self.starts = np.concatenate(([0], self.ends[:-1] + 1))
        self.ends_line = buffer[self.ends + _LEAD] == ord("\n")

        marked = buffer.copy()
        marked[1:][self._before] = _MARK
        self._shapes = marked.tobytes()

    def shapes(self) -> list[bytes]:
        return self._shapes.translate(_ONE_SEPARATOR, _DROPPED).split(b"\n")[:-1]

    def frame(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.ends[index]]

    def first_runs(self, frames: Ints) -> Ints:
        """The number of each frame's first run of digits."""
        return np.searchsorted(self._before, self.starts[frames] + (_LEAD - 1))

    def integers(self, runs: Ints) -> tuple[np.typing.NDArray[np.uint64], Ints]:
        """The value of each run (of its last 19 digits at most), and its length."""
        last = self._last[runs]
        length = last - self._before[runs]
        value = self._eight_digits(last, np.minimum(length, _WORD))
        longer = np.flatnonzero(length > _WORD)
        for done in (_WORD, 2 * _WORD):
            if len(longer):
                count = np.minimum(length[longer] - done, min(_WORD, _MOST_DIGITS - done))
                value[longer] += self._eight_digits(last[longer] - done, count) * _INTEGER_POWERS[done]
                longer = longer[length[longer] > done + _WORD]
        return value, length

    def _eight_digits(self, last: Ints, count: Ints) -> np.typing.NDArray[np.uint64]:
        """Adds neighbouring digits, then pairs, then fours, inside one machine word."""
        word: np.typing.NDArray[np.uint64] = self._words[last - (_WORD - 2 + 1)]
        word &= _DIGIT_BITS[count]
        for bits, keep in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF)):
            word *= np.uint64((10 ** (bits // 8) << bits) + 1)
            word >>= np.uint64(bits)
            word &= np.uint64(keep)
        return word

    def decimals(self, first: Ints, form: Ints) -> Floats:
        """Unsigned numbers that start at these runs. `form` holds each one's WHOLE, FRACTION and EXPONENT bits."""
        mantissa, digits = self.integers(first)
        power = np.where(form & WHOLE, 0, -digits)
        both = np.flatnonzero(form & (WHOLE | FRACTION) == WHOLE | FRACTION)
        fraction, places = self.integers(first[both] + 1)
        whole = mantissa[both]
        mantissa[both] = whole * _INTEGER_POWERS[np.minimum(places, _MOST_DIGITS)] + fraction
        digits[both] = np.where(whole, digits[both], 0) + places
        power[both] = -places

        scaled = np.flatnonzero(form & EXPONENT)
        exponent = self.integers(first[scaled] + _runs_in(form[scaled]) - 1)[0].clip(max=9999).astype(np.int64)
        power[scaled] += np.where(form[scaled] & NEGATIVE_EXPONENT, -exponent, exponent)

        size = np.minimum(np.abs(power), _EXACT_POWER)
        value = mantissa / _POWERS[size]
        # Long mantissas need extended precision to round as Python does.
        wide = np.flatnonzero(digits > _EXACT_DIGITS)
        value[wide] = mantissa[wide].astype(np.longdouble) / _WIDE_POWERS[size[wide]]
        raised = scaled[power[scaled] > 0]
        value[raised] = mantissa[raised] * _POWERS[size[raised]]
        odd = np.flatnonzero((digits > _MOST_DIGITS) | (np.abs(power) > _EXACT_POWER))
        starts = self._before[first[odd]] + ((form[odd] & WHOLE) > 0)
        ends = self._last[first[odd] + _runs_in(form[odd]) - 1] + 1
        texts = (self._padded[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
        value[odd] = [_float(text) for text in texts]
        return value


WHOLE, FRACTION, EXPONENT, NEGATIVE_EXPONENT = 1, 2, 4, 8


def _runs_in(form: Ints) -> Ints:
    return np.bitwise_count(form & (WHOLE | FRACTION | EXPONENT)).astype(np.int64)


def _float(text: bytes) -> float:
    try:
        return float(text.replace(b",", b"."))
    except ValueError:  # padding inside the number, which the shape does not show
        return float(text.translate(None, _DROPPED[10:]).replace(b",", b"."))
