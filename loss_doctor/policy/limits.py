"""All patience and all excuses, as one table. Of the limits that hold for a symptom, the lowest counts."""

from __future__ import annotations

from loss_doctor import rules
from loss_doctor.policy import excuses, patience
from loss_doctor.policy.base import Level, Limit

SILENT, INFO, DOUBT, WARNING = Level.SILENT, Level.INFO, Level.DOUBT, Level.WARNING

BAD_METRIC, CRASH, DATA_ORDER = rules.bad_metric.RULE, rules.crash.RULE, rules.data_order.RULE
DIVERGENCE, ENTROPY_COLLAPSE, FROZEN = rules.divergence.RULE, rules.entropy_collapse.RULE, rules.frozen.RULE
GRAD_NORM, HANG, IMPLAUSIBLE_LOSS = rules.grad_norm.RULE, rules.hang.RULE, rules.implausible_loss.RULE
INCOMPLETE, KL_EXPLOSION, LEVEL_SHIFT = rules.incomplete.RULE, rules.kl_explosion.RULE, rules.level_shift.RULE
LOSS_SCALE, MEMORY_LEAK, NAN = rules.loss_scale.RULE, rules.memory_leak.RULE, rules.nan.RULE
NEVER_STARTED, NO_LEARNING, NO_SIGNAL = rules.never_started.RULE, rules.no_learning.RULE, rules.no_signal.RULE
OVERFITTING, PLATEAU, REGRESSION = rules.overfitting.RULE, rules.plateau.RULE, rules.regression.RULE
REWARD_COLLAPSE, SPIKE, ZERO_LOSS = rules.reward_collapse.RULE, rules.spike.RULE, rules.zero_loss.RULE

_OF_CURVES = [rule for rule in rules.RULES if not rule.spans_stages and rule is not rules.inconclusive.RULE]
_RISES = (DIVERGENCE, LEVEL_SHIFT, SPIKE)
_AFTER_A_RESTART = "the schedule had just restarted, and the loss stayed under twice its start"

