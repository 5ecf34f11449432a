"""Level, power, size and speed of sketches."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bochner as bo
from benchmarks.common import as_saved, best_times, generators, header, main, row
from benchmarks.problems import SIGNALS
from benchmarks.two_sample import QUICKLY


def level(options):
    """False alarms from sketches alone, on two log-normal columns. Noise has sd 0.7."""

    def draw(rng, n):
        return SIGNALS["log-normal"](rng, n, 2)

    def by_first_column(x):
        return x[np.argsort(x[:, 0])]

    def in_parts(x, like, rng):
        parts = np.split(by_first_column(x), np.sort(rng.integers(len(x), size=49)))
        return like.empty().merge(*(bo.sketch(part, like=like, rng=0) for part in parts))

    cells = {
        "sorted, 3,000 + 3,000": (3000, 3000, lambda x, like, rng: like),
        "sorted, 10,000 + 100": (10_000, 100, lambda x, like, rng: like),
        "50 uneven sorted parts with one seed, 3,000 + 3,000": (3000, 3000, in_parts),
    }
    header("sketches", "one distribution: any verdict", "with noise: `signal_differs`")
    for name, (n, k, rebuild) in cells.items():
        alarms = []
        for rng in generators(options, name, 400):
            x, y = by_first_column(draw(rng, n)), draw(rng, k)
            a = as_saved(rebuild(x, bo.sketch(x, n_jobs=1, rng=rng), rng))
            b, noisy = (
                as_saved(bo.sketch(by_first_column(rows), like=a, n_jobs=1, rng=0))
                for rows in (y, y + 0.7 * rng.normal(size=y.shape))
            )
            same, blurred = (bo.compare(a, each, rng=rng, **QUICKLY) for each in (b, noisy))
            alarms.append([same.pvalue <= 0.05, blurred.signal_pvalue <= 0.05])
        row(name, *np.mean(alarms, axis=0))


def small(options):
    """A saved sketch of few rows against new rows: three skewed columns and a category."""

    def draw(rng, n, blank):
        values = np.where(rng.random((3, n)) < blank, np.nan, rng.gamma(4, 0.5, (3, n)))
        return dict(
            zip("uvw", values, strict=True), level=rng.zipf(1.7, n).clip(max=30).astype(str)
        )

    header("sketched", "new", "blank", "none", "noise: signal", "shift", "shift: signal", "spread")
    for n, k, blank in (
        (30, 100, 0),
        (100, 100, 0),
        (100, 2000, 0),
        (100, 100, 0.2),
        (500, 500, 0),
    ):
        found, size = [], (1 / n + 1 / k) ** 0.5
        for rng in generators(options, (n, k, blank), 200):
            a = as_saved(bo.sketch(draw(rng, n, blank), categorical="level", n_jobs=1, rng=rng))
            y = draw(rng, k, blank)
            changed = y["u"], y["u"] + 10 * size * rng.normal(size=k), y["u"] + 4.5 * size
            same, noisy, shifted = (
                bo.compare(a, y | {"u": u}, rng=rng, **QUICKLY) for u in changed
            )
            pvalues = same.pvalue, noisy.signal_pvalue, shifted.pvalue, shifted.signal_pvalue
            found.append(np.array([*pvalues, noisy.pvalue]) <= 0.05)
        row(n, k, blank, *np.mean(found, axis=0))


def sites(rng, n, mix):
    """Sites that differ by far more than their rows do, in their means, spreads and shares."""
    site = rng.choice(len(mix), n, p=mix)
    u, v = 20 * site + rng.gamma(4, 0.5, n), (1 + site / 2) * rng.normal(size=n)
    kind = np.where(rng.random(n) < 0.2 + 0.25 * site, "p", "q")
    return pd.DataFrame({"site": np.take([*"xyz"], site), "u": u, "v": v, "kind": kind})


def dated(rng, first, n_days):
    """Days of 60 rows from one distribution. One value in twenty of `v` is missing."""
    day = np.repeat(np.arange(first, first + n_days), 60)
    u, kind = rng.gamma(4, 0.5, len(day)), rng.choice(["p", "q"], len(day))
    v = np.where(rng.random(len(day)) < 0.05, np.nan, u + rng.normal(size=len(day)))
    return pd.DataFrame({"date": np.datetime64("2024-01-01") + day, "u": u, "v": v, "kind": kind})


def designs(options):
    """Saved sketches with strata or periods, beside the same rows. `u` gets noise, or a shift."""
    cells = {
        "strata": lambda r: (sites(r, 1000, (0.7, 0.2, 0.1)), sites(r, 1000, (0.2, 0.3, 0.5))),
        "time": lambda r: (dated(r, 0, 30), dated(r, 30, 10)),
    }
    header("sketched with", "none", "noise: signal", "shift", "shift, from rows")
    for option, draw in cells.items():
        found, asked = [], {option: "site" if option == "strata" else "date"}
        for rng in generators(options, option, 200):
            x, y = draw(rng)
            a = as_saved(bo.sketch(x, n_jobs=1, rng=rng, **asked))
            changed = [y.assign(u=y.u + by) for by in (0, rng.normal(size=len(y)), 0.18)]
            same, noisy, shifted = (bo.compare(a, each, rng=rng, **QUICKLY) for each in changed)
            of_rows = bo.compare(x, changed[2], strata=asked.get("strata"), rng=rng, **QUICKLY)
            found.append([same.pvalue, noisy.signal_pvalue, shifted.pvalue, of_rows.pvalue])
        row(f"`{option}`", *np.mean(np.array(found) <= 0.05, axis=0))


def monitoring(options):
    """Series of 10 batches of 200 rows, against a reference of 10,000, with no change."""
    alarms = []
    for rng in generators(options, "monitoring", 150):
        reference, *batches = (SIGNALS["χ²"](rng, n, 2) for n in [10_000, *[200] * 10])
        verdicts = bo.monitor(reference, batches, n_jobs=1, rng=rng).verdicts
        alarms.append(set(verdicts) != {"no_difference"})
    header("series", "with any false alarm")
    row(len(alarms), np.mean(alarms))


def size(options):
    """The saved sketch of 20 numeric columns."""
    header("rows", "MB")
    with tempfile.TemporaryDirectory() as folder:
        for n in (1000, 300_000):
            rows = np.random.default_rng(options.seed).normal(size=(n, 20))
            bo.save(bo.sketch(rows, rng=0), path := Path(folder, "sketch"))
            row(f"{n:,}", path.stat().st_size / 1e6)


def write_parquet(path, n, seed):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, schema = np.random.default_rng(seed), pa.schema({f"x{j}": pa.float32() for j in range(10)})
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for _ in range(n // 250_000):
            block = rng.standard_normal((10, 250_000), np.float32)
            writer.write_table(pa.table(list(block), schema=schema))


def workers(options):
    """Sketching a Dask DataFrame of 20 Parquet files, with one-thread worker processes."""
    import pickle

    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    quiet = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    header("workers", "rows", "seconds", "speed-up", "MB sent for each partition")
    with tempfile.TemporaryDirectory() as folder:
        write_parquet(f"{folder}/0.parquet", 250_000 if options.quick else 500_000, options.seed)
        for i in range(1, 20):
            shutil.copy(f"{folder}/0.parquet", f"{folder}/{i}.parquet")
        like, times = bo.sketch(f"{folder}/0.parquet", rng=0), []
        for n_workers in (1, 2):
            with LocalCluster(n_workers=n_workers, **quiet) as cluster, Client(cluster):
                frame = dd.read_parquet(folder)
                bo.sketch(frame.partitions[:4], like=like)
                start = time.perf_counter()
                result = bo.sketch(frame, like=like)
                times.append(time.perf_counter() - start)
            sent = len(pickle.dumps(result)) / 1e6
            row(n_workers, f"{result.n_rows:,}", times[-1], times[0] / times[-1], sent)


def _ctt(x, y, rng):
    from goodpoints.ctt import ctt

    seeds = rng.integers(2**31, size=2).tolist()
    return ctt(x, y, g=2, lam=20**0.5, null_seed=seeds[0], statistic_seed=seeds[1])


def ctt_speed(options):
    """Linear-time `mmd_test` beside `goodpoints.ctt.ctt` (g = 2, one thread), in 10 columns."""
    rng = np.random.default_rng(options.seed)
    x, y = rng.normal(size=(2, 4**7 if options.quick else 4**9, 10))
    runs = {f"ours, {n} thread(s)": lambda n=n: bo.mmd_test(x, y, n_jobs=n) for n in (1, 2)}
    times = best_times(runs, 3) | best_times({"ctt": lambda: _ctt(x, y, rng)}, 1)
    header(f"{len(x):,} rows each", "seconds", "speed-up")
    for name, seconds in times.items():
        row(name, seconds, times["ctt"] / seconds)


def ctt_power(options):
    """Their power at 262,144 + 262,144 rows. ctt gets the median distance as its bandwidth."""
    n = 4**7 if options.quick else 4**9
    unit = (4**9 / n) ** 0.5
    header("difference", "runs", "ours", "ctt")
    for name, shift, scale in [("one mean up 0.012 sd", 0.012, 0), ("every sd up 0.3%", 0, 0.003)]:
        rejections = []
        for rng in generators(options, name, 10):
            x, y = rng.normal(size=(2, n, 10))
            y = y * (1 + scale * unit) + shift * unit * np.eye(10)[0]
            ours = bo.mmd_test(x, y, n_jobs=1, rng=rng).pvalue <= 0.05
            rejections.append([ours, _ctt(x, y, rng).rejects])
        row(name, len(rejections), *np.mean(rejections, axis=0))


if __name__ == "__main__":
    main(level, small, designs, monitoring, size, workers, ctt_speed, ctt_power)
