"""How logs spell numbers."""

# Python pads these with zeros too, if the format asks for that: "00nan".
NON_FINITE = r"(?:1\.\#(?:INF|IND|QNAN|SNAN)\d*|0{0,20}(?i:nan(?:\(\w{1,8}\)|xxx|\.0)?|inf(?:inity|\.0)?)(?![A-Za-z_]))"
# Fortran writes D for E, and always gives the sign.
EXPONENT = r"(?:[eE][-+]?\d+|[dD][-+]\d+)"
DECIMAL = rf"(?:\d+(?:\.\d+|\.(?={EXPONENT}))?|\.\d+){EXPONENT}?"
NUMBER = rf"[-+]?(?:{NON_FINITE}|{DECIMAL})"
