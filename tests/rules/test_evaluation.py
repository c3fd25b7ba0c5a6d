"""An evaluation, a metric or a reward counts, whatever the training loss does and even with none."""

import numpy as np
import pytest
from helpers import alarms, falling

from loss_doctor import check

GOOD = falling(40)
NOISE = np.random.default_rng(0).normal(1, 0.005, 40)


def epochs(name, values):
    return "".join(f"epoch {n} {name} {value:.4f}\n" for n, value in enumerate(values, 1))


@pytest.mark.parametrize(
    ("name", "values", "status"),
    [
        ("val_loss", GOOD, "healthy"),
        ("val_loss", np.append(GOOD[:25], np.geomspace(9, 500, 15)), "failed"),
        ("val_loss", 3 * NOISE, "failed"),
        ("val_accuracy", np.linspace(0.2, 0.9, 40) * NOISE, "healthy"),
        ("val_accuracy", np.append(np.linspace(0.2, 0.55, 25), [0.01] * 15) * NOISE, "failed"),
        ("mean_reward", np.linspace(10, 200, 40) * NOISE, "healthy"),
    ],
)
def test_a_log_with_no_training_loss(scan, name, values, status):
    assert scan(epochs(name, values)).status == status


def test_the_batches_of_one_evaluation_need_not_improve(scan):
    diagnosis = scan("".join(f"Test: [{n}/200] Loss {2 + n % 7 / 9:.3f}\n" for n in range(1, 201)))
    assert diagnosis.status == "inconclusive"


def test_both_losses_ending_above_their_best_is_no_overfitting():
    losses = falling(400)
    losses[-10:] *= 1.2
    evaluations = falling(400, noise=0.002) + 0.1
    evaluations[300:] *= 1.15
    assert [rule for rule, _, _ in alarms(check(losses, series={"val_loss": evaluations}))] == ["level-shift"]


def test_a_turn_in_ten_epochs():
    assert check([0.4, 0.26, 0.236, 0.23, 0.231, 0.247, 0.253, 0.258, 0.275, 0.304]).status != "healthy"


def test_easy_first_batches_are_no_baseline():
    losses = np.random.default_rng(1).gamma(1, 1, 100) * np.linspace(2, 1.5, 100)
    losses[:2] = 0.005
    assert check(losses).verdict != "failed"


@pytest.mark.parametrize(("last", "fails"), [(30, True), (2.5, False)])
def test_the_last_evaluation_scores_the_final_weights(last, fails):
    assert (check(GOOD, series={"val_loss": [*GOOD[:-1] + 0.1, last]}).verdict == "failed") == fails


@pytest.mark.parametrize(("end", "status"), [(6, "warning"), (20, "failed")])
def test_overfitting_does_not_explain_an_evaluation_far_above_its_start(end, status):
    losses = np.geomspace(2.7, 0.4, 40) * NOISE
    assert check(losses, series={"val_loss": np.linspace(2.7, end, 40) * NOISE}).status == status


@pytest.mark.parametrize(("first_step", "status"), [(1, "failed"), (50, "warning")])
def test_a_model_may_have_learned_before_its_first_reading(first_step, status):
    assert check(0.25 * NOISE[:14], steps=first_step + 50 * np.arange(14)).status == status


def test_a_schedule_does_not_clear_a_run_that_ends_far_above_its_best():
    losses = np.append(np.linspace(4, 1.5, 40) * NOISE, np.linspace(1.6, 4.4, 40) * NOISE)
    rates = 1e-3 * (1.001 + np.cos(np.arange(80) * np.pi / 40))
    assert check(losses, series={"lr": rates}).status != "healthy"


@pytest.mark.parametrize("every", [1, 4])
def test_an_evaluation_that_never_changes_fails_however_often_it_runs(every):
    evaluations = [None if n % every else -0.060287 for n in range(40)]
    losses = np.random.default_rng(0).normal(-0.03, 0.02, 40)
    assert check(losses, steps=np.arange(1, 41) * 20, series={"val_loss": evaluations}).status == "failed"
