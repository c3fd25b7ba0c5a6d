"""Rules judge a run, and know nothing of formats or reports. To add one, write its file and list it here."""

from loss_doctor.rules.bad_metric import RULE as BAD_METRIC
from loss_doctor.rules.bad_preference import RULE as BAD_PREFERENCE
from loss_doctor.rules.crash import RULE as CRASH
from loss_doctor.rules.data_order import RULE as DATA_ORDER
from loss_doctor.rules.divergence import RULE as DIVERGENCE
from loss_doctor.rules.entropy_collapse import RULE as ENTROPY_COLLAPSE
from loss_doctor.rules.frozen import RULE as FROZEN
from loss_doctor.rules.grad_norm import RULE as GRAD_NORM
from loss_doctor.rules.hang import RULE as HANG
from loss_doctor.rules.idle_gpu import RULE as IDLE_GPU
from loss_doctor.rules.implausible_loss import RULE as IMPLAUSIBLE_LOSS
from loss_doctor.rules.incomplete import RULE as INCOMPLETE
from loss_doctor.rules.inconclusive import RULE as INCONCLUSIVE
from loss_doctor.rules.kl_explosion import RULE as KL_EXPLOSION
from loss_doctor.rules.level_shift import RULE as LEVEL_SHIFT
from loss_doctor.rules.loss_scale import RULE as LOSS_SCALE
from loss_doctor.rules.memory_leak import RULE as MEMORY_LEAK
from loss_doctor.rules.nan import RULE as NAN
from loss_doctor.rules.never_started import RULE as NEVER_STARTED
from loss_doctor.rules.no_learning import RULE as NO_LEARNING
from loss_doctor.rules.no_signal import RULE as NO_SIGNAL
from loss_doctor.rules.normal_shape import RULE as NORMAL_SHAPE
from loss_doctor.rules.overfitting import RULE as OVERFITTING
from loss_doctor.rules.plateau import RULE as PLATEAU
from loss_doctor.rules.regression import RULE as REGRESSION
from loss_doctor.rules.restart import RULE as RESTART
from loss_doctor.rules.reward_collapse import RULE as REWARD_COLLAPSE
from loss_doctor.rules.schedule import RULE as SCHEDULE
from loss_doctor.rules.slowdown import RULE as SLOWDOWN
from loss_doctor.rules.spike import RULE as SPIKE
from loss_doctor.rules.zero_loss import RULE as ZERO_LOSS

# Of findings that begin together, the one listed first here leads the incident.
RULES = (
    NAN,
    KL_EXPLOSION,
    ENTROPY_COLLAPSE,
    REWARD_COLLAPSE,
    NO_SIGNAL,
    DIVERGENCE,
    ZERO_LOSS,
    FROZEN,
    IMPLAUSIBLE_LOSS,
    DATA_ORDER,
    NO_LEARNING,
    BAD_PREFERENCE,
    BAD_METRIC,
    SCHEDULE,
    LEVEL_SHIFT,
    SPIKE,
    GRAD_NORM,
    LOSS_SCALE,
    CRASH,
    HANG,
    NEVER_STARTED,
    REGRESSION,
    OVERFITTING,
    MEMORY_LEAK,
    PLATEAU,
    NORMAL_SHAPE,
    RESTART,
    SLOWDOWN,
    IDLE_GPU,
    INCOMPLETE,
    INCONCLUSIVE,
)
