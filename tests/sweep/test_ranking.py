import json
import re

import numpy as np
import pytest
from helpers import NAN, SAMPLES, cli, falling, lines, traceback_of, write
from sweeps import compared, curve, log_of, write_run

from loss_doctor.model.ranking import Sweep
from loss_doctor.reports import REPORTS, Screen


@pytest.fixture
def rank(tmp_path):
    """Ranks runs that are given by name as text, or as text and settings."""

    def rank_them(by=None, **runs):
        for name, run in runs.items():
            write_run(tmp_path / "sweep" / name, *([run] if isinstance(run, str) else run))
        return compared("sweep", by=by).ranking

    return rank_them


def names(ranking, mark=None):
    return [entry.name.split("/")[1] for entry in ranking.runs if mark is None or getattr(entry, mark)]


def test_best_first_then_the_unranked_then_the_failed(rank):
    ranking = rank(
        a=log_of(curve(1.2)),
        b=log_of([*curve(0.5), *[NAN] * 40]),
        c=log_of(curve(1.0, noise=0)),
        d=log_of(curve(0.9), every=0),
        e=traceback_of("torch.OutOfMemoryError: CUDA out of memory"),
    )
    assert (ranking.by, names(ranking)) == ("val_loss", ["c", "a", "d", "b", "e"])
    assert (ranking.runs[0].best, ranking.runs[0].best_step, ranking.runs[2].best) == (1.0515, 200, None)
    assert "Not ranked, for lack of val_loss: 1 run." in ranking.notes


def test_one_lucky_batch_does_not_win(rank):
    lucky = curve(1.2)
    lucky[150] = 0.7
    ranking = rank(a=log_of(lucky, 0), b=log_of(curve(1.0), 0), c=log_of(curve(1.3)))
    assert (ranking.by, ranking.smoothed, names(ranking)) == ("loss", True, ["b", "a", "c"])
    assert ranking.runs[0].best == pytest.approx(1.0, abs=0.01)


def test_readings_that_a_restart_rolled_back_do_not_count(rank):
    ranking = rank(a=log_of(curve(0.5)) + log_of(curve(1.2)), b=log_of(curve(1.0)))
    assert names(ranking) == ["b", "a"]


def test_rewards_rank_upwards_with_or_without_a_loss(rank):
    def rewarded(top):
        return "".join(f"step {n} | reward {top * (5 - cost) / 4:.3f}\n" for n, cost in enumerate(curve(), 1))

    ranking = rank(a=rewarded(0.8), b=rewarded(0.9), c=rewarded(0.1))
    assert (ranking.by, ranking.higher_is_better, names(ranking)) == ("reward", True, ["b", "a", "c"])
    assert names(ranking, "stalled") == ["c"]


@pytest.mark.parametrize(
    ("by", "first"), [("val_acc", "b"), ("VAL_ACC", "b"), ("wer", "a"), ("bleu_x", "b"), ("loss", "a")]
)
def test_by_any_series(rank, by, first):
    def run(floor, top):
        rising = np.linspace(0.2, top, 200)
        return lines(curve(floor), val_acc=rising, wer=curve(floor) / 6, bleu_x=40 * rising)

    assert names(rank(by, a=run(1.0, 0.8), b=run(1.1, 0.9)))[0] == first


def test_other_spellings_stand_in_but_no_perplexity(rank):
    runs = {"a": log_of(curve(1.2)), "b": log_of(curve(1.1)), "c": log_of(curve(1.0), name="eval_loss")}
    ranking = rank(**runs, d=log_of(curve(0.9), name="val_ppl"))
    assert [(name, entry.best is None) for name, entry in zip(names(ranking), ranking.runs, strict=True)][::3] == [
        ("c", False),
        ("d", True),
    ]
    assert "Where a run has no val_loss, it is ranked by eval_loss." in ranking.notes


