"""The pipeline needs no disk, and does not repeat its work."""

from pathlib import PurePath

import numpy as np
from helpers import NAN, alarms, falling

from loss_doctor import pipeline
from loss_doctor.model.log import Column, Log, Origin
from loss_doctor.settings import Settings
from loss_doctor.sources.base import Piece, Source


def piece(name, losses):
    column = Column("loss", np.arange(len(losses)), np.array(losses))
    return Piece(Log("memory", Origin(""), (column,)), name, PurePath(name))


class Server(Source):
    """Two runs, of which one gains a NaN at each poll."""

    def __init__(self):
        super().__init__("server")
        self.steady, self.growing = piece("steady", falling()), piece("growing", falling())

    def poll(self, final):
        self.growing = piece("growing", [*self.growing.log.columns[0].value, NAN])
        return True

    def pieces(self):
        return [self.steady, self.growing]


def test_any_source_can_be_fed_and_only_what_changed_is_identified_again(monkeypatch):
    identified = []
    identify = pipeline.identify

    def recording_identify(log, name, *rest):
        identified.append(name)
        return identify(log, name, *rest)

    monkeypatch.setattr(pipeline, "identify", recording_identify)
    following = pipeline.Pipeline(Server(), Settings())
    assert [alarms(run) for run in following.diagnose().diagnoses] == [[], []]
    following.feed()
    assert [alarms(run) for run in following.diagnose().diagnoses] == [[], [("nan", "error", 400)]]
    assert identified == ["steady", "growing", "growing"]
