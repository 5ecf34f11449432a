from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bochner._compute.scan import binned_sums
from bochner.design.design import Design
from bochner.design.options import DesignOptions
from bochner.design.problem import Problem
from bochner.inference.saddlepoint import signed_root
from bochner.segments.conditions import cost_of
from bochner.segments.contrast import SegmentContrast
from bochner.segments.discovery import scan_of
from bochner.segments.scan import Search, chi_squares
from tests.level import assert_levels


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def table(rng, n):
    x = rng.normal(size=n)
    return pd.DataFrame(
        {
            "x": np.where(rng.random(n) < 0.05, np.nan, x),
            "y": x + rng.normal(size=n),
            "count": rng.poisson(2, n),
            "site": rng.choice([*"abcd", None], n),
            "sex": rng.choice([*"fm"], n),
        }
    )


def search_of(a, b):
    scan = scan_of(Problem.of_samples({"a": a, "b": b}, DesignOptions(groups=False)))
    everything = np.ones(len(scan.scores), bool), np.arange(len(scan.outcomes))
    return Search(scan, *everything, range(len(scan.attributes)))


@pytest.mark.parametrize("weighted", [False, True])
def test_binned_sums_are_those_of_a_loop(rng, weighted):
    scores, codes = (
        rng.integers(-100, 100, (90, 11), np.int8),
        rng.integers(0, 6, (90, 3), np.uint16),
    )
    weights = rng.random(90 * weighted, np.float32)
    bins, rows, columns = (
        np.arange(18, dtype=np.int32).reshape(3, 6) // 2,
        np.arange(5, 90, 2),
        [0, 3, 9] if weighted else [*range(scores.shape[1])],  # all are read in place
    )
    expected = np.zeros((9, 2, 2, len(columns)))
    for i, j in product(rows, (0, 2)):
        y = scores[i, columns].astype(float)
        expected[bins[j, codes[i, j]], int(i >= 40)] += np.array([y, y**2]) * (
            weights[i] if weighted else 1
        )
    found = binned_sums(scores, columns, rows, 40, weights, codes.T.copy(), [0, 2], bins)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-3)


def test_counts_do_not_stall_in_single_precision():
    n, first = 2**24 + 1024, np.zeros((1, 1), np.int32)
    scores, codes = np.ones((1, 1), np.int8), np.zeros((1, 1), np.uint16)
    rows, weights = np.zeros(n, np.intp), np.empty(0, np.float32)
    assert binned_sums(scores, [0], rows, 1, weights, codes, [0], first)[0, 0, 0, 0] == n


def test_the_chi_squares_of_spans_are_those_of_their_rows(rng):
    scores = np.c_[np.ones(600), rng.integers(-99, 99, 600), 100 * (rng.random(600) < 0.1)]
    code, in_b = rng.integers(0, 6, 600), np.arange(600) >= 200
    scores[in_b & (code == 2), 2] = 100
    keys = np.empty(0, np.float32), code.astype(np.uint16)[None], [0], np.int32([range(6)])
    sums = binned_sums(scores.astype(np.int8), [0, 1, 2], np.arange(600), 200, *keys)
    spans, usual, offsets = [(0, 1), (2, 3), (1, 5)], [np.inf, np.inf, 900], [0, 4, 0]
    found = chi_squares(sums, np.array([200.0, 400]), spans, usual, offsets)
    for own, (first, stop) in zip(found, spans, strict=True):
        a, b = (scores[(first <= code) & (code < stop) & side] for side in (~in_b, in_b))
        both, expected = 1 / len(a) + 1 / len(b), []
        for moved in (b, b - offsets):
            variance = np.maximum(
                np.vstack([a, moved]).var(0) * both, a.var(0) / len(a) + b.var(0) / len(b)
            )[1:]
            unchanged = np.maximum(np.minimum(a.var(0), b.var(0)), usual)[1:] * both
            gaps = (moved.mean(0) - a.mean(0))[1:] ** 2
            expected.append(gaps / np.sqrt(variance * np.minimum(variance, unchanged)))
        np.testing.assert_allclose(own[1:], np.min(expected, axis=0), rtol=1e-4)


