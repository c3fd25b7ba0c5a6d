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
    COUNTED_EPOCHS,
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
from loss_doctor.readers.text.first_line import FirstLine
from loss_doctor.readers.text.labels import split_after
from loss_doctor.readers.text.pairs import find_pairs
from loss_doctor.readers.text.prose import OPENING_CHARACTERS, is_prose
from loss_doctor.readers.text.stamps import find_stamp, stamp_fields
from loss_doctor.readers.text.tables import Tables, without_prefix

# Longer frames are dumps of data or settings. Only their start is searched.
LONGEST_FRAME = 1 << 16
_FOREIGN_DIGIT = re.compile(r"[^\D0-9]")  # `\d` would match it, but numbers are taken from ASCII digits alone
_LONGEST_HEADING = 200  # a longer line is a message
_LONGEST_TITLE = 300  # characters before a bar that may say what it counts
_LONGEST_SPLIT_TITLE = 40  # and those that may say that it is an evaluation
# A loss that comes this often in one frame is several lines run together.
_LOSSES_OF_LINES_RUN_TOGETHER = 3
_IDENTIFIER = re.compile(IDENTIFIER)
# What Ray, Docker Compose and kubectl put before each line, to say who wrote it.
_STREAM_PREFIX = re.compile(
    r"\0*(?P<name>\(\w[\w.<>]{0,60} pid=\d+[^()]{0,40}\)"
    r"|[A-Za-z][\w.-]{0,60}[-_]\d{1,3}(?= +\|)|\[pod/\S{1,200}\])(?: +\|)?"
)
_LOSS_THEN_FRACTION = re.compile(r"(?i)loss\b.{0,60}?\d\.\d")
_PYTHON_FRAME = re.compile(r'\s*File ".{1,400}", line \d')

# The dialects that match a frame, by their index in `Formats.dialects`.
_DialectMatches = dict[int, re.Match[str]]


