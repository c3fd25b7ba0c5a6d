import math
import re

import curves
import numpy as np
import pytest
from helpers import NAN, alarms, falling, finding, lines

from loss_doctor import check

RNG = np.random.default_rng(0)
GOOD = falling()
FLAT = 2 + RNG.normal(0, 0.02, 400)


def changed(start, stop, factor, losses=GOOD):
    losses = losses.copy()
    losses[start:stop] *= factor
    return losses


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        (changed(300, None, NAN), [("nan", "error", 300)]),
        (changed(399, None, math.inf), [("nan", "error", 399)]),
        (changed(0, None, NAN), [("nan", "error", 0)]),
        (changed(200, 201, NAN), [("nan", "warning", 200)]),
        (changed(300, None, NAN, changed(290, 292, NAN)), [("nan", "error", 290)]),
        (changed(300, None, NAN, changed(50, 51, NAN)), [("nan", "warning", 50), ("nan", "error", 300)]),
        (np.append(GOOD, [NAN, NAN, 1, NAN, NAN, NAN, 1]), [("nan", "error", 400)]),
        (changed(20, None, np.linspace(9, 3, 380) * GOOD[20] / GOOD[20:]), [("divergence", "error", 20)]),
        (changed(300, None, 100, np.geomspace(1, 1e-4, 400).clip(1e-3) * FLAT), [("divergence", "error", 300)]),
        (changed(300, None, 5), [("divergence", "error", 300)]),
        ([2.3, 1.4, 0.9, 4e3, 70, 9e5, 300], [("divergence", "error", 3)]),
        (changed(394, None, 50), [("divergence", "error", 394)]),
        (changed(399, None, 5), [("spike", "warning", 399)]),
        (changed(1, None, 5, FLAT), [("divergence", "error", 1)]),
        (np.append(GOOD[:160:12], GOOD[-19:] * 3.3), [("divergence", "error", 14)]),
        (changed(300, None, 1.3), [("level-shift", "warning", 300)]),
        (changed(340, None, 1.2, changed(260, None, 1.3)), [("level-shift", "warning", 260), ("level-shift", "warning", 340)]),
        (changed(200, 205, 3), [("spike", "warning", 200)]),
        (changed(20, 24, 2.5), [("spike", "warning", 20)]),
        (changed(300, None, 0), [("zero-loss", "error", 300)]),
        (changed(300, None, 1e-4), [("zero-loss", "error", 300)]),
        (np.append(GOOD, [GOOD[-1]] * 30), [("frozen", "error", 399)]),
        (FLAT, [("no-learning", "error", 0)]),
        (np.append([2.9, 2.6, 2.4], math.log(10) + (FLAT - 2) / 10), [("no-learning", "error", 0)]),
    ],
)  # fmt: skip
def test_faults(losses, expected):
    assert alarms(check(losses)) == expected


@pytest.mark.parametrize(
    "losses",
    [
        [2.5],
        [2.5, 2.6, 2.4],
        FLAT[:20],
        GOOD - 3,
        np.linspace(2.28, 2.25, 20_000) + RNG.normal(0, 0.02, 20_000),
        changed(392, None, 1.06),  # augmentation switched off for the last epochs
        np.append(np.linspace(0.07, 1.4, 12), np.geomspace(1.4, 0.3, 388)),  # a detector's warm-up
        np.geomspace(2, 1e-7, 300).round(4),  # a perfect fit, printed coarsely
        GOOD.round(1),
        changed(200, None, 0.1),
        100 + GOOD,
        2.31 + 1.5 * np.exp(-np.arange(400) / 4) + FLAT - 2,  # it ends near ln(10), but came from far above
    ],
)
def test_what_is_normal(losses):
    assert alarms(check(losses)) == []


def test_a_first_sum_of_one_step_divided_by_the_whole_interval():
    assert alarms(check(changed(0, 1, 0.01), steps=np.arange(400) * 100)) == []


