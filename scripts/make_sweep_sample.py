"""Remake sample_logs/sweep/ by training the tiny classifier of make_samples.py over a grid of settings."""

import shutil
from argparse import Namespace
from itertools import product

import numpy as np
from make_samples import CLASSES, FEATURES, HIDDEN, SAMPLES, data, loss_and_gradients

SWEEP = SAMPLES / "sweep"
RATES, BATCH_SIZES, DECAYS = (0.001, 0.01, 0.3, 1.0), (32, 128), (0.0, 0.01)
STEPS, LOG_EVERY, EVALUATE_EVERY = 400, 10, 40


def train(args):
    """Yields the lines of the log. The optimizer is AdamW."""
    yield str(args)
    rng = np.random.default_rng(args.seed)
    weights = [rng.normal(0, 0.1, shape) for shape in ((FEATURES, HIDDEN), (HIDDEN, CLASSES))]
    means, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    (inputs, labels), held_out = data(20_000, 1), data(2000, 2)
    for step in range(1, STEPS + 1):
        chosen = rng.integers(0, len(labels), args.batch_size)
        loss, gradients = loss_and_gradients(weights, inputs[chosen], labels[chosen], np.float32)
        for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            update = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
            weight -= args.lr * (update + args.weight_decay * weight)
        if step == 1 or step % LOG_EVERY == 0:
            yield f"step {step}/{STEPS} | loss {loss:.4f}"
        if step % EVALUATE_EVERY == 0:
            yield f"step {step} | val_loss {loss_and_gradients(weights, *held_out, np.float32)[0]:.4f}"


def main():
    shutil.rmtree(SWEEP, ignore_errors=True)
    SWEEP.mkdir()
    for number, (rate, batch_size, decay) in enumerate(product(RATES, BATCH_SIZES, DECAYS), start=1):
        args = Namespace(lr=rate, batch_size=batch_size, weight_decay=decay, steps=STEPS, seed=number)
        (SWEEP / f"run{number:02}.log").write_text("".join(f"{line}\n" for line in train(args)))


if __name__ == "__main__":
    main()
