"""A saved sketch has no sum, text or exact number that rests on fewer than 10 rows."""

import gzip
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bochner as bo
from benchmarks.common import as_saved
from bochner.embeddings.grid import Grid
from bochner.sketches.disclosure import fewest_rows, pooling, protected
from bochner.sketches.period_sums import product_slices
from bochner.sketches.periods import cell_units

pytestmark = pytest.mark.filterwarnings("ignore::bochner.DataWarning")
FIXTURES = Path(__file__).parents[1] / "fixtures"


def patients(n, seed=0):
    """Every number is one row's own, or three rows'. Some days have few rows."""
    rng = np.random.default_rng([seed, n])
    person = rng.permutation(n) // 3
    day = np.minimum(rng.geometric(0.25, n), 25)
    return pd.DataFrame(
        {
            "salary": rng.lognormal(10.5, 0.5, n),
            "balance": rng.integers(10**8, 10**9, n)[person].astype(float),
            "dose": np.where(rng.random(n) < 0.8, np.nan, rng.gamma(3, 7, n)),
            "refund": np.where(np.arange(n) == 5, 4321.987, 0),
            "contact": [f"person{i}@example.org" for i in person],
            "diagnosis": np.where(np.arange(n) < 4, "kuru", rng.choice(["flu", "cold"], n)),
            "w": rng.uniform(1, 5, n),
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
        }
    )


def sketch_of(rows, **options):
    return bo.sketch(rows, columns=[*rows.columns[:6]], rng=0, **options)


def numbers_in(path):
    """Every number of a file, and each sum in the users' units as if it were one row's."""
    arrays = dict(np.load(path))
    header = arrays.pop("header").tobytes().decode()
    found = [np.array(re.findall(r"-?\d+\.\d+(?:e[+-]?\d+)?", header), float)]
    found += [each.ravel() for each in arrays.values() if each.dtype.kind == "f"]
    saved = bo.load(path)
    periods = isinstance(saved, bo.PeriodSketch)
    features = (saved.plan if periods else saved).features
    sums = saved.sums if periods else {**saved.values.sums, **saved.values.totals}
    for j, (name, grid) in enumerate(features.grids.items()):
        center, scale = features.encoding.center[j], features.encoding.scale[j]
        found.append(center + scale * sums["moments"][:, j, 0])
        cells = sums[f"values of {name}"] * (cell_units(grid, scale) if periods else 1)
        found += [grid.unpack(each)[1] for each in np.atleast_2d(cells)]
    return np.unique(np.abs(np.concatenate(found)))


def found_in(path, values, within=1e-11):
    stored, values = numbers_in(path), np.abs(values[np.isfinite(values) & (values != 0)])
    return [
        v for v in np.unique(values) if np.ptp(stored.searchsorted(v * (1 + np.r_[-1, 1] * within)))
    ]


@pytest.mark.parametrize("n", [100, 501, 1000, 10_000])
@pytest.mark.parametrize("options", [{}, {"time": "date"}, {"weights": "w"}])
def test_a_file_has_no_rare_text_or_exact_value(n, options, tmp_path):
    rows = patients(n)
    bo.save(sketch_of(rows, **options), path := tmp_path / "saved")
    content = path.read_bytes()
    assert (b"example.org" in content, b"kuru" in content, b'"flu"' in content) == (0, 0, 1)
    numbers = rows[["salary", "balance", "dose", "refund", "w"]].to_numpy().ravel()
    assert not found_in(path, numbers)
    assert bo.load(path).n_rows == n


def test_the_search_would_find_what_is_not_hidden(tmp_path, monkeypatch):
    monkeypatch.setattr("bochner.storage._disclosed", lambda thing: thing)
    bo.save(sketch_of(rows := patients(100)), tmp_path / "open")
    assert len(found_in(tmp_path / "open", rows.salary.to_numpy())) > 50


@pytest.mark.parametrize("n", [100, 500, 1000, 10_000])
def test_every_sum_rests_on_ten_rows_and_the_totals_stay(n):
    made = sketch_of(patients(n))
    saved = as_saved(made)
    for name, sums in saved.values.sums.items():
        rows = np.broadcast_to(saved.values.present(name), sums.shape)
        assert (rows[sums != 0] >= 10).all()
        kept = rows.any(axis=0)
        kept[3:4] &= name not in ("moments", "axes")  # those of the one refund are rounded
        assert_allclose(sums.sum(0)[kept], made.values.sums[name].sum(0)[kept], atol=1e-6)
    assert saved.values.present("moments").any(axis=0).all()
    for name, grid in saved.features.grids.items():
        sums = saved.values.totals[f"values of {name}"]
        counts, moments = sums[: grid.n_cells], sums[grid.n_cells : 3 * grid.n_cells]
        small = np.tile(counts < 10, 2)
        assert_allclose(moments[small], grid.even_moments(counts)[small])


