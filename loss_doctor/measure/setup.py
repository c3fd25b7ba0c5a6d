"""How a run was set up, as far as its log and the settings beside it say."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from loss_doctor.model.log import Fact
from loss_doctor.model.run import Run, TrainingKind
from loss_doctor.model.series import Role, Series, Trait

# llama.cpp, nanochat and others log a factor on the learning rate in its place.
_MULTIPLIER_NAME = re.compile(r"(?i)^(?:sched|lrm)$|mult|scale|ratio|coef")
# Optimizers whose step is about the learning rate itself, whatever the gradient's size.
_ADAPTIVE = ("adam", "rmsprop", "lion")
# Several times what published recipes use. Plain SGD takes larger learning rates than Adam, and text smaller ones.
_HIGH_FOR_TEXT, _HIGH_FOR_ADAM, _HIGH_FOR_SGD = 0.01, 0.03, 0.3
# At or under the lowest that recipes use. LoRA is trained at ten times the learning rate of a full fine-tune.
_LOW_FOR_ADAM, _LOW_FOR_LORA, _LOW_FOR_SGD = 2e-5, 3e-5, 1e-3


def is_lr_multiplier(lr: Series) -> bool:
    return bool(_MULTIPLIER_NAME.search(lr.name))


class Setup:
    """The kind of model, precision, optimizer and learning rate. `beside` is what nearby settings files say."""

    def __init__(self, run: Run, beside: Mapping[Fact, str]) -> None:
        self._run = run
        self.facts = {**beside, **run.facts}

    @cached_property
    def is_language_model(self) -> bool:
        run = self._run
        is_stated = Fact.LANGUAGE_MODEL in self.facts or Fact.VOCABULARY in self.facts or run.format == "llama.cpp"
        by_tokens = any(Trait.PER_TOKEN in series.traits for series in run.others)
        return (is_stated or by_tokens or run.kind is TrainingKind.PREFERENCE) and Fact.DIFFUSION not in self.facts

    @property
    def has_an_encoder(self) -> bool:
        """Such a model is given its input, and may have to say little more than a label."""
        return Fact.T5 in self.facts and Fact.LANGUAGE_MODEL not in self.facts

    @cached_property
    def is_fp16(self) -> bool:
        scale = self._run.first(Role.LOSS_SCALE)
        is_scaled = scale is not None and bool(np.fmax.reduce(scale.value) > 1)
        return (Fact.FP16 in self.facts or is_scaled) and Fact.BF16 not in self.facts

    @cached_property
    def optimizer(self) -> str | None:
        """The optimizer's name in lower case, if known. Lightning puts it in the name of the learning rate."""
        lr = self._run.first(Role.LEARNING_RATE)
        named = next((name for name in (*_ADAPTIVE, "sgd") if lr and name in lr.name.lower()), None)
        return named or self.facts.get(Fact.OPTIMIZER, "").lower() or None

    @cached_property
    def logs_lr(self) -> bool:
        """Whether the log holds the learning rate itself, and not a multiplier or only zeros."""
        lr = self._run.first(Role.LEARNING_RATE)
        return lr is not None and not is_lr_multiplier(lr) and bool(np.fmax.reduce(lr.value) > 0)

    @cached_property
    def peak_lr(self) -> float | None:
        """The highest learning rate that was logged, or else the one that the settings state."""
        if self.logs_lr and (lr := self._run.first(Role.LEARNING_RATE)):
            return float(np.fmax.reduce(lr.value))
        return float(self.facts.get(Fact.LEARNING_RATE) or 0) or None

    @property
    def _is_adaptive(self) -> bool:
        by_default = self.is_language_model or Fact.TRANSFORMERS in self.facts
        return self.optimizer in _ADAPTIVE if self.optimizer else by_default

    @property
    def _takes_a_usual_lr(self) -> bool:
        """False for optimizers such as Prodigy and Adadelta, which take a learning rate of 1 and set their own step."""
        return self.optimizer in (None, "sgd", *_ADAPTIVE)

    def is_high(self, lr: float | None) -> bool:
        """Whether this learning rate is far above what such an optimizer and model usually take."""
        for_adam = _HIGH_FOR_TEXT if self.is_language_model else _HIGH_FOR_ADAM
        return bool(lr and self._takes_a_usual_lr and lr >= (for_adam if self._is_adaptive else _HIGH_FOR_SGD))

    @property
    def lr_is_high(self) -> bool:
        return self.is_high(self.peak_lr)

    @property
    def lr_is_low(self) -> bool:
        for_adam = _LOW_FOR_LORA if Fact.LORA in self.facts else _LOW_FOR_ADAM
        low = _LOW_FOR_SGD if self.optimizer == "sgd" else for_adam
        return self.peak_lr is not None and self.peak_lr <= low
