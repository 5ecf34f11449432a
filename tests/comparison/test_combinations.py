"""Options combine where that has a meaning. Otherwise an error says why; none is ignored."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bochner as bo


def table(n=120, shift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "mass": rng.gamma(2, size=n) + shift,
            "nm1": rng.normal(size=n),
            "nm2": rng.normal(size=n),
            "code": rng.integers(3, size=n),
            "w": rng.uniform(1, 2, n),
        }
    )


def labs(n_labs, n=40):
    rows = table(n_labs * n).assign(lab=np.repeat(np.arange(n_labs), n))
    return rows.assign(mass=rows.mass + 5 * (rows.lab == 1), note=[f"r{i}" for i in rows.index])


def test_groups_pass_the_search_on_or_refuse_it():
    for search in ("off", "more"):
        assert bo.compare_groups(labs(3), "lab", search=search)[0].settings["search"] == search
    with pytest.raises(bo.InputError, match="two groups at a time"):
        bo.compare_groups(labs(31), "lab", search="more")


@pytest.mark.parametrize(("n_labs", "index"), [(2, 0), (3, 0), (31, 1)])
def test_groups_show_columns_beside_their_examples(n_labs, index):
    result = bo.compare_groups(labs(n_labs), "lab", show=["note", "w"], rng=0)[index]
    assert "w" not in result.columns
    assert all(each["cells"]["note"] == f"r{40 + each['row']}" for each in result.examples["B"])
    assert len(result.examples["B"]) == 5


def test_the_command_shows_them_with_by(cli, tmp_path):
    labs(2).to_csv(tmp_path / "labs.csv", index=False)
    assert (
        "least like A" in cli("compare", tmp_path / "labs.csv", "--by", "lab", "--show", "note")[1]
    )


def test_blocks_of_paired_groups_are_refused_in_their_own_words():
    with pytest.raises(bo.InputError, match=r"the blocks .* with `paired`"):
        bo.compare_groups(labs(3), "lab", paired=True, block_length=4)


def test_a_misspelt_option_names_the_function_that_was_called():
    with pytest.raises(TypeError, match=r"^monitor\(\) .* 'tolerence'"):
        bo.monitor(table(), [table()], every=5, tolerence=1)
    with pytest.raises(TypeError, match=r"^compare_groups\(\) .* 'tolerence'"):
        bo.compare_groups(labs(2), "lab", tolerence=1)


@pytest.mark.parametrize("option", [{"vectors": "nm*"}, {"categorical": "code"}, {"weights": "w"}])
@pytest.mark.parametrize(
    "use",
    [
        lambda like, **option: bo.compare(like, table(seed=1), **option),
        lambda like, **option: bo.compare(like, bo.sketch(table(seed=1), like=like), **option),
        lambda like, **option: bo.monitor(like, [table(seed=1)], **option),
        lambda like, **option: bo.sketch(table(seed=1), like=like, **option),
    ],
)
def test_a_sketch_takes_only_the_options_that_it_was_made_with(use, option):
    use(bo.sketch(table(), **option), **option)
    with pytest.raises(bo.InputError, match=f"sketch.* `{next(iter(option))}`"):
        use(bo.sketch(table()), **option)


@pytest.mark.parametrize("kind", [pd.Series, lambda cells, name: pl.Series(name, cells)])
def test_series_keep_their_names(kind):
    x, y = np.random.default_rng(0).integers(60, size=(2, 200))
    same = bo.compare(kind(x, name="dose"), kind(y + 50, name="dose"))
    assert same.findings[0].columns == ("dose",)
    two = bo.compare(kind(x, name="before"), kind(y, name="after"), paired=True)
    assert (two.names, two.columns) == (("before", "after"), ("value",))
    for name in (0, "store_id"):  # by its position, as in an array, or by its name
        codes = bo.compare(kind(x, name="store_id"), kind(y, name="store_id"), categorical=name)
        assert codes.columns == (str(name),)


@pytest.mark.parametrize(
    "command",
    ["align FILE FILE -o OUT", "independence FILE", "evaluate FILE --bag lab --label lab"],
)
def test_a_command_with_no_use_for_vectors_says_so(command, cli, tmp_path):
    paths = {"FILE": tmp_path / "labs.csv", "OUT": tmp_path / "out.csv"}
    labs(2).to_csv(paths["FILE"], index=False)
    status, _, err = cli(*(paths.get(w, w) for w in command.split()), "--vectors", "nm*")
    assert (status, err[:33]) == (2, "Error: --vectors does not apply: ")
