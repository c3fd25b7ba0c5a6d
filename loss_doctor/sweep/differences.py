"""The settings that differ between runs: in one type whatever stored them, with secrets masked."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple, TypeGuard

from loss_doctor.display.masking import MASK, masked, names_a_secret
from loss_doctor.model.hyperparameters import Hyperparameters, Value, flat


class Gap(Enum):
    ABSENT = auto()  # the run's settings do not have it
    UNKNOWN = auto()  # they were not found, or the part that would have it was not


ABSENT, UNKNOWN = Gap
_NOTHING = (ABSENT, UNKNOWN, None, "")
# A run that lacks more settings than this at once lacks their source, as when a file is saved only on success.
_MOST_ABSENT_TOGETHER = 3
_LONGEST_TEXT, _LONGEST_MASKED, _MOST_PARTS = 200, 1000, 120
_WORDS: dict[str, Value] = {"true": True, "false": False, "none": None, "null": None, "~": None}
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d{0,30})(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_NAME_KEYS = ("name", "key", "Name", "Key")
_HOLD_SECRETS = ("keys", "secrets", "passwords", "auth")
_EXACT_WHOLE = 2**53
_NAMED_VALUE = re.compile(
    r"""(?i)(?P<label>\b(?:name|key)\W{1,4}(?P<name>[\w-]{1,80})\W{1,5}value['"]?\s?[:=]\s?['"]?)[^'",}\s]{1,999}"""
)
_RUN = "run|exp|experiment|job|trial|sweep|wandb|mlflow|slurm|group|project|session|process|output|log|save|task_array"
_SEED = re.compile(r"(?:^|_)(?:seeds?|rng|random_state)(?:_|$)")
# Names, places, times and results: they tell runs apart, and are no cause of anything.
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
_SINCE_1970 = (1.2e9, 4e9)  # seconds; a count of tokens this large is a round number
_ROUND = 1e5


class Difference(NamedTuple):
    name: str
    values: Sequence[Value | Gap]  # one for each run

    @property
    def is_seed(self) -> bool:
        return bool(_SEED.search(_in_words(self.name)))

    @property
    def is_label(self) -> bool:
        known = [value for value in self.values if value not in _NOTHING]
        return bool(_LABEL.search(_in_words(self.name))) or (bool(known) and all(map(_is_place_or_time, known)))


def is_number(value: object) -> TypeGuard[float]:
    return type(value) in (int, float)


def differences(settings: Sequence[Hyperparameters]) -> list[Difference]:
    runs = [flat(one) for one in settings]
    names = dict.fromkeys(name for run in runs for name in run)
    lacking = {name: tuple(n for n, run in enumerate(runs) if run and name not in run) for name in names}
    together = Counter(lacking.values())
    found: dict[tuple[str, str], Difference] = {}
    # Two sources may give one setting as `lr` and as `optimizer.lr`. The shorter name is kept.
    for name in sorted(names, key=lambda name: name.count(".")):
        gap = ABSENT if together[lacking[name]] <= _MOST_ABSENT_TOGETHER else UNKNOWN
        values = [_value(name, run[name]) if name in run else gap if run else UNKNOWN for run in runs]
        if _is_secret(name) or any(_is_named_a_secret(name, run) for run in runs):
            values = [value if value in _NOTHING else MASK for value in values]
        if len({(type(value), value) for value in values if value is not UNKNOWN}) > 1:
            found.setdefault((name.rpartition(".")[2], repr(values)), Difference(masked(name), values))
    return list(found.values())


def _is_secret(name: str) -> bool:
    """By any part of its name, or by two together, as in `api.key` and `keys.openai`."""
    parts = name.split(".")
    joined = (f"{first}_{second}" for pair in pairwise(parts) for first, second in (pair, pair[::-1]))
    return any(map(names_a_secret, (*parts, *joined))) or any(part.lower() in _HOLD_SECRETS for part in parts[:-1])


def _is_named_a_secret(name: str, run: Hyperparameters) -> bool:
    """As `env.0.value` is by `env.0.name`."""
    parent, _, own = name.rpartition(".")
    return own.lower() == "value" and any(names_a_secret(str(run.get(f"{parent}.{key}"))) for key in _NAME_KEYS)


def causes_among(settings: Sequence[Difference]) -> list[Difference]:
    return [setting for setting in settings if not setting.is_seed and not setting.is_label]


def _value(name: str, stored: object) -> Value:
    """Trackers and consoles hold `0.001`, `1e-3` and `True` as text."""
    if stored is None or isinstance(stored, bool):
        return stored
    if isinstance(stored, int | float) and abs(stored) < _EXACT_WHOLE:
        return int(stored) if stored == int(stored) else float(stored)
    if isinstance(stored, list | tuple):
        stored = "".join(islice(_parts(stored, name), _MOST_PARTS))
    return _from_text(name, str(stored)[:_LONGEST_MASKED])


@lru_cache(maxsize=1 << 14)
def _from_text(name: str, text: str) -> Value:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
        return (
            int(text)
            if text.isdecimal()
            else int(number)
            if number.is_integer() and abs(number) < _EXACT_WHOLE
            else number
        )
    # Some secrets are known only by the name before them.
    text, key = masked(_NAMED_VALUE.sub(_without_secret, text)), f"{masked(name)}="
    text = text if masked(key + text) == key + text else MASK
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."


def _without_secret(entry: re.Match[str]) -> str:
    """Where a console has printed such a list as text."""
    return entry["label"] + MASK if names_a_secret(entry["name"]) else entry[0]


def _parts(value: object, path: str = "") -> Iterator[str]:
    """Lazily, since YAML's aliases can make a list of any size."""
    if _is_secret(path):
        yield MASK
    elif isinstance(value, dict):
        # As in Kubernetes' `{name: API_KEY, value: ...}`.
        named = next((str(value[key])[:_LONGEST_TEXT] for key in _NAME_KEYS if isinstance(value.get(key), str)), "")
        yield "{"
        for count, (key, item) in enumerate(value.items()):
            yield f"{', ' if count else ''}{key}: "
            is_the_name = key in _NAME_KEYS and item == named
            yield from _parts(item, "" if is_the_name else f"{path}.{named}.{key}"[-_LONGEST_TEXT:].replace("..", "."))
        yield "}"
    elif isinstance(value, list | tuple):
        yield "["
        for count, item in enumerate(value):
            yield ", " if count else ""
            # As in `[API_KEY, ...]` and `[--api-key, ...]`.
            before = value[count - 1] if count else None
            yield from _parts(
                item, before[:_LONGEST_TEXT] if isinstance(before, str) and names_a_secret(before) else path
            )
        yield "]"
    else:
        text = str(value)[:_LONGEST_MASKED]
        yield repr(text) if isinstance(value, str) and not _NUMBER.fullmatch(text) else text


def _in_words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()


def _is_place_or_time(value: object) -> bool:
    if is_number(value):
        return any(_SINCE_1970[0] < value / unit < _SINCE_1970[1] for unit in (1, 1000)) and bool(value % _ROUND)
    return isinstance(value, str) and bool(_PATH_OR_DATE.search(value))
