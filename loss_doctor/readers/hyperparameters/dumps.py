"""The settings that a script printed before it began to train."""

from __future__ import annotations

import re
from itertools import groupby
from typing import NamedTuple

from loss_doctor.display.masking import ESCAPES
from loss_doctor.formats.numbers import NUMBER
from loss_doctor.model import limits
from loss_doctor.readers.hyperparameters.versions import versions_in

_KEY = r"[A-Za-z_][\w./-]{0,99}"
_PHRASE = rf"{_KEY}(?: [\w./()-]{{1,30}}){{0,7}}"
# What loggers put before a message: times, levels, ranks, a module's name, anything in square brackets.
_PREFIX = re.compile(
    r"(?:(?:\[[^\]\n]{0,120}\]:?|[IWE]?\d[\d:,./TZ+-]{3,40}|(?:INFO|DEBUG|WARNING)(?::[\w.]*:)?|[\w.]+:[\w<>]+:\d+"
    r"|[\w.]+\.py:\d+\]?|(?<=[-|] )[\w.]+(?= +[-|] )|(?<=\S )(?:[-|:]|>>))"
    r"(?: +(?=[-|\[]|INFO|DEBUG|WARNING)| |(?<=[\]:]))){1,12}"
)
# The opening of a dict, or of an object that holds arguments. A model prints its layers alike, so the name must tell.
_OPENING = re.compile(
    r"""\{(?=\s*['"])|(?<![A-Za-z])(?:[Nn]amespace|dict|(?:[A-Z]\w{0,60})?(?:Args|Arguments|Config|[Pp]arams|Options|Settings))"""
    r"\((?=\s*\w+=)"
)
_TOKEN = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|<[^<>\n]{1,200}>|[][(){},]""")
_ENTRY = re.compile(rf"""\s*(?:(['"])(.{{1,100}}?)\1\s*:|({_KEY})\s*=)\s*""")  # 'lr': or lr=
_DOTTED = re.compile(rf"\s*({_KEY}) \.{{2,}} (.*)")  # lr ....... 0.1
_TABLE_ROW = re.compile(rf"\s*[|│] *({_KEY}) *[|│]([^|│]*)[|│]\s*")  # | lr | 0.1 |
_ONE_PER_LINE = re.compile(rf"""( *)['"]?({_PHRASE})['"]? {{0,60}}[:=](?!//)\s*(.*)""")  # learning rate: 0.1
_ASSIGNED = re.compile(rf"(?<![^\s,;|(])(?:--)?({_KEY})(?:=| = |: )([^\s,;|=]+)(?![^\s,;|])")  # lr=0.1, wd=0
_FLAG = re.compile(rf"(?<!\S)--({_KEY})(?:[= ](?!--)(\S+))?")  # --lr 0.1
# A model's layers, progress bars and warnings look like settings, and are none.
_NO_SETTING = re.compile(r"^\s*\(\w+(?:-\d+)?\): |\d%\||(?:Warning|Error): ")
_TABLE_HEADS = ("param", "parameter", "key", "name")
_LEAST_TOGETHER = 2  # one `name: value` alone is as likely a remark, unless it is a word and a number
_MOST_WORDS = 4  # in a value, or around the settings on a line; more make it a sentence
_LONGEST_LINE = 1 << 14  # bounds the search for the end of a value


class _Line(NamedTuple):
    indent: int
    key: str
    value: str


def dumped_in(text: str) -> dict[str, object]:
    """Returns the settings in a text. Where a name comes twice, the surer form wins, and then the first."""
    lines = (_without_prefix(line) for line in re.sub(ESCAPES, "", text).splitlines())
    found, rest = _bracketed("\n".join(line for line in lines if not _NO_SETTING.search(line)))
    single: list[_Line | None] = []
    for line in (line[:_LONGEST_LINE] for line in rest.split("\n")):
        pairs = _on_one_line(line)
        _add_missing(found, dict(pairs))
        single.append(None if pairs else _single_setting(line))
    for _, together in groupby(single, bool):
        block = [line for line in together if line]
        if sum(bool(line.value) for line in block) >= _LEAST_TOGETHER or any(map(_is_word_and_number, block)):
            _add_missing(found, _nested(block))
    versions = versions_in(text)
    return {key: value for key, value in found.items() if not versions_in(f"{key}: {value}")} | versions


def _add_missing(found: dict[str, object], more: dict[str, object]) -> None:
    for key, value in more.items():
        found.setdefault(key, value)


def _single_setting(line: str) -> _Line | None:
    """Parses a line of the form `name: value`. Returns None for any other, and for a sentence."""
    match = _ONE_PER_LINE.fullmatch(line)
    if match is None:
        return None
    indent, key, value = match.groups()
    if len(value.split()) > _MOST_WORDS and value[0] not in "[(":
        return None
    return _Line(len(indent), key, value.strip().removesuffix(","))


def _is_word_and_number(line: _Line) -> bool:
    return " " not in line.key and bool(re.fullmatch(NUMBER, line.value))


def _without_prefix(line: str) -> str:
    prefix = _PREFIX.match(line)
    return line[prefix.end() :] if prefix else line


def _on_one_line(line: str) -> list[tuple[str, object]]:
    """Returns the settings on a line that is sure to hold some: a row of a table, or several flags or assignments."""
    if match := _DOTTED.fullmatch(line):
        return [(match[1], _unquoted(match[2]))]
    if match := _TABLE_ROW.fullmatch(line):
        return [] if match[1].lower() in _TABLE_HEADS else [(match[1], _unquoted(match[2]))]
    flags = _FLAG.findall(line)
    if len(flags) >= _LEAST_TOGETHER:
        return [(key, _unquoted(value) or True) for key, value in flags]
    pairs: list[tuple[str, object]] = [(key, _unquoted(value)) for key, value in _ASSIGNED.findall(line)]
    if len(pairs) < _LEAST_TOGETHER:
        return []
    other_words = len(re.findall(r"\w+", _ASSIGNED.sub("", line)))
    return pairs if other_words <= max(_MOST_WORDS, len(pairs)) else []


def _nested(block: list[_Line]) -> dict[str, object]:
    """Returns a block's settings, named by indentation as in YAML. A title above the whole block is left out."""
    if not block[0].value and all(line.indent > block[0].indent for line in block[1:]):
        block = block[1:]
    found: dict[str, object] = {}
    above: list[_Line] = []
    for line in block:
        above = [parent for parent in above if parent.indent < line.indent]
        if line.value:
            found.setdefault(".".join(level.key for level in (*above, line)), _unquoted(line.value))
        else:
            above.append(line)
    return found


def _bracketed(text: str) -> tuple[dict[str, object], str]:
    """Returns the entries of each dict or argument object, and the text without those."""
    found: dict[str, object] = {}
    rest, at = [], 0
    while opening := _OPENING.search(text, at):
        entries, end = _entries(text, opening.end(), 0)
        _add_missing(found, entries)
        rest.append(text[at : max(at, text.rfind("\n", at, opening.start()))])
        at = end
    return found, "\n\n".join((*rest, text[at:]))


def _entries(text: str, at: int, depth: int) -> tuple[dict[str, object], int]:
    """Returns the entries that start at `at`, just inside a bracket, and the offset where they end."""
    entries: dict[str, object] = {}
    while entry := _ENTRY.match(text, at):
        key = entry[2] or entry[3]
        start = entry.end()
        inner = _OPENING.match(text, start) if depth < limits.JSON_DEPTH else None
        if inner:
            entries[key], start = _entries(text, inner.end(), depth + 1)
        end = _end_of_value(text, start)
        if not inner:
            entries[key] = _unquoted(text[start:end])
        at = end + 1
        if text[end:at] != ",":
            return entries, at
    closing = re.compile(r"\s*[)}]").match(text, at)
    return entries, closing.end() if closing else at


def _end_of_value(text: str, start: int) -> int:
    """Returns the offset of the first comma or closing bracket outside the value's own, or else the search's end."""
    depth = 0
    for token in _TOKEN.finditer(text, start, start + _LONGEST_LINE):
        if not depth and token[0] in ",)]}":
            return token.start()
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
    return min(len(text), start + _LONGEST_LINE)


def _unquoted(value: str) -> str:
    value = value.strip()
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else " ".join(value.split())
