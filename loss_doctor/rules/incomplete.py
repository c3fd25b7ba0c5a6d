from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import step_label
from loss_doctor.measure import Measurements
from loss_doctor.model.ending import JobOutcome
from loss_doctor.model.log import Event, EventKind
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.rules.base import Rule, Setting, Size, Skip, Symptom, Thresholds

_MANUAL = """
The log states its length, as in `200/600` or `Epoch 3/10`, and stops well short of it with no ending: no crash,
no early stopping and no closing line. The job may still be running, may have been stopped by hand or killed without
a word, or the log may be cut off. One logging interval is allowed for.

Reports say INCOMPLETE in place of HEALTHY. `--require-finished` makes it an error.
"""


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    run = measurements.whole
    length = measurements.whole.length
    objective = run.objective
    if objective is None:
        return
    if length is None:
        raise Skip("the log does not state its length")
    last_words = run.last_words
    was_interrupted = measurements.ending.outcome is JobOutcome.INTERRUPTED
    is_unfinished = was_interrupted or measurements.ending.outcome is JobOutcome.STOPPED_SHORT
    if not is_unfinished or length.furthest >= thresholds["least-share"] * length.total:
        return
    failure = measurements.ending.failure
    if was_interrupted and failure and run.is_of_another_cell(failure.culprit, int(objective.row[-1])):
        was_interrupted = False
    stop = f"The count stops at {length.unit} {step_label(length.reached)} of {step_label(length.total)}"
    stop += ", which may be unfinished" if length.reached == length.total and not was_interrupted else ""
    unknown = "The job may have stopped early or been killed, may still be running, or the log may be cut off."
    yield Symptom(
        Size.HARMLESS,
        f"{stop}, where the job was interrupted" if was_interrupted else stop,
        objective.moment(-1),
        events=(Event(EventKind.SETUP, last_words.text, 0, last_words.line),) if last_words else (),
        details=() if was_interrupted else (unknown,),
    )


RULE = Rule(
    "incomplete",
    "The log states its length and stops well short, with no ending",
    _MANUAL,
    _check,
    {"least-share": Setting(0.9, "Share of its length that a run must reach. The last lines are often not flushed.")},
    spans_stages=True,
    only_notes=True,
    traits=RuleTraits(Subject.TREND, stands_alone=True, has_onset=False, of_the_log=True, checkpoint=None),
)
