"""Notes a job's checkpoints as they come and go, and under `--keep-checkpoint` keeps a good one from its rotation.

Trouble is known only some time after its onset, so two are held: one that the run has since got well past, and a
newer one on probation, which then takes its place.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path

from loss_doctor.live.checkpoints import CheckpointSearch, Saved
from loss_doctor.live.clock import Rest
from loss_doctor.live.follower import POLL_SECONDS
from loss_doctor.live.links import LinkedCopy, remove_from_kept
from loss_doctor.model.checkpoints import safe_margin
from loss_doctor.model.results import Diagnosis, Outcome, Subject, run_of

_SHARE_OF_A_CORE = 0.005
_SECONDS_BETWEEN_NOTES = 1.0  # with nothing to keep, a look only serves to say later which one is gone
_PROBATION_READINGS = 10  # by then a NaN or a blow-up has drawn a warning
_LONGEST_DOUBT_READINGS = 400  # a warning that has not become an error by then is one that the run lives with
_TOO_BRIEF = "No good checkpoint could be kept in time. One must be saved before the trouble, and last half a second."


class Keeper:
    def __init__(self, search: CheckpointSearch, keeps: bool, warn: Callable[[str], None]) -> None:
        self._search, self._keeps, self._warn = search, keeps, warn
        self._rest = Rest(_SHARE_OF_A_CORE, time.monotonic, POLL_SECONDS if keeps else _SECONDS_BETWEEN_NOTES)
        self._good: LinkedCopy | None = None
        self._on_probation: LinkedCopy | None = None
        self._newer_than = 0.0  # the time of the last that proved good, or of a failed attempt's end
        self._problems: list[str] = []
        search.kept = self._standing_in

    def look(self, outcome: Outcome | None) -> None:
        """To be called often, with the run's diagnosis whenever there is a fresh one."""
        if outcome and self._on_probation and self._has_passed(self._on_probation, outcome):
            self._promote(self._on_probation)
        if self._rest.is_over:
            with self._rest.work():
                self.look_now()

    def look_now(self) -> None:
        self._search.search()
        if not self._keeps:
            return
        originals = self._search.originals()
        if (newest := self._on_probation) and not newest.is_whole and not newest.original.path.exists():
            self._drop_probation()  # it came and went too fast
        if self._on_probation is None and originals and originals[-1].written_at > self._newer_than:
            is_held = self._good and originals[-1].step is not None and originals[-1].path == self._good.original.path
            self._on_probation = None if is_held else LinkedCopy(originals[-1])
        try:
            for copy in self._copies():
                copy.update()
        except FileNotFoundError:
            pass  # the trainer has just renamed or deleted a file
        except OSError as error:
            self._give_up(f"its file system refuses a hard link ({error.strerror})")
        for copy in self._copies():
            if copy.is_whole and copy.original.step is None and not copy.is_intact:
                self._forget_rewritten(copy)
                break

    def go_back_to(self, checkpoint: str | None) -> None:
        """For a retry. Whatever the failed attempt saved after that one is of no use."""
        self._newer_than = time.time()
        if self._keeps and not checkpoint and self._search.originals():
            self._problems.append(_TOO_BRIEF)
        if (copy := self._on_probation) and checkpoint and Path(checkpoint) in (copy.path, copy.original.path):
            self._promote(copy)
        self._drop_probation()

    def finish(self, failure: Outcome | None) -> list[str]:
        """Leaves one copy after a failure, and none otherwise. Gives the notices for the report."""
        named = {one.checkpoint for run in (failure.diagnoses if failure else ()) for one in run.findings}
        intact = [copy for copy in self._copies() if copy.is_intact and failure]
        left = next((copy for copy in intact if str(copy.path) in named), self._good if self._good in intact else None)
        for copy in self._copies():
            if copy is not left:
                copy.remove()
        if self._keeps and not self._search.originals() and not self._copies():
            self._problems.append("No checkpoint was found to keep. --checkpoints names their folder.")
        elif self._keeps and failure and not intact:
            self._problems.append(_TOO_BRIEF)
        where = [f"A copy of {left.original.path} is kept as {left.path}. Delete it when you are done."] if left else []
        return list(dict.fromkeys((*self._problems, *where)))

    def _copies(self) -> list[LinkedCopy]:
        return [copy for copy in (self._good, self._on_probation) if copy]

    def _standing_in(self) -> list[Saved]:
        copies = (copy for copy in self._copies() if self._search.is_in_own_folder(copy.original))
        return [copy.original._replace(path=copy.path) for copy in copies if copy.is_needed and copy.is_intact]

    def _has_passed(self, copy: LinkedCopy, outcome: Outcome) -> bool:
        readings = self._search.readings_by(copy.original)
        runs = [run for run in outcome.diagnoses if run_of(run).loss]
        if not copy.is_whole or readings is None or not runs or any(map(_is_in_doubt, runs)):
            return False
        loss = run_of(runs[-1]).loss
        if loss is None or len(loss) < readings + _PROBATION_READINGS:
            return False
        reached = float(loss.axis[-1])
        return reached - float(loss.axis[max(0, readings - 1)]) >= safe_margin(reached, loss.unit)

    def _promote(self, copy: LinkedCopy) -> None:
        if self._good:
            self._good.remove()
        self._good, self._on_probation = copy, None
        self._newer_than = max(self._newer_than, copy.original.written_at)
        # What an earlier `run` left there has served its turn too.
        for other in set(copy.folder.glob("*")) - copy.parts:
            remove_from_kept(other)

    def _drop_probation(self) -> None:
        if self._on_probation:
            self._on_probation.remove()
        self._on_probation = None

    def _forget_rewritten(self, copy: LinkedCopy) -> None:
        """A file that changed before the job logged again was only still being saved."""
        if copy is self._on_probation and not self._search.has_trained_since(copy.original):
            self._drop_probation()
        else:
            self._give_up("the job rewrites its checkpoint in place, which changes a hard link too")

    def _give_up(self, reason: str) -> None:
        for copy in self._copies():
            copy.remove()
        self._keeps, self._good, self._on_probation = False, None, None
        self._problems.append(f"No checkpoint could be kept: {reason}.")
        self._warn(self._problems[-1])


def _is_in_doubt(run: Diagnosis) -> bool:
    """Whether the weights may have come to harm."""
    readings = run.loss.points if run.loss else 0
    return any(
        one.severity == "error" or readings - (one.index or 0) < _LONGEST_DOUBT_READINGS
        for one in run.findings
        if one.severity != "info"
        and one.recovered_index is None
        and one.traits.checkpoint == "resume"
        and one.traits.subject is not Subject.JOB
    )