@pytest.mark.parametrize("n", [100, 1000, 10_000])
def test_a_small_period_keeps_only_its_count(n):
    rows = patients(n)
    with pytest.warns(bo.DataWarning, match="keeps only the count"):
        saved = as_saved(sketch_of(rows, time="date"))
    by_day, sums = rows.groupby("date"), saved.sums
    assert sums["rows"][:, 0].tolist() == by_day.size().tolist()
    small, sparse = (each.to_numpy() < 10 for each in (by_day.size(), by_day.dose.count()))
    assert not any(each[small].any() for k, each in sums.items() if k not in ("rows", "withheld"))
    assert not any(sums[name][sparse, 2].any() for name in ("moments", "axes"))
    assert sums["moments"][~small, 0].all()
    counts = sums["products"][:, product_slices(saved.plan.features.encoding)["salary"].start]
    levels = counts[:, 3 * len(saved.plan.features.grids) :]
    assert levels.any()
    assert (levels[levels > 0] > 9.99).all()


def test_small_periods_still_monitor_and_merge():
    rng = np.random.default_rng(0)

    def rows(day, n):
        return {"date": np.full(n, np.datetime64("2024-01-01") + day), "x": rng.normal(size=n)}

    usual = as_saved(
        bo.sketch([rows(day, 5 if day == 9 else 60) for day in range(40)], time="date")
    )
    few = as_saved(bo.sketch(rows(40, 4), like=usual))
    result = bo.monitor(usual, few, tolerance=1)
    assert (result[0].n_rows[1], "only counted" in str(result).replace("\n", " ")) == (4, True)
    assert as_saved(usual.merge(few, bo.sketch(rows(40, 30), like=usual))).n_rows == 39 * 60 + 39
    today = rows(40, 60)
    assert bo.monitor(usual, today | {"x": today["x"] + 2})[0].findings[0].columns == ("x",)


def test_a_sketch_of_a_few_rows_keeps_only_their_count(tmp_path):
    rows = patients(7)
    with pytest.warns(bo.DataWarning, match="keeps only the count"):
        bo.save(sketch_of(rows), path := tmp_path / "few")
    assert not found_in(path, rows[["salary", "balance", "refund"]].to_numpy().ravel(), 1e-6)
    few = bo.load(path)
    assert few.merge(bo.sketch(patients(50), like=few)).n_rows == 57


