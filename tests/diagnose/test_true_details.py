"""The numbers and names in a finding's smaller sentences are the log's too."""

import re

import numpy as np
import pytest
from helpers import alarm_rules, falling, finding, lines, notebook, printed, traceback_of

from loss_doctor import check
from loss_doctor.display.wording import number
from loss_doctor.stats.robust import LARGEST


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


def test_the_lines_of_an_earlier_part_take_in_its_last_evaluation(scan):
    def training(evaluations):
        pairs = enumerate(zip(np.linspace(2, 0.2, 30), evaluations, strict=True), 1)
        return "".join(f"Epoch {n} train loss {loss:.3f}\nval loss {held_out:.3f}\n" for n, (loss, held_out) in pairs)

    turned = np.append(np.linspace(2, 1, 10), np.linspace(1.05, 2, 20))
    log = f"Fold 1\n{training(turned)}Fold 2\n{training(np.linspace(2, 0.3, 30))}"
    assert finding(scan(log), "overfitting").message.endswith("lines 2-61)")


def test_a_bar_that_says_it_counts_epochs_does(scan):
    log = "".join(
        f" 10%|#         | {n}/300 [03:23<16:52:55, 203.26s/epoch, loss={loss:.3f}]\n"
        for n, loss in enumerate(falling(30), 1)
    )
    assert "stops at epoch 30 of 300" in finding(scan(log), "incomplete").message


def test_the_shells_word_of_a_kill_may_be_written_onto_a_reading(scan):
    assert finding(scan(lines(falling(30)).rstrip() + "Killed\n"), "crash").message.endswith(": Killed")


def test_a_nan_beside_a_placeholder_of_0_is_still_the_first(scan):
    box, classes = (0, *falling(29)), (np.nan, np.inf, *falling(28))
    rows = "".join(f"{n},{loss},{box[n]},{classes[n]}\n" for n, loss in enumerate(falling(30)))
    diagnosis = scan("epoch,train/box_loss,val/box_loss,val/cls_loss\n" + rows, "results.csv")
    assert "was NaN at epoch 0 (2 evaluations in all" in finding(diagnosis, "nan").message


def test_a_last_accuracy_far_above_chance_level_is_not_called_near_it(scan):
    accuracy = np.append(np.random.default_rng(0).normal(0.1, 0.002, 399), 0.46)
    message = finding(
        scan(lines(np.random.default_rng(1).normal(2.303, 0.003, 400), acc=accuracy)), "bad-metric"
    ).message
    assert message.endswith("in the last quarter of its 400 readings, and ended at 0.46")


def test_a_file_that_each_save_overwrites_is_not_offered_for_the_step_on_its_line(scan):
    log = ""
    for n, evaluation in enumerate((1.0, 0.8, 1.0, 1.2, 1.4, 1.6)):
        log += lines(np.linspace(1 - 0.15 * n, 0.85 - 0.15 * n, 50), first=50 * n + 1)
        log += f"val_loss {evaluation}\nAt global step {50 * n + 50}, saving model to out/best.ckpt\n"
    found = finding(scan(log), "overfitting")
    assert (found.checkpoint, found.lost_checkpoint) == (None, "out/best.ckpt")


def test_one_head_that_stands_still_does_not_vouch_for_a_model_whose_other_head_blew_up(scan):
    losses = np.append(falling(200), np.full(60, 40.0) + np.arange(60) % 3)
    rows = "".join(f"{n},{loss},{5 - n / 1000},{loss}\n" for n, loss in enumerate(losses))
    assert scan("step,loss,val/aux_loss,val/head_loss\n" + rows, "run.csv").verdict == "failed"


def test_two_different_terms_show_no_gap_between_training_and_evaluation(scan):
    columns = zip(np.linspace(0.9, 0.3, 40), np.append(np.linspace(3, 2.5, 10), np.linspace(2.6, 5, 30)), strict=True)
    rows = "".join(f"{epoch},{box},{classes}\n" for epoch, (box, classes) in enumerate(columns))
    causes = finding(scan("epoch,train/box_loss,val/cls_loss\n" + rows, "results.csv"), "overfitting").causes
    assert not any("was still" in cause.explanation for cause in causes)


