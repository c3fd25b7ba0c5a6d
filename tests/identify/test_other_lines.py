"""Values that share a name, and were printed by other code, are not joined into one curve."""

import re

import numpy as np
import pytest
from helpers import falling, finding, lines, notebook, printed, steps, traceback_of, values

from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role


def epochs(count, batches, heading, after=lambda epoch: ""):
    losses = iter(falling(count * batches))
    return "".join(
        heading.format(epoch)
        + "".join(f"batch {batch}/{batches} loss {next(losses):.4f}\n" for batch in range(1, batches + 1))
        + after(epoch)
        for epoch in range(1, count + 1)
    )


def test_epochs_are_taken_from_the_line_that_names_each_of_them(scan):
    log = epochs(
        30, 40, "Training Epoch {}\n", lambda epoch: f"++> Evaluate at epoch {epoch} ...\n" * 2 * (epoch % 10 == 0)
    )
    assert next(choice for choice in run_of(scan(log)).choices if choice.question == "epoch").chosen.name == "Epoch"


def test_a_counter_that_rises_where_the_steps_start_over_counts_epochs(scan):
    log = "".join(
        f"iteration:{n // 9 + 1} step:{(n % 9 + 1) * 100 - n // 9}/950, loss: {loss:.4f}\n"
        for seed in range(3)
        for n, loss in enumerate(falling(180, seed=seed))
    )
    run = run_of(scan(log))
    assert (str(run.loss.moment(179)), len(run.restarts)) == ("iteration 20, step 881", 2)


def test_a_bare_count_that_repeats_the_epoch_is_no_step(scan):
    log = "".join(f"** Epoch {n} ({n}/40) **\nloss: {loss:.4f}\n" for n, loss in enumerate(falling(40), 1))
    assert run_of(scan(log)).loss.unit == "epoch"


def test_an_evaluation_under_the_training_metrics_name_is_not_its_best(scan):
    log = lines(falling(30), acc=np.linspace(0, 0.06, 30)).splitlines(keepends=True)
    log.insert(20, "cur metric, acc: 0.158\n")
    assert run_of(scan("".join(log))).first(Role.ACCURACY).value.max() == 0.06


def test_scores_of_several_sets_after_training_are_no_curve(scan):
    scores = "".join(f"Accuracy of route: {score}\n" for score in (52.1, 53.5, 53.0, 52.7, 17.1, 16.9, 16.2, 16.8))
    assert scan(lines(falling(30)) + scores).status == "healthy"


def test_a_cell_that_tests_under_noise_is_no_divergence(scan):
    def cell(losses):
        return [printed("".join(f"{{'loss': {loss:.5f}}}\n" for loss in losses))]

    trained, tested = np.geomspace(0.05, 0.026, 15), np.geomspace(0.026, 0.64, 11)
    assert scan(notebook(cell(trained), cell(tested)), "run.ipynb").status == "inconclusive"
    assert scan(notebook(cell([*trained, *tested])), "one.ipynb").status == "failed"


def test_the_loss_that_a_save_quotes_is_not_the_curve(scan):
    def fit(seed):
        log = "".join(
            f"Epoch: {n}/11, Training MSE Loss:{loss:.5f}\n" for n, loss in enumerate(falling(11, seed=seed), 1)
        )
        return f"{log}Saving the best model at epoch={9 + seed}, with training loss=1.0{seed}\n"

    assert scan(fit(1) + fit(2)).loss.name == "Training MSE Loss"


def test_the_next_trainers_first_evaluation_is_no_spike_of_this_one(scan):
    def fit(seed):
        held_out = np.geomspace(2, 0.4, 30)
        return "Test loss: 2.31\n" + "".join(
            f"Epoch {n} Train loss: {loss:.4f}\nTest loss: {held_out[n]:.4f}\n"
            for n, loss in enumerate(falling(30, seed=seed))
        )

    evaluation = run_of(scan(fit(1) + fit(2))).first(Role.EVAL_LOSS)
    assert evaluation.value[30] == 0.4


def test_a_test_pass_that_counts_from_0_is_not_how_far_training_got(scan):
    log = epochs(12, 10, "Training epoch: {}\n") + "Testing: Epoch [0/12], Loss: 1.1\n"
    assert scan(log).status == "healthy"


def test_a_debuggers_prompt_holds_no_reading(scan):
    prompts = "".join(f"> /work/losses/dist_kd.py({line})forward()\n" for line in (23, 24, 25, 27, 60, 61, 62, 63, 63))
    assert scan(prompts + traceback_of("IndexError: out of range")).loss is None


