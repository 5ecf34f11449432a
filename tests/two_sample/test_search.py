"""Components, neighbourhoods and learned frequencies find what no fixed bank holds."""

import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bochner as bo
from benchmarks.wide_problems import blob, mnist, sign_rule
from bochner.embeddings.components import principal_components
from bochner.two_sample.learned import directions, triples
from bochner.two_sample.neighbours import SIZES, STEPS, walks
from bochner.two_sample.search import selection_set
from tests.level import assert_levels

QUICKLY = {"n_resamples": 99, "n_jobs": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pvalues(test, draw, repeats, seed=0, **options):
    rngs = (np.random.default_rng([i, seed]) for i in range(repeats))
    return np.array([test(*draw(r), rng=r, **options, **QUICKLY).pvalue for r in rngs])


def test_triples_are_those_of_a_loop_over_all_of_them(rng):
    a, b = rng.normal(size=(2, 200, 7))
    owners = np.array(list("abcdeff"))

    def score(triple):
        x, y = (each[:, triple].prod(axis=1) for each in (a, b))
        return abs(x.mean() - y.mean()) / np.sqrt(np.mean(x**2) + np.mean(y**2))

    apart = [list(each) for each in combinations(range(7), 3) if len(set(owners[[*each]])) == 3]
    assert triples(a, b, owners, 4).tolist() == sorted(apart, key=score, reverse=True)[:4]


def test_walks_are_powers_of_the_dense_transition_matrix(rng):
    x = rng.normal(size=(600, 3))
    ranks = np.linalg.norm(x[:, None] - x, axis=2).argsort().argsort()
    for found, k, n_steps in zip(walks(x, 50), SIZES, STEPS, strict=True):
        edges = 1.0 * (ranks < k) + (k > ranks.T)
        chances = np.linalg.matrix_power(edges / edges.sum(axis=1, keepdims=True), n_steps)
        assert np.mean(np.abs(found.toarray() - chances[:50]).sum(axis=1) < 1e-9) > 0.9  # ties


def test_components_are_the_covariances_and_pass_over_dead_columns(rng):
    x = rng.normal(size=(2000, 6)) * [9, 3, 1, 1e-9, 0, 0]
    found = principal_components(x, 5, rng)
    assert_allclose(found.sds, np.linalg.eigvalsh(np.cov(x.T))[:2:-1] ** 0.5, rtol=0.03)
    assert_allclose(np.cov((x @ found.axes).T), np.eye(3), atol=0.06)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_each_cumulant_gives_its_own_direction(order, rng):
    a, b = rng.normal(size=(2, 4000, 6))
    b[:, 0] = (b[:, 0] + 0.5, 1.5 * b[:, 0], rng.exponential(size=4000) - 1)[order]
    turn = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    assert abs(list(directions(a @ turn, b @ turn, 1, rng))[order] @ turn[0]) > 0.9


def test_a_unit_is_selected_whole(rng):
    units = np.repeat(np.arange(30), 4)
    selected = selection_set(units, 3, rng).reshape(30, 4)
    assert (selected == selected[:, :1]).all()
    assert selected[:, 0].sum() == 10


@pytest.mark.parametrize("test", [bo.mmd_test, bo.phase_test])
def test_a_rule_among_three_columns_needs_the_search(test):
    assert np.median(pvalues(test, sign_rule, 3)) <= 0.02
    assert np.mean(pvalues(test, sign_rule, 8, search="off") <= 0.05) <= 0.5


def test_the_rules_columns_are_named(rng):
    first = bo.compare(*sign_rule(rng), rng=0, **QUICKLY).findings[0]
    assert (first.kind, set(first.columns), first.signal) == ("interaction", {"3", "7", "11"}, True)
    assert first.size == pytest.approx((2 / np.pi) ** 1.5, abs=0.15)


def test_the_search_holds_the_level():
    def draw(rng, noise=0.7):
        x, y = rng.exponential(size=(2, 150, 3)) @ np.random.default_rng(0).normal(size=(3, 34))
        return x, y + noise * rng.laplace(size=y.shape)

    cases = {
        "mmd": pvalues(bo.mmd_test, lambda rng: draw(rng, noise=0), 50),
        "phase": pvalues(bo.phase_test, draw, 50, seed=1),
        "phase, more": pvalues(bo.phase_test, draw, 50, seed=2, search="more"),
    }
    assert_levels(cases)
    assert all(np.sum(each <= 0.6) >= 15 for each in cases.values())


def test_neighbourhoods_see_fine_structure():
    with_them, without = (pvalues(bo.mmd_test, blob, 40, search=s) for s in ("auto", "off"))
    assert np.mean(with_them <= 0.05) >= 0.5
    assert np.log(with_them).mean() < np.log(without).mean()


@pytest.mark.usefixtures("data")
def test_missing_digits_are_found():
    assert np.all(pvalues(bo.mmd_test, lambda rng: mnist(rng, [6, 8]), 4) <= 0.05)


def test_an_option_that_would_be_ignored_is_refused(rng):
    x, y = rng.normal(size=(2, 50, 2))
    with pytest.raises(bo.InputError, match="search"):
        bo.mmd_test(x, y, search="deep")
    with pytest.raises(bo.InputError, match="where to look"):
        bo.mmd_test(x, y, bo.kernels.Gaussian(), search="more")
    with pytest.raises(bo.InputError, match="cannot go with"):
        bo.compare(x, y, allow="offset", search="more")
    with pytest.raises(bo.InputError, match="needs the rows"):
        bo.compare(bo.sketch(x), y, search="more")


def test_components_of_more_columns_than_rows_are_the_leading_singular_vectors(rng):
    x = rng.normal(size=(80, 300)) * 0.8 ** np.arange(300)
    found = principal_components(x, 8, rng)
    _, lengths, axes = np.linalg.svd(x - x.mean(axis=0))
    assert_allclose(found.sds, lengths[:8] / 80**0.5, rtol=1e-3)
    assert_allclose(np.abs(axes[:8] @ found.axes * found.sds), np.eye(8), atol=0.02)


def test_the_default_search_imports_nothing_slow():
    code = (
        "import sys, numpy as np, bochner as bo;"
        "bo.compare(*np.random.default_rng(0).normal(size=(2, 200, 10)), n_resamples=19);"
        "assert not {'sklearn', 'scipy.optimize'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
