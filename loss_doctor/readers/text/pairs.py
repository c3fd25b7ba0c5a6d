"""Names and their numbers in free text: `key: value`, `key=value`, `key value`, printed dicts and sentences."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from loss_doctor.formats.numbers import NUMBER
from loss_doctor.formats.vocabulary import COUNTERS, MEASURES, Sense, Vocabulary
from loss_doctor.model.log import COUNTED_EPOCHS, COUNTED_STEPS, COUNTER, LEADING_NUMBER, total_of
from loss_doctor.readers.amounts import SIZE_UNIT
from loss_doctor.readers.text.fields import Field, Span
from loss_doctor.readers.text.labels import Label, label_in, loss_and_rest, name_in, split_after

_LABEL_CHARACTERS = 120
_WORDS_A_NUMBER = 3  # a line with more, and no name that we know, is prose
_MULTIPLES = {"K": 1e3, "k": 1e3, "M": 1e6}
_GROUPED = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?(?!,?\d)"
_VALUE = (
    # A number stands alone, or is glued to a counter's name as in "epoch3".
    r"(?:(?<![\w.])(?<![A-Za-z][-@])|(?<=[^\x00-\x7f])|(?<=\.\.)|(?<=[Ee]poch)|(?<=[Bb]atch)|(?<=[Ss]tep)|(?<=[Ii]ter)"
    r"|(?<=rank)|(?<=\b[Ee]p)|(?<=\bit)|(?<=[Ll]oss)(?=\d+\.\d)|(?<=[Ee]poch[-_])|(?<=[Ss]tep[-_])|(?<=[Ll]oss-)(?=\d+\.\d))"
    r"(?P<number>{})(?P<joined>(?::\d\d(?![\d.]\d)|\.\d+)+)?"
    r"(?:[\s\0]{{0,12}}(?:/|of )[\s\0]{{0,12}}(?P<total>\d[\d,]*\d|\d)(?![\d.]\d|/))?"
    r"(?=(?P<gap>\s?)(?P<next>%|[步轮]|[A-Za-z]{{0,20}}+(?!\w)|)"
    r"(?P<then>[A-Za-z -]{{0,20}}?(?:[:=]|\bis\b)\s*[-+\dn]|\s+[-+]?\d)?)"
)
_VALUES = re.compile(_VALUE.format(f"{_GROUPED}|{NUMBER}"))
_COMMA_VALUES = _VALUE.format(rf"[-+]?\d+,\d+(?:[eE][-+]?\d+)?(?!,\d)|{_GROUPED}|{NUMBER}")
# What may follow an amount of memory: "/80GiB", "GiB of 80 GiB" or "GiB(25.1%)".
_OUT_OF = re.compile(
    rf"\s?(?P<unit>{SIZE_UNIT})?\s?"
    rf"(?:(?:/|of )\s?(?P<limit>\d+(?:\.\d+)?)\s?(?P<limit_unit>{SIZE_UNIT})?(?![\d.]*[/\d])"
    r"|\((?P<percent>\d+(?:\.\d+)?)%\))"
)
_MIXED_DURATION = re.compile(r"([dDhms])\d{1,3}(?:ms|[hms])\b")  # the rest of "3s460ms"
_PERCENT_WITH_ERROR = re.compile(r" ?± ?[\d.]+%")
_WINDOW_CHARACTERS = 16
_OPENS_A_WINDOW = re.compile(r"(?i)(?:reward|return|score|loss) ?\((?:last )?$")
_CLOSES_A_WINDOW = re.compile(r"[ a-z]{0,12}\) ?[:=] ?[-+]?(?:\d*\.\d|nan)")
_BOXED = re.compile(r"\s*\|[\w/ .-]{1,80}\| *\S{1,30} *\|\s*")
_LOSS_AS_A_TITLE = re.compile(r"(?i)\bloss(?:es)?\b(?=[^.]{0,40}?\btrain(?:ing)?\W{1,3}\d)")
_FREE_DIGITS = re.compile(r"(?<![^\W\d]|[@\d])[0-9]+")  # not those of a name such as f1 or acc@5
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 1000, 1000
_remembered: dict[tuple[str, Vocabulary, bool], tuple[Field, ...]] = {}


class _Pair(NamedTuple):
    name: str
    match: re.Match[str]
    label: Label
    split: str

    @property
    def is_whole(self) -> bool:
        return self.match["number"].replace(",", "").lstrip("-").isdigit()


def find_pairs(text: str, vocabulary: Vocabulary, is_record: bool = False) -> list[Field]:
    """Every number on a line that is a record, in order, under its name or else its place."""
    # The logs of a sweep differ only in their numbers, so what one showed need not be worked out for the next.
    key = _FREE_DIGITS.sub(lambda digits: "0" * len(digits[0]), text), vocabulary, is_record
    if (known := _remembered.get(key)) is not None:
        return list(known)
    fields = _find_pairs(text, vocabulary, is_record)
    if len(text) < _LONGEST_REMEMBERED and len(_remembered) < _MOST_REMEMBERED and not any(f.name_span for f in fields):
        _remembered[key] = tuple(fields)
    return fields


def _find_pairs(text: str, vocabulary: Vocabulary, is_record: bool) -> list[Field]:
    if _BOXED.fullmatch(text):
        text = text.replace("|", " ")
    if not any(map(str.isalpha, text.lower().replace("e", "").replace("nan", "").replace("inf", ""))):
        text = text.replace(",", "\t") if "." in text else text
    has_commas = "," in text and "." not in text
    pairs = list(_pairs(text, re.compile(_COMMA_VALUES) if has_commas else _VALUES, vocabulary))
    if title := _LOSS_AS_A_TITLE.search(text):
        pairs = [_as_a_loss(pair, vocabulary) if pair.match.start() > title.end() else pair for pair in pairs]
    shows_loss = any(vocabulary.mentions_loss(pair.name) for pair in pairs)
    has_fraction = not all(pair.is_whole for pair in pairs)
    is_record = is_record or shows_loss or (has_fraction and len(text.split()) <= _WORDS_A_NUMBER * len(pairs))
    fields: list[Field] = []
    for place, pair in enumerate(pairs):
        if not pair.name and is_record and (not shows_loss or (not place and pair.is_whole)):
            pair = pair._replace(name=LEADING_NUMBER if not place and pair.is_whole else f"column {place + 1}")
        made_up = pair.name in (COUNTED_STEPS, COUNTED_EPOCHS)
        if pair.name and (is_record or (not made_up and (pair.label.explicit or vocabulary.knows(pair.name)))):
            if pair.name == COUNTER and len(fields) > 1 and fields[-2].name == COUNTER:  # "[3/25][50/1583]"
                fields[-2:] = [fields[-2]._replace(name=COUNTED_EPOCHS)]
            fields += _fields(pair, has_commas, vocabulary)
    return fields


def _as_a_loss(pair: _Pair, vocabulary: Vocabulary) -> _Pair:
    """As in "Losses: train 0.3, test 0.4"."""
    is_split = pair.name.lower() in vocabulary.lists["@training"] | vocabulary.lists["@evaluation"]
    return pair._replace(name=f"{pair.name} loss") if is_split and not pair.is_whole else pair


def _pairs(text: str, values: re.Pattern[str], vocabulary: Vocabulary) -> Iterator[_Pair]:
    position, split = 0, _labelled_split(text, vocabulary)
    awaited = ""  # a name whose number is yet to come, as in "Loss at step 5: 0.3" and "train/val loss: 0.3/0.4"
    name = ""
    for match in values.finditer(text):
        # As in "Acc: 36% (18/50)", where it counts right answers and not steps.
        if (
            match["total"]
            and text[position : match.start()].strip("% ") == "("
            and vocabulary.means(name, Sense.ACCURACY)
        ):
            position = match.end()
            continue
        label = label_in(text, max(position, match.start() - _LABEL_CHARACTERS), match.start(), vocabulary)
        name, whole = name_in(label.words, vocabulary), match["number"].isdigit()
        if not label.explicit and not vocabulary.knows(name) and _is_part_of_a_name(match, name):
            continue
        if _is_a_window(match):
            continue
        split = split_after(split, text[position : match.start()], vocabulary)
        subject, rest = loss_and_rest(label.words, vocabulary)
        if whole and (subject or (vocabulary.mentions_loss(name) and not label.explicit and _is_count(match))):
            awaited = name_in(subject, vocabulary) or name
            name = name_in(rest[-1:], vocabulary)
            name = name if vocabulary.means(name, *COUNTERS) else _counted(match, vocabulary) or COUNTED_STEPS
        elif subject or (awaited and not whole and not vocabulary.means(name, *MEASURES)):
            name, awaited = name_in(subject, vocabulary) or awaited, ""
        elif not whole and name.count("/") == 1 and text.startswith("/", match.end()):
            name, awaited = _alternatives(name)
        elif not vocabulary.knows(name) and not (name and label.explicit and not _may_title_a_count(name, vocabulary)):
            name = _from_what_follows(match, name, vocabulary)
        is_suffix = not match["gap"] and not (match["then"] or "").startswith((":", "="))
        position = match.end("next") if is_suffix or _unit(match, vocabulary) else match.end()
        if not match["joined"]:  # a time of day, a duration or a version
            yield _Pair(name, match, label, split)


def _labelled_split(text: str, vocabulary: Vocabulary) -> str:
    """As in `loss=0.3 split=val`, where it may follow the numbers that it speaks of."""
    for key in vocabulary.lists["@split-keys"]:
        after = text.partition(key)[2].lstrip("\"' ")
        if after[:1] in (":", "=") and (split := split_after("", after[1:].split(",")[0][:15], vocabulary)):
            return split
    return ""


def _is_part_of_a_name(match: re.Match[str], name: str) -> bool:
    """As in "number of nan iterations" and "layer 2: ..."."""
    if not match["number"][-1].isdigit():
        return bool(match["next"])
    return bool(name) and match["number"].isdigit() and not match["gap"] and _is_count(match)


def _is_a_window(match: re.Match[str]) -> bool:
    """As in "mean reward (100): 4.5" and "avg loss (last 50 steps) = 0.3"."""
    opens = _OPENS_A_WINDOW.search(match.string, max(0, match.start() - _WINDOW_CHARACTERS), match.start())
    return bool(
        opens and match["number"].isdigit() and not match["total"] and _CLOSES_A_WINDOW.match(match.string, match.end())
    )


def _is_count(match: re.Match[str]) -> bool:
    """Whether a whole number leads on to another, as in "12300: 0.5"."""
    return any(mark in (match["then"] or "") for mark in (":", "=", "is")) and not (match["gap"] and match["next"])


def _may_title_a_count(name: str, vocabulary: Vocabulary) -> bool:
    """ "Train: 12/500" counts steps. "Correct: 9/10" does not."""
    return name.lower() in vocabulary.lists["@training"] | vocabulary.lists["@evaluation"] | {"progress"}


def _counted(match: re.Match[str], vocabulary: Vocabulary) -> str:
    if vocabulary.means(match["next"], Sense.EPOCH):
        return COUNTED_EPOCHS
    return COUNTED_STEPS if vocabulary.means(match["next"], Sense.STEP, Sense.TRAINING) else ""


def _from_what_follows(match: re.Match[str], name: str, vocabulary: Vocabulary) -> str:
    """ "12/500", "200 steps" and "0.53 loss"."""
    if match["total"] and match["number"].isdigit():
        return COUNTER
    if match["then"] and not vocabulary.means(match["next"], Sense.TRAINING):
        return name
    if match["number"].isdigit():
        return _counted(match, vocabulary) or name
    return name or (match["next"] if vocabulary.mentions_loss(match["next"]) else "")


def _alternatives(name: str) -> tuple[str, str]:
    """ "train/val loss" names two numbers."""
    before, _, after = name.partition("/")
    shared_start, first = before[: max(before.rfind(" "), before.rfind("(")) + 1], before
    second = after.replace(")", " ").split(" ")[0]
    return first + after[len(second) :], shared_start + after


def _unit(match: re.Match[str], vocabulary: Vocabulary) -> str:
    """In "0.5 min 0.1" the word is the next name, and no unit."""
    if duration := _MIXED_DURATION.match(match.string, match.end()):
        return duration[1]
    if _PERCENT_WITH_ERROR.match(match.string, match.end()):
        return "%"
    unit = match["next"]
    known = unit.lower() in vocabulary.lists["@time-units"] | vocabulary.lists["@other-units"]
    return unit if known and not (match["gap"] and match["then"]) else ""


def _fields(pair: _Pair, has_commas: bool, vocabulary: Vocabulary) -> Iterator[Field]:
    match, counts = pair.match, pair.name == LEADING_NUMBER or vocabulary.means(pair.name, *COUNTERS)
    start, end = match.span("number")
    start += counts and match["number"].startswith("-")  # a dash, not a sign
    multiple = _MULTIPLES.get(match["next"], 1.0) if counts and not match["gap"] else 1.0
    name_span: Span | None = pair.label.span if any(map(str.isdigit, " ".join(pair.label.words))) else None
    out_of = _OUT_OF.match(match.string, end) if vocabulary.means(pair.name, Sense.MEMORY) else None
    yield Field.at(pair.name, (start, end), multiple)._replace(
        name_span=name_span,
        unit=(out_of and (out_of["unit"] or out_of["limit_unit"])) or _unit(match, vocabulary),
        split=pair.split,
        decimal_comma=has_commas and not counts and match["number"].count(",") == 1,
    )
    if out_of and out_of["percent"]:
        yield Field.at(f"{pair.name} (%)", out_of.span("percent"))._replace(unit="%")
    elif out_of:
        yield Field.at(total_of(pair.name), out_of.span("limit"))._replace(unit=out_of["limit_unit"] or "")
    elif match["total"] and (counts or pair.is_whole):
        yield Field.at(total_of(pair.name), match.span("total"))
