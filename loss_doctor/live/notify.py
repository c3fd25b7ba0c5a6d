"""Passes a failure on: to the user's command, and to a webhook."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from dataclasses import replace

from loss_doctor.live.webhook import Webhook
from loss_doctor.model.results import Outcome
from loss_doctor.reports import Screen, json_report
from loss_doctor.reports.base import alarms_of, plain_text

_COMMAND_SECONDS = 120  # so that a command which hangs cannot hold back the verdict for ever


class Notifier:
    def __init__(self, command: str | None, webhook: str | None, warn: Callable[[str], None]) -> None:
        self._command, self._warn = command, warn
        self._webhook = None if webhook is None else Webhook(webhook)
        self._notified: set[str] = set()

    def notify(self, outcome: Outcome) -> None:
        """Notifies once for each run that fails the gate. Never raises: a failed notice must not hide the verdict."""
        fresh = tuple(run for run in outcome.diagnoses if outcome.fails(run) and run.name not in self._notified)
        self._notified.update(run.name for run in fresh)
        if fresh and self._command:
            self._run_command(self._command, replace(outcome, diagnoses=fresh))
        if fresh and self._webhook:
            blocks = (f"lossdoctor: {run.name} {run.verdict}\n{plain_text(alarms_of(run)[0])}" for run in fresh)
            if reason := self._webhook.post("\n\n".join(blocks)):
                self._warn(f"The webhook was not delivered ({reason}).")

    def _run_command(self, command: str, outcome: Outcome) -> None:
        diagnosis = json_report.render(outcome, Screen()).encode()
        try:
            # Its output goes to standard error, so that ours stays one format.
            status = subprocess.run(
                command, shell=True, input=diagnosis, stdout=2, timeout=_COMMAND_SECONDS, check=False
            ).returncode
        except (OSError, subprocess.TimeoutExpired) as error:
            self._warn(f"--on-failure did not finish: {error}")
        else:
            if status:
                self._warn(f"--on-failure exited with status {status}.")
