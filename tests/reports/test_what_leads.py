import json
import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import SAMPLES, falling, lines, scan_one, write
from rich.cells import cell_len

from loss_doctor import check
from loss_doctor.model.results import Cause, Diagnosis, Evidence, Finding, Outcome, Skipped
from loss_doctor.pipeline import Pipeline, read_options
from loss_doctor.reports import REPORTS, Screen
from loss_doctor.reports.paths import shortened
from loss_doctor.settings import Settings
from loss_doctor.sources.files import FileSource

FOR_PEOPLE = [kind for kind in REPORTS if kind != "json"]
WITH_PLOTS = ["terminal", "markdown", "html"]


def shown(kind, *diagnoses, **screen):
    text = REPORTS[kind].render(Outcome(diagnoses), Screen(**screen))
    return re.sub(r"(?s)<style>.*</style>", "", text)


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("kind", FOR_PEOPLE)
@pytest.mark.parametrize(("word", "count"), [("incomplete", 200), ("inconclusive", 1)])
def test_a_doubt_stands_in_place_of_healthy(tmp_path, kind, word, count, copies):
    text = lines(falling(count))
    run = replace(scan_one(write(tmp_path, text.replace(" |", "/600 |") if count > 1 else text)), name="run.log")
    report = shown(kind, *[run] * copies, colour=True)
    assert word in report.lower()
    assert not re.search(r"(?i)healthy|🟢|\x1b\[(1;)?32m", report)
    assert json.loads(shown("json", run))["runs"][0]["verdict"] == "healthy"


def test_doubts_rank_between_trouble_and_health():
    text = shown("terminal", check(falling()), check([1.0]), scan_one(SAMPLES / "nan.log"))
    assert text.startswith("3 runs: 1 failed, 1 inconclusive, 1 healthy")
    assert re.findall(r"  (failed|inconclusive|healthy) ", text) == ["failed", "inconclusive", "healthy"]


def test_rules_that_do_not_apply_take_one_short_line():
    run = check(falling())
    run = replace(run, skipped=(*run.skipped, *(Skipped(f"rule-{n}", f"no {n} in the log") for n in range(10))))
    assert re.fullmatch(r"Not checked: \d\d rules .*\.", shown("terminal", run).splitlines()[-1])
    assert not any("rule-9" in shown(kind, run) for kind in WITH_PLOTS)
    assert "rule-9" in shown("json", run)


@pytest.mark.parametrize("kind", WITH_PLOTS)
def test_checks_that_a_pass_rests_on_are_named(kind):
    assert "spike (ignored)" in shown(kind, check(falling(), ignore="spike"))
    assert "no-learning (fewer than 5" in shown(kind, check([4, 2, 1, 0.5]))


@pytest.mark.parametrize("kind", FOR_PEOPLE)
def test_smoothed_numbers_say_so(kind):
    text = " ".join(shown(kind, scan_one(SAMPLES / "diverged.log")).split())
    assert re.search(r"from about 0\.2\d+ to a peak of 11,570, and ended at about 6\d\d", text)


@pytest.mark.parametrize("kind", FOR_PEOPLE)
def test_an_incident_reads_from_what_happened_to_its_details(kind):
    parts = ["Broke here", "Quoted line", "Why so.", "Do this.", "saved-9", "A detail."]
    cause, quote = Cause("x", parts[2], parts[3]), Evidence(parts[1], 1)
    found = Finding(
        "nan", "error", parts[0], evidence=(quote,), causes=(cause,), checkpoint=parts[4], context=(parts[5],)
    )
    text = shown(kind, replace(check(falling()), findings=(found,))).replace("\\", "")
    assert sorted(parts, key=text.index) == parts


@pytest.mark.parametrize("kind", FOR_PEOPLE)
def test_a_finding_with_no_cause_says_what_to_log(kind):
    found = Finding("nan", "error", "Broke", next_step="Log more.")
    assert "Log more." in shown(kind, replace(check(falling()), findings=(found,)))


@pytest.mark.parametrize("kind", [*WITH_PLOTS, "junit"])
def test_a_note_shows_its_context_and_causes(kind):
    note = Finding("plateau", "info", "Flat", context=("That is normal.",), causes=(Cause("x", "Why so.", "Do this."),))
    text = shown(kind, replace(check(falling()), findings=(note,)))
    assert all(part in text for part in ("That is normal.", "Why so.", "Do this."))


@pytest.mark.parametrize(
    "form",
    [
        "/data/me/sweeps/{}/lightning_logs/version_0/checkpoints/metrics.csv",
        "runs/{}/events.out.tfevents.170000000{n}.a-long-host-name.123.0",
        "a/very/long/way/down/to/the/folder/of/logs/{}.log",
        "out/a-long-prefix-that-every-run-shares-{}-and-a-long-suffix-that-they-share/train.log",
    ],
)
def test_a_shortened_path_keeps_the_runs_name(form):
    names = ["lr0.1", "wd0.3"]
    short = shortened([form.format(name, n=n) for n, name in enumerate(names)], 24)
    assert all(name in path and cell_len(path) <= 24 for name, path in zip(names, short, strict=True))


def test_wide_letters_are_shortened_to_fit():
    assert all(cell_len(path) <= 12 for path in shortened(["实验" * 20 + "/a.log", "训练" * 20 + "/a.log"], 12))


def collapsed(tmp_path, with_loss):
    """An RL run with a finding at step 1,500 of 2,000."""
    rewards = np.append(np.linspace(-20, 80, 149), np.full(51, -20))
    text = "".join(
        f"step {10 * n} | {f'loss {loss:.4f} | ' if with_loss else ''}reward {reward:.2f} | entropy {loss / 2:.3f}\n"
        for n, (loss, reward) in enumerate(zip(falling(200), rewards, strict=True), 1)
    )
    pipeline = Pipeline(FileSource("run.log", write(tmp_path, text), read_options(Settings())), Settings())
    pipeline.feed(final=True)
    (run,) = pipeline.runs()
    assert (run.loss is not None) == with_loss
    fall = Finding("fall", "error", "It fell", "reward", index=149 if with_loss else None, step=1500, line=150)
    return Diagnosis("run.log", "run.log", "text", None, (fall,), (), (), run)


@pytest.mark.parametrize("with_loss", [True, False])
def test_reward_leads_the_plot(tmp_path, with_loss):
    run = collapsed(tmp_path, with_loss)
    plot = shown("terminal", run, unicode=False).splitlines()[2:13]
    floor = plot[-2].strip()
    assert (plot[0].split()[0], "reward by step" in plot[-1]) == ("80", True)
    assert floor.index("^") / len(floor) == pytest.approx(0.75, abs=0.03)
    assert re.search(r'y-axis "reward".*x-axis "step.*" 10 --> 2000.*onset at step 1,500', shown("markdown", run), re.S)
    (data,) = json.loads(re.search(r'id="data">(.*?)</script>', shown("html", run))[1])
    assert [panel["lines"][0]["name"] for panel in data["panels"]] == (["reward", "loss"] if with_loss else ["reward"])
    assert data["marks"][0][0] == 1500


def test_a_folder_that_all_runs_share_names_none_of_them():
    assert shortened(["all_my_logs/wandb-nan.wandb", "all_my_logs/b.log"], 17) == [
        "wandb-nan.wandb",
        "all_my_logs/b.log",
    ]
