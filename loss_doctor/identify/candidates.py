"""Cuts a column into the series that it holds. "step 5 loss 2.3" and "epoch 1 val: loss 2.1" share only a word."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.survey import MOSTLY, Survey
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.model.log import BAR, BARE_BAR, Column, Heading, Template, marks_before

UNDER_A_HEADING = "comes under a heading about evaluation"


@dataclass(frozen=True)
class Candidate:
    """The values of one column on one kind of line."""

    column: Column
    label: str  # its name on the line, where the column's also says "val"
    counters: tuple[str, ...] = ()  # the names of the counters on its lines
    evaluation_reason: str = ""  # why it seems to be from an evaluation, if its own name does not say so
    says_training: bool = False
    beside_learning_rate: bool = False  # or beside the gradient norm
    beside_gradients: bool = False  # which no evaluation has
    dialect: bool = False  # it is on a known trainer's own line
    borrows_its_split: bool = False  # its word for evaluation is part of another number's name

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def description(self) -> str:
        return f"{self.name} beside {' and '.join(self.counters)}" if self.counters else self.name


def candidates_in(survey: Survey, columns: list[Column]) -> list[Candidate]:
    found = [candidate for column in columns for candidate in _by_kind_of_line(survey, column)]
    # In "val acc 0.3 loss 0.6" the word is the accuracy's. It speaks for the loss only where training has another.
    losses = (part for part in found if len(part.column) > 1 and survey.vocabulary.means(part.label, Sense.LOSS))
    if all(is_evaluation(survey, loss) for loss in losses):
        found = [_by_its_own_name(part) if part.borrows_its_split and part.counters else part for part in found]
    return list(_with_headings(survey, found))


def by_split(survey: Survey, metric: Column) -> list[Column]:
    """Cuts a metric into its values on training lines and those after a word such as "val", which joins their name."""
    parts = list(_by_kind_of_line(survey, metric, by_counters=False))
    if all(part.evaluation_reason and part.borrows_its_split for part in parts):
        return [metric]
    return [column for part in parts for column in _apart_from_training(survey, part.column)]


def _apart_from_training(survey: Survey, metric: Column) -> list[Column]:
    """Parts a metric that training prints beside its loss and step from the few values of that name on other lines."""
    log, vocabulary = survey.log, survey.vocabulary
    if log.template_of is None or not log.printed or vocabulary.is_evaluation(metric.name):
        return [metric]

    def is_of_a_step(template: Template) -> bool:
        return bool(_counters_on(survey, template)) and any(map(vocabulary.mentions_loss, template.names))

    kinds_of_line = log.template_of[metric.row]
    of_steps = [kind for kind in np.unique(kinds_of_line).tolist() if is_of_a_step(log.templates[kind])]
    is_beside = np.isin(kinds_of_line, of_steps)
    return [metric.select(is_beside), metric.select(~is_beside)] if MOSTLY < is_beside.mean() < 1 else [metric]


def _by_its_own_name(candidate: Candidate) -> Candidate:
    return replace(candidate, column=replace(candidate.column, name=candidate.label), evaluation_reason="")


def _by_kind_of_line(survey: Survey, column: Column, by_counters: bool = True) -> Iterator[Candidate]:
    log, vocabulary = survey.log, survey.vocabulary
    named_training = vocabulary.means(column.name, Sense.TRAINING)
    if log.template_of is None:
        yield Candidate(column, column.name, says_training=named_training)
        return
    template_of = log.template_of[column.row]
    sizes = np.bincount(template_of)
    # The templates' indices, keyed by their counters, their word for evaluation, and the width of a headless table.
    kinds: dict[tuple[tuple[str, ...], str, int], list[int]] = {}
    for index in np.flatnonzero(sizes).tolist():
        template = log.templates[index]
        split = template.split_of(column.name)
        if not vocabulary.is_evaluation(split) or named_training or vocabulary.is_evaluation(column.name):
            split = ""  # it adds nothing to the column's own name
        width = len(template.names) if column.name.startswith("column ") else 0
        counters = _counters_on(survey, template) if by_counters else ()
        kinds.setdefault((counters, split, width), []).append(index)
    for (counters, split, _), indices in kinds.items():
        part = column if len(kinds) == 1 else column.select(np.isin(template_of, indices))
        usual = log.templates[max(indices, key=lambda index: sizes[index])]
        yield Candidate(
            replace(part, name=f"{split} {column.name}".lstrip()),
            column.name,
            counters,
            evaluation_reason=f'stands after "{split}"' if split else "",
            says_training=named_training or vocabulary.means(usual.split_of(column.name), Sense.TRAINING),
            beside_learning_rate=any(vocabulary.means(name, Sense.RATE, Sense.GRAD_NORM) for name in usual.names),
            beside_gradients=any(vocabulary.means(name, Sense.GRAD_NORM) for name in usual.names),
            dialect=usual.dialect,
            borrows_its_split=any(split in name.split() for name in usual.names if name != column.name),
        )


def says_training(survey: Survey, column: Column) -> Mask:
    """Marks the values that their own name or line gives to training."""
    log, vocabulary = survey.log, survey.vocabulary
    if log.template_of is None or vocabulary.means(column.name, Sense.TRAINING):
        return np.full(len(column), vocabulary.means(column.name, Sense.TRAINING))
    kinds_of_line = log.template_of[column.row]
    splits = {kind: log.templates[kind].split_of(column.name) for kind in np.unique(kinds_of_line).tolist()}
    return np.isin(kinds_of_line, [kind for kind, split in splits.items() if vocabulary.means(split, Sense.TRAINING)])


def _counters_on(survey: Survey, template: Template) -> tuple[str, ...]:
    if BAR in template.names:
        return (BAR,)
    names = (name for name in template.names if name != BARE_BAR)
    return tuple(sorted(name for name in names if survey.vocabulary.means(name, Sense.STEP, Sense.EPOCH)))


def _with_headings(survey: Survey, found: list[Candidate]) -> Iterator[Candidate]:
    """Yields the candidates, with those that come under a heading about evaluation marked and named as such."""
    headings = survey.heading_rows(Heading.EVALUATION)
    losses = [candidate for candidate in found if survey.vocabulary.means(candidate.label, Sense.LOSS)]
    for candidate in found:
        if not _follows_headings(survey, candidate, headings, losses):
            yield candidate
            continue
        is_named = survey.vocabulary.is_evaluation(candidate.name)
        column = candidate.column if is_named else replace(candidate.column, name=f"eval {candidate.name}")
        yield replace(candidate, column=column, evaluation_reason=UNDER_A_HEADING)


def _follows_headings(survey: Survey, candidate: Candidate, headings: Ints, losses: list[Candidate]) -> bool:
    """Whether a heading such as "Validating" comes between the training losses and this candidate, each time."""
    is_training = candidate.says_training or candidate.dialect or candidate.beside_gradients
    if candidate.evaluation_reason or is_training or not len(headings):
        return False
    if not np.isfinite(candidate.column.value).any():  # "Loss is NaN" is a complaint, and no result
        return False
    rows = candidate.column.row
    # A term on the candidate's own lines is an evaluation's if the candidate is, so it says nothing.
    others = [loss.column.row for loss in losses if loss.column.row[0] != rows[0] and not is_evaluation(survey, loss)]
    if not others:
        return False
    other_rows = np.sort(np.concatenate(others))
    before = np.searchsorted(other_rows, rows)
    # Where each stretch of the candidate begins, once training has.
    firsts = np.flatnonzero(np.diff(before, prepend=0) > 0)
    bounds = np.column_stack((other_rows[before[firsts] - 1], rows[firsts])).ravel()
    headed = marks_before(headings, bounds)[1::2] & ~marks_before(survey.heading_rows(Heading.TRAINING), bounds)[1::2]
    # Training itself follows such a line where the evaluation printed no loss, but it also comes first.
    comes_first = before[0] == 0 and len(rows) > len(other_rows)
    return bool(len(firsts) and headed.mean() > MOSTLY and not comes_first)


def is_evaluation(survey: Survey, candidate: Candidate) -> bool:
    return bool(candidate.evaluation_reason) or survey.vocabulary.is_evaluation(candidate.label)
