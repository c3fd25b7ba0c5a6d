"""For `transformers.Trainer`, and the trainers built on it, such as TRL's."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from loss_doctor.callbacks.base import Guard, framework
from loss_doctor.callbacks.ranks import Ranks
from loss_doctor.loop.recording import held
from loss_doctor.model.log import Event, EventKind, Fact

_Callback = framework("transformers").TrainerCallback
# Twice the patience for non-finite gradients. If that has not failed the run, the user's settings allow it.
_MOST_LOGS_IN_DOUBT = 100


class TransformersCallback(Guard, _Callback):  # type: ignore[misc, valid-type]
    """`Trainer(..., callbacks=[TransformersCallback()])` stops a run that has failed, and reports at the end."""

    _FRAMEWORK = "transformers"
    _broken_logs = 0  # in a row

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        with self._voice:
            self._reset()
            self._broken_logs = 0
            self._join(Ranks(args.process_index, args.world_size, args.device))
            if state.global_step:
                self._note_resume()
            facts = {
                Fact.TRANSFORMERS: True,
                Fact.FP16: args.fp16,
                Fact.BF16: args.bf16,
                Fact.DEEPSPEED: args.deepspeed,
            }
            self._judge.facts = {fact: "" for fact, holds in facts.items() if holds}

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        # Users call `Trainer.log` on one rank too, so the ranks must not wait for each other here.
        with self._voice:
            is_summary = "train_loss" in logs and "train_runtime" in logs and "loss" not in logs
            if is_summary or self._final:
                return
            if "loss" in logs:
                numbers = (held(logs.get(name)) for name in ("loss", "grad_norm"))
                is_broken = any(number is not None and not math.isfinite(number) for number in numbers)
                self._broken_logs = self._broken_logs + 1 if is_broken else 0
            self._record(logs, state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._agree(has_doubt=0 < self._broken_logs < _MOST_LOGS_IN_DOUBT):
            control.should_training_stop = True
        elif self._is_in_doubt:
            # At the default of a log each 500 steps, ten NaN readings would take 5,000.
            control.should_log = True

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        with self._voice:
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            self._judge.events.append(Event(EventKind.CHECKPOINT, str(folder), -1, step=float(state.global_step)))

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end(hint="The Trainer logs its loss every `logging_steps` steps.")
