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
    """Of equals, the first is chosen."""

    RETRY = "a new try from the start"
    RESUME = "a resume"
    EPOCH = "a new epoch"
    NEW_MODEL = "a new fold or model"
    EVALUATION = "an evaluation loop"
    QUOTATION = "a quotation of earlier readings"


OF_TRAINING = (Fall.RETRY, Fall.RESUME, Fall.EPOCH, Fall.NEW_MODEL)
_RETRY, _RESUME, _EPOCH, _NEW_MODEL, _EVALUATION, _QUOTATION = Fall
_RULES_OUT = -20.0


class _Sign(NamedTuple):
    reason: str
    holds: Callable[[Loops], Mask]
    weights: Mapping[Fall, float]


# A weight of 1 or 2 is a hint, 3 or 4 outweighs any hint, and 6 is the log's own word.
# fmt: off
_SIGNS = (
    _Sign("goes back to the very start", lambda loops: loops.from_scratch, {_RETRY: 1.5}),
    _Sign("goes back into the run", lambda loops: ~loops.from_scratch, {_RESUME: 1.5, _NEW_MODEL: -4}),
    _Sign("does not go back at all", lambda loops: ~loops.begins_with_a_fall,
          {_QUOTATION: _RULES_OUT, _NEW_MODEL: _RULES_OUT}),
    _Sign("it is the epochs that fall", lambda loops: loops.counts_epochs,
          {_EPOCH: _RULES_OUT, _EVALUATION: _RULES_OUT}),
    _Sign("the log's epoch rises", lambda loops: loops.epoch_rises, {_EPOCH: 6}),
    _Sign("it reaches a later epoch", lambda loops: loops.reaches_a_later_epoch, {_QUOTATION: _RULES_OUT}),
    _Sign("it does not keep to the epoch before it", lambda loops: loops.has_other_epochs, {_EVALUATION: -6}),
    _Sign("the log's epoch does not rise", lambda loops: loops.epoch_does_not_rise, {_EPOCH: -6}),
    _Sign("the loop before it ran to its end", lambda loops: loops.completes_a_cycle, {_EPOCH: 3}),
    _Sign("the loss is back near its first level", lambda loops: loops.starts_afresh & ~loops.epoch_rises,
          {_EPOCH: -3, _RETRY: 0.5, _NEW_MODEL: 0.5, _QUOTATION: -1}),
    _Sign("the log names another fold, model or stage", lambda loops: loops.is_relabelled, {_NEW_MODEL: 4}),
    _Sign("it is one of three or more fits, and a good one was followed by another",
          lambda loops: loops.is_one_of_many_fits, {_NEW_MODEL: 3}),
    _Sign("the job is set up again", lambda loops: loops.follows_set_up,
          {_NEW_MODEL: -3, _EVALUATION: -3, _QUOTATION: -6}),
    _Sign("a named fit is set up after a whole one",
          lambda loops: loops.follows_set_up & loops.is_relabelled & loops.follows_a_whole_fit, {_NEW_MODEL: 3}),
    _Sign("the log says that it resumes", lambda loops: loops.follows_a_resume,
          {_RESUME: 2, _NEW_MODEL: -6, _EVALUATION: -3, _QUOTATION: -6}),
    _Sign("an error or a relaunch comes before it", lambda loops: loops.follows_a_death,
          {_NEW_MODEL: -6, _QUOTATION: -6}),
    _Sign("its length is not that of the training loop", lambda loops: loops.has_another_length, {_EVALUATION: 1}),
    _Sign("and it stands under a heading about evaluation",
          lambda loops: loops.has_another_length & loops.is_headed_as_evaluation, {_EVALUATION: 3}),
    _Sign("loops like it come between those of training", lambda loops: loops.alternates, {_EVALUATION: 6}),
    _Sign("it is one more loop within an epoch", lambda loops: loops.interrupts_its_epoch, {_EVALUATION: 4}),
    _Sign("it lies between the summaries of training and of evaluation",
          lambda loops: loops.lies_between_summaries, {_EVALUATION: 10}),
    _Sign("training then goes on from where it was",
          lambda loops: loops.is_a_detour & loops.from_the_start & ~loops.is_one_reading, {_EVALUATION: 6}),
    _Sign("its loss falls, as in training", lambda loops: loops.learns & ~loops.interrupts_its_epoch,
          {_EVALUATION: -3}),
    _Sign("it is one line, from which nothing goes on", lambda loops: loops.is_a_lone_line, {_QUOTATION: 2.5}),
    _Sign("its values have been logged before", lambda loops: loops.repeats_earlier_readings, {_QUOTATION: 4}),
    _Sign("but a model that does not change gives those on every pass",
          lambda loops: loops.repeats_earlier_readings & loops.completes_a_cycle & ~loops.starts_afresh,
          {_QUOTATION: -2}),
    _Sign("an error cuts it off", lambda loops: loops.ends_in_an_error & ~loops.is_one_reading, {_QUOTATION: -6}),
    _Sign("it is not finite", lambda loops: loops.opens_broken, {_QUOTATION: _RULES_OUT}),
)
# fmt: on
_WEIGHTS: Floats = np.array([[sign.weights.get(fall, 0.0) for fall in Fall] for sign in _SIGNS])


class Falls:
    """The meaning, among those allowed, of the break before each loop but the first."""

    def __init__(self, loops: Loops, allowed: Sequence[Fall] = tuple(Fall)) -> None:
        self.loops, self._allowed = loops, allowed
        self._signs = np.array([sign.holds(loops) if len(loops) else [] for sign in _SIGNS], np.bool_).T
        is_allowed = np.array([fall in allowed for fall in Fall])
        self._chosen: Ints = np.where(is_allowed, self._signs @ _WEIGHTS, -np.inf).argmax(axis=1)

    def are(self, fall: Fall) -> Mask:
        # Where the counter did not fall, training merely goes on.
        is_a_break = self.loops.begins_with_a_fall | (fall is Fall.EVALUATION)
        return np.asarray((self._chosen == list(Fall).index(fall)) & is_a_break)

    def readings_in(self, fall: Fall) -> Mask:
        which = self.are(fall)
        first = fall is Fall.EVALUATION and bool(which.any()) and self.loops.first_is_like(which)
        return np.repeat(np.append(first, which), self.loops.sizes)

    def explain(self, survey: Survey, *falls: Fall) -> None:
        """The clues at the first of each kind."""
        for fall in falls:
            if len(places := np.flatnonzero(self.are(fall))):
                signs = [sign for sign, holds in zip(_SIGNS, self._signs[places[0]], strict=True) if holds]
                options = [
                    (
                        Option(
                            kind, tuple(Clue(one.weights[kind], one.reason) for one in signs if kind in one.weights)
                        ),
                        kind,
                    )
                    for kind in self._allowed
                ]
                others = f", and {len(places) - 1:,} more like it" if len(places) > 1 else ""
                likeliest = sorted(options, key=lambda pair: -pair[0].score)[:3]
                survey.choose(f"the counter's fall {self.loops.describe(places[0])}{others}", likeliest)
