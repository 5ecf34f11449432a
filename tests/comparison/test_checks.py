import warnings

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from bochner._compute.engine import Engine
from bochner.comparison.from_sketches import sum_sketches
from bochner.comparison.gate import fails
from bochner.data.table import as_table
from bochner.findings.checks import check_keys

QUICKLY = {"n_resamples": 19, "n_jobs": 1, "rng": 0}


def table(rng, n):
    columns = {"u": rng.normal(size=n), "n": rng.poisson(3, n)}
    return pd.DataFrame(columns | {"site": rng.choice(["north", "south"], n)})


@pytest.fixture
def tables():
    rng = np.random.default_rng(0)
    return table(rng, 300), table(rng, 300)


@pytest.mark.parametrize(
    ("change", "kind", "columns"),
    [
        (lambda a, b: b.drop(columns="n"), "lost_column", ("n",)),
        (lambda a, b: b.assign(extra=b.u**2), "gained_column", ("extra",)),
        (lambda a, b: b.assign(u=np.where(b.u > 0, "high", "low")), "type", ("u",)),
        (lambda a, b: b.assign(u=pd.date_range("2020", periods=300)), "type", ("u",)),
        (lambda a, b: b.assign(site=b.site.str.title()), "spelling", ("site",)),
        (lambda a, b: pd.concat([a[:150], b[:150]]), "shared_rows", ()),
        (lambda a, b: pd.concat([b, b]), "repeated_rows", ()),
        (lambda a, b: pd.concat([b, b, b]), "repeated_rows", ()),
        (lambda a, b: pd.concat([b, b[:60]]), "repeated_rows", ()),
    ],
)
def test_a_fault_fails_its_check_and_the_headline_says_so(tables, change, kind, columns):
    a, b = tables
    result = bo.compare(a, change(a, b), **QUICKLY)
    assert [(check.kind, check.columns) for check in result.checks] == [(kind, columns)]
    assert "1 check(s) failed" in str(result).splitlines()[0]
    assert "No difference was found" not in str(result) + result.to_html()
    with pytest.raises(AssertionError, match=kind):
        bo.assert_same(a, change(a, b), fail_on="checks", **QUICKLY)


def test_copies_are_found_in_both_samples_and_in_one_column(tables):
    x, y = (np.repeat(each.u.to_numpy(), 2) for each in tables)
    assert [check.kind for check in bo.compare(x, y, **QUICKLY).checks] == ["repeated_rows"] * 2


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n, shift: rng.poisson(3 + 5 * shift, (n, 3)),
        lambda rng, n, shift: rng.integers(300, size=n) + 200 * shift,
        lambda rng, n, shift: (rng.random((n, 8)) < 0.05 + 0.2 * shift) * rng.random((n, 8)),
    ],
)
def test_rows_that_agree_by_chance_fail_nothing(draw):
    for seed, rng in enumerate(map(np.random.default_rng, range(12))):
        x, y = draw(rng, 400, 0), draw(rng, [60, 400, 900][seed % 3], seed % 2)
        assert not bo.compare(x, y, **QUICKLY).checks


def test_a_table_with_copies_of_its_own_splits_cleanly():
    for rng in map(np.random.default_rng, range(12)):
        whole = rng.permutation(np.repeat(rng.normal(size=(300, 2)), rng.integers(1, 4, 300), 0))
        assert not bo.compare(whole[:200], whole[200:], **QUICKLY).checks


def test_levels_that_differ_in_case_on_both_sides_are_meant():
    x, y = ({"genotype": g} for g in np.random.default_rng(1).choice(["AA", "Aa", "aa"], (2, 90)))
    assert not bo.compare(x, y, **QUICKLY).checks


def test_sketches_check_columns_and_say_what_they_cannot(tables):
    a, b = tables
    with pytest.warns(bo.DataWarning, match="'row'"):
        reference = bo.sketch(a.assign(row=a.index), rng=0)
    result = bo.compare(reference, b.assign(extra=1.5), **QUICKLY)
    found = {(check.kind, *check.columns) for check in result.checks}
    assert found == {("lost_column", "row"), ("gained_column", "extra")}
    assert "cannot show repeated or shared rows" in result.notes[-1]


