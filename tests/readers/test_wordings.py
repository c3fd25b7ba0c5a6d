"""The ways in which home-made loops word one reading."""

import pytest
from helpers import falling, steps, values

from loss_doctor import LossDoctorError
from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role

LOSSES = falling(40).round(4).tolist()
COUNTS = list(range(1, 41))


def log_of(template):
    return "".join(template.format(n=n, loss=loss) + "\n" for n, loss in zip(COUNTS, LOSSES, strict=True))


@pytest.mark.parametrize(
    ("template", "unit"),
    [
        ("Training Loss (epoch {n}): {loss}", "epoch"),
        ("Loss [step {n}] = {loss}", "step"),
        ("Train Step: {n}\t Avg Train Loss Per Batch: {loss}", "step"),
        ("Epoch {n}: loss per token {loss}", "epoch"),
        ("epoch {n} loss this epoch: {loss}", "epoch"),
        ("Train loss per epoch [{n}/40]: {loss}", "epoch"),
        ("Epoch {n}\nTraining loss per 100 training steps: {loss}", "epoch"),
        ("End of epoch {n}, loss {loss}", "epoch"),
        ("{n}th epoch, loss: {loss}", "epoch"),
        ("INFO:root:[{n}/1000]: train_loss: {loss}", "step"),
        ("-----Round number: {n}-----\nAveraged Train Loss: {loss}", "epoch"),
        ("Recent Stats | t_env: {n} | Episode: 9\ngrad_norm: 2.3449\tloss: {loss}", "step"),
        ("epoch=0 i={n}/530 total_loss={loss}", "step"),
    ],
)
def test_the_loss_and_its_counter_are_read(scan, template, unit):
    diagnosis = scan(log_of(template))
    assert (values(diagnosis), steps(diagnosis), run_of(diagnosis).loss.unit) == (LOSSES, COUNTS, unit)


def test_the_weight_in_a_formula_is_no_loss(scan):
    with pytest.raises(LossDoctorError, match="no training loss"):
        scan("loss: 1*L1+0.05*VGG\n" * 30)


def test_the_terms_of_a_test_are_not_its_score(scan):
    diagnosis = scan(log_of("Epoch {n} loss {loss}\nTest Acc (20-way 1-shot): {n}.50%"))
    assert run_of(diagnosis).first(Role.ACCURACY).value.tolist() == [n + 0.5 for n in COUNTS]


def test_the_best_error_so_far_is_no_evaluation(scan):
    assert run_of(scan(log_of("epoch {n} loss {loss} val/best_RMSE 0.54"))).first(Role.EVAL_LOSS) is None


def test_the_right_answers_of_each_epoch_are_no_steps_in_a_log_of_several_trainings(scan):
    epochs = (f"Epoch {n}\nResult: ({40 + 7 * n % 11}/100)\nTrain Loss: {LOSSES[4 * n]}\n" for n in range(1, 10))
    assert run_of(scan("".join(epochs) * 2)).loss.unit == "epoch"


@pytest.mark.parametrize("prefix", ["", "INFO:root:"])
def test_a_bare_count_before_the_batches_is_the_epoch(scan, prefix):
    log = "".join(f"{prefix}[{n // 5 + 1}/8] Iter: [{n % 5 + 1}00/500] loss: {loss}\n" for n, loss in enumerate(LOSSES))
    diagnosis = scan(log)
    assert (values(diagnosis), str(run_of(diagnosis).loss.moment(-1))) == (LOSSES, "epoch 8, step 500")


@pytest.mark.parametrize("other", ["buffer={n}000/100000", "time of epoch: 4{n}.3"])
def test_other_numbers_do_not_displace_the_epoch(scan, other):
    diagnosis = scan(log_of("Epoch {n}/40 loss {loss}*best " + other))
    assert (values(diagnosis), steps(diagnosis), diagnosis.status) == (LOSSES, COUNTS, "healthy")


@pytest.mark.parametrize("record", ["Best val_acc: 0.99", "best val_acc at epoch 1: 0.99"])
def test_the_best_score_so_far_is_not_the_latest(scan, record):
    diagnosis = scan(log_of("Epoch {n} loss {loss} val_acc 0.5{n:02}\n" + record))
    assert run_of(diagnosis).first(Role.ACCURACY).value.max() == 0.54


def test_a_tensor_may_end_in_its_point(scan):
    assert values(scan(log_of("tensor({loss}, device='cuda:0')") + "tensor(0., device='cuda:0')\n")) == [*LOSSES, 0]


def test_a_last_line_with_no_end_only_may_be_cut_off(scan):
    log = "".join(f"step {n} loss {2 - n / 20:.4f}\n" for n in range(20)) + "step 20 loss 1.0"
    assert "Line 21 may be cut off, so its last number was left out." in scan(log).notices
