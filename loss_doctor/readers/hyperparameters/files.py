"""Settings files: JSON, YAML, TOML, or a saved argument dump."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from loss_doctor.errors import LossDoctorError
from loss_doctor.model import limits
from loss_doctor.model.hyperparameters import Hyperparameters
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.hyperparameters.dumps import dumped_in
from loss_doctor.readers.hyperparameters.versions import versions_in
from loss_doctor.readers.stream import TextStream

REQUIREMENTS = "requirements.txt"  # wandb and MLflow save one with each run
_LARGEST_FILE = limits.MB  # a larger one holds data, not settings
_MERGE_KEY = "<<"
_MOST_MERGED = 200  # entries that one merge key brings in; a short file could have each bring thousands
_PARSERS: dict[str, Callable[[str], object]] = {".json": json.loads, ".toml": tomllib.loads, ".txt": dumped_in}


def read_settings_file(file: Path) -> Hyperparameters:
    """Returns the settings in a file, or raises a LossDoctorError whose message fits after the file's name."""
    try:
        if file.stat().st_size > _LARGEST_FILE:
            raise LossDoctorError(f"it is larger than {_LARGEST_FILE // limits.MB} MB")
        text = decode(next(TextStream(file).chunks(_LARGEST_FILE), b""))
        parse = versions_in if file.name == REQUIREMENTS else _PARSERS.get(file.suffix, _yaml)
        document = parse(text) if text.strip() else {}
    except OSError as error:
        raise LossDoctorError(error.strerror or "it cannot be read") from error
    except (ValueError, RecursionError) as error:
        raise LossDoctorError(f"it is not valid {file.suffix[1:].upper()}") from error
    return _unwrapped(document) if isinstance(document, dict) else {}


def _unwrapped(document: dict[str, Any]) -> Hyperparameters:
    """Unwraps wandb's config.yaml, which has each setting as `lr: {desc: null, value: 0.1}` beside notes of its own."""
    own = {key: entry for key, entry in document.items() if key not in ("_wandb", "wandb_version")}
    if all(isinstance(entry, dict) and entry.keys() - {"desc"} == {"value"} for entry in own.values()):
        return {key: entry["value"] for key, entry in own.items()}
    return own


def _yaml(text: str) -> object:
    """Parses YAML from the parser's events. Loaders refuse Lightning's Python tags or obey them, and recurse in C."""
    import yaml

    documents: list[object] = []
    unclosed: list[tuple[str | None, list[object]]] = [(None, documents)]
    anchored: dict[str | None, object] = {}
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.CollectionStartEvent):
                unclosed.append((event.anchor, []))
                if len(unclosed) > limits.JSON_DEPTH:
                    raise ValueError("nested too deeply")
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, items = unclosed.pop()
                anchored[anchor] = _mapping(items) if isinstance(event, yaml.MappingEndEvent) else items
                unclosed[-1][1].append(anchored[anchor])
            elif isinstance(event, yaml.ScalarEvent):
                # The tag is all that there is to `!!python/name:torch.optim.Adam ''`.
                anchored[event.anchor] = event.value or (event.tag or "").partition("python/name:")[2]
                unclosed[-1][1].append(anchored[event.anchor])
            elif isinstance(event, yaml.AliasEvent):
                unclosed[-1][1].append(anchored.get(event.anchor))
    except yaml.YAMLError as error:
        raise ValueError(error) from error
    return next(iter(documents), None)


def _mapping(items: list[object]) -> dict[str, object]:
    """Returns a YAML mapping from its keys and values in turn, with what its merge key brings in."""
    mapping = {key: value for key, value in zip(items[::2], items[1::2], strict=True) if isinstance(key, str)}
    bases = mapping.pop(_MERGE_KEY, None)
    if not isinstance(bases, list):
        bases = [bases]
    inherited = (base for base in bases[:_MOST_MERGED] if isinstance(base, dict))
    for key, value in islice((item for base in inherited for item in base.items()), _MOST_MERGED):
        mapping.setdefault(key, value)
    # A subclass of dict, such as Lightning's AttributeDict, is dumped with its entries one level down.
    entries = mapping.get("dictitems")
    return entries if isinstance(entries, dict) else mapping
