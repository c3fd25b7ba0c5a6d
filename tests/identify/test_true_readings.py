"""Only what the log measured is a reading, and each counts once."""

import numpy as np
from helpers import event_file, falling, lines, notebook, printed, traceback_of, values

from loss_doctor.measure import Measurements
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


def test_a_table_of_classes_is_not_read_under_the_header_of_the_epochs(scan):
    header = "      Epoch    GPU_mem   box_loss   cls_loss   dfl_loss  Instances       Size\n"
    losses = falling(10).round(4).tolist()
    epochs = (f"{header}  {n}/10   4.13G   {loss}   0.2229   0.9751   1   640\n" for n, loss in enumerate(losses, 1))
    classes = (
        f"          {n}         10         10      0.948          1      0.995      0.671\n" for n in range(1, 9)
    )
    assert values(scan("".join((*epochs, *classes)))) == losses


def test_a_counter_in_capitals_may_be_glued_to_its_number(scan):
    log = "".join(f"EP{n}, avg_loss={loss:.4f}\n" for n, loss in enumerate(falling(12)))
    assert str(run_of(scan(log)).loss.moment(-1)) == "epoch 11"


def test_a_warning_that_quotes_an_accuracy_is_not_the_accuracy(scan):
    accuracies = [0, 1.56, 0, 9.38, 0, 12.5, 0, 3.12, 0, 18.75, 0, 6.25, 0, 25]
    log = "".join(
        f"Step {n} - Loss: {loss:.4f} - Acc: {share:.2f}%\n" + "WARNING - Accuracy is EXACTLY 0.0!\n" * (not share)
        for n, (loss, share) in enumerate(zip(falling(14), accuracies, strict=True), 1)
    )
    assert Measurements(run_of(scan(log))).metric.name == "Acc"


def test_the_two_draws_of_a_bar_count_once_in_a_log_that_begins_within_an_epoch(scan):
    def bars(loss):
        full = "2125/2125 [==============================]"
        return f"{full} - ETA: 0s - loss: {loss}\nEpoch done: saving\n{full} - 931s 414ms/step - loss: {loss}\n"

    first, *later = falling(6).round(4).tolist()
    log = bars(first).replace("Epoch done", "Epoch 1") + "".join(
        f"Epoch {n}/6\n{bars(loss)}" for n, loss in enumerate(later, 2)
    )
    assert values(scan(log)) == [first, *later]


def test_a_reading_that_trainer_and_a_logger_both_print_counts_once(scan):
    losses = falling(20).round(4).tolist()
    log = "".join(
        f" 5%|#    | {25 * n}/2000 [04:33<70:55, 10.99s/it]\n"
        + "".join(
            f"{{'loss': {loss}, 'learning_rate': 1e-05, 'epoch': {epoch}}}\n"
            for epoch in (n / 46.5, round(n / 46.5, 2))
        )
        for n, loss in enumerate(losses, 1)
    )
    assert (values(scan(log)), str(run_of(scan(log)).loss.moment(-1))) == (losses, "step 500")


def test_columns_that_are_named_only_for_their_networks_show_a_gan(scan):
    rows = "".join(f"{n},{0.7 + n % 3 / 10},{loss:.4f}\n" for n, loss in enumerate(falling(60)))
    assert run_of(scan(f"step,discriminator,generator\n{rows}", "losses.csv")).kind == "adversarial"


def test_caffes_weighted_outputs_are_not_the_loss(scan):
    losses = falling(30).round(4).tolist()
    log = "".join(
        f"solver.cpp:242] Iteration {20 * n}, loss = {loss}\n"
        + "".join(
            f"solver.cpp:258]   Train net output #{k}: side{k}_loss = 0.{n} (* 1 = 0.{n} loss)\n" for k in range(6)
        )
        for n, loss in enumerate(losses)
    )
    assert values(scan(log)) == losses


def test_a_value_that_is_left_out_and_is_no_copy_is_told(scan):
    once = lines(falling(40))
    assert not scan(once.splitlines(keepends=True)[0] + once).notices
    assert scan("step 1 | loss 4.2\n" + once).notices == ("Left out 1 value at a step that has another.",)


def test_a_reward_with_too_few_readings_yields_to_one_with_more(scan):
    rewards = "".join(
        f"step {n} ep_rew_mean {n}.5\n" + f"Evaluation win rate: 0.{n}\n" * (n % 5 == 0) for n in range(1, 14)
    )
    assert run_of(scan(rewards)).first(Role.REWARD).name == "ep_rew_mean"


