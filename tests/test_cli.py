import csv
import io
import json
import os
import subprocess
from pathlib import Path

import pytest
from helpers import COMMAND, NAN, SAMPLES, cli, falling, lines, write

import loss_doctor

HEALTHY, BROKEN, SPIKY = (SAMPLES / name for name in ("healthy.log", "nan.log", "tensorboard-spike"))


@pytest.mark.parametrize(
    ("sample", "incidents"),
    [
        ("healthy.log", []),
        ("healthy-other-seed.log", []),
        ("tensorboard-healthy", []),
        ("wandb-healthy.wandb", []),
        ("nan.log", [("nan", 412)]),
        ("wandb-nan.wandb", [("nan", 412)]),
        ("diverged.log", [("divergence", 382)]),
        ("tensorboard-diverged", [("divergence", 382)]),
        ("tensorboard-spike", [("spike", 300)]),
    ],
)
def test_samples(sample, incidents):
    (run,) = loss_doctor.scan(SAMPLES / sample)
    assert run.loss.points == 300
    leads = [finding for finding in run.findings if finding.severity != "info" and finding.caused_by is None]
    assert [(finding.rule, finding.step) for finding in leads] == incidents


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([HEALTHY], 0),
        ([BROKEN], 1),
        ([SPIKY], 0),
        ([SPIKY, "--fail-on", "warning"], 1),
        ([SPIKY, "--fail-on", "warning", "--ignore", "spike"], 0),
        ([BROKEN, "--fail-on", "never"], 0),
        ([HEALTHY, "missing.log"], 2),
        (["missing.log", BROKEN], 1),
        (["missing.log", "--fail-on", "never"], 2),
        ([HEALTHY, "--baseline", BROKEN], 2),
        ([HEALTHY, "--tolerance", "0"], 2),
        ([HEALTHY, "--baseline", HEALTHY, "--tolerance", "5"], 2),
        ([HEALTHY, "--baseline", SAMPLES / "tensorboard-healthy", "--tolerance", "5%"], 0),
        ([HEALTHY, "--format", "yaml"], 2),
        ([HEALTHY, "--input-format", "nope"], 2),
        ([HEALTHY, "--report", "report.pdf"], 2),
        ([HEALTHY, "--report", "nowhere/report.md"], 2),
        ([HEALTHY, "--no-such-flag"], 2),
    ],
)
def test_exit_status(arguments, status):
    done = cli("scan", *arguments)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)
    assert done.stderr or status != 2


def test_json_is_strict_and_has_the_promised_fields():
    done = cli("scan", BROKEN, "notes.txt", "--format", "json")
    document = json.loads(done.stdout, parse_constant=pytest.fail)
    (run,), (error,) = document["runs"], document["errors"]
    assert (document["schema_version"], error["input"], "no such file" in error["message"]) == (1, "notes.txt", True)
    assert set(run) >= {"input", "name", "format", "verdict", "loss", "findings", "skipped", "notices"}
    assert (run["input"], run["verdict"], run["loss"]["last"]) == (str(BROKEN), "failed", "nan")
    assert set(run["loss"]) >= {"name", "points", "first", "last", "first_step", "last_step"}
    promised = "rule severity series index step epoch line file message caused_by last_good_step recovered_index "
    promised += "recovered_step evidence context causes checkpoint seconds_after size"
    assert set(run["findings"][0]) >= set(promised.split())


def test_json_is_printed_whatever_goes_wrong():
    done = cli("scan", HEALTHY, "--format", "json", "--ignore", "spikes")
    assert (done.returncode, "'spike'" in json.loads(done.stdout)["errors"][0]["message"]) == (2, True)


def test_standard_input():
    done = cli("scan", "-", input=BROKEN.read_text())
    assert (done.returncode, "standard input" in done.stdout, "step 412/600 | loss nan" in done.stdout) == (
        1,
        True,
        True,
    )


def test_colour_only_where_wanted():
    assert "\x1b" not in cli("scan", BROKEN).stdout
    assert "\x1b[" in cli("scan", BROKEN, env={**os.environ, "FORCE_COLOR": "1"}).stdout
    assert "\x1b" not in cli("scan", BROKEN, env={**os.environ, "FORCE_COLOR": "1", "NO_COLOR": "1"}).stdout


def test_reports_are_written_beside_the_output(tmp_path):
    done = cli("scan", BROKEN, *(f"--report=out.{kind}" for kind in ("md", "json", "html", "xml")))
    assert "FAILED" in done.stdout
    assert [(file.suffix, "412" in file.read_text("utf-8")) for file in sorted(tmp_path.iterdir())] == [
        (suffix, True) for suffix in (".html", ".json", ".md", ".xml")
    ]


@pytest.mark.parametrize("scanned", ["runs/state.json", "runs"])
def test_a_report_never_replaces_an_input(tmp_path, scanned):
    state = write(tmp_path, '{"loss": [3, 2, 1]}', "runs/state.json")
    done = cli("scan", scanned, "--report", "runs/../runs/state.json")
    assert (done.returncode, "is an input" in done.stderr, state.read_text()) == (2, True, '{"loss": [3, 2, 1]}')


def test_a_closed_pipe_keeps_the_exit_status():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "scan", BROKEN], stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk(tmp_path):
    import resource

    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, "scan", HEALTHY], stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (
        2,
        "lossdoctor: Cannot write to standard output: No space left on device.\n",
    )
    old = write(tmp_path, "the old report", "out.html")
    done = cli(
        "scan", HEALTHY, "--report", old, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert (done.returncode, old.read_text(), list(tmp_path.iterdir())) == (2, "the old report", [old])


def test_export(tmp_path):
    write(tmp_path, "step,loss,=cmd|loss\n1,2.5,\n2,nan,-1\n", "@run.csv")
    assert list(csv.reader(io.StringIO(cli("export", "@run.csv").stdout))) == [
        ["run", "series", "index", "step", "time", "value"],
        ["'@run.csv", "loss", "0", "1", "", "2.5"],
        ["'@run.csv", "loss", "1", "2", "", "NaN"],
        ["'@run.csv", "'=cmd|loss", "0", "2", "", "-1.0"],
    ]


def test_an_export_can_be_scanned(scan):
    exported = scan(cli("export", BROKEN).stdout, name="export.csv")
    assert (exported.loss.points, exported.findings[0].step) == (300, 412)


def test_rules_and_version():
    assert "never-started" in cli("rules").stdout
    assert "least-sigmas = 7" in cli("rules", "spike").stdout
    assert "Did you mean 'spike'" in cli("rules", "spiek").stderr
    assert cli("--version").stdout == f"lossdoctor {loss_doctor.__version__}\n"


def test_python_api(tmp_path):
    losses = [*falling(50).round(6), NAN]
    checked = loss_doctor.check(iter(losses), range(1, 52))
    (scanned,) = loss_doctor.scan(write(tmp_path, lines(losses)))
    assert isinstance(checked, loss_doctor.Diagnosis)
    assert (checked.verdict, checked.findings[0].message) == ("failed", scanned.findings[0].message)
    assert set(loss_doctor.__all__) >= {"scan", "check", "Diagnosis", "Finding", "LossDoctorError", "__version__"}


@pytest.mark.parametrize("arguments", [([],), ([1, None],), ([[1, 2]],), ([1, 2], [1]), (["x"],), ({1: 2.0, 2: 1.0},)])
def test_check_refuses_what_is_no_curve(arguments):
    with pytest.raises(loss_doctor.LossDoctorError):
        loss_doctor.check(*arguments)
