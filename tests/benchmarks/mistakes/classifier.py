"""A digit classifier trained with Lightning."""

import copy

import lightning
import torch
from digits import loaders, split
from lightning.pytorch.callbacks import LearningRateMonitor, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler


def network(run):
    layers, features = [], 64
    if run.convolutional:
        layers, features = [nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten()], 8 * 6 * 6
    for _ in range(run.depth):
        layers += [nn.Linear(features, run.width), nn.ReLU(), nn.Dropout(0.2)]
        features = run.width
    return nn.Sequential(*layers, nn.Linear(features, 10))


def accuracy(outputs, labels):
    return (outputs.argmax(1) == labels).float().mean()


def schedule(run, optimizer):
    if run.mistake == "zero-rate":  # a decay meant for epochs is stepped with every batch
        return lr_scheduler.PolynomialLR(optimizer, run.epochs)
    match run.schedule:
        case "cosine":
            return lr_scheduler.CosineAnnealingLR(optimizer, run.steps)
        case "step":
            return lr_scheduler.StepLR(optimizer, run.steps // 3, 0.2)
        case "onecycle":
            return lr_scheduler.OneCycleLR(optimizer, run.rate, total_steps=run.steps)
    return lr_scheduler.ConstantLR(optimizer, 1.0)


class Classifier(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run = run
        self.net = network(run)
        self.save_hyperparameters(
            {"lr": run.rate, "optimizer": run.optimizer, "hidden": run.width, "batch_size": run.batch}
        )

    def forward(self, images):
        logits = self.net(images)
        return logits.softmax(1) if self.run.mistake == "softmax-twice" else logits

    def training_step(self, batch):
        images, labels = batch
        outputs = self(images)
        loss = cross_entropy(outputs, labels)
        self.log("train_loss", loss, prog_bar=True, on_epoch="epoch_mean" in self.run.extras)
        if "train_acc" in self.run.extras:
            self.log("train_acc", accuracy(outputs, labels))
        # A loss rebuilt from its value is cut off from the graph.
        return loss.detach().requires_grad_() if self.run.mistake == "zero-gradient" else loss

    def validation_step(self, batch):
        images, labels = batch
        outputs = self(images)
        self.log_dict({"val_loss": cross_entropy(outputs, labels), "val_acc": accuracy(outputs, labels)}, prog_bar=True)

    def on_before_optimizer_step(self, optimizer):
        if "grad_norm" in self.run.extras:
            gradients = [weight.grad for weight in self.parameters() if weight.grad is not None]
            self.log("grad_norm", nn.utils.get_total_norm(gradients))

    def optimizer_zero_grad(self, epoch, batch_idx, optimizer):
        if self.run.mistake != "gradients-not-zeroed":
            self.zero_grad()

    def configure_optimizers(self):
        run = self.run
        weights = (copy.deepcopy(self.net) if run.mistake == "weights-not-updated" else self.net).parameters()
        if run.optimizer == "sgd":
            optimizer = torch.optim.SGD(weights, run.rate, momentum=0.9, weight_decay=5e-4)
        else:
            optimizer = torch.optim.AdamW(weights, run.rate)
        return [optimizer], [{"scheduler": schedule(run, optimizer), "interval": "step"}]

    def on_load_checkpoint(self, checkpoint):
        if self.run.mistake == "resumed-without-weights":
            checkpoint["state_dict"] = self.state_dict()
        if self.run.mistake == "resumed-without-state":
            checkpoint["optimizer_states"] = checkpoint["lr_schedulers"] = []


def fit(run, epochs, checkpoint=None):
    lightning.seed_everything(run.seed)
    model = Classifier(run)
    logger = TensorBoardLogger if run.keep == "tensorboard" else CSVLogger
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        logger=logger(".", version=0),
        log_every_n_steps=run.log_every,
        check_val_every_n_epoch=run.eval_every,
        enable_checkpointing=False,
        callbacks=[TQDMProgressBar(run.log_every), *([LearningRateMonitor("step")] if "lr" in run.extras else [])],
    )
    trainer.fit(model, *loaders(run), ckpt_path=checkpoint)
    trainer.save_checkpoint("last.ckpt")
    return model


def train(run):
    if run.resume_at:
        fit(run, int(run.resume_at * run.epochs))
    model = fit(run, run.epochs, "last.ckpt" if run.resume_at else None)
    # Judged on rightly prepared data, since a mistake can spoil the run's own validation.
    *_, images, labels = split(run)
    outputs = model.eval()(images)
    return {"after": {"loss": cross_entropy(outputs, labels).item(), "accuracy": accuracy(outputs, labels).item()}}
