"""What the names that people give their numbers suggest. A name is evidence, and settles nothing by itself."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError
from loss_doctor.formats.entries import Entry
from loss_doctor.formats.markers import compiled
from loss_doctor.model.run import Clue

Words = frozenset[str]

# The weight of the word "loss". A weight of 1 is worth ten times as many readings, since length is evidence too.
FULL_WEIGHT = 4.0
_MOST_CACHED_NAMES = 1 << 16
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# "loss" inside a word, as in "logloss", but not in "colossal", "blossom", "lossless", "lossy", "glossary" or "glossa".
_GLUED_LOSS = re.compile(r"(?<!\bco)(?<!\bb)loss(?:es)?(?!less|y|ar|(?<=gloss)a\b)")


class Sense(StrEnum):
    """What a name can suggest about its numbers. names.toml has examples of each."""

    LOSS = auto()
    MAIN_LOSS = auto()  # ranks the losses of a log
    TRAINING = auto()
    EVALUATION = auto()
    AVERAGE = auto()
    PERPLEXITY = auto()
    CROSS_ENTROPY = auto()
    PEAK = auto()  # the highest value in each bucket of a chart
    SUMMARY = auto()  # marks the record that closes a run
    STEP = auto()
    BATCH = auto()  # a step that starts again each epoch
    EPOCH = auto()
    RANK = auto()
    FOLD = auto()
    STAGE = auto()
    TIME = auto()
    RATE = auto()  # the learning rate; settings files use these names
    GRAD_NORM = auto()
    LOSS_SCALE = auto()
    SKIPPED = auto()
    LOSS_OMITTED = auto()
    REWARD = auto()
    REWARD_SPREAD = auto()
    EQUAL_GROUPS = auto()  # the share of RL groups whose rewards are all the same
    CUT_OFF = auto()  # the share of completions that reached the length limit
    KL = auto()
    ENTROPY = auto()
    ACCURACY = auto()
    SCORE = auto()
    ERROR_RATE = auto()
    MEMORY = auto()
    GPU_USE = auto()
    TERM_WEIGHT = auto()
    METRIC = auto()  # some other measure, such as an accuracy or a speed
    GENERATOR = auto()
    DISCRIMINATOR = auto()
    POLICY = auto()
    VALUE = auto()
    EXPLORATION = auto()
    PREFERENCE = auto()
    CHOSEN = auto()
    REJECTED = auto()
    PAIRS_WON = auto()
    PER_TOKEN = auto()
    TIMING = auto()


COUNTERS = (Sense.STEP, Sense.EPOCH, Sense.RANK, Sense.FOLD, Sense.STAGE)
MEASURES = (
    Sense.LOSS,
    Sense.TIME,
    Sense.RATE,
    Sense.GRAD_NORM,
    Sense.LOSS_SCALE,
    Sense.SKIPPED,
    Sense.REWARD,
    Sense.TERM_WEIGHT,
    Sense.EXPLORATION,
    Sense.METRIC,
)
_KNOWN = frozenset((*COUNTERS, *MEASURES))


class NameRule(NamedTuple):
    """An entry of names.toml: evidence of some weight that the names which fit it have a sense."""

    means: Sense
    weight: float
    reason: str
    exact: frozenset[str] = frozenset()  # whole names, in lower case
    words: tuple[Words, ...] = ()  # a name must have a word from each of these
    only: Words = frozenset()  # and no word outside these
    unless: Words = frozenset()  # and none of these
    pattern: str = ""  # searched in the name as it is spelled

    @classmethod
    def parse(cls, entry: Entry, lists: Mapping[str, Words]) -> NameRule:
        entry.allow("means", "weight", "reason", "exact", "words", "only", "unless", "pattern")

        def expanded(text: str) -> Words:
            return frozenset(word for part in text.lower().split() for word in lists.get(part, (part,)))

        rule = cls(
            entry.member(entry.keys.get("means"), Sense),
            entry.get("weight", FULL_WEIGHT),
            entry.get("reason", "is a known name for it"),
            frozenset(name.lower() for name in entry.texts("exact")),
            tuple(map(expanded, entry.texts("words"))),
            expanded(entry.get("only", "")),
            expanded(entry.get("unless", "")),
            entry.pattern() if "pattern" in entry.keys else "",
        )
        if not (rule.exact or rule.words or rule.only or rule.pattern):
            raise LossDoctorError(f"{entry.label} needs exact, words, only or pattern.")
        return rule

    def matches(self, name: str, words: Sequence[str]) -> bool:
        for wanted in self.words:
            if wanted.isdisjoint(words):
                return False
        if self.only and not (words and self.only.issuperset(words)):
            return False
        if not self.unless.isdisjoint(words) or (self.exact and name.lower() not in self.exact):
            return False
        return not self.pattern or bool(compiled(self.pattern).search(name))


class _Meaning(NamedTuple):
    clues: Mapping[Sense, tuple[Clue, ...]]
    senses: frozenset[Sense]
    mentions_loss: bool


class Vocabulary:
    def __init__(self, rules: Sequence[NameRule], lists: Mapping[str, Words], translations: Mapping[str, str]) -> None:
        self.rules, self.lists, self.translations = tuple(rules), lists, translations
        self._meanings: dict[str, _Meaning] = {}

    def with_rules(self, rules: Iterable[NameRule]) -> Vocabulary:
        added = tuple(rules)
        return Vocabulary((*added, *self.rules), self.lists, self.translations) if added else self

    def with_names(self, names: Mapping[str, Sense], reason: str) -> Vocabulary:
        """Returns this vocabulary with exact names added. A name given for evaluation is that of an evaluation loss."""
        pairs = [*names.items(), *((name, Sense.LOSS) for name, sense in names.items() if sense is Sense.EVALUATION)]
        return self.with_rules(NameRule(sense, FULL_WEIGHT, reason, frozenset({name.lower()})) for name, sense in pairs)

    def words_of(self, name: str) -> tuple[str, ...]:
        """Returns the words of a name, in lower case and in English, without digits or the letter of a `3d`."""
        if not name.isascii():
            for foreign in (word for word in self.translations if not word.isascii() and word in name.lower()):
                name = name.lower().replace(foreign, f" {self.translations[foreign]} ")
        found = (
            word[0] for word in _WORD.finditer(name) if len(word[0]) > 1 or not name[: word.start()][-1:].isdigit()
        )
        spaced = " ".join(found).lower().replace("cross entropy", "crossentropy")
        return tuple(self.translations.get(word, word) for word in _GLUED_LOSS.sub(" loss ", spaced).split())

    def clues(self, name: str, sense: Sense) -> tuple[Clue, ...]:
        return self._meaning(name).clues.get(sense, ())

    def weight(self, name: str, sense: Sense) -> float:
        return sum(clue.weight for clue in self.clues(name, sense))

    def senses(self, name: str) -> frozenset[Sense]:
        return self._meaning(name).senses

    def means(self, name: str, *senses: Sense) -> bool:
        """Whether the evidence about a name is in favour of any of these senses."""
        return not self._meaning(name).senses.isdisjoint(senses)

    def mentions_loss(self, name: str) -> bool:
        """Whether a name has a word for a loss in it, as even `loss_scale` has. Readers find names on a line by it."""
        return self._meaning(name).mentions_loss

    def knows(self, name: str) -> bool:
        """Whether a name is that of a counter or of a known measure, or mentions a loss."""
        meaning = self._meaning(name)
        return meaning.mentions_loss or not meaning.senses.isdisjoint(_KNOWN)

    def is_evaluation(self, name: str) -> bool:
        return self.weight(name, Sense.EVALUATION) > self.weight(name, Sense.TRAINING)

    def _meaning(self, name: str) -> _Meaning:
        if (known := self._meanings.get(name)) is not None:
            return known
        if len(self._meanings) > _MOST_CACHED_NAMES:
            self._meanings.clear()
        found: dict[Sense, tuple[Clue, ...]] = {}
        words = self.words_of(name)
        for rule in self.rules:
            if rule.matches(name, words):
                found[rule.means] = (*found.get(rule.means, ()), Clue(rule.weight, rule.reason))
        senses = frozenset(sense for sense, clues in found.items() if sum(clue.weight for clue in clues) > 0)
        mentions_loss = any(clue.weight >= FULL_WEIGHT / 2 for clue in found.get(Sense.LOSS, ()))
        self._meanings[name] = _Meaning(found, senses, mentions_loss)
        return self._meanings[name]
