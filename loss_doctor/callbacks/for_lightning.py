"""For Lightning's `Trainer`, under both of its names."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

from loss_doctor.callbacks.base import GuardCallback, framework
from loss_doctor.callbacks.ranks import Ranks
from loss_doctor.callbacks.weights import tensors_with_nan
from loss_doctor.model.log import AFTER_EVERY_ROW, Event, EventKind

# Lightning has no hook that can refuse a save. ModelCheckpoint saves and deletes through these.
_SAVING_METHODS = ("_save_topk_checkpoint", "_save_last_checkpoint")


def _bases() -> list[type]:
    """Returns the Callback class of each Lightning package that is installed.

    Each package takes only its own kind of callback, and the one in use may not have been imported yet.
    """
    bases = []
    for package in ("lightning.pytorch", "pytorch_lightning"):
        with suppress(Exception):  # the other may be a broken leftover
            bases.append(framework(package).Callback)
    return bases or [framework("lightning.pytorch").Callback]


class LightningCallback(GuardCallback, *_bases()):  # type: ignore[misc]
    """`Trainer(callbacks=[LightningCallback()])` stops a run that has failed, and reports at the end."""

    _FRAMEWORK = "lightning"

    def _reset(self) -> None:
        super()._reset()
        self._is_training = False
        self._step = 0
        self._losses: list[Any] = []  # of the batches since the last update
        self._seen: dict[str, Any] = {}  # the trainer's metrics, when they were last read

    # The finders of learning rate and batch size set all callbacks aside, and the sanity check comes before this.
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        with self._suppress_errors:
            self._reset()
            self._join(Ranks(trainer.global_rank, trainer.world_size, trainer.strategy.root_device))
            self._is_training = True
            self._step = trainer.global_step
            if trainer.global_step:
                self._note_resume()
            self._fresh_metrics(trainer)
        with self._suppress_errors:
            for saver, method in product(trainer.checkpoint_callbacks, _SAVING_METHODS):
                if hasattr(type(saver), method):
                    setattr(saver, method, partial(self._vet_save, saver, method))
            self._nan_at_start = tensors_with_nan(pl_module)

    def _vet_save(self, saver: Any, method: str, trainer: Any, *arguments: Any, **options: Any) -> None:
        """Stands in for a method of the saver's, which may go on to serve a Trainer without us."""
        is_ours = any(callback is self for callback in trainer.callbacks)
        # All ranks are here, even after an exception, or the save itself would wait for them.
        if is_ours and self._holds_back_save(lambda: tensors_with_nan(trainer.lightning_module)):
            return
        getattr(type(saver), method)(saver, trainer, *arguments, **options)
        with self._suppress_errors:
            if is_ours and saver._last_global_step_saved == trainer.global_step:
                self._judge.note_checkpoint(str(saver._last_checkpoint_saved), trainer.global_step)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        with self._suppress_errors:
            self._read_batch(trainer, outputs)
        if self._agree():
            trainer.should_stop = True

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        with self._suppress_errors:
            self._fresh_metrics(trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        with self._suppress_errors:
            metrics = self._fresh_metrics(trainer) if self._is_training else {}
            if metrics:
                is_evaluation = self._settings.formats.vocabulary.is_evaluation
                record = {name if is_evaluation(name) else f"val_{name}": value for name, value in metrics.items()}
                self._record(record, trainer.global_step)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._end_fit(None)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        with self._suppress_errors:
            # Lightning turns SIGTERM into a SystemExit, and a script may leave by one on purpose.
            kind = EventKind.FATAL if isinstance(exception, Exception) else EventKind.INTERRUPT
            text = f"{type(exception).__name__}: {exception}".splitlines()[0].removesuffix(": ")
            self._end_fit(Event(kind, text, AFTER_EVERY_ROW, topics=self._settings.formats.topics_of(text)))

    def _end_fit(self, ending: Event | None) -> None:
        if self._is_training:
            self._is_training = False
            self._losses = []
            self._seen = {}
            self._end(ending, hint="Return the loss from `training_step`, or log it.")

    def _read_batch(self, trainer: Any, outputs: Any) -> None:
        """Notes a batch's loss, and adds one record for each optimizer update."""
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None and hasattr(loss, "detach"):
            # Lightning has divided it by the number of batches to an update.
            batches = trainer.accumulate_grad_batches
            self._losses.append(loss.detach().float() * batches if batches > 1 else loss.detach())
        if trainer.accumulate_grad_batches > 1 and trainer.global_step == self._step:
            return
        losses, self._losses = self._losses, []
        self._step = trainer.global_step
        record = self._fresh_metrics(trainer)
        if losses:
            record["loss"] = sum(losses) / len(losses) if len(losses) > 1 else losses[0]
        groups = (group for optimizer in trainer.optimizers for group in optimizer.param_groups)
        if learning_rates := [group["lr"] for group in groups if isinstance(group.get("lr"), int | float)]:
            record.setdefault("lr", max(learning_rates))
        self._record(record, self._step)

    def _fresh_metrics(self, trainer: Any) -> dict[str, Any]:
        """Returns the metrics that were logged since the last call.

        Lightning keeps each metric's last value for good, but one that was logged again is in other memory.
        """
        before, self._seen = self._seen, dict(trainer.callback_metrics)
        return {
            name: value
            for name, value in self._seen.items()
            if _memory_address(value) != _memory_address(before.get(name))
        }


def _memory_address(value: Any) -> int:
    return int(value.data_ptr()) if hasattr(value, "data_ptr") else id(value)
