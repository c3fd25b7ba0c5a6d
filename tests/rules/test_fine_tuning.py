"""Fine-tuning, preference and RL runs, and shapes that are no fault."""

import numpy as np
import pytest
from helpers import alarms, falling, finding, lines

RANDOM = np.random.default_rng(0)
JITTER = RANDOM.normal(1, 0.02, 120)
DPO = {"rewards/chosen": -np.linspace(0, 1, 120)}
LOSS, RISING = falling(120) / 7, np.linspace(0, 1, 120)
WARM_UP = np.minimum(np.arange(1, 121) / 12, np.linspace(1.1, 0, 120))


def between(first, last):
    return np.interp(np.arange(120), [0, 10, 50, 120], [first, first, last, last]) * JITTER


def every(count, values):
    return [value if n % count == count - 1 else None for n, value in enumerate(values)]


def told(diagnosis):
    return [alarm[:2] for alarm in alarms(diagnosis)]


def notes(diagnosis):
    return [found.message for found in diagnosis.findings if found.rule == "normal-shape"]


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        ({"logps/chosen": between(-60, -350)}, [("bad-preference", "warning")]),
        ({"logps/chosen": between(-60, -120)}, []),
        ({"mean_token_accuracy": between(0.6, 0.05)}, [("bad-preference", "error")]),
        ({"mean_token_accuracy": between(0.6, 0.28)}, []),
        ({"rewards/accuracies": between(0.5, 0.9), "eval_rewards/accuracies": every(20, between(0.4, 0.05))}, [("bad-preference", "error")]),
        ({"rewards/accuracies": between(0.5, 0.9), "eval_rewards/accuracies": every(20, between(0.5, 0.48))}, []),
    ],
)  # fmt: skip
def test_a_falling_preference_loss_does_not_clear_a_run(scan, series, expected):
    assert told(scan(lines(LOSS, **DPO, **series))) == expected


def test_a_fine_tune_that_ends_worse_than_it_began(scan):
    losses = np.append([2.7, 2.75], np.linspace(3.7, 3.2, 118)) * JITTER
    diagnosis = scan("LlamaForCausalLM\n" + lines(losses, lr=0.2 * WARM_UP))
    (lead,) = (found for found in diagnosis.findings if found.causes)
    assert (diagnosis.verdict, [(cause.name, cause.suspected) for cause in lead.causes]) == ("warning", [("rate-too-high", False)])  # fmt: skip


@pytest.mark.parametrize(
    ("peak", "end", "expected"), [(0.2, 5, [("schedule", "warning")]), (2e-4, 5, []), (0.2, 2, [])]
)
def test_a_start_that_a_high_rate_wrecked(scan, peak, end, expected):
    losses = np.append([5.9, 7.7], end + 0.6 * np.exp(-np.arange(118) / 20)) * JITTER
    assert told(scan("LlamaForCausalLM\n" + lines(losses, lr=peak * WARM_UP))) == expected


@pytest.mark.parametrize(("end", "rate", "is_slow"), [(2.698, 2e-6, True), (2.2, 2e-4, False)])
def test_a_short_fine_tune_is_slow_only_if_it_gains_next_to_nothing(scan, end, rate, is_slow):
    evaluations = np.linspace(2.7, end, 120)
    text = lines(evaluations * JITTER, eval_loss=every(12, evaluations), lr=[rate] * 120)
    assert told(scan("LlamaForCausalLM\n" + text)) == ([("no-learning", "warning")] if is_slow else [])


def test_a_step_up_that_is_only_partly_learned_away_is_a_level_shift(scan):
    losses = falling(200, noise=0.05)
    losses[120:] *= 1.15 + 0.4 * np.exp(-np.arange(80) / 15)
    assert alarms(scan(lines(losses))) == [("level-shift", "warning", 120)]


