"""Strata, sampling weights, groups and series in the dependence tests."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bochner as bo
from bochner._compute.engine import Engine
from bochner.dependence.features import CenteredFeatures
from bochner.dependence.grams import CenteredGrams
from bochner.dependence.variables import Variable
from bochner.design.design import Design
from bochner.design.weighting import Flips, Weighting
from bochner.inference.cyclic_shifts import CyclicShifts, orders_in_strata
from bochner.kernels import Gaussian, Laplace
from tests.level import assert_level, assert_levels

QUICK = {"n_resamples": 39, "n_jobs": 1}
METHODS = pytest.mark.parametrize("method", ["exact", "features"])


def third(x):
    return np.random.default_rng(len(x)).normal(size=len(x))


def conditional(x, y, **options):
    return bo.conditional_independence_test(x, y, third(x), **options)


def pairwise(x, y, **options):
    both = pd.concat([x, y], axis=1) if isinstance(x, pd.DataFrame) else {"x": x, "y": y}
    return bo.pairwise_dependence(both, **options)


def joint(x, y, **options):
    return bo.hsic_test(x, y, third(x), **options)


def interaction(x, y, **options):
    return bo.interaction_test(x, y, third(x), **options)


def by_features(x, y, **options):
    return bo.hsic_test(x, y, method="features", **options)


MAIN_TESTS = pytest.mark.parametrize("test", [bo.hsic_test, by_features, conditional, pairwise])
EVERY_TEST = pytest.mark.parametrize(
    "test", [bo.hsic_test, joint, interaction, conditional, pairwise]
)


def pvalue(result):
    return result.pairs[0].pvalue if hasattr(result, "pairs") else result.pvalue


def pvalues(test, draw, repeats, seed=0, *, plain=False):
    """Cases that are pooled each need a `seed` of their own."""
    found = []
    for i in range(repeats):
        x, y, design = draw(rng := np.random.default_rng([12, i, seed]))
        found.append(pvalue(test(x, y, rng=rng, **QUICK, **({} if plain else design))))
    return np.array(found)


def rejections(test, draw, repeats, *, plain=False):
    return np.sum(pvalues(test, draw, repeats, plain=plain) <= 0.05)


def sites(rng, link=0.0, n=100):
    site, (e, f) = rng.choice(3, n, p=[0.6, 0.3, 0.1]), rng.normal(size=(2, n))
    mean = np.array([0, 4, -30])[site]
    return mean + e, f + link * e - mean, {"strata": site}


def survey(rng, link=0.0, n=150):
    """Rows are ten times as likely to be taken if x + y is above 1 as if it is not."""
    x, f = rng.normal(size=(2, 20 * n))
    chance = np.where(x + (y := f + link * x) > 1, 1, 0.1)
    rows = np.flatnonzero(rng.random(len(x)) < chance)[:n]
    return x[rows], y[rows], {"weights": 1 / chance[rows]}


def sides_and_grams(method, weighting, rng):
    """Return two centred sides, and their Gram matrices centred in the obvious way."""
    n, stratum, everything = len(weighting.stratum), weighting.stratum, slice(None)
    x = Variable(rng.normal(size=(n, 2)), [Gaussian(0.5), Laplace(2.0)])
    y = Variable(rng.normal(size=(n, 1)), [Gaussian(1.0)])
    if method == "exact":
        sides = [CenteredGrams.of(v, Engine("float64", 2), rng) for v in (x, y)]
        grams = [[k(v.rows) for k in v.kernels] for v in (x, y)]
    else:
        sides = [CenteredFeatures.of(v, Engine("float64", 2), rng, 20) for v in (x, y)]
        grams = [
            [f.values(everything) * w @ f.values(everything).T for w in f.weights.T] for f in sides
        ]
    mean = (stratum[:, None] == stratum) * weighting.weight
    h = np.eye(n) - mean / mean.sum(axis=1, keepdims=True)
    sides = [side.within_strata(weighting) for side in sides]
    return sides, [[h @ k @ h.T for k in each] for each in grams]


@METHODS
@pytest.mark.parametrize(("counts", "size"), [([13, 8, 31], 1), ([2, 3, 2], 1), ([7, 4], 3)])
def test_resampling_within_strata_gives_what_permuting_one_at_a_time_gives(counts, size, method):
    rng = np.random.default_rng(0)
    stratum = np.repeat(rng.permutation(np.repeat(range(len(counts)), counts)), size)
    n = len(stratum)
    units = np.arange(n).reshape(-1, size)
    weighting = Weighting(Design(0 * stratum, np.arange(n) // size, stratum))
    sides, (ks, (g,)) = sides_and_grams(method, weighting, rng)
    if method == "exact":
        orders = orders_in_strata(units, stratum, 30, rng).reshape(30, -1)
        fast = CenteredGrams.reordered_hsic(*sides, orders)
    else:
        drawn = CyclicShifts.in_strata(units, stratum, 29, rng)
        fast, cycles = sides[0].shifted_hsic(sides[1], drawn), (drawn.orders, *drawn.shorter)
        orders = [
            np.concatenate([np.roll(each[coset], -shift, axis=1).ravel() for each in cycles])
            for coset, shift in zip(*np.divmod(drawn.picked, drawn.orders.shape[2]), strict=True)
        ]
    rows = orders[0]
    slow = [[np.mean(k[np.ix_(rows, rows)] * g[np.ix_(p, p)]) for k in ks] for p in orders]
    assert_allclose(fast[:, :, 0], slow, rtol=1e-9)
    for order in orders:
        assert_array_equal(np.sort(order), np.arange(n))
        assert_array_equal(stratum[order], stratum[rows])
        assert_array_equal(order % size, rows % size)


@METHODS
def test_flipping_gives_what_weighing_one_resample_at_a_time_gives(method, monkeypatch):
    monkeypatch.setattr("bochner.dependence.features._ROWS_AT_ONCE", 8)
    rng, n = np.random.default_rng(0), 90
    unit, stratum = rng.permutation(n) % 7, rng.permutation(n) % 3
    weighting = Weighting(Design(0 * unit, unit, stratum, rng.uniform(0.2, 2, n)))
    sides, (ks, (g,)) = sides_and_grams(method, weighting, rng)
    drawn = Flips.draw(weighting, 20, rng)
    fast = sides[0].flipped_hsic(sides[1], drawn)
    signs = drawn.signs[:, drawn.group]
    factors = [weighting.weight, *(signs * weighting.when_flipped)]
    assert_allclose(fast[:, :, 0], [[m @ (k * g) @ m / n**2 for k in ks] for m in factors])
    assert all(np.ptp(signs[:, unit == u], axis=1).max() == 0 for u in range(7))


@METHODS
def test_all_principal_components_give_back_each_kernel(method):
    rng, rows = np.random.default_rng(0), np.arange(8)
    weighting = Weighting(Design(0 * rows, rows, None, rng.uniform(0.2, 2, 8)))
    (side, _), (grams, _) = sides_and_grams(method, weighting, rng)
    scores, forms = side.components(weighting.weight, 8)
    assert_allclose(scores @ forms @ scores.T, grams, atol=1e-3)


def test_flips_have_the_observed_mean_even_if_no_two_rows_are_alike():
    weight, rows = np.random.default_rng(0).uniform(1, 10, 12), np.arange(12)
    weighting = Weighting(Design(0 * rows, rows, rows % 2, weight))
    products = weighting.center(weighting.center(np.eye(12)).T) ** 2
    observed = weighting.weight @ products @ weighting.weight
    assert_allclose(weighting.when_flipped**2 @ products.diagonal(), observed)


def test_a_whole_weight_counts_as_that_many_rows():
    rng, kernel = np.random.default_rng(0), Gaussian(1.0)
    (x, y), w = rng.normal(size=(2, 40)), rng.integers(4, size=40)
    result = bo.hsic_test(x, y, weights=w, kernel=kernel, dtype="float64", **QUICK)
    assert_allclose(result.statistic, bo.hsic(x.repeat(w), y.repeat(w), kernel=kernel))
    assert result.n_dropped == (np.sum(w == 0),)
    assert result.details["effective_rows"] == [round(w.sum() ** 2 / (w @ w), 1)]


def small_strata(rng):
    """The bias of weighted centring must not add up over them."""
    x, y = rng.normal(size=(2, 8_000))
    chance = np.where(x * y > 0, 1, 0.1)
    rows = np.flatnonzero(rng.random(8_000) < chance)[:2_000]
    return x[rows], y[rows], {"weights": 1 / chance[rows], "strata": np.arange(2_000) % 250}


@MAIN_TESTS
def test_the_level_holds(test):
    cases = {"sites": pvalues(test, sites, 60), "survey": pvalues(test, survey, 60, seed=1)}
    if test is pairwise:
        cases["small strata"] = pvalues(test, small_strata, 20, seed=2)
    assert_levels(cases)


@MAIN_TESTS
@pytest.mark.parametrize("draw", [sites, survey])
def test_a_design_keeps_the_power_and_is_needed(test, draw):
    assert rejections(test, lambda rng: draw(rng, link=2.0), 5) >= 4
    assert rejections(test, draw, 10, plain=True) >= 5


@pytest.mark.parametrize("design", ["strata", "weights"])
def test_three_variables_act_together_within_a_design(design):
    rng = np.random.default_rng(0)
    (x, y), site = rng.normal(size=(2, 200)), rng.integers(2, size=200)
    options = {design: 1 + site, "rng": rng, **QUICK}
    assert bo.interaction_test(x, y, np.sign(x * y), **options).pvalue == 0.025
    assert bo.hsic_test(x, y, np.sign(x * y), **options).pvalue == 0.025


def test_what_the_strata_explain_is_no_interaction():
    def test(x, y, **options):
        return bo.interaction_test(x, y, x + np.abs(third(x)), **options)

    assert_level(pvalues(test, partial(sites, n=60), 52))
    assert rejections(test, lambda rng: sites(rng, n=60), 10, plain=True) >= 8


@pytest.mark.parametrize("test", [bo.hsic_test, pairwise])
def test_rare_events_that_never_coincide_are_no_evidence(test):
    x, y = np.arange(2_000) < 30, np.arange(2_000)[::-1] < 30  # 0.45 coincidences are expected
    rng = np.random.default_rng(0)
    rows, weights = rng.permutation(2_000), rng.uniform(1, 10, 2_000)
    assert pvalue(test(x[rows], y[rows], weights=weights, n_resamples=199, rng=rng)) > 0.1


@pytest.mark.parametrize("test", [bo.hsic_test, pairwise])
def test_groups_combine_with_strata_and_weights(test):
    def draw(layout, rng, link=0.0, groups=True):
        donor = rng.permutation(np.repeat(np.arange(24), rng.integers(3, 7, 24)))
        x, y = rng.normal(size=(2, 24))[:, donor] + 0.3 * rng.normal(size=(2, len(donor)))
        site = rng.integers(2, size=len(donor)) if layout == "across" else donor % 2
        design = {"weights": 1 + site} if layout == "weighted" else {"strata": site}
        return x, y + link * x, design | {"groups": donor if groups else None}

    draws = {layout: partial(draw, layout) for layout in ("across", "within", "weighted")}
    assert_levels({name: pvalues(test, draws[name], 36, i) for i, name in enumerate(draws)})
    for each in draws.values():
        assert rejections(test, partial(each, groups=False), 10) >= 5
        assert rejections(test, partial(each, link=4.0), 5) >= 4


def test_rows_are_permuted_wherever_that_is_exact():
    (x, y), rows = np.random.default_rng(0).normal(size=(2, 60)), np.arange(60)
    for null, design in [
        ("permutations", {"strata": rows % 3, "weights": 1 + rows % 3}),
        ("permutations", {"strata": rows % 3, "groups": rows % 12}),
        ("permutations", {"strata": rows // 30, "block_length": 5}),
        ("sign flips", {"strata": rows % 3, "weights": 1 + rows % 2}),
        ("sign flips", {"strata": rows % 3, "groups": rows % 10}),
        ("sign flips", {"strata": rows % 10, "groups": rows % 10}),
        ("sign flips", {"strata": rows % 2, "block_length": 5}),
    ]:
        result = bo.hsic_test(x, x + 0.1 * y, rng=0, **design)
        assert result.details["null"] == null
        assert result.pvalue < 0.05


@MAIN_TESTS
@pytest.mark.parametrize("weighted", [False, True])
def test_nothing_is_left_of_variables_that_the_strata_determine(test, weighted):
    rng = np.random.default_rng(0)
    site, weights = rng.integers(2, size=80), rng.uniform(1, 3, 80) if weighted else None
    assert pvalue(test(site, 0.1 * site, strata=site, weights=weights, rng=rng, **QUICK)) > 0.5


@EVERY_TEST
def test_the_scale_of_weights_changes_nothing_and_equal_weights_are_none(test):
    x, y, design = survey(np.random.default_rng(0), link=0.2, n=60)
    options = {"rng": 0, **QUICK}
    assert test(x, y, weights=[0.3] * 60, **options).to_dict() == test(x, y, **options).to_dict()
    one, other = (test(x, y, weights=design["weights"] * k, **options) for k in (1, 2.0**-900))
    assert one.to_dict() == other.to_dict()


@EVERY_TEST
def test_a_column_by_name_is_the_design_and_no_variable(test):
    rng = np.random.default_rng(0)
    x, y, w = rng.random((3, 80))
    design = {"strata": rng.choice(["a", "b"], 80), "weights": 1 + w}
    design["groups"] = np.arange(80) % 16
    frames = pd.DataFrame({"x": x, **design}), pd.DataFrame({"y": y})
    named = test(*frames, **{key: key for key in design}, rng=0, **QUICK).to_dict()
    assert named == test(x, y, **design, rng=0, **QUICK).to_dict()
    assert json.loads(json.dumps(named))["details"]["n_strata"] == 2


@EVERY_TEST
def test_the_seed_of_a_result_repeats_it(test):
    x, y, design = sites(np.random.default_rng(0), n=50)
    first = test(x, y, **design, **QUICK)
    assert first.to_dict() == test(x, y, rng=first.seed, **design, **QUICK).to_dict()


@METHODS
def test_threads_change_nothing(method):
    x, y, design = survey(np.random.default_rng(0))
    options = {"strata": np.arange(150) % 2, "method": method, "n_resamples": 299, "rng": 0}
    one, two = (bo.hsic_test(x, y, n_jobs=jobs, **design, **options) for jobs in (1, 2))
    assert_array_equal(one.null_distribution, two.null_distribution)


@EVERY_TEST
@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"weights": [1.0] * 39 + [-2.0]}, "`weights`.* -2 in row 39"),
        ({"weights": [np.nan] + [1.0] * 39}, "`weights`.* nan in row 0"),
        ({"weights": np.zeros(40)}, "`weights`.* all 0"),
        ({"weights": ["a"] * 40}, "`weights`.* must be numbers"),
        ({"weights": np.ones(7)}, "`weights` has 7"),
        ({"strata": "site"}, "no column 'site'"),
        ({"strata": ["a"] * 39 + [None]}, "no entry in `strata`, such as row 39"),
        ({"strata": np.arange(40)}, "40 row.* alone in their stratum"),
    ],
)
def test_a_bad_design_is_named(test, design, message):
    with pytest.raises(bo.InputError, match=message):
        test(*np.random.default_rng(0).normal(size=(2, 40)), **design)


def test_rows_that_take_no_part_are_counted():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 100))
    with pytest.warns(bo.DataWarning, match="2 row.* alone in their stratum, such as row 98"):
        result = bo.hsic_test(x, y, strata=np.arange(100).clip(97), **QUICK)
    assert (result.n_rows, result.n_dropped) == ((98,), (2,))
    donor = np.repeat(np.arange(8), [30, 12, 12, 11, 11, 11, 11, 2])
    result = bo.hsic_test(x, y, groups=donor, **QUICK)
    assert (result.n_rows, result.n_dropped, result.details["units"]) == ((77,), (23,), [7, 11])
    assert pairwise(x, y, groups=donor, **QUICK).pairs[0].n_rows == 77


def test_a_pair_with_too_few_rows_or_groups_left_is_no_finding():
    x, y, z = np.random.default_rng(0).normal(size=(3, 80))
    rows = np.arange(80)
    table = {"x": np.where(rows < 50, x, np.nan), "y": np.where(rows >= 30, x, np.nan), "z": z}
    table["w"] = np.where(rows >= 50, y, np.nan)
    design = {"groups": rows // 10, "strata": rows % 2, "weights": 1 + rows % 3}
    pvalues = bo.pairwise_dependence(table, nan_policy="omit", **design, **QUICK).matrix()
    assert pvalues[0, 1] == pvalues[0, 3] == 1


def test_the_conditional_test_doubts_a_wide_z_under_weights():
    x, y, design = survey(np.random.default_rng(0), link=2.0)
    with pytest.warns(bo.DataWarning, match="undoes part of the weighting"):
        assert conditional(x, y, strata=np.arange(150) % 20, **design).details["suspect"]


@EVERY_TEST
def test_two_random_walks_are_resampled_in_blocks(test):
    x, y = np.random.default_rng(0).normal(size=(2, 200)).cumsum(axis=1)
    with pytest.warns(bo.DataWarning, match="slow drift"):
        assert test(x, y, **QUICK).details["resampled"] == "blocks"


@EVERY_TEST
def test_an_order_that_is_harmless_needs_none(test):
    rng = np.random.default_rng(0)
    (x, y), site = rng.normal(size=(2, 200)), np.arange(200) // 50
    found = [
        test(*rng.permutation(np.c_[x, y].cumsum(axis=0)).T, **QUICK),
        test(np.sort(x), y, **QUICK),
        test(x.cumsum(), y, **QUICK),
        test(x + 3 * site, y + 3 * site, strata=site, **QUICK),
    ]
    assert {each.details["resampled"] for each in found} == {"rows"}
