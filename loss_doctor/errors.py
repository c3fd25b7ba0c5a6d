"""The errors that reach users. Each message is a sentence that names the cause."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class LossDoctorError(Exception):
    """An input or a setting that lossdoctor cannot judge by."""


class LimitError(LossDoctorError):
    """An input went past one of the limits in `model/limits.py`."""

    def __init__(self, what: str, limit: str) -> None:
        super().__init__(f"{what} is past the limit of {limit}. Is this a training log?")


class NothingToJudge(LossDoctorError):
    """A file holds neither a loss nor a sign of trouble. Inside a folder, that is no error."""


def one_of(name: object, valid: Iterable[str], what: str) -> str:
    """Returns `name` if it is valid, or raises an error that suggests the nearest. `what` says what it names."""
    choices = list(valid)
    if isinstance(name, str) and name in choices:
        return name
    import difflib

    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0)
    raise LossDoctorError(f"Unknown {what} {name!r}. Did you mean {nearest[0]!r}? Valid: {', '.join(choices)}.")


@contextmanager
def explained() -> Iterator[None]:
    """Turns any exception into a LossDoctorError with a readable message, so one bad input cannot stop the others."""
    try:
        yield
    except LossDoctorError:
        raise
    except FileNotFoundError as error:
        raise LossDoctorError("no such file or folder. Check the path, or use `watch` to wait for it.") from error
    except OSError as error:
        raise LossDoctorError(f"it cannot be read ({error.strerror or error}).") from error
    except MemoryError as error:
        raise LossDoctorError("there is not enough memory to read it.") from error
    except Exception as error:
        if os.environ.get("LOSSDOCTOR_DEBUG"):
            raise
        raise LossDoctorError(
            f"lossdoctor failed on it ({error!r}). Please report this; LOSSDOCTOR_DEBUG=1 shows where."
        ) from error
