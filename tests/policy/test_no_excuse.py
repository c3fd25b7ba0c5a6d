"""What excuses a sound run does not excuse a broken one that looks a little like it."""

import numpy as np
import pytest
from helpers import falling, finding, lines, notebook, printed


def uncounted(losses):
    return "".join(f"loss: {loss:.5f}\n" for loss in losses)


def with_epochs_that_start_over(losses):
    return "_step,epoch,loss\n" + "".join(f"{step},{step % 150},{loss}\n" for step, loss in enumerate(losses))


def test_a_blow_up_after_other_text_is_no_new_model(scan):
    log = uncounted(falling(100)) + "overflow in the cast\n" * 5 + uncounted(np.geomspace(1400, 518, 60))
    assert scan(log).verdict == "failed"


def test_a_blow_up_where_the_epochs_start_over_is_no_new_model(scan):
    log = with_epochs_that_start_over([*falling(150), *np.geomspace(66, 19, 150)])
    assert scan(log, "history.csv").verdict == "failed"


def test_a_loss_that_goes_on_where_the_epochs_start_over_once_is_one_curve(scan):
    assert scan(with_epochs_that_start_over(falling(300)), "history.csv").summary.startswith("Loss fell from")


def test_bars_with_no_epoch_that_end_in_nan_are_not_left_out(scan):
    def bar(loss, batch=100):
        return f"{batch}/100 [==============================] - 3s 30ms/step - loss: {loss:.4f}\n"

    fit = "".join(f"Epoch {n}/20\n{bar(1.1 / n, 50)}{bar(1 / n)}" for n in range(1, 21))
    later = "".join(map(bar, (0.34, 0.9, 25, 9000, np.nan, np.nan, np.nan)))
    assert scan(notebook([printed(fit)], [printed(later)]), "a.ipynb").verdict == "failed"


def test_one_line_of_set_up_does_not_hide_a_hang(scan):
    log = "".join(f"2024-01-05 10:{n:02}:00 step {n} loss {loss:.4f}\n" for n, loss in enumerate(falling(40), 1))
    log += "2024-01-05 10:41:00 Loading dataset shard 7\n"
    log += "".join(f"2024-01-05 {hour}:00:00 heartbeat waiting\n" for hour in range(11, 16))
    assert finding(scan(log), "hang").severity == "error"


@pytest.mark.parametrize(
    ("top", "accuracy"), [(7e10, np.linspace(0.3, 0.9, 120)), (20, [*np.linspace(0.3, 0.9, 119), 0.6])]
)
def test_a_score_excuses_no_explosion_and_nothing_once_it_falls(scan, top, accuracy):
    assert scan(lines([*falling(60), *np.geomspace(2, top, 60)], accuracy=accuracy)).verdict == "failed"


def test_one_job_whose_steps_are_out_of_order_can_diverge(scan):
    losses = [*falling(150), *np.geomspace(1, 27, 150)]
    log = "".join(f"step {n + 3 * (n % 5 == 0)} loss {loss:.4f}\n" for n, loss in enumerate(losses, 1))
    assert scan(log).verdict == "failed"


def test_a_side_term_does_not_excuse_a_flat_total(scan):
    flat = 2.0 + np.arange(300) % 3 / 999
    assert scan(lines(flat, val_loss=flat, val_reg_loss=np.geomspace(0.023, 0.003, 300))).verdict == "failed"


def test_one_explosion_among_hundreds_of_fits_fails(scan):
    fits = [falling(12, seed=seed) for seed in range(150)]
    fits[1] = np.array([4, 2, 1, 0.5, 0.4, 0.4, *np.geomspace(50, 4e9, 6)])
    assert scan("".join(f"Fold {n}\n{lines(fit)}" for n, fit in enumerate(fits))).verdict == "failed"


def test_a_fold_that_blows_up_is_not_one_more_fold(scan):
    folds = (falling(40), np.append(falling(40)[:25], 60 + falling(15)), falling(40, seed=1))
    log = "".join(f"Fold {n}\n" + "".join(f"loss: {loss:.4f}\n" for loss in fold) for n, fold in enumerate(folds))
    assert scan(log).verdict == "failed"


def test_an_accuracy_of_one_percent_is_not_a_perfect_one(scan):
    flat = np.random.default_rng(0).normal(4.605, 1e-3, (2, 300))
    assert scan(lines(flat[0], val_loss=flat[1], val_acc=np.ones(300))).verdict == "failed"


def test_an_evaluation_that_is_always_zero_excuses_no_rise(scan):
    losses = np.append(falling(200), np.linspace(1.1, 8, 100))
    assert scan(lines(losses, val_loss=[None if n % 20 else 0 for n in range(300)])).verdict == "failed"


def test_one_epoch_in_a_labelled_table_is_no_list_of_trials(scan):
    rows = (f"bert,sst,train,1,{loss}\n" for loss in np.append(falling(80), 30 + falling(40)))
    assert scan("model,dataset,phase,epoch,loss\n" + "".join(rows), "a.csv").verdict == "failed"


def test_rows_padded_with_spaces_under_a_header_with_tabs(scan):
    rows = (f"{epoch:5d} {loss:10.4f}\n" for epoch, loss in enumerate(np.append(falling(12), 40 + falling(8))))
    assert scan("Epoch\tTrain loss\n" + "".join(rows)).verdict == "failed"
