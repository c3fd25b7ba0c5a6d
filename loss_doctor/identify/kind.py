"""What kind of training a log shows. One name is never enough."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.survey import Survey
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Clue, Option, TrainingKind
from loss_doctor.model.series import Series

# Ordinary training is assumed, until another kind has two clues or one that is sure.
_ASSUMED, _SURE = 1.5, 2.0
_DECISIVE = 5 * _SURE  # preference training logs rewards too, and must outweigh every clue of RL
_CHANGES_SIGN = 0.1  # the least share of readings on either side of zero


def find_kind(survey: Survey, loss: Series | None) -> TrainingKind:
    preferences = _logged_names(survey, Sense.PREFERENCE)
    is_diffusion = Fact.DIFFUSION in survey.log.facts
    clues = {
        TrainingKind.SUPERVISED: [Clue(_ASSUMED, "is what most runs are")],
        TrainingKind.PREFERENCE: [Clue(_DECISIVE, f"logs {preferences[0]}")] if preferences else [],
        TrainingKind.REINFORCEMENT: list(_reinforcement_clues(survey, loss)),
        TrainingKind.ADVERSARIAL: list(_gan_clues(survey, loss)),
        TrainingKind.DIFFUSION: [Clue(_SURE, "names a diffusion model")] if is_diffusion else [],
    }
    options = [(Option(kind, tuple(found)), kind) for kind, found in clues.items() if found]
    return survey.choose("kind of training", options) or TrainingKind.SUPERVISED


def trains_a_policy(survey: Survey) -> bool:
    """Whether the log's names alone show RL, for use before the loss is known."""
    return sum(clue.weight for clue in _reinforcement_clues(survey, None)) > _ASSUMED


def _logged_names(survey: Survey, sense: Sense, losses_only: bool = False) -> list[str]:
    """Returns the names with this sense that have several values. Settings are printed once, and show nothing."""
    names = (column.name for column in survey.columns(sense) if len(column) > 1)
    return [name for name in names if not losses_only or survey.vocabulary.means(name, Sense.LOSS)]


def _reinforcement_clues(survey: Survey, loss: Series | None) -> Iterator[Clue]:
    if rewards := _logged_names(survey, Sense.REWARD):
        name = max(rewards, key=lambda name: survey.vocabulary.weight(name, Sense.REWARD))
        # A shell that traces its commands prints "return 0" again and again.
        values = (column.value for column in survey.columns(Sense.REWARD))
        is_measured = any(behaviour.varies(value) or not behaviour.is_whole(value) for value in values)
        yield Clue(survey.vocabulary.weight(name, Sense.REWARD) if is_measured else 1, f"logs {name}")
    policy_losses = _logged_names(survey, Sense.POLICY, losses_only=True)
    value_losses = _logged_names(survey, Sense.VALUE, losses_only=True)
    has_rl_losses = bool(policy_losses or value_losses)
    # A KL term or an entropy is common outside RL, so it counts only beside other clues.
    exploration = _logged_names(survey, Sense.EXPLORATION) if rewards or has_rl_losses else []
    yield from (Clue(1, f"logs {names[0]}") for names in (policy_losses, value_losses, exploration) if names)
    if has_rl_losses and not rewards and (held_out := _logged_names(survey, Sense.EVALUATION, losses_only=True)):
        yield Clue(-1, f"logs {held_out[0]}, as training on fixed data does")
    if loss is not None and loss.name in value_losses:
        yield Clue(1, "its main loss is a critic's")
    if loss is not None and policy_losses and _CHANGES_SIGN < np.mean(loss.value < 0) < 1 - _CHANGES_SIGN:
        yield Clue(1, "its loss keeps changing sign")


def _gan_clues(survey: Survey, loss: Series | None) -> Iterator[Clue]:
    # Where the main loss is named only for its network, so is its rival.
    senses = survey.vocabulary.senses(loss.name) if loss else frozenset()
    says_loss = Sense.LOSS in senses or senses.isdisjoint((Sense.GENERATOR, Sense.DISCRIMINATOR))
    generators = _logged_names(survey, Sense.GENERATOR, losses_only=says_loss)
    discriminators = _logged_names(survey, Sense.DISCRIMINATOR, losses_only=says_loss)
    rivals = [name for name in discriminators if name not in generators[:1]]
    yield from (Clue(1, f"logs {names[0]}") for names in (generators, rivals) if names)
