"""`estimates` agree with the textbook, cover, and reach every output. `methods` is true."""

import csv
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bochner as bo
from bochner._arrays import spans
from bochner.data.table import Table
from bochner.inference.two_means import Jackknife, Means, Shares
from tests.level import assert_rate

QUICKLY = {"n_resamples": 99, "search": "off", "n_jobs": 1, "rng": 0}
FIELDS = ["segment", "column", "a", "b", "difference", "low", "high", "pvalue", "qvalue"]


def table(seed, n_rows, shift=0.0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "mass": rng.gamma(4, 1 + shift, n_rows),
            "error": rng.normal(shift, size=n_rows),
            "origin": rng.choice(["JFK", "EWR", "LGA"], n_rows),
            "late": rng.random(n_rows) < 0.2,
        }
    )


def rows_of(result):
    return {each.column: each for each in result.estimates}


def assert_textbook(row, test):
    assert_allclose([row.low, row.high, row.pvalue], [*test.confidence_interval(), test.pvalue])


@pytest.mark.parametrize("source", [lambda t: t, lambda t: iter([t[:25], t[25:]])])
def test_independent_rows_get_welch_and_pearson(source):
    x, y = table(0, 60), table(1, 60, 0.4)
    x.loc[:3, "mass"], y.loc[:9, "origin"], x.loc[50:, "origin"] = np.nan, None, None
    rows = rows_of(result := bo.compare(source(x), source(y), **QUICKLY))
    assert [*rows] == ["mass", "error", "origin=EWR", "origin=JFK", "origin=LGA", "late"]
    for name in ("mass", "error"):
        assert_textbook(rows[name], stats.ttest_ind(y[name], x[name].dropna(), equal_var=False))
        assert_allclose([rows[name].a, rows[name].b], [x[name].mean(), y[name].mean()])
    for name, cells in (
        ("origin=JFK", lambda t: t.origin.dropna() == "JFK"),
        ("late", lambda t: t.late),
    ):
        counts = [[cells(t).sum(), (~cells(t)).sum()] for t in (x, y)]
        assert rows[name].pvalue == pytest.approx(stats.chi2_contingency(counts, False).pvalue)
        assert rows[name].b == pytest.approx(cells(y).mean())
    assert rows["mass"].relative == pytest.approx(y.mass.mean() / x.mass.mean() - 1)
    assert (rows["mass"].n_a, rows["mass"].n_b, rows["error"].relative) == (56, 60, None)
    frame = result.estimates.to_pandas()
    assert [*frame.columns[:9]] == FIELDS
    assert set(frame.segment) == {""}
    assert_allclose(frame.qvalue, stats.false_discovery_control(frame.pvalue))
    assert_allclose(result.estimates.to_polars()["relative"].to_numpy(), frame.relative)


def test_pairs_with_blank_cells_are_estimated_and_tested_whole():
    rng = np.random.default_rng(0)
    x = rng.normal(120, 15, 40)
    y, kind = x - 1.5 + rng.normal(size=40), rng.choice(["u", "v"], 40)
    x[x.argmin()] = y[y.argmax()] = np.nan
    whole = ~np.isnan(x - y)
    result = bo.compare({"p": x, "k": kind}, {"p": y, "k": kind}, paired=True, **QUICKLY)
    row, (finding,) = rows_of(result)["p"], result.findings
    assert_textbook(row, stats.ttest_rel(y[whole], x[whole]))
    assert_allclose([row.a, row.b, row.n_a], [x[whole].mean(), y[whole].mean(), 38])
    assert (finding.size, finding.interval) == (row.difference, row.interval)
    assert rows_of(result)["k=u"].low < 0 < rows_of(result)["k=u"].high  # though all pairs agree


def test_half_a_pair_is_no_evidence():
    """The highest subjects have no second value, and the lowest no first."""
    rng = np.random.default_rng(0)
    x, y = np.sort(rng.normal(0, 15, 200)) + rng.normal(size=(2, 200))
    y[50:150] = x[50:150] + np.tile([-1, 1], 50)
    x[:50] = y[150:] = np.nan
    assert bo.compare(x, y, paired=True, **QUICKLY).verdict == "no_difference"


@pytest.mark.parametrize("paired", [False, True])
def test_donors_get_the_t_test_of_their_means(paired):
    rng = np.random.default_rng(0)
    x, y = (
        pd.DataFrame({"donor": d, "y": rng.normal(size=99)[d] + rng.normal(size=len(d))})
        for d in (np.repeat(range(8), 20), np.repeat(range(8) if paired else range(8, 13), 30))
    )
    (row,) = bo.compare(x, y, groups="donor", paired=paired, **QUICKLY).estimates
    means = [each.groupby("donor").y.mean() for each in (y, x)]
    textbook = stats.ttest_rel(*means) if paired else stats.ttest_ind(*means, equal_var=False)
    assert_textbook(row, textbook)
    assert (row.n_a, row.n_b) == (8, 8 if paired else 5)


