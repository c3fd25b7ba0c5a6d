"""Seeded curves that come with their own ground truth."""

import numpy as np

NOISES = ("gaussian", "heavy", "diffusion", "batch-1", "smoothed")
SHAPES = ("power", "exponential", "staircase", "sawtooth", "late", "fine-tune", "to-zero", "negative")


def trend(shape, length, rng):
    t = np.arange(length) / length
    floor, fall = rng.uniform(0.3, 3), rng.uniform(1.5, 8)
    if shape == "power":
        return floor + fall * (1 + t * rng.uniform(50, 2000)) ** -rng.uniform(0.3, 0.7)
    if shape == "exponential":
        return floor + fall * np.exp(-t * rng.uniform(3, 40))
    if shape == "staircase":
        return floor * 0.5 ** np.floor(t * rng.integers(2, 5)) * (1 + np.exp(-t * 50))
    if shape == "sawtooth":  # warm restarts, each ending lower
        return (floor + fall * np.exp(-t * 12)) * (1 + 0.2 * (1 - t * rng.integers(2, 6) % 1))
    if shape == "late":  # a long plateau comes first
        return floor + fall / (1 + np.exp((t - rng.uniform(0.2, 0.6)) * 20))
    if shape == "fine-tune":
        return floor * (1 + rng.uniform(0.3, 0.8) * np.exp(-t * rng.uniform(3, 15)))
    if shape == "to-zero":
        return fall * np.exp(-t * rng.uniform(4, 9))
    return fall * np.exp(-t * 6) - floor


def noisy(kind, level, rng):
    length = len(level)
    if kind == "gaussian":
        wobble = rng.normal(0, rng.uniform(0.003, 0.08), length)
    elif kind == "heavy":
        wobble = rng.standard_t(3, length).clip(-12, 12) * rng.uniform(0.01, 0.06)
    elif kind == "diffusion":
        wobble = rng.normal(0, rng.uniform(0.3, 0.9), length)
    elif kind == "batch-1":
        wobble = np.log(rng.gamma(1.0, 1.0, length))
    else:  # a moving average of the true noise
        wobble = np.convolve(rng.normal(0, 0.1, length + 39), 0.1 * 0.9 ** np.arange(40), "valid")
    return level * np.exp(wobble) if level.min() > 0 else level + wobble * 0.1 * np.ptp(level)


def healthy(seed):
    rng = np.random.default_rng(seed)
    length = int(10 ** rng.uniform(0.8, 3.7))
    return noisy(NOISES[seed % len(NOISES)], trend(SHAPES[seed // len(NOISES) % len(SHAPES)], length, rng), rng)


def with_fault(fault, kind, length, seed):
    """The curve and its onset."""
    rng = np.random.default_rng(seed)
    level = 1 + 4 * np.exp(-10 * np.arange(length) / length)
    onset = int(length * rng.uniform(0.45, 0.8))
    wild = kind in ("diffusion", "batch-1")
    if fault == "divergence":
        level[onset:] *= 1e4 if wild else 6
    elif fault == "level-shift":
        level[onset:] *= 1.6
    elif fault == "spike":
        level[onset : onset + 4] *= np.array([1, 0.8, 0.6, 0.4]) * (1e7 if wild else 6)
    # A shift is small by definition, so in wild noise it can show only in means, as trainers log them.
    batches = 500 if wild and fault == "level-shift" else 1
    values = np.mean([noisy(kind, level, rng) for _ in range(batches)], axis=0)
    if fault in ("nan", "zero-loss", "frozen"):
        values[onset:] = {"nan": np.nan, "zero-loss": 0, "frozen": values[onset]}[fault]
    return values, onset


def seed_pair(seed, worse_by=0.0):
    """Two seeds of one smooth run, logged at different intervals. The second may be worse from halfway."""
    rng = np.random.default_rng(seed)
    total, noise, runs = int(rng.choice([2000, 5000, 20_000])), rng.uniform(0.005, 0.03), []
    for worse in (0, worse_by):
        steps = np.arange(0, total, rng.choice([1, 5, 10, 20]))[1:]
        level = (2 + 8 * (steps * rng.uniform(0.9, 1.1)) ** -0.4) * (1 + rng.normal(0, 0.005))
        runs.append((steps, level * (1 + worse * (steps >= total // 2)) * np.exp(rng.normal(0, noise, len(steps)))))
    return *runs, total // 2


STORIES = {
    "learns": "healthy",
    "gains a little": "healthy",
    "never learns": "failed",
    "diverges": "failed",
    "is wrecked at once": "failed",
    "evaluation explodes": "failed",
    "accuracy collapses": "failed",
    "overfits": "warning",
}


def story(name, seed):
    """A whole run whose status nobody would dispute: its loss, and perhaps 20 evaluations, as {name: (steps, values)}."""
    rng = np.random.default_rng(seed)
    length = 40 * int(rng.integers(10, 40))
    t = np.arange(length) / length
    floor = rng.uniform(0.8, 1.8) * rng.choice([0.02, 1.5, 300])
    level = floor * (1 + rng.uniform(2, 5) * np.exp(-t * rng.uniform(4, 10)))
    since = (t - rng.uniform(0.4, 0.7)).clip(0)
    if name == "gains a little":
        level = floor * (1 + rng.uniform(0.06, 0.1) * np.exp(-t * rng.uniform(2, 5)))
    elif name == "never learns":
        level = np.full(length, floor)
    elif name == "diverges":
        level = level + (since > 0) * level[0] * rng.uniform(1.5, 20)
    elif name == "is wrecked at once":
        level = floor * np.where(t < 0.03, 1, rng.uniform(3, 5) + 5 * np.exp(-t * 30))
    held_out = level * 1.05
    if name == "evaluation explodes":
        held_out = held_out * np.exp(since * rng.uniform(20, 40))
    elif name == "overfits":
        level = level * np.exp(-2 * since)
        held_out = held_out * (1 + since / since.max() * rng.uniform(0.9, 1.2))
    steps, evaluated = np.arange(1, length + 1), np.arange(length // 20 - 1, length, length // 20)
    series = {"loss": (steps, level * np.exp(rng.normal(0, rng.uniform(0.005, 0.03), length)))}
    if name in ("evaluation explodes", "overfits") or seed % 2:
        series["val_loss"] = steps[evaluated], held_out[evaluated] * np.exp(rng.normal(0, 0.004, 20))
    if name == "accuracy collapses":
        accuracy = np.where(since > 0, 0.02, 0.9 - 0.7 * np.exp(-8 * t))
        series["val_accuracy"] = steps[evaluated], accuracy[evaluated] + rng.uniform(0, 0.01, 20)
    return series
