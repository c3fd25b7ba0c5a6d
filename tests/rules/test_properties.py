import curves
import numpy as np
import pytest
from helpers import alarms, finding

from loss_doctor import check

CURVE_RULES = ("divergence", "level-shift", "spike")


def test_generated_healthy_curves_almost_never_fail():
    failed = [seed for seed in range(4000) if check(curves.healthy(seed)).verdict == "failed"]
    assert len(failed) < 4, failed


@pytest.mark.parametrize("length", [100, 1000, 20_000])
@pytest.mark.parametrize("noise", curves.NOISES)
@pytest.mark.parametrize("fault", ["nan", "divergence", "level-shift", "spike", "zero-loss", "frozen"])
def test_an_injected_fault_is_found_at_its_onset(fault, noise, length):
    hits = 0
    for seed in range(10):
        losses, onset = curves.with_fault(fault, noise, length, seed)
        onsets = [found.index for found in check(losses).findings if found.rule == fault and found.severity != "info"]
        hits += any(abs(index - onset) <= max(2, length // 200) for index in onsets)
    # A hundred noisy readings do not always settle it.
    assert hits >= (7 if length == 100 else 9)


@pytest.mark.parametrize("factor", [2.0**-20, 0.37, 1e3, 2.0**60])
@pytest.mark.parametrize("fault", [*CURVE_RULES, None])
def test_scaling_the_loss_changes_no_finding(fault, factor):
    def findings_of(losses):
        return [
            (found.rule, found.severity, found.index, found.recovered_index)
            for found in check(losses).findings
            if found.rule in CURVE_RULES
        ]

    for seed in range(40):
        losses = curves.with_fault(fault, curves.NOISES[seed % 5], 500, seed)[0] if fault else curves.healthy(seed)
        assert findings_of(losses * factor) == findings_of(losses), seed


@pytest.mark.parametrize("climb", [np.linspace, np.geomspace])
@pytest.mark.parametrize("ramp", [20, 5000])
def test_a_late_blow_up_on_a_full_length_curve(ramp, climb):
    losses = np.random.default_rng(0).uniform(0.6, 0.8, 170_000)
    assert check(losses[:159_000], steps=np.arange(159_000) + 50_000).verdict == "healthy"
    losses[159_000:] *= np.append(climb(1, 300, ramp), np.full(11_000 - ramp, 300))
    diagnosis = check(losses)
    assert [rule for rule, *_ in alarms(diagnosis)] == ["divergence"]
    # The slowest of these ramps takes 70 readings to rise by as much as the noise.
    assert 159_000 <= finding(diagnosis, "divergence").index <= 159_100


@pytest.mark.parametrize("seed", range(200))
def test_any_numbers_at_all_get_a_verdict(seed):
    rng = np.random.default_rng(seed)
    pool = [0, -0.0, 1, -1, 1e308, -1e308, 5e-324, np.nan, np.inf, -np.inf, 2.5, 1e-9]
    losses = np.repeat(rng.choice(pool, rng.integers(1, 30)), rng.integers(1, 20))
    steps = rng.integers(0, 50, len(losses)) if seed % 2 else None
    assert check(losses, steps).loss.points == len(losses)
