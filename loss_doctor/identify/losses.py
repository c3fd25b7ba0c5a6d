"""Weighs the evidence that each series is a loss, and that it is the main one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.formats.vocabulary import COUNTERS, FULL_WEIGHT, MEASURES, Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.candidates import Candidate, candidates_in
from loss_doctor.identify.survey import Survey
from loss_doctor.model.log import BAR, Column, EventKind, Heading, is_made_up
from loss_doctor.model.run import Choice, Clue, Option

# Weights are in powers of ten: one point is worth ten times as many readings. A name such as "mse" is just enough.
ENOUGH = FULL_WEIGHT / 2
_AGAINST = -FULL_WEIGHT
_EVALUATION = -3.0  # leaves "val_loss" short of enough, unless it is all there is and acts as a loss
_ALL_ZERO_TERM = -2.0
_FALLS, _ALONE, _ONLY_LOSS, _ENDS_LOWER_OR_NAN = ENOUGH, 1.5, 0.5, 0.5
# Where a trainer prints its loss. Together these outweigh a term that is logged ten times as often.
_BESIDE_COUNTER, _BESIDE_RATE, _DIALECT = 0.3, 0.2, 0.6
_CHOSEN = 100.0
# A guess needs this lead over the next, or the user must choose.
_CLEAR_LEAD = 0.5
_LEAST_TO_GUESS = 3
_MOST_SHOWN = 8


class Weighed(NamedTuple):
    candidate: Candidate
    option: Option  # all the evidence, for ranking
    about_plausibility: int  # how many of its clues say whether this is a loss at all
    is_evaluation: bool

    @property
    def plausibility(self) -> float:
        return sum(clue.weight for clue in self.option.clues[: self.about_plausibility])


class Losses(NamedTuple):
    main: Candidate | None
    training: list[Weighed]  # the others, best first
    evaluation: list[Weighed]
    guessed: bool
    likeliest: list[str]  # names for `--loss`


def find_losses(survey: Survey, chosen: str | None) -> Losses:
    vocabulary = survey.vocabulary
    wanted = _columns_called(survey, chosen)
    named = [one for one in survey.log.columns if len(one) and (vocabulary.mentions_loss(one.name) or one in wanted)]
    weighed = _ranked(survey, candidates_in(survey, named), chosen, guessing=False)
    # A setting is no loss, however well named; an evaluation's loss is one all the same.
    training = [one for one in weighed if one.plausibility >= ENOUGH and not one.is_evaluation]
    evaluation = [one for one in weighed if one.is_evaluation and one.plausibility - _EVALUATION >= ENOUGH]
    contenders, guessed = training, False
    if not training or (chosen and training[0].option.score < _CHOSEN / 2):
        numbers = [one for one in survey.log.columns if len(one) >= _LEAST_TO_GUESS and not is_made_up(one.name)]
        numbers = [one for one in numbers if not vocabulary.means(one.name, *COUNTERS)]
        weighed = _ranked(survey, candidates_in(survey, numbers), None, guessing=True)
        contenders, guessed = ([] if chosen else _clear_guess(weighed)), True
    names = [
        one.candidate.name for one in (*weighed, *training) if not vocabulary.means(one.candidate.label, *COUNTERS)
    ]
    if not contenders:
        nothing = Option("none", (Clue(ENOUGH, "is what a loss's name and behaviour must weigh, with a clear lead"),))
        rivals = tuple(
            one.option._replace(clues=one.option.clues[: one.about_plausibility]) for one in weighed[:_MOST_SHOWN]
        )
        survey.choices.append(Choice("loss", nothing, rivals))
        return Losses(None, [], evaluation, False, list(dict.fromkeys(names)))
    main = contenders[0].candidate
    behind = [one for one in weighed if one is not contenders[0]]
    survey.choose("loss", [(contenders[0].option, main), *((_behind(one, contenders[0]), main) for one in behind)])
    evaluation = [one for one in evaluation if one.candidate.description != main.description]
    return Losses(main, contenders[1:], evaluation, guessed, list(dict.fromkeys(names)))


def _behind(one: Weighed, winner: Weighed) -> Option:
    """A long series that is no training loss can outscore the winner, and must not be shown ahead of it."""
    lead = one.option.score - winner.option.score
    return one.option._replace(clues=(*one.option.clues, Clue(-lead, "is ruled out"))) if lead > 0 else one.option


def _columns_called(survey: Survey, chosen: str | None) -> list[Column]:
    return [column for column in survey.log.columns if chosen and _likeness(column.name, chosen)]


def _likeness(name: str, chosen: str) -> float:
    """On a console line it is not sure where a name begins, so one may be the end of the other."""
    ours, theirs = name.casefold().split(), chosen.casefold().split()
    shared = min(len(ours), len(theirs))
    return 1.0 if ours == theirs else 0.9 * (shared > 0 and ours[-shared:] == theirs[-shared:])


def _ranked(survey: Survey, candidates: list[Candidate], chosen: str | None, guessing: bool) -> list[Weighed]:
    measured = [one for one in candidates if guessing and _is_measurement(survey, one)]
    weighed = []
    for candidate in candidates:
        likeness = _likeness(candidate.name, chosen) if chosen else 0
        is_evaluation = bool(candidate.evaluation) or survey.vocabulary.is_evaluation(candidate.label)
        clues = [*_by_name(survey, candidate, is_evaluation), *_by_behaviour(survey, candidate)]
        clues += _as_a_guess(survey, candidate, measured == [candidate]) if guessing else ()
        clues += [Clue(_CHOSEN * likeness, "is named by --loss")] if likeness else ()
        option = Option(candidate.description, (*clues, *_as_the_main_one(survey, candidate)))
        weighed.append(Weighed(candidate, option, len(clues), is_evaluation and likeness < 1))
    return sorted(weighed, key=lambda one: -one.option.score)


def _by_name(survey: Survey, candidate: Candidate, is_evaluation: bool) -> Iterator[Clue]:
    yield from survey.vocabulary.clues(candidate.label, Sense.LOSS)
    if is_evaluation:
        yield Clue(_EVALUATION, candidate.evaluation or "is named for an evaluation")
    if candidate.column.unit:
        yield Clue(_AGAINST, f"is measured in {candidate.column.unit}")


def _by_behaviour(survey: Survey, candidate: Candidate) -> Iterator[Clue]:
    values = candidate.column.value
    if behaviour.counts(values):
        yield Clue(_AGAINST, "is whole and rising, as a counter is")
    is_term = not is_whole_loss(survey, candidate.label) and not survey.vocabulary.is_evaluation(candidate.name)
    if survey.log.printed and is_term and not candidate.counters and (values == values[0]).all():
        yield Clue(_AGAINST, "never changes and has no step, as a setting")


def _is_measurement(survey: Survey, candidate: Candidate) -> bool:
    values = candidate.column.value
    is_counter = survey.vocabulary.means(candidate.label, Sense.TIME, *COUNTERS) or behaviour.counts(values)
    return not is_counter and behaviour.varies(values)


def _as_a_guess(survey: Survey, candidate: Candidate, alone: bool) -> Iterator[Clue]:
    """Behaviour is asked only when no name will do, because a broken loss does not look like one."""
    values = candidate.column.value
    others = (sense for sense in (*MEASURES, *COUNTERS) if sense is not Sense.LOSS)
    if survey.vocabulary.means(candidate.label, *others) and not survey.vocabulary.means(candidate.label, Sense.LOSS):
        yield Clue(_AGAINST, "is named as something else")
    if behaviour.falls_plainly(values):
        yield Clue(_FALLS, "falls as a loss does")
    elif not values[-1] >= values[0]:
        yield Clue(_ENDS_LOWER_OR_NAN, "ends lower than it began, or as NaN")
    if behaviour.is_schedule(values) and not survey.vocabulary.means(candidate.label, Sense.LOSS):
        yield Clue(-_ENDS_LOWER_OR_NAN, "moves as smoothly as a schedule")
    if survey.log.printed and not candidate.counters and not survey.is_near_the_end(int(candidate.column.row[-1])):
        yield Clue(_AGAINST, "has no step, and stops long before the log does")
    trains = len(survey.event_rows(EventKind.CHECKPOINT)) > 1 or any(len(one) > 1 for one in survey.columns(Sense.RATE))
    if trains and candidate.counters and survey.vocabulary.weight(candidate.label, Sense.LOSS) >= FULL_WEIGHT:
        yield Clue(_ONLY_LOSS, "is the only loss in a log that shows training")
    if alone and survey.log.format.partition("-")[0] in ("tensorboard", "csv", "json") and not candidate.evaluation:
        yield Clue(_ALONE, "was saved alone")


def _as_the_main_one(survey: Survey, candidate: Candidate) -> Iterator[Clue]:
    column = candidate.column
    # A bar shows each value about twice.
    readings = len(column) / (2 if candidate.counters == (BAR,) else 1)
    yield Clue(round(math.log10(readings), 1), f"has {counted(len(column), 'value')}")
    yield from survey.vocabulary.clues(candidate.label, Sense.MAIN_LOSS)
    if not is_whole_loss(survey, candidate.label) and not np.any(column.value):
        yield Clue(_ALL_ZERO_TERM, "is a term that is always 0")
    if candidate.counters:
        yield Clue(_BESIDE_COUNTER, "stands beside a counter")
    if candidate.beside_rate:
        yield Clue(_BESIDE_RATE, "stands beside the rate or the gradient norm")
    if candidate.dialect:
        yield Clue(_DIALECT, "is on a known trainer's own line")


def _clear_guess(weighed: list[Weighed]) -> list[Weighed]:
    plausible = [one for one in weighed if one.plausibility >= ENOUGH]
    plausible = [one for one in plausible if not one.is_evaluation] or plausible
    if len(plausible) > 1 and plausible[0].option.score - plausible[1].option.score < _CLEAR_LEAD:
        return []
    return plausible[:1]


def is_held_out(survey: Survey, losses: Losses) -> bool:
    """Whether the main loss is an evaluation's, by its name or by a heading right above each of its lines."""
    main, lines = losses.main, survey.log.origin.line
    if main is None or main.says_training:
        return False
    if main.evaluation or survey.vocabulary.is_evaluation(main.label):
        return True
    headings, rows = survey.heading_rows(Heading.EVALUATION), main.column.row
    if lines is None or losses.evaluation or len(headings) < len(rows) or not np.isin(rows - 1, headings).all():
        return False
    return bool((lines[rows] - lines[rows - 1] <= 1).all())


def is_whole_loss(survey: Survey, name: str) -> bool:
    """True of `train/total_loss`, false of `loss_bbox`."""
    return any(clue.weight >= 1 for clue in survey.vocabulary.clues(name, Sense.MAIN_LOSS))
