"""Each number and each direction in what is said of a curve agrees with that curve."""

import re

import curves
import numpy as np
import pytest
from helpers import SAMPLES, falling, lines, scan_one, traceback_of, write
from trainings import MISTAKES, train

from loss_doctor import check, scan

FAULTS = ("nan", "divergence", "level-shift", "spike", "zero-loss", "frozen")
NUMBER = r"(?<![\w./-])-?\d(?:[\d,]*\d)?+(?:\.\d+)?+(?:e[-+]?\d+)?+(?=x?(?![\w/]))"
ROUNDING = 1e-3  # four digits are shown
UP, DOWN = "rose|stepped up|crept up|spiked|burst|blew up|began to rise|climbed|grew", "fell|sank|crept down"
COUNTED = r" (?:of (?:its )?[\d,]+ )?(?:reading|time|evaluation|update)s?\b"
CONSTANTS = r"(?i)fp16|bf16|float16|\b0/0|of 0\b|at 0\b|exactly 0\b|65,504|is set to [\d.]*\d|need 10 readings|[\d,]+ classes|[\d.]+ (?:s|min|h)\b"


def value_of(text):
    return float(text.replace(",", ""))


def problems(sentence, all_series):
    """What is wrong with a sentence about any of these series."""
    values = [series.value[np.isfinite(series.value)] for series in all_series]
    counters = {
        counter
        for series in all_series
        for labels in (series.step, series.epoch)
        if labels is not None
        for counter in labels
    }
    logged = np.concatenate(values)
    text, levels = re.sub(CONSTANTS, "", sentence), []
    for match in re.finditer(NUMBER, text):
        value, before, after = value_of(match[0]), text[: match.start()], text[match.end() :]
        slack = ROUNDING * abs(value)
        if before.endswith(("step ", "epoch ")):
            holds = value in counters
        elif before.endswith("reading ") or re.match(COUNTED, after):
            holds = 1 <= value <= max(map(len, all_series))
        elif before.endswith(("(", "(+")) and after.startswith(("x", "%")):
            first, second = levels[-2:]
            ratio = 1 + value / 100 if after[0] == "%" else value
            holds = ratio == pytest.approx(max(second / first, first / second), rel=0.5 if "e+" in match[0] else 0.05)
        elif after.startswith("%"):
            holds = 0 <= value <= 100
        elif before.endswith(("about ", "averaged ")):
            holds = any(len(finite) and finite.min() - slack <= value <= finite.max() + slack for finite in values)
            levels.append(value)
        else:
            holds = bool((np.abs(logged - value) <= slack).any())
            levels.append(value)
        if not holds:
            yield f"{match[0]} in: {sentence}"
    for value, step in re.findall(rf"(?:from|to) ({NUMBER})(?: \(\S+\))? (?:at|by) step ({NUMBER})", text):
        there = np.concatenate([one.value[one.step == value_of(step)] for one in all_series if one.step is not None])
        if not np.isclose(there, value_of(value), rtol=ROUNDING, atol=0).any():
            yield f"{value} at step {step} in: {sentence}"
    pair = rf"from (?:a best of )?(?:about )?({NUMBER})(?: (?:at|over) (?:(?! to )[^;:])*(?:(?<= up) to (?:(?! to )[^;:])*)?)? to (?:about |a peak of )?({NUMBER})"
    for verb, first, second in re.findall(rf"\b({UP}|{DOWN})\b(?:(?!{UP}|{DOWN}).)*?{pair}", sentence):
        rise = value_of(second) - value_of(first)
        if not (rise > 0 if re.fullmatch(UP, verb) else rise < 0):
            yield f"{verb} in: {sentence}"


def false_claims(diagnosis):
    run = diagnosis._run
    all_series = [series for series in (run.loss, *run.others) if series is not None]
    found = list(problems(diagnosis.summary, all_series))
    for finding in diagnosis.findings:
        named = [series for series in all_series if series.name == finding.series or series.name in finding.message]
        named += [run.loss] if "loss" in finding.message.lower() and run.loss else []
        is_of_a_curve = finding.series and "learning rate" not in finding.message
        found += problems(finding.message, named if is_of_a_curve else all_series)
        for sentence in (*finding.context, *(cause.explanation for cause in finding.causes)):
            found += problems(sentence, all_series)
    return found


