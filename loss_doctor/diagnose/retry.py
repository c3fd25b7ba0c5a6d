"""Whether starting a failed job again, from its last good checkpoint, can help."""

from __future__ import annotations

from loss_doctor.diagnose.causes import WHOLE_RUN_CAUSES
from loss_doctor.diagnose.judging import Observation
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.measure import Measurements
from loss_doctor.model.log import Topic
from loss_doctor.model.results import Finding
from loss_doctor.rules import CRASH, DIVERGENCE, GRAD_NORM, HANG, LOSS_SCALE, NAN, NEVER_STARTED
from loss_doctor.rules.base import Tag

_OUTSIDE_THE_JOB = (Topic.TRANSIENT, Topic.COLLECTIVE_TIMEOUT, Topic.PEER_TIMEOUT)
# Before the first step these mean that the model does not fit, or that the set-up outlasts the time limit.
_ONCE_UNDER_WAY = (Topic.SIGNAL, Topic.TIME_LIMIT, Topic.HOST_MEMORY)
# Soon after the start these come back at once. Later they are a rare batch, fragmentation or a leak.
_ONCE_SETTLED = (Topic.GPU_MEMORY, Topic.SHARED_MEMORY, Topic.BAD_MEMORY_ACCESS, Topic.NAN)
# Another order of batches or of sums often avoids these.
_BLOW_UPS = (NAN, DIVERGENCE, GRAD_NORM, LOSS_SCALE)


def is_retryable(observation: Observation, finding: Finding, measurements: Measurements) -> bool:
    onset = OnsetContext(measurements, observation.rule, observation.symptom)
    if observation.rule in _BLOW_UPS:
        is_a_mistake = any(cause.name in WHOLE_RUN_CAUSES and not cause.suspected for cause in finding.causes)
        return not (onset.is_early or is_a_mistake or observation.rolled_back)
    if observation.rule is CRASH:
        return _is_curable_death(onset)
    if observation.rule is NEVER_STARTED:  # a log that merely ends there does not show that the job waited
        return bool(measurements.run.live or Tag.RECORDED in onset.tags)
    return observation.rule is HANG


def _is_curable_death(onset: OnsetContext) -> bool:
    """Whether the error came from outside or by chance. An exception of the job's own would be raised again."""
    if Tag.AFTER_FINISHING in onset.tags or onset.error_says(Topic.CANCELLED) or onset.error_says(Topic.BUG):
        return False
    return (
        any(map(onset.error_says, _OUTSIDE_THE_JOB))
        or (onset.has_stepped and any(map(onset.error_says, _ONCE_UNDER_WAY)))
        or (not onset.is_early and any(map(onset.error_says, _ONCE_SETTLED)))
    )
