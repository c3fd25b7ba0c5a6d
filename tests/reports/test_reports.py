import os
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from charts import strokes
from helpers import NAN, SAMPLES, cli, falling, lines, traceback_of, write
from markdown_it import MarkdownIt
from rich.cells import cell_len

from loss_doctor import check
from loss_doctor.display.masking import masked
from loss_doctor.model.results import InputError, Outcome
from loss_doctor.pipeline import scan_paths
from loss_doctor.reports import REPORTS, Screen
from loss_doctor.settings import Settings

TOKEN = "hf_" + "a1B2" * 9
NASTY = f"[red]x[/] \x1b[2J\x1b]0;t\x07 ``` | </script><img src=x> ]]> @team #1 [a](http://x) \x01 ##[error] {TOKEN}"


def render(kind, *paths, screen=None, **settings):
    return REPORTS[kind].render(scan_paths([str(path) for path in paths], Settings(**settings)), screen or Screen())


def drawn(kind, losses, screen=None):
    return REPORTS[kind].render(Outcome((check(losses),)), screen or Screen())


@pytest.fixture
def nasty(tmp_path):
    name = "<b>`a`|b,c.log" if os.name == "posix" else "a,b.log"
    spaced = " ::set-output name=a::b" * 8
    return write(tmp_path, lines(falling(30)) + traceback_of(f"ValueError: {NASTY}{spaced}"), name)


@pytest.mark.parametrize("kind", REPORTS)
def test_no_report_holds_escapes_secrets_or_runner_commands(nasty, kind):
    text = render(kind, nasty, SAMPLES / "healthy.log")
    assert "[red]x[/]" in text.replace("\\", "")
    assert not re.search(rf"[\x01\x07\x1b]|{TOKEN}|##\[|^\s*::set-output", text, re.MULTILINE)


@pytest.mark.parametrize(
    "secret",
    [
        f"token {TOKEN}",
        "api_key='0123abcd0123abcd'",
        "Authorization: Bearer abcDEF123456ghi",
        "https://me:0123abcd@host/x",
    ],
)
def test_secrets_are_masked(secret):
    assert re.fullmatch(r"[^\d]*\*\*\*[^\d]*", masked(secret))


def test_numbers_and_paths_are_not_masked():
    line = "tokens: 123456789012345 eos_token: 2 loss_per_token=0.123456789012 saved to out/run-0123456789abcdef/a.pt"
    assert masked(line) == line


@pytest.mark.parametrize("unicode", [True, False])
@pytest.mark.parametrize("width", [40, 80])
def test_terminal_fits_its_width(nasty, width, unicode):
    text = render("terminal", SAMPLES, nasty, screen=Screen(width, unicode=unicode))
    assert max(map(cell_len, text.splitlines())) <= width
    assert text.isascii() != unicode


def test_terminal_tells_the_story_in_order():
    text = render("terminal", SAMPLES / "nan.log")
    parts = [
        "FAILED",
        "NaN │",
        "▲",
        "error[nan]",
        "nan.log:221",
        "Worth test",
        "Try:",
        "checkpoint-300",
        "Not offered",
    ]
    assert sorted(parts, key=text.index) == parts


def test_a_sweep_is_ranked_with_details_only_for_trouble():
    text = render("terminal", *(SAMPLES / name for name in ("healthy.log", "tensorboard-spike", "nan.log")))
    assert re.findall(r"  (failed|warning|healthy) ", text) == ["failed", "warning", "healthy"]
    assert re.findall(r"FAILED|WARNING|HEALTHY", text) == ["FAILED", "WARNING"]


def test_plots_keep_a_spike_of_one_step():
    losses = falling(1_000_000)
    losses[700_001] = 15
    top_row = next(row for row in drawn("terminal", losses, Screen(unicode=False)).splitlines() if " +" in row)
    assert top_row.split()[:2] == ["15", "+"]
    assert top_row.index("*") in range(54, 60)
    assert strokes(drawn("markdown", losses))[0][1].max() == 15
    assert ",700002," in (page := drawn("html", losses)) and ",15," in page


