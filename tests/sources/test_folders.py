import json
import os
import sqlite3
from contextlib import closing

import pytest
from helpers import NAN, SAMPLES, alarms, cli, event_file, falling, finding, lines, scan_one, traceback_of, write

import loss_doctor

LOSSES = falling(400).round(4).tolist()


def state(losses):
    return json.dumps({"log_history": [{"step": n + 1, "loss": loss} for n, loss in enumerate(losses)]}, indent=1)


def test_a_run_logged_several_ways_is_one_run(tmp_path):
    write(tmp_path, lines(LOSSES) + traceback_of("KeyError: 'x'"), "out/train.log")
    write(
        tmp_path, event_file(("loss", n + 1, loss) for n, loss in enumerate(LOSSES)), "out/runs/events.out.tfevents.1"
    )
    for step in (100, 200):
        write(tmp_path, state(LOSSES[:step]), f"out/checkpoint-{step}/trainer_state.json")
        write(tmp_path, "loss 9", f"out/checkpoint-{step}/model.safetensors")
    diagnosis = scan_one(tmp_path / "out")
    assert (alarms(diagnosis), len(diagnosis.notices)) == ([("crash", "error", 399)], 2)


def test_equal_runs_in_their_own_folders_are_several(tmp_path):
    write(tmp_path, lines(LOSSES), "sweep/a/train.log")
    write(tmp_path, state(LOSSES), "sweep/b/trainer_state.json")
    write(tmp_path, "Some notes.", "sweep/notes.txt")
    assert len(loss_doctor.scan("sweep")) == 2


def test_rank_files_are_one_run(tmp_path):
    for rank in range(3):
        write(tmp_path, lines(LOSSES), f"job/rank{rank}.log")
    assert scan_one("job").loss.points == 400


def test_an_error_stream_joins_its_run(tmp_path):
    write(tmp_path, lines(LOSSES), "jobs/slurm-1.out")
    write(tmp_path, lines(falling(seed=1)), "jobs/slurm-2.out")
    write(tmp_path, traceback_of("OSError: No space left on device"), "jobs/slurm-2.err")
    good, bad = loss_doctor.scan("jobs")
    assert (good.verdict, finding(bad, "crash").file) == ("healthy", "jobs/slurm-2.err")


def test_a_job_that_never_started_is_a_run_but_an_evaluation_is_not(tmp_path):
    write(tmp_path, lines(LOSSES), "jobs/a.log")
    for name in ("b.log", "evaluate.log"):
        write(tmp_path, "Loading dataset\ntrainable params: 100\n", f"jobs/{name}")
    assert [(run.name, run.verdict) for run in loss_doctor.scan("jobs")] == [
        ("jobs/a.log", "healthy"),
        ("jobs/b.log", "failed"),
    ]


def test_checkpoints_beside_the_log_are_offered(tmp_path):
    write(tmp_path, lines([*LOSSES[:350], NAN]), "out/logs/train.log")
    for step in (100, 200, 300):
        (tmp_path / f"out/checkpoint-{step}").mkdir()
    assert finding(scan_one("out"), "nan").checkpoint == "out/checkpoint-200"


def test_a_large_sweep_gives_what_its_runs_give_alone(tmp_path):
    for n in range(40):
        ending = [NAN] if n % 7 == 0 else []
        write(tmp_path, lines([*falling(30, seed=n), *ending]), f"sweep/{n:02}/run.log")
    runs = json.loads(cli("scan", "sweep", "--format", "json").stdout)["runs"]
    assert [run["verdict"] == "failed" for run in runs] == [n % 7 == 0 for n in range(40)]


def test_an_old_runs_checkpoint_does_not_hide_the_current_run(tmp_path):
    os.utime(write(tmp_path, state(LOSSES), "out/checkpoint-400/trainer_state.json"), (1e9, 1e9))
    write(tmp_path, state([*falling(99, seed=1), NAN]), "out/checkpoint-100/trainer_state.json")
    assert [run.verdict for run in loss_doctor.scan("out")] == ["failed", "healthy"]
    write(tmp_path, state(LOSSES[:100]), "out/checkpoint-100/trainer_state.json")
    assert scan_one("out").loss.points == 400


@pytest.mark.parametrize("kind", ["terminal", "json", "github"])
@pytest.mark.parametrize("runs", [1, 3])
def test_our_own_reports_are_no_runs(tmp_path, kind, runs):
    write(tmp_path, cli("scan", *[SAMPLES / "nan.log"] * runs, "--format", kind).stdout, "out/report.txt")
    write(tmp_path, lines(LOSSES), "out/train.log")
    assert scan_one("out").verdict == "healthy"


