"""Only what the log measured is a reading, and each counts once."""

import numpy as np
from helpers import falling, lines, notebook, printed, values

from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role

TURNS_AT_THE_THIRD = [0.9, 0.6, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1]


def test_a_history_that_is_printed_again_each_epoch_counts_once(scan):
    losses = [0.9, 0.7, 0.6, 0.55, 0.52, 0.5]
    log = "".join(f"EPOCH {n}\n" + "".join(f"  'loss': {loss},\n" for loss in losses[: n + 1]) for n in range(6))
    assert values(scan(log)) == losses


def test_a_comment_in_a_table_is_no_row(scan):
    table = "epoch,loss,val_loss\n1,0.9,1.0\n2,0.8,0.9\n#resnet,16,64\n3,0.7,0.8\n4,0.6,0.7\n5,0.5,0.6\n"
    assert values(scan(table, "history.csv")) == [0.9, 0.8, 0.7, 0.6, 0.5]


def test_an_evaluation_is_its_meters_mean_and_not_its_last_batch(scan):
    log = "".join(
        f"Epoch: [{epoch}] [{batch}/3] loss: {2 / epoch:.4f}\n"
        if batch < 3
        else f"Test: [78/79] loss: 9.0{epoch} ({3 / epoch:.4f}) acc1: 0.000 ({10 * epoch}.500)\n"
        for epoch in range(1, 7)
        for batch in range(4)
    )
    run = run_of(scan(log))
    assert run.first(Role.EVAL_LOSS).value[:3].tolist() == [3, 1.5, 1]
    assert run.first(Role.ACCURACY).value[-1] == 60.5
    assert not any("mean" in series.name for series in run.others)


def test_a_space_before_a_series_name_is_no_part_of_it(scan):
    rows = "".join(f"{n}, loss, {loss:.4f}\n" for n, loss in enumerate(falling(20)))
    assert scan(f"step, series, value\n{rows}", "export.csv").loss.name == "loss"


def test_keras_evaluations_in_a_later_cell_are_no_readings(scan):
    def bar(batches, loss):
        return f"{batches}/{batches} [==============================] - 37s 74ms/step - loss: {loss:.4f}\n"

    fit = "".join(f"Epoch {n}/5\n{bar(484, 1 / n)}" for n in range(1, 6))
    scores = "".join(bar(batches, 0.3 + batches / 999) for batches in (484, 92, 267, 21))
    found = scan(notebook([printed(fit)], [printed(scores)], [printed(fit)]), "a.ipynb")
    assert found.loss.points == 10
    assert "Left out 4 values of loss, from cells that name no epoch." in found.notices


def test_a_running_sum_in_one_cell_of_a_notebook(scan):
    plain = "".join(f"Epoch: {n} | Loss: {2 / (n + 1):.4f}\n" for n in range(20))
    sums = (np.cumsum(falling(30, seed=epoch)[::-1] / 9 + 1) / (epoch + 1) for epoch in range(6))
    summed = "".join(f"Epoch: {epoch} | Loss: {value:.4f}\n" for epoch, values in enumerate(sums) for value in values)
    found = scan(notebook([printed(plain)], [printed(summed)]), "a.ipynb")
    assert "Loss is a running sum, so what it gained at each reading was judged." in found.notices


def test_an_evaluation_that_is_summed_up_as_the_loss_is(scan):
    found = scan(lines(np.cumsum(np.geomspace(0.24, 0.07, 15)), val_loss=np.cumsum(np.geomspace(0.18, 0.08, 15))))
    assert found.status == "healthy"
    assert "val_loss is a running sum, so what it gained at each reading was judged." in found.notices


def test_a_loggers_epoch_mean_does_not_fill_the_gaps_of_its_steps(scan):
    keys = ("train_epoch_loss" if step % 30 == 29 else "train_loss" for step in range(120))
    rows = (
        f'{{"_step": {step}, "{key}": {loss}}}\n'
        for step, (key, loss) in enumerate(zip(keys, falling(120), strict=True))
    )
    assert scan("".join(rows), "history.jsonl").loss.points == 116


def test_an_announced_improvement_is_no_evaluation(scan):
    best = [np.inf, *falling(20)]
    log = "".join(
        f"Epoch {n} Loss: {2 / n:.4f}\nValidation RMSE Decreased({best[n - 1]:.6f}--->{best[n]:.6f})\n"
        for n in range(1, 21)
    )
    assert scan(log).verdict == "healthy"
