"""Lets `lossdoctor run` ask a job's Python processes for their stacks.

`run` puts this folder on the job's PYTHONPATH, so that every Python loads this file as it starts. It must therefore
work in any version, and leave all else as it was.
"""

import os
import sys

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]  # noqa: PTH120 - pathlib is slow to load
try:
    import faulthandler

    _signal, _, _file = os.environ["LOSSDOCTOR_STACKS"].partition(":")
    faulthandler.register(int(_signal), os.open(_file, os.O_WRONLY | os.O_APPEND), all_threads=True)
except Exception:  # the job matters more
    pass

# This file hides any other of its name, which must still run.
_self = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if "sitecustomize" not in str(_error):
        raise
finally:
    sys.modules.setdefault("sitecustomize", _self)
