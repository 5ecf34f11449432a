"""Speed and memory beside an earlier commit, which is taken from the git history."""

import atexit
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.common import DATA, header, main, row, run_python
from benchmarks.sketches import write_parquet

COMMIT = "db5ce0d"
ROOT = Path(__file__).resolve().parents[1]


@cache
def _sources():
    atexit.register((folder := tempfile.TemporaryDirectory()).cleanup)
    archive = subprocess.check_output(["git", "archive", COMMIT, "src"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    return ROOT / "src", Path(folder.name, "src")


def in_turn(code, rounds):
    """Run code on this checkout and on the commit. Return `run_python`'s results for each."""
    start = "import sys; sys.dont_write_bytecode = False; sys.path.insert(0, {!r})\n"
    starts = [start.format(str(path)) for path in _sources()]
    return zip(
        *([run_python(start + code) for start in starts] for _ in range(rounds)), strict=True
    )


def _timed(setup, call, repeats):
    """Return the least seconds, and MB beyond the data and the imports, for now and for then."""
    code = f"""
import time, numpy as np, bochner as bo
{setup}
before, times = peak_mb(), []
for _ in range({repeats}):
    start = time.perf_counter()
    {call}
    times.append(time.perf_counter() - start)
print(min(times), peak_mb() - before)
"""
    found = ([[*map(float, each[0].split())] for each in runs] for runs in in_turn(code, 2))
    return np.min([*found], axis=1).T


def tables(options):
    """Default `compare` on normal arrays: of one distribution, and with one column shifted."""
    header("rows each", "columns", "shifted", "seconds", "then", "speed-up", "MB", "then")
    for n, d in [(1000, 10), (500, 384), (1_000_000, 10)][: 2 if options.quick else 3]:
        for shift in (0, 10 / n**0.5):
            setup = f"""
bo.compare(*np.random.default_rng(0).normal(size=(2, 30, {d})), n_resamples=19)
x, y = np.random.default_rng({options.seed}).normal(size=(2, {n}, {d}))
y[:, 0] += {shift}"""
            (now, then), memory = _timed(setup, "bo.compare(x, y, rng=0)", 2 if n > 1e5 else 5)
            row(f"{n:,}", d, "yes" if shift else "no", now, then, then / now, *map(round, memory))


def wide(options):
    """Default `compare` on 2,000 normal columns, and on categories of 900 levels."""
    n, d, n_categories = (500, 500, 2) if options.quick else (2000, 2000, 20)
    start = f"""
import pandas as pd
rng = np.random.default_rng({options.seed})
bo.compare(*rng.normal(size=(2, 300, 300)), n_resamples=19)
"""
    numbers = f"x, y = rng.normal(size=(2, {n}, {d}))"
    levels = f"rng.integers(900, size=(2, 5000, {n_categories}))"
    cases = {
        f"{n:,} × {d:,} numbers": numbers,
        "the same, with one column shifted": f"{numbers}; y[:, 0] += {10 / n**0.5}",
        f"5,000 × {n_categories} categories": (
            f"x, y = ('level ' + pd.DataFrame(each).astype(str) for each in {levels})"
        ),
    }
    header("rows each × columns", "seconds", "then", "speed-up", "MB", "then")
    for name, data in cases.items():
        (now, then), memory = _timed(start + data, "bo.compare(x, y, rng=0)", 1)
        row(name, now, then, then / now, *map(round, memory))


def conditional(options):
    """The conditional test at 20,000 rows and five covariates, and `given` on the same rows."""
    setup = f"""
rng = np.random.default_rng({options.seed})
z = rng.normal(size=(20_000, 5))
x, y = np.sin(z.sum(axis=1)) + rng.normal(size=(2, 20_000))"""
    (now, then), _ = _timed(setup, "bo.conditional_independence_test(x, y, z, rng=0)", 3)
    code = f"""
import time, numpy as np, bochner as bo
{setup}
rows, in_b = np.c_[z, x, y], z[:, 0] > rng.logistic(size=len(z))
for _ in range(3):
    start = time.perf_counter()
    bo.compare(rows[~in_b], rows[in_b], given=range(5), rng=0)
    print(time.perf_counter() - start)
"""
    given = min(map(float, run_python(code)[0].split()))
    header("call", "seconds", "the conditional test then", "ratio")
    row("`conditional_independence_test`", now, then, now / then)
    row("`compare` with `given`", given, then, given / then)


def files(options):
    """The commands on Parquet files of 10 float32 columns, each as a whole process."""
    n = 5_000_000 if options.quick else 50_000_000
    header(
        "command", "rows each", "seconds", "then", "speed-up", "peak MB", "then", "reading twice"
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{name}.parquet" for name in "ab"]
        sketch = ["sketch", paths[0], "-o", f"{folder}/a.npz"]
        for rows in (1_250_000, n):  # the first run compiles
            for i, path in enumerate(paths):
                write_parquet(path, rows, [options.seed, i])
            for command, read in ((sketch, paths[:1]), (["compare", *paths], paths)):
                (now,), (then,) = in_turn(f"import bochner.cli as c; c.main({command})", 1)
                if rows == n:
                    _, reading, _ = run_python(
                        "from bochner.data.files import read_batches\n"
                        f"print(sum(len(b) for path in {read * 2} for b in read_batches(path)))"
                    )
                    times, memory = (now[1], then[1], then[1] / now[1]), (now[2], then[2])
                    row(f"`{command[0]}`", f"{n:,}", *times, *map(round, memory), reading)


def command(options):
    """`bochner compare` on the wine files, warm and with nothing compiled yet."""
    wines = [str(DATA / "two_sample" / f"winequality-{color}.csv") for color in ("red", "white")]
    Path(wines[0]).stat()
    warm = f"import bochner.cli as c; c.main({['compare', *wines]})"
    first = f"""
import os, tempfile
with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
    {warm}
"""
    header("run", "seconds", "then", "speed-up")
    for name, code, rounds in ("warm", warm, 7), ("first", first, 1 if options.quick else 3):
        now, then = (min(each[1] for each in runs) for runs in in_turn(code, rounds))
        row(name, now, then, then / now)


if __name__ == "__main__":
    main(tables, wide, conditional, files, command)
