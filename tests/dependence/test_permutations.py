"""The permutation tests: HSIC, joint independence, interaction and every pair."""

import json
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import bochner as bo
from bochner._compute.engine import Engine
from bochner.dependence.features import CenteredFeatures
from bochner.dependence.grams import CenteredGrams
from bochner.dependence.variables import Variable
from bochner.inference.cyclic_shifts import CyclicShifts
from bochner.kernels import Brownian, Gaussian, Laplace
from tests.level import assert_level, assert_levels

METHODS = pytest.mark.parametrize("method", ["exact", "features"])
QUICK = {"n_resamples": 39, "n_jobs": 1}


def pvalues(test, repeats, seed=0):
    """Cases that are pooled each need a `seed` of their own."""
    return np.array([test(np.random.default_rng([7, i, seed])).pvalue for i in range(repeats)])


def rejections(test, repeats):
    return np.mean(pvalues(test, repeats) <= 0.05)


def pairings(shifts):
    """Yield the rows of y that each resample puts beside the rows `shifts.orders[0]` of x."""
    for entry in shifts.picked:
        coset, shift = divmod(entry, shifts.orders.shape[2])
        yield np.roll(shifts.orders[coset], -shift, axis=1).ravel()


@pytest.mark.parametrize(("count", "size"), [(5, 1), (64, 1), (533, 1), (13, 3)])
@METHODS
def test_the_transforms_give_what_permuting_one_at_a_time_gives(count, size, method):
    rng, n = np.random.default_rng(0), count * size
    x = Variable(rng.normal(size=(n, 2)), [Gaussian(0.5), Laplace(2.0)])
    y = Variable(rng.normal(size=(n, 1)), [Gaussian(1.0)])
    units, everything = np.arange(n).reshape(count, size), slice(None)
    if method == "exact":
        sides = [CenteredGrams.of(v, Engine("float64", 2), rng) for v in (x, y)]
        shifts = CyclicShifts.in_one_cycle(units, 99, rng)
        ks, (g,) = (each.tiles(everything, everything) for each in sides)
    else:
        sides = [CenteredFeatures.of(v, Engine("float64", 2), rng, 20) for v in (x, y)]
        shifts = CyclicShifts.in_short_cycles(units, 99, rng)
        ks, (g,) = (
            [f.values(everything) * w @ f.values(everything).T for w in f.weights.T] for f in sides
        )
    fast, rows = sides[0].shifted_hsic(sides[1], shifts), shifts.orders[0].ravel()
    ks = [k[np.ix_(rows, rows)] for k in ks]
    slow = [[np.mean(k * g[np.ix_(p, p)]) for k in ks] for p in pairings(shifts)]
    assert_allclose(fast[:, :, 0], slow, rtol=1e-9)
    assert_array_equal(next(pairings(shifts)), rows)
    assert all(np.array_equal(p % size, rows % size) for p in pairings(shifts))  # units stay whole


def test_the_null_distribution_is_that_of_plain_permutations():
    rng = np.random.default_rng(0)
    (x, y), kernel = rng.normal(size=(2, 40)), Gaussian(1.0)
    result = bo.hsic_test(x, y, kernel=kernel, dtype="float64", rng=0)
    assert_allclose(result.statistic, bo.hsic(x, y, kernel=kernel), rtol=1e-10)
    plain = [bo.hsic(x, rng.permutation(y), kernel=kernel, n_jobs=1) for _ in range(300)]
    assert stats.ks_2samp(result.null_distribution, plain).pvalue > 0.01


@METHODS
def test_the_level_holds(method):
    margins = {
        "normal": lambda rng: rng.normal(size=(40, 2)),
        "cauchy": lambda rng: rng.standard_cauchy(40),
        "coin": lambda rng: rng.integers(2, size=40),
        "rare": lambda rng: rng.permutation(100) < 10,
        "levels": lambda rng: rng.choice(list("abc"), 40),
    }

    def test(name, rng):
        draw = margins[name]
        return bo.hsic_test(draw(rng), draw(rng), method=method, rng=rng, **QUICK)

    assert_levels({name: pvalues(partial(test, name), 80, i) for i, name in enumerate(margins)})


