import sqlite3

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_series_equal

from bochner._errors import DataWarning, InputError
from bochner.data import frames, sources
from bochner.data.columns import kind_of
from bochner.data.files import delimited, read, read_batches, records
from bochner.data.table import stack

N = 3000
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "row": np.arange(N),
        "x": np.where(rng.random(N) < 0.1, np.nan, rng.normal(size=N).round(6)),
        "g": np.repeat(["a", 'two\n"lines"', None], N // 3),
    }
)
WRITERS = {
    "t.csv": lambda path: FRAME.to_csv(path, index=False),
    "german.csv.gz": lambda path: FRAME.to_csv(path, index=False, sep=";", decimal=","),
    "small groups.parquet": lambda path: FRAME.to_parquet(path, row_group_size=70),
    "one group.parquet": FRAME.to_parquet,
    "t.feather": lambda path: FRAME.to_feather(path, chunksize=70),
    "t.db": lambda path: FRAME.to_sql("t", sqlite3.connect(path), index=False),
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "t.npy": lambda path: np.save(path, FRAME[["row", "x"]].to_records(index=False)),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 8192)
    monkeypatch.setattr(records, "BLOCK_CHARACTERS", 65536)
    monkeypatch.setattr(frames, "BLOCK_CELLS", 2000)


def sample_of(path, n_rows):
    return sources.pool_samples(((batch, len(batch)) for batch in read_batches(path)), "t", n_rows)


@pytest.mark.parametrize("name", WRITERS)
def test_batches_add_up_to_the_whole_file(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    batches = list(read_batches(path, batch_rows=250))
    assert 125 < max(map(len, batches)) <= 250
    assert len({tuple(map(kind_of, batch.columns.values())) for batch in batches}) == 1
    for table in (stack(batches), read(path)):
        for column in table.names:
            found = pd.Series(table[column].tolist(), name=column)
            assert_series_equal(found, FRAME[column], check_dtype=False, check_exact=True)


@pytest.mark.parametrize("name", ["t.csv", "small groups.parquet"])
def test_a_sample_is_repeatable_ordered_and_from_everywhere(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    sample, total = sample_of(path, 300)
    assert (len(sample), total) == (300, N)
    assert np.all(np.diff(sample["row"]) > 0)
    assert np.histogram(sample["row"], 5, (0, N))[0].min() > 40
    assert_array_equal(sample["x"], FRAME["x"][sample["row"].astype(int)])
    assert_array_equal(sample_of(path, 300)[0]["row"], sample["row"])
    assert len(sample_of(path, 10 * N)[0]) == N


@pytest.mark.parametrize(
    ("early", "late", "message"),
    [
        ("1,5", "oops", "oops"),
        ("1,5", "1.5", "decimal mark"),
        ("12", "1.234", "--decimal"),
        ("ND", "{}.5", "numbers, but also 'ND'"),
        ("", "word", "word"),
    ],
)
def test_a_column_cannot_change_its_kind_or_format_part_way(tmp_path, early, late, message):
    cells = [early] * 5000 + [late.format(i) for i in range(2000)]
    (path := tmp_path / "t.csv").write_text("n;x\n" + "".join(f"7;{cell}\n" for cell in cells))
    with pytest.raises(InputError, match=message):
        list(read_batches(path))


def test_a_format_that_shows_late_is_used(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "n;x\n" + "7;12\n" * 5000 + "7;1,5\n" * 5000 + "7;1,234\n" * 5000
    )
    for table in (read(path), stack(list(read_batches(path)))):
        assert_array_equal(table["x"], np.repeat([12, 1.5, 1.234], 5000))


def test_lines_and_totals_are_found_past_the_first_block(tmp_path):
    content = "title\ng,x\n" + "a,1.5\n" * 9000
    (path := tmp_path / "t.csv").write_text(content + "Total,13500\n")
    with pytest.warns(DataWarning, match="Total"):
        assert sum(map(len, read_batches(path))) == 9000
    path.write_text(content + "a,1,5\n")
    with pytest.raises(InputError, match="Line 9,003 "):
        list(read_batches(path))


def test_several_files_stream_as_one(tmp_path):
    (tmp_path / "0.csv").write_text("x,g\n")
    assert [(len(t), t.names) for t in read_batches(tmp_path)] == [(0, ("x", "g"))]
    (tmp_path / "1.csv").write_text("x,g\n1,a\n")
    (tmp_path / "2.csv").write_text("G,X\n,2\n")
    table = stack(list(read_batches(tmp_path / "*.csv")))
    assert (table["x"].tolist(), table["g"].tolist()) == ([1, 2], ["a", None])
    (tmp_path / "3.csv").write_text("x,g\nu,a\nv,a\n")
    with pytest.raises(InputError, match=r"'x' holds numbers in .* but labels in .*3\.csv"):
        list(read_batches(tmp_path))


def test_parquet_batches_cope_with_no_rows_and_with_any_name(tmp_path):
    FRAME[:0].to_parquet(path := tmp_path / "t.parquet")
    assert sample_of(path, 5)[1] == 0
    pd.DataFrame({"file_row_number": np.full(N, 7)}).to_parquet(path)
    assert sum(batch["file_row_number"].sum() for batch in read_batches(path)) == 7 * N
