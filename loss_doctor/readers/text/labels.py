"""The words before a number, and which of them are its name."""

from __future__ import annotations

import re
from typing import NamedTuple

from loss_doctor.formats.vocabulary import COUNTERS, MEASURES, Sense, Vocabulary
from loss_doctor.readers.text.fields import Span

_MOST_WORDS = 3  # in a name, as in "avg train loss"
_RECORDS = ("best", "max", "min", "highest", "lowest")  # "best val_acc" is not the latest
_BEFORE_ONE = ("of", "end of", "start of", "beginning of")
_SEPARATORS = " \t\0:：='\"([#*>→"
_WRAPPER = re.compile(r"""(?:(?:tf\.)?[Tt]ensor|(?:np|numpy)\.float\d+|(?:Device)?[Aa]rray|Variable)\([\[\s]*$""")
_NEXT_IN_A_TUPLE = re.compile(r"""(['"]),\s*['"]?$""")  # ('loss', 0.5) and ('loss:', '0.5')
# A remark in brackets at the end of a label, as in "Loss (train)".
_REMARK = re.compile(r"\s?[(\[]([A-Za-z][\w /-]{0,30}|\d{1,6}(?: [a-z]{1,11}|-[a-z][\w -]{1,16})?)[)\]](?= a[tf]|$)")
_PHRASE_END = re.compile(r"=[^\s=]+ |[|,;:=\[\]{}()<>'\"\t*，：│┃!#]| - |  |(?<![Aa]vg)\. |\.\.|--+")
# "task1 loss", "l2 loss" and "S2S loss" are names. In "E12 loss" the digits count something.
_QUALIFIER = re.compile(r"[^\W\d]+(?:[-_/][^\W\d]+)*\.?|(?:[A-Za-z_-]{3,}|[Ll])\d{1,2}|[A-Za-z]+\d[A-Za-z]+")
_TERM_OF_A_LOSS = re.compile(r"(?i)(?:^|  )([a-z]{3,10}[-_]loss), (\w{1,30})$")  # "training-loss, overall"
_FREE_WORD = re.compile(r"(?<![\w/.\\-])[A-Za-z]{3,10}(?![\w/\\-]|\.\w)|[^\x00-\x7f]+")
# A line's title, as in "val_in_domain    loss=0.3" and "eval-test: {'loss': 0.3}".
_NAMED_SET = re.compile(r"^\s*([a-z]{3,10})[-_]\w{1,60}(?: {2,}[A-Za-z]|: \{)")


class Label(NamedTuple):
    words: list[str]
    span: Span
    explicit: bool  # followed by ":" or "=", not just by a space


def label_in(text: str, start: int, end: int, vocabulary: Vocabulary) -> Label:
    """Returns the last phrase of `text[start:end]`, which is what stands before a number."""
    before = _WRAPPER.sub("", text[start:end])
    before = _NEXT_IN_A_TUPLE.sub(r"\1:", before)
    stripped = before.rstrip(_SEPARATORS)
    explicit = any(separator in before[len(stripped) :] for separator in ":=：")
    end = start + len(stripped)
    stripped = _without_fillers(stripped.replace("\0", ""), vocabulary)
    if remark := _REMARK.search(stripped):
        # "Loss (train)" is another loss, but "Iter(train)" is the same counter.
        words = _PHRASE_END.split(stripped[: remark.start()])[-1].split()
        later = stripped[remark.end() :].split()
        if words and vocabulary.mentions_loss(words[-1]) and not later:
            words[-1] += f" ({remark[1]})"
        elif not (words and vocabulary.knows(words[-1])):
            words = []
        words += later
    else:
        words = _PHRASE_END.split(stripped)[-1].split()
        term = _TERM_OF_A_LOSS.search(stripped)
        if term and explicit and not vocabulary.means(term[2], *COUNTERS, *MEASURES):
            words = [term[1], term[2]]
    return Label(words, (max(start, end - len(" ".join(words)) - 1), end), explicit)


