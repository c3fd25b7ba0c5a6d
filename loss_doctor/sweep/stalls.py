"""Runs that stopped far short of their siblings. Alone, each looks as if it had converged."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import Diagnosis
from loss_doctor.model.run import Role, Run, Trait
from loss_doctor.stats.robust import MAD_TO_SIGMA, SIGNIFICANT, median, quantile
from loss_doctor.sweep.tracks import Track

_GOOD = 0.1  # the share of runs that show what could be reached; one freak among many does not
# Far means missing this share of what the good runs gained. Much of that gain is trivial, as is a language model's
# fall to its words' frequencies, so less will do for a run that also stands clear of the whole pack.
_FAR, _FAR_FROM_A_PACK, _CLEAR_OF_A_PACK = 0.3, 0.1, 6.0
_LEAST_PACK = 4
# And it means this share of the good runs' level, or twice that for the lesser gain: less is a matter of tuning.
_LEAST_EXCESS = 0.1
_CATCHING_UP = 1 / 3  # of the gap, in as many steps again
_PLACES = 100


def stalled(tracks: Sequence[Track | None], diagnoses: Sequence[Diagnosis], runs: Sequence[Run]) -> list[bool]:
    """Each run is set against the others where it ended, so that a short one is not blamed for being short."""
    found = [False] * len(tracks)
    by_unit: dict[str, dict[int, Track]] = {}
    for place, track in enumerate(tracks):
        if track and diagnoses[place].verdict != "failed":
            by_unit.setdefault(track.unit, {})[place] = track
    for siblings in by_unit.values():
        start = median(np.array([_start(track, runs[place]) for place, track in siblings.items()]))
        ends = np.unique([track.x[-1] for track in siblings.values()])
        ends = ends[:: len(ends) // _PLACES + 1]
        levels = np.array([np.interp(ends, track.x, track.cost) for track in siblings.values()])
        packs = [_Pack(column) for column in levels.T]
        for place, track in siblings.items():
            pack = packs[int(np.searchsorted(ends, track.x[-1], side="right")) - 1]
            # A run that overfits did not stall, and its best checkpoint is as good as it was.
            overfits = any(finding.traits.checkpoint == "keep" for finding in diagnoses[place].findings)
            found[place] = pack.leaves_behind(track, track.lowest if overfits else _closing_level(track), start)
    return found


class _Pack:
    """The levels of all runs at one step."""

    def __init__(self, levels: Floats) -> None:
        self.good = quantile(levels, _GOOD) if len(levels) > 1 / _GOOD else float(levels.min())
        middle = median(levels)
        scatter = MAD_TO_SIGMA * median(np.abs(levels - middle))
        self.edge = middle + _CLEAR_OF_A_PACK * scatter if len(levels) >= _LEAST_PACK else np.inf

    def leaves_behind(self, track: Track, level: float, start: float) -> bool:
        gap = level - self.good
        # However noisy a run is, it is far off if even its luckiest reading was.
        is_sure = gap > SIGNIFICANT * track.noise or self._is_far(track.lowest, start)
        if not (self._is_far(level, start) and is_sure) or (ahead := track.gain_ahead) is None:
            return False
        return ahead < _CATCHING_UP * gap or level > start

    def _is_far(self, level: float, start: float) -> bool:
        gap, gain, least = level - self.good, start - self.good, _LEAST_EXCESS * abs(self.good)
        stands_clear = level > self.edge and gap > max(_FAR_FROM_A_PACK * gain, 2 * least)
        return gain > least and (gap > max(_FAR * gain, least) or stands_clear)


def _closing_level(track: Track) -> float:
    """The better of the last two, so that one bad evaluation does not decide."""
    return float(track.cost[-2:].min())


def _start(track: Track, run: Run) -> float:
    """The first evaluation comes after much of the learning, so the first training loss may say more."""
    first, series, loss = float(track.raw[0]), track.series, run.loss
    if series.role is Role.EVAL_LOSS and loss and Trait.PERPLEXITY not in series.traits ^ loss.traits:
        return float(np.fmax(first, loss.value[0]))
    return first
