"""What a checkpoint's name says, and how long before trouble one must have been saved."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import PurePath

from loss_doctor.model.log import Event

# Where `run --keep-checkpoint` puts its links. Trainer leaves a name with this prefix out of what it pushes to the Hub.
KEPT_FOLDER = "_lossdoctor_kept"
_FEWEST_STEPS_APART = 10  # nobody saves more often than this
# Trouble starts before it shows: PaLM's team went back about this many steps. Early on, a share of the run will do.
_SAFE_STEPS, _SAFE_SHARE = 100, 0.25
# "model(2).pt" is a name, and "model.pt(best)" a name with a remark.
_IN_A_PATH = r"(?:[^\s'`\"(),\[\]]|(?<=\w)\([\w-]{1,20}\)(?=\.\w|[/\\])){0,200}"
_PATH = re.compile(rf"{_IN_A_PATH}(?:[/\\]|checkpoint-|\.(?:pt|ckpt|gguf|safetensors|npz|h5|keras)){_IN_A_PATH}")
_REST_OF_A_PATH = re.compile(r"(?: \w[\w.-]{0,60}[/\\][^\s'\"(),\[\]]{0,200}){1,5}")  # after the space of "My Drive"
_DATE_OR_PACE = re.compile(r"[\W\d]*(?:[A-Za-z]{1,7}/(?:s|it)|s/[a-z]+)?")  # these have slashes too
# Trainer, DeepSpeed and verl announce each file in the folder that is a checkpoint.
_FILE_INSIDE = re.compile(r"(checkpoint-\d+|global_step_?\d+)[/\\].*")
_NUMBERING = re.compile(r"[-_\d]+")
_UNTIL_RENAMED = re.compile(r"\.orbax-checkpoint-tmp.*")
_TEMPORARY = re.compile(r"/tmp/tmp\w{8}/")  # a folder of Python's tempfile
_SAVED_BESIDE_A_MODEL = re.compile(
    r"(?i)^(?!.*model)(?:.*[-_.])?(?:samples?|previews?|images|optim|optimi[sz]er|scheduler|rng|scaler)(?:$|[-_.\d])"
    r"|^(?!.*(?:model|checkpoint|ckpt|weights)).*\.(?:json|csv|txt|log|png|jpg|pdf)$"
)


def are_steps(numbers: Collection[float], reached: float) -> bool:
    """Whether the numbers in checkpoints' names are steps.

    Numbers that lie close together, and far below the step that the run reached, count epochs or saves.
    """
    if not numbers:
        return True
    ordered = sorted(numbers)
    previous = ordered[-2] if len(ordered) > 1 else 0
    return ordered[-1] - previous >= _FEWEST_STEPS_APART or 2 * ordered[-1] >= reached


def safe_margin(onset: float, unit: str) -> float:
    """Returns how long before the onset a checkpoint must have been saved: some steps, or one epoch or reading."""
    return min(_SAFE_STEPS, _SAFE_SHARE * onset) if unit == "step" else 1.0


def series_of(path: str | PurePath) -> str:
    """Returns the path without its digits, which is the same for all checkpoints of one series."""
    return re.sub(r"\d+", "", str(path))


def may_hold_weights(path: str) -> bool:
    """False for samples, results, scratch files and an optimizer's state. Those cannot be resumed from."""
    return not (_SAVED_BESIDE_A_MODEL.search(PurePath(path).name) or _TEMPORARY.match(path))


def path_in(event: Event) -> str:
    """Returns the path of the checkpoint that an event saved or removed, or "" if the log does not give it."""
    if event.path or event.row < 0:
        return event.path or event.text
    paths = [path for path in _PATH.finditer(event.text) if not _DATE_OR_PACE.fullmatch(path[0])]
    if not paths:
        return ""
    # Of two names for one save, as in "to last.pt and 0100_last.pt", only the numbered one outlives the next save.
    found = next((path for path in paths if _is_a_numbered_copy(path[0], paths[0][0])), paths[0])
    rest = None if PurePath(found[0]).suffix else _REST_OF_A_PATH.match(event.text, found.end())
    is_more = rest is not None and not _DATE_OR_PACE.fullmatch(rest[0].strip())
    path = _FILE_INSIDE.sub(r"\1", (found[0] + (rest[0] if rest and is_more else "")).rstrip("."))
    return _UNTIL_RENAMED.sub("", path)


def _is_a_numbered_copy(path: str, plain: str) -> bool:
    path = path.rstrip(".")
    return len(path) > len(plain) and _NUMBERING.sub("", path) == _NUMBERING.sub("", plain)
