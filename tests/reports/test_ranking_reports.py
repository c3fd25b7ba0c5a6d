from dataclasses import replace
from xml.etree import ElementTree

import pytest
from helpers import SAMPLES, traceback_of
from markdown_it import MarkdownIt
from rich.cells import cell_len
from sweeps import compared, curve, log_of, write_run

from loss_doctor.reports import REPORTS, Screen
from loss_doctor.reports.markdown import MOST_CHARACTERS
from loss_doctor.reports.ranking.base import short_names

PATTERN = "All 8 runs with lr of 0.3 or more failed or stalled; none of the other 8 did."


@pytest.fixture(scope="module")
def sample():
    return compared(SAMPLES / "sweep")


@pytest.mark.parametrize("kind", ["terminal", "markdown", "html", "github"])
def test_each_report_gives_the_answers(sample, kind):
    text = " ".join(REPORTS[kind].render(sample, Screen()).split())
    assert "has the lowest val_loss: 0.2758 at step 240." in text
    assert PATTERN in text
    assert "The lead is within the noise" in text


def test_the_terminals_table(sample):
    rows = [line.split() for line in REPORTS["terminal"].render(sample, Screen(100)).splitlines()]
    head = rows.index(["#", "run", "verdict", "best", "step", "lr", "batch_size", "weight_decay", "seed"])
    assert rows[head + 1] == ["1", "run07", "healthy", "0.2758", "240", "0.01", "128", "0", "7"]
    assert rows[head + 9][:3] == ["9", "run12", "stalled"]


@pytest.mark.parametrize("screen", [Screen(40), Screen(60, unicode=False)])
def test_a_narrow_terminal_says_what_it_leaves_out(sample, screen):
    text = REPORTS["terminal"].render(sample, screen)
    assert max(map(cell_len, text.splitlines())) <= screen.width
    assert "weight_decay" in text.partition("Not shown:")[2]
    assert screen.unicode or text.isascii()


@pytest.mark.parametrize(
    ("paths", "short"),
    [
        (["s/a.log"], ["a.log"]),
        (["s/a.log", "s/a.csv"], ["a.log", "a.csv"]),
        (["s/a.log", "s/b.log"], ["a", "b"]),
        (["s/lr=0.1/x/train.log", "s/wd=0.1/x/train.log"], ["lr=0.1", "wd=0.1"]),
        (["chart.csv: one", "chart.csv: two"], ["one", "two"]),
    ],
)
def test_runs_are_called_by_the_part_that_differs(sample, paths, short):
    runs = tuple(replace(sample.ranking.runs[0], name=path) for path in paths)
    assert short_names(replace(sample.ranking, runs=runs)) == short


def test_junit_fails_nothing_without_a_gate(sample):
    root = ElementTree.fromstring(REPORTS["junit"].render(sample, Screen()))
    assert (len(root), root.get("failures")) == (16, "0")


@pytest.mark.parametrize("kind", ["terminal", "markdown", "html"])
def test_a_sweep_in_which_nothing_started(tmp_path, kind):
    write_run(tmp_path / "a", traceback_of("KeyError: 1"))
    assert "None, since every run failed or has no loss." in REPORTS[kind].render(compared("a"), Screen())
    report = REPORTS[kind].render(compared("missing"), Screen())
    assert kind == "terminal" or "1 not judged" in report


def test_settings_stay_text_and_a_large_sweep_fits_a_comment(tmp_path):
    attack = "<img src=x> | [a](b) \x1b[2J"
    for n in range(45):
        write_run(
            tmp_path / f"s/<i>{n}",
            log_of(curve(1 + n / 99, 20), 5),
            {f"{attack}{k}": f"{attack * 20}"[n:] for k in range(12)},
        )
    sweep = compared("s")
    markdown, html, terminal = (REPORTS[kind].render(sweep, Screen()) for kind in ("markdown", "html", "terminal"))
    rendered = MarkdownIt("commonmark").enable("table").render(markdown)
    assert len(markdown.encode()) <= MOST_CHARACTERS
    assert "Left out to fit a comment: 4 settings, " in markdown
    assert "<table>" in rendered
    assert not any(
        mark in text
        for mark in ("<img", "<i>", '<a href="b', "\x1b")
        for text in (rendered, html.partition("<script")[0])
    )
    assert "\x1b" not in terminal
    assert "Not shown: 5 runs" in terminal
