"""Which finding is told, and which one leads, where two rules see the same trouble."""

from __future__ import annotations

from collections.abc import Mapping

from loss_doctor.rules import (
    BAD_METRIC,
    BAD_PREFERENCE,
    CRASH,
    DIVERGENCE,
    FROZEN,
    GRAD_NORM,
    HANG,
    IMPLAUSIBLE_LOSS,
    INCOMPLETE,
    KL_EXPLOSION,
    LEVEL_SHIFT,
    LOSS_SCALE,
    NAN,
    NEVER_STARTED,
    NO_LEARNING,
    OVERFITTING,
    PLATEAU,
    REWARD_COLLAPSE,
    SPIKE,
    ZERO_LOSS,
)
from loss_doctor.rules.base import Rule

# A finding is left out if one of these rules has a lasting one, which says the same thing better.
# One that recovered is another event, and stays.
YIELDS_TO: Mapping[Rule, tuple[Rule, ...]] = {
    BAD_METRIC: (NAN, ZERO_LOSS, FROZEN),
    BAD_PREFERENCE: (NAN,),
    DIVERGENCE: (KL_EXPLOSION,),  # such a loss is mostly its KL term
    IMPLAUSIBLE_LOSS: (ZERO_LOSS, DIVERGENCE),
    INCOMPLETE: (CRASH, HANG, NAN),  # many scripts stop themselves at a NaN
    LEVEL_SHIFT: (DIVERGENCE,),
    NEVER_STARTED: (CRASH, NAN, LOSS_SCALE, GRAD_NORM),
    NO_LEARNING: (NAN, ZERO_LOSS, FROZEN, DIVERGENCE, GRAD_NORM, LOSS_SCALE, REWARD_COLLAPSE),
    OVERFITTING: (ZERO_LOSS, DIVERGENCE),
    PLATEAU: (NAN, ZERO_LOSS, FROZEN),
    SPIKE: (DIVERGENCE,),
    ZERO_LOSS: (NAN,),
}

# A finding is told as a symptom of one that these rules have at the same place.
PART_OF: Mapping[Rule, tuple[Rule, ...]] = {
    GRAD_NORM: (SPIKE, LEVEL_SHIFT, DIVERGENCE, NAN),
    LOSS_SCALE: (SPIKE, LEVEL_SHIFT, DIVERGENCE, NAN),
    SPIKE: (LEVEL_SHIFT, DIVERGENCE),
}