@pytest.mark.parametrize("length", [500, 2000, 50_000])
@pytest.mark.parametrize("floor", [1, 1e-4])
@pytest.mark.parametrize("trouble", ["jump", "late jump", "hump", "spikes"])
def test_plain_trouble_is_never_healthy(trouble, floor, length):
    losses = (floor + 5 * np.exp(-40 * np.arange(length) / length)) * np.exp(RNG.normal(0, 0.1, length))
    half = length // 2
    if trouble == "hump":
        losses[half : half + length // 4] *= 1 + 29 * np.hanning(length // 4)
    elif trouble == "spikes":
        losses[np.linspace(length // 4, length - 5, 50).astype(int)] *= 100
    else:
        losses[half if trouble == "jump" else -6 :] *= 4
    assert check(losses).verdict != "healthy"


def test_the_drift_of_a_smoothed_loss_is_no_level_shift():
    rng = np.random.default_rng(0)
    drifting = (curves.noisy("smoothed", falling(150, noise=0), rng) for _ in range(100))
    assert [found for losses in drifting if (found := alarms(check(losses)))] == []


def test_a_negative_loss_that_only_rises_may_be_an_objective():
    assert check(np.linspace(-2000, -300, 100) * FLAT[:100] / 2).verdict == "warning"


@pytest.mark.parametrize(("interval", "verdict"), [(20, "healthy"), (1, "failed")])
def test_a_first_reading_may_be_one_step_over_a_whole_interval(interval, verdict):
    losses = changed(0, 1, 1 / 20, FLAT * np.linspace(1, 0.8, 400))
    assert check(losses, steps=1 + interval * np.arange(400)).verdict == verdict


@pytest.mark.parametrize(("reward", "verdict"), [(np.linspace(0, 1, 400), "healthy"), (FLAT, "failed")])
def test_an_exploding_rl_loss_is_judged_by_its_reward(scan, reward, verdict):
    text = lines(changed(200, None, 1e4, FLAT), reward=reward, kl=FLAT).replace("loss", "policy_loss")
    assert scan(text).verdict == verdict


def test_a_slow_creep():
    steps = np.arange(100_000)
    losses = (
        (3.4 + 8 / (1 + steps / 100)) * (1 + 0.15 * (steps / 40_000 - 1.5).clip(0)) * RNG.normal(1, 0.01, len(steps))
    )
    ((rule, _, index),) = alarms(check(losses))
    assert (rule, 58_000 < index < 66_000) == ("level-shift", True)


def test_a_spike_says_when_it_recovered():
    spike = finding(check(changed(200, 205, 3), steps=range(0, 4000, 10)), "spike")
    assert (spike.last_good_step, spike.step, spike.recovered_step) == (1990, 2000, 2050)


def test_a_spike_does_not_claim_to_be_back_when_the_level_rose_with_it():
    spike = finding(check(changed(300, 304, 9, changed(300, None, 5))), "spike")
    before, after = re.search(r"from (\S+) .* was down to (\S+)", spike.message).groups()
    assert (float(before), float(after)) == pytest.approx((1, 5), rel=0.05)


def test_a_plateau_is_only_noted():
    diagnosis = check(np.append(GOOD, FLAT.repeat(2) / 2))
    assert (diagnosis.verdict, finding(diagnosis, "plateau").severity) == ("healthy", "info")


@pytest.mark.parametrize(
    "text",
    [
        lines(FLAT, first=5000),
        "Resuming from checkpoint\n" + lines(FLAT),
        "".join(
            f"step {n}00 loss {GOOD[n]}\n" + ("The grad norm is nan. Skipping.\n" if n > 350 else "")
            for n in range(400)
        ),
        "model: stable-diffusion\n" + lines(FLAT),
        lines(FLAT, val_loss=[GOOD[n] if n % 50 == 0 else None for n in range(400)]),
        lines(changed(200, None, 4), d_loss=FLAT).replace("| loss", "| g_loss"),
        lines(RNG.normal(0, 1, 400)).replace("loss", "policy_loss"),
        lines([0] * 60, grad_norm=[0.3] * 60, reward=np.linspace(0, 1, 60)),
        lines(np.linspace(0, 0.01, 60), grad_norm=[0.3] * 60, reward=np.linspace(0, 1, 60)),
        lines(np.linspace(0.6931, 0.684, 300), **{"rewards/chosen": FLAT}),
        lines(GOOD, grad_norm=[math.inf if n < 9 or n % 97 == 0 else 1 for n in range(400)]),
        lines(GOOD, loss_scale=[2.0 ** max(15, 32 - n) for n in range(400)]),
        lines(changed(370, None, 1.9), lr=[1 - n % 370 / 370 for n in range(400)]),
    ],
)
def test_what_is_normal_given_the_rest_of_the_log(scan, text):
    assert alarms(scan(text)) == []


def after(onset, before, then):
    return [before] * onset + [then] * (400 - onset)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (lines(changed(301, None, 0), grad_norm=after(300, 1, NAN)), ("nan", "error", 300)),
        (lines(GOOD, loss_bbox=after(300, 1, NAN)), ("nan", "error", 300)),
        (lines(GOOD, loss_unused=after(0, 1, NAN)), ("nan", "warning", 0)),
        (lines(GOOD, val_loss=after(300, None, NAN)), ("nan", "warning", 300)),
        (lines(GOOD) + "Loss is nan, stopping training\n", ("nan", "error", 399)),
        (lines(FLAT[:20], grad_norm=[0] * 20), ("no-learning", "error", 0)),
        (lines([0] * 60, grad_norm=[0] * 60, reward=[1] * 60), ("zero-loss", "error", 0)),
        (lines(GOOD, grad_norm=after(350, 1, NAN)), ("grad-norm", "error", 350)),
        (lines(GOOD, grad_norm=changed(200, 204, 900, FLAT)), ("grad-norm", "warning", 200)),
        (lines(GOOD, grad_norm=changed(300, None, 900, FLAT)), ("grad-norm", "warning", 300)),
        (lines(GOOD, loss_scale=[2.0 ** min(16, 399 - n) for n in range(400)]), ("loss-scale", "error", 384)),
        (lines(GOOD, val_loss=[None if n % 20 else 2 + abs(n - 100) / 200 for n in range(400)]), ("overfitting", "warning", 100)),
        (lines(changed(300, None, NAN)) + lines(GOOD[250:], first=251), ("nan", "warning", 300)),
        (lines(changed(300, None, 50)) + lines(GOOD[250:], first=251), ("divergence", "warning", 300)),
    ],
)  # fmt: skip
def test_faults_that_need_the_rest_of_the_log(scan, text, expected):
    assert alarms(scan(text)) == [expected]


def test_megatron_leaves_nan_off_the_line(scan):
    row = " iteration {}/ 900 | {}grad norm: {} | number of skipped iterations: {} |\n"
    skipped = "".join(row.format(n, "", "0.0", 1) for n in range(1, 4))
    good = "".join(row.format(n, f"lm loss: {GOOD[n]:E} | ", "1.0", 0) for n in range(4, 30))
    assert alarms(scan(skipped + good + row.format(30, "", "nan", 1))) == []
    diagnosis = scan(skipped + good + "".join(row.format(n, "", "nan", 0) for n in range(30, 33)))
    assert (diagnosis.verdict, finding(diagnosis, "nan").step) == ("failed", 30)
    negative = "".join(row.format(n, "", "1.0", 0) for n in range(30, 33))
    assert alarms(scan(skipped + good + negative)) == []


def test_rules_that_could_not_run_say_why():
    skipped = {skip.rule: skip.reason for skip in check(GOOD, ignore="spike").skipped}
    assert (skipped["overfitting"], skipped["spike"]) == ("no evaluation loss in the log", "ignored")


def test_a_long_hump_counts_however_noisy_each_reading_is(scan):
    losses = falling(150, noise=0.3)
    losses[90:] *= 1 + 4 * np.exp(-np.arange(60) / 20)
    assert ("spike", "warning", 90) in alarms(scan(lines(losses)))
