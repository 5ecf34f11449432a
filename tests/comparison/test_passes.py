"""Options that need the rows, on sources that are passed over in batches."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bochner as bo
from bochner.comparison import passing, reading
from bochner.design import census
from tests.level import assert_level

QUICK = {"n_resamples": 199, "n_jobs": 1, "rng": 0}


@pytest.fixture(autouse=True)
def all_is_big(monkeypatch):
    monkeypatch.setattr(reading, "STREAM_CELLS", 1000)
    monkeypatch.setattr(census, "DRAWN_ROWS", 400)
    monkeypatch.setattr("bochner.data.sources.SAMPLE_ROWS", 500)  # or small batches are joined


def batches(frame, size=1700):
    return (frame[start : start + size] for start in range(0, len(frame), size))


def cells(rng, shift=0.0, n=6000, n_donors=8):
    """Sorted by donor. One type has only a few rows, at the very end."""
    donor, kind = np.sort(rng.integers(n_donors, size=n)), rng.choice(["T", "B", "NK"], n)
    kind[-3:] = "DC"
    u = 0.1 * rng.normal(size=n_donors)[donor] + rng.exponential(size=n) + shift * (kind == "NK")
    v = np.where(rng.random(n) < 0.05, np.nan, rng.normal(size=n))
    return pd.DataFrame({"donor": donor, "type": kind, "u": u, "v": v, "w": 1 + donor % 3})


def patients(rng, side, shift=0.0, n=20_000):
    age, sex = rng.normal(side / 2, 1, n), rng.random(n) < 0.4 + side / 5
    pressure = 3 * np.sin(2 * age) + sex + rng.normal(size=n) * (0.3 + np.abs(age) / 2)
    return pd.DataFrame({"age": age, "sex": np.where(sex, "f", "m"), "pressure": pressure + shift})


def readings(rng, side, bend=0.0, n=20_000):
    x = rng.gamma(2, size=n)
    return pd.DataFrame({"x": (x + bend * x**2) * (1 + side / 3) + side * rng.normal(2, 0.5, n)})


def first(result):
    return result.verdict, *[(f.kind, f.columns, f.segment) for f in result.findings[:1]]


def numbers(result, fields=("a", "b", "low", "high")):
    return result.estimates.to_pandas().set_index(["segment", "column"])[[*fields]].astype(float)


@pytest.mark.parametrize("more", [{}, {"paired": True}, {"weights": "w"}])
def test_few_donors_give_the_estimates_and_the_finding_of_the_rows(more):
    rng = np.random.default_rng(1)
    x, y = cells(rng), cells(rng, 1.0)
    options = {"groups": "donor", "segments": "type", "columns": ["u", "v"], **more, **QUICK}
    held, passed = bo.compare(x, y, **options), bo.compare(batches(x), batches(y), **options)
    assert first(passed) == first(held) == ("signal_differs", ("shift", ("u",), {"type": "NK"}))
    assert passed.settings["design"] == held.settings["design"]
    assert passed.settings["drawn_rows"] == [400, 400]
    fields = ("a", "b") if "weights" in more else ("a", "b", "low", "high")
    assert [*numbers(passed).index] == [*numbers(held).index]  # with the late type
    assert_allclose(numbers(passed, fields), numbers(held, fields), atol=1e-6)


@pytest.mark.parametrize("paired", [False, True])
def test_many_units_are_counted_and_paired_across_batches(paired):
    rng = np.random.default_rng(2)
    x, y = (cells(rng, s, n_donors=2000).sample(frac=1, random_state=0) for s in (0, 0.5))
    options = {"groups": "donor", "paired": paired, "columns": ["u", "type"], **QUICK}
    as_text = y.astype({"donor": str})
    held, passed = bo.compare(x, y, **options), bo.compare(batches(x), batches(as_text), **options)
    assert first(passed) == ("signal_differs", ("shift", ("u",), {"type": "NK"}))
    assert (passed.n_rows, passed.settings["n_units"]) == (held.n_rows, held.settings["n_units"])
    assert_allclose(numbers(passed, "ab"), numbers(held, "ab"), rtol=1e-6)
    widths = (np.diff(numbers(each, ["low", "high"]))[0] for each in (passed, held))
    assert_allclose(*widths, rtol=0.25)


def test_ordered_levels_give_segments_beside_a_category_of_very_many():
    rng = np.random.default_rng(1)
    order = pd.CategoricalDtype(["T", "NK", "B", "DC"], ordered=True)
    x, y = (
        cells(rng, shift).astype({"type": order}).assign(town=lambda t: t.index % 1500)
        for shift in (0, 1)
    )
    options = {"groups": "donor", "segments": "type", "columns": ["u", "town"], **QUICK}
    passed = bo.compare(batches(x), batches(y), categorical="town", **options)
    assert first(passed) == ("signal_differs", ("shift", ("u",), {"type": "NK"}))
    towns = numbers(passed, "ab").loc[""].filter(like="town=", axis=0)
    assert_allclose(towns.median(), 1 / 1500)


def test_more_units_than_are_listed_are_estimated(monkeypatch):
    monkeypatch.setattr(census, "MOST_UNITS", 1000)
    x, y = (cells(np.random.default_rng(i), n_donors=5000) for i in (0, 1))
    result = bo.compare(batches(x), batches(y), groups="donor", **QUICK)
    assert_allclose(result.settings["n_units"], [x.donor.nunique(), y.donor.nunique()], rtol=0.12)
    with pytest.raises(bo.InputError, match="`paired` with"):
        bo.compare(batches(x), batches(y), groups="donor", paired=True, **QUICK)


def test_the_sample_is_of_the_whole_of_a_sorted_source():
    x = pd.DataFrame({"u": np.sort(np.random.default_rng(0).normal(size=20_000))})
    source = reading.open_source(batches(x), "x", {})
    work = lambda *batch: census.Census.of(census.DesignOptions(), *batch)  # noqa: E731
    found = source.fold(work, census.Census.__add__, 0, reading.Question().engine, "")
    drawn = found.rows["u"][found.drawn]
    assert len(drawn) == 400
    assert_allclose([drawn.mean(), drawn.std()], [0, 1], atol=0.2)
    assert (found.rows["u"].min(), found.rows["u"].max()) == (x.u.min(), x.u.max())


def test_given_finds_what_is_too_faint_for_the_sample():
    rng = np.random.default_rng(3)
    x, y = patients(rng, 0), patients(rng, 1, 0.06)
    y.loc[len(y) - 50 :, "sex"] = "other"
    passed = bo.compare(batches(x), batches(y), given=["age", "sex"], **QUICK)
    assert first(passed) == ("signal_differs", ("shift", ("pressure",), {}))
    gap = passed.adjustment.means["pressure"]
    assert gap.adjusted == pytest.approx(0.06, abs=0.03)
    assert gap.plain == pytest.approx(y.pressure.mean() - x.pressure.mean())
    assert 50 <= passed.adjustment.n_set_aside[1] == len(y) - passed.n_rows[1]
    assert "overlap weights" in passed.methods


def test_no_row_is_feared_to_be_heavier_than_the_heaviest(monkeypatch):
    """A bound from a group's sums alone grows with its rows, and would hide a shift in millions."""
    monkeypatch.setattr(passing, "conclude", lambda tested, *_: tested.schemes.flipped.heavy_rows)
    rng = np.random.default_rng(0)
    x, y = (readings(rng, 0).assign(w=rng.uniform(1, 3, 20_000), user=range(20_000)) for _ in "xy")
    heavy = bo.compare(batches(x), batches(y), weights="w", groups="user", **QUICK)
    mean = heavy.weight.sum() / 40_000
    assert [*heavy.excess.values()] == pytest.approx([mean / 2] * 2, rel=0.1)


