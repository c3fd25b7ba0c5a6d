"""Adds to a run what its other pieces show."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.model.hyperparameters import flat
from loss_doctor.model.log import AFTER_EVERY_ROW, TROUBLE, Event, EventKind
from loss_doctor.model.run import Role, Run, Series
from loss_doctor.sources.likeness import follows_closely

_NEAR_THE_END = 60  # lines
_ENDINGS = (*TROUBLE, EventKind.HANDLED, EventKind.FINISH)


def with_twin(run: Run, twin: Run, is_rank: bool) -> Run:
    """The same run by another logger or rank: how it ended there, and the series that only it has."""
    assert twin.loss is not None
    roles = {series.role for series in run.others} | {Role.OTHER, Role.LOSS, Role.PEAK}
    extra = [series for series in twin.others if series.role not in roles]
    if is_rank or not np.isfinite(twin.loss.value).all():
        extra.append(replace(twin.loss, name=f"{twin.loss.name} in {twin.name}"))
    placed = tuple(filter(None, (_placed(series, run) for series in extra)))
    ending = [event for event in twin.events_of(*_ENDINGS) if event.row > twin.loss.row[-1]]
    # An earlier attempt's log may agree with the first part of this one's.
    got_as_far = len(twin.loss) >= len(run.loss or ()) or _reaches_the_end(twin.loss, run)
    got_as_far = got_as_far or (run.loss is not None and follows_closely(twin.loss, run.loss))
    run = _with_ending(run, twin, ending) if got_as_far else run
    notices = (*run.notices, f"{'Another rank' if is_rank else 'The same run'} is also in {twin.name}.")
    siblings = run.siblings or twin.siblings
    return replace(_knowing(run, twin), others=(*run.others, *placed), notices=notices, siblings=siblings)


def _knowing(run: Run, other: Run) -> Run:
    """With what another piece says of the whole run."""
    hyperparameters = flat(run.hyperparameters, other.hyperparameters)
    return replace(run, facts={**other.facts, **run.facts}, hyperparameters=hyperparameters)


def with_side_log(run: Run, side: Run) -> Run:
    """A separate stream does not show whether training went on, so only an error at its very end counts."""
    run = _knowing(run, side)
    trouble = side.events_of(*TROUBLE)
    if not trouble or run.finished:
        return run
    last_line = side.last_words.line if side.last_words else None
    if (last_line or 0) - (trouble[-1].line or 0) > _NEAR_THE_END:
        if any(event.kind is not EventKind.ERROR for event in trouble):
            notice = f"{side.name} holds an error on line {trouble[-1].line}, and goes on."
            run = replace(run, notices=(*run.notices, notice))
        return run
    # Bars go to the same stream as errors, and show that the job outlived those before them.
    moved_until = int(side.counter.row[-1]) if side.counter and side.has_stepped else -1
    return _with_ending(run, side, [event for event in side.events_of(*_ENDINGS) if event.row > moved_until])


def _with_ending(run: Run, other: Run, ending: list[Event]) -> Run:
    if not ending or run.ends_with(*(kind for kind in TROUBLE if kind is not EventKind.LAUNCHER)):
        return run
    events = (event._replace(row=AFTER_EVERY_ROW, file=other.origin.file or other.name) for event in ending)
    return replace(run, events=(*run.events, *events), last_words=other.last_words, trailing_seconds=None)


def _reaches_the_end(twin: Series, run: Run) -> bool:
    """Within two of its own logging intervals."""
    assert run.loss is not None
    interval = twin.axis[-1] - twin.axis[-2] if len(twin) > 1 else twin.axis[-1]
    return bool(twin.unit == run.loss.unit and twin.axis[-1] + 2 * interval >= run.loss.axis[-1])


def _placed(series: Series, run: Run) -> Series | None:
    """On the rows of the run's own loss, by step."""
    loss = run.loss
    if loss is None or len(run.restarts) or (series.step is None) != (loss.step is None) or series.unit != loss.unit:
        return None
    before = np.maximum(np.searchsorted(loss.axis, series.axis, side="right") - 1, 0)
    return replace(series, row=np.maximum.accumulate(loss.row[before]))
