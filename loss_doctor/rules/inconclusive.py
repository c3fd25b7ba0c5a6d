from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import counted
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import Fact
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Role, TrainingKind
from loss_doctor.rules.base import LEAST_READINGS, History, Rule, Setting, Symptom, Thresholds

_MANUAL = """
Too little was logged to tell a good run from a bad one: under four readings, or under ten that show no clear
improvement. An RL run is measured by its reward, and is inconclusive without one, since its loss need not fall.
So is a run whose loss was picked by its behaviour and not by its name; `--loss NAME` settles that.

Reports say INCONCLUSIVE in place of HEALTHY. `--require-finished` makes it an error once the run is over.
"""
# Noise puts this many readings in falling order once in 120 times, so a part of the usual gain will do.
_STEADY_READINGS, _STEADY_SHARE = 5, 0.2


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    run = history.whole
    reward = run.first(Role.REWARD) if history.is_reinforcement else None
    if (judged := reward or run.loss) is None:
        return
    values = judged.finite().value
    if run.stages and run.stages[-1].kind is TrainingKind.RATE_FINDER:
        message, advice = (
            "The log holds only a learning-rate finder, whose loss explodes on purpose",
            "Scan the run that follows it.",
        )
    elif history.is_reinforcement and reward is None:
        message = "No reward was found in the log, and the loss of an RL run does not show whether it learns"
        advice = "Log the mean reward or the episode return."
    elif len(values) < LEAST_READINGS and not _settles_it(-values if reward else values, thresholds):
        readings = counted(len(values), "reading" if len(values) == len(judged) else "finite reading")
        so_far = " so far" if history.live else ""
        message = f"Only {readings} of {judged.name}{so_far}: too little to tell a good run from a bad one"
        advice = f"Log more often, or run for longer: most checks need {LEAST_READINGS} readings."
        if Fact.SILENT_BAR in run.facts:
            advice = "Lightning's bar shows only its last frame when piped. Scan or --follow its logger's folder."
    elif run.guessed and reward is None:
        message = f"{judged.name} was judged as the loss, but that is a guess"
        advice = "Confirm it, or name another, with --loss NAME."
    else:
        return
    yield Symptom("info", message, judged.moment(-1), details=() if history.live else (advice,))


def _settles_it(values: Floats, thresholds: Thresholds) -> bool:
    """Whether a few readings fell too clearly for luck, as the epochs of a short, good run do."""
    if len(values) < max(thresholds["least-readings"], 2):
        return False
    first, later = values[0], values[len(values) // 2 :].max()
    steady = len(values) >= _STEADY_READINGS and (values[1:] < values[:-1]).all()
    return bool(first - later > thresholds["least-gain"] * (_STEADY_SHARE if steady else 1) * abs(first))


RULE = Rule(
    "inconclusive",
    "Too little was logged to tell good from bad, or the loss is a guess",
    _MANUAL,
    _check,
    {
        "least-readings": Setting(4, "Fewer readings than this show no trend, however they fall."),
        "least-gain": Setting(
            0.1, "Share by which the later half must beat the first reading. A fifth of it if each beats the last."
        ),
    },
    # A failure is a conclusion.
    yields_to=("nan", "divergence", "zero-loss", "frozen", "grad-norm", "loss-scale", "crash", "hang"),
    spans_stages=True,
    only_notes=True,
    traits=RuleTraits(Subject.TREND, stands_alone=True, has_onset=False, checkpoint=None),
)
