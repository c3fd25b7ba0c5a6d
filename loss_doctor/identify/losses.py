"""Weighs the evidence that each series is a loss, and that it is the main one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.formats.vocabulary import COUNTERS, FULL_WEIGHT, MEASURES, Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.candidates import UNDER_A_HEADING, Candidate, candidates_in, is_evaluation
from loss_doctor.identify.survey import MOSTLY, Survey
from loss_doctor.model.log import BAR, Column, EventKind, Heading, is_made_up
from loss_doctor.model.run import Choice, Clue, Option

# Weights are in powers of ten: one point is worth ten times as many readings. A name such as "mse" is just enough.
ENOUGH = FULL_WEIGHT / 2
_AGAINST = -FULL_WEIGHT
_EVALUATION = -3.0  # leaves "val_loss" short of enough, unless it is all there is and acts as a loss
_ALL_ZERO_TERM = -2.0  # a term that is switched off yields to one with a hundredth of its readings
# Clues for a guess. A plain fall is enough by itself, and the others only add up to enough.
_FALLS, _ALONE, _ONLY_LOSS, _ENDS_LOWER_OR_NAN = ENOUGH, 1.5, 0.5, 0.5
# Where a trainer prints its loss. Together these outweigh a term that is logged ten times as often.
_BESIDE_COUNTER, _BESIDE_LEARNING_RATE, _DIALECT = 0.3, 0.2, 0.6
_ON_A_TRAINING_LINE = 0.1  # as much as that word in its own name
_NAMED_IN_FULL = 0.02  # only breaks a tie with a line that shows the evaluation's last batch
_ONLY_BY_A_HEADING = -1.0  # the training bar is drawn again below an evaluation, so a name is the surer sign
_ON_A_SAVE = -1.0  # such lines quote the best evaluation
_FEW_RECAPS = 10  # of them; more may each give their epoch's own loss
_ROUNDED = 1e-3  # the share by which two prints of one value may differ
_MOVES = 0.05  # of its first value; a loss that moves less agrees with another by standing still
_CHOSEN = 100.0  # `--loss` outweighs all other evidence
_PARTLY_ALIKE = 0.9  # the share of that for a name that only ends alike, so that an exact match wins
# A guess needs this lead over the next, or the user must choose.
_CLEAR_LEAD = 0.5
_LEAST_TO_GUESS = 3  # values; fewer show no behaviour
_FEW_SETTINGS = 3  # values; a loss with one decimal soon has more
_DEEPEST_NAME = 3  # slashes; with more, it is a file's path
_MOST_SHOWN = 8  # rejected candidates that `export --explain` lists


class ScoredCandidate(NamedTuple):
    candidate: Candidate
    option: Option  # all the evidence, for ranking
    plausibility_clues: tuple[Clue, ...]  # the part of it that says whether this is a loss at all
    is_evaluation: bool

    @property
    def plausibility(self) -> float:
        return sum(clue.weight for clue in self.plausibility_clues)


class Losses(NamedTuple):
    main: Candidate | None
    training: list[ScoredCandidate]  # the other training losses, best first
    evaluation: list[ScoredCandidate]
    guessed: bool
    likeliest: list[str]  # names for `--loss`


def find_losses(survey: Survey, chosen: str | None) -> Losses:
    """Picks the main loss by name, or else guesses it by behaviour. `chosen` is the name given with `--loss`."""
    vocabulary = survey.vocabulary
    ranked = _ranked(survey, candidates_in(survey, _named_as_losses(survey, chosen)), chosen, guessing=False)
    # A setting is no loss, however well named; an evaluation's loss is one all the same.
    training = [scored for scored in ranked if scored.plausibility >= ENOUGH and not scored.is_evaluation]
    evaluation = [scored for scored in ranked if scored.is_evaluation and scored.plausibility - _EVALUATION >= ENOUGH]
    contenders = training
    guessed = not training or bool(chosen and training[0].option.score < _CHOSEN / 2)
    if guessed:
        ranked = _ranked(survey, candidates_in(survey, _worth_guessing(survey)), None, guessing=True)
        contenders = [] if chosen else _clear_guess(ranked)
    candidates = (scored.candidate for scored in (*ranked, *training))
    names = (candidate.name for candidate in candidates if not vocabulary.means(candidate.label, *COUNTERS))
    likeliest = [name for name in dict.fromkeys(names) if not (survey.log.printed and name.count("/") > _DEEPEST_NAME)]
    if not contenders:
        nothing = Option("none", (Clue(ENOUGH, "is what a loss's name and behaviour must weigh, with a clear lead"),))
        rivals = tuple(scored.option._replace(clues=scored.plausibility_clues) for scored in ranked[:_MOST_SHOWN])
        survey.choices.append(Choice("loss", nothing, rivals))
        return Losses(None, [], evaluation, False, likeliest)
    winner, *others = contenders
    main = winner.candidate
    runners_up = [_as_runner_up(scored, winner) for scored in ranked if scored is not winner]
    survey.choose("loss", [(option, main) for option in (winner.option, *runners_up)])
    evaluation = [scored for scored in evaluation if scored.candidate.description != main.description]
    return Losses(main, others, evaluation, guessed, likeliest)


def _as_runner_up(loser: ScoredCandidate, winner: ScoredCandidate) -> Option:
    """Caps a loser's score at the winner's. A long series that is no training loss must not be shown ahead of it."""
    option = loser.option
    lead = option.score - winner.option.score
    return option._replace(clues=(*option.clues, Clue(-lead, "is ruled out"))) if lead > 0 else option


def _named_as_losses(survey: Survey, chosen: str | None) -> list[Column]:
    return [
        column
        for column in survey.log.columns
        if len(column) and (survey.vocabulary.mentions_loss(column.name) or (chosen and _likeness(column.name, chosen)))
    ]


def _worth_guessing(survey: Survey) -> list[Column]:
    columns = (
        column for column in survey.log.columns if len(column) >= _LEAST_TO_GUESS and not is_made_up(column.name)
    )
    return [column for column in columns if not survey.vocabulary.means(column.name, *COUNTERS)]


def _likeness(name: str, chosen: str) -> float:
    """Returns how well two names match, from 0 to 1. One may end the other: a console hides where a name begins."""
    ours, theirs = name.casefold().split(), chosen.casefold().split()
    if ours == theirs:
        return 1.0
    shared = min(len(ours), len(theirs))
    return _PARTLY_ALIKE if shared > 0 and ours[-shared:] == theirs[-shared:] else 0.0


def _ranked(survey: Survey, candidates: list[Candidate], chosen: str | None, guessing: bool) -> list[ScoredCandidate]:
    """Returns the candidates with their evidence, best first."""
    measurements = [candidate for candidate in candidates if guessing and _is_measurement(survey, candidate)]
    scored = []
    for candidate in candidates:
        likeness = _likeness(candidate.name, chosen) if chosen else 0
        clues = [*_name_clues(survey, candidate), *_behaviour_clues(survey, candidate)]
        if guessing:
            clues += _guess_clues(survey, candidate, alone=measurements == [candidate])
        if likeness:
            clues.append(Clue(_CHOSEN * likeness, "is named by --loss"))
        option = Option(candidate.description, (*clues, *_main_loss_clues(survey, candidate)))
        scored.append(
            ScoredCandidate(candidate, option, tuple(clues), is_evaluation(survey, candidate) and likeness < 1)
        )
    return sorted(scored, key=lambda entry: -entry.option.score)


def _name_clues(survey: Survey, candidate: Candidate) -> Iterator[Clue]:
    yield from survey.vocabulary.clues(candidate.label, Sense.LOSS)
    if is_evaluation(survey, candidate):
        yield Clue(_EVALUATION, candidate.evaluation_reason or "is named for an evaluation")
    if candidate.column.unit:
        yield Clue(_AGAINST, f"is measured in {candidate.column.unit}")


def _behaviour_clues(survey: Survey, candidate: Candidate) -> Iterator[Clue]:
    values = candidate.column.value
    if behaviour.acts_as_counter(values):
        yield Clue(_AGAINST, "is whole and rising, as a counter is")
    is_a_result = survey.vocabulary.is_evaluation(candidate.name) and not _is_only_under_a_heading(survey, candidate)
    is_a_stand_in = survey.vocabulary.weight(candidate.label, Sense.LOSS) < FULL_WEIGHT
    is_round_stand_in = is_a_stand_in and behaviour.is_whole(values)  # as t-SNE's `perplexity` is
    is_term = (is_round_stand_in or not is_whole_loss(survey, candidate.label)) and not is_a_result
    if survey.log.printed and is_term and not candidate.counters and _may_be_set_by_hand(survey, candidate):
        yield Clue(_AGAINST, "hardly changes and has no step, as a setting")


def _is_only_under_a_heading(survey: Survey, candidate: Candidate) -> bool:
    return candidate.evaluation_reason == UNDER_A_HEADING and not survey.vocabulary.is_evaluation(candidate.label)


def _may_be_set_by_hand(survey: Survey, candidate: Candidate) -> bool:
    """Whether a term has one value. Where only a heading speaks for it, each launch may set another round one."""
    values = candidate.column.value
    if _is_only_under_a_heading(survey, candidate) and (values == values.round(1)).all():
        return len(np.unique(values)) <= _FEW_SETTINGS
    return bool((values == values[0]).all())


def _is_measurement(survey: Survey, candidate: Candidate) -> bool:
    values = candidate.column.value
    is_counter = survey.vocabulary.means(candidate.label, Sense.TIME, *COUNTERS) or behaviour.acts_as_counter(values)
    return not is_counter and behaviour.varies(values)


def _guess_clues(survey: Survey, candidate: Candidate, alone: bool) -> Iterator[Clue]:
    """Yields clues from the curve's shape, used only when no name will do, as a broken loss does not look like one."""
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
    if survey.log.printed and not candidate.counters and _opens_an_array(survey, candidate.column):
        yield Clue(_AGAINST, "is a column of one printed array")
    logs_learning_rate = any(len(column) > 1 for column in survey.columns(Sense.RATE))
    trains = logs_learning_rate or len(survey.event_rows(EventKind.CHECKPOINT)) > 1
    if trains and candidate.counters and survey.vocabulary.weight(candidate.label, Sense.LOSS) >= FULL_WEIGHT:
        yield Clue(_ONLY_LOSS, "is the only loss in a log that shows training")
    is_saved = survey.log.format.partition("-")[0] in ("tensorboard", "csv", "json")
    if alone and is_saved and not candidate.evaluation_reason:
        yield Clue(_ALONE, "was saved alone")


