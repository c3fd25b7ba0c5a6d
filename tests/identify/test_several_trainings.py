"""Trainings that follow one another in a file are told apart, and each keeps its own epochs."""

import numpy as np
from helpers import falling, finding

from loss_doctor.model.results import run_of

SOUND = np.geomspace(2, 0.5, 12)
TURNS = np.append(np.geomspace(1.2, 0.5, 5), np.linspace(0.6, 1.3, 7))


def with_batches(scale, held_out):
    losses = scale * falling(60).reshape(12, 5)
    return "".join(
        "".join(f"Epoch [{n}/12], Step [{k}00/500], Loss: {loss:.4f}\n" for k, loss in enumerate(batches, 1))
        + f"Epoch [{n}/12], Val Loss: {val:.4f}\n"
        for n, (batches, val) in enumerate(zip(losses, held_out, strict=True), 1)
    )


def test_a_model_that_starts_lower_than_the_first_is_judged_by_itself(scan):
    log = with_batches(1, SOUND) + with_batches(0.5, TURNS) + with_batches(0.5, SOUND)
    assert "was best at epoch 5" in finding(scan(log), "overfitting").message


def test_a_bare_count_with_an_evaluation_at_each_reading_starts_over_for_a_new_model(scan):
    def fit(scale):
        losses = enumerate(scale * SOUND, 1)
        return "".join(f"[{n}/12] train_loss: {loss:.4f} valid_loss: {1.1 * loss:.4f}\n" for n, loss in losses)

    assert scan(fit(1) + fit(0.55) + fit(1.7)).status == "healthy"


def test_a_bare_count_of_folds_is_no_epoch(scan):
    steps = list(enumerate(falling(50), 1))
    log = "".join(f"[{fold}/5] step {n} loss {loss + fold / 99:.4f}\n" for fold in range(1, 6) for n, loss in steps)
    assert scan(log).status == "healthy"


def test_a_bare_count_with_many_readings_each_loses_none(scan):
    assert scan("".join(f"[{n // 20 + 1}/5] loss {x:.5f}\n" for n, x in enumerate(falling(100)))).loss.points == 100


def test_an_epoch_that_a_new_launch_cuts_off_has_its_own_number(scan):
    def launch(batches, seed):
        lines = ["Using device: cuda for this experiment\nStarting training...\n"]
        for n, loss in enumerate(falling(60, seed=seed)[:batches]):
            lines.append(f"  Batch {n % 5 + 1}00/500, Loss: {loss:.4f}\n")
            lines += [f"Epoch [{n // 5 + 1}/12], Train Loss: {loss + 0.01:.4f}\n"] * (n % 5 == 4)
        return "".join(lines)

    diagnosis = scan(launch(7, seed=1) + launch(60, seed=2))
    assert finding(diagnosis, "restart").message.endswith("from epoch 2, step 200 to epoch 1, step 100")
    assert len(run_of(diagnosis).restarts) == 1


def test_batches_that_each_have_an_evaluation_go_on_from_epoch_to_epoch(scan):
    losses = enumerate(falling(60))
    log = "".join(f"Batch {n % 5 + 1}00/500 train_loss: {x:.4f} val_loss: {x + 0.1:.4f}\n" for n, x in losses)
    assert not len(run_of(scan(log)).restarts)


def test_trouble_in_an_attempt_of_an_earlier_fold_is_placed_by_that_attempt(scan):
    def launch(losses):
        return "Starting training...\n" + "".join(f"Epoch {n} loss {x:.4f}\n" for n, x in enumerate(losses, 1))

    attempts = launch([*SOUND[:6], *[np.nan] * 3]) + launch(SOUND)
    diagnosis = scan(f"Fold 1\n{attempts}Training finished\nFold 2\n{launch(SOUND * 1.01)}")
    assert finding(diagnosis, "nan").message.endswith("lines 3-11)")
