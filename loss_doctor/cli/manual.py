"""The rules' own text, laid out for `lossdoctor rules` and for docs/rules.md."""

from __future__ import annotations

import re
import textwrap

from loss_doctor.policy import limits_on
from loss_doctor.policy.base import Level
from loss_doctor.reports import Screen
from loss_doctor.rules import RULES
from loss_doctor.rules.base import Rule

_WIDTH = 80
_EFFECTS = {
    Level.SILENT: "Silent",
    Level.INFO: "Only noted",
    Level.DOUBT: "Left to `inconclusive`",
    Level.WARNING: "At most a warning",
}
_EXPLAIN_HINT = (
    "`lossdoctor export --explain PATH` shows what was measured in a log, and why each rule spoke or stayed silent."
)


def _limit_bullets(rule: Rule) -> list[str]:
    """Returns a bullet for each case in which the policy lowers a rule's severity."""
    limits = sorted(limits_on(rule.name), key=lambda limit: limit.at_most)
    return [f"- {_EFFECTS[limit.at_most]} if {limit.when}." for limit in limits]


def rule_list() -> str:
    from loss_doctor.reports.terminal_page import Page  # it loads rich, which would slow the start of every command

    page = Page(Screen(_WIDTH))
    page.table(["", ""], [(rule.name, rule.summary) for rule in RULES], number_columns=())
    return page.text() + "\n`lossdoctor rules RULE` prints one rule's manual and settings.\n"


def _wrapped(paragraph: str) -> str:
    """Wraps a paragraph. Each item of a list keeps its own lines, and no setting's name is split at a hyphen."""
    items = (" ".join(item.split()) for item in re.split(r"\n(?=- )", paragraph))
    return "\n".join(
        textwrap.fill(item, _WIDTH, subsequent_indent="  " if item.startswith("- ") else "", break_on_hyphens=False)
        for item in items
    )


def rule_manual(rule: Rule) -> str:
    """Returns a rule's manual, which ends in its default settings as a TOML table."""
    paragraphs = (
        f"{rule.name}: {rule.summary}",
        *rule.manual.strip().split("\n\n"),
        "\n".join(_limit_bullets(rule)),
        _EXPLAIN_HINT,
    )
    blocks = [_wrapped(paragraph) for paragraph in paragraphs if paragraph]
    settings = ["# Set one of error, warning or info to override the rule's own judgement.", '# severity = "warning"']
    for name, setting in rule.settings.items():
        settings += [
            textwrap.fill(setting.meaning, _WIDTH, initial_indent="# ", subsequent_indent="# "),
            f"{name} = {setting.default:g}",
        ]
    blocks.append("\n".join((f"[rules.{rule.name}]", *settings)))
    return "\n\n".join(blocks) + "\n"


def rules_page() -> str:
    """Returns the text of docs/rules.md."""
    blocks = [
        "# Rules",
        "A run is `failed` if it has an error, `warning` if it has a warning, and otherwise `healthy`. Trouble that a\n"
        "restart rolled back is at most a warning. [Judging](judging.md) says how a rule's finding gets its severity,\n"
        "and [Settings](settings.md) where thresholds go. The list under a rule gives what can lower its severity.",
        _EXPLAIN_HINT,
        "<!-- Made from the rules' files by scripts/make_docs.py. -->",
    ]
    for rule in RULES:
        blocks += [f"## {rule.name}", rule.manual.strip()]
        if limits := _limit_bullets(rule):
            blocks.append("\n".join(limits))
        rows = [f"| `{name}` | {setting.default:g} | {setting.meaning} |" for name, setting in rule.settings.items()]
        if rows:
            blocks.append("\n".join(("| Setting | Default | Meaning |", "|---|--:|---|", *rows)))
    return "\n\n".join(blocks) + "\n"
