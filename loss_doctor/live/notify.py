"""Passes a failure on: to the user's command, and to a webhook."""

from __future__ import annotations

import json
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from http.client import HTTPException

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.results import Outcome
from loss_doctor.reports import Screen, json_report
from loss_doctor.reports.base import alarms_of, plain_text

_COMMAND_SECONDS = 120
_WEBHOOK_SECONDS = 5
_PAUSES = (0, 0.5, 2)  # before each try
_TOO_MANY_REQUESTS, _SERVER_ERROR = 429, 500
_LONGEST_MESSAGE = 3000


@dataclass
class Notifier:
    command: str | None
    webhook: str | None
    warn: Callable[[str], None]
    _notified: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        try:
            address = urllib.parse.urlsplit(self.webhook or "")
        except ValueError:
            address = urllib.parse.urlsplit("")
        if self.webhook is not None and not (address.scheme in ("http", "https") and address.netloc):
            raise LossDoctorError("--webhook must be an http:// or https:// URL.")

    def notify(self, outcome: Outcome) -> None:
        """Once for each run that fails the gate. Never raises: a failed notice must not hide the verdict."""
        fresh = tuple(run for run in outcome.diagnoses if outcome.fails(run) and run.name not in self._notified)
        self._notified.update(run.name for run in fresh)
        if fresh and self.command:
            self._run_command(self.command, replace(outcome, diagnoses=fresh))
        if fresh and self.webhook:
            self._post(self.webhook, slack_text(replace(outcome, diagnoses=fresh)))

    def _run_command(self, command: str, outcome: Outcome) -> None:
        diagnosis = json_report.render(outcome, Screen()).encode()
        try:
            # Its output goes to standard error, so that ours stays one format.
            status = subprocess.run(
                command, shell=True, input=diagnosis, stdout=2, timeout=_COMMAND_SECONDS, check=False
            ).returncode
        except (OSError, subprocess.TimeoutExpired) as error:
            self.warn(f"--on-failure did not finish: {error}")
        else:
            if status:
                self.warn(f"--on-failure exited with status {status}.")

    def _post(self, url: str, text: str) -> None:
        reason = ""
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                request = urllib.request.Request(
                    url, json.dumps({"text": text}).encode(), {"Content-Type": "application/json"}
                )
                urllib.request.build_opener(_NoRedirects).open(request, timeout=_WEBHOOK_SECONDS).close()
            except urllib.error.HTTPError as error:
                reason = f"HTTP {error.code}"
                error.close()
                if error.code != _TOO_MANY_REQUESTS and error.code < _SERVER_ERROR:
                    break
            except (OSError, HTTPException, ValueError) as error:
                reason = type(getattr(error, "reason", error)).__name__  # the URL is a secret, and messages may hold it
            else:
                return
        self.warn(f"The webhook was not delivered ({reason}).")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST turns into a GET, which would pass for delivered."""

    def redirect_request(self, *arguments: object, **keywords: object) -> None:
        return None


def slack_text(outcome: Outcome) -> str:
    blocks = [f"lossdoctor: {run.name} {run.verdict}\n{plain_text(alarms_of(run)[0])}" for run in outcome.diagnoses]
    text = "\n\n".join(blocks)[:_LONGEST_MESSAGE].replace("```", "'''")
    return "```" + text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;") + "```"
