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
# A dict, or an object that holds arguments. A model prints its layers alike, so the name must say so.
_OPENING = re.compile(
    r"""\{(?=\s*['"])|(?<![A-Za-z])(?:[Nn]amespace|dict|(?:[A-Z]\w{0,60})?(?:Args|Arguments|Config|[Pp]arams|Options|Settings))"""
    r"\((?=\s*\w+=)"
)
_TOKEN = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|<[^<>\n]{1,200}>|[][(){},]""")
_ENTRY = re.compile(rf"""\s*(?:(['"])(.{{1,100}}?)\1\s*:|({_KEY})\s*=)\s*""")
_DOTTED = re.compile(rf"\s*({_KEY}) \.{{2,}} (.*)")
_TABLE_ROW = re.compile(rf"\s*[|│] *({_KEY}) *[|│]([^|│]*)[|│]\s*")
_ONE_A_LINE = re.compile(rf"""( *)['"]?({_PHRASE})['"]? {{0,60}}[:=](?!//)\s*(.*)""")
_ASSIGNED = re.compile(rf"(?<![^\s,;|(])(?:--)?({_KEY})(?:=| = |: )([^\s,;|=]+)(?![^\s,;|])")
_FLAG = re.compile(rf"(?<!\S)--({_KEY})(?:[= ](?!--)(\S+))?")
# A model's layers, progress bars and warnings look like settings, and are none.
_NO_SETTING = re.compile(r"^\s*\(\w+(?:-\d+)?\): |\d%\||(?:Warning|Error): ")
_TABLE_HEADS = ("param", "parameter", "key", "name")
# One `name: value` alone is as likely a remark, unless it is a word and a number. So are many words around a few.
_LEAST_TOGETHER, _MOST_WORDS = 2, 4
_LONGEST_LINE = 1 << 14


class _Line(NamedTuple):
    indent: int
    key: str
    value: str


def dumped_in(text: str) -> dict[str, object]:
    """Where a name comes twice, the surer form is believed, and then the first."""
    lines = (_without_prefix(line) for line in re.sub(ESCAPES, "", text).splitlines())
    found, rest = _bracketed("\n".join(line for line in lines if not _NO_SETTING.search(line)))
    single: list[_Line | None] = []
    for line in (line[:_LONGEST_LINE] for line in rest.split("\n")):
        pairs = _on_one_line(line)
        _add(found, dict(pairs))
        match = None if pairs else _ONE_A_LINE.fullmatch(line)
        is_prose = match and len(match[3].split()) > _MOST_WORDS and match[3][0] not in "[("
        single.append(
            _Line(len(match[1]), match[2], match[3].strip().removesuffix(",")) if match and not is_prose else None
        )
    for _, together in groupby(single, bool):
        block = [line for line in together if line]
        if sum(bool(line.value) for line in block) >= _LEAST_TOGETHER or any(map(_is_plain, block)):
            _add(found, _nested(block))
    versions = versions_in(text)
    return {key: value for key, value in found.items() if not versions_in(f"{key}: {value}")} | versions


def _add(found: dict[str, object], more: dict[str, object]) -> None:
    found.update({key: value for key, value in more.items() if key not in found})


def _is_plain(line: _Line) -> bool:
    return " " not in line.key and bool(re.fullmatch(NUMBER, line.value))


def _without_prefix(line: str) -> str:
    prefix = _PREFIX.match(line)
    return line[prefix.end() :] if prefix else line


def _on_one_line(line: str) -> list[tuple[str, object]]:
    if match := _DOTTED.fullmatch(line) or _TABLE_ROW.fullmatch(line):
        return [] if match[1].lower() in _TABLE_HEADS and match.re is _TABLE_ROW else [(match[1], _bare(match[2]))]
    if len(flags := _FLAG.findall(line)) >= _LEAST_TOGETHER:
        return [(key, _bare(value) or True) for key, value in flags]
    pairs = [(key, _bare(value)) for key, value in _ASSIGNED.findall(line)]
    other_words = len(re.findall(r"\w+", _ASSIGNED.sub("", line))) if pairs else 0
    return list(pairs) if len(pairs) >= _LEAST_TOGETHER and other_words <= max(_MOST_WORDS, len(pairs)) else []


def _nested(block: list[_Line]) -> dict[str, object]:
    """By indentation, as YAML is. A title above the whole block is no part of any name."""
    if not block[0].value and all(line.indent > block[0].indent for line in block[1:]):
        block = block[1:]
    found: dict[str, object] = {}
    above: list[_Line] = []
    for line in block:
        above = [parent for parent in above if parent.indent < line.indent]
        if line.value:
            found.setdefault(".".join(one.key for one in (*above, line)), _bare(line.value))
        else:
            above.append(line)
    return found


def _bracketed(text: str) -> tuple[dict[str, object], str]:
    """The entries of each dict or argument object, and the text without those."""
    found: dict[str, object] = {}
    rest, at = [], 0
    while opening := _OPENING.search(text, at):
        entries, end = _entries(text, opening.end(), 0)
        _add(found, entries)
        rest.append(text[at : max(at, text.rfind("\n", at, opening.start()))])
        at = end
    return found, "\n\n".join((*rest, text[at:]))


def _entries(text: str, at: int, depth: int) -> tuple[dict[str, object], int]:
    """From just inside a bracket: its entries, and where they end."""
    entries: dict[str, object] = {}
    while entry := _ENTRY.match(text, at):
        key, start = entry[2] or entry[3], entry.end()
        inner = _OPENING.match(text, start) if depth < limits.JSON_DEPTH else None
        if inner:
            entries[key], start = _entries(text, inner.end(), depth + 1)
        end = _end_of_value(text, start)
        if not inner:
            entries[key] = _bare(text[start:end])
        at = end + 1
        if text[end:at] != ",":
            return entries, at
    closing = re.compile(r"\s*[)}]").match(text, at)
    return entries, closing.end() if closing else at


def _end_of_value(text: str, start: int) -> int:
    """The first comma or closing bracket outside any that the value opens. Failing that, the end of its line."""
    depth = 0
    for token in _TOKEN.finditer(text, start, start + _LONGEST_LINE):
        if not depth and token[0] in ",)]}":
            return token.start()
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return min(len(text), start + _LONGEST_LINE)


def _bare(value: str) -> str:
    value = value.strip()
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else " ".join(value.split())
