"""Cuts a column into the series that it holds. "step 5 loss 2.3" and "epoch 1 val: loss 2.1" share only a word."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.survey import MOSTLY, Survey, marks_before
from loss_doctor.model.log import BAR, BARE_BAR, Column, Heading, Template


@dataclass(frozen=True)
class Candidate:
    """The values of one column on one kind of line."""

    column: Column
    label: str  # its name on the line, where the column's also says "val"
    counters: tuple[str, ...] = ()  # on its lines
    evaluation: str = ""  # why it seems to be from an evaluation, if its own name does not say so
    says_training: bool = False
    beside_rate: bool = False
    dialect: bool = False
    follows_a_neighbour: bool = False  # its word for evaluation is part of another number's name

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def description(self) -> str:
        return f"{self.name} beside {' and '.join(self.counters)}" if self.counters else self.name


def candidates_in(survey: Survey, columns: list[Column]) -> list[Candidate]:
    found = [candidate for column in columns for candidate in _by_kind_of_line(survey, column)]
    # In "val acc 0.3 loss 0.6" the word is the accuracy's. It speaks for the loss only where training has another.
    losses = (one for one in found if len(one.column) > 1 and survey.vocabulary.means(one.label, Sense.LOSS))
    if all(_is_evaluation(survey, one) for one in losses):
        found = [_by_its_own_name(one) if one.follows_a_neighbour and one.counters else one for one in found]
    return list(_with_headings(survey, found))


def by_split(survey: Survey, metric: Column) -> list[Column]:
    """Its values on training lines, and those that stand after a word such as "val", which joins their name."""
    parts = list(_by_kind_of_line(survey, metric, by_counters=False))
    if all(part.evaluation and part.follows_a_neighbour for part in parts):
        return [metric]
    return [part.column for part in parts]


def _by_its_own_name(candidate: Candidate) -> Candidate:
    return replace(candidate, column=replace(candidate.column, name=candidate.label), evaluation="")


def _by_kind_of_line(survey: Survey, column: Column, by_counters: bool = True) -> Iterator[Candidate]:
    log, vocabulary = survey.log, survey.vocabulary
    named_training = vocabulary.means(column.name, Sense.TRAINING)
    if log.template_of is None:
        yield Candidate(column, column.name, says_training=named_training)
        return
    template_of = log.template_of[column.row]
    sizes = np.bincount(template_of)
    kinds: dict[tuple[tuple[str, ...], str, int], list[int]] = {}
    for number in np.flatnonzero(sizes).tolist():
        template = log.templates[number]
        split = template.split_of(column.name)
        is_news = vocabulary.is_evaluation(split) and not named_training and not vocabulary.is_evaluation(column.name)
        width = len(template.names) if column.name.startswith("column ") else 0
        counters = _counters_on(survey, template) if by_counters else ()
        kinds.setdefault((counters, split if is_news else "", width), []).append(number)
    for (counters, split, _), numbers in kinds.items():
        part = column if len(kinds) == 1 else column.select(np.isin(template_of, numbers))
        usual = log.templates[max(numbers, key=lambda number: sizes[number])]
        yield Candidate(
            replace(part, name=f"{split} {column.name}".lstrip()),
            column.name,
            counters,
            f'stands after "{split}"' if split else "",
            named_training or vocabulary.means(usual.split_of(column.name), Sense.TRAINING),
            any(vocabulary.means(name, Sense.RATE, Sense.GRAD_NORM) for name in usual.names),
            usual.dialect,
            any(split in name.split() for name in usual.names if name != column.name),
        )


def _counters_on(survey: Survey, template: Template) -> tuple[str, ...]:
    if BAR in template.names:
        return (BAR,)
    names = (name for name in template.names if name != BARE_BAR)
    return tuple(sorted(name for name in names if survey.vocabulary.means(name, Sense.STEP, Sense.EPOCH)))


def _with_headings(survey: Survey, found: list[Candidate]) -> Iterator[Candidate]:
    """A loss is an evaluation's if a line such as "Validating" comes between it and the other losses, each time."""
    headings = survey.heading_rows(Heading.EVALUATION)
    losses = [one for one in found if survey.vocabulary.means(one.label, Sense.LOSS)]
    for candidate in found:
        rows, is_settled = candidate.column.row, candidate.evaluation or candidate.says_training or candidate.dialect
        # The terms on its own lines are whatever it is.
        others = [one.column.row for one in losses if one.column.row[0] != rows[0] and not _is_evaluation(survey, one)]
        if is_settled or not len(headings) or not others:
            yield candidate
            continue
        other_rows = np.sort(np.concatenate(others))
        before = np.searchsorted(other_rows, rows)
        # Where each stretch of it begins, once training has.
        firsts = np.flatnonzero(np.diff(before, prepend=0) > 0)
        bounds = np.column_stack((other_rows[before[firsts] - 1], rows[firsts])).ravel()
        headed = (
            marks_before(headings, bounds)[1::2] & ~marks_before(survey.heading_rows(Heading.TRAINING), bounds)[1::2]
        )
        # Training itself follows such a line where the evaluation printed no loss, but it also comes first.
        leads = before[0] == 0 and len(rows) > len(other_rows)
        if len(firsts) and headed.mean() > MOSTLY and not leads:
            is_named = survey.vocabulary.is_evaluation(candidate.name)
            column = candidate.column if is_named else replace(candidate.column, name=f"eval {candidate.name}")
            yield replace(candidate, column=column, evaluation="comes under a heading about evaluation")
        else:
            yield candidate


def _is_evaluation(survey: Survey, candidate: Candidate) -> bool:
    return bool(candidate.evaluation) or survey.vocabulary.is_evaluation(candidate.label)
