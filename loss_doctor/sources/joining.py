"""Adds to a run what its other pieces show."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.model.hyperparameters import flat
from loss_doctor.model.log import AFTER_EVERY_ROW, TROUBLE, Event, EventKind
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role, Series
from loss_doctor.sources.similarity import follows_closely

_MOST_LINES_AFTER_A_DEATH = 60  # a stream that goes on for longer after an error has outlived it
_ENDINGS = (*TROUBLE, EventKind.HANDLED, EventKind.FINISH)


def with_duplicate(run: Run, duplicate: Run, is_rank: bool) -> Run:
    """Adds what another logger's or rank's log of the same run shows: its ending, and the series that only it has."""
    loss = duplicate.loss
    assert loss is not None
    skipped_roles = {series.role for series in run.others} | {Role.OTHER, Role.LOSS, Role.PEAK}
    extra = [series for series in duplicate.others if series.role not in skipped_roles]
    if is_rank or not np.isfinite(loss.value).all():
        extra.append(replace(loss, name=f"{loss.name} in {duplicate.name}"))
    aligned = tuple(filter(None, (_aligned(series, run) for series in extra)))
    if _got_as_far(loss, run):  # an earlier attempt's log may agree with the first part of this one's
        ending = [event for event in duplicate.events_of(*_ENDINGS) if event.row > loss.row[-1]]
        run = _with_ending(run, duplicate, ending)
    notices = (*run.notices, f"{'Another rank' if is_rank else 'The same run'} is also in {duplicate.name}.")
    siblings = run.siblings or duplicate.siblings
    return replace(_with_facts(run, duplicate), others=(*run.others, *aligned), notices=notices, siblings=siblings)


def _with_facts(run: Run, other: Run) -> Run:
    """Adds the facts and hyperparameters of `other` that the run lacks."""
    hyperparameters = flat(run.hyperparameters, other.hyperparameters)
    return replace(run, facts={**other.facts, **run.facts}, hyperparameters=hyperparameters)


def with_side_log(run: Run, side: Run) -> Run:
    """Adds the ending that a log with no loss shows, such as the run's error stream.

    A separate stream does not show whether training went on, so only an error at its very end counts.
    """
    run = _with_facts(run, side)
    trouble = side.events_of(*TROUBLE)
    if not trouble or run.finished:
        return run
    last_line = side.last_words.line if side.last_words else None
    if (last_line or 0) - (trouble[-1].line or 0) > _MOST_LINES_AFTER_A_DEATH:
        if any(event.kind is not EventKind.ERROR for event in trouble):
            notice = f"{side.name} holds an error on line {trouble[-1].line}, and goes on."
            run = replace(run, notices=(*run.notices, notice))
        return run
    # Bars go to the same stream as errors, and show that the job outlived those before them.
    moved_until = int(side.counter.row[-1]) if side.counter and side.has_stepped else -1
    return _with_ending(run, side, [event for event in side.events_of(*_ENDINGS) if event.row > moved_until])


def _with_ending(run: Run, other: Run, ending: list[Event]) -> Run:
    """Ends the run with these events of `other`, unless its own log already says more than that the launcher died."""
    if not ending or run.ends_with(*(kind for kind in TROUBLE if kind is not EventKind.LAUNCHER)):
        return run
    events = (event._replace(row=AFTER_EVERY_ROW, file=other.origin.file or other.name) for event in ending)
    return replace(run, events=(*run.events, *events), last_words=other.last_words, trailing_seconds=None)


def _got_as_far(loss: Series, run: Run) -> bool:
    """Whether a duplicate's loss reaches the end of the run's own, give or take two of its logging intervals."""
    if len(loss) >= len(run.loss or ()):
        return True
    assert run.loss is not None
    interval = loss.axis[-1] - loss.axis[-2] if len(loss) > 1 else loss.axis[-1]
    if loss.unit == run.loss.unit and loss.axis[-1] + 2 * interval >= run.loss.axis[-1]:
        return True
    return follows_closely(loss, run.loss)


def _aligned(series: Series, run: Run) -> Series | None:
    """Returns another log's series moved by step onto the rows of the run's loss, or None if steps do not compare."""
    loss = run.loss
    if loss is None or len(run.restarts) or (series.step is None) != (loss.step is None) or series.unit != loss.unit:
        return None
    before = np.maximum(np.searchsorted(loss.axis, series.axis, side="right") - 1, 0)
    return replace(series, row=np.maximum.accumulate(loss.row[before]))
