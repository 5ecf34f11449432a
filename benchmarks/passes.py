"""`groups`, `segments`, `given` and `allow` on data that is not held: memory, level and power."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import bochner as bo
from benchmarks.common import generators, header, main, row, run_python

_STREAMED, _DRAWN = "bochner.comparison.reading.STREAM_CELLS", "bochner.design.census.DRAWN_ROWS"
_HELD = "bochner.screening.thinning.HELD"
TYPES = np.array(["T", "B", "NK", "DC", "mono", "plasma"])
SHARES = [0.4, 0.25, 0.15, 0.1, 0.08, 0.02]


def cells(rng, n, side, change, donors=range(8)):
    """Sorted by donor. Donors differ, and B's NK cells have more of marker m0."""
    donor, kind = np.sort(rng.choice(donors, n)), rng.choice(6, n, p=SHARES)
    own = rng.normal(0, 0.1, (8, 5))[donor]
    x = own + np.outer(kind, [0.5, -0.3, 0, 0, 1]) + rng.gamma(2, 0.7, (n, 5))
    x[:, 0] += side * change * (kind == 2)
    return {"donor": donor, "type": TYPES[kind], **{f"m{j}": x[:, j] for j in range(5)}}


def noisier(rng, n, side, change):
    found = cells(rng, n, side, change)
    return found | {"m1": found["m1"] + side * rng.normal(size=n)}


