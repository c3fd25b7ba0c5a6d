"""`watch` and `run`, with real child processes."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import COMMAND, NAN, SAMPLES, cli, falling, lines, write
from jobs import is_alive, job, start

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs process groups")


def test_a_healthy_jobs_output_and_status_are_intact(tmp_path):
    code = "train(good); os.write(1, b'\\xff\\r\\x1b[1m no end'); os.write(2, b'to stderr\\n'); print(input(), end='')"
    alone = subprocess.run([sys.executable, "-u", *job(code)[2:]], input=b"hi\n", capture_output=True, check=True)
    ours = subprocess.run(
        [*COMMAND, "run", "--log", "copy.log", *job(code)], input=b"hi\n", capture_output=True, check=False
    )
    assert (ours.returncode, ours.stdout) == (0, alone.stdout)
    assert ours.stderr.startswith(alone.stderr) and b"HEALTHY" in ours.stderr
    assert len((tmp_path / "copy.log").read_bytes()) == len(alone.stdout + alone.stderr)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("train(good); sys.exit(7)", 7),
        ("train(good); os.kill(os.getpid(), 9)", 137),
        ("train(good + ['nan'])", 1),
        ("import traceback\ntrain(good)\ntry: 1 / 0\nexcept Exception: traceback.print_exc()", 1),
        ("print('no loss here')", 2),
    ],
)
def test_exit_status_of_a_job_that_ends_by_itself(code, status):
    assert cli("run", *job(code)).returncode == status


def test_a_command_that_cannot_start():
    done = cli("run", "--", "no-such-program")
    assert (done.returncode, "Cannot start no-such-program" in done.stderr) == (2, True)


def test_lasting_nan_stops_the_job(tmp_path):
    code = """
signal.signal(signal.SIGTERM, lambda *_: (Path("stopped").write_text(str(is_lasting)), sys.exit()))
is_lasting = False
train(good + ["nan"] * 9)
time.sleep(2)
is_lasting = True
train(["nan"], 50)
time.sleep(60)
"""
    done = cli("run", "--report", "report.json", *job(code))
    assert (done.returncode, "error[nan]" in done.stderr) == (1, True)
    assert (tmp_path / "stopped").read_text() == "True"
    assert json.loads((tmp_path / "report.json").read_text())["runs"][0]["findings"][0]["step"] == 41


def test_a_hang_stops_the_job_and_leaves_no_process_behind(tmp_path):
    code = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
workers = [subprocess.Popen(["sleep", "100"], start_new_session=own) for own in (False, sys.platform == "linux")]
Path("pids").write_text(" ".join(str(pid) for pid in (os.getpid(), *(worker.pid for worker in workers))))
train(good)
for _ in range(600):
    print("heartbeat")
    time.sleep(0.1)
"""
    done = cli("run", "--hang-timeout", "2s", "--grace", "0.5", *job(code))
    assert (done.returncode, "error[hang]" in done.stderr) == (1, True)
    assert list(filter(is_alive, (tmp_path / "pids").read_text().split())) == []


@pytest.mark.parametrize(
    ("flags", "losses"), [(["--no-stop"], "['nan'] * 20"), (["--fail-on", "warning"], "['nan', 1]")]
)
def test_what_does_not_stop_a_job(flags, losses):
    done = cli("run", *flags, *job(f"train(good + {losses}); time.sleep(2); print('the end')"))
    assert (done.returncode, done.stdout.endswith("the end\n"), "[nan]" in done.stderr) == (1, True, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_reach_the_job(number):
    with start(
        "run", *job(f"signal.signal({number}, lambda *_: sys.exit(42)); train(good); time.sleep(60)")
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        process.communicate(timeout=60)
    assert process.returncode == 42


@pytest.mark.parametrize("number", ["SIGSTOP", "SIGKILL"])
def test_the_job_goes_on_when_lossdoctor_is_stuck_or_dead(tmp_path, number):
    code = f"time.sleep(0.5); os.kill(os.getppid(), signal.{number}); print('x' * 5_000_000); print('the end')"
    with start("run", *job(code), env={**os.environ, "TMPDIR": str(tmp_path)}) as process:
        assert [len(process.stdout.readline()), process.stdout.readline()] == [5_000_001, "the end\n"]
        process.kill()


def test_a_fault_in_lossdoctor_does_not_stop_the_job():
    broken = "import loss_doctor.live.follower as f, loss_doctor.__main__ as m; f.Follower.poll = None; m.main()"
    command = [sys.executable, "-c", broken, "run", *job("time.sleep(1); train(good)")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stdout.count("\n"), "No longer following" in done.stderr) == (0, 40, True)


def test_on_a_terminal_the_job_has_one_too():
    ours, theirs = os.openpty()
    code = "Path('tty').write_text(f'{sys.stdout.isatty()} {sys.stderr.isatty()}'); train(good)"
    with start("run", *job(code), stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"Not checked" not in shown:
            shown += os.read(ours, 1 << 16)
    os.close(ours)
    assert (process.returncode, Path("tty").read_text(), shown[:17]) == (0, "True True", b"step 1 loss 6.0\r\n")


def test_watch_waits_for_the_file_and_hands_over_the_diagnosis(tmp_path):
    name = "$(touch pwned).log"
    with start("watch", name, "--format", "json", "--on-failure", "cat > got.json") as process:
        assert "Waiting" in process.stderr.readline()
        write(tmp_path, lines([*falling(50), *[NAN] * 10]), name)
        output, _ = process.communicate(timeout=60)
    (alert,) = map(json.loads, output.splitlines())
    assert (process.returncode, alert["finding"]["step"]) == (1, 51)
    assert json.loads((tmp_path / "got.json").read_text())["runs"][0]["verdict"] == "failed"
    assert not (tmp_path / "pwned").exists()


def test_watch_keeps_going_until_interrupted(tmp_path):
    write(tmp_path, lines([*falling(50), *[NAN] * 10]))
    with start("watch", "run.log", "--keep-going") as process:
        assert process.stdout.readline().startswith("run.log: error[nan] Loss became NaN at step 51")
        time.sleep(1.5)
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 1


def test_watch_ends_with_a_run_that_finishes():
    assert cli("watch", SAMPLES / "healthy.log").returncode == 0


def test_a_log_that_holds_our_own_report_scans_the_same(tmp_path):
    with (tmp_path / "all.log").open("w") as log:
        start("run", *job("train(good + ['nan'] * 20); time.sleep(60)"), stdout=log, stderr=log).wait(60)
    (run,) = json.loads(cli("scan", "all.log", "--format", "json").stdout)["runs"]
    assert (run["loss"]["points"], [finding["rule"] for finding in run["findings"]]) == (60, ["nan"])


def test_watch_draws_a_live_plot_on_a_terminal(tmp_path):
    write(tmp_path, lines(falling(50)))
    ours, theirs = os.openpty()
    with start("watch", "run.log", stdout=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        while b"HEALTHY" not in shown or b"step  " not in shown:
            shown += os.read(ours, 1 << 16)
        process.kill()
    os.close(ours)
    assert b"Watching: last output" in shown
    assert "┤".encode() in shown
