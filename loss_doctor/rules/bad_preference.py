from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import about, number
from loss_doctor.measure import Measurements, pairs
from loss_doctor.measure.curve import Curve
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Run, TrainingKind
from loss_doctor.model.series import Role, Trait
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Skip, Symptom, Tag, Thresholds
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import best_split

_MANUAL = """
Preference training such as DPO lowers its loss whenever the chosen answer gains on the rejected one, so the loss can
fall while the model is ruined. This rule goes by what is logged of the pairs.

- The model wins its training pairs, and loses most of the evaluation's. It is an error if it wins a quarter or less
  of those, in two evaluations or more.
- The token accuracy on the chosen answers collapsed. This is an error.
- The log-probability of the chosen answers multiplied, so the model finds the good answers unlikely too. This is a
  warning.
"""
_WORTH_KEEPING = 0.1  # a lower token accuracy is that of a model which had not learned to write
_LEAST_READINGS = 5  # to show a level and a fall from it


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    run = measurements.run
    if run.kind is not TrainingKind.PREFERENCE:
        raise Skip("not preference training")
    if sign := pairs.loses_held_out_pairs(run):
        is_repeated = len(pairs.curve_of_split(run, Role.PAIRS_WON, held_out=True) or ()) > 1
        is_clear = is_repeated and pairs.loses_held_out_pairs(run, pairs.CLEARLY_LOSING)
        certainty = Certainty.SURE if is_clear else Certainty.LIKELY
        yield Symptom.from_sign(sign)._replace(size=Size.RUINOUS, certainty=certainty)
    else:
        collapse = _tokens_collapsed(run, thresholds) or _chosen_collapsed(run, thresholds)
        yield collapse or NoFinding("the chosen answers stayed likely")


def _tokens_collapsed(run: Run, thresholds: Thresholds) -> Symptom | None:
    """Judges the training accuracy, since the first evaluation may come too late to show what the model could do."""
    accuracy = pairs.curve_of_split(run, Role.ACCURACY, held_out=False)
    if accuracy is None or Trait.PER_TOKEN not in accuracy.series.traits or len(accuracy) < _LEAST_READINGS:
        return None
    first = float(accuracy.values[0])
    if accuracy.share_correct(first) < _WORTH_KEEPING or accuracy.late_median > thresholds["kept-share"] * first:
        return None
    halfway = (first + accuracy.late_median) / 2
    at = accuracy.moment(max(1, best_split(np.sign(halfway - accuracy.values))))
    fell = f"{accuracy.name} fell from {number(first)} to {about(accuracy.late_median)}"
    message = f"The model stopped predicting the chosen answers at {at}: {fell}"
    return Symptom(Size.RUINOUS, message, at, accuracy.name, tags=frozenset({Tag.COLLAPSED}))


def _chosen_collapsed(run: Run, thresholds: Thresholds) -> Symptom | None:
    chosen = pairs.curve_of_split(run, Role.CHOSEN, held_out=False)
    if chosen is None or len(chosen) < _LEAST_READINGS or chosen.values.max() >= 0:
        return None
    rise = Curve(-chosen.values).rise
    if rise is None or rise.change.ratio < thresholds["least-ratio"]:
        return None
    at = chosen.moment(rise.onset)
    fell = f"{chosen.name} fell from {about(-rise.best)} to {about(-rise.end)}"
    message = f"The chosen answers became far less likely from {at} on: {fell}"
    tags = frozenset({Tag.COLLAPSED})
    return Symptom(Size.NOTABLE, message, at, chosen.name, certainty=rise.change.exceeds(), tags=tags)


RULE = Rule(
    "bad-preference",
    "Preference training learned the opposite of its evaluation, or made the chosen answers unlikely",
    _MANUAL,
    _check,
    {
        "kept-share": Setting(0.3, "Share of its first token accuracy that a model must keep. Good runs can halve it."),
        "least-ratio": Setting(3, "Least growth of the chosen answers' negative log-probability. Good runs double it."),
    },
    traits=RuleTraits(Subject.TREND, has_onset=False, checkpoint=None),
)
