"""`diff` on real tiny trainings, each with one known change."""

import json
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import SAMPLES, cli, event_file, falling, finding, lines, scan_one, traceback_of, write

from loss_doctor import LossDoctorError, check, diff

STEPS, BATCH = 120, 32
BEFORE, AVERAGED, SUMMED = (SAMPLES / "refactor" / f"{name}.log" for name in ("before", "averaged", "summed"))


@cache
def train(seed=0, parts=1, dtype="float32", decay=0.0, lr=0.2, ahead=0, change=None):
    """Rows of step, loss, gradient norm and learning rate, from a softmax regression with momentum."""
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    labels = fixed.integers(5, size=4000)
    inputs = (fixed.normal(0, 0.6, (5, 10))[labels] + fixed.normal(size=(4000, 10))).astype(dtype)
    weights, velocity, rows = random.normal(0, 0.1, (10, 5)).astype(dtype), 0, []
    batches = random.integers(4000, size=(STEPS, BATCH))
    for step in range(1, STEPS + 1):
        batch = batches[step - 61 if change == "replay" and step > 60 else step - 1]
        losses, gradient = [], 0
        for part in np.split(batch, parts):
            chances = np.exp(inputs[part] @ weights)
            chances /= chances.sum(axis=1, keepdims=True)
            targets = labels[part] if change != "noisy" else np.where(part % 4, labels[part], 0)
            losses.append(-np.log(chances[np.arange(len(part)), targets]).mean())
            gradient = gradient + inputs[part].T @ (chances - np.eye(5, dtype=dtype)[targets]) / BATCH
        velocity = gradient + (0 if change == "momentum lost" and step == 61 else 0.8 * velocity)
        current_lr = lr * (1 - (step + ahead) / 200)
        weights = (weights * (1 - current_lr * decay) - current_lr * velocity).astype(dtype)
        scale = 4 if change == "norm summed" else 1
        rows.append((step, float(np.mean(losses)), scale * float(np.linalg.norm(gradient)), current_lr))
    return rows


def text_of(rows, header="", digits=7):
    form = f"step {{}} | loss {{:.{digits}f}} | grad_norm {{:.{digits}f}} | lr {{:.6e}}\n"
    return header + "".join(form.format(*row) for row in rows)


@pytest.fixture
def graded(tmp_path):
    def grade(new, old=None, **options):
        old, new = (rows if isinstance(rows, str) else text_of(rows) for rows in (old or train(), new))
        return diff(write(tmp_path, old, "old/a.log"), write(tmp_path, new, "new/a.log"), **options)

    return grade


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("identical", True, None, None, None)),
        ({"parts": 4}, ("rounding", True, None, None, None)),
        ({"dtype": "float64"}, ("rounding", True, None, None, None)),
        ({"seed": 1}, ("equivalent", False, None, None, None)),
        ({"seed": 1, "change": "noisy"}, ("different", False, None, None, None)),
        ({"decay": 0.01}, ("different", True, 2, "loss", "drift")),
        ({"lr": 0.22}, ("different", True, 1, "lr", "factor")),
        ({"ahead": 1}, ("different", True, 1, "lr", "lag")),
        ({"change": "norm summed"}, ("different", True, 1, "grad_norm", "factor")),
        ({"change": "momentum lost"}, ("different", True, 62, "loss", "jump")),
        ({"change": "momentum lost", "parts": 4}, ("different", True, 62, "loss", "jump")),
        ({"change": "replay"}, ("different", True, 61, "loss", "jump")),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_swapped", [False, True])
def test_grades(graded, options, expected, is_swapped):
    found = graded(train(), train(**options)) if is_swapped else graded(train(**options))
    assert (found.grade, found.same_batches, found.first_step, found.first_series, found.shape) == expected


def test_seeds_are_equivalent_and_rounding_is_rounding(graded):
    assert {graded(train(seed), train(seed + 1)).grade for seed in range(15)} == {"equivalent"}
    assert {graded(train(seed, parts=2), train(seed)).grade for seed in range(15)} == {"rounding"}


def test_a_whole_factor_is_an_answer(graded):
    found = graded(train(change="norm summed"))
    assert ("4 times as large" in found.summary, "sum in place of a mean" in found.points_to) == (True, True)


def test_the_coarser_log_sets_the_precision(graded):
    assert graded(text_of(train(), digits=3)).grade == "identical"


