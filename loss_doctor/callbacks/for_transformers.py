"""For `transformers.Trainer`, and the trainers built on it, such as TRL's."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from loss_doctor.callbacks.base import GuardCallback, framework
from loss_doctor.callbacks.ranks import Ranks
from loss_doctor.callbacks.weights import tensors_with_nan
from loss_doctor.model.log import Fact

_Callback = framework("transformers").TrainerCallback


class TransformersCallback(GuardCallback, _Callback):  # type: ignore[misc, valid-type]
    """`Trainer(..., callbacks=[TransformersCallback()])` stops a run that has failed, and reports at the end."""

    _FRAMEWORK = "transformers"

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        with self._suppress_errors:
            self._reset()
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
            self._nan_at_start = tensors_with_nan(kwargs["model"])

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        # Users call `Trainer.log` on one rank too, so the ranks must not wait for each other here.
        with self._suppress_errors:
            is_summary = "train_loss" in logs and "train_runtime" in logs and "loss" not in logs
            if is_summary or self._final:
                return
            self._record(logs, state.global_step)
            # This step's save comes after its log. Several ranks could not agree on that here.
            if self.stop and self._judge.has_failed and self._ranks.size == 1:
                control.should_save = False

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._agree(has_doubt=self._has_undecided_nan(tolerated=0)):
            control.should_training_stop = True
        elif self._is_in_doubt:
            # At the default of a log each 500 steps, ten NaN readings would take 5,000.
            control.should_log = True
        self._vet_save(state, control, kwargs.get("model"))

    # This still runs after a stop.
    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._vet_save(state, control, kwargs.get("model"))

    def _vet_save(self, state: Any, control: Any, model: Any) -> None:
        is_last = state.global_step >= state.max_steps
        if control.should_save and self._holds_back_save(lambda: tensors_with_nan(model), is_last=is_last):
            control.should_save = False

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        with self._suppress_errors:
            self._judge.note_checkpoint(
                str(Path(args.output_dir, f"checkpoint-{state.global_step}")), state.global_step
            )

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end(hint="The Trainer logs its loss every `logging_steps` steps.")
