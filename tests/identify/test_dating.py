"""A reading gets the step or the epoch that the log gives it, and belongs to the training that printed it."""

import numpy as np
from helpers import falling, finding, lines, steps, values

from loss_doctor.model.results import run_of
from loss_doctor.model.run import Role

TURNS_AT_THE_THIRD = [0.9, 0.6, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1]


def evaluation(diagnosis):
    return run_of(diagnosis).first(Role.EVAL_LOSS)


def test_a_bar_that_is_not_full_shows_the_evaluation_of_the_epoch_before(scan):
    shown = ["", *(f", val_loss={value}" for value in TURNS_AT_THE_THIRD)]
    log = "".join(
        f"Epoch {n}:  99%|#########9| 92/93 [00:19<00:00, 4.6it/s, v_num=0, train_loss={2 / (n + 1):.3f}{held_out}]\n"
        for n, held_out in enumerate(shown)
    )
    assert finding(scan(log), "overfitting").message.startswith("val_loss was best at epoch 2,")


def test_one_validation_batch_is_not_the_first_of_the_next_epoch(scan):
    losses = iter(falling(40))
    log = "".join(
        f"Epoch {epoch} / 9\n"
        + "".join(f"Step: {step} Loss: {next(losses):.5f}\n" for step in range(1, 1000, 100))
        + f"Step: 1 Loss: 0.4{epoch}\n"
        for epoch in range(1, 5)
    )
    loss = run_of(scan(log)).loss
    assert (len(loss), str(loss.moment(-1))) == (40, "epoch 4, step 901")


def test_passes_of_a_counter_are_no_epochs_where_the_log_counts_others(scan):
    log = "".join(f"epoch: 1 | batch: {n % 10 * 5 + 5} | loss: {loss:.5f}\n" for n, loss in enumerate(falling(80)))
    assert str(run_of(scan(log)).loss.moment(-1)) == "round 8, step 50"


def trainers_line(loss, epoch):
    return f"{{'loss': {loss:.4f}, 'learning_rate': 1e-05, 'epoch': {epoch}}}\n"


def test_a_bar_that_starts_over_is_not_the_trainers(scan):
    log = "".join(
        f" 70%|#######   | {50 + n * 7 % 20}/75 [00:04<00:01, 12.60it/s]\n" + trainers_line(loss, n + 1.0)
        for n, loss in enumerate(falling(20))
    )
    assert str(run_of(scan(log)).loss.moment(-1)) == "epoch 20"


def test_an_evaluation_before_the_first_loss_has_its_own_step(scan):
    log = ""
    for step in range(100, 2001, 100):
        log += f" 10%|#         | {step}/2000 [00:04<00:01, 12.60it/s]\n"
        log += trainers_line(1000 / step, step / 800) if step % 500 == 0 else ""
        log += f"{{'eval_loss': {2 + 100 / step:.4f}, 'eval_runtime': 6.0, 'epoch': {step / 800}}}\n"
    assert evaluation(scan(log)).step[:5].tolist() == [100, 200, 300, 400, 500]


def test_what_a_later_launch_prints_first_is_not_the_end_of_the_one_above(scan):
    def launch(seed):
        rows = lines(falling(20, seed=seed), val_loss=falling(20, seed=seed + 5))
        return f"Starting training\nstep 0 | val_loss 9.5\n{rows}"

    diagnosis = scan(launch(1) + launch(2) + launch(3))
    held_out = evaluation(diagnosis).value.tolist()
    assert (len(held_out), held_out.count(9.5)) == (61, 1)
    assert "Left out 2 values of val_loss from before a later training began." in diagnosis.notices


def test_a_history_that_is_printed_again_each_epoch_counts_once(scan):
    losses = [0.9, 0.7, 0.6, 0.55, 0.52, 0.5]
    log = "".join(f"EPOCH {n}\n" + "".join(f"  'loss': {loss},\n" for loss in losses[: n + 1]) for n in range(6))
    assert values(scan(log)) == losses


def test_a_counter_between_a_loss_and_its_value(scan):
    diagnosis = scan("".join(f"train loss step {200 * n}: {loss:.5f}\n" for n, loss in enumerate(falling(12))))
    assert (diagnosis.loss.name, steps(diagnosis)[-1]) == ("train loss", 2200)