def test_an_error_of_a_later_job_gets_no_loss_or_checkpoint_of_this_one(scan):
    log = lines(falling(50)) + "Saved checkpoint to first/last.pt\nTraining completed.\n"
    log += "".join(f"summary: recall {n / 300:.4f}\n" for n in range(300))
    crash = finding(scan(log + traceback_of("KeyError: 1") + "Training completed.\n"), "crash")
    assert (crash.checkpoint, crash.context) == (None, ())


def test_an_evaluations_mean_is_preferred_to_its_tenth_batch(scan):
    def evaluation(epoch):
        batches = "".join(f"[Eval][Epoch {epoch}][Iter: {n}/16] loss: {1 + (epoch * n) % 7 / 9:.4f}\n" for n in (0, 10))
        return f"{batches}[Eval][Epoch {epoch}][Avg] loss: {2 / epoch:.4f}\n"

    assert run_of(scan(epochs(10, 20, "Epoch {}\n", evaluation))).first(Role.EVAL_LOSS).value[-1] == 0.2


def test_a_first_step_under_another_total_is_another_launch(scan):
    log = "".join(f"Epoch 1 step {n}/56 loss {loss:.4f}\n" for n, loss in enumerate(2 + falling(56)))
    assert run_of(scan(f"Epoch 1 step 0/2480 loss 2.25\n{log}")).restarts.tolist() == [1]


def test_a_trackers_second_evaluation_of_the_last_step_is_a_test(scan):
    rows = [f"{100 * n},{loss},\n{100 * n},,{2 / n}\n" for n, loss in enumerate(falling(10), 1)]
    found = scan(f"step,loss,eval_loss\n{''.join(rows)}1000,,0.3\n", "history.csv")
    assert run_of(found).first(Role.EVAL_LOSS).value[-1] == 0.2
    assert "as for a test set" in found.notices[0]


def test_a_step_that_every_launch_resumes_from_was_not_taken(scan):
    log = ("Resume step: 26970\nlr: 0.5 acc: 0.25\n" + traceback_of("ModuleNotFoundError: No module named 'x'")) * 5
    assert "26,970" not in scan(log).summary


def test_an_errors_message_may_begin_on_the_next_line(scan):
    log = lines(falling(30)) + traceback_of("RuntimeError: \n      Some tensors share memory.")
    assert scan(log).summary.endswith("RuntimeError: Some tensors share memory.")


def test_short_launches_of_one_seed_are_no_copies_of_ranks(scan):
    def launch(steps):
        return (
            "Loading the settings\n"
            + "a setting\n" * 8
            + "".join(f"iteration {100 * n}, loss: {120 / (n + 1):.2f}\n" for n in range(steps))
        )

    lengths = (1, 1, 1, 1, 1, 1, 12)
    assert scan("".join(map(launch, lengths))).loss.points == sum(lengths)


def test_a_count_of_right_answers_is_no_step(scan):
    log = "".join(
        f"Iteration 0, loss = {loss:.4f}\nGot {90 + n * 7 % 23} / 180 correct (55.00)\n"
        for n, loss in enumerate(falling(24))
    )
    assert (scan(log).loss.points, run_of(scan(log)).restarts.tolist()) == (24, [])


@pytest.mark.parametrize(
    "line", ["Validation accuracy {:.4f}", "No improvement, val_acc: {:.4f}", "vallossavg 1.5 val_acc {:.4f}"]
)
def test_a_metric_is_judged_however_its_line_is_worded(scan, line):
    log = "".join(f"epoch {n} trainlossavg {loss:.4f}\n{line.format(0)}\n" for n, loss in enumerate(falling(40), 1))
    assert finding(scan(log), "bad-metric")


def test_buffered_ranks_that_go_back_to_the_first_step_are_copies(scan):
    assert (
        scan("".join(f"step {10 * n} loss {loss:.4f}\n" for n, loss in enumerate(falling(8), 1)) * 4).loss.points == 8
    )


def test_accumulated_batches_leave_the_steps_their_length(scan):
    log = "".join(f"step {n // 4 + 1}/200 batch {n % 4 + 1}/4 loss {loss:.4f}\n" for n, loss in enumerate(falling(320)))
    assert scan(log).status == "incomplete"


