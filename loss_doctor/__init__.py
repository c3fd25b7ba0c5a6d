"""Say what went wrong in a training run, and when.

The names in `__all__` and in `callbacks` are the public API. All else is internal and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from loss_doctor.errors import LossDoctorError
from loss_doctor.version import __version__

if TYPE_CHECKING:
    from loss_doctor.api import Diagnosis, Diff, Finding, check, diff, scan
    from loss_doctor.loop.monitor import Monitor

__all__ = ["Diagnosis", "Diff", "Finding", "LossDoctorError", "Monitor", "__version__", "check", "diff", "scan"]

if not TYPE_CHECKING:
    # Loaded on first use, so that the command can prepare before numpy is imported.
    def __getattr__(name):
        if name == "callbacks":
            return import_module("loss_doctor.callbacks")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "loss_doctor.loop.monitor" if name == "Monitor" else "loss_doctor.api"
        return getattr(import_module(module), name)

    def __dir__():
        return __all__
