"""On a real cluster of worker processes."""

import os
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import bochner as bo

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": np.sort(RNG.normal(size=6000)), "b": RNG.exponential(size=6000)})


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as c,
    ):
        yield c


def assert_same_totals(one, other):
    assert one.n_rows == other.n_rows
    for name, sums in one.values.sums.items():
        assert_allclose(sums.sum(0), other.values.sums[name].sum(0), atol=1e-5 * one.n_rows)


def test_frames_and_arrays_give_the_local_sums(client):
    frame = dd.from_pandas(TABLE, npartitions=11)
    remote = bo.sketch(frame, rng=0)
    assert remote.features.encoding.scale[0] == pytest.approx(1, abs=0.05)
    assert_same_totals(remote, bo.sketch(TABLE, like=remote))
    assert_same_totals(remote, bo.sketch(da.from_array(TABLE.to_numpy(), (2500, 1)), like=remote))
    result = bo.compare(frame, frame.assign(b=frame.b + 0.2), rng=0)
    assert result.findings[0].columns == ("b",)


def test_a_killed_worker_loses_and_repeats_no_row(client, tmp_path):
    marker = str(tmp_path / "died")

    def read(part, fatal):
        if fatal and not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return TABLE[500 * part : 500 * (part + 1)]

    like = bo.sketch(TABLE, rng=0)
    frames = [
        dd.from_delayed([dask.delayed(read)(i, i == fatal) for i in range(12)], meta=TABLE[:0])
        for fatal in (7, None)
    ]
    survived, calm = (bo.sketch(frame, like=like, rng=1) for frame in frames)
    assert Path(marker).exists()
    assert np.array_equal(survived.values.sums["mmd"], calm.values.sums["mmd"])
    assert_same_totals(survived, like)


@pytest.mark.parametrize("kind", [bo.FourierFeatures, bo.PhaseFeatures])
def test_bags_may_span_partitions(client, kind):
    long = TABLE.assign(bag=np.random.default_rng(1).choice(list("pqrstuv"), len(TABLE)))
    bags = bo.Bags.from_frame(long, by="bag")
    features = kind(center=True, random_state=0).fit(bags)
    ids, rows = features.transform_partitions(dd.from_pandas(long, npartitions=10), by="bag")
    assert list(ids) == list(bags.ids)
    assert_allclose(rows, features.transform(bags), atol=1e-5)


def test_commands_take_a_scheduler(client, cli, tmp_path):
    for i in range(3):
        TABLE[i::3].to_parquet(tmp_path / f"{i}.parquet", index=False)
    remote = ("--scheduler", client.scheduler.address)
    assert cli("sketch", tmp_path / "*.parquet", "-o", tmp_path / "s", *remote)[0] == 0
    assert bo.load(tmp_path / "s").n_rows == len(TABLE)
    status, out, _ = cli("compare", tmp_path / "s", tmp_path / "0.parquet", *remote)
    assert (status, out.split(":")[0]) == (0, "no_difference")

    (tmp_path / "3.parquet").write_bytes(b"damaged")
    status, _, err = cli("sketch", tmp_path / "*.parquet", "-o", tmp_path / "t", *remote)
    assert (status, "3.parquet" in err, (tmp_path / "t").exists()) == (2, True, False)


def test_options_that_need_the_rows_pass_over_partitions(client, monkeypatch, cli, tmp_path):
    monkeypatch.setattr("bochner.comparison.reading.STREAM_CELLS", 1000)
    rng = np.random.default_rng(1)
    x, y = (
        TABLE.assign(user=rng.integers(10**5, size=6000), c=rng.normal(size=6000)) for _ in "xy"
    )
    y["c"] += 0.3
    options = {"groups": "user", "given": "a", "columns": "c", "n_resamples": 199, "rng": 0}
    result = bo.compare(*(dd.from_pandas(each, npartitions=3) for each in (x, y)), **options)
    assert result.settings["n_units"] == [x.user.nunique(), y.user.nunique()]
    assert result.findings[0].size == pytest.approx(y.c.mean() - x.c.mean(), abs=0.02)

    x.to_parquet(a := tmp_path / "x.parquet", index=False)
    y.to_csv(b := tmp_path / "y.csv", index=False)
    remote = "--groups", "user", "--columns", "c", "--scheduler", client.scheduler.address
    assert f"Resampled as {x.user.nunique():,} and" in cli("compare", a, b, *remote)[1]
