"""Files as people save them give the same result as a clean one."""

import bz2
import gzip
import json
import lzma

import pytest
import zstandard
from helpers import NAN, falling, lines, write

from loss_doctor.readers.base import ReadOptions
from loss_doctor.sources.discovery import Discovery

LOSSES = [*falling(60).round(4).tolist(), NAN, NAN]
CLEAN = {
    "text": "Début de l'entraînement\n" + lines(LOSSES),
    "csv": "step,loss,note\n" + "".join(f"{n + 1},{loss},é\n" for n, loss in enumerate(LOSSES)),
    "jsonl": "".join(json.dumps({"step": n + 1, "loss": loss}) + "\n" for n, loss in enumerate(LOSSES)),
    "json": json.dumps({"log_history": [{"step": n + 1, "loss": loss} for n, loss in enumerate(LOSSES)]}, indent=1),
}
SAVED_AS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in two members": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "gzip with no end": lambda text: gzip.compress(text.encode())[:-8],
    "bz2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zstd": lambda text: zstandard.compress(text.encode()),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "latin-1": lambda text: text.encode("latin-1"),
    "stray bytes": lambda text: text.encode().replace("é".encode(), b"\xff\x80"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
}


def gist(diagnosis):
    findings = [(finding.rule, finding.index, finding.step) for finding in diagnosis.findings]
    return diagnosis.loss.points, diagnosis.loss.first, findings


@pytest.mark.parametrize("save", SAVED_AS)
@pytest.mark.parametrize("kind", CLEAN)
def test_encodings_and_compression(scan, kind, save):
    assert gist(scan(SAVED_AS[save](CLEAN[kind]), name="data")) == (62, LOSSES[0], [("nan", 60, 61)])


@pytest.mark.parametrize("save", ["gzip", "powershell", "bom"])
def test_lines_are_quoted_from_a_transformed_file(scan, save):
    proof = scan(SAVED_AS[save](CLEAN["text"])).findings[0].evidence[-1]
    assert (proof.line, proof.text) == (62, "step 61 | loss nan")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", "\t").replace(".", ","),
        lambda text: text.replace(",", " ,   "),
        lambda text: text.replace("step,loss", "STEP,LOSS"),
        lambda text: "Results of run 7\n\n" + text,
        lambda text: text.replace("\n30,", "\n,,\nstep,loss,note\n30,"),
        lambda text: "\n".join('"' + row.replace(",", '","') + '"' for row in text.splitlines()),
        lambda text: text.replace("é", '"two\nlines, quoted"'),
        lambda text: text.replace("nan", "-nan(ind)"),
        lambda text: text + "63,0.",
    ],
)
def test_tables_as_spreadsheets_save_them(scan, change):
    assert gist(scan(change(CLEAN["csv"]), name="data")) == (62, LOSSES[0], [("nan", 60, 61)])


def test_points_that_group_thousands_in_steps(scan):
    assert scan("step;loss\n990;2,5\n1.000;2,25\n1.010;nan\n").findings[0].step == 1010


@pytest.mark.parametrize(("kind", "cut", "points"), [("jsonl", 4, 61), ("json", 12, 61), ("json", 4, 62)])
def test_json_cut_off_by_a_killed_job(scan, kind, cut, points):
    diagnosis = scan(CLEAN[kind][:-cut], name="data")
    assert gist(diagnosis) == (points, LOSSES[0], [("nan", 60, 61)])
    assert "cut off" in diagnosis.notices[0]


@pytest.mark.parametrize(
    ("form", "encoding"),
    [("époque {} perte {:.4f} – “ok”", "cp1252"), ("Época {} pérdida {:.4f}", "cp1252"), ("迭代次数: {}, 损失: {:.4f}", "gbk")],
)  # fmt: skip
@pytest.mark.parametrize("opening", ["", "a first line\n" * 100_000], ids=["at once", "after a megabyte of ASCII"])
def test_words_in_an_older_encoding_are_understood_and_quoted(scan, form, encoding, opening):
    text = opening + "".join(form.format(n + 1, loss) + "\n" for n, loss in enumerate(LOSSES))
    diagnosis = scan(text.encode(encoding))
    assert gist(diagnosis) == (62, LOSSES[0], [("nan", 60, 61)])
    assert diagnosis.findings[0].evidence[-1].text == form.format(61, NAN)


SENTENCE = "In the end it was a loss of 12 men at step 7 of the way home, and the error killed 3 more\n"


@pytest.mark.parametrize("count", [30, 20_000], ids=["line by line", "in bulk"])
def test_sentences_hold_no_readings_but_may_tell_of_a_death(scan, count):
    prose = "".join(SENTENCE.replace("men", "".join(chr(97 + int(digit)) for digit in str(n))) for n in range(count))
    death = "mpirun noticed that process rank 2 with PID 0 on the node exited on signal 9 (Killed).\n"
    diagnosis = scan(lines(LOSSES[:60]) + prose + death)
    assert (diagnosis.loss.points, [finding.rule for finding in diagnosis.findings]) == (60, ["crash"])


def test_short_texts_are_passed_over_and_short_logs_are_not(tmp_path):
    texts = {"a.txt": SENTENCE, "b.txt": "3 0.25 0.5\n", "c.txt": "Killed\n", "d.txt": "step,loss\n1,nan\n"}
    for name, text in texts.items():
        write(tmp_path, text, name)
    found = Discovery(tmp_path, ReadOptions()).groups()
    assert [group.place.name for group in found] == ["c.txt", "d.txt"]


@pytest.mark.parametrize(
    ("last_row", "readings"),
    [("30" + ",0.9" * 6, 30), ("30" + ",nan" * 6, 31), ("30" + ",8e7" * 6, 31), ("30,0.9", 31)],
)
def test_a_closing_summary_with_fewer_cells_is_left_out(scan, last_row, readings):
    rows = "".join(f"{n},{1 / (n + 1):.4f},0.5,0.1,1,2,3,4,5\n" for n in range(30))
    diagnosis = scan(f"epoch,loss,precision,lr,a,b,c,d,e\n{rows}{last_row}\n", "results.csv")
    assert diagnosis.loss.points == readings
    assert any("Line 32 has fewer cells" in notice for notice in diagnosis.notices) == (readings == 30)


def test_rows_that_often_lack_their_last_cells_are_all_read(scan):
    rows = "".join(f"{n},{1 / (n + 1):.4f}{',0.5' * (n % 2)}\n" for n in range(31))
    assert scan(f"epoch,loss,val_loss\n{rows}", "results.csv").loss.points == 31


def test_a_line_that_is_cut_off_below_a_narrow_row_is_left_out(scan):
    rows = "".join(f"{n},0.3,1,2,3,4,5,6,7\n" for n in range(30))
    diagnosis = scan(f"epoch,loss,a,b,c,d,e,f,g\n{rows}30,0.3,1,2,3,4,5\n31,3", "results.csv")
    assert (diagnosis.loss.points, diagnosis.loss.last) == (31, 0.3)
