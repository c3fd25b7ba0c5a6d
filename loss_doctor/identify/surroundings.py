"""States what the log prints around each loop of readings: headings, other losses, set-up and errors."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify import behaviour, launches
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.model.log import AFTER_EVERY_ROW, TROUBLE, EventKind, Heading, marks_before

_HEADING_ROWS = 2  # set-up speaks of evaluation too, but much comes between that and a loop


class Surroundings:
    """A public mask has one value for each loop but the first, which begin at the readings `starts`."""

    def __init__(self, survey: Survey, readings: Readings, starts: Ints, ends: Ints) -> None:
        self._survey = survey
        self._loss = readings.column
        self._has_epochs = readings.step is not None and readings.epoch is not None
        self._starts, self._ends = starts, ends

    @cached_property
    def is_headed_as_evaluation(self) -> Mask:
        headings = self._survey.heading_rows(Heading.EVALUATION)
        rows = self._loss.row[self._starts]
        headed = np.searchsorted(headings, rows, side="right") > np.searchsorted(headings, rows - _HEADING_ROWS)
        return np.asarray(headed)

    @cached_property
    def lies_between_summaries(self) -> Mask:
        """The loop comes after a line such as "Training loss", and is closed by one such as "Validation loss"."""
        main = self._loss
        rows = main.row
        vocabulary = self._survey.vocabulary
        losses = [loss for loss in self._survey.columns(Sense.LOSS) if loss.name != main.name and len(loss) > 1]
        closing = next((loss.row for loss in losses if vocabulary.is_evaluation(loss.name)), None)
        opening = next((loss.row for loss in losses if vocabulary.means(loss.name, Sense.TRAINING)), None)
        if closing is None or opening is None or not 0 <= len(opening) - len(closing) <= 1:
            return self._all(False)
        if np.isin(rows, closing).any() or (opening[: len(closing)] >= closing).any():
            return self._all(False)
        between = np.searchsorted(opening, rows[self._starts]) > np.searchsorted(closing, rows[self._starts])
        return np.asarray(between & (between.sum() >= len(closing)))

    @cached_property
    def evaluates_at_each_reading(self) -> Mask:
        """Nothing names an epoch, and an evaluation loss comes with every reading, as it does with every epoch."""
        survey, rows = self._survey, self._loss.row
        losses = survey.columns(Sense.LOSS) if not self._has_epochs and survey.log.printed else ()
        others = (loss for loss in losses if len(loss) == len(rows) and loss.name != self._loss.name)
        evaluations = (loss for loss in others if survey.vocabulary.is_evaluation(loss.name))
        # A batch's line may show the last evaluation again.
        return self._all(any(np.count_nonzero(np.diff(loss.value)) > MOSTLY * len(rows) for loss in evaluations))

    @cached_property
    def is_relabelled(self) -> Mask:
        """The log names another fold, model or stage."""
        rows = self._loss.row
        labels = self._survey.fit_labels()
        changed = self._all(False)
        for label in labels:
            changed |= np.abs(label.latest(rows[self._starts]) - label.latest(rows[self._starts - 1])) > 0
        return np.asarray(changed & (changed.sum() * behaviour.SHORTEST_STAGE <= len(rows)))

    @cached_property
    def follows_a_schedule(self) -> Mask:
        """The learning rate changes from one of the loop's own lines to the next."""
        rate = self._survey.longest_column(Sense.RATE)
        if rate is None:
            return self._all(False)
        changes = np.append(0, np.cumsum(np.abs(np.diff(rate.on(self._loss.row))) > 0))
        return np.asarray(changes[self._ends - 1] > changes[self._starts])

    @cached_property
    def follows_an_epochs_heading(self) -> Mask:
        epochs = self._survey.longest_column(Sense.EPOCH)
        return marks_before(epochs.row, self._loss.row)[self._starts] if epochs else self._all(False)

    @cached_property
    def follows_more_text(self) -> Mask:
        """Several more lines than usual come before the loop, as with a title or a model's set-up."""
        if (lines := self._survey.log.origin.line) is None:
            return self._all(False)
        gaps = np.diff(lines[self._loss.row])
        return np.asarray(gaps[self._starts - 1] >= np.median(gaps) + launches.LINES_OF_AN_OPENING)

    @cached_property
    def follows_set_up(self) -> Mask:
        return self._follows(EventKind.SETUP)

    @cached_property
    def follows_the_opening(self) -> Mask:
        return self._follows(EventKind.LAUNCH)

    @cached_property
    def follows_a_launch(self) -> Mask:
        return np.asarray(launches.follows_a_launch(self._survey, self._loss.row)[self._starts])

    @cached_property
    def follows_a_finish(self) -> Mask:
        return self._follows(EventKind.FINISH)

    @cached_property
    def follows_a_resume(self) -> Mask:
        return self._follows(EventKind.RESUME)

    @cached_property
    def follows_a_death(self) -> Mask:
        return self._follows(EventKind.RELAUNCH, *TROUBLE)

    @cached_property
    def ends_in_an_error(self) -> Mask:
        """An error comes right after the loop, and within its own cell if the log is a notebook."""
        error_comes_first = self._row_of_next(*TROUBLE) < self._row_of_next(EventKind.CELL)
        return np.asarray(error_comes_first & np.append(self.follows_a_death[1:], True))

    def _row_of_next(self, *kinds: EventKind) -> Ints:
        """Returns the row of the first such event after each loop, or `AFTER_EVERY_ROW`."""
        rows = np.append(self._survey.event_rows(*kinds), AFTER_EVERY_ROW)
        last_rows = self._loss.row[self._ends - 1]
        return np.asarray(rows[np.searchsorted(rows, last_rows, side="right").clip(max=len(rows) - 1)])

    def _follows(self, *kinds: EventKind) -> Mask:
        return np.asarray(marks_before(self._survey.event_rows(*kinds), self._loss.row)[self._starts])

    def _all(self, value: bool) -> Mask:
        return np.full(len(self._starts), value)
