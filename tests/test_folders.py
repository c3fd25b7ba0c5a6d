import json
import os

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
        write(tmp_path, lines([*falling(30, seed=n), *[NAN] * (n % 7 == 0)]), f"sweep/{n:02}/run.log")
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
