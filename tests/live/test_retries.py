import json
import os
import signal
import time
from pathlib import Path

import pytest
from helpers import cli, write
from jobs import job, start

from loss_doctor.live.checkpoints import CheckpointSearch

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs process groups")

# It saves without a word, and notes how each attempt was started.
TRAINER = """
attempt, checkpoint = int(os.environ["LOSSDOCTOR_ATTEMPT"]), os.environ["LOSSDOCTOR_CHECKPOINT"]
assert sys.argv[1:] == (["--resume", checkpoint] if checkpoint else [])
print(checkpoint, file=open("starts", "a"))
step = int(checkpoint.rpartition("-")[2] or 0)
def until(end):
    global step
    for step in range(step + 1, end + 1):
        train([5 / (1 + step / 9) + 1], step)
        if step % 20 == 0:
            Path(f"my out/checkpoint-{step}").mkdir(parents=True, exist_ok=True)
            Path(f"my out/checkpoint-{step}/weights").touch()
"""


def retried(code, *flags):
    """Exit status, the step that each attempt began from, and the one run."""
    options = ("--retries", 3, "--resume-with", "--resume {checkpoint}", "--report", "report.json")
    done = cli("run", *options, *flags, *job(TRAINER + code))
    (run,) = json.loads(Path("report.json").read_text())["runs"]
    return done.returncode, [int(line.rpartition("-")[2] or 0) for line in Path("starts").read_text().splitlines()], run


@pytest.mark.parametrize(
    ("trouble", "resumed_from", "rule"),
    [
        ("os.kill(os.getpid(), 9)", 80, "crash"),
        ("raise ConnectionResetError('Connection reset by peer')", 80, "crash"),
        ("time.sleep(60)", 80, "hang"),
        ("train(['nan'] * 20, 86); time.sleep(60)", 60, "nan"),
    ],
)
def test_a_curable_failure_resumes_from_the_last_good_checkpoint(trouble, resumed_from, rule):
    code = f"if attempt == 1: until(85); {trouble}\ntime.sleep(0.5); until(150)"
    flags = ["--hang-timeout", "3s"] if rule == "hang" else []
    status, starts, run = retried(code, *flags)
    assert (status, starts, run["verdict"], run["loss"]["last_step"]) == (0, [0, resumed_from], "warning", 150)
    assert [finding["rule"] for finding in run["findings"] if finding["severity"] == "warning"] == [rule]


def test_a_followed_log_gets_one_report_too():
    code = (
        "sys.stdout = open('m.log', 'a', buffering=1)\nif attempt == 1: until(85); os.kill(os.getpid(), 9)\nuntil(150)"
    )
    status, starts, run = retried(code, "--follow", "m.log")
    assert (status, starts, run["findings"][0]["rule"], run["findings"][0]["step"]) == (0, [0, 80], "crash", 85)


def test_a_typo_is_not_retried():
    status, starts, run = retried("until(85); trian()")
    assert (status, starts, run["findings"][0]["retryable"]) == (1, [0], False)


def test_it_gives_up_when_a_failure_returns_with_no_progress():
    status, starts, run = retried("until(45 if attempt == 1 else 85); os.kill(os.getpid(), 9)")
    assert (status, starts, "got no further" in run["notices"][-1]) == (137, [0, 40, 80], True)


def test_a_checkpoint_that_was_cut_short_is_passed_over():
    code = "if attempt == 1: until(85); os.kill(os.getpid(), 9)\nif step == 80: raise EOFError('Ran out of input')\nuntil(150)"
    assert retried(code)[:2] == (0, [0, 80, 60])


def test_the_report_does_not_offer_the_checkpoint_that_failed_to_load():
    code = "if attempt == 1: until(85); os.kill(os.getpid(), 9)\nraise EOFError('Ran out of input')"
    *_, run = retried(code, "--retries", 1)
    assert [finding["checkpoint"] for finding in run["findings"] if finding["severity"] == "error"] == [
        "my out/checkpoint-60"
    ]


def test_a_checkpoint_that_is_plainly_unfinished_costs_no_attempt():
    code = "if attempt == 1: until(85); Path('my out/checkpoint-60/weights').write_text('x' * 99); "
    code += "Path('my out/checkpoint-80/weights').write_text('x'); os.kill(os.getpid(), 9)\nuntil(150)"
    assert retried(code)[:2] == (0, [0, 60])


