"""A claim about a level holds for the readings around it, and not only for the one that is quoted."""

import re

import numpy as np
import pytest
from helpers import falling, finding, lines, traceback_of

from loss_doctor import check
from loss_doctor.measure.periods import period_of
from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role


def test_a_lucky_batch_is_no_recovery():
    losses = np.ones(600) + np.random.default_rng(0).normal(0, 0.01, 600)
    losses[:100] += np.linspace(3, 0, 100)
    losses[300:340] = 4
    losses[341:380] = 1.25
    assert "was down to " in finding(check(losses), "spike").message


def test_a_step_that_was_mostly_undone_says_where_it_ended():
    losses = [*np.geomspace(4, 1, 200), *np.geomspace(1.9, 1.15, 30), *[1.15] * 70]
    noisy = losses * np.random.default_rng(0).normal(1, 0.005, 300)
    assert ", and ended at about 1.1" in finding(check(noisy), "level-shift").message


def test_of_equal_evaluations_the_last_is_the_best(scan):
    held_out = [0.9, 0.7, 0.5, 0.5, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
    log = "".join(f"epoch {n} loss {2 / n:.3f} val_loss {value}\n" for n, value in enumerate(held_out, 1))
    assert finding(scan(log), "overfitting").message.startswith("val_loss was last at its best at epoch 5,")


def test_an_evaluation_is_judged_by_its_epochs_and_not_by_its_batches(scan):
    rows = ["step,train_loss,val_loss_step,val_loss_epoch"]
    for epoch, loss in enumerate(falling(20)):
        rows += [f"{10 * epoch + batch},,{loss * (1 + batch % 3)}," for batch in range(10)]
        rows.append(f"{100 * epoch},{loss},,{2 * loss}")
    assert "val_loss_epoch improved too" in scan("\n".join(rows) + "\n", "metrics.csv").summary


def test_an_incident_with_an_error_gives_no_reason_for_a_lower_rating(scan):
    log = lines([*falling(100), *3 + falling(20) / 100], val_loss=[*falling(100), *falling(20) / 9])
    assert "not rated higher" in " ".join(finding(scan(log), "divergence").context)
    died = scan(log + traceback_of("KeyError: 1"))
    assert finding(died, "crash").caused_by == 0
    assert "not rated higher" not in " ".join(finding(died, "divergence").context)


def test_a_fit_that_opens_with_nan_does_not_quote_the_fit_before(scan):
    fits = (falling(20, seed=1), [np.nan] * 20, falling(20, seed=2), falling(20, seed=3))
    found = finding(scan("".join(f"Fold {n}\n{lines(fit)}" for n, fit in enumerate(fits, 1))), "nan")
    assert [quote.text for quote in found.evidence] == ["step 1 | loss nan"]


def test_a_rise_out_of_noise_has_no_exact_beginning():
    rng = np.random.default_rng(0)
    losses = np.concatenate((np.geomspace(4, 1, 100), np.geomspace(1, 5, 200))) * rng.lognormal(0, 0.15, 300)
    message = finding(check(losses), "divergence").message
    level, reading = re.match(r"Loss rose from (\S+) at reading (\d+) to ", message).groups()
    assert float(level) == pytest.approx(losses[int(reading) - 1], rel=1e-3)
    assert float(level) < 1.3


def test_a_loss_that_was_lower_a_while_ago_is_not_still_falling():
    losses = [*np.geomspace(5, 1, 50), *[0.9] * 10, *[0.6] * 10, *[0.66] * 10]
    losses = [*losses, *[0.63] * 10] * np.random.default_rng(0).normal(1, 0.03, 90)
    assert "still falling" not in check(losses).summary


def test_a_drop_to_chance_level_is_not_denied(scan):
    losses = [2.9, *np.random.default_rng(0).normal(2.303, 0.002, 400)]
    assert finding(scan(lines(losses, accuracy=[0.1] * 401)), "no-learning").message.startswith(
        "Loss hardly improved after its first readings"
    )


def test_one_high_reading_before_a_drift_is_no_blow_up():
    losses = np.array([*np.geomspace(3, 0.9, 60), 5.7, *np.geomspace(1.6, 30, 300)])
    assert (
        "blew up" not in finding(check(losses * np.random.default_rng(1).lognormal(0, 0.2, 361)), "divergence").message
    )


def test_a_hidden_nan_is_dated_by_what_the_log_shows(scan):
    log = lines([*falling(20), 0, 0, 0], grad_norm=[*[1.0] * 19, *[np.nan] * 4])
    assert finding(scan(log), "nan").message.startswith("grad_norm stayed NaN from step 20 on. From step 21 the")


def test_an_evaluation_as_low_as_the_training_loss_does_not_lag(scan):
    found = scan(lines([181.9, *np.linspace(87.3, 87.06, 40)], val_loss=np.linspace(87.34, 87.14, 41)))
    assert (found.status, found.summary[:32]) == ("inconclusive", "val_loss did not clearly improve")


def test_an_old_best_is_no_reading_of_the_metric(scan):
    log = "".join(
        f"epoch {n} loss {2 / n:.3f} val_accuracy 0.{60 + n}\nEpoch {n}: val_accuracy improved from 0.{59 + n} to 0.9\n"
        for n in range(1, 12)
    )
    assert [series.name for series in run_of(scan(log)).with_role(Role.ACCURACY)] == ["val_accuracy"]


def test_a_pace_that_has_just_changed_gives_no_time_left(scan):
    def log(seconds):
        times = np.cumsum(seconds).astype(int)
        return "".join(
            f"[18:{time // 60:02}:{time % 60:02}] step {n}/900 loss {loss:.4f}\n"
            for n, (time, loss) in enumerate(zip(times, falling(60), strict=True), 1)
        )

    assert "left at its recent pace" in scan(log([10] * 60)).summary
    assert "left at" not in scan(log([10] * 55 + [40] * 5)).summary


def test_a_reward_collapsed_after_it_was_last_near_its_best(scan):
    rewards = [7.0, 7.1] * 10 + [-100, -101] * 8 + [-360, -362] * 5
    log = "".join(f"step {n} reward {reward}\n" for n, reward in enumerate(rewards, 1))
    assert finding(scan(log), "reward-collapse").message.startswith("reward collapsed from 7.1 at step 20 to ")


def test_a_nan_between_sparse_readings_came_by_the_next(scan):
    losses = [*falling(30), *[np.nan] * 20]
    sparse = "".join(f"step {50 * n} loss {loss}\n" for n, loss in enumerate(losses, 1))
    assert scan(sparse).summary.startswith("Loss became NaN by step 1,550 ")
    assert scan(lines(losses)).summary.startswith("Loss became NaN at step 31 ")


def test_a_run_with_a_warning_is_given_no_present_trend():
    losses = np.geomspace(5, 1, 400) * np.random.default_rng(0).normal(1, 0.01, 400)
    assert "still falling" in check(losses).summary
    losses[200] *= 9
    assert "still falling" not in check(losses).summary


def test_a_step_that_its_first_reading_does_not_show_is_not_dated_exactly(scan):
    losses = np.array([*np.geomspace(4, 2.1, 100), 2.2, *[2.5] * 60]) * np.random.default_rng(0).normal(1, 0.002, 161)
    assert finding(scan(lines(losses)), "level-shift").message.startswith("Loss stepped up around step 101,")


def test_one_infinite_loss_before_nans_is_not_all_that_is_said(scan):
    assert scan(lines([*falling(30), np.inf, *[np.nan] * 20])).summary.startswith("Loss became infinite, then NaN, at ")


def test_a_reward_that_keeps_two_thirds_of_its_level_did_not_collapse(scan):
    rewards = np.array([*np.linspace(1800, 2700, 60), *[2700] * 40, *[1850] * 50]) + np.arange(150) % 3
    log = "".join(f"step {n} reward {reward}\n" for n, reward in enumerate(rewards, 1))
    assert scan(log).summary.startswith("reward fell back from 2700 at step 100 to ")


def test_the_period_of_a_smooth_pattern_is_where_it_is_most_alike():
    assert period_of(np.tile(1.5 + np.sin(np.arange(501) / 501 * 2 * np.pi), 6)) in range(496, 507)


def test_of_pauses_close_together_the_longest_is_told(scan):
    seconds = np.full(80, 20)
    seconds[[40, 41]] = 5 * 3600 + 99, 33 * 3600
    rows = (
        f"{n},{1.7e9 + time},{loss}\n" for n, (time, loss) in enumerate(zip(seconds.cumsum(), falling(80), strict=True))
    )
    assert " for 33 h " in finding(scan("_step,_timestamp,loss\n" + "".join(rows), "history.csv"), "hang").message


def test_a_rise_among_the_batches_of_one_epoch_is_dated_by_it(scan):
    losses = np.append(falling(50), np.linspace(1.1, 9, 50))
    log = "".join(f"Epoch {n // 20}\n" * (n % 20 == 0) + f"loss: {loss:.4f}\n" for n, loss in enumerate(losses))
    assert "rose from 1.028 at epoch 2 to" in finding(scan(log), "divergence").message


def test_a_rise_within_a_rounded_epoch_is_dated_by_it(scan):
    losses = np.append(falling(50), np.linspace(1.1, 9, 50))
    log = "".join(f"{{'loss': {loss:.4f}, 'epoch': {n // 20 / 10 + 0.1:.1f}}}\n" for n, loss in enumerate(losses))
    assert "rose from 1.028 at epoch 0.3 to" in finding(scan(log), "divergence").message


def test_a_leap_at_the_end_is_dated_by_its_first_high_reading(scan):
    evaluations = [*falling(30, noise=0.001) / 5 + 0.8, 9.9, 11.1]
    assert "blew up at step 31" in finding(scan(lines(falling(32), val_loss=evaluations)), "divergence").message


def test_a_collapse_is_quoted_from_the_level_at_its_onset(scan):
    rewards = np.concatenate((np.linspace(950, 740, 50), np.linspace(700, 20, 30), np.full(20, 20)))
    table = "step,reward\n" + "".join(f"{n},{reward}\n" for n, reward in enumerate(rewards))
    message = finding(scan(table, "progress.csv"), "reward-collapse").message
    level, step = re.search(r"collapsed from ([\d.]+) at step (\d+)", message).groups()
    assert float(level) == pytest.approx(rewards[int(step)], rel=1e-3)
    assert int(step) < 55


def test_a_summary_begins_at_the_first_reading_or_says_where(scan):
    losses = np.append([0.88, 0.8, 0.43, 0.9], falling(400, noise=0.4) / 10 + 0.25)
    assert re.match(r"Loss fell from (0.88 |about [\d.]+ in its first quarter)", scan(lines(losses)).summary)


def test_trouble_that_a_restart_overtook_is_explained_by_its_own_attempt(scan):
    easy = np.append(5, falling(99) / 1e4)
    spiky = np.where(np.arange(100) == 80, 6, easy)
    diagnosis = scan(lines(spiky, val_loss=easy) + lines(easy, val_loss=np.append(5, np.full(99, 7e-5))))
    assert finding(diagnosis, "spike").causes
    assert "7e-05" not in " ".join(cause.explanation for cause in finding(diagnosis, "spike").causes)


def test_a_twelve_hour_clock_makes_no_pause(scan):
    minutes = 11 * 60 + 13 * np.arange(20)
    stamps = (f"{(minute // 60 - 1) % 12 + 1:02}:{minute % 60:02}:01 - INFO: " for minute in minutes)
    log = "".join(stamp + line for stamp, line in zip(stamps, lines(falling(20)).splitlines(True), strict=True))
    assert np.diff(run_of(scan(log)).loss.time).tolist() == [780] * 19


def test_a_flat_loss_beside_a_perfect_score_is_not_nothing_learned(scan):
    flat = np.random.default_rng(0).normal(0.7437, 1e-4, 400)
    every = [None if n % 100 < 99 else 1 for n in range(400)]
    diagnosis = scan(lines(flat, val_loss=[one and 0.743668 for one in every], val_acc=every))
    assert (diagnosis.verdict, "Nothing was learned" in diagnosis.summary) == ("warning", False)


def test_an_evaluation_that_did_not_follow_says_how_low_it_had_been(scan):
    held_out = dict(zip(range(9, 70, 10), [2, 2.6, 1.5, 2.7, 1.9, 2.8, 2.1], strict=True))
    diagnosis = scan(lines(falling(70), val_loss=[held_out.get(n) for n in range(70)]))
    assert "by way of 1.5 at step 30" in finding(diagnosis, "overfitting").message


def test_a_score_that_ends_below_its_first_did_not_improve_too(scan):
    scores = np.concatenate(([0.95], np.linspace(0.6, 0.94, 30), np.full(169, 0.94))) + np.resize([0.004, -0.004], 200)
    assert "improved too" not in scan(lines(falling(200), val_acc=scores)).summary


def test_memory_grew_from_its_level_after_start_up(scan):
    memory = np.append(13.3, np.linspace(0.4, 2, 99))
    assert "grew from 0.4 " in finding(scan(lines(falling(100), gpu_mem=memory)), "memory-leak").message


def test_terms_that_rose_as_far_as_their_total_did_not_hold(scan):
    total = np.append(falling(300, noise=0.002), np.full(100, 1.06)) + np.resize([0, 0.002], 400)
    found = finding(scan(lines(total, box_loss=total / 2, cls_loss=total / 2)), "level-shift")
    assert not any("its terms" in cause.explanation or "box_loss" in cause.explanation for cause in found.causes)


def test_the_time_of_an_evaluations_bar_is_no_pause(scan):
    def bar(minutes):
        draws = range(0, 500, 10)
        return "".join(f"\r {n // 5}%|#| {n}/500 [{n * minutes // 500:02}:00<01:00, 1.0it/s]" for n in draws) + "\n"

    rows = [f"step {100 * n} | loss {loss:.4f}\n" for n, loss in enumerate(falling(40), start=1)]
    log = "".join(rows[:3]) + bar(1) + "".join(rows[3:20]) + bar(41) + "".join(rows[20:])
    assert scan(log).verdict == "healthy"
