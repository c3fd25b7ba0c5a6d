"""A run that was logged twice is reported once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from loss_doctor.folders.layout import home_of
from loss_doctor.model.results import VERDICTS, Diagnosis, with_notice
from loss_doctor.model.run import Series

RANK = re.compile(r"(?i)(?:rank|worker|node|gpu|workerlog)[-_.]?\d+")
_LEAST_SHARED_READINGS = 3
# Consoles print three or four digits.
_RELATIVE_AGREEMENT, _ABSOLUTE_AGREEMENT = 2e-3, 1e-4


@dataclass
class _Kept:
    diagnosis: Diagnosis
    loss: Series
    ranks: str  # shared by the ranks of one job, and by its checkpoints
    formats: set[str]  # one log of each can be its twin; two of one format are two runs, unless they are ranks


def without_twins(diagnoses: Sequence[Diagnosis], root: Path) -> list[Diagnosis]:
    """Of logs that hold the same losses within one run's folder, the one that shows most."""
    kept: list[_Kept] = []
    in_folder: dict[Path, list[_Kept]] = {}
    at_or_below: dict[Path, list[_Kept]] = {}
    for one in sorted(diagnoses, key=_informativeness, reverse=True):
        file, loss = Path(one._run.origin.file), one._run.loss
        if loss is None:
            continue
        home = home_of(file, root)
        ranks = RANK.sub("", str(file)) if RANK.search(file.name) else str(home) * (one.format == "trainer-state")
        near = [*at_or_below.get(home, ()), *(other for above in home.parents for other in in_folder.get(above, ()))]
        rivals = (other for other in near if one.format not in other.formats or (ranks and ranks == other.ranks))
        if twin := next((other for other in rivals if _agree(loss, other.loss)), None):
            twin.formats.add(one.format)
            twin.diagnosis = with_notice(twin.diagnosis, f"The same run is also in {one.name}.")
            continue
        kept.append(_Kept(one, loss, ranks, {one.format}))
        in_folder.setdefault(home, []).append(kept[-1])
        for folder in (home, *home.parents):
            at_or_below.setdefault(folder, []).append(kept[-1])
    return [one.diagnosis for one in kept]


def _informativeness(one: Diagnosis) -> tuple[int, int, int]:
    return VERDICTS.index(one.verdict), one.loss.points if one.loss else 0, -len(one.skipped)


def _agree(a: Series, b: Series) -> bool:
    if a.step is not None and b.step is not None and a.unit == b.unit and len(a) != len(b):
        _, ours, theirs = np.intersect1d(a.axis, b.axis, return_indices=True)
    else:
        ours = theirs = np.arange(min(len(a), len(b)))
    enough = len(ours) >= min(_LEAST_SHARED_READINGS, max(len(a), len(b)))
    with np.errstate(all="ignore"):
        return enough and np.allclose(a.value[ours], b.value[theirs], _RELATIVE_AGREEMENT, _ABSOLUTE_AGREEMENT, True)
