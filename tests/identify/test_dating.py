"""A reading gets the step or the epoch that the log gives it."""

from helpers import falling, finding, lines, steps

from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role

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


def test_a_counter_between_a_loss_and_its_value(scan):
    diagnosis = scan("".join(f"train loss step {200 * n}: {loss:.5f}\n" for n, loss in enumerate(falling(12))))
    assert (diagnosis.loss.name, steps(diagnosis)[-1]) == ("train loss", 2200)


def test_an_evaluation_after_each_epoch_is_named_by_its_epoch(scan):
    log = "".join(
        "".join(f"Epoch {epoch} batch {batch}/100 loss {2 / epoch + 1 / batch:.4f}\n" for batch in (30, 60, 90))
        + f"val_loss {held_out}\n"
        for epoch, held_out in enumerate(TURNS_AT_THE_THIRD, 1)
    )
    found = finding(scan(log), "overfitting")
    assert found.message.startswith("val_loss was best at epoch 3, then")
    assert (found.epoch, found.step) == (3, 90)


def test_start_epoch_is_a_counter_where_it_counts(scan):
    log = "".join(f"Start epoch {n}:\nTrain Loss: {loss:.4f}\n" for n, loss in enumerate(falling(12), 1))
    assert str(run_of(scan(log)).loss.moment(-1)) == "epoch 12"


def test_the_training_loss_of_an_evaluations_step_may_stand_below_it(scan):
    rows = "".join(f"{4 * n},{held_out},\n{4 * n},,{2 / n:.3f}\n" for n, held_out in enumerate(TURNS_AT_THE_THIRD, 1))
    found = finding(scan(f"step,val_loss,train_loss\n{rows}", "metrics.csv"), "overfitting")
    assert found.message.endswith("fell from 0.667 to 0.2")


def test_an_evaluation_below_its_epochs_heading_and_above_its_loss(scan):
    log = "".join(
        f"Epoch {n}:\n" + f"Val loss: {3 / n:.4f}\n" * (n % 5 == 0) + f"Train loss: {2 / n:.4f}\n" for n in range(1, 31)
    )
    assert evaluation(scan(log)).step.tolist() == [5, 10, 15, 20, 25, 30]


def test_a_reward_above_its_step_among_the_blocks_of_evaluations(scan):
    def block(top, step, loss):
        rows = [*top, "time/ |", "   fps | 110", f"   total_timesteps | {step}", "train/ |", f"   loss | {loss}"]
        return "".join(f"| {row} |\n" for row in [*rows, "   n_updates | 10", "   value_loss | 17.6"]) + "-" * 30 + "\n"

    log = "".join(
        block(["eval/ |", "   mean_ep_length | 99"], 512 * n - 12, 20 / n) * (n % 4 == 0)
        + block(["rollout/ |", f"   ep_rew_mean | {n}.5"], 512 * n, 21 / n)
        for n in range(1, 31)
    )
    assert run_of(scan(log)).first(Role.REWARD).step[:5].tolist() == [512, 1024, 1536, 2048, 2560]


def test_a_bar_that_was_recorded_once_gives_no_steps(scan):
    bar = " 34%|###       | 141/420 [42:55<1:10:50, 15.23s/it]\n"
    found = scan(bar + "".join(trainers_line(loss, n / 28) for n, loss in enumerate(falling(85), 1)))
    assert run_of(found).loss.unit == "epoch"


def test_an_evaluation_just_above_the_next_heading_is_of_the_epoch_before(scan):
    epochs = (f"Epoch {n}/24\n----------\n\ntrain Loss: {2 / n:.4f}\nval Loss: {3 / n:.4f}\n" for n in range(1, 9))
    assert evaluation(scan("".join(epochs) + "Epoch 9/24\n")).step.tolist() == list(range(1, 9))


def test_the_size_of_an_evaluation_set_is_no_step(scan):
    log = "".join(
        f"Iter(train) [{100 * n}] loss: {2 / n:.4f}\n" + f"Iter(val) [764] val_loss: {3 / n:.4f}\n" * (n % 10 == 0)
        for n in range(1, 41)
    )
    assert evaluation(scan(log)).step.tolist() == [1000, 2000, 3000, 4000]


def test_a_number_that_does_not_count_up_is_no_epoch(scan):
    seconds = [38.5, 10474.3, 39.1, 10300.8, 38.2, 67.9]
    loops = (
        f"{lines(losses)}Elapsed time for epoch: {took}\n"
        for losses, took in zip(falling(120).reshape(6, 20), seconds, strict=True)
    )
    assert str(run_of(scan("".join(loops))).loss.moment(-1)) == "round 6, step 20"


