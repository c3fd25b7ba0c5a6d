"""What a step costs under each callback: the time spent in its hooks during a real fit. Needs the trainers extra.

PYTHONPATH=tests python tests/benchmarks/callbacks.py [STEPS]
"""

import contextlib
import io
import os
import sys
import tempfile
import time

os.environ |= {"KERAS_BACKEND": "torch", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}

import lightning
from trainers import jobs

from loss_doctor.callbacks import KerasCallback, LightningCallback, TransformersCallback

MOST_MICROSECONDS = 100
ONCE_A_FIT = ("on_train_begin", "on_train_start", "on_train_end", "on_exception")
FITS = {
    TransformersCallback: lambda callback, steps: jobs.transformers_trainer(callback, steps, logging_steps=10).train(),
    LightningCallback: lambda callback, steps: jobs.lightning_trainer(lightning, callback, steps).fit(
        jobs.lightning_model(lightning)
    ),
    KerasCallback: lambda callback, steps: jobs.keras_fit(jobs.keras_model(), callback, epochs=steps // 50),
}


def microseconds_a_step(kind, steps):
    spent = 0.0

    def timed(hook):
        def call(*arguments, **options):
            nonlocal spent
            started = time.thread_time()
            hook(*arguments, **options)
            spent += time.thread_time() - started

        return call

    hooks = {name: timed(hook) for name, hook in vars(kind).items() if name[:3] == "on_" and name not in ONCE_A_FIT}
    callback = type(kind.__name__, (kind,), hooks)()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        FITS[kind](callback, steps)
    assert callback.diagnosis().verdict != "failed", callback.diagnosis().summary
    return 1e6 * spent / steps


if __name__ == "__main__":
    steps, costs = int(sys.argv[1]) if sys.argv[1:] else 20_000, []
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for kind in FITS:
            costs.append(microseconds_a_step(kind, steps))
            print(f"{kind.__name__}: {costs[-1]:.0f} µs a step over {steps:,} steps")
    sys.exit(max(costs) > MOST_MICROSECONDS)
