"""How fast files are read, and in how much memory, beside DuckDB alone and pandas."""

import tempfile
from pathlib import Path

import duckdb

from benchmarks.common import header, main, row, run_python

OURS = "from bochner.data.files import read, read_batches\n"
STREAMS = {
    "Bochner": OURS + "for batch in read_batches(path): pass",
    "DuckDB to Arrow batches": (
        "import duckdb; duckdb.execute('SET enable_progress_bar = false')\n"
        "for batch in duckdb.sql(f'FROM {path!r}').to_arrow_reader(131072): pass"
    ),
    "DuckDB summing each column": (
        "import duckdb; duckdb.execute('SET enable_progress_bar = false')\n"
        "duckdb.sql(f'SELECT sum(COLUMNS(*)) FROM {path!r}').fetchall()"
    ),
}


def write(path, n_rows, n_columns):
    """Write uniform random numbers: in full to Parquet, and with six decimals to CSV."""
    cell = "random()" if path.suffix == ".parquet" else "round(random(), 6)"
    columns = ", ".join(f"{cell} AS x{j}" for j in range(n_columns))
    duckdb.execute(f"COPY (SELECT {columns} FROM range({n_rows})) TO '{path}'").fetchall()


def race(name, n_rows, n_columns, contenders):
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, name), n_rows, n_columns)
        for who, code in contenders.items():
            runs = [run_python(f"path = {str(path)!r}\n{code}") for _ in range(2)]
            _, seconds, peak = min(runs, key=lambda run: run[1])
            row(f"{path.suffix[1:]}, {n_rows:,} × {n_columns:,}", who, seconds, round(peak))


def whole(options):
    """A CSV file into memory, as a whole process; the better of two runs."""
    header("file", "reader", "seconds", "peak MB")
    contenders = {
        "Bochner": OURS + "read(path)",
        "DuckDB alone": "import duckdb; duckdb.read_csv(path).fetchnumpy()",
        "pandas": "import pandas; pandas.read_csv(path)",
    }
    for shape in [(300, 10), (1_000_000, 10), (2000, 2000)][: 2 if options.quick else 3]:
        race("t.csv", *shape, contenders)


def parquet_stream(options):
    """One pass over Parquet in batches, as a whole process; the better of two runs."""
    header("file", "reader", "seconds", "peak MB")
    race("t.parquet", 5_000_000 if options.quick else 50_000_000, 10, STREAMS)


def csv_stream(options):
    """One pass over CSV in batches, as a whole process; the better of two runs."""
    header("file", "reader", "seconds", "peak MB")
    race("t.csv", 500_000 if options.quick else 5_000_000, 10, STREAMS)


if __name__ == "__main__":
    main(whole, parquet_stream, csv_stream)
