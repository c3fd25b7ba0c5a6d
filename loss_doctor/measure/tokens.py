"""What a language model's loss can be, for each token."""

from __future__ import annotations

import math
from collections.abc import Mapping

from loss_doctor.display.wording import about
from loss_doctor.measure import Measurements
from loss_doctor.measure.series import Sign
from loss_doctor.model.log import Fact

_LARGEST_VOCABULARY = 262_144  # Gemma's
_RISEN = 1.1  # times its opening level: a loss that climbed there has another reason


def summed_over_batches(measurements: Measurements, facts: Mapping[Fact, str]) -> Sign | None:
    """Some versions of Transformers add up the losses of the accumulated batches, and log that."""
    loss, batches = measurements.training, int(facts.get(Fact.ACCUMULATION) or 1)
    if loss is None or not (Fact.LANGUAGE_MODEL in facts or Fact.VOCABULARY in facts):
        return None
    chance = math.log(max(int(facts.get(Fact.VOCABULARY) or _LARGEST_VOCABULARY), 2))
    if not chance < loss.late_median < batches * chance or loss.late_median > _RISEN * loss.early_median:
        return None
    text = f"The loss of {about(loss.late_median)} is above chance level for a token, and {batches:,} batches are accumulated"
    return Sign(loss.moment(0), loss.name, text)