def test_the_last_checkpoint_above_a_crash_is_offered_whatever_its_number(scan):
    log = lines(falling(30)) + "Saved checkpoint to out/ckpt_31.pt\n" + "validating\n" * 9 + traceback_of("KeyError: 1")
    assert finding(scan(log), "crash").checkpoint == "out/ckpt_31.pt"


def test_a_traceback_after_which_its_cell_trains_on_was_not_raised(scan):
    torn = 'Traceback (most recent call last):\n  File "dataloader.py", line 1, in fetch\n'
    log = lines(falling(30)) + torn
    assert scan(notebook([printed(log + lines([1.0], first=31))]), "run.ipynb").verdict == "healthy"
    assert scan(notebook([printed(log)]), "run.ipynb").verdict == "failed"


def test_a_reward_whose_last_reading_is_high_did_not_end_worse(scan):
    rewards = np.append(np.linspace(3, -1, 199) + np.random.default_rng(0).normal(0, 1, 199).clip(-2, 0.1), 3.2)
    found = scan("".join(f"episode {n} reward {reward:.3f}\n" for n, reward in enumerate(rewards))).findings
    assert not any("ended worse" in each.message for each in found)


def test_an_epoch_among_the_settings_does_not_keep_the_run_in_its_first(scan):
    settings = '"epoch": 0,\n' + "".join(f'"size_{name}": 8,\n' for name in "abcde")
    evaluations = np.append(np.linspace(2, 1, 20), np.linspace(1.02, 2, 20))
    causes = finding(scan(settings + lines(np.linspace(2, 0.1, 40), val_loss=evaluations)), "overfitting").causes
    assert causes
    assert not any("first epoch" in cause.explanation for cause in causes)


def test_a_series_with_no_steps_is_dated_by_its_lines(scan):
    losses = falling(60)
    losses[30] *= 9
    assert " at line 62," in finding(scan("".join(f"-\nloss {loss:.4f}\n" for loss in losses)), "spike").message


def test_a_loss_beyond_measure_is_neither_misquoted_nor_frozen(scan):
    diagnosis = scan(lines(np.ones(1)) + "".join(f"step {n} | loss 3.5e+{140 + 4 * n}\n" for n in range(2, 30)))
    assert ("to over 1e+150" in diagnosis.summary, alarm_rules(diagnosis)) == (True, ["divergence"])
    assert number(LARGEST) == "over 1e+150" != number(LARGEST / 10)


def test_a_spike_is_above_the_reading_that_it_is_said_to_rise_from():
    for seed in range(40):
        random = np.random.default_rng(seed)
        losses = np.where(random.random(400) < 0.35, 0.5, 1e-9) * random.lognormal(0, 0.05, 400)
        for found in (found for found in check(losses).findings if found.rule == "spike"):
            start, peak = re.search(r"from (\S+) .*?to (\S+) \(", found.message).groups()
            assert float(peak) > float(start), seed


def test_a_loss_that_has_stalled_in_its_last_readings_is_not_still_falling():
    losses = np.concatenate((np.geomspace(8000, 50, 70), 50 + 0.1 * (-1) ** np.arange(10)))
    assert ["still falling" in check(part).summary for part in (losses[:70], losses)] == [True, False]


def test_a_model_with_an_encoder_may_have_little_to_say(scan):
    losses = 10.35 * np.exp(-np.arange(200) / 4) + 0.06
    log = lines(losses, eval_loss=losses + 0.05)
    heads = ("vocab_size: 32128\n", "vocab_size: 32128\nmodel_name: t5-small\n")
    assert [alarm_rules(scan(head + log)) for head in heads] == [["implausible-loss"], []]


