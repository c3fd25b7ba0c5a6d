"""`lossdoctor run`: starts a job, stops it when its run has failed, and starts it again where that can help."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from signal import SIGINT
from typing import NamedTuple

from loss_doctor import output
from loss_doctor.display.masking import masked
from loss_doctor.live.announcer import Alert, Announcer
from loss_doctor.live.attempt_watcher import AttemptWatcher
from loss_doctor.live.follower import POLL_SECONDS
from loss_doctor.live.job import Job
from loss_doctor.live.job_source import JobSource
from loss_doctor.live.notify import Notifier
from loss_doctor.live.ownership import Ownership, has_new_readings
from loss_doctor.live.ranks import describe_stacks
from loss_doctor.live.recovery import Attempt, GiveUp, Recovery
from loss_doctor.live.retention import CheckpointRetention
from loss_doctor.live.signals import Signals
from loss_doctor.live.stacks import StackCollector
from loss_doctor.live.transcript import Transcript
from loss_doctor.model.log import AFTER_EVERY_ROW, Event, EventKind
from loss_doctor.model.results import Diagnosis, InputError, Outcome, run_of, with_notice
from loss_doctor.model.run import Run
from loss_doctor.model.stops import SILENCES
from loss_doctor.pipeline import Pipeline, load_baselines, read_options
from loss_doctor.settings import Settings

_LONGEST_QUOTE = 200  # characters of a hung job's last line, which may be a whole bar or a dump
# Between attempts, for ports and GPUs to come free. It doubles each time, since an outage may last.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_MOST_DOUBLINGS = 9  # well past the longest pause; without a limit, very many retries would overflow a float


class JobOptions(NamedTuple):
    command: Sequence[str]
    log: str | None
    follow: Sequence[str]
    may_stop: bool
    keeps_checkpoint: bool


class Guard:
    def __init__(
        self, job_options: JobOptions, settings: Settings, recovery: Recovery, notifier: Notifier, scratch: Path
    ) -> None:
        self._job_options, self._settings, self._recovery, self._notifier = job_options, settings, recovery, notifier
        self._baselines = load_baselines(settings)
        self._transcript = Transcript(scratch / "output", job_options.log)
        self._stacks = StackCollector(scratch)
        self._announcer = Announcer()
        self._ownership = Ownership(self._transcript.started_at)
        self._retention = CheckpointRetention(recovery.checkpoints, job_options.keeps_checkpoint, output.warn)
        self._earlier: list[dict[str, Run]] = []  # the runs, by name, as they stood before each attempt
        self._notices: list[str] = []

    def run(self) -> tuple[Outcome, int]:
        """Runs the job to its end. Returns the diagnosis of all attempts, and lossdoctor's own exit status."""
        _, pipeline = self._open()
        pipeline.feed()  # what the followed paths hold already
        attempt = Attempt()
        signals = Signals()
        outcome = Outcome()
        status = 0
        while True:
            self._earlier.append({run.name: run for run in pipeline.runs()})
            job = self._start(attempt, signals)
            source, pipeline = self._open()
            was_stopped = self._follow(job, pipeline, signals)
            self._retention.update()
            if attempt.number > 1 and not was_stopped and not job.status and not self._has_stepped(pipeline):
                self._notices.append(f"Attempt {attempt.number} ended without taking a step, so it has cured nothing.")
                break
            status = 1 if was_stopped else job.status or 0
            outcome = self._conclude(source, pipeline, None if was_stopped else status, signals)
            following = self._prepare_retry(attempt, outcome, status, job, signals)
            if following is None:
                break
            attempt = following
            self._retention.go_back_to(attempt.checkpoint)
        self._notices += self._retention.finish(outcome if status or outcome.exit_status else None)
        outcome = _with_notices(outcome, self._notices)
        self._notifier.notify(outcome)
        return outcome, status or outcome.exit_status

    def _start(self, attempt: Attempt, signals: Signals) -> Job:
        self._recovery.checkpoints.begin_attempt()
        command = self._recovery.command(self._job_options.command, attempt)
        environment = attempt.environment() | self._stacks.environment()
        job = signals.job = Job(command, environment, self._transcript, is_first=attempt.number == 1)
        self._ownership.family = job.family
        return job

    def _open(self) -> tuple[JobSource, Pipeline]:
        options = read_options(self._settings)
        checkpoints = self._recovery.checkpoints
        source = JobSource(
            self._transcript, self._job_options.follow, options, checkpoints, self._ownership, tuple(self._earlier)
        )
        return source, Pipeline(source, self._settings, self._baselines)

    def _has_stepped(self, pipeline: Pipeline) -> bool:
        """Whether the latest attempt has logged a reading or saved a checkpoint."""
        pipeline.feed(final=True)
        before = self._earlier[-1]
        moved = (run.name not in before or has_new_readings(run, before[run.name]) for run in pipeline.runs())
        return self._recovery.checkpoints.has_gained or any(moved)

    def _follow(self, job: Job, pipeline: Pipeline, signals: Signals) -> bool:
        """Follows the job until it has ended and its output is in. Returns whether we stopped it."""
        failure = None
        try:
            watcher = AttemptWatcher(
                job,
                pipeline,
                self._transcript,
                self._earlier[-1],
                self._ownership,
                self._retention,
                follows_only_output=not self._job_options.follow,
            )
            while failure := watcher.next_failure(self._announcer, signals):
                if self._job_options.may_stop:
                    break
                self._notifier.notify(failure.outcome)
        except Exception as error:  # whatever is wrong with us, the job must go on
            failure = None
            output.warn(f"No longer following the job, after an error in lossdoctor ({error!r}).")
            while job.status is None:
                job.listen(POLL_SECONDS)
        if failure:
            self._stop(job, failure.alert)
        elif job.output_is_open and job.family():
            self._notices.append("The job left a process behind. What that prints from now on is not judged.")
        job.close_output(give_up=signals.watch_for_another())
        if failure:
            self._transcript.note("The job has been stopped")
        return failure is not None

    def _stop(self, job: Job, alert: Alert) -> None:
        finding = alert.finding
        details = []
        if finding.rule in SILENCES:
            last_words = run_of(alert.run).last_words
            details = describe_stacks(self._stacks.collect(job.family()))
            if last_words:
                details.append(f"The last line was: {last_words.text[:_LONGEST_QUOTE]}")
        reason = f"Stopping the job for error[{finding.rule}]: {finding.message}"
        self._transcript.note(reason, *(f"- {detail}" for detail in details))
        job.stop(self._settings.grace)

    def _conclude(self, source: JobSource, pipeline: Pipeline, status: int | None, signals: Signals) -> Outcome:
        """Scans all that the job wrote, after noting its exit `status`, which is None if we stopped it."""
        if status:
            after = ", after SIGINT" if signals.ending == SIGINT else ""
            self._transcript.note(f"The job exited with code {status}{after}")
        pipeline.feed(final=True)
        # A pipeline or a bare `except` gives 0 after a crash too, so 0 is not held out as proof.
        ending = Event(EventKind.FINISH, "The job ended", AFTER_EVERY_ROW) if status == 0 else None
        outcome = pipeline.diagnose(ending=ending)
        # A good job's log stays as the job wrote it, unless a scan would then say something else.
        if ending and self._job_options.log and _verdicts(pipeline.diagnose()) != _verdicts(outcome):
            self._transcript.note(ending.text, aloud=False)
        runs = (_as_cured(run) if run.name in source.superseded else run for run in outcome.diagnoses)
        outcome = replace(outcome, diagnoses=tuple(runs))
        if source.unwritten and not pipeline.errors():
            errors = (InputError(path, masked(f"{path}: the job wrote no loss there.")) for path in source.unwritten)
            outcome = replace(outcome, errors=tuple(errors))
        if self._transcript.is_whole:
            return outcome
        lost = InputError(source.given, f"{source.given}: part of it could not be copied, and so was not judged.")
        troubled = tuple(run for run in outcome.diagnoses if run.verdict != "healthy")
        return replace(outcome, diagnoses=troubled, errors=(*outcome.errors, lost))

    def _prepare_retry(
        self, attempt: Attempt, outcome: Outcome, status: int, job: Job, signals: Signals
    ) -> Attempt | None:
        """Returns the next attempt, once the job is gone and the pause is over, or None if there is to be none."""
        failed = [run for run in outcome.diagnoses if run.verdict == "failed" and (status or outcome.fails(run))]
        if not failed or self._recovery.attempts == 1 or signals.ending or not self._transcript.is_whole:
            return None
        try:
            following = self._recovery.next_attempt(attempt, failed)
        except GiveUp as reason:
            self._notices.append(f"The job was not started again: {reason}.")
            return None
        job.stop(self._settings.grace)  # workers that outlived their launcher hold its GPUs
        _pause_after(attempt, signals)
        if signals.ending:
            return None
        start = f"resumes from {following.checkpoint}" if following.checkpoint else "has no checkpoint to resume from"
        note = f"Attempt {following.number} of {self._recovery.attempts} {start}"
        self._transcript.note(note)
        self._notices.append(f"{note}.")
        return following


def _pause_after(attempt: Attempt, signals: Signals) -> None:
    doublings = min(attempt.number - 1, _MOST_DOUBLINGS)
    deadline = time.monotonic() + min(_FIRST_PAUSE * 2**doublings, _LONGEST_PAUSE)
    while time.monotonic() < deadline and not signals.ending:
        time.sleep(POLL_SECONDS)


def _with_notices(outcome: Outcome, notices: Sequence[str]) -> Outcome:
    """Adds the notices to the first diagnosis, if there is one."""
    if not outcome.diagnoses:
        return outcome
    first, *others = outcome.diagnoses
    for notice in notices:
        first = with_notice(first, notice)
    return replace(outcome, diagnoses=(first, *others))


def _as_cured(run: Diagnosis) -> Diagnosis:
    """Lowers the errors of a run to warnings, since a later attempt has taken its place."""
    findings = (
        replace(finding, severity="warning", retryable=None) if finding.severity == "error" else finding
        for finding in run.findings
    )
    return replace(run, findings=tuple(findings))


def _verdicts(outcome: Outcome) -> list[tuple[str, str]]:
    return [(finding.rule, finding.severity) for run in outcome.diagnoses for finding in run.findings]
