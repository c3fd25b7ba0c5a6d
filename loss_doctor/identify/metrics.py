"""Tells a printed metric's values on training data from those on held-out data, and turns counts into shares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.behaviour import varies
from loss_doctor.identify.candidates import by_split
from loss_doctor.identify.losses import Losses
from loss_doctor.identify.survey import MOSTLY, Survey
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import Column, marks_before, total_of
from loss_doctor.model.series import Role, Series

_FULL_MARKS = 100  # percent
_MOST_SETS = 3  # training, validation and test; more values are those of batches
_LEAST_TURNS = 5  # fewer may keep their order by chance


def rows_of_evaluations(survey: Survey, losses: Losses, set_aside: Sequence[tuple[Column, Role]]) -> Ints:
    """The printed lines that are an evaluation's as a whole. One with a `val_loss` may hold the training's accuracy."""
    found = (scored.candidate for scored in losses.evaluation)
    columns = [loss.column for loss in found if not survey.vocabulary.is_evaluation(loss.label)]
    columns += [column for column, role in set_aside if role is Role.EVAL_LOSS]
    return np.concatenate((np.zeros(0, np.int64), *(column.row for column in columns if survey.log.printed)))


def parts_of(survey: Survey, metric: Column, evaluated: Ints) -> list[Column]:
    """Cuts a metric by the data that it was measured on. `evaluated` are the rows of evaluations."""
    if metric.name.endswith(total_of("")):
        return []
    parts = by_split(survey, _as_a_share(survey, metric))
    return [column for part in parts for column in _apart_from_evaluations(survey, part, evaluated) if len(column)]


def _as_a_share(survey: Survey, metric: Column) -> Column:
    """Returns percentages where the right answers are counted, as in "Accuracy: 9834/10000"."""
    totals = survey.log.column(total_of(metric.name))
    if totals is None or len(totals) != len(metric) or not _are_sizes(totals.value):
        return metric
    return replace(metric, value=_FULL_MARKS * metric.value / totals.value, unit="%")


def _are_sizes(totals: Floats) -> bool:
    """Whether these count examples, and are not the second of two scores, as in "top-1/top-5: 76/93"."""
    return bool(totals.min() > 0 and (totals.max() > _FULL_MARKS or not varies(totals)))


def _apart_from_evaluations(survey: Survey, metric: Column, evaluated: Ints) -> list[Column]:
    """A metric is of the same data as the loss on its line, though it has the name of the training's."""
    if not len(evaluated) or survey.vocabulary.means(metric.name, Sense.EVALUATION, Sense.TRAINING):
        return [metric]
    is_held_out = np.isin(metric.row, evaluated)
    return [metric.select(~is_held_out), replace(metric.select(is_held_out), name=f"eval {metric.name}")]


def is_of_several_sets(metric: Column, loss: Series) -> bool:
    """Whether a metric comes a few times after each reading, at levels that keep their order."""
    firsts = np.flatnonzero(np.append(True, marks_before(loss.row, metric.row)[1:]))
    sizes = np.diff(firsts, append=len(metric))
    usual = int(np.median(sizes)) if len(sizes) >= _LEAST_TURNS else 0
    if not 1 < usual <= _MOST_SETS or (sizes == usual).mean() <= MOSTLY:
        return False
    first, last = (metric.value[firsts[sizes == usual] + turn] for turn in (0, usual - 1))
    keep_their_order = max((last > first).mean(), (last < first).mean()) > MOSTLY
    return bool(keep_their_order and np.abs(last - first).mean() > np.abs(np.diff(first)).mean())
