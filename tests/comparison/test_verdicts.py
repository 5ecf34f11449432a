"""Broken data that must not pass, and sound data that must not fail."""

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from benchmarks.nulls import Cell
from tests.level import assert_level

BOTH = pytest.mark.parametrize(
    "reference", [lambda rows: rows, lambda rows: bo.sketch(rows, rng=0)], ids=["rows", "sketch"]
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def first(result):
    return result.findings[0].columns, result.findings[0].kind


@pytest.mark.parametrize(
    "cell",
    [
        Cell("0/1, 2%", "Gaussian", 0.2 / 0.14, 100, 100, False),
        Cell("sparse", "Laplace", 0.05, 30, 30, False),
        Cell("sparse", "Gaussian", 0.2 / 1.2, 2000, 200, False),
        Cell("sparse", "Gaussian", 0.2 / 1.2, 10_000, 200, True),
    ],
)
def test_noise_on_sparse_columns_is_not_signal(cell):
    pvalues = np.array(
        [
            bo.compare(*cell.draw(rng), n_resamples=99, n_jobs=1, rng=rng).signal_pvalue
            for rng in map(np.random.default_rng, range(52))
        ]
    )
    assert_level(pvalues)


def test_a_small_sketch_that_drew_one_rare_row_of_six_is_not_signal():
    def pvalue(rng):
        x, y = (1.0 * (rng.random((n, 10)) < 0.02) for n in (300, 20_000))
        x[:, 0] = np.arange(300) == 0
        noisy = y + 0.28 * rng.normal(size=y.shape)
        options = {"n_jobs": 1, "rng": rng}
        return bo.compare(bo.sketch(x, **options), noisy, n_resamples=99, **options).signal_pvalue

    assert_level([pvalue(np.random.default_rng(seed)) for seed in range(52)])


def test_a_shift_is_not_blamed_on_the_columns_that_it_is_collinear_with():
    def named(rng):
        parts = rng.normal(size=(2, 1000, 4))
        total = parts @ [1, 1, 1, 0.3] + 0.1 * rng.normal(size=(2, 1000))
        x, y = np.dstack([parts, total])
        y[:, 3] += 0.3
        return "3" in bo.compare(x, y, n_resamples=199, rng=rng).findings[0].columns

    assert sum(named(np.random.default_rng(seed)) for seed in range(10)) >= 9


@BOTH
@pytest.mark.parametrize(
    ("factor", "words"),
    [(1000, "times as large in B"), (1e-3, "times as large in A"), (2.2, "about 2.")],
)
def test_a_change_of_unit_has_its_factor(rng, reference, factor, words):
    x, y = {"weight": rng.normal(70, 10, 20_000)}, {"weight": factor * rng.normal(70, 10, 1000)}
    result = bo.compare(reference(x), y, rng=0)
    assert (result.verdict, len(result.findings), first(result)[1]) == ("signal_differs", 1, "unit")
    assert result.findings[0].size == pytest.approx(factor, rel=0.02)
    assert words in result.findings[0].description


@BOTH
@pytest.mark.parametrize("shift", [10, 1e4, -1e9])
def test_a_shift_is_no_change_of_unit(rng, reference, shift):
    result = bo.compare(reference(rng.normal(70, 10, 3000)), rng.normal(70 + shift, 10, 300), rng=0)
    assert (result.verdict, first(result)[1]) == ("signal_differs", "shift")


@BOTH
@pytest.mark.parametrize("code", [-9999, 1e30])
def test_a_code_hides_no_shift_and_is_named(rng, reference, code):
    x, y = (
        {"pH": np.where(rng.random(1000) < 0.1, code, rng.normal(m, 0.1, 1000))} for m in (7, 7.3)
    )
    result = bo.compare(reference(x), y, rng=0)
    assert (result.verdict, *first(result)) == ("signal_differs", ("pH",), "shift")
    assert result.findings[0].size == pytest.approx(0.3, abs=0.03)
    assert f"--missing={code:g}" in result.notes[0]
    assert bo.phase_test(x, y, rng=0).pvalue == 0.001


@BOTH
@pytest.mark.parametrize("step", [0.05, 1])
def test_rounding_is_named_with_its_step(rng, reference, step):
    x, y = rng.gamma(4, 2, (2, 2000))
    result = bo.compare(reference(x), step * np.rint(y / step), rng=0)
    assert (first(result)[1], result.findings[0].size) == ("rounding", pytest.approx(step))
    assert result.effect_size.size > 0


@BOTH
@pytest.mark.parametrize(
    ("change", "value"),
    [
        (lambda y: np.maximum(y, 3.7), "3.7"),
        (lambda y: np.where(np.arange(2000) % 20, y, 8.25), "8.2"),
    ],
)
def test_a_pile_up_is_named_with_its_value(rng, reference, change, value):
    x, y = rng.gamma(4, 2, (2, 2000))
    found = bo.compare(reference(x), change(y), rng=0).findings[0]
    assert (found.kind, value in found.description) == ("pile_up", True)


def test_a_pile_up_is_named_between_values_that_are_as_common(rng):
    x, y = rng.normal(10, 1, (2, 2000)).round(1)
    y[::20] = 10.04
    assert any("is 10.04 in" in f.description for f in bo.compare(x, y, rng=0).findings)
    assert "pile_up" not in [f.kind for f in bo.compare(x, x + 0.04, rng=0).findings]


def test_a_rare_level_that_misses_the_noises_tail_is_not_signal(rng):
    level = np.where(np.arange(1100) < 28, "rare", "common")
    pvalues = []
    for _ in range(9):
        x, y = rng.poisson(1, (2, 1100))
        noise = rng.standard_cauchy(1100) / 2
        noise[:28] = rng.permutation(noise[np.abs(noise) < 1.5])[:28]  # by bad luck
        a, b = ({"count": each, "level": level} for each in (x, y + noise))
        pvalues.append(bo.compare(a, b, n_resamples=199, rng=rng).signal_pvalue)
    assert np.median(pvalues) > 0.05


@BOTH
def test_a_stuck_column_is_named(rng, reference):
    x, y = rng.gamma(4, 2, (2, 500, 2))
    y[:, 1] = 7.5
    result = bo.compare(reference(x), y, rng=0)
    assert (first(result), len(result.findings)) == ((("1",), "distinct_values"), 1)
    assert "only 7.5" in result.findings[0].description


@BOTH
def test_a_vanished_level_is_named(rng, reference):
    x, y = (rng.choice(list("abcz"), 3000, p=[0.5, 0.3, 0.2 - p, p]) for p in (0.01, 0))
    text = bo.compare(reference({"c": x}), {"c": y}, rng=0).findings[0].description
    assert "lost a level: it is 'z'" in text


def test_single_precision_is_no_difference_from_a_sketch(rng):
    x, y = ({"c": np.full(500, 0.1), "v": rng.integers(30, size=500) / 10} for _ in range(2))
    y = {name: column.astype(np.float32) for name, column in y.items()}
    assert bo.compare(bo.sketch(x, rng=0), y, alpha=0.01, rng=0).verdict == "no_difference"


def test_a_verdict_with_no_finding_names_columns_and_rows():
    for rng in map(np.random.default_rng, range(20)):
        x, y = rng.normal(size=(2, 150, 30))
        result = bo.compare(x, y + 0.1, n_resamples=199, rng=rng)
        if result.verdict != "no_difference" and not result.findings:
            break
    else:
        pytest.fail("every run had a finding")
    assert "The most evidence is in '" in result.notes[-1]
    assert "most telling rows" in str(result)
    assert result.effect_size.size > 0


@pytest.fixture(scope="module")
def flights(data):
    rows = pd.read_parquet(data / "designs" / "flights_2013.parquet")
    rows = rows.sample(10_000, random_state=0).reset_index(drop=True)
    return rows[:5000], rows[5000:].reset_index(drop=True)


def in_first(n, column, value):
    return column.mask(np.arange(len(column)) < n, value)


@BOTH
@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize(
    ("change", "column", "words"),
    [
        (
            lambda t: t[:1000].assign(air_time=in_first(20, t.air_time, 60 * t.air_time)),
            "air_time",
            "far from",
        ),
        (lambda t: t.assign(air_time=t.air_time.round(-1)), "air_time", "B is rounded to 10"),
        (lambda t: t.assign(origin=in_first(15, t.origin, "SWF")), "origin", "'SWF'"),
        (
            lambda t: t.assign(date=in_first(3000, t.date, None)),
            "date",
            "missing in 0% of A and 60%",
        ),
        (lambda t: t.assign(tailnum=in_first(3000, t.tailnum, None)), "tailnum", "missing"),
        (lambda t: t.assign(tailnum="N1"), "tailnum", "far fewer distinct values"),
        (lambda t: t.assign(distance=1.609 * t.distance), "distance", "about 1.6"),
    ],
)
def test_planted_bugs_lead_the_findings(flights, reference, change, column, words):
    a = reference(flights[0])
    result = bo.compare(a, change(flights[1]), rng=0)
    assert (result.findings[0].columns, words in result.findings[0].description) == (
        (column,),
        True,
    )
    assert result.verdict == "signal_differs" or "rounded" in words
    assert all(len(finding.columns) == 1 for finding in result.findings)
    assert result.effect_size.size > 0
    assert [check.kind for check in result.checks] == ["stuck"] * ("fewer" in words)
    assert "serial" not in {note.kind for note in result.notes}


def test_a_swap_at_one_airport_names_both_columns(flights):
    a, b = flights
    swapped = b.carrier.mask(b.origin == "JFK", b.carrier.replace({"AA": "B6", "B6": "AA"}))
    result = bo.compare(a, b.assign(carrier=swapped), rng=0)
    assert set(result.findings[0].columns) == {"carrier", "origin"}
    assert result.findings[0].description.startswith("Where 'origin' is 'JFK', 'carrier' is")
    assert result.effect_size.size > 0.05


def test_overwhelming_sum_period_rounding_stays_finite(rng):
    x, y = rng.normal(size=(2, 5000))
    result = bo.compare(x, y.round(), rng=0)
    assert result.pvalue <= 0.001
    assert next(each.kind for each in result.findings if not each.signal) == "rounding"
