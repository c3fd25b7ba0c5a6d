"""`lossdoctor watch`: follows a log until its run fails or ends, or the user has seen enough."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from loss_doctor import output
from loss_doctor.display.masking import masked
from loss_doctor.display.wording import duration
from loss_doctor.live.announcer import Alert, Announcer
from loss_doctor.live.follower import POLL_SECONDS, Follower
from loss_doctor.live.notify import Notifier
from loss_doctor.live.silence import is_rotated
from loss_doctor.model.log import EventKind
from loss_doctor.model.results import Diagnosis, InputError, Outcome, run_of
from loss_doctor.reports import terminal
from loss_doctor.reports.base import doubt_of
from loss_doctor.rules import CRASH

# After "training finished", a crash or a second stage may follow.
_LEAST_LINGER_SECONDS, _LINGER_WAITS = 3.0, 2
# With every step taken and no word of an ending, only a silence this long says that nothing else will come.
_DONE_SECONDS = 3600


def watch(follower: Follower, notifier: Notifier, keep_going: bool, output_format: str) -> Outcome:
    announcer = Announcer()
    outcome = Outcome()
    on_screen = output_format == "terminal" and output.is_terminal()

    def announce(outcome: Outcome) -> None:
        for alert in announcer.new_alerts(outcome):
            if output_format == "json":
                output.write(alert.json_line() + "\n")
            elif output_format != "terminal":
                output.write_error(alert.line() + "\n")
            elif not on_screen:
                output.write(alert.line() + "\n")
        notifier.notify(outcome)

    def conclude(outcome: Outcome) -> Outcome:
        announce(outcome)
        # Piped, these lines are the whole report, and silence would read as healthy.
        if output_format == "terminal" and not on_screen:
            for run in outcome.diagnoses:
                if doubt := doubt_of(run):
                    output.write(Alert(run, doubt).line() + "\n")
        return outcome

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    display = _live_display(follower) if on_screen else nullcontext(_problem_warner(follower))
    try:
        with display as show:
            while True:
                if fresh := follower.poll():
                    outcome = fresh
                    show(outcome)
                    announce(outcome)
                    if outcome.exit_status and not keep_going:
                        return outcome
                    if _has_ended(outcome, follower):
                        return conclude(follower.finish())
                time.sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        # The run goes on, so it is judged as live unless it had to finish. Having read nothing is not a pass.
        if any(map(follower.pipeline.is_judged, outcome.diagnoses)):
            return conclude(follower.finish() if follower.pipeline.settings.require_finished else outcome)
        source = follower.pipeline.source
        nothing = InputError(source.given, masked(f"{source.label}: no training loss was read."))
        return replace(outcome, diagnoses=(), errors=(nothing,))


def _has_ended(outcome: Outcome, follower: Follower) -> bool:
    """Whether every run has ended, and nothing has been written for a while since."""
    done_seconds = follower.pipeline.settings.hang_timeout or _DONE_SECONDS

    def ended(diagnosis: Diagnosis) -> bool:
        run = run_of(diagnosis)
        died = any(finding.rule == CRASH.name and finding.severity == "error" for finding in diagnosis.findings)
        is_done = run.reached_last_step and follower.quiet_for >= done_seconds
        return run.ends_with(EventKind.FINISH, EventKind.CLOSED, EventKind.INTERRUPT) or died or is_done

    current = [run for run in outcome.diagnoses if not is_rotated(run_of(run))]
    lingered = follower.quiet_for >= max(_LEAST_LINGER_SECONDS, _LINGER_WAITS * follower.longest_wait)
    return lingered and bool(outcome.diagnoses) and all(map(ended, current or outcome.diagnoses))


def _problem_warner(follower: Follower) -> Callable[[Outcome], None]:
    """Returns the stand-in for the live display off a terminal: a function that warns once of each problem."""
    warned: set[str] = set()

    def warn_once(outcome: Outcome) -> None:
        for problem in follower.problems:
            if problem not in warned:
                warned.add(problem)
                output.warn(problem)

    return warn_once


@contextmanager
def _live_display(follower: Follower) -> Iterator[Callable[[Outcome], None]]:
    """Gives a function that redraws the report on the terminal."""
    from rich.live import Live
    from rich.text import Text

    real_output = sys.stdout  # rich puts a stand-in there, which has no encoding
    with Live(auto_refresh=False, transient=True, vertical_overflow="crop") as live:

        def show(outcome: Outcome) -> None:
            shown = tuple(run for run in outcome.diagnoses if run_of(run).objective or run.findings)
            state = f"last output {duration(round(follower.quiet_for))} ago" if shown else "no loss yet"
            last_problem = list(follower.problems)[-1:]
            status = Text("\n".join((f"Watching: {state}. Ctrl-C to stop.", *last_problem, "\n")), "dim")
            report = terminal.render(replace(outcome, diagnoses=shown), output.screen(real_output))
            live.update(Text.assemble(status, Text.from_ansi(report)), refresh=True)

        yield show
