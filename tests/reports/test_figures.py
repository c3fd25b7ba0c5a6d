import json
import re

import numpy as np
import pytest
from charts import SECOND, strokes
from helpers import cli, write

from loss_doctor.reports import Screen
from loss_doctor.reports.figure import Figure, Line
from loss_doctor.reports.html.plots import figures_data
from loss_doctor.reports.markdown import plot
from loss_doctor.reports.text_plot import draw

STEPS = np.arange(1.0, 101)


def level(label, value, length=100, muted=False):
    return Line(label, STEPS[:length], np.full(length, float(value)), muted)


FIGURE = Figure(
    [level("best", 1), level("*short*", 2, 50), level("rest", 3, muted=True), level("rest", 1, muted=True)], "step"
)


def test_lines_stay_apart_without_colour():
    rows = [row.plain for row in draw(FIGURE, Screen(unicode=False))]
    top, middle, bottom = (rows[n].partition("+")[2] for n in (0, 4, 8))
    assert (set(top), set(middle), set(bottom)) == ({"."}, {"o"}, {"*"})
    assert len(middle) == pytest.approx(len(bottom) / 2, abs=1)
    assert rows[-1].split() == ["**", "best", "oo", "*short*", "..", "rest"]


def test_markdown_keeps_labels_out_of_the_chart_and_invents_no_readings():
    chart, key = plot(FIGURE).split("\n\n")
    ((_, best),), ((steps, short),) = strokes(chart), strokes(chart, SECOND)
    assert (set(best), set(short), steps[-1], "short" in chart) == ({1}, {2}, 50, False)
    assert key == "🟦 best &ensp; 🟩 \\*short\\* &ensp; ⬜ rest"


@pytest.mark.parametrize("odd", [level("empty", 1, 0), level("lost", np.nan), level("point", 1, 1)])
def test_a_line_with_nothing_to_draw_leaves_the_others(odd):
    assert (draw(Figure([odd], "step"), Screen()), plot(Figure([odd], "step"))) == ([], "")
    figure = Figure([odd, level("other", 2)], "step")
    assert "·" * 30 in "".join(row.plain for row in draw(figure, Screen()))
    assert "line [2,2," in plot(figure)
    assert figures_data([figure], 50)["panels"][0]["lines"][1]["name"] == "other"


def test_steps_that_would_be_written_alike_get_no_chart():
    assert plot(Figure([Line("loss", 1e15 + STEPS, STEPS)], "step")) == ""


def test_a_curve_that_passes_the_bounds_keeps_its_values_and_leaves_the_plot():
    figure = Figure([level("sound", 1), Line("wild", STEPS, STEPS)], "step", bounds=(0, 10))
    assert (figure.scale().high, figures_data([figure], 500)["panels"][0]["lines"][1]["y"][-1]) == (10, 100)
    assert "off the scale" in plot(figure)


def test_a_series_name_never_enters_a_charts_own_code(tmp_path):
    name = 'val_acc"] injected'
    rows = (json.dumps({"step": n, "loss": 3 - n / 30, name: 0.8 if n < 30 else 0.05}) for n in range(60))
    markdown = cli("scan", write(tmp_path, "\n".join(rows), "run.jsonl"), "--format", "markdown").stdout
    charts = re.findall(r"```mermaid\n(.*?)```", markdown, re.S)
    assert charts and "injected" in markdown and not any("injected" in chart for chart in charts)