def test_a_lead_within_noise_is_said_and_a_clear_one_is_not(rank):
    ranking = rank(a=log_of(curve(1.0, seed=1)), b=log_of(curve(1.0, seed=2)), c=log_of(curve(1.2)))
    assert [entry.tied for entry in ranking.runs] == [False, True, False]
    assert ranking.notes[0].startswith("The lead is within the noise of the curves: 1 other run is tied")
    assert not any("noise" in note for note in rank(b=log_of(curve(1.1))).notes)


def test_repeats_show_the_noise_between_seeds(rank):
    floors = {"a": (1, 1.0), "b": (1, 1.2), "c": (2, 1.1), "d": (2, 1.25)}
    ranking = rank(
        **{n: (log_of(curve(floor, noise=0)), {"lr": lr, "seed": ord(n)}) for n, (lr, floor) in floors.items()}
    )
    assert "c" in names(ranking, "tied")
    assert "noise between seeds" in ranking.notes[0]


def test_a_short_run_is_marked_and_not_taken_for_stalled(rank):
    ranking = rank(a=log_of(curve(pace=40)), b=log_of(curve(1.2, pace=40)), c=log_of(curve(pace=35, length=60), 10))
    assert (names(ranking, "short"), names(ranking, "stalled")) == (["c"], [])
    assert ranking.notes[0].endswith(
        "1 run stopped short, at step 60 of 200. Up to there, 1 of them did clearly better than the first."
    )


def test_a_short_run_that_leads_by_noise_alone_did_not_do_better(rank):
    losses = curve(length=400, pace=100, noise=0.05)
    ranking = rank(long=log_of(losses), short=log_of(0.99 * losses[:200]))
    assert "none did clearly better than the first." in " ".join(ranking.notes)


def test_a_winner_that_never_learned_is_said_to_be_one(rank):
    ranking = rank(**{f"run{seed}": log_of(curve(5, 40, seed=seed), every=0) for seed in range(4)})
    assert ranking.notes[0].startswith("Even the first run did not clearly learn")


@pytest.mark.parametrize("every", [20, 0])
def test_a_run_that_stalled_far_above_is_marked_but_not_a_slow_or_slightly_worse_one(rank, every):
    curves = {"a": curve(), "b": curve(1.1), "worse": curve(1.5), "slow": curve(pace=200), "stuck": curve(3.0, pace=10)}
    ranking = rank(**{name: log_of(losses, every) for name, losses in curves.items()})
    assert [(entry.name, entry.verdict) for entry in ranking.runs if entry.stalled] == [
        ("sweep/stuck/train.log", "healthy")
    ]


def test_a_sweep_that_evaluates_only_at_its_end_is_judged_and_drawn_by_its_training_loss(rank):
    ranking = rank(**{name: log_of(curve(floor), 200) for name, floor in {"a": 1.1, "b": 1.0, "stuck": 3.0}.items()})
    assert (ranking.by, names(ranking), names(ranking, "stalled")) == ("val_loss", ["b", "a", "stuck"], ["stuck"])
    page = REPORTS["html"].render(Sweep(ranking=ranking), Screen())
    *_, plot = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])
    assert "The curves are of the training loss." in page
    assert len(plot["panels"][0]["lines"][0]["x"]) > 100


def test_a_smaller_gap_is_enough_where_the_other_runs_end_close_together(rank):
    floors = {"a": 1.0, "b": 1.01, "c": 1.02, "d": 1.03, "e": 1.04, "stuck": 1.7}
    assert names(rank(**{name: log_of(curve(floor)) for name, floor in floors.items()}), "stalled") == ["stuck"]


def test_the_sample_sweep():
    result = cli("compare", SAMPLES / "sweep", "--format", "json")
    document = json.loads(result.stdout)
    ranking = document["ranking"]
    assert (result.returncode, ranking["by"], len(document["runs"])) == (0, "val_loss", 16)
    first = ranking["runs"][0]
    assert (first["name"][-9:], first["best"], first["best_step"]) == ("run07.log", 0.2758, 240)
    assert first["settings"] == {"lr": 0.01, "batch_size": 128, "weight_decay": 0, "seed": 7}
    assert [(pattern["setting"], pattern["message"]) for pattern in ranking["patterns"]] == [
        ("lr", "All 8 runs with lr of 0.3 or more failed or stalled; none of the other 8 did")
    ]


