"""The command's entry point. On a short log, starting up is nearly all of its time."""

import contextlib
import gc
import os
import sys

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def _run(arguments: list[str]) -> int:
    # Imports make no garbage, and we do no linear algebra that would repay a thread for each core.
    gc.disable()
    inherited = _BLAS_THREADS in os.environ
    os.environ.setdefault(_BLAS_THREADS, "1")
    from loss_doctor.cli import output
    from loss_doctor.cli.app import app
    from loss_doctor.errors import LossDoctorError

    if not inherited:
        del os.environ[_BLAS_THREADS]  # a job that `run` starts must not inherit it
    try:
        return int(app(arguments, prog_name="lossdoctor"))
    except SystemExit as ending:
        return int(ending.code or 0)
    except KeyboardInterrupt:
        return 130
    except LossDoctorError as error:
        output.warn(str(error))
    except Exception as error:
        if os.environ.get("LOSSDOCTOR_DEBUG"):
            raise
        # Python's own status for this would be 1, which reads as a failed run.
        output.warn(f"Internal error: {error!r}. Please report this; LOSSDOCTOR_DEBUG=1 shows where.")
    return 2


def _open_closed_streams() -> None:
    """As after `>&-`. Otherwise the next file to be opened would take their place."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))


def main() -> None:
    _open_closed_streams()
    status = _run(sys.argv[1:])
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    if "loss_doctor.sources.remote" in sys.modules:  # its clients and mirrors tidy up at exit
        sys.exit(status)
    os._exit(status)  # all files are closed, and taking numpy and polars apart would only cost time


if __name__ == "__main__":
    main()
