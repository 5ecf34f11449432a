"""Groups, pairs and strata that are the combinations of several columns."""

import json

import numpy as np
import pandas as pd
import pytest

import bochner as bo

QUICKLY = {"n_resamples": 99, "rng": 0}
KEYS = {"strata": ["site", "sex"], "groups": ["site", "donor"], "paired": ["site", "place"]}


def table(seed):
    rng, i = np.random.default_rng(seed), np.arange(120)
    keys = {"site": np.array([*"abc"])[i % 3], "sex": i // 60, "donor": i // 24, "place": i // 3}
    return pd.DataFrame(keys | {"u": rng.normal(size=120), "v": rng.normal(size=120)})


def both_ways(option, *seeds):
    """Tables with the keys apart, and with one column that joins them."""
    first, second = KEYS[option]
    apart = [table(seed)[[first, second, "u", "v"]] for seed in seeds]
    return apart, [t[["u", "v"]].assign(key=t[first] + t[second].astype(str)) for t in apart]


@pytest.mark.parametrize("option", KEYS)
@pytest.mark.parametrize("test", [bo.compare, bo.mmd_test])
def test_two_samples(option, test):
    apart, joined = both_ways(option, 0, 1)
    apart[1][KEYS[option][1]] *= 1.0  # as a column of whole numbers is often read
    expected = test(*joined, **{option: "key"}, **QUICKLY).pvalue
    assert test(*apart, **{option: KEYS[option]}, **QUICKLY).pvalue == expected
    arrays = [t[KEYS[option]] for t in apart]
    assert test(*(t[["u", "v"]] for t in apart), **{option: arrays}, **QUICKLY).pvalue == expected


@pytest.mark.parametrize("option", KEYS)
def test_many_groups(option):
    apart, joined = (
        pd.concat(dict(enumerate(e)), names=["arm"]) for e in both_ways(option, 0, 1, 2)
    )
    found = bo.compare_groups(apart, "arm", **{option: KEYS[option]}, **QUICKLY)
    assert found.pvalue == bo.compare_groups(joined, "arm", **{option: "key"}, **QUICKLY).pvalue


@pytest.mark.parametrize("option", ["strata", "groups"])
def test_dependence(option):
    (apart,), (joined,) = both_ways(option, 0)
    expected = bo.hsic_test(joined.u, joined.v, **{option: joined.key.tolist()}, **QUICKLY)
    found = bo.hsic_test(apart.drop(columns="v"), apart.v, **{option: KEYS[option]}, **QUICKLY)
    assert found.statistic == expected.statistic
    pairs = [
        bo.pairwise_dependence(t, **{option: key}, **QUICKLY).to_dict()
        for t, key in ((apart, KEYS[option]), (joined, "key"))
    ]
    assert pairs[0] == pairs[1]


@pytest.mark.parametrize("option", KEYS)
def test_the_command_line(cli, tmp_path, option):
    def answers(tables, names):
        paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
        for each, path in zip(tables, paths, strict=True):
            each.to_csv(path, index=False)
        runs = [("compare", *paths), ("independence", paths[0], "--x", "u", "--y", "v")]
        return [
            json.loads(cli(*run, f"--{option}", names, "--json", "--n-resamples", 99)[1])["pvalue"]
            for run in runs[: 1 if option == "paired" else 2]
        ]

    apart, joined = both_ways(option, 0, 1)
    assert answers(apart, ",".join(KEYS[option])) == answers(joined, "key")


def test_a_wrong_name_or_a_blank_cell_is_named():
    x, y = table(0), table(1)
    with pytest.raises(bo.InputError, match="no column 'sexx'"):
        bo.compare(x, y, strata=["site", "sexx"])
    with pytest.raises(bo.InputError, match=r"60 row.* no entry in `strata`"):
        bo.compare(x, y.assign(sex=y.sex.where(y.sex > 0)), strata=["site", "sex"])
