"""Tells a printed metric's values on training data from those on held-out data, and turns counts into shares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.candidates import by_split
from loss_doctor.identify.losses import Losses
from loss_doctor.identify.survey import Survey
from loss_doctor.model.arrays import Ints
from loss_doctor.model.log import Column, total_of
from loss_doctor.model.series import Role


def rows_of_evaluations(survey: Survey, losses: Losses, set_aside: Sequence[tuple[Column, Role]]) -> Ints:
    """The printed lines that hold an evaluation loss, and no training loss."""
    nothing = np.zeros(0, np.int64)
    if not survey.log.printed or losses.main is None:
        return nothing
    training = (losses.main, *(scored.candidate for scored in losses.training))
    named = np.concatenate((nothing, *(scored.candidate.column.row for scored in losses.evaluation)))
    for candidate in training:
        named = named[~np.isin(named, candidate.column.row)]
    return np.concatenate((named, *(column.row for column, role in set_aside if role is Role.EVAL_LOSS)))


def parts_of(survey: Survey, metric: Column, evaluated: Ints) -> list[Column]:
    """Cuts a metric by the data that it was measured on. `evaluated` are the rows of evaluations."""
    if any(metric.name == total_of(column.name) for column in survey.log.columns):
        return []
    parts = by_split(survey, _as_a_share(survey, metric))
    return [column for part in parts for column in _apart_from_evaluations(survey, part, evaluated) if len(column)]


def _as_a_share(survey: Survey, metric: Column) -> Column:
    """Returns percentages where the right answers are counted, as in "Accuracy: 9834/10000"."""
    totals = survey.log.column(total_of(metric.name))
    if totals is None or len(totals) != len(metric) or not (totals.value > 0).all():
        return metric
    return replace(metric, value=100 * metric.value / totals.value, unit="%")


def _apart_from_evaluations(survey: Survey, metric: Column, evaluated: Ints) -> list[Column]:
    """A metric is of the same data as the loss on its line, though it has the name of the training's."""
    if not len(evaluated) or survey.vocabulary.means(metric.name, Sense.EVALUATION, Sense.TRAINING):
        return [metric]
    is_held_out = np.isin(metric.row, evaluated)
    return [metric.select(~is_held_out), replace(metric.select(is_held_out), name=f"eval {metric.name}")]
