"""Tiny training jobs that can be broken at a chosen step. The tests call them, and start this file as a script."""

import argparse
import json
import os
import signal
import time
from pathlib import Path

import torch

BATCH, FEATURES, CLASSES, WORDS = 16, 8, 4, 32
MOST_SECONDS = 900  # ends a deadlock; on a busy machine, importing the frameworks alone takes minutes


def examples(count, seed=0):
    """A tenth of the labels are noise, so that the loss levels off above 0."""
    torch.manual_seed(seed)
    inputs = torch.randn(count, FEATURES)
    noise = torch.randint(CLASSES, (count,))
    return inputs, torch.where(torch.rand(count) < 0.1, noise, inputs[:, :CLASSES].argmax(1))


def poison(model):
    next(model.parameters()).data.fill_(float("nan"))


def transformers_trainer(callback, steps=150, at_step=None, **options):
    """A one-layer GPT-2 that learns to count. `at_step` is called with the step and the model."""
    import transformers

    class Saboteur(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            if at_step:
                at_step(state.global_step, model)

    torch.manual_seed(0)
    texts = (torch.randint(WORDS, (512, 1)) + torch.arange(8)) % WORDS
    texts = [{"input_ids": text, "labels": text} for text in texts]
    shape = {"vocab_size": WORDS, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape, bos_token_id=0, eos_token_id=0))
    usual = {"logging_steps": 2, "learning_rate": 3e-3, "save_strategy": "no", "disable_tqdm": True}
    arguments = transformers.TrainingArguments("out", max_steps=steps, use_cpu=True, report_to=[], **usual | options)
    callbacks = [Saboteur(), *filter(None, [callback])]
    return transformers.Trainer(model, arguments, train_dataset=texts, eval_dataset=texts[:16], callbacks=callbacks)


def lightning_model(package, spoil=None):
    """`spoil` is given the module and its loss, and returns the loss to use."""

    class Classifier(package.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.layer, self.lr, self.losses = torch.nn.Linear(FEATURES, CLASSES), 0.02, []

        def loss(self, batch):
            return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

        def training_step(self, batch, index):
            loss = spoil(self, self.loss(batch)) if spoil else self.loss(batch)
            self.log("train_loss", loss, prog_bar=True)
            self.losses.append(loss.item())
            return loss

        def validation_step(self, batch, index):
            self.log("loss", self.loss(batch))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), self.lr)

        def train_dataloader(self):
            return torch.utils.data.DataLoader(
                torch.utils.data.TensorDataset(*examples(50 * BATCH)), BATCH, shuffle=True
            )

        def val_dataloader(self):
            return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*examples(64, seed=1)), 64)

    return Classifier()


def lightning_trainer(package, callback, steps=200, **options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return package.Trainer(accelerator="cpu", max_steps=steps, callbacks=callback, **quiet | options)


def keras_model(loss="sparse_categorical_crossentropy", scale_loss=False):
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((FEATURES,)), keras.layers.Dense(CLASSES, activation="softmax")])
    optimizer = keras.optimizers.SGD(0.2)
    model.compile(
        keras.optimizers.LossScaleOptimizer(optimizer) if scale_loss else optimizer,
        loss,
        metrics=["accuracy", keras.metrics.SparseCategoricalCrossentropy("ce")],
    )
    return model


def keras_fit(model, *callbacks, epochs=4, **options):
    """Epochs of 50 batches."""
    inputs, labels = (part.numpy() for part in examples(50 * BATCH))
    held_out = inputs[:64], labels[:64]
    model.fit(inputs, labels, BATCH, epochs, 0, list(callbacks), validation_data=held_out, **options)


def on_two_ranks():
    """Writes how far each job got on this rank, and what its callback found."""
    import keras
    import lightning

    from loss_doctor.callbacks import KerasCallback, LightningCallback, TransformersCallback
    from loss_doctor.loop.judge import Judge

    rank, results = int(os.environ["RANK"]), {}
    torch.distributed.init_process_group("gloo", Path("meeting").resolve().as_uri(), rank=rank, world_size=2)

    def note(name, steps, callback):
        found = callback.diagnosis()
        results[name] = [int(steps), found.name, [one.rule for one in found.findings if one.severity == "error"]]

    def fit_lightning(name, spoil):
        options = {"devices": 2, "strategy": "ddp", "enable_checkpointing": True}
        trainer = lightning_trainer(lightning, callback := LightningCallback(), **options)
        trainer.fit(lightning_model(lightning, spoil))
        note(name, trainer.global_step, callback)

    def masked_on_rank_1(module, loss):
        return loss * 0 if rank == 1 and module.global_step >= 40 else loss

    fit_lightning("healthy", None)
    fit_lightning("one rank", masked_on_rank_1)

    add = Judge.add
    if rank == 0:
        Judge.add = lambda *arguments: 1 / 0
    fit_lightning("the other errs", masked_on_rank_1)
    Judge.add = add

    callback = TransformersCallback()
    trainer = transformers_trainer(
        callback,
        300,
        lambda step, model: step == 30 and poison(model),
        logging_steps=50,
        ddp_backend="gloo",
        save_strategy="steps",
        save_steps=20,
        save_total_limit=1,
    )
    note("transformers", trainer.train().global_step, callback)

    model = keras_model()
    sabotage = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epoch == 1 and poison(model))
    keras_fit(model, sabotage, callback := KerasCallback(), epochs=8)
    note("keras", model.optimizer.iterations.numpy(), callback)
    Path(f"rank{rank}.json").write_text(json.dumps(results))


def killed_midway(resume):
    def kill(step, model):
        if step == 130 and os.environ["LOSSDOCTOR_ATTEMPT"] == "1":
            os.kill(os.getpid(), signal.SIGKILL)

    trainer = transformers_trainer(None, 200, kill, save_strategy="steps", save_steps=50, disable_tqdm=False)
    steps = trainer.train(resume_from_checkpoint=resume).global_step
    Path("finished.json").write_text(json.dumps({"resume": resume, "steps": steps}))


def nan_with_one_checkpoint(resume):
    def spoil(step, model):
        time.sleep(0.02)  # as in a real job, a checkpoint outlasts the guard's pause between looks
        if step == 190 and os.environ["LOSSDOCTOR_ATTEMPT"] == "1":
            poison(model)

    steps = 2000 if os.environ["LOSSDOCTOR_ATTEMPT"] == "1" else 300
    saves = {"save_strategy": "steps", "save_steps": 40, "save_total_limit": 1}
    trainer = transformers_trainer(None, steps, spoil, disable_tqdm=False, **saves)
    steps = trainer.train(resume_from_checkpoint=resume).global_step
    is_finite = all(bool(one.isfinite().all()) for one in trainer.model.parameters())
    Path("finished.json").write_text(json.dumps({"resume": resume, "steps": steps, "is_finite": is_finite}))


def lightning_as_it_comes():
    import lightning

    trainer = lightning.Trainer(accelerator="cpu", max_epochs=8)
    trainer.fit(lightning_model(lightning))
    Path("finished.json").write_text(json.dumps({"steps": trainer.global_step}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=["ranks", "killed", "nan", "lightning"])
    parser.add_argument("--resume")
    given = parser.parse_args()
    {
        "ranks": on_two_ranks,
        "killed": lambda: killed_midway(given.resume),
        "nan": lambda: nan_with_one_checkpoint(given.resume),
        "lightning": lightning_as_it_comes,
    }[given.job]()
