"""The command's entry point. On a short log, starting up is nearly all of its time."""

import contextlib
import gc
import os
import signal
import sys

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_SIGNAL_STATUS_BASE = 128  # plus the signal's number, as a shell reports it


def _exit_with_cleanup(number: int, frame: object) -> None:
    """Raises SystemExit. By default a signal ends the process at once, leaving workers and temporary copies behind."""
    if not isinstance(sys.exception(), SystemExit):  # a second signal must not cut the tidying short
        raise SystemExit(_SIGNAL_STATUS_BASE + number)


def _handle_stop_signals() -> None:
    """Makes SIGTERM and SIGHUP clean up before exiting. `watch` and `run` replace these handlers with their own."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # under nohup it is ignored
            signal.signal(number, _exit_with_cleanup)


def _run(arguments: list[str]) -> int:
    """Runs the command and returns its exit status."""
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
        _handle_stop_signals()
        return int(app(arguments, prog_name="lossdoctor"))
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except KeyboardInterrupt:
        return _SIGNAL_STATUS_BASE + signal.SIGINT
    except LossDoctorError as error:
        output.warn(str(error))
    except Exception as error:
        if os.environ.get("LOSSDOCTOR_DEBUG"):
            raise
        # Python's own status for this would be 1, which reads as a failed run.
        output.warn(f"Internal error: {error!r}. Please report this; LOSSDOCTOR_DEBUG=1 shows where.")
    return 2


def _open_closed_streams() -> None:
    """Points each closed standard stream (as after `>&-`) at /dev/null, or the next file opened would become it."""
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
    if "loss_doctor.sources.remote" in sys.modules or status > _SIGNAL_STATUS_BASE:
        sys.exit(status)
    os._exit(status)  # all files are closed, and taking numpy and polars apart would only cost time


if __name__ == "__main__":
    main()
