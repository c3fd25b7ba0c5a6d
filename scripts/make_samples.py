"""Remake sample_logs/ by training a tiny classifier and logging it through the real writers.

The GRPO sample and the sweep have scripts of their own, make_grpo_sample.py and make_sweep_sample.py.

pip install wandb && python scripts/make_samples.py
"""

import logging
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")

SAMPLES = Path(__file__).parent.parent / "sample_logs"
FEATURES, HIDDEN, CLASSES, BATCH, STEPS = 20, 64, 10, 128, 600
LOG_EVERY, EVALUATE_EVERY, SAVE_EVERY = 2, 40, 100


def data(count, seed):
    centres = np.random.default_rng(0).normal(0, 0.75, (CLASSES, FEATURES))
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, CLASSES, count)
    return centres[labels] + rng.normal(0, 1, (count, FEATURES)), labels


def loss_and_gradients(weights, inputs, labels, dtype):
    hidden = np.maximum(inputs.astype(dtype) @ weights[0].astype(dtype), 0)
    logits = (hidden @ weights[1].astype(dtype)).astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    log_chances = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    error = (np.exp(log_chances) - np.eye(CLASSES)[labels]) / len(labels)
    gradients = [inputs.T @ (error @ weights[1].T * (hidden > 0)), hidden.T @ error]
    return -log_chances[np.arange(len(labels)), labels].mean(), gradients


def train(fault=None, seed=1):
    """Yields the step and what there is to log at it."""
    rng = np.random.default_rng(seed)
    weights = [rng.normal(0, 0.1, shape) for shape in ((FEATURES, HIDDEN), (HIDDEN, CLASSES))]
    means, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    (inputs, labels), held_out = data(20_000, 1), data(2000, 2)
    dtype = np.float16 if fault == "overflow" else np.float32
    leftovers = [np.zeros_like(weight) for weight in weights]
    for step in range(1, STEPS + 1):
        rate = 2e-3 * min(step / 30, 1.05 - step / STEPS)
        chosen = rng.integers(0, len(labels), BATCH)
        batch, answers = inputs[chosen], labels[chosen]
        if fault == "schedule" and step >= 380:
            rate *= 5000
        if fault == "overflow" and step == 412:  # one batch that was never normalised
            batch = batch * 1e5
        if fault == "labels" and 300 <= step < 308:
            answers = rng.permutation(answers)
        with np.errstate(all="ignore"):
            loss, gradients = loss_and_gradients(weights, batch, answers, dtype)
            if fault == "no-zero-grad":  # a backward pass adds to whatever the last one left
                gradients = leftovers = [old + new for old, new in zip(leftovers, gradients, strict=True)]
            for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.001 * (gradient**2 - square)
                weight -= rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
            scalars = {
                "loss": loss,
                "grad_norm": np.sqrt(sum((gradient**2).sum() for gradient in gradients)),
                "lr": rate,
            }
            if step % EVALUATE_EVERY == 0:
                scalars["val_loss"] = loss_and_gradients(weights, *held_out, dtype)[0]
        if step % LOG_EVERY == 0:
            yield step, {name: float(value) for name, value in scalars.items()}


def write_console(name, fault=None, seed=1):
    logging.basicConfig(
        filename=SAMPLES / name,
        filemode="w",
        format="%(asctime)s %(message)s",
        datefmt="%H:%M:%S",
        level=logging.INFO,
        force=True,
    )
    logging.info("Starting training: dtype=%s, batch size %d", "float16" if fault == "overflow" else "float32", BATCH)
    for step, scalars in train(fault, seed):
        logging.info("step %d/%d | loss %.4f | grad_norm %.3f | lr %.2e", step, STEPS, *list(scalars.values())[:3])
        if "val_loss" in scalars:
            logging.info("step %d | val_loss %.4f", step, scalars["val_loss"])
        if step % SAVE_EVERY == 0:
            logging.info("Saved checkpoint to out/checkpoint-%d", step)
    logging.info("Training finished")


def write_tensorboard(name, fault=None):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(SAMPLES / name))
    for step, scalars in train(fault):
        for tag, value in scalars.items():
            scalar = Summary.Value(tag="val/loss" if tag == "val_loss" else f"train/{tag}", simple_value=value)
            writer.add_event(Event(wall_time=time.time(), step=step, summary=Summary(value=[scalar])))
    writer.close()
    (written,) = (SAMPLES / name).iterdir()
    written.rename(written.with_name("events.out.tfevents.0.sample"))  # the writer's own name holds the host's


def write_wandb(name, fault=None):
    import wandb

    settings = wandb.Settings(
        host="sample",
        console="off",
        disable_git=True,
        x_disable_meta=True,
        x_disable_stats=True,
        x_save_requirements=False,
    )
    with tempfile.TemporaryDirectory() as scratch:
        with wandb.init(
            project="samples", id=name, dir=scratch, config={"batch_size": BATCH}, settings=settings
        ) as run:
            for step, scalars in train(fault):
                run.log(scalars, step=step)
        wandb.teardown()
        shutil.copyfile(next(Path(scratch).glob("wandb/offline-run-*/*.wandb")), SAMPLES / f"wandb-{name}.wandb")


def main():
    for old in SAMPLES.glob("tensorboard-*"):
        shutil.rmtree(old)
    write_console("healthy.log")
    write_console("healthy-other-seed.log", seed=2)
    write_console("nan.log", "overflow")
    write_console("diverged.log", "schedule")
    write_console("no_zero_grad.log", "no-zero-grad")
    write_tensorboard("tensorboard-healthy")
    write_tensorboard("tensorboard-diverged", "schedule")
    write_tensorboard("tensorboard-spike", "labels")
    write_wandb("healthy")
    write_wandb("nan", "overflow")


if __name__ == "__main__":
    sys.exit(main())
