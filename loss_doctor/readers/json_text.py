"""Reads a file as one JSON value, or as much of that as a killed job wrote."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from loss_doctor.errors import LimitError, LossDoctorError
from loss_doctor.model import limits
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.stream import TextStream

_STRUCTURE = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[{}\[\]]')


def load_json(file: Path, options: ReadOptions) -> tuple[Any, tuple[str, ...]]:
    """Returns the file's value, and a notice if only a part of it could be read."""
    data = bytearray()
    for chunk in TextStream(file, options.on_bytes).chunks():
        data += chunk
        if len(data) > limits.JSON_BYTES:
            raise LimitError("its size as one JSON document", f"{limits.JSON_BYTES // limits.MB} MB")
    text = decode(bytes(data))
    try:
        try:
            return json.loads(text), ()
        except json.JSONDecodeError as error:
            notice = f"The JSON is cut off or damaged at line {error.lineno:,}; what came before was read."
            return json.loads(_closed(text[: error.pos])), (notice,)
    except RecursionError as error:
        raise LimitError("its JSON nesting", f"{limits.JSON_DEPTH} levels") from error
    except ValueError as error:
        raise LossDoctorError(f"it is not valid JSON ({error}). Try --input-format text.") from error


def _closed(text: str) -> str:
    """Returns a cut document up to its last whole element, with its open brackets closed."""
    closers: list[str] = []
    end, closers_at_end = 0, ""  # of the last whole element
    for token in _STRUCTURE.finditer(text):
        if token[0] in "{[":
            closers.append("}" if token[0] == "{" else "]")
            if len(closers) > limits.JSON_DEPTH:
                raise RecursionError
        elif token[0] in "}]":
            del closers[-1:]
            end, closers_at_end = token.end(), "".join(reversed(closers))
    # A long list or table of numbers is worth keeping up to its last comma; half a record is not.
    tail = text[end:].rpartition(",")[0]
    if "]" not in closers[:-1] and tail.count(",") > 1 and not set("{[") & set(text[end + len(tail) :]):
        return text[:end] + tail + "".join(reversed(closers))
    return text[:end] + closers_at_end
