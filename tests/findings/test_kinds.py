"""Each kind of change gets one name, whether the data comes as rows, a stream or a sketch."""

import numpy as np
import pandas as pd
import pytest

import bochner as bo

DAYS, ROWS = 40, 400


def table(seed, n_rows):
    rng = np.random.default_rng(seed)
    size, shop = rng.gamma(4, 0.5, n_rows), rng.choice(["east", "west", "web"], n_rows)
    return pd.DataFrame(
        {
            "size": size,
            "price": size + rng.normal(size=n_rows) / 2,
            "shop": shop,
            "error": rng.normal(size=n_rows),
            "count": rng.poisson(9, n_rows),
            "amount": rng.lognormal(6, 1.2, n_rows).round(),
        }
    )


def every(n, value):
    return lambda column: column.mask(column.index % n == 0, value)


def noisy(column):
    return column + 1.5 * np.random.default_rng(0).normal(size=len(column))


CHANGES = {  # the column, what happens to it, the kind, and words with {A} and {B} for the samples
    "times 1,000": ("size", lambda c: 1000 * c, "unit", "times as large in {B} as in {A}"),
    "over 1,000": ("size", lambda c: c / 1000, "unit", "times as large in {A} as in {B}"),
    "about 0, times 1,000": ("error", lambda c: 1000 * c, "unit", "as in another unit"),
    "skewed, times 1,000": ("amount", lambda c: 1000 * c, "unit", "as in another unit"),
    "skewed, over 1,000": ("amount", lambda c: c / 1000, "unit", "as in another unit"),
    "counts times 60": ("count", lambda c: 60 * c, "unit", "as in another unit"),
    "shifted": ("size", lambda c: c + 1.5, "shift", "higher in {B}"),
    "shifted far": ("amount", lambda c: c + 1e6, "shift", "higher in {B}"),
    "counts shifted a little": ("count", lambda c: c + 1.5, "shift", "higher in {B}"),
    "noisy": ("error", noisy, "spread", "{B} has extra spread of sd 1."),
    "rounded": ("size", lambda c: c.round(1), "rounding", "{B} is rounded to 0.1 in 'size'"),
    "a default": ("size", every(5, 2.25), "pile_up", "piles up at one value: it is "),
    "some zeros": ("count", every(6, 0), "pile_up", "piles up at one value: it is 0 in"),
    "a limit": ("size", lambda c: c.clip(1.5), "pile_up", "piles up at one value"),
    "a count of 0": ("count", lambda c: 0 * c, "distinct_values", "in {B}: 1 (only 0 occurs)"),
    "an amount of 0": ("amount", lambda c: 0 * c, "distinct_values", "in {B}: 1 (only 0 occurs)"),
    "a code": ("size", every(20, -999), "outliers", "far from its usual values, below"),
    "blanks": ("price", every(10, np.nan), "missingness", "missing in 0% of {A} and 10% of {B}"),
    "a new level": ("shop", every(10, "app"), "category_shares", "'app'"),
    "a lost level": ("shop", lambda c: c.replace("web", "east"), "category_shares", "lost a level"),
    "one level": (
        "shop",
        every(1, "app"),
        "distinct_values",
        "'app' occurs), against 3 in as many",
    ),
    "shuffled": ("price", lambda c: c.to_numpy()[::-1], "dependence", "correlation of"),
}


@pytest.fixture(scope="module")
def sources():
    """Ways to compare new rows with one reference, and what each calls the two samples."""
    old = table(0, DAYS * ROWS)[: 3 * ROWS]
    sketched, periods = bo.sketch(old, rng=0), bo.sketch(table(0, DAYS * ROWS), every=ROWS, rng=0)
    quickly = {"n_resamples": 199, "alpha": 0.01, "rng": 0}

    def streamed(new):
        return bo.compare(iter([old[:500], old[500:]]), iter([new[:150], new[150:]]), **quickly)

    return {
        "rows": (lambda new: bo.compare(old, new, **quickly), "A", "B"),
        "stream": (streamed, "A", "B"),
        "sketch": (lambda new: bo.compare(sketched, new, **quickly), "A", "B"),
        "periods": (lambda new: bo.monitor(periods, new)[0], "the reference", "this period"),
    }


def changed(name):
    """Change some of the reference's own rows, so that nothing else differs by chance."""
    column, change, *_ = CHANGES[name]
    new = table(0, DAYS * ROWS)[: 3 * ROWS : 3].reset_index(drop=True)
    return new.assign(**{column: change(new[column])})


@pytest.mark.parametrize("name", CHANGES)
def test_every_source_leads_with_the_same_finding(sources, name):
    column, _, kind, words = CHANGES[name]
    leading = set()
    for source, (run, a, b) in sources.items():
        first = run(changed(name)).findings[0]
        assert (first.kind, column in first.columns) == (kind, True), source
        assert words.format(A=a, B=b).lower() in first.description.lower(), source
        leading.add(frozenset(first.columns))
    assert len(leading) == 1


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("times 1,000", 1000),
        ("skewed, over 1,000", 1e-3),
        ("shifted", 1.5),
        ("noisy", 1.5),
        ("rounded", 0.1),
        ("blanks", 0.1),
    ],
)
def test_a_period_has_the_size_that_compare_gives(sources, name, size):
    assert sources["periods"][0](changed(name)).findings[0].size == pytest.approx(size, rel=0.2)


@pytest.mark.parametrize("name", ["a count of 0", "an amount of 0"])
def test_a_column_that_is_0_all_day_is_said_to_be_0(sources, name):
    first = sources["periods"][0](changed(name)).findings[0]
    text = " ".join(each.description for each in (first, *first.echoes))
    assert "The mean is 0;" in text
    assert not any(words in text for words in ("multiple of", "between", "e-"))


@pytest.mark.parametrize("value", [0.3, 7.77, -5, 9999])
def test_a_stuck_column_is_named_with_its_value(sources, value):
    first = sources["periods"][0](table(1, ROWS).assign(size=float(value))).findings[0]
    assert f"(only {value} occurs)" in first.description


def test_a_unit_is_named_where_values_crowd_together():
    """Distances between a few cities: an error of 1% in the factor puts them all out of line."""

    def kind(rng):
        x, y = rng.choice(rng.gamma(2, 500, 12).round(), (2, 2000)) + rng.integers(
            5, size=(2, 2000)
        )
        return bo.compare(x, 1.609 * y, n_resamples=99, rng=rng).findings[0].kind

    assert sum(kind(np.random.default_rng(seed)) == "unit" for seed in range(8)) >= 6


def test_a_unit_for_only_some_rows_is_no_change_of_unit(sources):
    new = table(1, ROWS)
    new["amount"] *= np.where(new.index % 5 < 3, 1000, 1)
    assert "unit" not in {each.kind for each in sources["periods"][0](new).findings}
