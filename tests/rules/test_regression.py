import re
from dataclasses import replace

import numpy as np
import pytest
from benchmarks.baseline_rates import Replay, rates
from helpers import NAN, SAMPLES, alarms, event_file, falling, finding, lines, scan_one, write

from loss_doctor import LossDoctorError
from loss_doctor.diagnose import diagnose
from loss_doctor.model.results import Points
from loss_doctor.settings import Settings
from loss_doctor.stats.comparison import Gap

GOOD = falling()
STEPS = np.arange(400)


def evaluated(losses, every=40):
    return [loss if n % every == every - 1 else None for n, loss in enumerate(losses)]


def policy(gain=0.6, seed=0, offset=0.2, loss="policy_loss"):
    random = np.random.default_rng(seed)
    rewards = offset + gain * (1 - np.exp(-STEPS / 80)) + random.normal(0, 0.05, 400)
    losses = (f" {loss} {value:.4f}" if loss else "" for value in random.normal(seed, 0.1, 400))
    return "".join(f"step {10 * n}{text} reward {rewards[n]:.4f}\n" for n, text in enumerate(losses))


@pytest.fixture
def baselines(tmp_path):
    return lambda *logs: [write(tmp_path, log, f"old{n}.log") for n, log in enumerate(logs)]


@pytest.fixture
def stopped_at(tmp_path):
    def replay(log, baseline):
        old = Replay(write(tmp_path, baseline, "old.log"), looks=1).whole
        return Replay(write(tmp_path, log), looks=20).stopped_at((old,))

    return replay


def test_rates_on_generated_pairs(tmp_path):
    assert min(rates(tmp_path, 40)) >= 0.95


def test_samples_of_another_seed_and_format_pass():
    assert scan_one(SAMPLES / "healthy-other-seed.log", baseline=SAMPLES / "tensorboard-healthy").verdict == "healthy"


def test_says_by_how_much_and_obeys_the_tolerance(scan, tmp_path):
    old, worse = write(tmp_path, lines(GOOD), "old.log"), lines(falling(seed=1)[:300] * 1.1)
    assert finding(scan(worse, baseline=old), "regression").size == pytest.approx(0.1, abs=0.01)
    assert scan(worse, baseline=old, tolerance=0.15).verdict == "healthy"
    assert scan(lines(GOOD * 0.8), baseline=old).verdict == "healthy"


def test_several_baselines_give_the_spread_between_seeds(scan, tmp_path):
    seeds = [write(tmp_path, lines(falling(seed=n) * level), f"{n}.log") for n, level in enumerate((1, 0.93, 1.07))]
    run = lines(falling(seed=9) * 1.09)
    assert (scan(run, baseline=seeds[0]).verdict, scan(run, baseline=seeds).verdict) == ("failed", "healthy")


def test_a_pass_gives_its_numbers(scan, baselines):
    old = baselines(lines(GOOD, val_loss=evaluated(falling(noise=0) + 0.5)))
    diagnosis = scan(lines(falling(seed=1), eval_loss=evaluated(falling(noise=0) + 0.52)), baseline=old)
    training, evaluation = diagnosis.comparison
    assert (training.series, training.first_step, training.last_step, training.passed) == ("loss", 301, 400, True)
    assert (evaluation.series, evaluation.first_step, evaluation.last_step) == ("eval_loss", 320, 400)
    assert (evaluation.value, evaluation.baseline) == pytest.approx((1.523, 1.503), abs=0.001)
    assert 1.03 < evaluation.limit / evaluation.baseline < 1.08
    assert (diagnosis.verdict, diagnosis.notices) == ("healthy", ())


def test_an_evaluation_loss_fails_by_itself(scan, baselines):
    smooth = falling(noise=0)
    old = baselines(*(lines(falling(seed=n), val_loss=evaluated(smooth * (1 + n / 100))) for n in range(3)))
    diagnosis = scan(lines(GOOD, val_loss=evaluated(smooth * np.where(STEPS < 180, 1, 1.13))), baseline=old)
    found = finding(diagnosis, "regression")
    assert (found.severity, found.series, found.step) == ("error", "val_loss", 200)
    assert [comparison.passed for comparison in diagnosis.comparison] == [True, False]


