"""One curve does not have the last word where the rest of the log speaks against it."""

import numpy as np
import pytest
from helpers import falling, finding, lines

NOISE = np.random.default_rng(0).normal(1, 0.003, 60)
TURNS = np.append(np.linspace(1.6, 1.2, 15), np.linspace(1.2, 1.5, 45)) * NOISE


def table(**columns):
    rows = zip(range(1, 61), *columns.values(), strict=True)
    return ",".join(["epoch", *columns]) + "\n" + "".join(",".join(f"{x:.5g}" for x in row) + "\n" for row in rows)


def detector(score, box=TURNS):
    losses = {"train/box_loss": falling(60), "train/cls_loss": falling(60, seed=1)}
    return table(**losses, **{"metrics/mAP50(B)": score, "val/box_loss": box, "val/cls_loss": falling(60, seed=2)})


def test_a_score_at_its_best_overrules_one_term_of_the_loss(scan):
    found = scan(detector(np.linspace(0.1, 0.8, 60) * NOISE), "results.csv")
    assert (found.status, finding(found, "overfitting").severity) == ("healthy", "info")


@pytest.mark.parametrize(
    ("score", "box"),
    [
        (np.append(np.linspace(0.1, 0.8, 30), np.linspace(0.8, 0.65, 30)), TURNS),
        (np.linspace(0.1, 0.8, 60), np.append(TURNS[:15], np.linspace(1.2, 4, 45))),
    ],
)
def test_but_not_if_it_lost_ground_or_the_term_multiplied(scan, score, box):
    assert finding(scan(detector(score * NOISE, box), "results.csv"), "overfitting").severity == "warning"


def test_one_term_that_turns_beside_a_steady_score_shows_no_likely_cause(scan):
    score = np.append(np.linspace(0.1, 0.8, 10), np.full(50, 0.8)) * NOISE
    assert all(cause.suspected for cause in finding(scan(detector(score), "results.csv"), "overfitting").causes)


def test_a_box_loss_near_ln_10_is_not_at_chance_level(scan):
    box = np.append(np.linspace(3, 2.3, 20), np.full(40, 2.3)) * NOISE
    assert "val/box_loss" in scan(detector(np.linspace(0.1, 0.8, 60) * NOISE, box), "results.csv").summary


@pytest.mark.parametrize(("last_mean", "status"), [(0.7, "inconclusive"), (0.96, "failed"), (1.0, "failed")])
def test_the_means_of_epochs_may_show_a_fall_that_single_batches_hide(scan, last_mean, status):
    log = table(train_loss_step=NOISE * 0.9).replace("epoch", "step").splitlines()
    means = np.linspace(1, last_mean, 10) * NOISE[:10]
    rows = [
        f"{50 * n},{row.split(',')[1]},{means[n // 6 - 1] if n % 6 == 0 else ''}" for n, row in enumerate(log[1:], 1)
    ]
    assert scan("\n".join(["step,train_loss_step,train_loss_epoch", *rows]), "metrics.csv").status == status


@pytest.mark.parametrize(
    ("length", "ending", "verdict"), [(13, "", "warning"), (13, "Training finished\n", "failed"), (200, "", "failed")]
)
def test_a_flat_start_that_was_soon_abandoned_fails_no_log(scan, length, ending, verdict):
    def fit(fold, losses):
        return f"Fold {fold}\n" + "".join(f"step {20 * n} loss {loss:.4f}\n" for n, loss in enumerate(losses))

    flat = 5 * np.random.default_rng(0).normal(1, 0.003, length)
    assert scan(fit(1, flat) + ending + fit(2, falling(400)) + fit(3, falling(400, seed=1))).verdict == verdict


def test_many_evaluations_at_each_step_are_no_curve(scan):
    values = np.linspace(0.1, 0.5, 200) * np.random.default_rng(0).normal(1, 0.05, 200)
    sweep = "".join(f"iter {n // 20}, noise: {n % 20}: Test Loss: {value:.4f}\n" for n, value in enumerate(values))
    assert scan(sweep).status == "inconclusive"
    assert scan(lines(values).replace("loss", "Test Loss")).status != "inconclusive"


def test_the_batches_of_a_test_do_not_diverge(scan):
    batches = np.linspace(0.17, 0.9, 18) * NOISE[:18]
    log = "".join(f"Test:  [{380 + 10 * n}/2115]  loss: {loss:.4f} (0.61{n:02})\n" for n, loss in enumerate(batches))
    assert scan(log).verdict == "healthy"


