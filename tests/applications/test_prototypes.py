import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import bochner as bo
from bochner.kernels import Gaussian, Linear

X = np.random.default_rng(0).gamma(3, size=(600, 3))
KERNEL = Gaussian(2.0)


def naive_mmd2(x, rows, weights):
    signed = np.full(len(x), 1 / len(x))
    signed[rows] -= weights
    return signed @ KERNEL(x) @ signed


def test_figures_match_their_definitions():
    found = bo.prototypes(X, 15, kernel=KERNEL)
    assert len(set(found.rows)) == 15
    assert_array_equal(found.table["1"], X[found.rows, 1])
    assert found.mmd2 == pytest.approx(bo.mmd2(X, X[found.rows], KERNEL, unbiased=False))
    assert found.variance == pytest.approx(naive_mmd2(X, found.rows, found.weights))
    assert_allclose(found.witness, bo.witness(X, X[found.rows], KERNEL)(X[found.criticisms]))
    rng, gram = np.random.default_rng(0), KERNEL(X)
    signs = 1 / 600 - (rng.permuted(np.tile(np.arange(600), (2000, 1)), axis=1) < 15) / 15
    assert found.random_mmd2 == pytest.approx(np.vecdot(signs @ gram, signs).mean(), rel=0.04)
    assert found.mmd2 < found.random_mmd2 / 9


def test_no_single_exchange_helps_and_no_weights_are_better():
    x = X[:40]
    found = bo.prototypes(x, 4, kernel=KERNEL)
    for place in range(4):
        for other in np.setdiff1d(np.arange(40), found.rows):
            rows = np.append(np.delete(found.rows, place), other)
            assert naive_mmd2(x, rows, 0.25) >= found.mmd2 - 1e-12
    best = minimize(lambda w: naive_mmd2(x, found.rows, [*w, 1 - w.sum()]), np.full(3, 0.25))
    assert_allclose(found.weights, [*best.x, 1 - best.x.sum()], atol=1e-3)


def test_variance_is_that_of_integrating_random_smooth_functions():
    found, rng = bo.prototypes(X, 40, kernel=KERNEL), np.random.default_rng(0)
    f = 2**0.5 * np.cos(X @ KERNEL.frequencies(3000, 3, rng=rng).T + rng.uniform(0, 6.283, 3000))
    weighted = np.mean((found.weights @ f[found.rows] - f.mean(axis=0)) ** 2)
    assert weighted == pytest.approx(found.variance, rel=0.15)
    assert weighted < 0.8 * np.mean((f[found.rows].mean(axis=0) - f.mean(axis=0)) ** 2)


