"""`run` stops a job only on evidence, and loses nothing of what it wrote."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import NAN, alarms, cli, falling, lines, scan_one, write
from jobs import is_alive, job, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

READING_CHILD = "loader = subprocess.Popen(['cat'], stdin=subprocess.PIPE); "


def report():
    return json.loads(Path("report.json").read_text())


def run(*arguments, **options):
    return cli("run", "--report", "report.json", *arguments, **options)


@pytest.mark.parametrize(
    ("work", "excuse"),
    [("pass", "still using the CPU"), ("open('events', 'a').write('x'); time.sleep(0.1)", "still writing files")],
)
def test_a_silent_job_at_work_is_only_warned_of(tmp_path, work, excuse):
    config = write(tmp_path, "[rules.never-started]\nstart-seconds = 1\n", "soon.toml")
    code = f"while not os.path.exists('go'): {work}\ntrain(good)"
    with start("run", "--config", config, *job(code)) as process:
        told = next(line for line in process.stderr if excuse in line or "error[" in line or process.poll())
        write(tmp_path, "", "go")
        process.communicate(timeout=60)
    assert ("warning[never-started]" in told, process.returncode) == (True, 0)


def test_the_users_own_limit_stops_even_a_job_that_spins():
    done = run("--hang-timeout", "1s", *job("train(good)\nwhile True: pass"))
    assert (done.returncode, "warning[hang]" in done.stderr, "error[hang]" in done.stderr) == (1, True, True)


@pytest.mark.parametrize(("with_guard", "child"), [(False, ""), (True, ""), (False, READING_CHILD)])
def test_a_suspended_job_has_not_hung(with_guard, child):
    code = f"{child}train(good); print(os.getpid(), file=sys.stderr); input(); train([1.1], 41)"
    with start("run", "--hang-timeout", "3s", *job(code), stdin=subprocess.PIPE) as process:
        pids = [int(process.stderr.readline())]
        if with_guard:
            pids.append(process.pid)
        for number, seconds in ((signal.SIGSTOP, 4), (signal.SIGCONT, 0.5)):
            for pid in pids:
                os.kill(pid, number)
            time.sleep(seconds)
        process.communicate("\n", timeout=60)
    assert process.returncode == 0


def test_a_slow_reader_causes_no_hang_and_hides_no_failure():
    code = "train(good); print('x' * 300_000); train(['nan'] * 3, 41)"
    with start("run", "--hang-timeout", "2s", *job(code)) as process:
        time.sleep(4)
        printed, errors = process.communicate(timeout=60)
    assert (process.returncode, printed.count("\n"), "error[nan]" in errors, "[hang]" in errors) == (1, 44, True, False)


def test_output_that_could_not_be_copied_is_not_healthy():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    done = cli("run", *job("train(good); print('x' * 9000); train(['nan'] * 20, 41)"), preexec_fn=limit)
    assert (done.returncode, "HEALTHY" in done.stderr, "was not judged" in done.stderr) == (2, False, True)
    assert done.stdout.endswith("step 60 loss nan\n")


@pytest.mark.parametrize("rotation", ["os.rename('t.log', 't.log.1')", "os.truncate('t.log', 0)", "os.remove('t.log')"])
def test_the_log_may_be_rotated(rotation):
    assert run("--log", "t.log", *job(f"train(good); {rotation}; train([1.1] * 5, 41)")).returncode == 0
    assert report()["runs"][0]["loss"]["points"] == 45


@pytest.mark.parametrize(
    "code",
    [
        "train(good); os.kill(os.getpid(), 9)",
        "train(good); time.sleep(60)",
        "print('Loading'); time.sleep(60)",
        "signal.signal(15, lambda *_: 1 / 0); train(good + ['nan'] * 20); time.sleep(60)",
        "for n in range(40): print(f'step {n + 1}/99 loss {good[n]}')",
    ],
)
def test_a_scan_of_the_log_gives_the_same_findings(code):
    run("--log", "t.log", "--hang-timeout", "2s", "--require-finished", *job(code))
    (scanned,) = json.loads(cli("scan", "t.log", "--require-finished", "--format", "json").stdout)["runs"]
    assert report()["runs"] == [scanned]
    assert len(scanned["findings"]) == ("/99" not in code)


def test_a_stop_for_a_reason_that_the_log_lacks_still_fails_it(tmp_path):
    log = write(
        tmp_path, lines(falling()) + "[lossdoctor] Stopping the job for error[regression]: Loss is 9.5% worse\n"
    )
    assert alarms(scan_one(log)) == [("crash", "error", 399)]


def test_a_process_left_behind_holds_nothing_open_and_lives_on():
    code = "print(subprocess.Popen(['sh', '-c', 'while echo gpu 99; do sleep 0.2; done']).pid); train(good)"
    done = run(*job(code))
    pid = next(line for line in done.stdout.split("\n") if line.isdecimal())
    try:
        assert (done.returncode, is_alive(pid), "left a process behind" in done.stderr) == (0, True, True)
    finally:
        os.kill(int(pid), signal.SIGKILL)


def test_a_handled_ctrl_c_does_not_disarm_it():
    code = "signal.signal(2, lambda *_: train(['nan'] * 20, 41)); train(good); time.sleep(60)"
    with start("run", *job(code)) as process:
        assert any("step 40" in line for line in iter(process.stdout.readline, ""))
        process.send_signal(signal.SIGINT)
        assert "Stopping the job" in process.communicate(timeout=50)[1]


def test_a_mistyped_command_spares_the_log(tmp_path):
    log = write(tmp_path, "kept\n")
    assert (cli("run", "--log", log, "--", "pyhton").returncode, log.read_text()) == (2, "kept\n")


def test_a_job_that_spills_bytes_is_still_judged():
    done = run(*job("print('\\x01\\x02' * 5000); train([*good, *['nan'] * 3])"))
    assert (done.returncode, report()["runs"][0]["findings"][0]["rule"]) == (1, "nan")


def test_closed_streams_are_no_fault():
    assert cli("run", *job("train(good)"), preexec_fn=lambda: os.closerange(0, 2)).returncode == 0


TO_A_FILE = "sys.stdout = open('logs/m.log', 'a', buffering=1)\n"


@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("train(good + ['nan'] * 20); time.sleep(60)", "nan"),
        ("train(good); time.sleep(60)", "hang"),
        ("train(good); raise KeyError('ids')", "crash"),
    ],
)
def test_follow_guards_a_job_that_prints_no_loss(tmp_path, code, rule):
    write(tmp_path, lines([*falling(50), *[NAN] * 30]), "logs/yesterday.log")
    assert run("--follow", "logs", "--hang-timeout", "2s", *job(TO_A_FILE + code)).returncode == 1
    (only,) = report()["runs"]
    assert (only["name"], [finding["rule"] for finding in only["findings"]]) == ("logs/m.log", [rule])


def test_words_added_to_old_losses_do_not_pass_a_job(tmp_path):
    write(tmp_path, lines(falling(100)), "logs/m.log")
    done = run("--follow", "logs/m.log", *job(TO_A_FILE + "print('Training finished')"))
    assert (done.returncode, "wrote no loss there" in done.stderr) == (2, True)


def test_another_jobs_nan_in_the_followed_folder_is_not_this_ones(tmp_path):
    other = write(tmp_path, lines(falling(100)), "logs/other.log")
    with start(
        "run", "--follow", "logs", *job(f"print(flush=True); input()\n{TO_A_FILE}train(good)"), stdin=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        with other.open("a") as log:
            log.write(lines([NAN] * 50, first=101))
        assert any("may be another job's" in line for line in process.stderr)
        process.communicate("\n", timeout=60)
    assert process.returncode == 0


def test_an_old_log_in_the_followed_folder_that_the_job_holds_open_is_its_own(tmp_path):
    write(tmp_path, lines(falling(100)), "logs/m.log")
    done = run("--follow", "logs", *job(TO_A_FILE + "train(['nan'] * 20, 101); time.sleep(30)"))
    assert (done.returncode, "Stopping the job for error[nan]" in done.stderr) == (1, True)


def test_what_a_followed_file_held_before_neither_stops_nor_passes_a_job(tmp_path):
    write(tmp_path, lines([*falling(50), *[NAN] * 30]), "logs/m.log")
    done = run("--follow", "logs/m.log", *job(TO_A_FILE + "print('Loading'); time.sleep(1.5); train(good)"))
    assert (done.returncode, "Stopping" in done.stderr) == (0, False)
    done = run("--follow", "logs/m.log", "--", "true")
    assert (done.returncode, "logs/m.log: the job wrote no loss there" in done.stderr) == (2, True)
