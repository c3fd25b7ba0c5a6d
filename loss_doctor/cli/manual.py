"""The rules' own text, laid out for `lossdoctor rules` and for docs/rules.md."""

from __future__ import annotations

import textwrap

from loss_doctor.rules import RULES
from loss_doctor.rules.base import Rule

_WIDTH = 80


def rule_list() -> str:
    indent = max(len(rule.name) for rule in RULES) + 2
    rows = (
        textwrap.fill(f"{rule.name:<{indent}}{rule.summary}", _WIDTH, subsequent_indent=" " * indent) for rule in RULES
    )
    return "\n".join(rows) + "\n\n`lossdoctor rules RULE` prints one rule's manual and settings.\n"


def rule_manual(rule: Rule) -> str:
    blocks = [
        textwrap.fill(text, _WIDTH) for text in (f"{rule.name}: {rule.summary}", *rule.manual.strip().split("\n\n"))
    ]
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
        "restart rolled back is at most a warning. [Settings](settings.md) says where thresholds go.",
        "<!-- Made from the rules' files by scripts/make_docs.py. -->",
    ]
    for rule in RULES:
        blocks += [f"## {rule.name}", rule.manual.strip()]
        rows = [f"| `{name}` | {setting.default:g} | {setting.meaning} |" for name, setting in rule.settings.items()]
        blocks += ["\n".join(("| Setting | Default | Meaning |", "|---|--:|---|", *rows))] * bool(rows)
    return "\n\n".join(blocks) + "\n"
