"""Posts a failure to a chat service, in the body that the service expects."""

from __future__ import annotations

import json
import re
import urllib.parse
from collections.abc import Callable
from http import HTTPStatus

from loss_doctor.errors import LossDoctorError
from loss_doctor.version import __version__

_SECONDS_TO_ANSWER = 5  # for each try; the verdict waits meanwhile
_RETRIES, _FIRST_PAUSE = 2, 1.0  # enough for a rate limit of a message a second, and a brief outage
_TRANSIENT_STATUSES = (HTTPStatus.TOO_MANY_REQUESTS, *range(500, 600))
_LONGEST_PAUSE = 60  # beyond this, the verdict and the exit status matter more
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"lossdoctor/{__version__}"}
_LONGEST_MESSAGE = 1900  # Discord refuses over 2,000 characters


def _fenced(text: str) -> str:
    """Returns the text as a code block. It starts on a new line, since the rest of the fence's own is not shown."""
    return "```\n" + text.replace("```", "'''").rstrip("\n") + "\n```"


def _slack(text: str) -> object:
    return {"text": _fenced(text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))}


def _discord(text: str) -> object:
    return {"content": _fenced(text), "allowed_mentions": {"parse": []}}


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
        host_and_path = f"{address.hostname}{address.path}"
        self._body = next((body for pattern, body in _SERVICES.items() if re.search(pattern, host_and_path)), _slack)

    def body(self, text: str) -> object:
        return self._body(text[:_LONGEST_MESSAGE])

    def post(self, text: str) -> str | None:
        """Posts the text, and returns None or why it was not delivered.

        The URL is a secret, so an error's own words, which may hold it, are left out.
        """
        from loss_doctor.sources.connections import FAILURES, cause_of, open_response, retry_policy

        retries = retry_policy(_RETRIES, _TRANSIENT_STATUSES, _FIRST_PAUSE, _LONGEST_PAUSE, retry_unanswered=True)
        body = json.dumps(self.body(text)).encode()
        try:
            # A redirected POST would turn into a GET, and pass for delivered.
            with open_response("POST", self._url, _HEADERS, retries, _SECONDS_TO_ANSWER, body) as response:
                return None if response.status < HTTPStatus.MULTIPLE_CHOICES else f"HTTP {response.status}"
        except FAILURES as error:
            return type(cause_of(error)).__name__
