"""`lossdoctor run`: follows a job's output, and stops the job when its run has failed."""

from __future__ import annotations

import signal

from loss_doctor.cli import output
from loss_doctor.formats import exit_kind
from loss_doctor.live.announcer import Announcer
from loss_doctor.live.follower import POLL_SECONDS, Follower
from loss_doctor.live.job import Job
from loss_doctor.live.notify import Notifier
from loss_doctor.model.log import AFTER_EVERY_ROW, Event
from loss_doctor.model.results import Outcome

_INTERRUPTED = 130


def guard(job: Job, follower: Follower, notifier: Notifier, may_stop: bool) -> tuple[Outcome, int]:
    """The diagnosis, and the exit status that is ours."""
    try:
        failure = _follow(job, follower, notifier, may_stop)
    except Exception as error:  # whatever is wrong with us, the job must go on
        output.warn(f"No longer following the job, after an error in lossdoctor ({error!r}).")
        failure = None
    if failure:
        output.warn("The run has failed. Stopping the job.")
        job.stop(follower.pipeline.settings.grace)
        job.drain()
        notifier.notify(failure)
        return failure, 1
    status = job.wait(None) or 0
    job.drain()
    kind = exit_kind(_INTERRUPTED if status and job.signalled == signal.SIGINT else status)
    # A pipeline or a bare `except` gives 0 after a crash too, so 0 is not held out as proof.
    text = f"The job exited with code {status}" if status else "The job ended"
    outcome = follower.finish(
        Event(kind, text, AFTER_EVERY_ROW, topics=follower.pipeline.settings.formats.topics_of(text))
    )
    notifier.notify(outcome)
    return outcome, status or outcome.exit_status


def _follow(job: Job, follower: Follower, notifier: Notifier, may_stop: bool) -> Outcome | None:
    """Until the job ends, or must be stopped."""
    announcer = Announcer()
    while job.wait(POLL_SECONDS) is None:
        if not job.is_observed:
            if job.wait(POLL_SECONDS * 5) is None:
                output.warn("No longer following the job: its output is closed, or cannot be copied.")
            return None
        if (outcome := follower.poll()) is None:
            continue
        for news in announcer.news(outcome):
            output.write_error("\n")  # the job's bar may be on this line
            output.warn(news.line())
        for problem in follower.problems:
            output.warn(f"No longer following the job. {problem}")
            return None
        # A warning never stops a job, whatever the gate. Nor does anything once the user has told it to end.
        if any(run.verdict == "failed" and outcome.fails(run) for run in outcome.diagnoses) and not job.signalled:
            if may_stop:
                return outcome
            notifier.notify(outcome)
    return None
