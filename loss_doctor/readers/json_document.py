"""One JSON document: `trainer_state.json`, Megatron's golden values, TensorBoard's download, a saved history."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.model.log import Column, Event, EventKind, Fact, Log, Origin
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.json_text import load_json
from loss_doctor.readers.messages import console_of
from loss_doctor.readers.records import EARLIEST_TIMESTAMP, Record, RecordTable, flattened, number_in
from loss_doctor.readers.row_labels import name_from_file

_OPENS_DOCUMENT = re.compile(rb'\s*(?:\[\s*(?:\{\s*"|\[\s*(?:\[|-?[\d.e+]+\s*,)|-?\d+\.\d+\s*,\s*-?[\dN])|\{\s*")')


class JsonDocumentReader(DocumentReader):
    name = "json"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        if not _OPENS_DOCUMENT.match(head):
            return False
        # A log that begins with its settings goes on after the first value.
        try:
            text = decode(head).lstrip()
            _, end = json.JSONDecoder().raw_decode(text)
            return not text[end:].strip()
        except (ValueError, RecursionError):
            first_line, _, rest = head.lstrip().partition(b"\n")
            return not (rest and len(first_line) > 2 and rest.startswith(b"{"))

    def read(self) -> list[Log]:
        document, notices = load_json(self.files[0], self.options)
        format_name, records = self._records(document)
        table = RecordTable(self.options)
        table.add(records)
        log = table.log(format_name, Origin(str(self.files[0])))
        if format_name == "trainer-state":
            ended = document.get("global_step") == document.get("max_steps", -1)
            closing = (Event(EventKind.FINISH, "global_step is max_steps", len(records)),) if ended else ()
            log = replace(log, facts={Fact.TRANSFORMERS: "", **_planned_steps(document, records)}, events=closing)
        elif not any(map(self._is_a_curve, log.columns)):
            console = console_of(records, self.options)
            if console:
                return [replace(console.alone(format_name, log.origin.file), notices=notices)]
        return table.labels.logs(replace(log, notices=(*log.notices, *notices)))

    def _is_a_curve(self, column: Column) -> bool:
        return self.options.vocabulary.means(column.name, Sense.LOSS, Sense.REWARD, Sense.METRIC)

    def _records(self, document: Any) -> tuple[str, list[Record]]:
        """Returns the name of the document's format, and its content as records."""
        if isinstance(document, list):
            name = name_from_file(self.files[0], self.options.vocabulary, "Value")
            rows = [row for row in document if isinstance(row, list) and row]
            if rows and len(rows[0]) == 3 and (number_in(rows[0][0]) or 0) > EARLIEST_TIMESTAMP:
                return "tensorboard-json", [dict(zip(("wall time", "step", name), row, strict=False)) for row in rows]
            document = {name: document}
        if not isinstance(document, dict):
            return "json", []
        if isinstance(document.get("log_history"), list):
            return "trainer-state", [row for row in document["log_history"] if isinstance(row, dict)]
        if any(isinstance(metric, dict) and "values" in metric for metric in document.values()):
            is_golden = any(isinstance(metric, dict) and "start_step" in metric for metric in document.values())
            return "megatron-golden" if is_golden else "json", _stepped_records(document)
        if len(document) > 1 and all(key.isdecimal() for key in document):  # one entry for each step or epoch
            return "json", [{"step": key} | _as_record("Value", value) for key, value in document.items()]
        lists = {key: value for key, value in flattened(document) if isinstance(value, list) and value}
        return "json", list(_list_records(lists))


def _planned_steps(state: dict[str, Any], records: list[Record]) -> dict[Fact, str]:
    """Returns the fact of how many steps the run is to take, unless the trainer has stopped on purpose.

    Such a trainer has logged its closing summary, or has noted the decision to stop early.
    """
    has_summary = any("train_runtime" in record and "loss" not in record for record in records)
    chose_to_stop = '"should_training_stop": true' in json.dumps(state.get("stateful_callbacks"))
    total = number_in(state.get("max_steps"))
    return {Fact.TOTAL_STEPS: str(total)} if total and not has_summary and not chose_to_stop else {}


def _as_record(name: str, value: object) -> dict[str, object]:
    """Returns a list's element as a record. A pair is a step and a value; a longer tuple's parts get numbers."""
    if isinstance(value, list) and len(value) == 2:
        return {"step": value[0], name: value[1]}
    if isinstance(value, list):
        return {f"column {number}": part for number, part in enumerate(value, start=1)}
    return value if isinstance(value, dict) else {name: value}


def _list_records(lists: dict[str, list[Any]]) -> Iterator[Record]:
    """Yields the rows of lists of records, or of numbers as in Keras's history.

    A shorter list of numbers is spread evenly along the longest.
    """
    numeric = {key: values for key, values in lists.items() if number_in(values[-1]) is not None}
    length = max(map(len, numeric.values()), default=0)
    rows: list[dict[str, object]] = [{} for _ in range(length)]
    for key, values in numeric.items():
        for number, value in enumerate(values, start=1):
            rows[number * length // len(values) - 1][key] = value
    yield from rows
    for key, values in lists.items():
        yield from ({"split": key} | _as_record(key, row) for row in values if isinstance(row, dict | list))


def _stepped_records(document: dict[str, Any]) -> list[Record]:
    """Returns a record for each step, from metrics that list their `values` and steps as Megatron's and Sacred's do."""
    by_step: dict[float, dict[str, object]] = {}
    for name, metric in document.items():
        values = metric.get("values") if isinstance(metric, dict) else None
        if isinstance(values, list) and isinstance(metric.get("steps"), list):
            values = dict(zip(map(number_in, metric["steps"]), values, strict=False))
        elif isinstance(values, list):
            first = number_in(metric.get("start_step")) or 0
            interval = number_in(metric.get("step_interval")) or 1
            values = {first + index * interval: value for index, value in enumerate(values)}
        if not isinstance(values, dict):
            continue
        for key, value in values.items():
            # The string "nan" pads steps that were never logged.
            if value != "nan" and (step := number_in(key)) is not None:
                by_step.setdefault(step, {"step": step})[name] = value
    return [by_step[step] for step in sorted(by_step)]
