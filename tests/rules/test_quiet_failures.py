"""Broken runs that look, in one way each, like good ones."""

import json

import numpy as np
import pytest
from helpers import alarms, falling, finding, lines, scan_one, traceback_of, write

GOOD = falling()
CANCELLED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***\n"


def rules(tmp_path, text):
    return [alarm[:2] for alarm in alarms(scan_one(write(tmp_path, text)))]


@pytest.mark.parametrize(("between", "severity"), [("", "error"), ("Resuming from checkpoint-380\n", "warning")])
def test_training_goes_on_for_the_schedulers_grace_period(tmp_path, between, severity):
    assert rules(tmp_path, lines(GOOD[:380]) + CANCELLED + between + lines(GOOD[380:], 381)) == [("crash", severity)]


def test_a_time_limit_claims_no_more_than_the_log_shows(tmp_path):
    assert finding(scan_one(write(tmp_path, CANCELLED)), "crash").message.startswith("The job ran out of time: ")


@pytest.mark.parametrize(("reached", "found"), [(0, [("crash", "error")]), (200, [("crash", "error")]), (400, [])])
def test_a_job_left_waiting_for_a_thread_that_died(tmp_path, reached, found):
    steps = "".join(f"step {n}/400 loss {x:.4f}\n" for n, x in enumerate(GOOD[:reached], 1))
    assert rules(tmp_path, steps + "Exception in thread Thread-3 (load):\n" + traceback_of("KeyError: 'ids'")) == found


@pytest.mark.parametrize(("every", "found"), [(1, [("no-learning", "error")]), (5, [])])
def test_steps_that_are_each_evaluated_are_epochs(tmp_path, every, found):
    flat = np.random.default_rng(0).normal(7, 0.005, 60)
    assert rules(tmp_path, lines(flat, val_loss=[None if n % every else x for n, x in enumerate(flat)])) == found


@pytest.mark.parametrize(("last_accuracy", "status"), [(0.26, "inconclusive"), (0.8, "healthy")])
def test_a_training_set_learned_by_heart(scan, last_accuracy, status):
    accuracy = np.linspace(0.24, last_accuracy, 40)
    assert scan(lines(np.geomspace(1.39, 0.01, 40), val_acc=accuracy)).status == status


def test_long_waits_in_a_row_are_one_stall(tmp_path):
    times = 1.7e9 + np.cumsum([5] * 395 + [2000] * 5)
    rows = (f"{n},{time},{x}\n" for n, (time, x) in enumerate(zip(times, GOOD, strict=True)))
    assert rules(tmp_path, "step,timestamp,loss\n" + "".join(rows)) == [("hang", "warning")]


def test_policy_and_value_heads_trained_on_fixed_data_can_overfit(tmp_path):
    losses, turn = falling(40), np.abs(np.linspace(-1, 1, 40)) + 2
    text = lines(losses, policy_loss=losses * 0.7, value_loss=losses * 0.3, val_loss=turn)
    assert rules(tmp_path, text) == [("overfitting", "warning")]


@pytest.mark.parametrize(
    ("before", "found"), [("", [("crash", "error")]), (lines(GOOD), [])], ids=["set-up", "trained"]
)
def test_a_launch_script_that_ends_on_its_own_error(tmp_path, before, found):
    assert rules(tmp_path, before + "job.sh: line 9: pyhton: command not found\n") == found


@pytest.mark.parametrize(("end", "found"), [(0.55, [("overfitting", "warning")]), (0.78, [])])
def test_overfitting_shows_in_accuracy_where_no_evaluation_loss_is_logged(tmp_path, end, found):
    accuracy = np.append(np.linspace(0.5, 0.8, 15), np.linspace(0.8, end, 45))
    assert rules(tmp_path, lines(falling(60), val_acc=accuracy)) == found


@pytest.mark.parametrize(("end", "found"), [(-1700, [("no-learning", "warning")]), (-1250, []), (-200, [])])
def test_a_reward_that_only_sank(tmp_path, end, found):
    rng = np.random.default_rng(0)
    reward = end + (-1200 - end) * np.exp(-np.arange(200) / 30) + rng.normal(0, 20, 200)
    text = lines(rng.normal(0, 1, 200), policy_loss=rng.normal(0, 1, 200), episode_reward=reward)
    assert rules(tmp_path, text) == found


@pytest.mark.parametrize(("scale", "found"), [(-1e17, [("implausible-loss", "error")]), (-1e6, [])])
def test_a_loss_beyond_any_sum(tmp_path, scale, found):
    assert rules(tmp_path, lines(scale * (6 - GOOD))) == found


def test_a_notebooks_kernel_that_died_without_an_exception(tmp_path):
    error = {
        "output_type": "error",
        "ename": "",
        "evalue": "",
        "traceback": ["The Kernel crashed while executing code"],
    }
    cell = {"cell_type": "code", "outputs": [{"output_type": "stream", "text": lines(GOOD)}, error]}
    run = scan_one(write(tmp_path, json.dumps({"cells": [cell], "nbformat": 4}), "train.ipynb"))
    assert "The Kernel crashed" in finding(run, "crash").message


@pytest.mark.parametrize(
    ("epochs", "level", "verdict"),
    [(20, 4, "failed"), (10, 4, "failed"), (10, 2.303, "failed"), (6, 4, "inconclusive")],
)
def test_epochs_in_which_neither_loss_fell(scan, epochs, level, verdict):
    losses = np.random.default_rng(0).normal(level, 0.002, (epochs, 2))
    diagnosis = scan("".join(f"epoch {n} loss {a:.4f} val_loss {b:.4f}\n" for n, (a, b) in enumerate(losses)))
    assert diagnosis.status == verdict
    assert [finding.rule for finding in diagnosis.findings] == ["no-learning" if verdict == "failed" else verdict]


def test_a_date_is_not_the_path_of_a_checkpoint(scan):
    text = lines(GOOD[:50]) + "[05/01 10:00:00 checkpoint]: Saving checkpoint to out/model_49.pth\n"
    text += lines([*GOOD[50:100], *[np.nan] * 20], first=51)
    assert finding(scan(text), "nan").checkpoint == "out/model_49.pth"


def test_chance_level_goes_by_the_stated_number_of_classes(scan):
    def told(header, first, level, accuracy):
        losses = np.append(first, np.random.default_rng(0).normal(level, 0.004, 399))
        found = scan(header + lines(losses, acc=np.random.default_rng(1).normal(accuracy, 0.002, 400))).findings
        return next((each.message for each in found if each.rule == "bad-metric"), "")

    assert "near chance level, after" in told("num_classes=4\n", 1.6, 1.39, 0.25)
    assert "if there are about 4 classes" in told("", 1.6, 1.39, 0.25)
    assert "chance level" not in told("num_classes=6\n", 1.8, 1.39, 0.25)
    # A default that the script never used.
    assert "if there are about 4 classes" in told("num_classes=1000\n", 1.6, 1.39, 0.25)
