import numpy as np
import pytest

from bochner.data.columns import Labels
from bochner.data.roles import why_not_a_measurement

rng = np.random.default_rng(0)
N = 400


def words(values):
    return Labels.from_values(map(str, values))


@pytest.mark.parametrize(
    ("name", "column", "reason"),
    [
        ("v", np.arange(N), "row number"),
        ("v", np.arange(N)[::-1] + 5000.0, "row number"),
        ("v", rng.permutation(N), "row number"),
        ("v", np.flatnonzero(rng.random(N) < 0.6), "row number"),
        ("v", rng.permutation(N)[: N // 2], "row number"),
        ("v", np.append(np.arange(N), np.nan), "row number"),
        ("row", np.tile(np.arange(50), 4), "row number"),
        ("row", np.arange(5), "row number"),
        ("Unnamed: 0", rng.integers(0, 50, N), "row number"),
        ("index", rng.choice(10**6, N, replace=False), "identifier"),
        ("sample_no", np.arange(N) * 10, "identifier"),
        ("customerID", rng.integers(0, 10**6, N), "identifier"),
        ("patient_id", np.repeat(np.arange(40), 10), "identifier"),
        ("v", words(f"s{i}" for i in range(N)), "every row"),
        ("user_id", words(f"u{i // 3}" for i in range(N)), "identifier"),
        ("v", np.arange(3).astype("M8[D]"), "date"),
        ("created_at", rng.uniform(1.6e9, 1.7e9, N), "timestamp"),
        ("ts", rng.integers(1.6e12, 1.7e12, N), "timestamp"),
        ("v", 1_700_000_000 + 60 * np.arange(N), "timestamp"),
        ("v", 1.7e9 + np.cumsum(rng.exponential(30, N)), "timestamp"),
        ("date", 20240100 + rng.integers(1, 29, N), "timestamp"),
        ("Date", rng.integers(45000, 45300, N), "timestamp"),
        ("time", np.arange(N) / 10, "timestamp"),
        ("Time", np.sort(rng.integers(0, 100, N)), "timestamp"),
    ],
)
def test_what_only_names_or_orders_rows_is_recognised(name, column, reason):
    assert reason in why_not_a_measurement(name, column)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("v", np.sort(rng.normal(size=N))),
        ("v", np.sort(rng.poisson(200, N))),
        ("v", np.sort(rng.choice(10**5, N, replace=False))),
        ("v", np.unique(rng.lognormal(8, 1, N).astype(int))),
        ("samples", rng.choice(10**5, N, replace=False)),
        ("count", rng.permutation(N)),
        ("dose", np.arange(N) * 5),
        ("lipid", rng.integers(0, 10**6, N)),
        ("acid", rng.integers(0, 9, N)),
        ("pipe_id", rng.uniform(10, 12, N)),
        ("refractive_index", rng.normal(1.5, 0.01, N)),
        ("time", rng.exponential(size=N)),
        ("time", np.sort(rng.exponential(size=N))),
        ("reaction_time", np.sort(rng.uniform(size=N))),
        ("revenue", np.sort(rng.uniform(1e9, 2e9, N))),
        ("frequency", np.sort(rng.normal(1.42e9, 1e3, N))),
        ("v", words(rng.choice([*"abc"], N))),
        ("v", np.full(N, np.nan)),
        ("v", np.ones(N)),
        ("v", np.empty(0)),
    ],
)
def test_measurements_are_kept(name, column):
    assert why_not_a_measurement(name, column) is None


def test_small_samples_of_counts_that_happen_to_differ_are_kept():
    rng = np.random.default_rng(1)
    for n in (10, 12, 20, 50):
        for _ in range(300):
            counts = np.sort(rng.integers(0, n * rng.integers(1, 5), n))
            assert why_not_a_measurement("v", counts) is None
