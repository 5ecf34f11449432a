"""A source that comes in parts is read as it would be whole."""

import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_array_equal

import bochner as bo
from bochner.data import frames, sources
from bochner.data.files import delimited, read_batches
from bochner.data.matching import match_columns
from bochner.data.sources import parts_of
from bochner.data.table import as_table, stack
from bochner.sketches.sketching import open_source

dd = pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.filterwarnings("ignore::bochner._errors.DataWarning")

N = 40  # rows in a part
PARTS = {
    "month first": (["02/03/2024", "02/04/2024"], ["03/02/2024"], ["01/25/2024"]),
    "day first": (["02/03/2024"], ["25/01/2024"], ["04/03/2024"]),
    "clock": (["10.11.12"], ["10.12.11"], ["18.00.00"]),
    "decimal comma": (["1,234", "2,345"], ["3"], ["1,5"]),
    "thousands": (["1.234", "2.345"], ["12"], ["1.234,5"]),
    "doses": (["0.5"], ["1.5"], ["control"]),
    "classes": (["1", "2"], ["2"], ["3+"]),
    "gaps": (["unknown"], ["1.5", "2.5"], ["unknown"]),
}


def in_sqlite(parts, _):
    pd.concat(parts).to_sql("t", database := sqlite3.connect(":memory:"), index=False)
    return database.execute("SELECT * FROM t")


def in_files(parts, folder):
    for i, part in enumerate(parts):
        part.to_csv(folder / f"{i}.tsv", sep="\t", index=False)
    return sorted(folder.iterdir())


HOLDERS = {
    "list": lambda parts, _: parts,
    "iterator": lambda parts, _: iter(parts),
    "dask": lambda parts, _: dd.from_pandas(pd.concat(parts, ignore_index=True), chunksize=N),
    "cursor": in_sqlite,
    "records": lambda parts, _: pd.concat(parts).to_dict("records"),
    "stream of records": lambda parts, _: iter(pd.concat(parts).to_dict("records")),
    "files": in_files,
}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(frames, "BLOCK_CELLS", 2 * N)
    monkeypatch.setattr(frames, "_RECORDS", N)
    monkeypatch.setattr(sources, "_JUDGED_ROWS", N)


def parts_with(cells):
    return [pd.DataFrame({"x": np.resize(own, N), "n": np.arange(N) % 3}) for own in cells]


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("cells", PARTS.values(), ids=PARTS)
def test_a_column_has_one_meaning_in_all_parts(tmp_path, hold, cells):
    whole = as_table(pd.concat(parts := parts_with(cells)), "x")
    sample, _ = open_source(hold(parts, tmp_path), "x", None).sample
    assert_array_equal(sample["x"], whole["x"])
    if hold is in_files:
        assert_array_equal(bo.read_table(tmp_path)["x"], whole["x"])


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_parts_are_cut_into_the_days_of_the_whole(tmp_path, hold):
    parts = parts_with(PARTS["month first"])
    like = bo.sketch({"x": ["2023-01-01"] * N, "n": np.arange(N) % 3}, time="x", rng=0)
    days = ["2024-01-25", "2024-02-03", "2024-02-04", "2024-03-02"]
    assert bo.sketch(hold(parts, tmp_path), like=like).periods == days


def test_a_stream_is_read_ahead_only_while_a_doubt_is_left():
    parts = iter(parts_with([["02/03/2024"], ["01/25/2024"], ["02/03/2024"], ["02/03/2024"]]))
    (part,) = parts_of(parts, "x")
    assert next(iter(part.batches()))["x"][0] == np.datetime64("2024-02-03")
    assert len([*parts]) == 2


def test_a_later_block_of_a_file_shows_the_order_of_its_dates(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 8192)
    (path := tmp_path / "t.csv").write_text("on,n\n" + "02/03/2024,1\n" * 2000 + "01/25/2024,1\n")
    assert next(read_batches(path))["on"][0] == np.datetime64("2024-02-03")


def test_files_keep_conventions_of_their_own_and_then_settle_no_other(tmp_path):
    in_files(parts_with([["1,5"], ["2.5"]]), tmp_path)
    assert set(bo.read_table(tmp_path)["x"]) == {1.5, 2.5}
    in_files(parts_with([["1,5"], ["2.5"], ["1,234"]]), tmp_path)
    with pytest.raises(bo.InputError, match="--decimal"):
        bo.read_table(tmp_path)


def test_relations_of_one_connection_are_read_in_batches(monkeypatch):
    monkeypatch.setattr(frames, "BLOCK_CELLS", 100_000)
    with duckdb.connect() as database:
        x, y = (database.sql(f"SELECT sin(range) + {k} AS u FROM range(3000000)") for k in (0, 1))
        streams = [frames.fetched_if_small(each, always=False) for each in (x, y)]
        sizes = [[*map(len, stream)] for stream in streams]
    assert [*map(sum, sizes)] == [3_000_000] * 2
    assert max(map(max, sizes)) < 1_500_000


