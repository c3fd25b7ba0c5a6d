"""What lossdoctor knows about logs, as data: the names of numbers, trainers' dialects, and ways to end.

The TOML files beside this one hold it all. Each entry has examples that must and must not match.
"""

from __future__ import annotations

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from loss_doctor.formats.dialects import Dialect
from loss_doctor.formats.entries import Entry, entries_of
from loss_doctor.formats.markers import Marker
from loss_doctor.formats.vocabulary import NameRule, Vocabulary
from loss_doctor.model.log import Event, EventKind, Fact, Heading, Topic

# The tables that a settings file may add to.
EXTENSIBLE = ("names", "dialects", "endings")
_SHELL_INTERRUPT, _SUBPROCESS_INTERRUPT = 130, -2  # the exit status after Ctrl-C, as each reports it


@dataclass(frozen=True)
class Formats:
    vocabulary: Vocabulary
    dialects: tuple[Dialect, ...]
    events: tuple[Marker[EventKind], ...]  # the first that matches wins
    headings: tuple[Marker[Heading], ...]
    facts: tuple[Marker[Fact], ...]
    topics: tuple[Marker[Topic], ...]

    def extended(self, tables: Mapping[str, object]) -> Formats:
        """Returns these formats with a user's entries in front. Each entry is checked against its own examples."""
        own = {name: entries_of(tables.get(name, []), name) for name in EXTENSIBLE}
        names = [NameRule.parse(entry, self.vocabulary.lists) for entry in own["names"]]
        dialects = [Dialect.parse(entry) for entry in own["dialects"]]
        endings = [Marker.parse(entry, EventKind) for entry in own["endings"]]
        vocabulary = self.vocabulary.with_rules(names)
        for entry, rule in zip(own["names"], names, strict=True):
            entry.check(lambda name, rule=rule: rule.matches(name, vocabulary.words_of(name)))  # type: ignore[misc]
        for entry, marker in zip(own["dialects"] + own["endings"], [*dialects, *endings], strict=True):
            entry.check(marker.search)  # type: ignore[attr-defined]
        return Formats(
            vocabulary, (*dialects, *self.dialects), (*endings, *self.events), self.headings, self.facts, self.topics
        )

    def event_kind(self, text: str) -> tuple[EventKind | None, tuple[int, int] | None]:
        """Returns the kind of event on a line, or None, and the span of the exit code if that decided the kind."""
        lowered = text.lower()
        for marker in self.events:
            if match := marker.search(text, lowered):
                if "code" not in match.groupdict():
                    return marker.means, None
                return exit_kind(int(match["code"][:9])), match.span("code")
        return None, None

    def facts_in(self, text: str) -> dict[Fact, str]:
        """Returns the facts that a text states. A value is its pattern's first group that matched, less any commas."""
        # Some scripts print their own source, where a parameter's default is not what the run used.
        if text.lstrip().startswith("def "):
            return {}
        lowered = text.lower()
        found = ((marker.means, marker.search(text, lowered)) for marker in self.facts)
        return {fact: next(filter(None, match.groups()), "").replace(",", "") for fact, match in found if match}

    def topics_of(self, text: str) -> frozenset[Topic]:
        lowered = text.lower()
        return frozenset(marker.means for marker in self.topics if marker.search(text, lowered))

    def exit_event(self, status: int, row: int, kind: EventKind | None = None) -> Event:
        text = f"The job exited with code {status}"
        return Event(kind or exit_kind(status), text, row, topics=self.topics_of(text))

    @cached_property
    def cues(self) -> Mapping[str, Sequence[Marker[Any] | Dialect]]:
        """The entries by their cues: words of which one is in any line that they match. "" has those with no cue."""
        dialects = (dialect for dialect in self.dialects if not dialect.skip)
        markers: tuple[Marker[Any] | Dialect, ...] = (*dialects, *self.events, *self.headings, *self.facts)
        cued: dict[str, list[Marker[Any] | Dialect]] = {}
        for marker in markers:
            for cue in marker.cues:
                cued.setdefault(cue, []).append(marker)
        return cued


def exit_kind(status: int) -> EventKind:
    if status in (_SHELL_INTERRUPT, _SUBPROCESS_INTERRUPT):
        return EventKind.INTERRUPT
    return EventKind.LAUNCHER if status else EventKind.FINISH


@cache
def document(name: str) -> dict[str, Any]:
    """Returns the content of one of the TOML files beside this one."""
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text("utf-8"))


def table(file: str, name: str) -> list[Entry]:
    return entries_of(document(file)[name], name)


@cache
def built_in() -> Formats:
    names = document("names")
    lists = {name: frozenset(words.split()) for name, words in names["lists"].items()}
    translations = {foreign: word for word, spellings in names["translations"].items() for foreign in spellings.split()}
    return Formats(
        Vocabulary([NameRule.parse(entry, lists) for entry in table("names", "names")], lists, translations),
        tuple(map(Dialect.parse, table("dialects", "dialects"))),
        tuple(Marker.parse(entry, EventKind) for entry in table("endings", "endings") + table("markers", "milestones")),
        tuple(Marker.parse(entry, Heading) for entry in table("markers", "headings")),
        tuple(Marker.parse(entry, Fact) for entry in table("markers", "facts")),
        tuple(Marker.parse(entry, Topic) for entry in table("endings", "topics")),
    )
