import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bochner as bo
from benchmarks.common import as_saved
from bochner.comparison import reading


def table(rng, n):
    columns = {"a": rng.exponential(size=n), "b": 100 * rng.normal(size=n)}
    return pd.DataFrame(columns | {"c": rng.choice(["p", "q"], n)})


def assert_same_totals(one, other):
    assert (one.n_rows, one.n_dropped) == (other.n_rows, other.n_dropped)
    for name, sums in one.values.sums.items():
        assert_allclose(sums.sum(0), other.values.sums[name].sum(0), atol=1e-5 * one.n_rows)


WHOLE = table(np.random.default_rng(0), 3000)
WHOLE.loc[::100, "a"] = np.nan


@pytest.fixture(scope="module")
def reference():
    return bo.sketch(WHOLE, rng=0)


@given(cuts=st.lists(st.integers(0, 3000), min_size=2, max_size=2).map(sorted))
def test_merging_is_associative_and_equals_sketching_the_whole(reference, cuts):
    i, j = cuts
    p, q, r = (
        bo.sketch(part, like=reference, rng=0) for part in (WHOLE[:i], WHOLE[i:j], WHOLE[j:])
    )
    left, right = p.merge(q).merge(r), p.merge(q.merge(r))
    assert_allclose(left.values.sums["mmd"], right.values.sums["mmd"], atol=1e-10)
    assert_same_totals(left, reference)


def test_the_empty_sketch_is_valid(reference, tmp_path):
    bo.save(bo.sketch(iter([]), like=reference), tmp_path / "empty")
    empty = bo.load(tmp_path / "empty")
    assert_same_totals(empty.merge(reference), reference)
    with pytest.raises(ValueError, match="0 usable row"):
        bo.compare(reference, empty)


def test_every_kind_of_source_gives_the_same_sums(reference, tmp_path):
    parts = [WHOLE[:10], WHOLE[10:2000], WHOLE[2000:]]
    for i, part in enumerate(parts):
        part.to_csv(tmp_path / f"{i}.csv", index=False)
    WHOLE.to_parquet(tmp_path / "all.parquet")
    arrow = pa.table(WHOLE).to_reader(500)
    files = sorted(tmp_path.glob("*.csv"))
    for data in (parts, iter(parts), arrow, files, f"{tmp_path}/*.csv", tmp_path / "all.parquet"):
        assert_same_totals(bo.sketch(data, like=reference), reference)


@pytest.mark.parametrize("wrap", [iter, list])
def test_scales_come_from_across_a_sorted_stream(wrap):
    x = np.sort(np.random.default_rng(1).normal(size=100_000))[:, None]
    sketch = bo.sketch(wrap(np.array_split(x, [10, 50, 30_000, 31_000, 90_000])), rng=0)
    assert sketch.n_rows == len(x)
    assert_allclose(
        [*sketch.features.encoding.center, *sketch.features.encoding.scale], [0, 1], atol=0.04
    )


def test_threads_do_not_change_a_sketch():
    x = np.random.default_rng(2).normal(size=(280_000, 1))
    one, two = (bo.sketch(x, n_jobs=n, rng=0) for n in (1, 2))
    assert np.array_equal(one.values.sums["phase"], two.values.sums["phase"])


def test_different_maps_say_what_to_do(reference):
    other = bo.sketch(WHOLE, rng=1)
    for act in (reference.merge, lambda sketch: bo.compare(reference, sketch)):
        with pytest.raises(ValueError, match="like="):
            act(other)


def test_columns_are_matched_or_named(reference):
    assert_same_totals(
        bo.sketch(WHOLE[["c", "b", "a"]].rename(columns=str.upper), like=reference), reference
    )
    assert bo.compare(reference, WHOLE.assign(z=1.5), rng=0).left_out == {"z": "not in the sketch"}
    with pytest.raises(ValueError, match="no column 'b'"):
        bo.sketch(WHOLE[["a", "c"]], like=reference)
    with pytest.raises(ValueError, match="'b' holds numbers in the sketch"):
        bo.sketch(WHOLE.assign(b="high"), like=reference)
    with pytest.raises(ValueError, match="columns are fixed"):
        bo.compare(reference, WHOLE, exclude="a")
    with pytest.raises(ValueError, match="columns are fixed"):
        bo.sketch(WHOLE, like=reference, exclude="a")
    with pytest.raises(ValueError, match="needs the rows"):
        bo.compare(reference, WHOLE, groups="c")


