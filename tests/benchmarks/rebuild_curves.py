"""Rebuild a set of real training curves from the public repositories that hold their logs.

    python tests/benchmarks/rebuild_curves.py SPECS CLONES OUTPUT

CLONES holds a git clone of each repository, named `owner+name`. OUTPUT gets one curve a line, as gzipped JSON.
SPECS has one JSON object a line, which says where a curve's numbers are:

    id, repo      the curve's name, and `owner/name`
    blob          the log's git object; `commit` and `path` say where to find it by hand
    reader        csv, json, jsonl, tensorboard, wandb, mlflow or regex
    at            for json, the keys that lead to a list of rows or to a table of columns
    unit, step    "step", "epoch" or null, and the column that counts them; without one, rows are numbered from 1
    series        our name for each series, and its column; or an object with `key`, `blob` and `path`, if it is in
                  another file
    labels        copied through, if present

For regex, a column is a pattern whose first group is the number, and a step holds until the next is printed.
Of several readings at one step, the last is kept.
"""

import argparse
import csv
import gzip
import json
import math
import re
import struct
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]
MOST_READINGS = 2500
WANDB_HEADER, WANDB_BLOCK = 7, 32768


def lines(data: bytes) -> list[str]:
    return data.decode("utf-8-sig", errors="replace").splitlines()


def flat(row: Json, prefix: str = "") -> Json:
    """Nested keys are joined with dots."""
    found = {}
    for key, value in row.items():
        found |= flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return found


def read_csv(data: bytes, spec: Json) -> Iterator[Json]:
    table = csv.reader(lines(data))
    names = [name.strip() for name in next(table)]
    return (dict(zip(names, cells, strict=False)) for cells in table if cells)


def read_json(data: bytes, spec: Json) -> Iterator[Json]:
    table = json.loads(data)
    for key in spec.get("at", []):
        table = table[key]
    if isinstance(table, list):
        return map(flat, table)
    columns = {name: cells for name, cells in flat(table).items() if isinstance(cells, list)}
    length = max(map(len, columns.values()))
    return ({name: cells[row] for name, cells in columns.items() if row < len(cells)} for row in range(length))


def read_jsonl(data: bytes, spec: Json) -> Iterator[Json]:
    for line in lines(data):
        if line.startswith("{"):
            with suppress(json.JSONDecodeError):
                yield flat(json.loads(line))


def read_mlflow(data: bytes, spec: Json) -> Iterator[Json]:
    return (dict(zip(("time", "value", "step"), line.split(), strict=False)) for line in lines(data))


def read_regex(data: bytes, spec: Json) -> Iterator[Json]:
    patterns = [re.compile(pattern) for pattern in (spec["step"], *spec["series"].values()) if pattern]
    step = None
    for line in lines(data):
        row = {pattern.pattern: match[1] for pattern in patterns if (match := pattern.search(line))}
        if row:
            step = row.setdefault(spec["step"], step)
            yield row


def read_tensorboard(data: bytes, spec: Json) -> Iterator[Json]:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    start = 0
    while start + 12 <= len(data):
        stop = start + 12 + struct.unpack_from("<Q", data, start)[0]
        if stop > len(data):
            return
        event, start = Event.FromString(data[start + 12 : stop]), stop + 4
        for value in event.summary.value:
            if value.HasField("simple_value"):
                yield {"step": event.step, value.tag: value.simple_value}
            elif value.metadata.plugin_data.plugin_name == "scalars":
                yield {"step": event.step, value.tag: make_ndarray(value.tensor).item()}


def read_wandb(data: bytes, spec: Json) -> Iterator[Json]:
    """A .wandb file is a LevelDB log: records are cut into pieces, so that none crosses the edge of a block."""
    from wandb.proto.wandb_internal_pb2 import Record

    start, pieces = WANDB_HEADER, b""
    while start + WANDB_HEADER <= len(data):
        if (left := -start % WANDB_BLOCK) < WANDB_HEADER and left:
            start += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, start)
        start += WANDB_HEADER + size
        if start > len(data):
            return
        pieces += data[start - size : start]
        if kind in (1, 4):  # a whole record, or its last piece
            items, pieces = Record.FromString(pieces).history.item, b""
            if items:
                yield flat({item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items})


READERS = {
    "csv": read_csv,
    "json": read_json,
    "jsonl": read_jsonl,
    "mlflow": read_mlflow,
    "regex": read_regex,
    "tensorboard": read_tensorboard,
    "wandb": read_wandb,
}


def readings(rows: Iterable[Json], step: str | None, key: str) -> Iterator[tuple[float, float]]:
    for number, row in enumerate(rows, start=1):
        if key in row:
            with suppress(KeyError, TypeError, ValueError):  # an empty cell is no reading
                yield float(row[step] if step else number), float(row[key])


def thinned(found: Iterable[tuple[float, float]]) -> Json:
    pairs = sorted(dict(found).items())
    pairs = pairs[:: math.ceil(len(pairs) / MOST_READINGS)]
    return {
        "step": [step for step, _ in pairs],
        "value": [value if math.isfinite(value) else str(value) for _, value in pairs],
    }


def rebuild(spec: Json, clones: Path) -> Json:
    git = ["git", "-C", str(clones / spec["repo"].replace("/", "+")), "cat-file", "blob"]
    logs, series = {}, {}
    for name, place in spec["series"].items():
        blob, key = (place["blob"], place["key"]) if isinstance(place, dict) else (spec["blob"], place)
        if blob not in logs:
            logs[blob] = list(READERS[spec["reader"]](subprocess.check_output([*git, "--", blob]), spec))
        if not (found := list(readings(logs[blob], spec["step"], key))):
            raise SystemExit(f"{spec['id']}: no readings of {key} in {spec['repo']}, blob {blob}")
        series[name] = thinned(found)
    return {
        "id": spec["id"],
        "group": spec["repo"],
        "source": {"repo": spec["repo"], "blob": spec["blob"]},
        "unit": spec["unit"],
        "labels": spec.get("labels", []),
        "series": series,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("specs", "clones", "output"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    curves = [rebuild(json.loads(line), args.clones) for line in lines(args.specs.read_bytes()) if line.strip()]
    args.output.write_bytes(gzip.compress("".join(json.dumps(curve) + "\n" for curve in curves).encode(), mtime=0))
    print(f"{len(curves)} curves from {len({curve['group'] for curve in curves})} repositories")


if __name__ == "__main__":
    main()
