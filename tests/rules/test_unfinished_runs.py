import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import COMMAND, NAN, cli, falling, finding, lines, scan_one, traceback_of, write

from loss_doctor import check
from loss_doctor.live.follower import Follower
from loss_doctor.pipeline import Pipeline, read_options
from loss_doctor.settings import Settings
from loss_doctor.sources.files import FileSource


def counting(steps, total, form="step {}/{} | loss {:.4f}\n"):
    return "".join(form.format(n, total, loss) for n, loss in zip(steps, falling(len(steps)), strict=True))


def epochs(last, total, first=1):
    losses = iter(falling(20 * (last + 1)))
    return "".join(
        f"Epoch {epoch}/{total}\n" + "".join(f"batch {n}/20 loss {next(losses):.4f}\n" for n in range(1, 21))
        for epoch in range(first, last + 1)
    )


def doubts(diagnosis):
    return {found.rule: found.message for found in diagnosis.findings if found.rule in ("incomplete", "inconclusive")}


SHORT = counting(range(1, 201), 600)
RECORDS = [{"step": 10 * n, "loss": loss} for n, loss in enumerate(falling(20), 1)]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (SHORT, "step 200 of 600"),
        (SHORT + "step 200 | val_loss 1.2\n", "step 200 of 600"),
        (SHORT + "EarlyStopping counter: 1 out of 5\n", "step 200 of 600"),
        (epochs(3, 10), "epoch 3 of 10"),
        (epochs(1, 10), "epoch 1 of 10"),
        (epochs(2, 3), "epoch 2 of 3"),
        ("".join(json.dumps(record | {"total_steps": 600}) + "\n" for record in RECORDS), "step 200 of 600"),
        (json.dumps({"global_step": 200, "max_steps": 600, "log_history": RECORDS}), "step 200 of 600"),
    ],
    ids=range(8),
)
def test_a_log_that_stops_short_is_incomplete(tmp_path, text, place):
    diagnosis = scan_one(write(tmp_path, text))
    assert (diagnosis.verdict, doubts(diagnosis)) == (
        "healthy",
        {"incomplete": f"The count stops at {place}"},
    )


@pytest.mark.parametrize(
    "text",
    [
        lines(falling(200)),
        counting(range(1, 601), 600),
        counting(range(1, 581), 600),
        counting(range(0, 600, 100), 600),
        lines(falling(200)) + "Epoch 2919/9000\n",
        epochs(3, 3),
        epochs(2, 3, first=0),
        epochs(10, 10) + "Best model is from epoch 3\n",
        SHORT + "Training complete\n",
        SHORT + "Epoch 7: early stopping\n",
        SHORT + traceback_of("ValueError: no"),
        SHORT + counting(range(201, 601), 600),
        json.dumps({"global_step": 200, "max_steps": 600, "log_history": [*RECORDS, {"train_runtime": 9.5}]}),
    ],
    ids=range(13),
)
def test_an_ending_or_a_full_count_is_not(tmp_path, text):
    assert "incomplete" not in doubts(scan_one(write(tmp_path, text)))


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([2.3], True),
        ([2.3, 1.0, 0.5], True),
        ([2.3, 2.31, 2.28, 2.3, 2.29], True),
        ([2.3, 1.1, 0.7, 0.75], False),
        ([3.66, 3.53, 3.47, 3.44, 3.42], False),
        ([2.3, NAN, NAN], False),
        (falling(50), False),
    ],
)
def test_a_few_readings_are_inconclusive_unless_they_settle_it(losses, expected):
    assert ("inconclusive" in doubts(check(losses))) == expected


def test_a_guessed_loss_is_inconclusive_until_it_is_named(tmp_path):
    log = write(tmp_path, "step,J\n" + "".join(f"{n},{loss}\n" for n, loss in enumerate(falling())), "run.csv")
    assert "guess" in doubts(scan_one(log))["inconclusive"]
    assert not doubts(scan_one(log, loss="J"))


def test_rl_without_a_reward_is_inconclusive(tmp_path):
    log = write(tmp_path, lines(falling(50), policy_loss=falling(50, seed=1), value_loss=falling(50, seed=2)))
    assert "No reward" in doubts(scan_one(log))["inconclusive"]


