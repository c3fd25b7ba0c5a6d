"""The values of a run's settings, as people would write them."""

_DIGITS = 4  # significant ones, as in all other numbers that are shown
_FLOAT_DIGITS = 17  # tell any two floats apart


def setting_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.{_DIGITS}g}"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value) or '""'


def threshold_text(value: float, beyond: float) -> str:
    """Returns a threshold in few digits, such that a condition stated with it stays true.

    It is rounded towards `beyond`, the nearest value on its other side, but never as far.
    """
    for digits in range(_DIGITS, _FLOAT_DIGITS):
        exponent = int(f"{value:e}".partition("e")[2])
        unit = 10.0 ** (exponent - digits + 1)
        for candidate in (value, value + (unit if beyond > value else -unit)):
            rounded = float(f"{candidate:.{digits}g}")
            if isinstance(value, float) and (beyond < rounded <= value or value <= rounded < beyond):
                return f"{rounded:.{digits}g}"
    return str(value)
