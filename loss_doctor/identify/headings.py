"""Finds the results of evaluations that are printed just as training losses are."""

from __future__ import annotations

import numpy as np

from loss_doctor.identify.repeats import same_as_previous
from loss_doctor.identify.survey import Readings, Survey
from loss_doctor.model.arrays import Mask
from loss_doctor.model.log import Heading, marks_before

_LEAST_BEFORE_A_TEST = 4  # readings, to show that a step has only one


def announced_evaluations(survey: Survey, readings: Readings) -> Mask:
    """Marks single readings just below a line such as "Evaluating ...", each at a step that already has a reading."""
    rows = readings.column.row
    headings = survey.heading_rows(Heading.EVALUATION)
    if not len(headings) or readings.position is None:
        return np.zeros(len(rows), np.bool_)
    same_position = same_as_previous(readings.step, len(rows)) & same_as_previous(readings.epoch, len(rows))
    same_position[0] = True  # an evaluation before training
    # A reading further below a heading, as after the evaluation's bar, must also be the last at its step.
    further = marks_before(headings, rows) & (np.arange(len(rows)) > 0)
    is_last = np.append(~same_position[1:], True)
    has_one_at_each_step = len(rows) > _LEAST_BEFORE_A_TEST and not same_position[1:-1].any()
    for announced, fits in ((np.isin(rows - 1, headings), same_position), (further, same_position & is_last)):
        is_redrawn = same_as_previous(readings.column.value, len(rows))[announced].all()  # the training's own bar
        is_no_accident = announced.sum() > 1 or (announced[-1] and has_one_at_each_step)
        if is_no_accident and fits[announced].all() and not is_redrawn:
            return announced
    return np.zeros(len(rows), np.bool_)
