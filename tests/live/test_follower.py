import gzip
import json
import os
import time
from pathlib import Path

import curves
import numpy as np
import pytest
from helpers import NAN, SAMPLES, alarms, event_file, falling, lines, traceback_of, write

from loss_doctor.live.announcer import Announcer
from loss_doctor.live.follower import STALE_SECONDS, Follower
from loss_doctor.model.results import run_of
from loss_doctor.pipeline import Pipeline, scan_paths
from loss_doctor.readers.base import ReadOptions
from loss_doctor.reports.json_report import plain
from loss_doctor.settings import Settings
from loss_doctor.sources import files

GOOD = falling()
BROKEN = [*GOOD[:90].tolist(), *[NAN] * 12]
BARS = "".join(
    f"\r{n}%|█▍ | {n}/102 [00:{n // 2:02}<00:09, 2.0it/s]" * 2 + f"\x1b[0m{{'loss': {loss}, 'epoch': {n / 99:.2f}}}\n"
    for n, loss in enumerate(BROKEN, start=1)
)
FILES = {
    "text": (SAMPLES / "diverged.log").read_bytes(),
    "bars": (BARS + traceback_of("ValueError: é")).encode(),
    "utf-16": BARS.encode("utf-16"),
    "table": ("x\n" * 20 + "step  loss  acc\n" + "".join(f"{n}  {x}  0.5\n" for n, x in enumerate(BROKEN))).encode(),
    "csv": ("A title\nstep,loss\n" + "".join(f'{n},"{x}"\n' for n, x in enumerate(BROKEN))).encode(),
    "jsonl": "".join(json.dumps({"step": n, "loss": x}) + "\n" for n, x in enumerate(BROKEN)).encode(),
    "json": json.dumps({"log_history": [{"step": n, "loss": x} for n, x in enumerate(BROKEN)]}, indent=1).encode(),
    "gzip": gzip.compress(lines(BROKEN).encode()),
    "tensorboard": next((SAMPLES / "tensorboard-spike").iterdir()).read_bytes(),
    "wandb": (SAMPLES / "wandb-nan.wandb").read_bytes(),
}


@pytest.fixture(autouse=True)
def _search_at_every_poll(monkeypatch):
    monkeypatch.setattr(files, "_SEARCH_PAUSE_FACTOR", 0)


class Watched:
    """A follower on a clock that the test moves."""

    def __init__(self, path="run.log", job_alive=False, **settings):
        self.path, self.now = Path(path), 0.0
        source = files.FileSource(path, self.path, ReadOptions(), written_after=time.time() - STALE_SECONDS)
        excuse = (lambda seconds: "") if job_alive else None
        self.follower = Follower(Pipeline(source, Settings(**settings)), excuse, lambda: self.now)

    def append(self, content=b"", wait=10):
        if content:
            with self.path.open("ab") as file:
                file.write(content if isinstance(content, bytes) else content.encode())
        return self.look(wait)

    def look(self, wait=10):
        self.now += wait
        self.follower.poll()
        self.outcome = self.follower.judge()
        return self.outcome.diagnoses[0]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", FILES)
def test_any_chunking_gives_the_diagnosis_of_one_scan(kind, seed):
    data, rng, watched = FILES[kind], np.random.default_rng(seed), Watched()
    cuts = sorted([*rng.integers(0, len(data), 25), *rng.integers(0, 40, seed)])
    for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
        watched.append(data[start:end])
    whole = scan_paths(["run.log"], Settings())
    assert whole.diagnoses[0].findings
    assert plain(watched.follower.finish()) == plain(whole)


@pytest.mark.parametrize("seed", range(120))
def test_no_prefix_of_a_healthy_run_fails(seed):
    rows, watched = lines(curves.healthy(seed)).splitlines(keepends=True), Watched()
    for piece in np.array_split(rows, 20):
        assert watched.append("".join(piece)).verdict != "failed"


def test_nan_fails_at_its_tenth_reading_and_half_a_line_is_held_back():
    watched = Watched()
    assert watched.look().loss is None
    assert watched.append(lines(BROKEN[:99]) + "step 100 | loss na").verdict == "warning"
    assert alarms(watched.append("n\n")) == [("nan", "error", 90)]


