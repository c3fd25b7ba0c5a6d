"""Where the readings and the findings of one run lie on the x axis of its plots."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Finding
from loss_doctor.model.run import Role, Run, Series, TrainingKind
from loss_doctor.reports.figure import Line

_MOST_RESTARTS = 12  # more attempts, drawn over one another, would be a tangle


def leading_reward(run: Run) -> Series | None:
    """The reward of an RL run, whose loss says little."""
    return run.first(Role.REWARD) if run.kind is TrainingKind.REINFORCEMENT else None


def leading(run: Run) -> Series | None:
    """The series that is plotted first. A reward with no curve to draw gives way to the loss."""
    reward = leading_reward(run)
    return reward if reward and (run.loss is None or np.isfinite(reward.value).sum() > 1) else run.leading


def series_at_fault(finding: Finding, run: Run) -> Series | None:
    """If it has a curve to draw."""
    named = (one for one in (run.loss, *run.others) if one and finding.series in (one.name, masked(one.name)))
    return next((one for one in named if len(one) > 1 and np.isfinite(one.value).any()), None)


def _falls(steps: Floats) -> int:
    return int(np.count_nonzero(steps[1:] < steps[:-1]))


class Timeline:
    """The axis is the run's steps, so a restart draws over the steps before it. Where steps go back for another
    reason, or stand still, it counts the readings of the leading series."""

    def __init__(self, run: Run, lead: Series) -> None:
        self.run, self.lead = run, lead
        # In a run with no loss, a series has only its own steps.
        steps = lead.step if run.loss is None and lead.step is not None else lead.axis
        self.has_steps = bool(
            lead.step is not None
            and np.isfinite(steps).all()
            and steps.min() < steps.max()
            and _falls(steps) <= min(len(run.restarts), _MOST_RESTARTS)
        )
        self.positions = steps if self.has_steps else np.arange(1.0, len(lead) + 1)

    @property
    def name(self) -> str:
        if not self.has_steps:
            return "reading"
        return self.lead.unit if self.lead.epoch is None else "step, counted across epochs"

    @cached_property
    def restarts(self) -> list[float]:
        loss = self.run.loss
        rows = loss.row[self.run.restarts] if loss else np.zeros(0, np.int64)
        places = self.lead.row.searchsorted(rows)
        return list(dict.fromkeys(self.positions[places[places < len(self.lead)]].tolist()))

    def place(self, series: Series) -> Floats:
        """A series with no steps of its own lies with the reading that it was logged beside."""
        if series is self.lead:
            return self.positions
        own = series.progress
        if self.has_steps and own is not None and np.isfinite(own).all() and _falls(own) <= len(self.run.restarts):
            return own
        return self.positions[self.lead.latest_at(series.row)]

    def lines(self, series: Series) -> list[Line]:
        """The readings that stand, and then each stretch that a restart went back over."""
        x, label = self.place(series), masked(series.name)
        whole = Line(label, x, series.value)
        if series.step is not None and not np.array_equal(series.step, x):
            whole = whole._replace(step=series.step, epoch=series.epoch)
        falls = np.flatnonzero(x[1:] < x[:-1]) + 1
        if not len(falls):
            return [whole]
        standing, overtaken = [np.arange(falls[-1], len(x))], []
        for start, end in zip([0, *falls[:-1]], falls, strict=True):
            cut = start + int(x[start:end].searchsorted(x[end:].min()))
            standing.append(np.arange(start, cut))
            # With the last reading that stands, so that it is seen to branch off.
            overtaken.append(whole.select(slice(max(start, cut - 1), end))._replace(label=f"{label}, before a restart"))
        return [whole.select(np.sort(np.concatenate(standing))), *overtaken]

    def onset(self, finding: Finding) -> float | None:
        if finding.traits.stands_alone and not finding.traits.has_onset:  # it is about the log, not about the curve
            return None
        return self._position(finding, finding.index, finding.step, finding.line)

    def recovery(self, finding: Finding) -> float | None:
        return self._position(finding, finding.recovered_index, finding.recovered_step, None)

    def _position(self, finding: Finding, index: int | None, step: float | None, line: int | None) -> float | None:
        run, row = self.run, None
        if run.loss and index is not None:
            row = run.loss.row[index : index + 1]
        elif line is not None and run.origin.line is not None:
            row = np.searchsorted(run.origin.line, [line], side="right") - 1
        series = series_at_fault(finding, run) or (self.lead if run.loss is None else None)
        if series and series.step is not None and len(matches := np.flatnonzero(series.step == step)):
            # Steps can recur, after a restart or in each epoch. Then the place in the log decides.
            nearest = 0 if row is None else np.abs(series.row[matches] - row[0]).argmin()
            return float(self.place(series)[matches[nearest]])
        return None if row is None else float(self.positions[self.lead.latest_at(row)[0]])
