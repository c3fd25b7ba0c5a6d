"""Limits on the size of any input. Each is far above what real runs produce; docs/limits.md lists them."""

MB = 1 << 20

# A line ends at a line feed or a carriage return, so a progress bar's redraws count one by one.
LINE_BYTES = 16 * MB
# Room for a logged video in an event file.
RECORD_BYTES = 1024 * MB
# A JSON document is parsed whole, at about ten times its size in memory.
JSON_BYTES = 256 * MB
JSON_DEPTH = 100
# Logs compress 5 to 50 times. Small inputs are exempt: they cannot do harm.
EXPANSION_RATIO = 500
EXPANSION_EXEMPT_BYTES = 64 * MB
# Past half of either of the next two limits, only numbers with a known name are kept.
SERIES = 20_000
# Distinct arrangements of fields on a line. Lines that hold no field do not count.
LINE_SHAPES = 100_000
