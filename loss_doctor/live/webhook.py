"""Posts a failure to a chat service, in the body that the service expects."""

from __future__ import annotations

import json
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPException

from loss_doctor.errors import LossDoctorError
from loss_doctor.version import __version__

_SECONDS_TO_ANSWER = 5
_PAUSES = (0.5, 2)  # between tries, where the server asks for none
_LONGEST_PAUSE = 60  # beyond this, the verdict and the exit status matter more
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"lossdoctor/{__version__}"}
_LONGEST_MESSAGE = 1900  # Discord refuses over 2,000 characters


def _fenced(text: str) -> str:
    return "```" + text.replace("```", "'''").rstrip("`") + "```"


def _slack(text: str) -> object:
    return {"text": _fenced(text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))}


def _discord(text: str) -> object:
    return {"content": _fenced(f"\n{text}"), "allowed_mentions": {"parse": []}}


def _teams(text: str) -> object:
    # A TextRun, unlike a TextBlock, is not read as Markdown.
    runs = ({"type": "TextRun", "text": line} for line in text.splitlines() if line)
    blocks = [{"type": "RichTextBlock", "inlines": [run]} for run in runs]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": blocks}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


# By host and path. Every other address gets Slack's body, which most chat services take.
_SERVICES: dict[str, Callable[[str], object]] = {
    r"/api/(?:v\d+/)?webhooks/\d+/[^/]+/?$": _discord,
    r"\.(?:office|logic\.azure|powerplatform)\.com/|/webhookb2/|/workflows/[^/]+/triggers/": _teams,
}


class Webhook:
    def __init__(self, url: str) -> None:
        try:
            address = urllib.parse.urlsplit(url)
        except ValueError:
            address = urllib.parse.urlsplit("")
        if address.scheme not in ("http", "https") or not address.netloc:
            raise LossDoctorError("--webhook must be an http:// or https:// URL.")
        self._url = url
        place = f"{address.hostname}{address.path}"
        self._body = next((body for pattern, body in _SERVICES.items() if re.search(pattern, place)), _slack)

    def body(self, text: str) -> object:
        return self._body(text[:_LONGEST_MESSAGE])

    def post(self, text: str) -> str | None:
        """Why it could not be delivered, if it could not. The URL is a secret, and errors' own words may hold it."""
        request = urllib.request.Request(self._url, json.dumps(self.body(text)).encode(), _HEADERS)
        for pause in (*_PAUSES, None):
            asked = 0.0
            try:
                urllib.request.build_opener(_NoRedirects).open(request, timeout=_SECONDS_TO_ANSWER).close()
            except urllib.error.HTTPError as error:
                reason, asked = f"HTTP {error.code}", _seconds_until(error.headers.get("Retry-After", ""))
                error.close()
                if error.code != HTTPStatus.TOO_MANY_REQUESTS and error.code < HTTPStatus.INTERNAL_SERVER_ERROR:
                    break
            except (OSError, HTTPException, ValueError) as error:
                reason = type(getattr(error, "reason", error)).__name__
            else:
                return None
            if pause is None or asked > _LONGEST_PAUSE:
                break
            time.sleep(max(pause, asked))
        return reason


def _seconds_until(retry_after: str) -> float:
    """The header holds seconds or a date."""
    if re.fullmatch(r"\d+(?:\.\d+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0.0


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST turns into a GET, which would pass for delivered."""

    def redirect_request(self, *arguments: object, **keywords: object) -> None:
        return None
