import numpy as np
import pandas as pd
import pytest

import bochner as bo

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
