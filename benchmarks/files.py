"""How fast files are read, and in how much memory, beside pandas and Arrow."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import header, main, row, run_python

OURS = "from bochner.data.files import read, read_batches\n"
CPU = "\nimport time; print(time.process_time())"


def numbers(rng, n_rows, n_columns=10):
    return pd.DataFrame(rng.random((n_rows, n_columns))).add_prefix("x")


def mixed(rng, n_rows):
    """Numbers with and without gaps, counts, words, truth values and dates."""
    return pd.DataFrame(
        {
            "row": np.arange(n_rows),
            "a": rng.normal(size=n_rows),
            "b": np.where(rng.random(n_rows) < 0.05, np.nan, rng.normal(size=n_rows).round(3)),
            "count": rng.integers(1000, size=n_rows),
            "site": rng.choice(np.array(["north", "south", "east, far"], object), n_rows),
            "ok": rng.random(n_rows) < 0.5,
            "day": np.datetime64("2020-01-01") + rng.integers(1000, size=n_rows),
        }
    )


def race(label, write, name, contenders, rounds=5):
    """Run each contender as a whole process, in turns, and keep its best."""
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, name))
        runs = {who: [] for who in contenders}
        for _ in range(rounds):
            for who, code in contenders.items():
                cpu, seconds, peak = run_python(f"path = {str(path)!r}\n{code}{CPU}")
                runs[who].append((seconds, float(cpu), peak))
        for who, each in runs.items():
            seconds, cpu, peak = np.min(each, axis=0).tolist()
            row(label, who, seconds, cpu, round(peak))


def start():
    header("file", "reader", "seconds", "CPU seconds", "peak MB")


def whole(options):
    """A CSV file into memory."""
    start()
    rng, n = np.random.default_rng(options.seed), 100_000 if options.quick else 1_000_000
    contenders = {"Bochner": OURS + "read(path)", "pandas": "import pandas; pandas.read_csv(path)"}
    for label, make in {
        "300 × 10, six decimals": lambda: numbers(rng, 300).round(6),
        f"{n:,} × 10, six decimals": lambda: numbers(rng, n).round(6),
        f"{n:,} × 10, all decimals": lambda: numbers(rng, n),
        f"{n:,} × 10, whole numbers": lambda: (numbers(rng, n) * 1000).astype(int),
        f"{n:,} × 7, mixed": lambda: mixed(rng, n),
        "2,000 × 2,000, six decimals": lambda: numbers(rng, 2000, 2000).round(6),
    }.items():
        race(label, lambda path, make=make: make().to_csv(path, index=False), "t.csv", contenders)


def stream(options):
    """One pass in batches."""
    start()
    rng, n = np.random.default_rng(options.seed), 1_000_000 if options.quick else 10_000_000
    ours = {"Bochner": OURS + "for batch in read_batches(path): pass"}
    arrow = "import pyarrow.parquet as pq\nfor batch in pq.ParquetFile(path).iter_batches(): pass"
    for label, make in {"× 10, numbers": numbers, "× 7, mixed": mixed}.items():
        race(
            f"Parquet, {n:,} {label}", make(rng, n).to_parquet, "t.parquet", ours | {"Arrow": arrow}
        )
    arrow = "from pyarrow import csv\nfor batch in csv.open_csv(path): pass"
    frame = numbers(rng, n // 5).round(6)
    race(f"CSV, {n // 5:,} × 10", frame.to_csv, "t.csv", ours | {"Arrow": arrow})


def small_files(options):
    """A sketch of a hundred CSV files of 100 rows, and of the same rows in one file."""
    start()
    frame = numbers(np.random.default_rng(options.seed), 10_000)
    sketch = {"`bo.sketch`": "import bochner as bo; bo.sketch(path, rng=0)"}

    def write(folder):
        folder.mkdir()
        for i, part in frame.groupby(frame.index // 100):
            part.to_csv(folder / f"{i}.csv", index=False)

    race("100 files of 100 × 10", write, "parts", sketch)
    race("1 file of 10,000 × 10", lambda path: frame.to_csv(path, index=False), "t.csv", sketch)


if __name__ == "__main__":
    main(whole, stream, small_files)