def _without_fillers(text: str, vocabulary: Vocabulary) -> str:
    """Removes words such as "is" and "now" from the end of a label."""
    while True:
        text = text.rstrip(_SEPARATORS + "-")
        head, _, last = text.replace("_", " ").rpartition(" ")
        if not head.strip() or last not in vocabulary.lists["@fillers"] or last in vocabulary.lists["@prepositions"]:
            return text
        text = text[: len(head)]


def name_in(words: list[str], vocabulary: Vocabulary) -> str:
    """Returns the last words of a label that form a name, or "" if none do."""
    while len(words) > 1 and words[-1] in vocabulary.lists["@prepositions"]:
        words = words[:-1]
    if not words or not any(map(str.isalnum, words[-1])):
        return ""
    if len(words) > 2 and words[-2].lower() == "per" and vocabulary.mentions_loss(words[-3]):
        return " ".join([name_in(words[:-2], vocabulary), *words[-2:]])  # "loss per epoch" counts no epochs
    last = words[-1].lstrip("-.+/~@") or words[-1]
    if vocabulary.means(last, *COUNTERS):
        qualified = len(words) > 1 and words[-2].lower() in vocabulary.lists["@before-a-counter"]
        # "End of epoch 2" and "batch 3 of epoch 2" name one, unlike "# of epochs" and "time of epoch".
        is_its_own = " ".join(words[-3:-1]).lower() in _BEFORE_ONE and not last.endswith("s")
        return f"{words[-2]} {last}" if qualified and not is_its_own else last
    kept = [last]
    for word in reversed(words[-_MOST_WORDS:-1]):
        if word.lower() in vocabulary.lists["@noise"] or not _QUALIFIER.fullmatch(word):
            break
        kept.insert(0, word)
    name = " ".join(kept)
    # A word with "_" or "/" in it is a whole name by itself. So is one that comes two words after a loss.
    is_compound = ("_" in last or "/" in last) and (vocabulary.knows(last) or not vocabulary.knows(name))
    is_far_from_loss = len(kept) == _MOST_WORDS and [*map(vocabulary.mentions_loss, kept)] == [True, False, False]
    if is_compound and len(kept) > 1 and kept[-2].lower() in _RECORDS:
        return " ".join(kept[-2:])
    return last if is_compound or is_far_from_loss else name


def loss_and_rest(words: list[str], vocabulary: Vocabulary, may_count: bool) -> tuple[list[str], list[str]]:
    """Cuts "average loss at step" or "acc over epoch" before its preposition. Otherwise the first part is empty."""
    # "Loss per epoch" is a name, unless the number after it counts, as in "loss per 100 steps: 0.3".
    prepositions = vocabulary.lists["@prepositions"] | ({"per"} if may_count else set())
    for index, word in enumerate(words[1:], start=1):
        before = words[index - 1]
        is_a_dated_score = vocabulary.means(before, Sense.ACCURACY) and vocabulary.means(words[-1], Sense.EPOCH)
        if word.lower() in prepositions and (vocabulary.mentions_loss(before) or is_a_dated_score):
            return words[:index], words[index + 1 :]
    return [], words


def loss_and_counter(words: list[str], vocabulary: Vocabulary) -> tuple[list[str], list[str]]:
    """Cuts "train loss step" before its counter. The first part is empty if the label does not end so."""
    ends_so = len(words) > 1 and vocabulary.mentions_loss(words[-2]) and vocabulary.means(words[-1], *COUNTERS)
    return (words[:-1], words[-1:]) if ends_so else ([], words)


def split_after(split: str, text: str, vocabulary: Vocabulary) -> str:
    """Returns the last word such as "validation" in `text`, or else `split`, the word that held before it."""
    for word in (*_NAMED_SET.findall(text), *_FREE_WORD.findall(text)):
        if vocabulary.means(word, Sense.EVALUATION, Sense.TRAINING):
            split = word
    return split
