import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bochner._errors import DataWarning, InputError
from bochner.data.columns import Labels
from bochner.data.text import interpret

NAN = np.nan


def column(*cells):
    return interpret("x", Labels.from_values(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (
            [" 1.5", "2.5\u00a0", "+3", "1e-3", ".5", "2.", "1.5D+02"],
            [1.5, 2.5, 3, 1e-3, 0.5, 2, 150],
        ),
        (["1,234.5", "1,234", "12"], [1234.5, 1234, 12]),
        (["1.234,5", "1.234", "12"], [1234.5, 1234, 12]),
        (["1,234", "0,234"], [1.234, 0.234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1 234,5", "1\u202f000"], [1234.5, 1000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["$1,200.50", "-$3.00", "($4.25)", "7"], [1200.5, -3, -4.25, 7]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["45%", "2.5 %"], [45, 2.5]),
        (["1.5 kg", "2 kg"], [1.5, 2]),
        (["−1.5", "2.5-", "１２.５"], [-1.5, -2.5, 12.5]),
        (["TRUE", "false", "NA"], [1, 0, NAN]),
        (["1", "None", "-", "?", ".", "#DIV/0!", "N/A", "", None, "missing"], [1] + [NAN] * 9),
        (["inf", "-Infinity", "1"], [np.inf, -np.inf, 1]),
        (["NA", None], [NAN, NAN]),
    ],
)
def test_numbers_are_read_however_they_are_written(cells, expected):
    assert_array_equal(column(*cells), expected)


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=8), st.sampled_from([1, 2, 4]))
def test_grouped_numbers_survive_in_both_conventions(values, places):
    english = [f"{value:,.{places}f}" for value in values]
    german = [cell.translate(str.maketrans(".,", ",.")) for cell in english]
    expected = [float(cell.replace(",", "")) for cell in english]
    assert_array_equal(column(*english), expected)
    assert_array_equal(column(*german), expected)


@pytest.mark.parametrize(
    ("cells", "example"),
    [
        (["0.5", "0.7", "<0.1"], "<0.1"),
        (["0.5", "0.7", "0.9", *["ND", "<LOD", "high", "low"] * 9], "ND"),
        (["12", "15", "<5", "33"], "<5"),
        ([*"12345" * 20, "oops"], "oops"),
        ([*map(str, range(100)), *["refused"] * 50], "refused"),
        (["1.5", "2,5", "3.5"], "2,5"),
        (["$1.50", "€2.50"], "€2.50"),
        (["1.5 kg", "300 g", "2.5 kg"], "300 g"),
        ([f"{i}.5 ± 0.1" for i in range(20)], "0.5 ± 0.1"),
        (["1,234", "5,678"], "1,234"),
        (["1.234", "987"], "1.234"),
        ([*(f"2024-01-{day}" for day in range(10, 29)), "soon"], "soon"),
    ],
)
def test_a_damaged_or_ambiguous_measurement_is_refused_with_an_example(cells, example):
    with pytest.raises(InputError, match="'x'") as error:
        column(*cells)
    assert example in str(error.value)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3+"],
        ["None", "1", "2", "3 or more"],
        ["None", "mild", "severe"],
        ["<18", "18-25", ">65"],
        ["baseline", "3month", "6month"],
        ["1st", "2nd", "3rd"],
        ["1_1", "1_2", "2_1"],
        ["Golf", "Polo", "500", "Clio"],
        ["+", "-"],
        ["Na", "K"],
        ["yes", "no"],
        ["(0.1, 0.5]", "(0.5, 0.9]"],
        ["v1.2", "v1.3"],
        ["March", "May"],
        ["1.2.10", "1.3.11"],
        [f"{i} Main" for i in range(9)] + [f"{i} High" for i in range(9)],
    ],
)
def test_categories_stay_as_they_are(cells):
    with warnings.catch_warnings(action="error"):
        assert column(*cells * 5).tolist() == cells * 5


@pytest.mark.parametrize(
    "cells",
    [
        [*map(str, range(1, 23)), "X", "Y"] * 3,
        ["0.5", "1", "2", "control"] * 10,
        [*map(str, range(1000, 1060)), *(f"PC {i}" for i in range(20))],
    ],
)
def test_codes_that_are_mostly_numbers_are_categories_but_not_silently(cells):
    with pytest.warns(DataWarning, match="'x' is read as categories"):
        assert column(*cells).tolist() == cells


def test_levels_that_differ_only_in_case_are_pointed_out():
    with pytest.warns(DataWarning, match="both 'male' and 'MALE'"):
        assert len(column("male", "MALE", "female").levels) == 3


def test_labels_lose_padding_and_get_one_form_of_accent():
    assert column(" é", "e\u0301 ", "n/a", "b").tolist() == ["é", "é", None, "b"]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *(
            (cell, "2024-01-31")
            for cell in [
                "2024-01-31",
                "31/01/2024",
                "1/31/24",
                "31.01.2024",
                "2024/1/31",
                "31 Jan 2024",
                "31-JAN-24",
                "January 31st, 2024",
                "Wed, 31 Jan 2024",
                "31 janvier 2024",
                "2024年1月31日",
            ]
        ),
        ("2024-01", "2024-01-01"),
        ("2024-01-31T14:30:00Z", "2024-01-31T14:30"),
        ("2024-01-31 14:30:00.5+02:00", "2024-01-31T12:30:00.5"),
        ("1/31/2024 2:30 PM", "2024-01-31T14:30"),
        ("Wed Jan 31 14:30:00 2024", "2024-01-31T14:30"),
        ("14:30", "1970-01-01T14:30"),
    ],
)
def test_dates_are_times(cell, expected):
    assert_array_equal(column(cell, ""), np.array([expected, "NaT"], "M8[us]"))


def test_one_date_settles_the_order_of_day_and_month():
    assert column("01/02/2024", "01/13/2024")[0] == np.datetime64("2024-01-02")
    assert column("01/02/2024", "13/01/2024")[0] == np.datetime64("2024-02-01")
