"""What else the log shows around an onset: the rate, the gradients, a resume, a checkpoint."""

from __future__ import annotations

import math
import re
from functools import cached_property

import numpy as np

from loss_doctor.display.wording import change, number, step_label
from loss_doctor.measure import LEAST_READINGS, Measurements
from loss_doctor.measure.schedule import RATE_JUMP, rate_around, resume_rows
from loss_doctor.model.checkpoints import are_steps
from loss_doctor.model.log import Event, EventKind, Fact, Topic
from loss_doctor.model.results import Subject
from loss_doctor.model.run import Moment, Role, Series
from loss_doctor.rules.base import Rule, Symptom, Tag
from loss_doctor.stats.robust import FEW, median

_USUAL = 50  # readings that show what was usual before the last few
_GRADIENT_JUMP = 4.0
_BEYOND_ANY_BATCH = 30.0  # times the first loss; a confident model on wrong labels reaches ten
_EVALUATION_WOBBLE = 1.03
_LOW_SHARE_OF_PEAK, _LOW_RATE = 0.1, 1e-6
# Trouble starts before it shows: PaLM's team went back about this many steps.
SAFE_STEPS = 100
_COMMON_CLASS_COUNTS = (100, 200, 256, 512, 1000, 1024, 30_522, 32_000, 32_128, 50_257, 65_536, 128_256, 151_936)
_MOST_SMALL_CLASSES = 10
_NEAR_CHANCE, _NEAR_KNOWN_CHANCE = 0.015, 0.05  # in nats; the second where the log gives the count
_SAVED_STEP = re.compile(r"(?i)(?:checkpoint|ckpt|step|iter(?:ation)?)[-_ =:]{0,9}(\d{1,12})\b|@ (\d{1,12}) updates")
_SAVED_PATH = re.compile(
    r"[^\s'\"(),]{0,200}(?:[/\\]|checkpoint-|\.(?:pt|ckpt|gguf|safetensors|npz|h5|keras))[^\s'\"(),]{0,200}"
)


