"""What each fall of the counter means. Every clue adds to some meanings and takes from others, and the best wins."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from loss_doctor.identify.loops import Loops
from loss_doctor.identify.survey import Survey
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.run import Clue, Option


class Fall(StrEnum):
    """What a fall of the counter can mean. Of meanings with equal evidence, the first is chosen."""

    RETRY = "a new try from the start"
    RESUME = "a resume"
    EPOCH = "a new epoch"
    NEW_MODEL = "a new fold or model"
    EVALUATION = "an evaluation loop"
    QUOTATION = "a quotation of earlier readings"


TRAINING_FALLS = (Fall.RETRY, Fall.RESUME, Fall.EPOCH, Fall.NEW_MODEL)
_RETRY, _RESUME, _EPOCH, _NEW_MODEL, _EVALUATION, _QUOTATION = Fall
_RULES_OUT = -20.0
_LIKE_NEW_FITS = Clue(-3, "many falls just like it begin a new fit")
_LEAST_FITS = 3  # fewer may be tries that were given up after one epoch
_OFTEN = 0.4  # of the loops; fits of three epochs or more begin less often
_MEANINGS_EXPLAINED = 3  # the likeliest, for `export --explain`


class _Indicator(NamedTuple):
    reason: str
    holds: Callable[[Loops], Mask]
    weights: Mapping[Fall, float]


# A weight of 1 or 2 is a hint, 3 or 4 outweighs any hint, and 6 is the log's own word.
# fmt: off
_INDICATORS = (
    _Indicator("goes back to the very start", lambda loops: loops.from_scratch, {_RETRY: 1.5}),
    _Indicator("goes back into the run", lambda loops: ~loops.from_scratch, {_RESUME: 1.5, _NEW_MODEL: -4}),
    # A loop also begins where the stated length changes, or where training goes on after an evaluation.
    _Indicator("does not go back at all", lambda loops: ~loops.begins_with_a_fall,
               {_QUOTATION: _RULES_OUT, _NEW_MODEL: _RULES_OUT}),
    _Indicator("it is the epochs that fall", lambda loops: loops.counts_epochs,
               {_EPOCH: _RULES_OUT, _EVALUATION: _RULES_OUT}),
    _Indicator("the log's epoch rises", lambda loops: loops.epoch_rises, {_EPOCH: 6}),
    _Indicator("it reaches a later epoch", lambda loops: loops.reaches_a_later_epoch, {_QUOTATION: _RULES_OUT}),
    _Indicator("it does not keep to the epoch before it", lambda loops: loops.has_other_epochs, {_EVALUATION: -6}),
    _Indicator("the log's epoch does not rise", lambda loops: loops.epoch_does_not_rise, {_EPOCH: -6}),
    _Indicator("the loop before it ran to its end", lambda loops: loops.completes_a_cycle, {_EPOCH: 3}),
    _Indicator("the loss leaps, and each reading has an evaluation, as an epoch has",
               lambda loops: loops.leaps & loops.around.evaluates_at_each_reading, {_EPOCH: -2}),
    _Indicator("the loss is back near its first level", lambda loops: loops.starts_afresh & ~loops.epoch_rises,
               {_EPOCH: -3, _RETRY: 0.5, _NEW_MODEL: 0.5, _QUOTATION: -1}),
    _Indicator("the log names another fold, model or stage", lambda loops: loops.around.is_relabelled, {_NEW_MODEL: 4}),
    _Indicator("it is one of three or more fits, and a good one was followed by another",
               lambda loops: loops.is_one_of_many_fits, {_NEW_MODEL: 3}),
    _Indicator("the job is set up again", lambda loops: loops.around.follows_set_up,
               {_NEW_MODEL: -3, _EVALUATION: -3, _QUOTATION: -6}),
    _Indicator("it is not set up for each loop, and an error or a rise of the loss comes with that",
               lambda loops: loops.is_set_up_anew & ~loops.epoch_rises, {_EPOCH: -3}),
    _Indicator("the log's opening lines come again", lambda loops: loops.around.follows_the_opening,
               {_EVALUATION: -6, _QUOTATION: -6}),
    _Indicator("it is the first of another process, which does not say that it resumes",
               lambda loops: loops.is_of_a_new_process & ~loops.around.follows_a_resume & ~loops.epoch_rises,
               {_EPOCH: -4, _QUOTATION: -4}),
    _Indicator("a named fit is set up after a whole one",
               lambda loops: loops.around.follows_set_up & loops.around.is_relabelled & loops.follows_a_whole_fit,
               {_NEW_MODEL: 3}),
    _Indicator("the log says that it resumes", lambda loops: loops.around.follows_a_resume,
               {_RESUME: 2, _NEW_MODEL: -6, _EVALUATION: -3, _QUOTATION: -6}),
    _Indicator("an error or a relaunch comes before it", lambda loops: loops.around.follows_a_death,
               {_NEW_MODEL: -6, _QUOTATION: -6}),
    _Indicator("its length is not that of the training loop",
               lambda loops: loops.has_another_length, {_EVALUATION: 1}),
    _Indicator("and it stands under a heading about evaluation",
               lambda loops: loops.has_another_length & loops.around.is_headed_as_evaluation, {_EVALUATION: 3}),
    _Indicator("loops like it come between those of training", lambda loops: loops.alternates, {_EVALUATION: 6}),
    _Indicator("it is one more loop within an epoch", lambda loops: loops.interrupts_its_epoch, {_EVALUATION: 4}),
    _Indicator("it lies between the summaries of training and of evaluation",
               lambda loops: loops.around.lies_between_summaries, {_EVALUATION: 10}),
    _Indicator("training then goes on from where it was",
               lambda loops: loops.is_a_detour & loops.from_the_first_step & ~loops.is_one_reading, {_EVALUATION: 6}),
    _Indicator("its loss falls, as in training", lambda loops: loops.learns & ~loops.interrupts_its_epoch,
               {_EVALUATION: -3}),
    _Indicator("the learning rate changes in it", lambda loops: loops.around.follows_a_schedule,
               {_EVALUATION: _RULES_OUT}),
    _Indicator("it is one line, from which nothing goes on", lambda loops: loops.is_a_lone_line, {_QUOTATION: 2.5}),
    _Indicator("its values have been logged before", lambda loops: loops.repeats_earlier_readings, {_QUOTATION: 4}),
    _Indicator("but a model that does not change gives those on every pass",
               lambda loops: loops.repeats_earlier_readings & loops.completes_a_cycle & ~loops.starts_afresh,
               {_QUOTATION: -2}),
    _Indicator("it takes time, as a repeat of a seeded run does", lambda loops: loops.takes_time, {_QUOTATION: -6}),
    _Indicator("an error cuts it off",
               lambda loops: loops.around.ends_in_an_error & ~loops.is_one_reading, {_QUOTATION: -6}),
    _Indicator("it is not finite", lambda loops: loops.opens_broken, {_QUOTATION: _RULES_OUT}),
)
# fmt: on
_WEIGHTS: Floats = np.array([[indicator.weights.get(fall, 0.0) for fall in Fall] for indicator in _INDICATORS])


class Falls:
    """The meaning, among those allowed, of the break before each loop but the first."""

    def __init__(self, loops: Loops, allowed: Sequence[Fall] = tuple(Fall)) -> None:
        self.loops = loops
        self._allowed = allowed
        # A row for each break, and a column for each indicator.
        self._holds = np.array([indicator.holds(loops) if len(loops) else [] for indicator in _INDICATORS], np.bool_).T
        is_allowed = np.array([fall in allowed for fall in Fall])
        scores = np.where(is_allowed, self._holds @ _WEIGHTS, -np.inf)
        self._chosen: Ints = scores.argmax(axis=1)
        self._is_like_new_fits = self._like_new_fits()
        scores[self._is_like_new_fits, list(Fall).index(Fall.EPOCH)] += _LIKE_NEW_FITS.weight
        self._chosen = scores.argmax(axis=1)

    def _like_new_fits(self) -> Mask:
        """Marks the whole loops that pass for epochs, if so many just like them begin a fit that these must too.

        A fit that begins near the level at which the last one ended shows nothing by itself.
        """
        if not len(self.loops):
            return self.loops.begins_with_a_fall
        alike = self.loops.may_be_an_unnamed_epoch
        fits = np.count_nonzero(alike & (self.meaning(Fall.NEW_MODEL) | self.meaning(Fall.RETRY)))
        are_many = fits >= max(_LEAST_FITS, _OFTEN * np.count_nonzero(alike))
        return np.asarray(alike & (are_many and self.loops.around.follows_more_text))

    def meaning(self, fall: Fall) -> Mask:
        """Marks the breaks that have this meaning."""
        # Where the counter did not fall, training merely goes on.
        can_mean_it = self.loops.begins_with_a_fall | (fall is Fall.EVALUATION)
        return np.asarray((self._chosen == list(Fall).index(fall)) & can_mean_it)

    def readings_in(self, fall: Fall) -> Mask:
        """Marks the readings of the loops that have this meaning."""
        later_loops = self.meaning(fall)
        first_loop = fall is Fall.EVALUATION and bool(later_loops.any()) and self.loops.first_is_like(later_loops)
        return np.repeat(np.append(first_loop, later_loops), self.loops.sizes)

    def explain(self, survey: Survey, *falls: Fall) -> None:
        """Records the clues at the first break with each of these meanings, for `export --explain`."""
        for fall in falls:
            breaks = np.flatnonzero(self.meaning(fall))
            if not len(breaks):
                continue
            options = [(Option(kind, self._clues(breaks[0], kind)), kind) for kind in self._allowed]
            likeliest = sorted(options, key=lambda pair: -pair[0].score)[:_MEANINGS_EXPLAINED]
            others = f", and {len(breaks) - 1:,} more like it" if len(breaks) > 1 else ""
            survey.choose(f"the counter's fall {self.loops.describe(breaks[0])}{others}", likeliest)

    def _clues(self, break_index: int, fall: Fall) -> tuple[Clue, ...]:
        clues = tuple(
            Clue(indicator.weights[fall], indicator.reason)
            for indicator, holds in zip(_INDICATORS, self._holds[break_index], strict=True)
            if holds and fall in indicator.weights
        )
        return (*clues, _LIKE_NEW_FITS) if fall is Fall.EPOCH and self._is_like_new_fits[break_index] else clues
