"""Cuts a run where its loss means something new: at the next fold, a new objective or a rate finder's end."""

from __future__ import annotations

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.behaviour import SHORTEST_STAGE
from loss_doctor.identify.survey import MOSTLY, Survey, marks_before
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import TROUBLE, Column, EventKind, Heading
from loss_doctor.model.run import Role, Run, Series, Stage, TrainingKind

# A rate finder multiplies the rate by a fixed factor, over several powers of ten. No warm-up does.
_FINDER_READINGS, _FINDER_GROWTH, _FINDER_EVENNESS = 15, 1e3, 0.3
_SAME_PACE = 2.5  # a resume may shift the logging interval
_ANNEALING_GROWTH = 2.0  # a cycled momentum moves by less


def find_stages(survey: Survey, run: Run, new_models: Ints) -> tuple[Stage, ...]:
    loss = run.loss
    assert loss is not None
    kinds: dict[int, TrainingKind | None] = {0: None}
    names = dict.fromkeys(np.union1d(new_models, _relabelled_fits(survey, run)).tolist(), "fold or model")
    names = dict.fromkeys(_new_objectives(survey, run).tolist(), "stage") | names
    if end := _end_of_rate_finder(run):
        kinds |= {0: TrainingKind.RATE_FINDER, end: None}
        survey.notices.append(f"The first {end:,} readings are a learning-rate finder's, and were not judged.")
    elif annealed := _annealed_weight(survey, loss):
        kinds |= {0: TrainingKind.ANNEALED, annealed[1]: None}
        until = loss.moment(annealed[1] - 1)
        survey.notices.append(f"{annealed[0]} grows until {until}, so a rise up to there counts only if it explodes.")
    starts = sorted(start for start in {*kinds, *names} if start < len(loss))
    if len(starts) == 1 and kinds[0] is None:
        return ()
    noun = next(reversed(names.values()), "stage")
    stages = tuple(
        Stage(start, f"{noun} {number} of {len(starts)}", kinds[max(at for at in kinds if at <= start)])
        for number, start in enumerate(starts, start=1)
    )
    places = ", ".join(f"{stage.start + 1:,}" for stage in stages[:10])
    survey.note("stages", f"{len(stages)}, each judged by itself", f"they begin at readings {places}")
    return stages


def _changes(columns: list[Column], rows: Ints) -> Mask:
    changed = np.zeros(len(rows), np.bool_)
    for column in columns:
        values = column.latest(rows)
        changed[1:] |= np.abs(np.diff(values)) > 0
    return changed


def _seldom(marked: Mask) -> Mask:
    marked[0] = False
    return np.asarray(marked & (marked.sum() * SHORTEST_STAGE <= len(marked)))


def _relabelled_fits(survey: Survey, run: Run) -> Ints:
    """Where the log names another fold or model and the loss starts afresh, though no counter goes back."""
    loss = run.loss
    assert loss is not None
    labels = [*survey.columns(Sense.FOLD, Sense.STAGE), *filter(None, [survey.log.column(Heading.FOLD)])]
    relabelled = _seldom(_changes(labels, loss.row))
    relabelled[run.restarts] = False
    places = np.flatnonzero(
        relabelled & ~marks_before(survey.event_rows(EventKind.RESUME, EventKind.RELAUNCH, *TROUBLE), loss.row)
    )
    return places[behaviour.starts_afresh(loss.value, places)] if len(places) else places


def _new_objectives(survey: Survey, run: Run) -> Ints:
    """Where the loss steps up just as the log names a new stage, or as a new term joins in."""
    loss = run.loss
    assert loss is not None
    marked = _changes(survey.columns(Sense.STAGE), loss.row) | marks_before(
        survey.heading_rows(Heading.STAGE), loss.row
    )
    # What follows a finished fit, or a notebook's cell, may be another model even if no counter goes back.
    after_an_end = marks_before(survey.event_rows(EventKind.FINISH, EventKind.CELL), loss.row)
    after_an_end[run.restarts] = False
    ends = np.flatnonzero(_seldom(after_an_end))
    marked[[end for end in ends.tolist() if not _schedule_goes_on(run, int(loss.row[end]))]] = True
    for term in run.with_role(Role.LOSS):
        first = int(np.argmax(term.value != 0))
        start = loss.count_before(int(term.row[first]))
        if SHORTEST_STAGE <= start < len(loss) and len(term) - first >= len(loss) - start:
            marked[start] |= bool(np.isfinite(term.value[first]) and (term.value[first:] != 0).mean() > MOSTLY)
    places = np.flatnonzero(_seldom(marked))
    return places[behaviour.jumps_up(loss.value, places)] if len(places) else places


def _schedule_goes_on(run: Run, row: int) -> bool:
    """A learning rate that keeps decaying at its pace belongs to the same training, which was resumed."""
    rate = run.first(Role.LEARNING_RATE)
    if rate is None or not 2 <= (at := rate.count_before(row)) < len(rate):
        return False
    before, across = np.diff(rate.value[at - 2 : at + 1])
    return bool(before < 0 and 1 / _SAME_PACE < across / before < _SAME_PACE)


def _end_of_rate_finder(run: Run) -> int:
    """How many readings it took, or 0."""
    loss, rate = run.loss, run.first(Role.LEARNING_RATE)
    if (
        loss is None
        or rate is None
        or len(rate) < _FINDER_READINGS
        or not 0 < rate.value[0] < rate.value[SHORTEST_STAGE]
    ):
        return 0
    stops = np.flatnonzero(~(np.diff(rate.value) > 0))
    count = int(stops[0]) + 1 if len(stops) else len(rate)
    growth: Floats = np.diff(np.log(rate.value[:count]))
    if count < _FINDER_READINGS or growth.sum() < np.log(_FINDER_GROWTH):
        return 0
    is_geometric = (np.abs(growth / growth.mean() - 1) < _FINDER_EVENNESS).mean() > MOSTLY
    is_abandoned = count == len(rate) or rate.value[count] < rate.value[count - 1] / 2
    if not (is_geometric and is_abandoned):
        return 0
    return len(loss) if count == len(rate) else loss.count_before(int(rate.row[count - 1]) + 1)


def _annealed_weight(survey: Survey, loss: Series) -> tuple[str, int] | None:
    """The name of a term's weight that grows on a schedule, and the first reading after it has stopped."""
    for column in survey.columns(Sense.TERM_WEIGHT):
        if 2 * len(column) < len(loss) and len(column) < _FINDER_READINGS:
            continue
        moves = np.diff(column.value)
        rises, falls = np.flatnonzero(moves > 0), np.count_nonzero(moves < 0)
        grows = 0 <= _ANNEALING_GROWTH * column.value.min() < column.value.max()
        is_term = survey.vocabulary.means(column.name, Sense.LOSS)
        if grows and not is_term and len(rises) >= SHORTEST_STAGE * (1 + 2 * falls):
            return column.name, max(1, loss.count_before(int(column.row[rises[-1] + 1]) + 1))
    return None