class OnsetContext:
    def __init__(self, measured: Measurements, rule: Rule, symptom: Symptom) -> None:
        self.measured, self.rule, self.traits, self.symptom = measured, rule.name, rule.traits, symptom
        self.job_stopped = rule.traits.subject is Subject.JOB
        self.run, self.facts, self.tags = measured.run, measured.run.facts, symptom.tags
        self.row = symptom.row
        self.readings_before = self.run.loss.count_before(self.row) if self.run.loss else 0

    @cached_property
    def finite(self) -> Series:
        """The finite readings of the main loss. There are none in a run without one."""
        return self.run.loss.finite() if self.run.loss else Series("", Role.LOSS, np.zeros(0), np.zeros(0, np.int64))

    @property
    def is_early(self) -> bool:
        return self.readings_before <= LEAST_READINGS

    @cached_property
    def readings_away(self) -> int | None:
        """Until it recovered, if it did."""
        end, loss = self.symptom.end, self.run.loss
        return loss.count_before(end.row) - self.readings_before if end and loss else None

    @cached_property
    def is_far_above_start(self) -> bool:
        """Whether the loss went, between the onset and its recovery, higher than odd data could send it."""
        if self.run.loss is None or not len(values := self.finite.value):
            return False
        end = self.finite.count_before(self.symptom.end.row) + 1 if self.symptom.end else None
        during = values[self.finite.count_before(self.row) : end]
        return bool(during.max(initial=-np.inf) > _BEYOND_ANY_BATCH * abs(values[0]))

    def says(self, topic: Topic) -> bool:
        return any(topic in event.topics for event in self.symptom.events)

    @cached_property
    def last_good(self) -> Moment | None:
        if self.run.loss is None or self.symptom.at is None:
            return None
        good = self.finite.count_before(self.row + (self.job_stopped and not self.symptom.end))
        return self.finite.moment(good - 1) if good else None

    @cached_property
    def rate_share(self) -> float | None:
        """The rate at the onset, as a share of its peak. llama.cpp logs that share itself."""
        rate = self.run.first(Role.RATE)
        before, _ = rate_around(self.run, self.row + 2)
        if rate is None or not len(before):
            return None
        peak = 1.0 if rate.name in ("sched", "lrm") else float(np.fmax.reduce(rate.value))
        return float(before[-1]) / peak if peak > 0 else 0.0

    @cached_property
    def rate_is_near_zero(self) -> bool:
        before, _ = rate_around(self.run, self.row + 2)
        early = self.readings_before <= FEW
        return (
            early and self.rate_share is not None and (self.rate_share <= _LOW_SHARE_OF_PEAK or before[-1] <= _LOW_RATE)
        )

    @cached_property
    def rate_jump(self) -> tuple[float, float] | None:
        before, _ = rate_around(self.run, self.row + 2)
        if len(before) <= LEAST_READINGS:
            return None
        usual, now = float(before[-_USUAL:-FEW].max()), float(before[-FEW:].max())
        return (usual, now) if now > RATE_JUMP * usual > 0 else None

    @cached_property
    def rate_is_climbing(self) -> bool:
        before, _ = rate_around(self.run, self.row)
        return len(before) > 2 and bool(before[-1] >= before.max() and before[-1] > before[len(before) // 2])

    @cached_property
    def gradient_jump(self) -> tuple[float, float, Moment] | None:
        norm = self.run.first(Role.GRAD_NORM)
        end = norm.count_before(self.row + 1) if norm else 0
        if norm is None or end <= FEW + 2:
            return None
        earlier, recent = norm.value[max(0, end - _USUAL) : end - FEW], norm.value[end - FEW : end]
        usual = median(earlier[np.isfinite(earlier)])
        high = np.flatnonzero(np.isfinite(recent) & (recent > _GRADIENT_JUMP * usual))
        return (usual, float(recent[high].max()), norm.moment(end - FEW + high[0])) if len(high) and usual > 0 else None

    @cached_property
    def just_resumed(self) -> bool:
        whole = self.measured.whole
        if whole.loss is None:
            return False
        resumes = np.array([whole.loss.count_before(row) for row in resume_rows(whole)])
        since = whole.loss.count_before(self.row) - resumes
        return bool(((since >= 0) & (since <= FEW)).any())

    @cached_property
    def evaluation_held(self) -> bool:
        evaluation = self.run.first(Role.EVAL_LOSS)
        split = evaluation.count_before(self.row) if evaluation else 0
        return (
            evaluation is not None
            and 0 < split < len(evaluation)
            and bool(evaluation.value[-1] <= _EVALUATION_WOBBLE * evaluation.value[split - 1])
        )

    def classes_of(self, level: float | None, strictness: float = 1) -> int | None:
        """The k for which a model that guesses has this loss, ln(k)."""
        if level is None:
            return None
        vocabulary = self.facts.get(Fact.VOCABULARY)
        known = (int(vocabulary),) if vocabulary else ()
        for classes in (*known, *range(2, _MOST_SMALL_CLASSES + 1), *_COMMON_CLASS_COUNTS):
            allowed = _NEAR_KNOWN_CHANCE if classes in known else _NEAR_CHANCE
            if classes > 1 and abs(math.log(classes) - level) <= allowed / strictness:
                return classes
        return None

    def context(self, with_gradients: bool) -> list[str]:
        """What came just before, in words."""
        notes = []
        if self.last_good:
            value = float(self.finite.value[self.finite.count_before(self.last_good.row)])
            classes = (
                self.classes_of(value)
                if self.readings_before <= 2 and self.symptom.lasting and not self.job_stopped
                else None
            )
            notes.append(f"Last good reading: {number(value)} at {self.last_good}.")
            if classes:
                notes[-1] += f" That is ln({classes:,}), right for an untrained model, so the forward pass works."
        if self.job_stopped:
            return notes
        if with_gradients and self.gradient_jump and self.traits.subject is not Subject.GRADIENTS:
            usual, peak, at = self.gradient_jump
            notes.append(f"From {at}, the gradient norm rose from {change(usual, peak)}.")
        if self.rate_jump:
            notes.append(
                f"The learning rate had just gone from {number(self.rate_jump[0])} to {number(self.rate_jump[1])}."
            )
        elif self.rate_is_near_zero and self.readings_before:
            share = self.rate_share or 0
            low = f"at {share:.0%} of its peak" if share <= _LOW_SHARE_OF_PEAK else "near 0"
            notes.append(f"The learning rate was {low}, so too high a rate is unlikely.")
        if self.just_resumed:
            notes.append("The run had just been resumed.")
        return notes

    def checkpoint(self) -> str | None:
        """The last checkpoint safely before the onset that no later save overwrote."""
        at, loss = self.symptom.at, self.run.loss
        if at is None or loss is None or not self.readings_before:
            return None
        saves = [(event, self._step_of(event)) for event in self.run.events_of(EventKind.CHECKPOINT)]
        if not are_steps([step for event, step in saves if event.row < 0], float(loss.axis[-1])):
            saves = [(event, step) for event, step in saves if event.row >= 0]
        onset = max(
            float(loss.axis[min(self.readings_before, len(loss) - 1)]), at.step or 0 if loss.epoch is None else 0
        )
        margin = (
            0
            if self.job_stopped or self.traits.checkpoint == "keep"
            else min(SAFE_STEPS, onset / 4)
            if loss.unit == "step"
            else 1
        )
        if (
            self.job_stopped
            and saves
            and Tag.AFTER_FINISHING not in self.tags
            and saves[-1][0].row > loss.row[-1]
            and self._died_saving(saves[-1][0])
        ):
            saves = [(event, step) for event, step in saves if step < saves[-1][1]]
        later_names: set[str] = set()
        for event, step in sorted(saves, key=lambda save: -save[1]):
            # A date before it has slashes too.
            path = next((one for one in _SAVED_PATH.finditer(event.text) if any(map(str.isalpha, one[0]))), None)
            name = event.text if event.row < 0 else path[0].rstrip(".") if path else ""
            if 0 < step <= onset - margin and (name not in later_names or _SAVED_STEP.search(event.text)):
                return name or f"the checkpoint saved at {loss.unit} {step_label(step)}"
            later_names.add(name)
        return None

    def _died_saving(self, save: Event) -> bool:
        first = self.symptom.events[0] if self.symptom.events else None
        return first is not None and "saved" not in save.text.lower() and (first.line or 0) - (save.line or 0) < FEW

    def _step_of(self, event: Event) -> float:
        loss = self.run.loss
        assert loss is not None
        if event.step is not None:
            return event.step
        before = loss.count_before(event.row)
        reached = float(loss.axis[before - 1]) if before else 0.0
        match = _SAVED_STEP.search(event.text) if loss.epoch is None and loss.unit == "step" else None
        # A number far below the step just logged is an epoch's.
        return named if match and 2 * (named := float(match[1] or match[2])) >= reached else reached

    def seconds_after(self) -> float | None:
        loss = self.run.loss
        if loss is None or loss.time is None or self.readings_before >= len(loss) - 1:
            return None
        return float(np.nan_to_num(np.diff(loss.time[self.readings_before :])).clip(0).sum())
