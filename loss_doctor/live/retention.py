"""Notes a job's checkpoints as they come and go, and under `--keep-checkpoint` keeps a good one from its rotation.

Trouble is known only some time after its onset, so two are held: one that the run has since got well past, and a
newer one on probation, which then takes its place.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path

from loss_doctor.live.checkpoints import CheckpointSearch, SavedCheckpoint
from loss_doctor.live.clock import CpuBudget
from loss_doctor.live.follower import POLL_SECONDS
from loss_doctor.live.links import LinkedCopy, remove_from_kept
from loss_doctor.model.checkpoints import safe_margin
from loss_doctor.model.results import Diagnosis, Outcome, Subject, run_of

_SHARE_OF_A_CORE = 0.005
_SECONDS_BETWEEN_NOTES = 1.0  # with nothing to keep, a search only serves to say later which one is gone
_PROBATION_READINGS = 10  # by then a NaN or a blow-up has drawn a warning
_LONGEST_DOUBT_READINGS = 400  # a warning that has not become an error by then is one that the run lives with
_TOO_BRIEF = "No good checkpoint was kept in time. One must be saved before the trouble, and stay for half a second."


class CheckpointRetention:
    def __init__(self, search: CheckpointSearch, keeps: bool, warn: Callable[[str], None]) -> None:
        """With `keeps` false, checkpoints are only searched for, and none is copied."""
        self._search, self._keeps, self._warn = search, keeps, warn
        self._budget = CpuBudget(_SHARE_OF_A_CORE, time.monotonic, POLL_SECONDS if keeps else _SECONDS_BETWEEN_NOTES)
        self._good: LinkedCopy | None = None
        self._on_probation: LinkedCopy | None = None
        self._newer_than = 0.0  # when the last checkpoint that proved good was saved, or a failed attempt ended
        self._problems: list[str] = []
        search.kept = self._standing_in  # so that a search names our copy of a checkpoint that is gone

    def poll(self, outcome: Outcome | None) -> None:
        """Updates the copies if that is due. To be called often, with the diagnosis whenever there is a fresh one."""
        if outcome and self._on_probation and self._has_passed(self._on_probation, outcome):
            self._promote(self._on_probation)
        if self._budget.allows_work:
            with self._budget.work():
                self.update()

    def update(self) -> None:
        """Searches for checkpoints, and brings the copies up to date."""
        self._search.search()
        if not self._keeps:
            return
        self._fill_probation()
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

    def _fill_probation(self) -> None:
        """Puts the newest checkpoint on probation, unless another is there or it is already held."""
        originals = self._search.originals()
        waiting = self._on_probation
        if waiting and not waiting.is_whole and not waiting.original.path.exists():
            self._drop_probation()  # it came and went too fast
        if self._on_probation or not originals:
            return
        newest = originals[-1]
        is_held = self._good and newest.step is not None and newest.path == self._good.original.path
        if newest.written_at > self._newer_than and not is_held:
            self._on_probation = LinkedCopy(newest)

    def go_back_to(self, checkpoint: str | None) -> None:
        """Prepares for a retry from `checkpoint`. Whatever the failed attempt saved after that is of no use."""
        self._newer_than = time.time()
        if self._keeps and not checkpoint and self._search.originals():
            self._problems.append(_TOO_BRIEF)
        copy = self._on_probation
        if copy and checkpoint and Path(checkpoint) in (copy.path, copy.original.path):
            self._promote(copy)
        self._drop_probation()

    def finish(self, failure: Outcome | None) -> list[str]:
        """Leaves one copy after a failure, and none otherwise. Returns the notices for the report."""
        intact = [copy for copy in self._copies() if copy.is_intact] if failure else []
        left = self._copy_to_leave(intact, failure) if failure else None
        for copy in self._copies():
            if copy is not left:
                copy.remove()
        if self._keeps and not self._search.originals() and not self._copies():
            self._problems.append("No checkpoint was found to keep. --checkpoints names their folder.")
        elif self._keeps and failure and not intact:
            self._problems.append(_TOO_BRIEF)
        notices = list(dict.fromkeys(self._problems))
        if left:
            notices.append(f"A copy of {left.original.path} is kept as {left.path}. Delete it when you are done.")
        return notices

    def _copy_to_leave(self, intact: list[LinkedCopy], failure: Outcome) -> LinkedCopy | None:
        """Returns the intact copy that a finding names, or else the good one if that is intact."""
        named = {finding.checkpoint for run in failure.diagnoses for finding in run.findings}
        for copy in intact:
            if str(copy.path) in named:
                return copy
        return self._good if self._good in intact else None

    def _copies(self) -> list[LinkedCopy]:
        return [copy for copy in (self._good, self._on_probation) if copy]

    def _standing_in(self) -> list[SavedCheckpoint]:
        """Returns the intact copies whose originals are gone, as checkpoints to resume from."""
        copies = (copy for copy in self._copies() if self._search.is_in_own_folder(copy.original))
        return [copy.original._replace(path=copy.path) for copy in copies if copy.is_needed and copy.is_intact]

    def _has_passed(self, copy: LinkedCopy, outcome: Outcome) -> bool:
        """Whether the run has gone on from this checkpoint far enough, and in good health, to end its probation."""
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
        self._good = copy
        self._on_probation = None
        self._newer_than = max(self._newer_than, copy.original.written_at)
        # What an earlier `run` left there is no longer needed either.
        for other in set(copy.folder.glob("*")) - copy.parts:
            remove_from_kept(other)

    def _drop_probation(self) -> None:
        if self._on_probation:
            self._on_probation.remove()
        self._on_probation = None

    def _forget_rewritten(self, copy: LinkedCopy) -> None:
        """Drops a copy whose file has changed. If the job has not logged since, it was only still being saved."""
        if copy is self._on_probation and not self._search.has_trained_since(copy.original):
            self._drop_probation()
        else:
            self._give_up("the job rewrites its checkpoint in place, which changes a hard link too")

    def _give_up(self, reason: str) -> None:
        for copy in self._copies():
            copy.remove()
        self._keeps = False
        self._good = self._on_probation = None
        self._problems.append(f"No checkpoint could be kept: {reason}.")
        self._warn(self._problems[-1])


def _is_in_doubt(run: Diagnosis) -> bool:
    """Whether the weights may have come to harm."""
    readings = run.loss.points if run.loss else 0
    return any(
        finding.severity == "error" or readings - (finding.index or 0) < _LONGEST_DOUBT_READINGS
        for finding in run.findings
        if finding.severity != "info"
        and finding.recovered_index is None
        and finding.traits.checkpoint == "resume"
        and finding.traits.subject is not Subject.JOB
    )
