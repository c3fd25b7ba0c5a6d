"""The report for programs. Fields are only ever added; docs/reports.md lists them."""

from __future__ import annotations

import json
import math
from dataclasses import fields, is_dataclass

from loss_doctor.model.results import Diagnosis, Outcome
from loss_doctor.reports import Screen

SCHEMA_VERSION = 1


def plain(value: object) -> object:
    """As strict JSON, in which a non-finite number is the string "nan", "inf" or "-inf"."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    if is_dataclass(value):
        members = {field.name: plain(getattr(value, field.name)) for field in fields(value) if field.repr}
        return (
            {**dict(list(members.items())[:3]), "verdict": value.verdict, **members}
            if isinstance(value, Diagnosis)
            else members
        )
    return value


def render(outcome: Outcome, screen: Screen, **more: object) -> str:
    parts = {"schema_version": SCHEMA_VERSION, "runs": outcome.diagnoses, "errors": outcome.errors, **more}
    return json.dumps({name: plain(part) for name, part in parts.items()}, indent=2, allow_nan=False) + "\n"
