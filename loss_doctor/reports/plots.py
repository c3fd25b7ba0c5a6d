"""What the plots of one run show."""

from __future__ import annotations

from collections.abc import Sequence

from loss_doctor.display.masking import masked
from loss_doctor.model.run import Run
from loss_doctor.reports.figure import Figure, Line
from loss_doctor.reports.traces import Axis, leading

_LEAST_CONTEXT = 40  # readings on either side of an onset


def main_figure(run: Run, onsets: Sequence[int], close_up: bool = False) -> Figure:
    """The loss, or an RL run's reward. `onsets` are places among its readings, and a close-up is of the first."""
    if (series := leading(run)) is None:
        return Figure([], "")
    axis, is_reward = Axis.of(run), series is not run.loss
    x = axis.positions
    lines = [Line(masked(series.name), x, series.value)]
    figure = Figure(lines, axis.name, "reward" if is_reward else "loss", is_reward, x[list(onsets)].tolist())
    if not (close_up and onsets):
        return figure
    reach = max(_LEAST_CONTEXT, len(series) // 20)
    return figure.within(x[max(0, onsets[0] - reach)], x[min(len(x), onsets[0] + 2 * reach) - 1])
