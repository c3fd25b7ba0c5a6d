"""The settings and library versions that differ between two runs."""

from __future__ import annotations

import re

from loss_doctor.model.diff import ChangedSetting
from loss_doctor.model.hyperparameters import Value
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Run
from loss_doctor.sweep.differences import Missing, VariedSetting, differences

_SIXTEEN_BITS = re.compile(r"(?i)(?:bf|fp|float)16|\btf32|\bamp\b|autocast|\bhalf\b|^(?:bf)?16\b")
_METHOD_SETTING = re.compile(
    r"(?i)(?:^|[._])(?:weight_decay|wd|betas?\d?|eps(?:ilon)?|momentum|dropout|clip|max_grad_norm|label_smoothing)(?:$|[._])"
)


def changed_settings(old: Run, new: Run) -> list[VariedSetting]:
    """Returns the settings that differ. Those that can change a training come before mere labels."""
    return sorted(differences([old.hyperparameters, new.hyperparameters]), key=lambda setting: setting.is_label)


def as_reported(setting: VariedSetting) -> ChangedSetting:
    old, new = (None if isinstance(value, Missing) else value for value in setting.values)
    return ChangedSetting(setting.name, old, new, setting.is_label)


def changes_the_method(setting: VariedSetting) -> bool:
    """Whether a setting changes what is computed. Batch splits, kernels and precision change only how."""
    is_in_both_runs = not any(isinstance(value, Missing) for value in setting.values)
    return is_in_both_runs and not setting.is_label and bool(_METHOD_SETTING.search(setting.name))


def uses_16_bits(old: Run, new: Run, settings: list[VariedSetting]) -> bool:
    """Whether either run computes in 16 bits, going by its log or by a setting that changed."""

    def names_16_bits(name: str, value: Value | Missing) -> bool:
        return bool(_SIXTEEN_BITS.search(name if value is True else str(value)))

    is_stated = any(Fact.BF16 in run.facts or Fact.FP16 in run.facts for run in (old, new))
    return is_stated or any(names_16_bits(setting.name, value) for setting in settings for value in setting.values)
