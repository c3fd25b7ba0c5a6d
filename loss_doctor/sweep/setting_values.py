"""Gives a setting's value one type whatever stored it, and masks the secrets in it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, pairwise

from loss_doctor.display.masking import MASK, masked, names_a_secret
from loss_doctor.model.hyperparameters import Hyperparameters, Value

_LONGEST_TEXT = 200  # characters of a value that are kept
_LONGEST_MASKED = 1000  # characters that are searched for secrets first, so that the cut leaves no part of one
_MOST_FRAGMENTS = 120  # of the text of a list
_LARGEST_EXACT_INT = 2**53  # in a float
_WORDS: dict[str, Value] = {"true": True, "false": False, "none": None, "null": None, "~": None}
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d{0,30})(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_NAME_KEYS = ("name", "key", "Name", "Key")  # that label a value, as in Kubernetes' `{name: API_KEY, value: ...}`
_SECTIONS_OF_SECRETS = ("keys", "secrets", "passwords", "auth")
# Such a name and its value, where a console has printed them as text.
_NAMED_VALUE = re.compile(
    r"""(?i)(?P<label>\b(?:name|key)\W{1,4}(?P<name>[\w-]{1,80})\W{1,5}value['"]?\s?[:=]\s?['"]?)[^'",}\s]{1,999}"""
)


def is_secret_name(name: str) -> bool:
    """Whether a dotted name is a secret's, by any of its parts or by two together: `api.key`, `keys.openai`."""
    parts = name.split(".")
    joined = (f"{first}_{second}" for pair in pairwise(parts) for first, second in (pair, pair[::-1]))
    if any(map(names_a_secret, (*parts, *joined))):
        return True
    return any(section.lower() in _SECTIONS_OF_SECRETS for section in parts[:-1])


def is_labelled_secret(name: str, run: Hyperparameters) -> bool:
    """Whether a neighbouring setting calls this one a secret, as `env.0.name` may call `env.0.value`."""
    parent, _, leaf = name.rpartition(".")
    return leaf.lower() == "value" and any(names_a_secret(str(run.get(f"{parent}.{key}"))) for key in _NAME_KEYS)


def normalised(name: str, stored: object) -> Value:
    """Returns a value in its natural type. Trackers and consoles hold `0.001`, `1e-3` and `True` as text."""
    if stored is None or isinstance(stored, bool):
        return stored
    if isinstance(stored, int | float) and abs(stored) < _LARGEST_EXACT_INT:
        return int(stored) if stored == int(stored) else float(stored)
    if isinstance(stored, list | tuple):
        stored = "".join(islice(_text_fragments(stored, name), _MOST_FRAGMENTS))
    return _from_text(name, str(stored)[:_LONGEST_MASKED])


@lru_cache(maxsize=1 << 14)
def _from_text(name: str, text: str) -> Value:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        if text.isdecimal():
            return int(text)
        number = float(text)
        return int(number) if number.is_integer() and abs(number) < _LARGEST_EXACT_INT else number
    text = masked(_NAMED_VALUE.sub(_mask_named_value, text))
    # Some secrets are known only by the name before them.
    assignment = f"{masked(name)}={text}"
    if masked(assignment) != assignment:
        return MASK
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."


def _mask_named_value(match: re.Match[str]) -> str:
    return match["label"] + MASK if names_a_secret(match["name"]) else match[0]


def _text_fragments(value: object, path: str) -> Iterator[str]:
    """Yields a nested value as text, with secrets masked. It is lazy, as YAML's aliases can make a list of any size."""
    if is_secret_name(path):
        yield MASK
    elif isinstance(value, dict):
        label = next((str(value[key])[:_LONGEST_TEXT] for key in _NAME_KEYS if isinstance(value.get(key), str)), "")
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{', ' if index else ''}{key}: "
            is_the_label = key in _NAME_KEYS and item == label
            item_path = "" if is_the_label else f"{path}.{label}.{key}"[-_LONGEST_TEXT:].replace("..", ".")
            yield from _text_fragments(item, item_path)
        yield "}"
    elif isinstance(value, list | tuple):
        yield "["
        for index, item in enumerate(value):
            yield ", " if index else ""
            # The item before may name a secret, as in `[API_KEY, ...]` and `[--api-key, ...]`.
            previous = value[index - 1] if index else None
            item_path = previous[:_LONGEST_TEXT] if isinstance(previous, str) and names_a_secret(previous) else path
            yield from _text_fragments(item, item_path)
        yield "]"
    else:
        text = str(value)[:_LONGEST_MASKED]
        yield repr(text) if isinstance(value, str) and not _NUMBER.fullmatch(text) else text
