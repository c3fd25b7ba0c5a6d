"""The traces that everyday mistakes leave across several series. Rules raise them, and causes quote them."""

from __future__ import annotations

from typing import NamedTuple

from loss_doctor.model.run import Moment


class Sign(NamedTuple):
    at: Moment
    series: str
    text: str  # what the log shows, with its numbers, as a sentence without its full stop
