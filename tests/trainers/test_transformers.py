import json
import math
from pathlib import Path

import pytest
from helpers import alarms, finding, steps


@pytest.fixture
def guard(jobs):
    from loss_doctor.callbacks import TransformersCallback

    return TransformersCallback


def poison_at(jobs, when):
    return lambda step, model: step == when and jobs.poison(model)


def test_a_healthy_run_finishes_with_one_report(jobs, guard, capsys):
    callback = guard(report="report.json")
    trainer = jobs.transformers_trainer(
        callback, eval_strategy="steps", eval_steps=30, include_num_input_tokens_seen="all"
    )
    assert trainer.train().global_step == 150
    trainer.evaluate()
    found = callback.diagnosis()
    assert (alarms(found), found.loss.name, steps(found)) == ([], "loss", list(range(2, 151, 2)))
    assert "overfitting" not in {one.rule for one in found.skipped}
    said = capsys.readouterr().err
    assert said.count("HEALTHY") == 1
    assert "lossdoctor:" not in said
    assert json.loads(Path("report.json").read_text())["runs"][0]["loss"]["points"] == 75


def test_a_hidden_nan_stops_it_and_names_a_checkpoint(jobs, guard):
    callback = guard()
    trainer = jobs.transformers_trainer(callback, 300, poison_at(jobs, 70), save_strategy="steps", save_steps=20)
    assert trainer.train().global_step == 82
    nan = finding(callback.diagnosis(), "nan")
    assert (nan.severity, nan.step, nan.checkpoint) == ("error", 72, "out/checkpoint-40")


def test_rare_logs_do_not_multiply_the_wait(jobs, guard):
    trainer = jobs.transformers_trainer(guard(), 2000, poison_at(jobs, 70), logging_steps=100)
    assert 110 <= trainer.train().global_step <= 121


def test_one_overflow_costs_one_more_log(jobs, guard):
    trainer = jobs.transformers_trainer(guard(), 60, logging_steps=20)
    log = trainer.log
    trainer.log = lambda logs, *rest: log(
        logs | {"grad_norm": math.inf} if trainer.state.global_step == 20 else logs, *rest
    )
    trainer.train()
    assert [one["step"] for one in trainer.state.log_history if "loss" in one] == [20, 21, 40, 60]


def test_without_stop_it_only_warns(jobs, guard, capsys):
    callback = guard(stop=False)
    trainer = jobs.transformers_trainer(callback, 100, poison_at(jobs, 20), logging_steps=5)
    assert trainer.train().global_step == 100
    assert (callback.diagnosis().verdict, callback.diagnosis().loss.points) == ("failed", 20)
    assert capsys.readouterr().err.count("The run has failed. Training goes on.") == 1


def test_a_resumed_fit_is_a_run_of_its_own(jobs, guard):
    callback = guard()
    jobs.transformers_trainer(callback, 100, poison_at(jobs, 50), save_strategy="steps", save_steps=40).train()
    assert callback.diagnosis().verdict == "failed"
    assert jobs.transformers_trainer(callback, 100).train("out/checkpoint-40").global_step == 100
    assert (alarms(callback.diagnosis()), callback.diagnosis().loss.first_step) == ([], 42)


def test_a_run_that_ends_before_its_first_log_is_not_called_healthy(jobs, guard, capsys):
    jobs.transformers_trainer(guard(), 10, logging_steps=500).train()
    said = capsys.readouterr().err
    assert "no training loss has been logged" in said
    assert "logging_steps" in said
    assert "HEALTHY" not in said
