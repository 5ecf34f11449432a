"""`bochner align`, and the flags for instruments."""

import csv
import json
import sqlite3
from contextlib import closing
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from bochner.cli.output import is_formula
from bochner.data.files import delimited


@pytest.fixture
def files(tmp_path):
    """The same 2,000 specimens, which the source reads as 3 + 2u."""
    rng = np.random.default_rng(0)
    rows = {"id": [f"{i:05}" for i in range(2000)], "u": rng.exponential(size=2000).round(4)}
    reference = pd.DataFrame(rows | {"remark": rng.choice(["=1+1", "a, b"], 2000)})
    reference.to_csv(tmp_path / "reference.csv", index=False)
    reference.assign(u=3 + 2 * reference.u).to_csv(tmp_path / "source.csv", index=False)
    return tmp_path / "source.csv", tmp_path / "reference.csv"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("flags", [[], ["--paired", "id", "--method", "linear"], ["--paired"]])
def test_it_writes_the_aligned_rows_beside_the_other_columns(cli, files, tmp_path, name, flags):
    status, out, _ = cli("align", *files, "-o", tmp_path / name, *flags)
    assert (status, "2,000 rows" in out) == (0, True)
    text = name.endswith("csv")
    found = pd.read_csv(tmp_path / name, dtype=str) if text else pd.read_parquet(tmp_path / name)
    expected = pd.read_csv(files[1], dtype={"id": str})
    assert_allclose(found.u.astype(float), expected.u, atol=0.02)
    assert found.id.tolist() == expected.id.tolist()
    assert set(found.remark) == {"'" * text + "=1+1", "a, b"}


def test_a_saved_map_serves_later_files(cli, files, tmp_path):
    later, first, second = (tmp_path / name for name in ("later.parquet", "1.csv", "2.csv"))
    pd.DataFrame({"n": [7, 8, 9], "u": [3, 5, None]}).to_parquet(later)
    cli("align", *files, "--apply", later, "-o", first, "--save", tmp_path / "map")
    assert cli("align", later, tmp_path / "map", "-o", second)[0] == 0
    assert first.read_text() == second.read_text()
    assert_allclose(pd.read_csv(second), [[7, 0], [8, 1], [9, np.nan]], atol=0.02)


def test_it_never_writes_over_an_input(cli, files):
    before = [path.read_bytes() for path in files]
    assert [cli("align", *files, "-o", path)[0] for path in files] == [2, 2]
    assert [path.read_bytes() for path in files] == before


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--tolerance 0.3", 1),
        ("--tolerance 0.15 --allow offset", 1),
        ("--tolerance 0.3 --allow Offset,gain", 0),
        ("--tolerance u=0.3 --allow u=offset --allow u=gain", 0),
        ("--tolerance much", 2),
        ("--tolerance 0.3 --allow offset --allow u=gain", 2),
        ("", 2),
    ],
)
def test_a_gate_on_the_tolerance(cli, files, flags, status):
    found, out, _ = cli("compare", *files, "--fail-on", "tolerance", "--json", *flags.split())
    assert found == status
    assert status == 2 or json.loads(out)["within_tolerance"] is (status == 0)


@pytest.fixture
def saved(cli, files, tmp_path):
    """Align a file by the map of `files`, and return the output's path."""
    cli("align", *files, "-o", tmp_path / "first.csv", "--save", tmp_path / "map")

    def run(path, suffix, *flags):
        status, _, err = cli(
            "align", path, tmp_path / "map", "-o", tmp_path / f"o.{suffix}", *flags
        )
        assert status == 0, err
        return tmp_path / f"o.{suffix}"

    return run


WRITTEN = {
    "freezer": (["-", "-80C", "-0,63"], ["-", "-80C", "-0,63"]),
    "result": (["+", " padded ", "NA"], ["+", " padded ", "NA"]),
    "code": (["007", "12", "3"], ["007", "12", "3"]),
    "account": (["12345678901234567890123", "1", "2"], ["12345678901234567890123", "1", "2"]),
    "n": (["-7", "", "9007199254740993"], [-7, None, 9007199254740993]),
    "dose": (["1.50", "NA", "-2e3"], [1.5, None, -2000.0]),
    "ok": (["True", "false", ""], [True, False, None]),
    "day": (["2024-01-31", "", "2024-02-29"], [date(2024, 1, 31), None, date(2024, 2, 29)]),
    "damaged": (["1.5", "<0.1", "2.5"], ["1.5", "<0.1", "2.5"]),
}


def test_the_other_cells_of_a_text_file_keep_their_values_and_types(saved, tmp_path):
    cells = {"u": ["5", "7", "9"]} | {name: both[0] for name, both in WRITTEN.items()}
    pd.DataFrame(cells).to_csv(path := tmp_path / "in.csv", index=False)
    with open(path) as before, open(saved(path, "csv")) as after:
        assert [row[1:] for row in csv.reader(after)] == [row[1:] for row in csv.reader(before)]
    found = pq.read_table(saved(path, "parquet")).drop_columns("u")
    assert found.equals(pa.table({name: both[1] for name, both in WRITTEN.items()}))


