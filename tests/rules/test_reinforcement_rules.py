"""Reward, KL, entropy and the spread within groups."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import NAN, SAMPLES, falling, finding, lines, scan_one, write

from loss_doctor.diagnose import diagnose
from loss_doctor.measure.collapse import collapse_of
from loss_doctor.measure.curve import Curve
from loss_doctor.model.results import SEVERITIES
from loss_doctor.model.run import Live
from loss_doctor.model.series import Role
from loss_doctor.settings import Settings, load_settings
from loss_doctor.stats.estimate import Certainty


def log(**series):
    """JSON lines. A double underscore in a name stands for a slash."""
    names = [name.replace("__", "/") for name in series]
    rows = enumerate(zip(*series.values(), strict=True), 1)
    return "".join(json.dumps({"step": n, **dict(zip(names, map(float, row), strict=True))}) + "\n" for n, row in rows)


def jitter(length, size=0.02, seed=0):
    return np.random.default_rng(seed).normal(0, size, length)


def learning(length):
    return 0.9 - 0.7 * np.exp(-8 * np.arange(length) / length) + jitter(length)


def collapsing(length, at):
    return np.where(np.arange(length) < at, learning(length), 0.02 + jitter(length, 0.005))


def told(diagnosis):
    return [
        (found.rule, found.severity)
        for found in diagnosis.findings
        if found.severity != "info" and found.caused_by is None
    ]


def live(diagnosis):
    return diagnose(replace(diagnosis._run, live=Live(job_alive=True)), Settings(), "run")


def causes(diagnosis, rule):
    return [cause.name for cause in finding(diagnosis, rule).causes]


@pytest.mark.parametrize("length", [12, 28, 300, 20_000])
def test_a_collapse_needs_no_loss(scan, length):
    diagnosis = scan(log(reward=collapsing(length, length * 2 // 3)))
    assert told(diagnosis) == [("reward-collapse", "error")]
    assert finding(diagnosis, "reward-collapse").step == pytest.approx(length * 2 // 3, abs=1 + length / 50)


@pytest.mark.parametrize("reward", [[0.61, 0.64, 0.6, 0.02, 0, 0], 1000 * collapsing(100, 60) - 1200])
def test_a_high_start_and_a_negative_return(scan, reward):
    assert told(scan(log(reward=reward))) == [("reward-collapse", "error")]


def test_a_late_fall_is_a_warning(scan):
    assert told(scan(log(reward=collapsing(300, 285)))) == [("reward-collapse", "warning")]


def test_so_is_a_dip_like_one_that_it_came_back_from(scan):
    reward = collapsing(300, 250)
    reward[120:160] = 0.05
    assert told(scan(log(reward=reward))) == [("reward-collapse", "warning")]


def test_a_curriculum_is_no_failure(scan):
    text = log(reward=collapsing(300, 150), eval__reward=np.linspace(0, 1, 300) + jitter(300))
    assert told(scan(text)) == [("reward-collapse", "warning")]


@pytest.mark.parametrize(
    ("length", "at", "verdict"), [(100, 60, "warning"), (600, 500, "warning"), (300, 150, "failed")]
)
def test_a_live_run_gets_time_to_come_back(scan, length, at, verdict):
    assert live(scan(log(reward=collapsing(length, at)))).verdict == verdict


NOISES = {
    "normal": lambda mean, random: mean + random.normal(0, 0.1, len(mean)),
    "won or lost": lambda mean, random: random.binomial(1, mean) * 1.0,
    "groups of eight": lambda mean, random: random.binomial(8, mean) / 8,
    "heavy tails": lambda mean, random: mean + 0.05 * random.standard_t(2, len(mean)),
    "moving mean": lambda mean, random: mean + np.convolve(random.normal(0, 0.02, len(mean) + 9), np.ones(10), "valid"),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("length", [6, 12, 28, 100, 2000])
def test_healthy_noisy_rewards_never_fail(noise, length):
    time = np.linspace(0, 1, length)
    saturating = 0.9 - 0.8 * np.exp(-8 * time)
    for mean in (0.1 + 0.6 * time, saturating, saturating * np.where(abs(time - 0.5) < 0.1, 0.2, 1)):
        for seed in range(8):
            fall = collapse_of(Curve(NOISES[noise](mean, np.random.default_rng(seed)), higher_is_better=True))
            assert not (fall and fall.certainty is Certainty.SURE)


@pytest.mark.parametrize("values", [[0.0] * 50, [1e308, -1e308] * 20, [5e-324, 0.0] * 20])
def test_odd_rewards(scan, values):
    found = {finding.rule for finding in scan(log(loss=jitter(len(values), seed=1), reward=values)).findings}
    assert found == {"inconclusive"}


def test_a_loss_may_explode_while_the_reward_improves(scan):
    loss = np.geomspace(0.01, 1e4, 300) * np.exp(jitter(300))
    assert told(scan(log(loss=loss, reward=learning(300)))) == []
    stuck = scan(log(loss=loss, reward=jitter(300)))
    assert (told(stuck), live(stuck).verdict) == ([("divergence", "error")], "warning")


def test_a_reward_that_only_left_a_trough_has_not_improved(scan):
    assert scan(log(reward=np.interp(np.arange(300), [0, 150, 300], [1, 0, 0.2]) + jitter(300))).status != "healthy"


@pytest.mark.parametrize(
    ("reward", "cause"),
    [([0] * 6, "all-groups-wrong"), ([1] * 6, "all-groups-right"), ([3, 5, 4] * 2, "reward-ignores-answers")],
)
def test_equal_groups_have_different_cures(scan, reward, cause):
    diagnosis = scan(log(loss=[0] * 6, grad_norm=[0] * 6, reward=reward, reward_std=[0] * 6))
    assert (told(diagnosis), causes(diagnosis, "no-signal")) == ([("no-signal", "error")], [cause])


def test_answers_that_are_cut_off(scan):
    diagnosis = scan(log(reward=[0] * 6, reward_std=[0] * 6, completions__clipped_ratio=[1] * 6))
    assert causes(diagnosis, "no-signal") == ["answers-cut-off"]


def test_equal_rewards_are_not_blamed_beside_a_spread(scan):
    diagnosis = scan(log(loss=[0] * 9, grad_norm=[0] * 9, reward=[0.6] * 9, reward_std=[0.15] * 9))
    assert causes(diagnosis, "zero-loss") == ["zero-gradient"]


@pytest.mark.parametrize(("share", "expected"), [(0.4, []), (0.9, [("no-signal", "warning")])])
def test_most_groups_alike(scan, share, expected):
    text = log(loss=jitter(50), reward=learning(50), frac_reward_zero_std=share + jitter(50))
    assert told(scan(text)) == expected


@pytest.mark.parametrize(("length", "verdict"), [(100, "warning"), (200, "failed")])
def test_a_live_run_may_wait_for_its_first_reward(scan, length, verdict):
    assert live(scan(log(reward=[0] * length, reward_std=[0] * length))).verdict == verdict


def runaway(length, at, end=50):
    return np.append(np.linspace(0, 0.03, at), np.geomspace(0.05, end, length - at))


def test_a_runaway_and_its_collapse_are_one_incident(scan):
    diagnosis = scan(log(reward=collapsing(28, 20), kl=runaway(28, 18)))
    assert (told(diagnosis), causes(diagnosis, "kl-explosion")) == ([("kl-explosion", "error")], ["rate-too-high"])
    assert live(diagnosis).verdict == "warning"


@pytest.mark.parametrize("kl", [runaway(100, 70), [0.001, 0.002, 0.004, 3, 40, 900]])
def test_a_runaway_alone_is_a_warning(scan, kl):
    assert told(scan(log(reward=0.5 + jitter(len(kl)), kl=kl))) == [("kl-explosion", "warning")]


@pytest.mark.parametrize(
    "kl", [np.linspace(0, 25, 100), 10 * np.linspace(0, 1, 100) ** 3, np.where(np.arange(100) % 33, 0.02, 1e6)]
)
def test_steady_growth_and_lone_spikes_are_no_runaway(scan, kl):
    assert told(scan(log(loss=jitter(100), reward=0.5 + jitter(100), kl=kl))) == []


def test_the_kl_of_a_vae_is_a_term_of_its_loss(scan):
    diagnosis = scan(log(loss=falling(100), recon_loss=falling(100), kl_loss=runaway(100, 70), kl=runaway(100, 70)))
    assert told(diagnosis) == []
    assert "kl_loss" in [series.name for series in diagnosis._run.with_role(Role.LOSS)]


def test_a_kl_term_that_is_nan_is_still_seen(scan):
    text = log(loss=jitter(60), reward=learning(60), kl_loss=[0.1] * 30 + [NAN] * 30)
    assert finding(scan(text), "nan").series == "kl_loss"


@pytest.mark.parametrize("start", [0.05, 1, 40, -0.69])
def test_entropy_is_judged_by_its_own_start_and_the_reward(scan, start):
    entropy = start * np.geomspace(1, 0.005, 60)

    def beside(reward):
        return told(scan(log(loss=jitter(60), reward=reward, entropy_loss=entropy)))

    assert beside(learning(60)) == []
    assert beside(0.3 + jitter(60)) == [("entropy-collapse", "warning")]
    assert beside(collapsing(60, 35)) == [("entropy-collapse", "error")]


def test_entropies_that_may_fall(scan):
    assert told(scan(log(loss=falling(60), entropy=np.geomspace(2, 0.01, 60)))) == []
    assert told(scan(log(loss=jitter(60), reward=jitter(60), entropy_loss=np.linspace(-1.4, 1, 60)))) == []


@pytest.mark.parametrize(
    ("role", "names"),
    [
        (Role.REWARD, "reward rewards/format/mean objective/scores objective/rlhf_reward critic/score/mean"),
        (Role.REWARD, "critic/rewards/mean rollout/ep_rew_mean eval/mean_reward"),
        (Role.KL, "kl objective/kl policy/approxkl_avg actor/ppo_kl actor/kl_loss actor/reward_kl_penalty train/approx_kl"),
        (Role.ENTROPY, "entropy objective/entropy policy/entropy_avg actor/entropy actor/entropy_loss train/entropy_loss"),
    ],
)  # fmt: skip
def test_the_trainers_names(scan, role, names):
    columns = dict.fromkeys(("loss", "episode_reward", *names.split()), falling(20))
    assert {series.name for series in scan(log(**columns))._run.with_role(role)} >= set(names.split())


@pytest.mark.parametrize(
    ("rule", "key", "series", "strict", "loose"),
    [
        ("reward-collapse", "lost-share", {"reward": np.maximum(collapsing(100, 60), 0.55 * (np.arange(100) > 9))}, 0.3, 0.9),
        ("reward-collapse", "live-readings", {"reward": collapsing(100, 60)}, 20, 50),
        ("no-signal", "least-share", {"frac_reward_zero_std": [0.6] * 100}, 0.5, 0.7),
        ("no-signal", "live-readings", {"reward_std": [0] * 100}, 50, 150),
        ("kl-explosion", "least-kl", {"reward": jitter(100), "kl": runaway(100, 70)}, 1, 500),
        ("entropy-collapse", "share-left", {"reward": jitter(100), "entropy": np.geomspace(1, 0.2, 100)}, 0.3, 0.1),
        ("memory-leak", "least-growth", {"mem": np.linspace(100, 150, 100)}, 0.1, 0.9),
        ("idle-gpu", "least-use", {"gpu_util": [40] * 100}, 0.5, 0.3),
    ],
)  # fmt: skip
def test_settings(scan, tmp_path, rule, key, series, strict, loose):
    run = scan(log(loss=falling(100), **series))._run
    run = replace(run, live=Live(job_alive=True) if key.startswith("live") else None)

    def weight(value):
        settings = load_settings(write(tmp_path, f"[rules.{rule}]\n{key} = {value}\n", "settings.toml"))
        findings = diagnose(run, settings, "run").findings
        return sum(1 + SEVERITIES.index(found.severity) for found in findings if found.rule == rule)

    assert weight(strict) > weight(loose)


def test_the_grpo_sample_is_one_incident_led_by_its_kl():
    diagnosis = scan_one(SAMPLES / "grpo_collapse.log")
    assert [found.rule for found in diagnosis.findings if found.caused_by is None] == ["kl-explosion"]
    assert causes(diagnosis, "kl-explosion") == ["rate-too-high"]


def test_a_run_that_keeps_under_half_of_its_gain_is_not_healthy(scan):
    def run(end):
        reward = np.concatenate((np.linspace(0.1, 0.8, 60), np.full(40, 0.8), np.full(100, end)))
        return scan(lines(falling(200), ep_rew_mean=reward + np.random.default_rng(0).normal(0, 0.02, 200)))

    assert [run(end).status for end in (0.6, 0.38, 0.15)] == ["healthy", "inconclusive", "failed"]
    assert "noise" not in str(run(0.38).findings)
