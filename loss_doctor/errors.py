"""The errors that reach users. Each message is a sentence that names the cause."""


class LossDoctorError(Exception):
    """An input or a setting that lossdoctor cannot judge by."""


class LimitError(LossDoctorError):
    """An input went past one of the limits in `limits.py`."""

    def __init__(self, what: str, limit: str) -> None:
        super().__init__(f"{what} is past the limit of {limit}. Is this a training log?")