def _opens_an_array(survey: Survey, column: Column) -> bool:
    """Whether a column's first line opens a bracket and leaves it open, as NumPy does where it wraps an array."""
    quotes = survey.log.origin.quote([int(column.row[0])]).values()
    return any(quote.text.count("[") > quote.text.count("]") and "\x1b" not in quote.text for quote in quotes)


def _main_loss_clues(survey: Survey, candidate: Candidate) -> Iterator[Clue]:
    column = candidate.column
    # A bar shows each value about twice.
    readings = len(column) / (2 if candidate.counters == (BAR,) else 1)
    yield Clue(round(math.log10(readings), 1), f"has {counted(len(column), 'value')}")
    yield from survey.vocabulary.clues(candidate.label, Sense.MAIN_LOSS)
    if not is_whole_loss(survey, candidate.label) and not np.any(column.value):
        yield Clue(_ALL_ZERO_TERM, "is a term that is always 0")
    if candidate.says_training and not survey.vocabulary.means(candidate.label, Sense.TRAINING):
        yield Clue(_ON_A_TRAINING_LINE, "is on a line that says training")
    if survey.vocabulary.is_evaluation(candidate.label):
        yield Clue(_NAMED_IN_FULL, "is named in full, as an evaluation's summary is")
    if _is_only_under_a_heading(survey, candidate):
        yield Clue(_ONLY_BY_A_HEADING, "is taken for an evaluation's only by a heading")
    saves = survey.event_rows(EventKind.CHECKPOINT)
    is_on_saves = len(column) <= len(saves) and np.isin(column.row + 1, saves).all()
    may_be_recaps = len(column) < _FEW_RECAPS and np.isfinite(column.value).all()
    if is_on_saves and (may_be_recaps or _quotes(column, survey.columns(Sense.LOSS))):
        yield Clue(_ON_A_SAVE, "is only quoted by lines that save the best checkpoint")
    if candidate.counters:
        yield Clue(_BESIDE_COUNTER, "stands beside a counter")
    if candidate.beside_learning_rate:
        yield Clue(_BESIDE_LEARNING_RATE, "stands beside the rate or the gradient norm")
    if candidate.dialect:
        yield Clue(_DIALECT, "is on a known trainer's own line")


