"""Saved sketches under a scheduler: jobs that overlap, are retried or are killed."""

import gzip
import multiprocessing
import os
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from benchmarks.common import as_saved
from bochner.cli import main

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")
FIXTURES = Path(__file__).parents[1] / "fixtures"


def days(first, n_days=1, n_rows=40, seed=0):
    rng = np.random.default_rng([seed, abs(first)])
    day = np.repeat(np.arange(first, first + n_days), n_rows)
    rows = {"x": rng.normal(size=len(day)), "shop": rng.choice(["east", "west"], len(day))}
    return pd.DataFrame(rows | {"date": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")})


@pytest.fixture(scope="module", params=[None, "date"])
def history(request):
    with warnings.catch_warnings(action="ignore", category=bo.DataWarning):
        return bo.sketch(days(0, 30), time=request.param, rng=0)


@pytest.fixture(scope="module")
def usual():
    return bo.sketch(days(0, 100), time="date", rng=0)


def command(*args):
    """Start the command in a process of its own, which need not import everything again."""
    process = multiprocessing.get_context("fork").Process(target=main, args=([*map(str, args)],))
    process.start()
    return process


@posix
def test_eight_merges_at_once_lose_no_row(cli, usual, tmp_path):
    bo.save(usual, total := tmp_path / "total")
    cli("merge", total, "--keep", 5, "-o", total)
    for day in range(160):
        bo.save(bo.sketch(days(100 + day), like=usual), tmp_path / str(day))
    for turn in np.arange(160).reshape(20, 8):
        jobs = [command("merge", total, tmp_path / str(day), "-o", total) for day in turn]
        for job in jobs:
            job.join()
        assert [job.exitcode for job in jobs] == [0] * 8
        assert bo.load(total).n_rows == 40 * (5 + turn[-1] + 1)
    assert not [*tmp_path.glob(".*")]


@posix
def test_a_kill_at_any_point_leaves_the_old_file_or_the_new(usual, tmp_path):
    bo.save(bo.sketch(days(100), like=usual), today := tmp_path / "today")
    bo.save(usual, total := tmp_path / "total")
    old, start = total.read_bytes(), time.perf_counter()
    command("merge", total, today, "-o", total).join()
    for delay in np.linspace(0, time.perf_counter() - start, 25):
        total.write_bytes(old)
        job = command("merge", total, today, "-o", total)
        job.join(delay)
        job.kill()
        job.join()
        assert bo.load(total).n_rows in (4000, 4040)


@posix
@pytest.mark.parametrize("step", ["numpy.savez", "os.fsync", "pathlib.Path.replace"])
def test_the_next_save_removes_what_a_kill_left(usual, tmp_path, monkeypatch, step):
    bo.save(usual, total := tmp_path / "total")
    with monkeypatch.context() as patch:
        patch.setattr(step, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
        (job := command("merge", total, "--keep", 3, "-o", total)).join()
    assert (job.exitcode, bo.load(total).n_rows) == (-signal.SIGKILL, 4000)
    assert [*tmp_path.glob(".*.tmp")]
    bo.save(usual, total)
    assert [*tmp_path.iterdir()] == [total]


def test_a_part_counts_once_however_it_was_sketched(history, tmp_path):
    day = days(30)
    total = as_saved(history.merge(bo.sketch(day, like=history, rng=1)))
    day.to_csv(tmp_path / "day.csv", index=False)
    forms = (
        day,
        day[::-1],
        iter([day[:7], day[7:]]),
        day[["date", "shop", "x"]],
        tmp_path / "day.csv",
    )
    for again in (*(bo.sketch(each, like=total, rng=2) for each in forms), history, total):
        for first, second in ((total, again), (again, total)):
            with pytest.warns(bo.DataWarning, match="counted once"):
                assert first.merge(second).n_rows == 1240


def test_dask_gives_the_same_part_and_its_equal_partitions_add_up(history):
    dd = pytest.importorskip("dask.dataframe")
    twice = pd.concat([days(30)] * 2, ignore_index=True)
    spread = bo.sketch(dd.from_pandas(twice, npartitions=2), like=history, rng=0)
    total = history.merge(spread)
    with pytest.warns(bo.DataWarning, match="already holds 80"):
        assert total.merge(bo.sketch(twice, like=history, rng=1)).n_rows == 1280


@pytest.mark.filterwarnings("error::bochner.DataWarning")
def test_different_parts_and_equal_batches_add_up(history):
    parts = days(30), days(30, seed=1), days(30).assign(date=days(31).date), [days(32)] * 2
    assert history.merge(*(bo.sketch(each, like=history) for each in parts)).n_rows == 1400


def test_a_day_is_known_whole_after_it_came_in_halves(usual):
    day = days(100)
    total = usual.merge(*(bo.sketch(half, like=usual) for half in (day[:15], day[15:])))
    with pytest.warns(bo.DataWarning, match="40 of these rows of 2024-04-10"):
        assert total.merge(bo.sketch([day, days(101)], like=usual)).n_rows == 4080


def test_sketches_that_share_only_some_parts_are_refused(history):
    a, b, c = (bo.sketch(days(30, seed=seed), like=history) for seed in range(3))
    with pytest.raises(bo.InputError, match="share 40 rows"):
        a.merge(b).merge(b.merge(c))


def test_periods_that_are_counted_in_rows_count_once_too():
    x = np.random.default_rng(0).normal(size=(600, 2))
    first = bo.sketch(x[:400], every=50, rng=0)
    total = first.merge(later := bo.sketch(x[400:], like=first))
    with pytest.warns(bo.DataWarning, match="already holds 200"):
        assert len(total.merge(later).periods) == 12


@pytest.mark.parametrize("name", ["format1-sketch.npz.gz", "format2-sketch.npz.gz"])
def test_an_old_file_is_known_again(name, tmp_path):
    (path := tmp_path / "old").write_bytes(gzip.decompress((FIXTURES / name).read_bytes()))
    with pytest.warns(bo.DataWarning, match="counted once"):
        assert as_saved(bo.load(path)).merge(bo.load(path)).n_rows == bo.load(path).n_rows


@pytest.mark.filterwarnings("ignore:.*keeps only the count")
@pytest.mark.parametrize(
    "strays",
    [
        pd.concat([days(day, n_rows=1) for day in (400, 800, 801, 3000, 9000)]),
        days(101, 5, n_rows=1),
        days(7000, n_rows=60),
    ],
)
def test_stray_dates_push_no_real_period_out(usual, strays):
    with pytest.warns(bo.DataWarning, match="mistyped dates"):
        kept = as_saved(usual.merge(bo.sketch(strays, like=usual)).last(90))
    assert kept.periods[:90] == usual.periods[10:]
    assert kept.n_rows == 3600 + len(strays)
    assert bo.monitor(kept, days(100).assign(x=lambda d: d.x + 2)).alarms == [True]


@pytest.mark.parametrize("day", [-20_000, -300])
def test_a_stray_date_in_the_past_hides_no_empty_or_thin_day(usual, day):
    reference = usual.merge(bo.sketch(days(day, n_rows=1), like=usual))
    new = pd.concat([days(100), days(102, n_rows=10)])
    result, clean = (bo.monitor(each, new, rng=0) for each in (reference, usual))
    assert result.alarms[1:] == [True, True]
    assert [each.pvalue for each in result] == [each.pvalue for each in clean]


@pytest.mark.parametrize("day", [-20_000, 130, 30_000])
def test_a_stray_date_among_new_rows_opens_no_gap(usual, day):
    result = bo.monitor(usual, pd.concat([days(100), days(day, n_rows=1)]), rng=0)
    assert sorted(each.n_rows[1] for each in result) == [1, 40]
    assert bo.monitor(usual, pd.concat([days(100), days(102, n_rows=1)])).alarms[1:] == [True] * 2


def test_one_table_or_sketch_is_one_batch(history):
    today = days(30).assign(x=lambda d: d.x + 3)
    for batch in (today, bo.sketch(today, like=history, rng=0)):
        assert bo.monitor(history, batch, rng=0).verdicts == ["signal_differs"]


def test_a_date_that_does_not_exist_is_named(usual):
    rows = days(100).astype({"date": str})
    rows.loc[7, "date"] = "2024-04-35"
    with pytest.raises(bo.InputError, match=r"but has '2024-04-35'\. Mend"):
        bo.sketch(rows, like=usual)


def test_a_table_is_not_called_a_damaged_sketch(cli, tmp_path):
    days(0).to_csv(table := tmp_path / "today.csv")
    status, _, error = cli("merge", str(table), "-o", str(tmp_path / "all"))
    assert (status, "`bochner sketch`" in " ".join(error.split())) == (2, True)


@pytest.mark.filterwarnings("error::bochner.DataWarning")
def test_weekends_and_a_pause_are_no_strays(usual):
    rows = pd.concat([days(0, 29), days(200, 2)])
    weekdays = bo.sketch(rows[rows.date.dt.dayofweek < 5][:-40], like=usual)
    assert len(weekdays.take(slice(21)).last(5).periods) == 5
    assert len(bo.sketch(rows, like=usual).last(5).periods) == 5


def test_an_output_replaces_only_a_file_of_its_own_kind(cli, usual, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    days(0, 3).to_csv("data.csv", index=False)
    days(0, 3).to_parquet("data.parquet")
    days(3, 3).to_csv("new.csv", index=False)
    np.savez("arrays.npz", **{"0": np.ones(3)})
    bo.save(usual, "usual")
    bo.save(bo.kernels.Gaussian(), "model")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for other in ("data.csv", "data.parquet", "arrays.npz", "model"):
        status, _, error = cli("merge", "usual", "-o", other)
        assert (status, "a sketch would replace it" in error) == (2, True)
        with pytest.raises(bo.InputError, match="delete that file"):
            bo.save(usual, other)
    assert cli("compare", "new.csv", "new.csv", "--html", "data.csv")[0] == 2
    assert cli("prototypes", "new.csv", "--columns", "x", "-o", "usual")[0] == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
