"""Remake sample_logs/grpo_collapse.log by training a tiny policy with GRPO at a rate that climbs too high.

python scripts/make_grpo_sample.py

The policy is shown a few tokens and is rewarded for the share of them that it repeats in reverse order.
Lines are in the format of TRL's GRPOTrainer.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SAMPLE = Path(__file__).parent.parent / "sample_logs" / "grpo_collapse.log"
VOCABULARY, LENGTH, HIDDEN = 6, 4, 64
WIDTH, ONE_HOT = LENGTH * VOCABULARY, np.eye(VOCABULARY)
PROMPTS, GROUP, STEPS, PRETRAINING_STEPS = 32, 8, 200, 55
FIRST_RATE, PEAK_RATE, WARMUP = 3e-4, 0.2, 130
KL_WEIGHT, CLIP = 0.04, 0.2
UPDATES = 2  # on each batch of completions, so the second is off-policy


def forward(weights: list[Floats], inputs: Floats) -> tuple[Floats, Floats]:
    """The hidden layer, and the log-probability of each token at each place of the completion."""
    hidden = np.maximum(inputs @ weights[0], 0)
    logits = (hidden @ weights[1]).reshape(-1, LENGTH, VOCABULARY)
    logits -= logits.max(axis=2, keepdims=True)
    return hidden, logits - np.log(np.exp(logits).sum(axis=2, keepdims=True))


def backward(weights: list[Floats], inputs: Floats, hidden: Floats, error: Floats) -> list[Floats]:
    error = error.reshape(-1, WIDTH)
    return [inputs.T @ (error @ weights[1].T * (hidden > 0)), hidden.T @ error]


def pretrain(rng: np.random.Generator) -> list[Floats]:
    """A half-trained policy. Against a uniform reference, a collapsed policy's KL is no higher than a good one's."""
    weights = [rng.normal(0, 0.1, shape) for shape in ((WIDTH, HIDDEN), (HIDDEN, WIDTH))]
    for _ in range(PRETRAINING_STEPS):
        prompts = ONE_HOT[rng.integers(0, VOCABULARY, (64, LENGTH))]
        inputs = prompts.reshape(-1, WIDTH)
        hidden, log_chances = forward(weights, inputs)
        gradients = backward(weights, inputs, hidden, (np.exp(log_chances) - prompts[:, ::-1]) / len(prompts))
        weights = [weight - 0.2 * gradient for weight, gradient in zip(weights, gradients, strict=True)]
    return weights


def train(seed: int = 1) -> Iterator[dict[str, float]]:
    """Yields what there is to log for each batch of completions."""
    rng = np.random.default_rng(seed)
    weights = pretrain(rng)
    reference = [weight.copy() for weight in weights]
    means, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    updates = 0
    for step in range(1, STEPS + 1):
        rate = FIRST_RATE * (PEAK_RATE / FIRST_RATE) ** min(step / WARMUP, 1)
        prompts = rng.integers(0, VOCABULARY, (PROMPTS, LENGTH)).repeat(GROUP, axis=0)
        inputs = ONE_HOT[prompts].reshape(-1, WIDTH)
        sampler = forward(weights, inputs)[1]
        tokens = (sampler + rng.gumbel(size=sampler.shape)).argmax(axis=2)  # the Gumbel-max way to sample
        chosen = ONE_HOT[tokens]
        rewards = (tokens == prompts[:, ::-1]).mean(axis=1).reshape(PROMPTS, GROUP)
        spread = rewards.std(axis=1, ddof=1, keepdims=True)
        advantages = ((rewards - rewards.mean(axis=1, keepdims=True)) / (spread + 1e-4)).reshape(-1, 1)
        at_sampling, at_start = ((each * chosen).sum(axis=2) for each in (sampler, forward(reference, inputs)[1]))
        readings = []
        for _ in range(UPDATES):
            hidden, log_chances = forward(weights, inputs)
            chances, now = np.exp(log_chances), (log_chances * chosen).sum(axis=2)
            ratio, drift = np.exp(now - at_sampling), at_start - now
            plain, clipped = ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages
            kl = np.exp(drift) - drift - 1  # the estimator that GRPO uses
            loss = (KL_WEIGHT * kl - np.minimum(plain, clipped)).mean()
            slope = (KL_WEIGHT * (1 - np.exp(drift)) - plain * (plain <= clipped)) / now.size
            gradients = backward(weights, inputs, hidden, slope[..., None] * (chosen - chances))
            norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients))
            updates += 1
            for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
                gradient /= max(norm, 1)  # the trainer clips to a norm of 1, and logs the norm from before
                mean += 0.1 * (gradient - mean)
                square += 0.001 * (gradient**2 - square)
                weight -= rate * mean / (1 - 0.9**updates) / (np.sqrt(square / (1 - 0.999**updates)) + 1e-8)
            readings.append((loss, kl.mean(), -(chances * log_chances).sum(axis=2).mean()))
        mean_loss, mean_kl, entropy = np.mean(readings, axis=0)
        yield {
            "loss": round(mean_loss, 4),
            "grad_norm": norm,
            "learning_rate": rate,
            "reward": rewards.mean(),
            "reward_std": spread.mean(),
            "frac_reward_zero_std": (spread == 0).mean(),
            "kl": mean_kl,
            "entropy": entropy,
            "epoch": round(step / STEPS, 2),
        }


def main() -> None:
    lines = (str({name: float(value) for name, value in scalars.items()}) for scalars in train())
    SAMPLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