# fmt: off
LIMITS = (
    Limit([rule for rule in _OF_CURVES if rule is not NAN], SILENT, excuses.is_a_mixture,
          "the values of the loss are not one curve"),

    # The kind of training.
    Limit(_OF_CURVES, SILENT, excuses.is_rate_finder,
          "the run is a learning-rate finder, which explodes on purpose"),
    Limit((LEVEL_SHIFT, SPIKE, PLATEAU, DATA_ORDER, OVERFITTING, IMPLAUSIBLE_LOSS, BAD_METRIC), SILENT,
          excuses.has_moving_objective, "the objective itself moves, as in a GAN or in RL"),
    Limit((DIVERGENCE,), SILENT, excuses.drifts_with_its_objective,
          "the loss of a GAN or an RL run grew less than a hundredfold"),
    Limit((DIVERGENCE, ENTROPY_COLLAPSE), SILENT, excuses.reward_improved,
          "the reward improved, and kept its gain"),
    Limit((DIVERGENCE,), WARNING, patience.critic_may_lead_its_reward,
          "an RL loss grew less than a millionfold, and no final reward shows what that cost"),
    Limit((REWARD_COLLAPSE,), WARNING, excuses.held_out_reward_improved,
          "a held-out reward went on improving, so the training tasks may have become harder"),
    Limit((FROZEN,), DOUBT, excuses.waits_for_its_learning_rate,
          "a preference loss stands still until the warm-up lifts the learning rate"),
    Limit((NO_LEARNING,), DOUBT, excuses.is_diffusion,
          "it is a diffusion model, whose loss is often flat"),

    # What else the log shows.
    Limit((DIVERGENCE,), WARNING, excuses.follows_a_warm_restart, _AFTER_A_RESTART),
    Limit((LEVEL_SHIFT, SPIKE), DOUBT, excuses.follows_a_warm_restart, _AFTER_A_RESTART),
    Limit(_RISES, SILENT, excuses.is_the_bump_of_a_warm_restart,
          "the schedule had just restarted, and the loss came back or ends under one and a half times its best"),
    Limit((SPIKE,), INFO, excuses.is_an_early_transient,
          "it came with the first updates, and the loss came back down"),
    Limit((SPIKE,), INFO, excuses.may_be_harder_text,
          "the trainer reads its text in order, so a stretch of harder text looks the same"),
    Limit(_RISES, SILENT, excuses.is_within_batch_noise,
          "the loss is the mean of its epoch so far, and the noise of its first batches explains this"),
    Limit((DIVERGENCE,), WARNING, excuses.is_one_bad_batch_in_a_mean,
          "the loss is the mean of its epoch so far, and one bad batch may linger in it"),
    Limit((DIVERGENCE,), WARNING, excuses.evaluation_is_at_its_best,
          "the evaluation loss ends better than it was before the rise"),
    Limit((LEVEL_SHIFT,), SILENT, excuses.is_brief_beside_a_sound_evaluation,
          "it has lasted for under ten readings, and the evaluation loss ends at its best"),
    Limit(_RISES, SILENT, excuses.is_a_tooth_of_length_groups,
          "batches are grouped by length, and it is one tooth of the sawtooth that this makes"),
    Limit((DIVERGENCE,), WARNING, excuses.may_be_overfitting,
          "an evaluation loss rose no further than overfitting can take it"),
    Limit((DIVERGENCE,), SILENT, excuses.is_overfitting,
          "`overfitting` reports that rise"),
    Limit((DIVERGENCE,), DOUBT, excuses.may_be_a_lucky_start,
          "only the first few readings were lower, and later ones come close to them"),
    Limit((NO_LEARNING, BAD_METRIC, SPIKE, LEVEL_SHIFT), DOUBT, excuses.may_be_one_evaluation,
          "the log has no training loss, and its readings may be the batches of one evaluation"),
    Limit((DIVERGENCE,), SILENT, excuses.may_be_maximised,
          "a negative loss only ever rose, so it may be an objective that is maximised"),
    Limit((NAN,), WARNING, excuses.is_only_in_evaluation,
          "only the evaluation is affected, and the training loss is finite"),
    Limit((GRAD_NORM,), WARNING, excuses.training_loss_fell_since,
          "the loss went on falling, so some updates get through"),
    Limit((ZERO_LOSS,), WARNING, excuses.other_terms_are_alive,
          "it was 0 all along while other losses were not, so it may be a term that is switched off"),
    Limit((NO_LEARNING, BAD_METRIC), DOUBT, excuses.is_resumed,
          "the run was resumed, and may have converged before"),
    Limit((NO_LEARNING,), DOUBT, excuses.is_too_short_to_learn,
          "the run is shorter than `least-readings` or `least-steps`"),
    Limit((NO_LEARNING,), WARNING, excuses.may_have_learned_unseen,
          "the first reading came well into the run, so the model may have learned before it"),
    Limit((BAD_METRIC,), DOUBT, excuses.metric_may_yet_rise,
          "the run is short or its loss is still falling, so the metric may yet rise"),
    Limit((BAD_METRIC,), WARNING, excuses.metric_may_be_unset,
          "the metric is always exactly 0 beside a loss that learned, so it may be a placeholder"),

    # A run that is still going.
    Limit((NAN, DIVERGENCE, FROZEN, GRAD_NORM, NO_SIGNAL), WARNING, patience.is_recent,
          "the run is still going, and this has lasted for fewer than `live-readings`"),
    Limit((ZERO_LOSS,), WARNING, patience.zeros_are_recent,
          "the run is still going, and this has lasted for fewer than `live-readings`, or four times that in RL"),
    Limit((LOSS_SCALE,), WARNING, patience.skips_are_recent,
          "the run is still going, and has skipped fewer than `live-skips` steps in a row"),
    Limit((DIVERGENCE,), WARNING, patience.loss_may_come_back,
          "the run is still going, and the loss is recovering or has not been up for long"),
    Limit((DIVERGENCE,), WARNING, patience.is_warming_up,
          "the run is still going, and the loss climbs with the warm-up of the learning rate"),
    Limit((DIVERGENCE, BAD_METRIC, NO_LEARNING), WARNING, patience.is_of_a_live_evaluation,
          "the run is still going, and only an evaluation or a metric shows it"),
    Limit((NO_LEARNING, BAD_METRIC), DOUBT, patience.may_yet_learn,
          "the run is still going, and may yet learn"),
    Limit((NO_LEARNING,), WARNING, patience.may_yet_be_updated,
          "the run is still going, and has fewer than 200 readings"),
    Limit((REWARD_COLLAPSE, KL_EXPLOSION, ENTROPY_COLLAPSE), WARNING, patience.reward_may_come_back,
          "the run is still going, and its reward is recovering or has been down for under 30% of it"),
    Limit((REGRESSION,), SILENT, patience.is_early_in_its_baseline,
          "the run is still going, and has covered under two thirds of the baseline's steps"),
    Limit((REGRESSION,), WARNING, patience.may_catch_up,
          "the run is still going, and at its present pace may yet catch up"),
    Limit((CRASH,), WARNING, patience.job_may_go_on,
          "the job is still alive, or has been silent for less than `live-seconds`"),
    Limit((HANG, NEVER_STARTED), WARNING, patience.silence_proves_nothing,
          "the job is still busy, or cannot be seen"),
    Limit((MEMORY_LEAK,), SILENT, patience.may_be_filling,
          "the run is still going, and has fewer than 50 readings of memory"),
    Limit((INCOMPLETE,), SILENT, patience.is_live,
          "the run is still going"),
)
# fmt: on
