"""A reward that is the sum of several terms, and hides the loss of one."""

from __future__ import annotations

from loss_doctor.display.wording import about
from loss_doctor.measure import Measurements
from loss_doctor.measure.collapse import LEAST_REWARDS, collapse_of
from loss_doctor.measure.series import Sign, curve_of
from loss_doctor.model.series import Role, Trait
from loss_doctor.stats.estimate import Certainty

_NOTHING_LEFT = 0.15  # of the term's best level
_WORTH_HAVING = 0.05  # of the final total, that the term had at its best


def lost_reward_term(measurements: Measurements) -> Sign | None:
    """Returns a sign if one term of the reward fell to nothing while the total rose."""
    total = measurements.reward
    terms = measurements.run.with_role(Role.REWARD)[1:]
    if total is None or not terms or not measurements.reward_improved:
        return None
    for term in (curve_of(series, LEAST_REWARDS) for series in terms if Trait.HELD_OUT not in series.traits):
        fall = collapse_of(term)
        if not (term and fall) or fall.certainty is not Certainty.SURE:
            continue
        if abs(fall.end) <= _NOTHING_LEFT * fall.best and fall.best >= _WORTH_HAVING * abs(total.late_median):
            at = term.moment(fall.onset)
            text = (
                f"{term.name} fell from {about(fall.best)} to {about(fall.end)} from {at} on, while {total.name} rose"
            )
            return Sign(at, term.name, text)
    return None
