"""The levels and steps with which a rise is told are those that a reader sees in the log."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import falling, finding, lines, traceback_of

from loss_doctor import check
from loss_doctor.measure.curve import Curve
from loss_doctor.measure.peaks import Peak
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.series import Role, Series
from loss_doctor.policy.excuses import was_often_as_high
from loss_doctor.rules import spike


def noisy(losses, noise=0.005):
    return np.asarray(losses, float) * np.random.default_rng(0).normal(1, noise, len(losses))


def test_a_climb_that_a_fit_dates_late_is_dated_by_where_it_left_its_level():
    losses = np.array([1.0] * 10 + [1.05, 1.2, 1.3, 1.4, 1.5, 1.4, 1.4])
    curve = SeriesCurve(Series("loss", Role.LOSS, losses, np.arange(len(losses))))
    assert curve.describe_leaving(1.0, 1.4, onset=14) == "from 1 at reading 10"


def test_a_lucky_reading_is_not_quoted_as_the_level_before_a_rise():
    losses = np.array([1.0] * 10 + [0.01] + [3.0] * 5)
    curve = SeriesCurve(Series("loss", Role.LOSS, losses, np.arange(len(losses))))
    assert curve.describe_leaving(1.0, 3.0, onset=11) == "from 1 at reading 10"


def test_the_levels_of_a_step_are_the_medians_of_the_readings_that_it_names():
    losses = noisy([*np.geomspace(9, 1, 1500), *np.geomspace(2.6, 1.3, 20), *[1.3] * 980])
    found = finding(check(losses), "level-shift")
    (before, earlier), (after, later) = re.findall(r"about (\S+) over the (\d+) readings", found.message)
    assert float(before) == pytest.approx(np.median(losses[: found.index][-int(earlier) :]), rel=1e-3)
    assert float(after) == pytest.approx(np.median(losses[found.index :][: int(later)]), rel=1e-3)


def test_a_spike_is_back_with_the_first_reading_at_its_quoted_level():
    curve = SeriesCurve(Series("loss", Role.LOSS, np.array([1, 1, 3, 1.05, 0.9, 0.8, 0.7, 0.7]), np.arange(8)))
    peak = Peak(onset=2, top=2, end=6, length=4, before=0.7, base=0.7, value=3, ratio=4.3)
    assert spike._outcome(curve, peak, before=1) == "was down to 1.05 by reading 4"


def test_a_peak_within_a_burst_rose_from_the_level_before_the_burst():
    losses = noisy([*np.geomspace(6, 2, 100), *[2] * 300])
    losses[300:308] = 4.2, 4.0, 4.1, 3.5, 1.9, 4.4, 5.6, 4.0
    last = [found for found in check(losses).findings if found.rule == "spike"][-1]
    assert re.search(r"from (1\.99|2\.0)\d* at reading 300 to 5.6", last.message)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([1.3, 7] * 10, [4, 4, 1.2, 4, 4, 4], True),
        ([1.3, 7] * 10, [4] * 6, False),
        ([1.3] * 20, [4, 4, 1.2, 4, 4, 4], False),
        (np.linspace(9, 1.3, 20), [4, 4, 1.2, 4, 4, 4], False),
    ],
)
def test_a_rise_to_where_the_loss_keeps_swinging_is_nothing_new(before, after, expected):
    curve = Curve(np.array([*[9] * 30, *before, *after]))
    curve.rise = SimpleNamespace(onset=50, end=4)
    assert was_often_as_high(SimpleNamespace(symptom=SimpleNamespace(curve=curve, tags=()))) is expected


def test_a_gradient_jump_is_measured_from_the_readings_just_before_it(scan):
    losses, norms = falling(60), np.array([*[6.0] * 36, *[2.0] * 4, 200, *[2.0] * 19])
    losses[40] *= 9
    told = " ".join(line for found in scan(lines(losses, grad_norm=norms)).findings for line in found.context)
    assert "rose from 2 at step 40 to 200 at step 41" in told


def test_a_score_in_percent_keeps_its_sign(scan):
    log = "".join(f"epoch {n} loss {loss:.4f} mAP 0.3{n % 5}%\n" for n, loss in enumerate(falling(300), 1))
    assert "mAP ended at 0.3%" in finding(scan(log), "bad-metric").message


def test_a_spike_is_told_by_readings_that_the_log_holds(scan):
    def message(*rise):
        return finding(scan(lines(noisy([*falling(100, noise=0), *rise, *[1] * 50]))), "spike").message

    assert re.fullmatch(
        r"Loss spiked from \S+ to \S+ \(\S+\) at step 101, and was down to \S+ by step 104", message(5, 4, 3)
    )
    assert re.match(r"Loss spiked from \S+ at step 100 to \S+ \(\S+\) at step 102,", message(3, 5, 4))


def test_a_critics_loss_may_vanish_while_the_reward_improves(scan):
    critic = noisy([*[50] * 40, *[1e-6] * 160], 0.1)
    rows = "".join(f"{n},{loss},{min(20 + 8 * n, 500)}\n" for n, loss in enumerate(critic))
    assert scan(f"step,train/value_loss,rollout/ep_rew_mean\n{rows}", "progress.csv").status == "healthy"


def test_a_burst_is_told_by_its_highest_reading():
    curve = SeriesCurve(Series("loss", Role.LOSS, np.array([1, 1, 1, 6, 3, 5.0, 1, 1]), np.arange(8)))
    peak = Peak(onset=5, top=5, end=6, length=1, before=1, base=1, value=5, ratio=5)
    assert spike._describe_rise(curve, peak, onset=3, before=1) == "spiked from 1 to 6 (6.0x) at reading 4"


def test_infinite_evaluations_are_not_counted_as_nan(scan):
    evaluations = [np.nan, np.inf, np.inf, *falling(47, seed=1)]
    message = finding(scan(lines(falling(50), val_loss=evaluations)), "nan").message
    assert message == "val_loss was NaN at step 1 (3 evaluations in all, NaN or infinite; the last is finite)"


def test_a_collapse_says_if_the_last_reading_is_back():
    scores = np.array([*np.linspace(0.1, 0.8, 20), 0.82, *[0.8] * 40, *[0.2] * 20, 0.81])
    found = check(falling(len(scores)), series={"val_f1": scores}).findings
    assert any(one.message.endswith("to about 0.2, though its very last reading is 0.81") for one in found)


def test_infinite_readings_are_not_counted_as_nan(scan):
    losses = falling(100)
    losses[[10, 40, 70]] = np.nan, np.inf, np.inf
    assert finding(scan(lines(losses)), "nan").message.endswith("(3 readings in all, NaN or infinite)")


def test_the_bytes_of_a_download_are_no_steps(scan):
    bars = "".join(f"{n * 16384}/163840 [{'=' * n}>...] - ETA: {10 - n}s\n" for n in range(1, 10))
    assert "after a progress bar had reached 147,456" in scan(bars + traceback_of("MemoryError")).summary


def test_a_term_that_leaves_zero_has_risen(scan):
    fit, penalty = falling(10) + 9, np.array([0, *[470.0] * 9])
    found = scan(lines(fit + penalty / 10, reconstruct_loss=fit, regul_loss=penalty)).findings
    assert [(one.rule, one.severity) for one in found if one.rule == "divergence"] == [("divergence", "warning")]
    assert "more than" not in repr(found)


def test_a_small_term_that_leaves_zero_excuses_no_rise(scan):
    fit, penalty = np.linspace(0.7, 6.7, 40), np.arange(40) / 1000
    assert scan(lines(fit + penalty, ce_loss=fit, kl_loss=penalty)).status == "failed"


def test_a_rise_before_nan_is_not_how_the_loss_ended(scan):
    losses = np.concatenate((falling(100), np.geomspace(2, 90, 30), np.full(20, np.nan)))
    assert finding(scan(lines(losses)), "divergence").message.endswith(" while it was finite")