def test_the_jackknife_of_independent_rows_is_the_closed_form():
    rng, sample = np.random.default_rng(0), np.repeat([0, 1], [12, 30])
    values, jackknife = (
        rng.gamma(2, 1 + sample),
        Jackknife(sample, np.ones(42), 0 * sample, np.arange(42)),
    )
    moments = np.transpose([(v.mean(), v.var(), len(v)) for v in np.split(values, [12])])
    assert_allclose(jackknife.means(values), Means.welch(*moments))
    assert_allclose(jackknife.shares(1.0 * (values > 2))[2:4], [12, 30])


def test_limits_lie_where_the_p_value_is_one_in_twenty():
    x, y = np.random.default_rng(0).gamma(9, size=(2, 25))
    (row,) = bo.compare(x, x + y, paired=True, **QUICKLY).estimates
    for change in (row.relative_low, row.relative_high):
        assert stats.ttest_rel(x + y, (1 + change) * x).pvalue == pytest.approx(0.05)
    # Koopman's example, in which the score test is the wider at both ends to two digits.
    limits = Shares(*np.c_[[16 / 80, 36 / 40, 80, 40]]).limits()
    assert_allclose(1 + limits.relative_low, 2.94, atol=0.005)
    assert 1 + limits.relative_high >= 7.15


@pytest.mark.parametrize("sizes", [(10, 10), (15, 300), (50, 80)])
def test_the_interval_of_two_shares_covers_down_to_no_rows(sizes):
    """Its coverage is summed exactly, over all counts."""
    counts = np.indices(np.minimum(sizes, 79) + 1).reshape(2, -1)
    with np.errstate(all="ignore"):
        limits = Shares(*(counts.T / sizes).T, *sizes).limits()
    assert ((limits.pvalue < 0.05) == (limits.low * limits.high > 0)).all()
    for a, b in [(0.01, 0.01), (0.1, 0.1), (0.15, 0.002), (0.0, 0.03), (0.3, 0.15)]:
        chances = stats.binom.pmf(counts.T, sizes, [a, b]).prod(axis=1)
        assert chances @ ((limits.low <= b - a) & (b - a <= limits.high)) > 0.935
        if a:
            outside = (limits.relative_low > b / a - 1) | (limits.relative_high < b / a - 1)
            assert chances @ outside < 0.065


def test_intervals_cover_with_uneven_weights_strata_and_clusters():
    rng, sample, missed = np.random.default_rng(0), np.repeat([0, 1], [60, 120]), []
    for _ in range(400):
        cluster = 10 * sample + rng.geometric(0.2, 180) % 10
        stratum = cluster % 3
        values = 5 * stratum + sample + (1 + sample) * rng.normal(size=20)[cluster]
        jackknife = Jackknife(sample, rng.uniform(1, 9, 180), stratum, cluster)
        with np.errstate(all="ignore"):
            limits = jackknife.means(values + rng.normal(size=180)).limits()
        missed.append(not limits.low < 1 < limits.high)
    assert_rate(missed)
    assert np.mean(missed) > 0.005


@pytest.mark.parametrize("design", [{}, {"weights": "w"}, {"strata": "site"}, {"groups": "site"}])
def test_neither_the_seed_nor_the_order_of_the_rows_matters(design):
    x, y = (
        table(i, 1500, i / 9).assign(w=lambda t: 1 + t.mass, site=lambda t: t.index % 7)
        for i in (0, 1)
    )
    first = bo.compare(x, y, **design, **QUICKLY).estimates.to_pandas()
    x, y = (each.sample(frac=1, random_state=0) for each in (x, y))
    second = bo.compare(x, y, **design, **QUICKLY | {"rng": 1}).estimates.to_pandas()
    pd.testing.assert_frame_equal(first, second, rtol=1e-8)


