"""The values of a run's settings, as people would write them."""

_DIGITS = 4


def setting_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.{_DIGITS}g}"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value) or '""'


def threshold_text(value: float, beyond: float) -> str:
    """In few digits, and still true: rounded towards the nearest value `beyond` the threshold, but never as far."""
    for digits in range(_DIGITS, 17):
        unit = 10.0 ** (int(f"{value:e}".partition("e")[2]) - digits + 1)
        for candidate in (value, value + (unit if beyond > value else -unit)):
            rounded = float(f"{candidate:.{digits}g}")
            if isinstance(value, float) and (beyond < rounded <= value or value <= rounded < beyond):
                return f"{rounded:.{digits}g}"
    return str(value)
