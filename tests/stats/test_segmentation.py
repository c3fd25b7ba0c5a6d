import numpy as np
import pytest
import ruptures

from loss_doctor.stats.costs import Lines
from loss_doctor.stats.search import cheapest_cuts
from loss_doctor.stats.segmentation import Segmentation


def three_lines(length, rng, noise=0.05):
    """A fall, a step up to a flat stretch, and a step up to a climb. Also where the last two begin."""
    x = np.arange(length) / length
    level = np.select([x < 0.3, x < 0.7], [2 - 3 * x, 2.5], 4 + 5 * (x - 0.7))
    return level + rng.normal(0, noise, length), [int(0.3 * length), int(0.7 * length)]


@pytest.mark.parametrize("seed", range(10))
def test_the_search_finds_the_cuts_that_ruptures_does(seed):
    rng = np.random.default_rng(seed)
    x = np.arange(60.0)
    y = np.repeat(rng.normal(0, 4, 5), 12) + np.repeat(rng.normal(0, 0.1, 5), 12) * x + rng.normal(0, 1, 60)
    costs = Lines(x, y, np.ones(60)).costs
    costs[np.subtract.outer(x, x) < 2] = np.inf  # ruptures fits no line to fewer than three points
    oracle = ruptures.Dynp(model="linear", min_size=3, jump=1).fit(np.column_stack((y, x, np.ones(60))))
    ours = cheapest_cuts(costs, penalty=12)
    options = [oracle.predict(count) for count in range(1, 9)]
    assert ours[1:] == min(options, key=lambda cuts: oracle.cost.sum_of_costs(cuts) + 12 * len(cuts))


def test_a_line_is_the_weighted_least_squares_one():
    rng = np.random.default_rng(0)
    x, y, weight = np.sort(rng.uniform(0, 1e6, 30)), rng.normal(1e4, 1, 30), rng.uniform(0.1, 10, 30)
    line = np.polynomial.Polynomial.fit(x[5:21], y[5:21], 1, w=np.sqrt(weight[5:21]))(x[5:21])
    lines = Lines(x, y, weight)
    assert lines.fitted(5, 20)[0] == pytest.approx(line, abs=1e-6)
    assert lines.costs[20, 5] == pytest.approx(np.sum(weight[5:21] * (y[5:21] - line) ** 2))


@pytest.mark.parametrize("length", [100, 3000, 500_000])
@pytest.mark.parametrize("outliers", [0, 0.03])
def test_pieces_have_their_place_level_and_noise(length, outliers):
    rng = np.random.default_rng(0)
    values, starts = three_lines(length, rng)
    values[5::33][: int(outliers * length)] += 100
    fit = Segmentation(values)
    assert all(np.abs(fit.edges[fit.cuts] - start).min() <= length / 40 for start in starts)
    middles = [fit.bin_of(int(share * length)) for share in (0.15, 0.5, 0.85)]
    assert fit.level[middles] == pytest.approx([1.55, 2.5, 4.75], abs=0.1)
    assert fit.noise[middles] == pytest.approx([0.05] * 3, rel=0.35)


@pytest.mark.parametrize("length", [30, 300, 10_000])
def test_white_noise_is_seldom_cut(length):
    rng = np.random.default_rng(0)
    assert sum(len(Segmentation(rng.normal(0, 1, length)).cuts) > 2 for _ in range(200)) <= 4


def test_noise_is_local():
    values = np.random.default_rng(0).normal(0, np.repeat([0.1, 0.1, 0.1, 2], 500))
    noise = Segmentation(values).noise
    assert noise[-1] > 8 * noise[0]


@pytest.mark.parametrize("length", [*range(1, 12), 199, 200, 201])
def test_the_pieces_cover_any_length(length):
    fit = Segmentation(np.random.default_rng(length).standard_cauchy(length).clip(-99, 99))
    assert (fit.edges[fit.cuts[0]], fit.edges[fit.cuts[-1]], len(fit.level)) == (0, length, len(fit.sizes))