def test_each_training_keeps_the_evaluations_before_its_first_loss_and_after_its_last(scan):
    def fit(held_out):
        evaluations = [(epoch, f"'eval_loss': {loss}") for epoch, loss in enumerate(held_out, 1)]
        losses = [(1.25 * n, f"'loss': {(2.4 - held_out[0]) / n**2:.4f}") for n in range(1, 5)]
        return "".join(f"{{{text}, 'epoch': {epoch}}}\n" for epoch, text in sorted(losses + evaluations))

    log = (
        fit([1.1, 1.2, 1.5, 1.9, 2.2, 2.3]) + fit([1.0, 1.3, 1.6, 2.0, 2.4, 2.5]) + fit([0.9, 1.4, 1.7, 2.1, 2.6, 2.7])
    )
    told = [re.findall(r"\d\.?\d*", found.message)[:3] for found in scan(log).findings if found.rule == "overfitting"]
    assert told == [["1", "1.1", "2.3"], ["1", "1", "2.5"], ["1", "0.9", "2.7"]]


def test_launches_of_one_epoch_each_are_no_curve(scan):
    log = "".join(
        f"Using the device cuda\nEpoch 1/1, Train Loss: {loss}, Val Loss: {held_out}\n"
        for loss, held_out in ((1.57, 0.1), (1.98, 0.74))
    )
    assert scan(log).status == "inconclusive"


def test_a_bar_of_unnamed_terms_shows_that_steps_were_logged(scan):
    bar = "d: 0.0278; g: 8.2140; r1: 0.0010:   0% 100/800000 [03:55<522:51:04,  2.35s/it]\n"
    assert scan(bar + traceback_of("KeyError: 1"))._run.has_stepped


def test_the_first_launchs_learning_rate_is_not_the_seconds(scan):
    first, second = lines(falling(100)), lines(np.random.default_rng(0).normal(0.6935, 0.0005, 100))
    assert run_of(scan(f"lr: 0.001\n{first}lr: 0.01\n{second}")).first(Role.LEARNING_RATE) is None


@pytest.mark.parametrize("resumed_at", [1, 150])
def test_an_untrained_evaluation_is_no_spike_of_any_launch(scan, resumed_at):
    def launch(first, last):
        losses = falling(300, seed=last)[first - 1 : last]
        held_out = [loss if n % 10 == 9 else None for n, loss in enumerate(losses)]
        return "step 0 | val_loss 5.5\n" + lines(losses, first, val_loss=held_out)

    assert scan(launch(1, 200) + launch(resumed_at, 300)).verdict == "healthy"


def test_a_line_that_ranks_tore_is_no_spike(scan):
    log = [f"step {n} loss {loss + rank / 100:.4f}\n" for n, loss in enumerate(falling(100), 1) for rank in range(4)]
    log[200] = "step 51 loss 1930870.0964\n"
    diagnosis = scan("".join(log))
    assert (len(values(diagnosis)), max(values(diagnosis)) < 10) == (100, True)
    assert "Left out 1 value that no other line of that step bears out." in diagnosis.notices


def test_a_spike_that_every_rank_shows_is_kept(scan):
    losses = falling(100)
    losses[50] = 900
    log = (f"step {n} loss {loss + rank / 100:.4f}\n" for n, loss in enumerate(losses, 1) for rank in range(4))
    assert max(values(scan("".join(log)))) == 900


def test_a_readings_own_count_outranks_the_epoch_named_above_it(scan):
    log = (f"[{n}/30] train loss:{loss:.3f}\nepoch:{n}, MAP:0.{n + 50}\n" for n, loss in enumerate(falling(30), 1))
    assert steps(scan("{'epoch': 30, 'seed': 2}\n" + "".join(log))) == list(range(1, 31))


def test_a_nan_before_each_save_is_no_quotation_of_the_best(scan):
    log = (
        f"Average loss: nan at step: {200 * n}\nSaving model checkpoint to out/checkpoint-{200 * n}\n"
        for n in (1, 2, 3)
    )
    assert finding(scan("".join(log) + "global_step = 700, average loss = nan\n"), "nan").step == 200


def test_a_loss_in_the_name_of_a_checkpoint_is_no_reading(scan):
    log = "checkpoint_path: /runs/a/epoch=5-val_loss=0.205.ckpt\nmodel: densenet\n" * 4 + traceback_of("KeyError: 'x'")
    assert scan(log)._run.leading is None


def test_a_task_that_is_a_term_of_the_loss_takes_no_turns(scan):
    log = (f"Epoch {n // 50 + 1} Loss:{loss:.4f} Task:{loss:.4f}\n" for n, loss in enumerate(falling(150, noise=0.1)))
    assert scan("".join(log))._run.mixture == ""


