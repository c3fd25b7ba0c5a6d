"""Remake sample_logs/refactor/: one training, then the same with its batch split in four, rightly and wrongly."""

import numpy as np
from make_samples import BATCH, CLASSES, FEATURES, HIDDEN, SAMPLES, data, loss_and_gradients

STEPS, RATE, CLIP = 150, 0.2, 2.0


def train(accumulation, is_averaged=True):
    rng = np.random.default_rng(1)
    weights = [rng.normal(0, 0.1, shape).astype(np.float32) for shape in ((FEATURES, HIDDEN), (HIDDEN, CLASSES))]
    inputs, labels = data(20_000, 1)
    yield f"Namespace(lr={RATE}, batch_size={BATCH // accumulation}, grad_accum={accumulation}, clip={CLIP}, seed=1)"
    for step in range(1, STEPS + 1):
        parts = np.split(rng.integers(0, len(labels), BATCH), accumulation)
        losses, gradients = zip(
            *(loss_and_gradients(weights, inputs[p], labels[p], np.float32) for p in parts), strict=True
        )
        total = [sum(one.astype(np.float32) for one in layer) for layer in zip(*gradients, strict=True)]
        total = [layer / accumulation for layer in total] if is_averaged else total
        norm = float(np.sqrt(sum((layer**2).sum() for layer in total)))
        for weight, gradient in zip(weights, total, strict=True):
            weight -= RATE * min(1, CLIP / norm) * gradient
        yield f"step {step}/{STEPS} | loss {np.mean(losses):.7f} | grad_norm {norm:.7f}"


if __name__ == "__main__":
    (SAMPLES / "refactor").mkdir(exist_ok=True)
    for name, log in {"before": train(1), "averaged": train(4), "summed": train(4, is_averaged=False)}.items():
        (SAMPLES / "refactor" / f"{name}.log").write_text("\n".join(log) + "\n")