def test_a_plan_is_no_epoch(scan):
    log = lines(falling(40)) + "Novel iterations: 1400 (~50 epochs for 10-shot)\n" + lines(falling(20))
    assert str(run_of(scan(log)).loss.moment(-1)) == "step 20"


def test_a_chinese_ordinal_names_the_epoch(scan):
    log = "".join(f"开始第 {n}/100 轮训练\ntrain_loss: {loss:.4f}\n" for n, loss in enumerate(falling(12), start=1))
    assert str(run_of(scan(log)).loss.moment(-1)) == "epoch 12"


def test_a_job_that_dies_after_its_first_epoch_was_summed_up_is_in_the_second(scan):
    log = lines(falling(60)[:40]) + "Epoch 1: Train Loss = 2.5\n" + lines(falling(60)[40:])
    assert str(run_of(scan(log)).loss.moment(-1)) == "epoch 2, step 20"


def test_steps_across_epochs_count_those_that_were_not_logged(scan):
    places = [(epoch, step) for epoch in range(1, 5) for step in (0, 50, 100)]
    rows = zip(places, falling(12), strict=True)
    log = "".join(f"epoch {epoch} iter {step}/130 loss {loss:.4f}\n" for (epoch, step), loss in rows)
    assert run_of(scan(log)).loss.axis[-1] == 3 * 130 + 100


def test_a_reward_ahead_of_its_rounds_first_loss_keeps_its_step(scan):
    losses = iter(falling(30))
    rows = (f"{2048 * n},{n + turn},{next(losses) if n > 1 else ''}\n" for turn in range(5) for n in range(1, 6))
    reward = run_of(scan("total_timesteps,ep_rew_mean,loss\n" + "".join(rows), "progress.csv")).first(Role.REWARD)
    assert reward.step[5::5].tolist() == [2048] * 4


def test_trainers_readings_that_a_buffer_let_out_at_each_epochs_end(scan):
    def bar(step):
        return f"\r {step // 19}%|#| {step}/1875 [02:30<04:56, 4.22it/s]"

    rows = [
        f"{{'loss': {loss:.4f}, 'learning_rate': 1e-05, 'epoch': {0.16 * n:.2f}}}\n"
        for n, loss in enumerate(falling(18), 1)
    ]
    log = "".join(
        bar(625 * turn + 1) + bar(625 * turn + 625) + "".join(rows[6 * turn : 6 * turn + 6]) for turn in range(3)
    )
    assert steps(scan(log)) == list(range(100, 1801, 100))


def test_trainers_evaluation_at_an_epochs_end_has_the_step_of_the_bar(scan):
    log, losses = "", iter(falling(181))
    for step in sorted({*range(50, 9054, 50), 3018, 6036, 9054}):
        log += f"\r {step // 91}%|#| {step}/9054 [02:30<04:56, 4.22it/s]\n"
        if step % 50:
            log += f"{{'eval_loss': 1.5, 'eval_runtime': 9.5, 'epoch': {step / 3018:.1f}}}\n"
        else:
            log += f"{{'loss': {next(losses):.4f}, 'learning_rate': 1e-05, 'epoch': {step / 3018:.2f}}}\n"
    assert evaluation(scan(log)).step.tolist() == [3018, 6036, 9054]


def bare_bar(step, total):
    return f" 50%|#####     | {step}/{total} [00:04<00:01, 12.60it/s]\n"


def test_a_step_that_the_log_does_not_show_is_given_as_an_estimate(scan):
    readings = [trainers_line(loss, n / 4) for n, loss in enumerate(falling(20), 1)]
    prompt = "".join(bare_bar(50 * n, 1000) + line for n, line in enumerate(readings, 1))
    buffered = "".join(bare_bar(250 * n, 1000) + "".join(readings[5 * n - 5 : 5 * n]) for n in range(1, 5))
    assert [str(run_of(scan(log)).loss.moment(1)) for log in (prompt, buffered)] == ["step 100", "about step 100"]


