import copy
import pickle
from importlib import import_module

import numpy as np
import pytest
from helpers import NAN, alarms, finding, steps, values

from loss_doctor.model.series import Role


@pytest.fixture
def lightning(jobs):
    return import_module("lightning")


@pytest.fixture
def callback(jobs):
    from loss_doctor.callbacks import LightningCallback

    return LightningCallback()


def nan_from(step):
    return lambda module, loss: loss * NAN if module.global_step + 1 >= step else loss


@pytest.mark.parametrize("name", ["lightning", "pytorch_lightning"])
def test_a_healthy_run_finishes_and_a_nan_stops_the_next(jobs, callback, name, capsys):
    package = import_module(name)
    trainer = jobs.lightning_trainer(package, callback)
    trainer.fit(model := jobs.lightning_model(package))
    trainer.validate(model, verbose=False)
    found = callback.diagnosis()
    assert (trainer.global_step, alarms(found), values(found)) == (200, [], model.losses)
    # Once an epoch, and neither the sanity check nor the training loss, though it has that name.
    assert [(one.name, one.step.tolist()) for one in found._run.with_role(Role.EVAL_LOSS)] == [
        ("val_loss", [50, 100, 150, 200])
    ]
    said = capsys.readouterr().err
    assert said.count("HEALTHY") == 1
    assert "lossdoctor:" not in said

    trainer = jobs.lightning_trainer(package, callback)
    trainer.fit(jobs.lightning_model(package, nan_from(64)))
    assert (trainer.global_step, finding(callback.diagnosis(), "nan").step) == (73, 64)
    assert capsys.readouterr().err.count("FAILED") == 1


def test_accumulated_batches_are_one_reading(jobs, lightning, callback):
    jobs.lightning_trainer(lightning, callback, 13, accumulate_grad_batches=4).fit(
        model := jobs.lightning_model(lightning)
    )
    assert steps(callback.diagnosis()) == list(range(1, 14))
    assert values(callback.diagnosis()) == pytest.approx([np.mean(model.losses[n : n + 4]) for n in range(0, 50, 4)])


def test_a_metric_logged_once_is_not_read_again_and_again(jobs, lightning, callback):
    def log_once(module, loss):
        if module.global_step == 20:
            module.log("aux_loss", NAN)
        return loss

    trainer = jobs.lightning_trainer(lightning, callback, 100)
    trainer.fit(jobs.lightning_model(lightning, log_once))
    assert [len(one) for one in callback.diagnosis()._run.others if one.name == "aux_loss"] == [1]
    assert trainer.global_step == 100


def test_the_rate_finder_is_not_judged(jobs, lightning, callback):
    finder = lightning.pytorch.callbacks.LearningRateFinder(
        max_lr=1e6, num_training_steps=60, early_stop_threshold=None
    )
    trainer = jobs.lightning_trainer(lightning, [callback, finder], 100)
    trainer.fit(model := jobs.lightning_model(lightning))
    assert max(model.losses) > 1000
    assert (trainer.global_step, values(callback.diagnosis())) == (100, model.losses[-100:])


def test_manual_optimization_is_judged_by_what_it_logs(jobs, lightning, callback):
    class Manual(type(jobs.lightning_model(lightning, nan_from(30)))):
        def training_step(self, batch, index):
            self.optimizers().zero_grad()
            self.manual_backward(super().training_step(batch, index))
            self.optimizers().step()

    model = Manual()
    model.automatic_optimization = False
    jobs.lightning_trainer(lightning, callback).fit(model)
    assert (len(model.losses), callback.diagnosis().loss.name) == (39, "train_loss")


def test_an_exception_passes_through_and_is_reported(jobs, lightning, callback, capsys):
    with pytest.raises(ZeroDivisionError):
        jobs.lightning_trainer(lightning, callback).fit(
            jobs.lightning_model(lightning, lambda module, loss: loss + 0 / (30 - module.global_step))
        )
    assert alarms(callback.diagnosis()) == [("crash", "error", 29)]
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_an_error_of_ours_is_told_once(jobs, lightning, callback, monkeypatch, capsys):
    monkeypatch.setattr("loss_doctor.pipeline.diagnose", lambda *arguments: 1 / 0)
    monkeypatch.delenv("LOSSDOCTOR_DEBUG")
    trainer = jobs.lightning_trainer(lightning, callback, 60)
    trainer.fit(jobs.lightning_model(lightning))
    assert (trainer.global_step, capsys.readouterr().err.count("lossdoctor:")) == (60, 1)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_works_as_spawned_ranks_need(jobs, lightning, callback, clone):
    twin = clone(callback)
    jobs.lightning_trainer(lightning, twin).fit(jobs.lightning_model(lightning, nan_from(5)))
    assert (twin.diagnosis().verdict, twin.diagnosis().loss.points) == ("failed", 14)
