"""Evidence that two samples are close."""

import re

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from benchmarks.instruments import EDGES
from tests.level import assert_rate

QUICKLY = {"n_resamples": 19, "n_jobs": 1, "rng": 0}
BOTH = pytest.mark.parametrize(
    "reference", [lambda rows: rows, lambda rows: bo.sketch(rows, rng=0)], ids=["rows", "sketch"]
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_at_the_edge_it_is_seldom_settled(rng):
    """Each column is one repeat. A column is outside only at its share of alpha."""
    within = []
    for change in EDGES.values():
        x, y = rng.normal(size=(2, 90, 1000))
        y = np.array([change(each, rng) for each in y])
        found = [each.within for each in bo.compare(x.T, y.T, tolerance=0.3, **QUICKLY).distances]
        assert found.count(True) <= 12
        assert found.count(False) <= 2
        within += [each is True for each in found]
    assert_rate(within)


@BOTH
def test_far_from_the_edge_it_is_settled(rng, reference):
    x, y = rng.normal(size=(2, 4000, 3))
    close = bo.compare(reference(x), y, tolerance=0.2, **QUICKLY)
    assert close.within_tolerance is True
    assert "not how they vary together" in " ".join(str(close).split())
    apart = bo.compare(reference(x), y + np.array([0, 0.5, 0]), tolerance=0.2, **QUICKLY)
    assert (apart.within_tolerance, apart.distances[0].column) == (False, "1")
    assert bo.compare(reference(x), y, **QUICKLY).within_tolerance is None


@BOTH
def test_a_tenth_moved_by_four_sds_is_never_within(rng, reference):
    for _ in range(5):
        x, y = rng.normal(size=(2, 1000))
        y[:100] += 4
        assert not bo.compare(reference(x), y, tolerance=0.3, **QUICKLY).within_tolerance


def test_amounts_are_in_each_columns_units(rng):
    x, y = (
        pd.DataFrame(
            {
                "kg": rng.normal(70 + i, 10, 5000),
                "wait": pd.to_timedelta(rng.normal(600 + 60 * i, 50, 5000), "s"),
                "line": rng.choice([*"pq"], 5000, p=[0.5 + 0.2 * i, 0.5 - 0.2 * i]),
            }
        )
        for i in (0, 1)
    )
    wide = {"kg": 2, "wait": pd.Timedelta("2min"), "line": 0.3}
    assert bo.compare(x, y, tolerance=wide, **QUICKLY).within_tolerance is True
    for name, amount in {"kg": 0.1, "wait": pd.Timedelta("30s"), "line": 0.1}.items():
        result = bo.compare(x, y, tolerance=wide | {name: amount}, **QUICKLY)
        assert (result.within_tolerance, result.distances[0].column) == (False, name)


def test_missing_cells_count(rng):
    x, y = rng.normal(size=(2, 4000, 2))
    y[:2000, 0] = np.nan
    result = bo.compare(x, y, tolerance=0.2, **QUICKLY)
    assert (result.within_tolerance, result.distances[0].kind) == (False, "missing")


def test_it_applies_to_what_is_left_after_allow(rng):
    x, y = rng.gamma(3, size=(2, 4000, 2))
    settings = {"tolerance": 0.2, **QUICKLY}
    assert bo.compare(x, 5 + 2 * y, allow="offset", **settings).within_tolerance is False
    assert bo.compare(x, 5 + 2 * y, allow=["offset", "gain"], **settings).within_tolerance is True


def test_the_rows_that_it_asks_for_settle_it(rng):
    def run(n):
        return bo.compare(*rng.normal(size=(2, n)), tolerance=0.15, **QUICKLY)

    texts = (" ".join(str(run(150)).split()) for _ in range(9))
    asked = [re.search(r"About ([\d,]+) and", text) for text in texts]
    n = int(np.median([int(each[1].replace(",", "")) for each in asked if each]))
    assert 300 < n < 30_000
    assert sum(run(n).within_tolerance is True for _ in range(10)) >= 6


def test_the_gate_passes_only_what_is_shown_close(rng):
    x, y = rng.normal(size=(2, 20_000))
    assert bo.assert_same(x, y + 0.08, tolerance=0.2).verdict == "signal_differs"
    with pytest.raises(AssertionError, match="not settled"):
        bo.assert_same(x[:50], y[:50], tolerance=0.2)
    with pytest.raises(bo.InputError, match="give one"):
        bo.assert_same(x, y, fail_on="tolerance")


def test_monitoring_judges_each_batch(rng):
    old, new = rng.normal(size=(9000, 2)), rng.normal(size=(2, 4000, 2))
    result = bo.monitor(old, [new[0], new[1] + 0.6], tolerance=0.25, rng=0)
    assert [each.within_tolerance for each in result] == [True, False]
    assert "outside" in str(result)


@pytest.mark.parametrize("tolerance", [0, -1, np.nan, "0.2", True, {}, {"0": 0}, {"mass": 1}])
def test_bad_tolerances_are_refused(rng, tolerance):
    with pytest.raises(bo.InputError, match=r"tolerance|mass"):
        bo.compare(*rng.normal(size=(2, 50)), tolerance=tolerance)
