import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from charts import MUTED, strokes
from helpers import NAN, SAMPLES, falling, lines, write

from loss_doctor.display.wording import number
from loss_doctor.model.results import Evidence, Outcome
from loss_doctor.pipeline import scan_paths
from loss_doctor.reports import REPORTS, Screen
from loss_doctor.settings import Settings

FOR_PEOPLE = [kind for kind in REPORTS if kind != "json"]


def log(seed, factor=1.0, length=400):
    evaluations = [loss * factor if n % 40 == 39 else None for n, loss in enumerate(falling(noise=0) + 0.5)]
    return lines(falling(seed=seed)[:length], val_loss=evaluations)


@pytest.fixture
def compared(tmp_path):
    def scan(*logs, baseline=None, **settings):
        paths = [str(write(tmp_path, text, f"new{n}.log")) for n, text in enumerate(logs)]
        old = str(write(tmp_path, baseline or log(0), "old.log"))
        return scan_paths(paths, Settings().updated(baseline=[old], **settings))

    return scan


@pytest.mark.parametrize("kind", FOR_PEOPLE)
@pytest.mark.parametrize("factors", [[1.01], [1.3], [1.01, 1.3]], ids=["passes", "fails", "both"])
def test_every_report_gives_the_numbers(compared, kind, factors):
    outcome = compared(*(log(1, factor) for factor in factors))
    text = REPORTS[kind].render(outcome, Screen(100))
    for run in outcome.diagnoses:
        for comparison, steps in zip(run.comparison, ("steps 301-400", "steps 320-400"), strict=True):
            parts = (comparison.series, *map(number, (comparison.value, comparison.baseline, comparison.limit)), steps)
            assert any(all(part in line for part in parts) for line in re.split("\n|%0A", text))


def test_json_has_the_comparison_of_a_pass(compared):
    (run,) = json.loads(REPORTS["json"].render(compared(log(1)), Screen()))["runs"]
    assert [
        (comparison["series"], comparison["first_step"], comparison["last_step"]) for comparison in run["comparison"]
    ] == [
        ("loss", 301, 400),
        ("val_loss", 320, 400),
    ]
    assert all(
        max(comparison["value"], comparison["baseline"]) < comparison["limit"] for comparison in run["comparison"]
    )


@pytest.mark.parametrize("kind", FOR_PEOPLE)
def test_a_partial_run_says_so(compared, kind):
    assert "of 400" in REPORTS[kind].render(compared(log(1), log(2, length=200)), Screen())


def test_plots_draw_the_baseline_of_each_series(compared):
    outcome = compared(log(1, 1.3))
    terminal, markdown, html = (
        REPORTS[kind].render(outcome, Screen(unicode=False)) for kind in ("terminal", "markdown", "html")
    )
    assert terminal.count(".. baseline") == 2 and "." * 20 in terminal
    ((_, theirs),), ((_, ours),) = strokes(markdown, MUTED), strokes(markdown)
    assert ours[-1] / theirs[-1] == pytest.approx(1.3, abs=0.001)
    (data,) = json.loads(re.search(r'id="data">(.*?)</script>', html)[1])
    assert [panel["lines"][-1]["colour"] for panel in data["panels"]] == ["baseline-0"] * 2


@pytest.mark.parametrize("tolerance", [0, 0.03])
@pytest.mark.parametrize(
    "losses",
    [[3], [NAN] * 3, [0] * 30, [-1e308, 1e308] * 15, [*falling(50), *[NAN] * 20], -falling(30)],
    ids=["one", "nan", "zero", "huge", "broken", "negative"],
)
def test_odd_curves_render_against_a_baseline(compared, losses, tolerance):
    outcome = compared(lines(np.array(losses, float)), tolerance=tolerance)
    assert all("new0.log" in "".join(report.render(outcome, Screen()).split()) for report in REPORTS.values())
    assert len(outcome.diagnoses) == 1


def test_one_path_given_twice_stays_apart():
    outcome = scan_paths([str(SAMPLES / "nan.log")] * 2 + ["missing"] * 2, Settings())
    cases = ElementTree.fromstring(REPORTS["junit"].render(outcome, Screen())).findall(".//testcase")
    assert len({(case.get("classname"), case.get("name")) for case in cases}) == len(cases) == 4
    assert len(set(re.findall("^### .*", REPORTS["markdown"].render(outcome, Screen()), re.MULTILINE))) == 2


def test_runs_of_one_name_are_told_apart_by_their_input(scan):
    run = scan(log(0))
    runs = [("a", "x"), ("a", "y"), ("b", "x"), ("b", "x"), ("b (2)", "x")]
    outcome = Outcome(tuple(replace(run, name=name, input=given) for name, given in runs))
    assert [diagnosis.name for diagnosis in outcome.diagnoses] == ["a (x)", "a (y)", "b", "b (3)", "b (2)"]


def test_junit_lists_only_the_skipped_rules_that_weaken_a_pass():
    outcome = scan_paths([str(SAMPLES / "healthy.log")], Settings().updated(ignore=["spike"]))
    root = ElementTree.fromstring(REPORTS["junit"].render(outcome, Screen()))
    assert [case.get("name") for case in root.findall(".//testcase[skipped]")] == ["spike"]


def test_a_stack_keeps_its_shape(scan):
    run = scan(lines([*falling(30), *[NAN] * 20]))
    stack = (f'  File "/{"long/" * 40}net.py", line 9 in __call__', "    barrier()")
    found = replace(run.findings[0], evidence=tuple(map(Evidence, stack)), context=stack)
    outcome = Outcome((replace(run, findings=(found,)),))
    terminal, markdown = (REPORTS[kind].render(outcome, Screen()) for kind in ("terminal", "markdown"))
    assert "\n      barrier()\n" in terminal and terminal.count("__call__") == 2
    assert ">     barrier()" in markdown and "\n- barrier()" in markdown