@pytest.mark.parametrize(("suffers", "expected"), [(1.1, [("schedule", "warning")]), (1, [])])
def test_a_schedule_that_breaks_off_with_no_resume_in_the_log(scan, suffers, expected):
    evaluations = np.geomspace(3, 2, 120) * np.where(np.arange(120) // 10 == 8, suffers, 1)
    rates = 1e-3 * np.append(WARM_UP[:80], WARM_UP[:40])
    assert told(scan(lines(np.geomspace(3, 2, 120) * JITTER, val_loss=every(10, evaluations), lr=rates))) == expected


@pytest.mark.parametrize(("kl", "suspected"), [(30 * RISING**3, False), (0.05 * RISING, True)])
def test_a_term_that_falls_to_nothing_while_the_reward_rises(scan, kl, suspected):
    right, long = between(0.4, 0.01), between(0.1, 2)
    terms = {"rewards/accuracy_reward/mean": right, "rewards/length_reward/mean": long}
    diagnosis = scan(lines(LOSS, reward=right + long, kl=kl, **terms))
    (cause, *_) = finding(diagnosis, "reward-collapse").causes
    assert (diagnosis.verdict, cause.name, cause.suspected) == ("warning", "reward-hacking", suspected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (lines(np.repeat([1.2, 0.8, 0.4], 40) * JITTER, epoch=np.arange(1, 121) / 40), "steps down as a new epoch"),
        (lines(np.geomspace(1.2, 0.4, 120) * JITTER, epoch=np.arange(1, 121) / 40), None),
        ("group_by_length=True\n" + lines(falling(120, 0.005) * np.tile([1, 1.1, 1.05, 1.2, 1.25, 1.15, 1.4, 1.35, 1.6, 2], 12)), "grouped by length"),
        ("train_dreambooth.py\n" + lines(RANDOM.lognormal(-2, 0.7, 300)), "diffusion model"),
        (lines(RANDOM.lognormal(-2, 0.7, 300)), None),
        (lines((0.1 + RISING) * JITTER, reward=between(0.1, 0.9), kl=RISING / 10), "normal in RL"),
        (lines((0.1 + RISING) * JITTER, reward=between(0.5, 0.5), kl=RISING / 10), None),
    ],
    ids=["stairs", "slope", "sawtooth", "diffusion", "noise", "rl", "rl with no gain"],
)  # fmt: skip
def test_a_worrying_shape_gets_one_sentence(scan, text, words):
    assert [words in note for note in notes(scan(text))] == ([True] if words else [])


@pytest.mark.parametrize(("goes_on", "verdict"), [(True, "failed"), (False, "healthy")])
def test_a_schedule_that_goes_on_after_an_ending_is_the_same_training(scan, goes_on, verdict):
    rates = np.linspace(1e-3, 0, 160) if goes_on else np.tile(np.linspace(1e-3, 0, 80), 2)
    losses = falling(80) if not goes_on else np.full(80, 5.0) * JITTER[:80]
    text = lines(falling(80), lr=rates) + "Training finished\n" + lines(losses, first=81, lr=rates[80:])
    assert scan(text).verdict == verdict


@pytest.mark.parametrize(("accuracy", "expected"), [(0.07, [("bad-metric", "warning")]), (0.3, [])])
def test_a_language_model_that_learned_only_frequencies(scan, accuracy, expected):
    losses = (5 + 3 * np.exp(-np.arange(300) / 5)) * np.resize(JITTER, 300)
    assert told(scan(lines(losses, mean_token_accuracy=accuracy * np.resize(JITTER, 300)))) == expected


def test_nothing_is_called_normal_beside_an_alarm(scan):
    losses = np.repeat([1.2, 0.8, 0.4], 40) * JITTER
    assert notes(scan(lines([*losses[:-3], *[np.nan] * 3], epoch=np.arange(1, 121) / 40))) == []


def test_a_token_loss_that_accumulation_explains_is_noted(scan):
    diagnosis = scan("LlamaForCausalLM\nGradient Accumulation steps = 32\n" + lines(30 * falling(120)))
    assert (alarms(diagnosis), "may log their sum" in finding(diagnosis, "implausible-loss").message) == ([], True)