def test_a_spike_gets_time_to_recover_and_a_blow_up_does_not_get_for_ever():
    watched = Watched()
    assert watched.append(lines([*GOOD, *GOOD[-20:] * 50])).verdict == "warning"
    assert watched.append(lines(GOOD[-20:] * 50, first=421)).verdict == "failed"


def test_a_flat_start_may_yet_learn():
    assert Watched().append(lines(np.random.default_rng(0).normal(2, 0.01, 900))).verdict == "healthy"


@pytest.mark.parametrize("how", ["truncate", "rotate", "rewrite"])
def test_starts_over_when_the_file_is_replaced(how):
    watched = Watched()
    watched.append(lines(BROKEN))
    if how == "rotate":
        watched.path.rename("run.log.1")
        assert watched.look().loss.points == 102
    count = 400 if how == "rewrite" else 5
    watched.path.write_text(lines(GOOD[:count] + 1))
    run = watched.look()
    assert (run.verdict, run.loss.points) == ("healthy", count)


def test_new_event_files_join_the_run(tmp_path):
    watched = Watched("tb")
    write(tmp_path, event_file([("loss", 1, 3.0)]), "tb/events.out.tfevents.1")
    assert watched.look().loss.points == 1
    write(tmp_path, event_file([("loss", 2, 2.0)], start=1.8e9), "tb/events.out.tfevents.2")
    assert watched.look().loss.points == 2


def test_a_json_file_that_is_rewritten(tmp_path):
    watched = Watched("state.json")
    for count in (3, 5):
        os.replace(write(tmp_path, json.dumps({"loss": GOOD[:count].tolist()})), "state.json")  # noqa: PTH105
        assert watched.look().loss.points == count


def test_a_hang_is_time_without_a_step_whatever_else_arrives():
    watched = Watched()
    watched.append(lines(GOOD))
    assert watched.append("heartbeat\n", wait=3000).verdict == "healthy"
    assert alarms(watched.append("heartbeat\n", wait=1000)) == [("hang", "error", 399)]


def test_a_slow_run_and_a_moving_bar_are_no_hang():
    watched = Watched()
    for n in range(8):
        watched.append(lines([GOOD[n * 9]], first=n), wait=3000)
    assert watched.look(wait=8000).verdict == "healthy"
    for n in range(9):
        assert watched.append(f"Evaluating: 1%|  | {n}/99 [00:01<00:09, 1.0it/s]\r", wait=3000).verdict == "healthy"


def test_the_allowance_before_the_first_step():
    watched = Watched()
    watched.append("Loading dataset\n")
    assert watched.look(wait=3000).verdict == "healthy"
    assert alarms(watched.look(wait=1000)) == [("never-started", "error", None)]


def test_hang_timeout_overrides():
    watched = Watched(hang_timeout=90)
    watched.append(lines(GOOD))
    assert (watched.look(wait=80).verdict, watched.look(wait=20).verdict) == ("healthy", "failed")


@pytest.mark.parametrize(("job_alive", "verdict"), [(False, "failed"), (True, "warning")])
def test_a_traceback_is_a_death_only_once_the_job_is_silent_and_not_known_to_live(job_alive, verdict):
    watched = Watched(job_alive=job_alive)
    assert watched.append(lines(GOOD) + traceback_of("OSError: x")).verdict == "warning"
    assert watched.look(wait=60).verdict == verdict


def test_an_incident_is_announced_once_and_again_if_it_worsens():
    losses = [*GOOD[:200], *GOOD[200:203] * 4, *GOOD[203:], *GOOD[-80:] * 60, *[NAN] * 30]
    watched, announcer, told = Watched(), Announcer(), []
    for row in lines(losses).splitlines(keepends=True):
        watched.append(row)
        told += [(alert.finding.severity, alert.finding.index) for alert in announcer.new_alerts(watched.outcome)]
    assert told == [("warning", 200), ("warning", 400), ("error", 400)]


def test_a_run_that_took_its_last_step_does_not_hang():
    watched = Watched(hang_timeout=5)
    watched.append("".join(f"step {n}/20 loss {GOOD[n * 9]}\n" for n in range(1, 21)))
    assert watched.look(wait=99).verdict == "healthy"


