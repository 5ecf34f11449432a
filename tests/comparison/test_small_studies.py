"""One data set has one answer, and a small study loses little to the textbook's tests."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bochner as bo
from benchmarks.problems import chi_square
from benchmarks.small_studies import bonferroni, hotelling, shifted
from tests.level import assert_level

QUICKLY = {"n_resamples": 199, "n_jobs": 1}


def study(rng, n):
    """Ties, blanks and levels, with columns for each design."""
    table = pd.DataFrame(
        {
            "score": rng.integers(5, size=n),
            "dose": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n).round(1)),
            "size": rng.lognormal(size=n),
            "kind": rng.choice([*"pqr"], n),
            "site": rng.choice([*"nsew"], n),
        }
    )
    return table.assign(w=rng.uniform(1, 3, n), key=np.arange(n), age=rng.normal(size=n))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"columns": ["kind", "site"]},
        {"columns": ["score"]},
        {"strata": "site"},
        {"weights": "w"},
        {"paired": "key"},
        {"groups": "lot"},
        {"given": "age"},
        {"allow": "offset"},
    ],
    ids=str,
)
def test_the_order_of_the_rows_changes_nothing(options):
    rng = np.random.default_rng(0)
    x, y = (study(rng, 110).assign(lot=rng.integers(20, size=110) + k) for k in (0, 20))
    options = {"columns": ["score", "dose", "size", "kind"], **options, **QUICKLY, "rng": 0}
    first = bo.compare(x, y, **options)
    again = bo.compare(*(each.sample(frac=1, random_state=rng) for each in (x, y)), **options)
    assert (again.pvalue, again.signal_pvalue) == (first.pvalue, first.signal_pvalue)


@pytest.mark.parametrize("test", [bo.mmd_test, bo.phase_test, bo.asymmetry_test, bo.hsic_test])
def test_the_statistic_of_a_plain_test_follows_neither_seed_nor_order(test):
    rng = np.random.default_rng(0)
    x, y = rng.exponential(size=(2, 110, 3))
    order = rng.permutation(110)
    first, again = test(x, y, n_resamples=3999, rng=0), test(x[order], y[order], n_resamples=3999)
    error = np.sqrt(2 * first.pvalue * (1 - first.pvalue) / 3999)
    assert again.pvalue == pytest.approx(first.pvalue, abs=5 * error)
    assert test(x[order], y[order], **QUICKLY, rng=0).pvalue == test(x, y, **QUICKLY, rng=0).pvalue


def test_a_borderline_table_of_people_has_one_answer(data):
    people = pd.read_parquet(data / "designs" / "personality.parquet").iloc[:, :3].to_numpy(float)
    rng = np.random.default_rng(0)
    tables = (np.split(rng.choice(people, 160, replace=False), 2) for _ in range(9999))
    likely = (pair for pair in tables if 0.01 < bonferroni(*map(np.nan_to_num, pair)) < 0.05)
    x, y = next(p for p in likely if 0.035 < bo.compare(*p, n_resamples=999, rng=0).pvalue < 0.06)
    results = [bo.compare(rng.permutation(x), rng.permutation(y), rng=rng) for _ in range(3)]
    assert np.ptp([each.pvalue for each in results]) <= 0.01
    assert results[0].settings["n_resamples"] > 999


@pytest.mark.parametrize("sizes", [[20] * 8, [12, 30, 18, 25, 40, 35, 22, 50]])
def test_four_donors_against_four_far_apart_give_two_in_seventy(sizes):
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(8), sizes)
    values = rng.normal(size=len(donor)) + 0.3 * rng.normal(size=8)[donor] + 6 * (donor > 3)
    table = pd.DataFrame({"donor": donor, "value": values})
    for seed in range(3):
        result = bo.compare(table[donor < 4], table[donor > 3], groups="donor", rng=seed)
        assert result.pvalue == pytest.approx(2 / 70)
        assert "all 70 relabellings" in result.methods


@pytest.mark.parametrize(("in_all", "textbook"), [(False, bonferroni), (True, hotelling)])
def test_a_shift_that_the_textbook_finds_is_found(in_all, textbook):
    """Given the textbook's p-value, ours varies little, so few runs tell."""
    rng = np.random.default_rng(0)
    tables = (shifted(rng, 25, 3, in_all, power=0.5) for _ in range(9999))
    clear = (pair for pair in tables if 0.01 < textbook(*pair) < 0.025)
    pvalues = [bo.compare(*next(clear), n_resamples=499, rng=rng).pvalue for _ in range(15)]
    assert np.median(pvalues) < 0.035


def test_noise_in_ten_rows_of_many_columns_is_no_shift():
    rng = np.random.default_rng(0)
    tables = (rng.normal(size=(2, 10, 8)) * [[[1]], [[3]]] for _ in range(60))
    assert_level([bo.compare(*pair, **QUICKLY, rng=rng).signal_pvalue for pair in tables])


def test_birth_weights_like_those_of_smokers_are_found_and_sized():
    """The means and sds of MASS::birthwt by smoking, which is not at hand."""
    rng, tables = np.random.default_rng(0), []
    for n, means, sds in (
        (115, [3055.7, 23.43, 130.9], [752.7, 5.47, 28.4]),
        (74, [2771.9, 22.95, 128.1], [659.6, 5.05, 33.8]),
    ):
        values = stats.zscore(rng.normal(size=(n, 3)), ddof=1) * sds + means
        tables.append(pd.DataFrame(values, columns=["bwt", "age", "lwt"]))
    result = bo.compare(*tables, rng=0)
    assert result.verdict == "signal_differs"
    assert result.findings[0].columns == ("bwt",)
    assert "284" in str(result)


@pytest.mark.parametrize("sketched", [True, False])
def test_a_noisy_reference_hides_no_change_of_shape_in_few_rows(sketched):
    rng = np.random.default_rng(0)
    reference = chi_square(rng, 20_000, 4, 0.5)
    reference = bo.sketch(reference, rng=rng) if sketched else reference
    results = [
        bo.compare(reference, chi_square(rng, 200, 8, 0), **QUICKLY, rng=0) for _ in range(6)
    ]
    assert np.median([each.signal_pvalue for each in results]) <= 0.02


def test_a_small_trial_is_not_laid_on_an_instrument():
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    result = bo.compare(x, y + 2, **QUICKLY, rng=0)
    assert result.verdict == "signal_differs"
    assert "instrument" not in str(result)
