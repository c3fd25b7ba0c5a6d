"""The report for programs. Fields are only ever added; docs/reports.md lists them."""

from __future__ import annotations

import json
import math
from dataclasses import fields, is_dataclass

from loss_doctor.model.results import Diagnosis, Outcome
from loss_doctor.reports import Screen

SCHEMA_VERSION = 1


def plain(value: object) -> object:
    """Converts a result for strict JSON, in which a non-finite number is the string "nan", "inf" or "-inf"."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    if is_dataclass(value):
        members = {field.name: plain(getattr(value, field.name)) for field in fields(value) if field.repr}
        if not isinstance(value, Diagnosis):
            return members
        first = {name: members[name] for name in ("input", "name", "format")}
        return {**first, "verdict": value.verdict, "status": value.status, "summary": value.summary, **members}
    return value


def render(outcome: Outcome, screen: Screen, **more: object) -> str:
    parts = {"schema_version": SCHEMA_VERSION, "runs": outcome.diagnoses, "errors": outcome.errors, **more}
    return json.dumps({name: plain(part) for name, part in parts.items()}, indent=2, allow_nan=False) + "\n"