def test_a_schema_may_have_the_name_of_its_file(tmp_path):
    with duckdb.connect(path := tmp_path / "sales.duckdb") as database:
        database.execute("CREATE SCHEMA sales; CREATE TABLE sales.sales.t AS SELECT 1.5 AS u")
    assert bo.read_table(path)["u"].tolist() == [1.5]


def test_a_result_may_name_its_columns_by_keys_as_sqlalchemy_does():
    class Result:
        def __init__(self, cursor):
            self.fetchmany, self.fetchall = cursor.fetchmany, cursor.fetchall

        def keys(self):
            return ["x", "n"]

    parts = parts_with([["a"], ["b"]])
    assert as_table(Result(in_sqlite(parts, None)), "x")["x"].tolist() == ["a"] * N + ["b"] * N
    assert bo.sketch(Result(in_sqlite(parts, None)), rng=0).n_rows == 2 * N


def graded(*orders):
    return [pd.DataFrame({"g": pd.Categorical(own[::-1], own, ordered=True)}) for own in orders]


@pytest.mark.parametrize(
    ("orders", "expected"),
    [
        ([["low", "high"], ["low", "mid", "high"]], ("low", "mid", "high")),
        ([["mid", "high"], ["low", "mid"]], ("low", "mid", "high")),
        ([["low", "high"], ["mid", "high"]], ()),
        ([["low", "mid", "high"], ["high", "mid", "low"]], ()),
        ([[2, 10], [1, 10]], ("1", "2", "10")),
    ],
)
def test_the_orders_of_parts_are_joined(tmp_path, orders, expected):
    for i, part in enumerate(parts := graded(*orders)):
        part.to_parquet(tmp_path / f"{i}.parquet")
    chunks, stacked = (
        pa.concat_tables(map(pa.table, parts)),
        stack([as_table(p, "x") for p in parts]),
    )
    for source in (chunks, stacked, ds.dataset(tmp_path), bo.read_table(tmp_path)):
        table = as_table(source, "x")
        assert table.about("g").order == expected
        assert table["g"].tolist() == [str(level) for own in orders for level in own[::-1]]


def test_parquet_without_a_dictionary_has_no_order_of_its_own(tmp_path):
    (frame,) = graded(["low", "mid", "high"])
    frame.to_parquet(path := tmp_path / "t.parquet", use_dictionary=False)
    for table in (bo.read_table(path), as_table(ds.dataset(path), "x")):
        assert table.about("g").order == ()
        ranks = match_columns({"a": table, "b": as_table(frame, "b")}, ranks=True).tables["a"]
        assert ranks["g"].tolist() == [2, 1, 0]


@pytest.mark.parametrize("right", [True, False])
def test_bins_are_the_same_ordered_categories_in_arrow(right):
    frame = pd.DataFrame({"c": pd.cut([9.5, 1, 30, 5], [0, 2.5, 7, 10], right=right)})
    found, expected = as_table(pa.table(frame), "x"), as_table(frame, "x")
    assert (found["c"].tolist(), found.details) == (expected["c"].tolist(), expected.details)


def words(start, stop):
    return pd.Categorical([f"w{i}" for i in range(start, stop)])


@pytest.mark.parametrize(
    "columns",
    [
        (words(0, 100), words(100, 200)),
        (words(0, 100), words(100, 400)),
        (pd.Categorical([None, None]), words(0, 3)),
        (words(0, 3), pd.Categorical([None, None])),
        ([None, None], ["a", "b"]),
    ],
)
def test_each_file_of_a_dataset_has_its_own_categories(tmp_path, columns):
    for i, column in enumerate(columns):
        pd.DataFrame({"c": column}).to_parquet(tmp_path / f"{i}.parquet")
    expected = [cell if isinstance(cell, str) else None for column in columns for cell in column]
    for table in (as_table(ds.dataset(tmp_path), "x"), bo.read_table(tmp_path)):
        assert table["c"].tolist() == expected


def test_a_filtered_dataset_keeps_its_filter(tmp_path):
    pd.DataFrame({"u": [1.5, 2.5]}).to_parquet(path := tmp_path / "t.parquet")
    assert as_table(ds.dataset(path).filter(ds.field("u") > 2), "x")["u"].tolist() == [2.5]


def test_a_level_may_be_null():
    chunks = [pa.array(cells).dictionary_encode("encode") for cells in (["a", None], [None, "b"])]
    table = as_table(pa.table({"c": pa.chunked_array(chunks)}), "x")
    assert table["c"].tolist() == ["a", None, None, "b"]