def _quotes(column: Column, losses: Iterable[Column]) -> bool:
    """Whether the values are those of another loss beside or just above them, of which only the best may be quoted."""
    others = (loss for loss in losses if loss.name != column.name and len(loss) >= len(column))
    return any(np.isclose(loss.latest(column.row), column.value, rtol=_ROUNDED).mean() > MOSTLY for loss in others)


def _clear_guess(ranked: list[ScoredCandidate]) -> list[ScoredCandidate]:
    """Returns a list of the one plausible candidate with a clear lead, or an empty list."""
    plausible = [scored for scored in ranked if scored.plausibility >= ENOUGH]
    plausible = [scored for scored in plausible if not scored.is_evaluation] or plausible
    if len(plausible) > 1 and plausible[0].option.score - plausible[1].option.score < _CLEAR_LEAD:
        return []
    return plausible[:1]


def is_held_out(survey: Survey, losses: Losses) -> bool:
    """Whether the main loss is an evaluation's, by its name, its values or a heading right above each of its lines."""
    main = losses.main
    if main is None or main.says_training:
        return False
    if is_evaluation(survey, main) or _is_from_keras_validation(survey, main.column):
        return True
    evaluations = (scored.candidate.column for scored in losses.evaluation)
    if survey.log.printed and _is_a_copy(main, evaluations):
        return True
    headings = survey.heading_rows(Heading.EVALUATION)
    rows = main.column.row
    lines = survey.log.origin.line
    if lines is None or losses.evaluation or len(headings) < len(rows) or not np.isin(rows - 1, headings).all():
        return False
    return bool((lines[rows] - lines[rows - 1] <= 1).all())


def _is_a_copy(main: Candidate, evaluations: Iterable[Column]) -> bool:
    """Whether a loss with no step of its own only repeats an evaluation's."""
    if main.counters:
        return False
    values = main.column.value
    moves = np.fmax.reduce(values) - np.fmin.reduce(values) > _MOVES * abs(values[0])
    return bool(moves) and _quotes(main.column, evaluations)


def _is_from_keras_validation(survey: Survey, loss: Column) -> bool:
    """Keras's events of validation call their loss `epoch_loss`, as those of training do, and repeat it by step."""
    return any(np.array_equal(loss.value, copy.value) for copy in survey.columns_named("evaluation_loss_vs_iterations"))


def is_whole_loss(survey: Survey, name: str) -> bool:
    """True of `train/total_loss`, false of `loss_bbox`."""
    return any(clue.weight >= 1 for clue in survey.vocabulary.clues(name, Sense.MAIN_LOSS))