@pytest.mark.parametrize("text", [SHORT, lines([2.3])], ids=["incomplete", "inconclusive"])
def test_require_finished_fails_the_gate(tmp_path, text):
    log = write(tmp_path, text)
    assert cli("scan", log).returncode == 0
    done = cli("scan", log, "--require-finished", "--format", "json")
    assert (done.returncode, json.loads(done.stdout)["runs"][0]["verdict"]) == (1, "failed")


def test_the_settings_key_and_the_flag_that_overrules_it(tmp_path):
    log, config = write(tmp_path, SHORT), write(tmp_path, "require-finished = true", "a.toml")
    assert scan_one(log, config=config).verdict == "failed"
    assert cli("scan", log, "--config", config, "--no-require-finished").returncode == 0
    assert "true or false" in cli("scan", log, "--config", write(tmp_path, 'require-finished = "no"', "b.toml")).stderr


@pytest.mark.parametrize(
    ("text", "rule", "loose"),
    [
        (SHORT, "incomplete", "least-share = 0.3"),
        (lines([2.3, 1.0, 0.5]), "inconclusive", "least-readings = 3"),
        (lines([2.3, 2.15, 2.151, 2.149, 2.152, 2.15]), "inconclusive", "least-gain = 0.01"),
    ],
    ids=range(3),
)
def test_thresholds_can_be_loosened(tmp_path, text, rule, loose):
    log, config = write(tmp_path, text), write(tmp_path, f"[rules.{rule}]\n{loose}", "a.toml")
    assert (list(doubts(scan_one(log))), doubts(scan_one(log, config=config))) == ([rule], {})


def test_a_baseline_need_not_have_finished(tmp_path):
    log = write(tmp_path, SHORT + "Training complete\n")
    assert cli("scan", log, "--require-finished", "--baseline", write(tmp_path, SHORT, "old.log")).returncode == 0


def test_text_with_no_loss_is_still_not_judged(tmp_path):
    assert cli("scan", write(tmp_path, "Epoch 1/10\nEpoch 2/10\n"), "--require-finished").returncode == 2


def test_a_live_run_is_never_failed_for_being_unfinished(tmp_path):
    settings, log = Settings(require_finished=True), write(tmp_path, counting([1, 2], 600))
    follower = Follower(Pipeline(FileSource("run.log", log, read_options(settings)), settings))
    (live,) = follower.poll().diagnoses
    assert (live.verdict, list(doubts(live))) == ("healthy", ["inconclusive"])
    assert follower.finish().exit_status == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
def test_run_lets_the_job_end_before_it_judges():
    job = "import time; print('step 1 | loss 2.5'); time.sleep(1.5); print('still here')"
    done = cli("run", "--require-finished", "--", sys.executable, "-c", job)
    assert (done.returncode, "still here" in done.stdout, "error[inconclusive]" in done.stderr) == (1, True, True)


def test_a_piped_watch_says_inconclusive(tmp_path):
    done = cli("watch", write(tmp_path, lines([2.3]) + "Training complete\n"))
    assert (done.returncode, "info[inconclusive]" in done.stdout) == (0, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
def test_a_watch_that_is_stopped_early_fails_if_the_run_had_to_finish(tmp_path):
    log = write(tmp_path, SHORT.replace("step 150/600 | loss ", "step 150/600 | loss 9"))
    with subprocess.Popen([*COMMAND, "watch", log, "--require-finished"], stdout=subprocess.PIPE, text=True) as watch:
        assert "spike" in watch.stdout.readline()
        watch.send_signal(signal.SIGTERM)
        assert ("error[incomplete]" in watch.stdout.read(), watch.wait(30)) == (True, 1)


def test_a_run_stopped_by_hand_is_incomplete(scan):
    assert "interrupted" in finding(scan(SHORT + traceback_of("KeyboardInterrupt")), "incomplete").message


def test_a_rate_finder_alone_is_inconclusive(scan):
    diagnosis = scan(lines(np.append(falling(50), 10 ** np.linspace(0, 3, 10)), lr=np.geomspace(1e-7, 1, 60)))
    assert [found.rule for found in diagnosis.findings] == ["inconclusive"]
