import json
import subprocess
import sys
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import typer
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from bochner._errors import DataWarning, InputError
from bochner.cli.reading import reads_tables
from bochner.data.columns import kind_of
from bochner.data.files import ReadOptions, expand, read, read_folder, read_table

FRAME = pd.DataFrame(
    {
        "x": [1.5, np.nan, 1.234, -2.0],
        "n": [1, -999, 3, 4],
        "ok": [True, False, True, True],
        "g": ["a", "b", None, "a"],
        "bag": ["007", "7", "007", "8"],
        "day": pd.to_datetime(["2024-01-31"] * 4),
        "bad": ["0.5", "0.7", "<0.1", "0.9"],
    }
)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.parametrize("extension", WRITERS)
def test_every_format_gives_the_same_table(tmp_path, extension):
    WRITERS[extension](FRAME, path := tmp_path / f"t.{extension}")
    table = read_table(path, exclude="bad", text="bag", missing=-999, decimal=".")
    assert (table.names, table.unread) == (tuple(FRAME.columns[:-1]), ("bad",))
    assert_array_equal(table["x"], FRAME["x"])
    assert_array_equal(table["n"], [1, np.nan, 3, 4])
    assert_array_equal(table["ok"], [1, 0, 1, 1])
    assert_array_equal(table["day"], FRAME["day"])
    assert table["g"].tolist() == ["a", "b", None, "a"]
    assert table["bag"].tolist() == ["007", "7", "007", "8"]
    assert read_table(path, columns="n", text="n")["n"].tolist() == ["1", "-999", "3", "4"]
    with pytest.raises(InputError, match=r"'bad'.*'<0\.1'"):
        read_table(path, decimal=".")


@pytest.mark.parametrize("extension", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["t[1]", "t*", "it's", "https:/host/t", "~/t", "k=v/t"])
def test_odd_paths_and_column_names_are_only_names(tmp_path, monkeypatch, extension, name):
    monkeypatch.chdir(tmp_path)
    names = ["a'); --", 'b"c', "file_row_number", "*"]
    (path := tmp_path / f"{name}.{extension}").parent.mkdir(parents=True, exist_ok=True)
    WRITERS[extension](pd.DataFrame([[1, 2, 3, 4]], columns=names), path)
    WRITERS[extension](pd.DataFrame({"decoy": [0]}), tmp_path / f"t1.{extension}")
    table = read(f"{name.replace(':/', '://')}.{extension}")
    assert [(name, *column) for name, column in table.columns.items()] == [
        *zip(names, [1, 2, 3, 4], strict=True)
    ]


@pytest.mark.parametrize(
    "extension", ["parquet", "jsonl", "xlsx", "npy", "mat", "fcs", "h5ad", "pkl"]
)
@pytest.mark.parametrize("content", [b"", b"x,y\n" + b"1,2\n" * 99])
def test_a_damaged_file_is_named(tmp_path, extension, content):
    (path := tmp_path / f"broken.{extension}").write_bytes(content)
    with pytest.raises(InputError, match=f"broken.{extension}"):
        read(path)


def test_json_lines_may_nest_and_leave_keys_out(tmp_path):
    rows = [{"a": 1}, {"a": 2, "b": {"c": "u"}, "list": [1]}]
    (path := tmp_path / "t.ndjson").write_text("\n\n".join(map(json.dumps, rows)))
    assert read(path, exclude="list")["b.c"].tolist() == [None, "u"]
    path.write_text(json.dumps(rows, indent=2))
    assert read(path, columns="a")["a"].tolist() == [1, 2]
    path.write_text('{"a": 1}\n{"a": \n')
    with pytest.raises(InputError, match="Line 2 is not valid JSON"):
        read(path)


