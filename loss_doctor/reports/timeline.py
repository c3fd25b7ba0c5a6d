"""Where the readings and the findings of one run lie on the x axis of its plots."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Finding
from loss_doctor.model.run import Run, TrainingKind
from loss_doctor.model.series import Role, Series
from loss_doctor.reports.figure import Line

_MOST_RESTARTS = 12  # more attempts, drawn over one another, would be a tangle


def leading_reward(run: Run) -> Series | None:
    """Returns the reward of an RL run, whose loss says little, or None for any other run."""
    return run.first(Role.REWARD) if run.kind is TrainingKind.REINFORCEMENT else None


def main_series(run: Run) -> Series | None:
    """Returns the series that is plotted first. A reward with no curve to draw gives way to the loss."""
    reward = leading_reward(run)
    return reward if reward and (run.loss is None or np.isfinite(reward.value).sum() > 1) else run.leading


def series_at_fault(finding: Finding, run: Run) -> Series | None:
    """Returns the series that a finding is about, or None if that has no curve to draw."""
    for series in filter(None, (run.loss, *run.others)):
        is_named = finding.series in (series.name, masked(series.name))
        if is_named and len(series) > 1 and np.isfinite(series.value).any():
            return series
    return None


def _times_going_back(steps: Floats) -> int:
    return int(np.count_nonzero(steps[1:] < steps[:-1]))


class Timeline:
    """The x axis of one run's plots.

    It is the run's steps, so a restart draws over the steps before it. Where steps go back for another reason, or
    stand still, it counts the readings of the main series.
    """

    def __init__(self, run: Run, main: Series) -> None:
        self.run = run
        self.main = main
        # In a run with no loss, a series has only its own steps.
        steps = main.step if run.loss is None and main.step is not None else main.axis
        self.has_steps = bool(
            main.step is not None
            and np.isfinite(steps).all()
            and steps.min() < steps.max()
            and _times_going_back(steps) <= min(len(run.restarts), _MOST_RESTARTS)
        )
        self.positions = steps if self.has_steps else np.arange(1.0, len(main) + 1)

    @property
    def name(self) -> str:
        if not self.has_steps:
            return "reading"
        if self.main.epoch is not None:
            return "step, estimated across epochs"
        counts_its_own_way = self.main.step is not None and not np.array_equal(self.main.step, self.positions)
        return (
            f"the loss's {self.main.unit}" if counts_its_own_way and self.main is not self.run.loss else self.main.unit
        )

    @cached_property
    def restarts(self) -> list[float]:
        loss = self.run.loss
        rows = loss.row[self.run.restarts] if loss else np.zeros(0, np.int64)
        indices = self.main.row.searchsorted(rows)
        return list(dict.fromkeys(self.positions[indices[indices < len(self.main)]].tolist()))

    def positions_of(self, series: Series) -> Floats:
        """Returns each reading's x. A series with no steps of its own lies with the reading it was logged beside."""
        if series is self.main:
            return self.positions
        steps = series.progress
        if (
            self.has_steps
            and steps is not None
            and np.isfinite(steps).all()
            and _times_going_back(steps) <= len(self.run.restarts)
        ):
            return steps
        return self.positions[self.main.latest_at(series.row)]

    def lines(self, series: Series) -> list[Line]:
        """Returns a line of the readings that survive, and then one for each stretch that a restart rolled back."""
        x = self.positions_of(series)
        label = masked(series.name)
        whole = Line(label, x, series.value)
        if series.step is not None and not np.array_equal(series.step, x):
            whole = whole._replace(step=series.step, epoch=series.epoch)
        restarts = np.flatnonzero(x[1:] < x[:-1]) + 1
        if not len(restarts):
            return [whole]
        surviving = [np.arange(restarts[-1], len(x))]
        rolled_back = []
        for start, end in zip([0, *restarts[:-1]], restarts, strict=True):
            cut = start + int(x[start:end].searchsorted(x[end:].min()))
            surviving.append(np.arange(start, cut))
            # It begins at the last surviving reading, so that it is seen to branch off.
            branch = whole.select(slice(max(start, cut - 1), end))
            rolled_back.append(branch._replace(label=f"{label}, before a restart"))
        return [whole.select(np.sort(np.concatenate(surviving))), *rolled_back]

    def onset(self, finding: Finding) -> float | None:
        """Returns the x at which a finding begins, or None if it cannot be marked."""
        if finding.traits.stands_alone and not finding.traits.has_onset:  # it is about the log, not about the curve
            return None
        return self._position(finding, finding.index, finding.step, finding.line)

    def recovery(self, finding: Finding) -> float | None:
        return self._position(finding, finding.recovered_index, finding.recovered_step, None)

    def _position(self, finding: Finding, index: int | None, step: float | None, line: int | None) -> float | None:
        """Returns the x of `step` in the finding's series, or else that of a reading of the loss or of a log line."""
        run = self.run
        row = None
        if run.loss and index is not None:
            row = run.loss.row[index : index + 1]
        elif line is not None and run.origin.line is not None:
            row = np.searchsorted(run.origin.line, [line], side="right") - 1
        series = series_at_fault(finding, run)
        if series is None and run.loss is None:
            series = self.main
        if series and series.step is not None and step in series.step:
            matches = np.flatnonzero(series.step == step)
            # Steps can recur, after a restart or in each epoch. Then the nearest row of the log decides.
            nearest = 0 if row is None else np.abs(series.row[matches] - row[0]).argmin()
            return float(self.positions_of(series)[matches[nearest]])
        return None if row is None else float(self.positions[self.main.latest_at(row)[0]])
