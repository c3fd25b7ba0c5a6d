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
from loss_doctor.live.announcer import Announcer, News
from loss_doctor.live.follower import POLL_SECONDS
from loss_doctor.live.job import Job
from loss_doctor.live.job_source import JobSource
from loss_doctor.live.keeper import Keeper
from loss_doctor.live.notify import Notifier
from loss_doctor.live.ownership import Ownership, has_new_readings
from loss_doctor.live.ranks import whereabouts
from loss_doctor.live.recovery import Attempt, GiveUp, Recovery
from loss_doctor.live.sentry import Sentry
from loss_doctor.live.signals import Signals
from loss_doctor.live.stacks import StackCollector
from loss_doctor.live.transcript import Transcript
from loss_doctor.model.log import AFTER_EVERY_ROW, Event, EventKind
from loss_doctor.model.results import Diagnosis, InputError, Outcome, run_of, with_notice
from loss_doctor.model.run import Run
from loss_doctor.model.stops import SILENCES
from loss_doctor.pipeline import Pipeline, load_baselines, read_options
from loss_doctor.settings import Settings

_LONGEST_QUOTE = 200
# Between attempts, for ports and GPUs to come free. It doubles each time, since an outage may last.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class JobOptions(NamedTuple):
    command: Sequence[str]
    log: str | None
    follow: Sequence[str]
    may_stop: bool
    keeps_checkpoint: bool


