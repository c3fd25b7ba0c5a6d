"""The traces that everyday mistakes leave across several series. Rules raise them, and causes quote them."""

from __future__ import annotations

from typing import NamedTuple

from loss_doctor.model.run import Moment, Series


class Sign(NamedTuple):
    at: Moment
    series: str
    text: str  # what the log shows, with its numbers, as a sentence without its full stop


def enough(series: Series | None, least: int) -> Series | None:
    """Its finite readings, if it has so many."""
    return finite if series is not None and len(finite := series.finite()) >= least else None
