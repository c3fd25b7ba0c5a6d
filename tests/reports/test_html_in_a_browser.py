import json
import os
import re
from functools import cache
from itertools import combinations, pairwise

import numpy as np
import pytest
from browsers import BROWSERS, DESKTOP, PHONE, programs, started
from helpers import NAN, SAMPLES, cli, event_file, falling, lines, traceback_of, write

# One worker takes them all, so that each browser starts once and each report is built once.
pytestmark = pytest.mark.xdist_group("browsers")

SPIKE, BLOW_UP = 88_888, 150_000
SPIKES = [400 + 130 * n for n in range(12)]
MARKUP = "</script><img src=x onerror=console.log(1)>"
LINE_OF_TEXT = 12  # pixels, the size of a plot's font


def long_run(folder):
    steps = np.arange(1, 200_001)
    losses, norms = falling(len(steps)), 1 + 0.1 * np.random.default_rng(1).random(len(steps))
    losses[steps == SPIKE], norms[steps == SPIKE] = 9, 80
    losses[steps >= BLOW_UP] *= 50
    return ["scan", write(folder, lines(losses, grad_norm=norms))]


def spiky_run(folder):
    losses = falling(2000)
    losses[np.array(SPIKES) - 1] *= 6
    return ["scan", write(folder, lines(losses))]


def rolled_back_run(folder):
    """It turns NaN at step 600,000, and starts again from 550,000."""
    losses = falling(100).tolist()
    first = [(10_000 * (n + 1), losses[n] if n < 59 else NAN) for n in range(63)]
    second = [(10_000 * (n + 1), losses[n]) for n in range(54, 100)]
    for number, attempt in enumerate((first, second)):
        events = event_file([("train/loss", *reading) for reading in attempt], start=1.7e9 + 1000 * number)
        write(folder, events, f"run/events.out.tfevents.{1_700_000_000 + 1000 * number}.host")
    return ["scan", "run"]


def run_with_baselines(folder):
    baselines = [write(folder, lines(falling(seed=seed)), f"seed{seed}.log") for seed in (1, 2)]
    return ["scan", write(folder, lines(1.4 * falling())), *(f"--baseline={path.name}" for path in baselines)]


def many_runs(folder):
    """The first 110 fail."""
    for n in range(130):
        ending = [NAN] * 5 if n < 110 else []
        write(folder, lines([*falling(60, seed=n), *ending]), f"runs/run{n:03}.log")
    return ["scan", "runs"]


def mixed_runs(folder):
    for name in ("nan.log", "diverged.log", "healthy.log"):
        write(folder, (SAMPLES / name).read_bytes(), f"runs/{name}")
    return ["scan", "runs"]


def runs_with_markup(folder):
    rows = "".join(json.dumps({"step": n, f"{MARKUP} loss": loss}) + "\n" for n, loss in enumerate(falling(30)))
    return ["scan", write(folder, rows, "a.jsonl"), write(folder, lines([2, 1]) + traceback_of(f"KeyError: {MARKUP}"))]


