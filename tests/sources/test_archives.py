import io
import json
import tarfile
import zipfile

import pytest
from helpers import NAN, cli, falling, lines, scan_one, traceback_of, write
from jobs import job, start

import loss_doctor

MEMBERS = {
    "sweep/a.log": lines([*falling(50), NAN]),
    "sweep/b.out": lines(falling(50, seed=1)),
    "sweep/b.err": traceback_of("OSError: x"),
    "sweep/c.log": lines(falling(50, seed=2)),
    "sweep/model.pt": "loss nan\n" * 9,
}


def packed(kind, members=MEMBERS):
    data = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in members.items():
                archive.writestr(name, text)
    else:
        with tarfile.open(fileobj=data, mode=kind) as archive:
            for name, text in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


@pytest.mark.parametrize("kind", ["zip", "w", "w:gz", "w:xz"])
def test_an_archive_is_a_folder(tmp_path, kind):
    write(tmp_path, packed(kind), "logs")
    runs = loss_doctor.scan("logs")
    assert [(run.name, run.verdict) for run in runs] == [
        ("logs/sweep/a.log", "failed"),
        ("logs/sweep/b.out", "failed"),
        ("logs/sweep/c.log", "healthy"),
    ]
    assert runs[0].findings[0].evidence[-1].text == "step 51 | loss nan"


@pytest.mark.parametrize("kind", ["zip", "w:gz"])
def test_nothing_is_written_outside_the_scratch_folder(tmp_path, monkeypatch, kind):
    write(tmp_path, packed(kind, {"../../up.log": lines([2, 1]), f"{tmp_path}/root.log": lines([3, 1])}), "logs")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    assert len(json.loads(cli("scan", "logs", "--format", "json").stdout)["runs"]) == 2
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["logs", "scratch"]


@pytest.mark.parametrize("kind", ["zip", "w", "w:gz"])
def test_a_cut_archive_is_not_judged_as_whole(tmp_path, kind):
    with pytest.raises(loss_doctor.LossDoctorError, match="archive"):
        loss_doctor.scan(write(tmp_path, packed(kind)[:1100]))


def test_an_archive_in_a_folder_is_mentioned(tmp_path):
    write(tmp_path, packed("w:gz"), "out/old.tar.gz")
    write(tmp_path, lines(falling(50)), "out/train.log")
    assert scan_one("out").notices == ("Archives are opened only when named: out/old.tar.gz.",)


REFUSAL = "logs: it is an archive, which cannot be followed. Use `lossdoctor scan` on it.\n"


@pytest.mark.parametrize("kind", ["zip", "w", "w:gz"])
def test_watch_refuses_an_archive(tmp_path, kind):
    write(tmp_path, packed(kind), "logs")
    done = cli("watch", "logs")
    assert (done.returncode, done.stdout, done.stderr) == (2, "", f"lossdoctor: {REFUSAL}")


def test_watch_refuses_an_archive_that_appears_later(tmp_path):
    with start("watch", "logs") as watch:
        try:
            assert "Waiting" in watch.stderr.readline()
            write(tmp_path, packed("w:gz"), "draft").rename("logs")
            assert (watch.wait(60), watch.stderr.read()) == (2, f"lossdoctor: {REFUSAL}")
        finally:
            watch.kill()


def test_no_job_is_started_to_follow_an_archive(tmp_path):
    write(tmp_path, packed("zip"), "logs")
    done = cli("run", "--follow", "logs", *job("print('started')"))
    assert (done.returncode, done.stdout, done.stderr) == (2, "", f"lossdoctor: {REFUSAL}")


def test_a_job_outlives_the_archive_that_it_writes(tmp_path):
    write(tmp_path, packed("w:gz"), "draft")
    done = cli("run", "--follow", "logs", *job("os.rename('draft', 'logs'); train(good); print('done')"))
    assert (done.returncode, done.stdout.endswith("done\n"), REFUSAL in done.stderr) == (2, True, True)
