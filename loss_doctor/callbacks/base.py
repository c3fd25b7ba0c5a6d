"""What the callbacks share: their options, the decision to stop, and the report."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any, ClassVar

from loss_doctor.api import PathLike, Paths, paths_in, settings_from
from loss_doctor.callbacks.ranks import Ranks
from loss_doctor.errors import NothingToJudge, explained
from loss_doctor.live.announcer import Announcer
from loss_doctor.loop.judge import Judge
from loss_doctor.loop.messages import Messages, SuppressErrors
from loss_doctor.loop.schedule import FEW_STEPS
from loss_doctor.model.log import Event, EventKind
from loss_doctor.model.results import Diagnosis, Outcome
from loss_doctor.output import Destinations
from loss_doctor.pipeline import load_baselines

# Twice the patience for non-finite gradients. If that has not failed the run, the user's settings allow it.
_MOST_READINGS_IN_DOUBT = 100
_OVERFLOWS = 1  # in a row, as mixed precision has now and then; that is no reason to lose a save


def framework(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise ImportError(f"This callback needs {package}, which cannot be imported: {error}.", name=name) from error


class GuardCallback:
    """The part of a callback that is the same for every framework.

    A hook reads the trainer inside `with self._suppress_errors`, and then calls `_agree` or `_end` whatever went
    wrong. So a rank on which lossdoctor errs never leaves the others waiting.
    """

    _FRAMEWORK: ClassVar[str]

    def __init__(
        self,
        stop: bool = True,
        *,
        report: Paths = (),
        loss: str | None = None,
        ignore: Iterable[str] = (),
        baseline: Paths = (),
        config: PathLike | None = None,
    ) -> None:
        """With `stop=False` it only warns. The other options are those of `lossdoctor run`."""
        super().__init__()
        self.stop = stop
        settings = settings_from(config, ignore).updated(report=paths_in(report), loss=loss)
        self._settings = settings.updated(baseline=paths_in(baseline), format="terminal")
        self._baselines = load_baselines(self._settings)
        self._destinations = Destinations(self._settings, [])
        self._reset()

    def diagnosis(self) -> Diagnosis:
        """Returns the diagnosis of the latest fit, as reported once that has ended.

        Raises LossDoctorError if no loss was logged.
        """
        with explained():
            return self._final or self._judge.diagnosis(finished=False)

    def _reset(self) -> None:
        """Forgets the last fit, since each is a run of its own."""
        self._messages = Messages()
        self._suppress_errors = SuppressErrors(self._messages)
        self._announcer = Announcer()
        self._ranks = Ranks()
        self._judge = Judge(self._settings, self._baselines, self._messages, self._FRAMEWORK)
        self._final: Diagnosis | None = None
        self._failure: Diagnosis | None = None  # this rank's first
        self._failed_rank: int | None = None  # as all have agreed
        self._steps = 0
        self._is_in_doubt = False  # as all have agreed: on some rank, the last readings are not finite
        self._nan_at_start = 0  # tensors; a layer that is never used may never have been initialised

    def _join(self, ranks: Ranks) -> None:
        """Notes the other ranks. Call it before anything that may fail, or this rank would not know of them."""
        self._ranks = ranks
        if ranks.size > 1:
            self._judge.name = f"training, rank {ranks.rank}"
        if self.stop and not ranks.can_agree and ranks.rank == 0:
            self._messages.say("Will warn but not stop: without torch.distributed, the ranks cannot stop together.")

    def _note_resume(self) -> None:
        self._judge.events.append(Event(EventKind.RESUME, "Resumed", 0))

    def _record(self, values: Mapping[str, object], step: float) -> None:
        if not self._judge.add(values, step):
            return
        if self._judge.has_failed:
            self._failure = self._failure or self._judge.latest.diagnoses[0]
        if self._ranks.rank == 0:
            for alert in self._announcer.new_alerts(self._judge.latest):
                self._messages.say(alert.line())

    def _has_undecided_nan(self, tolerated: int) -> bool:
        """Whether more than `tolerated` of the last readings are not finite, but too few to be sure of the verdict."""
        return tolerated < self._judge.not_finite_streak(_MOST_READINGS_IN_DOUBT) < _MOST_READINGS_IN_DOUBT

    def _agree(self, has_doubt: bool = False) -> bool:
        """Returns whether to stop. Called once a step on every rank.

        Ranks vote every few steps, and at each step while any has a doubt.
        """
        self._steps += 1
        is_due = self._ranks.size == 1 or self._is_in_doubt or self._steps % FEW_STEPS == 0
        if is_due and self._failed_rank is None:
            with self._suppress_errors:
                if self._ranks.can_agree:
                    self._vote(has_doubt and self.stop)
        return self._is_stopping

    def _vote(self, has_doubt: bool) -> None:
        failed, doubtful = self._ranks.first_with(self._failure is not None, has_doubt)
        self._failed_rank, self._is_in_doubt = failed, doubtful is not None
        if failed is not None and self._ranks.rank == 0:
            on_rank = f" on rank {failed}" if failed else ""
            action = "Stopping training" if self.stop else "Training goes on"
            self._messages.say(f"The run has failed{on_rank}. {action}.")

    @property
    def _is_stopping(self) -> bool:
        return self.stop and self._failed_rank is not None

    def _holds_back_save(self, count_nan: Callable[[], int], may_vote: bool = True, is_last: bool = False) -> bool:
        """Whether a save that is due must be left out, since it would push a good checkpoint out of the rotation.

        `count_nan` gives the number of weight tensors with a NaN. Where ranks save together, they decide together.
        """
        if not self.stop:
            return False
        is_broken = self._is_stopping
        with self._suppress_errors:
            # A mere doubt does not hold back the last save, since no later one would make up for it.
            is_in_doubt = self._has_undecided_nan(tolerated=_OVERFLOWS) and not is_last
            is_broken = is_broken or is_in_doubt or self._judge.has_failed or count_nan() > self._nan_at_start
        if may_vote and self._ranks.size > 1:
            is_broken_here = is_broken
            is_broken = False  # should the vote fail
            with self._suppress_errors:
                is_broken = self._ranks.can_agree and self._ranks.first_with(is_broken_here) != [None]
        if is_broken and self._ranks.rank == 0:
            self._messages.say_once(
                "save", "Holding back the trainer's saves while the weights may be broken, to spare the good ones."
            )
        return is_broken

    def _end(self, ending: Event | None = None, hint: str = "") -> None:
        """Makes the final diagnosis and reports it.

        An `ending` is an exception, after which the other ranks may not answer. `hint` says how to log a loss.
        """
        with self._suppress_errors:
            try:
                stopped_for = self._failure if self._is_stopping else None
                self._final = stopped_for or self._judge.diagnosis(finished=True, ending=ending)
            except NothingToJudge as error:
                if self._ranks.rank == 0:
                    self._messages.say(f"{error} {hint}".strip())
        with self._suppress_errors:
            if self._ranks.size > 1 and self._ranks.can_agree and ending is None:
                self._share_failure()
        with self._suppress_errors:
            if self._final and self._ranks.rank == 0:
                self._destinations.deliver(Outcome((self._final,), fail_on=self._settings.fail_on), sys.stderr)

    def _share_failure(self) -> None:
        """Gives every rank the diagnosis of the first that failed, so that rank 0 cannot call the run healthy."""
        message = b""
        with self._suppress_errors:
            # The others were cut short, which may make them look as if they had not learned.
            is_bystander = self._is_stopping and self._failed_rank != self._ranks.rank
            if self._final and self._final.verdict == "failed" and not is_bystander:
                message = pickle.dumps(self._final)
        (sender,) = self._ranks.first_with(bool(message))
        if sender is not None:
            self._final = pickle.loads(self._ranks.broadcast(message, sender))
