"""`run --keep-checkpoint`. The job's saves are made here, between updates of the kept copies."""

import errno
import os
import shutil
import time
from pathlib import Path

import pytest
from helpers import NAN, falling, write

import loss_doctor
from loss_doctor.live.checkpoints import CheckpointSearch
from loss_doctor.live.retention import CheckpointRetention
from loss_doctor.model.results import Outcome

pytestmark = pytest.mark.skipif(os.name != "posix", reason="as `run` is")

KEPT = Path("out/_lossdoctor_kept")
LOSSES = [*falling(230), *[NAN] * 170]


class Training:
    def __init__(self, save):
        self.search = CheckpointSearch("out", ["job"], [])
        self.save = save
        self.warnings = []
        self.step = 0
        self.retention = CheckpointRetention(self.search, True, self.warnings.append)
        self.search.begin_attempt()

    def until(self, last):
        """Saves each 20 steps. The copies are updated twice in between."""
        for self.step in range(self.step + 10, last + 1, 10):  # noqa: B020
            self.search.note_progress(self.step)
            self.outcome = Outcome((loss_doctor.check(LOSSES[: self.step]),))
            self.retention.poll(self.outcome)
            if self.step % 20 == 0:
                self.save(self.step)
                time.sleep(0.02)  # files are stamped by a coarser clock
            self.retention.update()
            assert len({name.rpartition("_")[2] for name in kept()}) <= 2
        return self

    def standing_in(self):
        return [saved.path for saved in self.search.known() if KEPT in saved.path.parents]


def kept():
    return sorted(path.name for path in KEPT.glob("*"))


def rotating(step):
    write(Path(), str(step), f"out/checkpoint-{step}/shards/weights")
    shutil.rmtree(f"out/checkpoint-{step - 20}", ignore_errors=True)


def replacing(step):
    write(Path(), str(step), "out/new").replace("out/last.ckpt")


def with_optimizer(step):
    for name in ("model", "optim"):
        write(Path(), str(step), f"out/{name}_{step}.pt")
        Path(f"out/{name}_{step - 20}.pt").unlink(missing_ok=True)


@pytest.mark.parametrize(("save", "inside"), [(rotating, "shards/weights"), (replacing, ""), (with_optimizer, "")])
def test_one_from_before_the_onset_outlasts_any_wait(save, inside):
    training = Training(save).until(400)
    good = training.standing_in()[0]
    assert 100 <= int((good / inside).read_text()) < 230
    (notice,) = training.retention.finish(training.outcome)
    assert f"is kept as {good}" in notice
    optimizer = [good.name.replace("model", "optim")] if save is with_optimizer else []
    assert kept() == [good.name, *optimizer]


def test_a_job_that_succeeds_keeps_only_its_own_files():
    training = Training(rotating).until(200)
    assert kept()
    assert (training.retention.finish(None), os.listdir("out")) == ([], ["checkpoint-200"])  # noqa: PTH208


def test_an_earlier_copy_stays_until_there_is_a_newer_good_one():
    write(Path(), "", KEPT / "checkpoint-7/weights")
    training = Training(rotating).until(30)
    assert kept() == ["checkpoint-20", "checkpoint-7"]
    training.until(60)
    assert "checkpoint-7" not in kept()


def test_a_file_that_is_rewritten_in_place_cannot_be_kept():
    training = Training(lambda step: write(Path(), "x" * step, "out/last.ckpt")).until(100)
    assert ("in place" in training.warnings[0], training.standing_in(), kept()) == (True, [], [])


def test_a_file_system_without_hard_links(monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    training = Training(rotating).until(100)
    assert training.retention.finish(training.outcome) == training.warnings
    assert ["cross-device" in warning for warning in training.warnings] == [True]
    assert not KEPT.exists()
