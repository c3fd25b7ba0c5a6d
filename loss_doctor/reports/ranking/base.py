"""The reading of a ranking that all reports for people share."""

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

LEADERS = 3  # drawn in colour
STALLED = "Stalled: it ended far behind the best runs, and at its closing pace would not catch up."
_MOST_NOTICES = 3
_STANDINGS = {"failed": "failed", "stalled": "stalled", "warning": "with warnings"}
# A run that blew up would flatten all the others, so curves leave the plot this far beyond the sound runs' range.
_HEADROOM = 0.15


def title(sweep: Sweep) -> str:
    counts = Counter(map(verdict_of, sweep.ranking.runs))
    words = _STANDINGS | {word: word for word in sorted(counts, reverse=True) if word not in _STANDINGS}
    parts = [f"{counts[verdict]:,} {word}" for verdict, word in words.items() if counts[verdict]]
    parts += [f"{len(sweep.errors):,} not judged"] * bool(sweep.errors)
    return f"{counted(len(sweep.ranking.runs), 'run')}: {', '.join(parts)}"


def verdict_of(entry: Entry) -> str:
    return "stalled" if entry.stalled else entry._diagnosis.status


def is_bad(entry: Entry) -> bool:
    return entry.stalled or entry.verdict == "failed"


def measure_of(ranking: Ranking) -> str:
    return f"{'smoothed ' * ranking.smoothed}{ranking.by or 'loss'}"


def winner(ranking: Ranking, name: str) -> str:
    """One sentence on the first run, which is called `name`."""
    first = ranking.runs[0]
    if first.best is None or first.verdict == "failed":
        return f"None, since every run failed or has no {ranking.by or 'loss'}."
    place = "" if first.best_step is None else f" at {ranking.unit} {step_label(first.best_step)}"
    extreme = "highest" if ranking.higher_is_better else "lowest"
    return f"{name} has the {extreme} {measure_of(ranking)}: {number(first.best)}{place}."


def remark(entry: Entry) -> str:
    marks = ["tied"] * entry.tied + ["short"] * entry.short
    return ", ".join(filter(None, (*marks, headline(entry._diagnosis))))


def best_cells(entry: Entry) -> tuple[str, str]:
    best, step = entry.best, entry.best_step
    return "-" if best is None else number(best), "-" if step is None else step_label(step)


def setting_text_of(entry: Entry, name: str) -> str:
    return setting_text(entry.settings[name]) if name in entry.settings else "-"


def notes_of(ranking: Ranking) -> list[str]:
    return [*ranking.notes, *([STALLED] if any(entry.stalled for entry in ranking.runs) else [])]


def notices_of(sweep: Sweep) -> list[str]:
    """The commonest of what was noted on single runs."""
    notices = Counter(notice for one in sweep.diagnoses for notice in one.notices)
    told = [f"{notice} ({counted(count, 'run')})" for notice, count in notices.most_common(_MOST_NOTICES)]
    more = [f"{counted(len(notices) - len(told), 'more note')} on single runs: see --format json."]
    return [*told, *more * (len(notices) > len(told))]


def short_names(ranking: Ranking) -> list[str]:
    """Without the folders before, and the files after, the part that differs."""
    paths = [re.split(r"(?<=[/\\])|(?<=: )", entry.name) for entry in ranking.runs]
    shortest = min(map(len, paths))
    start = min(_shared(paths), shortest - 1)
    end = min(_shared([parts[::-1] for parts in paths]), shortest - start - 1)
    names = ["".join(parts[start : len(parts) - end]).rstrip("/\\: ") for parts in paths]
    suffixes = {PurePath(name).suffix for name in names}
    # A suffix goes too if all have it, unless it is the end of a number, as in `lr=0.1`.
    suffix = suffixes.pop() if len(names) > 1 == len(suffixes) else ""
    return [name.removesuffix(suffix) for name in names] if suffix[1:].isalpha() else names


def _shared(paths: list[list[str]]) -> int:
    return sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False)))


def picked(ranking: Ranking, most: int) -> list[int]:
    """The places of the runs to show where there is no room for all: the best, and a few that went wrong."""
    bad = [place for place, entry in enumerate(ranking.runs) if is_bad(entry)]
    rest = [place for place, entry in enumerate(ranking.runs) if not is_bad(entry)]
    rest = rest[: max(most - len(bad), 2 * most // 3)]
    room = most - len(rest)
    return sorted(rest + (bad if len(bad) <= room else [bad[n * len(bad) // room] for n in range(room)]))


def figure(ranking: Ranking, labels: dict[int, str], name_all: bool = False) -> Figure:
    """The runs at these places. All but the leaders are grey, and share one label unless `name_all`."""
    sound = [entry._curve[1] for entry in ranking.runs if entry.verdict != "failed" and len(entry._curve[1])]
    low, high = (min(map(np.min, sound)), max(map(np.max, sound))) if sound else (-np.inf, np.inf)
    room = _HEADROOM * (high - low)
    bounds = (float(low - room), float(high + room)) if 0 < room < np.inf else None
    is_mean, lines = ranking.smoothed or ranking._draws_training_loss, []
    for place, label in labels.items():
        muted = place >= LEADERS or (is_bad(ranking.runs[place]) and bool(place))
        lines.append(Line(label if name_all or not muted else "others", *ranking.runs[place]._curve, muted, is_mean))
    if ranking._draws_training_loss:
        return Figure(lines, ranking.unit, "training loss", bounds=bounds)
    rising = ranking.higher_is_better
    return Figure(lines, ranking.unit, "score" if rising else "loss", rising, bounds=bounds)