def test_a_bar_that_stands_still_through_a_launch_gives_no_steps(scan):
    def launch(total):
        steps_and_losses = enumerate(falling(20), 1)
        return "".join(bare_bar(total * n // 20, total) + trainers_line(loss, n / 4) for n, loss in steps_and_losses)

    assert str(run_of(scan(launch(1000) * 2 + launch(800))).loss.moment(-1)) == "epoch 5"


def test_rounds_go_unnumbered_where_a_restart_begins_their_count_again(scan):
    def attempt(rounds):
        return "".join(f"batch {n % 10 + 1}/10 loss {loss:.4f}\n" for n, loss in enumerate(falling(10 * rounds)))

    assert str(run_of(scan(attempt(4))).loss.moment(-1)) == "round 4, step 10"
    assert str(run_of(scan(attempt(4) + attempt(6))).loss.moment(-1)) == "step 10 (line 100)"


def test_a_buffer_may_be_let_out_by_a_reading_that_stays_in_it(scan):
    readings = [trainers_line(loss, round(n / 125, 2)) for n, loss in enumerate(falling(375), 1)]
    bursts = {(0, 77): 780, (77, 154): 1550, (154, 232): 2320, (232, 310): 3110, (310, 375): 3750}
    log = "".join(bare_bar(step, 3750) + "".join(readings[first:last]) for (first, last), step in bursts.items())
    assert run_of(scan(log)).loss.step[[0, -1]].tolist() == [10, 3750]


def test_the_epoch_of_a_later_test_is_not_where_training_stopped(scan):
    log = "".join(f"Epoch [{n}/120] Loss: {loss:.4f}\n" for n, loss in enumerate(falling(91), 1))
    found = scan(log + "Testing: Epoch [0/120], Accuracy: 93.3\n")
    assert "epoch 91 of 120" in finding(found, "incomplete").message


def test_evaluations_beside_a_loss_with_no_steps_go_by_their_own_epochs(scan):
    fit = "".join(f"Epoch {n}/8, Val Loss={loss:.4f}\n" for n, loss in enumerate(falling(8), 1))
    log = "".join(f"{fit}train loss: {loss}\n" for loss in (0.9123, 0.7123, 0.5123, 0.4123))
    assert str(run_of(scan(log)).first(Role.EVAL_LOSS).moment(2)).startswith("epoch")


def test_a_step_that_is_mentioned_far_above_dates_no_lone_reading(scan):
    def moment(lines_between):
        return str(
            run_of(scan("Drawing step 7\n" + "Plotting\n" * lines_between + "Train Loss: 0.8693\n")).loss.moment(0)
        )

    assert [moment(0), moment(30)] == ["step 7", "line 32"]


def test_the_longer_of_two_bars_that_are_seen_as_often_counts_the_steps(scan):
    log = bare_bar(99, 2170) + bare_bar(21, 28) + trainers_line(0.606, 0.46)
    log += bare_bar(200, 2170) + trainers_line(0.1209, 0.92)
    assert steps(scan(log))[-1] == 200


def test_a_count_that_repeats_the_epoch_is_a_length_in_epochs(scan):
    log = "".join(f"**** Epoch {n} ({n}/32) ****\nmean loss: {loss:.4f}\n" for n, loss in enumerate(falling(15), 1))
    assert "at epoch 15 of 32" in finding(scan(log), "incomplete").message


def test_a_fast_bar_that_stands_still_ends_at_its_last_draw(scan):
    draws = [(step, max(1.0, 3 - step / 500)) for step in range(50, 2000, 50) for _ in range(2)] + [(2000, 1.0)]
    log = "".join(f"\r{step // 20}%|##| {step}/2000 [00:03<00:00, 792.01it/s, loss={loss}]" for step, loss in draws)
    assert scan(log + "\n").loss.last_step == 2000


def test_the_epoch_of_a_batch_is_read_from_its_own_line(scan):
    log = "".join(f"batch {n % 30 + 1} of epoch {n // 30 + 1}, loss {loss:.4f}\n" for n, loss in enumerate(falling(45)))
    assert str(run_of(scan(log)).loss.moment(-1)) == "epoch 2, step 15"


def test_the_number_of_epochs_is_no_epoch(scan):
    log = "".join(f"No. of epochs: 60 | Epoch {n} | loss {loss:.4f}\n" for n, loss in enumerate(falling(45), 1))
    assert scan(log).loss.last_step == 45


def test_trainers_evaluations_between_readings_are_dated_by_their_whole_epochs(scan):
    log = "  0%|          | 0/2500 [00:00<?, ?it/s]\n"
    for epoch in range(1, 11):
        if epoch % 2 == 0:
            log += f" 20%|██        | {250 * epoch}/2500 [00:10<00:40, 9.00it/s]\n" + trainers_line(
                1 / epoch, epoch + 0.0
            )
        log += f"{{'eval_loss': {0.3 + epoch / 10}, 'epoch': {epoch}.0}}\n"
    assert run_of(scan(log)).first(Role.EVAL_LOSS).step.tolist() == list(range(250, 2501, 250))


def test_the_seconds_of_a_batch_are_no_step(scan):
    log = "".join(f"Test: [{n}/40] Batch 0.3{7 * n % 10}2 Loss 0.{n:02}1 Accuracy 0.5{n}\n" for n in range(1, 41))
    assert run_of(scan(log)).first(Role.ACCURACY).step.tolist() == list(range(1, 41))