def test_given_finds_a_change_that_cancels():
    rng = np.random.default_rng(4)
    x, y = patients(rng, 0, n=6000), patients(rng, 1, n=6000)
    y["pressure"] += np.where(y.sex == "f", 0.3, -0.3)
    passed = bo.compare(batches(x), batches(y), given=["age", "sex"], **QUICK)
    assert [*passed.findings[0].segment] == ["sex"]


def test_the_errors_of_the_sample_s_fit_cancel():
    """Without noise, the difference is all bias. The sample's own fit errs by 0.01 or so."""
    rng = np.random.default_rng(5)
    x, y = (
        patients(rng, side).assign(exact=lambda t: np.cos(3 * t.age) * (t.sex == "f"))
        for side in (0, 1)
    )
    passed = bo.compare(batches(x), batches(y), given=["age", "sex"], **QUICK)
    assert abs(passed.adjustment.means["exact"].adjusted) < 2e-4


def test_a_gain_is_fitted_to_all_rows():
    rng = np.random.default_rng(6)
    x, y = readings(rng, 0), readings(rng, 1, bend=0.1)
    passed = bo.compare(batches(x, 9000), batches(y, 9000), allow=["offset", "gain"], **QUICK)
    assert passed.verdict == "signal_differs"


def test_the_level_holds_with_a_sample_of_a_few_percent():
    pvalues = []
    for seed in range(26):
        rng = np.random.default_rng([7, seed])
        x, y = (iter([readings(rng, side, n=10_000)]) for side in (0, 1))
        pvalues.append(bo.compare(x, y, allow=["offset", "gain"], **QUICK).signal_pvalue)
        x, y = (iter([cells(rng, n=2000, n_donors=[8, 300][seed % 2])]) for _ in range(2))
        options = {"groups": "donor", "segments": "type", "columns": "u", **QUICK}
        pvalues.append(bo.compare(x, y, paired=seed % 4 < 2, **options).pvalue)
    assert_level(pvalues)


