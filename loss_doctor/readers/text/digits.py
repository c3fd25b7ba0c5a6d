"""A chunk of text cut into frames and runs of digits, with no Python work for each line.

A frame is what a terminal shows at once: text between line feeds, carriage returns or backspaces.
Its shape is the frame with each run of digits made one mark, and with padding and bar glyphs dropped.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from loss_doctor.model.arrays import Floats, Ints

Unsigned = NDArray[np.uint64]

# A number's "form" is the set of its parts. Each part but the exponent's sign is one run of digits.
WHOLE, FRACTION, EXPONENT, NEGATIVE_EXPONENT = 1, 2, 4, 8
FRAME_ENDS = b"\n\r\b"
_RUNS_IN_FORM = np.array([form.bit_count() for form in range(8)])
_MARK = 1  # the byte that stands for a run of digits in a shape
_WORD = 8  # bytes
_LEAD = 3 * _WORD  # so that reading whole words backwards from a digit stays inside the buffer
_BAR_GLYPH_BYTES = b"#=\xe2\x96\x94\x81" + bytes(range(0x88, 0x90))
_DROPPED = b"0123456789 \0" + _BAR_GLYPH_BYTES
_ONE_SEPARATOR = bytes.maketrans(FRAME_ENDS, b"\n" * len(FRAME_ENDS))
_AS_PYTHON_SPELLS_IT = bytes.maketrans(b",dD", b".ee")
_ENDS_FRAME = np.isin(np.arange(256), list(FRAME_ENDS))
# For a run of n digits at the top of a little-endian word: their low four bits.
_DIGIT_BITS = np.array([0x0F0F0F0F0F0F0F0F >> 8 * (8 - n) << 8 * (8 - n) for n in range(9)], np.uint64)
# A multiplier, a shift and a mask for each step of `_eight_digits`.
_FOLDS = [
    tuple(map(np.uint64, ((10 ** (bits // 8) << bits) + 1, bits, keep)))
    for bits, keep in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF))
]
_MOST_DIGITS = 19  # that fit in 64 bits
_TOO_LONG = 9999  # given as the length of a run that does not fit
_LARGEST_POWER = 27  # of ten that extended precision holds exactly
_EXACT_MANTISSA, _EXACT_POWER = 2**53, 22  # within these, one float64 operation rounds correctly
_INTEGER_POWERS = 10 ** np.arange(_MOST_DIGITS + 1, dtype=np.uint64)
_POWERS = np.array([float(10**power) for power in range(_LARGEST_POWER + 1)])
_WIDE_POWERS = np.cumprod(np.array([1] + [10] * _LARGEST_POWER, np.longdouble))


class Frames:
    """Text cut into frames. `data` must end with one of FRAME_ENDS."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._buffer = buffer = np.frombuffer(data, np.uint8)
        if b"\b" in data:  # Keras erases a line one backspace at a time; the last alone ends the frame
            erasing = buffer == ord("\b")
            self._buffer = buffer = buffer.copy()
            buffer[:-1] += (erasing[:-1] & erasing[1:]).view(np.uint8) * np.uint8(ord(" ") - ord("\b"))
        controls = np.flatnonzero(buffer <= ord("\r"))
        self.ends = controls[_ENDS_FRAME[buffer[controls]]]
        self.starts = np.concatenate(([0], self.ends[:-1] + 1))
        self.ends_line = buffer[self.ends] == ord("\n")

    def frame(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.ends[index]].rstrip(b"\b")

    def as_lines(self) -> bytes:
        """Returns the text with each frame on a line of its own."""
        return self._buffer.tobytes().translate(_ONE_SEPARATOR)


