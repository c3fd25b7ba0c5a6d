"""For `Model.fit` of Keras 3."""

from __future__ import annotations

import inspect
import math
import sys
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from loss_doctor.callbacks.base import GuardCallback, framework
from loss_doctor.callbacks.ranks import Ranks
from loss_doctor.loop.means import RunningMean
from loss_doctor.loop.recording import as_number
from loss_doctor.loop.schedule import FEW_STEPS

keras = framework("keras")


class KerasCallback(GuardCallback, keras.callbacks.Callback):  # type: ignore[misc, name-defined]
    """`model.fit(..., callbacks=[KerasCallback()])` stops a run that has failed, and reports at the end."""

    _FRAMEWORK = "keras"

    def _reset(self) -> None:
        super()._reset()
        self._epoch = self._batch = 0
        self._history: Any = None
        # The losses in a batch's logs. Each has a RunningMean, unless it is logged as it is.
        self._losses: dict[str, RunningMean | None] = {}
        self._metrics: dict[str, Any] = {}
        self._not_finite_batches: Counter[str] = Counter()  # for each mean, in this epoch
        self._has_broken_weights = False

    def on_train_begin(self, logs: Any = None) -> None:
        with self._suppress_errors:
            self._reset()
            self._join(self._find_ranks())
            optimizer = getattr(self.model, "optimizer", None)
            if keras.ops.convert_to_numpy(getattr(optimizer, "iterations", 0)) > 0:
                self._note_resume()
        with self._suppress_errors:
            self._history = getattr(self.model, "history", None)
            for saver in _callbacks_of_this_fit():
                if isinstance(saver, keras.callbacks.ModelCheckpoint | keras.callbacks.BackupAndRestore):
                    saver._save_model = partial(self._vet_save, saver)
                if isinstance(saver, keras.callbacks.BackupAndRestore):
                    saver.on_train_end = partial(self._vet_deletion, saver)
            self._nan_at_start = self._tensors_with_nan()

    def _is_in_our_fit(self, saver: Any) -> bool:
        """Whether the saver still serves this fit, and not a later one. Each fit has a history of its own."""
        return getattr(saver.model, "history", None) is self._history

    def _vet_save(self, saver: Any, *arguments: Any, **options: Any) -> None:
        """Stands in for the saver's `_save_model`, since Keras has no hook that can refuse a save.

        Ranks do not vote: they hold the same weights, and often only one of them saves.
        """
        if self._is_in_our_fit(saver) and self._holds_back_save(self._tensors_with_nan, may_vote=False):
            return
        best = getattr(saver, "best", None)
        type(saver)._save_model(saver, *arguments, **options)
        with self._suppress_errors:
            if isinstance(saver, keras.callbacks.BackupAndRestore):
                self._judge.note_checkpoint(str(saver.backup_dir))
            elif not saver.save_best_only or saver.best != best:
                self._judge.note_checkpoint(str(saver._get_file_path(*arguments, **options)))

    def _vet_deletion(self, saver: Any, logs: Any = None) -> None:
        """Stands in for BackupAndRestore's `on_train_end`, which would delete its backup after we stopped the run."""
        if not (self._is_in_our_fit(saver) and self._is_stopping):
            type(saver).on_train_end(saver, logs)

    def _tensors_with_nan(self) -> int:
        if hasattr(self.model, "jax_state_sync"):  # JAX keeps the weights out of the model during an epoch
            self.model.jax_state_sync()
        return sum(bool(keras.ops.any(keras.ops.isnan(weight))) for weight in self.model.trainable_weights)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1
        self._batch = 0
        self._not_finite_batches = Counter()
        self._has_broken_weights = False
        self._losses = {name: RunningMean() if mean else None for name, mean in self._losses.items()}

    # Without `async_safe`, Keras calls this in order and waits for it, so that all ranks stop at one batch.
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        with self._suppress_errors:
            self._batch = batch + 1
            if self._batch <= 2 or not self._losses:  # after one batch, a mean and a plain value look alike
                self._find_losses(logs)
            readings = ((name, self._reading(name, as_number(logs.get(name)))) for name in self._losses)
            self._record_in_epoch({name: value for name, value in readings if value is not None})
        if self._agree():
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        with self._suppress_errors:
            self._record_in_epoch({name: value for name, value in logs.items() if name not in self._losses})

    def on_train_end(self, logs: Any = None) -> None:
        self._end()

    def _record_in_epoch(self, record: dict[str, Any]) -> None:
        if record:
            self._record({**record, "epoch": self._epoch}, self._batch)

    def _find_losses(self, logs: Any) -> None:
        """Notes which of a batch's logs are losses, and which of those are means over the epoch so far.

        A custom `train_step` may return plain values in place of its metrics' results.
        """
        model = self.model
        vocabulary = self._settings.formats.vocabulary
        is_standard = type(model).train_step is keras.Model.train_step
        metrics = self._metrics = {metric.name: metric for metric in model.metrics}
        # Not `get_metrics_result`, which waits for the other ranks.
        results = {name: metric.result() for name, metric in metrics.items() if getattr(metric, "built", True)}
        compiled = {name for result in results.values() if isinstance(result, dict) for name in result}
        for name in logs:
            if name in compiled or not (name == self._settings.loss or vocabulary.mentions_loss(name)):
                continue  # read at the end of each epoch
            if name not in results or not (is_standard or _is_same(as_number(logs[name]), as_number(results[name]))):
                self._losses[name] = None
            elif isinstance(metrics[name], keras.metrics.Mean):
                self._losses.setdefault(name, RunningMean())

    def _reading(self, name: str, value: float | None) -> float | None:
        """Returns this batch's own loss from its logged value, or None if there is nothing to record."""
        mean = self._losses[name]
        if mean is None or value is None:
            return value
        if math.isfinite(value):
            return mean.since_last(value, self._batch, self._weight_of(name))
        # One bad batch spoils the mean for the rest of its epoch. While the weights are sound, that says nothing more.
        if not self._has_broken_weights and self._not_finite_batches[name] % FEW_STEPS == 0:
            ops = keras.ops
            self._has_broken_weights = not all(ops.all(ops.isfinite(weight)) for weight in self.model.trainable_weights)
        self._not_finite_batches[name] += 1
        return value if self._not_finite_batches[name] == 1 or self._has_broken_weights else None

    def _weight_of(self, name: str) -> float:
        """Returns the number of samples behind a mean so far.

        JAX keeps its metrics out of reach during an epoch, but its batches are nearly always of one size, so they are
        counted instead.
        """
        return self._batch if keras.backend.backend() == "jax" else float(self._metrics[name].count.value)

    def _find_ranks(self) -> Ranks:
        """Returns the ranks under torch's DDP. On other backends all hosts get the same logs, and so decide alike."""
        if keras.backend.backend() != "torch":
            return Ranks()
        torch = sys.modules["torch"]
        wrappers = (self._model, getattr(self.model, "ddp_model", None))
        if not any(isinstance(wrapper, torch.nn.parallel.DistributedDataParallel) for wrapper in wrappers):
            return Ranks()
        return Ranks(
            torch.distributed.get_rank(), torch.distributed.get_world_size(), next(self.model.parameters()).device
        )


def _callbacks_of_this_fit() -> list[Any]:
    """Returns all callbacks of the fit. Keras offers no way to them, but the list that holds them is our caller."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), keras.callbacks.CallbackList):
        frame = frame.f_back
    return list(frame.f_locals["self"].callbacks) if frame else []


def _is_same(logged: float | None, result: float | None) -> bool:
    return logged is not None and result is not None and bool(np.isclose(logged, result, atol=0, equal_nan=True))
