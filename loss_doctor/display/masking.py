"""Makes text from a log safe to show: reports get posted in public, and terminals obey escape codes."""

import re

MASK = "***"
ESCAPES = r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b]{0,500}\x07?)"
# Control characters, those that reorder or hide text, and what XML and UTF-8 cannot hold.
_UNPRINTABLE = r"[\x00-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
_KNOWN_PREFIX = (
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abprs]-|wandb_v1_|AIza)[\w-]{16,}|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|\beyJ[\w-]{10,}\.[\w.-]{10,}"
)
_SHORTEST_PREFIXED = 19  # characters; a line with no word this long cannot match the pattern above

# What follows one of these names is a secret, whatever it looks like.
_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase)|(?<=[_;-])pwd|(?<=db_)pass|(?-i:(?<![A-Z_])(?!(?:[BE]OS|PAD|UNK|SEP|CLS|MASK|IMAGE)_)(?:[A-Z]{1,30}_)?TOKEN)|secret(?:_key_base)?|credentials?|authorization|cookie|(?<=--)token"
    r"|(?:api|access|account|secret|private|client|license|subscription|wandb|comet|openai)[_ -]?keys?"
    r"|(?:api|auth|access|refresh|security|session|bearer|private|tracking|hub|hf|github)[_-]?token)"
)
# These also name parts of a model, a batch or a text. Their value is masked only if it looks random.
_DOUBTFUL_NAME = r"(?:key|token|sig|signature|auth|pass)"
_RANDOM = r"(?=[A-Za-z]{0,40}\d)(?=\d{0,40}[A-Za-z])[A-Za-z\d]{12}|[A-Za-z]{24}|[a-f\d]{8}-[a-f\d]{4}-"
_TENSOR_NAME = r"[\w.]{1,400}\.(?:weight|bias|running_mean|running_var|num_batches_tracked)\W{0,3}"
_NO_VALUE = r"(?i)none|null|true|false|<.*>|\*+"
# A line with none of these words is spared the patterns for URLs and names.
_CUES = ("key", "token", "sig", "auth", "pass", "pwd", "secret", "credential", "cookie", "bearer", "login", "://")

_SCHEME = r"(?:(?:basic|bearer|token|digest|negotiate|apikey) )?"
_OPENING_QUOTE = r"""(?:\[?b?\\?(?P<quote>['"]))?"""
_VALUE = _OPENING_QUOTE + _SCHEME + r"""(?P<value>(?(quote)(?:(?!(?P=quote)).){1,4000}|[^\s'"]{1,4000}))"""
_ASSIGNED = r"""\\?['"]?\ {0,40}[=:]\ {0,40}|\ ?\.{3,100}\ """
_SECRET_PHRASE = r"(?:api )?key provided|bearer|login(?: --\w{1,9})?"
_GAP = rf"{_ASSIGNED}|['\"], ?|\(|\ {{1,9}}"
_NAME_AND_GAP = rf"(?i)(?P<name>{_SECRET_PHRASE}|{_SECRET_NAME}|{_DOUBTFUL_NAME})(?P<gap>{_GAP})"
_LONGEST_FLAG = 40  # characters before a name that are searched for the "--" of a flag
_NEXT_FIELD = r"[&;,][\w-]{1,40}=|[,;)\]}]{1,9}$"
# Patterns, keyed by a word that is on every line that they match. The first group is kept, and the rest is masked.
_BY_CUE = {
    "curl": r"( (?:-u|--user)[ =][^\s:]{1,100}:)\S{1,400}",
    "login": r"(\blogin\b.{0,200}? -p[ =])\S{1,400}",
    "ookie: ": r"(\b[Cc]ookie: )[\w-]{1,100}=[^'\"]{1,4000}",
}
_IN_A_URL = (
    r"(://[^\s/:@]{0,200}:)(?!\d{1,5}/)\S{1,400}(?=@)",  # digits and a slash are a port
    r"(https?://)[^\s/:@]{8,400}(?=(?::\*+|:)?@)",  # a token in the user's place
    r"(?i)([?&](?:x-\w{1,9}-)?(?:sig|signature|credential|key|token)=)[^\s&'\"]{1,4000}",
    r"(/bot\d{1,20}:)[\w-]{20,400}",  # Telegram's
    r"(hooks\.slack\.com/\w{1,20}/|/api/(?:v\d\d?/)?webhooks/|\.office\.com/webhook\w{0,9}/)[\w/@-]{1,400}",
)


def printable(text: str) -> str:
    if not text.isprintable():
        text = re.sub(_UNPRINTABLE, " ", re.sub(ESCAPES, "", text))
    return text.replace("##[", "## [")  # CI runners obey this anywhere in a line


def names_a_secret(key: str) -> bool:
    return bool(re.search(rf"(?i)(?:{_SECRET_NAME}|^token|webhook(?:_url)?)$", key))


def masked(text: str) -> str:
    """Returns the text as one printable line without secrets, which are known by their context or their prefix."""
    text = printable(text)
    if max(map(len, text.split()), default=0) >= _SHORTEST_PREFIXED:
        text = re.sub(_KNOWN_PREFIX, MASK, text)
    for cue, pattern in _BY_CUE.items():
        if cue in text:
            text = re.sub(pattern, rf"\1{MASK}", text)
    lowered = text.lower()
    if not any(cue in lowered for cue in _CUES):
        return text
    if "://" in text or "?" in text:
        for pattern in _IN_A_URL:
            text = re.sub(pattern, rf"\1{MASK}", text)
    return _without_named_secrets(text)


def _without_named_secrets(text: str) -> str:
    kept = []
    position = 0
    for name in re.finditer(_NAME_AND_GAP, text):
        found = re.compile(_VALUE, re.IGNORECASE).match(text, name.end())
        if found is None or name.start() < position:
            continue
        value = found["value"] if found["quote"] else re.split(_NEXT_FIELD, found["value"])[0]
        if value and _is_secret(text, name, value):
            kept.append(text[position : found.start("value")] + MASK)
            position = found.start("value") + len(value)
    return "".join(kept) + text[position:]


def _is_secret(text: str, name: re.Match[str], value: str) -> bool:
    is_flag = bool(re.search(r"--[\w.-]*$", text[max(0, name.start() - _LONGEST_FLAG) : name.start()]))
    # In a sentence or a list of words, "password" is followed by anything at all.
    is_given = bool(re.fullmatch(_ASSIGNED, name["gap"])) or (is_flag and not value.startswith("--"))
    if is_given and re.compile(_SECRET_NAME, re.IGNORECASE).fullmatch(text, *name.span("name")):
        return not re.fullmatch(_NO_VALUE, value)
    return bool(re.search(_RANDOM, value)) and not re.fullmatch(_TENSOR_NAME, value)
