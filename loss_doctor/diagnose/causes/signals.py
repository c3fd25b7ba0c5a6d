"""Likely causes of what the reward, the KL, the entropy and the memory show."""

from __future__ import annotations

import numpy as np

from loss_doctor.diagnose.causes.base import Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.display.wording import number
from loss_doctor.model.log import Topic
from loss_doctor.model.run import Role, Series
from loss_doctor.rules.memory_leak import find_leak
from loss_doctor.rules.no_signal import equal_groups
from loss_doctor.stats.robust import FEW, median

_MOSTLY = 0.75  # of the groups or of the answers
_NEAR_AN_END = 0.15  # of the reward's range
_MULTIPLIED = 10.0  # more than a healthy KL or gradient norm gains in a short stretch
_FAR_KL = 1.0  # nats; healthy runs stay far below it for each token


def _since_onset(c: OnsetContext, series: Series | None) -> Series | None:
    return (series.select((series.row >= c.row) & np.isfinite(series.value)) or None) if series else None


def _alike(c: OnsetContext) -> str | None:
    """The proof that most groups score alike from the onset on."""
    if (found := equal_groups(c.measured)) is None:
        return None
    series, shares = found
    shares = shares[series.count_before(c.row) :]
    if not len(shares) or (c.rule != "no-signal" and shares.mean() < _MOSTLY):
        return None
    if series.role is Role.EQUAL_GROUPS:
        return f"{series.name} is {shares.mean():.2f}"
    return f"{series.name} is 0 in {shares.mean():.0%} of the readings"


def _stuck_at(c: OnsetContext, top: bool) -> str | None:
    """A reward that sits at one end of its range. That is taken to reach from 0 to 1 at least."""
    whole = c.run.first(Role.REWARD)
    if whole is None or (reward := _since_onset(c, whole)) is None or not _alike(c) or _cut_off(c):
        return None
    seen, level = whole.finite().value, float(reward.value.mean())
    low, high = min(float(seen.min()), 0), max(float(seen.max()), 1)
    # A level above 1 is the top only if the reward climbed to it.
    if top and high > 1 and seen[0] > high - _NEAR_AN_END * (high - low):
        return None
    gap = high - level if top else level - low
    return f"{_alike(c)} and {reward.name} stays near {number(level)}" if gap <= _NEAR_AN_END * (high - low) else None


def _equal_for_another_reason(c: OnsetContext) -> str | None:
    return None if _cut_off(c) or _stuck_at(c, top=True) or _stuck_at(c, top=False) else _alike(c)


def _cut_off(c: OnsetContext) -> str | None:
    series = _since_onset(c, c.run.first(Role.CUT_OFF))
    share = median(series.value[-FEW:]) if series else 0
    return f"{series.name} is {number(share)}" if series and _MOSTLY <= share <= 1 else None


def _spread_without_gradient(c: OnsetContext) -> str | None:
    spread, norm = (_since_onset(c, c.run.first(role)) for role in (Role.REWARD_SPREAD, Role.GRAD_NORM))
    if spread is None or norm is None or norm.value.any() or _alike(c) or _cut_off(c) or not median(spread.value) > 0:
        return None
    return f"{norm.name} is 0 although {spread.name} is near {number(median(spread.value))}"


def _broken_gradient(c: OnsetContext) -> str | None:
    """Such as came before the reward's fall, and is no effect of it."""
    norm = c.run.first(Role.GRAD_NORM)
    if norm is None or np.isfinite(norm.value[-1]):
        return None
    first = int(np.flatnonzero(np.append(True, np.isfinite(norm.value)))[-1])
    return f"{norm.name} is not finite from {norm.moment(first)}" if first <= norm.count_before(c.row) + 1 else None


def _grew(c: OnsetContext, role: Role, least: float = 0) -> str | None:
    whole = c.run.first(role)
    if whole is None or (after := _since_onset(c, whole)) is None:
        return None
    finite = whole.finite()
    before, end = median(finite.value[: finite.count_before(c.row) or 1][-FEW:]), median(after.value[-FEW:])
    grew = end > max(_MULTIPLIED * before, least)
    return f"{whole.name} went from {number(before)} to {number(end)}" if grew else None


