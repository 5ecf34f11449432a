import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control

import bochner as bo
from tests.level import assert_level


def groups_of(n_groups, rows, controls, seed=0, columns="abc"):
    names = np.r_[["ctl"] * controls, np.repeat([f"g{i}" for i in range(n_groups)], rows)]
    values = np.random.default_rng(seed).normal(size=(len(names), len(columns)))
    return pd.DataFrame(values, columns=[*columns]).assign(g=names)


def screen(table, **options):
    usual = {"control": "ctl", "fdr": 0.005, "rng": 0, "n_resamples": 499, "n_jobs": 1}
    return bo.compare_groups(table, "g", **usual | options)


def on_plates(seed=0):
    """Each group is at one position on four plates, and positions differ more than wells."""
    table = groups_of(60, 4, 160, seed)
    rng, row = np.random.default_rng([seed, 1]), np.arange(len(table))
    table[[*"abc"]] += (
        2 * rng.normal(size=(100, 3))[row // 4] + 5 * rng.normal(size=(4, 3))[row % 4]
    )
    return table.assign(plate=row % 4, well=[f"W{i}" for i in row // 4])


@pytest.fixture(scope="module")
def mixed():
    table, rng = groups_of(14, 150, 1_500), np.random.default_rng(1)
    table["kind"] = rng.choice([*"xyz"], len(table))
    of = table.g.eq
    table.loc[of("g0"), "a"] += 1
    table.loc[of("g1"), "b"] *= 3
    table.loc[of("g2"), "c"] = (rng.chisquare(1, 150) - 1) / 2**0.5
    table.loc[of("g3") & (table.b > 0), "a"] = np.nan
    table.loc[of("g4"), "kind"] = rng.choice([*"xxxxxxyz"], 150)
    table.loc[of("g5"), "b"] = 0.9 * table.c + 0.44 * table.b
    table.loc[of("g6"), "c"] -= 30
    table.loc[of("g7"), "c"] -= 20
    return table


@pytest.fixture(scope="module")
def result(mixed):
    return screen(mixed)


@pytest.mark.parametrize(
    ("name", "kind", "columns", "verdict"),
    [
        ("g0", "shift", ("a",), "signal_differs"),
        ("g1", "spread", ("b",), "noise_like"),
        ("g2", "shape", ("c",), "signal_differs"),
        ("g3", "missingness", ("a",), "signal_differs"),
        ("g4", "category_shares", ("kind",), "signal_differs"),
        ("g5", "dependence", ("b", "c"), "noise_like"),
    ],
)
def test_each_hit_says_what_moved(result, name, kind, columns, verdict):
    first = result[name].findings[0]
    assert (first.kind, first.columns, result[name].verdict) == (kind, columns, verdict)


def test_hits_are_ranked_by_a_size_that_has_no_ceiling(result):
    assert (result.hits[:3], len(result.hits)) == (["g6", "g7", "g1"], 8)
    assert [result[name].size for name in ("g6", "g7", "g0")] == pytest.approx([30, 20, 1], 0.25)
    low, high = result["g6"].findings[0].interval
    assert -30.4 < low < high < -29.6


def test_every_form_of_the_result(result):
    frame = result.to_pandas()
    assert frame.group[frame.hit].tolist() == result.hits
    assert frame.finding[0].startswith("The mean of 'c' is ")
    assert frame.qvalue.to_numpy() == pytest.approx(false_discovery_control(frame.pvalue))
    assert result.to_polars()["size"].to_list() == frame["size"].tolist()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["hits"] == result.hits
    assert "8 of 14 groups differ from 'ctl'" in str(result)
    assert "c down" in str(result)


def test_the_page_keeps_names_as_text():
    table = groups_of(3, 4, 40).replace({"g0": "<b>$x"})
    table.loc[table.g == "<b>$x", "a"] += 20
    page = screen(table).to_html()
    assert "&lt;b&gt;$x" in page
    assert "<b>" not in page


def test_order_and_units_change_nothing(mixed, result):
    other = mixed.sample(frac=1, random_state=0).assign(b=lambda t: 1e9 * t.b)
    found = screen(other[["g", "kind", "c", "b", "a"]])
    assert found.hits == result.hits
    logs = [np.log([each[name].pvalue for name in result.names]) for each in (found, result)]
    assert logs[0] == pytest.approx(logs[1], rel=0.02, abs=0.02)


def test_noise_in_each_column_alone_cannot_make_a_correlation(mixed):
    assert screen(mixed, noise="independent")["g5"].verdict == "signal_differs"


def test_tolerance(mixed):
    found = screen(mixed, tolerance=0.6)
    assert [found[n].within_tolerance for n in ("g6", "g1", "g12")] == [False, False, True]
    assert screen(mixed, tolerance={"a": 2})["g6"].within_tolerance


def test_an_allowed_offset_is_no_signal(mixed):
    found = screen(
        mixed[mixed.g.isin(["ctl", "g6"])][1_300:], columns="c", allow="offset", fdr=0.05
    )
    assert (found.hits, found["g6"].verdict) == (["g6"], "noise_like")


def test_two_rows_reach_far_into_the_tail_and_one_failed_well_is_no_hit():
    table = groups_of(3_000, 2, 400)
    table.loc[table.g == "g7", "b"] += 9
    table.loc[table.index[-1], [*"abc"]] = 1_000
    found = screen(table, fdr=0.01)
    assert found.hits == ["g7"]
    assert found["g7"].columns == ("b",)


def test_inert_groups_have_uniform_p_values_under_heavy_tails_and_a_small_control():
    pvalues = []
    for seed in range(12):
        table = groups_of(40, 3, 24, seed)
        table[[*"abc"]] /= np.random.default_rng([seed, 1]).chisquare(3, (len(table), 1)) ** 0.5
        pvalues += [each.pvalue for each in screen(table)]
    assert_level(pvalues)


def test_noise_is_seldom_called_signal():
    table = groups_of(400, 5, 300)
    table.loc[table.g != "ctl", "a"] *= 10
    verdicts = screen(table, fdr=0.05).verdicts
    assert verdicts.count("noise_like") > 200
    assert verdicts.count("signal_differs") <= 32  # 20, and three standard errors


def test_positions_are_the_units_even_if_the_user_forgets():
    table = on_plates()
    table.loc[table.g == "g3", "a"] += 40
    stated = screen(table, strata="plate", groups="well", fdr=0.05)
    assert (stated.hits, stated["g3"].n_units) == (["g3"], 1)
    assert any("single unit" in note for note in stated.notes)
    for choice in ({}, {"columns": [*"abc"]}, {"exclude": ["well", "plate"]}):
        found = screen(table, fdr=0.05, **choice)
        assert [each.pvalue for each in found] == [each.pvalue for each in stated]
        assert any("'well' were taken as one unit" in note for note in found.notes)
    assert len(screen(table, strata="plate", groups=False, fdr=0.05).hits) > 5


def test_copies_of_a_row_are_one_unit():
    table = groups_of(40, 2, 80)
    found = screen(pd.concat([table] * 5))
    assert (found.hits, found[0].n_rows, found[0].n_units) == ([], 10, 2)


def test_a_column_that_only_describes_the_groups_is_left_out():
    table = groups_of(12, 4, 40)
    found = screen(table.assign(gene=table.g.str.upper(), dose=(table.g != "ctl") * 2.5, k=1.0))
    assert (found.hits, [*found.left_out]) == ([], ["gene", "dose", "k"])


def test_a_group_that_shares_no_stratum_with_the_control_is_named():
    table = groups_of(4, 4, 40)
    found = screen(table, strata=table.g.isin(["g0", "g1"]).to_numpy())
    assert ([*found.untested], sorted(found.names)) == (["g0", "g1"], ["g2", "g3"])


def test_subjects_that_have_one_row_in_each_group():
    table = groups_of(10, 20, 20).assign(subject=lambda t: t.index % 20)
    table["a"] += 10 * table.subject + 3 * (table.g == "g0")
    found = screen(table, paired="subject", fdr=0.02)
    assert (found.hits, found["g0"].columns) == (["g0"], ("a",))
    assert found["g0"].findings[0].size == pytest.approx(3, abs=1)


def test_covariates_explain_a_group_away():
    table = groups_of(6, 60, 600, columns="abz")
    table["z"] += 1.5 * (table.g == "g0")
    table["a"] += 2 * table.z + table.z**2 + 1.5 * (table.g == "g1")
    assert screen(table, given="z").hits == ["g1"]
    assert "g0" in screen(table, exclude="z").hits


def test_weights_undo_a_biased_sample():
    """A group has two or three heavy rows, and so some have none."""
    table = groups_of(100, 120, 600)
    thinned = (table.a > 0.85) & (table.g != "ctl")
    table = table.assign(w=1 + 9 * thinned)[~thinned | (table.index % 10 == 0)]
    table.loc[table.g == "g0", "b"] += 2
    assert screen(table, weights="w").hits == ["g0"]
    assert sum(each.pvalue <= 0.05 for each in screen(table, exclude="w")) > 15


def test_a_change_within_a_cell_type_is_told_from_a_change_of_mix():
    table, rng = groups_of(5, 400, 2_000), np.random.default_rng(1)
    is_b = rng.random(len(table)) < np.where(table.g == "g1", 0.4, 0.1)
    table = table.assign(type=np.where(is_b, "B", "T"), a=table.a + 3 * is_b)
    table.loc[is_b & (table.g == "g0"), "b"] += 2
    found = screen(table, segments="type", alpha=0.005)
    assert [(f.columns, f.segment) for f in found["g0"].findings] == [(("b",), {"type": "B"})]
    assert [f.kind for f in found["g1"].findings] == ["category_shares"]


def test_a_vector_has_one_finding_and_one_group_a_whole_comparison():
    table = groups_of(4, 40, 200, columns="abcdef")
    table.loc[table.g == "g0", [*"abcde"]] += 2
    found = screen(table, vectors={"v": [*"abcde"]})
    first, *others = found["g0"].findings
    assert (first.kind, first.columns, len(first.echoes)) == ("vector", ("v",), 5)
    assert all(each.columns == ("f",) for each in others)
    assert found.compare("g0").names == ("ctl", "g0")


def test_controls_can_be_numbers_and_several():
    table = groups_of(4, 20, 20).assign(g=lambda t: t.index // 20)
    found = screen(table, control=[0, np.int64(3)])
    assert (found.control, sorted(found.names)) == ("0 + 3", ["1", "2", "4"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "DMSO"}, "such as one of the largest: 'ctl'"),
        ({"control": None}, "name that too"),
        ({"fdr": 5}, "between 0 and 1"),
        ({"search": "more"}, "two samples at a time"),
        ({"allow": "offset"}, "takes 8 rows"),
        ({"groups": np.zeros(56)}, "too few to show how much they vary"),
        ({"paired": np.arange(56) % 4, "given": "a"}, "not both"),
    ],
)
def test_refusals_say_why(options, message):
    with pytest.raises(bo.InputError, match=message):
        screen(groups_of(4, 4, 40), **options)


def test_the_limit_on_groups():
    with pytest.raises(bo.InputError, match="20,000 with a `control`"):
        screen(groups_of(20_001, 2, 2, columns="a"))


def test_without_a_control_inert_groups_are_not_blamed_for_the_others():
    table = groups_of(50, 60, 0, columns="ab")
    table.loc[: 20 * 60 - 1, "a"] += 3
    found = bo.compare_groups(table, "g", rng=0, n_resamples=99, alpha=0.02)
    flagged = {each.name for each in found.standings if each.verdict != "no_difference"}
    assert flagged == {f"g{i}" for i in range(20)}
    assert found[0].findings[0].size == pytest.approx(3, abs=0.5)


def test_the_command(cli, tmp_path):
    table = groups_of(5, 4, 40).replace({"g0": "=cmd"})
    table.loc[table.g == "=cmd", "a"] += 20
    table.to_csv(path := tmp_path / "screen.csv", index=False)
    command = "compare", path, "--by", "g", "--control", "ctl", "--fdr", "0.01"
    status, out, _ = cli(*command, "--json", "--fail-on", "any")
    assert (status, json.loads(out)["hits"]) == (1, ["=cmd"])
    assert pd.read_csv(io.StringIO(cli(*command, "--csv")[1])).group[0] == "'=cmd"
    assert [cli(*command, "--csv", tmp_path / "hits.csv")[0] for _ in range(2)] == [0, 0]
    assert "needs --by COLUMN and --control" in cli("compare", path, path, "--control", "ctl")[2]


def test_nelisa(data):
    table = pd.read_parquet(data / "screens" / "nelisa_compounds.parquet")
    found = bo.compare_groups(
        table, "compound", control="DMSO", strata="plate", groups="well", rng=0
    )
    assert 110 <= len(found.hits) <= 150  # wells as units would give about 170
    assert {*found.left_out} == {"name", "control_type", "target"}
