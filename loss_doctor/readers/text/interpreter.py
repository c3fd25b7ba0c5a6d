"""Works out what one frame holds. It runs once for each distinct shape, so it can afford to be thorough."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError
from loss_doctor.formats.numbers import NUMBER
from loss_doctor.formats.vocabulary import COUNTERS, Sense, Vocabulary
from loss_doctor.model.log import (
    BAR,
    BARE_BAR,
    GUARD_NOTES,
    SIDE_BAR,
    STREAM,
    UNREAD_LINE,
    EventKind,
    Fact,
    Heading,
    is_made_up,
)
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.text.bars import Bar, find_bar
from loss_doctor.readers.text.fields import IDENTIFIER, Field, Span, blank, hide_escapes
from loss_doctor.readers.text.labels import split_after
from loss_doctor.readers.text.pairs import find_pairs
from loss_doctor.readers.text.prose import OPENING_CHARACTERS, is_prose
from loss_doctor.readers.text.stamps import find_stamp, stamp_fields
from loss_doctor.readers.text.tables import Tables, without_prefix

# Longer frames are dumps of data or settings. Only their start is searched.
LONGEST_FRAME = 1 << 16
_FOREIGN_DIGIT = re.compile(r"[^\D0-9]")  # `\d` would match it, but numbers are taken from ASCII digits alone
_LONGEST_HEADING, _LONGEST_TITLE, _LONGEST_SPLIT_TITLE = 200, 300, 40
# A loss that comes this often in one frame is several lines run together.
_RUN_TOGETHER = 3
_IDENTIFIER = re.compile(IDENTIFIER)
# What Ray, Docker Compose and kubectl put before each line, to say who wrote it.
_STREAM_PREFIX = re.compile(
    r"\0*(?P<name>\(\w[\w.<>]{0,60} pid=\d+[^()]{0,40}\)"
    r"|[A-Za-z][\w.-]{0,60}[-_]\d{1,3}(?= +\|)|\[pod/\S{1,200}\])(?: +\|)?"
)
_LOSS_THEN_FRACTION = re.compile(r"(?i)loss\b.{0,60}?\d\.\d")


class Meaning(NamedTuple):
    records: list[list[Field]]
    event: EventKind | None = None
    stamped: bool = False
    deciding: tuple[Span, ...] = ()  # digits that the meaning hangs on
    tabular: bool = False  # it would mean something else under another header
    dialect: bool = False


_PYTHON_FRAME = re.compile(r'\s*File ".{1,400}", line \d')


def compile_pattern(pattern: str, vocabulary: Vocabulary) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise LossDoctorError(f"--pattern is not a regular expression: {error}.") from error
    if not any(map(vocabulary.mentions_loss, compiled.groupindex)):
        raise LossDoctorError(r"--pattern needs a group named loss, as in 'it (?P<step>\d+) J (?P<loss>\S+)'.")
    return compiled


class Interpreter:
    def __init__(self, options: ReadOptions) -> None:
        self._formats, self._vocabulary = options.formats, options.vocabulary
        self._pattern = compile_pattern(options.pattern, self._vocabulary) if options.pattern else None
        self.tables = Tables(self._vocabulary)
        self.dialects: dict[int, None] = {}
        self.facts: dict[Fact, str] = {}
        self.notices: dict[str, None] = {}

    def interpret(self, frame: str) -> Meaning:
        is_sentence = not self._pattern and is_prose(frame)
        frame = frame[:OPENING_CHARACTERS] if is_sentence else frame
        if _LOSS_THEN_FRACTION.search(frame, LONGEST_FRAME):
            self.notices[f"Only the first {LONGEST_FRAME:,} characters of very long lines were read."] = None
        text = hide_escapes(frame[:LONGEST_FRAME]).replace("\u2212", "-").replace("\xa0", " ")
        text = text if text.isascii() else _FOREIGN_DIGIT.sub("\ufffd", text)
        lowered = text.lower()
        self.facts = self._formats.facts_in(text) | self.facts
        spoken = {n: match for n, one in enumerate(self._formats.dialects) if (match := one.search(text, lowered))}
        if skips := [self._formats.dialects[number] for number in spoken if self._formats.dialects[number].skip]:
            return Meaning([[Field(dialect.implies)] for dialect in skips if dialect.implies])
        # Without escapes the offsets shift, and they are needed only for an exit code.
        event, code = self._formats.event_kind(text if "code" in lowered else text.replace("\0", ""))
        stamp = find_stamp(text)
        if event in GUARD_NOTES:
            fields, tabular = [], False
        elif self._pattern:
            fields, tabular = _group_fields(self._pattern.search(text)), False
        elif event is EventKind.STACK_FRAME or (event is None and _PYTHON_FRAME.match(text)):
            fields, tabular = [], False
        elif is_sentence:
            fields, tabular = self._heading(text), False
        else:
            plain = _IDENTIFIER.sub(lambda found: "\t" * len(found[0]), blank(text, *stamp.span()) if stamp else text)
            plain, stream = self._without_stream_prefix(plain)
            fields, tabular = self._fields(plain, spoken, is_event=event is not None)
            fields += stream if any(not is_made_up(field.name) for field in fields) else []
        if stamp and fields:
            fields = stamp_fields(stamp) + fields
        deciding = tuple(filter(None, (code, *(field.name_span for field in fields))))
        is_dialect = any(self._formats.dialects[number].format for number in spoken)
        return Meaning(self._records(fields), event, stamp is not None, deciding, tabular, is_dialect)

    def _without_stream_prefix(self, text: str) -> tuple[str, list[Field]]:
        prefix = _STREAM_PREFIX.match(text)
        if prefix is None or self._vocabulary.knows(prefix["name"]):  # as in "step_100 | loss 0.3"
            return text, []
        return blank(text, *prefix.span()), [Field(STREAM + prefix["name"], name_span=prefix.span("name"))]

    def _fields(self, text: str, spoken: dict[int, re.Match[str]], is_event: bool) -> tuple[list[Field], bool]:
        if bar := find_bar(text):
            text = blank(text, *bar.span)
        spaced = without_prefix(text.replace("\0", " ")[: bar.span[0] if bar else None])
        tabular = self.tables.may_be_row(spaced)
        fields = self.tables.row_fields(spaced) if tabular else []
        if fields and bar:
            self.facts.setdefault(Fact.RUNNING_MEAN, "")
        if not fields and not bar and self.tables.learn_header(spaced):
            return [], False
        fields = fields or self._named_fields(text, spoken, bar)
        if bar:
            return self._with_bar(fields, bar, text), tabular
        if not any(self._vocabulary.mentions_loss(field.name) for field in fields):
            fields += [Field(UNREAD_LINE)] if not is_event and _LOSS_THEN_FRACTION.search(text) else self._heading(text)
        return fields, tabular

    def _named_fields(self, text: str, spoken: dict[int, re.Match[str]], bar: Bar | None) -> list[Field]:
        fields: list[Field] = []
        for number, match in spoken.items():
            dialect = self._formats.dialects[number]
            self.dialects[number] = None
            self.facts.update(dict.fromkeys(dialect.facts, ""))
            fields += _group_fields(match) + [Field(dialect.implies)] * bool(dialect.implies)
            if match.groupdict():
                first_group = min((match.start(name) for name in match.groupdict() if match[name]), default=0)
                text = blank(text, match.start() if dialect.implies else first_group, match.end())
        # Text glued to a bar is another writer's: the bar's title says nothing about it.
        for part in (text[: bar.end], " " * bar.end + text[bar.end :]) if bar else (text,):
            fields += find_pairs(part, self._vocabulary, is_record=bool(spoken))
        if not any(self._vocabulary.means(field.name, Sense.LOSS) for field in fields):
            fields += [Field(name) for n in spoken if (name := self._formats.dialects[n].implies_without_loss)]
        return fields

    def _heading(self, text: str) -> list[Field]:
        words = text.replace("\0", "").strip()
        if len(words) > _LONGEST_HEADING:
            return []
        wording = zlib.crc32("".join(filter(str.isalpha, words)).encode())
        return [
            Field(marker.means, constant=wording if marker.means is Heading.FOLD else 1)
            for marker in self._formats.headings
            if marker.search(words)
        ][:1]

    def _with_bar(self, fields: list[Field], bar: Bar, text: str) -> list[Field]:
        own = [field for field in fields if 0 <= field.start < bar.end and not field.name.startswith(("(", "column "))]
        glued = [field for field in fields if not 0 <= field.start < bar.end]
        has_loss = any(self._vocabulary.mentions_loss(field.name) for field in own)
        title = text[: bar.span[0]].replace("\0", "")[-_LONGEST_TITLE:]
        side_bar = [Field.at(SIDE_BAR, bar.match.span("count")), *glued]
        if not has_loss and bar.is_a_chore(title):
            return side_bar
        if not all(self._vocabulary.means(field.name, *COUNTERS) or is_made_up(field.name) for field in own):
            overflows = (
                field for field in glued if self._vocabulary.means(field.name, Sense.SKIPPED, Sense.LOSS_SCALE)
            )
            if has_loss and find_bar(text[bar.end :]) and any(self._vocabulary.mentions_loss(f.name) for f in glued):
                self.notices["Some lines hold several draws of a progress bar, of which the first was read."] = None
            return [*bar.fields(BAR), *own, *(overflows if has_loss else glued)]
        if self._vocabulary.is_evaluation(split_after("", title[-_LONGEST_SPLIT_TITLE:], self._vocabulary)):
            return side_bar
        return [*bar.fields(BARE_BAR), *(glued or own)]

    def _records(self, fields: list[Field]) -> list[list[Field]]:
        """One record, unless several lines were run together. Within a record, a name is taken once."""
        losses = Counter((f.name, f.split) for f in fields if self._vocabulary.means(f.name, Sense.LOSS))
        run_together = max(losses.values(), default=0) >= _RUN_TOGETHER
        records: list[dict[str, Field]] = [{}]
        for field in fields:
            if earlier := records[-1].get(field.name):
                if run_together:
                    records.append({})
                elif field.split != earlier.split:
                    field = field._replace(name=f"{field.split} {field.name}")
                elif self._vocabulary.mentions_loss(field.name):
                    field = field._replace(name=f"{field.name} (second)")
            records[-1].setdefault(field.name, field)
        return [list(record.values()) for record in records if record]


def _group_fields(match: re.Match[str] | None) -> list[Field]:
    if match is None:
        return []
    spans = {name: match.span(name) for name in match.groupdict() if match[name]}
    numbers = {name: re.compile(NUMBER).search(match.string, *span) for name, span in spans.items()}
    return [Field.at(name, number.span()) for name, number in numbers.items() if number]