def test_plots_span_nineteen_decades_and_mark_nan():
    losses = [*np.full(100, 0.7), *np.geomspace(0.7, 1e19, 100), *[NAN] * 20]
    text = drawn("terminal", losses, Screen(unicode=False))
    plot = text.splitlines()[2:12]
    assert "xxx" in plot[0] and all("*" in row for row in plot[1:]) and "log scale" in text
    assert "log10 of loss" in (chart := drawn("markdown", losses)) and "at the top: NaN" in chart


@pytest.mark.parametrize("kind", REPORTS)
@pytest.mark.parametrize("losses", [[1], [NAN] * 3, [0] * 9, [-1e308, 1e308, 0, 5e-324], [2, 2], [-5, -1e9, 3, NAN]])
def test_odd_curves_render(kind, losses):
    assert re.search("healthy|inconclusive|failed|warning|<failure ", drawn(kind, losses), re.IGNORECASE)


def test_markdown_keeps_log_text_as_text(nasty):
    text = render("markdown", nasty, "missing_*file*")
    html = MarkdownIt("commonmark").enable("table").render(text)
    allowed = {"h2", "h3", "h4", "p", "table", "thead", "tbody", "tr", "th", "td", "ul", "li", "pre", "code", "strong"}
    assert set(re.findall(r"<(\w+)", html)) <= allowed | {"details", "summary"}
    assert html.count("<td") == 6
    assert "@team" not in re.sub(r"(?s)<pre>.*?</pre>", "", html)


def test_markdown_fits_a_comment_and_says_what_it_left_out(nasty):
    (run,) = scan_paths([str(nasty)], Settings()).diagnoses
    runs = tuple(replace(run, name=f"{n}" + "<&>é" * 300) for n in range(3000))
    text = REPORTS["markdown"].render(Outcome(runs, (InputError("x", "<" * 9000),) * 500), Screen())
    assert len(text.encode()) <= 65_536
    assert re.search(r"Left out to fit a comment: [\d,]+ table rows, \d+ input errors, details of [\d,]+ runs", text)
    assert text.count("<details>") == text.count("</details>")


@pytest.mark.parametrize(("gate", "failures"), [("error", 2), ("warning", 3), ("never", 0)])
def test_junit_follows_the_gate(nasty, gate, failures):
    paths = (nasty, SAMPLES / "nan.log", SAMPLES / "tensorboard-spike", SAMPLES / "healthy.log", "missing")
    root = ElementTree.fromstring(render("junit", *paths, fail_on=gate))
    assert (len(root), root.get("failures"), root.get("errors")) == (5, str(failures), "1")
    assert len(root.findall(".//failure")) == failures


def test_junit_says_why_in_the_content_too():
    root = ElementTree.fromstring(render("junit", SAMPLES / "healthy.log", "missing", ignore=("spike",)))
    of_a_diff = ElementTree.fromstring(cli("diff", "missing", SAMPLES / "healthy.log", "--format=junit").stdout)
    for element in (root.find(".//error"), root.find(".//skipped"), of_a_diff.find(".//error")):
        assert element.text and element.text == element.get("message")


def test_github_annotations_and_summary(tmp_path, nasty):
    summary = write(tmp_path, "earlier step\n", "summary.md")
    write(tmp_path, (SAMPLES / "nan.log").read_bytes(), "a,b:c.log")
    done = cli("scan", "a,b:c.log", "--format", "github", env={**os.environ, "GITHUB_STEP_SUMMARY": str(summary)})
    assert done.stdout.startswith("::error file=a%2Cb%3Ac.log,line=221,title=lossdoctor nan::")
    assert (done.returncode, len(done.stdout.splitlines())) == (1, 2)
    assert re.match(r"earlier step\n\n## . lossdoctor: 1 failed", summary.read_text("utf-8"))


def test_github_stays_within_its_limits():
    text = render("github", *[SAMPLES / "nan.log"] * 13)
    assert (text.count("::error "), "3 more are past" in text) == (10, True)


def test_html_is_small_for_ten_million_readings():
    assert len(drawn("html", falling(10_000_000)).encode()) < 2_000_000


def test_a_cause_does_not_repeat_its_symptom():
    text = " ".join(cli("scan", SAMPLES / "no_zero_grad.log").stdout.split())
    assert (text.count("climbed smoothly"), "Likely cause: grad_norm climbed smoothly" in text) == (1, True)