def test_only_the_flag_sets_the_gate(tmp_path):
    (tmp_path / "lossdoctor.toml").write_text('fail-on = "error"\n')
    assert [cli("compare", SAMPLES / "nan.log", *flags).returncode for flags in ([], ["--fail-on", "error"])] == [0, 1]


def test_an_unknown_series_names_those_that_there_are():
    result = cli("compare", SAMPLES / "healthy.log", "--by", "bleu", "--format", "json")
    assert (result.returncode, json.loads(result.stdout)["ranking"]["runs"]) == (2, [])
    assert "no run has a series named 'bleu'. They have: loss, val_loss, " in result.stderr


def ranking_of(folder, *options):
    return json.loads(cli("compare", folder, "--format", "json", *options).stdout)["ranking"]


def test_a_percentage_is_not_set_against_a_fraction(tmp_path):
    for name, top in (("percent", 49), ("fraction", 0.85)):
        write(tmp_path, lines(falling(), val_acc=np.linspace(0.1, 1, 400) * top), f"{name}.log")
    assert [run["best"] for run in ranking_of(tmp_path, "--by", "val_acc")["runs"]] == [0.85, 0.49]


def test_a_series_whose_direction_is_guessed_ranks_in_json_too(tmp_path):
    for name, top in (("low", 2), ("high", 3)):
        write(tmp_path, lines(falling(), fluency=np.linspace(1, top, 400)), f"{name}.log")
    assert [run["best"] for run in ranking_of(tmp_path, "--by", "fluency")["runs"]] == pytest.approx([3, 2], abs=0.1)


def test_a_best_step_is_one_at_which_an_evaluation_ran(tmp_path):
    accuracy = [0.9 - abs(step - 300) / 1000 if step % 10 == 0 else None for step in range(1, 401)]
    write(tmp_path, lines(falling(), accuracy=accuracy), "plain/run.log")
    trainer = []
    for step in range(1, 161):
        trainer.append(f"\r {step * 100 // 160}%|#| {step}/160 [00:01<00:03, 36.03it/s]")
        if step % 5 == 0:
            trainer.append(f"\n{ {'loss': round(3 - step / 99, 4), 'epoch': round(step / 80, 2)} }\n")
        if step % 32 == 0:
            trainer.append(f"\n{ {'eval_loss': 2 + abs(step - 96) / 100, 'epoch': round(step / 80, 2)} }\n")
    write(tmp_path, "".join(trainer), "trainer/run.log")
    found = (ranking_of(tmp_path / "plain", "--by", "accuracy"), ranking_of(tmp_path / "trainer"))
    assert [ranking["runs"][0]["best_step"] for ranking in found] == [300, 96]


@pytest.mark.parametrize(
    "settings",
    [
        '{"env": [{"name": "API_KEY", "value": "SECRET"}]}',
        '{"env": {"0": {"name": "API_KEY", "value": "SECRET"}}}',
        '{"env": "[{name: API_KEY, value: SECRET}]"}',
        '{"keys": {"openai": "SECRET"}}',
        '{"api": {"key": "SECRET"}}',
        '{"services": [{"keys": {"other": "SECRET"}}]}',
        '{"command": ["train.py", "--api-key", "SECRET"]}',
    ],
)
def test_secrets_stay_masked_in_any_nesting(tmp_path, settings):
    for name in ("swordfish", "tuna"):
        write(tmp_path, lines(falling()), f"run{len(name)}/train.log")
        write(tmp_path, settings.replace("SECRET", name), f"run{len(name)}/config.json")
    printed = cli("compare", tmp_path, "--format", "json").stdout
    assert ("train.log" in printed, "swordfish" in printed) == (True, False)
