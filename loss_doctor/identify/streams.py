"""Ranks, trials and containers print through one another. Those that agree are one run, and one speaks for it."""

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

_PRINTS_NOTHING = -10.0
_MOST_STREAMS = 1024
_MOST_UNLABELLED = 16


class Stream(NamedTuple):
    name: str
    readings: Mask
    rows: Ints  # of the whole log
    prefix: str = ""  # that its lines begin with, if it may be a job of its own


def labelled_streams(survey: Survey, readings: Readings) -> list[Stream]:
    """The one that speaks for the others comes first. None unless each prints the same steps."""
    streams = _by_prefix(survey, readings) or _by_rank(survey, readings)
    if len(streams) < 2:
        return []
    values, most = readings.column.value, max(np.count_nonzero(stream.readings) for stream in streams)
    options = []
    for stream in streams:
        count = np.count_nonzero(stream.readings)
        clues = [Clue(count / most, f"prints {counted(int(count), 'value')}")]
        if not values[stream.readings].any():  # only the last stage of a pipeline has a loss
            clues.append(Clue(_PRINTS_NOTHING, "prints only 0"))
        options.append((Option(stream.name, tuple(clues)), stream))
    lead = max(options, key=lambda pair: pair[0].score)[1]
    # Not ranks that take turns, or one that takes over after a restart.
    place, ours = readings.place, lead.readings
    if place is not None and np.isin(place[~ours], place[ours]).mean() <= MOSTLY:
        return []
    survey.choose("stream", options)
    return [lead, *(stream for stream in streams if stream is not lead)]


def one_stream(readings: Readings, streams: Sequence[Stream]) -> tuple[Readings, list[Column]]:
    """The readings of the first, and the losses of the others."""
    if not streams:
        return readings, []
    column, others = readings.column, np.zeros(len(readings), np.bool_)
    for stream in streams[1:]:
        others |= stream.readings & bool(column.value[stream.readings].any())
    theirs = [replace(column.select(others), name=f"{column.name} on another rank")] if others.any() else []
    return readings.select(streams[0].readings), theirs


def logs_that_disagree(survey: Survey, readings: Readings, labelled: Sequence[Stream]) -> dict[str, Log]:
    """By name, a log for each stream that agrees with none before it. Empty where all agree."""
    streams = labelled or _by_turn(survey, readings)
    values, distinct = readings.column.value, list[Stream]()
    for stream in (stream for stream in streams if values[stream.readings].any()):
        if not any(_agree(readings, other, stream) for other in distinct):
            distinct.append(stream)
    return {stream.name: _log_of(survey.log, stream, streams) for stream in distinct} if len(distinct) > 1 else {}


def _agree(readings: Readings, one: Stream, other: Stream) -> bool:
    values = readings.column.value
    return levels_agree(values[one.readings], values[other.readings])


def _log_of(log: Log, stream: Stream, streams: Sequence[Stream]) -> Log:
    """A line with no label is everybody's. So is a rank's error, which ends them all."""
    others = [one for one in streams if one is not stream]
    foreign = np.concatenate([one.rows for one in others])
    columns = (column.select(~np.isin(column.row, foreign)) for column in log.columns)
    prefixes = tuple(one.prefix for one in others if one.prefix)
    events = (
        one for one in log.events if not one.text.startswith(prefixes) or one.text.startswith(f"{stream.prefix} ")
    )
    return replace(log, columns=tuple(filter(len, columns)), events=tuple(events), console=None)


def _by_prefix(survey: Survey, readings: Readings) -> list[Stream]:
    streams = []
    for column in (column for column in survey.log.columns if column.name.startswith(STREAM)):
        if (own := np.isfinite(column.on(readings.column.row))).any():
            prefix = column.name.removeprefix(STREAM)
            streams.append(Stream(prefix, own, column.row, prefix))
    # One that begins after the others have ended is a later attempt.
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
    """With no label to go by: where every step is printed equally often, each turn may be another writer's."""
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
