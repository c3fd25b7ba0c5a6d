"""Names and their numbers in free text: `key: value`, `key=value`, `key value` and printed dicts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from loss_doctor.model import COUNTER, Role, total_of
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.text.fields import NUMBER, Field, Span
from loss_doctor.vocabulary import EVAL_WORDS, TRAIN_WORDS, role_of, word_set, words_of

_LABEL_CHARACTERS = 120
_MOST_WORDS = 3
_COUNTERS = (Role.STEP, Role.EPOCH, Role.RANK)
_LOSSES = (Role.LOSS, Role.EVAL_LOSS)

_VALUE = re.compile(
    # A number stands alone, or is glued to a counter's name as in "epoch3".
    r"(?:(?<![\w.])(?<![A-Za-z][-@])|(?<=[^\x00-\x7f])|(?<=\.\.)|(?<=[Ee]poch)|(?<=[Bb]atch)|(?<=[Ss]tep)|(?<=[Ii]ter)"
    r"|(?<=rank)|(?<=[Ll]oss)(?=\d+\.\d)|(?<=[Ee]poch[-_])|(?<=[Ss]tep[-_])|(?<=[Ll]oss-)(?=\d+\.\d))"
    rf"(?P<number>\d{{1,3}}(?:,\d{{3}})+(?:\.\d+)?(?![\d,])|{NUMBER})"
    r"(?:[\s\0]{0,12}(?:/|of )[\s\0]{0,12}(?P<total>\d[\d,]*\d|\d)(?![\d.]\d|/))?"
)
_WRAPPER = re.compile(r"(?:(?:tf\.)?[Tt]ensor|(?:np|numpy)\.float\d+|(?:Device)?[Aa]rray|Variable)\([\[\s]*$")
_SEPARATORS = " \t\0:：='\"([#*>→"
_FILLER = re.compile(r"[ _](?:is|was|of|value|to|at)$|\s*-+$")
_ASIDE = re.compile(r"\s?[(\[]([A-Za-z][\w -]{0,20})[)\]]$")
_PHRASE = re.compile(r"[|,;:=\[\]{}()<>'\"\t*，：│┃!#]| - |  |(?<![Aa]vg)\. |\.\.|--")
_LOSS_AT = re.compile(r"(?i)(.*(?:loss|cost)) (?:at|after|for|in|on|of|@)(?: the)? (?:global )?(\w+)$")
_PHASE = re.compile(r"(?<![\w/.\\-])[A-Za-z]{3,10}(?![\w/\\-]|\.\w)|验证|测试|训练")
_NAMED_PHASE = re.compile(r"""(?i)\b(?:split|mode|phase|stage|subset)["']?\s?[:=]\s?["']?([a-z]+)""")
_NOISE_WORDS = word_set("info debug warning warn root stdout stderr and with the a ms s sec it main __main__ -")
# Before a counter's name, these make it a setting or a tally.
_NOT_COUNTING = word_set(
    "total max maximum num of per warmup save logging accumulation skipped nan every best optimization micro mask "
    "remaining last size lora world from start"
)


class _Label(NamedTuple):
    words: list[str]
    span: Span
    explicit: bool  # followed by ":" or "=", not just by a space


def find_pairs(text: str, options: ReadOptions) -> Iterator[Field]:
    """Every named number, in order. A loss on a line about validation gets the role of an evaluation loss."""
    named = _NAMED_PHASE.search(text)
    phase = named[1] if named and named[1].lower() in EVAL_WORDS else ""
    position, promised = 0, ""
    for match in _VALUE.finditer(text):
        start = max(position, match.start() - _LABEL_CHARACTERS)
        label = _label(text, start, match.start())
        name = _name(label.words, options) or promised
        role = options.role(name) if name else Role.OTHER
        following = text[match.end() : match.end() + 12]
        if not match["number"][-1].isdigit() and role is Role.OTHER and not label.explicit:
            continue  # "nan" as a word, as in "number of nan iterations"
        if role is Role.OTHER and not label.explicit and re.match(r"""\w*["']?[:=](?!\d\d)""", following) and name:
            continue  # the end of a name, as in "layer 2: ..."
        phase = _phase_after(phase, text[position : match.start()])
        promised = ""
        if role in _COUNTERS and (sentence := _LOSS_AT.match(" ".join(label.words))):
            promised = _name(sentence[1].split(), options)
        if match["total"] and match["number"].isdigit() and role is Role.OTHER and _may_count(name, label):
            name, role = COUNTER, Role.STEP
        if role is Role.LOSS and phase and not options.is_chosen(name) and not set(words_of(name)) & TRAIN_WORDS:
            name, role = f"{phase} {name}", Role.EVAL_LOSS
            role = Role.LOSS if options.is_chosen(name) else role
        span = match.span("number")
        if role in _COUNTERS and match["number"].startswith("-"):
            span = (span[0] + 1, span[1])
        if name and _plausible(role, match["number"], following):
            yield Field.at(name, role, span, label.span if role in _LOSSES or role is Role.OTHER else None)
            if match["total"] and role is Role.STEP:
                yield Field.at(total_of(name), Role.TOTAL, match.span("total"))
        position = match.end() + len(re.match(r"[A-Za-z%]{0,4}\b|", following)[0])  # type: ignore[index]


def _may_count(name: str, label: _Label) -> bool:
    """A bare "12/500" counts steps. "Accuracy: 9/10" does not."""
    return not name or not label.explicit or name.lower() in TRAIN_WORDS | {"progress"}


def _plausible(role: Role, number: str, following: str) -> bool:
    if role in _COUNTERS:
        timed = re.match(r":\d\d\b|\s?(?:ms|s|sec|seconds|%)(?![\w:=])", following)
        return not timed and number[-1].isdigit() and (role is Role.EPOCH or "e" not in number.lower())
    if role in _LOSSES:
        return not re.match(r"%|:\d\d|\.\d|\s?(?:ms|s|sec|seconds|min)(?![\w:=/])|_", following)
    return role is not Role.TIME


def _label(text: str, start: int, end: int) -> _Label:
    before = text[start:end]
    if "(" in before:
        before = _WRAPPER.sub("", before)
    stripped = before.rstrip(_SEPARATORS)
    explicit = any(separator in before[len(stripped) :] for separator in ":=：")
    end = start + len(stripped)
    stripped = stripped.replace("\0", "")
    while (shorter := _FILLER.sub("", stripped).rstrip(_SEPARATORS)) != stripped:
        stripped = shorter
    aside = _ASIDE.search(stripped)
    phrase = _PHRASE.split(stripped[: aside.start()] if aside else stripped)[-1]
    words = phrase.split()
    if aside and words and role_of(words[-1]) in (*_LOSSES, Role.STEP, Role.EPOCH):
        # "Loss (train)" is another loss, but "Iter(train)" is the same counter.
        words[-1] += f" ({aside[1]})" if role_of(words[-1]) in _LOSSES else ""
    elif aside:
        words = []
    return _Label(words, (max(start, end - len(phrase) - (len(aside[0]) if aside else 0)), end), explicit)


def _name(words: list[str], options: ReadOptions) -> str:
    """The part of a phrase that names its number."""
    if not words:
        return ""
    last = words[-1].lstrip("-.+/~@") or words[-1]
    for count in range(1, len(words) + 1):
        if options.is_chosen(" ".join(words[-count:])):
            return " ".join(words[-count:])
    if role_of(last) in _COUNTERS:
        before = words[-2].lower() if len(words) > 1 else ""
        if before in _NOT_COUNTING and not _LOSS_AT.match(" ".join(words)):
            return f"{before} of {last}"
        return f"{words[-2]} {last}" if before in ("global", "batch") else last
    kept = [last]
    for word in reversed(words[-_MOST_WORDS:-1]):
        if word.lower() in _NOISE_WORDS or not word.rstrip(".").replace("_", "").replace("-", "").isalnum():
            break
        kept.insert(0, word)
    whole = " ".join(kept)
    if "_" in last or "/" in last:
        return last if role_of(whole) is not Role.OTHER or role_of(last) is Role.OTHER or len(kept) == 1 else whole
    if role_of(whole) in _LOSSES and not any(role_of(word) in _LOSSES for word in kept[-2:]):
        return last
    return whole


def _phase_after(phase: str, text: str) -> str:
    for word in _PHASE.findall(text):
        meaning = set(words_of(word))
        if meaning & EVAL_WORDS:
            phase = word
        elif meaning & TRAIN_WORDS:
            phase = ""
    return phase
