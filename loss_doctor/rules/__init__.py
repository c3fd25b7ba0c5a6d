"""Rules judge a run, and know nothing of formats or reports. To add one, write its file and list it here."""

from loss_doctor.rules import (
    crash,
    divergence,
    frozen,
    grad_norm,
    hang,
    level_shift,
    loss_scale,
    nan,
    never_started,
    no_learning,
    overfitting,
    plateau,
    regression,
    restart,
    slowdown,
    spike,
    zero_loss,
)

# Of findings that begin together, the one listed first here leads the incident.
RULES = (
    nan.RULE,
    divergence.RULE,
    zero_loss.RULE,
    frozen.RULE,
    no_learning.RULE,
    level_shift.RULE,
    spike.RULE,
    grad_norm.RULE,
    loss_scale.RULE,
    crash.RULE,
    hang.RULE,
    never_started.RULE,
    regression.RULE,
    overfitting.RULE,
    plateau.RULE,
    restart.RULE,
    slowdown.RULE,
)