class Guard:
    def __init__(
        self, orders: JobOptions, settings: Settings, recovery: Recovery, notifier: Notifier, scratch: Path
    ) -> None:
        self._orders, self._settings, self._recovery, self._notifier = orders, settings, recovery, notifier
        self._baselines = load_baselines(settings)
        self._transcript, self._stacks = Transcript(scratch / "output", orders.log), StackCollector(scratch)
        self._announcer, self._ownership = Announcer(), Ownership(self._transcript.started_at)
        self._keeper = Keeper(recovery.checkpoints, orders.keeps_checkpoint, output.warn)
        self._earlier: list[dict[str, Run]] = []
        self._notices: list[str] = []

    def run(self) -> tuple[Outcome, int]:
        """The diagnosis of all attempts, and the exit status that is ours."""
        _, pipeline = self._open()
        pipeline.feed()  # what the followed paths hold already
        attempt, signals = Attempt(), Signals()
        outcome, status = Outcome(), 0
        while True:
            self._earlier.append({run.name: run for run in pipeline.runs()})
            self._recovery.checkpoints.begin_attempt()
            command, environment = self._recovery.command(self._orders.command, attempt), attempt.environment()
            environment |= self._stacks.environment()
            job = signals.job = Job(command, environment, self._transcript, is_first=attempt.number == 1)
            self._ownership.family = job.family
            source, pipeline = self._open()
            was_stopped = self._follow(job, pipeline, signals)
            self._keeper.look_now()
            if attempt.number > 1 and not was_stopped and not job.status and not self._has_stepped(pipeline):
                self._notices.append(f"Attempt {attempt.number} ended without taking a step, so it has cured nothing.")
                break
            status = 1 if was_stopped else job.status or 0
            outcome = self._conclude(source, pipeline, None if was_stopped else status, signals)
            if (following := self._after(attempt, outcome, status, job, signals)) is None:
                break
            attempt = following
            self._keeper.go_back_to(attempt.checkpoint)
        self._notices += self._keeper.finish(outcome if status or outcome.exit_status else None)
        for notice in self._notices if outcome.diagnoses else ():
            outcome = replace(outcome, diagnoses=(with_notice(outcome.diagnoses[0], notice), *outcome.diagnoses[1:]))
        self._notifier.notify(outcome)
        return outcome, status or outcome.exit_status

    def _open(self) -> tuple[JobSource, Pipeline]:
        options, checkpoints = read_options(self._settings), self._recovery.checkpoints
        source = JobSource(
            self._transcript, self._orders.follow, options, checkpoints, self._ownership, tuple(self._earlier)
        )
        return source, Pipeline(source, self._settings, self._baselines)

    def _has_stepped(self, pipeline: Pipeline) -> bool:
        """In the latest attempt."""
        pipeline.feed(final=True)
        before = self._earlier[-1]
        moved = (run.name not in before or has_new_readings(run, before[run.name]) for run in pipeline.runs())
        return self._recovery.checkpoints.has_gained or any(moved)

    def _follow(self, job: Job, pipeline: Pipeline, signals: Signals) -> bool:
        """Until the job has ended and its output is in. Says whether we stopped it."""
        failure = None
        try:
            sentry = Sentry(
                job,
                pipeline,
                self._transcript,
                self._earlier[-1],
                self._ownership,
                self._keeper,
                hears_only_output=not self._orders.follow,
            )
            while (failure := sentry.next_failure(self._announcer, signals)) and not self._orders.may_stop:
                self._notifier.notify(failure[0])
        except Exception as error:  # whatever is wrong with us, the job must go on
            failure = None
            output.warn(f"No longer following the job, after an error in lossdoctor ({error!r}).")
            while job.status is None:
                job.listen(POLL_SECONDS)
        if failure:
            self._stop(job, failure[1])
        elif job.is_heard and job.family():
            self._notices.append("The job left a process behind. What that prints from now on is not judged.")
        job.close_output(give_up=signals.watch_for_another())
        if failure:
            self._transcript.note("The job has been stopped")
        return failure is not None

    def _stop(self, job: Job, news: News) -> None:
        finding, details = news.finding, []
        if finding.rule in SILENCES:
            last_words = run_of(news.run).last_words
            details = whereabouts(self._stacks.collect(job.family()))
            details += [f"The last line was: {last_words.text[:_LONGEST_QUOTE]}"] if last_words else []
        reason = f"Stopping the job for error[{finding.rule}]: {finding.message}"
        self._transcript.note(reason, *(f"- {detail}" for detail in details))
        job.stop(self._settings.grace)

    def _conclude(self, source: JobSource, pipeline: Pipeline, status: int | None, signals: Signals) -> Outcome:
        """A scan of all that the job wrote, with a note of its exit `status` unless we stopped it."""
        if status:
            self._transcript.note(f"The job exited with code {status}" + ", after SIGINT" * (signals.ending == SIGINT))
        pipeline.feed(final=True)
        # A pipeline or a bare `except` gives 0 after a crash too, so 0 is not held out as proof.
        ending = Event(EventKind.FINISH, "The job ended", AFTER_EVERY_ROW) if status == 0 else None
        outcome = pipeline.diagnose(ending=ending)
        # A good job's log stays as the job wrote it, unless a scan would then say something else.
        if ending and self._orders.log and _verdicts(pipeline.diagnose()) != _verdicts(outcome):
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

    def _after(self, attempt: Attempt, outcome: Outcome, status: int, job: Job, signals: Signals) -> Attempt | None:
        failed = [run for run in outcome.diagnoses if run.verdict == "failed" and (status or outcome.fails(run))]
        if not failed or self._recovery.attempts == 1 or signals.ending or not self._transcript.is_whole:
            return None
        try:
            following = self._recovery.after(attempt, failed)
        except GiveUp as reason:
            self._notices.append(f"The job was not started again: {reason}.")
            return None
        job.stop(self._settings.grace)  # workers that outlived their launcher hold its GPUs
        deadline = time.monotonic() + min(_FIRST_PAUSE * 2 ** min(attempt.number - 1, 9), _LONGEST_PAUSE)
        while time.monotonic() < deadline and not signals.ending:
            time.sleep(POLL_SECONDS)
        if signals.ending:
            return None
        start = f"resumes from {following.checkpoint}" if following.checkpoint else "has no checkpoint to resume from"
        note = f"Attempt {following.number} of {self._recovery.attempts} {start}"
        self._transcript.note(note)
        self._notices.append(f"{note}.")
        return following


def _as_cured(run: Diagnosis) -> Diagnosis:
    """A later attempt has taken its place."""
    findings = (
        replace(one, severity="warning", retryable=None) if one.severity == "error" else one for one in run.findings
    )
    return replace(run, findings=tuple(findings))


def _verdicts(outcome: Outcome) -> list[tuple[str, str]]:
    return [(finding.rule, finding.severity) for run in outcome.diagnoses for finding in run.findings]
