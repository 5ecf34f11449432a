"""One table is the same table in every library, file and database that can hold it."""

import sqlite3
from collections import namedtuple
from contextlib import closing
from datetime import timedelta
from decimal import Decimal
from itertools import islice

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bochner as bo
from bochner._errors import InputError
from bochner.data import frames
from bochner.data.columns import Labels
from bochner.data.matching import match_columns
from bochner.data.sources import parts_of
from bochner.data.table import as_table

dd = pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.filterwarnings("ignore::bochner._errors.DataWarning")

N = 120


def with_gaps(rng, series):
    return series.mask(rng.random(N) < 0.05)


KINDS = {
    "float64": lambda rng: with_gaps(rng, pd.Series(rng.normal(size=N))),
    "float32": lambda rng: rng.normal(size=N).astype("f4"),
    "int8": lambda rng: rng.integers(-9, 9, N).astype("i1"),
    "uint64": lambda rng: rng.integers(9, size=N).astype("u8"),
    "nullable": lambda rng: with_gaps(rng, pd.Series(rng.integers(9, size=N), dtype="Int32")),
    "truth": lambda rng: rng.random(N) < 0.4,
    "gappy truth": lambda rng: with_gaps(rng, pd.Series(rng.random(N) < 0.4, dtype="boolean")),
    "decimal": lambda rng: [Decimal(int(n)) / 100 for n in rng.integers(1000, 9999, N)],
    "word": lambda rng: rng.choice(np.array(["a", "Bø", "c d", None]), N),
    "padded": lambda rng: rng.choice(["01", "02", "10"], N),
    "digits": lambda rng: rng.choice(["101", "102", "103"], N),
    "category": lambda rng: pd.Categorical(rng.choice(["01", "02"], N), ["02", "03", "01"]),
    "coded": lambda rng: pd.Categorical(rng.integers(7, 10, N)),
    "ordered": lambda rng: pd.Categorical.from_codes(rng.integers(-1, 3, N), [*"lmh"], True),
    "lasts": lambda rng: with_gaps(rng, pd.Series(rng.integers(10**9, size=N).astype("m8[us]"))),
    "waits": lambda rng: rng.integers(10**6, size=N).astype(rng.choice(["m8[s]", "m8[ms]"])),
    "moment": lambda rng: pd.to_datetime(rng.integers(10**9, size=N), unit="s", utc=True),
    "day": lambda rng: pd.to_datetime(rng.integers(10**4, size=N), unit="D").date,
    "vector": lambda rng: list(rng.normal(size=(N, 3)).astype("f4")),
}


def saved(write, name):
    def hold(frame, folder):
        write(frame, folder / name)
        return folder / name

    return hold


def in_duckdb_file(frame, path):
    with duckdb.connect(path) as database:
        database.from_arrow(pa.table(frame)).create("t")


def in_dask(frame, _):
    with dd.dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(frame, npartitions=3)


partitioned = saved(lambda frame, path: frame.to_parquet(path, partition_cols=["part"]), "parts")
HOLDERS = {
    "pandas": lambda frame, _: frame,
    "polars": lambda frame, _: pl.from_pandas(frame),
    "lazy polars": lambda frame, _: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame, _: pa.table(frame),
    "record batch": lambda frame, _: pa.record_batch(frame),
    "arrow stream": lambda frame, _: pa.table(frame).to_reader(7),
    "dataset": lambda frame, folder: ds.dataset(partitioned(frame, folder), partitioning="hive"),
    "dask": in_dask,
    "duckdb": lambda frame, _: duckdb.from_arrow(pa.table(frame)),
    "duckdb file": saved(in_duckdb_file, "t.duckdb"),
    "parquet": saved(pd.DataFrame.to_parquet, "t.parquet"),
    "partitions": partitioned,
    "feather": saved(pd.DataFrame.to_feather, "t.feather"),
}