def test_lines_that_each_name_another_model_are_no_curve(scan):
    names = ["Logistic", "Bayes", "Neighbours", "Tree", "Forest", "Extra", "Ada", "Boost", "Light", "Cat", "Perceptron"]
    losses = [0.75, 0.93, 0.58, 0.11, 0.06, 0.16, 2.47, 0.05, 0.06, 0.07, 0.06]
    diagnosis = scan("".join(f"[{name}] LogLoss: {loss}\n" for name, loss in zip(names, losses, strict=True)))
    assert "each seems to be of another model" in diagnosis.summary


def test_printed_trials_with_a_number_of_epochs_are_no_curve(scan):
    random = np.random.default_rng(0)
    log = (f"Loss: {random.uniform(0.1, 4):.4f}, epochs: {random.choice([6, 20, 60])}\n" for _ in range(60))
    assert "each seems to be a trial" in scan("".join(log)).summary


def test_a_test_after_a_silent_early_stop_ends_the_run(scan):
    evaluations = [4.9, 3.5, 2.2, 1.1, 1.11, 1.12, 1.13]
    epochs = enumerate(zip(falling(7), evaluations, strict=True), 1)
    log = "".join(f"Epoch {n}/100 train loss {loss:.4f} val loss {held_out}\n" for n, (loss, held_out) in epochs)
    assert [scan(log + tail).status for tail in ("", "test loss 4.2\n")] == ["incomplete", "healthy"]


def test_an_error_in_printing_an_error_is_not_the_cause(scan):
    hook = (
        'Error in sys.excepthook:\nTraceback (most recent call last):\n  File "a.py", line 1, in f\nUnicodeError: x\n'
    )
    log = f"{lines(falling(40))}{hook}\nOriginal exception was:\n{traceback_of('RuntimeError: wrong inputs')}"
    assert scan(log).summary == "The job died after step 40: RuntimeError: wrong inputs."
    assert scan(lines(falling(40)) + hook).verdict == "failed"


def test_papermills_wrapper_is_not_the_cause(scan):
    cell = "ValueError                Traceback (most recent call last)\nCell In[10], line 21\nValueError: no data\n"
    log = lines(falling(40)) + traceback_of("papermill.exceptions.PapermillExecutionError: ") + cell
    assert scan(log).summary.endswith("ValueError: no data.")


def test_a_round_step_after_uneven_ones_is_not_a_rounded_one(scan):
    logged = [*range(1, 11), 500, 1000]
    assert steps(scan("".join(f"step:{n} loss:{9 / n**0.2:.4f}\n" for n in logged))) == logged


def test_a_traceback_that_is_cut_off_still_shows_that_it_is_of_training(scan):
    frames = 'Traceback (most recent call last):\n  File "/yolox/core/trainer.py", line 70, in train\n'
    log = f"{lines(falling(40))}Training of experiment is done\n{frames}"
    assert scan(log).summary.startswith("The job died after step 40")


def test_a_result_that_a_bar_shows_through_the_next_epoch_counts_once(scan):
    def draw(epoch, batch, held_out, loss):
        return f"Epoch {epoch}: 50%|##| {batch}/9 [00:10<00:00, 11.44it/s, v_num=9, val_loss={held_out:.3f}{loss}]\n"

    losses, results = falling(9), falling(9, seed=1) + 1
    log = draw(0, 9, results[0], "")
    for n in range(1, 9):
        old, new = (f", train_loss={loss:.3f}" for loss in losses[n - 1 : n + 1])
        log += draw(n, 0, results[n - 1], old if n > 1 else "")
        log += "".join(draw(n, batch, results[n - (batch < 9)], new) for batch in range(1, 10))
    evaluation = run_of(scan(log)).first(Role.EVAL_LOSS)
    assert dict(zip(evaluation.step, evaluation.value, strict=True)) == pytest.approx(
        dict(enumerate(results)), abs=1e-3
    )
    assert len(evaluation) == 9


def test_a_whole_last_loop_is_given_no_epoch_that_the_log_never_names(scan):
    def loop(epochs):
        return "".join(f"epoch {epoch} step {n}/4 loss {5 - epoch - n / 9:.3f}\n" for n, epoch in enumerate(epochs, 1))

    log = loop([0, 0, 0, 0]) + loop([0, 1, 1, 1]) + loop([1, 2, 2, 2]) + loop([2, 2, 2, 2])
    assert str(run_of(scan(log)).loss.moment(-1)) == "round 4, step 4"
