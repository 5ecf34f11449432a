from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from bochner._errors import InputError
from bochner.data.columns import Labels, concatenate, factorize, is_missing, kind_of
from bochner.data.matching import match_columns
from bochner.data.table import as_matrix, as_table

CELLS = {
    "float": [1.5, None, -2.0],
    "int": [1, None, 3],
    "bool": [True, None, False],
    "decimal": [Decimal("1.5"), None, Decimal("2.5")],
    "word": ["a", None, " b"],
    "number_as_text": ["1,5", None, "2"],
    "day": [date(2024, 1, 31), None, date(2024, 2, 1)],
    "moment": [datetime(2024, 1, 31, 12, tzinfo=UTC), None, datetime(2024, 2, 1, tzinfo=UTC)],
    "duration": [timedelta(seconds=90), None, timedelta(0)],
}
EXPECTED = {
    "float": [1.5, -2],
    "int": [1, 3],
    "bool": [1, 0],
    "decimal": [1.5, 2.5],
    "word": ["a", "b"],
    "number_as_text": [1.5, 2],
    "day": np.array(["2024-01-31", "2024-02-01"], "M8[us]"),
    "moment": np.array(["2024-01-31T12", "2024-02-01"], "M8[us]"),
    "duration": [90, 0],
}
MAKERS = {
    "dict": dict,
    "records": lambda c: [dict(zip(c, row, strict=True)) for row in zip(*c.values(), strict=True)],
    "pandas": pd.DataFrame,
    "pandas nullable": lambda c: pd.DataFrame(c).convert_dtypes(),
    "pandas objects": lambda c: pd.DataFrame(c).convert_dtypes().astype(object),
    "pandas on arrow": lambda c: pa.table(c).to_pandas(types_mapper=pd.ArrowDtype),
    "dict of series": lambda c: dict(pd.DataFrame(c).convert_dtypes().items()),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}
makers = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@makers
def test_every_library_gives_the_same_columns(make):
    table = as_table(make(CELLS), "x")
    assert (table.names, len(table), table.named) == (tuple(CELLS), 3, True)
    for name, expected in EXPECTED.items():
        assert is_missing(table[name]).tolist() == [False, True, False], name
        present = table[name][::2]
        assert_array_equal(present.tolist() if name == "word" else present, expected, name)


@makers
@pytest.mark.parametrize("choice", [{"exclude": "BAD"}, {"columns": ["good"]}])
def test_a_column_that_is_not_used_cannot_cause_an_error(make, choice):
    data = make({"good": [1.5, 2.5, 0.5], "bad": ["0.5", "0.7", "<0.1"]})
    with pytest.raises(InputError, match=r"'bad'.*'<0\.1'"):
        as_table(data, "x")
    matched = match_columns({"x": as_table(data, "x", **choice)}, **choice)
    assert matched.tables["x"].names == ("good",)


@makers
def test_words_can_be_kept_as_written(make):
    table = as_table(make({"bag": ["007", " 7", "NA"]}), "x", text="bag")
    assert table["bag"].tolist() == ["007", "7", "NA"]


@pytest.mark.parametrize(
    "series",
    [
        pd.Series([1, None, 2], dtype="category"),
        pl.Series(["1", None, "2"], dtype=pl.Categorical),
        pa.chunked_array([pa.array(["1", None, "2"]).dictionary_encode()]),
    ],
)
def test_declared_categories_stay_categories(series):
    table = as_table(series, "x")
    assert (table["0"].tolist(), table.named) == (["1", None, "2"], False)


def test_times_in_any_zone_are_one_moment():
    moment = datetime(2024, 1, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    for data in ({"t": [moment]}, pd.DataFrame({"t": [moment]})):
        assert as_table(data, "x")["t"][0] == np.datetime64("2024-01-01T10")


def test_masked_cells_are_missing():
    mask = [[False, True], [False, False]]
    for values in ([[1, 2], [3, 4]], [["a", "b"], ["c", "d"]], np.zeros((2, 2), "M8[D]")):
        assert as_table(np.ma.array(values, mask=mask), "x").complete().tolist() == [False, True]


def test_structured_arrays_have_names_and_their_bytes_are_words():
    table = as_table(np.array([(1.5, b"a"), (2.5, b"b")], [("x", ">f8"), ("g", "S1")]), "x")
    assert (table["x"].tolist(), table["g"].tolist()) == ([1.5, 2.5], ["a", "b"])
    assert table["x"].dtype.isnative


def test_rows_may_mix_numbers_and_words():
    rows = [[1.234, "a"], [987, "b"]]
    for data in (rows, np.array(rows, object)):
        table = as_table(data, "x")
        assert (table["0"].tolist(), kind_of(table["1"])) == ([1.234, 987], "labels")


def test_true_numbers_among_text_are_not_ambiguous():
    assert_array_equal(as_table({"x": [1.234, 987, "n/a"]}, "x")["x"], [1.234, 987, np.nan])


def test_numbers_are_not_copied():
    array = np.ones((4, 2), np.float32)
    assert np.shares_memory(as_table(array, "x")["1"], array)
    assert as_matrix(array, "x") is array


def test_a_frame_with_default_names_is_matched_by_position():
    assert not as_table(pd.DataFrame(np.ones((2, 2))), "x").named


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (3.0, "array or a table"),
        (np.ones((2, 2, 2)), r"shape \(2, 2, 2\)"),
        ([[1, 2], [3]], "differ in length"),
        ({"a": [1], "b": [1, 2]}, "differ in length"),
        ({"a": 1}, "one value for each row"),
        ({"a": [[1], [2, 3]]}, "one real number"),
        (np.ones(2, complex), "one real number"),
        (pl.DataFrame({"a": [[1], [2, 3]]}), "one real number"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column named 'a'"),
    ],
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        as_table(data, "x")


def test_labels_join_and_number_their_groups():
    joined = concatenate([Labels.from_values(["b", None]), Labels.from_values(["a", "b"])])
    assert joined.tolist() == ["b", None, "a", "b"]
    codes, values = factorize(joined)
    assert (codes.tolist(), values) == ([0, -1, 1, 0], ["b", "a"])
    assert joined[2:3].compact().levels == ("a",)
