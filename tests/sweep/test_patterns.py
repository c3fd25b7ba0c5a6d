from itertools import product

import numpy as np
import pytest
from sweeps import CAUSES, by_chance, patterns_in, planted

from loss_doctor.stats.association import Association

GRID = [
    {"lr": lr, "opt": opt, "bs": bs}
    for lr, opt, bs in product((1e-5, 1e-4, 1e-3, 0.01, 0.1), ("adam", "sgd", "lion", "ada"), (16, 64))
]


def messages(settings, is_bad):
    return [pattern.message for pattern in patterns_in(settings, [is_bad(**run) for run in settings])]


@pytest.mark.parametrize(
    ("is_bad", "start"),
    [
        (lambda lr, **_: lr >= 0.01, "All 16 runs with lr of 0.01 or more"),
        (lambda lr, **_: lr < 1e-4, "All 8 runs with lr of 1e-05 or less"),
        (lambda lr, **_: lr in (1e-5, 0.1), "All 16 runs with lr at most 1e-05 or at least 0.1"),
        (lambda lr, **_: lr in (1e-4, 1e-3), "All 16 runs with lr from 0.0001 to 0.001"),
        (lambda bs, **_: bs == 64, "All 20 runs with bs of 64"),
        (lambda opt, **_: opt == "sgd", "All 10 runs with opt set to sgd"),
        (lambda opt, **_: opt != "sgd", "All 30 runs with opt other than sgd"),
        (lambda opt, **_: opt in ("sgd", "ada"), "All 20 runs with opt set to sgd or ada"),
        (lambda lr, bs, **_: lr >= 0.01 and bs == 16, "All 8 runs with lr of 0.01 or more and bs of 16"),
    ],
)
def test_each_form_of_cause(is_bad, start):
    (message,) = messages(GRID, is_bad)
    assert message == f"{start} failed or stalled; none of the other {40 - int(start.split()[1])} did"


def test_two_causes_are_both_named_with_counts_over_all_runs():
    assert messages(GRID, lambda lr, opt, **_: lr >= 0.01 or opt == "sgd") == [
        "All 16 runs with lr of 0.01 or more failed or stalled; 6 of the other 24 did",
        "All 10 runs with opt set to sgd failed or stalled; 12 of the other 30 did",
    ]


@pytest.mark.parametrize(
    "label",
    [
        lambda n: {"seed": n},
        lambda n: {"data": {"randomSeed": n}},
        lambda n: {"trial_id": n},
        lambda n: {"run_name": "ab"[n < 10]},
        lambda n: {"output_dir": "ab"[n < 10]},
        lambda n: {"target": f"/scratch/{n < 10}"},
        lambda n: {"launched": 1_760_000_123 + n},
        lambda n: {"when": f"2025-01-0{1 + (n < 10)} 10:00"},
        lambda n: {"final_loss": 30 - n},
    ],
)
def test_seeds_names_paths_times_and_results_explain_nothing(label):
    assert patterns_in([label(n) for n in range(30)], np.arange(30) < 10) == []


@pytest.mark.parametrize("name", ["optimizer.name", "model_name_or_path", "env_id", "time_limit", "dropout"])
def test_settings_that_only_sound_like_labels_do(name):
    (pattern,) = patterns_in([{name: "ab"[n < 10]} for n in range(30)], np.arange(30) < 10)
    assert pattern.setting == name


def test_a_missing_flag_is_a_value_but_a_missing_file_is_not():
    bad = np.arange(30) < 10
    (pattern,) = patterns_in([{"lr": 1} | ({} if is_bad else {"clip": 1}) for is_bad in bad], bad)
    assert pattern.message.startswith("All 10 runs with clip unset")
    assert patterns_in([{"lr": 1} | ({} if is_bad else dict.fromkeys("abcde", 1)) for is_bad in bad], bad) == []


def test_settings_that_vary_in_step_cannot_be_told_apart():
    (message,) = messages([run | {"min_lr": run["lr"] / 10} for run in GRID], lambda lr, **_: lr > 0.01)
    assert message.endswith("none of the other 32 did. It could as well be min_lr, which varied in step")


def test_a_large_sweep_gets_its_exact_threshold_and_a_rounded_one_stays_true():
    rng = np.random.default_rng(0)
    settings = [{"lr": rng.random(), "wd": rng.random()} for _ in range(500)]
    (pattern,) = patterns_in(settings, [run["lr"] > 0.77 for run in settings])
    threshold = float(pattern.message.split()[6])
    assert (pattern.settings, pattern.other_bad_runs) == (("lr",), 0)
    assert pattern.runs == pattern.bad_runs == sum(run["lr"] >= threshold for run in settings)


def test_many_settings_raise_the_bar():
    rng, bad = np.random.default_rng(0), np.arange(16) < 3
    few = [{"lr": int(is_bad)} for is_bad in bad]
    assert len(patterns_in(few, bad)) == 1
    assert patterns_in([run | {f"k{n}": int(rng.random() < 0.25) for n in range(150)} for run in few], bad) == []


def test_chance_seldom_makes_a_pattern():
    rng = np.random.default_rng(0)
    assert sum(bool(patterns_in(*by_chance(rng))) for _ in range(40)) <= 2


def test_planted_causes_are_named_first():
    rng = np.random.default_rng(0)
    sweeps = [planted(rng, kind) for kind in CAUSES * 5]
    assert sum(any(pattern.setting in names for pattern in patterns_in(*sweep)[:1]) for *sweep, names in sweeps) >= 18


def test_scores_are_fishers():
    from scipy.stats import hypergeom

    rng = np.random.default_rng(0)
    marked, groups = rng.random(40) < 0.3, rng.random((20, 40)) < rng.random((20, 1))
    wanted = hypergeom.sf((groups & marked).sum(axis=1) - 1, 40, marked.sum(), groups.sum(axis=1))
    assert np.exp(Association(marked).scores(groups)) == pytest.approx(wanted)
