"""One JSON document: `trainer_state.json`, Megatron's golden values, TensorBoard's download, a saved history."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from loss_doctor import limits
from loss_doctor.errors import LimitError, LossDoctorError
from loss_doctor.model.log import Event, EventKind, Fact, Log, Origin, Role
from loss_doctor.readers.base import DocumentReader
from loss_doctor.readers.naming import downloaded_tag
from loss_doctor.readers.records import flattened, number_in, record_log
from loss_doctor.readers.stream import Stream, decode

Record = Mapping[str, object]

_OPENS_DOCUMENT = re.compile(rb'\s*(?:\[\s*(?:\{\s*"|\[\s*(?:\[|-?[\d.e+]+\s*,)|-?\d+\.\d+\s*,\s*-?[\dN])|\{\s*")')
_STRUCTURE = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[{}\[\]]')


class JsonDocumentReader(DocumentReader):
    name = "json"

    @staticmethod
    def recognises(head: bytes) -> bool:
        if not _OPENS_DOCUMENT.match(head):
            return False
        # JSON lines, and logs that begin with their settings, go on after the first value.
        try:
            text = decode(head).lstrip()
            document, end = json.JSONDecoder().raw_decode(text)
        except (ValueError, RecursionError):
            first_line, _, rest = head.lstrip().partition(b"\n")
            return not (rest and len(first_line) > 2 and rest.startswith(b"{"))
        flat = isinstance(document, dict) and not any(isinstance(value, list | dict) for value in document.values())
        return not text[end:].strip() and not (flat and "\n" not in text[:end])

    def read(self) -> list[Log]:
        text = self._text()
        document, notices = _parse(text)
        format_name, records = self._records(document)
        log = record_log(format_name, Origin(str(self.files[0])), records, self.options)
        if format_name == "trainer-state":
            ended = document.get("global_step") == document.get("max_steps", -1)
            closing = (Event(EventKind.FINISH, "global_step is max_steps", len(records)),) if ended else ()
            facts = {Fact.TRANSFORMERS: ""} | ({Fact.PREFERENCE: ""} if '"rewards/chosen"' in text else {})
            log = replace(log, facts=facts, events=(*log.events, *closing))
        return [replace(log, notices=notices)]

    def _text(self) -> str:
        data = bytearray()
        for chunk in Stream(self.files[0], self.options.on_bytes).chunks():
            data += chunk
            if len(data) > limits.JSON_BYTES:
                raise LimitError("its size as one JSON document", f"{limits.JSON_BYTES // limits.MB} MB")
        return decode(bytes(data))

    def _records(self, document: Any) -> tuple[str, list[Record]]:
        if isinstance(document, list):
            name = downloaded_tag(self.files[0])
            triples = [row for row in document if isinstance(row, list) and len(row) == 3]
            if triples:
                return "tensorboard-json", [
                    {"wall time": time, "step": step, name: value} for time, step, value in triples
                ]
            document = {"loss" if "loss" in self.files[0].name.lower() else "values": document}
        if not isinstance(document, dict):
            return "json", []
        if isinstance(document.get("log_history"), list):
            return "trainer-state", [row for row in document["log_history"] if isinstance(row, dict)]
        if any(
            isinstance(metric, dict) and "values" in metric and "start_step" in metric for metric in document.values()
        ):
            return "megatron-golden", _golden_records(document)
        lists = {key: value for key, value in flattened(document) if isinstance(value, list) and value}
        return "json", list(self._list_records(lists))

    def _list_records(self, lists: dict[str, list[Any]]) -> Iterator[Record]:
        """Lists of records, or lists of numbers such as Keras's history."""
        numeric = {key: values for key, values in lists.items() if number_in(values[-1]) is not None}
        losses = [len(values) for key, values in numeric.items() if self.options.role(key) is Role.LOSS]
        length = max(losses or map(len, numeric.values()), default=0)
        rows: list[dict[str, object]] = [{} for _ in range(length)]
        for key, values in numeric.items():
            if len(values) == length or (len(values) < length and self.options.role(key) is Role.EVAL_LOSS):
                for place, value in enumerate(values, start=1):
                    rows[place * length // len(values) - 1][key] = value
        yield from rows
        for key, values in lists.items():
            yield from ({"split": key} | row for row in values if isinstance(row, dict))


def _golden_records(document: dict[str, Any]) -> list[Record]:
    by_step: dict[float, dict[str, object]] = {}
    for name, metric in document.items():
        values = metric.get("values") if isinstance(metric, dict) else None
        if isinstance(values, list):
            first, interval = number_in(metric.get("start_step")) or 0, number_in(metric.get("step_interval")) or 1
            values = {first + place * interval: value for place, value in enumerate(values)}
        for key, value in values.items() if isinstance(values, dict) else ():
            # The string "nan" pads steps that were never logged.
            if value != "nan" and (step := number_in(key)) is not None:
                by_step.setdefault(step, {"step": step})[name] = value
    return [by_step[step] for step in sorted(by_step)]


def _parse(text: str) -> tuple[Any, tuple[str, ...]]:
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
    """A cut document, up to its last whole element, with its brackets closed."""
    closers: list[str] = []
    end, needed = 0, ""
    for token in _STRUCTURE.finditer(text):
        if token[0] in "{[":
            closers.append("}" if token[0] == "{" else "]")
            if len(closers) > limits.JSON_DEPTH:
                raise RecursionError
        elif token[0] in "}]":
            del closers[-1:]
            end, needed = token.end(), "".join(reversed(closers))
    # A long list or table of numbers is worth keeping up to its last comma; half a record is not.
    tail = text[end:].rpartition(",")[0]
    if "]" not in closers[:-1] and tail.count(",") > 1 and not re.search(r"[{\[]", text[end + len(tail) :]):
        return text[:end] + tail + "".join(reversed(closers))
    return text[:end] + needed
