"""The rules' own text, laid out for `lossdoctor rules` and for docs/rules.md."""

from __future__ import annotations

import re
import textwrap

from loss_doctor.policy import limits_on
from loss_doctor.policy.base import Level
from loss_doctor.rules import RULES
from loss_doctor.rules.base import Rule

_WIDTH = 80
_EFFECTS = {
    Level.SILENT: "Silent",
    Level.INFO: "Only noted",
    Level.DOUBT: "Left to `inconclusive`",
    Level.WARNING: "At most a warning",
}
_EXPLAIN = (
    "`lossdoctor export --explain PATH` shows what was measured in a log, and why each rule spoke or stayed silent."
)


def _limits(rule: Rule) -> list[str]:
    """The policy's limits on a rule, as a list."""
    limits = sorted(limits_on(rule.name), key=lambda limit: limit.at_most)
    return [f"- {_EFFECTS[limit.at_most]} if {limit.when}." for limit in limits]


def rule_list() -> str:
    indent = max(len(rule.name) for rule in RULES) + 2
    rows = (
        textwrap.fill(f"{rule.name:<{indent}}{rule.summary}", _WIDTH, subsequent_indent=" " * indent) for rule in RULES
    )
    return "\n".join(rows) + "\n\n`lossdoctor rules RULE` prints one rule's manual and settings.\n"


def _wrapped(paragraph: str) -> str:
    """Each item of a list keeps its own lines, and no setting's name is split."""
    items = (" ".join(item.split()) for item in re.split(r"\n(?=- )", paragraph))
    return "\n".join(
        textwrap.fill(item, _WIDTH, subsequent_indent="  " if item.startswith("- ") else "", break_on_hyphens=False)
        for item in items
    )


def rule_manual(rule: Rule) -> str:
    paragraphs = (
        f"{rule.name}: {rule.summary}",
        *rule.manual.strip().split("\n\n"),
        "\n".join(_limits(rule)),
        _EXPLAIN,
    )
    blocks = [_wrapped(paragraph) for paragraph in paragraphs if paragraph]
    settings = ["# Set one of error, warning or info to override the rule's own judgement.", '# severity = "warning"']
    for name, setting in rule.settings.items():
        settings += [
            textwrap.fill(setting.meaning, _WIDTH, initial_indent="# ", subsequent_indent="# "),
            f"{name} = {setting.default:g}",
        ]
    return "\n\n".join((*blocks, "\n".join((f"[rules.{rule.name}]", *settings)))) + "\n"


def rules_page() -> str:
    blocks = [
        "# Rules",
        "A run is `failed` if it has an error, `warning` if it has a warning, and otherwise `healthy`. Trouble that a\n"
        "restart rolled back is at most a warning. [Judging](judging.md) says how a rule's finding gets its severity,\n"
        "and [Settings](settings.md) where thresholds go. The list under a rule gives what can lower its severity.",
        _EXPLAIN,
        "<!-- Made from the rules' files by scripts/make_docs.py. -->",
    ]
    for rule in RULES:
        blocks += [f"## {rule.name}", rule.manual.strip()]
        if limits := _limits(rule):
            blocks.append("\n".join(limits))
        rows = [f"| `{name}` | {setting.default:g} | {setting.meaning} |" for name, setting in rule.settings.items()]
        blocks += ["\n".join(("| Setting | Default | Meaning |", "|---|--:|---|", *rows))] * bool(rows)
    return "\n\n".join(blocks) + "\n"