def test_a_kill_is_retried_though_the_nan_of_the_attempt_before_still_stands():
    code = "if attempt == 1: until(85); train(['nan'] * 20, 86); time.sleep(60)\n"
    code += "if attempt == 2: step = 0; until(78); os.kill(os.getpid(), 9)\nuntil(150)"
    status, starts, _ = retried(code)
    assert (status, len(starts), starts[-1] <= 80) == (0, 3, True)


def test_a_job_that_was_told_to_end_is_not_started_again():
    with start("run", "--retries", "3", *job(TRAINER + "until(45); time.sleep(60)")) as process:
        assert any("step 45" in line for line in iter(process.stdout.readline, ""))
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=50)
    assert (process.returncode, Path("starts").read_text()) == (143, "\n")


def test_a_retry_that_takes_no_step_has_cured_nothing():
    status, starts, run = retried("if attempt == 1: until(85); os.kill(os.getpid(), 9)\nprint('Training finished')")
    assert (status, starts, run["verdict"], "cured nothing" in run["notices"][-1]) == (137, [0, 80], "failed", True)


def test_a_checkpoint_outside_the_named_folder_is_not_taken():
    code = "if attempt == 1: until(85); Path('ema_85.pt').touch(); print('Saved model to ./ema_85.pt'); until(90); os.kill(os.getpid(), 9)"
    assert retried(f"{code}\nuntil(150)", "--checkpoints", "my out")[:2] == (0, [0, 80])


def test_the_report_says_that_the_good_checkpoint_is_gone():
    code = (
        "until(25); time.sleep(4); Path('my out/checkpoint-20').rename('.bin'); train(['nan'] * 20, 26); time.sleep(60)"
    )
    assert "my out/checkpoint-20 was saved in time, but later" in cli("run", *job(TRAINER + code)).stderr


def test_resume_with_needs_retries():
    assert "needs --retries" in cli("run", "--resume-with", "--resume", "--", "true").stderr


@pytest.mark.parametrize(
    ("named", "command", "files", "found"),
    [
        (None, [], ["out/last.ckpt", "out/best.pt", "out/tmp-checkpoint-9/a"], ["out/last.ckpt"]),
        (None, [], ["mine/checkpoint-5/a", "theirs/checkpoint-5/a"], []),
        (None, ["--out=mine"], ["mine/checkpoint-5/a", "theirs/checkpoint-5/a"], ["mine/checkpoint-5"]),
        (None, ["--output_dir", "mine"], ["theirs/checkpoint-5/a"], []),
        (None, ["--out", "result.txt"], ["mine/checkpoint-5/a"], ["mine/checkpoint-5"]),
        (None, [], ["mine/model_5.pt", "mine/optimizer_step_5.pt", "mine/samples_step_9/a"], ["mine/model_5.pt"]),
        (None, [], ["mine/step_5/a", "pictures/step_9/0.png"], ["mine/step_5"]),
        ("mine", ["theirs"], ["mine/a/step_5.pt", "theirs/step_9.pt"], ["mine/a/step_5.pt"]),
    ],
)
def test_only_this_jobs_checkpoints_are_taken(tmp_path, named, command, files, found):
    os.utime(write(tmp_path, "", "mine/step_900.pt"), (time.time() - 60,) * 2)
    search = CheckpointSearch(named, ["python", *command], [])
    search.begin_attempt()
    for file in files:
        write(tmp_path, "", file)
    search.search()
    assert [str(saved.path) for saved in search.known()] == found


def test_an_attempt_that_logs_to_a_new_file_cures_the_one_before():
    code = "sys.stdout = open(f'logs/{attempt}.log', 'a', buffering=1)\n"
    code += "if attempt == 1: until(85); train(['nan'] * 20, 86); time.sleep(60)\nuntil(150)"
    Path("logs").mkdir()
    options = ("--retries", 2, "--resume-with", "--resume {checkpoint}", "--follow", "logs", "--report", "r.json")
    assert cli("run", *options, *job(TRAINER + code)).returncode == 0
    assert [run["verdict"] for run in json.loads(Path("r.json").read_text())["runs"]] == ["warning", "healthy"]
