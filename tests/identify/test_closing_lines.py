"""What a script prints as it saves and tests stays out of its curves."""

import pytest
from helpers import falling, finding, values

from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role

TRAINING = falling(24)[:12].round(4).tolist()
HELD_OUT = [round(loss + 0.1, 4) for loss in TRAINING]
SCORES = [round(0.5 + n / 40, 4) for n in range(12)]


def log_of(epoch):
    rows = enumerate(zip(TRAINING, HELD_OUT, SCORES, strict=True), 1)
    return "".join(epoch.format(n=n, loss=loss, val=val, acc=acc) + "\n" for n, (loss, val, acc) in rows)


def series(diagnosis, role):
    return [(found.is_held_out, found.value.tolist()) for found in run_of(diagnosis).with_role(role)]


def test_the_loss_that_each_save_quotes_is_not_the_training_loss(scan):
    log = log_of("Epoch {n}/12\nTrain Loss: {loss}\nVal Loss: {val}\nBest model saved at epoch {n} with loss {val}")
    assert values(scan(log)) == TRAINING


def test_a_test_under_a_heading_is_no_reading_of_training(scan):
    log = log_of("Epoch {n} Summary:\n  Train - Loss: {loss}\n  Val - Loss: {val}")
    assert values(scan(log + "Evaluating on test set...\nLoss: 1.9173\n")) == TRAINING


def test_a_closing_test_does_not_replace_the_last_evaluation(scan):
    log = log_of("Epoch {n} completed. Average Loss: {loss}\nTest Loss: {val}, Test Accuracy: {acc}")
    diagnosis = scan(log + "Test Loss: 1.9173, Test Accuracy: 0.6123\n")
    assert series(diagnosis, Role.EVAL_LOSS) == [(True, HELD_OUT)]
    assert series(diagnosis, Role.ACCURACY) == [(True, SCORES)]
    assert finding(scan(log + "Test Loss: nan, Test Accuracy: 0.1\n"), "nan").series == "Test Loss"


def test_an_accuracy_is_of_the_same_data_as_the_loss_on_its_line(scan):
    log = log_of("Epoch {n} loss: {loss} acc: 0.9\nEvaluation:\nloss: {val} acc: {acc}")
    assert (True, SCORES) in series(scan(log), Role.ACCURACY)


def test_counted_answers_are_a_share(scan):
    log = "".join(f"Epoch {n} loss {TRAINING[n]}\nTest set: Accuracy: {50 + n}00/10000\n" for n in range(12))
    assert series(scan(log), Role.ACCURACY) == [(True, pytest.approx(list(range(50, 62))))]


def test_counted_answers_are_no_steps(scan):
    log = "".join(f"loss={loss}\nGot {50 + n}00/10000 with acc {50 + n}.00\n" for n, loss in enumerate(TRAINING))
    assert run_of(scan(log)).loss.step is None


def test_an_accuracy_beside_a_named_evaluation_is_still_the_trainings(scan):
    log = log_of("batch 1 loss {loss}\nEpoch {n} - accuracy: 0.9 - val_loss: {val} - val_accuracy: {acc}")
    assert [scores for is_held_out, scores in series(scan(log), Role.ACCURACY) if is_held_out] == [SCORES]


def test_a_closing_evaluation_that_is_far_worse_is_judged(scan):
    log = log_of("Epoch {n} loss {loss}\nval loss {val} val acc {acc}") + "Merging\nval loss 4.9026 val acc 0.100\n"
    assert series(scan(log), Role.ACCURACY)[0][1][-1] == 0.1


def test_a_loss_of_its_own_on_each_save_is_the_training_loss(scan):
    assert values(scan(log_of("batch 1 kl_loss {acc}\nEpoch {n} train loss {loss}, saved checkpoint"))) == TRAINING


def test_an_accuracy_over_an_epoch_is_no_epoch(scan):
    log = log_of("Start of epoch {n}\nTraining loss: {loss}\nTraining acc over epoch: {acc}")
    assert str(run_of(scan(log)).loss.moment(-1)) == "epoch 12"