def test_the_training_bar_below_a_heading_is_no_evaluation(scan):
    def bar(step, loss):
        return f"Epoch 1/5:  40%|###  | {step}/3620 [08:01<11:02,  3.30it/s, loss:{loss:.5f}]\n"

    draws = (
        bar(5 * n, loss) + f"Evaluation on dev\n{bar(5 * n, loss)}" * (n % 10 == 0)
        for n, loss in enumerate(falling(60), 1)
    )
    assert run_of(scan("".join(draws))).first(Role.EVAL_LOSS) is None


def test_rows_that_stop_giving_the_total_are_still_read(scan):
    losses = falling(20).round(4).tolist()
    rows = [f"{n}{'/10' * (n <= 10)}    {loss}    0.5\n" for n, loss in enumerate(losses, 1)]
    header = "epoch    loss    acc\n"
    assert values(scan("".join((header, *rows[:10], header, *rows[10:])))) == losses


def test_the_rank_of_an_expert_is_no_epoch(scan):
    log = "".join(f"[TP0 EP0] epoch {n} loss {loss:.4f}\n" for n, loss in enumerate(falling(12), 1))
    assert str(run_of(scan(log)).loss.moment(-1)) == "epoch 12"


def test_a_bar_that_shows_each_loss_before_it_moves_has_one_reading_for_each_batch(scan):
    def draw(index, moved, loss):
        return f"Epoch {index // 20 + 1}/3: 5%|#  | {index % 20 + moved}/20 [00:07<08:39,  6.50s/it, loss={loss}]\r"

    losses = falling(60).round(4).tolist()
    log = "".join(draw(n, 0, loss) + draw(n, 1, loss) * (1 + (n % 20 == 19)) for n, loss in enumerate(losses))
    assert values(scan(log)) == losses


def test_a_source_file_that_is_named_for_the_loss_is_no_loss(scan):
    profile = "".join(f"   1   0.000   0.000   0.000   0.000 loss.py:{n}(L1Loss)\n" for n in range(30))
    assert scan(profile + traceback_of("KeyError: 'key'")).loss is None


def test_a_row_that_is_wider_than_the_header_is_told(scan):
    def notices(tail):
        rows = (f"{n},{loss:.4f}{tail * (n > 30)}\n" for n, loss in enumerate(falling(60), 1))
        return scan("step,loss\n" + "".join(rows), "log.csv").notices

    assert notices(",0.5") == ("Line 32 has more cells than the header: its values may be under wrong names.",)
    assert notices(",") == ()


def test_keras_events_of_validation_hold_no_training_loss(scan):
    tags = ("epoch_loss", "evaluation_loss_vs_iterations")
    scalars = [(tag, n, float(loss)) for n, loss in enumerate(falling(20)) for tag in tags]
    assert run_of(scan(event_file(scalars), "events.out.tfevents.1.v2")).loss.is_held_out


def test_a_bar_that_is_drawn_again_below_an_evaluation_yields_to_a_named_loss(scan):
    def epoch(number, loss):
        bar = f" 5%|#  | {number}/40 [00:07<08:39,  6.50s/it, epoch={number}, loss={loss:.1f}, lr=0.1]\n"
        return f"Epoch {number} train/loss: {loss:.4f} lr 0.1\nEvaluating...\nval/loss: {loss + 1:.4f}\n{bar}{bar}"

    log = "".join(epoch(number, loss) for number, loss in enumerate(falling(40), 1))
    assert run_of(scan(log)).first(Role.EVAL_LOSS).name == "val/loss"


def test_the_weight_of_a_term_is_no_loss_though_each_launch_has_another(scan):
    def launch(weight):
        return f"Evaluating ...\nweight_dict: {{'loss_ce': {weight}}}\n" + lines(falling(30))

    assert run_of(scan(launch(2.0) + launch(5.0) + launch(2.0) + launch(2.0))).first(Role.EVAL_LOSS) is None


def test_rows_whose_percentages_turn_to_nan_are_still_read(scan):
    rows = [f"{n}    {loss:.4f}    83.0%    81.0%\n" for n, loss in enumerate(falling(11), 1)]
    broken = [f"{n}    nan    nan    nan\n" for n in range(12, 21)]
    assert scan("".join(("epoch    loss    acc    val_acc\n", *rows, *broken))).status == "failed"
