"""What the terms of a loss did while their total rose."""

from __future__ import annotations

import math

from loss_doctor.measure import Measurements
from loss_doctor.measure.series import SeriesCurve, curve_of
from loss_doctor.model.series import Role, Trait

_LEAST_TERMS = 2  # beside one, the rise may be that of a term that is not logged
_AS_OFTEN = 0.5  # of the total's readings; a series with fewer is a summary
_IMPROVED = 1.25  # times its final level, that a term had at the onset
_RISEN = 1.1  # times its level at the onset; a term drifts by less


def terms_that_held(measurements: Measurements, total: SeriesCurve | None, onset_row: int) -> list[SeriesCurve]:
    """Returns the terms logged with the training loss if none of them rose after a row, or else nothing.

    A total that rises without its terms is weighing them differently, as under a KL warm-up.
    """
    terms = _terms_of(measurements, total, Role.LOSS, Role.KL)
    if total is None or len(terms) < _LEAST_TERMS:
        return []
    # A total that rose little can owe all of that to a term's drift.
    least_rise = min(_RISEN, math.sqrt(max(_growth(total, onset_row), 1)))
    # A term that has ended shows nothing, and nor does one that has only just begun.
    are_logged = all(term.series.row[0] < onset_row <= term.series.row[-1] for term in terms)
    return terms if are_logged and all(_growth(term, onset_row) < least_rise for term in terms) else []


def _growth(curve: SeriesCurve, onset_row: int) -> float:
    before = curve.values[: curve.series.count_before(onset_row)]
    if len(before) and before[-1] == 0 < curve.late_median:  # a fit, or a ratio without a scale, would hide that
        return math.inf
    return curve.ratio(curve.late_median, curve.level_until(onset_row - 1))


def term_that_improved(measurements: Measurements, total: SeriesCurve | None, onset_row: int) -> str | None:
    """Describes a term that fell far after a row, or returns None. A model that diverges gets better at nothing."""
    for term in _terms_of(measurements, total, Role.LOSS):
        then, end = term.quoted_until(onset_row), term.quoted_since(term.index_at(onset_row))
        if term.has_scale and term.rise is None and then.value > _IMPROVED * end.value > 0:
            since = term.series.count_before(onset_row + 1)
            return f"{term.name} fell {term.describe_leaving(then.value, end.value, since)} to {end}"
    return None


def _terms_of(measurements: Measurements, total: SeriesCurve | None, *roles: Role) -> list[SeriesCurve]:
    if total is None or total is not measurements.training or Trait.TOTAL not in total.series.traits:
        return []
    logged = (series for series in measurements.run.others if series.role in roles)
    parts = (series for series in logged if series.traits.isdisjoint({Trait.TOTAL, Trait.HELD_OUT}))
    curves = (curve_of(series, int(_AS_OFTEN * len(total)) or 1) for series in parts)
    return [term for term in curves if term and term.values.any()]
