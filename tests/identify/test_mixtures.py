"""Values that share a name and are not one curve get no story of spikes, recoveries or restarts."""

import numpy as np
import pytest
from helpers import NAN, alarms, falling, finding, lines, notebook, printed, steps, traceback_of, values

from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role


def rotation(labels, broken_at=None):
    curves = [falling(60, seed=n) * (1 + 2 * n) for n in range(len(labels))]
    if broken_at:
        curves[1][broken_at] = NAN
    return "".join(
        f"{label:<20}  loss={curve[n]:.4f}\n" for n in range(60) for label, curve in zip(labels, curves, strict=True)
    )


@pytest.mark.parametrize("labels", [("alpha |", "beta |"), ("alpha |", "beta |", "gamma |")])
def test_losses_printed_in_turn_are_not_judged_as_one_curve(scan, labels):
    diagnosis = scan(rotation(labels))
    assert (diagnosis.status, alarms(diagnosis)) == ("inconclusive", [])
    assert diagnosis.summary.startswith(f"{len(labels)} kinds of line print loss in turn")


def test_a_nan_among_them_is_reported_with_no_recovery(scan):
    diagnosis = scan(rotation(["alpha |", "beta |"], broken_at=50))
    assert finding(diagnosis, "nan").message == "loss is not finite in 1 of its 120 values"


def test_unshuffled_batches_on_like_lines_are_one_curve(scan):
    assert not run_of(scan(rotation(["batch |"] * 3))).mixture


def test_the_results_of_separate_folds_are_no_curve(scan):
    results = np.random.default_rng(0).normal(0.4, 0.01, 60) + np.repeat([0, 0.2, 0, 0.3], 15)
    diagnosis = scan("".join(f"Fold {n % 5 + 1}/5\nEpoch 30 | Train Loss: {x:.4f}\n" for n, x in enumerate(results)))
    assert (diagnosis.status, alarms(diagnosis)) == ("inconclusive", [])
    assert "another fold or model" in diagnosis.summary


def test_a_counter_that_overlaps_every_epoch_is_no_string_of_restarts(scan):
    rows = (f"{n // 10 * 8 + n % 10},{loss:.5f}\n" for n, loss in enumerate(falling(200)))
    diagnosis = scan("step,loss\n" + "".join(rows), "run.csv")
    assert (diagnosis.status, diagnosis.findings, diagnosis.loss.points) == ("healthy", (), 200)
    assert any("goes back too often" in notice for notice in diagnosis.notices)


def test_an_accuracy_on_validation_lines_is_a_series_of_its_own(scan):
    text = "".join(
        f"train | epoch {n} | loss: {loss:.4f} | acc: {0.9 - loss / 10:.4f}\n"
        f"valid | epoch {n} | loss: {loss + 0.1:.4f} | acc: {0.7 - loss / 10:.4f}\n"
        for n, loss in enumerate(falling(30), 1)
    )
    accuracies = run_of(scan(text)).with_role(Role.ACCURACY)
    assert {series.name: len(series) for series in accuracies} == {"acc": 30, "valid acc": 30}


def test_the_steps_that_each_episode_took_are_no_counter(scan):
    lengths = np.random.default_rng(0).integers(50, 900, 60)
    diagnosis = scan("".join(f"epoch: {n} loss: {x:.3f} step: {lengths[n]}\n" for n, x in enumerate(falling(60))))
    assert (steps(diagnosis), diagnosis.notices) == (list(range(60)), ())


def test_a_value_above_its_blocks_step_belongs_to_that_step(scan):
    block = "-----\n| ep_rew_mean | {0}.5 |\n| total_timesteps | {0}00 |\n| entropy_loss | -1.{0} |\n| loss | 0.{0}1 |\n-----\n"
    reward = scan("".join(block.format(n) for n in range(1, 10)))._run.first(Role.REWARD)
    assert (reward.step == 100 * np.floor(reward.value)).all()


@pytest.mark.parametrize("bar", ["100%|█|", "100%|██████| 30/30 [00:09<00:00, 3.2it/s]", " 97%|▉| 29/3"])
def test_a_bar_that_a_narrow_terminal_cut_shifts_no_column(scan, bar):
    header = "     Epoch   gpu_mem       box       obj       cls    labels  img_size\n"
    rows = (
        f"{header}     {n}/199     18.6G    0.{9 - n}738    0.0142   0.01563        55      1600: {bar}\n"
        for n in range(5)
    )
    assert values(scan("".join(rows))) == [0.9738, 0.8738, 0.7738, 0.6738, 0.5738]