def test_assert_same_fails_on_signal_but_not_on_noise(tables):
    a, b = tables
    noisy = b.assign(u=b.u + 2 * np.random.default_rng(2).normal(size=300))
    assert bo.assert_same(a, noisy, alpha=0.01).verdict == "noise_like"
    with pytest.raises(AssertionError, match="noise_like"):
        bo.assert_same(a, noisy, fail_on="any", alpha=0.01)
    with pytest.raises(AssertionError) as failure:
        bo.assert_same(a, moved := b.assign(u=b.u + 1))
    assert str(failure.value) == str(bo.compare(a, moved, rng=0))
    with pytest.raises(bo.InputError, match="fail_on"):
        bo.assert_same(a, b, fail_on="everything")


def as_sketch(rows):
    with warnings.catch_warnings(action="ignore", category=bo.DataWarning):
        return bo.sketch(rows, rng=0)


def as_stream(rows):
    return iter([rows[:100], rows[100:]])


SOURCES = pytest.mark.parametrize("source", [pd.DataFrame, as_sketch, as_stream])


@SOURCES
@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("u", 0.1, "'u' is stuck at 0.1 in B: all of its values are that, against none in A."),
        ("u", np.where(np.arange(300) % 3, 0.0, np.nan), "stuck at 0 in B: all of its"),
        ("n", np.where(np.arange(300) < 3, 5, 3), "stuck at 3 in B: 99% of its"),
        ("site", "north", "stuck at 'north' in B: all of its"),
        ("site", "(none)", "stuck at '(none)' in B: all of its"),
    ],
)
def test_a_stuck_column_fails_a_check(tables, source, column, value, words):
    a, b = tables
    (check,) = bo.compare(source(a), b.assign(**{column: value}), **QUICKLY).checks
    assert (check.kind, check.columns, words in check.description) == ("stuck", (column,), True)


def test_a_sensor_that_is_stuck_at_its_mean_passes_no_gate(cli, tmp_path):
    a = pd.DataFrame(np.random.default_rng(0).normal(20, 5, (1000, 2)), columns=["t", "u"])
    a, b = a[:500], a[500:].assign(t=20.0)
    with pytest.raises(AssertionError, match="'t' is stuck at 20 in B") as failure:
        bo.assert_same(a, b, n_resamples=99)
    assert "distinct values in B: 1 (only 20 occurs), against 500" in " ".join(
        str(failure.value).split()
    )
    a.to_csv(first := tmp_path / "a.csv", index=False)
    b.to_csv(second := tmp_path / "b.csv", index=False)
    assert cli("compare", first, second, "--fail-on", "checks")[0] == 1
    assert "stuck at 20 in A" in bo.compare(b, a, **QUICKLY).checks[0].description


def test_rare_events_dark_pixels_and_donors_of_one_sex_are_not_stuck(tables):
    a, b = tables
    assert not bo.compare(a.assign(event=a.index < 20), b.assign(event=False), **QUICKLY).checks
    assert not bo.compare(a.assign(u=1.0 * (a.index < 5)), b, **QUICKLY).checks
    x, y = np.random.default_rng(0).normal(size=(2, 60, 40)).clip(0)
    y[:, 7] = 0
    assert not bo.compare(x, y, **QUICKLY).checks
    donor = np.arange(300) // 50
    a, b = a.assign(donor=donor, male=donor % 2), b.assign(donor=donor, male=1)
    assert not bo.compare(a, b, groups="donor", **QUICKLY).checks


@SOURCES
@pytest.mark.parametrize(("old", "new"), [("may", "june"), (202405, 202406), (0.5, 2.25)])
def test_a_constant_that_changed_fails_a_check_and_the_verdict_is_about_the_rest(
    tables, source, old, new
):
    a, b = tables[0].assign(month=old), tables[1].assign(month=new)
    options = QUICKLY | {"n_resamples": 199, "alpha": 0.01}
    result = bo.compare(source(a), b, **options)
    assert (result.verdict, result.columns) == ("no_difference", ("u", "n", "site"))
    assert "month" in result.left_out
    assert [c.description for c in result.checks] == [
        f"'month' is {old!r} in all of A, and {new!r} in all of B."
    ]
    moved = bo.compare(source(a), b.assign(u=b.u + 1), **options)
    assert moved.findings[0].columns == ("u",)


