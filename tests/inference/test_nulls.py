"""The bucketed, linearised machinery against formulas on single rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bochner._compute import reference
from bochner._compute.engine import Engine
from bochner._compute.moments import EDGES, FAR, column_sums
from bochner.data.encoding import Encoding
from bochner.data.serial import autocorrelation_time
from bochner.data.table import as_table
from bochner.embeddings.feature_map import AXIS_FREQUENCIES, FeatureMap, all_pairs
from bochner.embeddings.summary import Summary
from bochner.inference.combine import adjusted_pvalues
from bochner.inference.design import Design
from bochner.inference.estimate import phase_contrast
from bochner.inference.nulls import Permutations, Rescaled, SignFlips, Summaries
from bochner.kernels import Gaussian, Linear
from bochner.two_sample.exact import relabelled_mmd2


def plain_design(n, k):
    return Design(np.repeat([0, 1], [n, k]), np.arange(n + k))


def test_column_sums_match_their_twin():
    x, offsets = 8 * np.random.default_rng(0).standard_cauchy((300, 3)), np.array([0, 0, 10, 300])
    for fast, slow in zip(
        column_sums(x, offsets), reference.column_sums(x, offsets, EDGES, FAR), strict=True
    ):
        assert_allclose(fast, slow)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_summaries_are_sums_over_buckets(device):
    rng = np.random.default_rng(1)
    table = as_table(
        {"a": rng.normal(size=200), "b": rng.random(200), "c": rng.choice(["p", "q"], 200)}, "t"
    )
    encoding, buckets = Encoding.fit([table]), rng.integers(5, size=200)
    bank = rng.normal(size=(2, 7, 4))
    features = FeatureMap(encoding, {"bank": bank}, columns=True, pairs=all_pairs(encoding))
    summary = features.summarize(table, buckets, 6, Engine("float64", device=device))
    x = encoding.transform(table)[buckets == 3]
    assert_allclose(summary.sums["bank"][3], np.exp(1j * bank @ x.T).sum(axis=2))
    assert_allclose(
        summary.sums["axes"][3], np.exp(1j * x[..., None] * AXIS_FREQUENCIES).sum(axis=0)
    )
    assert_allclose(summary.sums["pairs"][3, 0, 1], np.exp(0.5j * (x[:, 0] - x[:, 1])).sum())
    assert_allclose(summary.sums["levels"][3, 0], x[:, 2:].sum(axis=0))
    assert summary.counts.tolist() == np.bincount(buckets, minlength=6).tolist()


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("kernels", [[Gaussian(0.5), Gaussian(2.0)], [Linear()]])
def test_relabelled_mmd_matches_recomputing_it(kernels, device):
    rng = np.random.default_rng(2)
    rows, signs = rng.normal(size=(2100, 2)), rng.choice(np.int8([-1, 1, 1]), (3, 2100))
    fast, slack = relabelled_mmd2(rows, kernels, signs, Engine(device=device))
    weights = [np.where(s > 0, 1 / np.sum(s > 0), -1 / np.sum(s < 0)) for s in signs]
    slow = np.array([[w @ gram @ w for w in weights] for gram in (k(rows) for k in kernels)]).T
    assert (np.abs(fast - slow) < slack).all()
    assert (slack < 0.01 * slow.mean(axis=0)).all()


def test_the_observed_resample_is_the_all_pairs_mean_of_sines():
    rng = np.random.default_rng(3)
    x, y, omega = rng.exponential(size=30), rng.normal(size=45), np.array([0.5, 1.0, 2.0])
    a, b = (Summary(np.ones(len(s)), {"f": np.exp(1j * s[:, None, None] * omega)}) for s in (x, y))
    sums, buckets = [Summaries(None, a, b)], plain_design(30, 45).each_unit()
    truth = np.sin(np.subtract.outer(x, y)[..., None] * omega).mean(axis=(0, 1))
    for each in (
        SignFlips(sums, 9, rng),
        Permutations(sums, buckets.relabel(9, rng), rng),
        Rescaled(sums, 9, rng, flip=False),
    ):
        assert_allclose(
            each.draws(each.terms(phase_contrast(*each.means("f", [0]))))[0, 0], truth, atol=1e-6
        )


def test_splits_are_uniform():
    signs = plain_design(2, 3).each_unit().relabel(20_000, np.random.default_rng(4))
    patterns, counts = np.unique(signs, axis=0, return_counts=True)
    assert (patterns.sum(axis=1) == -1).all()
    assert_allclose(counts, np.full(10, 2000), rtol=0.08)


@pytest.mark.parametrize("k", [3001, 40, 900_000])
def test_only_equal_buckets_change_sides(k):
    rng = np.random.default_rng(5)
    buckets = plain_design(5003, k).deal(rng)
    sizes = np.bincount(buckets.of_row)
    signs = buckets.relabel(50, rng)
    assert len(set(sizes[(signs != signs[0]).any(axis=0)])) == 1
    assert set((signs > 0) @ sizes) == {5003}


def test_adjusted_pvalues_count_the_largest_score_of_each_resample():
    scores = np.array([[3.0, 1.0], [0.0, 2.0], [0.5, 0.0], [1.0, 0.0]])
    assert adjusted_pvalues(scores).tolist() == [0.25, 0.75]


def test_the_autocorrelation_time_of_an_autoregression():
    from scipy.signal import lfilter

    noise = np.random.default_rng(6).normal(size=(20_000, 2))
    assert autocorrelation_time(as_table(noise, "x"))[0] == 1
    noise[:, 1] = lfilter([1], [1, -0.9], noise[:, 1])
    assert autocorrelation_time(as_table(noise, "x")) == (pytest.approx(19, rel=0.25), "1")
