"""What only looks like a broken training does not fail it."""

import numpy as np
from helpers import falling, finding, lines

from loss_doctor import check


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


def test_an_evaluation_on_its_way_back_from_a_hump_is_not_overfitting(scan):
    held_out = [0.92, 1.2, 1.5, 1.7, 1.65, *np.linspace(1.6, 1.05, 27)]
    assert scan(lines(np.linspace(1.3, 0.8, 32), val_loss=held_out)).status == "inconclusive"


def test_a_hump_that_comes_with_each_epoch_is_only_noted(scan):
    epoch = np.array([0.2] * 40 + [0.6, 1.0, 1.3, 0.9, 0.5] + [0.2] * 55) * (1 + 0.2 * np.sin(np.arange(100) / 3))
    losses = np.concatenate([epoch * 0.9**n for n in range(3)]) * np.random.default_rng(0).normal(1, 0.01, 300)
    log = "".join(f"Epoch {n // 100}, Batch {n % 100}, Loss: {loss:.5f}\n" for n, loss in enumerate(losses))
    assert {found.severity for found in scan(log).findings if found.rule == "spike"} == {"info"}


def test_an_evaluation_that_often_leaps_and_comes_back_only_warns(scan):
    held_out = [*np.geomspace(0.9, 0.03, 30), *[0.03, 0.031, 0.029, 0.028, 0.03, 0.6] * 10]
    assert scan(lines(falling(90), val_loss=held_out)).verdict == "warning"


def test_a_nan_at_step_0_alone_is_only_noted(scan):
    assert finding(scan(lines([np.nan, *falling(50)], first=0)), "nan").severity == "info"
    assert finding(scan(lines([np.nan, *falling(50)], first=1)), "nan").severity == "warning"


def test_two_jobs_that_write_one_file_are_no_spikes(scan):
    rows = [f"step {n} loss {loss:.4f}\n" for n, loss in enumerate(falling(300), 1)]
    for n in range(14):
        rows.insert(100 + 14 * n, f"step {20 + 2 * n} loss {9 - n / 10}\nstep {21 + 2 * n} loss {8.95 - n / 10}\n")
    found = scan("".join(rows))
    assert found.status == "inconclusive"
    assert "several jobs" in " ".join(finding(found, "inconclusive").context)


def test_a_loss_that_grows_beside_a_rising_score_only_warns(scan):
    losses = np.geomspace(25, 560, 40)
    assert scan(lines(losses, ents_f=np.full(40, 0.6) + np.arange(40) % 2 / 99)).verdict == "failed"
    assert scan(lines(losses, ents_f=np.linspace(0.6, 0.85, 40))).verdict == "warning"


def test_a_first_loss_of_0_is_no_level_to_rise_from(scan):
    assert scan(lines([0, *falling(30)], first=0)).summary.startswith(f"Loss fell from {falling(30)[0]:.4g} to ")


def test_steps_that_are_each_evaluated_are_no_epochs_within_the_first(scan):
    log = "".join(f"epoch 0 [{n}/21279] loss {8 - n / 1700:.5f} val_loss {8 + n % 3 / 999:.5f}\n" for n in range(17))
    assert scan(log).status == "incomplete"


def test_an_evaluation_that_has_levelled_off_after_a_hump_is_not_overfitting(scan):
    held_out = [0.9, 1.5, 2.2, 2.7, *np.linspace(2.5, 1.15, 18), *[1.15, 1.17] * 14]
    assert scan(lines(np.linspace(0.8, 0.3, 50), val_loss=held_out)).status == "inconclusive"


def test_a_flat_term_beside_one_that_learned_is_no_failure(scan):
    def status(class_loss):
        flat = 1.9 + np.arange(30) % 3 / 99
        rows = (f"{n},{box},{box},{other}\n" for n, (box, other) in enumerate(zip(flat, class_loss, strict=True), 1))
        return scan("epoch,train/box_loss,val/box_loss,val/cls_loss\n" + "".join(rows), "results.csv").status

    assert (status(4 + np.arange(30) % 2 / 99), status(np.geomspace(4.4, 2, 30))) == ("failed", "inconclusive")


def test_an_evaluation_of_0_after_nans_is_not_the_best(scan):
    held_out = [np.nan, np.nan, 0, *np.linspace(3.2, 1.6, 27), *np.linspace(1.7, 2.6, 10)]
    assert finding(scan(lines(falling(40), val_loss=held_out)), "overfitting").step == 30


def test_a_loss_at_chance_level_is_no_sum_of_batches(scan):
    header = "Vocab size: 32,768\ngradient_accumulation_steps: 8\n"
    scans = (scan(header + lines(level + falling(60) / 999)) for level in (10.4, 40))
    assert ["are accumulated" in repr(found.findings) for found in scans] == [False, True]


def test_one_bad_curve_among_hundreds_only_warns(scan):
    def verdict(clients):
        fits = [falling(12, seed=seed) for seed in range(clients)]
        fits[1] = np.array([4, 2, 1, 0.5, 0.4, 0.4, 5, 6, 7, 8, 9, 9])
        return scan("".join(f"Fold {n}\n{lines(fit)}" for n, fit in enumerate(fits))).verdict

    assert (verdict(5), verdict(150)) == ("failed", "warning")


def test_wandbs_table_of_runs_is_no_curve(scan):
    rows = (f"sweep-{n},{1200 + n},{loss}\n" for n, loss in enumerate((0.005, 0.01, 0.1, 0.15, 0.2, 0.17, 0.2, 0.3)))
    found = scan("Name,Runtime,train_loss\n" + "".join(rows), "wandb_export.csv")
    assert (found.status, found.summary[:19]) == ("inconclusive", "Each row is one run")


def test_a_few_losses_with_no_counter_that_never_fall_may_be_the_results_of_several_models(scan):
    results = (0.145, 0.140, 0.151, 0.255, 0.149, 0.31, 0.28, 0.33, 0.29, 0.344, 0.35)
    notes = "".join(f"Another model\n----\nMean loss: {loss}\n" for loss in results)
    assert scan(notes).status == "inconclusive"
    assert scan("".join(f"Mean loss: {loss}\n" for loss in results)).verdict != "healthy"


def test_a_rise_at_a_new_round_may_be_another_fit_if_the_loss_usually_leaps_there(scan):
    def rules(levels):
        log = "".join(f"iter {n} loss {level * (1 - n / 100):.4f}\n" for level in levels for n in range(10))
        return {each.rule for each in scan(log).findings if each.severity != "info"}

    assert "level-shift" in rules([*np.linspace(3, 1, 8), 1.5, 1.5, 1.5])
    assert "level-shift" not in rules([9, 6, 4, 2.7, 1.8, 1.2, 0.8, 0.5, 1.0, 1.0])


def test_a_test_score_whose_steps_start_over_is_of_several_tests(scan):
    levels = (0.99, 0.98, 0.99, 0.02)
    log = "".join(f"Test: [{n}/20] Accuracy {level - n % 3 / 200:.3f}\n" for level in levels for n in range(1, 21))
    assert "start over again and again" in scan(log).summary
