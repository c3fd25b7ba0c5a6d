"""Memory and GPU use that a record or a table holds as text: "20.1GiB", "20.1/80 GiB", "45 %"."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from loss_doctor.formats.vocabulary import Sense, Vocabulary
from loss_doctor.model.log import total_of

SIZE_UNIT = r"(?i:[KMGT]i?B|[MG])(?![A-Za-z])"
_NUMBER = r"\d{1,20}(?:\.\d{1,20})?"
_AMOUNT = re.compile(rf"({_NUMBER}) ?({SIZE_UNIT}|%)?(?: ?/ ?({_NUMBER}) ?({SIZE_UNIT})?)?")


class Amount(NamedTuple):
    name: str
    unit: str
    value: float


def has_amounts(name: str, vocabulary: Vocabulary) -> bool:
    return vocabulary.means(name, Sense.MEMORY, Sense.GPU_USE)


def amounts_in(name: str, text: str) -> Iterator[Amount]:
    """Yields the amount in a text such as "20.1/80 GiB", and then its limit if the text gives one."""
    if match := _AMOUNT.fullmatch(text.strip()):
        value, unit, limit, limit_unit = match.groups("")
        yield Amount(name, unit or limit_unit, float(value))
        if limit:
            yield Amount(total_of(name), limit_unit or unit, float(limit))