def test_a_loss_that_is_logged_more_often_than_it_is_computed_is_not_frozen(scan):
    assert "frozen" not in [found.rule for found in scan(lines(np.repeat(falling(12, noise=0.1), 40)[:-10])).findings]


def test_sets_that_differ_only_in_size_take_turns(scan):
    log = "".join(
        f"Test set: Avg. loss: {loss:.4f}, Accuracy: 5/50000\nTest set: Avg. loss: {9 * loss:.4f}, Accuracy: 5/10000\n"
        for loss in falling(40)
    )
    assert scan(log).summary.startswith("2 kinds of line print")


def test_one_loss_in_each_cell_is_no_curve(scan):
    cells = ([printed(f"loss: {loss}\n")] for loss in (0.21, 0.78, 10.9, 11.1, 1100.0, 10.99))
    diagnosis = scan(notebook(*cells), "a.ipynb")
    assert (diagnosis.status, alarms(diagnosis)) == ("inconclusive", [])


def test_a_wrapped_array_is_no_loss(scan):
    rows = "\n ".join(f"{loss:.6f} 0.{n * 37 % 100:02}1 0.{n * 61 % 100:02}2" for n, loss in enumerate(falling(30)))
    assert scan(f"[{rows}]\n" + traceback_of("KeyError: 'id'")).loss is None


def test_a_missing_result_among_others_is_no_nan_loss(scan):
    results = [NAN, NAN, 9.5, 3.2, 7.7, 1.9, 8.4, 2.6]
    diagnosis = scan("".join(f"rmse: {result}\n" for result in results))
    assert (diagnosis.status, alarms(diagnosis)) == ("inconclusive", [])


def test_a_table_of_results_is_no_curve(scan):
    rows = "".join(f"open drawer {chr(97 + n % 26)},{0.24 + n * 7 % 10 / 1000}\n" for n in range(300))
    assert scan(f"task,action_l1_loss\n{rows}", "tasks.csv").summary.startswith("The rows are labelled by task")


def test_a_return_in_a_traceback_is_no_reward(scan):
    source = '  File "a.py", line 5, in forward\n    return 0.5 * input\n'
    diagnosis = scan(lines(falling(30)) + f"Traceback (most recent call last):\n{source * 2}KeyError: 1\n")
    assert run_of(diagnosis).first(Role.REWARD) is None


def test_a_notebook_of_scores_is_not_said_to_have_trained(scan):
    scores = [printed("".join(f"F1: {score}\n" for score in (0.5, 0.7, 0.6, 0.8)))]
    found = finding(scan(notebook(scores, [{"ename": "KeyError", "evalue": "1"}]), "a.ipynb"), "crash")
    assert (found.message, found.causes) == ("A cell below the last reading raised an error: KeyError: 1", ())


def test_rewards_of_two_cells_are_no_collapse(scan):
    cells = [np.linspace(-100, 90, 60), np.full(40, -100) + falling(40)]
    diagnosis = scan(
        notebook(*([printed("".join(f"Mean Reward: {n:.2f}\n" for n in cell))] for cell in cells)), "a.ipynb"
    )
    assert (diagnosis.status, alarms(diagnosis)) == ("inconclusive", [])


def test_a_table_of_trials_with_their_lengths_is_no_curve(scan):
    lengths = [22, 11, 30, 18, 25, 9, 14, 27, 12, 19, 8, 16]
    table = "".join(f"0.01,{0.05 * 1.2**n:.4f},{epochs}\n" for n, epochs in enumerate(lengths))
    assert "each seems to be a trial" in scan(f"lr,val_loss,epochs\n{table}", "trials.csv").summary


def test_a_grid_of_settings_at_one_epoch_is_no_curve(scan):
    rows = (f"cora,node,{'sum' if n % 2 else 'max'},399,{0.1 + n % 6 + n / 9:.3f}\n" for n in range(60))
    assert "each seems to be a trial" in scan("dataset,task,agg,epoch,loss\n" + "".join(rows), "train.csv").summary


def test_a_column_of_epochs_that_is_mostly_blank_does_not_make_methods_a_curve(scan):
    scores = [0.45, 0.41, 0.44, 0.4, 0.38, 0.37, 0.35, 0.33, 0.31, 0.3, 0.29, 0.43, 0.45, 0.47]
    rows = "".join(f"method {chr(97 + n)},{score},{'3' * (n > 11)}\n" for n, score in enumerate(scores))
    assert scan(f"method,mse,epochs\n{rows}", "results.csv").status == "inconclusive"