@pytest.mark.parametrize(
    "sentence",
    [
        "Loss spiked at step 9",
        "Loss rose from 4 to 2",
        "Loss rose from 4 at step 1 to 2 in the end",
        "Loss climbed from about 3.5 over the 2 readings up to step 2 to 2 at step 3",
        "Loss fell from about 2.5 to about 3.5",
        "Loss fell from 4 at step 2 to 2",
        "Loss ended at 2.5",
        "Loss ended at about 7",
        "Loss spiked, from about 2 to 4 (3.0x)",
        "Loss stepped up, from 2 to 3 (+20%)",
        "Loss was back after 12 readings",
    ],
)
def test_the_check_can_fail(sentence):
    assert list(problems(sentence, [check([4, 3, 2], steps=[1, 2, 3])._run.loss]))


@pytest.mark.parametrize("noise", curves.NOISES)
@pytest.mark.parametrize("fault", FAULTS)
def test_claims_about_faults(fault, noise):
    for seed in range(25):
        losses, _ = curves.with_fault(fault, noise, (60, 200, 1000)[seed % 3], seed)
        assert false_claims(check(losses, steps=10 * np.arange(1, len(losses) + 1))) == [], seed


def test_claims_about_healthy_curves():
    assert [claim for seed in range(500) for claim in false_claims(check(curves.healthy(seed)))] == []


def test_claims_about_curves_that_wander():
    for seed in range(300):
        random = np.random.default_rng(seed)
        length = random.integers(5, 300)
        walks = np.exp(np.cumsum(random.standard_t(2, (3, length)) * random.uniform(0.01, 0.3), axis=1))
        sparse = [value if n % 7 == 6 else None for n, value in enumerate(walks[1])]
        assert false_claims(check(walks[0], series={"val_loss": sparse, "grad_norm": walks[2]})) == [], seed


@pytest.mark.parametrize("mistake", MISTAKES)
def test_claims_about_real_trainings(tmp_path, mistake):
    with np.errstate(all="ignore"):
        assert false_claims(scan_one(write(tmp_path, train(mistake)))) == []


def test_claims_about_the_samples():
    assert [claim for diagnosis in scan(SAMPLES) for claim in false_claims(diagnosis)] == []


@pytest.mark.parametrize("ending", [[np.nan], [np.nan, 1, np.nan], [np.nan, np.nan, np.nan, 1, np.nan]])
def test_a_loss_that_ends_in_nan_did_not_come_back(tmp_path, ending):
    found = scan_one(write(tmp_path, lines([*np.linspace(5, 1, 50), *ending]))).findings[-1]
    assert not re.search("finite again|and came back", found.message)


def test_a_few_readings_near_zero_make_no_level_to_rise_from():
    """Their logarithms pull the fit far down, while the median of the readings stays where it was."""
    for seed in range(20):
        random = np.random.default_rng(seed)
        losses = (0.3 + np.exp(-np.arange(3000) / 200)) * random.lognormal(0, 0.5, 3000)
        losses[1500:2500][random.random(1000) < 0.15] *= 0.01
        for found in (found for found in check(losses).findings if found.rule == "level-shift"):
            before = value_of(re.search(rf"from about ({NUMBER})", found.message)[1])
            assert before == pytest.approx(np.median(losses[found.index - 300 : found.index]), rel=0.3), seed


def test_a_slow_fall_is_neither_no_improvement_nor_a_plateau():
    losses = np.linspace(5.4, 5.3, 900) + np.random.default_rng(0).normal(0, 0.01, 900)
    diagnosis = check(losses)
    assert "plateau" not in [found.rule for found in diagnosis.findings]
    assert not re.search("never improved|no better", diagnosis.summary)


def test_a_loss_that_runs_away_below_zero_did_not_rise():
    (found,) = check(-np.exp(np.linspace(1, 20, 80))).findings
    assert [cause.name for cause in found.causes] == ["unbounded-loss"]