class Chunk(Frames):
    """Frames with their runs of digits, which are numbered from the start of the text."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._padded = padded = b" " * _LEAD + data
        buffer = np.frombuffer(padded, np.uint8)
        self._words = np.ndarray(len(buffer) - _WORD + 1, "V8", padded, strides=(1,))
        digit = (buffer - np.uint8(ord("0"))) < 10
        edges = np.flatnonzero(digit[1:] != digit[:-1])
        # For each run: the offset just before its first digit, and that of its last.
        self._before, self._last = edges[0::2].copy(), edges[1::2]

    def shapes(self) -> list[bytes]:
        marked = self._buffer.copy()
        if bytes([_MARK]) in self.data:
            marked[marked == _MARK] = ord(" ")
        marked[self._before - (_LEAD - 1)] = _MARK
        shapes = marked.tobytes().translate(_ONE_SEPARATOR, _DROPPED).split(b"\n")
        shapes.pop()  # what follows the last frame's end
        return shapes

    def first_runs(self, frames: Ints) -> Ints:
        """Returns the index of each frame's first run of digits."""
        return np.searchsorted(self._before, self.starts[frames] + (_LEAD - 1))

    def integers(self, runs: Ints) -> tuple[Unsigned, Ints]:
        """Returns the value of each run of digits, and its length, which is _TOO_LONG if it overflows 64 bits."""
        last = self._last[runs]
        length = last - self._before[runs]
        value = self._eight_digits(last, np.minimum(length, _WORD))
        longer = np.flatnonzero(length > _WORD)
        if len(longer):
            last = last[longer] - _WORD
            rest = length[longer] - _WORD
            value[longer] += self._eight_digits(last, np.minimum(rest, _WORD)) * _INTEGER_POWERS[_WORD]
            longest = np.flatnonzero(rest > _WORD)
            top = self._eight_digits(last[longest] - _WORD, np.minimum(rest[longest] - _WORD, _WORD))
            value[longer[longest]] += top * _INTEGER_POWERS[2 * _WORD]
            overflows = (top >= 10 ** (_MOST_DIGITS - 2 * _WORD)) | (rest[longest] > 2 * _WORD)
            length[longer[longest[overflows]]] = _TOO_LONG
        return value, length

    def _eight_digits(self, last: Ints, count: Ints) -> Unsigned:
        """Returns the value of the `count` digits that end at each offset `last`.

        It adds neighbouring digits, then pairs, then fours, inside one machine word.
        """
        word: Unsigned = self._words[last - (_WORD - 1)].view("<u8")
        word &= _DIGIT_BITS.take(count)
        for factor, bits, keep in _FOLDS:
            word *= factor
            word >>= bits
            word &= keep
        return word

    def decimals(self, first: Ints, form: Ints) -> Floats:
        """Returns the unsigned numbers that start at the runs `first`, and have these forms."""
        mantissa, digits = self.integers(first)
        value = mantissa.astype(np.float64)
        fractional = np.flatnonzero((form != WHOLE) | (digits > _MOST_DIGITS))
        if len(fractional):
            value[fractional] = self._scaled(
                first[fractional], form[fractional], mantissa[fractional], digits[fractional]
            )
        return value

    def _scaled(self, first: Ints, form: Ints, leading: Unsigned, digits: Ints) -> Floats:
        """Returns the numbers that have a fraction, an exponent or very many digits, from their `leading` runs."""
        has_both_parts = form & (WHOLE | FRACTION) == WHOLE | FRACTION
        fraction, fraction_digits = self.integers(first + has_both_parts)
        overflows = (digits == _TOO_LONG) | (has_both_parts & (leading > 0) & (digits + fraction_digits > _MOST_DIGITS))
        mantissa = fraction + leading * has_both_parts * _INTEGER_POWERS[np.minimum(fraction_digits, _MOST_DIGITS)]
        power = -fraction_digits * (form & FRACTION > 0)

        scaled = np.flatnonzero(form & EXPONENT)
        exponent = self.integers(first[scaled] + _runs_in(form[scaled]) - 1)[0].clip(max=999).astype(np.int64)
        power[scaled] += np.where(form[scaled] & NEGATIVE_EXPONENT, -exponent, exponent)

        size = np.minimum(np.abs(power), _LARGEST_POWER)
        value: Floats = mantissa / _POWERS[size]
        # Past what float64 holds exactly, extended precision is needed to round as Python does.
        inexact = (mantissa > _EXACT_MANTISSA) | (size > _EXACT_POWER)
        wide = inexact.nonzero()[0]
        if len(wide):
            value[wide] = mantissa[wide].astype(np.longdouble) / _WIDE_POWERS[size[wide]]
        raised = scaled[power[scaled] > 0]
        if len(raised):
            value[raised] = mantissa[raised] * _POWERS[size[raised]]
        is_too_long = overflows | (fraction_digits == _TOO_LONG)
        for_python = np.flatnonzero(is_too_long | (size == _LARGEST_POWER) | (inexact & (power > 0)))
        if not len(for_python):
            return value
        starts = self._before[first[for_python]] + ((form[for_python] & WHOLE) > 0)
        ends = self._last[first[for_python] + _runs_in(form[for_python]) - 1] + 1
        texts = (self._padded[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
        value[for_python] = [_float(text) for text in texts]
        return value


def _runs_in(form: Ints) -> Ints:
    return _RUNS_IN_FORM.take(form & (WHOLE | FRACTION | EXPONENT))


def _float(text: bytes) -> float:
    # There may be padding inside the number, which the shape does not show.
    return float(text.translate(_AS_PYTHON_SPELLS_IT, _DROPPED[10:]))
