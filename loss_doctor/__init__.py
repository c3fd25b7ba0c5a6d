"""Say what went wrong in a training run, and when.

The names in `__all__` are the public API. Every submodule is internal and may change in any release.
"""

from loss_doctor.api import check, scan
from loss_doctor.errors import LossDoctorError
from loss_doctor.results import Diagnosis, Finding
from loss_doctor.version import __version__

__all__ = ["Diagnosis", "Finding", "LossDoctorError", "__version__", "check", "scan"]
