"""Files over HTTP, and folders that a server lists as a page of links.

fsspec's own client would need an extra, calls every failure "not found", and reads a whole file to give its head.
"""

from __future__ import annotations

import base64
import html
import re
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext, suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urljoin, urlsplit

from loss_doctor.errors import LimitError, LossDoctorError
from loss_doctor.model import limits
from loss_doctor.readers.stream import CHUNK_BYTES
from loss_doctor.sources.remote.addresses import origin_of, split, without_user
from loss_doctor.sources.remote.clients import AT_ONCE, PASSING_STATUSES, Outage, failure_of, reason_of
from loss_doctor.sources.remote.stores import Entry, Missing, Store

TIMEOUT_SECONDS = 30.0
RETRY_SECONDS = (1.0, 2.0, 4.0)
_LONGEST_RETRY_AFTER = 30.0
_LISTING_BYTES = 64 * limits.MB  # half a million files
_LINK = re.compile(r"""(?i)<a\s[^>]{0,1000}?\bhref=(?:"([^"]*)"|'([^']*)')""")
_AS_WRITTEN = "%/:=&?~#+!$,;'@()*[]"
_HOW_TO_LOG_IN = "A signed address may have expired. A login can be given as https://USER:PASSWORD@HOST."


class _Login(request.BaseHandler):
    """The user in the address is sent to its host alone, wherever a redirect leads."""

    def __init__(self, address: str) -> None:
        self._url, self._origin = split(address), origin_of(address)

    def http_request(self, asked: request.Request) -> request.Request:
        if self._url.username is not None and origin_of(asked.full_url) == self._origin:
            login = f"{unquote(self._url.username)}:{unquote(self._url.password or '')}"
            asked.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
        return asked

    https_request = http_request


class WebStore(Store):
    at_once = AT_ONCE

    def __init__(self, address: str) -> None:
        self._address = address
        self._url = quote(without_user(address).partition("#")[0], _AS_WRITTEN)
        self._opener = request.build_opener(_Login(address))

    def file_name(self) -> str:
        return unquote(urlsplit(self._url).path.rstrip("/").rpartition("/")[2])

    def root(self) -> Entry:
        return self.described(Entry(self._url, "", False))

    def beside(self, suffix: str) -> Entry:
        url = urlsplit(self._url)
        return self.described(Entry(url._replace(path=url.path + suffix).geturl(), self.file_name() + suffix, False))

    def described(self, file: Entry) -> Entry:
        # A signed address allows no HEAD.
        with self._answer(file.url, "0-0") as answer:
            if answer is None:
                return file._replace(size=0)
            headers, modified = answer.headers, None
            if headers.get_content_type() == "text/html" and not file.name:
                # A server adds the slash to a folder's name. A redirect to anywhere else is to a login page.
                asked, given = (urlsplit(url).path for url in (file.url, answer.url))
                if given == asked.removesuffix("/") + "/" or not given:
                    return Entry(answer.url, "", True)
                raise LossDoctorError("it is a web page. Give the address of the raw file, or download it.")
            with suppress(ValueError):
                modified = parsedate_to_datetime(headers.get("Last-Modified", "")).timestamp()
            is_part = answer.status == HTTPStatus.PARTIAL_CONTENT
            size = headers.get("Content-Range", "").rpartition("/")[2] if is_part else headers.get("Content-Length", "")
            version = headers.get("ETag") or modified
            return Entry(file.url, file.name, False, int(size) if size.isdecimal() else None, modified, version)

    def children(self, folder: Entry) -> list[Entry]:
        page = b"".join(self.chunks(folder, 0, _LISTING_BYTES))
        if len(page) == _LISTING_BYTES:
            raise LimitError("its listing", f"{_LISTING_BYTES // limits.MB} MB")
        base, children = urlsplit(folder.url), {}
        for quoted in _LINK.findall(page.decode(errors="replace")):
            with suppress(ValueError):
                link = urlsplit(urljoin(folder.url, quote(html.unescape("".join(quoted)), _AS_WRITTEN)))
                above, _, name = link.path.removesuffix("/").rpartition("/")
                if name and link[:2] == base[:2] and f"{above}/" == (base.path or "/") and not link.query:
                    url = link._replace(query=base.query, fragment="").geturl()
                    children[name] = Entry(url, folder.child_named(unquote(name)), link.path.endswith("/"))
        return list(children.values())

    def chunks(self, file: Entry, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        span = f"{start}-{'' if stop is None else stop - 1}" if start or stop else ""
        with self._answer(file.url, span) as answer:
            # A server may ignore the range.
            position = start if answer is None or answer.status == HTTPStatus.PARTIAL_CONTENT else 0
            while answer and position != stop:
                if not (chunk := answer.read(CHUNK_BYTES if stop is None else min(CHUNK_BYTES, stop - position))):
                    if answer.length:
                        raise Outage("the download broke off.")
                    return
                yield chunk[max(0, start - position) :]
                position += len(chunk)

    @contextmanager
    def _answer(self, url: str, span: str) -> Iterator[HTTPResponse | None]:
        """None if the file ends before the span starts."""
        headers = {"User-Agent": "lossdoctor"} | ({"Range": f"bytes={span}"} if span else {})
        try:
            answer = self._opened(request.Request(url, headers=headers))
            with answer or nullcontext():
                yield answer
        except HTTPError as error:
            raise (
                Missing() if error.code == HTTPStatus.NOT_FOUND else failure_of(error.code, _HOW_TO_LOG_IN)
            ) from None
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) and isinstance(error.reason, Exception) else error
            raise Outage(f"the server did not answer in full ({reason_of(cause, self._address)}).") from None

    def _opened(self, asked: request.Request) -> HTTPResponse | None:
        waits = iter(RETRY_SECONDS)
        while True:
            try:
                answer: HTTPResponse = self._opener.open(asked, timeout=TIMEOUT_SECONDS)
                return answer
            except HTTPError as error:
                error.close()
                if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return None
                is_passing = error.code in (*PASSING_STATUSES, HTTPStatus.INTERNAL_SERVER_ERROR)
                wanted = float(after) if (after := error.headers.get("Retry-After", "")).isdecimal() else 0.0
                if not is_passing or wanted > _LONGEST_RETRY_AFTER or (wait := next(waits, None)) is None:
                    raise
                time.sleep(max(wait, wanted))
