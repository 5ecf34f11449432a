"""Delimited text as people save it gives the clean file's table, or a message with the cause."""

import gzip
import os
import warnings
from datetime import datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bochner._errors import DataWarning, InputError
from bochner.data.columns import Labels
from bochner.data.files import delimited, read_table
from bochner.data.text import interpret

HEADER = "site,length,mass\n"
BODY = "Åre,39.1,3750\nBø,-49.25,NA\nÅre,38.125,4100\nBø,0.5,5200\nÅre,1.234,3900\n"
CLEAN = HEADER + BODY
EXPECTED = {
    "site": ["Åre", "Bø", "Åre", "Bø", "Åre"],
    "length": [39.1, -49.25, 38.125, 0.5, 1.234],
    "mass": [3750, None, 4100, 5200, 3900],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def cells(table):
    return {k: [None if v != v else v for v in c.tolist()] for k, c in table.columns.items()}


@pytest.fixture
def load(tmp_path):
    def load(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return cells(read_table(tmp_path / name, **options))

    return load


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "  " + CLEAN.replace(",", "   "),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": "".join(f'"{line}"\n' for line in GERMAN.split()).replace(";", '","'),
    "thousands": GERMAN.replace("3750", "3.750").replace("4100", "4.100"),
    "quoted thousands": CLEAN.replace("3750", '"3,750"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN[:-1],
    "padded": CLEAN.replace(",", " , "),
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded title": "Survey;;\n;;\n" + GERMAN,
    "long preamble": "".join(f"setting {i},{i}\n" for i in range(30)) + CLEAN,
    "comments": "# made by x, y, and z, today\n# " + CLEAN,
    "group names": ",size,\n" + CLEAN,
    "repeated group names": "place,size,size\n" + CLEAN,
    "excel's note": "sep=;\n" + GERMAN,
    "blank rows": HEADER + "\n,,\n" + BODY.replace("\nBø", '\n \n"","",""\nBø') + ",,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the data": HEADER + BODY.replace("\n", ",\n"),
    "empty first column": "," + CLEAN.replace("\n", "\n,"),
    "separate accents": CLEAN.replace("Å", "A\u030a", 1),
    **{f"missing as {word}": CLEAN.replace("NA", word) for word in ("", "-", "None", "#N/A", ".")},
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_messy_file_gives_the_clean_table(load, content):
    with warnings.catch_warnings(action="error"):
        assert load(content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (HEADER + ",mm,g\n" + BODY, "units"),
        (HEADER + "-,[mm],(g)\n" + BODY, "units"),
        (CLEAN + "Total,29.709,16950\n", "Total"),
        (CLEAN + ",29.709,16950\n", "sums"),
        (CLEAN + "\nMean,5.9,4237\nSD,36,650\n\nSource: our survey\n", "under the data"),
    ],
)
def test_rows_that_are_not_data_are_left_out_and_named(load, content, warning):
    with pytest.warns(DataWarning, match=warning):
        assert load(content) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_asked_for_and_then_read(load, encoding):
    with pytest.raises(InputError, match="--encoding"):
        load(CLEAN.encode(encoding))
    assert load(CLEAN.encode(encoding), encoding=encoding) == EXPECTED


def test_gzip_is_read_and_a_cut_one_is_refused(load):
    packed = gzip.compress(CLEAN.encode())
    assert load(packed, "t.CSV.gz") == EXPECTED
    with pytest.raises(InputError, match=r"t\.csv\.gz cannot be read"):
        load(packed[:-12], "t.csv.gz")


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs named file descriptors")
def test_a_pipe_is_read():
    source, sink = os.pipe()
    os.write(sink, CLEAN.encode())
    os.close(sink)
    assert cells(read_table(f"/dev/fd/{source}")) == EXPECTED
    os.close(source)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.5,2\n2.5,1\n0.5,7\n", {"0": [1.5, 2.5, 0.5], "1": [2, 1, 7]}),
        ("1,5;2,5\n2,5;1,5\n", {"0": [1.5, 2.5], "1": [2.5, 1.5]}),
        ("1.5e+00 2e+00\n2.5e+00 1e+00\n", {"0": [1.5, 2.5], "1": [2, 1]}),
        ("a,1.5\nb,2.5\na,0.5\n", {"0": ["a", "b", "a"], "1": [1.5, 2.5, 0.5]}),
        (",1.5\n2,2.5\n3,0.5\n", {"0": [None, 2, 3], "1": [1.5, 2.5, 0.5]}),
        ("NA,NA\n2,2.5\n3,0.5\n", {"0": [None, 2, 3], "1": [None, 2.5, 0.5]}),
        ("a,u\nb,v\na,v\nb,u\n", {"0": [*"abab"], "1": [*"uvvu"]}),
        ("x,y\na,u\nb,v\n", {"x": [*"ab"], "y": [*"uv"]}),
        ("x,y\nNA,NA\n1,2\n3,4\n", {"x": [None, 1, 3], "y": [None, 2, 4]}),
        ("x\n1,5\n2\n-3,25\n", {"x": [1.5, 2, -3.25]}),
        ('x\n1.5\n""\n2\n', {"x": [1.5, None, 2]}),
        ("city\nNew York\nSan Jose\n", {"city": ["New York", "San Jose"]}),
        ("x,y\n1,2\n", {"x": [1], "y": [2]}),
        ("x,,z\n1,2,3\n4,5,6\n", {"x": [1, 4], "Unnamed: 1": [2, 5], "z": [3, 6]}),
        ("Report,2024\nx,y\n1,2\n3,4\n5,6\n", {"x": [1, 3, 5], "y": [2, 4, 6]}),
        (
            "gene,1,2,3\na,10,20,31\nb,9,400,50\n",
            {"gene": [*"ab"], "1": [10, 9], "2": [20, 400], "3": [31, 50]},
        ),
        ("x\n1,234.5\n12\n", {"x": [1234.5, 12]}),
        ("x,y\n", {"x": [], "y": []}),
        ("x,y\n1.234,2\n987,3\n", {"x": [1.234, 987], "y": [2, 3]}),
        ("a, mm;b, mm\n1,5;2,5\n3,5;4,5\n", {"a, mm": [1.5, 3.5], "b, mm": [2.5, 4.5]}),
        ("tags,y\na;b,1\nc;d,2\n", {"tags": ["a;b", "c;d"], "y": [1, 2]}),
        ("x,y\n'tis,1\nboys',2\n#1,3\n", {"x": ["'tis", "boys'", "#1"], "y": [1, 2, 3]}),
        ('x,y\n"a,\n""b""",1\n5" c,2\n', {"x": ['a,\n"b"', '5" c'], "y": [1, 2]}),
        (",x\n0,1.5\n1,2.5\n", {"Unnamed: 0": [0, 1], "x": [1.5, 2.5]}),
        ('"x" "y"\n"1" 1.5 3\n"2" 2.5 4\n', {"Unnamed: 0": [1, 2], "x": [1.5, 2.5], "y": [3, 4]}),
        ("x\ty\ng1\t1.5\t3\ng2\t2\t4\n", {"Unnamed: 0": ["g1", "g2"], "x": [1.5, 2], "y": [3, 4]}),
        ("Operator,Kim\nRows,2\n\nx,y\n1,2\n3,4\n", {"x": [1, 3], "y": [2, 4]}),
        ("g,y\na,1\nb,2\nc,\n", {"g": [*"abc"], "y": [1, 2, None]}),
        ("x,y\n1_1,1\n1_2,2\n", {"x": ["1_1", "1_2"], "y": [1, 2]}),
    ],
)
def test_header_and_data_are_never_taken_for_each_other(load, content, expected):
    assert load(content) == expected