def test_criticisms_find_each_small_group_once():
    x = np.random.default_rng(0).normal(size=(600, 2))
    x[:15], x[15:30] = x[:15] / 5 + 9, x[15:30] / 5 - 9
    found = bo.prototypes(x, 10, n_criticisms=2)
    assert sorted(found.criticisms // 15) == [0, 1]


def test_a_sorted_stream_is_read_once_and_summarised_whole():
    x = np.sort(np.random.default_rng(0).gamma(3, size=(3000, 2)), axis=0)
    found = bo.prototypes(iter(np.array_split(x, 7)), 20, kernel=KERNEL, max_rows=600)
    assert (found.n_rows, found.n_held) == (3000, 600)
    assert_array_equal(found.table["0"], x[found.rows, 0])
    assert bo.mmd2(x, x[found.rows], KERNEL, unbiased=False) < found.random_mmd2 / 4
    held_alone = bo.prototypes(x[::5], 20, kernel=KERNEL)
    assert found.variance > 3 * held_alone.variance  # it admits the error of its sample


def test_units_constants_and_threads_change_nothing():
    rows = bo.prototypes(X, 10, n_jobs=1).rows
    for same in (X * [1e9, 1, 1e-9], X + 1e6, np.column_stack([X, np.full(600, 7.5)])):
        assert_array_equal(bo.prototypes(same, 10, n_jobs=2).rows, rows)


def test_levels_keep_their_shares_and_identifiers_play_no_part():
    table = pd.DataFrame({"id": np.arange(600), "kind": ["a"] * 420 + ["b"] * 180, "x": X[:, 0]})
    with pytest.warns(bo.DataWarning, match="'id'"):
        found = bo.prototypes(table, 10)
    assert list(found.table["kind"]).count("b") == 3
    assert_array_equal(found.table["id"], found.rows)


def test_gaps_are_refused_or_counted():
    x = X.copy()
    x[:100, 1] = np.nan
    with pytest.raises(bo.InputError, match=r"Column '1'.*100 missing"):
        bo.prototypes(x)
    found = bo.prototypes(x, nan_policy="omit")
    assert found.n_dropped == 100
    assert_array_equal(found.rows, 100 + bo.prototypes(X[100:]).rows)
    x[:500, 1] = np.nan
    with pytest.warns(bo.DataWarning, match="mostly missing"):
        assert bo.prototypes(x, nan_policy="omit").n_held == 600


@pytest.mark.parametrize("x", [np.ones((12, 2)), X[:12]])
def test_choosing_every_row_leaves_no_error(x):
    found = bo.prototypes(x, 12)
    assert_allclose(found.weights, 1 / 12, atol=1e-6)
    assert (len(found.criticisms), round(found.mmd2, 12)) == (0, 0)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X[:5], {}, "5 usable row.*at least 10"),
        (X[:0], {}, "no rows"),
        (X[:, :0], {}, "no columns"),
        (X, {"n_prototypes": 0}, "n_prototypes"),
        (X, {"max_rows": 10**7}, "above the limit"),
        (X, {"kernel": Linear()}, "radial"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(bo.InputError, match=message):
        bo.prototypes(data, **options)


def test_magic_prototypes_have_a_third_of_the_mmd_of_random_rows(data):
    found = bo.prototypes(data / "two_sample" / "magic.parquet", 100, max_rows=4000)
    assert found.n_rows == 19_020
    assert found.mmd2 < found.random_mmd2 / 9


@pytest.fixture
def path(tmp_path):
    table = pd.DataFrame(X.round(3), columns=["a", "b", "weight"])
    table["note"], table["reading"] = "=cmd()", ["-1.50"] * 599 + ["<0.1"]
    table.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def test_command_writes_whole_rows(cli, path):
    status, out, err = cli("prototypes", path, "-k", 4, "--n-criticisms", 1, "--columns", "a,b")
    rows = list(csv.DictReader(io.StringIO(out)))
    expected = bo.prototypes(X[:, :2].round(3), 4, n_criticisms=1)
    assert status == 0
    assert [int(row["row"]) - 1 for row in rows] == [*expected.rows, *expected.criticisms]
    assert [row["role"] for row in rows] == ["prototype"] * 4 + ["criticism"]
    assert_allclose([float(row["weight_"]) for row in rows[:4]], expected.weights, atol=1e-7)
    assert float(rows[0]["weight"]) == X[expected.rows[0], 2].round(3)
    assert (rows[0]["note"], rows[0]["reading"]) == ("'=cmd()", "-1.50")
    assert "Chose 4 of 600 rows" in err


def test_command_writes_a_file_and_json(cli, path, tmp_path):
    output = tmp_path / "out.csv"
    status, out, _ = cli("prototypes", path, "--exclude", "reading", "--json", "-o", output)
    assert status == 0
    assert [row["row"] for row in json.loads(out)["rows"]] == pd.read_csv(output)["row"].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "reading"),
        (["--columns", "a", "-k", 601], "at least 601"),
        (["--exclude", "reading,z"], "'z'"),
    ],
)
def test_command_names_bad_input(cli, path, options, message):
    status, out, err = cli("prototypes", path, *options)
    assert (status, out) == (2, "")
    assert message in err
