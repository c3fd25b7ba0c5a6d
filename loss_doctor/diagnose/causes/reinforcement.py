"""Causes of what the reward, the KL and the entropy show."""

from __future__ import annotations

import numpy as np

from loss_doctor.diagnose.causes.base import Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.display.wording import about
from loss_doctor.measure.reward_terms import lost_reward_term
from loss_doctor.model.series import Role, Series
from loss_doctor.rules import ENTROPY_COLLAPSE, KL_EXPLOSION, NO_SIGNAL, REWARD_COLLAPSE, ZERO_LOSS
from loss_doctor.rules.base import Tag
from loss_doctor.rules.no_signal import equal_groups
from loss_doctor.stats.robust import SHORT_WINDOW, median

_MOSTLY = 0.75  # of the groups or of the answers; the rest give too little to learn from
_NEAR_AN_END = 0.15  # of the reward's range, within which it sits at its top or bottom
_MULTIPLIED = 10.0  # more than a healthy KL or gradient norm gains in a short stretch
_FAR_KL = 1.0  # nats; healthy runs stay far below it for each token


def _since_onset(onset: OnsetContext, series: Series | None) -> Series | None:
    """The finite readings from the onset on, or None if there are none."""
    if not series:
        return None
    return series.select((series.row >= onset.row) & np.isfinite(series.value)) or None


def _groups_score_alike(onset: OnsetContext) -> str | None:
    """Evidence that most groups score alike from the onset on."""
    if (found := equal_groups(onset.measurements)) is None:
        return None
    series, shares = found
    shares = shares[series.count_before(onset.row) :]
    if not len(shares) or (onset.rule is not NO_SIGNAL and shares.mean() < _MOSTLY):
        return None
    if series.role is Role.EQUAL_GROUPS:
        return f"{series.name} is {about(shares.mean())}"
    return f"{series.name} is 0 in {shares.mean():.0%} of the readings"


def _reward_stuck(onset: OnsetContext, top: bool) -> str | None:
    """Evidence that the reward sits at the top or bottom of its range, which reaches from 0 to 1 at least."""
    whole = onset.run.first(Role.REWARD)
    reward = _since_onset(onset, whole)
    alike = _groups_score_alike(onset)
    if whole is None or reward is None or not alike or _answers_cut_off(onset):
        return None
    seen = whole.finite().value
    level = float(reward.value.mean())
    low, high = min(float(seen.min()), 0), max(float(seen.max()), 1)
    # A level above 1 is the top only if the reward climbed to it.
    if top and high > 1 and seen[0] > high - _NEAR_AN_END * (high - low):
        return None
    gap = high - level if top else level - low
    return f"{alike} and {reward.name} averages {about(level)}" if gap <= _NEAR_AN_END * (high - low) else None


def _equal_for_another_reason(onset: OnsetContext) -> str | None:
    is_explained = _answers_cut_off(onset) or _reward_stuck(onset, top=True) or _reward_stuck(onset, top=False)
    return None if is_explained else _groups_score_alike(onset)


def _spread_is_not_logged(onset: OnsetContext) -> bool:
    is_exactly_zero = Tag.COLLAPSED not in onset.tags
    return onset.measurements.is_reinforcement and is_exactly_zero and not equal_groups(onset.measurements)


def _answers_cut_off(onset: OnsetContext) -> str | None:
    series = _since_onset(onset, onset.run.first(Role.CUT_OFF))
    share = median(series.value[-SHORT_WINDOW:]) if series else 0
    return f"{series.name} ends at {about(share)}" if series and _MOSTLY <= share <= 1 else None


def _spread_without_gradient(onset: OnsetContext) -> str | None:
    spread, norm = (_since_onset(onset, onset.run.first(role)) for role in (Role.REWARD_SPREAD, Role.GRAD_NORM))
    if spread is None or norm is None or norm.value.any():
        return None
    if _groups_score_alike(onset) or _answers_cut_off(onset) or not median(spread.value) > 0:
        return None
    return f"{norm.name} is 0 although {spread.name} is {about(median(spread.value))}"


def _broken_gradient(onset: OnsetContext) -> str | None:
    """Evidence of a gradient that stopped being finite before the reward fell, and so is no effect of that."""
    norm = onset.run.first(Role.GRAD_NORM)
    if norm is None or np.isfinite(norm.value[-1]):
        return None
    first = int(np.flatnonzero(np.append(True, np.isfinite(norm.value)))[-1])
    return f"{norm.name} is not finite from {norm.moment(first)}" if first <= norm.count_before(onset.row) + 1 else None


def _grew(onset: OnsetContext, role: Role, least: float = 0) -> str | None:
    """Evidence that the series with this role multiplied from the onset on, and ends above `least`."""
    whole = onset.run.first(role)
    if whole is None or (after := _since_onset(onset, whole)) is None:
        return None
    finite = whole.finite()
    before = median(finite.value[: finite.count_before(onset.row) or 1][-SHORT_WINDOW:])
    end = median(after.value[-SHORT_WINDOW:])
    grew = end > max(_MULTIPLIED * before, least)
    return f"{whole.name} rose from {about(before)} to {about(end)}" if grew else None