@pytest.mark.parametrize(
    "header", ["0,1,2", "600,602,604", "2019,2020,2021", "assay,600,602", "2024-01,2024-02,2024-03"]
)
def test_a_header_may_be_numbers(load, header):
    rows = np.random.default_rng(0).normal(size=(20, 3))
    table = load(header + "\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    assert list(table) == header.split(",")
    assert_array_equal(np.transpose([*table.values()]), rows)


def test_a_first_row_of_data_is_kept(tmp_path):
    rng = np.random.default_rng(0)
    draws = [rng.normal, rng.lognormal, lambda size: rng.integers(1, 6, size)]
    for draw in draws * 2:
        for shape in [(5, 3), (40, 1), (40, 2), (40, 5)]:
            rows = draw(size=shape)
            np.savetxt(tmp_path / "t.csv", rows, "%.17g", ",")
            assert_array_equal(
                np.transpose([*read_table(tmp_path / "t.csv").columns.values()]), rows
            )


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("x;y\n1.234;2\n5.678;3\n", "--decimal", {"decimal": ","}, [1234, 5678]),
        ("x;y\n1,234;2\n5,678;3\n", "--decimal", {"decimal": ","}, [1.234, 5.678]),
        ('x,y\n"1,234",2\n987,3\n', "--decimal", {"decimal": "."}, [1234, 987]),
        ("x\ty\n1.234\t2\n987\t3\n", "--decimal", {"decimal": "."}, [1.234, 987]),
        (
            "x;y;z\n1.234;2,5;0.5\n5.678;3;1\n",
            "--decimal",
            {"exclude": "y", "decimal": "."},
            [1.234, 5.678],
        ),
        (
            "x;part\n1,234;1.1\n5,678;1.2\n",
            "--decimal",
            {"decimal": ",", "text": "part"},
            [1.234, 5.678],
        ),
        (
            'x,picks\n1.234,"1,5"\n5.678,"2,3"\n',
            "--decimal",
            {"decimal": ".", "text": "picks"},
            [1.234, 5.678],
        ),
        ("x y\n1 200\n2 300\n", "--separator", {"separator": "space"}, [1, 2]),
        ("x,y\n0.5,1\n<0.1,2\n0.7,3\n", r"'x'.*'<0\.1'", {"missing": "<0.1"}, [0.5, None, 0.7]),
        (
            "Run,A\nx,y\n1,2\n3,4\n",
            "--skip-rows 1",
            {"skip_rows": 1},
            [1, 3],
        ),
        (
            "500,650\n" + "0.5,0.25\n0.25,0.5\n" * 4,
            "--skip-rows 0",
            {"skip_rows": 0},
            [0.5, 0.25] * 4,
        ),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(
    load, content, message, options, expected
):
    with pytest.raises(InputError, match=message):
        load(content)
    assert next(iter(load(content, **options).values())) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "nothing in it"),
        (",,\n,,\n", "nothing in it"),
        ("x,y\n1,2\n\n3,4,5\n6,7\n", "Line 4 has a cell, '5'"),
        ("x,y\n" + "1,2\n" * 500 + "3,4,,,5\n", "Line 502 has a cell, '5'"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "2 cells, but the rows under it have 4"),
        ('x,y\na,1\n"b,2\nc,3\nd,4\n', "quote opens near line 3"),
        ("x,y\n1.5,2\n3,4\nx,y\n5,6\n7,8\n", "'x' holds numbers, but also 'x'"),
        ("oops,1.5\n1.5,2.5\n2.5,0.5\n3.5,1.5\n", "oops"),
        ("g,y\na,oops\na,1.5\nb,2.5\nb,3.5\n", "oops"),
        ("x,y\n" + "1.5,2\n2.5,3\n" * 3000 + "oops,3\n1,2\n", "oops"),
    ],
)
def test_damage_is_named(load, content, message):
    with pytest.raises(InputError, match=rf"t\.csv: .*{message}"):
        load(content)


