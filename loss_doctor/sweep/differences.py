"""Finds the settings that differ between runs, and tells possible causes from seeds and mere labels."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeGuard

from loss_doctor.display.masking import MASK, masked
from loss_doctor.model.hyperparameters import Hyperparameters, Value, flat
from loss_doctor.sweep.setting_values import is_labelled_secret, is_secret_name, normalised


class Missing(Enum):
    """Why a run has no value for a setting."""

    ABSENT = auto()  # the run's settings do not have it
    UNKNOWN = auto()  # they were not found, or the part that would have it was not


ABSENT, UNKNOWN = Missing
_EMPTY = (ABSENT, UNKNOWN, None, "")
# A run that lacks more settings than this at once lacks their source, as when a file is saved only on success.
_MOST_ABSENT_TOGETHER = 3
_RUN = "run|exp|experiment|job|trial|sweep|wandb|mlflow|slurm|group|project|session|process|output|log|save|task_array"
_SEED = re.compile(r"(?:^|_)(?:seeds?|rng|random_state)(?:_|$)")
# Names, paths, times and results: they tell runs apart, and are no cause of anything.
_LABEL = re.compile(
    rf"""(?x) ^(?:name|id|{_RUN}|index|idx|tags?|notes?|comment|description|version|status|state|time|error|exit_code)$
    | (?:^|_)(?:{_RUN})_(?:name|id|index|idx|num|number|no|tags?|notes?|group|url|hash|status|time)$
    | (?<!name_or)(?:^|_)path$ | (?:^|_)(?:\w*dir|directory|folder|file|filename|out|url|uri|uuid|pid|port)$
    | (?:^|_)(?:timestamp|date|datetime|runtime|duration|elapsed|(?:start|end|creation|wall)_time|\w+ed_at)$
    | (?:^|_)(?:best|final|last|val|valid|eval|test|train)_(?:loss|acc|accuracy|reward|score|ppl)$ | hub_model_id$"""
)
_PATH_OR_DATE = re.compile(
    r"^(?:\.{0,2}/|~/|[A-Za-z]:[\\/]|\w*Path\()|://|(?<!\d)20\d\d[-_/]?[01]\d[-_/]?[0-3]\d[-_ T]\d\d"
)
_EARLIEST_TIMESTAMP, _LATEST_TIMESTAMP = 1.2e9, 4e9  # seconds since 1970
_ROUND_NUMBER = 1e5  # a count of tokens as large as a timestamp is a multiple of this


class VariedSetting(NamedTuple):
    name: str
    values: Sequence[Value | Missing]  # one for each run

    @property
    def is_seed(self) -> bool:
        return bool(_SEED.search(_snake_case(self.name)))

    @property
    def is_label(self) -> bool:
        """Whether it only tells runs apart, going by its name or by its values."""
        if _LABEL.search(_snake_case(self.name)):
            return True
        known = [value for value in self.values if value not in _EMPTY]
        return bool(known) and all(map(_is_path_or_time, known))


def is_number(value: object) -> TypeGuard[float]:
    return type(value) in (int, float)


def differences(settings: Sequence[Hyperparameters]) -> list[VariedSetting]:
    """Takes each run's settings, and returns those that differ, with dotted names and with secrets masked."""
    runs = [flat(nested) for nested in settings]
    names = dict.fromkeys(name for run in runs for name in run)
    runs_lacking = {name: tuple(index for index, run in enumerate(runs) if run and name not in run) for name in names}
    absent_together = Counter(runs_lacking.values())
    varied: dict[tuple[str, str], VariedSetting] = {}
    # Two sources may give one setting as `lr` and as `optimizer.lr`. The shorter name is kept.
    for name in sorted(names, key=lambda name: name.count(".")):
        missing = ABSENT if absent_together[runs_lacking[name]] <= _MOST_ABSENT_TOGETHER else UNKNOWN
        values = _values_of(name, runs, missing)
        if len({(type(value), value) for value in values if value is not UNKNOWN}) > 1:
            leaf = name.rpartition(".")[2]
            varied.setdefault((leaf, repr(values)), VariedSetting(masked(name), values))
    return list(varied.values())


def _values_of(name: str, runs: Sequence[Hyperparameters], missing: Missing) -> list[Value | Missing]:
    """Returns one setting's value in each run. `missing` stands for it in a run that has other settings."""
    values: list[Value | Missing] = []
    for run in runs:
        if name in run:
            values.append(normalised(name, run[name]))
        else:
            values.append(missing if run else UNKNOWN)
    if is_secret_name(name) or any(is_labelled_secret(name, run) for run in runs):
        return [value if value in _EMPTY else MASK for value in values]
    return values


def causes_among(settings: Sequence[VariedSetting]) -> list[VariedSetting]:
    """Returns the settings that could explain how a run went: all but seeds and labels."""
    return [setting for setting in settings if not setting.is_seed and not setting.is_label]


def _snake_case(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()


def _is_path_or_time(value: object) -> bool:
    if is_number(value):
        in_range = any(_EARLIEST_TIMESTAMP < seconds < _LATEST_TIMESTAMP for seconds in (value, value / 1000))
        return in_range and bool(value % _ROUND_NUMBER)
    return isinstance(value, str) and bool(_PATH_OR_DATE.search(value))