def random_frame(rng):
    kinds = rng.choice([*KINDS], 7, replace=False)
    # Sorted, so that partitions keep the order of the rows.
    return pd.DataFrame({"part": np.repeat([*"pqr"], N // 3), **{k: KINDS[k](rng) for k in kinds}})


def matched(*sources):
    tables = [bo.read_table(s) if hasattr(s, "suffix") else as_table(s, "x") for s in sources]
    return match_columns(dict(zip("ab", tables, strict=True)), ranks=True)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("seed", range(12))
def test_a_frame_has_the_same_cells_and_roles_wherever_it_is_held(tmp_path, holder, seed):
    frame = random_frame(rng := np.random.default_rng(seed))
    found = matched(frame, HOLDERS[holder](frame[rng.permutation(frame.columns)], tmp_path))
    expected = matched(frame, frame)
    assert found.left_out == expected.left_out
    for table in found.tables.values():
        assert (table.names, table.details) == (
            expected.tables["a"].names,
            expected.tables["a"].details,
        )
        for name, column in expected.tables["a"].columns.items():
            assert isinstance(table[name], Labels) == isinstance(column, Labels)
            assert_array_equal(table[name], column, name)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("seed", range(3))
def test_a_frame_equals_itself_wherever_it_is_held(tmp_path, holder, seed):
    frame = random_frame(rng := np.random.default_rng([seed, len(holder)]))
    other = HOLDERS[holder](frame[rng.permutation(frame.columns)], tmp_path)
    found, expected = (bo.compare(frame, each, n_resamples=99, rng=0) for each in (other, frame))
    assert (found.pvalue, found.verdict) == (1, "no_difference")
    assert (set(found.columns), found.left_out) == (set(expected.columns), expected.left_out)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(size=N), "b": rng.normal(50, size=N), "g": rng.choice([*"uv"], N)}
    return pd.DataFrame(columns)


@pytest.mark.parametrize("holder", ["record batch", "dask", "duckdb", "lazy polars"])
def test_the_tests_match_columns_by_name(frame, holder):
    other = HOLDERS[holder](frame[["g", "b", "a"]], None)
    assert bo.mmd_test(frame, other, rng=0).pvalue == 1


def test_rows_with_names_are_matched_by_name(frame):
    row = namedtuple("row", "b a")
    rows = [*map(row, frame["b"], frame["a"])]
    assert bo.mmd_test(frame[["a", "b"]], rows, rng=0).pvalue == 1


def test_an_unknown_table_is_refused_by_its_type(frame):
    class Grid:
        columns = ("b", "a")

        def __array__(self, dtype=None, copy=None):
            return frame[["b", "a"]].to_numpy()

    with pytest.raises(InputError, match="type Grid"):
        bo.compare(frame, Grid())


@pytest.mark.parametrize("name", [None, "key"])
@pytest.mark.parametrize("index", [np.linspace(0, 1, N) ** 3, np.resize([*"xyz"], N)])
def test_an_index_is_no_measurement_unless_it_is_named(tmp_path, frame, index, name):
    frame = frame.set_axis(pd.Index(index, name=name))
    frame.to_parquet(path := tmp_path / "t.parquet")
    for pair in [(frame, path), (path, path), (bo.sketch(path, rng=0), frame)]:
        result = bo.compare(*pair, rng=0)
        assert (result.pvalue, set(result.columns)) == (1, {"a", "b", "g"})
        assert [*result.left_out.values()] == ["an index"]
    if name:
        assert bo.compare(frame, path, columns="key", rng=0).columns == ("key",)


@pytest.fixture
def exports(tmp_path, frame):
    """Two exports that differ only in the column by which they are partitioned."""
    for name, shares in {"good": [0.4, 0.3, 0.3], "broken": [1, 0, 0]}.items():
        sites = np.random.default_rng(0).choice(["north", "a/b c", None], N, p=shares)
        table = pa.table(frame.assign(site=sites))
        ds.write_dataset(
            table, tmp_path / name, format="parquet", partitioning=["site"],
            partitioning_flavor="hive",
        )  # fmt: skip
    return tmp_path / "good", tmp_path / "broken"


def test_a_partition_key_is_a_column(exports):
    good, broken = exports
    assert set(bo.read_table(good)["site"].tolist()) == {"north", "a/b c", None}
    for pair in [exports, (bo.sketch(good, rng=0), broken), (good, f"{broken}/*/*.parquet")]:
        result = bo.compare(*pair, rng=0)
        assert (result.verdict, result.findings[0].columns) == ("signal_differs", ("site",))
    assert "site" not in bo.read_table(good / "site=north").names


def test_the_commands_see_partition_keys(cli, exports, tmp_path):
    good, broken = exports
    for folder in exports:
        assert cli("sketch", folder, "-o", tmp_path / "sketch")[0] == 0
        assert "site" in bo.load(tmp_path / "sketch").columns
    assert cli("compare", good, broken, "--fail-on", "signal")[0] == 1
    assert cli("monitor", good, broken, "--fail-on", "signal")[0] == 1
    assert cli("monitor", good, good, "--fail-on", "signal,checks")[0] == 0


def test_dated_partitions_are_batches_that_keep_their_key(tmp_path, frame):
    frame.assign(day=np.resize(["2024-05-01", "2024-05-02"], N)).to_parquet(
        tmp_path, partition_cols=["day"]
    )
    with pytest.warns(bo.DataWarning, match="'day'"):
        result = bo.monitor(tmp_path, tmp_path, rng=0)
    assert (result.verdicts, result.checks) == (["no_difference"] * 2, [])


def test_a_lost_column_that_was_left_out_fails_a_check_and_leaves_the_verdict(frame):
    with pytest.warns(bo.DataWarning, match="'id'"):
        result = bo.compare(bo.sketch(frame.assign(id=np.arange(N)), rng=0), frame, rng=0)
    assert (result.pvalue, [check.kind for check in result.checks]) == (1, ["lost_column"])


IDS = [2**60 + i for i in range(20)] * 3
HELD_IDS = {
    "objects": pd.Series([*IDS, None], dtype=object),
    "nullable": pd.array([*IDS, None], "Int64"),
    "decimals": [*map(Decimal, IDS), None],
    "unsigned": pd.array([*(2**63 + i for i in IDS), None], "UInt64"),
}


@pytest.mark.parametrize("holder", ["pandas", "polars", "arrow", "duckdb", "parquet"])
@pytest.mark.parametrize("ids", HELD_IDS.values(), ids=HELD_IDS)
@pytest.mark.parametrize("rows", [slice(None), slice(-1)])
def test_long_ids_stay_apart(tmp_path, holder, ids, rows):
    frame = pd.DataFrame({"bag": ids, "x": np.sin(np.arange(61))})[rows]
    data = HOLDERS[holder](frame, tmp_path)
    data = bo.read_table(data) if holder == "parquet" else data
    bags = bo.Bags.from_frame(data, by="bag", nan_policy="omit")
    assert [*map(int, bags.ids)] == [*map(int, ids[:20])]


def test_long_ids_stay_apart_in_a_text_file(tmp_path):
    for last in (IDS[0], ""):
        (path := tmp_path / "t.csv").write_text(
            "bag,x\n" + "".join(f"{i},0.5\n" for i in [*IDS, last])
        )
        assert len(set(bo.read_table(path)["bag"].tolist()) - {None}) == 20


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_in_seconds_whatever_their_unit(unit):
    array = np.array([90, "NaT"], "m8[s]").astype(f"m8[{unit}]")
    for cells in (array, pd.Series(array), pa.array(array), [timedelta(minutes=1.5), None]):
        table = as_table({"d": cells}, "x")
        assert_array_equal(table["d"], [90, np.nan])
        assert table.about("d").unit == "duration"


VECTORS = np.random.default_rng(0).normal(size=(N, 4))
HELD_VECTORS = {
    "lists": pd.DataFrame({"e": VECTORS.tolist()}),
    "matrix": {"e": VECTORS},
    "polars array": pl.DataFrame({"e": VECTORS}),
    "arrow tensor": pa.table({"e": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS)}),
    "arrow slice": pa.table({"e": [[0.0] * 4, *VECTORS.tolist()]})[1:],
}


@pytest.mark.parametrize("data", HELD_VECTORS.values(), ids=HELD_VECTORS)
def test_a_column_of_lists_is_one_vector(data):
    table = as_table(data, "x", columns="e")
    assert table.names == ("e[0]", "e[1]", "e[2]", "e[3]")
    assert_array_equal(np.transpose([*table.columns.values()]), VECTORS)


def test_a_vector_is_chosen_by_its_name(cli, tmp_path, frame):
    frame = frame.assign(e=[None, *VECTORS[1:]], near=VECTORS[:, 2] ** 2)
    frame.to_parquet(path := tmp_path / "t.parquet")
    moved = frame.assign(e=[*(VECTORS + 1)])
    assert bo.compare(path, moved, columns="e", rng=0).verdict == "signal_differs"
    assert bo.compare(path, moved, exclude="e", rng=0).pvalue == 1
    assert bo.monitor(path, [moved], columns="e", rng=0).verdicts == ["signal_differs"]
    assert cli("independence", path, "--x", "e", "--y", "near")[1].startswith("Dependent")
    assert len(bo.Bags.from_frame(moved, by="g", columns="e").columns) == 4


def test_tensors_are_converted():
    torch = pytest.importorskip("torch")
    x = torch.tensor(VECTORS, dtype=torch.bfloat16)
    plain = x.float().numpy()
    for tensor in (x, x.float().requires_grad_(), [*x], {"e": x}):
        assert_array_equal([*as_table(tensor, "x").columns.values()], plain.T)
    x.requires_grad_()
    assert bo.mmd_test(x, plain, rng=0).pvalue == bo.compare(x, plain, rng=0).pvalue == 1
    assert bo.hsic_test(x[:, 0], x[:, 0] ** 2, rng=0).pvalue < 0.01
    assert_allclose(bo.mmd2(x, x + 1), bo.mmd2(plain, (x + 1).float().numpy(force=True)))
    assert_array_equal(bo.Bags(x.reshape(4, -1, 4), labels=x[0]).values, plain)
    assert bo.sketch([x, x], rng=0).n_rows == 2 * N


@pytest.fixture(params=["sqlite", "duckdb"])
def database(request, tmp_path, frame):
    """A file with the table `it's "odd"`, and a view of a few of its rows."""
    path, name = tmp_path / "my data#%20.db", '''"it's ""odd"""'''
    with closing({"sqlite": sqlite3, "duckdb": duckdb}[request.param].connect(str(path))) as db:
        db.execute(f"CREATE TABLE {name} (g TEXT, b DOUBLE, a DOUBLE)")
        db.executemany(f"INSERT INTO {name} VALUES (?, ?, ?)", frame.values[:, ::-1].tolist())
        db.execute(f"CREATE VIEW few AS SELECT * FROM {name} LIMIT 5")
        db.commit()
    return path


def test_a_database_gives_a_table_a_view_or_a_query(cli, database, frame):
    with pytest.raises(InputError, match=r"--table.*'few'"):
        bo.read_table(database)
    assert bo.compare(frame, database, read_options={"table": 2}, rng=0).pvalue == 1
    assert len(bo.read_table(database, table="few")) == 5
    assert bo.read_table(database, query="SELECT a FROM few WHERE a > 99").names == ("a",)
    assert cli("independence", database, "--table", 'it\'s "odd"')[0] == 0
    with pytest.raises(InputError, match="no table"):
        bo.read_table(database, table="few; DROP VIEW few")


@pytest.mark.parametrize(
    "query",
    [
        "DROP VIEW few",
        "CREATE TABLE more AS SELECT 1",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "COPY few TO 'other.csv'",
        "SELECT nothing FROM few",
    ],
)
def test_a_query_can_write_nothing(database, monkeypatch, query):
    monkeypatch.chdir(database.parent)
    before = database.read_bytes()
    with pytest.raises(InputError, match="my data"):
        bo.read_table(database, query=query)
    assert ([*database.parent.iterdir()], database.read_bytes()) == ([database], before)


def sqlite_cursor(frame, _=None):
    frame.to_sql("t", database := sqlite3.connect(":memory:"), index=False)
    return database.execute("SELECT * FROM t")


def duckdb_cursor(frame, _):
    return duckdb.connect().register("t", frame).execute("SELECT * FROM t")


LAZY = {
    "sqlite cursor": sqlite_cursor,
    "duckdb cursor": duckdb_cursor,
    **{name: HOLDERS[name] for name in ("lazy polars", "arrow stream", "dataset")},
}


@pytest.mark.parametrize("hold", LAZY.values(), ids=LAZY)
def test_a_lazy_source_is_read_in_batches(tmp_path, monkeypatch, frame, hold):
    frame = frame.assign(part=np.resize([*"pqrstuvw"], N))
    assert bo.compare(frame, hold(frame, tmp_path / "1"), groups="part", rng=0).pvalue == 1
    monkeypatch.setattr(frames, "BLOCK_CELLS", 100)
    (part,) = parts_of(hold(frame, tmp_path / "2"), "x")
    sizes = [*map(len, part.batches())]
    assert (sum(sizes), max(sizes) <= 30) == (N, True)
    assert bo.sketch(hold(frame, tmp_path / "3"), rng=0).n_rows == N
    result = bo.compare(frame.assign(a=frame["a"] + 2), hold(frame, tmp_path / "4"), rng=0)
    assert (result.n_rows, result.findings[0].columns) == ((N, N), ("a",))


def test_a_cursor_without_rows_says_so(frame):
    with pytest.raises(InputError, match="Execute a SELECT"):
        bo.compare(frame, sqlite3.connect(":memory:").cursor())
    (used := sqlite_cursor(frame)).fetchall()
    with pytest.raises(InputError, match=r"0 (usable )?row"):
        bo.compare(frame, used)


@pytest.mark.parametrize("holder", ["parquet", "feather"])
def test_categories_of_numbers_stay_categories_in_a_file(tmp_path, holder):
    path = HOLDERS[holder](pd.DataFrame({"c": pd.Categorical([7, None, 9])}), tmp_path)
    assert bo.read_table(path)["c"].tolist() == ["7", None, "9"]


def test_far_dates_survive_sparks_timestamps(tmp_path):
    times = np.array(["9999-12-31", "2024-01-31"], "M8[us]")
    pq.write_table(pa.table({"t": times}), tmp_path / "t.parquet", flavor="spark")
    assert_array_equal(bo.read_table(tmp_path / "t.parquet")["t"], times)


def test_a_cursor_on_a_server_may_name_its_columns_late():
    class Cursor:
        description, rows = None, iter([{"a": 1.5, "g": "u"}, {"a": 2.5, "g": None}])

        def fetchmany(self, size=None):
            self.description = [("a",), ("g",)]
            return tuple(islice(self.rows, size))

        fetchall = fetchmany

    table = as_table(Cursor(), "x")
    assert (table["a"].tolist(), table["g"].tolist()) == ([1.5, 2.5], ["u", None])