def _large_updates(c: OnsetContext) -> str | None:
    return None if _broken_gradient(c) else _grew(c, Role.KL, _FAR_KL) or _grew(c, Role.GRAD_NORM)


def _leak(c: OnsetContext) -> object:
    out_of_memory = c.says(Topic.GPU_MEMORY) or c.says(Topic.HOST_MEMORY)
    if c.rule != "crash":
        return find_leak(c.measured, 0, lambda series: series.name == c.symptom.series)
    # The host's memory does not fill the GPU, nor the GPU's the host.
    elsewhere = ("rss", "cpu", "host", "proc.memory") if c.says(Topic.GPU_MEMORY) else ("gpu", "cuda", "vram")
    return out_of_memory and find_leak(c.measured, among=lambda one: not any(w in one.name.lower() for w in elsewhere))


# fmt: off
CANDIDATES = (
    Candidate("memory-leak", "memory-leak crash", _leak,
              "{0}, so something is kept from every step: often a tensor along with its graph, or a list of outputs.",
              "Store loss.item() or tensor.detach().cpu(), not tensors, and bound any cache or buffer."),

    # No gradient from the reward.
    Candidate("answers-cut-off", "no-signal zero-loss", _cut_off,
              "{0}: the answers hit the length limit before they can be scored.",
              "Raise the maximum completion length, and check that the model can emit its end-of-text token."),
    Candidate("all-groups-wrong", "no-signal zero-loss", lambda c: _stuck_at(c, top=False),
              "{0}: hardly any answer earns a reward. The reward function may be broken, or the tasks too hard.",
              "Score a known right answer. If that earns nothing, repair the function; else use easier prompts, "
              "partial credit or more answers for each prompt."),
    Candidate("all-groups-right", "no-signal zero-loss", lambda c: _stuck_at(c, top=True),
              "{0}: nearly every answer earns the full reward. The tasks may be too easy, or the reward too lenient.",
              "Score a known wrong answer. If that passes, tighten the reward; else use harder prompts, or stop here."),
    Candidate("reward-ignores-answers", "no-signal zero-loss", _equal_for_another_reason,
              "{0}: the answers to a prompt are the same, or the reward does not depend on them.",
              "Print one group. If its answers are equal, sample with a higher temperature; else repair the reward."),
    Candidate("equal-rewards", "zero-loss", lambda c: c.measured.is_reinforcement and not equal_groups(c.measured),
              "The log shows no spread of rewards. If all answers in a group score alike there is no gradient.",
              "Log reward_std, and check that completions are not all cut off.", suspected=True),
    Candidate("zero-gradient", "zero-loss", _spread_without_gradient,
              "{0}, so there is an advantage, and the gradient is lost on its way to the weights.",
              "Upgrade DeepSpeed or leave ZeRO-3, and check that some parameters are trainable."),

    # The policy got worse.
    Candidate("non-finite-update", "reward-collapse kl-explosion entropy-collapse", _broken_gradient,
              "{0}, so a broken update may have reached the policy.",
              "Resume from before that, skip updates whose gradient is not finite, and clamp the KL estimator."),
    Candidate("rate-too-high", "reward-collapse kl-explosion", _large_updates,
              "{0}, so the updates may be too large for what holds the policy near its reference.",
              "Resume from before the onset with a lower rate, and raise the KL coefficient (beta)."),
    Candidate("policy-narrowed", "entropy-collapse", lambda c: True,
              "The policy settled on a few answers, so it has nothing new to learn from.",
              "Lower the rate, add an entropy bonus or raise the upper clip, and check that one stock answer "
              "cannot earn the reward.", suspected=True),
    Candidate("endless-answers", "reward-collapse kl-explosion entropy-collapse", _cut_off,
              "{0}: by the end the answers run to the length limit, where they earn nothing.",
              "Read a few. If they are sound, raise the limit; if they repeat themselves, penalise overlong ones."),
    Candidate("policy-left-its-best", "reward-collapse kl-explosion", lambda c: True,
              "A few large or noisy updates can spoil a policy, which then gathers only poor data to learn from.",
              "Keep the weights from before the onset. Lower the rate or enlarge the batch, and check that the "
              "tasks and the reward did not change there.", suspected=True, last_resort=True),
)
# fmt: on