def test_formats_and_names_may_differ(tmp_path):
    scalars = [(f"train/{tag}", row[0], row[n]) for row in train() for n, tag in ((1, "loss"), (2, "grad_norm"))]
    write(tmp_path, event_file(scalars), "tb/events.out.tfevents.1.host")
    found = diff(write(tmp_path, text_of(train())), tmp_path / "tb")
    assert (found.grade, [series.name for series in found.series]) == ("identical", ["train/loss", "train/grad_norm"])


def test_a_mean_over_a_longer_interval_is_the_same_training(graded):
    rows = np.array(train())
    means = [(int(part[-1, 0]), part[:, 1].mean(), *part[-1, 2:]) for part in np.split(rows, STEPS // 5)]
    assert graded(means).grade == "identical"


@pytest.mark.parametrize(
    ("change", "grade"), [(None, "identical"), ("momentum lost", "different"), ("replay", "different")]
)
def test_a_resumed_run_is_compared_over_its_own_steps(graded, change, grade):
    found = graded(train(change=change)[60:])
    assert (found.grade, found.shared_from, "resume" in (found.points_to or "resume")) == (grade, 61, True)


def test_nan_in_one_run_is_a_difference(graded):
    rows = [(step, np.nan if step > 99 else loss, *rest) for step, loss, *rest in train()]
    assert (graded(rows).grade, graded(rows).first_step, graded(rows, rows).grade) == ("different", 100, "identical")


def test_a_run_that_crashed_is_not_the_same_training(graded):
    found = graded(text_of(train()[:50]) + traceback_of("ValueError: x"))
    assert (found.grade, found.summary.startswith("Only the new run failed")) == ("different", True)


def test_a_timer_decides_nothing(graded):
    old, new = (lines(falling(), wobble=falling(seed=seed), step_time=falling(seed=seed)) for seed in (1, 2))
    found = graded(new, old)
    assert (found.grade, any("wobble" in note for note in found.notes)) == ("identical", True)


def test_an_evaluation_that_differs_alone_is_a_difference(graded):
    old, new = (lines(falling(), val_loss=[v if n % 50 == 49 else None for n, v in enumerate(k * falling())]) for k in (1, 1.1))  # fmt: skip
    assert (graded(new, old).first_series, graded(new, old).first_step) == ("val_loss", 50)


@pytest.mark.parametrize(
    ("rtol", "options", "grade"), [(0.1, {"decay": 0.01}, "rounding"), (0, {"parts": 4}, "different")]
)
def test_rtol_replaces_the_test_for_rounding(graded, rtol, options, grade):
    assert graded(train(**options), rtol=rtol).grade == grade


def test_seed_runs_replace_what_is_assumed(graded, tmp_path):
    def scaled(seed, factor):
        return text_of([(step, loss * factor, *rest) for step, loss, *rest in train(seed)])

    seeds = [write(tmp_path, scaled(n, factor), f"seed{n}.log") for n, factor in ((2, 0.6), (3, 1.5), (4, 1.3))]
    alone, beside = graded(scaled(1, 1.6)), graded(scaled(1, 1.6), seed_runs=seeds)
    assert (alone.grade, beside.grade) == ("different", "equivalent")
    assert ("assumed" in alone.notes[0], "3 seed runs" in beside.notes[0]) == (True, True)


def test_what_changed_has_settings_and_versions_and_no_secret(graded):
    header = "torch {}, python 3.11.2\nNamespace(lr=0.2, accum={}, api_key='{}', out='/a/{}')\n"
    found = graded(text_of(train(), header.format("2.10", 4, "hunter22", "y")), text_of(train(), header.format("2.1", 1, "swordfish", "x")))  # fmt: skip
    changed = [(setting.name, setting.old, setting.new, setting.is_label) for setting in found.settings]
    assert sorted(changed) == [("accum", 1, 4, False), ("out", "/a/x", "/a/y", True), ("torch version", "v2.1", "v2.10", False)]  # fmt: skip


def test_a_small_gap_is_no_rounding_where_the_method_changed(graded):
    nudged = [(step, loss * (1 + 2e-5 * (-1) ** step), *rest) for step, loss, *rest in train()]
    header = "Namespace(lr=0.2, {}={})\n"
    grades = [graded(text_of(nudged, header.format(name, 2)), text_of(train(), header.format(name, 1))).grade for name in ("workers", "eps")]  # fmt: skip
    assert grades == ["rounding", "different"]


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (lines(falling(), first=1000), "share no step"),
        ("".join(f"step {n} reward {n / 50} kl 0.{n}\n" for n in range(1, 50)), "share no series"),
        ("hello\n", "a.log"),
    ],
    ids=["steps", "series", "no log"],
)
def test_runs_that_cannot_be_compared_exit_with_2(tmp_path, new, reason):
    done = cli("diff", BEFORE, write(tmp_path, new, "a.log"), "--format", "json")
    assert (done.returncode, reason in done.stderr, "diff" in json.loads(done.stdout)) == (2, True, False)


