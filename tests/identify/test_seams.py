"""Where one launch or fit ends and the next begins, in logs that say little about it."""

import numpy as np
import pytest
from helpers import NAN, alarm_rules, falling, finding, lines, traceback_of, values

from loss_doctor.model.results import run_of

SET_UP = "Loading dataset from disk\n"


def loop(losses, total=None):
    total = total or len(losses)
    return "".join(f"step {n}/{total} loss {loss:.4f}\n" for n, loss in enumerate(losses, 1))


def restarts(diagnosis):
    return run_of(diagnosis).restarts.tolist()


def test_fits_that_begin_near_the_last_ones_level_are_fits_like_the_rest(scan):
    fits = [scale * falling(20, seed=seed) for seed, scale in enumerate([1, 1, 0.2, 1, 0.2, 1, 0.2, 1])]
    assert restarts(scan("".join("Best so far\n\n---\nNext layer\n---\n" + loop(fit) for fit in fits))) == list(
        range(20, 160, 20)
    )


def test_unnamed_epochs_stay_epochs_beside_a_few_new_fits(scan):
    fit = "".join(map(loop, np.array_split(falling(100), 5)))
    assert restarts(scan(fit + fit.replace("loss ", "loss 0").replace("1\n", "2\n") + fit.replace("3\n", "4\n"))) == [
        100,
        200,
    ]


def test_a_loop_that_stopped_short_was_no_epoch(scan):
    def batches(losses):
        return "".join(f"iter {n} loss {loss:.4f}\n" for n, loss in enumerate(losses, 1))

    flat = 1 + falling(220) / 100
    assert restarts(scan("".join(map(batches, np.split(flat, [20, 60, 100, 140, 180]))))) == [20]


def test_set_up_between_two_whole_loops_begins_another_launch(scan):
    first, second = np.array_split(falling(80), 2)
    assert [restarts(scan(SET_UP + loop(first) + SET_UP + loop(factor * second))) for factor in (1.5, 1)] == [[40], []]


def test_set_up_before_every_loop_is_part_of_each_epoch(scan):
    assert restarts(scan("".join(SET_UP + loop(part) for part in np.array_split(falling(200), 5)))) == []


def test_the_first_epochs_heading_comes_again_only_at_a_launch(scan):
    def launch(losses):
        epochs = enumerate(np.array_split(losses, max(1, len(losses) // 10)), 1)
        return "".join(f"Epoch {n}/8\n" + "".join(f"loss: {loss:.4f}\n" for loss in own) for n, own in epochs)

    diagnosis = scan(launch([5.0, 4.0, 3.5]) + launch([NAN, NAN]) + launch(falling(80)))
    assert restarts(diagnosis) == [3, 5]
    assert finding(diagnosis, "nan").message.startswith("Loss was NaN from epoch 1 on")


def test_a_launch_whose_first_reading_comes_a_little_later_is_no_resume(scan):
    def launch(interval, seed):
        return "".join(
            f"step {interval * n + n % 2} loss {loss:.4f}\n" for n, loss in enumerate(falling(30, seed=seed), 1)
        )

    assert not run_of(scan(launch(100, 0) + launch(103, 1))).surviving[:30].any()


def test_trials_that_are_stuck_at_one_value_do_not_quote_each_other(scan):
    trial = "".join(f"Epoch {n}/12 loss: 6.9495\n" for n in range(1, 13))
    assert len(values(scan(trial + trial + trial))) == 36


def test_a_leap_where_the_log_sets_up_again_is_no_divergence(scan):
    def launch(losses):
        return SET_UP + "".join(f"val loss: {loss}\n" for loss in losses)

    diagnosis = scan(launch([2.7419, 0.31, 0.052, 0.021]) + launch([2.742]))
    assert (diagnosis.status, alarm_rules(diagnosis)) == ("inconclusive", [])


@pytest.mark.parametrize("between", ["", "Resuming from checkpoint a.pt\n"])
def test_a_leap_that_the_steps_count_through_is_a_divergence(scan, between):
    log = SET_UP + lines(falling(200)) + between + SET_UP + lines(6 + falling(100, seed=1) / 50, first=201)
    assert "divergence" in alarm_rules(scan(log))


@pytest.mark.parametrize("prompt", ["(base) me@box:~/work$ python train.py\n", "PS C:\\work> python train.py\n"])
def test_a_command_at_a_prompt_begins_a_launch(scan, prompt):
    banner = "Welcome to the machine, last login yesterday\n"
    crash = finding(scan(banner + prompt + lines(falling(40)) + prompt + traceback_of("KeyError: 'x'")), "crash")
    assert crash.context == ("It seems to be the error of a later launch.",)
    assert "after step 40" in scan(banner + prompt + lines(falling(40)) + traceback_of("KeyError: 'x'")).summary


def test_launches_that_logged_nothing_are_no_hang(scan):
    def at(day, minute, text):
        return f"2024-08-{day} 10:{minute:02}:00 {text}\n"

    training = "".join(at(11, n, f"step {n} loss {loss:.4f}") for n, loss in enumerate(falling(40), 1))
    later = "".join(at(13, n, f"option {'x' * n} is set") for n in range(1, 20))
    assert alarm_rules(scan(at(11, 0, "Loading dataset") + training + at(13, 0, "Loading dataset") + later)) == []


def test_a_line_that_comes_with_each_epoch_is_no_seam(scan):
    losses = np.append(0.3 * falling(25), np.full(15, 2.3) + falling(15) / 1000)
    assert "divergence" in alarm_rules(scan("".join(f"{SET_UP}loss: {loss:.4f}\n" for loss in losses)))


def test_a_loop_that_stopped_many_lines_short_of_its_total_was_no_epoch(scan):
    flat = 2 + falling(190) / 100
    assert restarts(scan(loop(flat[:90], 100) + loop(flat[90:], 100))) == [90]


def test_short_launches_with_one_seed_are_not_ranks_copies(scan):
    launch = SET_UP + "".join(f"Iteration {20 * n}, loss = {loss:.4f}\n" for n, loss in enumerate(falling(10)))
    assert len(values(scan(launch * 5))) == 50


def test_a_launch_after_a_death_is_judged_apart_though_nothing_counts_its_steps(scan):
    def launch(losses):
        return "Experiment tracker is ready\n" + SET_UP + "".join(f"loss: {loss:.4f}\n" for loss in losses)

    first, second = np.array_split(falling(60), 2)
    stages = run_of(scan(launch(first) + traceback_of("KeyError: 'x'") + launch(second))).stages
    assert [stage.start for stage in stages] == [0, 30]


def test_scores_of_one_evaluations_classes_did_not_collapse(scan):
    scores = [0.9, 0.92, 0.91, 0.9, 0.93, 0.2, 0.1, 0.2, 0.15, 0.1, 0.12, 0.1, 0.1]
    classes = "".join(f"class {chr(97 + n) * 4} weight: 0.091, IoU: {score:.3f}\n" for n, score in enumerate(scores))
    log = "**** Epoch 1 (1/128) ****\nTraining mean loss: 0.9\nTraining accuracy: 0.75\n------- IoU --------\n"
    assert alarm_rules(scan(log + classes)) == []
