"""The guard for a training loop of one's own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from loss_doctor.api import PathLike, Paths, paths_in, settings_from
from loss_doctor.errors import explained
from loss_doctor.loop.judge import Judge
from loss_doctor.loop.messages import Messages, SuppressErrors
from loss_doctor.model.results import Diagnosis
from loss_doctor.pipeline import load_baselines


class Monitor:
    """Judges a run as it is logged, with the rules and the patience of `lossdoctor run`.

    The options are those of `scan`. A bad one raises LossDoctorError here, before training starts.
    """

    def __init__(
        self,
        *,
        loss: str | None = None,
        ignore: Iterable[str] = (),
        baseline: Paths = (),
        config: PathLike | None = None,
    ) -> None:
        settings = settings_from(config, ignore).updated(loss=loss, baseline=paths_in(baseline))
        messages = Messages()
        self._suppress_errors = SuppressErrors(messages)
        self._judge = Judge(settings, load_baselines(settings), messages)

    def log(self, values: Mapping[str, object] | float, step: float | None = None) -> None:
        """Add named numbers or tensors, or the loss alone. Never raises."""
        with self._suppress_errors:
            self._judge.add(values if hasattr(values, "items") else {"loss": values}, step)  # type: ignore[arg-type]

    @property
    def should_stop(self) -> bool:
        """Whether the run had failed when it was last judged. Monitors that were given equal values agree."""
        return self._judge.has_failed

    def diagnosis(self, *, finished: bool = False) -> Diagnosis:
        """Judge all that was logged: as a run that is still going, or if `finished` as `scan` would.

        Raises LossDoctorError if no loss was logged.
        """
        with explained():
            return self._judge.diagnosis(finished)