def test_a_last_reading_like_many_before_it_is_no_new_level(scan):
    losses = np.append(falling(300), [2.6, 2.6])
    assert "level-shift" in [found.rule for found in scan(lines(losses)).findings]
    losses[[170, 210, 250]] = 2.8
    assert "level-shift" not in [found.rule for found in scan(lines(losses)).findings]


def test_a_discriminators_accuracy_does_not_show_that_a_gan_learns(scan):
    log = lines(falling(60), d_loss=0.7 * NOISE, acc=np.linspace(0.5, 0.7, 60)).replace("| loss", "| g_loss")
    assert scan(log).status == "inconclusive"


def test_three_evaluation_sets_are_no_sweep(scan):
    values = np.repeat(np.append(np.linspace(1, 0.5, 10), np.linspace(0.5, 4, 20)), 3) * np.tile([1, 1.02, 1.04], 30)
    assert scan("".join(f"epoch {n // 3} val_loss {value:.4f}\n" for n, value in enumerate(values))).status == "failed"


@pytest.mark.parametrize(("last_score", "severity"), [(0.8, "info"), (0.05, "warning")])
def test_only_a_score_that_improved_overrules_the_terms(scan, last_score, severity):
    losses = {"train/box_loss": falling(60), "val/box_loss": TURNS, "val/cls_loss": TURNS * 2}
    log = table(**losses, **{"metrics/mAP50(B)": np.linspace(0.07, last_score, 60) * NOISE})
    assert finding(scan(log, "results.csv"), "overfitting").severity == severity


@pytest.mark.parametrize(("last_accuracy", "status"), [(0.87, "warning"), (0.3, "failed")])
def test_one_high_evaluation_fails_no_run_whose_accuracy_is_at_its_best(scan, last_accuracy, status):
    held_out = np.append(np.linspace(0.6, 0.13, 9), 2.5)
    accuracy = np.append(np.linspace(0.6, 0.85, 9), last_accuracy)
    assert scan(lines(falling(10), val_loss=held_out, val_acc=accuracy)).status == status


def test_a_model_that_fits_nothing_does_not_overfit(scan):
    held_out = np.append(np.full(15, 1.9), np.linspace(1.9, 2.4, 45)) * NOISE
    rules = {found.rule for found in scan(table(loss=1.9 * NOISE, val_loss=held_out), "log.csv").findings}
    assert "no-learning" in rules
    assert "overfitting" not in rules


def test_a_rise_of_one_printed_digit_is_no_new_level(scan):
    losses = np.concatenate((np.linspace(0.06, 0.008, 100), np.full(600, 0.008), np.full(40, 0.009)))
    assert scan(lines(losses.round(3))).status == "healthy"


@pytest.mark.parametrize(("score", "status"), [(0.9, "warning"), (0.3, "failed")])
def test_a_flat_term_beside_a_high_score_only_warns(scan, score, status):
    noise = np.random.default_rng(0).normal(1, 0.01, (3, 300))
    rows = "".join(f"{n},{a:.4f},{b:.4f},{score * c:.4f}\n" for n, (a, b, c) in enumerate(noise.T, 1))
    assert scan(f"epoch,train/box_loss,train/cls_loss,metrics/mAP50\n{rows}", "results.csv").status == status


@pytest.mark.parametrize(
    ("accuracy", "verdict"), [((0.95, 0.99), "healthy"), ((0.59, 0.6), "warning"), ((0.975, 0.976), "warning")]
)
def test_an_evaluation_loss_may_be_at_its_floor_beside_a_high_score(scan, accuracy, verdict):
    training = 0.7 * np.exp(-np.arange(60) / 2) + 0.002 * NOISE
    log = table(train_loss=training, val_loss=np.linspace(0.62, 0.6, 60), val_acc=np.linspace(*accuracy, 60))
    assert scan(log, "results.csv").verdict == verdict


def test_a_score_that_falls_with_a_nan_is_no_overfitting(scan):
    is_lost = np.arange(30) >= 27
    log = lines(np.where(is_lost, np.nan, falling(30)), test_acc=np.where(is_lost, 0.1, np.linspace(0.6, 0.9, 30)))
    assert "overfitting" not in [found.rule for found in scan(log).findings]
