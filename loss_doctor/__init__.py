"""Say what went wrong in a training run, and when.

The names in `__all__` are the public API. Every submodule is internal and may change in any release.
"""

from typing import TYPE_CHECKING

from loss_doctor.errors import LossDoctorError
from loss_doctor.version import __version__

if TYPE_CHECKING:
    from loss_doctor.api import Diagnosis, Finding, check, scan

__all__ = ["Diagnosis", "Finding", "LossDoctorError", "__version__", "check", "scan"]

if not TYPE_CHECKING:
    # Loaded on first use, so that the command can prepare before numpy is imported.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from loss_doctor import api

        return getattr(api, name)

    def __dir__():
        return __all__
