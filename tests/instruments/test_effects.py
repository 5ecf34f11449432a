"""Offsets, gains and noise are recovered, and their share of a difference is told."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm, wasserstein_distance

import bochner as bo
from bochner._compute.engine import Engine
from bochner.instruments.distance import between_levels, between_numbers
from bochner.instruments.sides import Side, Sides
from tests.level import assert_level

QUICKLY = {"n_resamples": 99, "n_jobs": 1, "rng": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sides(x, y, weights=(None, None)):
    each = zip((x, y), weights, strict=True)
    return Sides(*(Side.of(v, np.arange(len(v)), len(v), w, Engine("float64")) for v, w in each))


def test_a_sides_characteristic_function_and_moments_match_the_plain_formulas(rng):
    x, weights, omega = rng.gamma(2, size=50), rng.uniform(1, 3, 50), np.array([0.3, 1.1])
    side = sides(x, x, (weights, None)).a
    waves, share = np.exp(1j * np.outer(x, omega)), weights / weights.sum()
    found = side.characteristic_function(x[:, None], omega)
    assert_allclose(found.value[0], share @ waves, atol=1e-6)
    assert_allclose(found.influence[:, 0], share[:, None] * (waves - share @ waves), atol=1e-6)
    mean, log_sd = side.moments()
    assert mean.value == pytest.approx(share @ x)
    assert np.exp(2 * log_sd.value) == pytest.approx(share @ (x - share @ x) ** 2)


def test_the_distances_are_wassersteins_and_the_total_variation(rng):
    x, y = rng.normal(size=300), rng.exponential(size=200)
    assert between_numbers(sides(x, y)).estimate.value == pytest.approx(wasserstein_distance(x, y))
    levels = sides(np.repeat([0.0, 1, 2], [5, 3, 2]), np.repeat([0.0, 1, 3], [4, 12, 4]))
    assert between_levels(levels).estimate.value == pytest.approx(0.5)


def test_noise_does_not_bias_the_gain_as_it_does_the_spreads(rng):
    x, signal = rng.chisquare(4, (2, 20_000, 3))
    y = 5 + 1.3 * (signal + 2 * rng.normal(size=x.shape))
    for each in bo.compare(x, y, **QUICKLY).breakdown_by_column.values():
        assert each.separable
        assert each.gain == pytest.approx(1.3, rel=0.08)
        assert each.offset == pytest.approx(5, abs=0.5)
        assert each.noise == pytest.approx(2.6, rel=0.15)
    assert np.all(y.std(axis=0) / x.std(axis=0) > 1.3 * 1.18)


def test_intervals_cover_the_truth_and_are_not_vacuous(rng):
    x, signal = rng.chisquare(4, (2, 3000, 64))
    y = -2 + 0.8 * (signal + 1.5 * rng.normal(size=x.shape))
    found = [e for e in bo.compare(x, y, **QUICKLY).breakdown_by_column.values() if e.separable]
    ends = np.array([(e.offset_interval, e.gain_interval, e.noise_interval) for e in found])
    truth = np.array([-2, 0.8, 1.2])
    for j, symmetric in enumerate([np.positive, np.log, np.square]):  # on which scale each is
        low, high = symmetric(ends[:, j]).T
        errors = ((low + high) / 2 - symmetric(truth[j])) / (high - low) * 2 * norm.isf(0.025)
        assert_level(2 * norm.sf(np.abs(errors)))
    assert np.median(np.ptp(ends[:, 1], axis=1)) < 0.25


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("offset", lambda y, rng: y + 0.7),
        ("gain", lambda y, rng: 1.6 * y),
        ("noise", lambda y, rng: y + rng.normal(size=y.shape)),
        ("rest", lambda y, rng: np.repeat(y[:, :1], 3, axis=1)),
    ],
)
def test_one_effect_gets_most_of_the_difference(rng, part, change):
    x, y = rng.exponential(size=(2, 4000, 3))
    result = bo.compare(x, change(y, rng), **QUICKLY)
    assert list(result.breakdown) == ["offset", "gain", "noise", "rest"]
    assert sum(result.breakdown.values()) == pytest.approx(1)
    assert result.breakdown[part] > 0.75
    assert result.to_dict()["breakdown"] == result.breakdown


def test_a_symmetric_signal_cannot_tell_gain_from_noise(rng):
    x, y = rng.normal(size=(2, 2000))
    result = bo.compare({"mass": x}, {"mass": 1.6 * y}, **QUICKLY)
    assert not result.breakdown_by_column["mass"].separable
    assert "cannot be told apart in 'mass'" in " ".join(str(result).split())


def test_sketches_give_the_offsets(rng):
    x, y = rng.gamma(3, size=(2, 5000, 2))
    result = bo.compare(bo.sketch(x, rng=0), y + np.array([0, 1.5]), **QUICKLY)
    assert result.breakdown["offset"] > 0.9
    assert_allclose([e.offset for e in result.breakdown_by_column.values()], [0, 1.5], atol=0.15)


def test_categories_alone_have_no_breakdown(rng):
    x, y = ({"line": rng.choice(["p", "q"], 200, p=[p, 1 - p])} for p in (0.2, 0.8))
    result = bo.compare(x, y, **QUICKLY)
    assert (result.breakdown, result.breakdown_by_column) == (None, {})


def test_changing_the_data_afterwards_does_not_change_the_breakdown(rng):
    x, y = rng.exponential(size=(2, 500, 2)) + np.array([0, 1])[:, None, None]
    result = bo.compare(x, y, **QUICKLY)
    y[:] = 0
    assert result.breakdown["offset"] > 0.9


def test_offsets_are_most_of_the_day_effect_in_cytometry(data):
    from benchmarks.instruments import cytometry

    runs = cytometry()
    first, second = (runs[1, "baseline", day].sample(1400, random_state=0) for day in (1, 2))
    assert bo.compare(first, second, **QUICKLY).breakdown["offset"] > 0.85