@pytest.mark.parametrize(
    ("last_score", "other_terms", "is_warned"), [(0.75, 4, False), (0.1, 1, False), (0.1, 4, True)]
)
def test_one_term_that_turns_is_no_overfitting_if_the_rest_gets_better(scan, last_score, other_terms, is_warned):
    epochs = np.arange(60)
    box, rest = np.interp(epochs, [0, 5, 59], [1.9, 1.6, 2.2]), np.interp(epochs, [0, 5, 59], [5, 4, other_terms])
    score = np.interp(epochs, [0, 5, 50, 58, 59], [0, 0.01, last_score, last_score, last_score - 0.04])
    rows = (",".join(map(str, row)) for row in zip(epochs, falling(60), box, rest, rest, score, strict=True))
    header = "epoch,train/box_loss,val/box_loss,val/cls_loss,val/dfl_loss,metrics/mAP50(B)\n"
    assert ("overfitting" in alarm_rules(scan(header + "\n".join(rows) + "\n", "results.csv"))) is is_warned


def test_a_rise_is_told_from_a_reading_that_is_below_its_end(scan):
    log = "epoch,train/loss,val/loss\n1,0.2382,0.05658\n2,0.13543,9e-05\n3,0.13049,0.00592\n"
    assert "rose from 0.05658" not in " ".join(found.message for found in scan(log, "results.csv").findings)


def test_a_jump_of_the_learning_rate_is_told_from_its_last_value(scan):
    rates = np.append(np.linspace(0.003, 0.001, 200), np.full(100, 0.05))
    losses = np.append(falling(201), np.full(99, 40) + falling(99))
    assert "gone from 0.001 to 0.05" in finding(scan(lines(losses, lr=rates)), "divergence").causes[0].explanation


def test_a_reward_whose_mean_holds_did_not_collapse(scan):
    random = np.random.default_rng(0)
    usual = np.interp(np.arange(900), [0, 200, 450, 500, 899], [0, 10, 10, 1, 1]) + random.normal(0, 0.3, 900)
    wins = (np.arange(900) > 470) & (np.arange(900) % 8 == 0)
    logs = (
        "".join(f"step {n} reward {value:.2f}\n" for n, value in enumerate(usual + prize * wins, 1))
        for prize in (0, 100)
    )
    assert [alarm_rules(scan(log)) for log in logs] == [["reward-collapse"], []]


@pytest.mark.parametrize(("last_score", "is_warned"), [(0.8, False), (0.2, True)])
def test_a_rise_in_the_warm_up_is_only_noted_if_the_score_improves(scan, last_score, is_warned):
    epochs = np.arange(70)
    loss, lr = (
        np.interp(epochs, [0, 5, 12, 69], [0.25, 0.25, 0.42, 0.3]),
        np.interp(epochs, [0, 12, 69], [1e-4, 1e-3, 1e-5]),
    )
    log = lines(loss * np.random.default_rng(0).lognormal(0, 0.01, 70), lr=lr, val_acc=np.linspace(0.4, last_score, 70))
    assert bool({"level-shift", "divergence", "spike"} & set(alarm_rules(scan(log)))) is is_warned


def test_a_checkpoints_path_may_hold_brackets(scan):
    path = "C:\\src(3-1)\\best(5).pt"
    log = f"{lines(falling(40))}Saved checkpoint to {path}\n{lines(falling(20) / 4, first=41)}"
    assert finding(scan(log + traceback_of("KeyError: 'x'")), "crash").checkpoint == path


def test_an_explosion_that_ends_in_a_logged_zero_is_not_back_at_its_level(scan):
    assert "divergence" in alarm_rules(scan(lines([*falling(40) / 2, 9.5, 88, 4512, 91234, 0.0])))


def test_a_reward_that_sank_slowly_from_an_early_peak_collapsed(scan):
    rewards = [0, 0, *(1 / (61 + 30 * n) for n in range(9))]
    assert alarm_rules(scan(lines(falling(11), reward=rewards))) == ["reward-collapse"]