@pytest.mark.parametrize(("offset", "loss"), [(0.2, "policy_loss"), (-0.6, "policy_loss"), (0.2, None)])
def test_a_policy_is_compared_by_its_reward(scan, baselines, offset, loss):
    old = baselines(policy(offset=offset, loss=loss))
    same, better, worse = (scan(policy(gain, 1, offset, loss), baseline=old) for gain in (0.58, 0.9, 0.4))
    assert (same.verdict, better.verdict, finding(worse, "regression").severity) == ("healthy", "healthy", "error")
    (reward,) = worse.comparison
    assert (reward.series, reward.last_step, reward.higher_is_better) == ("reward", 3990, True)
    assert reward.value < reward.limit < reward.baseline


def test_a_loss_near_zero_is_judged_by_ratio():
    def is_worse(end):
        ours, theirs = (Points(STEPS * 1.0, level + 2 * np.exp(-STEPS / 20)) for level in (end, 2e-4))
        return Gap(ours, [theirs], 0.03).is_worse

    assert (is_worse(2.8e-4), is_worse(1e-3)) == (False, True)


@pytest.mark.parametrize("spread", [0, 0.02, 0.3])
def test_more_baselines_never_blunt_it(spread):
    def limit(*curves):
        return Gap(Points(STEPS * 1.0, GOOD), [Points(STEPS * 1.0, curve) for curve in curves], 0.03).limit

    seeds = [falling(seed=n) * (1 + spread * n) for n in range(1, 6)]
    assert limit(*seeds) <= max(map(limit, seeds)) * (1 + 1e-12)
    assert spread or limit(*seeds) < np.mean([limit(seed) for seed in seeds])


def test_the_steep_fall_of_a_few_epochs_is_not_noise():
    epochs, losses = np.arange(1.0, 6), np.array([2, 0.8, 0.5, 0.42, 0.4])
    assert Gap(Points(epochs, losses * 1.1), [Points(epochs, losses)], 0.03).is_worse


def test_a_wild_run_does_not_widen_its_own_limit():
    wild = Points(STEPS * 1.0, 2 * falling(noise=0) * np.exp(np.random.default_rng(0).normal(0, 2, 400)))
    gap = Gap(wild, [Points(STEPS * 1.0, GOOD)], 0.03)
    assert gap.limit < 1.25 * gap.baseline


def test_a_short_baseline_does_not_hide_the_end(scan, baselines):
    old = baselines(lines(GOOD[:100]), lines(GOOD), lines(GOOD))
    diagnosis = scan(lines(falling(seed=1) * np.where(STEPS < 200, 1, 1.1)), baseline=old)
    assert (finding(diagnosis, "regression").step, diagnosis.comparison[0].baselines) == (201, 1)
    assert re.search("left out.*old0.log, .*old2.log", diagnosis.notices[0])


@pytest.mark.parametrize(
    ("log", "baseline", "notice"),
    [
        (lines(GOOD[:100]), lines(GOOD), "only part of the baseline: steps 1-100 of 1-400"),
        (lines(GOOD[300:], first=301), lines(GOOD), "only part of the baseline: steps 301-400 of 1-400"),
        (lines(GOOD), lines(GOOD[:100]), "The baseline ends at step 100 of 400"),
        (lines(GOOD), lines(GOOD, val_loss=evaluated(GOOD)), "The baseline's val_loss was not compared"),
        (lines(GOOD, val_loss=evaluated(GOOD)), lines(GOOD), "val_loss was not compared: the baseline"),
        (
            lines(GOOD, val_ppl=evaluated(np.exp(GOOD))),
            lines(GOOD, val_loss=evaluated(GOOD)),
            "val_ppl was not compared",
        ),
    ],
    ids=["short", "resumed", "long", "no evaluation", "none in the baseline", "another measure"],
)
def test_says_what_it_could_not_compare(scan, baselines, log, baseline, notice):
    diagnosis = scan(log, baseline=baselines(baseline))
    assert (diagnosis.verdict, notice in " ".join(diagnosis.notices)) == ("healthy", True)


