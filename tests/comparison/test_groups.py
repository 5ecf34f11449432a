import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import f_oneway

import bochner as bo
from benchmarks.problems import many_groups
from tests.level import assert_level

QUICKLY = {"n_resamples": 99, "n_jobs": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("n_groups", "sizes"), [(3, (30, 100)), (35, (4, 20))])
def test_one_test_over_all_groups_holds_both_levels(n_groups, sizes):
    pvalues = []
    for rng in map(np.random.default_rng, range(52)):
        tables = many_groups(rng, n_groups, sizes)
        a, b = (bo.compare_groups(each, "group", rng=rng, **QUICKLY) for each in tables)
        pvalues.append([a.pvalue, b.signal_pvalue])
    for each in np.transpose(pvalues):
        assert_level(each)


def test_many_small_differences_add_up(rng):
    group = np.repeat(np.arange(300), 10)
    table = {"g": group, "a": 0.3 * rng.normal(size=300)[group] + rng.normal(size=3000)}
    result = bo.compare_groups(table | {"b": rng.normal(size=3000)}, "g", rng=0, **QUICKLY)
    f = f_oneway(*table["a"].reshape(300, 10)).statistic
    assert result.verdict == "signal_differs"
    assert result.explained_by_column["a"] == pytest.approx((f - 1) / (f + 2700 / 299))
    assert result.explained_by_column["b"] < 0.03
    assert result.explained == np.mean([*result.explained_by_column.values()])


def test_one_odd_group_among_many_is_named(rng):
    table = pd.DataFrame(many_groups(rng, 50, (25, 40))[0])
    table.loc[table.group == 17, "b"] += 2
    result = bo.compare_groups(table, "group", alpha=0.01, rng=0)
    assert result.signal_pvalue <= 0.005
    assert np.flatnonzero(np.array(result.verdicts) != "no_difference").tolist() == [17]
    first = result.table()[1][0]
    assert (first[0], first[-1]) == ("17", "shift: b")
    assert (result[17].names, result[17].findings[0].columns) == (("the rest", "17"), ("b",))
    assert result[17].signal_pvalue == result.standings[17].signal_pvalue
    assert "1 of 50 groups differ" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["standings"][17]["verdict"] == "signal_differs"
    assert "<td>17</td>" in result.to_html()


def test_many_real_groups_stand_out_from_the_rest(data):
    """The mean SES of 44 of these 160 schools is over four standard errors from the whole's."""
    schools = pd.read_parquet(data / "designs" / "schools.parquet")[["School", "SES", "MathAch"]]
    result = bo.compare_groups(schools, "School", n_resamples=199, rng=0)
    assert sum(each.pvalue <= 0.05 for each in result.standings) >= 20


def test_the_pairwise_table_is_sorted(rng):
    lab = np.repeat(list("abc"), 100)
    result = bo.compare_groups(
        {"lab": lab, "v": rng.normal(size=300) + 2 * (lab == "c")}, "lab", rng=0
    )
    assert [c.names for c in result] == [("a", "b"), ("a", "c"), ("b", "c")]
    assert result.table()[1][-1][:2] == ["a", "b"]
    assert pickle.loads(pickle.dumps(result)).verdicts == result.verdicts


def test_strata_weights_and_pairs_reach_the_groups(rng):
    lab = np.repeat(list("abc"), 200)
    site = rng.random(600) < np.repeat([0.15, 0.5, 0.85], 200)
    table = {"lab": lab, "v": 3 * site + rng.normal(size=600)}
    weights = 1 / np.where(site, *np.repeat([[0.15, 0.5, 0.85], [0.85, 0.5, 0.15]], 200, axis=1))
    assert bo.compare_groups(table, "lab", rng=0).explained > 0.15
    for design in ({"strata": site}, {"weights": weights}):
        result = bo.compare_groups(table, "lab", alpha=0.01, rng=0, **design)
        assert {result.verdict, *result.verdicts} == {"no_difference"}
        assert result.explained < 0.03
    who = np.tile(np.arange(200), 3)
    table = {"lab": lab, "v": 20 * rng.normal(size=200)[who] + (lab == "c") + rng.normal(size=600)}
    for paired in (True, who):
        result = bo.compare_groups(table, "lab", paired=paired, rng=0)
        assert {result.verdict, *result.verdicts[1:]} == {"signal_differs"}


def test_groups_of_one_row_are_left_out_and_named(rng):
    table = {"g": [*"aaabbbcccz"], "v": rng.normal(size=10)}
    result = bo.compare_groups(table, "g", rng=0)
    assert (result.names, "'z'" in result.notes[0]) == (("a", "b", "c"), True)
    assert result[0].n_rows == (6, 3)


@pytest.mark.parametrize(
    ("label", "kinds"), [("NA", ["group_like_missing"]), ("", ["no_group"]), ("SA", [])]
)
def test_a_group_whose_name_may_mean_missing_is_kept_and_noted(rng, tmp_path, label, kinds):
    table = pd.DataFrame({"region": ["EU", "AS", label] * 10, "v": rng.normal(size=30)})
    table.to_csv(path := tmp_path / "regions.csv", index=False)
    result = bo.compare_groups(path, "region", rng=0, **QUICKLY)
    assert set(result.names) == {"EU", "AS", label} - {""}
    assert [note.kind for note in result.notes if "'region'" in note] == kinds


def test_public_data(data):
    schools = data / "designs" / "schools.parquet"
    result = bo.compare_groups(schools, "School", columns=["MathAch"], rng=0, **QUICKLY)
    assert (len(result), result.verdict) == (160, "signal_differs")
    assert result.explained == pytest.approx(0.18, abs=0.015)  # the usual intraclass correlation
