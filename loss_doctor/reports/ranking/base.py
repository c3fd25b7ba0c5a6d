"""The sentences, cells and figure that all reports of a sweep share. A run's rank is its index in the ranking."""

from __future__ import annotations

import re
from collections import Counter
from itertools import takewhile
from pathlib import PurePath

import numpy as np

from loss_doctor.display.values import setting_text
from loss_doctor.display.wording import counted, number, step_label
from loss_doctor.model.ranking import Entry, Ranking, Sweep
from loss_doctor.reports.base import headline
from loss_doctor.reports.figure import Figure, Line

_LEADERS = 3  # runs that are drawn in colour
STALLED_NOTE = "Stalled: it ended far behind the best runs, and at its closing pace would not catch up."
_MOST_NOTICES = 3
_FIRST_IN_TITLE = {"failed": "failed", "stalled": "stalled", "warning": "with warnings"}
# A run that blew up would flatten all the others, so curves leave the plot this far beyond the sound runs' range.
_HEADROOM = 0.15


def title(sweep: Sweep) -> str:
    counts = Counter(map(verdict_of, sweep.ranking.runs))
    words = _FIRST_IN_TITLE | {word: word for word in sorted(counts, reverse=True) if word not in _FIRST_IN_TITLE}
    parts = [f"{counts[verdict]:,} {word}" for verdict, word in words.items() if counts[verdict]]
    if sweep.errors:
        parts.append(f"{len(sweep.errors):,} not judged")
    return f"{counted(len(sweep.ranking.runs), 'run')}: {', '.join(parts)}"


def verdict_of(entry: Entry) -> str:
    return "stalled" if entry.stalled else entry.diagnosis.status


def is_bad(entry: Entry) -> bool:
    return entry.stalled or entry.verdict == "failed"


def metric_name(ranking: Ranking) -> str:
    name = ranking.by or "loss"
    return f"smoothed {name}" if ranking.smoothed else name


def winner_sentence(ranking: Ranking, name: str) -> str:
    """Returns one sentence on the first run, which is called `name`."""
    first = ranking.runs[0]
    if first.best is None or first.verdict == "failed":
        return f"None, since every run failed or has no {ranking.by or 'loss'}."
    where = "" if first.best_step is None else f" at {ranking.unit} {step_label(first.best_step)}"
    extreme = "highest" if ranking.higher_is_better else "lowest"
    return f"{name} has the {extreme} {metric_name(ranking)}: {number(first.best)}{where}."


def remark(entry: Entry) -> str:
    """Returns a run's last cell: whether it is tied or short, and its worst incident."""
    parts = ("tied" if entry.tied else "", "short" if entry.short else "", headline(entry.diagnosis))
    return ", ".join(filter(None, parts))


def best_cells(entry: Entry) -> tuple[str, str]:
    """Returns the cells for a run's best value and for the step of it."""
    best, step = entry.best, entry.best_step
    return "-" if best is None else number(best), "-" if step is None else step_label(step)


def setting_cell(entry: Entry, name: str) -> str:
    return setting_text(entry.settings[name]) if name in entry.settings else "-"


def notes_of(ranking: Ranking) -> list[str]:
    notes = list(ranking.notes)
    if any(entry.stalled for entry in ranking.runs):
        notes.append(STALLED_NOTE)
    return notes


def notices_of(sweep: Sweep) -> list[str]:
    """Returns the commonest notices of single runs, each with how many runs have it."""
    counts = Counter(notice for diagnosis in sweep.diagnoses for notice in diagnosis.notices)
    lines = [f"{notice} ({counted(count, 'run')})" for notice, count in counts.most_common(_MOST_NOTICES)]
    if len(counts) > _MOST_NOTICES:
        lines.append(f"{counted(len(counts) - _MOST_NOTICES, 'more note')} on single runs: see --format json.")
    return lines


def short_names(ranking: Ranking) -> list[str]:
    """Returns each run's name without the folders before, and the files after, the part that differs."""
    paths = [re.split(r"(?<=[/\\])|(?<=: )", entry.name) for entry in ranking.runs]
    shortest = min(map(len, paths))
    cut_before = min(_common_start(paths), shortest - 1)
    cut_after = min(_common_start([parts[::-1] for parts in paths]), shortest - cut_before - 1)
    names = ["".join(parts[cut_before : len(parts) - cut_after]).rstrip("/\\: ") for parts in paths]
    suffixes = {PurePath(name).suffix for name in names}
    # A suffix goes too if all have it, unless it is the end of a number, as in `lr=0.1`.
    suffix = suffixes.pop() if len(names) > 1 and len(suffixes) == 1 else ""
    return [name.removesuffix(suffix) for name in names] if suffix[1:].isalpha() else names


def _common_start(paths: list[list[str]]) -> int:
    """Returns how many leading parts all paths share."""
    return sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False)))


def ranks_to_show(ranking: Ranking, most: int) -> list[int]:
    """Returns `most` ranks at most: the best runs, and an even sample of those that failed or stalled."""
    bad = [rank for rank, entry in enumerate(ranking.runs) if is_bad(entry)]
    good = [rank for rank, entry in enumerate(ranking.runs) if not is_bad(entry)]
    good = good[: max(most - len(bad), 2 * most // 3)]
    room = most - len(good)
    if len(bad) > room:
        bad = [bad[slot * len(bad) // room] for slot in range(room)]
    return sorted(good + bad)


def figure(ranking: Ranking, labels: dict[int, str], name_all: bool = False) -> Figure:
    """Draws the runs at the ranks in `labels`. All but the leaders are grey, and share one label unless `name_all`."""
    is_mean = ranking.smoothed or ranking.draws_training_loss
    lines = []
    for rank, label in labels.items():
        entry = ranking.runs[rank]
        muted = rank >= _LEADERS or (rank > 0 and is_bad(entry))
        lines.append(Line(label if name_all or not muted else "others", *entry.curve, muted, is_mean))
    if ranking.draws_training_loss:
        return Figure(lines, ranking.unit, "training loss", bounds=_bounds(ranking))
    y_name = "score" if ranking.higher_is_better else "loss"
    return Figure(lines, ranking.unit, y_name, ranking.higher_is_better, bounds=_bounds(ranking))


def _bounds(ranking: Ranking) -> tuple[float, float] | None:
    """Returns the range of the runs that did not fail, with headroom, or None if they have no range."""
    values = [entry.curve[1] for entry in ranking.runs if entry.verdict != "failed" and len(entry.curve[1])]
    if not values:
        return None
    low, high = min(map(np.min, values)), max(map(np.max, values))
    headroom = _HEADROOM * (high - low)
    return (float(low - headroom), float(high + headroom)) if 0 < headroom < np.inf else None