def test_a_short_row_is_kept_and_named(load):
    with pytest.warns(DataWarning, match="line 3 has too few cells"):
        assert load("x,y\n1,2\n3\n5,6\n") == {"x": [1, 3, 5], "y": [2, None, 6]}


def test_empty_lines_in_a_single_column_are_mentioned(load):
    with pytest.warns(DataWarning, match="empty lines"):
        assert load("x\n1\n\n2\n\n") == {"x": [1, 2]}


def test_a_title_above_data_without_a_header_is_named(load):
    with pytest.warns(DataWarning, match="'Run 7' above the data"):
        assert load("Run 7\n1.5,2.5\n2.5,1.5\n")["0"] == [1.5, 2.5]


def test_repeated_names_are_numbered(load):
    with pytest.warns(DataWarning, match="more than one column 'x'"):
        assert load("x,x\n1,2\n") == {"x": [1], "x (2)": [2]}


def test_skipping_rows_does_not_make_a_header_of_data(load):
    assert load("title\n1.5,2\n2.5,1\n0.5,3\n", skip_rows=1)["0"] == [1.5, 2.5, 0.5]


def test_options_override_what_is_found(load):
    assert load("x:y\n1:-999.0\n2:3\n", separator=":", missing=-999) == {
        "x": [1, 2],
        "y": [None, 3],
    }
    with pytest.raises(InputError, match=r"decimal mark ','.*'1\.5'"):
        load("x;y\n1.5;2\n", decimal=",")


