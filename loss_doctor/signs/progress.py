"""Ways of learning that are too slow, too short or too good."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.display.wording import counted, number
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Role, Run, Series
from loss_doctor.signs import Sign, enough
from loss_doctor.signs.classes import ending
from loss_doctor.stats.curve import FEW
from loss_doctor.stats.robust import SIGNIFICANT, median, noise, resolution, stretches, trailing

_LEAST_READINGS, _LEAST_EVALUATIONS = 50, 5
_FINE_DIGITS = 2e-3  # of the value: any real update moves a digit this small
_LITTLE = 0.3  # of the first loss
# A run that converges gains far less from the second half of its summed rate than from the first.
_UNSLOWED = 0.5
_STEADY = 0.9  # of evaluations improve on the one before
_FLAT, _CLEAR_GAIN = 0.01, 0.1
_EARLY = 0.2  # of the run
_TOO_GOOD, _TOO_GOOD_BESIDE_A_GUESS = 1e-3, 0.02  # of the first loss
_ORDINARY_START = 10  # a loss that starts higher may fall far just by finding the scale of its targets
_CONFIDENTLY_WRONG = 10  # times the first loss; beyond it, the first was not that of an untrained model
_TOO_GOOD_FOR_TEXT = 0.05  # of ln(vocabulary): the best language models stay above twice this


def _evaluation(run: Run, least: int = _LEAST_EVALUATIONS) -> Series | None:
    return enough(run.first(Role.EVAL_LOSS), least)


def evaluation_improved(run: Run) -> bool:
    series = _evaluation(run, 2)
    return series is not None and bool(ending(series.value) < (1 - _CLEAR_GAIN) * series.value[0])


def same_evaluations(run: Run) -> Sign | None:
    """The same data and the same weights give the same loss, to the last digit."""
    series = _evaluation(run, 3)
    if series is None or run.loss is None:
        return None
    count = trailing(series.value == series.value[-1])
    if count == 1 or resolution(series.value) > _FINE_DIGITS * abs(series.value[-1]):
        return None
    # Some logs repeat the last evaluation on every line.
    starts, ends = stretches(np.diff(series.value[:-count]) == 0)
    at = series.moment(len(series) - count)
    share = 1 - run.loss.count_before(at.row) / len(run.loss)
    repeats_a_line = count == len(series) and 2 * count > len(run.loss) and run.loss.unit != "epoch"
    if count < 3 * (1 + (ends - starts).max(initial=0)) or share < _EARLY or repeats_a_line:
        return None
    since = "" if count == len(series) else f" from {at} on"
    return Sign(
        at,
        series.name,
        f"{series.name} was exactly {number(series.value[-1])} in all {counted(count, 'evaluation')}{since}",
    )


def creeping(run: Run) -> Sign | None:
    """Steps that are too small never leave the slope they began on, so the loss falls as the rates add up."""
    series, rate, loss = _evaluation(run), run.first(Role.RATE), run.loss
    if series is None or rate is None or loss is None or len(loss) < _LEAST_READINGS or len(rate) < len(series):
        return None
    values, first = series.value, float(series.value[0])
    warming_up = rate.value[-1] > rate.value[len(rate) // 2]
    if warming_up or not (1 - _LITTLE) * first < values[-1] < first or (np.diff(values) <= 0).mean() < _STEADY:
        return None
    travelled = np.interp(series.row, rate.row, np.nancumsum(rate.value))
    halfway = float(np.interp((travelled[0] + travelled[-1]) / 2, travelled, values))
    if not (loss.value > 0).all() or halfway - values[-1] < _UNSLOWED * (first - halfway):
        return None
    # It must not have done its real learning before the first evaluation.
    opening = loss.value[: max(FEW, loss.count_before(int(series.row[0])))]
    expected = (first - values[-1]) * travelled[0] / (travelled[-1] - travelled[0])
    if not opening[0] - median(opening[-FEW:]) <= expected / _UNSLOWED + SIGNIFICANT * noise(loss.value):
        return None
    text = (
        f"{series.name} only crept from {number(first)} to {number(values[-1])}, at an even pace and with a rate "
        f"of at most {number(np.fmax.reduce(rate.value))}"
    )
    return Sign(series.moment(0), series.name, text)


def stalled_at_once(run: Run) -> Sign | None:
    """A model learns how common each label is in its first steps, even from inputs that say nothing."""
    series, loss = _evaluation(run), enough(run.loss, _LEAST_READINGS)
    if series is None or loss is None:
        return None
    first, level, values = float(loss.value[0]), ending(loss.value), series.value
    is_flat = np.abs(values / median(values) - 1).max() < _FLAT and abs(level / median(values) - 1) < FEW * _FLAT
    if not is_flat or loss.count_before(int(series.row[0])) > _EARLY * len(loss) or level < (1 - _LITTLE) * first:
        return None
    if first - level < max(FEW * _FLAT * first, SIGNIFICANT * noise(loss.value)):
        return None
    text = (
        f"Loss fell at once from {number(first)} and no further: {series.name} stayed near {number(median(values))} "
        f"in all {counted(len(values), 'evaluation')}"
    )
    return Sign(series.moment(0), series.name, text)


def too_good(run: Run) -> Sign | None:
    """No honest task is solved perfectly in its first steps, and no text can be foretold."""
    series, loss = _evaluation(run, 1), enough(run.loss, _LEAST_READINGS)
    if series is None or loss is None or loss.value.min() < 0:
        return None
    first, level = float(loss.value[0]), ending(loss.value)
    early = median(loss.value[int(_EARLY / 2 * len(loss)) : int(_EARLY * len(loss))])
    untrained = math.log(max(1, int(run.facts.get(Fact.VOCABULARY, 1))))
    if abs(first - untrained) < _LITTLE * untrained and series.value[-1] < _TOO_GOOD_FOR_TEXT * untrained:
        bar, early = _TOO_GOOD_FOR_TEXT * untrained, level
    elif (1 - _LITTLE) * first < series.value.min() < _CONFIDENTLY_WRONG * first:
        # An answer that is in the training inputs alone leaves the evaluation no better than a guess.
        bar = _TOO_GOOD_BESIDE_A_GUESS * first
    else:
        bar = _TOO_GOOD * min(first, _ORDINARY_START)
        early = max(early, float(series.value[min(series.count_before(int(loss.row[FEW])), len(series) - 1)]))
    if max(early, level) >= bar:
        return None
    at = loss.moment(int((loss.value < bar).argmax()))
    if series.row[-1] < at.row:  # it was not evaluated again
        return None
    text = (
        f"Loss fell from {number(first)} to under {number(bar)} by {at}, and {series.name} ended at "
        f"{number(series.value[-1])}"
    )
    return Sign(at, loss.name, text)
