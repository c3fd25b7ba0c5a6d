import json

from helpers import NAN, alarms, event_file, falling, finding, lines, scan_one, traceback_of, write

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
    from helpers import cli

    for n in range(40):
        write(tmp_path, lines([*falling(30, seed=n), *[NAN] * (n % 7 == 0)]), f"sweep/{n:02}/run.log")
    runs = json.loads(cli("scan", "sweep", "--format", "json").stdout)["runs"]
    assert [run["verdict"] == "failed" for run in runs] == [n % 7 == 0 for n in range(40)]
