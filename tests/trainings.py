"""A real tiny classifier, trained with one mistake or none."""

import numpy as np

MISTAKES = (
    "gradients-not-zeroed",
    "weights-not-updated",
    "zero-gradient",
    "labels-masked",
    "labels-wrong",
    "label-leak",
    "softmax-twice",
    "data-not-shuffled",
    "rate-too-high",
    "rate-too-low",
    "zero-rate",
    "resumed-without-state",
    "resumed-without-weights",
    "hard-batch",
)
CLASSES, FEATURES, HIDDEN, BATCH, EPOCH, STEPS, RESUME = 6, 12, 32, 32, 48, 600, 372


def softmax(logits):
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def data(random, mistake):
    labels = random.integers(CLASSES, size=BATCH * EPOCH + 500)
    inputs = random.normal(0, 0.9, (CLASSES, FEATURES))[labels] + random.normal(size=(len(labels), FEATURES))
    if mistake == "label-leak":
        inputs[:, :CLASSES] += 25 * np.eye(CLASSES)[labels]
    if mistake == "labels-wrong":
        labels = random.permutation(labels)
    return inputs[500:], labels[500:], inputs[:500], labels[:500]


def forward(weights, inputs, labels, twice):
    """The loss, the accuracy and the gradients."""
    hidden = np.maximum(inputs @ weights[0], 0)
    first = softmax(hidden @ weights[1])
    final = softmax(first) if twice else first
    back = (final - np.eye(CLASSES)[labels]) / len(labels)
    if twice:
        back = first * (back - (back * first).sum(axis=1, keepdims=True))
    loss = -np.log(final[np.arange(len(labels)), labels].clip(1e-30)).mean()
    return (
        loss,
        (final.argmax(axis=1) == labels).mean(),
        [inputs.T @ (back @ weights[1].T * (hidden > 0)), hidden.T @ back],
    )


def rate_at(step, mistake):
    peak = {"rate-too-high": 20, "rate-too-low": 1e-3, "softmax-twice": 1.0}.get(mistake, 0.2)
    if mistake == "resumed-without-state" and step > RESUME:
        step -= RESUME
    return peak * (1 + np.cos(np.pi * min(1, step / (STEPS / (8 if mistake == "zero-rate" else 1))))) / 2


def train(mistake=None, seed=0):
    """Its console log."""
    random, twice = np.random.default_rng(seed), mistake == "softmax-twice"
    inputs, labels, *held_out = data(random, mistake)

    def fresh():
        return [random.normal(0, 0.2, (FEATURES, HIDDEN)), random.normal(0, 0.01, (HIDDEN, CLASSES))]

    weights, kept, order, log = fresh(), [0, 0], labels.argsort(kind="stable"), []
    for step in range(STEPS + 1):
        if step % EPOCH == 0 and mistake != "data-not-shuffled":
            order = random.permutation(len(labels))
        if step == RESUME + 4 and mistake in ("resumed", "resumed-without-state", "resumed-without-weights"):
            log.append("Resuming from checkpoint")
            weights = fresh() if mistake == "resumed-without-weights" else weights
        batch = order[step % EPOCH * BATCH :][:BATCH]
        targets = np.roll(labels[batch], 1) if mistake == "hard-batch" and step == RESUME else labels[batch]
        loss, accuracy, gradients = forward(weights, inputs[batch], targets, twice)
        if mistake in ("zero-gradient", "labels-masked"):
            loss, gradients = np.nan if mistake == "labels-masked" else loss, [0 * one for one in gradients]
        if mistake == "gradients-not-zeroed":
            kept = gradients = [old + new for old, new in zip(kept, gradients, strict=True)]
        rate = rate_at(step - 3, mistake)
        if mistake != "weights-not-updated":
            weights = [one - rate * gradient for one, gradient in zip(weights, gradients, strict=True)]
        if step % 4 == 0:
            norm = np.sqrt(sum((one**2).sum() for one in gradients))
            log.append(f"step {step} loss {loss:.4g} acc {accuracy:.3f} lr {rate:.3e} grad_norm {norm:.4g}")
        if step % EPOCH == 0 and step:
            log.append("step {} val_loss {:.5g} val_acc {:.3f}".format(step, *forward(weights, *held_out, twice)[:2]))
    return "\n".join(log) + "\n"