def visits(rng, n, side, change, n_users=None):
    """Ten visits for each user, in no order. In B, those from one region take longer."""
    user, region = rng.integers(n_users := n_users or n // 10, size=n), rng.choice(6, n, p=SHARES)
    habit = (
        np.random.default_rng(n_users).normal(size=n_users)[user] + rng.normal(size=n_users)[user]
    )
    time = habit + rng.exponential(size=n) + side * change * (region == 2)
    return {"user": user, "region": region, "time": time, "spent": rng.lognormal(0, 0.5, n)}


def patients(rng, n, side, change, k=3):
    """Means and spreads are curves in the covariates, whose mix differs. B's pressure is higher."""
    z = rng.normal(size=(n, k)) * (1 + 0.15 * side) + 0.5 * side / k**0.5
    site = rng.choice(6, n, p=np.roll(SHARES, side) / 2 + 1 / 12)
    mean = 2 * np.sin(2 * z[:, 0]) + z[:, 0] * z[:, -1] + z.sum(axis=1) + site / 2
    pressure = mean + rng.normal(size=n) * (0.5 + np.abs(z[:, -1])) + side * change
    smoker = np.where(rng.logistic(size=n) < z[:, 0] + site / 3 - 1, "yes", "no")
    found = {"pressure": pressure, "dose": np.exp(z[:, 0] / 2) * rng.gamma(4, size=n)}
    return {**{f"z{j}": z[:, j] for j in range(k)}, "site": TYPES[site], **found, "smoker": smoker}


def readings(rng, n, side, change):
    """B's instrument has an offset, a gain and more noise. Its signal is a little more skewed."""
    x = rng.gamma(2, size=(n, 2))
    x[:, 0] += side * change * x[:, 0] ** 2
    x = x * (1 + 0.3 * side) + side * (1 + 0.5 * rng.normal(size=(n, 2)))
    return {"a": x[:, 0], "b": x[:, 1]}


def _given(k):
    return {"given": [*(f"z{j}" for j in range(k)), "site"]}


BY_DONOR = {"groups": "donor", "segments": "type"}
CASES = {  # the rows, the options, and a change for 100,000 rows in each sample
    "8 + 8 donors, by cell type": (cells, BY_DONOR, 0.3),
    "8 paired donors, by cell type": (cells, BY_DONOR | {"paired": True}, 0.3),
    "8 paired donors, with noise in B": (noisier, BY_DONOR | {"paired": True}, 0.3),
    "many users, by region": (visits, {"groups": "user", "segments": "region"}, 0.15),
    "given 1 number and a category": (lambda *a: patients(*a, k=1), _given(1), 0.04),
    "given 3 numbers and a category": (patients, _given(3), 0.04),
    "given 8 numbers and a category": (lambda *a: patients(*a, k=8), _given(8), 0.04),
    "allow an offset and a gain": (readings, {"allow": ["offset", "gain"]}, 0.04),
}


def _rates(options, repeats, changed):
    for name, (rows, asked, change) in CASES.items():
        found = []
        for rng in generators(options, (name, changed), repeats // (5 if "given" in name else 1)):
            x, y = (pa.table(rows(rng, 100_000, side, change * changed)) for side in (0, 1))
            settings = {**asked, "n_resamples": 999, "n_jobs": 1, "rng": rng}
            with patch(_STREAMED, 0), patch(_DRAWN, 2500):
                result = bo.compare(iter(x.to_batches()), iter(y.to_batches()), **settings)
            some = np.sort(rng.choice(100_000, 2500, replace=False))
            drawn = bo.compare(x.take(some), y.take(some), **settings) if changed else result
            found.append([result.pvalue, result.signal_pvalue, drawn.signal_pvalue])
        yield name, np.array(found)


def level(options):
    """False alarms on 100,000 rows each, with 2,500 drawn. With noise, only the signal is one."""
    header("case", "runs", "any verdict", "`signal_differs`", "p of the signal under 0.25")
    for name, p in _rates(options, 300, False):
        row(name, len(p), *np.mean(p[:, :2] <= 0.05, axis=0), np.mean(p[:, 1] <= 0.25))


def power(options):
    """How often a change in the signal is found in all rows, and in the 2,500 + 2,500 drawn."""
    header("case", "runs", "in passes", "in a sample alone")
    for name, p in _rates(options, 100, True):
        row(name, len(p), *np.mean(p[:, 1:] <= 0.05, axis=0))


def wells(rng, change):
    """40 compounds and a control on 4 plates, in wells of 400 to 1,200 cells. One has only 12."""
    compound = np.tile(np.r_[np.zeros(16, int), 1:41], 4)
    well = np.repeat(np.arange(224), np.where(compound == 9, 12, rng.integers(400, 1200, 224)))
    x = rng.gamma(3, 0.58, (len(well), 3)) + rng.normal(0, 0.02, (224, 3))[well]
    x += rng.normal(size=(4, 3))[well // 56]
    x[:, 0] += change * (compound[well] == 1)
    found = {"compound": compound[well], "plate": well // 56, "well": well}
    return pa.table(found | dict(zip("abc", x.T, strict=True)))


def screens(options):
    """Screens that keep 32 rows of each well, beside those of all rows. One mean is 0.1 sd up."""
    asked, found = {"control": 0, "groups": "well", "strata": "plate", "n_jobs": 1, "rng": 0}, []
    for rng in generators(options, "screens", 200):
        table = wells(rng, 0.1)
        with patch(_STREAMED, 0), patch(_HELD, 0):
            both = [bo.compare_groups(t, "compound", **asked) for t in (iter([table]), table)]
        for each in both:
            p = each.to_pandas().set_index("group").pvalue.drop("1")
            found.append(["1" in each.hits, bool({*each.hits} - {"1"}), np.mean(p <= 0.05)])
    header("rows", "screens", "the hit is found", "any false hit", "inert groups with p ≤ 0.05")
    for name, own in (("in passes", found[::2]), ("held", found[1::2])):
        row(name, len(own), *np.mean(own, axis=0))


def _write(folder, name, n, seed, change):
    """Write each sample as 8 files. Those of cells hold one donor each."""
    rows = CASES[name][0]
    for side, i in np.ndindex(2, 8):
        more = {cells: {"donors": [i]}, visits: {"n_users": n // 10}}.get(rows, {})
        table = pa.table(rows(np.random.default_rng([seed, side, i]), n // 8, side, change, **more))
        Path(folder, "ab"[side]).mkdir(exist_ok=True)
        pq.write_table(table, Path(folder, "ab"[side], f"{i}.parquet"))


_ON_FILES = """
import bochner as bo
from bochner.comparison import reading
reading.STREAM_CELLS = 500_000
result = bo.compare({0!r} + "/a", {0!r} + "/b", rng=0, **{1!r})
"""
_ON_A_CLUSTER = """
import bochner as bo, dask.dataframe as dd, distributed
from bochner.comparison import reading
reading.STREAM_CELLS = 500_000
local = dict(host="127.0.0.1", dashboard_address=None, n_workers=2, threads_per_worker=1)
with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster):
    result = bo.compare(*(dd.read_parquet({0!r} + side) for side in ("/a", "/b")), rng=0, **{1!r})
"""
_REPORT = """
first = [(f.kind, *f.columns, *f.segment.items()) for f in result.findings[:1]]
print(result.verdict, *first)
"""


def _run(code, folder, name):
    return run_python(code.format(folder, CASES[name][1]) + _REPORT)


def _each_case(options, sizes):
    for name in (name for name in CASES if not name.startswith(("given 1", "given 8", "8 paired"))):
        for n in sizes:
            change = CASES[name][2] * (2 if "donors" in name else 1.5 * (200_000 / n) ** 0.5)
            with tempfile.TemporaryDirectory() as folder:
                _write(folder, name, n // 2, options.seed, change)
                yield name, n, folder


def memory(options):
    """Whole processes on Parquet files of 20 million rows in all; of 1 and 3 million if quick."""
    header("case", "rows", "seconds", "peak MB", "verdict and first finding")
    for name, n, folder in _each_case(
        options, [10**6, 3 * 10**6] if options.quick else [2 * 10**7]
    ):
        printed, seconds, peak = _run(_ON_FILES, folder, name)
        row(name, f"{n:,}", seconds, round(peak), printed)


def cluster(options):
    """The same files as Dask frames, on a local cluster of two workers."""
    header("case", "rows", "seconds", "verdict and first finding")
    for name, n, folder in _each_case(options, [10**6 if options.quick else 2 * 10**7]):
        printed, seconds, _ = _run(_ON_A_CLUSTER, folder, name)
        row(name, f"{n:,}", seconds, printed)


if __name__ == "__main__":
    main(memory, cluster, level, power, screens)
