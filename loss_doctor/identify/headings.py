"""Finds the results of evaluations that are printed just as training losses are, under a heading."""

from __future__ import annotations

import numpy as np

from loss_doctor.identify.repeats import same_as_previous
from loss_doctor.identify.survey import Readings, Survey, marks_before
from loss_doctor.model.arrays import Mask
from loss_doctor.model.log import Heading


def announced_evaluations(survey: Survey, readings: Readings) -> Mask:
    """Single readings just below a line such as "Evaluating ...", each at a step that already has one."""
    rows, headings = readings.column.row, survey.heading_rows(Heading.EVALUATION)
    if not len(headings) or readings.place is None:
        return np.zeros(len(rows), np.bool_)
    same_place = same_as_previous(readings.step, len(rows)) & same_as_previous(readings.epoch, len(rows))
    same_place[0] = True  # an evaluation before training
    # Further below one, as after the evaluation's bar, it must also be the last word on its step.
    further = marks_before(headings, rows) & (np.arange(len(rows)) > 0)
    is_last = np.append(~same_place[1:], True)
    for announced, fits in ((np.isin(rows - 1, headings), same_place), (further, same_place & is_last)):
        if announced.sum() > 1 and fits[announced].all():
            return announced
    return np.zeros(len(rows), np.bool_)
