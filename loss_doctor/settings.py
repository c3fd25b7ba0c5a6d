"""Settings, from flags and from a TOML file."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from loss_doctor.errors import LossDoctorError, one_of
from loss_doctor.formats import EXTENSIBLE, Formats, built_in
from loss_doctor.model.diff import GRADES, Grade
from loss_doctor.model.results import DOUBTS, SEVERITIES, Severity
from loss_doctor.rules import RULES
from loss_doctor.rules.base import Rule
from loss_doctor.sources import is_address

GATES = ("error", "warning", "never")
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


@dataclass(frozen=True)
class Settings:
    """lossdoctor's own settings. Each field but the last three is a flag, and a key of the settings file."""

    format: str = "terminal"
    report: tuple[str, ...] = ()
    fail_on: str = "error"
    ignore: tuple[str, ...] = ()
    loss: str | None = None
    pattern: str | None = None
    input_format: str | None = None
    baseline: tuple[str, ...] = ()
    tolerance: float | None = None
    require: Grade = "equivalent"
    rtol: float | None = None
    seed_run: tuple[str, ...] = ()
    hang_timeout: float | None = None
    grace: float = 30.0
    require_finished: bool = False
    severities: Mapping[str, Severity] = field(default_factory=dict)
    thresholds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    formats: Formats = field(default_factory=built_in)  # with the file's own names, dialects and endings

    def thresholds_for(self, rule: Rule) -> dict[str, float]:
        values = {name: setting.default for name, setting in rule.settings.items()}
        values.update(self.thresholds.get(rule.name, ()))
        if self.tolerance is not None and "tolerance" in values:
            values["tolerance"] = self.tolerance
        return values

    def for_runs(self, live: bool) -> Settings:
        """Returns these settings with the severity that `incomplete` and `inconclusive` get in live or finished runs.

        Every run begins unfinished, so that never counts against a live one.
        """
        if not (live or self.require_finished):
            return self
        severity: Severity = "info" if live else "error"
        return replace(self, severities={**self.severities, **dict.fromkeys(DOUBTS, severity)})

    def updated(self, **given: object) -> Settings:
        """Returns these settings with the given flags checked and applied. None and () mean a flag was not given."""
        keys = {name.replace("_", "-"): value for name, value in given.items() if value not in (None, (), [])}
        return replace(self, **_as_fields(keys, lambda key: f"--{key}"))


def rule_named(name: object) -> Rule:
    rules = {rule.name: rule for rule in RULES}
    return rules[one_of(name, rules, "rule")]


def _text(value: object, label: str) -> str:
    if not isinstance(value, str):
        raise LossDoctorError(f"{label} must be a string, not {value!r}.")
    return value


def _texts(value: object, label: str) -> tuple[str, ...]:
    return tuple(_text(item, label) for item in (value if isinstance(value, list | tuple) else [value]))


def _boolean(value: object, label: str) -> bool:
    if not isinstance(value, bool):
        raise LossDoctorError(f"{label} must be true or false, not {value!r}.")
    return value


