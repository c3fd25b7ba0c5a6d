"""Ranks, trials and containers print through one another. Streams that agree are one run, read from one of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.headings import announced_evaluations
from loss_doctor.identify.repeats import same_as_previous
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.model.log import BAR, STREAM, Column, Log
from loss_doctor.model.run import Clue, Option
from loss_doctor.stats.agreement import levels_agree

_PRINTS_ONLY_ZERO = -10.0  # outweighs any number of values
_MOST_STREAMS = 1024  # bounds the work, since each costs a pass over the readings
_MOST_UNLABELLED = 16  # lines at one step; more are a slow counter's, not separate writers'


class Stream(NamedTuple):
    """The lines of one writer, such as a rank."""

    name: str
    readings: Mask
    rows: Ints  # all its rows in the log, with or without a loss
    prefix: str = ""  # what its lines begin with, if it may be a job of its own


def labelled_streams(survey: Survey, readings: Readings) -> list[Stream]:
    """Returns the streams that a prefix or a rank marks, the main one first. Empty unless all print the same steps."""
    streams = _by_prefix(survey, readings) or _by_rank(survey, readings)
    if len(streams) < 2:
        return []
    values = readings.column.value
    most = max(np.count_nonzero(stream.readings) for stream in streams)
    options = []
    for stream in streams:
        count = np.count_nonzero(stream.readings)
        clues = [Clue(count / most, f"prints {counted(int(count), 'value')}")]
        if not values[stream.readings].any():  # only the last stage of a pipeline has a loss
            clues.append(Clue(_PRINTS_ONLY_ZERO, "prints only 0"))
        options.append((Option(stream.name, tuple(clues)), stream))
    lead = max(options, key=lambda pair: pair[0].score)[1]
    # Ranks that take turns, or take over after a restart, make one curve together.
    position = readings.position
    if position is not None and np.isin(position[~lead.readings], position[lead.readings]).mean() <= MOSTLY:
        return []
    survey.choose("stream", options)
    return [lead, *(stream for stream in streams if stream is not lead)]


def one_stream(readings: Readings, streams: Sequence[Stream]) -> tuple[Readings, list[Column]]:
    """Returns the readings of the first stream, and the losses of the others as a list of at most one column."""
    if not streams:
        return readings, []
    column = readings.column
    others = np.zeros(len(readings), np.bool_)
    for stream in streams[1:]:
        if column.value[stream.readings].any():
            others |= stream.readings
    theirs = [replace(column.select(others), name=f"{column.name} on another rank")] if others.any() else []
    return readings.select(streams[0].readings), theirs


def logs_that_disagree(survey: Survey, readings: Readings, labelled: Sequence[Stream]) -> dict[str, Log]:
    """Returns, by name, a log for each stream that agrees with none before it. Empty where all agree."""
    streams = labelled or _by_turn(survey, readings)
    values = readings.column.value
    distinct: list[Stream] = []
    for stream in streams:
        losses = values[stream.readings]
        if losses.any() and not any(levels_agree(values[other.readings], losses) for other in distinct):
            distinct.append(stream)
    return {stream.name: _log_of(survey.log, stream, streams) for stream in distinct} if len(distinct) > 1 else {}


def _log_of(log: Log, stream: Stream, streams: Sequence[Stream]) -> Log:
    """Returns the log without the other streams' lines. Unlabelled lines stay, as do ranks' errors, which end all."""
    others = [other for other in streams if other is not stream]
    other_rows = np.concatenate([other.rows for other in others])
    columns = (column.select(~np.isin(column.row, other_rows)) for column in log.columns)
    prefixes = tuple(other.prefix for other in others if other.prefix)
    own_prefix = f"{stream.prefix} "
    events = (event for event in log.events if not event.text.startswith(prefixes) or event.text.startswith(own_prefix))
    return replace(log, columns=tuple(filter(len, columns)), events=tuple(events), console=None)


def _by_prefix(survey: Survey, readings: Readings) -> list[Stream]:
    streams = []
    for column in (column for column in survey.log.columns if column.name.startswith(STREAM)):
        own = np.isfinite(column.on(readings.column.row))
        if own.any():
            prefix = column.name.removeprefix(STREAM)
            streams.append(Stream(prefix, own, column.row, prefix))
    # A stream that begins after the others have ended is a later attempt.
    firsts = [int(stream.readings.argmax()) for stream in streams]
    lasts = [len(readings) - 1 - int(stream.readings[::-1].argmax()) for stream in streams]
    is_interleaved = sum(last - first + 1 for first, last in zip(firsts, lasts, strict=True)) > len(readings)
    return streams if is_interleaved else []


def _by_rank(survey: Survey, readings: Readings) -> list[Stream]:
    for column in survey.columns(Sense.RANK)[:1]:
        ranks = column.on(readings.column.row)
        if np.fmax.reduce(ranks) > np.fmin.reduce(ranks):
            distinct = np.unique(ranks[np.isfinite(ranks)])[:_MOST_STREAMS].tolist()
            return [Stream(f"rank {rank:g}", ranks == rank, column.row[column.value == rank]) for rank in distinct]
    return []


def _by_turn(survey: Survey, readings: Readings) -> list[Stream]:
    """Returns a stream for each turn where every step is printed equally often: each may be another writer's."""
    if not survey.log.printed or readings.step is None or (readings.counter and readings.counter.name == BAR):
        return []
    repeats = same_as_previous(readings.step, len(readings)) & same_as_previous(readings.epoch, len(readings))
    if not repeats.any() or announced_evaluations(survey, readings).any():
        return []
    starts = np.flatnonzero(~repeats)
    sizes = np.diff(starts, append=len(readings))
    if not 1 < sizes[0] <= _MOST_UNLABELLED or (sizes[:-1] != sizes[0]).any():
        return []
    turn = np.arange(len(readings)) - np.repeat(starts, sizes)
    rows = readings.column.row
    return [Stream(f"line {n + 1} of each step", turn == n, rows[turn == n]) for n in range(sizes[0])]
