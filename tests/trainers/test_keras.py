import pickle
from importlib import import_module

import pytest
from helpers import NAN, alarms, falling, finding, values

from loss_doctor.model.series import Role


@pytest.fixture
def keras(jobs):
    return import_module("keras")


@pytest.fixture
def callback(jobs):
    from loss_doctor.callbacks import KerasCallback

    return pickle.loads(pickle.dumps(KerasCallback()))


def updates(model):
    return int(model.optimizer.iterations.numpy())


def test_a_healthy_run_finishes_and_so_does_more_of_it(jobs, callback, capsys):
    jobs.keras_fit(model := jobs.keras_model(), callback)
    found = callback.diagnosis()
    assert (updates(model), alarms(found), found.loss.points) == (200, [], 200)
    assert found._run.first(Role.EVAL_LOSS).value.tolist() == model.history.history["val_loss"]
    assert {one.name: len(one) for one in found._run.others if one.name in ("accuracy", "ce")} == {
        "accuracy": 4,
        "ce": 4,
    }
    jobs.keras_fit(model, callback, epochs=5)
    assert (updates(model), alarms(callback.diagnosis()), callback.diagnosis().loss.points) == (450, [], 250)
    said = capsys.readouterr().err
    assert said.count("HEALTHY") == 1
    assert "A resumed run may have converged" in said  # the second fit has nothing left to learn
    assert "lossdoctor:" not in said


def test_a_nan_stops_it_within_the_epoch(jobs, keras, callback):
    model = jobs.keras_model()
    sabotage = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: updates(model) == 63 and jobs.poison(model)
    )
    jobs.keras_fit(model, sabotage, callback)
    nan = finding(callback.diagnosis(), "nan")
    assert (updates(model), nan.severity, nan.epoch, nan.step) == (73, "error", 2, 14)


@pytest.mark.parametrize("returns", ["the mean", "the batch's loss"])
def test_each_batch_is_judged_by_its_own_loss(jobs, keras, callback, returns):
    class Scripted(keras.Sequential):
        def train_step(self, data):
            self.metrics[0].update_state(loss := next(script), sample_weight=4 if loss > 2 else 64)
            return {"loss": self.metrics[0].result() if returns == "the mean" else loss}

    losses = falling(100, noise=0.5).tolist()
    script, model = iter(losses), Scripted(jobs.keras_model().layers)
    model.compile("sgd", "sparse_categorical_crossentropy")
    jobs.keras_fit(model, callback, epochs=2)
    assert values(callback.diagnosis()) == pytest.approx(losses, rel=1e-3)


def test_a_divergence_stops_it(jobs, keras, callback):
    model = jobs.keras_model()
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.2 if epoch < 2 else 500.0)
    jobs.keras_fit(model, schedule, callback, epochs=10)
    assert [alarm[:2] for alarm in alarms(callback.diagnosis())] == [("divergence", "error")]
    assert 130 <= updates(model) <= 160


def test_one_skipped_batch_does_not_though_the_mean_stays_nan(jobs, keras, callback):
    def loss(labels, guesses):
        return keras.losses.sparse_categorical_crossentropy(labels, guesses) * (NAN if len(begun) == 55 else 1)

    begun, model = [], jobs.keras_model(loss, scale_loss=True)
    jobs.keras_fit(
        model, keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: begun.append(1)), callback
    )
    assert (len(begun), alarms(callback.diagnosis())) == (200, [("nan", "warning", 54)])
