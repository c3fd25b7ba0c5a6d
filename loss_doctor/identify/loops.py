"""States what the counters and values show of each loop that `breaks.py` found. `falls.py` weighs that."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.breaks import STRIDE_SAMPLE, find_breaks, steps_in_order
from loss_doctor.identify.surroundings import Surroundings
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import CLOCK, Fact
from loss_doctor.stats.robust import median, stretches

_LEAST_CYCLES = 3  # two alike are as likely a second try
_NEAR_THE_END = 0.75  # of a loop's stated length: its last line may come a logging interval before its end
_SAME_LENGTH = 0.05  # the share by which loops of one length may differ
_MOST_LOOPS = 0.75  # the share of loops that must be of one length for that to be their cycle
_NEARLY_AS_LONG = 0.9  # a last batch that is dropped, or a resumed epoch, is still the training loop
_MOST_LOOKED_INTO = 50  # loops, for the facts that cost a pass over their values
_SETTLED = 0.2  # the share by which a test's mean still moves after a quarter of its batches
_MOST_SETS = 4  # that are evaluated one after another
_RARE = 0.02  # of the readings: more single steps back are lines out of order
_SLOWER_THAN_PRINTING = 1.0  # seconds a line
_MOST_DECIMALS = 10  # values with more count as not rounded
_HALF_A_DIGIT = 0.51  # with room for the error of floating point


def loops_of(survey: Survey, readings: Readings) -> Loops | None:
    """Returns the loops of these readings, or None where no counter orders them."""
    step = readings.position
    if step is None or not np.isfinite(step).any() or (len(step) > 2 and not behaviour.varies(step)):
        return None
    return Loops(survey, readings, steps_in_order(readings, step))


def _decimals_of(values: Floats) -> int:
    for decimals in range(_MOST_DECIMALS):
        if np.allclose(values, values.round(decimals), rtol=0, atol=1e-12, equal_nan=True):
            return decimals
    return _MOST_DECIMALS


class Loops:
    """The loops of a series. A public mask has one value for each loop but the first, about it and the break before it.

    A detour is a loop after which the counter goes on from where it had been, as after an evaluation.
    """

    def __init__(self, survey: Survey, readings: Readings, step: Floats) -> None:
        self._survey = survey
        self._readings = readings
        self.step = step
        self._epoch = None if readings.step is None else readings.epoch
        self._values = readings.column.value
        self.starts, self._falls, self._detours = find_breaks(step, self._epoch, readings.total)
        self.ends: Ints = np.append(self.starts, len(step))[1:]
        self.begins_with_a_fall: Mask = np.isin(self.starts, self._falls)
        self.around = Surroundings(survey, readings, self.starts, self.ends)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def sizes(self) -> Ints:
        """The number of readings in every loop, the first one included."""
        return np.diff(np.append(0, self.starts), append=len(self.step))

    def describe(self, loop: int) -> str:
        """Returns text such as "from 300 to 1 on line 412" for the break before a loop."""
        start = self.starts[loop]
        line = self._survey.log.origin.line_of(int(self._readings.column.row[start]))
        where = f" on line {line:,}" if line else ""
        return f"from {self.step[start - 1]:,.10g} to {self.step[start]:,.10g}{where}"

    # The counters.

    @cached_property
    def counts_epochs(self) -> Mask:
        return self._all(self._readings.step is None)

    @cached_property
    def from_the_first_step(self) -> Mask:
        """The loop begins at about the first step."""
        step = self.step
        stride = median(np.nan_to_num(np.abs(np.diff(step[:STRIDE_SAMPLE]))))
        return np.asarray(step[self.starts] <= max(np.nanmin(step), 0) + max(2 * stride, 1))

    @cached_property
    def from_scratch(self) -> Mask:
        """The loop begins at about the first step of the first epoch."""
        if (epoch := self._epoch) is None:
            return self.from_the_first_step
        return np.asarray(self.from_the_first_step & ~(epoch[self.starts] >= np.fmin.reduce(epoch) + 1))

    @cached_property
    def epoch_rises(self) -> Mask:
        if (epoch := self._epoch) is None:
            return self._all(False)
        # An epoch printed only in its closing line is unknown, or one behind, but rises all the same.
        before, after = epoch[self.starts - 1], epoch[self.starts]
        is_first_named = np.isnan(before) & np.isfinite(after) & ~self.around.follows_a_launch
        rises = ((after > before) | (is_first_named & ~self.around.follows_a_death)) & self.begins_with_a_fall
        if not rises.any():
            return np.asarray(rises)
        # A resume may go back into the middle of a later epoch, so the loop must begin early in its own.
        first_steps = self.step[self.starts]
        early = np.maximum(2 * median(first_steps[rises]) + 1, self._last_steps[:-1] / 2)
        return np.asarray(rises & (first_steps <= early))

    @cached_property
    def has_other_epochs(self) -> Mask:
        """The loop ends in another epoch than the training before it."""
        if self._epoch is None:
            return self._all(False)
        return np.asarray((np.abs(self._epoch[self.ends - 1] - self._epoch_of_training) >= 1) & ~self.is_a_detour)

    @cached_property
    def reaches_a_later_epoch(self) -> Mask:
        epoch = self._epoch
        return self._all(False) if epoch is None else np.asarray(epoch[self.ends - 1] > epoch[self.starts - 1])

    @cached_property
    def epoch_does_not_rise(self) -> Mask:
        """The log's epoch stays or falls. False if there are several loops to each epoch, as it then says nothing."""
        is_nested = len(self._falls) >= 2 * self.epoch_rises.sum() + _LEAST_CYCLES
        return ~self.epoch_rises & (self._epoch is not None and not is_nested)

    @cached_property
    def completes_a_cycle(self) -> Mask:
        """The loop before ran to its stated end, or as far as loops usually do, or it counts batches."""
        reached = self._last_steps[:-1]
        total, counter = self._readings.total, self._readings.counter
        usual = median(reached)
        recurs = len(reached) >= _LEAST_CYCLES and (np.abs(reached / usual - 1) <= _SAME_LENGTH).mean() > _MOST_LOOPS
        if total is not None:
            return self.from_the_first_step & (self._ran_to(total[self.starts - 1]) | (recurs & (reached >= usual)))
        counts_batches = counter is not None and self._survey.vocabulary.means(counter.name, Sense.BATCH)
        return self.from_the_first_step & (reached >= _NEAR_THE_END * usual if recurs else counts_batches)

    def _ran_to(self, totals: Floats) -> Mask:
        """The loop before came within two logging intervals of its total, or near it if loops seldom come so close."""
        stride = np.nanmax(np.diff(self.step[:STRIDE_SAMPLE]), initial=0)
        close = np.clip(totals - 2 * stride, _NEAR_THE_END * totals, (1 - _SAME_LENGTH) * totals)
        is_usual = stride > 0 and (self._last_steps >= close.min(initial=np.inf)).mean() >= 0.5
        return np.asarray(self._last_steps[:-1] >= (close if is_usual else _NEAR_THE_END * totals))

    @cached_property
    def may_be_an_unnamed_epoch(self) -> Mask:
        """The loop before is whole, and the log's epoch, if it has one, never moves."""
        epoch = self._readings.epoch
        return self.completes_a_cycle & self.begins_with_a_fall & (epoch is None or not behaviour.varies(epoch))

    @cached_property
    def is_set_up_anew(self) -> Mask:
        """Set-up comes before the loop, with an error or a rise of the loss. Some scripts set up before each epoch."""
        is_set_up = self.around.follows_set_up & self.begins_with_a_fall
        if not 0 < is_set_up.sum() <= max(1, self.begins_with_a_fall.sum() / 2):
            return self._all(False)
        return np.asarray(is_set_up & (behaviour.jumps_up(self._values, self.starts) | self.around.follows_a_death))

    @cached_property
    def follows_a_whole_fit(self) -> Mask:
        """The fit before reached its total, or said that it finished, or ran as far as this one does."""
        total = self._readings.total
        is_at_total = False if total is None else self._last_steps[:-1] >= total[self.starts - 1]
        last = self._last_of_fit
        return np.asarray(is_at_total | self.around.follows_a_finish | (last[:-1] == last[1:]))

    @cached_property
    def is_one_of_many_fits(self) -> Mask:
        """The loop begins one of three or more fits, and a long, sound one is not the last: nobody retries that."""
        afresh = self.from_scratch & self.begins_with_a_fall & ~self.epoch_rises
        afresh &= self.starts_afresh | ~self.completes_a_cycle | self.counts_epochs | self._starts_over_higher
        if afresh.sum() < _LEAST_CYCLES - 1:
            return self._all(False)
        starts = np.append(0, self.starts[afresh])
        sizes = np.diff(starts, append=len(self._values))
        is_sound = (self._values[starts + sizes - 1] < self._values[starts]) & (2 * sizes >= sizes.max())
        return afresh & bool(is_sound[:-1].any())

    @cached_property
    def is_a_detour(self) -> Mask:
        """Training goes on after the loop with the next step, or with the next epoch."""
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
        """The loop is one reading from which nothing goes on."""
        is_lone = self.is_one_reading & (self.is_last | self.is_a_detour)
        return is_lone & bool(is_lone.sum() <= max(_LEAST_CYCLES, _RARE * len(self.step)))

    @cached_property
    def is_last(self) -> Mask:
        return np.asarray(self.ends == len(self.step))

    # The loop's length, against that of the training loop.

    @cached_property
    def has_another_length(self) -> Mask:
        return self._has_odd_length[1:]

    @cached_property
    def alternates(self) -> Mask:
        """Loops of this one's length come again and again, between those of training."""
        is_odd, lengths = self._has_odd_length, self._lengths
        turns = len(stretches(is_odd)[0])
        states_lengths = self._readings.total is not None
        is_frequent = 2 * turns >= np.count_nonzero(~is_odd) or (states_lengths and turns >= _LEAST_CYCLES)
        is_regular = turns > 1 and is_frequent and np.count_nonzero(is_odd) <= _MOST_SETS * turns
        distinct, counts = np.unique(lengths[is_odd], return_counts=True)
        return (is_odd & is_regular & np.isin(lengths, distinct[counts > 1]))[1:]

    @cached_property
    def interrupts_its_epoch(self) -> Mask:
        """The loop states another length and lies within the epoch before it, which is over or followed by the next."""
        epoch, total = self._epoch, self._readings.total
        if epoch is None or total is None:
            return self._all(False)
        before = self._epoch_of_training
        is_full = np.equal(self.step, total)
        is_within = (epoch[self.starts] == before) & (epoch[self.ends - 1] == before)
        then_goes_on = self.is_last | ~(epoch[self.ends % len(epoch)] <= before) | is_full[self.starts - 1]
        # Keras's `evaluate` prints one full bar, as its `fit` does for each epoch.
        is_whole_bar = is_full[self.starts]
        if Fact.UNLABELLED_TESTS in self._survey.log.facts:
            # The mean of a test soon settles. A fit of one epoch may have no heading either.
            early, last = self._values[(3 * self.starts + self.ends) // 4], self._values[self.ends - 1]
            is_a_test = (np.abs(last - early) < _SETTLED * early) & ~self.around.follows_an_epochs_heading
            is_whole_bar = is_whole_bar | (is_full[self.ends - 1] & is_a_test)
        is_one_more_bar = is_whole_bar & is_full[self.starts - 1] & (total[self.starts] != total[self.starts - 1])
        return np.asarray(is_within & ((self.has_another_length & then_goes_on) | is_one_more_bar))

    def first_is_like(self, others: Mask) -> bool:
        """Whether the very first loop states the length of these, as an evaluation before training does."""
        if self._readings.total is None:
            return False
        return bool(self._has_odd_length[0] and self._lengths[0] in self._lengths[1:][others])

    # The loop's values.

    @cached_property
    def starts_afresh(self) -> Mask:
        return behaviour.starts_afresh(self._values, self.starts)

    @cached_property
    def is_of_a_new_process(self) -> Mask:
        """A process has begun since. It may be only a worker, unless the loss starts afresh too."""
        return np.asarray(self.around.follows_a_launch & self.starts_afresh)

    @cached_property
    def leaps(self) -> Mask:
        """The loss goes up by half or more."""
        return behaviour.jumps_by_half(self._values, self.starts)

    @cached_property
    def opens_broken(self) -> Mask:
        return np.asarray(~np.isfinite(self._values[self.starts]))

    @cached_property
    def learns(self) -> Mask:
        learns = self._all(False)
        may_be_evaluation = (self.has_another_length | self.is_a_detour) & ~self.alternates
        for loop in np.flatnonzero(may_be_evaluation)[-_MOST_LOOKED_INTO:]:
            learns[loop] = behaviour.falls_plainly(self._values[self.starts[loop] : self.ends[loop]])
        return learns

    @cached_property
    def repeats_earlier_readings(self) -> Mask:
        """The loop's values move, and were logged before at the same steps, to as many decimals as they have."""
        repeats = self._all(False)
        for loop in np.flatnonzero(self.begins_with_a_fall & ~self.epoch_rises)[-_MOST_LOOKED_INTO:].tolist():
            repeats[loop] = self._was_logged_before(self.starts[loop], self.ends[loop])
        return repeats

    def _was_logged_before(self, start: int, end: int) -> bool:
        values = self._values[start : min(end, start + STRIDE_SAMPLE)]
        if len(values) > 1 and not behaviour.varies(values):  # every model that is stuck gives the same value
            return False
        digit = 10.0 ** -_decimals_of(values)
        # A summary may count from 1 where the loop counted from 0.
        same_step = np.flatnonzero(np.abs(self.step[:start] - self.step[start]) <= 1)
        firsts = same_step[np.abs(self._values[same_step] - values[0]) <= digit][:_MOST_LOOKED_INTO]
        earlier = (
            self._values[first : first + len(values)] for first in firsts.tolist() if first + (end - start) <= start
        )
        return any(np.allclose(other, values, rtol=0, atol=_HALF_A_DIGIT * digit, equal_nan=True) for other in earlier)

    @cached_property
    def takes_time(self) -> Mask:
        """The log's clock moves on from each of the loop's readings to the next. A summary is printed at once."""
        if (clock := self._survey.log.column(CLOCK)) is None:
            return self._all(False)
        rows = self._readings.column.row
        seconds = clock.on(rows[self.ends - 1]) - clock.on(rows[self.starts])
        return np.asarray(seconds >= _SLOWER_THAN_PRINTING * (self.ends - self.starts))

    def _all(self, value: bool) -> Mask:
        return np.full(len(self), value)

    @cached_property
    def _starts_over_higher(self) -> Mask:
        """The log's epoch falls and the loss leaps, if not to the first model's level. A resume's loss goes on."""
        if (epoch := self._epoch) is None:
            return self._all(False)
        return np.asarray((epoch[self.starts] < epoch[self.starts - 1]) & self.leaps)

    @cached_property
    def _last_steps(self) -> Floats:
        """The last step of every loop, the first one included."""
        return np.asarray(self.step[np.append(self.starts, len(self.step)) - 1])

    @cached_property
    def _epoch_of_training(self) -> Floats:
        """The epoch in which the last loop of the usual length before each break ended."""
        assert self._epoch is not None
        latest = np.maximum.accumulate(np.where(self._has_odd_length[:-1], 0, np.arange(len(self))))
        return np.asarray(self._epoch[self.starts[latest] - 1])

    @cached_property
    def _last_of_fit(self) -> Floats:
        """For every loop, the last epoch or else step before the next start from scratch."""
        counter = self.step if self._epoch is None else self._epoch
        fits = np.append(self.starts[self.from_scratch & ~self.epoch_rises], len(counter))
        return np.asarray(counter[fits[np.searchsorted(fits, np.append(0, self.starts), side="right")] - 1])

    @cached_property
    def _lengths(self) -> Floats:
        """The stated length of every loop, or else its last step."""
        total = self._readings.total
        return self._last_steps if total is None else total[np.append(0, self.starts)]

    @cached_property
    def _has_odd_length(self) -> Mask:
        """For every loop, whether its length is not that of the training loop.

        The training loop is the first one or, where lengths are stated, the kind with the most readings.
        """
        lengths = self._lengths
        headed = np.append(False, self.around.is_headed_as_evaluation)
        if self._readings.total is None:
            differs = np.abs(lengths / lengths[0] - 1) > 1 - _NEARLY_AS_LONG
            # Where loops of the usual length follow such a heading too, the last is only unfinished.
            if (~differs[1:]).any() and headed[1:][~differs[1:]].mean() > MOSTLY:
                differs[-1] &= lengths[-1] > lengths[0]
            return np.asarray(differs & np.append(True, self.from_the_first_step))
        sizes = self.sizes * ~(headed & (lengths != lengths[0]))
        distinct, which = np.unique(np.nan_to_num(lengths), return_inverse=True)
        usual = distinct[np.bincount(which, sizes).argmax()]
        return np.asarray((lengths < _NEARLY_AS_LONG * usual) | (headed & (lengths != usual)))
