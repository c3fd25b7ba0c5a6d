"""A claim about a level holds for the readings around it, and not only for the one that is quoted."""

import numpy as np
from helpers import cli, falling, finding, lines, write

from loss_doctor import check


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
    assert finding(scan(log), "overfitting").message.startswith("val_loss was best at epoch 5,")


def test_a_steady_climb_announces_a_nan(scan):
    found = scan(
        lines([*np.linspace(80, 900, 30), *[np.nan] * 10]), ignore=["divergence", "level-shift", "no-learning"]
    )
    assert "sudden-nan" not in [cause.name for cause in finding(found, "nan").causes]


def test_an_evaluation_is_judged_by_its_epochs_and_not_by_its_batches(scan):
    rows = ["step,train_loss,val_loss_step,val_loss_epoch"]
    for epoch, loss in enumerate(falling(20)):
        rows += [f"{10 * epoch + batch},,{loss * (1 + batch % 3)}," for batch in range(10)]
        rows.append(f"{100 * epoch},{loss},,{2 * loss}")
    assert "val_loss_epoch improved too" in scan("\n".join(rows) + "\n", "metrics.csv").summary


def test_restarts_take_one_note(tmp_path):
    report = cli(
        "scan", write(tmp_path, "".join(lines(falling(30, seed=n)) for n in (1, 2, 3)) + lines(falling(100)))
    ).stdout
    assert report.count("The counter went back") == 1
    assert "The log has at least 2 more like it." in report


def test_an_evaluation_that_is_always_nan_has_no_finite_readings(scan):
    found = finding(scan(lines(falling(30), val_loss=[np.nan] * 30)), "nan")
    assert found.causes[0].explanation.startswith("The training loss is finite")


def test_the_mean_of_an_epoch_so_far_is_no_running_sum(scan):
    def log(starts_over):
        rows, norm = [], 0.3
        for epoch in range(5):
            norm *= 0.6 if starts_over and epoch else 1
            for batch in range(30):
                norm += 0.06
                loss = 3 - (30 * epoch + batch) / 60
                rows.append(f"epoch: {epoch + 1} - batch: {batch + 1} - loss: {loss:.5f} - gradnorm: {norm:.5f}\n")
        return "".join(rows)

    assert finding(scan(log(starts_over=False)), "grad-norm").causes[0].name == "gradients-not-zeroed"
    assert scan(log(starts_over=True)).verdict == "healthy"


def test_a_last_spike_like_one_that_passed_only_warns():
    losses = np.geomspace(1, 1e-5, 80) * np.random.default_rng(0).normal(1, 0.1, 80)
    losses[-4:] = 0.03
    assert check(losses).verdict == "failed"
    losses[58:60] = 0.04
    assert check(losses).verdict == "warning"


def test_scores_with_no_step_are_no_curve(scan):
    scores = np.concatenate((np.full(10, 80), np.linspace(70, 0, 30)))
    assert scan("".join(f"class car, ap = {score:.2f}%\n" for score in scores)).status == "inconclusive"


def test_scores_of_several_fits_are_no_curve(scan):
    levels = (80, 81, 79, 11, 10, 10)
    log = "".join(f"Epoch {epoch}, Accuracy: {level + epoch / 9:.2f}%\n" for level in levels for epoch in range(1, 6))
    assert "start over again and again" in scan(log).summary


def test_a_sawtooth_that_is_cut_off_on_a_tooth_did_not_diverge(scan):
    def rules():
        log = "".join(f"Epoch {n // 100}, Batch {n % 100}, Loss: {loss}\n" for n, loss in enumerate(losses))
        return [found.rule for found in scan(log).findings]

    tooth = np.concatenate((np.full(20, 1.0), np.geomspace(1, 0.06, 80)))
    losses = np.tile(tooth, 40)[:-94] * np.random.default_rng(0).normal(1, 0.05, 3906)
    assert "divergence" not in rules()
    losses[-6:] *= 20
    assert "divergence" in rules()


def test_any_held_out_metric_that_improves_puts_memorising_in_doubt(scan):
    turned = [4, 2, 1.2, 1, 1.1, 1.2, 1.4, 1.5, 1.7, 1.8, 1.9, 2]

    def cause(**more):
        log = lines(np.geomspace(3, 0.1, 12), val_loss=turned, val_acc=[0.3, 0.5, *[0.7] * 10], **more)
        return finding(scan(log), "overfitting").causes[0]

    assert not cause().suspected
    assert cause(test_dice=np.linspace(0.3, 0.9, 12)).suspected