def test_old_logs_beside_a_live_one_are_left_out(tmp_path):
    os.utime(write(tmp_path, lines(BROKEN), "runs/a.log"), (1e9, 1e9))
    write(tmp_path, lines(GOOD + 1), "runs/b.log")
    watched = Watched("runs")
    assert (watched.look().name, len(watched.outcome.diagnoses)) == ("runs/b.log", 1)


def test_only_runs_that_changed_are_judged_again(tmp_path):
    for name in "abc":
        write(tmp_path, lines(GOOD + ord(name)), f"runs/{name}.log")
    watched = Watched("runs")
    watched.look()
    before = watched.outcome.diagnoses
    write(tmp_path, lines([*(GOOD + ord("b")), NAN]), "runs/b.log")
    watched.look()
    assert [old is new for old, new in zip(before, watched.outcome.diagnoses, strict=True)] == [True, False, True]
    watched.look(wait=9000)
    assert ["hang" in {finding.rule for finding in run.findings} for run in watched.outcome.diagnoses] == [True] * 3


@pytest.mark.parametrize("with_new_file", [False, True])
def test_a_log_that_was_renamed_is_followed_while_its_writer_keeps_it(with_new_file):
    watched = Watched(hang_timeout=15)
    watched.append(lines(GOOD[:100]))
    with watched.path.open("a", buffering=1) as writer:
        watched.path.rename("run.log.1")
        if with_new_file:
            watched.path.touch()
        for n in range(100, 105):
            writer.write(lines([GOOD[n]], first=n + 1))
            run = watched.look()
    assert (run.name, run.verdict, run.loss.points) == ("run.log", "healthy", 105)


def test_a_rotated_part_in_a_folder_has_not_hung(tmp_path):
    write(tmp_path, lines(GOOD[:100]), "runs/train.log.1")
    watched = Watched("runs", hang_timeout=15)
    for count in range(101, 106):
        write(tmp_path, lines(GOOD[100:count], first=101), "runs/train.log")
        watched.look()
    assert [run.verdict for run in watched.outcome.diagnoses] == ["healthy"] * 2


@pytest.mark.parametrize(
    ("text", "excuse"),
    [
        (lines(GOOD)[:8192], "written in blocks"),
        ("GPU available: True\nTotal estimated model params size (MB): 4.5\n", "Lightning's bar"),
    ],
    ids=["blocks", "bar"],
)
def test_output_that_is_known_to_be_held_back_is_only_a_warning(text, excuse):
    watched = Watched()
    watched.append(text)
    run = watched.look(wait=99_000)
    assert (run.verdict, excuse in run.findings[-1].message) == ("warning", True)


def test_a_removed_log_is_no_proof_of_a_hang():
    watched = Watched()
    watched.append(lines(GOOD))
    watched.path.unlink()
    assert watched.look(wait=9000).verdict == "warning"


def keras(epochs, last_batch=50):
    batches = [*[50] * (epochs - 1), last_batch]
    return "".join(
        f"Epoch {n}/9\n{batch}/50 - 3s - 2ms/step - loss: {3 / n:.4f}\n" for n, batch in enumerate(batches, 1)
    )


def lightning(steps):
    return "".join(f"\rEpoch 0: {n}%|█ | {n}/40 [00:01<00:01, 5.0it/s, train_loss={GOOD[n * 9]:.3f}]" for n in steps)


@pytest.mark.parametrize(
    ("text", "has_ended"),
    [
        (keras(9), True),
        (keras(8) + "Epoch 9/9\n", False),
        (keras(9, last_batch=20), False),
        (lightning(range(1, 41)) + "`Trainer.fit` stopped: `max_epochs=1` reached.\n" + lightning([40]) + "\n", True),
    ],
    ids=range(4),
)
def test_the_endings_of_keras_and_lightning(text, has_ended):
    watched = Watched()
    watched.append(text)
    run = watched.look(wait=99_000)
    assert (run_of(run).finished, run.verdict) == (has_ended, "healthy" if has_ended else "failed")


def test_a_run_that_never_pauses_does_not_hide_the_hang_of_another(tmp_path):
    write(tmp_path, lines(GOOD + 1), "runs/hung.log")
    watched = Watched("runs", hang_timeout=500)
    for count in range(20, 40):
        write(tmp_path, lines(GOOD[:count]), "runs/busy.log")
        watched.now += 100
        outcome = watched.follower.poll()
    assert [run.verdict for run in outcome.diagnoses] == ["healthy", "failed"]
