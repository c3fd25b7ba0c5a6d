"""What to do about a finding whose cause the log does not show."""

from __future__ import annotations

from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.model.series import Role
from loss_doctor.rules import HANG, NEVER_STARTED, REGRESSION
from loss_doctor.rules.base import Tag

_WORTH_LOGGING = {
    Role.GRAD_NORM: "the gradient norm",
    Role.LEARNING_RATE: "the learning rate",
    Role.EVAL_LOSS: "an evaluation loss",
}
_WORTH_LOGGING_IN_RL = {Role.KL: "the KL", Role.ENTROPY: "the entropy", Role.GRAD_NORM: "the gradient norm"}


def next_step(onset: OnsetContext) -> str | None:
    if onset.rule is REGRESSION:
        if Tag.DETERMINISM in onset.tags:
            return (
                "Check that seed, order of data, kernels and devices are the same, then compare tensors at this step."
            )
        return "Undo one change at a time. If seeds vary this much, add more baselines."
    if onset.rule in (HANG, NEVER_STARTED) and Tag.WENT_ON not in onset.tags:
        if Tag.RECORDED in onset.tags:
            return "Start where it was waiting. If that differs each time, `run --retries` starts it again."
        return "If the job is still alive, `py-spy dump --pid PID` on each rank shows what it is waiting for."
    if onset.job_stopped:
        return None
    worth_logging = _WORTH_LOGGING_IN_RL if onset.measurements.is_reinforcement else _WORTH_LOGGING
    if missing := [name for role, name in worth_logging.items() if onset.run.first(role) is None]:
        *others, last = missing
        names = f"{', '.join(others)} and {last}" if others else last
        return f"Log {names} too: no cause was found in this log."
    if not onset.traits.has_onset:
        return "Check that the model can fit one batch: no cause was found in this log."
    return (
        "Run these steps again with another shuffle, to tell the data from the model: no cause was found in this log."
    )
