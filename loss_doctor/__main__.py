"""The command's entry point. On a short log, starting up is nearly all of its time."""

import contextlib
import gc
import os
import sys

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def main() -> None:
    # Imports make no garbage, and we do no linear algebra that would repay a thread for each core.
    gc.disable()
    inherited = _BLAS_THREADS in os.environ
    os.environ.setdefault(_BLAS_THREADS, "1")
    from loss_doctor import cli

    if not inherited:
        del os.environ[_BLAS_THREADS]  # a job that `run` starts must not inherit it
    gc.freeze()
    gc.enable()
    try:
        cli.main()
    except SystemExit as ending:
        # All files are closed by now, and taking numpy and polars apart would only cost time.
        with contextlib.suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(int(ending.code or 0))


if __name__ == "__main__":
    main()
