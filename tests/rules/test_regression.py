import numpy as np
import pytest
from benchmarks.baseline_rates import rates
from helpers import NAN, SAMPLES, alarms, event_file, falling, finding, lines, scan_one, write

from loss_doctor import LossDoctorError

GOOD = falling()


def test_rates_on_generated_pairs(tmp_path):
    assert min(rates(tmp_path, 60)) >= 0.95


def test_samples_of_another_seed_and_format_pass():
    assert scan_one(SAMPLES / "healthy-other-seed.log", baseline=SAMPLES / "tensorboard-healthy").verdict == "healthy"


def test_says_by_how_much_and_obeys_the_tolerance(scan, tmp_path):
    old, worse = write(tmp_path, lines(GOOD), "old.log"), lines(falling(seed=1)[:300] * 1.1)
    assert finding(scan(worse, baseline=old), "regression").size == pytest.approx(0.1, abs=0.01)
    assert scan(worse, baseline=old, tolerance=0.15).verdict == "healthy"
    assert scan(lines(GOOD * 0.8), baseline=old).verdict == "healthy"


def test_several_baselines_give_the_spread_between_seeds(scan, tmp_path):
    seeds = [write(tmp_path, lines(falling(seed=n) * level), f"{n}.log") for n, level in enumerate((1, 0.93, 1.07))]
    run = lines(falling(seed=9) * 1.09)
    assert (scan(run, baseline=seeds[0]).verdict, scan(run, baseline=seeds).verdict) == ("failed", "healthy")


def test_tolerance_zero_names_the_first_step_that_differs(scan, tmp_path):
    old = write(tmp_path, event_file(("loss", n + 1, loss) for n, loss in enumerate(GOOD.tolist())), "events")
    assert scan(lines(GOOD), baseline=old, tolerance=0).verdict == "healthy"
    nudged = GOOD - 1e-5 * (np.arange(400) >= 123)
    assert alarms(scan(lines(nudged), baseline=old, tolerance=0)) == [("regression", "error", 123)]


def test_tolerance_zero_sees_the_last_printed_digit(scan, tmp_path):
    old = write(tmp_path, "step 1 loss 2.5001\nstep 2 loss 2.2503\n", "old.log")
    assert finding(scan("step 1 loss 2.5001\nstep 2 loss 2.2504\n", baseline=old, tolerance=0), "regression").step == 2


@pytest.mark.parametrize(
    ("baseline", "reason"),
    [
        (lines(GOOD, first=1000), "do not overlap"),
        (lines([*GOOD, NAN]), "itself broken: Loss became NaN"),
        (lines(GOOD).replace("step", "epoch"), "cannot be aligned"),
        ("nothing here\n", "Cannot use the baseline"),
    ],
)
def test_a_baseline_that_cannot_serve(scan, tmp_path, baseline, reason):
    with pytest.raises(LossDoctorError, match=reason):
        scan(lines(GOOD), baseline=write(tmp_path, baseline, "old.log"))