@pytest.mark.parametrize(
    ("new", "options", "status"),
    [(AVERAGED, (), 0), (AVERAGED, ("--require", "identical"), 1), (SUMMED, (), 1), (SUMMED, ("--require", "different"), 0), (SUMMED, ("--require", "same"), 2)],
)  # fmt: skip
def test_the_gate(new, options, status):
    assert cli("diff", BEFORE, new, *options).returncode == status


def test_the_gate_as_a_settings_key(tmp_path):
    write(tmp_path, 'require = "identical"\n', "lossdoctor.toml")
    assert cli("diff", BEFORE, AVERAGED, cwd=tmp_path).returncode == 1


@pytest.mark.parametrize("kind", ["terminal", "markdown", "json", "html", "junit", "github"])
def test_every_format_tells_the_grade_and_keeps_log_text_as_text(tmp_path, kind):
    old = write(tmp_path, "Namespace(note2='a', lr=1)\n" + BEFORE.read_text(), "old.log")
    new = write(tmp_path, "Namespace(note2='<script>[x](y)', lr=1)\n" + SUMMED.read_text(), "new.log")
    text = " ".join(cli("diff", old, new, "--format", kind).stdout.split())
    assert ("different" in text.lower(), "4 times as large" in text, "accum" in text) == (True, True, True)
    assert kind in ("terminal", "json", "github") or "<script>[x](y)" not in text
    assert kind != "junit" or ElementTree.fromstring(text).get("failures") == "1"


def test_agreement_is_not_called_proof():
    assert "no proof" in " ".join(cli("diff", BEFORE, AVERAGED).stdout.split())


def test_from_python_on_lists():
    found = diff(check(falling()), check(falling() * 2))
    assert (found.meets("different"), found.meets("equivalent"), found.shape) == (True, False, "factor")
    with pytest.raises(LossDoctorError, match="check"):
        diff([1, 2], [1, 2])


def test_a_baseline_says_what_changed_and_where(tmp_path):
    old, new = (
        write(tmp_path, text_of(train(lr=lr), f"Namespace(lr={lr}, seed=0)\n"), f"{lr}.log") for lr in (0.2, 0.001)
    )
    diagnosis = scan_one(new, baseline=old)
    assert ([setting.name for setting in diagnosis.diff.settings], finding(diagnosis, "regression").step) == (["lr"], 1)
    text = " ".join(cli("scan", new, "--baseline", old).stdout.split())
    assert ("lr: 0.2 -> 0.001" in text, "The limit allows" in text) == (True, True)


@pytest.mark.parametrize("scanned", ["new.log", "."])
def test_a_run_is_never_its_own_baseline(tmp_path, scanned):
    write(tmp_path, lines(falling()), "old.log")
    write(tmp_path, lines(1.3 * falling(seed=1)), "new.log")
    runs = json.loads(cli("scan", scanned, "--baseline", ".", "--format", "json", cwd=tmp_path).stdout)["runs"]
    (new,) = (run for run in runs if "new" in run["name"])
    assert (new["verdict"], new["comparison"][0]["baselines"]) == ("failed", 1)


def test_a_run_with_no_other_baseline_is_refused():
    done = cli("scan", BEFORE, "--baseline", BEFORE)
    assert (done.returncode, "its own baseline" in done.stderr) == (2, True)


@pytest.mark.parametrize("seed", range(60))
def test_any_numbers_at_all_get_a_grade(seed):
    random = np.random.default_rng(seed)
    pool = [0, 1, -1, 1e308, -1e308, 5e-324, np.nan, np.inf, 2.5, 1e-9]
    old, new = (check(np.repeat(random.choice(pool, random.integers(1, 20)), random.integers(1, 9))) for _ in range(2))
    assert (diff(old, new).meets("different"), diff(old, old).grade) == (True, "identical")