@pytest.mark.parametrize("rest", [("u", "n"), ("u",), ("high",)])
def test_a_constant_leaves_a_stratified_sketch_too(tables, rest):
    a, b = (t.assign(high=np.where(t.n > 3, "yes", "no"))[["site", *rest]] for t in tables)
    reference = bo.sketch(a.assign(month=5), strata="site", rng=0)
    result = bo.compare(reference, b.assign(month=6), **QUICKLY)
    assert (result.columns, [c.kind for c in result.checks]) == (rest, ["constant"])


def test_taking_a_constant_out_of_a_sketch_equals_never_having_had_it(tables):
    a, b = (t.assign(month=m, u=t.u.mask(t.n > 5)) for t, m in zip(tables, (5, 6), strict=True))
    first = bo.sketch(a, rng=0)
    sums = sum_sketches(first, bo.sketch(b, like=first), ("a", "b"), np.random.default_rng(0))
    table, part = as_table(b.drop(columns="month"), "b"), sums.values.parts[1]
    direct = sums.features.summarize(table, np.zeros(300, int), 1, Engine())
    for name in direct.sums:
        np.testing.assert_allclose(part.mean(name), direct.mean(name), atol=1e-4)


def test_a_constant_stays_if_it_is_asked_for_or_all_there_is_or_the_same(tables):
    a, b = tables[0].assign(month=5), tables[1].assign(month=6)
    for result in (
        bo.compare(a, b, columns=["u", "month"], **QUICKLY),
        bo.compare(a[["month"]], b[["month"]], **QUICKLY),
    ):
        assert (result.verdict, result.checks[0].kind) == ("signal_differs", "constant")
    assert not bo.compare(a.assign(month=0.1), b.assign(month=np.float32(0.1)), **QUICKLY).checks


def test_a_column_that_only_labels_the_groups_does_not_tell_them_apart():
    lab = np.repeat([1, 2, 3], 40)
    rows = {"lab": lab, "room": 10 * lab, "v": np.random.default_rng(0).normal(size=120)}
    result = bo.compare_groups(rows, "lab", alpha=0.01, rng=0, n_jobs=1)
    assert (result.verdict, [c.kind for c in result.checks]) == ("no_difference", ["constant"])


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("source", [pd.DataFrame, as_stream])
@pytest.mark.parametrize(
    ("key", "n_repeated"),
    [(int, 200), (int, 1), ("K{:04}".format, 200), ("K{}".format, 1), (lambda i: f"{i**3:x}", 20)],
)
def test_a_key_that_lost_its_uniqueness_fails_a_check(tables, source, key, n_repeated):
    a, b = tables
    a = a.assign(order_id=[*map(key, range(300))])
    b = b.assign(order_id=[key(300 + i % (300 - n_repeated)) for i in range(300)])
    (check,) = bo.compare(source(a), b, **QUICKLY).checks
    assert (check.kind, check.columns) == ("repeated_keys", ("order_id",))
    assert f"{n_repeated} of 300 rows of B repeat" in check.description


def test_keys_that_agree_by_chance_fail_nothing():
    for rng in map(np.random.default_rng, range(300)):
        a, b = (as_table({"user_id": rng.integers(10**5, size=n)}, "t") for n in (300, 600))
        assert not [*check_keys(a, b)]


@pytest.mark.parametrize(
    ("n_rows", "design"), [(30, {"groups": "who"}), (4, {"paired": "who"}), (30, {"by": "arm"})]
)
def test_too_few_units_head_the_summary_and_pass_no_gate(n_rows, design):
    who = np.arange(n_rows) % (4 if "paired" in design else 3)
    x, y = (
        pd.DataFrame({"who": who, "v": shift + np.random.default_rng(shift).normal(size=n_rows)})
        for shift in (0, 50)
    )
    if "by" in design:
        rows = pd.concat([x.assign(arm="a"), y.assign(arm="b", who=who + 3)])
        result = bo.compare_groups(rows, "arm", groups="who", **QUICKLY)
    else:
        result = bo.compare(x, y, **design, **QUICKLY)
    assert (result.verdict, result.checks[0].kind) == ("no_difference", "too_few_units")
    assert "too few" in str(result).splitlines()[0]
    assert all(fails(result, [word]) for word in ("signal", "any", "checks"))