def test_a_sheet_is_read_as_people_lay_it_out(tmp_path):
    book = openpyxl.Workbook()
    rows = [
        ["Survey"],
        [],
        ["site", "length", "day"],
        [None, "mm"],
        ["a", 1.234, datetime(2024, 1, 1)],
    ]
    for row in [*rows, [], ["b", "2,5"], ["a", 987], ["b", "n/a"], ["Total", 990.734]]:
        book.active.append([None, *row])
    book.create_sheet("empty")
    book.save(path := tmp_path / "t.xlsx")
    with pytest.warns(DataWarning) as caught:
        table = read(path)
    assert len(caught) == 2
    assert (table.names, kind_of(table["day"])) == (("site", "length", "day"), "times")
    assert_array_equal(table["length"], [1.234, 2.5, 987, np.nan])

    for row in (["z"], [1], [2]):
        book["empty"].append(row)
    book.save(path)
    with pytest.raises(InputError, match="--sheet: 'Sheet', 'empty'"):
        read(path)
    assert (
        read_table(path, sheet=2)["z"].tolist()
        == read_table(path, sheet="Empty")["z"].tolist()
        == [1, 2]
    )


def test_npy_files_are_read_without_pickle(tmp_path):
    np.save(path := tmp_path / "t.npy", np.asfortranarray([[1, 2], [3, 4]], np.float32))
    table = read(path, columns=["a name from another file"])
    assert (table["1"].tolist(), table["1"].dtype, table.named) == ([2, 4], np.float32, False)
    np.save(path, np.array([(1.5, "a")], [("x", "f8"), ("g", "U1")]))
    assert read(path)["g"].tolist() == ["a"]
    for array, message in [(np.array([{}]), "objects"), (np.ones((2, 2, 2)), "shape")]:
        np.save(path, array)
        with pytest.raises(InputError, match=message):
            read(path)


def test_mat_files_give_a_matrix_or_a_struct(tmp_path):
    scipy.io.savemat(path := tmp_path / "t.mat", {"X": np.eye(3)[:, :2], "n": 3, "note": "text"})
    assert read(path)["1"].tolist() == [0, 1, 0]
    struct = {"x": [1.5, 2.5], "g": np.array(["a", "b"], object)}
    scipy.io.savemat(path, {"row": [1, 2, 3], "S": struct, "thin": scipy.sparse.eye(2).tocsc()})
    with pytest.raises(InputError, match="Choose a variable"):
        read(path)
    assert read_table(path, sheet="row")["0"].tolist() == [1, 2, 3]
    assert read_table(path, sheet="S")["g"].tolist() == ["a", "b"]
    assert read_table(path, sheet="thin")["1"].tolist() == [0, 1]


def test_fcs_channels_are_named_by_their_stains(tmp_path):
    flowio = pytest.importorskip("flowio")
    with open(path := tmp_path / "t.fcs", "wb") as stream:
        flowio.create_fcs(stream, [1, 2, 0, 3, 4, 9], ["FSC", "FL1", "Time"], ["", "CD45", "s"])
    table = read(path)
    assert (table["FSC"].tolist(), table["CD45"].tolist()) == ([1, 3], [2, 4])
    assert kind_of(table["Time"]) == "times"


