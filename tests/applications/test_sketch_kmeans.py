from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans

import bochner as bo
from bochner.applications.clustering import Decoder


def blobs(k, d, n=10_000, spread=5):
    rng = np.random.default_rng(k)
    return rng.normal(0, spread, (k, d))[rng.integers(k, size=n)] + rng.normal(size=(n, d))


def error_ratio(x, found):
    ours = np.sum((x - found.centers[found.predict(x)]) ** 2)
    return ours / KMeans(len(found.centers), n_init=5, random_state=0).fit(x).inertia_


def test_ten_gaussians_from_merged_and_saved_sketches(tmp_path):
    x = blobs(10, 10)
    first = bo.sketch(x[:4000], rng=0)
    bo.save(first.merge(bo.sketch(x[4000:], like=first, rng=0)), tmp_path / "sketch.npz")
    found = bo.sketch_kmeans(bo.load(tmp_path / "sketch.npz"), 10, rng=0)
    assert error_ratio(x, found) < 1.1
    assert_allclose(found.weights, np.bincount(found.predict(x)) / len(x), atol=0.005)


def test_distances_are_in_the_datas_units_even_without_clusters():
    x = 1e9 + np.random.default_rng(0).uniform(size=(10_000, 2)) * [100, 1]
    assert error_ratio(x, bo.sketch_kmeans(bo.sketch(x, rng=0), 4, rng=0)) < 1.03


def test_named_and_constant_columns():
    table = pd.DataFrame(blobs(3, 2, 2000), columns=["a", "b"]).assign(site=1e6)
    sketch = bo.sketch(table, rng=0)
    found = bo.sketch_kmeans(sketch, 3, rng=0)
    assert found.columns == ("a", "b", "site")
    assert_allclose(found.centers[:, 2], 1e6, atol=1e-6, rtol=0)
    shuffled = table[["site", "b", "a"]].assign(note="x")
    assert_array_equal(found.predict(shuffled), found.predict(table.to_numpy()))
    assert_array_equal(found.centers, bo.sketch_kmeans(sketch, 3, rng=0).centers)


def test_gradients_match_finite_differences():
    decoder, rng = Decoder.of(bo.sketch(blobs(2, 2, 200), rng=0)), np.random.default_rng(0)
    fit = partial(decoder.disagreement, shape=np.array([0.5, 0.8]), residual=decoder.phi)
    for function, size in [(decoder.loss, 14), (fit, 9)]:
        point = rng.normal(size=size)
        steps = 0.003 * np.eye(size)  # large, since the waves are in float32
        numeric = [(function(point + h)[0] - function(point - h)[0]) / 0.006 for h in steps]
        assert_allclose(function(point)[1], numeric, atol=0.005 * np.abs(numeric).max())


def test_warns_when_the_mixture_cannot_explain_the_sketch():
    with pytest.warns(bo.DataWarning, match="may be worse"):
        bo.sketch_kmeans(bo.sketch(blobs(40, 3, spread=30), rng=0), 2, rng=0)


def test_bad_input_is_named():
    sketch = bo.sketch(blobs(2, 30, 200), rng=0)
    with_text = bo.sketch({"x": np.linspace(0, 1, 50), "kind": ["a", "b"] * 25}, rng=0)
    for given, count, message in [
        (np.ones((5, 2)), 2, "must be made by"),
        (sketch, 0, "n_clusters"),
        (sketch, 40, "more unknowns"),
        (sketch.empty(), 2, "0 row"),
        (with_text, 2, "'kind'"),
    ]:
        with pytest.raises(bo.InputError, match=message):
            bo.sketch_kmeans(given, count)
