"""Names and their numbers in free text: `key: value`, `key=value`, `key value` and printed dicts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from loss_doctor.model.log import COUNTED_EPOCHS, COUNTED_STEPS, COUNTER, LEADING_NUMBER, Role, total_of
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.naming import in_phase
from loss_doctor.readers.text.fields import NUMBER, Field, Span
from loss_doctor.vocabulary import EVAL_WORDS, TRAIN_WORDS, role_of, word_set, words_of

_LABEL_CHARACTERS, _FOLLOWING_CHARACTERS = 120, 30
_MOST_WORDS = 3
_COUNTERS = (Role.STEP, Role.EPOCH, Role.RANK)
_LOSSES = (Role.LOSS, Role.EVAL_LOSS)
_GUESSED = (LEADING_NUMBER, COUNTED_EPOCHS, COUNTED_STEPS)

_VALUE = re.compile(
    # A number stands alone, or is glued to a counter's name as in "epoch3".
    r"(?:(?<![\w.])(?<![A-Za-z][-@])|(?<=[^\x00-\x7f])|(?<=\.\.)|(?<=[Ee]poch)|(?<=[Bb]atch)|(?<=[Ss]tep)|(?<=[Ii]ter)"
    r"|(?<=rank)|(?<=\b[Ee]p)|(?<=\bit)|(?<=[Ll]oss)(?=\d+\.\d)|(?<=[Ee]poch[-_])|(?<=[Ss]tep[-_])|(?<=[Ll]oss-)(?=\d+\.\d))"
    rf"(?P<number>\d{{1,3}}(?:,\d{{3}})+(?:\.\d+)?(?![\d,])|{NUMBER})"
    r"(?:[\s\0]{0,12}(?:/|of )[\s\0]{0,12}(?P<total>\d[\d,]*\d|\d)(?![\d.]\d|/))?"
)
_WRAPPER = re.compile(r"(?:(?:tf\.)?[Tt]ensor|(?:np|numpy)\.float\d+|(?:Device)?[Aa]rray|Variable)\([\[\s]*$")
_SEPARATORS = " \t\0:：='\"([#*>→"
_FILLER = re.compile(r"[ _](?:is|was|of|value|to|at|so far|now)$|\s*-+$")
_ASIDE = re.compile(r"\s?[(\[]([A-Za-z][\w -]{0,20})[)\]]$")
_PHRASE = re.compile(r"[|,;:=\[\]{}()<>'\"\t*，：│┃!#]| - |  |(?<![Aa]vg)\. |\.\.|--")
_LOSS_AT = re.compile(r"(?i)(.*(?:loss|cost)) (?:at|after|for|in|on|of|@)(?: the)? (?:global )?([\w-]+)$")
# "Loss after 200 epochs: 0.5", where the first number is a count.
_LOSS_AFTER = re.compile(r"(?i)([\w ]{0,40}(?:loss|cost)) (?:at|after|for|in|on|over|@) ?$")
_THEN_A_VALUE = re.compile(rf"(?P<unit>[A-Za-z -]{{0,20}}?) ?(?:[:=]|\bis\b) *{NUMBER}")
_ASIDE_ON_A_LOSS = re.compile(r"(?i)(?<=loss) \([a-z ]{1,30}\)(?= a[tf])")
_LOSS_ON = re.compile(r"(?i)(.*\bloss) (?:on|for|over|per|in|at|of) (.*)")
_COUNTED = re.compile(
    r"(?i) ?(?:training )?(?:(?P<epochs>epochs?|轮)|steps?|iter(?:ation)?s?|batches|步)(?![a-z_/])(?![ :=]*\d)"
)
_BOXED = re.compile(r"\s*\|[\w/ .-]{1,80}\| *\S{1,30} *\|\s*")
_UNIT = re.compile(r"[A-Za-z%步轮]{0,4}\b|")
# "task1 loss" and "l2 loss" are names. In "E12 loss" the digits count something.
_QUALIFIER = re.compile(r"[^\W\d]+(?:[-_][^\W\d]+)*\.?|(?:[A-Za-z_-]{3,}|[Ll])\d{1,2}")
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


def find_pairs(text: str, options: ReadOptions) -> list[Field]:
    """Every named number, in order. A loss on a line about validation gets the role of an evaluation loss."""
    if _BOXED.fullmatch(text):
        text = text.replace("|", " ")
    named = _NAMED_PHASE.search(text)
    phase = named[1] if named and named[1].lower() in EVAL_WORDS else ""
    fields: list[Field] = []
    position, promised = 0, ""
    for match in _VALUE.finditer(text):
        label = _label(text, max(position, match.start() - _LABEL_CHARACTERS), match.start())
        following = text[match.end() : match.end() + _FOLLOWING_CHARACTERS]
        name, role = _meaning(match, label, following, promised, options)
        if role is Role.OTHER and not label.explicit and _is_part_of_a_name(match["number"], name, following):
            continue
        if not name and not fields and match["number"].isdigit():
            name, role = LEADING_NUMBER, Role.STEP
        phase = _phase_after(phase, text[position : match.start()])
        sentence = _LOSS_AT.match(" ".join(label.words)) if role in _COUNTERS else None
        if role in _LOSSES and match["number"].isdigit() and (count := _THEN_A_VALUE.match(following)):
            sentence = _LOSS_AFTER.search(text[max(position, match.start() - _LABEL_CHARACTERS) : match.start()])
            counter = (COUNTED_EPOCHS, Role.EPOCH) if "epoch" in count["unit"].lower() else (COUNTED_STEPS, Role.STEP)
            name, role = counter if sentence else (name, role)
        promised = _name(sentence[1].split(), options) if sentence else ""
        name, role = in_phase(name, phase, options) if role is Role.LOSS else (name, role)
        if name and _plausible(role, match["number"], following):
            fields += _fields(name, role, match, label, fields)
        position = match.end() + len(_UNIT.match(following)[0])  # type: ignore[index]
    # A number with no name counts steps only beside a loss.
    return fields if any(field.role in _LOSSES for field in fields) else [f for f in fields if f.name not in _GUESSED]


def _meaning(
    match: re.Match[str], label: _Label, following: str, promised: str, options: ReadOptions
) -> tuple[str, Role]:
    name = _name(label.words, options)
    name = promised if promised and options.role(name) not in _LOSSES else name
    role = options.role(name) if name else Role.OTHER
    if not match["number"].isdigit():
        about = _LOSS_ON.match(" ".join(label.words))
        if about and role not in _LOSSES and not following.startswith(":"):
            name = " ".join(part for part in (_phase_after("", about[2]), _name(about[1].split(), options)) if part)
            return name, options.role(name)
    elif role is Role.OTHER and _may_count(name, label):
        if match["total"]:
            return COUNTER, Role.STEP
        if unit := _COUNTED.match(following):
            return (COUNTED_EPOCHS, Role.EPOCH) if unit["epochs"] else (COUNTED_STEPS, Role.STEP)
    return name, role


def _is_part_of_a_name(number: str, name: str, following: str) -> bool:
    """As in "number of nan iterations" or "layer 2: ..."."""
    return not number[-1].isdigit() or bool(name and re.match(r"""\w*["']?[:=](?!\d\d)""", following))


def _fields(name: str, role: Role, match: re.Match[str], label: _Label, earlier: list[Field]) -> Iterator[Field]:
    start, end = match.span("number")
    start += role in _COUNTERS and match["number"].startswith("-")  # a dash, not a sign
    if name == COUNTER and len(earlier) > 1 and earlier[-2].name == COUNTER:  # "[3/25][50/1583]"
        earlier[-2:] = [earlier[-2]._replace(name=COUNTED_EPOCHS, role=Role.EPOCH)]
    yield Field.at(name, role, (start, end), label.span if any(map(str.isdigit, name)) else None)
    if match["total"] and role is Role.STEP:
        yield Field.at(total_of(name), Role.TOTAL, match.span("total"))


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
        before = _ASIDE_ON_A_LOSS.sub(lambda aside: "\0" * len(aside[0]), _WRAPPER.sub("", before))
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
        if word.lower() in _NOISE_WORDS or not _QUALIFIER.fullmatch(word):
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
