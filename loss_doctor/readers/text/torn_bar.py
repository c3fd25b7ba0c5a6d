"""llama-finetune draws its bar piece by piece, and another thread may print the epoch into the middle of it."""

import re

_BAR_START = rb"(?:train: |val:   )\[[^\]\r\n]{0,24}?"  # eight cells of up to three bytes
_TORN_BAR = re.compile(rb"(%b)((?:epoch \d{1,9} lr=[\d.e+-]{1,20}\r?\n)+)" % _BAR_START)
# Every whole bar has a "±", and one byte is found far faster than a word. A short piece may hold no whole bar.
_IN_EVERY_BAR, _SHORT_BYTES = "±".encode()[-1:], 1 << 16


def may_hold_a_bar(data: bytes) -> bool:
    return len(data) < _SHORT_BYTES or (_IN_EVERY_BAR in data and b"] data=" in data)


def with_bars_rejoined(data: bytes) -> bytes:
    """Moves such lines ahead of the bar, whose second half would not say whether it is of training or validation."""
    return _TORN_BAR.sub(rb"\2\1", data) if b"train: [" in data or b"val:   [" in data else data
