"""The resampling unit is found in the data."""

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from benchmarks.problems import DEPENDENT_ROWS, ar1, copied, shuffled_series, subjects
from bochner.comparison import reading
from bochner.design.options import DesignOptions
from bochner.design.problem import Problem
from tests.level import assert_level, assert_levels

pytestmark = pytest.mark.filterwarnings("ignore::bochner.DataWarning")
QUICKLY = {"n_resamples": 99, "n_jobs": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def design_of(x, y, **choice):
    return Problem.of_samples({"x": x, "y": y}, DesignOptions(), **choice).design


def unit_of(x, y, **choice):
    return design_of(x, y, **choice).description


def patients(rng, n=40, change=-1.5):
    x = pd.DataFrame({"patient_id": [f"p{i}" for i in range(n)], "kg": rng.normal(80, 15, n)})
    return x, x.assign(kg=x.kg + change + rng.normal(size=n)).sample(frac=1, random_state=rng)


def test_dependent_rows_hold_the_level():
    names = [
        "20 patients a side, 25 rows each",
        "200 single rows, 40 of them again",
        "AR(1), 0.5",
        "AR(1), 0.9",
        "every row three times",
        "B's rows three times",
    ]
    pvalues = {}
    for j, name in enumerate(names):
        runs = map(np.random.default_rng, 100 * j + np.arange(14))
        found = [bo.compare(*DEPENDENT_ROWS[name](r), rng=r, **QUICKLY) for r in runs]
        pvalues[name] = np.array([each.pvalue for each in found])
    assert_levels(pvalues)


@pytest.mark.parametrize("test", [bo.mmd_test, bo.phase_test, bo.asymmetry_test])
def test_the_plain_tests_find_the_unit(rng, test):
    x, y = subjects(rng, range(20), range(20, 40))
    found, stated = (test(x, y, rng=0, groups=each) for each in (None, "patient_id"))
    assert found.details["design"] == "20 and 20 patients, by 'patient_id'"
    assert found.pvalue == stated.pvalue
    assert test(*patients(rng), rng=0).pvalue < 0.01


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("donor", False, "6 and 9 donors, by 'donor'"),
        ("userId", False, "6 and 9 users, by 'userId'"),
        ("Subject No.", True, "6 and 9 subjects, by 'Subject No.'"),
        ("cage_id", False, "6 and 9 cages, by 'cage_id'"),
        ("g", True, "6 and 9 groups, by 'g'"),
    ],
)
def test_an_identifier_gives_the_unit_and_its_noun(rng, name, text, expected):
    x, y = subjects(rng, range(6), range(6, 15), name=name, text=text)
    result = bo.compare(x, y, rng=0, **QUICKLY)
    assert f"Resampled as {expected}." in str(result)
    assert result.columns == ("u", "v")


def test_an_identifier_counts_though_it_is_not_chosen(rng, tmp_path, cli):
    x, y = map(pd.DataFrame, subjects(rng, range(8), range(8, 16)))
    expected = "8 and 8 patients, by 'patient_id'"
    assert unit_of(x, y, columns="u") == unit_of(x, y, exclude="patient_id") == expected
    assert unit_of(x.set_index("patient_id"), y.set_index("patient_id")) == expected
    x.to_csv(a := tmp_path / "a.csv", index=False)
    y.to_csv(b := tmp_path / "b.csv", index=False)
    assert expected in cli("compare", a, b, "--columns", "u")[1]
    assert "Resampled" not in cli("compare", a, b, "--independent")[1]
    assert "Resampled as 8 patients" in cli("independence", a, "--x", "u", "--y", "v")[1]


def test_groups_whose_name_says_nothing_are_known_by_their_effects(rng):
    found = [unit_of(*subjects(rng, name="g", text=False)) for _ in range(10)]
    assert found.count("20 and 20 groups, by 'g'") >= 7


@pytest.mark.parametrize(
    "levels", [["UA", "AA", "DL"], [f"site {i}" for i in range(12)], range(12)]
)
def test_a_category_keeps_its_findings(rng, levels):
    effects, n = rng.normal(size=len(levels)), len(levels)
    codes = np.sort(rng.integers(n, size=600)), np.sort(rng.integers(-n, n, size=600).clip(0))
    x, y = ({"c": np.array(levels)[c], "u": effects[c] + rng.normal(size=600)} for c in codes)
    result = bo.compare(x, y, rng=0, **QUICKLY)
    assert result.settings["resampled"] == "rows"
    assert ("c",) in [each.columns for each in result.findings]


