import curves
import numpy as np
import pytest
from helpers import alarms, scan_one, write

BATCHES, EPOCHS = 50, 6


def keras_bar(losses, is_mean=True):
    rows = losses.reshape(EPOCHS, BATCHES)
    rows = rows.cumsum(axis=1) / np.arange(1, BATCHES + 1) if is_mean else rows
    return "".join(
        f"Epoch {epoch}/{EPOCHS}\n"
        + "".join(f"\r{n}/{BATCHES} [===>...] - ETA: 3s - loss: {loss:.4f}" for n, loss in enumerate(row, 1))
        + "\n"
        for epoch, row in enumerate(rows, 1)
    )


def batch_losses(kind, seed):
    return curves.noisy(kind, 1 + np.exp(-np.arange(BATCHES * EPOCHS) / 40), np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(8))
def test_the_swings_of_a_young_mean_are_no_trouble(tmp_path, seed):
    assert alarms(scan_one(write(tmp_path, keras_bar(batch_losses("batch-1", seed))))) == []


@pytest.mark.parametrize(
    ("kind", "factor", "is_mean"), [("batch-1", 30, True), ("gaussian", 2, True), ("gaussian", 2, False)]
)
def test_a_true_rise_still_shows(tmp_path, kind, factor, is_mean):
    losses = batch_losses(kind, 0)
    losses[200:] *= factor
    assert alarms(scan_one(write(tmp_path, keras_bar(losses, is_mean))))[0][:2] == ("divergence", "error")


@pytest.mark.parametrize(("bad_batches", "failed"), [(1, False), (30, True)])
def test_one_bad_batch_lingers_in_the_last_epochs_mean(tmp_path, bad_batches, failed):
    losses = batch_losses("gaussian", 0)
    losses[-30:][:bad_batches] = 400
    assert (scan_one(write(tmp_path, keras_bar(losses))).verdict == "failed") == failed


def test_a_young_epoch_that_ends_like_the_last_is_no_step_up(scan):
    def epoch(number, level, excess):
        return (
            "".join(
                f"Epoch {number}/20\n" * (batch == 1)
                + f"{batch}/100 [==============================] - 9s 820ms/step - loss: {level + excess * 0.99**batch:.4f}\n"
                for batch in range(1, 100)
            )
            + f"100/100 [==============================] - 9s 820ms/step - loss: {level:.4f}\n"
        )

    log = "".join(epoch(n, 0.58 + 0.6**n, 0) for n in range(1, 16)) + epoch(16, 0.582, 0.06)
    assert [found.rule for found in scan(log).findings if found.severity != "info"] == []
