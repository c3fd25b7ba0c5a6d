"""Works out what one frame holds. It runs once for each distinct shape, so it can afford to be thorough."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.log import (
    BAR,
    EVALUATION_BAR,
    EVALUATION_NOTICE,
    IDLE_BAR,
    LEADING_NUMBER,
    EventKind,
    Fact,
    Role,
)
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.markers import EVENTS, FACTS, facts_in, find_event
from loss_doctor.readers.text.bars import Bar, find_bar
from loss_doctor.readers.text.dialects import DIALECTS, Dialect
from loss_doctor.readers.text.fields import NUMBER, Field, Span, blank, hide_escapes
from loss_doctor.readers.text.json_lines import is_json_object, json_fields, wrapped_message
from loss_doctor.readers.text.pairs import find_pairs
from loss_doctor.readers.text.stamps import find_stamp, stamp_fields
from loss_doctor.readers.text.tables import Tables
from loss_doctor.vocabulary import EVAL_WORDS, TRAIN_WORDS, TRANSLATIONS, role_of, words_of

# Longer frames are dumps of data or settings. Only their start is searched.
LONGEST_FRAME = 1 << 16
_MOST_UNREAD_NAMES = 200
_LONGEST_NOTICE = 100
# A report that landed in the job's own log quotes readings and errors.
_OUR_OWN_WORDS = re.compile(r"lossdoctor[:|] |^  (?:[^\s:]{2,20}:|line )\d+  \S|^(?:error|warning|info)\[[a-z-]+\]  ")
_DIGIT = re.compile(r"\d")
# A loss that comes this often in one frame is several lines run together.
_RUN_TOGETHER = 3
_LOSSES = (Role.LOSS, Role.EVAL_LOSS)
_CUES = ("loss", "step", "iter", "epoch", "batch", "norm", "lr", "rate", "xent", "nll", "mse", "bce", "cost", "ppl",
         "perplexity", "entropy", "objective", "elbo", "reward", " l_", "g_", "errg", *TRANSLATIONS)  # fmt: skip


class Meaning(NamedTuple):
    records: list[list[Field]]
    event: EventKind | None = None
    stamped: bool = False
    deciding: tuple[Span, ...] = ()  # digits that the meaning hangs on
    tabular: bool = False  # it would mean something else under another header


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise LossDoctorError(f"--pattern is not a regular expression: {error}.") from error
    if not any(role_of(name) is Role.LOSS for name in compiled.groupindex):
        raise LossDoctorError(r"--pattern needs a group named loss, as in 'it (?P<step>\d+) J (?P<loss>\S+)'.")
    return compiled


class Interpreter:
    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.tables = Tables(options)
        self.dialects: dict[str, Dialect] = {}
        self.facts: dict[Fact, str] = {}
        self.unread: dict[str, None] = {}
        self.notices: dict[str, None] = {}
        self.loss_styles: set[str] = set()
        self._idle_searches = 0
        self._pattern = compile_pattern(options.pattern) if options.pattern else None
        self._cues = (*_CUES, options.loss.lower()) if options.loss else _CUES
        self._all_cues = {*self._cues, *(cue for marker in (*EVENTS, *FACTS) for cue in marker.cues), "val", "test"}

    def interpret(self, frame: str, line: int) -> Meaning:
        if len(frame) > LONGEST_FRAME and re.search(r"(?i)loss\W{1,4}\d", frame[LONGEST_FRAME:]):
            self.notices[f"Only the first {LONGEST_FRAME:,} characters of very long lines were read."] = None
        text = hide_escapes(frame[:LONGEST_FRAME]).replace("\u2212", "-").replace("\xa0", " ")
        lowered = text.lower()
        if _OUR_OWN_WORDS.search(text):
            return Meaning([])
        if not (self._pattern or _may_matter(lowered, self._all_cues)):
            return Meaning([], stamped=find_stamp(text) is not None)
        self.facts = facts_in(text, line) | self.facts
        if is_json_object(text) and (message := wrapped_message(text)):
            text = " " * message[0] + text[slice(*message)].replace("\\n", "  ").replace("\\t", "\t ")
            event, code = find_event(text.strip(), lowered)[0], None
        else:
            # Without escapes the offsets shift, and they are needed only for an exit code.
            event, code = find_event(text if "code" in lowered else text.replace("\0", ""), lowered)
        deciding = [code] if code else []
        if not self._pattern and is_json_object(text):
            fields, stamp, tabular = json_fields(text, self.options), None, False
            event = event if event is EventKind.FINISH else None
            self._note_style("json", fields)
        else:
            stamp = find_stamp(text)
            fields, tabular = self._text_fields(blank(text, *stamp.span(), "\t") if stamp else text, text, lowered)
            self._note_style("text", fields)
            if not fields and _announces_evaluation(text):
                return Meaning([[Field(EVALUATION_NOTICE, Role.BUSY)]], event, stamp is not None)
        fields = self._kept(fields)
        if stamp and fields:
            fields = stamp_fields(stamp) + fields
        deciding += [field.name_span for field in fields if field.name_span]
        return Meaning(_records(fields), event, stamp is not None, tuple(deciding), tabular)

    def _note_style(self, style: str, fields: list[Field]) -> None:
        if any(field.role is Role.LOSS for field in fields):
            self.loss_styles.add(style)

    def _kept(self, fields: list[Field]) -> list[Field]:
        for field in fields:
            if field.role is Role.OTHER and len(self.unread) < _MOST_UNREAD_NAMES:
                self.unread[field.name] = None
        if all(field.role in (Role.OTHER, Role.RANK, Role.TIME, Role.RUN) for field in fields):
            return []
        return [field for field in fields if self.options.keeps(field.role)]

    def _text_fields(self, text: str, whole: str, lowered: str) -> tuple[list[Field], bool]:
        if self._pattern:
            match = self._pattern.search(whole)
            return (self._group_fields(match, {}) if match else []), False
        bar = find_bar(text)
        if bar:
            text = blank(text, *bar.span, "\t")
        spaced = text.replace("\0", " ")[: bar.span[0] if bar else None]
        tabular = self.tables.may_be_row(spaced)
        fields = self.tables.row_fields(spaced) if tabular else []
        cued = any(cue in lowered for cue in self._cues)
        if not fields and (cued or "obj" in lowered) and self.tables.learn_header(spaced):
            return [], False
        if not fields:
            fields = self._named_fields(text, whole, lowered, bar, search_pairs=cued)
        elif bar:
            self.facts.setdefault(Fact.RUNNING_MEAN, "")
        return (_with_bar(fields, bar, text) if bar else fields), tabular

    def _named_fields(self, text: str, whole: str, lowered: str, bar: Bar | None, search_pairs: bool) -> list[Field]:
        fields: list[Field] = []
        matched = []
        for dialect in DIALECTS:
            if dialect.cue in lowered and (match := dialect.search(whole)):
                if dialect.ignored:
                    return []
                matched.append(dialect)
                self.dialects.setdefault(dialect.pattern, dialect)
                self.facts.update(dict.fromkeys(dialect.facts, ""))
                fields += self._group_fields(match, dialect.roles)
                if dialect.implies:
                    fields.append(Field(*dialect.implies))
                if match.groupdict():
                    first_group = min((match.start(name) for name in match.groupdict() if match[name]), default=0)
                    text = blank(text, match.start() if dialect.implies else first_group, match.end(), "\t")
        if search_pairs or matched:
            # Text glued to a bar is another writer's: the bar's title says nothing about it.
            parts = [text[: bar.end], " " * bar.end + text[bar.end :]] if bar else [text]
            roles = {name: role for dialect in matched for name, role in dialect.roles.items()}
            for part in parts:
                fields += [f._replace(role=roles.get(f.name, f.role)) for f in find_pairs(part, self.options)]
        elif not self.loss_styles and self._idle_searches < _MOST_UNREAD_NAMES:  # to say what --loss could name
            self._idle_searches += 1
            self._kept([field for field in find_pairs(text, self.options) if field.role is Role.OTHER])
        if not any(field.role in _LOSSES for field in fields):
            fields += [Field(*dialect.without_loss) for dialect in matched if dialect.without_loss]
        return fields

    def _group_fields(self, match: re.Match[str], roles: Mapping[str, Role]) -> list[Field]:
        numbers = {
            name: re.compile(NUMBER).search(match.string, *match.span(name))
            for name in match.groupdict()
            if match[name]
        }
        return [
            Field.at(name, roles.get(name) or self.options.role(name), number.span())
            for name, number in numbers.items()
            if number
        ]


def _may_matter(lowered: str, cues: set[str]) -> bool:
    """Generated text gives every line a shape of its own, so prose must be dismissed quickly."""
    return bool(_DIGIT.search(lowered)) or any(map(lowered.__contains__, cues))


def _announces_evaluation(text: str) -> bool:
    words = set(words_of(text)) if len(text) <= _LONGEST_NOTICE and "/" not in text else set()
    return bool(words & EVAL_WORDS) and not words & TRAIN_WORDS


def _with_bar(fields: list[Field], bar: Bar, text: str) -> list[Field]:
    def inside(field: Field) -> bool:
        return bool(field.terms) and field.terms[0][0][0] < bar.end

    own, glued = [f for f in fields if inside(f)], [f for f in fields if not inside(f)]
    if any(field.role in _LOSSES for field in own):
        return [*bar.fields(shows_loss=True), *own, *(f for f in glued if f.role in (Role.SKIPPED, Role.LOSS_SCALE))]
    if set(words_of(text[max(0, bar.span[0] - 40) : bar.span[0]])) & EVAL_WORDS:
        return [Field.at(EVALUATION_BAR, Role.BUSY, bar.match.span("count")), *glued]
    return [*bar.fields(shows_loss=False), *(f for f in own if f.role is Role.EPOCH and not glued), *glued]


def _records(fields: list[Field]) -> list[list[Field]]:
    """One record, unless several lines were run together. Within a record, a name is taken once."""
    losses = Counter(field.name for field in fields if field.role is Role.LOSS)
    run_together = max(losses.values(), default=0) >= _RUN_TOGETHER
    records: list[dict[str, Field]] = [{}]
    for field in fields:
        if field.name in records[-1] and run_together:
            records.append({})
        elif field.name in records[-1] and field.role is Role.LOSS:
            field = field._replace(name=f"{field.name} (second)")
        records[-1].setdefault(field.name, field)
    return [list(record.values()) for record in records if record]


def counters_of(record: list[Field]) -> tuple[str, ...]:
    """The counters on a record, which tell lines of one kind from lines of another."""
    names = {field.name for field in record if field.role in (Role.STEP, Role.EPOCH)} - {IDLE_BAR, LEADING_NUMBER}
    return (BAR,) if BAR in names else tuple(sorted(names))
