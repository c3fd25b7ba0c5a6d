import os
import shutil

import numpy as np
import pytest
from helpers import SAMPLES, cli, falling, lines, traceback_of, write

from loss_doctor.reports.figure import Figure, Line
from loss_doctor.reports.html.page import document, plot_box
from loss_doctor.reports.html.plots import figure_data

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
if not os.environ.get("LOSSDOCTOR_REQUIRE_BROWSER"):
    pytest.importorskip("playwright")
    pytestmark = pytest.mark.skipif(BROWSER is None, reason="no Chromium on PATH")

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=QUIET)


@pytest.fixture
def open_report(browser, tmp_path):
    trouble, pages = [], []

    def open_it(*arguments, scheme="light", command="scan"):
        cli(command, *arguments, "--report", "report.html")
        pages.append(page := browser.new_page(color_scheme=scheme, offline=True))
        page.on("pageerror", trouble.append)
        page.on("console", trouble.append)
        page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        page.wait_for_selector("canvas[data-view]")
        return page

    yield open_it
    for page in pages:
        page.close()
    assert trouble == []


def test_hover_zoom_and_log_scale(open_report):
    page = open_report(SAMPLES / "diverged.log", "--baseline", SAMPLES / "healthy.log")
    names = [text.split(" ")[0] for text in page.locator(".legend span").all_inner_texts()]
    assert names == ["loss", "trend", "baseline", "val_loss", "baseline", "grad_norm", "lr"]
    canvases = page.locator("canvas")
    canvases.first.scroll_into_view_if_needed()
    box = canvases.first.bounding_box()
    page.mouse.move(box["x"] + 64, box["y"] + 100)
    assert page.inner_text(".position") == "step 2"
    assert page.locator(".legend span").first.inner_text() == "loss: 2.421"

    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 100)
    page.mouse.up()
    (view,) = {canvas.get_attribute("data-view") for canvas in canvases.all()}
    assert 100 < float(view.split(",")[1]) < 200
    page.get_by_text("Reset zoom").click()
    assert canvases.last.get_attribute("data-view") == "2,600"

    logarithmic = canvases.first.screenshot()
    page.get_by_label("log scale").uncheck()
    assert canvases.first.screenshot() != logarithmic


def test_the_diagnosis_is_on_the_first_screen_above_the_plots(open_report):
    page = open_report(SAMPLES / "diverged.log")
    incident, plot = (page.locator(name).first.bounding_box() for name in (".incident", "canvas"))
    assert incident["y"] + incident["height"] < min(plot["y"], page.viewport_size["height"])


def test_light_and_dark(open_report):
    colours = [
        open_report(SAMPLES / "nan.log", scheme=scheme).evaluate("getComputedStyle(document.body).backgroundColor")
        for scheme in ("light", "dark")
    ]
    assert colours == ["rgb(255, 255, 255)", "rgb(13, 17, 23)"]


def test_a_sweep_sorts(open_report):
    page = open_report(*(SAMPLES / name for name in ("nan.log", "diverged.log", "healthy.log")))
    page.get_by_role("button", name="Last loss").click()
    assert page.locator("td:nth-child(5)").all_inner_texts() == ["0.211", "653", "NaN"]
    page.get_by_role("button", name="Last loss").click()
    assert page.locator("td:nth-child(5)").first.inner_text() == "NaN"


def test_a_row_and_its_curve_highlight_each_other(browser):
    lines = [Line(f"run {n}", np.arange(50.0), np.full(50, n + 1.0), muted=n > 1) for n in range(9)]
    rows = "".join(f'<tr data-line="{n}"><td>{n}</td></tr>' for n in range(9))
    page = browser.new_page()
    page.set_content(document("", [plot_box(0), f"<table>{rows}</table>"], [figure_data(Figure(lines, "step"), 50)]))
    canvas = page.wait_for_selector("canvas[data-view]")
    page.hover("tr[data-line='4']")
    assert (canvas.get_attribute("data-lit"), page.inner_text(".position")) == ("4", "run 4")
    canvas.hover(position={"x": 300, "y": 20})
    assert page.locator("tr.lit").all_inner_texts() == ["8"]
    page.close()


def test_a_ranking_keeps_rows_and_curves_together_when_sorted_and_scrolled(open_report):
    page = open_report(SAMPLES / "sweep", command="compare")
    page.get_by_role("button", name="lr").click()
    assert page.locator("td:nth-child(6)").all_inner_texts()[::4] == ["0.001", "0.01", "0.3", "1"]
    page.locator("tr", has_text="run16").hover()
    canvas = page.locator("canvas")
    assert (page.inner_text(".position"), canvas.bounding_box()["y"] >= 0) == ("run16", True)
    canvas.hover(position={"x": 900, "y": 255})
    assert page.inner_text("tr.lit td:nth-child(2)") == page.inner_text(".position").partition(":")[0] != "run16"
    assert page.locator("tr.lit").bounding_box()["y"] > page.locator(".ranking").bounding_box()["y"]


def test_log_text_is_not_run(open_report, tmp_path):
    attack = "</script><img src=x onerror=console.log(1)>"
    rows = "".join(f'{{"step": {n}, "{attack} loss": {loss}}}\n' for n, loss in enumerate(falling(30)))
    page = open_report(
        write(tmp_path, rows, "a.jsonl"), write(tmp_path, lines([2, 1]) + traceback_of(f"KeyError: {attack}"))
    )
    assert (page.locator("img").count(), attack in page.inner_text("pre")) == (0, True)
