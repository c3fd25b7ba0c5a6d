"""Numbers that only look like the step of a training."""

import numpy as np
from helpers import falling, finding

from loss_doctor.model.series import Role


def keras_bar(losses):
    total = len(losses)
    return "".join(
        f"{n}/{total} [=====>....] - ETA: 1s - loss: {loss:.4f} - accuracy: 0.5\n" for n, loss in enumerate(losses, 1)
    )


def test_the_count_of_early_stopping_is_no_step(scan):
    waits = [0, 1, 2, 3, 0, 1, 2, 3, 4, 5] * 4
    log = "".join(
        f"Epoch {epoch}\nloss {loss:.4f} Counter {wait}/10\n"
        for epoch, (loss, wait) in enumerate(zip(falling(40), waits, strict=True), 1)
    )
    assert str(scan(log)._run.loss.moment(-1)) == "epoch 40"


def test_the_length_of_an_episode_is_no_step_where_there_is_no_loss(scan):
    lengths = np.random.default_rng(0).integers(400, 1000, 60)
    log = "".join(f"episode steps: {length}, episode reward: {n + 0.5}\n" for n, length in enumerate(lengths))
    assert str(scan(log)._run.leading.moment(-1)) == "line 60"


def test_steps_that_count_down_give_no_curve_and_no_length(scan):
    log = "".join(f"batch {400 - 4 * n}/400 loss: {loss:.4f}\n" for n, loss in enumerate(falling(90)[::-1]))
    diagnosis = scan("Saved checkpoint to out/final.pt\n" + log)  # with other output, the lines are not turned over
    assert diagnosis.status == "inconclusive"
    assert "count down" in finding(diagnosis, "inconclusive").message


def test_a_grid_over_the_number_of_epochs_is_no_history(scan):
    losses = np.random.default_rng(0).uniform(0.1, 2, 18)
    rows = "".join(f"{0.1 ** (n // 3):g},{10 + 5 * (n % 3)},{loss:.4f}\n" for n, loss in enumerate(losses))
    assert "each seems to be a trial" in scan("lr,epoch,loss\n" + rows, "grid.csv").summary


def test_a_keras_test_may_have_more_batches_than_an_epoch(scan):
    epochs = np.split(falling(40), 10)
    log = "".join(f"Epoch {n}/10\n{keras_bar(losses)}" for n, losses in enumerate(epochs, 1))
    diagnosis = scan(log + keras_bar(np.linspace(2.1, 2.2, 32)))
    assert (diagnosis.status, len(diagnosis._run.loss)) == ("healthy", 40)


def test_one_keras_bar_under_no_epoch_may_be_a_test(scan):
    bar = keras_bar(np.random.default_rng(0).normal(1.25, 0.001, 300))
    assert scan(bar).status == "inconclusive"
    assert scan("Epoch 1/1\n" + bar).status == "failed"


def test_the_weights_of_classes_are_no_schedule(scan):
    weights = "".join(f"Weight for class {n}: {0.5 + n / 5}\n" for n in range(10))
    log = "".join(f"Epoch {n} loss: {loss:.4f}\n" for n, loss in enumerate(falling(15), 1))
    assert not any("grows until" in notice for notice in scan(weights + log).notices)


def test_the_count_stops_at_the_epoch_that_the_last_reading_names(scan):
    log = ""
    for epoch, losses in enumerate(np.split(falling(30), 6), 1):
        log += "".join(f"[{epoch}/30][{100 * n}/500] loss: {loss:.4f}\n" for n, loss in enumerate(losses))
        log += f"Epoch {epoch}/30 - val_loss: {losses[-1]:.4f}\n" if epoch < 6 else ""
    assert "at epoch 6 of 30" in finding(scan(log), "incomplete").message


def test_trainers_readings_after_one_draw_of_the_bar_come_at_a_round_interval(scan):
    log = " 20%|##        | 27/135 [00:30<02:00,  1.0it/s]\n"
    log += "".join(f"{{'loss': {2 - e}, 'learning_rate': 1e-05, 'epoch': {e}}}\n" for e in (0.37, 0.74))
    assert scan(log)._run.loss.step.tolist() == [10, 20]


def test_a_keras_bar_under_its_own_heading_is_no_test(scan):
    fits = [falling(20 + n) * (1 + n) for n in range(6)]
    assert len(scan("".join(f"Epoch 1/1\n{keras_bar(losses)}" for losses in fits))._run.loss) > len(fits[0])


def test_a_grid_with_no_counter_is_no_history(scan):
    losses = iter(np.random.default_rng(0).uniform(0.1, 2, 36))
    grid = ((rate, size, trial) for rate in (0.1, 0.01, 0.3) for size in (64, 32, 16) for trial in (4, 2, 3, 1))
    rows = "".join(f"{rate},{size},{trial},{next(losses):.4f}\n" for rate, size, trial in grid)
    assert "each seems to be a trial" in scan("lr,width,depth,loss\n" + rows, "grid.csv").summary


def test_trials_with_one_seed_keep_their_equal_first_readings(scan):
    trials = (np.append(4.15, np.linspace(2.8, 2.4, 4) + trial / 100) for trial in range(12))
    log = "".join(f"Step {50 * n} | loss: {loss:.4f}\n" for losses in trials for n, loss in enumerate(losses))
    assert len(scan(log)._run.loss) == 60


def test_a_count_from_1_beside_epochs_from_0_counts_those_epochs(scan):
    log = "".join(f"Epoch {n} ({n + 1}/30) loss: {loss:.4f}\n" for n, loss in enumerate(falling(30)))
    assert str(scan(log)._run.loss.moment(-1)) == "epoch 29"


def test_a_loop_with_a_schedule_is_no_evaluation(scan):
    def loop(steps):
        return "".join(f"step {n}/{steps} lr {n / 1e4:g} loss {loss:.4f}\n" for n, loss in enumerate(falling(steps), 1))

    assert len(scan((loop(100) + loop(20)) * 4)._run.loss) == 480


def test_the_logarithm_of_a_learning_rate_is_none(scan):
    rows = "".join(f"{n},{n / 10 - 4},{loss}\n" for n, loss in enumerate(falling(50)))
    assert scan("step,lr,loss\n" + rows, "run.csv")._run.first(Role.LEARNING_RATE) is None


def test_a_random_search_that_is_sorted_by_its_loss_did_not_diverge(scan):
    rates = np.random.default_rng(0).uniform(1e-4, 1e-2, 40)
    rows = "".join(f"t{n}_0,{rate},{0.2 * 1.06**n}\n" for n, rate in enumerate(rates))
    assert scan("config_id,config.learning_rate,result.loss\n" + rows, "search.csv").status == "inconclusive"
