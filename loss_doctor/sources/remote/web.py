"""Files over HTTP, and folders that a server lists as a page of links.

fsspec's own client would need an extra, calls every failure "not found", and reads a whole file to give its head.
"""

from __future__ import annotations

import html
import re
import string
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from urllib.parse import quote, unquote, urljoin, urlsplit

from urllib3 import BaseHTTPResponse

from loss_doctor.errors import LimitError, LossDoctorError
from loss_doctor.model import limits
from loss_doctor.readers.stream import CHUNK_BYTES
from loss_doctor.sources.connections import FAILURES, cause_of, open_response, retry_policy
from loss_doctor.sources.remote.addresses import WEB_SCHEMES, origin_of, split, without_user
from loss_doctor.sources.remote.clients import AT_ONCE, TRANSIENT_STATUSES, Outage, failure_of, reason_of
from loss_doctor.sources.remote.stores import Entry, Missing, Store

TIMEOUT_SECONDS = 30.0
_RETRIES, FIRST_PAUSE_SECONDS = 3, 1.0  # seven seconds in all, in which a server can restart
_RETRIED_STATUSES = (*TRANSIENT_STATUSES, HTTPStatus.INTERNAL_SERVER_ERROR)
_MOST_REDIRECTS = 10  # as in Python's own client
_LONGEST_RETRY_AFTER = 30.0  # seconds, as long as we would wait for an answer
_LISTING_BYTES = 64 * limits.MB  # half a million files
_LINK = re.compile(r"""(?i)<a\s[^>]{0,1000}?\bhref=(?:"([^"]*)"|'([^']*)')""")
_AS_WRITTEN = "%/:=&?~#+!$,;'@()*[]"  # characters of a URL that are not percent-encoded
_HOW_TO_LOG_IN = "A signed address may have expired. A login can be given as https://USER:PASSWORD@HOST."


class WebStore(Store):
    at_once = AT_ONCE

    def __init__(self, address: str) -> None:
        self._address = address
        self._url = quote(without_user(address).partition("#")[0], _AS_WRITTEN)

    def file_name(self) -> str:
        return unquote(urlsplit(self._url).path.rstrip("/").rpartition("/")[2])

    def root(self) -> Entry:
        return self.described(Entry(self._url, "", False))

    def beside(self, suffix: str) -> Entry:
        url = urlsplit(self._url)
        return self.described(Entry(url._replace(path=url.path + suffix).geturl(), self.file_name() + suffix, False))

    def described(self, file: Entry) -> Entry:
        # Asks for the first byte, since a signed address allows no HEAD.
        with self._get(file.url, "0-0") as response:
            if response is None:
                return file._replace(size=0)
            headers = response.headers
            is_page = headers.get("Content-Type", "").partition(";")[0].strip().lower() == "text/html"
            if is_page and not file.name:
                # A server adds the slash to a folder's name. A redirect to anywhere else is to a login page.
                asked, given = (urlsplit(url).path for url in (file.url, response.url or ""))
                if given == asked.removesuffix("/") + "/" or not given:
                    return Entry(response.url or "", "", True)
                raise LossDoctorError("it is a web page. Give the address of the raw file, or download it.")
            modified = None
            with suppress(ValueError):
                modified = parsedate_to_datetime(headers.get("Last-Modified", "")).timestamp()
            is_part = response.status == HTTPStatus.PARTIAL_CONTENT
            size = headers.get("Content-Range", "").rpartition("/")[2] if is_part else headers.get("Content-Length", "")
            version = headers.get("ETag") or modified
            return Entry(file.url, file.name, False, int(size) if size.isdecimal() else None, modified, version)

    def children(self, folder: Entry) -> list[Entry]:
        page = b"".join(self.chunks(folder, 0, _LISTING_BYTES))
        if len(page) == _LISTING_BYTES:
            raise LimitError("its listing", f"{_LISTING_BYTES // limits.MB} MB")
        base = urlsplit(folder.url)
        children = {}
        for quoted in _LINK.findall(page.decode(errors="replace")):
            with suppress(ValueError):
                link = urlsplit(urljoin(folder.url, quote(html.unescape("".join(quoted)), _AS_WRITTEN)))
                above, _, name = link.path.removesuffix("/").rpartition("/")
                is_on_same_host = (link.scheme, link.netloc) == (base.scheme, base.netloc)
                if name and is_on_same_host and f"{above}/" == (base.path or "/") and not link.query:
                    url = link._replace(query=base.query, fragment="").geturl()
                    children[name] = Entry(url, folder.child_named(unquote(name)), link.path.endswith("/"))
        return list(children.values())

    def chunks(self, file: Entry, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        last_byte = "" if stop is None else stop - 1
        span = f"{start}-{last_byte}" if start or stop else ""
        with self._get(file.url, span) as response:
            # A server may ignore the range.
            position = start if response is None or response.status == HTTPStatus.PARTIAL_CONTENT else 0
            while response and position != stop:
                chunk = response.read(CHUNK_BYTES if stop is None else min(CHUNK_BYTES, stop - position))
                if not chunk:
                    if response.length_remaining:
                        raise Outage("the download broke off.")
                    return
                yield chunk[max(0, start - position) :]
                position += len(chunk)

    @contextmanager
    def _get(self, url: str, span: str) -> Iterator[BaseHTTPResponse | None]:
        """Gives the response for a `span` of bytes, such as "0-99", or None if the file ends before the span starts."""
        headers = {"User-Agent": "lossdoctor"}
        if span:
            headers["Range"] = f"bytes={span}"
        try:
            with self._after_redirects(url, headers) as response:
                if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    yield None
                elif response.status == HTTPStatus.NOT_FOUND:
                    raise Missing
                elif response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise failure_of(response.status, _HOW_TO_LOG_IN)
                else:
                    yield response
        except FAILURES as error:
            raise Outage(f"the server did not answer in full ({reason_of(cause_of(error), self._address)}).") from None

    @contextmanager
    def _after_redirects(self, url: str, headers: dict[str, str]) -> Iterator[BaseHTTPResponse]:
        """Gives the final response. Redirects are followed here, since each host has its own proxy and login."""
        retries = retry_policy(
            _RETRIES, _RETRIED_STATUSES, FIRST_PAUSE_SECONDS, _LONGEST_RETRY_AFTER, retry_unanswered=False
        )
        for _ in range(_MOST_REDIRECTS + 1):
            with open_response("GET", self._with_login(url), headers, retries, TIMEOUT_SECONDS) as response:
                location = response.get_redirect_location()
                if not location:
                    response.url = url
                    yield response
                    return
            url = urljoin(url, quote(location, string.punctuation, "latin-1"))  # as headers are decoded
            if urlsplit(url).scheme not in WEB_SCHEMES:
                raise LossDoctorError("the server redirects to an address that is not http:// or https://.")
            url = without_user(url)
        raise LossDoctorError(f"the server redirects more than {_MOST_REDIRECTS} times. Is a login page in the way?")

    def _with_login(self, url: str) -> str:
        """Adds the address's login to a URL on its own host. A redirect to any other host does not get it."""
        is_own = origin_of(url) == origin_of(self._address)
        return split(url)._replace(netloc=split(self._address).netloc).geturl() if is_own else url
