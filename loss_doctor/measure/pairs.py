"""What a preference trainer's log says of its pairs of a chosen and a rejected answer."""

from __future__ import annotations

import numpy as np

from loss_doctor.display.wording import about, counted
from loss_doctor.measure.series import SeriesCurve, Sign, curve_of
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role, Trait
from loss_doctor.stats.robust import median

# Shares of pairs won. A model that cannot tell the two answers apart wins half.
_LEARNED = 0.6
_LOSING = 0.38
CLEARLY_LOSING = 0.25  # beyond a small set's bad luck
_LEAST_READINGS = 3  # fewer show no training


def curve_of_split(run: Run, role: Role, held_out: bool) -> SeriesCurve | None:
    """The curve with this role on the held-out data, or on the training data."""
    return curve_of(
        next((series for series in run.with_role(role) if (Trait.HELD_OUT in series.traits) == held_out), None)
    )


def unscored_answers(run: Run) -> Sign | None:
    """Returns a sign if the chosen answers' log-probability is always 0, which means that no token is scored."""
    chosen = curve_of_split(run, Role.CHOSEN, held_out=False)
    if chosen is None or chosen.values.any():
        return None
    return Sign(chosen.moment(0), chosen.name, f"{chosen.name} was 0 in all {counted(len(chosen), 'reading')}")


def identical_answers(run: Run) -> Sign | None:
    """Returns a sign if the chosen and the rejected answers always have the same log-probability.

    Dropout sets equal answers apart in training, so the evaluation is tried too.
    """
    for held_out in (False, True):
        chosen, rejected = (curve_of_split(run, role, held_out) for role in (Role.CHOSEN, Role.REJECTED))
        if chosen and rejected and chosen.values.any() and np.array_equal(chosen.values, rejected.values):
            text = f"{chosen.name} equals {rejected.name} in all {counted(len(chosen), 'reading')}"
            return Sign(chosen.moment(0), chosen.name, text)
    return None


def loses_held_out_pairs(run: Run, at_most: float = _LOSING) -> Sign | None:
    """Returns a sign if the model learned its training pairs, and wins at most this share of the held-out ones."""
    trained, held_out = (curve_of_split(run, Role.PAIRS_WON, split) for split in (False, True))
    if trained is None or held_out is None or len(trained) < _LEAST_READINGS or identical_answers(run):
        return None
    won = median(held_out.values[len(held_out) // 2 :])
    if trained.late_median < _LEARNED or won > at_most:
        return None
    beside = f"{trained.name} ends at {about(trained.late_median)}"
    text = f"{held_out.name} ends at {about(won)}, below chance level, while {beside}"
    return Sign(held_out.moment(0), held_out.name, text)