@METHODS
def test_several_bandwidths_find_a_sine_that_one_misses(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 300)
    y = np.cos(8 * np.pi * x) + 0.3 * rng.normal(size=300)
    assert bo.hsic_test(x, y, method=method, rng=0).pvalue == 0.001
    assert bo.hsic_test(x, y, kernel=Gaussian(), method=method, rng=0).pvalue > 0.05


@METHODS
@pytest.mark.parametrize("kernel", [None, Gaussian()])
def test_the_ends_of_the_pvalue(method, kernel):
    x, options = np.random.default_rng(0).normal(size=30), {"method": method, "kernel": kernel}
    assert bo.hsic_test(x, x, n_resamples=99, rng=0, **options).pvalue == 0.01
    assert bo.hsic_test(x, np.ones(30), rng=0, **options).pvalue == 1
    a, b = np.divmod(np.arange(60) % 6, 2)  # every pair of values equally often
    assert bo.hsic_test(a, b, rng=0, **options).pvalue == 1


@METHODS
def test_float32_breaks_no_ties(method):
    x, y = np.random.default_rng(3).random((2, 400)) < 0.1
    narrow, wide = (
        bo.hsic_test(x, y, method=method, dtype=dtype, rng=0) for dtype in ("float32", "float64")
    )
    assert narrow.pvalue == wide.pvalue


@METHODS
def test_the_form_of_the_input_changes_nothing(method):
    rng = np.random.default_rng(1)
    x = rng.integers(9, size=(80, 2))
    y = 0.01 * x[:, 0] ** 2 + rng.normal(size=80)
    frozen = np.asfortranarray(x, np.float32)
    frozen.flags.writeable = False
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    forms = [
        (x, y),
        (x * [1e9, 1e-9], y * 1e4),
        (frozen, y + 1e9),
        (np.c_[x, np.ones(80)], np.repeat(y, 2)[::2]),
        (pd.DataFrame(x), pd.Series(y)),
        (pl.DataFrame(x), y.tolist()),
    ]
    results = [bo.hsic_test(a, b, method=method, n_resamples=199, rng=0) for a, b in forms]
    assert len({result.pvalue for result in results}) == 1
    assert 0.01 < results[0].pvalue < 1
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    json.dumps(results[0].to_dict())


def test_renaming_levels_changes_nothing():
    rng = np.random.default_rng(0)
    codes, y = rng.integers(3, size=60), rng.normal(size=60)
    a, b = (bo.hsic_test(np.array(list(names))[codes], y, rng=0) for names in ("pqr", "zyx"))
    assert a.statistic == b.statistic


@pytest.mark.parametrize(("n", "method"), [(700, "exact"), (40_000, "features")])
def test_threads_change_nothing(n, method):
    x, y = np.random.default_rng(0).normal(size=(2, n))
    one, two = (bo.hsic_test(x, y, n_resamples=99, n_jobs=jobs, rng=0) for jobs in (1, 2))
    assert one.method == method
    assert_array_equal(one.null_distribution, two.null_distribution)


@METHODS
def test_blocks_hold_the_level_for_time_series(method):
    def test(rng, **options):
        x, y = signal.lfilter([1], [1, -0.9], rng.normal(size=(2, 400)))
        return bo.hsic_test(x, y, kernel=Gaussian(), method=method, rng=rng, **QUICK, **options)

    assert rejections(partial(test, groups=False), 15) > 0.4  # rows are the wrong thing to permute
    assert_level(pvalues(partial(test, block_length=40), 80))
    x = signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=400))
    assert bo.hsic_test(x, x**2, block_length="auto", method=method, rng=0, **QUICK).pvalue < 0.05


