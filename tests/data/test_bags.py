import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bochner import Bags, DataWarning, InputError
from bochner.data.synthetic import add_noise, gamma_bags, within_variance

TABLE = {
    "bag": ["007", "7", "007", "x", "7"],
    "size": [1.0, 2.0, 3.0, 4.0, 5.0],
    "kind": ["p", "q", "q", "p", "r"],
    "label": [0.5, 1.5, 0.5, 2.5, 1.5],
}


def from_table(**changes):
    return Bags.from_frame(TABLE | changes, by="bag", label="label")


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_interleaved_rows_are_gathered_and_names_keep_their_spelling(frame):
    bags = Bags.from_frame(frame(TABLE), by="bag", label="label")
    assert bags.ids.tolist() == ["007", "7", "x"]
    assert bags.labels.tolist() == [0.5, 1.5, 2.5]
    assert bags.rows.tolist() == [0, 2, 1, 4, 3]
    assert bags.columns == ("size", "kind")
    assert bags[1].tolist() == [[2, 1], [5, 2]]


def test_a_list_a_3d_array_and_a_long_table_give_the_same_block():
    cube = np.random.default_rng(0).integers(9, size=(4, 3, 2))
    long = pd.DataFrame(cube.reshape(-1, 2), columns=["a", "b"]).assign(bag=np.arange(12) // 3)
    frames = [pd.DataFrame(part, columns=["a", "b"]) for part in cube]
    frames[1] = frames[1][["b", "a"]]
    for bags in map(Bags, [cube, list(cube), cube.tolist(), frames]):
        assert_array_equal(bags.values, Bags.from_frame(long, by="bag").values)
        assert bags.sizes.tolist() == [3] * 4


@pytest.mark.parametrize(
    "key", [slice(1, None), slice(None, None, -1), [2, 0, 2], [True, False, True], ([1], ...)]
)
def test_slicing_keeps_rows_labels_and_weights_together(key):
    whole = Bags.from_frame(TABLE | {"w": TABLE["size"]}, by="bag", label="label", weights="w")
    part, picked = pickle.loads(pickle.dumps(whole[key])), np.arange(3)[key]
    assert part.shape == picked.shape
    assert [bag.tolist() for bag in part] == [whole[i].tolist() for i in picked]
    assert_array_equal(part.labels, whole.labels[picked])
    assert_array_equal(part.weights, part.values[:, 0])


def test_labels_come_from_a_second_table_in_any_order():
    labels = {"bag": [9.0, 2.0, 1.0], "a": [0, 20, 10], "b": [0, 21, 11]}
    table = {"bag": [1, 1, 2], "x": [0.1, 0.2, 0.3]}
    bags = Bags.from_frame(table, by="bag", label=["a", "b"], labels=labels)
    assert bags.labels.tolist() == [[10, 11], [20, 21]]
    with pytest.raises(InputError, match="missing for bag 3"):
        Bags.from_frame(table | {"bag": [1, 1, 3]}, by="bag", label="a", labels=labels)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": [0.5, 1.5, 0.5, 2.5, 9]}, "'label' varies in bag '7': it is both 1.5 and 9"),
        ({"label": [0.5, 1.5, 0.5, None, 1.5]}, "missing for bag 'x'"),
        ({"size": [1, 2, 3, 4, np.inf]}, "'size' has a missing or infinite cell in bag '7'"),
        ({"bag": ["a", None, "a", "b", "c"]}, "'bag' is blank in 1 row"),
    ],
)
def test_a_faulty_table_names_the_bag_or_column(changes, message):
    with pytest.raises(InputError, match=message):
        from_table(**changes)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([np.ones((2, 2)), np.ones((0, 2))], {}, "Bag 1 is empty"),
        ([[[1, 2]], []], {"ids": ["A", "B"]}, "Bag 'B' is empty"),
        ([np.ones((2, 2)), np.ones((2, 3))], {}, "bag 1 has 3 and bag 0 has 2"),
        ([[1.0], [np.nan]], {"nan_policy": "omit"}, "Bag 1 is empty"),
        ([[1.0], [2.0]], {"weights": [[1], [-1]]}, "Bag 1 has a row of weight -1"),
        ([[1.0], [2.0]], {"labels": ["a", None]}, "Bag 1 has no label"),
        ([[1.0], [2.0]], {"labels": [1]}, "2 bags, but the labels"),
        (np.ones((5, 2)), {}, "Bags.from_frame"),
        (pd.DataFrame(TABLE), {}, "Bags.from_frame"),
        ([], {}, "0 bags"),
    ],
)
def test_a_faulty_list_names_the_bag(data, options, message):
    with pytest.raises(InputError, match=message):
        Bags(data, **options)


def test_a_label_cannot_be_a_feature():
    with pytest.raises(InputError, match="no feature"):
        Bags.from_frame(TABLE, by="bag", label="label", columns=["size", "label"])


def test_two_spellings_of_one_name_are_pointed_out():
    with pytest.warns(DataWarning, match="count as two bags"):
        from_table(bag=["a b", "c", "A\xa0b", "x", "c"])


def test_omitting_drops_only_the_incomplete_rows():
    bags = Bags.from_frame(TABLE | {"size": [1, None, 3, 4, 5]}, by="bag", nan_policy="omit")
    assert bags.rows.tolist() == [0, 2, 4, 3]


def test_columns_that_only_name_or_number_are_left_out_and_named():
    bag = np.repeat(np.arange(12), 3)
    table = {"bag": bag, "name": [f"n{i}" for i in bag], "cell": [1, 2, 3] * 12, "x": bag**0.5}
    with pytest.warns(DataWarning, match="'name'.*'cell'"):
        assert Bags.from_frame(table, by="bag").columns == ("x",)
    assert Bags.from_frame(table, by="bag", columns="cell").columns == ("cell",)


def test_gamma_bags_have_the_stated_mean_and_variance():
    bags = gamma_bags(50, 2000, rng=0)
    assert_allclose([bag.mean() for bag in bags], np.sqrt(bags.labels / 2), atol=0.04)
    assert_allclose(within_variance(bags), 1, atol=0.03)


def test_noise_scales_with_the_variance_within_bags_and_spares_categories():
    rng = np.random.default_rng(0)
    bag = np.repeat(np.arange(400), 50)
    table = {"bag": bag, "x": 100 * bag + rng.normal(0, 3, len(bag)), "c": ["p", "q"] * 10_000}
    bags = Bags.from_frame(table, by="bag")
    added = add_noise(bags, 2.0, rng=0).values - bags.values
    assert_allclose(added.var(axis=0), [9, 0], rtol=0.1)


def test_rows_without_a_bag_can_be_left_out():
    table = {"who": ["a", None, "b", "a"], "x": [1.0, 2.0, 3.0, 4.0], "y": [0, 7, 1, 0]}
    with pytest.raises(ValueError, match=r"'who' is blank in 1 row.*first in row 2.*omit"):
        Bags.from_frame(table, by="who", label="y")
    bags = Bags.from_frame(table, by="who", label="y", nan_policy="omit")
    assert (bags.rows.tolist(), bags.labels.tolist()) == ([0, 3, 2], [0, 1])
