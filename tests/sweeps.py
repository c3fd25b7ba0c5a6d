"""Made-up sweeps: settings of many shapes, and failures with or without a cause among them."""

import json

import numpy as np

from loss_doctor.pipeline import scan_paths
from loss_doctor.settings import Settings
from loss_doctor.sweep import compare
from loss_doctor.sweep.differences import causes_among, differences
from loss_doctor.sweep.patterns import find_patterns

KNOBS = {
    "lr": lambda rng: 10 ** rng.uniform(-5, -1),
    "dropout": lambda rng: rng.uniform(0, 0.5),
    "weight_decay": [0, 0.001, 0.01, 0.1],
    "warmup": [0, 100, 500],
    "batch_size": [16, 32, 64, 128, 256],
    "layers": [2, 4, 8],
    "optimizer": ["adam", "sgd", "lion"],
    "activation": ["relu", "gelu", "tanh", "silu"],
    "precision": ["fp16", "bf16"],
    "clip": [None, 0.5, 1.0],
    "amp": [True, False],
}
CAUSES = ("threshold", "choice", "range", "pair")


def random_settings(rng, runs=30):
    """From 3 to 8 settings that vary, beside a seed and a path."""
    names = rng.choice(list(KNOBS), rng.integers(3, 9), replace=False).tolist()

    def draw(knob):
        return knob(rng) if callable(knob) else knob[rng.integers(len(knob))]

    return [{name: draw(KNOBS[name]) for name in names} | {"seed": n, "out": f"runs/{n}"} for n in range(runs)]


def _condition(rng, settings, kind):
    """A setting, and the runs that it singles out. None if the sweep has no setting of that kind."""
    columns = {name: [one[name] for one in settings] for name in settings[0] if name in KNOBS}
    numeric = [name for name, values in columns.items() if all(type(value) in (int, float) for value in values)]
    if not (names := [name for name in columns if (name in numeric) != (kind == "choice")]):
        return None
    name = names[rng.integers(len(names))]
    values = np.array(columns[name], object)
    one, other = values[rng.integers(len(values), size=2)]
    if kind == "range":
        return name, (values < min(one, other)) | (values > max(one, other))
    return name, values == one if kind == "choice" else values >= one if rng.random() < 0.5 else values <= one


def planted(rng, kind, unrelated=0.05, least=6, runs=30):
    """Settings, which runs are bad, and the settings to blame. The cause takes from `least` runs to half of all."""
    while True:
        settings = random_settings(rng, runs)
        kinds = rng.choice(["threshold", "choice"], 2) if kind == "pair" else [kind]
        if None in (parts := [_condition(rng, settings, one) for one in kinds]):
            continue
        names, masks = zip(*parts, strict=True)
        hit = np.logical_and.reduce(masks)
        # Each half of a pair must matter.
        is_whole = kind != "pair" or (len(set(names)) == 2 and all(mask.sum() >= hit.sum() + 3 for mask in masks))
        if least <= hit.sum() <= runs // 2 and is_whole:
            return settings, hit | (rng.random(runs) < unrelated), set(names)


def by_chance(rng, runs=30):
    return random_settings(rng, runs), rng.random(runs) < rng.uniform(0.1, 0.5)


def patterns_in(settings, bad):
    return find_patterns(causes_among(differences(settings)), range(len(settings)), np.array(bad))


def curve(floor=1.0, length=200, pace=25, noise=0.01, seed=0):
    trend = floor + (5 - floor) * np.exp(-np.arange(length) / pace)
    return trend * np.exp(np.random.default_rng(seed).normal(0, noise, length))


def log_of(losses, every=20, name="val_loss"):
    """Console text. An evaluation is 5% above the training loss of its step."""
    return "".join(
        f"step {step} | loss {loss:.4f}\n"
        + f"step {step} | {name} {1.05 * loss:.4f}\n" * bool(every and not step % every)
        for step, loss in enumerate(losses, 1)
    )


def compared(*paths, by=None):
    return compare(scan_paths(list(map(str, paths)), Settings(fail_on="never"), hyperparameters=True), by)


def write_run(folder, text, settings=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "train.log").write_text(text)
    if settings is not None:
        (folder / "config.json").write_text(json.dumps(settings))
