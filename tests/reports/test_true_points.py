"""Whatever a run logged, a drawn point is one of its readings at its own step, or is labelled as a mean."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from charts import ONSET, strokes
from helpers import NAN, SAMPLES, falling, lines, scan_one, write
from hypothesis import given, settings
from hypothesis import strategies as st

import loss_doctor
from loss_doctor.model.results import Outcome
from loss_doctor.reports import REPORTS, Screen
from loss_doctor.reports.figure import Figure, Line
from loss_doctor.reports.html.plots import run_data
from loss_doctor.reports.html.points import thinned
from loss_doctor.reports.mermaid import chart
from loss_doctor.reports.plots import comparison_figure, main_figure


@st.composite
def logs(draw):
    """A log with any mix of spikes, NaN, a blow-up and a restart, and the readings of each of its series."""
    count, every = draw(st.integers(30, 1500)), draw(st.sampled_from([1, 10]))
    losses, norms = falling(count, seed=draw(st.integers(0, 9))), falling(count, 0.1, seed=11)
    for place in draw(st.lists(st.integers(1, count - 1), max_size=4)):
        losses[place], norms[place] = draw(st.sampled_from([40.0, NAN, np.inf])), 90.0
    if draw(st.booleans()):
        losses[draw(st.integers(count // 2, count - 1)) :] *= draw(st.sampled_from([300.0, NAN]))
    steps = every * np.arange(1, count + 1)
    if draw(st.booleans()):
        steps[2 * count // 3 :] -= every * (count // 5)
    text, logged = "", {"loss": set(), "grad_norm": set(), "val_loss": set()}
    for n, (step, loss, norm) in enumerate(zip(steps.tolist(), losses.round(4), norms.round(4), strict=True)):
        values = {"loss": loss, "grad_norm": norm} | ({"val_loss": round(1.1 * loss, 4)} if n % 7 == 6 else {})
        text += f"step {step} " + " ".join(f"{name} {value}" for name, value in values.items()) + "\n"
        for name, value in values.items():
            logged[name].add(reading(step, value))
    return text, logged


def reading(step, value):
    return float(step), f"{float(value):.7g}"


def series_in(label):
    return "loss" if label.startswith("median") else label.partition(",")[0]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(logs(), st.sampled_from([80, 700, 48_000]))
def test_every_point_is_a_reading_at_its_own_step(log, points):
    text, logged = log
    with tempfile.TemporaryDirectory() as folder:
        diagnosis = scan_one(write(Path(folder), text))
    data, _ = run_data(diagnosis, points)
    drawn = [
        (line["name"], line["x"], line.get("step", line["x"]), line["y"])
        for panel in json.loads(json.dumps(data, allow_nan=False))["panels"]
        for line in panel["lines"]
    ]
    for findings in ([], *([finding] for finding in diagnosis.findings[:3])):
        figure = main_figure(diagnosis, findings, close_up=True)
        drawn += [(line.name, line.x, line.x if line.step is None else line.step, line.value) for line in figure.lines]
    for label, x, steps, values in drawn:
        assert set(map(reading, steps, values)) <= logged[series_in(label)], label
        assert list(x) == sorted(x)
    if data["axis"] == "step":
        for start, _, _, _, key in data["marks"]:
            assert diagnosis.findings[key].step in (start, None)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from([1, 1, 1, 7]), st.sampled_from([*range(1, 10), NAN])), min_size=2, max_size=300)
)
def test_a_chart_draws_readings_or_says_that_it_does_not(rows):
    gaps, values = np.array(rows, float).T
    x = gaps.cumsum()
    if (drawn := chart(Figure([Line("loss", x, values)], "step"))) is None:
        assert np.isnan(values).all()
        return
    curves = strokes(drawn.code)
    assert max(heights.max() for _, heights in curves) == np.nanmax(values)
    for steps, heights in curves:
        nearest = np.abs(steps[:, None] - x).argmin(axis=1)
        is_logged = np.allclose(x[nearest], steps, atol=0.002 * x[-1]) and (values[nearest] == heights).all()
        assert is_logged or "in each stretch" in drawn.code


def test_a_long_line_keeps_its_spike_and_all_readings_around_a_finding():
    values = falling(200_000)
    values[[30_000, 88_887]], values[150_000:150_003] = 15, NAN
    kept = thinned(Line("loss", np.arange(1.0, 200_001), values), 8000, [88_888])
    assert len(kept.x) <= 8000
    assert {30_001, *range(88_588, 89_189), 150_000, 150_001, 150_003, 150_004} <= set(kept.x)


def test_baselines_are_as_logged_or_labelled_as_means(tmp_path):
    theirs = falling(400, seed=1).round(6)
    (run,) = loss_doctor.scan(
        write(tmp_path, lines(1.3 * falling(400))), baseline=write(tmp_path, lines(theirs), "b.log")
    )
    (panel,) = run_data(run, 48_000)[0]["panels"]
    (comparison,) = run.comparison
    assert panel["lines"][-1]["y"] == pytest.approx(theirs, abs=1e-6)
    assert panel["limit"] == (comparison.first_step, comparison.last_step, comparison.limit)
    assert [line.name for line in comparison_figure(comparison, run).lines] == ["loss (mean)", "baseline (mean)"]


def markdown(diagnosis):
    return REPORTS["markdown"].render(Outcome((diagnosis,)), Screen())


def test_markdown_charts_the_series_at_fault(tmp_path):
    epochs = np.arange(1, 41)
    held_out = 2 * np.exp(-epochs / 6) + 0.3 + 0.04 * (epochs - 14).clip(0)
    rows = (f"Epoch {n} train_loss {2 * np.exp(-n / 8):.4f} val_loss {held_out[n - 1]:.4f}\n" for n in epochs)
    text = markdown(scan_one(write(tmp_path, "".join(rows), f"{'a-long-folder/' * 12}run.log")))
    assert "🟦 val_loss &ensp; 🟩 train_loss &ensp; 🟧 onset at epoch 14" in text
    assert re.search(r"^\| 🟡 warning \| .{1,48} \| overfitting at epoch 14 \|", text, re.MULTILINE)
    assert strokes(text, ONSET)[0][0] == pytest.approx([14] * 3, abs=0.1)
    assert 'y-axis "log10 of KL"' in markdown(scan_one(SAMPLES / "grpo_collapse.log"))


def test_a_restart_is_drawn_at_its_step(scan):
    text = lines([*falling(100), *[NAN] * 20]) + "Resuming from checkpoint-80\n" + lines(falling(200)[80:], first=81)
    figure = main_figure(scan(text), [])
    spans = [(line.label, line.x[0], line.x[-1]) for line in figure.lines]
    assert (figure.x_name, figure.restarts) == ("step", [81])
    assert spans == [("loss", 1, 200), ("loss, before a restart", 80, 120)]
