"""How far the order of a sweep can be trusted."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping

import numpy as np

from loss_doctor.display.wording import counted, number, step_label
from loss_doctor.stats.robust import median
from loss_doctor.sweep.tracks import Track

_CLEAR_LEAD = 2.0  # standard errors of a difference
_NOISIEST = 2.0  # times the first run's noise: a run that thrashes far behind is not tied for that
_SHORT = 0.9  # of the longest run's length
_LEAST_REPEATS = 2  # degrees of freedom from which to tell how much seeds matter


class Field:
    """The runs that are in the running, by their places in the ranking."""

    def __init__(self, tracks: Mapping[int, Track], recipes: Mapping[int, Hashable]) -> None:
        """Runs with one recipe differ only in their seeds."""
        self._tracks = tracks
        self._first = next(iter(tracks.values()))
        self._seed_noise = _seed_noise(tracks, recipes)
        self.tied = [place for place, track in tracks.items() if track is not self._first and self._ties(track)]
        alike = {place: track for place, track in tracks.items() if track.unit == self._first.unit}
        self._length = max(track.x[-1] for track in alike.values())
        self.short = [place for place, track in alike.items() if _reach(track) < _SHORT * self._length]

    def _ties(self, track: Track) -> bool:
        return track.lowest - self._first.lowest <= self._clear_lead(track)

    def _clear_lead(self, track: Track) -> float:
        """The least gap between this run and the first that is more than noise."""
        own = min(track.noise, _NOISIEST * self._first.noise)
        return _CLEAR_LEAD * math.hypot(max(self._first.noise, self._seed_noise), max(own, self._seed_noise))

    def notes(self) -> list[str]:
        return [note for note in (self._on_the_lead(), self._on_lengths(), self._on_units()) if note]

    def _on_the_lead(self) -> str:
        if not self.tied:
            return ""
        gap = max(self._tracks[place].lowest for place in self.tied) - self._first.lowest
        source = "between seeds" if self._seed_noise > self._first.noise else "of the curves"
        rivals = f"{counted(len(self.tied), 'other run')} {'is' if len(self.tied) == 1 else 'are'}"
        return f"The lead is within the noise {source}: {rivals} tied with the first, at most {number(gap)} behind."

    def _on_lengths(self) -> str:
        if not self.short:
            return ""
        unit, short = self._first.unit, [self._tracks[place] for place in self.short]
        ends = dict.fromkeys(step_label(end(track.x[-1] for track in short)) for end in (min, max))
        note = (
            f"Runs of different length cannot be compared fairly: {counted(len(short), 'run')} stopped short, "
            f"at {unit} {' to '.join(ends)} of {step_label(self._length)}."
        )
        if self._first in short:
            return f"{note} The first is among them."
        best_so_far = np.minimum.accumulate(self._first.cost)
        leads = (np.interp(track.x[-1], self._first.x, best_so_far) - track.lowest for track in short)
        ahead = sum(lead > self._clear_lead(track) for lead, track in zip(leads, short, strict=True))
        return f"{note} Up to there, {f'{ahead:,} of them' if ahead else 'none'} did clearly better than the first."

    def _on_units(self) -> str:
        units = dict.fromkeys(f"{track.unit}s" for track in self._tracks.values())
        return f"Runs count in {' and in '.join(units)}, so their lengths cannot be compared." * (len(units) > 1)


def _reach(track: Track) -> float:
    """How far it may have got without another reading."""
    return float(track.x[-1] + (median(np.diff(track.x[-10:])) / 2 if len(track.x) > 1 else 0))


def _seed_noise(tracks: Mapping[int, Track], recipes: Mapping[int, Hashable]) -> float:
    """The scatter among repeats, in the better half of the recipes: bad ones scatter more than a winner would."""
    repeats: dict[Hashable, list[float]] = {}
    for place, track in tracks.items():
        if place in recipes:
            repeats.setdefault(recipes[place], []).append(track.lowest)
    groups = [np.array(values) for values in repeats.values() if len(values) > 1]
    groups = groups[: max(_LEAST_REPEATS, len(groups) // 2)]
    freedom = sum(len(group) - 1 for group in groups)
    squares = sum(float(((group - group.mean()) ** 2).sum()) for group in groups)
    return math.sqrt(squares / freedom) if freedom >= _LEAST_REPEATS else 0.0
