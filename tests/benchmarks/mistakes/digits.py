"""The data of a classifier run, with the mistakes that are made in preparing it."""

import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

HELD_OUT = 360


def split(run):
    """Training and validation images, with noise so that the task is not solved in one epoch."""
    generator = torch.Generator().manual_seed(run.world)
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(labels), generator=generator)
    noise = 1.5 + 1.5 * torch.rand(1, generator=generator)
    pixels = pixels.float() + noise * torch.randn(pixels.shape, generator=generator)
    images = (pixels - pixels.mean()) / pixels.std()
    train, held_out = order[: run.examples], order[-HELD_OUT:]
    return images[train], labels[train], images[held_out], labels[held_out]


def loaders(run):
    images, labels, val_images, val_labels = split(run)
    match run.mistake, run.how:
        case "labels-wrong", _:
            count = int(run.size * len(labels))
            labels[:count] = labels[torch.randperm(count)]
        case "label-leak", _:
            images[:, :10] = run.size * torch.eye(10)[labels]
            val_images[:, :10] = run.size * torch.eye(10)[val_labels]
        case "data-not-shuffled", _:
            labels, order = labels.sort()
            images = images[order]
        case "hard-batch", _:  # one batch keeps its raw scale and has labels that do not belong to it
            start = run.examples // run.batch // 2 * run.batch
            images[start : start + run.batch] *= run.size
            labels[start : start + run.batch] = torch.randint(10, (run.batch,))
        case "eval-data-mismatch", "classes":
            val_labels = torch.randperm(10)[val_labels]
        case "eval-data-mismatch", _:
            val_images = (val_images + 0.8) * run.size  # about the raw pixels, times a constant
    shuffle = run.mistake not in ("data-not-shuffled", "hard-batch")
    return (
        DataLoader(TensorDataset(images, labels), run.batch, shuffle=shuffle, drop_last=True),
        DataLoader(TensorDataset(val_images, val_labels), 120),
    )
