import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import chisquare

from bochner._compute.engine import Engine
from bochner.data.encoding import Encoding
from bochner.data.sources import pool_samples
from bochner.data.table import as_table, slice_pooled, stack
from bochner.embeddings.summing import GroupedRows
from bochner.inference.random_groups import RandomGroups


def test_every_arrangement_within_the_strata_is_equally_likely():
    rng = np.random.default_rng(0)
    stratum, movable = np.array([0, 1, 0, 1, 0, 0, 1]), np.arange(7) != 5
    random_groups = RandomGroups(
        np.array([0, 0, 0, 1, 1, 1, 1]), stratum, movable, exchangeable=True
    )
    # So few at a time that they are drawn, and not enumerated.
    draws = [random_groups.draw(7, rng).places for _ in range(1000)]
    places = np.vstack([draws[0][0], *(each[1:] for each in draws)])
    assert_array_equal(places[0], np.arange(7))
    assert (np.sort(places) == np.arange(7)).all()
    assert (stratum[places] == stratum).all()
    assert (places[:, 5] == 5).all()
    counts = np.unique(places[1:], axis=0, return_counts=True)[1]
    assert len(counts) == 6 * 6
    assert chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("n", [30, 40_000])
def test_dealt_rows_are_the_encoded_rows_in_order_of_their_random_groups(n):
    rng = np.random.default_rng(1)
    a, c = rng.normal(size=n), rng.choice(["p", "q", None], n)
    a[::7] = np.nan
    table = as_table({"a": a, "b": rng.normal(size=n).astype(np.float32), "c": c}, "x")
    encoding, random_groups, weights = Encoding.fit([table]), rng.integers(9, size=n), rng.random(n)
    rows = GroupedRows.of(table, random_groups, 11, weights, encoding, Engine())
    expected, order = encoding.transform(table), np.argsort(random_groups, kind="stable")
    expected[np.equal(c, None), 2:] = np.nan
    assert_array_equal((rows.columns.T - rows.center) / rows.scale, expected[order])
    assert_array_equal(rows.weights, weights[order])
    assert_array_equal(rows.incomplete, np.flatnonzero(np.isnan(expected[order]).any(axis=1)))
    assert_array_equal(rows.offsets, np.searchsorted(random_groups[order], np.arange(12)))


@pytest.mark.parametrize(("given", "dealt"), [("f4", "f4"), (">f4", "f4"), ("longdouble", "f8")])
def test_numbers_are_dealt_in_their_own_precision(given, dealt):
    x = np.array([[1e5, 1], [1e5 + 1, np.inf], [1e5 + 3, 4]], given)
    table = as_table(x, "x")
    rows = GroupedRows.of(table, np.array([255, 0, 3]), 256, None, Encoding.fit([table]), Engine())
    expected = np.where(np.isinf(x), np.nan, x)[[1, 2, 0]].T.astype(dealt)
    assert_array_equal(rows.columns, expected, strict=True)
    assert rows.offsets[[0, 1, 4, 255, 256]].tolist() == [0, 1, 2, 2, 3]


@pytest.mark.parametrize(("start", "stop"), [(0, 9), (1, 3), (2, 7), (4, 6), (4, 4)])
def test_a_slice_of_pooled_tables_is_that_of_their_stack(start, stop):
    tables = [as_table({"a": np.arange(4.0)}, "x"), as_table({"a": -np.arange(5.0)}, "y")]
    assert_array_equal(slice_pooled(tables, start, stop)["a"], stack(tables)["a"][start:stop])


def test_parts_of_a_counted_table_know_their_own_gaps():
    table = as_table({"a": [1.0, np.nan, 3.0], "b": [1.0, 2.0, 3.0]}, "x")
    assert table.n_missing == {"a": 1, "b": 0}
    assert table.take(np.array([1, 1])).n_missing == {"a": 2, "b": 0}
    assert table.take(slice(1)).n_missing == {"a": 0, "b": 0}
    assert table.select(["b"]).n_missing == {"b": 0}


def test_batches_longer_than_a_sample_are_sampled_evenly():
    parts = np.split(np.arange(60_000.0), [0, 9000, 9100, 40_000])
    sample, n = pool_samples(((as_table({"a": p}, "x"), len(p)) for p in parts), "x", 3000)
    assert (len(sample), n) == (3000, 60_000)
    assert (np.diff(sample["a"]) > 0).all()
    assert chisquare(np.histogram(sample["a"], 20, (0, 60_000))[0]).pvalue > 1e-4