@METHODS
def test_groups_hold_the_level_for_cells_in_donors(method):
    def test(rng, link=0.0, grouped=True):
        donor = rng.permutation(np.repeat(np.arange(15), rng.integers(3, 12, 15)))
        x, y = rng.normal(size=(2, 15))[:, donor] + 0.3 * rng.normal(size=(2, len(donor)))
        groups = donor if grouped else None
        return bo.hsic_test(x, y + link * x, groups=groups, method=method, rng=rng, **QUICK)

    assert rejections(lambda rng: test(rng, grouped=False), 10) > 0.6
    assert_level(pvalues(test, 80))
    assert rejections(lambda rng: test(rng, link=4.0), 10) > 0.8


@METHODS
@pytest.mark.parametrize("kernel", [None, Gaussian()])
def test_three_variables_that_are_independent_only_in_pairs(method, kernel):
    rng = np.random.default_rng(0)
    x, y, w = rng.normal(size=(3, 250))
    z = np.sign(x * y) * rng.exponential(size=250)
    options = {"method": method, "kernel": kernel, "n_resamples": 99, "rng": 0}
    assert all(bo.hsic_test(a, b, **options).pvalue > 0.05 for a, b in ((x, y), (x, z), (y, z)))
    assert bo.hsic_test(x, y, z, **options).pvalue == 0.01
    assert bo.interaction_test(x, y, z, **options).pvalue == 0.01
    assert bo.hsic_test(x, y, w, **options).pvalue > 0.05


def test_a_related_pair_is_no_interaction_whichever_variable_is_free():
    def test(free, rng):
        a, b = rng.normal(size=(2, 40))
        return bo.interaction_test(*np.roll([b, a, a], free, axis=0), rng=rng, **QUICK)

    assert_levels({free: pvalues(partial(test, free), 60, free) for free in range(3)})


def test_the_interaction_statistic_is_lancasters():
    data, h = np.random.default_rng(0).normal(size=(3, 50, 2)), np.eye(50) - 1 / 50
    kernels = Gaussian(1.0), Brownian(), Laplace(2.0)
    naive = np.prod([h @ k(v) @ h for k, v in zip(kernels, data, strict=True)], axis=0).mean()
    result = bo.interaction_test(*data, kernel=kernels, dtype="float64", **QUICK)
    assert_allclose(result.statistic, naive, rtol=1e-10)
    assert result.pvalue == max(result.details["pvalues"].values())


def test_every_pair_finds_the_related_few_among_hundreds_despite_rare_flags():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(300, 30))
    table[:, 1] += table[:, 0] ** 2
    table[:, 3] = np.sin(4 * table[:, 2]) + 0.4 * table[:, 3]
    table[:, 15:] = rng.permuted(np.eye(300, 15), axis=0)
    result = bo.pairwise_dependence(table, n_resamples=199, rng=0)
    assert {p.columns for p in result.pairs if p.pvalue <= 0.05} == {("0", "1"), ("2", "3")}
    assert all(pair.pvalue >= pair.unadjusted_pvalue for pair in result.pairs)
    assert result.matrix()[1, 0] == 0.005


def test_every_pair_holds_its_level_beside_related_columns_and_shared_gaps():
    def test(rng):
        a, b = rng.normal(size=(2, 60))
        gaps = np.where(rng.random(60) < 0.5, np.nan, 0)
        table = {"a": a + gaps, "a2": a**2, "b": b + gaps, "c": rng.choice(list("pqr"), 60)}
        pairs = bo.pairwise_dependence(table, nan_policy="omit", rng=rng, **QUICK).pairs
        return next(pair for pair in pairs if pair.columns != ("a", "a2"))

    assert_level(pvalues(test, 100))


def test_strength_is_the_distance_correlation_of_ranks():
    x, e = np.random.default_rng(0).normal(size=(2, 1000))
    one, two = (bo.pairwise_dependence(np.c_[x, x**2 + e], n_jobs=j, rng=0).pairs for j in (1, 2))
    ranks = stats.rankdata([x, x**2 + e], axis=1)
    assert one == two
    assert one[0].strength == pytest.approx(bo.distance_correlation(*ranks), abs=0.02)
