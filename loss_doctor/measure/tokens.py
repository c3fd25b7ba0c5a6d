"""What a language model's loss can be, for each token."""

from __future__ import annotations

import math
from collections.abc import Mapping

from loss_doctor.display.wording import about
from loss_doctor.measure import Measurements
from loss_doctor.measure.series import Sign
from loss_doctor.model.log import Fact

_LARGEST_VOCABULARY = 262_144  # Gemma's
_ABOVE_CHANCE = 1.05  # times chance level; random weights give a little more than an even guess does
_RISEN = 1.1  # times its opening level: a loss that climbed there has another reason


def summed_over_batches(measurements: Measurements, facts: Mapping[Fact, str]) -> Sign | None:
    """Returns a sign if a token loss above chance level could be the sum over the accumulated batches.

    Some versions of Transformers log that sum.
    """
    loss = measurements.training
    batches = int(facts.get(Fact.ACCUMULATION) or 1)
    if loss is None or not (Fact.LANGUAGE_MODEL in facts or Fact.VOCABULARY in facts):
        return None
    chance_level = math.log(max(int(facts.get(Fact.VOCABULARY) or _LARGEST_VOCABULARY), 2))
    could_be_a_sum = _ABOVE_CHANCE * chance_level < loss.late_median < batches * chance_level
    if not could_be_a_sum or loss.late_median > _RISEN * loss.early_median:
        return None
    level = about(loss.late_median)
    text = f"The loss of {level} is above chance level for a token, and {batches:,} batches are accumulated"
    return Sign(loss.moment(0), loss.name, text)