def test_a_file_that_looks_like_training_is_not_dropped_in_silence(tmp_path):
    write(tmp_path, lines(LOSSES), "sweep/a.log")
    write(tmp_path, lines(LOSSES).replace("loss", "J"), "sweep/b.log")
    assert "sweep/b.log" in scan_one("sweep").notices[0]


def test_out_and_err_named_as_files(tmp_path):
    for job, error in ((1, "a warning\n"), (2, traceback_of("KeyError: 1"))):
        write(tmp_path, lines(LOSSES), f"{job}.out")
        write(tmp_path, error, f"{job}.err")
    document = json.loads(cli("scan", "1.err", "1.out", "2.err", "2.out", "--format", "json").stdout)
    assert ([(run["name"], run["verdict"]) for run in document["runs"]], document["errors"]) == (
        [("1.out", "healthy"), ("2.out", "failed")],
        [],
    )
    assert "2.err" in scan_one("2.out").notices[0]


@pytest.mark.parametrize("name", ["vocab-8k.log", "tokenizer-test.txt", "debug.log", "run.ipynb.txt"])
def test_a_log_is_not_passed_over_for_its_name(tmp_path, name):
    write(tmp_path, lines(LOSSES), "sweep/good.log")
    write(tmp_path, lines([*falling(50, seed=1), NAN]), f"sweep/{name}")
    assert sorted(run.verdict for run in loss_doctor.scan("sweep")) == ["failed", "healthy"]


def test_a_document_that_quotes_a_log_is_mentioned(tmp_path):
    write(tmp_path, lines(LOSSES), "out/train.log")
    write(tmp_path, "# Notes\n" + lines([*falling(50, seed=1), NAN]), "out/notes.md")
    diagnosis = scan_one("out")
    assert (diagnosis.verdict, "out/notes.md" in diagnosis.notices[0]) == ("healthy", True)


def test_ranks_with_losses_of_their_own_are_one_run_that_any_can_fail(tmp_path):
    write(tmp_path, lines(LOSSES), "job/log_rank0.txt")
    write(tmp_path, lines([*falling(seed=1)[:300], *[NAN] * 100]), "job/log_rank1.txt")
    assert alarms(scan_one("job")) == [("nan", "error", 300)]


def test_a_duplicate_adds_its_ending_and_its_other_series(tmp_path):
    scalars = [(tag, n + 1, x) for n, x in enumerate(LOSSES) for tag in ("loss", "lr", "grad_norm")]
    write(tmp_path, event_file(scalars), "out/tb/events.out.tfevents.1")
    write(tmp_path, lines(LOSSES, val_loss=LOSSES[::-1]) + traceback_of("KeyError: 1"), "out/train.log")
    diagnosis = scan_one("out")
    assert (diagnosis.format, finding(diagnosis, "overfitting").series) == ("tensorboard", "val_loss")
    assert (finding(diagnosis, "crash").file, finding(diagnosis, "crash").line) == ("out/train.log", 401)


def test_wandbs_copy_of_the_console_is_the_same_run(tmp_path):
    write(tmp_path, lines(LOSSES), "out/train.log")
    write(tmp_path, lines(LOSSES), "out/wandb/run-20250101_000000-a/files/output.log")
    write(tmp_path, "loss: 9.5\n" * 5, "out/wandb/run-20250101_000000-a/logs/debug.log")
    assert scan_one("out").loss.points == 400


def test_mlflows_finished_does_not_hide_a_crash(tmp_path):
    write(tmp_path, "status: 3\n", "job/mlruns/1/a/meta.yaml")
    write(tmp_path, "1700000000000 2.5 1\n", "job/mlruns/1/a/metrics/loss")
    write(tmp_path, traceback_of("KeyError: 1"), "job/job.err")
    assert alarms(scan_one("job")) == [("crash", "error", 0)]


def test_another_programs_database_is_no_error(tmp_path):
    write(tmp_path, lines(LOSSES), "out/train.log")
    with closing(sqlite3.connect(tmp_path / "out/notes.db")) as database:
        database.execute("CREATE TABLE notes (text)")
    assert cli("scan", "out").returncode == 0


def test_a_worker_that_prints_zeros_is_no_run_of_its_own(tmp_path):
    write(tmp_path, lines([0] * 400), "worker_0.log")
    write(tmp_path, lines(falling()), "worker_1.log")
    assert scan_one(tmp_path).verdict == "healthy"


def test_the_parts_of_a_rotated_log_say_so(tmp_path):
    write(tmp_path, lines(falling()[:200]), "train.log.1")
    write(tmp_path, lines(falling()[200:], first=201), "train.log")
    assert any("rotated" in notice for diagnosis in loss_doctor.scan(tmp_path) for notice in diagnosis.notices)