def test_dropping_periods_drops_what_only_they_held(tmp_path):
    rows = patients(600).sort_values("date", ignore_index=True).assign(date=np.arange(600) // 200)
    rows.loc[:59, ["contact", "salary"]] = "regular@example.org", 77_777.125
    usual = sketch_of(rows, time="date")
    for sketch, kept in ((usual, True), (as_saved(usual).last(1), False)):
        bo.save(sketch, path := tmp_path / "saved")
        assert (b"regular@" in path.read_bytes()) == kept
        assert bool(found_in(path, np.array([77_777.125]))) == kept
    again = as_saved(bo.load(path).merge(bo.sketch(rows[:200], like=bo.load(path))))
    assert "regular@example.org" in again.plan.features.encoding.levels["contact"]


def test_rare_levels_are_told_apart_and_named_from_the_rows():
    def rows(**rare):
        return {"c": ["p", "q"] * 500 + [level for level, n in rare.items() for _ in range(n)]}

    saved = as_saved(bo.sketch(rows(kuru=9, yaws=9, pian=9, noma=9), rng=0))
    assert bo.compare(saved, rows(kuru=9, yaws=9, pian=9, noma=9), rng=0).pvalue > 0.5
    result = bo.compare(saved, rows(kuru=45), rng=0)
    assert result.findings[0].columns == ("c",)
    (kuru,) = (each for each in result.estimates if each.column == "c=kuru")
    assert (kuru.a, kuru.b) == pytest.approx((9 / 1036, 45 / 1045))


def test_a_level_too_rare_to_keep_its_name_is_not_taken_for_a_new_spelling():
    rows = {"c": ["Aa", "AA"] * 50 + ["aa"] * 3}
    assert not bo.compare(as_saved(bo.sketch(rows, rng=0)), rows, rng=0).checks


def test_pooling_is_the_obvious_loop():
    rows = np.random.default_rng(0).poisson([0.01, 1, 4, 12], (50, 4))
    for counts, places in zip(rows.T, pooling(rows[..., None]).T, strict=True):
        runs, run = [], []
        for group in range(50):
            if counts[run := [*run, group]].sum() >= 10:
                runs, run = [*runs, run], []
        ends = [each[-1] for each in runs for _ in each]
        assert places.tolist() == ends + (ends[-1:] or [-1]) * len(run)


@pytest.mark.parametrize("sd", [0, 0.3, 2])
def test_even_the_heaviest_rows_are_no_fewer_than_their_bound(sd):
    w = np.sort(np.random.default_rng(0).lognormal(0, sd, 200))[::-1]
    bound = fewest_rows(w.cumsum(), 200, w.sum(), w @ w, 2 * w[0])
    assert (bound <= np.arange(1, 201) + 1e-4).all()
    assert bound[-2] > 0.9 * w.sum() ** 2 / (w @ w)


@pytest.mark.parametrize("time", [None, "date"])
def test_one_heavy_row_does_not_erase_a_column_with_missing_cells(time):
    def rows(first, n_days, shift):
        rng, day = np.random.default_rng(first), np.repeat(first + np.arange(n_days), 100)
        x = np.where(rng.random(len(day)) < 0.1, np.nan, rng.normal(shift, 1, len(day)))
        w = np.r_[40, rng.uniform(1, 2, len(day) - 1)]
        return pd.DataFrame({"x": x, "y": rng.random(len(x)), "w": w, "date": day.astype("M8[D]")})

    saved = as_saved(bo.sketch(rows(0, 30, 0), time=time, weights="w", rng=0))
    moments = saved.sums["moments"] if time else saved.values.sums["moments"]
    assert np.count_nonzero(moments[:, 0, 1]) >= (29 if time else 100)
    assert bo.monitor(saved, [rows(30, 1, 3)], rng=0)[0].findings[0].columns == ("x",)


def test_one_heavy_row_does_not_erase_the_means_within_levels():
    rng = np.random.default_rng(0)
    rows = {"x": rng.normal(size=400), "c": rng.choice(["p", "q"], 400), "w": np.r_[40, [1] * 399]}
    made = bo.sketch(rows, weights="w", rng=0)
    assert made.values.totals["products"].all()
    assert_allclose(as_saved(made).values.totals["products"], made.values.totals["products"])


def test_saving_says_when_most_periods_lose_a_column():
    with pytest.warns(bo.DataWarning, match="'dose' has few values in most days"):
        as_saved(sketch_of(patients(200), time="date"))


def test_recounting_under_moved_edges_is_counting_anew():
    x = np.random.default_rng(0).poisson(6, 3000).astype(float)
    grid = Grid.fit(x, 40)
    moved = grid.perturbed(np.arange(len(grid.edges)) % 3 == 0)
    assert_allclose(grid.recounted(grid.count(x, None), moved), moved.count(x, None), atol=1e-8)


@pytest.mark.parametrize(("n", "blank"), [(100, 0), (200, 0.3)])
def test_level_and_power_of_a_small_saved_sketch(n, blank):
    def draw(rng):
        return np.where(rng.random((n, 2)) < blank, np.nan, rng.gamma(4, 0.5, (n, 2)))

    like, pvalues = bo.sketch(draw(np.random.default_rng(0)), rng=0), []
    for rng in map(np.random.default_rng, range(1, 61)):
        saved = protected(bo.sketch(draw(rng), like=like, rng=rng))
        pvalues.append(bo.compare(saved, draw(rng), n_resamples=99, rng=rng).pvalue)
    assert 0.25 < np.mean(np.array(pvalues) <= 0.5) < 0.7
    assert bo.compare(saved, draw(rng) + np.array([1, 0]), rng=0).verdict == "signal_differs"


@pytest.mark.parametrize("later", [7.25, 8.0])
def test_hiding_an_old_centre_shifts_no_constant_column(later):
    def rows(value, seed):
        return {"x": np.random.default_rng(seed).normal(size=3000), "fee": np.full(3000, value)}

    made = bo.sketch(rows(later, 1), like=bo.sketch(rows(7.25, 0), rng=0), rng=0)
    saved = as_saved(replace(made, features=replace(made.features, on_rows=True)))
    assert saved.features.encoding.center[0] != made.features.encoding.center[0]
    assert bo.compare(saved, rows(later, 1), rng=0).verdict == "no_difference"


@pytest.mark.parametrize("name", ["1-sketch.npz.gz", "2-sketch.npz.gz", "2-periods.npz"])
def test_saving_an_old_file_again_applies_the_rules(name, tmp_path):
    content = (FIXTURES / f"format{name}").read_bytes()
    (old := tmp_path / "old").write_bytes(gzip.decompress(content) if "gz" in name else content)
    bo.save(loaded := bo.load(old), new := tmp_path / "new")
    header = np.load(old)["header"].tobytes().decode()
    centers = json.loads(re.search(r'"center": {"tuple": (\[.*?\])', header)[1])
    arrays = np.load(old)
    edges = [arrays[key] for key in re.findall(r'"edges": {"array": "(\d+)"', header)]
    assert not found_in(new, np.concatenate([centers, *edges]))
    saved = bo.load(new)
    assert saved.n_rows == loaded.n_rows
    assert loaded.empty().merge(saved).n_rows == loaded.n_rows
    if isinstance(saved, bo.Sketch):
        assert saved.values.counts[saved.values.counts > 0].min() >= 10