@pytest.mark.parametrize(
    ("change", "verdict", "columns", "kind"),
    [
        ({"b": lambda t: t.b + 30}, "signal_differs", ("b",), "shift"),
        (
            {"a": lambda t: t.a + np.random.default_rng(9).normal(size=len(t))},
            "noise_like",
            ("a",),
            "spread",
        ),
        (
            {"c": lambda t: t.c.mask(t.index % 10 == 0, "new")},
            "signal_differs",
            ("c",),
            "category_shares",
        ),
        ({"b": lambda t: t.b.mask(t.index % 4 == 0)}, "signal_differs", ("b",), "missingness"),
    ],
)
def test_sketches_give_verdicts_and_findings(reference, change, verdict, columns, kind):
    rng = np.random.default_rng(3)
    later = table(rng, 1000).assign(**change)
    later.loc[::100, "a"] = np.nan
    for other in (later, bo.sketch(later, like=reference, rng=0)):
        result = bo.compare(reference, other, rng=0)
        assert (result.verdict, result.findings[0].columns, result.findings[0].kind) == (
            verdict,
            columns,
            kind,
        )


def test_level_with_sorted_lopsided_merged_parts():
    like, alarms = bo.sketch(np.random.default_rng(4).lognormal(size=500), rng=0), []
    for rng in map(np.random.default_rng, range(100)):
        parts = np.split(np.sort(rng.lognormal(size=5000)), [3, 40, 1000, 3000])
        a = like.empty().merge(*(bo.sketch(part, like=like, rng=0) for part in parts))
        alarms.append(bo.compare(a, rng.lognormal(size=50), n_resamples=99, rng=rng).pvalue <= 0.05)
    assert np.mean(alarms) <= 0.1


@pytest.mark.parametrize(
    "tail", [lambda r, n: r.zipf(1.4, n), lambda r, n: r.integers(300, size=n)]
)
def test_a_long_tail_of_levels_is_no_alarm(tail):
    def levels(rng, n):
        return {"c": [f"k{level}" for level in tail(rng, n)]}

    runs = [
        bo.compare(
            bo.sketch(levels(rng, 1000), rng=rng), levels(rng, 1000), n_resamples=99, rng=rng
        )
        for rng in map(np.random.default_rng, range(45))
    ]
    assert sum(run.pvalue <= 0.05 for run in runs) <= 6


def test_many_sparse_columns_are_no_alarm():
    def pvalue(rng):
        x, y = np.eye(100)[rng.integers(100, size=(2, 300))]
        return bo.compare(bo.sketch(x, rng=rng), y, n_resamples=99, rng=rng).pvalue

    assert sum(pvalue(np.random.default_rng(seed)) <= 0.05 for seed in range(10)) <= 2


def test_unseen_levels_are_told_apart():
    old = bo.sketch({"c": ["p", "q"] * 20_000}, rng=0)
    assert bo.compare(old, {"c": ["p", "q"] * 98 + ["r"] * 4}, rng=0).verdict == "signal_differs"
    u, v = (bo.sketch({"c": [level] * 100}, like=old) for level in "uv")
    assert bo.compare(u, v, rng=0).verdict == "signal_differs"


def test_a_counter_is_left_out_and_a_series_is_noted():
    rng = np.random.default_rng(7)
    x, y = (
        {"frame": start + np.arange(100_000), "v": np.repeat(rng.normal(size=10_000), 10)}
        for start in (0, 100_000)
    )
    result = bo.compare(iter([x]), iter([y]), n_resamples=99, rng=0)
    assert (result.columns, result.left_out) == (("v",), {"frame": "a row number"})
    assert "resemble their neighbours in 'v'" in result.notes[0]


def test_a_sketch_without_pairs_refuses_to_judge_dependence():
    x = np.random.default_rng(8).normal(size=(50, 22))
    with pytest.raises(ValueError, match="up to 21"):
        bo.compare(bo.sketch(x), x, noise="independent")


def test_far_wider_noise_is_measured(reference):
    noisy = WHOLE.assign(a=WHOLE.a + 100 * np.random.default_rng(9).normal(size=3000))
    sizes = {(f.columns, f.kind): f.size for f in bo.compare(reference, noisy, rng=0).findings}
    assert sizes[("a",), "spread"] == pytest.approx(100, rel=0.1)


