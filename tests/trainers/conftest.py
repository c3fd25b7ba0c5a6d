"""Real trainers on tiny models. They need the `trainers` extra."""

import os
from importlib.util import find_spec

import pytest

os.environ |= {"KERAS_BACKEND": "torch", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
MISSING = [name for name in ("torch", "transformers", "accelerate", "lightning", "keras") if not find_spec(name)]


@pytest.fixture(scope="session")
def jobs():
    """The module of tiny jobs, which imports the frameworks only as each is used."""
    if MISSING:
        refuse = pytest.fail if os.environ.get("LOSSDOCTOR_REQUIRE_TRAINERS") == "1" else pytest.skip
        refuse(f"needs the trainers extra: {', '.join(MISSING)} not installed")
    from trainers import jobs

    return jobs