class Meaning(NamedTuple):
    """What a frame holds."""

    records: list[list[Field]]
    event: EventKind | None = None
    stamped: bool = False  # it has a time stamp
    deciding: tuple[Span, ...] = ()  # digits that the meaning depends on
    tabular: bool = False  # it would mean something else under another header
    dialect: bool = False  # it is a known trainer's own line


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
        self._formats = options.formats
        self._vocabulary = options.vocabulary
        self._pattern = compile_pattern(options.pattern, self._vocabulary) if options.pattern else None
        self.tables = Tables(self._vocabulary)
        self.dialects: dict[int, None] = {}  # an ordered set, as `notices` is
        self.facts: dict[Fact, str] = {}
        self.notices: dict[str, None] = {}
        self._first_line = FirstLine(self._vocabulary)

    def interpret(self, frame: str) -> Meaning:
        is_sentence = not self._pattern and is_prose(frame)
        if is_sentence:
            frame = frame[:OPENING_CHARACTERS]
        if _LOSS_THEN_FRACTION.search(frame, LONGEST_FRAME):
            self.notices[f"Only the first {LONGEST_FRAME:,} characters of very long lines were read."] = None
        text = hide_escapes(frame[:LONGEST_FRAME]).replace("\u2212", "-").replace("\xa0", " ")
        if not text.isascii():
            text = _FOREIGN_DIGIT.sub("\ufffd", text)
        lowered = text.lower()
        self.facts = self._formats.facts_in(text) | self.facts
        dialects = self._formats.dialects
        matches = {index: match for index, dialect in enumerate(dialects) if (match := dialect.search(text, lowered))}
        skips = [dialects[index] for index in matches if dialects[index].skip]
        if skips:
            records = [[Field(dialect.implies)] for dialect in skips if dialect.implies]
            return Meaning(records, EventKind.LAUNCH if self._first_line.matches(text, ()) else None)
        # Without escapes the offsets shift, and they are needed only for an exit code.
        event, code_span = self._formats.event_kind(text if "code" in lowered else text.replace("\0", ""))
        stamp = find_stamp(text)
        tabular = False
        if event in GUARD_NOTES:
            fields = []
        elif self._pattern:
            fields = _group_fields(self._pattern.search(text))
        elif event is EventKind.STACK_FRAME or _PYTHON_FRAME.match(text):
            fields = []
        elif is_sentence:
            fields = self._heading(text)
        else:
            plain = blank(text, *stamp.span()) if stamp else text
            plain = _IDENTIFIER.sub(lambda found: "\t" * len(found[0]), plain)
            plain, stream = self._without_stream_prefix(plain)
            fields, tabular = self._fields(plain, matches, is_event=event is not None)
            if any(not is_made_up(field.name) for field in fields):
                fields += stream
        if event is None and self._first_line.matches(text, fields):
            event = EventKind.LAUNCH
        if stamp and fields:
            fields = stamp_fields(stamp) + fields
        deciding = tuple(filter(None, (code_span, *(field.name_span for field in fields))))
        is_dialect = any(dialects[index].format for index in matches)
        return Meaning(self._records(fields), event, stamp is not None, deciding, tabular, is_dialect)

    def _without_stream_prefix(self, text: str) -> tuple[str, list[Field]]:
        """Returns the text with any prefix that names its writer blanked out, and a field for that writer."""
        prefix = _STREAM_PREFIX.match(text)
        if prefix is None or self._vocabulary.knows(prefix["name"]):  # as in "step_100 | loss 0.3"
            return text, []
        return blank(text, *prefix.span()), [Field(STREAM + prefix["name"], name_span=prefix.span("name"))]

    def _fields(self, text: str, matches: _DialectMatches, is_event: bool) -> tuple[list[Field], bool]:
        """Returns a frame's fields, and whether it looks like a row of a table."""
        bar = find_bar(text)
        if bar:
            text = blank(text, *bar.span)
        before_bar = text[: bar.span[0]] if bar else text
        spaced = without_prefix(before_bar.replace("\0", " "))
        tabular = self.tables.may_be_row(spaced)
        fields = self.tables.row_fields(spaced) if tabular else []
        if fields and bar:
            self.facts.setdefault(Fact.RUNNING_MEAN, "")
        if not fields and not bar and self.tables.learn_header(spaced):
            return [], False
        fields = fields or self._named_fields(text, matches, bar)
        if bar:
            return self._with_bar(fields, bar, text), tabular
        if not any(self._vocabulary.mentions_loss(field.name) for field in fields):
            if not is_event and _LOSS_THEN_FRACTION.search(text):
                fields.append(Field(UNREAD_LINE))
            else:
                fields += self._heading(text)
        return fields, tabular

    def _named_fields(self, text: str, matches: _DialectMatches, bar: Bar | None) -> list[Field]:
        """Returns the fields that dialects give, and then the names and numbers in the rest of the text."""
        fields: list[Field] = []
        for index, match in matches.items():
            dialect = self._formats.dialects[index]
            self.dialects[index] = None
            self.facts.update(dict.fromkeys(dialect.facts, ""))
            fields += _group_fields(match)
            if dialect.implies:
                fields.append(Field(dialect.implies))
            if match.groupdict():
                first_group = min((match.start(name) for name in match.groupdict() if match[name]), default=0)
                text = blank(text, match.start() if dialect.implies else first_group, match.end())
        # Text after a bar's end is another writer's: the bar's title says nothing about it.
        parts = (text[: bar.end], " " * bar.end + text[bar.end :]) if bar else (text,)
        for part in parts:
            fields += find_pairs(part, self._vocabulary, is_record=bool(matches))
        if not any(self._vocabulary.means(field.name, Sense.LOSS) for field in fields):
            implied = (self._formats.dialects[index].implies_without_loss for index in matches)
            fields += [Field(name) for name in implied if name]
        return fields

    def _heading(self, text: str) -> list[Field]:
        """Returns a field for the first kind of heading that the text is, or none."""
        words = text.replace("\0", "").strip()
        if len(words) > _LONGEST_HEADING:
            return []
        for marker in self._formats.headings:
            if marker.search(words):
                wording = zlib.crc32("".join(filter(str.isalpha, words)).encode())
                return [Field(marker.means, constant=wording if marker.means is Heading.FOLD else 1)]
        return []

    def _with_bar(self, fields: list[Field], bar: Bar, text: str) -> list[Field]:
        """Returns the fields of a frame with a progress bar, whose counter is named for the kind of bar that it is."""
        vocabulary = self._vocabulary
        own = [field for field in fields if 0 <= field.start < bar.end and not field.name.startswith(("(", "column "))]
        if bar.has_counted_nothing:  # a mean of no batches is often given as inf
            own = [field for field in own if not text.startswith("inf", field.start)]
        others = [field for field in fields if not 0 <= field.start < bar.end]
        has_loss = any(vocabulary.mentions_loss(field.name) for field in own)
        title = text[: bar.span[0]].replace("\0", "")[-_LONGEST_TITLE:]
        side_bar = [Field.at(SIDE_BAR, bar.match.span("count")), *others]
        if not has_loss and bar.is_data_work(title):
            return side_bar
        shows_only_counters = all(vocabulary.means(field.name, *COUNTERS) or is_made_up(field.name) for field in own)
        if shows_only_counters:
            if vocabulary.is_evaluation(split_after("", title[-_LONGEST_SPLIT_TITLE:], vocabulary)):
                return side_bar
            return [*bar.fields(BARE_BAR), *(others or own)]
        if has_loss:
            if find_bar(text[bar.end :]) and any(vocabulary.mentions_loss(field.name) for field in others):
                self.notices["Some lines hold several draws of a progress bar, of which the first was read."] = None
            # Of what follows such a bar, only a report of an overflow is kept.
            others = [field for field in others if vocabulary.means(field.name, Sense.SKIPPED, Sense.LOSS_SCALE)]
        if bar.counts_epochs(title) and not any(vocabulary.means(field.name, *COUNTERS) for field in own):
            own = [*own, Field.at(COUNTED_EPOCHS, bar.match.span("count"))]
        return [*bar.fields(BAR), *own, *others]

    def _records(self, fields: list[Field]) -> list[list[Field]]:
        """Returns the fields as one record, or several if lines were run together. A record has each name once."""
        means = self._vocabulary.means
        losses = Counter((field.name, field.split) for field in fields if means(field.name, Sense.LOSS))
        run_together = max(losses.values(), default=0) >= _LOSSES_OF_LINES_RUN_TOGETHER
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
    """Returns a field for each named group of a match that holds a number."""
    if match is None:
        return []
    spans = {name: match.span(name) for name in match.groupdict() if match[name]}
    numbers = {name: re.compile(NUMBER).search(match.string, *span) for name, span in spans.items()}
    return [Field.at(name, number.span()) for name, number in numbers.items() if number]