def test_a_gap_that_widens_is_dated_from_where_it_opens(scan, baselines):
    widening = falling(seed=1) * (1 + np.maximum(STEPS - 100, 0) / 300)
    assert 100 < finding(scan(lines(widening), baseline=baselines(lines(GOOD))), "regression").step < 125


def test_a_failure_outranks_a_baseline_that_it_never_reached(scan, baselines):
    diagnosis = scan(lines([*GOOD[:20], *[NAN] * 20]), baseline=baselines(lines(GOOD, first=100)))
    assert alarms(diagnosis) == [("nan", "error", 20)]
    assert "do not overlap" in next(skip.reason for skip in diagnosis.skipped if skip.rule == "regression")


@pytest.mark.parametrize(
    "slow",
    [GOOD + 2 * 0.98**STEPS, np.interp(STEPS, [0, 230, 290, 400], [5, 4.8, 1, 1]) * GOOD / falling(noise=0)],
    ids=["lags", "leaves a plateau late"],
)
def test_a_slow_starter_is_not_stopped(scan, baselines, stopped_at, slow):
    assert scan(lines(slow), baseline=baselines(lines(GOOD))).comparison[0].passed
    assert stopped_at(lines(slow), lines(GOOD)) is None


@pytest.mark.parametrize("at", [279, 359])
def test_one_bad_evaluation_neither_fails_nor_stops_a_run(scan, baselines, stopped_at, at):
    smooth = falling(noise=0)
    old, new = (lines(GOOD, val_loss=evaluated(losses)) for losses in (smooth, smooth * np.where(at == STEPS, 3, 1)))
    assert scan(new, baseline=baselines(old)).comparison[1].passed
    assert stopped_at(new, old) is None


def test_only_a_clearly_worse_run_is_stopped(stopped_at):
    assert 0.6 < stopped_at(lines(falling(seed=1) + 0.5), lines(GOOD)) < 0.8
    assert stopped_at(lines(falling(seed=1) * 1.07), lines(GOOD)) is None


def test_a_live_run_may_not_have_reached_its_baseline(tmp_path):
    old = Replay(write(tmp_path, lines(GOOD, first=100), "old.log"), looks=1).whole
    run = Replay(write(tmp_path, lines(GOOD[:20])), looks=1).prefixes[-1]
    assert diagnose(replace(run, baselines=(old,)), Settings(), "run").verdict == "healthy"


def test_tolerance_zero_names_the_first_step_that_differs(scan, tmp_path):
    old = write(tmp_path, event_file(("loss", n + 1, loss) for n, loss in enumerate(GOOD.tolist())), "events")
    assert scan(lines(GOOD), baseline=old, tolerance=0).verdict == "healthy"
    nudged = GOOD - 1e-5 * (np.arange(400) >= 123)
    assert alarms(scan(lines(nudged), baseline=old, tolerance=0)) == [("regression", "error", 123)]


def test_tolerance_zero_sees_the_last_printed_digit(scan, tmp_path):
    old = write(tmp_path, "step 1 loss 2.5001\nstep 2 loss 2.2503\n", "old.log")
    assert finding(scan("step 1 loss 2.5001\nstep 2 loss 2.2504\n", baseline=old, tolerance=0), "regression").step == 2


@pytest.mark.parametrize(
    ("baseline", "reason"),
    [
        (lines(GOOD, first=1000), "do not overlap"),
        (lines([*GOOD, NAN]), "itself broken: Loss became NaN"),
        (lines(GOOD).replace("step", "epoch"), "cannot be aligned"),
        ("nothing here\n", "Cannot use the baseline"),
    ],
)
def test_a_baseline_that_cannot_serve(scan, tmp_path, baseline, reason):
    with pytest.raises(LossDoctorError, match=reason):
        scan(lines(GOOD), baseline=write(tmp_path, baseline, "old.log"))
