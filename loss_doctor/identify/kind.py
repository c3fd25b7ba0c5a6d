"""What kind of training a log shows. One name is never enough."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.survey import Survey
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Clue, Option, Series, TrainingKind

# Ordinary training is assumed, until another kind has two clues or one that is sure.
_ASSUMED, _SURE = 1.5, 2.0
_CHANGES_SIGN = 0.1  # the least share of readings on either side of zero


def find_kind(survey: Survey, loss: Series | None) -> TrainingKind:
    clues = {
        TrainingKind.SUPERVISED: [Clue(_ASSUMED, "is what most runs are")],
        TrainingKind.PREFERENCE: [Clue(5 * _SURE, f"logs {name}") for name in _names(survey, Sense.PREFERENCE)[:1]],
        TrainingKind.REINFORCEMENT: list(_of_reinforcement(survey, loss)),
        TrainingKind.ADVERSARIAL: list(_of_a_gan(survey)),
        TrainingKind.DIFFUSION: [Clue(_SURE, "names a diffusion model")] * (Fact.DIFFUSION in survey.log.facts),
    }
    options = [(Option(kind, tuple(found)), kind) for kind, found in clues.items() if found]
    return survey.choose("kind of training", options) or TrainingKind.SUPERVISED


def trains_a_policy(survey: Survey) -> bool:
    """By names alone, for use before the loss is known."""
    return sum(clue.weight for clue in _of_reinforcement(survey, None)) > _ASSUMED


def _names(survey: Survey, sense: Sense, losses_only: bool = False) -> list[str]:
    """Settings are printed once, and show nothing of what was trained."""
    columns = (column for column in survey.columns(sense) if len(column) > 1)
    return [one.name for one in columns if not losses_only or survey.vocabulary.means(one.name, Sense.LOSS)]


def _of_reinforcement(survey: Survey, loss: Series | None) -> Iterator[Clue]:
    if rewards := _names(survey, Sense.REWARD):
        name = max(rewards, key=lambda name: survey.vocabulary.weight(name, Sense.REWARD))
        # A shell that traces its commands prints "return 0" again and again.
        moves = any(
            behaviour.varies(one.value) or not behaviour.is_whole(one.value) for one in survey.columns(Sense.REWARD)
        )
        yield Clue(survey.vocabulary.weight(name, Sense.REWARD) if moves else 1, f"logs {name}")
    found = [_names(survey, Sense.POLICY, losses_only=True), _names(survey, Sense.VALUE, losses_only=True)]
    # A KL term or an entropy is common outside RL.
    found += [_names(survey, Sense.EXPLORATION)] if rewards or any(found) else []
    yield from (Clue(1, f"logs {names[0]}") for names in found if names)
    if any(found) and not rewards and (held_out := _names(survey, Sense.EVALUATION, losses_only=True)):
        yield Clue(-1, f"logs {held_out[0]}, as training on fixed data does")
    if loss is not None and loss.name in found[1]:
        yield Clue(1, "its main loss is a critic's")
    if loss is not None and found[0] and _CHANGES_SIGN < np.mean(loss.value < 0) < 1 - _CHANGES_SIGN:
        yield Clue(1, "its loss keeps changing sign")


def _of_a_gan(survey: Survey) -> Iterator[Clue]:
    generators = _names(survey, Sense.GENERATOR, losses_only=True)
    discriminators = _names(survey, Sense.DISCRIMINATOR, losses_only=True)
    rivals = [name for name in discriminators if name not in generators[:1]]
    yield from (Clue(1, f"logs {names[0]}") for names in (generators, rivals) if names)