def test_twenty_columns_are_under_five_megabytes_and_load_whole(tmp_path):
    x, y = np.random.default_rng(5).normal(size=(2, 2000, 20))
    bo.save(sketch := bo.sketch(x, rng=0), tmp_path / "s")
    assert (tmp_path / "s").stat().st_size < 5e6
    loaded = bo.load(tmp_path / "s")
    assert loaded.map_id == sketch.map_id
    assert_same_totals(loaded, sketch)
    again = as_saved(loaded)
    results = [bo.compare(each, y, n_resamples=99, rng=0).to_dict() for each in (loaded, again)]
    assert results[0] == results[1]


def test_a_sketch_of_format_1_still_opens_and_compares(request, tmp_path):
    packed = request.path.parents[1] / "fixtures" / "format1-sketch.npz.gz"
    (tmp_path / "sketch").write_bytes(gzip.decompress(packed.read_bytes()))
    saved, rows = bo.load(tmp_path / "sketch"), WHOLE[:25]
    assert (saved.columns, saved.n_rows, saved.n_dropped) == (("a", "c"), 24, 1)
    assert_same_totals(bo.sketch(rows, like=saved), saved)
    assert bo.compare(saved, rows.assign(a=rows.a + 3), rng=0).findings[0].size == pytest.approx(3)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_write_keeps_the_old_file(reference, tmp_path, monkeypatch, failure):
    (tmp_path / "s").write_bytes(b"old")

    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        bo.save(reference, tmp_path / "s")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("s", b"old")]


def test_big_files_are_streamed(tmp_path, monkeypatch):
    paths = tmp_path / "x.parquet", tmp_path / "y.parquet"
    WHOLE.assign(row=WHOLE.index).to_parquet(paths[0])
    WHOLE.assign(row=WHOLE.index + 3000, b=WHOLE.b + 50, only=0.5).to_parquet(paths[1])
    loaded = bo.compare(*paths, rng=0)
    monkeypatch.setattr(reading, "STREAM_CELLS", 1000)
    streamed = bo.compare(*paths, rng=0)
    assert (loaded.settings["resampled"], streamed.settings["resampled"]) == (
        "rows",
        "buckets of a sketch",
    )
    for result in (loaded, streamed):
        assert (result.n_dropped, set(result.left_out)) == ((0, 0), {"row", "only"})
        assert [(c.kind, c.columns) for c in result.checks] == [("gained_column", ("only",))]
        assert result.findings[0].size == pytest.approx(50)


def test_monitoring_adjusts_for_the_whole_series(reference):
    rng = np.random.default_rng(6)
    days = {f"day {i}": table(rng, 300) for i in range(3)}
    days["day 2"]["b"] += 60
    result = bo.monitor(reference, days, horizon=100, rng=0)
    assert result.verdicts == ["no_difference", "no_difference", "signal_differs"]
    assert (result[2].names[1], result[2].pvalue) == ("day 2", pytest.approx(100 / 30_000))
    assert "100 comparison" in result.guarantee
    with pytest.raises(ValueError, match="horizon"):
        bo.monitor(reference, iter(days.values()))
    with pytest.raises(ValueError, match="more batches"):
        bo.monitor(reference, days, horizon=1)


def test_monitoring_can_pass_over_a_bad_batch_and_name_it(reference):
    rng = np.random.default_rng(7)
    days = {"short": table(rng, 5), "good": table(rng, 300), "cut": table(rng, 300)[["a", "c"]]}
    with pytest.raises(ValueError, match="short has 5 usable"):
        bo.monitor(reference, days)
    with pytest.warns(bo.DataWarning, match="Not tested"):
        result = bo.monitor(reference, days, on_error="skip", alpha=0.002, rng=0)
    assert (result.verdicts, list(result.untested)) == (["no_difference"], ["short", "cut"])
    assert "Not tested: cut" in str(result)
    with pytest.raises(ValueError, match="columns are fixed"):
        bo.monitor(reference, days, exclude="b", on_error="skip")


def test_the_commonest_new_level_is_named_after_merging(reference):
    rng = np.random.default_rng(8)
    parts = [table(rng, n) for n in (300, 300, 5)]
    parts[1].loc[:100, "c"], parts[2]["c"] = "zeta", "alpha"
    later = reference.empty().merge(*(bo.sketch(part, like=reference, rng=0) for part in parts))
    assert "such as 'zeta'" in bo.compare(reference, later, rng=0).findings[0].description


