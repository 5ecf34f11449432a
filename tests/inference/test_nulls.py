"""The grouped, linearised machinery against formulas on single rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bochner._compute.engine import Engine
from bochner._compute.moments import AXIS_FREQUENCIES
from bochner.data.encoding import Encoding
from bochner.data.table import as_table
from bochner.design.design import Design
from bochner.embeddings.feature_map import FeatureMap, all_pairs
from bochner.embeddings.summary import Summary
from bochner.inference.estimate import phase_contrast
from bochner.inference.permutation import Permutations
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums
from bochner.inference.wild_bootstrap import SignFlips
from bochner.kernels import Gaussian, Linear
from bochner.two_sample.exact import relabelled_mmd2
from tests.level import assert_rate


def plain_design(n, k):
    return Design(np.repeat([0, 1], [n, k]), np.arange(n + k))


@pytest.mark.parametrize("device", [None, "cpu"])
def test_summaries_are_sums_over_random_groups(device):
    rng = np.random.default_rng(1)
    table = as_table(
        {"a": rng.normal(size=200), "b": rng.random(200), "c": rng.choice(["p", "q"], 200)}, "t"
    )
    encoding, random_groups = Encoding.fit([table]), rng.integers(5, size=200)
    bank = rng.normal(size=(2, 7, 4))
    features = FeatureMap(encoding, {"bank": bank}, columns=True, pairs=all_pairs(encoding))
    summary = features.summarize(table, random_groups, 6, Engine("float64", device=device))
    x = encoding.transform(table)[random_groups == 3]
    assert_allclose(summary.sums["bank"][3], np.exp(1j * bank @ x.T).sum(axis=2))
    assert_allclose(
        summary.sums["axes"][3], np.exp(1j * x[..., None] * AXIS_FREQUENCIES).sum(axis=0)
    )
    assert_allclose(summary.sums["pairs"][3, 0, 1], np.exp(0.5j * (x[:, 0] - x[:, 1])).sum())
    assert_allclose(summary.sums["levels"][3, 0], x[:, 2:].sum(axis=0))
    assert summary.counts.tolist() == np.bincount(random_groups, minlength=6).tolist()


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("kernels", [[Gaussian(0.5), Gaussian(2.0)], [Linear()]])
@pytest.mark.parametrize("n_random_groups", [2100, 800, 50])
def test_relabelled_mmd_matches_recomputing_it(kernels, device, n_random_groups):
    rng = np.random.default_rng(2)
    rows, signs = rng.normal(size=(2100, 2)), rng.choice(np.int8([-1, 1, 1]), (3, n_random_groups))
    of_row = rng.permutation(2100) % n_random_groups
    fast, tie_tolerance = relabelled_mmd2(rows, kernels, signs, of_row, Engine(device=device))
    weights = [np.where(s > 0, 1 / np.sum(s > 0), -1 / np.sum(s < 0)) for s in signs[:, of_row]]
    slow = np.array([[w @ gram @ w for w in weights] for gram in (k(rows) for k in kernels)]).T
    assert (np.abs(fast - slow) < tie_tolerance).all()
    assert (tie_tolerance < 0.01 * slow.mean(axis=0)).all()


def test_the_observed_resample_is_the_all_pairs_mean_of_sines():
    rng = np.random.default_rng(3)
    x, y, omega = rng.exponential(size=30), rng.normal(size=45), np.array([0.5, 1.0, 2.0])
    a, b = (Summary(np.ones(len(s)), {"f": np.exp(1j * s[:, None, None] * omega)}) for s in (x, y))
    sums, random_groups = [FeatureSums(None, [a, b])], plain_design(30, 45).each_unit()
    truth = np.sin(np.subtract.outer(x, y)[..., None] * omega).mean(axis=(0, 1))
    for kind in (random_groups, RandomGroups.of_sketches(30, 45)):
        for each in (null(sums, kind, kind.draw(9, rng)) for null in (SignFlips, Permutations)):
            found = each.draws(each.influence(phase_contrast(*each.means("f", [0]))))
            assert_allclose(found[0, 0], truth, atol=1e-6)


def test_sign_flips_of_equal_samples_are_those_of_paired_differences():
    rng = np.random.default_rng(3)
    x, y = rng.exponential(size=(2, 40, 1, 3))
    sums = [FeatureSums(None, [Summary(np.ones(40), {"f": each}) for each in (x, 3 * y)])]
    random_groups = plain_design(40, 40).each_unit()
    null = SignFlips(sums, random_groups, draw := random_groups.draw(20, rng))
    z = (x - 3 * y)[:, 0]
    flipped, moments = draw.signs[:, :40] @ z, z.T @ z
    moments += 0.05 * np.linalg.eigvalsh(moments)[-1] * np.eye(3)
    slow = np.sum(flipped * np.linalg.solve(moments, flipped.T).T, axis=1)
    assert_allclose(null.statistics("f", lambda p, q: p - q)[:, 0], slow, rtol=1e-3)


def test_an_interval_has_no_more_degrees_of_freedom_than_clusters():
    """Two strata, with 1 row beside 9 and 9 beside 1, give only two independent contrasts."""
    rng, sample = np.random.default_rng(9), np.repeat([0, 1], 10)
    random_groups = Design(sample, np.arange(20), np.repeat([0, 1, 0, 1], [1, 9, 9, 1])).each_unit()
    sums = Summary(np.ones(20), {"f": rng.normal(size=(20, 1, 1_000))})
    gaps = SignFlips(
        [FeatureSums(None, [sums])], random_groups, random_groups.draw(1, rng)
    ).difference("f", 0)
    assert_rate(gaps.excludes_zero())


def test_sums_with_gaps_and_weights_use_every_row_that_they_can():
    rng = np.random.default_rng(7)
    cells = np.where(rng.random((200, 3)) < 0.3, np.nan, rng.normal(size=(200, 3)))
    table, weights = as_table(cells, "t"), rng.uniform(1, 5, 200)
    encoding, bank = Encoding.fit([table]), np.array([[[1.0, 0, -2], [0, 0.5, 0]]])
    features = FeatureMap(encoding, {"bank": bank}, columns=True, pairs=all_pairs(encoding))
    summary = features.summarize(table, rng.integers(5, size=200), 5, Engine("float64"), weights)
    x = encoding.transform(table)
    for fast, angles in [
        (summary.mean("bank")[0, 0], x[:, 0] - 2 * x[:, 2]),
        (summary.mean("bank")[0, 1], x[:, 1] / 2),
        (summary.mean("axes")[2, 0], x[:, 2] / 4),
        (summary.mean("pairs")[0, 1], (x[:, 0] - x[:, 1]) / 2),
    ]:
        rows = ~np.isnan(angles)
        assert_allclose(fast, np.average(np.exp(1j * angles[rows]), weights=weights[rows]))


def test_each_group_against_the_rest_is_its_two_sample_contrast():
    rng = np.random.default_rng(8)
    sample, x = np.repeat(range(4), [5, 9, 7, 20]), rng.normal(size=(41, 1, 2))
    random_groups = Design(sample, np.arange(41)).each_unit()
    sums = [FeatureSums(None, [Summary(np.ones(41), {"f": x})])]
    draw = random_groups.draw(3, rng)
    null = Permutations(sums, random_groups, draw)
    p, q = null.means("f", [0])
    slow = [
        x[labels == g].mean(axis=0) - x[labels != g].mean(axis=0)
        for labels in sample[draw.places]
        for g in range(4)
    ]
    assert_allclose(null.draws(null.influence(p - q)), slow, atol=1e-5)


def labels_drawn(random_groups, n_resamples, seed):
    return random_groups.sample[random_groups.draw(n_resamples, np.random.default_rng(seed)).places]


def test_splits_are_uniform():
    groups = plain_design(2, 3).each_unit()
    labels = np.vstack([labels_drawn(groups, 8, seed)[1:] for seed in range(1000)])
    patterns, counts = np.unique(labels, axis=0, return_counts=True)
    assert (patterns.sum(axis=1) == 3).all()
    assert_allclose(counts, np.full(10, 800), rtol=0.15)
