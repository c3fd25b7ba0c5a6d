"""Mistakes in the pairs of preference training."""

from __future__ import annotations

from loss_doctor.diagnose.causes.base import ANY_CURVE, STALLS, Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.measure import pairs
from loss_doctor.model.run import TrainingKind
from loss_doctor.model.series import Role


def _stays_at_ln_2(onset: OnsetContext) -> str | None:
    """Evidence of a margin of 0, which gives ln(2). Where the log-probabilities are logged, they tell more."""
    logs_only_the_loss = onset.run.kind is TrainingKind.PREFERENCE and onset.run.first(Role.CHOSEN) is None
    if logs_only_the_loss and onset.classes_of(onset.symptom.level) == 2:
        return "The loss stays at ln(2), so neither answer gains"
    return None


# fmt: off
CANDIDATES = (
    Candidate("labels-masked", ANY_CURVE, lambda onset: pairs.unscored_answers(onset.run),
              "No token of the answers is scored.",
              "Raise the maximum length, so that the prompt leaves room for the answer.", whole_run=True),
    Candidate("pairs-identical", ANY_CURVE, lambda onset: pairs.identical_answers(onset.run),
              "The two answers of each pair are the same when the model sees them, so there is nothing to prefer.",
              "Decode one batch. Check that both columns are not filled from one field, and that truncation leaves "
              "the part in which they differ.", whole_run=True),
    Candidate("pairs-swapped", ANY_CURVE, lambda onset: pairs.loses_held_out_pairs(onset.run, pairs.CLEARLY_LOSING),
              "Chosen and rejected are the other way round in one of the two data sets.",
              "Read a few pairs of each, and swap the columns of the one that is wrong.", whole_run=True),
    Candidate("pairs-swapped", ANY_CURVE, lambda onset: pairs.loses_held_out_pairs(onset.run),
              "Chosen and rejected may be the other way round in one of the two data sets.",
              "Read a few pairs of each. If both are right, evaluate on more pairs.", suspected=True, whole_run=True),
    Candidate("pairs-identical", STALLS, _stays_at_ln_2,
              "The two answers of a pair may be the same, or the reference may be the policy itself.",
              "Log the log-probabilities of both answers. If they differ, check that the reference is a separate copy.",
              suspected=True, whole_run=True),
)
# fmt: on
