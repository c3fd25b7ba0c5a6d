"""What all clients need: a few requests at a time, pauses between polls, and failures as one line with no secret."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import TypeVar

from loss_doctor.display.masking import MASK, masked
from loss_doctor.display.wording import listed
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.sources.remote.addresses import secrets_in, shown

Item = TypeVar("Item")
Result = TypeVar("Result")

AT_ONCE = 4  # requests to one server
# A server that has failed that many requests twice over is down. Waiting out every other item could take hours.
_OUTAGES_IN_A_ROW = 2 * AT_ONCE
TRANSIENT_STATUSES = (408, 429, 502, 503, 504)
_LONGEST_REASON = 240  # characters; a client may quote a whole page
_SECRET_VARIABLE = re.compile(r"TOKEN|PASSWORD|SECRET|API_KEY|ACCESS_KEY")
_SHORTEST_SECRET = 4  # shorter words are in any message
# Asking again waits this many times as long as it took, so a server works for us a tenth of the time at most.
_PAUSE_FACTOR = 10
_LEAST_PAUSE_SECONDS, _LONGEST_BACKOFF_SECONDS = 5.0, 60.0


class Outage(LossDoctorError):
    """The server does not answer, or asks us to go away."""


class AccessError(LossDoctorError):
    """A login or a client is missing or refused, so waiting will not help."""


def missing_client(packages: str, extra: str = "") -> AccessError:
    in_clone = f', or `pip install ".[{extra}]"` in lossdoctor\'s folder' if extra else ""
    return AccessError(f"reading it needs a client. Run `pip install {packages}`{in_clone}.")


def failure_of(status: int, how_to_log_in: str) -> LossDoctorError:
    """Returns the error to raise for an HTTP status."""
    phrase = next((f" {known.phrase}" for known in HTTPStatus if known == status), "")
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return AccessError(f"the server refused access (HTTP {status}{phrase}). {how_to_log_in}")
    kind = Outage if status in TRANSIENT_STATUSES else LossDoctorError
    return kind(f"the server answered HTTP {status}{phrase}.")


def reason_of(error: BaseException, address: str = "") -> str:
    """Returns a client's error as one short line with no secret. It may quote the address, or what a server echoed."""
    text = re.sub(r"\w+://[^\s'\"]+", lambda url: shown(url[0]), str(error) or type(error).__name__)
    in_environment = (value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    for secret in sorted((*secrets_in(address), *in_environment), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return masked(" ".join(text.split()))[:_LONGEST_REASON].rstrip(".")


@contextmanager
def errors_worded_by(failure: Callable[[Exception], LossDoctorError]) -> Iterator[None]:
    """Raises `failure(error)` in place of a client's exception, which is dropped since it may quote a secret."""
    try:
        yield
    except LossDoctorError:
        raise
    except Exception as error:
        raise failure(error) from None


@contextmanager
def environment(defaults: Mapping[str, str], forced: Mapping[str, str] | None = None) -> Iterator[None]:
    """Sets environment variables, from which alone clients take their limits, and restores them on exit.

    The user's own values override `defaults`, but not `forced`.
    """
    wanted = {name: value for name, value in defaults.items() if name not in os.environ} | dict(forced or {})
    before = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name in wanted:
            os.environ.pop(name, None)
        os.environ.update(before)


def few_at_a_time(
    fetch: Callable[[Item], Result], items: Sequence[Item], at_once: int = AT_ONCE
) -> Iterator[tuple[Item, Result | LossDoctorError]]:
    """Yields each item with its result or its error, as they finish. One item's error does not stop the others."""
    outages: list[Outage] = []

    def attempt(item: Item) -> tuple[Item, Result | LossDoctorError]:
        if len(outages) >= _OUTAGES_IN_A_ROW:
            return item, outages[-1]
        try:
            with explained():
                result = fetch(item)
        except LossDoctorError as error:
            if isinstance(error, Outage):
                outages.append(error)
            return item, error
        if len(outages) < _OUTAGES_IN_A_ROW:
            outages.clear()
        return item, result

    if len(items) < 2 or at_once < 2:
        yield from map(attempt, items)
        return
    # Unlike an executor's, its threads do not hold up Ctrl-C.
    from multiprocessing.pool import ThreadPool

    with ThreadPool(min(at_once, len(items))) as threads:
        yield from threads.imap_unordered(attempt, items)
    threads.join()


def error_lines(failures: Iterable[tuple[str, LossDoctorError]], label: str) -> list[str]:
    """Returns one line for each distinct error, with the names of what it befell within the source called `label`."""
    names_by_reason: dict[str, list[str]] = {}
    for name, error in failures:
        names_by_reason.setdefault(str(error), []).append(name)
    return [
        f"{label}: {listed(sorted(names))}: {reason}" if any(names) else f"{label}: {reason}"
        for reason, names in sorted(names_by_reason.items())
    ]


class PollTimer:
    """Says when to ask a server again: far less often than `watch` polls, and still less while the server fails."""

    def __init__(self) -> None:
        self._next = self._backoff = self._asked_at = 0.0

    @property
    def is_first(self) -> bool:
        return not self._next

    def is_due(self) -> bool:
        self._asked_at = time.monotonic()
        return self._asked_at >= self._next

    def schedule_next(self, has_failed: bool) -> None:
        now = time.monotonic()
        if has_failed:
            self._backoff = min(max(2 * self._backoff, _LEAST_PAUSE_SECONDS), _LONGEST_BACKOFF_SECONDS)
        else:
            self._backoff = 0.0
        # A first reading or a timeout takes long, and says nothing of what the next round will cost.
        pause_for_cost = 0.0 if self.is_first or has_failed else _PAUSE_FACTOR * (now - self._asked_at)
        self._next = now + max(_LEAST_PAUSE_SECONDS, pause_for_cost, self._backoff)