def test_the_priors_of_all_segments_and_outcomes_add_up_to_at_most_one(rng):
    scan = search_of(table(rng, 300), table(rng, 300)).scan
    assert sum(each.prior for each in scan.outcomes) == pytest.approx(1)
    # One condition with all of an attribute's prior stands for its conditions together.
    totals = np.bincount(scan.fine.attribute, np.exp(-scan.fine.cost))
    merged = [scan.fine[0]._replace(cost=-np.log(each)) for each in totals]
    assert 0.5 < sum(np.exp(-cost_of(c)) for k in range(4) for c in combinations(merged, k)) <= 1


def test_a_pass_scores_each_condition_as_welch_would(rng):
    search = search_of(table(rng, 400), table(rng, 400))
    scan, k = search.scan, [each.column for each in search.scan.outcomes].index("y")
    parent = (scan.coarse[0],)
    own, squares = search.extended(parent, scan.coarse)
    usable = np.flatnonzero(squares[:, k] > 0)
    assert len(usable) > 50
    for i in usable[::5]:
        inside = scan.inside((*parent, scan.coarse[own[i]]), search.among)
        a, b = (scan.scores[inside & (scan.design.sample == j), k].astype(float) for j in (0, 1))
        pooled = np.append(a, b).var() * (1 / len(a) + 1 / len(b))
        variance = max(pooled, a.var() / len(a) + b.var() / len(b))
        assert squares[i, k] == pytest.approx((b.mean() - a.mean()) ** 2 / variance, 1e-3, 1e-3)


def test_the_search_does_as_well_as_trying_every_pair_of_conditions(rng):
    a, b = table(rng, 1500), table(rng, 1500)
    b.loc[(b.site == "c") & (b["count"] > 2), "y"] += 1.5
    search = search_of(a, b)
    best, table_ = search.refined(search.run(3e7)[0]), search.scan.coarse
    every = [c for i in range(len(table_.cost)) for c in search.children((table_[i],), table_)]
    assert best.score >= max(every).score - 1e-3


@pytest.mark.parametrize(("n", "chance", "k"), [(60, 0.5, 55), (400, 0.01, 25), (300, 0.1, 5)])
def test_the_signed_root_gives_a_binomial_tail(n, chance, k):
    z = signed_root(np.ones(n), np.arange(n) < k, np.full(n, chance))
    exact = stats.binom(n, chance)
    beyond, with_it = exact.sf([k, k - 1]) if z > 0 else exact.cdf([k - 1, k])
    assert beyond < stats.norm.sf(abs(z)) < with_it < 1e-6


def designs(rng):
    """Yield designs under which the samples' values have one distribution."""
    sample = np.repeat([0, 1], [300, 12])
    yield "lopsided and skewed", Design(sample, np.arange(312)), rng.lognormal(0, 2, 312)
    yield "the few vary more", Design(sample, np.arange(312)), rng.normal(size=312) * 5.0**sample
    sample, unit = np.repeat([0, 1], 150), np.arange(300) // 5
    yield "groups", Design(sample, unit), rng.normal(size=300) + 2 * rng.normal(size=60)[unit]
    stratum = rng.binomial(4, 0.3 + 0.4 * sample)
    yield "strata", Design(sample, np.arange(300), stratum), stratum + rng.exponential(size=300)
    pair = np.arange(300) % 150
    values = 5 * rng.normal(size=150)[pair] + rng.normal(size=300) * (1 + sample)
    yield "pairs", Design(sample, np.arange(300), pair, None, True, pair), values
    values = rng.gamma(2, size=1000)
    kept = values[(values < 3) | (rng.random(1000) < 0.1)][:150]
    weight = np.append(np.ones(150), np.where(kept < 3, 1, 10.0))
    yield (
        "weights",
        Design(sample, np.arange(300), None, weight),
        np.append(rng.gamma(2, size=150), kept),
    )


def test_a_segments_own_test_holds_its_level_under_every_design(rng):
    found = {}
    for _ in range(150):
        for name, design, values in designs(rng):
            rows = SegmentContrast.within(design, np.ones(len(values), bool))
            z = rows.z_of("location", values[rows.rows])
            found.setdefault(name, []).append(2 * stats.norm.sf(abs(z)))
    assert_levels({name: np.array(each) for name, each in found.items()})
    assert min(map(min, found.values())) > 1e-6
