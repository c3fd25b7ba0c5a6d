"""Values that stand in a series, and measure nothing of the model that is trained."""

import numpy as np
import pytest
from helpers import alarms, falling, finding, lines

from loss_doctor.model.results import run_of
from loss_doctor.model.series import Role


def evaluations(diagnosis):
    return run_of(diagnosis).first(Role.EVAL_LOSS).value.tolist()


def test_zeros_before_the_first_evaluation(scan):
    diagnosis = scan(lines(falling(8), val_loss=[0, 0, 0, 0, 1.4, 1.3, 1.2, 1.1]))
    assert (evaluations(diagnosis), alarms(diagnosis)) == ([1.4, 1.3, 1.2, 1.1], [])
    assert "Left out any evaluation in which val_loss is 0 before its first measurement." in diagnosis.notices


def test_the_score_of_weights_that_training_then_wrecks_is_a_baseline(scan):
    wrecked = falling(40) + 3
    diagnosis = scan("step 0 | val_loss 0.37\n" + lines(wrecked, val_loss=[None, *wrecked[1:]]))
    assert (evaluations(diagnosis)[0], diagnosis.verdict) == (0.37, "failed")


def test_the_best_checkpoint_evaluated_again_is_not_how_training_ended(scan):
    rows = [
        (10 * n, loss, held_out) for n, (loss, held_out) in enumerate(zip(falling(6), [9, 6, 4, 5, 6, 7], strict=True))
    ]
    table = "step,loss,eval_loss\n" + "".join(f"{step},{loss},{held_out}\n" for step, loss, held_out in rows)
    assert evaluations(scan(f"{table}50,,4\n", "history.csv")) == [9, 6, 4, 5, 6, 7]


@pytest.mark.parametrize(("rate", "is_zero"), [("0.000000", False), ("0.0", True), ("0.00e+00", True)])
def test_a_rate_with_fixed_decimals_may_only_be_small(scan, rate, is_zero):
    flat = np.random.default_rng(0).normal(2, 0.02, 300)
    diagnosis = scan("".join(f"step {n} epoch 0.00 loss {loss:.4f} lr {rate}\n" for n, loss in enumerate(flat)))
    assert ("lr was 0" in finding(diagnosis, "no-learning").message) == is_zero


def test_a_score_that_is_called_a_teachers(scan):
    log = "step 0 | val_loss 4.5\nteacher accuracy: 85.9\n" + lines(falling(40), val_loss=falling(40, seed=1))
    assert len(evaluations(scan(log))) == 40


def with_evaluations(held_out, beside=""):
    return "".join(
        f"step {n} loss {loss:.4f}\n" + (f"val_loss {held_out[n]}{beside}\n" if n in held_out else "")
        for n, loss in enumerate(falling(45), 1)
    )


@pytest.mark.parametrize(("again", "kept"), [(0.41234567, 4), (0.4123, 5)])
def test_a_last_evaluation_that_equals_an_old_one_beyond_chance_is_of_reloaded_weights(scan, again, kept):
    held_out = {10: 0.9, 20: again, 30: 0.7, 40: 0.8, 45: again}
    log = with_evaluations(held_out)
    assert len(evaluations(scan(log))) == kept


def test_a_first_loss_of_0_is_left_unjudged_with_a_note(scan):
    found = scan(lines([0, *falling(60)]))
    assert (alarms(found), len(found.notices)) == ([], 1)
    assert found.notices[0].startswith("The first loss is 0")


def test_a_last_evaluation_that_is_back_at_the_first_is_kept(scan):
    held_out = {1: 2.30258512, 20: 0.9, 30: 0.7, 45: 2.30258512}
    log = with_evaluations(held_out)
    assert len(evaluations(scan(log))) == 4


@pytest.mark.parametrize(("final", "kept"), [(0.6012, 4), (0.9512, 5), (0.9101, 5)])
def test_a_closing_line_that_repeats_the_best_evaluation_is_no_new_one(scan, final, kept):
    held_out = {10: 0.91, 20: 0.6, 30: 0.73, 40: 0.82}
    log = with_evaluations(held_out, " val_acc 0.5")
    found = scan(f"{log}val_loss: {final}\n")
    assert (len(evaluations(found)), len(found.notices)) == (kept, 5 - kept)


def test_the_first_evaluation_may_be_the_one_that_is_reloaded(scan):
    held_out = {10: 0.41234567, 20: 0.6, 30: 0.7, 40: 0.8, 45: 0.41234567}
    log = with_evaluations(held_out)
    assert len(evaluations(scan(log))) == 4