def test_only_the_chosen_columns_matter_and_names_stay_as_written(load):
    content = "Bag,x,bad\n007,1,0.5\n 7 ,2,<0.1\nNA,3,0.7\n"
    expected = {"Bag": ["007", "7", "NA"], "x": [1, 2, 3]}
    assert load(content, exclude=["bad", "elsewhere"], text="bag") == expected
    assert load(content, columns="X", text="bag") == expected
    with pytest.raises(InputError, match="no column 'z'"):
        load(content, columns="z")


@pytest.mark.parametrize("separator", ",;\t")
def test_converting_in_arrow_equals_converting_in_python(load, separator):
    columns = [
        ["1", " 2.5 ", "-.5", "1e3", "+7", "NA", "inf", "0.1234567890123456789", "nan"],
        ["1", "2", "3", "4", "5", "6", "7", "−8.5", "1 000"],
    ]
    if separator == ";":
        columns = [[cell.replace(".", ",") for cell in column] for column in columns]
    table = load("\n".join(map(separator.join, [("a", "b"), *zip(*columns, strict=True)])))
    for got, column in zip(table.values(), columns, strict=True):
        assert_array_equal(np.array(got, float), interpret("x", Labels.from_values(column)))


@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("n_above", [0, 1000])
def test_a_line_may_be_megabytes_long(load, quote, n_above):
    long = "word " * 600_000 + "end"
    table = load("x,g\n" + "1.5,a\n" * n_above + f"2.5,{quote}{long}{quote}\n3.5,a\n")
    assert (table["x"][-2:], table["g"][-2:] == [long, "a"]) == ([2.5, 3.5], True)


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1.50", "other", ["1.50", "other"]),
        ("10", "07", ["10", "07"]),
        ("", "word", [None, "word"]),
        ("2", '"1,234.5"', [2, 1234.5]),
        ("", "2024-01-31", [None, datetime(2024, 1, 31)]),
        ("2024-01-31", "NA", [datetime(2024, 1, 31), None]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*read as categories")
def test_a_whole_column_decides_its_kind(load, monkeypatch, early, late, expected):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 8192)
    column = load("Title\n\nn,x\n" + f"7,{early}\n" * 5000 + f"7,{late}\n" * 500)["x"]
    assert column == [expected[0]] * 5000 + [expected[1]] * 500


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('x,y\n"a \\"b\\"",1\n"c",2\n', {"x": ['a "b"', "c"], "y": [1, 2]}),
        ('x,y\n"C:\\a\\",1\n"c",2\n', {"x": ["C:\\a\\", "c"], "y": [1, 2]}),
        ("Exported, today\nBy: me\n\nx;y;z\n1;2;3\n", {"x": [1], "y": [2], "z": [3]}),
        ("x y\n1.5 a;b\n2.5 c;d\n", {"x": [1.5, 2.5], "y": ["a;b", "c;d"]}),
    ],
)
def test_the_dialect_is_found_from_the_table(load, content, expected):
    assert load(content) == expected
