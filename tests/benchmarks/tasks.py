"""Tiny real trainings of several kinds, each with healthy seeds and with changes that make it mildly or clearly worse."""

from functools import partial

import numpy as np

HELD_OUT = 1000


def softmax(logits):
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def cross_entropy(outputs, labels):
    """The loss, and its gradient."""
    chances = softmax(outputs)
    loss = -np.log(chances[np.arange(len(labels)), labels].clip(1e-30)).mean()
    return loss, (chances - np.eye(outputs.shape[1])[labels]) / len(labels)


def squared_error(outputs, targets):
    return ((outputs - targets) ** 2).mean(), 2 * (outputs - targets) / targets.size


class Network:
    """One hidden layer, trained by Adam."""

    def __init__(self, random, inputs, hidden, outputs):
        shapes = ((inputs, hidden), (1, hidden), (hidden, outputs), (1, outputs))
        self.weights = [random.uniform(-1, 1, shape) / np.sqrt(max(shape[0], inputs)) for shape in shapes]
        self.moments, self.steps = [np.zeros((2, *shape)) for shape in shapes], 0

    def __call__(self, inputs):
        self.inputs, self.hidden = inputs, np.tanh(inputs @ self.weights[0] + self.weights[1])
        return self.hidden @ self.weights[2] + self.weights[3]

    def update(self, back, rate, decay=0):
        inner = back @ self.weights[2].T * (1 - self.hidden**2)
        gradients = (self.inputs.T @ inner, inner.sum(axis=0), self.hidden.T @ back, back.sum(axis=0))
        self.steps += 1
        for weight, (mean, square), gradient in zip(self.weights, self.moments, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            size = np.sqrt(square / (1 - 0.99**self.steps)) + 1e-8
            weight -= rate * (mean / (1 - 0.9**self.steps) / size + decay * weight)


def clusters(random, count, distance):
    labels = random.integers(8, size=count)
    return random.normal(0, distance, (8, 16))[labels] + random.normal(size=(count, 16)), labels, 8


def waves(random, count, noise):
    inputs = random.uniform(-1, 1, (count, 3))
    return inputs, np.sin(inputs @ random.normal(0, 1.2, (3, 2))) + random.normal(0, noise, (count, 2)), 2


def text(random, count):
    """The next of 20 letters, from the two before it."""
    pairs, tables = random.integers(20, size=(count, 2)), random.normal(0, 1.3, (2, 20, 20))
    logits = tables[0, pairs[:, 0]] + tables[1, pairs[:, 1]]
    return np.eye(20)[pairs].reshape(count, -1), (logits + random.gumbel(size=logits.shape)).argmax(axis=1), 20


def pictures(random, count):
    inputs = np.tanh(random.normal(size=(count, 10)) * 0.75 ** np.arange(10) @ random.normal(0, 0.6, (10, 24)))
    return inputs, inputs, 24


def parity(random, count):
    """It sits on a plateau, and each seed leaves it in its own time."""
    bits = random.choice([-1.0, 1.0], (count, 10))
    return bits, (bits[:, :3].prod(axis=1) * np.where(random.random(count) < 0.03, -1, 1) > 0).astype(int), 2


def supervised(data, seed, *, rate=0.01, hidden=32, examples=4000, decay=0, steps=600, every=4, evaluations=12, anneal=True):  # fmt: skip
    inputs, targets, outputs = data(np.random.default_rng(0), 4000 + HELD_OUT)
    criterion = cross_entropy if targets.ndim == 1 else squared_error
    random = np.random.default_rng(seed)
    network = Network(random, inputs.shape[1], hidden, outputs)
    for step in range(1, steps + 1):
        batch = HELD_OUT + random.integers(examples, size=32)
        loss, back = criterion(network(inputs[batch]), targets[batch])
        network.update(back, rate * ((1 + np.cos(np.pi * step / steps)) / 2 if anneal else 1), decay)
        if step % every == 0:
            yield f"step {step} loss {loss:.5g}"
        if evaluations and step % (steps // evaluations) == 0:
            yield f"step {step} val_loss {criterion(network(inputs[:HELD_OUT]), targets[:HELD_OUT])[0]:.5g}"


def bandit(seed, *, rate=0.01, hidden=16, decay=0, episodes=16, prize=(0, 1), window=1):
    """A policy gradient, rewarded for naming the cluster. Its log may give a moving mean, as many trainers do."""
    inputs, labels, actions = clusters(np.random.default_rng(0), 4000, 0.7)
    random, rewards = np.random.default_rng(seed), []
    network = Network(random, inputs.shape[1], hidden, actions)
    for step in range(1, 401):
        batch = random.integers(len(labels), size=episodes)
        logits = network(inputs[batch])
        chosen = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
        won = chosen == labels[batch]
        advantage = won - won.mean()
        network.update(cross_entropy(logits, chosen)[1] * advantage[:, None], rate, decay)
        rewards.append(np.where(won, prize[1], prize[0]).mean())
        loss = -(np.log(softmax(logits)[np.arange(episodes), chosen]) * advantage).mean()
        if step % 2 == 0:
            yield f"step {step} policy_loss {loss:.5g} reward {np.mean(rewards[-window:]):.5g}"


CLASSIFIER = partial(supervised, partial(clusters, distance=0.7))
OF_A_CLASSIFIER = [{"examples": 1500}, {"decay": 0.5}], [{"examples": 200}, {"rate": 4e-4}, {"hidden": 2}]
OF_A_POLICY = [{"decay": 0.3}, {"rate": 0.002}], [{"decay": 2}, {"rate": 5e-4}, {"hidden": 1}]
# The training, its mild changes and its clear ones.
TASKS = {
    "classifier": (CLASSIFIER, *OF_A_CLASSIFIER),
    "three evaluations": (partial(CLASSIFIER, evaluations=3, every=20), *OF_A_CLASSIFIER),
    "six short epochs": (partial(CLASSIFIER, steps=120, evaluations=6, rate=0.02), [{"examples": 800}, {"rate": 0.008}], OF_A_CLASSIFIER[1]),
    "constant rate": (partial(CLASSIFIER, anneal=False, rate=0.004), *OF_A_CLASSIFIER),
    "language model": (partial(supervised, text), [{"examples": 1200}, {"hidden": 6}], [{"examples": 300}, {"rate": 5e-4}, {"hidden": 2}]),
    "autoencoder": (partial(supervised, pictures, hidden=8, evaluations=0), [{"hidden": 6}, {"decay": 0.3}], [{"hidden": 3}, {"rate": 1e-3}, {"decay": 2}]),
    "noisy regression": (partial(supervised, partial(waves, noise=0.2), rate=0.03), [{"rate": 2e-3}, {"examples": 150}], [{"hidden": 1}, {"rate": 3e-4}, {"examples": 30}]),
    "regression near zero": (partial(supervised, partial(waves, noise=0), rate=0.03), [{"rate": 0.015}, {"examples": 100}], [{"hidden": 3}, {"rate": 3e-3}, {"decay": 0.3}]),
    "classifier near zero": (partial(supervised, partial(clusters, distance=2)), [{"rate": 0.006}, {"hidden": 16}], [{"decay": 1}, {"rate": 1e-3}, {"hidden": 3}]),
    "late learner": (partial(supervised, parity, hidden=16, rate=0.02), [{"examples": 500}, {"decay": 0.2}], [{"rate": 2e-3}, {"examples": 100}, {"hidden": 1}]),
    "noisy reward": (bandit, *OF_A_POLICY),
    "negative mean reward": (partial(bandit, prize=(-200, -20), window=30), *OF_A_POLICY),
}  # fmt: skip


def write_tasks(folder, seeds, first_seed=0):
    """A folder for each task, holding `seed*`, `mild*` and `worse*` logs."""
    for name, (train, mild, clear) in TASKS.items():
        kinds = {"seed": [{}] * seeds, "mild": mild * 2, "worse": clear * 2}
        runs = [(kind, changes) for kind, all_changes in kinds.items() for changes in all_changes]
        (folder / name).mkdir(parents=True)
        for seed, (kind, changes) in enumerate(runs, first_seed):
            (folder / name / f"{kind}{seed}.log").write_text("\n".join(train(seed, **changes)) + "\n")
