"""Cuts a run where its loss means something new: at the next fold, a new objective or a learning-rate finder's end."""

from __future__ import annotations

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.behaviour import SHORTEST_STAGE
from loss_doctor.identify.fits import changes, further_fits, if_seldom
from loss_doctor.identify.survey import MOSTLY, Survey
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import EventKind, Heading, marks_before
from loss_doctor.model.run import Run, Stage, TrainingKind
from loss_doctor.model.series import Role, Series

# A finder multiplies the learning rate by a fixed factor, over several powers of ten. No warm-up does.
_FINDER_READINGS = 15  # at the least
_FINDER_GROWTH = 1e3  # at the least, from its first learning rate to its last
_FINDER_EVENNESS = 0.3  # the share by which a reading's growth may stray from the mean, as rounding makes it
_MOST_LISTED = 10  # stages whose start `export --explain` gives
_SAME_PACE = 2.5  # a resume may shift the logging interval
_ANNEALING_GROWTH = 2.0  # a cycled momentum moves by less
_LEAST_FOR_A_SCHEDULE = 15  # values of a weight, unless it is logged beside half of the readings


def find_stages(survey: Survey, run: Run, new_models: Ints) -> tuple[Stage, ...]:
    """Returns the stages of a run, or none where it is judged as one. `new_models` are known starts of fits."""
    loss = run.loss
    assert loss is not None
    fits = np.union1d(new_models, further_fits(survey, run)).tolist()
    # Both are keyed by the index of the reading from which they hold.
    nouns = dict.fromkeys(_new_objectives(survey, run).tolist(), "stage") | dict.fromkeys(fits, "fold or model")
    kinds: dict[int, TrainingKind | None] = {0: None}
    if end := _end_of_learning_rate_finder(run):
        kinds |= {0: TrainingKind.RATE_FINDER, end: None}
        survey.notices.append(f"The first {end:,} readings are a learning-rate finder's, and were not judged.")
    elif annealed := _annealed_weight(survey, loss):
        weight, end = annealed
        kinds |= {0: TrainingKind.ANNEALED, end: None}
        until = loss.moment(end - 1)
        survey.notices.append(f"{weight} grows until {until}, so a rise up to there counts only if it explodes.")
    starts = sorted(start for start in {*kinds, *nouns} if start < len(loss))
    if len(starts) == 1 and kinds[0] is None:
        return ()
    noun = next(reversed(nouns.values()), "stage")
    stages = tuple(
        Stage(start, f"{noun} {number} of {len(starts)}", kinds[max(index for index in kinds if index <= start)])
        for number, start in enumerate(starts, start=1)
    )
    beginnings = ", ".join(f"{stage.start + 1:,}" for stage in stages[:_MOST_LISTED])
    survey.note("stages", f"{len(stages)}, each judged by itself", f"they begin at readings {beginnings}")
    return stages


def _new_objectives(survey: Survey, run: Run) -> Ints:
    """Returns where the loss steps up just as the log names a new stage, or as a new term joins in."""
    loss = run.loss
    assert loss is not None
    marked = changes(survey.columns(Sense.STAGE), loss.row)
    marked |= marks_before(survey.heading_rows(Heading.STAGE), loss.row)
    # What follows a finished fit, or a notebook's cell, may be another model even if no counter goes back.
    after_an_end = marks_before(survey.event_rows(EventKind.FINISH, EventKind.CELL), loss.row)
    after_an_end[run.restarts] = False
    ends = np.flatnonzero(if_seldom(after_an_end))
    marked[[end for end in ends.tolist() if not _schedule_goes_on(run, int(loss.row[end]))]] = True
    for term in run.with_role(Role.LOSS):
        first = int(np.argmax(term.value != 0))
        start = loss.count_before(int(term.row[first]))
        if SHORTEST_STAGE <= start <= len(loss) - SHORTEST_STAGE and len(term) - first >= len(loss) - start:
            marked[start] |= bool(np.isfinite(term.value[first]) and (term.value[first:] != 0).mean() > MOSTLY)
    indices = np.flatnonzero(if_seldom(marked))
    return indices[behaviour.jumps_up(loss.value, indices)] if len(indices) else indices


def _schedule_goes_on(run: Run, row: int) -> bool:
    """Whether the learning rate keeps decaying at its pace across this row, as when one training is resumed."""
    learning_rate = run.first(Role.LEARNING_RATE)
    if learning_rate is None:
        return False
    index = learning_rate.count_before(row)
    if not 2 <= index < len(learning_rate):
        return False
    before, across = np.diff(learning_rate.value[index - 2 : index + 1])
    return bool(before < 0 and 1 / _SAME_PACE < across / before < _SAME_PACE)


def _end_of_learning_rate_finder(run: Run) -> int:
    """Returns how many readings of the loss belong to a learning-rate finder at the run's start, or 0."""
    loss = run.loss
    learning_rate = run.first(Role.LEARNING_RATE)
    if loss is None or learning_rate is None or len(learning_rate) < _FINDER_READINGS:
        return 0
    values = learning_rate.value
    if not 0 < values[0] < values[SHORTEST_STAGE]:
        return 0
    stops = np.flatnonzero(~(np.diff(values) > 0))
    count = int(stops[0]) + 1 if len(stops) else len(values)
    growth: Floats = np.diff(np.log(values[:count]))
    if count < _FINDER_READINGS or growth.sum() < np.log(_FINDER_GROWTH):
        return 0
    is_geometric = (np.abs(growth / growth.mean() - 1) < _FINDER_EVENNESS).mean() > MOSTLY
    is_abandoned = count == len(values) or values[count] < values[count - 1] / 2
    if not (is_geometric and is_abandoned):
        return 0
    return len(loss) if count == len(values) else loss.count_before(int(learning_rate.row[count - 1]) + 1)


def _annealed_weight(survey: Survey, loss: Series) -> tuple[str, int] | None:
    """Returns the name of a term's weight that grows on a schedule and the first reading after it stops, or None."""
    for column in survey.columns(Sense.TERM_WEIGHT):
        if 2 * len(column) < len(loss) and len(column) < _LEAST_FOR_A_SCHEDULE:
            continue
        moves = np.diff(column.value)
        # Weights that are listed at once are those of several classes or terms.
        rises = np.flatnonzero((moves > 0) & marks_before(loss.row, column.row)[1:])
        falls = np.count_nonzero(moves < 0)
        grows = 0 <= _ANNEALING_GROWTH * column.value.min() < column.value.max()
        is_term = survey.vocabulary.means(column.name, Sense.LOSS)
        if grows and not is_term and len(rises) >= SHORTEST_STAGE * (1 + 2 * falls):
            return column.name, max(1, loss.count_before(int(column.row[rises[-1] + 1]) + 1))
    return None
