"""The command's entry point. On a short log, starting up is nearly all of its time."""

import contextlib
import gc
import os
import signal
import sys

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_SIGNALLED = 128  # plus the signal's number, as a shell reports it


def _unwind(number: int, frame: object) -> None:
    """By default the process would end at once, and leave its workers and temporary copies behind."""
    if not isinstance(sys.exception(), SystemExit):  # a second signal must not cut the tidying short
        raise SystemExit(_SIGNALLED + number)


def _unwind_on_signals() -> None:
    """`watch` and `run` put their own handlers in its place."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # under nohup it is ignored
            signal.signal(number, _unwind)


def _run(arguments: list[str]) -> int:
    # Imports make no garbage, and we do no linear algebra that would repay a thread for each core.
    gc.disable()
    inherited = _BLAS_THREADS in os.environ
    os.environ.setdefault(_BLAS_THREADS, "1")
    from loss_doctor import output
    from loss_doctor.cli.app import app
    from loss_doctor.errors import LossDoctorError

    if not inherited:
        del os.environ[_BLAS_THREADS]  # a job that `run` starts must not inherit it
    try:
        _unwind_on_signals()
        return int(app(arguments, prog_name="lossdoctor"))
    except SystemExit as ending:
        return int(ending.code or 0)
    except KeyboardInterrupt:
        return _SIGNALLED + signal.SIGINT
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
    # Clients and mirrors tidy up at exit, and so does work that a signal broke off.
    if "loss_doctor.sources.remote" in sys.modules or status > _SIGNALLED:
        sys.exit(status)
    os._exit(status)  # all files are closed, and taking numpy and polars apart would only cost time


if __name__ == "__main__":
    main()