def test_h5ad_gives_a_matrix_and_the_annotations_that_are_named(tmp_path):
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(
        scipy.sparse.csr_matrix([[1.0, 0], [0, 2]]),
        obs=pd.DataFrame({"donor": pd.Categorical(["1", "2"])}, ["c1", "c2"]),
        var=pd.DataFrame(index=["CD3", "CD4"]),
        obsm={"X_pca": np.array([[5.0], [6.0]])},
    )
    cells.write_h5ad(path := tmp_path / "t.h5ad")
    assert {k: c.tolist() for k, c in read(path).columns.items()} == {"CD3": [1, 0], "CD4": [0, 2]}
    assert read_table(path, sheet="X_pca", text="donor").names == ("X_pca_1", "donor")
    assert read_table(path, sheet="obs")["donor"].tolist() == ["1", "2"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a.csv").write_text("x,g\n1,\n2,\n")
    (tmp_path / "b.csv").write_text("G;X\nu;3,5\n")
    (tmp_path / ".hidden.csv").write_text("junk")
    (tmp_path / "README.txt").write_text("junk")
    return tmp_path


def test_paths_patterns_and_folders_expand_to_sorted_files(folder):
    files = [folder / "a.csv", folder / "b.csv"]
    assert (
        expand(folder) == expand(str(folder / "*.csv")) == expand([*files[::-1], folder]) == files
    )
    with pytest.raises(InputError, match=r"no file .*\*\.tsv"):
        expand([files[0], folder / "*.tsv"])
    (folder / "c.npy").touch()
    with pytest.warns(DataWarning, match=r"c\.npy"):
        assert expand(folder) == files


def test_a_folder_is_a_set_of_bags(folder):
    table = read_folder(folder, by="bag")
    assert table["bag"].tolist() == ["a.csv", "a.csv", "b.csv"]
    assert (table["x"].tolist(), table["g"].tolist()) == ([1, 2, 3.5], [None, None, "u"])
    assert read_folder(folder, by="x")["x"].tolist() == ["1", "2", "3,5"]
    assert read(folder).names == read(folder / "*.csv").names == ("x", "g")
    (folder / "c.csv").write_text("x,z\n1,2\n")
    with pytest.raises(InputError, match=r"c\.csv do not share the column\(s\) 'g', 'z'"):
        read_folder(folder)
    assert len(read_folder(folder, columns="x")) == 4


def test_a_table_that_names_the_files_labels_them(folder):
    (folder / "labels.csv").write_text("sample,age,split\nb,30,test\na,50,train\n")
    table = read_folder(folder, exclude="split")
    assert (table.names, table["age"].tolist()) == (("file", "age", "x", "g"), [50, 50, 30])
    assert read(folder).names == ("x", "g")
    assert read(folder, text="split")["split"].tolist() == ["train", "train", "test"]


def test_a_real_folder_of_fcs_files_matches_its_conversion(data):
    pytest.importorskip("flowio")
    bags = read_folder(data / "formats" / "fcs_aml")
    converted = read(data / "bags" / "aml_flow.parquet")
    assert (len(bags["file"].levels), bags["Label"].tolist().count("aml")) == (20, 5000)
    assert_array_equal(np.sort(bags["CD45-ECD"]), np.sort(converted["CD45-ECD"]))


@pytest.mark.parametrize("name", ["penguins.csv", "winequality-white.csv"])
def test_real_files_are_read_as_pandas_reads_them(data, name):
    path = data / "two_sample" / name
    expected = pd.read_csv(path, sep=None, engine="python").select_dtypes("number")
    assert_array_equal(np.transpose([*map(read(path).columns.get, expected)]), expected)


@pytest.mark.parametrize(
    "options", [{"separator": ";;"}, {"decimal": "'"}, {"encoding": "klingon"}, {"skip_rows": -1}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        ReadOptions(**options)


def test_a_command_receives_the_reading_options_as_one_argument():
    app, seen = typer.Typer(), []

    @app.command()
    @reads_tables
    def command(path: str, *, reading: "ReadOptions"):
        seen.append((path, reading))

    CliRunner().invoke(
        app, ["t", "--separator", "tab", "--skip-rows", "2", "--missing", "-9", "--missing", "x"]
    )
    assert seen == [("t", ReadOptions(separator="\t", skip_rows=2, missing=["-9", "x"]))]


def test_reading_loads_no_data_frame_library(tmp_path):
    for extension in ("csv", "parquet"):
        WRITERS[extension](FRAME.drop(columns="bad"), tmp_path / f"t.{extension}")
    script = """if True:
        import sys, bochner.cli.reading
        assert "numpy" not in sys.modules
        from bochner.data.files import read, read_batches
        read("t.csv"), list(read_batches("t.parquet"))
        assert not {"pandas", "duckdb", "polars", "scipy", "numba"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