@pytest.mark.parametrize("design", [{"weights": "w"}, {"strata": "site"}])
def test_sketches_give_the_estimates_of_their_rows(design):
    x, y = (
        table(i, 900, i / 9).assign(w=lambda t: 1 + t.mass, site=np.arange(900) % (3 + i) // 2)
        for i in (0, 1)
    )
    y.loc[::30, "origin"] = "SFO"
    of_rows = bo.compare(x, y, **design, **QUICKLY).estimates.to_pandas()
    sketched = bo.compare(
        bo.sketch(x, rng=0, **design), y, **design, **QUICKLY
    ).estimates.to_pandas()
    pd.testing.assert_frame_equal(of_rows[FIELDS[:5]], sketched[FIELDS[:5]], atol=1e-6)
    assert_allclose(sketched.high - sketched.low, of_rows.high - of_rows.low, rtol=0.3)


def test_given_adjusts_the_estimate_and_allow_does_not():
    x, y = table(0, 300), table(1, 300, 0.3)
    x, y = (
        t.assign(y=5 * t.error + t.mass.sample(frac=1, random_state=0).to_numpy() / 9)
        for t in (x, y)
    )
    y["y"] += 1
    result = bo.compare(x, y, columns="y", given="error", **QUICKLY)
    (row,) = result.estimates
    assert row.difference == pytest.approx(1.13, abs=0.1)
    assert result.adjustment.means["y"].interval == result.findings[0].interval == row.interval
    assert "We adjusted for error by regression and by overlap weights" in result.methods
    allowed = bo.compare(x, y, columns="y", allow="offset", **QUICKLY)
    assert allowed.estimates[0].difference == pytest.approx(y.y.mean() - x.y.mean())
    assert "allowed for an offset" in allowed.methods


def test_odd_columns_give_numbers_or_none():
    rng = np.random.default_rng(0)
    order = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
    x, y = (
        pd.DataFrame(
            {
                "far": 1e9 * i + rng.random(30),
                "one value": [1.5, *(rng.random(29) * (1 if i else np.nan))],
                "grade": pd.Series(rng.choice(order.categories, 30), dtype=order),
            }
        )
        for i in (0, 1)
    )
    rows = rows_of(result := bo.compare(x, y, **QUICKLY))
    assert_textbook(rows["far"], stats.ttest_ind(y.far, x.far, equal_var=False))
    (tiny,) = bo.compare(1e-200 * x.far, 1e-200 * (y.far - 1e9), **QUICKLY).estimates
    assert tiny.pvalue == pytest.approx(stats.ttest_ind(x.far, y.far - 1e9, equal_var=False).pvalue)
    assert (rows["one value"].a, rows["one value"].low, rows["one value"].qvalue) == (
        1.5,
        None,
        None,
    )
    assert rows["grade=mid"].b == pytest.approx((y.grade == "mid").mean())
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert len(str(result.estimates).splitlines()) == 1 + len(rows)


def test_estimates_hold_no_rows():
    small, large = (bo.compare(table(0, n), table(1, n), **QUICKLY).estimates for n in (30, 1000))
    assert len(pickle.dumps(large)) < 1.1 * len(pickle.dumps(small))
    assert pickle.loads(pickle.dumps(large)) == large


def test_the_summary_gives_the_leading_estimate_where_nothing_is_found():
    x = table(0, 100).assign(mass=lambda t: 700 * t.mass)
    result = bo.compare(x, table(0, 100)[::-1].assign(mass=x.mass - 284), alpha=0.01, **QUICKLY)
    low, high = (f"{float(f'{end:.3g}'):g}" for end in result.estimates[0].interval)
    assert result.verdict == "no_difference"
    assert ["-284", low, "to", high] == str(result).split("  mass")[1].split()[2:6]


def test_methods_say_what_was_done():
    x, y = (table(i, 60).assign(w=lambda t: 1 + t.mass) for i in (0, 1))
    plain = bo.compare(x, y, columns="mass", **QUICKLY | {"rng": 7})
    resamples = f"{plain.settings['n_resamples']:,} resamples"
    for words in ("60 rows", "1 column.", resamples, "seed 7", bo.__version__, "Welch", "MMD"):
        assert words in plain.methods
    for words in ("weights", "strata", "levels", "pairs", "shares", "Bonferroni", "missing"):
        assert words not in plain.methods
    weighted = bo.compare(x, y, weights="w", **QUICKLY).methods
    assert all(words in weighted for words in ("sampling weights", "jackknife", "levels", "shares"))
    assert "Welch" not in weighted
    trial = bo.compare(x, y, weights="w", given="late", **QUICKLY).methods
    assert ("sampling weights" in trial, "overlap" in trial) == (True, False)


def test_groups_and_batches_have_the_estimates_of_all_their_comparisons():
    parts = {name: table(i, 40, i / 4) for i, name in enumerate("uvw")}
    whole = pd.concat(parts, names=["lab"]).reset_index(level=0)
    groups = bo.compare_groups(whole, "lab", **QUICKLY)
    batches = bo.monitor(parts["u"], {"v": parts["v"], "w": parts["w"]}, **QUICKLY)
    for result in (groups, batches):
        frame = result.estimates.to_pandas()
        row = frame.query("name_b == 'w' and column == 'mass'").iloc[0]
        assert_textbook(row, stats.ttest_ind(parts["w"].mass, parts["u"].mass, equal_var=False))
        assert_allclose(frame.qvalue, stats.false_discovery_control(frame.pvalue))
        assert f"Bonferroni's adjustment for {len(result)} comparisons" in result.methods
    assert "w against u" in groups.to_html()
    many = bo.compare_groups(table(0, 120).assign(lab=np.arange(120) % 20), "lab", **QUICKLY)
    assert all(words in many.methods for words in ("20 groups", "99 resamples", "usual others"))


def test_a_period_is_estimated_against_the_variation_between_periods():
    rng = np.random.default_rng(0)
    days = rng.normal(size=(31, 1)) + rng.normal(size=(31, 200))
    days[-1] += 9
    (result,) = bo.monitor({"y": days[:-1].ravel()}, {"y": days[-1]}, every=200, rng=0)
    (row,), means = result.estimates, days.mean(axis=1)
    textbook = stats.ttest_ind(means[-1:], means[:-1]).confidence_interval()
    assert_allclose(row.interval, textbook, rtol=1e-3)
    assert row.difference == pytest.approx(result.findings[0].size)
    assert "30 reference periods" in result.methods


def test_the_command_writes_or_prints_csv(cli, tmp_path):
    a, b, out, page = (tmp_path / name for name in ("a.csv", "b.csv", "out.csv", "page.html"))
    name = '=SUM(A1)<i>,"x"'
    for i, path in enumerate((a, b)):
        table(i, 40).rename(columns={"mass": name}).to_csv(path, index=False)
    status, printed, _ = cli("compare", a, b, "--csv", "--n-resamples", 99)
    rows = [*csv.DictReader(io.StringIO(printed))]
    assert (status, [*rows[0]][:9], rows[0]["column"]) == (0, FIELDS, f"'{name}")
    _, text, _ = cli("compare", a, b, "--csv", out, "--json", "--html", page, "--n-resamples", 99)
    found = json.loads(text)
    assert out.read_text() == printed
    assert (found["estimates"][0]["column"], found["estimates"][0]["low"]) == (
        name,
        float(rows[0]["low"]),
    )
    assert "=SUM(A1)&lt;i&gt;" in page.read_text().split("<h2>Estimates")[1].split("<h2>")[0]
    assert "We used Bochner" in page.read_text()
    assert "We used Bochner" in found["methods"]
    assert cli("monitor", a, b, "--csv", out)[0] == 0
    assert pd.read_csv(out).name_b[0].endswith("b.csv")
    before = a.read_text()
    for wrong in (["monitor", "--csv", a, b, b], ["compare", a, b, "--json", "--csv"]):
        assert cli(*wrong)[0] == 2
    assert a.read_text() == before


@pytest.mark.parametrize("design", [{"paired": "id"}, {"strata": "id"}, {"groups": "unit"}])
def test_groups_explain_nothing_where_they_are_alike(design):
    rng = np.random.default_rng(0)
    subject, arm = np.indices((150, 3)).reshape(2, -1)
    y, kind = 15 * rng.normal(size=150)[subject] + rng.normal(size=450), rng.choice([*"uv"], 450)
    if "groups" in design:
        y = rng.normal(size=(30, 3))[subject // 5, arm]
    key = {"unit": 3 * (subject // 5) + arm} if "groups" in design else {"id": subject}

    def explained(y):
        data = {"arm": arm, "y": y, "kind": kind, **key}
        return bo.compare_groups(data, "arm", **design, **QUICKLY).explained_by_column

    assert max(explained(y).values()) < 0.08
    share = 0.4 if "groups" in design else 0.5  # within subjects, two thirds of the noise is left
    assert explained(y + arm)["y"] == pytest.approx(share, abs=0.15)


@pytest.mark.parametrize("unit", [1, 1e200])
def test_runs_of_rows_add_up_to_welchs_test(monkeypatch, unit):
    x, y = (each[["mass", "error"]] for each in (table(0, 300), table(1, 200, 0.3)))
    x = x.assign(mass=x.mass.where(x.mass > 3) + 1e6, error=x.error * np.geomspace(1, 1e3, 300))
    monkeypatch.setattr(Table, "runs", lambda self: spans(len(self), 3))
    found = rows_of(bo.compare(x * unit, y * unit, groups=False, segments=False, **QUICKLY))
    for name, row in found.items():
        test = stats.ttest_ind(y[name], x[name].dropna(), equal_var=False)
        assert_allclose(np.divide([row.low, row.high], unit), test.confidence_interval(), 1e-9)
    assert len(found) == 2
