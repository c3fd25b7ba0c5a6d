"""Names and their numbers in free text: `key: value`, `key=value`, `key value`, printed dicts and sentences."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from loss_doctor.formats.numbers import NUMBER
from loss_doctor.formats.vocabulary import COUNTERS, MEASURES, Sense, Vocabulary
from loss_doctor.model.log import COUNTED_EPOCHS, COUNTED_STEPS, COUNTER, LEADING_NUMBER, MEAN_OF, total_of
from loss_doctor.readers.amounts import SIZE_UNIT
from loss_doctor.readers.text.fields import Field, Span
from loss_doctor.readers.text.labels import Label, label_in, loss_and_counter, loss_and_rest, name_in, split_after

_LABEL_CHARACTERS = 120  # before a number, that are searched for its name
_MOST_WORDS_PER_NUMBER = 3  # a line with more, and no name that we know, is prose
_SPLIT_CHARACTERS = 15  # after a key such as `split=`; room for a quoted "validation"
_MULTIPLES = {"K": 1e3, "k": 1e3, "M": 1e6}
_NTH = re.compile(r"-?(?:st|nd|rd|th) ([A-Za-z]{2,12})\b")  # after a number, as in "3rd epoch"
_WEIGHS_A_TERM = re.compile(r"\d\*[A-Za-z]|[\d.]+\*[A-Za-z]\w*\+")  # as in "loss: 1*L1" and "loss: 0.5*L1+0.1*VGG"
_GROUPED = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?(?!,?\d)"
_ORDINAL = "第"  # before a number, it makes "3 epochs" the third epoch
# The groups: `number`; `joined`, the rest of a time or a version; `total`, the N of n/N; and, without consuming them,
# the `gap` and the `next` word after the number, and `then`, which matches if a number follows that.
_VALUE = (
    # A number stands alone, or is glued to a counter's name as in "epoch3".
    r"(?:(?<![\w.])(?<![A-Za-z][-@])|(?<=[^\x00-\x7f])|(?<=\.\.)|(?<=[Ee]poch)|(?<=[Bb]atch)|(?<=[Ss]tep)|(?<=[Ii]ter)"
    r"|(?<=rank)|(?<=\b[Ee]p)|(?<=EPOCH)|(?<=STEP)|(?<=ITER)|(?<=\bit)|(?<=[Ll]oss)(?=\d+\.\d)"
    r"|(?<=\bEP)(?<![TDP]P\d EP)"  # after another rank, as in "[TP0 EP0]", it is that of expert parallelism
    r"|(?<=[Ee]poch[-_])|(?<=[Ss]tep[-_])|(?<=[Ll]oss-)(?=\d+\.\d))"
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
_METERS_MEAN = re.compile(r" \( {0,4}(-?\d+\.\d+(?:e[-+]?\d+)?)\)")  # after a batch's value, as in "68.7 (75.4)"
_MIXED_DURATION = re.compile(r"([dDhms])\d{1,3}(?:ms|[hms])\b")  # the rest of "3s460ms"
_PERCENT_WITH_ERROR = re.compile(r" ?± ?[\d.]+%")
# These find the size of an averaging window, as in "mean reward (100): 4.5".
_WINDOW_CHARACTERS = 24
_OPENS_A_WINDOW = re.compile(r"(?i)(?:reward|return|score|loss|acc|accuracy) ?\((?:last |\d+-[a-z]+ )?$")
_CLOSES_A_WINDOW = re.compile(r"(?:[ a-z]{0,12}|-[a-z][\w -]{1,16})\) ?[:=] ?[-+]?(?:\d*\.\d|nan)")
_OPENS_A_COUNTER = re.compile(r"[(\[](?P<name>[A-Za-z]{2,12})[ :=#]{0,3}$")
_CLOSES_A_COUNTER = re.compile(r"[)\]] ?[:=] *[-+]?(?:\d*\.\d|\de-|nan|inf)")
_LONG_LIST = re.compile(r"\[(?:-?\d+\.[\de-]+, ){8,}+[\d.e-]*")  # a shorter one may be a loss and its terms
_BOXED = re.compile(r"\s*\|[\w/ .-]{1,80}\| *\S{1,30} *\|\s*")  # as in "| loss | 0.5 |"
_LOSS_AS_A_TITLE = re.compile(r"(?i)\bloss(?:es)?\b(?=[^.]{0,40}?\btrain(?:ing)?\W{1,3}\d)")
_FREE_DIGITS = re.compile(r"(?<![^\W\d]|[@\d])[0-9]+")  # not those of a name such as f1 or acc@5
_MOST_CACHED_LINES = 1000
_LONGEST_CACHED_LINE = 1000
_cache: dict[tuple[str, Vocabulary, bool], tuple[Field, ...]] = {}


class _Pair(NamedTuple):
    name: str
    match: re.Match[str]
    label: Label
    split: str

    @property
    def is_whole(self) -> bool:
        return self.match["number"].replace(",", "").lstrip("-").isdigit()


def find_pairs(text: str, vocabulary: Vocabulary, is_record: bool = False) -> list[Field]:
    """Returns the named numbers on a line, in order. On a line that is a record, unnamed ones are named by position."""
    # The logs of a sweep differ only in their numbers, so what one showed need not be worked out for the next.
    key = _FREE_DIGITS.sub(lambda digits: "0" * len(digits[0]), text), vocabulary, is_record
    if (known := _cache.get(key)) is not None:
        return list(known)
    fields = _find_pairs(text, vocabulary, is_record)
    has_room = len(text) < _LONGEST_CACHED_LINE and len(_cache) < _MOST_CACHED_LINES
    if has_room and not any(field.name_span for field in fields):
        _cache[key] = tuple(fields)
    return fields


def _find_pairs(text: str, vocabulary: Vocabulary, is_record: bool) -> list[Field]:
    if _BOXED.fullmatch(text):
        text = text.replace("|", " ")
    has_words = any(map(str.isalpha, text.lower().replace("e", "").replace("nan", "").replace("inf", "")))
    if not has_words and "." in text:  # a row of numbers, whose commas part the cells
        text = text.replace(",", "\t")
    may_have_decimal_commas = "," in text and "." not in text
    pairs = list(_pairs(text, re.compile(_COMMA_VALUES) if may_have_decimal_commas else _VALUES, vocabulary))
    if title := _LOSS_AS_A_TITLE.search(text):
        pairs = [_as_a_loss(pair, vocabulary) if pair.match.start() > title.end() else pair for pair in pairs]
    shows_loss = any(vocabulary.mentions_loss(pair.name) for pair in pairs)
    has_fraction = not all(pair.is_whole for pair in pairs)
    is_record = is_record or shows_loss or (has_fraction and len(text.split()) <= _MOST_WORDS_PER_NUMBER * len(pairs))
    fields: list[Field] = []
    for index, pair in enumerate(pairs):
        if is_record and not pair.name:
            if index == 0 and pair.is_whole:
                pair = pair._replace(name=LEADING_NUMBER)
            elif not shows_loss:
                pair = pair._replace(name=f"column {index + 1}")
        if not pair.name or not (is_record or _is_clearly_named(pair, vocabulary)):
            continue
        if pair.name == COUNTER and len(fields) > 1 and fields[-2].name == COUNTER:  # "[3/25][50/1583]"
            fields[-2:] = [fields[-2]._replace(name=COUNTED_EPOCHS)]
        fields += _fields(pair, may_have_decimal_commas, vocabulary)
    return fields


def _is_clearly_named(pair: _Pair, vocabulary: Vocabulary) -> bool:
    if pair.name == COUNTED_EPOCHS and pair.label.words[-1:] and pair.label.words[-1].endswith(_ORDINAL):
        return True
    return pair.name not in (COUNTED_STEPS, COUNTED_EPOCHS) and (pair.label.explicit or vocabulary.knows(pair.name))


def _as_a_loss(pair: _Pair, vocabulary: Vocabulary) -> _Pair:
    """Renames "train" to "train loss", for a line such as "Losses: train 0.3, test 0.4"."""
    is_split = pair.name.lower() in vocabulary.lists["@training"] | vocabulary.lists["@evaluation"]
    return pair._replace(name=f"{pair.name} loss") if is_split and not pair.is_whole else pair


def _pairs(text: str, values: re.Pattern[str], vocabulary: Vocabulary) -> Iterator[_Pair]:
    """Yields each number on a line with its name, which is "" if it has none."""
    position = 0  # where the text that no number has claimed begins
    split = _labelled_split(text, vocabulary)
    awaited = ""  # a name whose number is yet to come, as in "Loss at step 5: 0.3" and "train/val loss: 0.3/0.4"
    name = ""
    list_end = 0
    for match in values.finditer(text):
        if match.end() <= list_end:
            continue
        # The bracket of "Acc: 36% (18/50)" counts right answers, and not steps.
        if (
            match["total"]
            and text[position : match.start()].strip("% ") == "("
            and vocabulary.means(name, Sense.ACCURACY)
        ):
            position = match.end()
            continue
        label = label_in(text, max(position, match.start() - _LABEL_CHARACTERS), match.start(), vocabulary)
        name = name_in(label.words, vocabulary)
        whole = match["number"].isdigit()
        if not label.explicit and not vocabulary.knows(name) and _is_part_of_a_name(match, name):
            continue
        if _is_a_window(match):
            continue
        if whole and (loss_name := _loss_before_its_counter(match, position, vocabulary)):
            awaited, position = loss_name, match.end()
            split = split_after(split, loss_name, vocabulary)
            yield _Pair(name, match, label, split)
            continue
        if history := _long_list_at(match):
            position = list_end = history.end()
            continue
        split = split_after(split, text[position : match.start()], vocabulary)
        loss_words, rest = loss_and_rest(label.words, vocabulary, may_count=whole and not label.explicit)
        if whole and not label.explicit and _is_count(match) and not loss_words:
            loss_words, rest = loss_and_counter(label.words, vocabulary)
        if whole and (loss_words or (vocabulary.mentions_loss(name) and not label.explicit and _is_count(match))):
            # The 5 of "Loss at step 5: 0.3" is a counter, and the loss comes next.
            awaited = name_in(loss_words, vocabulary) or name
            name = name_in(rest[-1:], vocabulary)
            if not vocabulary.means(name, *COUNTERS):
                name = _counter_named_after(match, vocabulary) or COUNTED_STEPS
        elif loss_words or (awaited and not whole and not vocabulary.means(name, *MEASURES)):
            name = name_in(loss_words, vocabulary) or awaited
            awaited = ""
        elif not whole and name.count("/") == 1 and text.startswith("/", match.end()):
            name, awaited = _alternatives(name)
        elif not vocabulary.knows(name) and (not name or not label.explicit or _may_title_a_count(name, vocabulary)):
            name = _from_what_follows(match, name, vocabulary)
        is_suffix = not match["gap"] and not (match["then"] or "").startswith((":", "="))
        position = match.end("next") if is_suffix or _unit(match, vocabulary) else match.end()
        is_a_weight = vocabulary.mentions_loss(name) and _WEIGHS_A_TERM.match(text, match.start())
        if not match["joined"] and not is_a_weight:  # the first is a time of day, a duration or a version
            yield _Pair(name, match, label, split)


def _labelled_split(text: str, vocabulary: Vocabulary) -> str:
    """Returns the split of a line such as `loss=0.3 split=val`, where it may follow the numbers that it is about."""
    for key in sorted(vocabulary.lists["@split-keys"], reverse=True):  # a set's own order changes from run to run
        after = text.partition(key)[2].lstrip("\"' ")
        if after[:1] in (":", "="):
            split = split_after("", after[1:].split(",")[0][:_SPLIT_CHARACTERS], vocabulary)
            if split:
                return split
    return ""


def _is_part_of_a_name(match: re.Match[str], name: str) -> bool:
    """Whether a number belongs to a name, as in "number of nan iterations" and "layer 2: ..."."""
    if not match["number"][-1].isdigit():
        return bool(match["next"])
    return bool(name) and match["number"].isdigit() and not match["gap"] and _is_count(match)


def _is_a_window(match: re.Match[str]) -> bool:
    """Whether a number says how a value was measured, as in "loss (last 50 steps) = 0.3" and "acc (5-shot): 0.7"."""
    opens = _OPENS_A_WINDOW.search(match.string, max(0, match.start() - _WINDOW_CHARACTERS), match.start())
    return bool(
        opens and match["number"].isdigit() and not match["total"] and _CLOSES_A_WINDOW.match(match.string, match.end())
    )


def _loss_before_its_counter(match: re.Match[str], start: int, vocabulary: Vocabulary) -> str:
    """Returns the name of a loss whose counter stands between it and its value, as in "Loss (epoch 5): 0.3", or ""."""
    text = match.string
    if not _CLOSES_A_COUNTER.match(text, match.end()):
        return ""
    bracket = _OPENS_A_COUNTER.search(text, max(start, match.start() - _WINDOW_CHARACTERS), match.start())
    if bracket is None or not vocabulary.means(bracket["name"], Sense.STEP, Sense.EPOCH):
        return ""
    label = label_in(text, max(start, bracket.start() - _LABEL_CHARACTERS), bracket.start(), vocabulary)
    name = name_in(label.words, vocabulary)
    return name if vocabulary.mentions_loss(name) else ""


def _long_list_at(match: re.Match[str]) -> re.Match[str] | None:
    """The list that this number opens, if it is a whole history. Its first value is no reading of the present."""
    return _LONG_LIST.match(match.string, match.start() - 1) if match.start() else None


def _is_count(match: re.Match[str]) -> bool:
    """Whether a whole number leads on to another, as in "12300: 0.5"."""
    return any(mark in (match["then"] or "") for mark in (":", "=", "is")) and not (match["gap"] and match["next"])


def _may_title_a_count(name: str, vocabulary: Vocabulary) -> bool:
    """Whether n/N after this name counts steps, as in "Train: 12/500" and "INFO:root:[2/9]", not "Correct: 9/10"."""
    lists = vocabulary.lists
    return name.lower() in lists["@training"] | lists["@evaluation"] | {"progress", "root", "__main__"}


def _counter_named_after(match: re.Match[str], vocabulary: Vocabulary) -> str:
    """Returns the column for a number that the next word makes a counter, as in "200 steps", or else ""."""
    if vocabulary.means(match["next"], Sense.EPOCH):
        return COUNTED_EPOCHS
    return COUNTED_STEPS if vocabulary.means(match["next"], Sense.STEP, Sense.TRAINING) else ""


def _from_what_follows(match: re.Match[str], name: str, vocabulary: Vocabulary) -> str:
    """Returns the name that the text after a number gives it, as in "12/500", "200 steps" and "0.53 loss"."""
    if match["total"] and (match["next"].lower() == "correct" or name == "Got"):  # "Got 96/180 correct" counts no steps
        return ""
    if match["total"] and match["number"].isdigit():
        is_of_epochs = not match["next"].isascii() and vocabulary.means(match["next"], Sense.EPOCH)  # "第 3/50 轮"
        return COUNTED_EPOCHS if is_of_epochs else COUNTER
    if (ordinal := _NTH.match(match.string, match.end())) and vocabulary.means(ordinal[1], Sense.STEP, Sense.EPOCH):
        return COUNTED_EPOCHS if vocabulary.means(ordinal[1], Sense.EPOCH) else COUNTED_STEPS
    if match["then"] and not vocabulary.means(match["next"], Sense.TRAINING):
        return name
    if match["number"].isdigit():
        return _counter_named_after(match, vocabulary) or name
    return name or (match["next"] if vocabulary.mentions_loss(match["next"]) else "")


def _alternatives(name: str) -> tuple[str, str]:
    """Returns the two names in one such as "train/val loss"."""
    before, _, after = name.partition("/")
    shared_start = before[: max(before.rfind(" "), before.rfind("(")) + 1]
    second = after.replace(")", " ").split(" ")[0]
    shared_end = after[len(second) :]
    return before + shared_end, shared_start + after


def _unit(match: re.Match[str], vocabulary: Vocabulary) -> str:
    """Returns the unit after a number, or "". In "0.5 min 0.1" the word is the next name, and no unit."""
    if duration := _MIXED_DURATION.match(match.string, match.end()):
        return duration[1]
    if _PERCENT_WITH_ERROR.match(match.string, match.end()):
        return "%"
    unit = match["next"]
    known = unit.lower() in vocabulary.lists["@time-units"] | vocabulary.lists["@other-units"]
    return unit if known and not (match["gap"] and match["then"]) else ""


def _fields(pair: _Pair, may_have_decimal_commas: bool, vocabulary: Vocabulary) -> Iterator[Field]:
    """Yields the field for a number, and one for any total, limit or percentage that follows it."""
    match = pair.match
    is_counter = pair.name == LEADING_NUMBER or vocabulary.means(pair.name, *COUNTERS)
    start, end = match.span("number")
    if is_counter and match["number"].startswith("-"):  # a dash, not a sign
        start += 1
    multiple = _MULTIPLES.get(match["next"], 1.0) if is_counter and not match["gap"] else 1.0
    name_span: Span | None = pair.label.span if any(map(str.isdigit, " ".join(pair.label.words))) else None
    out_of = _OUT_OF.match(match.string, end) if vocabulary.means(pair.name, Sense.MEMORY) else None
    memory_unit = (out_of["unit"] or out_of["limit_unit"]) if out_of else None
    yield Field.at(pair.name, (start, end), multiple)._replace(
        name_span=name_span,
        unit=memory_unit or _unit(match, vocabulary),
        split=pair.split,
        decimal_comma=may_have_decimal_commas and not is_counter and match["number"].count(",") == 1,
    )
    if out_of and out_of["percent"]:
        yield Field.at(f"{pair.name} (%)", out_of.span("percent"))._replace(unit="%")
    elif out_of:
        yield Field.at(total_of(pair.name), out_of.span("limit"))._replace(unit=out_of["limit_unit"] or "")
    elif (
        pair.split
        and vocabulary.means(pair.split, Sense.EVALUATION)
        and (mean := _METERS_MEAN.match(match.string, end))
    ):
        yield Field.at(MEAN_OF + pair.name, mean.span(1))
    elif match["total"] and (is_counter or pair.is_whole):
        yield Field.at(total_of(pair.name), match.span("total"))
