"""Changes within the levels of a category, and changes of their mix."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bochner as bo
from benchmarks.cell_types import in_one_type, study
from bochner.comparison.from_rows import sum_rows
from bochner.comparison.pipeline import adjust
from bochner.comparison.reading import Roles
from bochner.design.options import DesignOptions
from bochner.two_sample import levels
from bochner.two_sample.question import Question
from bochner.two_sample.scoring import Schemes
from tests.level import assert_level

QUICKLY = {"n_resamples": 255, "search": "off", "n_jobs": 1, "rng": 0}
DONORS = {"groups": "donor"}
SMALL = {"cells": 150, "markers": 3}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def one_type(rng, **options):
    return study(rng, change=in_one_type(2), **SMALL | options)


def with_more(rng, tables):
    more = {
        "site": lambda t: rng.choice(["north", "south"], len(t)),
        "age": lambda t: rng.normal(size=len(t)),
        "w": lambda t: rng.uniform(1, 3, len(t)),
    }
    return [each.assign(**more) for each in tables]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strata": "type"},
        {"paired": True},
        {"given": "type"},
        {"segments": "type", "strata": "site"},
        {"segments": "type", "weights": "w"},
        {"segments": ["site", "type"], "given": "age"},
        {"segments": "type", "columns": ["m0"]},
        {"segments": "type", "groups": False, "columns": ["m0"]},
    ],
    ids=str,
)
def test_a_shift_in_one_rare_type_comes_first(rng, options):
    a, b = with_more(rng, one_type(rng, paired="paired" in options))
    result = bo.compare(a, b, **DONORS | options, **QUICKLY)
    first = result.findings[0]
    assert (first.columns, first.kind, first.segment) == (("m0",), "shift", {"type": "U"})
    assert first.size == pytest.approx(2, abs=0.7)
    assert f"Where 'type' is 'U' ({sum(b.type == 'U')} rows in B), the mean" in str(first)
    assert result.verdict == "signal_differs"
    assert "instrument" not in str(result)


def test_no_segment_is_searched_for_if_the_user_declines(rng):
    result = bo.compare(*one_type(rng), **DONORS, segments=False, **QUICKLY)
    assert not any(each.segment for each in result.findings)
    assert result.settings["segments"] is False


@pytest.mark.parametrize("allow", ["offset", ["offset", "gain"]], ids=str)
def test_an_instrument_hides_no_change_in_a_type(rng, allow):
    a, b = one_type(rng, donors=(14, 14))
    b["m0"] = b["m0"] * (1.3 if "gain" in allow else 1) + 5
    result = bo.compare(a, b, **DONORS, allow=allow, segments="type", **QUICKLY)
    assert result.findings[0].segment == {"type": "U"}
    assert str(result.findings[0]).startswith("Beyond what was allowed, where 'type' is 'U'")


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("spread", lambda rng, b, rows: b.assign(m1=b.m1 + 3 * rows * rng.normal(size=len(b)))),
        ("missingness", lambda rng, b, rows: b.assign(m1=b.m1.mask(rows & (b.age > 0)))),
        ("category_shares", lambda rng, b, rows: b.assign(site=b.site.mask(rows, "north"))),
    ],
)
def test_other_kinds_of_change_are_placed_in_their_type(rng, kind, change):
    a, b = with_more(rng, study(rng, (11, 11), cells=300, markers=2))
    result = bo.compare(a, change(rng, b, b.type == "V"), **DONORS, **QUICKLY)
    assert (kind, {"type": "V"}) in [(each.kind, each.segment) for each in result.findings[:2]]
    assert (result.verdict == "noise_like") <= (kind == "spread")


def test_a_change_in_two_categories_at_once_names_both(rng):
    a, b = with_more(rng, study(rng, **SMALL))
    b["m1"] += 3 * ((b.type == "V") & (b.site == "south"))
    first = bo.compare(a, b, **DONORS, **QUICKLY).findings[0]
    assert first.segment == {"type": "V", "site": "south"}


def test_a_flag_is_searched_as_a_category_is(rng):
    a, b = (each.assign(type=each.type == "U") for each in one_type(rng))
    first = bo.compare(a, b, **DONORS, **QUICKLY).findings[0]
    assert (first.columns, [*first.segment]) == (("m0",), ["type"])
    assert f"({b.type.sum()} rows in B)" in str(first)


def test_the_other_rows_have_their_own_shift_told(rng):
    a, b = study(rng, paired=True, change=lambda rng, x, kind: 1 + 3 * (kind == 0), **SMALL)
    first = bo.compare(a, b, **DONORS, paired=True, **QUICKLY).findings[0]
    x, y = (t[t.type != "U"].groupby(["type", "donor"]).m0.mean() for t in (a, b))
    rows = pd.concat([a, b]).query("type != 'U'").groupby("type").size()
    expected = np.average((y - x).groupby("type").mean(), weights=rows)
    assert f"over the other rows, it is {expected:.3g} higher" in str(first)


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_a_column_that_the_level_fixes_costs_no_power(rng, jitter):
    a, b = one_type(rng)
    for each in (a, b):
        each["fixed"] = 100.1 ** (each.type == "Z") + each.type.map(ord) / 7
        each["fixed"] += jitter * rng.normal(size=len(each))
    assert bo.compare(a, b, **DONORS, **QUICKLY).findings[0].segment == {"type": "U"}


def test_a_gain_in_all_rows_is_no_segments(rng):
    a, b = study(rng, paired=True, **SMALL)
    for each, gain in ((a, 1), (b, 1.3)):
        each["m0"] = gain * (each.m0 - each.groupby("type").m0.transform("mean"))
        each["m0"] += gain * 8 * (each.type == "U")
    result = bo.compare(a, b, **DONORS, paired=True, **QUICKLY)
    assert result.verdict == "signal_differs"
    assert not any(each.segment and each.kind == "shift" for each in result.findings)


def test_a_shift_in_all_rows_is_no_segments(rng):
    a, b = study(rng, change=lambda *_: 2, **SMALL)
    first = bo.compare(a, b, **DONORS, segments="type", **QUICKLY).findings[0]
    assert (first.columns, first.segment) == (("m0",), {})


@pytest.mark.parametrize("paired", [False, True])
def test_estimates_are_t_tests_on_the_means_of_the_donors_that_have_the_level(rng, paired):
    a, b = one_type(rng, paired=paired)
    a = a[(a.type != "U") | (a.donor != "d1")]
    result = bo.compare(a, b, **DONORS, paired=paired, segments="type", **QUICKLY)
    table = result.estimates.to_pandas().set_index(["segment", "column"])
    assert len(table) == 3 + 6 + 6 * 3
    assert table.qvalue.to_numpy() == pytest.approx(stats.false_discovery_control(table.pvalue))
    x, y = (t[t.type == "U"].groupby("donor").m0.mean() for t in (a, b))
    y = y[x.index] if paired else y
    test = stats.ttest_rel(y, x) if paired else stats.ttest_ind(y, x, equal_var=False)
    row = table.loc["type=U", "m0"]
    assert (row.a, row.b, row.n_a, row.n_b) == pytest.approx((x.mean(), y.mean(), len(x), len(y)))
    assert (row.low, row.high, row.pvalue) == pytest.approx((*test.confidence_interval(), test[1]))
    assert result.findings[0].interval == (row.low, row.high)
    medians = [t[t.type == "U"].groupby("donor").m0.median() for t in (a, b)]
    gap = (medians[1] - medians[0]).mean() if paired else medians[1].mean() - medians[0].mean()
    assert f"the median is {gap:.3g} higher" in str(result.findings[0])


def test_a_level_that_one_sample_lacks_has_no_difference(rng):
    a, b = study(rng, **SMALL)
    result = bo.compare(a, b[b.type != "Z"], **DONORS, segments="type", **QUICKLY)
    assert [each.pvalue for each in result.estimates if each.segment == "type=Z"] == [None] * 3
    assert "'type' has lost a level: it is 'Z'" in str(result.findings[0])
    assert result.plot("segments")


@pytest.mark.parametrize(
    "recode",
    [
        lambda t: t.map(ord) - ord("U"),
        lambda t: pd.Categorical(t.map(ord) - ord("U"), ordered=True),
    ],
    ids=["integers", "ordered"],
)
def test_a_named_column_is_a_category_whatever_it_holds(rng, recode):
    a, b = (each.assign(type=recode(each.type)) for each in one_type(rng))
    result = bo.compare(a, b, **DONORS, segments="type", **QUICKLY)
    assert result.findings[0].segment == {"type": "0"}


@pytest.mark.parametrize("options", [DONORS, {**DONORS, "paired": True}], ids=str)
def test_a_change_of_mix_is_one_finding_with_an_interval(rng, options):
    a, b = study(rng, times=4, paired="paired" in options, **SMALL)
    for each in (a, b):
        each["m1"] += 6 * (each.type == "U")
    result = bo.compare(a, b, **options, **QUICKLY)
    first = result.findings[0]
    assert (first.kind, first.columns) == ("category_shares", ("type",))
    assert first.size == pytest.approx(np.mean(b.type == "U") - np.mean(a.type == "U"), abs=0.02)
    assert first.interval[0] < first.size < first.interval[1]
    assert not any("m1" in each.columns for each in result.findings)
    assert "Offsets" not in str(result)


def test_a_mix_of_rows_accounts_for_its_own_effects_and_no_others(rng):
    def draw(share, shift):
        rare = rng.random(1500) < share
        x, y = 3 * rare + rng.normal(size=(2, 1500))
        return {"type": np.where(rare, "rare", "usual"), "x": x, "y": y + shift}

    result = bo.compare(draw(0.25, 0), draw(0.45, 0.5), **QUICKLY)
    found = {each.columns: each for each in result.findings}
    assert ("x",) not in found
    assert "That alone accounts for changes in 'x'" in str(found["type",])
    within = str(found["y",]).partition("within the levels of 'type', it is ")[2]
    assert float(within.split()[0]) == pytest.approx(0.5, abs=0.15)


def scheme_of(rng, a, b, **design):
    question = Question(segments="type")
    problem = Roles(DesignOptions(groups="donor", **design)).problem({"a": a, "b": b})
    sums = sum_rows(adjust(problem, question, rng), question.engine, rng, only_signal=True)
    return Schemes.of(sums.sources, sums.random_groups, sums.random_groups.draw(99, rng))


@pytest.mark.parametrize("paired", [False, True])
def test_the_statistic_is_a_function_of_students_t(rng, paired):
    a, b = study(rng, (6, 6 if paired else 9), paired=paired, **SMALL)
    scheme = scheme_of(rng, a, b, paired=paired).permuted
    pieces = levels.levels_in(scheme, levels.MEAN)[0]
    squares = levels.contrasts_in(pieces, levels.MEAN, scheme, slice(1)).observed[:, 0, 0]
    for cell, square in zip(pieces.partition.cells, squares, strict=True):
        x, y = (t[t.type == cell["type"]].groupby("donor").m0.mean() for t in (a, b))
        test = (stats.ttest_rel if paired else stats.ttest_ind)(x, y)
        explained = test.statistic**2 / (test.statistic**2 + test.df)
        expected = -(test.df - 0.5) * np.log(1 - 0.99 * explained)
        assert square == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_noise_and_another_mix_do_not_move_the_means_within_levels(rng):
    """The columns are independent, so each is a run of its own."""
    pvalues = []
    for _ in range(6):
        a, b = study(rng, (10, 5), times=3, cells=80, markers=60)
        markers = b.filter(regex="^m").columns
        b[markers] += rng.normal(0, 2, b[markers].shape)
        scores = levels.in_any_level(levels.MEAN, scheme_of(rng, a, b).flipped)
        pvalues += [*np.mean(scores >= scores[0], axis=0)]
    assert_level(pvalues)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segments": "m1"}, "Cut a column of numbers into ranges"),
        ({"segments": "tissue"}, "has no column 'tissue'"),
        ({"segments": "donor"}, "names the units"),
        ({"segments": "type", "exclude": "type"}, "both `segments` and `exclude`"),
        ({"segments": 1.5}, "must be True, False, or the names"),
    ],
)
def test_segments_without_meaning_are_refused(rng, options, message):
    with pytest.raises(bo.InputError, match=message):
        bo.compare(*study(rng, **SMALL), **DONORS, **options)


def test_the_plots_show_each_donor_and_each_level(rng):
    a, b = one_type(rng, paired=True)
    result = bo.compare(a, b, **DONORS, paired=True, segments="type", **QUICKLY)
    ax = result.plot("units").axes[0]
    for line, table in zip(ax.lines, (a, b), strict=True):
        means = table[table.type == "U"].groupby("donor").m0.mean()
        assert line.get_ydata() == pytest.approx(means.to_numpy())
        assert [each.get_text() for each in ax.get_xticklabels()] == [*means.index]
    sizes = result.plot("segments").axes[0].images[0].get_array()
    assert sizes.shape == (6, 3)
    assert sizes[0, 0] > 0
    page = result.to_html()
    assert "Each level in each column" in page
    assert "The donors behind the leading findings" in page


def test_ps6_in_b_cells_leads_the_stimulated_blood(data):
    cells = pd.read_parquet(data / "cells/bcr_xl.parquet")
    stimulated = cells.pop("condition") == "BCR-XL"
    a, b = cells[~stimulated], cells[stimulated]
    result = bo.compare(a, b, **DONORS, paired=True, segments="cell_type", **QUICKLY)
    leading = [(each.columns, each.segment["cell_type"]) for each in result.findings[:2]]
    assert leading == [(("pS6",), "B IgM-"), (("pS6",), "B IgM+")]
    assert "instrument" not in str(result)
    pairs = [each for each in result.estimates if each.segment and each.column[0] == "p"]
    assert len(pairs) == 112
    assert sum(each.qvalue <= 0.05 for each in pairs) >= 66