def _non_negative(value: object, label: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise LossDoctorError(f"{label} must be a number, 0 or more, not {value!r}.")
    return float(value)


def _fraction(value: object, label: str) -> float:
    """Takes a number below 1, or text such as "0.05" or "5%"."""
    match = re.fullmatch(r"(\d*\.?\d+(?:[eE]-\d+)?)(%?)", value.strip()) if isinstance(value, str) else None
    if match:
        digits, percent_sign = match.groups()
        value = float(digits) / 100 if percent_sign else float(digits)
    fraction = _non_negative(value, label)
    if fraction >= 1:
        raise LossDoctorError(f"{label} is a fraction below 1, such as 0.05 or 5%.")
    return fraction


def _seconds(value: object, label: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", str(value).strip())
    if match is None:
        raise LossDoctorError(f"{label} must be a duration such as 90s, 30m or 2h, not {value!r}.")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def _rule_names(value: object, label: str) -> tuple[str, ...]:
    return tuple(rule_named(name.strip()).name for item in _texts(value, label) for name in item.split(","))


# For each key, a function that checks and converts its value. `label` is what an error calls the key.
_CONVERTERS: dict[str, Callable[[object, str], object]] = {
    "format": _text,
    "report": _texts,
    "fail-on": lambda value, label: one_of(value, GATES, f"{label} value"),
    "ignore": _rule_names,
    "loss": _text,
    "pattern": _text,
    "input-format": _text,
    "baseline": _texts,
    "tolerance": _fraction,
    "require": lambda value, label: one_of(value, GRADES, f"{label} value"),
    "rtol": _fraction,
    "seed-run": _texts,
    "hang-timeout": _seconds,
    "grace": _seconds,
    "require-finished": _boolean,
}


def _as_fields(given: Mapping[str, object], label: Callable[[str], str]) -> dict[str, Any]:
    """Checks and converts keys and values into fields of `Settings`. `label` gives a key's name for errors."""
    keys = {one_of(key, [*_CONVERTERS, "rules", *EXTENSIBLE], "key"): value for key, value in given.items()}
    return {key.replace("-", "_"): _CONVERTERS[key](value, label(key)) for key, value in keys.items()}


def load_settings(config: Path | None) -> Settings:
    """Reads `config`, or else the nearest settings file in or above the working folder, within its repository."""
    if config is not None:
        return _from_file(config) or Settings()
    for folder in (Path.cwd(), *Path.cwd().parents):
        for file in (folder / "lossdoctor.toml", folder / "pyproject.toml"):
            if not file.is_file():
                continue
            settings = _from_file(file, only_if_ours=file.name == "pyproject.toml")
            if settings:
                return settings
        if (folder / ".git").exists():
            break
    return Settings()


def _from_file(file: Path, only_if_ours: bool = False) -> Settings | None:
    """Returns the settings in a TOML file, or None if it is a pyproject.toml with no [tool.lossdoctor]."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        if only_if_ours and "tool.lossdoctor" not in text:
            return None
        import tomllib

        table = tomllib.loads(text)
        if file.name == "pyproject.toml" or "tool" in table:
            table = _table(table.get("tool", {}), "[tool]").get("lossdoctor")  # type: ignore[assignment]
        return None if table is None else _from_table(_table(table, "[tool.lossdoctor]"), file.parent)
    except OSError as error:
        raise LossDoctorError(f"{file}: {error.strerror}.") from error
    except (ValueError, LossDoctorError) as error:
        raise LossDoctorError(f"{file}: {error}") from error


def _table(value: object, label: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise LossDoctorError(f"{label} must be a table, not {value!r}.")
    return dict(value)


def _from_table(table: dict[str, object], folder: Path) -> Settings:
    severities, thresholds = _rule_overrides(table.pop("rules", {}))
    formats = built_in().extended({name: table.pop(name) for name in EXTENSIBLE if name in table})
    settings = Settings(severities=severities, thresholds=thresholds, formats=formats, **_as_fields(table, str))
    # Paths in a file are relative to it, so that it means the same from any folder.
    return replace(
        settings,
        report=tuple(str(folder / path) for path in settings.report),
        baseline=tuple(_resolved_run(given, folder) for given in settings.baseline),
        seed_run=tuple(_resolved_run(given, folder) for given in settings.seed_run),
    )


def _rule_overrides(rules: object) -> tuple[dict[str, Severity], dict[str, dict[str, float]]]:
    """Returns the severities and the thresholds that the [rules] table sets, each by rule."""
    severities: dict[str, Any] = {}
    thresholds: dict[str, dict[str, float]] = {}
    for name, section in _table(rules, "[rules]").items():
        rule = rule_named(name)
        for key, value in _table(section, f"[rules.{name}]").items():
            if one_of(key, ["severity", *rule.settings], f"key of [rules.{name}]") == "severity":
                severities[name] = one_of(value, SEVERITIES, "severity")
                continue
            amount = _non_negative(value, f"{key} in [rules.{name}]")
            least = rule.settings[key].least
            if amount < least:
                raise LossDoctorError(f"{key} in [rules.{name}] must be at least {least:g}.")
            thresholds.setdefault(name, {})[key] = amount
    return severities, thresholds


def _resolved_run(given: str, folder: Path) -> str:
    """Returns a run's path resolved against `folder`, or its address if a settings file may name that."""
    if not is_address(given):
        return str(folder / given)
    from loss_doctor.sources.remote.addresses import check_in_settings_file

    check_in_settings_file(given)
    return given
