"""Makes text from a log safe to show: reports get posted in public, and terminals obey escape codes."""

import re

MASK = "***"
ESCAPES = r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b]{0,500}\x07?)"
# Control characters, those that reorder or hide text, and what XML and UTF-8 cannot hold.
_UNPRINTABLE = r"[\x00-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
_TOKEN = (
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abprs]-|wandb_v1_|AIza)[\w-]{16,}|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|\beyJ[\w-]{10,}\.[\w.-]{10,}|(?<=hooks\.slack\.com/services/)[\w/]+"
)
_NAMED_SECRET = (
    r"(?i)((?:api[_ -]?key|(?:auth|access|hub|hf|api|session|_)[_-]?token|\btoken|secret(?:_access_key|_key)?"
    r"|password|passwd|signature|credential|\bkey)['\"]?(?:\s?[=:]\s?| (?=\w{20}))['\"]?|bearer |wandb login )"
    r"(?![\d.]+\b)[\w./+%~-]{12,}=*"
)
_URL_PASSWORD = r"(://[^\s/:@]{1,100}:)[^\s/@]{1,200}(?=@)"


def printable(text: str) -> str:
    if not text.isprintable():
        text = re.sub(_UNPRINTABLE, " ", re.sub(ESCAPES, "", text))
    return text.replace("##[", "## [")  # CI runners obey this anywhere in a line


def masked(text: str) -> str:
    """One printable line, without anything that is obviously a secret."""
    text = printable(text)
    if max(map(len, text.split()), default=0) < 12:
        return text
    text = re.sub(_TOKEN, MASK, text)
    return re.sub(_URL_PASSWORD, rf"\1{MASK}", re.sub(_NAMED_SECRET, rf"\1{MASK}", text))
