"""Cuts readings into loops where their counter falls, and states the facts about each. `falls.py` weighs them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.survey import MOSTLY, Readings, Survey, marks_before
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import AFTER_EVERY_ROW, BAR, TROUBLE, EventKind, Heading
from loss_doctor.stats.robust import median, stretches

_SAMPLE = 1000
_LEAST_CYCLES = 3  # two alike are as likely a second try
_NEAR_THE_TOP, _SAME_TOP = 0.75, 0.05
_NEARLY_AS_LONG = 0.9  # a last batch that is dropped, or a resumed epoch, is still the training loop
_HEADING_ROWS = 2  # set-up speaks of evaluation too, but much comes between that and a loop
_LEAP_IN_STRIDES = 3
_MOST_LOOKED_INTO = 50  # loops, for the facts that cost a pass over their values
_MOST_SETS = 4  # that are evaluated one after another
_RARE = 0.02  # of the readings: more single steps back are lines out of order
_MOST_DECIMALS = 10


def loops_of(survey: Survey, readings: Readings) -> Loops | None:
    """None where no counter orders the readings."""
    step = readings.place
    if step is None or not np.isfinite(step).any() or (len(step) > 2 and not behaviour.varies(step)):
        return None
    return Loops(survey, readings, _in_order(readings, step))


def _in_order(readings: Readings, step: Floats) -> Floats:
    """Threads draw a bar out of order. Within one epoch a bar only goes back for that reason, or to start over."""
    if readings.counter is None or readings.counter.name != BAR or readings.epoch is None:
        return step
    starts = np.append(True, (np.diff(readings.epoch) != 0) | ((np.diff(step) < 0) & (step[1:] <= np.nanmin(step))))
    if readings.total is not None:
        starts[1:] |= np.abs(np.diff(readings.total)) > 0
    lift = np.cumsum(starts) * (np.nanmax(step) + 1)
    return np.asarray(np.fmax.accumulate(step + lift) - lift)


class Loops:
    """Each fact has one value for each loop but the first, and tells of it and of the break before it."""

    def __init__(self, survey: Survey, readings: Readings, step: Floats) -> None:
        self._survey, self._readings, self.step = survey, readings, step
        self._epoch = None if readings.step is None else readings.epoch
        self._values = readings.column.value
        breaks = step[1:] < step[:-1]
        if self._epoch is not None:
            breaks |= self._epoch[1:] < self._epoch[:-1]
        self._falls: Ints = np.flatnonzero(breaks) + 1
        self._detours, returns = self._find_detours()
        breaks[returns - 1] = True
        if readings.total is not None:
            breaks |= np.abs(np.diff(readings.total)) > 0
        self.starts: Ints = np.flatnonzero(breaks) + 1
        self.ends: Ints = np.append(self.starts, len(step))[1:]
        self.begins_with_a_fall: Mask = np.isin(self.starts, self._falls)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def sizes(self) -> Ints:
        """Of every loop, the first one included."""
        return np.diff(np.append(0, self.starts), append=len(self.step))

    def describe(self, loop: int) -> str:
        start, origin = self.starts[loop], self._survey.log.origin
        line = origin.line_of(int(self._readings.column.row[start]))
        return f"from {self.step[start - 1]:,.10g} to {self.step[start]:,.10g}{f' on line {line:,}' if line else ''}"

    # The counters.

    @cached_property
    def counts_epochs(self) -> Mask:
        return self._all(self._readings.step is None)

    @cached_property
    def from_the_start(self) -> Mask:
        step = self.step
        stride = median(np.nan_to_num(np.abs(np.diff(step[:_SAMPLE]))))
        return np.asarray(step[self.starts] <= max(np.nanmin(step), 0) + max(2 * stride, 1))

    @cached_property
    def from_scratch(self) -> Mask:
        epoch = self._epoch
        return self.from_the_start & (True if epoch is None else ~(epoch[self.starts] >= np.fmin.reduce(epoch) + 1))

    @cached_property
    def epoch_rises(self) -> Mask:
        if (epoch := self._epoch) is None:
            return self._all(False)
        # An epoch printed only in its closing line is unknown, or one behind, but rises all the same.
        before, after = epoch[self.starts - 1], epoch[self.starts]
        rises = ((after > before) | (np.isnan(before) & np.isfinite(after))) & self.begins_with_a_fall
        first = self.step[self.starts]
        # A resume may go back into the middle of a later epoch.
        return (
            np.asarray(rises & (first <= np.maximum(2 * median(first[rises]) + 1, self._tops[:-1] / 2)))
            if rises.any()
            else rises
        )

    @cached_property
    def has_other_epochs(self) -> Mask:
        """It ends in another epoch than the training before it."""
        if self._epoch is None:
            return self._all(False)
        return np.asarray((np.abs(self._epoch[self.ends - 1] - self._epoch_of_training) >= 1) & ~self.is_a_detour)

    @cached_property
    def reaches_a_later_epoch(self) -> Mask:
        epoch = self._epoch
        return self._all(False) if epoch is None else np.asarray(epoch[self.ends - 1] > epoch[self.starts - 1])

    @cached_property
    def epoch_does_not_rise(self) -> Mask:
        """Unless there are several loops to each epoch, of which its number then says nothing."""
        is_nested = len(self._falls) >= 2 * self.epoch_rises.sum() + _LEAST_CYCLES
        return ~self.epoch_rises & (self._epoch is not None and not is_nested)

    @cached_property
    def completes_a_cycle(self) -> Mask:
        """The loop before ran to its stated end, or as far as loops usually do, or it counts batches."""
        tops, total, counter = self._tops[:-1], self._readings.total, self._readings.counter
        usual = median(tops)
        recurs = len(tops) >= _LEAST_CYCLES and (np.abs(tops / usual - 1) <= _SAME_TOP).mean() > _NEAR_THE_TOP
        if total is not None:
            return self.from_the_start & ((tops >= _NEAR_THE_TOP * total[self.starts - 1]) | (recurs & (tops >= usual)))
        counts_batches = counter is not None and self._survey.vocabulary.means(counter.name, Sense.BATCH)
        return self.from_the_start & (recurs or counts_batches)

    @cached_property
    def follows_a_whole_fit(self) -> Mask:
        total, tops = self._readings.total, self._tops
        is_at_total = False if total is None else tops[:-1] >= total[self.starts - 1]
        last = self._last_of_fit
        return np.asarray(is_at_total | self._follows(EventKind.FINISH) | (last[:-1] == last[1:]))

    @cached_property
    def is_one_of_many_fits(self) -> Mask:
        """Three or more, of which a long and sound one is followed by another. Nobody retries a good run."""
        afresh = self.from_scratch & self.begins_with_a_fall & ~self.epoch_rises
        afresh &= self.starts_afresh | ~self.completes_a_cycle | self.counts_epochs
        if afresh.sum() < _LEAST_CYCLES - 1:
            return self._all(False)
        starts = np.append(0, self.starts[afresh])
        sizes = np.diff(starts, append=len(self._values))
        is_sound = (self._values[starts + sizes - 1] < self._values[starts]) & (2 * sizes >= sizes.max())
        return afresh & bool(is_sound[:-1].any())

    @cached_property
    def is_a_detour(self) -> Mask:
        """Training goes on after it with the next step, or with the next epoch."""
        is_detour = np.isin(self.starts, self._detours)
        if (epoch := self._epoch) is not None:
            before, own, after = epoch[self.starts - 1], epoch[self.ends - 1], epoch[self.ends % len(epoch)]
            is_detour |= (own == epoch[self.starts]) & (own < before) & (after == before + 1) & ~self.is_last
        return is_detour

    @cached_property
    def is_one_reading(self) -> Mask:
        return np.asarray(self.ends - self.starts == 1)

    @cached_property
    def is_a_lone_line(self) -> Mask:
        """One reading from which nothing goes on."""
        is_lone = self.is_one_reading & (self.is_last | self.is_a_detour)
        return is_lone & bool(is_lone.sum() <= max(_LEAST_CYCLES, _RARE * len(self.step)))

    @cached_property
    def is_last(self) -> Mask:
        return np.asarray(self.ends == len(self.step))

    # Its length, against that of the training loop.

    @cached_property
    def has_another_length(self) -> Mask:
        return self._foreign[1:]

    @cached_property
    def alternates(self) -> Mask:
        """Loops of its own length come again and again, between those of training."""
        foreign, lengths = self._foreign, self._lengths
        turns = len(stretches(foreign)[0])
        is_frequent = 2 * turns >= np.count_nonzero(~foreign) or (
            self._readings.total is not None and turns >= _LEAST_CYCLES
        )
        is_regular = turns > 1 and is_frequent and np.count_nonzero(foreign) <= _MOST_SETS * turns
        distinct, counts = np.unique(lengths[foreign], return_counts=True)
        return (foreign & is_regular & np.isin(lengths, distinct[counts > 1]))[1:]

    @cached_property
    def interrupts_its_epoch(self) -> Mask:
        """It states another length and lies within the epoch before it, which is over or is followed by the next."""
        epoch, total = self._epoch, self._readings.total
        if epoch is None or total is None:
            return self._all(False)
        before, is_full = self._epoch_of_training, np.equal(self.step, total)
        is_within = (epoch[self.starts] == before) & (epoch[self.ends - 1] == before)
        then_goes_on = self.is_last | ~(epoch[self.ends % len(epoch)] <= before) | is_full[self.starts - 1]
        # Keras's `evaluate` prints one full bar, as its `fit` does for each epoch.
        is_one_more_bar = (
            is_full[self.starts] & is_full[self.starts - 1] & (total[self.starts] != total[self.starts - 1])
        )
        return np.asarray(is_within & ((self.has_another_length & then_goes_on) | is_one_more_bar))

    def first_is_like(self, others: Mask) -> bool:
        """Whether the very first loop states the length of these, as an evaluation before training does."""
        return self._readings.total is not None and bool(
            self._foreign[0] and self._lengths[0] in self._lengths[1:][others]
        )

    # Its values.

    @cached_property
    def starts_afresh(self) -> Mask:
        return behaviour.starts_afresh(self._values, self.starts)

    @cached_property
    def opens_broken(self) -> Mask:
        return np.asarray(~np.isfinite(self._values[self.starts]))

    @cached_property
    def learns(self) -> Mask:
        learns = self._all(False)
        for loop in np.flatnonzero((self.has_another_length | self.is_a_detour) & ~self.alternates)[
            -_MOST_LOOKED_INTO:
        ]:
            learns[loop] = behaviour.falls_plainly(self._values[self.starts[loop] : self.ends[loop]])
        return learns

    @cached_property
    def repeats_earlier_readings(self) -> Mask:
        """To as many decimals as it has. A summary may count from 1 where the loop counted from 0."""
        repeats, step = self._all(False), self.step
        for loop in np.flatnonzero(self.begins_with_a_fall & ~self.epoch_rises)[-_MOST_LOOKED_INTO:].tolist():
            own = slice(self.starts[loop], min(self.ends[loop], self.starts[loop] + _SAMPLE))
            values, earlier = self._values[own], slice(0, own.start)
            same_step = np.flatnonzero(np.abs(step[earlier] - step[own.start]) <= 1)
            decimals = next(
                (n for n in range(_MOST_DECIMALS) if np.allclose(values, values.round(n), 0, 1e-12, True)),
                _MOST_DECIMALS,
            )
            firsts = same_step[np.abs(self._values[same_step] - values[0]) <= 10.0**-decimals][:_MOST_LOOKED_INTO]
            size = self.ends[loop] - own.start
            repeats[loop] = any(
                first + size <= own.start
                and np.allclose(self._values[first : first + len(values)], values, 0, 0.51 * 10.0**-decimals, True)
                for first in firsts.tolist()
            )
        return repeats

    # What the log says between it and the loop before.

    @cached_property
    def is_headed_as_evaluation(self) -> Mask:
        headings, rows = self._survey.heading_rows(Heading.EVALUATION), self._readings.column.row[self.starts]
        headed = np.searchsorted(headings, rows, side="right") > np.searchsorted(headings, rows - _HEADING_ROWS)
        return np.asarray(headed)

    @cached_property
    def lies_between_summaries(self) -> Mask:
        """After a line such as "Training loss", and closed by one such as "Validation loss"."""
        rows, vocabulary = self._readings.column.row, self._survey.vocabulary
        losses = [
            one for one in self._survey.columns(Sense.LOSS) if one.name != self._readings.column.name and len(one) > 1
        ]
        closing = next((one.row for one in losses if vocabulary.is_evaluation(one.name)), None)
        opening = next((one.row for one in losses if vocabulary.means(one.name, Sense.TRAINING)), None)
        if closing is None or opening is None or not 0 <= len(opening) - len(closing) <= 1:
            return self._all(False)
        if np.isin(rows, closing).any() or (opening[: len(closing)] >= closing).any():
            return self._all(False)
        between = np.searchsorted(opening, rows[self.starts]) > np.searchsorted(closing, rows[self.starts])
        return np.asarray(between & (between.sum() >= len(closing)))

    @cached_property
    def is_relabelled(self) -> Mask:
        """The log names another fold, model or stage."""
        survey, rows = self._survey, self._readings.column.row
        labels = [*survey.columns(Sense.FOLD, Sense.STAGE), *filter(None, [survey.log.column(Heading.FOLD)])]
        changed = self._all(False)
        for label in labels:
            changed |= np.abs(label.latest(rows[self.starts]) - label.latest(rows[self.starts - 1])) > 0
        return np.asarray(changed & (changed.sum() * behaviour.SHORTEST_STAGE <= len(rows)))

    @cached_property
    def follows_set_up(self) -> Mask:
        return self._follows(EventKind.SETUP)

    @cached_property
    def follows_a_resume(self) -> Mask:
        return self._follows(EventKind.RESUME)

    @cached_property
    def follows_a_death(self) -> Mask:
        return self._follows(EventKind.RELAUNCH, *TROUBLE)

    @cached_property
    def ends_in_an_error(self) -> Mask:
        """In its own cell, if it is a notebook's."""
        last_rows = self._readings.column.row[self.ends - 1]
        errors, cells = (
            np.append(self._survey.event_rows(*kinds), AFTER_EVERY_ROW) for kinds in (TROUBLE, [EventKind.CELL])
        )
        error, cell = (
            rows[np.searchsorted(rows, last_rows, side="right").clip(max=len(rows) - 1)] for rows in (errors, cells)
        )
        return np.asarray((error < cell) & np.append(self.follows_a_death[1:], True))

    def _follows(self, *kinds: EventKind) -> Mask:
        return np.asarray(marks_before(self._survey.event_rows(*kinds), self._readings.column.row)[self.starts])

    def _all(self, value: bool) -> Mask:
        return np.full(len(self), value)

    @cached_property
    def _tops(self) -> Floats:
        """The last step of every loop, the first one included."""
        return np.asarray(self.step[np.append(self.starts, len(self.step)) - 1])

    @cached_property
    def _epoch_of_training(self) -> Floats:
        """Where the last loop of the usual length ended."""
        assert self._epoch is not None
        latest = np.maximum.accumulate(np.where(self._foreign[:-1], 0, np.arange(len(self))))
        return np.asarray(self._epoch[self.starts[latest] - 1])

    @cached_property
    def _last_of_fit(self) -> Floats:
        """For every loop, the last epoch or else step before the next start from scratch."""
        counter = self.step if self._epoch is None else self._epoch
        fits = np.append(self.starts[self.from_scratch & ~self.epoch_rises], len(counter))
        return np.asarray(counter[fits[np.searchsorted(fits, np.append(0, self.starts), side="right")] - 1])

    @cached_property
    def _lengths(self) -> Floats:
        total = self._readings.total
        return self._tops if total is None else total[np.append(0, self.starts)]

    @cached_property
    def _foreign(self) -> Mask:
        """For every loop. That of training is the first, or with stated lengths the one with the most readings."""
        lengths, headed = self._lengths, np.append(False, self.is_headed_as_evaluation)
        if self._readings.total is None:
            differs = np.abs(lengths / lengths[0] - 1) > 1 - _NEARLY_AS_LONG
            # Where loops of the usual length follow such a heading too, the last is only unfinished.
            if (~differs[1:]).any() and headed[1:][~differs[1:]].mean() > MOSTLY:
                differs[-1] &= lengths[-1] > lengths[0]
            return np.asarray(differs & np.append(True, self.from_the_start))
        sizes = self.sizes * ~(headed & (lengths != lengths[0]))
        distinct, which = np.unique(np.nan_to_num(lengths), return_inverse=True)
        usual = distinct[np.bincount(which, sizes).argmax()]
        return np.asarray((lengths < _NEARLY_AS_LONG * usual) | (headed & (lengths != usual)))

    def _find_detours(self) -> tuple[Ints, Ints]:
        """Where the counter drops and runs on by itself, and where it then leaps back to just where it had been."""
        step, falls = self.step, self._falls
        if not len(falls) or falls[0] < 2:
            return falls[:0], falls[:0]
        moves = np.diff(step)
        stride = median(moves[: falls[0] - 1][:_SAMPLE])
        breaks = np.append(np.flatnonzero((moves < 0) | (moves > _LEAP_IN_STRIDES * stride)) + 1, len(step))

        def resumes(at: Ints) -> Mask:
            gain = step[np.minimum(at, len(step) - 1)] - step[falls - 1]
            return np.asarray((at < len(step)) & (gain > 0) & (gain <= 2 * stride))

        back = np.where(
            resumes(falls + 1),
            falls + 1,
            breaks[np.searchsorted(breaks, falls, side="right").clip(max=len(breaks) - 1)],
        )
        returns = resumes(back) & (step[falls] < step[falls - 1])
        if self._epoch is not None:
            returns &= ~(self._epoch[falls] > self._epoch[falls - 1])
        return falls[returns], back[returns]