def test_a_batch_with_a_blank_column_is_still_tested(reference):
    rng = np.random.default_rng(9)
    (day,) = bo.monitor(reference, [table(rng, 400).assign(a=np.nan, b=lambda t: t.b + 60)], rng=0)
    assert {(*f.columns, f.kind) for f in day.findings} == {("a", "missingness"), ("b", "shift")}


def weighted(rng, n):
    """Rows with a large `a` are drawn five times as often as they should be."""
    rows = table(rng, 4 * n)
    chance = np.where(rows.a > 1, 1, 0.2)
    return rows.assign(w=1 / chance)[rng.random(4 * n) < chance]


def test_weighted_sketches_merge_and_undo_a_bias():
    rng = np.random.default_rng(10)
    fair, biased = table(rng, 3000), weighted(rng, 1500)
    first = bo.sketch(biased[:1000], weights="w", rng=0)
    merged = first.merge(bo.sketch(biased[1000:], like=first, rng=0))
    assert merged.effective_rows == pytest.approx(biased.w.sum() ** 2 / (biased.w**2).sum())
    assert bo.compare(merged, fair, alpha=0.005, rng=0).verdict == "no_difference"
    assert bo.compare(bo.sketch(biased, exclude="w", rng=0), fair, rng=0).signal_pvalue == 0.001
    moved = bo.compare(merged, fair.assign(b=fair.b * 1000 + 1e6), rng=0)
    assert (moved.verdict, moved.findings[0].columns) == ("signal_differs", ("b",))
    with pytest.raises(ValueError, match="One sketch has weights"):
        merged.merge(bo.sketch(fair, like=first))
    with pytest.raises(ValueError, match="no column 'weight'"):
        bo.sketch(biased, weights="weight")


def fixture_rows(start, stop):
    """Rows that need no generator, so that they are the same in every version of NumPy."""
    row = np.arange(start, stop)
    return {"x": np.where(row % 10, np.sin(row**2.0), np.nan), "w": 1.0 + row % 3}


def test_a_sketch_of_format_2_still_merges_and_compares(tmp_path):
    packed = Path(__file__).parents[1] / "fixtures" / "format2-sketch.npz.gz"
    (tmp_path / "s").write_bytes(gzip.decompress(packed.read_bytes()))
    old, rows = bo.load(tmp_path / "s"), fixture_rows(30, 400)
    assert (old.n_rows, round(old.effective_rows)) == (30, 26)
    assert old.merge(bo.sketch(rows, like=old, rng=0)).n_rows == 400
    assert bo.compare(old, rows, alpha=0.005, rng=0).verdict == "no_difference"
    assert bo.compare(old, rows | {"x": rows["x"] + 1}, rng=0).verdict == "signal_differs"


@pytest.mark.parametrize("stuck", [(0.37, -1.1), (2.03, 0.5)])
def test_rounding_is_no_change_in_columns_that_are_stuck_away_from_the_centre(stuck):
    rng = np.random.default_rng(0)
    like = bo.sketch(rng.normal(size=(2000, 3)), rng=0)
    a, b = (
        bo.sketch(np.c_[np.tile(stuck, (n, 1)), rng.normal(size=n)], like=like, rng=0)
        for n in (3000, 60_000)
    )
    assert bo.compare(a, b, n_resamples=999, rng=0).pvalue > 0.001


@pytest.mark.parametrize(("dtype", "offset"), [("float64", 1e9), ("float32", 1e5)])
def test_long_batches_lose_no_digits_to_an_offset_and_ignore_threads(dtype, offset):
    x = (np.random.default_rng(0).exponential(size=(150_000, 2)) + offset).astype(dtype)
    one, two = (bo.sketch(x, rng=0, n_jobs=n_jobs) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.cells, two.cells)
    for name, sums in one.values.sums.items():
        np.testing.assert_array_equal(sums, two.values.sums[name])
    encoding, bank = one.features.encoding, one.features.banks["phase"][-1, :4]
    z = (x - np.array(encoding.center)) / encoding.scale
    for found, terms in (
        (one.values.mean("phase")[-1, :4], np.exp(1j * z @ bank.T)),
        (one.values.mean("axes")[:, -1], np.exp(4j * z)),
        (one.values.mean("moments")[:, 1], z**2),
    ):
        np.testing.assert_allclose(found, terms.mean(axis=0), atol=1e-5, rtol=0)
