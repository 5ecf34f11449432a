"""Strata on streams and sketches, and sketches with periods in `compare`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from benchmarks.common import as_saved
from benchmarks.sketches import dated, sites
from tests.level import assert_level

pytestmark = pytest.mark.filterwarnings("ignore::bochner.DataWarning")
A_MIX, B_MIX = (0.7, 0.2, 0.1), (0.2, 0.3, 0.5)


def forms(x, y):
    a = as_saved(bo.sketch(x, strata="site", rng=0))
    yield iter([x[:500], x[500:]]), iter([y])
    yield a, y
    yield a, as_saved(bo.sketch(y[:700], like=a)).merge(bo.sketch(y[700:], like=a))


@pytest.mark.parametrize(
    ("change", "verdict", "first"),
    [
        (lambda y, rng: {"u": y.u + 0.4}, "signal_differs", ("u", "shift")),
        (lambda y, rng: {"v": y.v + 1.5 * rng.normal(size=len(y))}, "noise_like", ("v", "spread")),
        (lambda y, rng: {"v": y.v.mask(y.index % 8 == 0)}, "signal_differs", ("v", "missingness")),
        (
            lambda y, rng: {"kind": y.kind.mask(y.index % 5 == 0, "q")},
            "signal_differs",
            ("kind", "category_shares"),
        ),
    ],
)
def test_strata_reveal_the_same_change_in_rows_streams_and_sketches(change, verdict, first):
    rng = np.random.default_rng(0)
    x, y = sites(rng, 1500, A_MIX), sites(rng, 1500, B_MIX)
    y = y.assign(**change(y, rng))
    for pair in ((x, y), *forms(x, y)):
        result = bo.compare(*pair, strata="site", alpha=0.005, rng=0)
        found = result.findings[0]
        assert (result.verdict, (*found.columns, found.kind)) == (verdict, first)
        assert found.kind != "shift" or found.size == pytest.approx(0.4, abs=0.15)


def test_a_changed_mix_of_strata_is_no_alarm_in_sketches():
    like, pvalues = bo.sketch(sites(np.random.default_rng(0), 600, A_MIX), strata="site", rng=0), []
    for rng in map(np.random.default_rng, range(1, 61)):
        a = bo.sketch(sites(rng, 300, A_MIX), like=like, rng=rng)
        pvalues.append(bo.compare(a, sites(rng, 300, B_MIX), n_resamples=99, rng=rng).pvalue)
    assert_level(pvalues)


def test_centres_fitted_to_one_sample_leave_no_difference_in_many_small_strata():
    rng, site = np.random.default_rng(0), np.arange(1200) % 60
    pvalues = []
    for _ in range(5):
        x, y = ({"u": rng.normal(size=1200) + site % 4, "site": site} for _ in range(2))
        sketch = bo.sketch(x, strata="site", rng=rng)
        pvalues.append(bo.compare(sketch, y, n_resamples=99, rng=rng).pvalue)
    assert np.median(pvalues) > 0.07


def test_strata_that_one_sketch_lacks_are_left_out_and_rare_ones_keep_no_sums(tmp_path):
    rng = np.random.default_rng(1)
    x, y = sites(rng, 900, A_MIX), sites(rng, 900, B_MIX)
    x.loc[:3, "site"], y.loc[:49, "site"] = "tiny clinic", "new"
    bo.save(made := bo.sketch(x, strata=["site", "kind"], rng=0), tmp_path / "a")
    assert b"clinic" not in (tmp_path / "a").read_bytes()
    result = bo.compare(saved := bo.load(tmp_path / "a"), y, rng=0)
    assert (result.n_rows, result.n_dropped, result.columns) == ((896, 850), (4, 50), ("u", "v"))
    with pytest.warns(bo.DataWarning, match="counted once"):
        assert saved.merge(bo.sketch(x[::-1], like=made, rng=1)).n_rows == 900


def test_strata_of_a_sketch_are_fixed_and_limited():
    x = sites(np.random.default_rng(2), 600, A_MIX)
    mistakes = {
        "this one has none": lambda: bo.compare(bo.sketch(x), x, strata="site"),
        "has 'site'": lambda: bo.compare(bo.sketch(x, strata="site"), x, strata="kind"),
        "must name columns": lambda: bo.compare(iter([x]), x, strata=(x.site, x.site)),
        "over 250 strata": lambda: bo.sketch(x, strata="u"),
        "no entry": lambda: bo.sketch(x.assign(site=x.site.mask(x.index < 2)), strata="site"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(bo.InputError, match=message):
            mistake()


def test_strata_on_the_command_line_and_on_dask(cli, tmp_path, monkeypatch):
    dd, rng = pytest.importorskip("dask.dataframe"), np.random.default_rng(3)
    monkeypatch.chdir(tmp_path)
    x, y = sites(rng, 900, A_MIX), sites(rng, 900, B_MIX).assign(u=lambda y: y.u + 0.6)
    x.to_csv("x.csv", index=False)
    y.to_csv("y.csv", index=False)
    assert cli("sketch", "x.csv", "--strata", "site", "--columns", "u,v", "-o", "x")[0] == 0
    assert cli("sketch", "y.csv", "--like", "x", "-o", "y")[0] == 0
    assert "The mean of 'u' is 0." in cli("compare", "x", "y")[1]
    result = bo.compare(dd.from_pandas(x, 2), dd.from_pandas(y, 3), strata="site", rng=0)
    assert result.findings[0].size == pytest.approx(0.6, abs=0.2)


@pytest.fixture(scope="module")
def history():
    return as_saved(bo.sketch(dated(np.random.default_rng(0), 0, 40), time="date", rng=0))


@pytest.mark.parametrize(
    ("change", "first"),
    [
        (lambda y, rng: {"u": y.u + 0.4}, ("u", "shift")),
        (lambda y, rng: {"u": y.u * 1000}, ("u", "unit")),
        (lambda y, rng: {"v": y.v + 1.5 * rng.normal(size=len(y))}, ("v", "spread")),
        (lambda y, rng: {"v": rng.permutation(y.v)}, ("u", "v", "dependence")),
        (lambda y, rng: {"v": y.v.mask(y.index % 4 == 0)}, ("v", "missingness")),
        (lambda y, rng: {"kind": y.kind.mask(y.index % 9 == 0, "r")}, ("kind", "category_shares")),
    ],
)
def test_periods_lead_with_the_finding_of_their_rows(history, change, first):
    rng = np.random.default_rng(0)
    x, y = dated(rng, 0, 40), dated(rng, 40, 20)
    y = y.assign(**change(y, rng))
    for pair in ((x, y), (history, y), (history, as_saved(bo.sketch(y, like=history)))):
        found = bo.compare(*pair, alpha=0.005, rng=0).findings[0]
        assert (*found.columns, found.kind) == first


@pytest.mark.parametrize("columns", [None, ["kind"], ["u"]])
def test_one_period_is_enough_to_compare(columns):
    rng = np.random.default_rng(4)
    usual = bo.sketch(dated(rng, 0, 30), time="date", columns=columns, rng=0)
    today = bo.sketch(dated(rng, 30, 1).assign(u=lambda y: y.u + 2, kind="q"), like=usual)
    result = bo.compare(usual, today, tolerance=0.1, rng=0)
    assert (result.verdict, result.within_tolerance) == ("signal_differs", False)
    assert "nan" not in str(result)


def test_a_sketch_with_periods_holds_its_level(history):
    pvalues = []
    for rng in map(np.random.default_rng, range(1, 61)):
        a = bo.sketch(dated(rng, 0, 20), like=history)
        pvalues.append(bo.compare(a, dated(rng, 20, 8), n_resamples=99, rng=rng).pvalue)
    assert_level(pvalues)


def test_periods_of_format_2_say_why_they_cannot_be_compared():
    old = bo.load(Path(__file__).parents[1] / "fixtures" / "format2-periods.npz")
    with pytest.raises(bo.InputError, match="sketch its data again"):
        bo.compare(old, pd.DataFrame({"size": range(50)}))


def test_a_shift_of_whole_numbers_in_coarse_cells_is_no_pile_up(data):
    rows = pd.read_parquet(data / "designs" / "flights_2013.parquet")[["date", "air_time"]]
    rows = rows[pd.to_datetime(rows.date).dt.month == 4]
    half = np.random.default_rng(1).random(len(rows)) < 0.5
    later = rows[~half].assign(air_time=lambda y: y.air_time + 8)
    assert bo.compare(bo.sketch(rows[half], time="date"), later, rng=0).findings[0].kind == "shift"