def test_decimal_commas_are_numbers_in_parquet(saved, tmp_path):
    (path := tmp_path / "in.csv").write_text("u;w\n5,0;-0,63\n7,5;1,125\n9,0;2\n")
    assert pd.read_parquet(saved(path, "parquet")).w.tolist() == [-0.63, 1.125, 2]


def test_a_type_suits_every_batch_and_file(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**12)
    for site, last in enumerate(["5,1,1,1", "5,1.5,x,2"]):
        (folder := tmp_path / "in" / f"site={site}").mkdir(parents=True)
        (folder / "part.csv").write_text("u,a,b,c\n" + "5,1,1,\n" * 2000 + last + "\n")
    found = pq.read_table(saved(tmp_path / "in", "parquet")).drop_columns("u")
    assert [*map(str, found.schema.types)] == ["double", "string", "int64", "int64"]
    assert found.to_pylist()[-1] == {"a": 1.5, "b": "x", "c": 2, "site": 1}


@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_a_typed_file_keeps_its_schema(saved, tmp_path, kind):
    frame = pd.DataFrame(
        {
            "u": pd.array([5, -999, 9], "Int64"),
            "n": pd.array([1, None, -999], "Int16"),
            "f": np.float32([0.1, 0.2, 0.3]),
            "digits": ["1", "2", "-"],
            "grade": pd.Categorical(["b", "a", "b"], ["b", "a"], ordered=True),
            "dose": pd.Categorical([10, 5, 10]),
            "when": pd.date_range("2024-01-01", periods=3, tz="Europe/Berlin"),
        },
        pd.Index([*"xyz"], name="key"),
    )
    getattr(frame, f"to_{kind}")(path := tmp_path / f"in.{kind}")
    expected = getattr(pd, f"read_{kind}")(path).drop(columns=["u", "dose"])
    found = pd.read_parquet(saved(path, "parquet", "--missing", -999))
    pd.testing.assert_frame_equal(found.drop(columns=["u", "dose"]), expected)
    assert found.dose.tolist() == [10, 5, 10]
    assert_allclose(found.u, [1, np.nan, 3], atol=0.02)
    assert pd.read_csv(saved(path, "csv")).f.tolist() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("kind", ["jsonl", "sqlite", "xlsx"])
def test_records_and_sheets_keep_their_types(saved, tmp_path, kind):
    frame = pd.DataFrame({"u": [5, 7, 9], "n": [1, 2, 3], "w": [0.5, 1, 2], "s": ["1", "2", "-"]})
    path = tmp_path / f"in.{kind}"
    if kind == "sqlite":
        with closing(sqlite3.connect(path)) as database:
            frame.to_sql("rows", database, index=False)
    elif kind == "xlsx":
        frame.to_excel(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)
    found = pd.read_parquet(saved(path, "parquet"))
    pd.testing.assert_frame_equal(found.drop(columns="u"), frame.drop(columns="u"))


def test_only_formulas_are_disarmed():
    formulas = (
        "=A1 -2+3 @SUM(1) +cmd|'/c'!A0 -A1 -1E3/A1 -5%/A1 -1cmd|x -1:2 +1-555-12 -(1) --A1 ＝A1"
    )
    assert all(map(is_formula, [*formulas.split(), "\t=1", "\r\n@a", "-1 + 2", "- A1"]))
    text = "- + -- +/- -80C -80°C -0,63 -1,234.5 -.5 +5% -$5 -1e-5 -inf -5mg/L a=b"
    assert not any(map(is_formula, [*text.split(), "-20 °C", "+1 555 0100", -1.5, None]))


def test_positive_amounts_stay_positive_and_the_clipping_is_said_once(cli, files, tmp_path):
    pd.DataFrame({"u": [1.0, 2.0, 5.0]}).to_csv(later := tmp_path / "later.csv", index=False)
    command = "align", *files, "--apply", later, "-o", tmp_path / "out.csv"
    assert cli(*command)[2].count("2 aligned value(s) of 'u' were clipped") == 1
    assert pd.read_csv(tmp_path / "out.csv").u.min() >= 0
    cli(*command, "--no-clip")
    assert_allclose(pd.read_csv(tmp_path / "out.csv").u, [-1, -0.5, 1], atol=0.02)


def test_one_column_of_a_file_without_names(cli, tmp_path):
    rows = np.random.default_rng(0).exponential(size=(500, 2))
    np.save(source := tmp_path / "a.npy", 2 * rows), np.save(reference := tmp_path / "b.npy", rows)
    assert cli("align", source, reference, "--columns", 1, "-o", tmp_path / "out.csv")[0] == 0
    assert_allclose(pd.read_csv(tmp_path / "out.csv"), rows * [2, 1], atol=0.02)
