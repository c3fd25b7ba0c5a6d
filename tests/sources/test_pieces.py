"""Pieces of one run are one; series that disagree are not; and no run is dropped in silence."""

import os
import tarfile

import pytest
from helpers import (  # fmt: skip
    NAN,
    event_file,
    falling,
    lines,
    scan_one,
    traceback_of,
    wandb_console,
    wandb_exit,
    wandb_file,
    wandb_row,
    write,
)

import loss_doctor
from loss_doctor.model.results import run_of

GOOD, OTHER = falling(300).round(4), falling(300, seed=1).round(4)
DIVERGED = [*GOOD[:200], *GOOD[200:] * 8]
ERROR = traceback_of("KeyError: 'ids'")


def interleaved(prefixes, *curves):
    return "".join(f"{prefix}step {n + 1} loss {curve[n]}\n" for n in range(300) for prefix, curve in zip(prefixes, curves, strict=True))  # fmt: skip


PREFIXES = [("(train pid=40) ", "(train pid=41) "), ("a-1  | ", "b-1  | "), ("[rank0] ", "[rank1] "), ("x: ", "y: ")]


@pytest.mark.parametrize("prefixes", PREFIXES)
def test_streams_are_one_run_only_if_they_agree(tmp_path, prefixes):
    assert scan_one(write(tmp_path, interleaved(prefixes, OTHER, GOOD))).loss.points == 300
    runs = loss_doctor.scan(write(tmp_path, interleaved(prefixes, OTHER, DIVERGED)))
    assert [(run.verdict, run.loss.points) for run in runs] == [("healthy", 300), ("failed", 300)]


def test_a_containers_error_is_its_own(tmp_path):
    error = "".join(f"b-1  | {line}\n" for line in ERROR.splitlines())
    runs = loss_doctor.scan(write(tmp_path, interleaved(PREFIXES[1], GOOD, GOOD + 2) + error))
    assert [(run.name.endswith("b-1"), run.verdict) for run in runs] == [(False, "healthy"), (True, "failed")]


@pytest.mark.parametrize(("ranks", "runs"), [((4, 8, 16), 3), ((0, 1, 2), 1), ((0, 8, 16), 1)])
def test_a_sweep_over_rank_is_no_job_of_several_ranks(tmp_path, ranks, runs):
    for rank in ranks:
        write(tmp_path, lines(falling(seed=rank)), f"out/rank{rank}/train.log")
    assert len(loss_doctor.scan("out")) == runs


def test_a_ranks_file_that_disagrees_is_judged(tmp_path):
    write(tmp_path, lines(OTHER), "job/rank0.log")
    write(tmp_path, lines(DIVERGED), "job/rank1.log")
    assert [run.verdict for run in loss_doctor.scan("job")] == ["healthy", "failed"]


@pytest.mark.parametrize("folder", ["wandb/run-20250101_000000-a", "renamed"])
def test_a_wandb_folder_is_one_run_with_its_records_steps(tmp_path, folder):
    rows = [wandb_row({"_step": 10 * n, "loss": float(loss)}) for n, loss in enumerate(GOOD)]
    write(tmp_path, wandb_file(rows), f"{folder}/run-a.wandb")
    write(tmp_path, lines(200 * OTHER) + lines([200], first=301), f"{folder}/files/output.log")
    assert scan_one(folder).loss.last_step == scan_one(tmp_path).loss.last_step == 2990
    write(tmp_path, wandb_file([wandb_console(ERROR), wandb_exit(1)]), f"{folder}/run-a.wandb")
    write(tmp_path, ERROR, f"{folder}/files/output.log")
    assert scan_one(folder).verdict == "failed"


@pytest.mark.parametrize(
    "console",
    [f"train_loss: {GOOD[-1]:.3f}\n", "".join(f"step {n + 1} loss {OTHER[n]}\n" for n in range(9, 300, 10))],
    ids=["its last frame", "other batches"],
)
def test_a_console_beside_its_loggers_folder(tmp_path, console):
    write(tmp_path, event_file(("loss", n + 1, float(x)) for n, x in enumerate(GOOD)), "out/tb/events.out.tfevents.1")
    write(tmp_path, console + "Training complete\n", "out/train.log")
    diagnosis = scan_one("out")
    assert (diagnosis.format, run_of(diagnosis).finished) == ("tensorboard", True)


def test_an_empty_log_is_named_and_an_empty_error_stream_is_not(tmp_path):
    for name, text in {"good/job.out": lines(GOOD), "good/job.err": "", "bad/train.log": ""}.items():
        write(tmp_path, text, f"night/{name}")
    assert scan_one("night").notices == ("Not judged, because they are empty or link to nothing: night/bad/train.log.",)


@pytest.mark.parametrize("link", [os.link, lambda blob, log: log.symlink_to(".cache/blob")], ids=["hard", "soft"])
def test_a_link_in_an_archive_is_followed_or_named(tmp_path, link):
    write(tmp_path, lines(OTHER), "logs/good.log")
    link(write(tmp_path, lines([*GOOD, NAN]), "logs/.cache/blob"), tmp_path / "logs/bad.log")
    (tmp_path / "logs/outside.log").symlink_to(write(tmp_path, lines(GOOD), "elsewhere.log"))
    with tarfile.open("logs.tar", "w") as archive:
        archive.add("logs")
    bad, good = loss_doctor.scan("logs.tar")
    assert (bad.verdict, good.verdict, "outside.log" in bad.notices[0]) == ("failed", "healthy", True)


def test_an_mlflow_run_that_failed_before_its_first_metric_is_named(tmp_path):
    for run, status in (("a", 3), ("b", 4)):
        meta = f"run_name: run-{run}\nlifecycle_stage: active\nstatus: {status}\n"
        write(tmp_path, meta, f"mlruns/1/{run * 32}/meta.yaml")
    write(tmp_path, "1700000000000 2.5 1\n", f"mlruns/1/{'a' * 32}/metrics/loss")
    assert "run-b, though its tracker marks it as failed" in scan_one("mlruns").notices[0]


def test_a_guess_with_folds_beside_a_named_loss(tmp_path):
    write(tmp_path, lines(GOOD), "out/train.log")
    write(
        tmp_path,
        "".join(f"Fold {n}\n" + lines(falling(50, seed=n)) for n in range(3)).replace("loss", "J"),
        "out/b.log",
    )
    assert scan_one("out").loss.points == 300
