"""Progress bars: their counter and elapsed time, and where their own text ends."""

from __future__ import annotations

import re
from typing import NamedTuple

from loss_doctor.model.log import ELAPSED, total_of
from loss_doctor.readers.text.fields import Field, Span

_TQDM = re.compile(
    r"(?:\d{1,3}%\s{0,3}\|[^|]{0,500}\|\s{0,9}|\|[^|\w]{0,500}\|\s{0,9})?"
    r"(?<![\d.])(?P<count>\d{1,15})(?:/(?P<total>\d{1,15}|\?)|[a-z]{2,9}) "
    r"\[(?:(?P<hours>\d{1,5}):)?(?P<minutes>\d\d):(?P<seconds>\d\d)(?:<[\d:?]{1,12})?"
    r"(?:, {0,9}[\d.?]{1,12} ?\w{1,12}/\w{1,12})?"
)
# Keras, and the bars that copy it: a counter, then the bar or the time taken. A line that ends in a rule is a heading.
_KERAS = re.compile(
    r"(?<![\d./])(?P<count>\d{1,15})/(?P<total>\d{1,15})[\s\0]{1,30}"
    r"(?:\[[=>.]{5,}\]|[━=─╸╺\0]{10,}+(?!\s*$)|- \d+m?s )"
)
# rich and Ultralytics: the bar, then a counter.
_RICH = re.compile(r"(?:\d{1,3}% )?[━─╸╺][━─╸╺\0]{5,400}+[\s\0]{1,30}(?P<count>\d{1,15})/(?P<total>\d{1,15})")
# Bars that are not training but work on files and data, known by their unit or by a title such as "Map".
_DATA_WORK_UNIT = re.compile(
    r"(?:[kKMGT]?i?B|examples|files?|rows|shards?|ba)/s|s/ ?(?:examples|files?|rows|shards?|ba)\b"
)
_DATA_WORK_TITLE = re.compile(
    r"(?i)(?:^|[\]:|] *)(?:map|filter|resolving|running tokenizer|packing|grouping|flattening|casting|generating"
    r"|(?:down|up|pre)?load\w*|fetching|tokeniz\w+|extracting|scanning|caching|(?:pre)?processing (?:data|files)\w*"
    r"|preprocessing|reading|writing|saving|converting|formatting|applying|truncating|indexing|encoding|compiling"
    r"|building|preparing|creating|computing|calculating|copying|capturing)\b"
)
_EPOCH_UNIT = re.compile(r"(?i)epochs?/s|s/epoch")
_EPOCHS_TITLE = re.compile(r"(?i)(?<!\d )\bepochs: *$")  # a bar called "Epoch" or "3 epochs" may count batches


class Bar(NamedTuple):
    span: Span  # the bar proper, between its title and its postfix
    end: int  # of its postfix: anything later was printed by another writer
    match: re.Match[str]

    def is_data_work(self, title: str) -> bool:
        return bool(_DATA_WORK_UNIT.search(self.match[0]) or _DATA_WORK_TITLE.search(title.strip()))

    def counts_epochs(self, title: str) -> bool:
        return bool(_EPOCH_UNIT.search(self.match[0]) or _EPOCHS_TITLE.search(title))

    @property
    def has_counted_nothing(self) -> bool:
        return "<?" in self.match[0]  # tqdm cannot yet say how long is left

    def fields(self, name: str) -> list[Field]:
        """Returns the fields for its counter, which gets this name, and for its total and elapsed time."""
        groups = self.match.groupdict()
        fields = [Field.at(name, self.match.span("count"))]
        if (groups["total"] or "").isdigit():
            fields.append(Field.at(total_of(name), self.match.span("total")))
        units = {"hours": 3600.0, "minutes": 60.0, "seconds": 1.0}
        terms = tuple((self.match.span(unit), weight) for unit, weight in units.items() if groups.get(unit))
        if terms:
            fields.append(Field(ELAPSED, terms))
        return fields


def find_bar(text: str) -> Bar | None:
    if " [" in text and ":" in text and (match := _TQDM.search(text)):
        return Bar(match.span(), _closing_bracket(text, match.end()), match)
    # In "Epoch 0/2 ━━━ 1/50" a counter stands on either side, and the bar's own is the second.
    if "/" in text and (match := _RICH.search(text) or _KERAS.search(text)):
        return Bar(match.span(), len(text), match)
    return None


def _closing_bracket(text: str, start: int) -> int:
    """Returns the offset after the "]" that closes a bracket opened before `start`, or else the end of the text."""
    depth = 1
    for bracket in re.compile(r"[\[\]]").finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return bracket.end()
    return len(text)
