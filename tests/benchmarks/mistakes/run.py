"""The settings of one training."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    task: str  # sft, dpo or classifier
    world: int  # seeds the data and the base model, which the runs of a variant share
    width: int
    depth: int
    optimizer: str
    rate: float
    schedule: str
    examples: int
    batch: int
    epochs: int
    log_every: int
    eval_every: int  # steps in TRL, epochs in Lightning
    warmup: float = 0.0
    clip: float = 1.0  # TRL only; 0 switches clipping off
    unlike_sources: bool = False
    lora_rank: int = 0
    convolutional: bool = False
    group_by_length: bool = False
    resume_at: float = 0.0  # share of the run after which it is stopped and resumed
    extras: tuple[str, ...] = ("lr",)  # what the classifier logs besides its losses and val_acc

    mistake: str = ""
    how: str = ""  # which way the mistake is made, where there are several
    size: float = 1.0  # the share of the data or schedule that the mistake touches, or its scale

    keep: str = "console"  # console, state, tensorboard or csv
    tolerated: tuple[str, ...] = ()
    lookalikes: tuple[str, ...] = ()  # causes that this log cannot tell from the true one
    note: str = ""
    seed: int = 0

    @property
    def steps(self) -> int:
        return self.examples // self.batch * self.epochs
