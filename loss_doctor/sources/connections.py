"""Makes one HTTP request with its retries, through the proxy that the environment names."""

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


class _RetryPolicy(Retry):
    RETRY_AFTER_STATUS_CODES = frozenset()  # the caller's statuses alone are retried

    def get_backoff_time(self) -> float:
        """urllib3 would make its first retry at once."""
        return super().get_backoff_time() or self.backoff_factor

    def parse_retry_after(self, retry_after: str) -> float:
        """Returns the seconds that the header asks for, or 0 if it is unreadable. Some services give a fraction."""
        if re.fullmatch(r"\d+(?:\.\d+)?", retry_after.strip()):
            return float(retry_after)
        try:
            return super().parse_retry_after(retry_after)
        except (InvalidHeader, ValueError, OverflowError):
            return 0.0

    def increment(self, *arguments: Any, **keywords: Any) -> Self:
        """Gives up at once on a server that asks for more than the longest pause."""
        retry = self
        if response := keywords.get("response"):
            response.close()  # or urllib3 would read it to an end that may never come
            if (self.get_retry_after(response) or 0.0) > self.backoff_max:
                retry = self.new(total=0)
        return super(_RetryPolicy, retry).increment(*arguments, **keywords)


def retry_policy(
    retries: int, statuses: Collection[int], first_pause: float, longest_pause: float, retry_unanswered: bool
) -> Retry:
    """Retries these HTTP `statuses` with pauses that double, unless the server asks for more than the longest."""
    unanswered = None if retry_unanswered else 0
    return _RetryPolicy(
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
def open_response(
    method: str, address: str, headers: Mapping[str, str], retries: Retry, timeout: float, body: bytes | None = None
) -> Iterator[BaseHTTPResponse]:
    """Gives the unread response, whatever its status. No redirect is followed.

    Raises one of FAILURES, which may quote the address.
    """
    url = urlsplit(address)
    logging_token = _may_log.set(False)
    try:
        with _manager_for(url) as manager:
            response = manager.urlopen(
                method,
                url._replace(netloc=_host_of(url)).geturl(),
                redirect=False,
                body=body,
                headers={**headers, **_login_header(url, "Authorization")},
                retries=retries,
                timeout=timeout,
                preload_content=False,
                decode_content=False,
                enforce_content_length=False,
            )
    finally:
        _may_log.reset(logging_token)
    with closing(response):
        yield response


def cause_of(error: BaseException) -> BaseException:
    """Returns the system's own error, without the layers in which urllib3 names the address."""
    while isinstance(error, HTTPError):
        inner = error.__cause__ or next((part for part in error.args if isinstance(part, Exception)), None)
        if not inner:
            break
        error = inner
    return error


def _manager_for(url: SplitResult) -> PoolManager:
    """Applies the proxy variables, which urllib3 itself does not read."""
    address = getproxies().get(url.scheme)
    if not address or proxy_bypass(_host_of(url)):
        return PoolManager()
    # Split by hand, since a proxy's password is often written with its slashes as they are.
    scheme, _, rest = address.partition("://") if "://" in address else ("http", "", address)
    proxy = SplitResult(scheme, rest, "", "", "")
    return ProxyManager(f"{scheme}://{_host_of(proxy)}", proxy_headers=_login_header(proxy, "Proxy-Authorization"))


def _host_of(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def _login_header(url: SplitResult, header: str) -> dict[str, str]:
    """Returns the URL's user and password as this Basic authentication header, or no header if it has no user."""
    if url.username is None:
        return {}
    login = f"{unquote(url.username)}:{unquote(url.password or '')}"
    return {header: f"Basic {base64.b64encode(login.encode()).decode()}"}
