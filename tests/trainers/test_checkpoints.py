"""A job that keeps one checkpoint goes NaN. What is left must be sound, and be the one that the report names."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from helpers import NAN, alarms, finding

from loss_doctor import callbacks


def is_finite(tensors):
    return bool(tensors) and all(np.isfinite(np.asarray(one)).all() for one in tensors)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"save_strategy": "steps", "save_steps": 5}, "out/checkpoint-65"),
        ({"save_strategy": "epoch"}, "out/checkpoint-64"),
        # The NaN is not logged until long after the next save.
        ({"save_strategy": "steps", "save_steps": 30, "logging_steps": 65}, "out/checkpoint-60"),
    ],
)
def test_transformers(jobs, options, left):
    callback = callbacks.TransformersCallback()
    trainer = jobs.transformers_trainer(
        callback, 300, lambda step, model: step == 70 and jobs.poison(model), save_total_limit=1, **options
    )
    assert trainer.train().global_step < 300
    assert [str(one) for one in Path("out").iterdir()] == [left] == [finding(callback.diagnosis(), "nan").checkpoint]
    assert is_finite(list(import_module("safetensors.numpy").load_file(f"{left}/model.safetensors").values()))


def test_transformers_saves_all_of_a_healthy_run(jobs):
    jobs.transformers_trainer(callbacks.TransformersCallback(), 50, save_strategy="steps", save_steps=20).train()
    assert sorted(one.name for one in Path("out").iterdir()) == ["checkpoint-20", "checkpoint-40", "checkpoint-50"]


@pytest.mark.parametrize(
    ("options", "step"), [(None, 100), ({"every_n_train_steps": 4}, 120), ({"save_top_k": 0, "save_last": True}, None)]
)
def test_lightning(jobs, options, step):
    lightning, callback = import_module("lightning"), callbacks.LightningCallback()
    savers = [] if options is None else [lightning.pytorch.callbacks.ModelCheckpoint(**options)]
    trainer = jobs.lightning_trainer(lightning, [callback, *savers], enable_checkpointing=True)
    trainer.fit(jobs.lightning_model(lightning, lambda module, loss: loss * NAN if module.global_step >= 123 else loss))
    left = [str(one) for one in Path.cwd().rglob("*.ckpt")]
    assert (trainer.global_step, finding(callback.diagnosis(), "nan").checkpoint) == (133, left[0] if step else None)
    saved = [import_module("torch").load(one, weights_only=False) for one in left]
    assert [(one["global_step"], is_finite(list(one["state_dict"].values()))) for one in saved] == [
        (step, True)
    ] * bool(step)


def test_a_saver_of_lightning_serves_the_next_trainer_as_before(jobs):
    lightning = import_module("lightning")
    saver = lightning.pytorch.callbacks.ModelCheckpoint("out")
    trainer = jobs.lightning_trainer(lightning, [callbacks.LightningCallback(), saver], enable_checkpointing=True)
    trainer.fit(jobs.lightning_model(lightning, lambda module, loss: loss * NAN if module.global_step >= 20 else loss))
    assert not list(Path().rglob("*.ckpt"))
    jobs.lightning_trainer(lightning, [saver], 50, enable_checkpointing=True).fit(jobs.lightning_model(lightning))
    assert len(list(Path().rglob("*.ckpt"))) == 1


def keras_nan(jobs, saver, is_first):
    keras, model, callback = import_module("keras"), jobs.keras_model(), callbacks.KerasCallback()
    sabotage = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: model.optimizer.iterations.numpy() == 123 and jobs.poison(model)
    )
    jobs.keras_fit(model, sabotage, *((saver, callback) if is_first else (callback, saver)))
    assert model.optimizer.iterations.numpy() == 133
    return finding(callback.diagnosis(), "nan")


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("save_freq", ["epoch", 8])
def test_keras(jobs, is_first, save_freq):
    keras = import_module("keras")
    saver = keras.callbacks.ModelCheckpoint("my model.keras", save_freq=save_freq)
    assert keras_nan(jobs, saver, is_first).checkpoint == "my model.keras"
    assert is_finite(keras.saving.load_model("my model.keras").get_weights())
    Path("my model.keras").unlink()
    jobs.keras_fit(jobs.keras_model(), saver, epochs=1)
    assert Path("my model.keras").exists()


@pytest.mark.parametrize("is_first", [True, False])
def test_keras_resumes_from_its_backup(jobs, is_first):
    backup = import_module("keras").callbacks.BackupAndRestore
    assert keras_nan(jobs, backup("backup"), is_first).checkpoint == "backup"
    jobs.keras_fit(model := jobs.keras_model(), backup("backup"), callback := callbacks.KerasCallback())
    assert (model.history.epoch, alarms(callback.diagnosis()), Path("backup").exists()) == ([2, 3], [], False)
    assert is_finite(model.get_weights())