def test_the_same_patients_twice_are_pairs(rng):
    x, y = patients(rng)
    found, stated = bo.compare(x, y, rng=0), bo.compare(x, y, paired="patient_id", rng=0)
    assert found.settings["design"] == "40 patients, paired by 'patient_id'"
    assert (found.verdict, found.pvalue) == ("signal_differs", stated.pvalue)
    assert found.findings[0].size == pytest.approx(-1.5, abs=0.6)
    assert bo.compare(x, y, groups=False, rng=0).verdict == "no_difference"


@pytest.mark.parametrize(("first", "second"), [(slice(45), slice(5, 50)), (slice(50), slice(30))])
def test_partly_paired_patients_are_all_used(rng, first, second):
    x, y = patients(rng, 50)
    result = bo.compare(x := x[first], y := y.sort_index()[second], rng=0)
    assert (result.verdict, result.n_rows) == ("signal_differs", (len(x), len(y)))
    assert result.findings[0].size == pytest.approx(-1.5, abs=0.7)


def test_newcomers_who_differ_are_found_beside_pairs_who_do_not(rng):
    x, y = patients(rng, 200, change=0)
    result = bo.compare(x[:120], y.assign(kg=y.kg + 40 * (y.index >= 120)), rng=0)
    assert (result.verdict, result.settings["n_pairs"]) == ("signal_differs", 120)
    assert result.findings[0].size > 8


def test_sorted_rows_and_shared_row_numbers_are_still_rows(rng):
    def table(by):
        u, kind = rng.gamma(2, size=400), rng.integers(3, size=400)
        rows = pd.DataFrame({"u": u, "v": u + kind + rng.normal(size=400), "kind": kind})
        rows = rows.sort_values(by) if by else rows
        return rows.assign(kind=np.array([*"cab"])[rows.kind], row=np.arange(400))

    found = [unit_of(table(by), table(by)) for by in 5 * [None, "u", "kind", ["kind", "v"]]]
    found += [unit_of(*(table(by)[["v"]] for _ in "xy")) for by in 5 * ["u", "kind"]]
    assert found.count("") >= len(found) - 1


def test_sorted_files_one_under_another_are_still_rows(rng):
    def table():
        u = np.concatenate([np.sort(rng.normal(mean, size=50)) for mean in (2, 0, 1)])
        u[rng.integers(150, size=4)] = rng.normal(size=4)
        return {"u": u, "v": u + rng.normal(size=150)}

    assert [unit_of(table(), table()) for _ in range(10)].count("") >= 9


def test_a_series_is_cut_into_blocks_along_its_clock(rng):
    x, y = (pd.DataFrame(shuffled_series(rng, 0.8)) for _ in "xy")
    shuffled = bo.compare(x, y, rng=0, **QUICKLY)
    in_order = bo.compare(x.sort_values("time"), y.sort_values("time"), rng=0, **QUICKLY)
    assert "in order of 'time'" in shuffled.settings["design"]
    assert shuffled.pvalue == in_order.pvalue
    assert 25 <= in_order.settings["block_length"] <= 125
    assert bo.compare(x, y.assign(u=y.u + 2), rng=0).verdict == "signal_differs"


def test_rows_dealt_from_one_series_need_no_blocks(rng):
    rows, first = pd.DataFrame(shuffled_series(rng, 0.8, 1000)), rng.random((10, 1000)) < 0.5
    assert [unit_of(rows[each], rows[~each]) for each in first].count("") >= 8


def test_copies_are_one_unit_and_still_fail_their_check(rng):
    x, y = copied(rng, [3]), copied(rng, [3])
    result = bo.compare(x, y, rng=0, **QUICKLY)
    assert result.settings["n_units"] == [150, 150]
    assert [check.kind for check in result.checks] == ["repeated_rows"] * 2


def test_chance_ties_and_a_tables_own_copy_are_no_repeats(rng):
    for width in (1, 2, 4, 8):
        assert not unit_of(rng.poisson(2, (500, width)), rng.poisson(3, (300, width)))
    x = rng.normal(size=(300, 3))
    for y in (x, x + (rng.random(x.shape) < 0.01)):
        result = bo.compare(x, y, rng=0, **QUICKLY)
        assert (result.verdict, result.checks[0].kind) == ("no_difference", "shared_rows")


