"""`lossdoctor watch`: follows a log until its run fails or ends, or the user has seen enough."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from loss_doctor import output
from loss_doctor.display.masking import masked
from loss_doctor.display.wording import duration
from loss_doctor.live.announcer import Announcer, News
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
_DONE_SECONDS = 3600


def watch(follower: Follower, notifier: Notifier, keep_going: bool, output_format: str) -> Outcome:
    announcer, outcome = Announcer(), Outcome()
    on_screen = output_format == "terminal" and output.is_terminal()

    def tell(outcome: Outcome) -> None:
        for news in announcer.news(outcome):
            if output_format == "json":
                output.write(news.json_line() + "\n")
            elif not on_screen:
                (output.write if output_format == "terminal" else output.write_error)(news.line() + "\n")
        notifier.notify(outcome)

    def conclude(outcome: Outcome) -> Outcome:
        tell(outcome)
        # Piped, these lines are the whole report, and silence would read as healthy.
        for run in outcome.diagnoses if output_format == "terminal" and not on_screen else ():
            if doubt := doubt_of(run):
                output.write(News(run, doubt).line() + "\n")
        return outcome

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _display(follower, on_screen) as show:
            while True:
                if fresh := follower.poll():
                    outcome = fresh
                    show(outcome)
                    tell(outcome)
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
    def ended(run: Diagnosis) -> bool:
        died = any(one.rule == CRASH.name and one.severity == "error" for one in run.findings)
        # With every step taken and no word of it, only a long silence says that nothing else will come.
        done = run_of(run).reached_last_step and follower.quiet_for >= (
            follower.pipeline.settings.hang_timeout or _DONE_SECONDS
        )
        return bool(run_of(run).ends_with(EventKind.FINISH, EventKind.CLOSED, EventKind.INTERRUPT) or died or done)

    current = [run for run in outcome.diagnoses if not is_rotated(run_of(run))]
    lingered = follower.quiet_for >= max(_LEAST_LINGER_SECONDS, _LINGER_WAITS * follower.longest_wait)
    return lingered and bool(outcome.diagnoses) and all(map(ended, current or outcome.diagnoses))


@contextmanager
def _display(follower: Follower, on_screen: bool) -> Iterator[Callable[[Outcome], None]]:
    if not on_screen:
        warned: set[str] = set()

        def warn_once(outcome: Outcome) -> None:
            for problem in [problem for problem in follower.problems if problem not in warned]:
                warned.add(problem)
                output.warn(problem)

        yield warn_once
        return
    from rich.live import Live
    from rich.text import Text

    real_output = sys.stdout  # rich puts a stand-in there, which has no encoding
    with Live(auto_refresh=False, transient=True, vertical_overflow="crop") as live:

        def show(outcome: Outcome) -> None:
            shown = replace(
                outcome, diagnoses=tuple(run for run in outcome.diagnoses if run_of(run).objective or run.findings)
            )
            state = f"last output {duration(round(follower.quiet_for))} ago" if shown.diagnoses else "no loss yet"
            status = Text(
                "\n".join((f"Watching: {state}. Ctrl-C to stop.", *list(follower.problems)[-1:], "\n")), "dim"
            )
            live.update(
                Text.assemble(status, Text.from_ansi(terminal.render(shown, output.screen(real_output)))), refresh=True
            )

        yield show