# Each writes its logs, and gives the command's arguments.
REPORTS = {
    "long": long_run,
    "spiky": spiky_run,
    "rolled back": rolled_back_run,
    "baselines": run_with_baselines,
    "many": many_runs,
    "mixed": mixed_runs,
    "markup": runs_with_markup,
    "infinite": lambda folder: ["scan", write(folder, lines([*falling(50), NAN, np.inf]))],
    "diverged": lambda _: ["scan", SAMPLES / "diverged.log"],
    "sweep": lambda _: ["compare", SAMPLES / "sweep"],
    "diff": lambda _: ["diff", SAMPLES / "refactor/before.log", SAMPLES / "refactor/summed.log"],
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    @cache
    def build(name):
        folder = tmp_path_factory.mktemp("report")
        result = cli(*REPORTS[name](folder), "--report", "report.html", cwd=folder)
        assert result.returncode in (0, 1), result.stderr
        return folder / "report.html"

    return build


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    if programs(request.param) is None:
        stop = pytest.fail if os.environ.get("LOSSDOCTOR_REQUIRE_BROWSER") else pytest.skip
        stop(f"needs selenium, and {request.param} and {BROWSERS[request.param][1]} on PATH")
    with started(request.param) as page:
        page.watch()
        yield page


@pytest.fixture
def show(browser, report):
    """Opens a report. The test fails if the page has an error, writes to the console or asks for anything."""

    def open_it(name, **options):
        browser.open(report(name), **options)
        return browser

    yield open_it
    assert browser.trouble() == []


@pytest.fixture
def framed(browser, report):
    """Opens a report in a frame, whose attributes can set its colour scheme or turn its scripts off."""

    def open_it(name, attributes):
        frame = f'<iframe src="report.html" width="1000" height="600" {attributes}></iframe>'
        browser.open(write(report(name).parent, frame, "frame.html"))
        browser.driver.switch_to.frame(0)
        return browser

    yield open_it
    browser.driver.switch_to.default_content()


def number(text):
    return float(text.replace(",", ""))


def readings(page):
    """The value and the step that the readouts give for each series."""
    found = (re.fullmatch(r"(.*): (\S+) at step ([\d,]+)", text).groups() for text in page.texts(".readout div"))
    return {name: (number(value), number(step)) for name, value, step in found}


def words(texts):
    return [label["text"] for label in texts]


def overprinted(texts):
    return [
        (a["text"], b["text"])
        for a, b in combinations(texts, 2)
        if a["left"] < b["right"] and b["left"] < a["right"] and abs(a["y"] - b["y"]) < LINE_OF_TEXT
    ]


def longest_curve(page, panel=0):
    curve = max(page.curves(panel), key=lambda curve: len(curve["steps"]))
    return np.round(curve["steps"]), np.array(curve["heights"])


def column(page, title):
    return page.texts(f"td:nth-child({page.texts('th').index(title) + 1})")


def is_on_screen(page, selector):
    box, (width, height) = page.boxes(selector)[0], page.size
    return (
        box["width"] > 0
        and min(box["left"], box["top"]) > -1
        and box["right"] < width + 1
        and box["bottom"] < height + 1
    )


def tab_to(page, selector):
    for _ in page.all("a, button, input, summary, [tabindex]"):
        page.press("TAB")
        if page.run("return document.activeElement.matches(arguments[0])", selector):
            return
    pytest.fail(f"Tab never reaches {selector}")


def test_a_spike_in_a_long_run_is_at_its_step_with_every_reading_around_it(show):
    page = show("long")
    page.click("[data-mark]", f"{SPIKE:,}")
    first, last = page.view()
    assert first < SPIKE < last
    for panel in (0, 1):
        steps, heights = longest_curve(page, panel)
        assert (steps.tolist(), steps[heights.argmax()]) == (np.arange(first, last + 1).tolist(), SPIKE)
    assert readings(page) == {"loss": (9, SPIKE), "grad_norm": (80, SPIKE)}


def test_a_divergence_is_drawn_in_order_and_not_before_it_happens(show):
    steps, heights = longest_curve(show("long"))
    assert (np.diff(steps) > 0).all()
    assert heights[steps < BLOW_UP].max() < heights[steps >= BLOW_UP].min()
    assert {BLOW_UP - 1, BLOW_UP} <= set(steps)


def test_a_folder_gives_a_learning_rate_no_false_spike(show):
    page = show("mixed")
    logged = re.findall(r"step (\d+)/600 .* lr (\S+)", (SAMPLES / "diverged.log").read_text())
    rates = {int(step): float(rate) for step, rate in logged}
    run = page.one("details.run", "diverged.log").get_attribute("id")
    panel = page.all("canvas").index(page.all(f"#{run} canvas")[-1])
    (stroke,) = page.drawn(panel)["strokes"]
    x, y = np.transpose(stroke["points"])
    assert np.corrcoef(x, list(rates))[0, 1] == pytest.approx(1)
    assert np.corrcoef(y, list(rates.values()))[0, 1] == pytest.approx(-1)


def test_hovering_gives_logged_values_each_with_its_own_step(show):
    page = show("diverged")
    page.point(page.spot(380))
    seen = readings(page)
    assert seen.pop("val_loss") in ((0.2848, 360), (6392.318, 400))  # they are equally near
    assert seen == {"loss": (0.2535, 380), "grad_norm": (0.269, 380), "lr": (4.17, 380)}


def test_hovering_over_a_run_of_a_sweep_gives_its_value_unclipped(show):
    page = show("sweep")
    page.click("tr[data-line='15'] input")
    page.point(page.spot(80))
    assert readings(page)["run13"] == (215.7194, 80)


def test_infinity_is_not_read_as_nan(show):
    page = show("infinite")
    seen = []
    for step in (51, 52):
        page.point(page.spot(step))
        seen += page.texts(".readout div")
    assert seen == ["loss: NaN at step 51", "loss: inf at step 52"]


def test_every_spike_is_listed_and_leads_to_its_place(show):
    page = show("spiky")
    findings = page.texts("[data-mark]")
    assert [step for step in SPIKES if not any(f"step {step:,}" in text for text in findings)] == []
    for step in (SPIKES[0], SPIKES[-1]):
        page.click("[data-mark]", f"step {step:,}")
        first, last = page.view()
        assert [spike for spike in SPIKES if first <= spike <= last] == [step]
        assert (readings(page)["loss"][1], is_on_screen(page, "canvas")) == (step, True)


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_labels_do_not_overprint(show, size):
    page = show("spiky", size=size)
    assert page.written("left")
    assert overprinted(page.drawn()["texts"]) == []


def test_a_rolled_back_run_is_plotted_by_step_with_its_restart(show):
    page = show("rolled back")
    assert {"step", "600,000"} <= set(words(page.written("center")))
    assert "restart" in words(page.written("left"))
    assert [round(curve["steps"][0]) for curve in page.curves() if curve["dashed"]] == [550_000]
    page.click("[data-mark]", "600,000")
    assert "train/loss, before a restart: NaN at step 600,000" in page.texts(".readout div")


def test_baselines_are_as_logged_and_told_apart(show):
    page = show("baselines")
    page.point(page.spot(1))
    seen = readings(page)
    for seed in (1, 2):
        assert seen[f"baseline seed{seed}.log"] == (pytest.approx(falling(seed=seed)[0], abs=1e-6), 1)
    assert {"baseline seed1.log", "baseline seed2.log"} < set(page.texts(".legend span"))
    colours = [curve["colour"] for curve in page.curves() if not curve["dashed"]]
    assert len(colours) == len(set(colours)) == 3


def test_the_limit_is_drawn_over_the_compared_stretch(show):
    page = show("baselines")
    (limit,) = (curve for curve in page.curves() if curve["dashed"])
    stretch = re.search(r"(\d+)-(\d+)", " ".join(page.texts("[aria-label=Comparison] td"))).groups()
    assert limit["steps"] == pytest.approx(list(map(int, stretch)), abs=2)  # it starts a few pixels early
    heights = sorted(curve["heights"][-1] for curve in page.curves())
    assert heights[-2] == limit["heights"][0]  # above both baselines, and under the run
    assert any("limit" in text for text in page.texts(".legend span"))


def test_picked_runs_stay_highlighted(show):
    page = show("sweep")
    for line in (1, 5, 12):
        page.click(f"tr[data-line='{line}'] input")
    page.point((1, 1))
    assert page.texts("tr.picked .name") == page.texts(".legend span") == ["run08", "run05", "run10"]
    colours = [curve["colour"] for curve in page.curves()]
    assert sorted(map(colours.count, set(colours))) == [1, 1, 1, 13]
    page.click("tr[data-line='5'] input")
    assert page.texts("tr.picked .name") == page.texts(".legend span") == ["run08", "run10"]


def test_a_row_and_its_curve_highlight_each_other_when_sorted(show):
    page = show("sweep")
    page.click("th button", "lr")
    assert column(page, "lr")[::4] == ["0.001", "0.01", "0.3", "1"]
    page.point((1, 1))
    usual = {curve["colour"] for curve in page.curves()}
    page.click("tr[data-line] td:nth-child(4)", "21.65")
    assert page.texts("tr.lit .name") == ["run16"]
    (lit,) = (curve for curve in page.curves() if curve["colour"] not in usual)
    page.point(page.spot(lit["steps"][4], -lit["heights"][4]))
    assert (page.texts("tr.lit .name"), readings(page)["run16"]) == (["run16"], (pytest.approx(21.65, abs=0.01), 200))


@pytest.mark.parametrize(("run", "told"), [("run15", "divergence"), ("run16", "Stalled: it ended far behind")])
def test_a_row_of_a_sweep_opens_its_diagnosis(show, run, told):
    page = show("sweep")
    page.click("td a", run)
    (name,), first, *_ = page.texts("details[open] h2"), *page.texts("details[open] .incident")
    assert (run in name, told in first, is_on_screen(page, "details[open] summary")) == (True, True, True)
    assert page.all("details[open] canvas")


def test_each_of_many_failed_runs_can_be_reached(show):
    page = show("many")
    targets = page.each(
        "tr:has(.failed) a", "document.querySelector(one.hash + ':has(.incident.error) h2').textContent"
    )
    assert sorted(name[-10:] for name in targets) == [f"run{n:03}.log" for n in range(110)]
    page.click("a[href='#run-109']")
    assert is_on_screen(page, "#run-109 .incident")
    assert page.all("#run-109 canvas")


@pytest.mark.parametrize("by_address", [False, True])
def test_a_link_to_a_healthy_run_opens_it(show, by_address):
    page = show("mixed", anchor="#run-2" if by_address else "")
    if not by_address:
        assert page.all("#run-2[open]") == []
        page.click("td a", "healthy.log")
    assert (page.texts("#run-2[open] .badge"), is_on_screen(page, "#run-2 canvas")) == (["healthy"], True)


def test_verdicts_sort_by_how_bad_they_are(show):
    page = show("sweep")
    page.click("th button", "Verdict")
    assert column(page, "Verdict") == ["failed"] * 6 + ["stalled"] * 2 + ["healthy"] * 8


def test_numbers_sort_by_value_with_nan_as_the_largest(show):
    page = show("mixed")
    page.click("th button", "Last loss")
    assert column(page, "Last loss") == ["0.211", "653", "NaN"]
    page.click("th button", "Last loss")
    assert column(page, "Last loss") == ["NaN", "653", "0.211"]


@pytest.mark.parametrize(
    ("name", "result"), [("mixed", "td .badge"), ("sweep", "td .badge"), ("baselines", "td.result"), ("diff", ".badge")]
)
def test_on_a_phone_the_result_is_in_view_and_names_are_whole(show, name, result):
    page = show(name, size=PHONE)
    assert page.run("return document.documentElement.scrollWidth") <= PHONE[0]
    assert 0 <= page.boxes(result)[0]["left"] < page.boxes(result)[0]["right"] <= PHONE[0]
    rows_of_text = """{
      const range = new Range();
      range.selectNodeContents(one);
      return new Set([...range.getClientRects()].map(box => box.top)).size;
    }"""
    assert set(page.each("td:not(:has(*), :empty), td a", rows_of_text)) == {1}


def test_a_finger_reads_and_zooms_a_plot(show):
    page = show("diverged", size=PHONE)
    page.point(page.spot(200), press=True, kind="touch")
    assert readings(page)["loss"][1] == pytest.approx(200, abs=2)  # a pixel is two steps wide
    assert is_on_screen(page, ".readout")
    page.point(*map(page.spot, (200, 300, 400)), press=True, kind="touch")
    assert page.view() == pytest.approx([200, 400], abs=2)


def test_the_keyboard_alone_reads_and_zooms_a_plot(show):
    page = show("diverged")
    tab_to(page, "canvas")
    page.press("HOME", "RIGHT")
    assert readings(page)["loss"] == (2.3775, 4)
    page.press("+")
    assert page.view() == [2, 301]
    page.press("END")
    assert (page.view(), readings(page)["loss"][1]) == ([301, 600], 600)
    page.press("ESCAPE")
    assert (page.view(), readings(page)) == ([2, 600], {})


def test_the_keyboard_alone_picks_a_run_and_goes_to_its_finding(show):
    page = show("sweep")
    page.run("document.querySelector(\"tr[data-line='12'] a\").focus()")
    page.press("TAB", "SPACE")
    assert page.texts("tr.picked .name") == ["run15"]
    page.press("TAB", "ENTER")
    tab_to(page, "#run-13 [data-mark]")
    page.press("ENTER")
    assert page.all("#run-13 canvas:focus")
    assert page.texts("#run-13 .readout div")


def test_dragging_zooms_and_a_button_resets(show):
    page = show("diverged")
    page.point(page.spot(100), page.spot(200), press=True)
    assert page.view() == pytest.approx([100, 200], abs=1)
    page.click(".tools button", "Reset zoom")
    assert page.view() == [2, 600]


def test_the_log_scale_can_be_turned_off(show):
    page = show("diverged")
    ticks = [number(text) for text in words(page.written("right"))]
    assert {round(high / low) for low, high in pairwise(ticks)} == {10}
    page.click(".tools input")
    assert len(set(np.diff([number(text) for text in words(page.written("right"))]))) == 1


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_axis_labels_are_whole_and_distinct_at_any_zoom(show, size):
    page = show("rolled back", size=size)
    width = page.boxes("canvas")[0]["width"]
    assert "1,000,000" in words(page.written("center"))
    page.all("canvas")[0].click()
    for zooms in (0, 6, 6, 12):
        page.press("END", *"+" * zooms)
        steps, values = page.written("center"), page.written("right")
        for labels in (words(steps), words(values)):
            assert len(set(labels)) == len(labels) > 1
        assert all(round(label["left"]) >= 0 and round(label["right"]) <= width for label in (*steps, *values))
        assert overprinted(steps) == []


def test_the_legend_never_moves_the_plots(show):
    page = show("sweep", size=PHONE)
    places = "one.getBoundingClientRect().top + scrollY"
    before = page.each("canvas, .table", places)
    page.point(page.spot(200))
    assert (bool(readings(page)), page.each("canvas, .table", places)) == (True, pytest.approx(before))
    page.each("tr[data-line] input", "one.click()")
    assert (len(page.all(".legend span")), page.each("canvas, .table", places)) == (16, pytest.approx(before))


def test_a_diff_plots_both_runs_and_where_they_part(show):
    page = show("diff")
    assert "they part" in words(page.written("left"))
    page.point(page.spot(page.view()[1]))
    assert all(any(run in name for name in readings(page)) for run in ("old", "new"))


@pytest.mark.parametrize(("name", "subject"), [("diverged", "diverged.log"), ("sweep", "sweep"), ("diff", "summed")])
def test_a_tab_is_named_for_what_was_read(show, name, subject):
    assert subject in show(name).driver.title.partition("lossdoctor:")[0]


def test_the_diagnosis_is_on_the_first_screen_above_the_plots(show):
    page = show("diverged")
    assert is_on_screen(page, ".incident")
    assert page.boxes(".incident")[0]["bottom"] < page.boxes("canvas")[0]["top"]


def test_log_text_is_not_run(show):
    page = show("markup")
    page.click("td a", "a.jsonl")
    assert page.all("img") == []
    assert MARKUP in page.texts("pre")[0]
    assert f"{MARKUP} loss" in page.texts(".legend span")


@pytest.mark.parametrize(("scheme", "paper"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(13, 17, 23)")])
def test_light_and_dark(framed, scheme, paper):
    page = framed("diverged", f'style="color-scheme: {scheme}"')
    assert page.each("body", "getComputedStyle(one).backgroundColor") == [paper]


def test_with_scripts_off_the_page_says_that_a_plot_is_missing(framed):
    page = framed("diverged", "sandbox")
    assert page.all("canvas") == []
    assert [box.text for box in page.all(".plots")] == ["A plot is missing here: it needs JavaScript."]
    assert "Loss blew up at step 382" in page.all(".incident")[0].text
