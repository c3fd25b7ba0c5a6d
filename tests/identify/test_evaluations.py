"""An evaluation's series holds its own results, at its own epochs."""

import numpy as np
from helpers import falling, finding, notebook, printed

from loss_doctor.measure import Measurements

SCORES = np.linspace(0.2, 0.6, 10).round(3)


def metric_of(diagnosis):
    return Measurements(diagnosis._run).metric


def test_cocos_table_gives_its_first_line_and_no_threshold(scan):
    log = ""
    for epoch, (loss, score) in enumerate(zip(falling(10), SCORES, strict=True)):
        log += f"epoch {epoch} loss {loss:.4f}\n"
        log += f" Average Precision  (AP) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ] = {score}\n"
        log += " Average Precision  (AP) @[ IoU=0.75      | area=   all | maxDets=100 ] = 0.111\n"
        log += " Average Recall     (AR) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ] = 0.222\n"
    assert metric_of(scan(log)).values.tolist() == SCORES.tolist()


def test_the_starred_line_below_a_tests_batches_is_its_result(scan):
    log = ""
    for epoch, losses in enumerate(np.split(falling(60), 10)):
        for split, values in ((f"Epoch: [{epoch}]", losses), ("Test: ", losses[:4] + 0.1)):
            for n, loss in enumerate(values):
                log += f"{split}[{10 * n}/{10 * len(values)}]\tLoss {loss:.4f} ({loss:.4f})\tAcc@1 1{n}.00 ({20 + epoch}.0{n})\n"
        log += f" * Acc@1 {20.5 + epoch}\n"
    metric = metric_of(scan(log))
    assert (metric.is_held_out, metric.values.tolist()) == (True, [20.5 + epoch for epoch in range(10)])


def test_of_a_score_for_two_sets_in_turn_the_last_is_judged(scan):
    log = "".join(
        f"epoch {epoch} loss {loss:.4f}\naccuracy: {score}\naccuracy: {score - 0.15:.3f}\n"
        for epoch, (loss, score) in enumerate(zip(falling(10), SCORES, strict=True))
    )
    diagnosis = scan(log)
    assert np.allclose(metric_of(diagnosis).values, SCORES - 0.15)
    assert "Judged only the last accuracy after each reading of the loss." in diagnosis.notices


def test_an_evaluation_keeps_the_epoch_on_its_own_line(scan):
    log = ""
    for epoch, losses in enumerate(np.split(falling(40), 8)):
        log += "".join(f"epoch {epoch} step {n} loss {loss:.4f}\n" for n, loss in enumerate(losses))
        log += f"[Eval][Epoch {epoch + 1}] val_loss {losses[-1]:.4f}\n"
    assert str(Measurements(scan(log)._run).evaluation.moment(-1)) == "epoch 8"


def test_a_loss_that_only_quotes_the_evaluation_is_no_training_loss(scan):
    log = "".join(f"Eval loss: {loss:.4f}\nNew model with loss: {loss:.4f}\n" for loss in falling(12))
    assert any(notice.startswith("Found no training loss") for notice in scan(log).notices)


def test_a_keras_cell_that_ends_after_a_whole_epoch_stopped_itself(scan):
    evaluations = np.append(np.linspace(2, 1, 12), [1.01, 1.02, 1.005, 1.015])
    log = "".join(
        f"Epoch {n}/200\n9/9 [==============================] - 1s 9ms/step - loss: {loss:.4f} - val_loss: {held_out}\n"
        for n, (loss, held_out) in enumerate(zip(falling(16), evaluations, strict=True), 1)
    )
    below = [printed("(28, 28)\n")]
    assert scan(notebook([printed(log)], below), "run.ipynb").status == "healthy"
    assert scan(notebook([printed(log + "Epoch 17/200\n")], below), "run.ipynb").status == "incomplete"


def test_a_nan_between_two_draws_at_one_count_is_kept(scan):
    losses = falling(300)
    losses[151] = np.nan
    log = "".join(
        f" 10%|#    | {n // 3 * 3}/300 [00:10<00:10, 9.00it/s, loss={loss:.3f}]\n" for n, loss in enumerate(losses)
    )
    assert finding(scan(log), "nan").step == 150


def test_a_score_that_cannot_be_judged_clears_nothing(scan):
    assert scan("IoU: -1\nIoU: 0\n" * 4).status == "inconclusive"
