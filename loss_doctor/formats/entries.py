"""One entry of a format table, read with errors that say what is wrong with it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from loss_doctor.errors import LossDoctorError, one_of

Value = TypeVar("Value")
Member = TypeVar("Member", bound=Enum)


class Entry(NamedTuple):
    label: str
    keys: Mapping[str, Any]

    def allow(self, *keys: str) -> None:
        """Raises if the entry has a key other than these and those of its examples."""
        for key in self.keys:
            one_of(key, [*keys, "matches", "ignores"], f"key of {self.label}")

    def get(self, key: str, default: Value) -> Value:
        """Returns a key's value, which must have the type of the default. A whole number passes for a float."""
        value = self.keys.get(key, default)
        if isinstance(default, float) and isinstance(value, int):
            value = float(value)
        if not isinstance(value, type(default)):
            raise LossDoctorError(f"{key} in {self.label} must be a {type(default).__name__}, not {value!r}.")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        value = self.keys.get(key, [])
        texts = value if isinstance(value, list) else [value]
        if not all(isinstance(text, str) for text in texts):
            raise LossDoctorError(f"{key} in {self.label} must be a string or a list of strings, not {value!r}.")
        return tuple(texts)

    def member(self, name: object, members: type[Member]) -> Member:
        """Returns the member of an enum that TOML spells like `grad-norm`."""
        named = {member.name.lower().replace("_", "-"): member for member in members}
        return named[one_of(name, named, f"value in {self.label}")]

    def pattern(self) -> str:
        """Returns the entry's pattern. A list of patterns is joined into one that matches any of them."""
        patterns = self.texts("pattern")
        if not patterns:
            raise LossDoctorError(f"{self.label} needs a pattern.")
        return patterns[0] if len(patterns) == 1 else "|".join(f"(?:{pattern})" for pattern in patterns)

    def check(self, matches: Callable[[str], object]) -> None:
        """Raises unless the entry's pattern is valid, and `matches` agrees with its examples."""
        try:
            matches("")
            for key, wanted in (("matches", True), ("ignores", False)):
                for example in self.texts(key):
                    if bool(matches(example)) != wanted:
                        raise LossDoctorError(f"{self.label} {'does not match' if wanted else 'matches'} {example!r}.")
            for pattern in self.texts("pattern"):
                re.compile(pattern)
        except re.error as error:
            raise LossDoctorError(f"The pattern of {self.label} is not a regular expression: {error}.") from error


def entries_of(table: object, name: str) -> list[Entry]:
    if not isinstance(table, list) or not all(isinstance(keys, dict) for keys in table):
        raise LossDoctorError(f"{name} must be a list of tables, each begun with [[{name}]].")
    return [Entry(f"[[{name}]] number {number}", keys) for number, keys in enumerate(table, start=1)]
