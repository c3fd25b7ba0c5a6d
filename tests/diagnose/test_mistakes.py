"""Real trainings with one known mistake each, and what only several series together can show."""

import numpy as np
import pytest
from helpers import SAMPLES, alarms, falling, finding, lines, scan_one, write
from trainings import MISTAKES, train

GOOD = falling(200)
LEVEL = np.append(np.linspace(6, 3, 5), np.full(45, 3.0)) + np.random.default_rng(0).normal(0, 0.01, 50)
COSINE = (1 + np.cos(np.linspace(0, np.pi, 200))) / 2


def leading_causes(diagnosis):
    explained = sorted(
        (found for found in diagnosis.findings if found.causes), key=lambda found: found.severity != "error"
    )
    return [cause.name for found in explained[:1] for cause in found.causes[:2]]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(scan, mistake, seed):
    with np.errstate(all="ignore"):
        assert mistake in leading_causes(scan(train(mistake, seed)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", [None, "resumed"])
def test_a_sound_training_is_quiet(scan, kind, seed):
    assert alarms(scan(train(kind, seed))) == []


def test_one_mistake_is_one_incident():
    diagnosis = scan_one(SAMPLES / "no_zero_grad.log")
    assert (len(alarms(diagnosis)), leading_causes(diagnosis)) == (1, ["gradients-not-zeroed"])


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        (np.append(COSINE[:130], COSINE[:70]), []),
        (np.tile(COSINE[::2], 2), []),
        (np.tile(COSINE[::4] + 0.1, 4), []),
        (np.append(COSINE[::4], np.zeros(150)), [("schedule", "warning", 50)]),
        (np.repeat([1e-3, 1e-4, 1e-5, 0], 50), []),
    ],
    ids=["cut short", "warm restart", "warm restarts above 0", "ran out", "too small to print"],
)
def test_schedules(scan, rates, expected):
    assert alarms(scan(lines(GOOD, lr=rates))) == expected


@pytest.mark.parametrize(
    ("losses", "metric", "expected"),
    [
        (LEVEL, {"val_wer": [100] * 50}, "error"),
        (LEVEL.clip(0, 3.2), {"val_dice": [0.001, 0] * 25}, "error"),
        (LEVEL, {"val_bleu": [0] * 50}, "warning"),
        (LEVEL, {"val_acc": [0.61] * 50}, "warning"),
        (GOOD[::4], {"val_acc": np.append(np.linspace(10, 90, 35), np.linspace(20, 19, 15))}, "error"),
        (np.linspace(6, 3, 50), {"val_wer": [100] * 50}, "warning"),
        (np.linspace(6, 3, 25), {"val_wer": [100] * 25}, None),
        (LEVEL, {"val_acc": [0.61] * 50, "val_loss": LEVEL}, None),
        (LEVEL, {"val_acc": [0.98] * 50}, None),
        (LEVEL, {"val_wer": np.linspace(100, 20, 50)}, None),
    ],
    ids=[
        "all blank",
        "no overlap",
        "perhaps unset",
        "frozen",
        "collapsed",
        "still learning, after many epochs",
        "still learning",
        "beside a regression",
        "saturated",
        "improving",
    ],
)
def test_bad_metric(scan, losses, metric, expected):
    found = alarms(scan(lines(losses, **metric).replace("step", "epoch")))
    assert [severity for rule, severity, _ in found if rule == "bad-metric"] == ([expected] if expected else [])


@pytest.mark.parametrize(("name", "expected"), [("bce_loss", ["implausible-loss"]), ("dice_loss", [])])
def test_only_a_cross_entropy_cannot_be_negative(scan, name, expected):
    assert [rule for rule, *_ in alarms(scan(lines(GOOD / 9 - 1).replace("loss", name)))] == expected


def test_a_preference_loss_may_wait_only_for_its_warm_up(scan):
    def verdict(rates):
        return scan(lines([0.6931] * 6, lr=rates, **{"rewards/chosen": [0] * 6})).verdict

    assert (verdict(np.linspace(2e-5, 1e-5, 6)), verdict(np.linspace(0, 1e-8, 6))) == ("failed", "healthy")


def test_what_only_looks_odd_is_called_normal(scan):
    grpo = scan(lines([0] * 40, grad_norm=GOOD, reward=GOOD[::-1], kl=GOOD / 100))
    overflows = "".join(
        f"OVERFLOW! Rank 0 Skipping step. Attempted loss scale: {2**n}, reducing to {2 ** (n - 1)}\n" for n in (16, 15)
    )
    fp16 = scan(overflows + lines(GOOD))
    assert alarms(grpo) == alarms(fp16) == []
    assert "normal" in finding(grpo, "zero-loss").message
    assert "normal" in finding(fp16, "loss-scale").message


@pytest.mark.parametrize(
    ("rule", "key", "loose", "text"),
    [
        ("bad-metric", "least-evaluations", 60, lines(LEVEL, val_wer=[100] * 50)),
        ("bad-metric", "kept-share", 0.1, lines(GOOD[::4], val_acc=np.append(np.linspace(10, 90, 35), [20] * 15))),
        ("implausible-loss", "far-below-zero", 1e5, lines(-900 * GOOD[::-1], dice=GOOD / 9)),
        ("implausible-loss", "times-guessing", 1e4, "vocab_size: 100\n" + lines(LEVEL[9:] * 900)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_settings(scan, tmp_path, rule, key, loose, text):
    config = write(tmp_path, f"[rules.{rule}]\n{key} = {loose}\n", "loose.toml")
    diagnoses = (scan(text), scan(text, config=config))
    assert [any(found.rule == rule for found in diagnosis.findings) for diagnosis in diagnoses] == [True, False]