def test_files_are_loaded_for_what_needs_the_rows_and_streams_say_why_not(tmp_path):
    rng = np.random.default_rng(8)
    x, y = cells(rng, n=1000), cells(rng, n=1000)
    paths = [tmp_path / "x.csv", tmp_path / "y.parquet"]
    x.to_csv(paths[0], index=False)
    y.to_parquet(paths[1])
    assert "drawn_rows" in bo.compare(*paths, groups="donor", **QUICK).settings
    unmet = {
        "`tolerance`": {"groups": "donor", "tolerance": 0.5},
        "`given` with under 5,000 donors": {"groups": "donor", "given": "type"},
        "It is donors, by 'donor'": {"segments": "type"},
    }
    unmet["'donor', which was not read"] = {"segments": "type", "columns": "u"}
    for words, options in unmet.items():
        settings = bo.compare(*paths, **options, **QUICK).settings
        assert settings["unit"] == "donors"
        assert "drawn_rows" not in settings
        with pytest.raises(bo.InputError, match=words):
            bo.compare(batches(x), batches(y), **options, **QUICK)


def test_a_small_stream_is_held(monkeypatch):
    monkeypatch.setattr(reading, "STREAM_CELLS", 10**6)
    x, y = (cells(np.random.default_rng(i), n=300) for i in (0, 1))
    passed = bo.compare(batches(x, 70), batches(y, 70), groups="donor", **QUICK)
    assert passed.pvalue == bo.compare(x, y, groups="donor", **QUICK).pvalue


def test_a_screen_finds_in_all_rows_what_the_rows_that_it_keeps_would_miss(monkeypatch):
    monkeypatch.setattr("bochner.screening.thinning.HELD", 1)
    rng = np.random.default_rng(9)
    compound = np.tile(np.r_[np.zeros(12, int), 1:9], 4)
    well = rng.permutation(np.repeat(np.arange(80), rng.integers(300, 900, 80)))
    x = rng.gamma(4, 0.5, (len(well), 2)) + 0.02 * rng.normal(size=(80, 2))[well]
    x[:, 0] += 0.2 * (compound[well] == 1)
    x[:, 1] += (compound[well] == 2) * rng.normal(size=len(well))
    table = pd.DataFrame({"compound": compound[well], "well": well, "a": x[:, 0], "b": x[:, 1]})
    options = {"control": 0, "groups": "well", "fdr": 0.005, "rng": 0, "n_jobs": 1}
    held, passed = (
        bo.compare_groups(each, "compound", **options).to_pandas().set_index("group").sort_index()
        for each in (table, batches(table, 9000))
    )
    assert [*passed.verdict[passed.hit]] == ["signal_differs", "noise_like"]
    assert passed[["hit", "n_rows", "n_units"]].equals(held[["hit", "n_rows", "n_units"]])
    assert passed["size"]["1"] == pytest.approx(held["size"]["1"], rel=0.15)
