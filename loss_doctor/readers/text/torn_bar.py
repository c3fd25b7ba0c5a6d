"""llama-finetune draws its bar piece by piece, and another thread may print the epoch into the middle of it."""

import re

_BAR_START = rb"(?:train: |val:   )\[[^\]\r\n]{0,24}?"  # eight cells of up to three bytes
_TORN_BAR = re.compile(rb"(%b)((?:epoch \d{1,9} lr=[\d.e+-]{1,20}\r?\n)+)" % _BAR_START)


def with_bars_rejoined(data: bytes) -> bytes:
    """Moves such lines ahead of the bar, whose second half would not say whether it is of training or validation."""
    return _TORN_BAR.sub(rb"\2\1", data) if b"train: [" in data or b"val:   [" in data else data
