"""The settings and library versions that differ between two runs."""

from __future__ import annotations

import re

from loss_doctor.model.diff import ChangedSetting
from loss_doctor.model.hyperparameters import Value
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Run
from loss_doctor.sweep.differences import Difference, Gap, differences

_SIXTEEN_BITS = re.compile(r"(?i)(?:bf|fp|float)16|\btf32|\bamp\b|autocast|\bhalf\b|^(?:bf)?16\b")
_OF_THE_METHOD = re.compile(
    r"(?i)(?:^|[._])(?:weight_decay|wd|betas?\d?|eps(?:ilon)?|momentum|dropout|clip|max_grad_norm|label_smoothing)(?:$|[._])"
)


def changed_settings(old: Run, new: Run) -> list[Difference]:
    """Those that can change a training come first."""
    return sorted(differences([old.hyperparameters, new.hyperparameters]), key=lambda one: one.is_label)


def as_reported(setting: Difference) -> ChangedSetting:
    old, new = (None if isinstance(value, Gap) else value for value in setting.values)
    return ChangedSetting(setting.name, old, new, setting.is_label)


def changes_the_method(setting: Difference) -> bool:
    """As opposed to how it is computed, which batch splits, kernels and precision change."""
    is_stated_twice = not any(isinstance(value, Gap) for value in setting.values)
    return is_stated_twice and not setting.is_label and bool(_OF_THE_METHOD.search(setting.name))


def uses_16_bits(old: Run, new: Run, settings: list[Difference]) -> bool:
    """Either run, as its log says, or as a setting that changed does."""

    def names_it(name: str, value: Value | Gap) -> bool:
        return bool(_SIXTEEN_BITS.search(name if value is True else str(value)))

    is_stated = any(Fact.BF16 in run.facts or Fact.FP16 in run.facts for run in (old, new))
    return is_stated or any(names_it(one.name, value) for one in settings for value in one.values)