def _large_updates(onset: OnsetContext) -> str | bool | None:
    if onset.rule is KL_EXPLOSION:
        return _grew(onset, Role.GRAD_NORM) or True
    return _grew(onset, Role.KL, _FAR_KL) or _grew(onset, Role.GRAD_NORM)


def _gamed_a_term(onset: OnsetContext) -> str | None:
    """Evidence that the policy left its reference to win one term of the reward, and gave up another."""
    sign = lost_reward_term(onset.measurements)
    drift = _grew(onset, Role.KL, _FAR_KL)
    if not (sign and drift):
        return None
    return drift if sign == onset.symptom.sign else sign.text


def _improved_despite_kl(onset: OnsetContext) -> str | None:
    reward = onset.measurements.reward
    if reward is None or not onset.measurements.reward_improved or onset.rule is not KL_EXPLOSION:
        return None
    return f"{reward.name} improved all the same"


_NO_ADVANTAGE = (NO_SIGNAL, ZERO_LOSS)
_GOT_WORSE = (REWARD_COLLAPSE, KL_EXPLOSION, ENTROPY_COLLAPSE)

# fmt: off
CANDIDATES = (
    # No gradient from the reward.
    Candidate("answers-cut-off", _NO_ADVANTAGE, _answers_cut_off,
              "The answers hit the length limit before they can be scored.",
              "Raise the maximum completion length, and check that the model can emit its end-of-text token."),
    Candidate("all-groups-wrong", _NO_ADVANTAGE, lambda onset: _reward_stuck(onset, top=False),
              "Hardly any answer earns a reward: the reward function is broken, or the tasks are too hard.",
              "Score a known right answer. If that earns nothing, repair the function; else use easier prompts, "
              "partial credit or more answers for each prompt."),
    Candidate("all-groups-right", _NO_ADVANTAGE, lambda onset: _reward_stuck(onset, top=True),
              "Nearly every answer earns the same high reward: the tasks are too easy, or the reward too lenient.",
              "Score a known wrong answer. If that passes, tighten the reward; else use harder prompts, or stop here."),
    Candidate("reward-ignores-answers", _NO_ADVANTAGE, _equal_for_another_reason,
              "The answers to a prompt may be the same, or the reward may not depend on them.",
              "Print one group. If its answers are equal, sample with a higher temperature; else repair the reward.",
              suspected=True),
    Candidate("equal-rewards", (ZERO_LOSS,), _spread_is_not_logged,
              "If all answers in a group score alike there is no gradient, and this log does not show their spread.",
              "Log reward_std, and check that completions are not all cut off.", suspected=True),
    Candidate("zero-gradient", (ZERO_LOSS,), _spread_without_gradient,
              "There is an advantage, and the gradient is lost on its way to the weights.",
              "Check that some parameters are trainable. With DeepSpeed, upgrade it or leave ZeRO-3."),

    # The policy got worse.
    Candidate("reward-hacking", _GOT_WORSE, _gamed_a_term,
              "The policy has found answers that win one term of the reward at the cost of another.",
              "Read its latest answers. Cap or reweigh the term that it exploits, raise the KL coefficient, and go "
              "back to weights from before the fall.", whole_run=True),
    Candidate("non-finite-update", _GOT_WORSE, _broken_gradient,
              "A broken update may have reached the policy.",
              "Resume from before that, and skip updates whose gradient is not finite.", suspected=True),
    Candidate("reward-hacking", _GOT_WORSE,
              lambda onset: lost_reward_term(onset.measurements) or _improved_despite_kl(onset),
              "The policy may be exploiting a flaw in the reward.",
              "Read its latest outputs. If they score well and are bad, repair the reward and raise the KL "
              "coefficient.", suspected=True),
    Candidate("rate-too-high", (REWARD_COLLAPSE, KL_EXPLOSION), _large_updates,
              "The updates may be too large for what holds the policy in place.",
              "Resume from before the onset at a third of the learning rate, or with a tighter limit on the KL.",
              suspected=True),
    Candidate("endless-answers", _GOT_WORSE, _answers_cut_off,
              "By the end most answers run to the length limit, where they may earn nothing.",
              "Read a few. If they are sound, raise the limit; if they repeat themselves, penalise overlong ones.",
              suspected=True),
    Candidate("policy-narrowed", (ENTROPY_COLLAPSE,), lambda onset: not onset.measurements.reward_improved,
              "The policy may have settled on a few outputs before it found good ones.",
              "Look at a few. If they are all alike, add an entropy bonus or lower the learning rate.", suspected=True),
)
# fmt: on
