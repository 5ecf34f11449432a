"""Pairs, strata, weights and missing cells."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bochner as bo
from benchmarks.problems import DESIGNS, biased, pairs, strata
from tests.level import assert_level, assert_levels, assert_rate

QUICKLY = {"n_resamples": 99, "n_jobs": 1}
TESTS = [bo.compare, bo.mmd_test, bo.phase_test, bo.asymmetry_test]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


NULLS = [name for name in DESIGNS if "alone" not in name]


@cache
def pvalues_under(name):
    """Return those of one distribution, and those of one signal when B has noise."""
    pvalues = []
    for rng in map(np.random.default_rng, 60 * NULLS.index(name) + np.arange(60)):
        x, y, design = DESIGNS[name](rng)
        noisy = y + 0.7 * rng.normal(size=y.shape)
        pvalues.append(
            [
                bo.compare(x, y, rng=rng, **design, **QUICKLY).pvalue,
                bo.compare(x, noisy, rng=rng, **design, **QUICKLY).signal_pvalue,
            ]
        )
    return np.transpose(pvalues)


@pytest.mark.parametrize("null", [0, 1], ids=["one distribution", "one signal"])
def test_false_alarms_over_all_designs(null):
    assert_rate([pvalues_under(name)[null] <= 0.05 for name in NULLS])


@pytest.mark.parametrize("name", NULLS)
def test_level_and_power(name):
    for pvalues in pvalues_under(name):
        assert_level(pvalues)
    x, y, design = DESIGNS[name](np.random.default_rng(99))
    found = bo.compare(x, y + np.eye(y.shape[1])[1] * 1.5, rng=0, **design).findings[0]
    assert (found.columns, found.kind) == (("1",), "shift")
    assert found.size == pytest.approx(1.5, abs=0.6)


@pytest.mark.parametrize("test", TESTS[1:])
def test_the_plain_tests_take_designs(test):
    pvalues = {}
    for j, draw in enumerate([pairs, strata, biased]):
        runs = [(draw(rng), rng) for rng in map(np.random.default_rng, 30 * j + np.arange(30))]
        pvalues[draw] = np.array(
            [test(x, y, rng=r, **d, **QUICKLY).pvalue for (x, y, d), r in runs]
        )
        shifted = [test(x, y + 1, rng=r, **d, **QUICKLY).pvalue for (x, y, d), r in runs[:5]]
        assert sum(each <= 0.05 for each in shifted) >= 4
    assert_levels(pvalues)


@pytest.mark.parametrize("test", TESTS)
def test_equal_weights_and_their_scale_change_nothing(rng, test):
    x, y, design = biased(rng, 60)
    weights = design["weights"][1]
    assert (
        test(x, y, weights=(np.full(60, 7.0), np.full(60, 0.1)), rng=0).pvalue
        == test(x, y, rng=0).pvalue
    )
    a, b = (test(x, y, weights=(None, factor * weights), rng=0) for factor in (1, 2.0**40))
    assert a.pvalue == b.pvalue
    found = a.settings if test is bo.compare else a.details
    assert found["effective_rows"] == [60, round(weights.sum() ** 2 / (weights @ weights), 1)]


@pytest.mark.parametrize("test", TESTS)
def test_a_result_has_the_seed_that_repeats_it(rng, test):
    x, y = rng.normal(size=(2, 40))
    first = test(x, y)
    assert test(x, y, rng=first.seed).to_dict() == first.to_dict()


def test_paired_findings_describe_the_differences(rng):
    x, y = 10 * rng.normal(size=40) + rng.normal(size=(2, 40))
    (found,) = bo.compare(x, y + 1.5, paired=True, rng=0).findings
    assert found.description.startswith("Within pairs")
    assert found.interval == pytest.approx(
        stats.ttest_rel(y + 1.5, x).confidence_interval(), abs=1e-3
    )


def test_lopsided_changes_within_pairs_are_signal(rng):
    x = 10 * rng.normal(size=300)
    result = bo.compare(x, x + rng.exponential(size=300) - 1, paired=True, rng=0)
    assert result.verdict == "signal_differs"
    assert any("falls as far" in f.description for f in result.findings)


def test_a_few_switches_within_pairs_are_found(rng):
    before = rng.choice(["yes", "no"], 200)
    after = np.where(np.arange(200) < 40, "yes", before)
    found = bo.compare({"vote": before}, {"vote": after}, paired=True, rng=0).findings[0]
    assert (found.columns, found.kind) == (("vote",), "category_shares")


def subjects(rng, n=30):
    x = pd.DataFrame({"who": [f"s{i}" for i in range(n)], "v": 9 * rng.normal(size=n)})
    return x, x.assign(v=x.v + 1 + 0.5 * rng.normal(size=n))


def test_keys_match_rows_in_any_order_and_count_the_rest(rng):
    x, y = subjects(rng)
    result = bo.compare(x[:-1], y[2:][::-1], paired="who", rng=0)
    assert (result.verdict, result.n_rows, result.n_dropped) == ("signal_differs", (27, 27), (2, 1))
    assert "'s0', 's1', 's29'" in result.notes[0]
    assert bo.compare(x, y, rng=0).settings["design"] == "30 pairs, by 'who'"
    assert bo.compare(x, y.assign(who="t" + y.who), rng=0).settings["resampled"] == "rows"


def test_too_few_donors_still_get_a_description(rng):
    donor = np.repeat(list("abc"), 40)
    x, y = ({"donor": donor, "v": shift + 0.1 * rng.normal(size=120)} for shift in (1, 4))
    result = bo.compare(x, y, groups="donor", paired=True, rng=0)
    assert (result.verdict, result.checks[0].kind) == ("no_difference", "too_few_units")
    assert 0.25 <= result.pvalue < 0.32
    assert "possible is 0.25" in result.checks[0].description
    assert result.headline.startswith("There are too few")


def test_strata_undo_simpsons_paradox(rng):
    sites = [np.repeat(["p", "q"], counts) for counts in ([40, 360], [360, 40])]
    x, y = (
        {"site": s, "v": 5 * (s == "q") + up + rng.normal(size=400)}
        for s, up in zip(sites, (0, 1), strict=True)
    )
    assert bo.compare(x, y, exclude="site", rng=0).findings[0].size < -2
    (found,) = bo.compare(x, y, strata="site", rng=0).findings
    assert found.size == pytest.approx(1, abs=0.4)


def test_a_stratum_on_one_side_is_named(rng):
    x, y = (
        {"site": np.repeat(names, 30), "v": rng.normal(size=60)}
        for names in (["p", "q"], ["p", "far"])
    )
    result = bo.compare(x, y, strata="site", rng=0)
    assert (result.n_dropped, "'q', 'far'" in result.notes[0]) == ((30, 30), True)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"w": -1.0}, {"weights": "w"}, "`weights` of y are negative.*row 0"),
        ({"w": np.nan}, {"weights": "w"}, "`weights` of y are negative, missing"),
        ({"w": 0.0}, {"weights": "w"}, "`weights` of y are all 0"),
        ({}, {"weights": "w"}, "no column 'w'"),
        ({}, {"weights": ([1, 2], [1, 2])}, "30 rows, but `weights` has 2"),
        ({"who": "s4"}, {"paired": "who"}, "y repeats 's4'"),
        ({"who": "zed"}, {"strata": "who"}, "No rows are left"),
        ({}, {"paired": True, "strata": "who"}, "not both"),
    ],
)
def test_bad_designs_are_named(rng, change, options, message):
    x, y = subjects(rng)
    with pytest.raises(bo.InputError, match=message):
        bo.compare(x, y.assign(**change), **options)


def test_positions_must_agree_for_pairing(rng):
    x, y = subjects(rng)
    with pytest.raises(bo.InputError, match="30, 29 rows"):
        bo.compare(x, y[1:], paired=True)
    with pytest.raises(bo.InputError, match="differ in 'who'"):
        bo.compare(x, y[::-1].reset_index(drop=True), paired=True)


def test_a_mostly_missing_column_is_used(rng):
    x, y = (
        {
            "u": rng.normal(size=500),
            "v": np.where(rng.random(500) < 0.8, np.nan, s + rng.normal(size=500)),
        }
        for s in (0, 1)
    )
    for columns in (None, ["v"]):
        result = bo.compare(x, y, columns, rng=0)
        assert (result.findings[0].columns, result.n_rows) == (("v",), (500, 500))
    assert "data:image/png" in result.to_html()


def test_no_complete_row_is_needed(rng):
    x, y = rng.normal(size=(2, 300, 6))
    x[np.arange(300), np.arange(300) % 6] = y[np.arange(300), np.arange(300) % 6] = np.nan
    for reference in (x, bo.sketch(x, rng=0)):
        assert bo.compare(reference, y + np.eye(6)[4], rng=0).findings[0].columns == ("4",)


def test_public_data(data, rng):
    books = pd.read_csv(data / "designs" / "textbooks.csv")
    x, y = (books[["isbn"]].assign(price=books[name]) for name in ("ucla_new", "amaz_new"))
    assert bo.compare(x, y, paired="isbn", rng=0).signal_pvalue <= 0.002
    assert bo.compare(x, y, rng=0).settings["n_pairs"] == 73
    people = pd.read_parquet(data / "designs" / "personality.parquet")
    for share in (0.1, 0.15, 0.2):
        x, y = (
            rows.iloc[:, :25].sample(400, random_state=0).mask(rng.random((400, 25)) < share)
            for _, rows in people.groupby("gender")
        )
        assert bo.compare(x, y, rng=0).verdict == "signal_differs"