def test_many_groups_have_units_too(rng):
    arms = [pd.DataFrame(subjects(rng, range(i, i + 6))[0]).assign(arm=i) for i in (0, 6, 12)]
    result = bo.compare_groups(pd.concat(arms), "arm", rng=0)
    assert "Resampled as 18 patients" in str(result)
    assert result[0].settings["n_units"] == [6, 6]
    x, y = patients(rng)
    visits = pd.concat([x.assign(visit=0), y.assign(visit=1), y.assign(visit=2, kg=y.kg - 1)])
    assert bo.compare_groups(visits, "visit", rng=0).verdict == "signal_differs"


def test_blocks_that_were_found_refuse_no_option(rng):
    x, y, z = (pd.DataFrame({"u": ar1(rng, 0.9)[:, 0], "lab": lab}) for lab in "xyz")
    assert min(bo.compare(x.u, y.u, allow="gain", rng=0, **QUICKLY).settings["n_units"]) >= 12
    rows = pd.concat([x, y, z.assign(u=z.u + 5)]).assign(shift=rng.choice([*"ab"], 1500))
    assert bo.compare_groups(rows, "lab", strata="shift", rng=0).pvalue <= 0.05


def test_dependence_of_two_series_holds_the_level():
    runs = map(np.random.default_rng, range(55))
    tests = (bo.hsic_test(*ar1(r, 0.8, 200, 2).T, rng=r, **QUICKLY) for r in runs)
    assert_level([each.pvalue for each in tests])


def test_one_series_beside_independent_rows_needs_no_blocks(rng):
    assert bo.hsic_test(ar1(rng, 0.9), rng.normal(size=500)).details["resampled"] == "rows"


def test_pairs_by_position_must_agree_with_an_identifier(rng):
    x, y = patients(rng)
    with pytest.raises(bo.InputError, match="paired='patient_id'"):
        bo.compare(x, y.reset_index(drop=True), paired=True)


@pytest.mark.parametrize("option", ["strata", "groups", "weights"])
def test_a_series_is_matched_by_label(rng, option):
    x, y = (pd.DataFrame({"k": rng.integers(1, 9, 100), "u": rng.normal(size=100)}) for _ in "xy")
    x.u, y.u = x.u + x.k, y.u + y.k
    orders = (x.k, y.k), (x.k.sort_values(), y.k[::-1])
    a, b = (bo.compare(x[["u"]], y[["u"]], rng=0, **{option: each}, **QUICKLY) for each in orders)
    assert a.to_dict() == b.to_dict()
    with pytest.raises(bo.InputError, match="cannot be matched"):
        bo.compare(x[1:], y, **{option: (x.k[:-1].set_axis(x.index[1:] + 1), y.k)})


def test_two_indexes_in_another_order_are_matched_by_label(rng):
    x, y = (each.kg for each in patients(rng))
    a, b = (bo.compare(x, each, paired=True, rng=0) for each in (y, y.sort_index()))
    assert (a.pvalue, a.findings[0].size) == (b.pvalue, pytest.approx(b.findings[0].size))
    assert bo.hsic(x, y) == bo.hsic(x, y.sort_index())


def test_a_big_file_with_units_is_loaded_and_a_sketch_says_what_it_cannot(
    rng, tmp_path, monkeypatch
):
    x, y = map(pd.DataFrame, subjects(rng, range(20), range(20, 40)))
    x.to_csv(a := tmp_path / "a.csv", index=False)
    y.to_csv(b := tmp_path / "b.csv", index=False)
    monkeypatch.setattr(reading, "STREAM_CELLS", 1000)
    assert bo.compare(a, b, rng=0, **QUICKLY).settings["unit"] == "patients"
    assert "sketch" in bo.compare(a, b, groups=False, rng=0, **QUICKLY).settings["resampled"]
    note = bo.compare(iter([x]), iter([y]), rng=0, **QUICKLY).notes[0]
    assert (note.kind, "'patient_id'" in note) == ("serial", True)


def test_public_data(data):
    cells = pd.read_parquet(data / "cells" / "kang_cell_counts.parquet")
    assert unit_of(*(t for _, t in cells.groupby("condition"))) == "8 donors, paired by 'donor'"
    penguins = pd.read_csv(data / "two_sample" / "penguins.csv")
    for by in ("species", "sex", "year"):
        assert not unit_of(*[t for _, t in penguins.groupby(by)][:2])
