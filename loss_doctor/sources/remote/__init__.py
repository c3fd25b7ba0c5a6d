"""Runs that live elsewhere: on a tracker's server, or in files at a URL. Loaded only when an address is given."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

from loss_doctor.readers.base import ReadOptions
from loss_doctor.sources.base import Source
from loss_doctor.sources.remote.addresses import MlflowAddress, WandbAddress, parsed, shown
from loss_doctor.sources.remote.trackers import Tracker, TrackerSource


def source_at(
    given: str,
    options: ReadOptions,
    stack: ExitStack,
    on_found: Callable[[int], None] | None = None,
    written_after: float | None = None,
) -> Source:
    """Opens the source at an address, for as long as `stack` lasts.

    With `written_after` it is to be followed, and older runs are left out.
    """
    address = parsed(given)
    label = shown(given)
    tracker: Tracker
    if isinstance(address, MlflowAddress):
        from loss_doctor.sources.remote.mlflow_local import local_source
        from loss_doctor.sources.remote.mlflow_server import MlflowServer

        if source := local_source(label, address, options, on_found, written_after or 0.0):
            return source
        tracker = MlflowServer(address, options)
    elif isinstance(address, WandbAddress):
        from loss_doctor.sources.remote.wandb_service import WandbService

        tracker = WandbService(address, options, stack)
    else:
        from loss_doctor.sources.remote.mirrored import mirrored_source

        return mirrored_source(label, address, options, stack, on_found, written_after)
    return TrackerSource(label, tracker, options.on_bytes, on_found, written_after or 0.0)