def test_running_sums_of_fits_whose_epochs_differ_in_length(scan):
    log = "".join(
        f"Epoch {epoch} batch {batch} loss {batch * (2 - epoch / 10 + batch % 3 / 500):.4f}\n"
        for length in (30, 20, 12)
        for epoch in range(1, 13)
        for batch in range(1, length + 1)
    )
    assert max(values(scan(log))) < 2.1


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


def test_a_launch_of_one_reading_is_not_the_start_of_the_next(scan):
    diagnosis = scan(lines(falling(30)) + lines([1.8]) + "Starting training\n" + lines(falling(40) + 3))
    assert [found.message for found in diagnosis.findings if found.rule == "restart"] == [
        "The counter went back from step 30 to step 1",
        "The counter began again at step 1",
    ]


def test_the_first_launchs_learning_rate_is_not_the_lasts(scan):
    def launch(rate, losses):
        return f"Starting training\nlr: {rate}\n{lines(losses)}"

    log = launch(0.5, falling(30)) + launch(0.001, [*falling(50), *np.geomspace(1, 1e4, 30)])
    assert "0.5" not in " ".join(cause.explanation for cause in finding(scan(log), "divergence").causes)


def test_an_evaluation_after_each_epoch_is_named_by_its_epoch(scan):
    log = "".join(
        "".join(f"Epoch {epoch} batch {batch}/100 loss {2 / epoch + 1 / batch:.4f}\n" for batch in (30, 60, 90))
        + f"val_loss {held_out}\n"
        for epoch, held_out in enumerate(TURNS_AT_THE_THIRD, 1)
    )
    found = finding(scan(log), "overfitting")
    assert found.message.startswith("val_loss was best at epoch 3, then")
    assert (found.epoch, found.step) == (3, 90)


def test_a_fit_that_goes_on_from_the_last_need_not_learn_much(scan):
    losses = iter(
        [*np.geomspace(3.5, 0.8, 60), *np.linspace(0.8, 0.79, 60)] * np.random.default_rng(0).normal(1, 0.002, 120)
    )
    log = "".join(f"Epoch {epoch}/20 loss: {next(losses):.4f}\n" for _ in range(6) for epoch in range(1, 21))
    assert scan(log).verdict == "healthy"


def test_a_new_set_up_parts_trainings_that_count_nothing(scan):
    fit = "***** Running training *****\n" + "".join(f"train loss: {loss:.4f}\n" for loss in (46, 3.1, 1.2, 0.6, 0.4))
    diagnosis = scan("".join(fit.replace("46", f"4{n}") for n in range(6)))
    assert (len(run_of(diagnosis).stages), diagnosis.verdict) == (6, "healthy")


def test_epochs_that_are_named_as_they_close_after_a_launch_that_was_cut_short(scan):
    def batches(count, level):
        return "".join(f"batch {50 * n} training loss = {level + 1 / n:.4f}\n" for n in range(1, count + 1))

    log = batches(4, 3) + "Starting training\n"
    log += "".join(batches(10, 2 / n) + f"epoch {n} total loss = {2 / n + 0.3:.3f}\n" for n in range(1, 6))
    assert str(run_of(scan(log + batches(5, 0.3))).loss.moment(-1)) == "epoch 6, step 250"


def test_start_epoch_is_a_counter_where_it_counts(scan):
    log = "".join(f"Start epoch {n}:\nTrain Loss: {loss:.4f}\n" for n, loss in enumerate(falling(12), 1))
    assert str(run_of(scan(log)).loss.moment(-1)) == "epoch 12"


def test_the_training_loss_of_an_evaluations_step_may_stand_below_it(scan):
    rows = "".join(f"{4 * n},{held_out},\n{4 * n},,{2 / n:.3f}\n" for n, held_out in enumerate(TURNS_AT_THE_THIRD, 1))
    found = finding(scan(f"step,val_loss,train_loss\n{rows}", "metrics.csv"), "overfitting")
    assert found.message.endswith("fell from 0.667 to 0.2")


def test_a_space_before_a_series_name_is_no_part_of_it(scan):
    rows = "".join(f"{n}, loss, {loss:.4f}\n" for n, loss in enumerate(falling(20)))
    assert scan(f"step, series, value\n{rows}", "export.csv").loss.name == "loss"
