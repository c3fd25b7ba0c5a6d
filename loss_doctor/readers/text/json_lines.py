"""A frame that is one JSON object. Its keys are exact, and nested ones are joined with a dot."""

from __future__ import annotations

import re
from collections.abc import Iterator

from loss_doctor import limits
from loss_doctor.errors import LimitError
from loss_doctor.model.log import Role, total_of
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.naming import NAME_KEYS, PHASE_KEYS, RUN_KEYS, in_phase, is_summary
from loss_doctor.readers.text.fields import NUMBER, Field, Span
from loss_doctor.readers.text.stamps import find_stamp, stamp_fields

_TOKEN = re.compile(rf'"(?P<string>[^"\\]*+(?:\\.[^"\\]*+)*+)"?(?P<colon>\s*+:)?|(?P<number>{NUMBER})|[{{}}\[\]]')
_QUOTED_NUMBER = re.compile(rf"({NUMBER})(?:/(\d+))?")
_MESSAGE = re.compile(r'"(?:log|msg|message)": ?"([^"\\]*+(?:\\.[^"\\]*+)*+)"')
_DURATION = re.compile(r"(?:(\d+) days?, )?(\d+):(\d\d):(\d\d)")


def is_json_object(text: str) -> bool:
    stripped = text.strip()
    return stripped.startswith("{") and stripped.rstrip(",").endswith("}") and stripped[1:].lstrip().startswith('"')


def wrapped_message(text: str) -> Span | None:
    """Docker and structured loggers wrap each printed line in an object that has no loss of its own."""
    message = _MESSAGE.search(text)
    has_own_loss = message and "loss" in (text[: message.start()] + text[message.end() :]).lower()
    return message.span(1) if message and not has_own_loss else None


def json_fields(text: str, options: ReadOptions) -> list[Field]:
    """The object's numbers. A field with the role RUN is named for the run that the object belongs to."""
    leaves = list(_leaves(text))
    strings = {key.lower(): span for key, _, span, quoted in leaves if quoted}
    phase = next((text[slice(*strings[key])] for key in PHASE_KEYS if key in strings), "")
    metric = next((strings[key] for key in NAME_KEYS if key in strings), None)
    summary = is_summary(key for key, *_ in leaves)
    fields = []
    for key, key_span, span, quoted in leaves:
        if key.lower() == "value" and metric:
            key, key_span = text[slice(*metric)], metric
        if key.lower() in RUN_KEYS:
            fields.append(Field(text[slice(*span)], Role.RUN, name_span=span))
            continue
        name, role = in_phase(key, phase, options)
        if role is Role.TIME and quoted:
            fields += _time_fields(name, text, span)
        elif (number := _QUOTED_NUMBER.fullmatch(text, *span)) and not (summary and role is Role.LOSS):
            fields.append(Field.at(name, role, number.span(1), key_span))
            if number[2] and role is Role.STEP:
                fields.append(Field.at(total_of(name), Role.TOTAL, number.span(2)))
    return fields


def _time_fields(name: str, text: str, span: Span) -> list[Field]:
    if duration := _DURATION.fullmatch(text, *span):
        weights = enumerate((86_400.0, 3600.0, 60.0, 1.0), start=1)
        return [Field(name, Role.TIME, tuple((duration.span(n), weight) for n, weight in weights if duration[n]))]
    stamp = find_stamp(text, span[0])
    return stamp_fields(stamp) if stamp and stamp.start() == span[0] else []


def _leaves(text: str) -> Iterator[tuple[str, Span, Span, bool]]:
    """Each scalar outside any list: its key, the key's span, its span, and whether it is a string."""
    path: list[str | None] = []
    key, key_span = "", (0, 0)
    for token in _TOKEN.finditer(text):
        if token["colon"]:
            key, key_span = token["string"], token.span("string")
        elif token[0] in "{[":
            if len(path) >= limits.JSON_DEPTH:
                raise LimitError("its JSON nesting", f"{limits.JSON_DEPTH} levels")
            path.append(key if token[0] == "{" else None)
            key = ""
        elif token[0] in "}]":
            del path[-1:]
        elif None not in path:
            kind = "number" if token["number"] else "string"
            yield ".".join(part for part in (*path, key) if part), key_span, token.span(kind), kind == "string"
