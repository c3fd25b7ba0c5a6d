"""What a resume lost."""

from __future__ import annotations

import numpy as np

from loss_doctor.diagnose.causes.base import RISES, Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.display.wording import about, number
from loss_doctor.measure import schedule
from loss_doctor.measure.series import Sign
from loss_doctor.rules import OVERFITTING, SCHEDULE
from loss_doctor.rules.base import Tag
from loss_doctor.stats.robust import SHORT_WINDOW, median

# Shares of what had been learned, which the loss may lose at a resume. A fresh model learns some of it back within
# one logging interval, as it did at the start.
_FORGOTTEN, _ALL_FORGOTTEN, _MORE_THAN_ALL = 0.5, 0.8, 1.5
_WHILE_IT_ACTS = 0.1  # of the run: the loss takes a while to follow the learning rate
_AT_ONCE = 3  # readings in which lost weights show
_NEAR = 5  # readings; two things this close came together
_SAME_PACE = 1.2  # times the usual wait between readings
_QUICKEST_RESTART_SECONDS = 60  # a longer wait can hide one
_LONGEST_SPIKE = 5  # readings; a model that lost its weights takes longer to learn again


def _fell_back(onset: OnsetContext, least_share: float) -> str | None:
    """Describes how the loss lost this share of its progress at the onset, and not far more; or returns None."""
    values = onset.finite_loss.value
    index = onset.finite_loss.count_before(onset.row)
    if index < SHORT_WINDOW or index >= len(values) or Tag.GRADUAL in onset.tags:
        return None
    before = median(values[max(0, index - 2 * SHORT_WINDOW) : index])
    after = float(values[index : index + _AT_ONCE].max())
    start = float(values[:_AT_ONCE].max())
    if min(start, values[0]) <= before or not least_share <= (after - before) / (start - before) <= _MORE_THAN_ALL:
        return None
    return f"went from {about(before)} to {number(after)}, and the run had begun at {number(values[0])}"


def _forgot_at_a_restart(onset: OnsetContext, opening: str) -> str | None:
    how = _fell_back(onset, _FORGOTTEN) if onset.just_resumed else None
    return f"{opening} the loss {how}" if how else None


def _lost_weights(onset: OnsetContext) -> str | None:
    return _forgot_at_a_restart(onset, "At the resume") if onset.follows_an_announced_resume else None


def _starts_to_learn_again(onset: OnsetContext) -> str | None:
    """Evidence of a restart that the log does not show: a blow-up seldom stops just at the untrained level."""
    has_lasted = onset.readings_to_recover is None or onset.readings_to_recover > _LONGEST_SPIKE
    is_calm = not (onset.lr_jump or onset.lr_is_climbing or onset.setup.lr_is_high or onset.gradient_jump)
    # A model that starts afresh needs more than a reading or two to come down again.
    first_readings = onset.finite_loss.value[onset.finite_loss.count_before(onset.row) :][:SHORT_WINDOW]
    stays_up = len(first_readings) > 0 and median(first_readings) > first_readings.max() / 2
    may_have_restarted = has_lasted and is_calm and stays_up and not _clock_ran_on(onset)
    how = _fell_back(onset, _ALL_FORGOTTEN) if may_have_restarted else None
    return f"The loss {how}" if how else None


def _clock_ran_on(onset: OnsetContext) -> bool:
    """Whether the reading at the onset came at the usual pace, which leaves no time for a restart."""
    time = onset.finite_loss.time
    index = onset.finite_loss.count_before(onset.row)
    if time is None or not SHORT_WINDOW < index < len(time):
        return False
    *usual, last = np.diff(time[index - SHORT_WINDOW - 1 : index + 1])
    return bool(0 < last <= _SAME_PACE * median(np.array(usual)) < _QUICKEST_RESTART_SECONDS)


def _schedule_began_again(onset: OnsetContext) -> Sign | None:
    return _if_at_the_onset(onset, schedule.restarted_at_announced_resume(onset.run, onset.measurements.whole))


def _schedule_may_have_begun_again(onset: OnsetContext) -> Sign | None:
    at_a_resume = _if_at_the_onset(onset, schedule.restarted_at_resume(onset.run, onset.measurements.whole))
    return at_a_resume or _if_at_the_onset(onset, schedule.restarted_mid_decay(onset.run))


def _if_at_the_onset(onset: OnsetContext, sign: Sign | None) -> Sign | None:
    """Returns the sign if it came with the onset, counted in the finding's own readings: an evaluation lags."""
    if sign is None or onset.rule is SCHEDULE:
        return sign if Tag.STARTED_OVER in onset.tags else None
    series = onset.symptom.curve.series if onset.symptom.curve else onset.finite_loss
    since = series.count_before(onset.row) - series.count_before(sign.at.row)
    return sign if -_NEAR <= since <= max(_NEAR, _WHILE_IT_ACTS * len(series)) else None


# fmt: off
CANDIDATES = (
    Candidate("resumed-without-weights", RISES, _lost_weights,
              "The resume did not load the trained weights.",
              "Check the load's report of missing keys, and evaluate once before the first step."),
    Candidate("resumed-without-weights", RISES,
              lambda onset: _forgot_at_a_restart(onset, "Where the counter goes back,"),
              "A resume that does not load the trained weights does that, and so does a new launch.",
              "If the job was resumed here, check the load's report of missing keys.", suspected=True, leads=True),
    Candidate("resumed-without-state", (*RISES, SCHEDULE, OVERFITTING), _schedule_began_again,
              "The resume did not restore the scheduler's state, or changed its length.",
              "Save and load the scheduler's and the optimizer's state with the weights, and keep the total number of "
              "steps unchanged.", whole_run=True),
    Candidate("resumed-without-state", (*RISES, SCHEDULE, OVERFITTING), _schedule_may_have_begun_again,
              "A resume that does not restore the scheduler's state does that.",
              "See whether the job restarted at this step. If so, save and load the scheduler's and the optimizer's "
              "state with the weights.", suspected=True, whole_run=True),
    Candidate("resumed-without-state", RISES,
              lambda onset: "It came within a few readings of a restart" if onset.just_resumed else None,
              "A resume may not have restored the optimizer's state or the place in the data.",
              "Resume from a step that the first attempt got past, and compare the two losses.", suspected=True),
    Candidate("resumed-without-weights", RISES, _starts_to_learn_again,
              "A job that is started again without its weights does that.",
              "See whether the job restarted at this step, and check the load's report of missing keys.",
              suspected=True),
)
# fmt: on
