from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.measure import LEAST_READINGS, Measurements
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.series import Role, Series, Trait
from loss_doctor.rules.base import Rule, Setting, Size, Skip, Symptom, Thresholds
from loss_doctor.stats.robust import best_split

_MANUAL = """
The answers in a group all score alike, so none has an advantage and the reward gives no gradient. It goes by the
share of such groups (`frac_reward_zero_std`), or else by the readings in which the spread is 0 (`reward_std`,
`advantages/max`).

It is an error if no group ever differed, and a warning if most groups are alike over the last quarter of the run
or more. A spread of 0 beside a reward that improves is only noted, since a solved task looks the same.
"""
_LEAST_READINGS = 5  # a few groups may score alike by chance
_THROUGHOUT = 0.995  # of all groups, which allows for rounding
_NO_SPREAD = 1e-6  # trainers add about this much before they divide by it
_LEAST_SHARE_OF_RUN = 0.25  # groups that score alike come in streaks


def equal_groups(measurements: Measurements) -> tuple[Series, Floats] | None:
    """Returns the series that shows it, and for each of its readings the share of groups that scored alike."""
    for logged in (*measurements.run.with_role(Role.EQUAL_GROUPS), *measurements.run.with_role(Role.REWARD_SPREAD)):
        series = logged.finite()
        if Trait.HELD_OUT not in series.traits and len(series):
            shares = series.value if series.role is Role.EQUAL_GROUPS else np.abs(series.value) <= _NO_SPREAD
            return series, shares.astype(np.float64).clip(0, 1)
    return None


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    if (found := equal_groups(measurements)) is None:
        raise Skip("no spread of rewards in the log")
    series, shares = found
    if len(series) < _LEAST_READINGS:
        raise Skip(f"fewer than {_LEAST_READINGS} readings of {series.name}")
    throughout = shares.mean() >= _THROUGHOUT
    onset = 0 if throughout else best_split(shares - thresholds["least-share"])
    share = float(shares[onset:].mean())
    length = len(shares) - onset
    if share < thresholds["least-share"] or length < _LEAST_SHARE_OF_RUN * len(shares):
        return
    # A reading of the share already speaks for many groups; one of the spread may speak for one.
    is_share = series.role is Role.EQUAL_GROUPS
    if not throughout and length < (_LEAST_READINGS if is_share else 2 * LEAST_READINGS):
        return
    size = Size.RUINOUS if throughout else Size.NOTABLE
    if measurements.reward_improved:  # a solved task looks the same
        size = Size.NOTABLE if is_share else Size.HARMLESS
    at = series.moment(onset)
    readings = counted(length, "reading")
    if throughout:
        message = f"The answers in every group scored alike, so the reward gave no gradient in {readings}"
    else:
        message = f"From {at}, the answers scored alike in {share:.0%} of {'groups' if is_share else 'readings'}"
    proof = f"averaged {share:.2f} over" if is_share else f"was 0 in {round(share * length):,} of"
    yield Symptom(
        size,
        message,
        at,
        series.name,
        readings=length,
        lasting=share >= _THROUGHOUT and size is not Size.HARMLESS,
        details=(f"{series.name} {proof} {readings}.",),
    )


RULE = Rule(
    "no-signal",
    "The answers in a group all score alike, so there is no gradient",
    _MANUAL,
    _check,
    {
        "least-share": Setting(0.75, "Share of groups that score alike, from which a run is mostly wasted."),
        "live-readings": Setting(200, "Readings needed to fail a run that is still going. A first hit can take long."),
    },
    traits=RuleTraits(Subject.TREND, checkpoint=None),
)
