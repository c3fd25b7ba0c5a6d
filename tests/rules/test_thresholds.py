"""Each setting of a curve rule moves its rule in the direction that its name says."""

import datetime
from dataclasses import replace

import numpy as np
import pytest
from helpers import NAN, falling, lines

from loss_doctor.diagnose import diagnose
from loss_doctor.model.results import SEVERITIES
from loss_doctor.model.run import Live
from loss_doctor.rules import RULES
from loss_doctor.settings import load_settings

GOOD = falling()
FLAT = 2 + np.random.default_rng(0).normal(0, 0.02, 400)
NOON = datetime.datetime(2025, 3, 1, 12)
TESTED_ELSEWHERE = (
    "crash",
    "hang",
    "never-started",
    "regression",
    "incomplete",
    "inconclusive",
    "reward-collapse",
    "no-signal",
    "kl-explosion",
    "entropy-collapse",
    "memory-leak",
    "idle-gpu",
    "bad-metric",
    "implausible-loss",
)


def changed(start, stop, factor, losses=GOOD):
    losses = losses.copy()
    losses[start:stop] *= factor
    return losses


SPIKE, SHIFT, BLOWN = lines(changed(300, 304, 3)), lines(changed(300, None, 1.3)), lines(changed(300, None, 5))
PLATEAU, FROZEN = lines(falling(4000)), lines([*GOOD[:300], *[1.234567] * 40])
NO_GRADIENT = lines(GOOD, grad_norm=changed(370, None, NAN))
SINKING = lines(GOOD, loss_scale=[2.0 ** min(16, 399 - n) for n in range(400)])
PAIRS = {"rewards/chosen": -GOOD}
SLOWER = "".join(f"{NOON + datetime.timedelta(seconds=5 * n + 7 * max(0, n - 250))} step {n} loss {GOOD[n]}\n" for n in range(400))  # fmt: skip

# The log, a value that is strict about it, and one that is loose.
CASES = {
    ("divergence", "lost-share"): (lines(changed(300, None, 2)), 0.1, 0.9),
    ("divergence", "least-rise"): (BLOWN, 0.1, 9),
    ("divergence", "live-readings"): (BLOWN, 10, 200),
    ("level-shift", "least-rise"): (SHIFT, 0.1, 0.5),
    ("level-shift", "least-share-of-run"): (SHIFT, 0.1, 0.5),
    ("spike", "least-sigmas"): (SPIKE, 5, 200),
    ("spike", "least-ratio"): (SPIKE, 2, 4),
    ("spike", "least-ratio-alone"): (lines(changed(300, 301, 3)), 2, 4),
    ("spike", "least-share-of-start"): (SPIKE, 0.1, 0.9),
    ("plateau", "least-gain"): (PLATEAU, 0.3, 0.001),
    ("plateau", "least-share-of-run"): (PLATEAU, 0.1, 0.9),
    ("no-learning", "least-fall"): (lines(FLAT * np.linspace(1, 0.95, 400)), 0.5, 0.01),
    ("no-learning", "least-readings"): (lines(FLAT), 100, 1000),
    ("no-learning", "least-steps"): (lines(FLAT), 100, 1000),
    ("overfitting", "least-rise"): (
        lines(GOOD, val_loss=np.interp(np.arange(400), [0, 100, 400], [5, 2, 2.6])),
        0.1,
        0.5,
    ),
    ("bad-preference", "kept-share"): (lines(GOOD, **PAIRS, mean_token_accuracy=GOOD / 10), 0.5, 0.1),
    ("bad-preference", "least-ratio"): (lines(GOOD, **PAIRS, **{"logps/chosen": -40 * GOOD[::-1]}), 2, 9),
    ("grad-norm", "burst-ratio"): (lines(GOOD, grad_norm=changed(200, 204, 50, FLAT)), 20, 100),
    ("grad-norm", "least-readings"): (NO_GRADIENT, 5, 50),
    ("grad-norm", "live-readings"): (NO_GRADIENT, 10, 50),
    ("slowdown", "least-ratio"): (SLOWER, 2, 3),
    ("zero-loss", "least-readings"): (lines(changed(380, None, 0)), 10, 30),
    ("zero-loss", "fold"): (lines(changed(300, None, 0.01)), 50, 500),
    ("zero-loss", "live-readings"): (lines(changed(380, None, 0)), 10, 30),
    ("frozen", "least-readings"): (FROZEN, 20, 60),
    ("frozen", "live-readings"): (FROZEN, 20, 60),
    ("nan", "gap"): (lines(changed(300, None, NAN, changed(280, 281, NAN))), 5, 50),
    ("nan", "live-readings"): (lines(changed(380, None, NAN)), 10, 30),
    ("loss-scale", "floor"): (lines(GOOD, loss_scale=[2.0 ** min(16, 402 - n) for n in range(400)]), 8, 2),
    ("loss-scale", "halvings"): (SINKING, 8, 20),
    ("loss-scale", "live-skips"): (SINKING, 10, 50),
}


def test_every_setting_has_a_case():
    keys = {(rule.name, key) for rule in RULES if rule.name not in TESTED_ELSEWHERE for key in rule.settings}
    assert keys == set(CASES)


@pytest.mark.parametrize(("rule", "key"), CASES)
def test_a_setting_makes_its_rule_stricter_or_looser(scan, tmp_path, rule, key):
    text, strict, loose = CASES[rule, key]
    run = replace(scan(text)._run, live=Live(job_alive=True) if key.startswith("live") else None)

    def weight(value):
        config = tmp_path / "settings.toml"
        config.write_text(f"[rules.{rule}]\n{key} = {value}\n")
        findings = diagnose(run, load_settings(config), "run").findings
        return sum(1 + SEVERITIES.index(finding.severity) for finding in findings if finding.rule == rule)

    assert weight(strict) > weight(loose)
