"""The numbers and names in a finding's smaller sentences are the log's too."""

import numpy as np
from helpers import falling, finding, lines, traceback_of

from loss_doctor import check


def test_the_checkpoint_to_keep_is_that_of_the_best_evaluation(scan):
    log = ""
    for n, evaluation in enumerate((0.1135, 0.1093, 0.1094, 0.1126, 0.1151)):
        log += lines(np.linspace(0.2 - 0.03 * n, 0.17 - 0.03 * n, 50), first=50 * n + 1)
        log += f"step {50 * n + 50} | val_loss {evaluation}\nSaved checkpoint to out/checkpoint-{50 * n + 50}\n"
    assert finding(scan(log), "overfitting").checkpoint == "out/checkpoint-100"


def test_overfitting_is_not_likely_where_the_schedule_began_again(scan):
    def is_likely(rates):
        evaluation = np.append(np.linspace(2, 1.2, 30), np.linspace(1.21, 1.9, 30))
        accuracy = np.append(np.linspace(0.3, 0.7, 30), np.linspace(0.69, 0.6, 30))
        log = lines(np.linspace(2, 0.3, 60), val_loss=evaluation, val_acc=accuracy, lr=rates)
        return any(not cause.suspected for cause in finding(scan(log), "overfitting").causes)

    assert is_likely(np.linspace(1e-3, 1e-5, 60))
    assert not is_likely(np.append(np.linspace(1e-3, 1e-5, 35), np.linspace(1e-3, 3e-4, 25)))


def test_all_the_values_that_other_ranks_print_count_as_left_out(scan):
    log = "".join(f"step {n} loss {loss + gap:.3f}\n" for n, loss in enumerate(falling(50)) for gap in (0, 0, 0.01))
    assert "Left out 100 values at a step that has another." in scan(log).notices


def test_a_flat_loss_whose_last_reading_is_lower_did_not_end_as_it_began():
    losses = np.random.default_rng(0).normal(2, 0.02, 400) + np.linspace(0, 0.01, 400)
    losses[[0, -1]] = 2.02, 1.97
    assert finding(check(losses), "no-learning").message.startswith("Loss made no clear gain")


def test_two_readings_far_apart_are_not_given_as_one_level():
    found = check([*np.linspace(5, 3.9, 17), 12.5, 19_513, *[np.nan] * 7]).findings
    assert not any("9763" in each.message for each in found)


def test_of_several_errors_with_no_step_between_none_is_called_the_end_of_the_job(scan):
    log = traceback_of("KeyError: 'lr'") + traceback_of("ModuleNotFoundError: No module named 'torch'")
    assert finding(scan(log), "crash").message.startswith("A process died: KeyError")


def test_one_term_that_drifts_up_beside_a_score_at_its_best_is_only_noted(scan):
    def severity(scores):
        box = np.append(np.linspace(1, 0.5, 40), np.linspace(0.5, 0.58, 20))
        columns = zip(np.linspace(1, 0.3, 60), box, np.linspace(2, 0.4, 60), scores, strict=True)
        rows = "".join(f"{epoch},{','.join(map(str, row))}\n" for epoch, row in enumerate(columns))
        table = "epoch,train/box_loss,val/box_loss,val/cls_loss,metrics/mAP50(B)\n" + rows
        return finding(scan(table, "results.csv"), "overfitting").severity

    learned = np.linspace(0.1, 0.9, 40)
    assert severity(np.append(learned, np.full(20, 0.9))) == "info"
    assert severity(np.append(learned, np.linspace(0.9, 0.8, 20))) == "warning"
