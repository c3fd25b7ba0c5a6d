import numpy as np
import pytest
from helpers import falling

from loss_doctor.measure.curve import Curve
from loss_doctor.measure.peaks import find_peaks


def peaks_of(values):
    return [(peak.onset, peak.end) for peak in find_peaks(Curve(values), least_ratio=1.3, least_sigmas=7)]


@pytest.mark.parametrize("offset", [0, -3])
@pytest.mark.parametrize("length", [60, 1000, 300_000])
def test_a_step_is_dated_to_the_reading(length, offset):
    values, onset = falling(length) + offset, length * 2 // 3 + 1
    values[onset:] += 2
    rise = Curve(values).rise
    assert (rise.onset, rise.length, rise.abrupt) == (onset, length - onset, True)
    assert (rise.before, rise.end) == pytest.approx((1 + offset, 3 + offset), abs=0.1)


def test_a_ramp_is_dated_near_its_foot():
    rise = Curve(falling(2000) * np.append(np.ones(1200), np.linspace(1, 3, 800))).rise
    assert (rise.abrupt, 1200 <= rise.onset < 1230) == (False, True)


def test_a_hump_is_a_peak_and_no_rise():
    values = falling(2000)
    values[1000:1400] *= 1 + 29 * np.hanning(400)
    ((onset, end),) = peaks_of(values)
    assert (Curve(values).rise, 1000 <= onset < 1020, 1350 < end <= 1400) == (None, True, True)


def test_peaks_do_not_hide_one_another():
    values = falling(1000, noise=0.2)
    values[200:950:15] *= 100
    assert peaks_of(values) == [(at, at + 1) for at in range(200, 950, 15)]


def test_a_heavy_tail_is_not_peaks():
    assert peaks_of(np.exp(np.random.default_rng(0).laplace(0, 0.1, 5000))) == []


def test_the_readings_before_a_sudden_fall_are_no_peak():
    for at in range(5000, 5100, 9):
        values = falling(10_000)
        values[at:] /= 5
        assert peaks_of(values) == []


def test_learned_is_the_fall_that_noise_cannot_explain():
    flat = np.exp(np.random.default_rng(0).normal(0, 0.1, 1000))
    assert Curve(flat).fall.share.low < 0 < Curve(flat).fall.share.high
    assert Curve(flat * np.repeat([2, 1], 500)).fall.share.value == pytest.approx(0.5, abs=0.03)


def test_a_moving_average_is_told_from_raw_readings():
    raw = np.random.default_rng(0).normal(5, 0.1, 500)
    assert (Curve(raw).is_smoothed, Curve(np.convolve(raw, np.ones(10), "valid")).is_smoothed) == (False, True)
