"""Where every rank prints its loss, one speaks for the run."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.log import Column
from loss_doctor.model.run import Clue, Option

_PRINTS_NOTHING = -10.0


def one_rank(survey: Survey, readings: Readings) -> tuple[Readings, list[Column]]:
    """The readings of one rank, and the losses of the others."""
    ranks = next((column.on(readings.column.row) for column in survey.columns(Sense.RANK)), None)
    if ranks is None or not np.fmax.reduce(ranks) > np.fmin.reduce(ranks):
        return readings, []
    values, options = readings.column.value, []
    distinct, counts = np.unique(ranks[np.isfinite(ranks)], return_counts=True)
    with_loss = set(np.unique(ranks[values != 0]).tolist())
    for rank, count in zip(distinct.tolist(), counts.tolist(), strict=True):
        clues = [Clue(count / counts.max(), f"prints {counted(count, 'value')}")]
        if rank not in with_loss:  # only the last stage of a pipeline has a loss
            clues.append(Clue(_PRINTS_NOTHING, "prints only 0"))
        options.append((Option(f"{rank:g}", tuple(clues)), rank))
    ours = ranks == max(options, key=lambda pair: pair[0].score)[1]
    # Ranks that each print every step, not ranks that take turns or take over after a restart.
    place = readings.place
    if place is not None and np.isin(place[~ours], place[ours]).mean() <= MOSTLY:
        return readings, []
    survey.choose("rank", options)
    others = readings.column.select(~ours & np.isin(ranks, list(with_loss)))
    return readings.select(ours), [replace(others, name=f"{others.name} on another rank")] * bool(len(others))