def test_scores_of_single_examples_are_not_an_accuracy_of_zero():
    is_right = np.random.default_rng(0).random(1000) < np.linspace(0, 0.15, 1000)
    diagnosis = check(np.full(1000, 3.0) - np.linspace(0, 0.1, 1000), series={"val_acc": is_right.astype(float)})
    assert "bad-metric" not in [found.rule for found in diagnosis.findings]


def test_a_crash_comes_after_the_last_step_though_that_has_no_loss(tmp_path):
    rewards = "".join(f"step {step} | reward 0.{step}\n" for step in range(51, 55))
    diagnosis = scan_one(write(tmp_path, lines(np.linspace(5, 1, 50)) + rewards + traceback_of("KeyError: 'x'")))
    assert diagnosis.summary.startswith("The job died after step 54")


def test_a_loss_that_lost_ground_is_not_summed_up_as_falling():
    losses = np.concatenate([np.geomspace(11, 3.5, 600), np.linspace(6, 5.4, 1400)])
    diagnosis = check(losses * np.random.default_rng(0).lognormal(0, 0.01, 2000))
    assert (diagnosis.status, diagnosis.summary.startswith("Loss stepped up")) == ("warning", True)


def test_a_blip_before_a_rise_is_not_its_onset():
    losses = np.concatenate([np.linspace(2.4, 1.5, 16), [2.25, 1.44, 1.35, 1.31], np.linspace(3.4, 2.7, 30)])
    assert [found.index for found in check(losses).findings if found.rule == "divergence"] == [20]


def test_one_term_of_a_loss_goes_by_its_name(tmp_path):
    rows = (f"{n},{0.01 if n < 5 else 3 + n / 100},{1000 / 1.3**n}\n" for n in range(20))
    diagnosis = scan_one(write(tmp_path, "epoch,train/box_loss,train/cls_loss\n" + "".join(rows), "results.csv"))
    assert diagnosis.summary.startswith("train/box_loss ")


@pytest.mark.parametrize(("accuracy", "verdict"), [(1.0, "warning"), (0.0, "failed")])
def test_a_zero_beside_a_perfect_accuracy_may_be_rounded(tmp_path, accuracy, verdict):
    log = lines(np.zeros(19), train_acc=[accuracy] * 19, val_loss=np.linspace(0.099, 0.101, 19))
    assert scan_one(write(tmp_path, log)).verdict == verdict


def test_a_reward_that_sank_gets_no_advice_to_raise_the_learning_rate(tmp_path):
    reward = np.interp(np.arange(250), [0, 12], [-0.68, -1]) + np.random.default_rng(0).normal(0, 0.005, 250)
    found = scan_one(write(tmp_path, lines(np.zeros(250) + reward / 99, reward=reward, lr=[1e-6] * 250))).findings
    assert "no-learning" in [finding.rule for finding in found]
    assert "rate-too-low" not in [cause.name for finding in found for cause in finding.causes]


def test_a_drift_before_a_leap_is_not_the_start_of_a_spike(scan):
    losses = np.concatenate(
        (0.05 * falling(300, noise=0.002), np.linspace(0.052, 0.08, 100), [1.8, 0.9], np.full(200, 0.05))
    )
    assert "spiked from 0.08 to 1.8 (22x) at step 401" in scan(lines(losses)).findings[0].message


def test_a_blow_up_is_not_dated_by_a_bump_that_passed(scan):
    assert scan(lines([6.5, 4.6, 12.9, 5.1, 9.6e9])).summary.startswith("Loss blew up at step 5")
    assert scan(lines([1, 0.5, 0.4, 90, 0.4, 80, 70])).summary.startswith("Loss blew up at step 4")


def test_a_reward_that_is_still_sinking_is_quoted_at_its_end(scan):
    reward = np.concatenate((np.linspace(21, 200, 700), np.linspace(200, 54, 60)))
    assert "to 54" in scan(lines(falling(760), ep_rew_mean=reward)).summary


def test_a_plateau_far_up_is_the_start_of_a_spike(scan):
    losses = np.concatenate((2 * falling(300, noise=0.002), np.full(40, 9), [250], np.full(300, 2)))
    assert any("at step 300 to 250" in found.message for found in scan(lines(losses)).findings)
