"""One HTTP request with its retries, through the proxy that the environment names."""

from __future__ import annotations

import base64
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar
from http.client import HTTPException
from typing import Any, Self
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, Retry
from urllib3.exceptions import HTTPError, InvalidHeader

FAILURES = (HTTPError, HTTPException, OSError, ValueError)

# urllib3 logs addresses, and ours may be secrets. The caller's own requests are logged as ever.
_may_log = ContextVar("may_log", default=True)
for _name in ("connection", "connectionpool", "poolmanager", "response", "util.retry"):
    logging.getLogger(f"urllib3.{_name}").addFilter(lambda record: _may_log.get())


class _Patience(Retry):
    RETRY_AFTER_STATUS_CODES = frozenset()  # the caller's statuses alone are retried

    def get_backoff_time(self) -> float:
        """urllib3 would make its first retry at once."""
        return super().get_backoff_time() or self.backoff_factor

    def parse_retry_after(self, retry_after: str) -> float:
        """Some services give a fraction. What cannot be understood asks for nothing."""
        if re.fullmatch(r"\d+(?:\.\d+)?", retry_after.strip()):
            return float(retry_after)
        try:
            return super().parse_retry_after(retry_after)
        except (InvalidHeader, ValueError, OverflowError):
            return 0.0

    def increment(self, *arguments: Any, **keywords: Any) -> Self:
        retry = self
        if response := keywords.get("response"):
            response.close()  # or urllib3 would read it to an end that may never come
            if (self.get_retry_after(response) or 0.0) > self.backoff_max:
                retry = self.new(total=0)
        return super(_Patience, retry).increment(*arguments, **keywords)


def patience(retries: int, statuses: Collection[int], first_pause: float, longest_pause: float, silence: bool) -> Retry:
    """Pauses double, and a server that asks for over the longest is given up. `silence`: retry if no answer comes."""
    unanswered = None if silence else 0
    return _Patience(
        total=retries,
        connect=unanswered,
        read=unanswered,
        other=unanswered,
        allowed_methods=None,
        status_forcelist=statuses,
        backoff_factor=first_pause,
        backoff_max=longest_pause,
        raise_on_status=False,
    )


@contextmanager
def answer_to(
    method: str, address: str, headers: Mapping[str, str], retries: Retry, timeout: float, body: bytes | None = None
) -> Iterator[BaseHTTPResponse]:
    """Whatever its status, and unread. No redirect is followed. Raises one of FAILURES, which may quote the address."""
    url, logged = urlsplit(address), _may_log.set(False)
    try:
        with _manager_for(url) as manager:
            answer = manager.urlopen(
                method,
                url._replace(netloc=_host_of(url)).geturl(),
                redirect=False,
                body=body,
                headers={**headers, **_login_of(url, "Authorization")},
                retries=retries,
                timeout=timeout,
                preload_content=False,
                decode_content=False,
                enforce_content_length=False,
            )
    finally:
        _may_log.reset(logged)
    with closing(answer):
        yield answer


def cause_of(error: BaseException) -> BaseException:
    """The system's own error, without the layers in which urllib3 names the address."""
    while isinstance(error, HTTPError) and (
        inner := error.__cause__ or next((part for part in error.args if isinstance(part, Exception)), None)
    ):
        error = inner
    return error


def _manager_for(url: SplitResult) -> PoolManager:
    """urllib3 does not read the environment."""
    address = getproxies().get(url.scheme)
    if not address or proxy_bypass(_host_of(url)):
        return PoolManager()
    # By hand, since a proxy's password is often written with its slashes as they are.
    scheme, _, rest = address.partition("://") if "://" in address else ("http", "", address)
    proxy = SplitResult(scheme, rest, "", "", "")
    return ProxyManager(f"{scheme}://{_host_of(proxy)}", proxy_headers=_login_of(proxy, "Proxy-Authorization"))


def _host_of(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def _login_of(url: SplitResult, header: str) -> dict[str, str]:
    if url.username is None:
        return {}
    login = f"{unquote(url.username)}:{unquote(url.password or '')}"
    return {header: f"Basic {base64.b64encode(login.encode()).decode()}"}
