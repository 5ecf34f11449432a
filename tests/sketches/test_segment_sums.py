"""A sketch's sums for cells: what they are, how they merge, and what `compare` finds in them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import bochner as bo
from benchmarks.common import as_saved
from benchmarks.monitored_segments import rows_of
from bochner.data.table import as_table
from bochner.segments.sketched import SketchedSegments
from bochner.sketches.disclosure import protected
from bochner.sketches.segments import FAR, FREQUENCY, Aspect
from tests.level import assert_level

pytestmark = pytest.mark.filterwarnings("ignore::bochner.DataWarning")
WEB_IN_THE_NORTH = {"shop": "web", "region": "north"}


def orders(n, seed=0):
    """A price varies by 20, but by 2 given the size. 4% of the rows are of the web in the north."""
    rng = np.random.default_rng([seed, n])
    shop = rng.choice(["east", "west", "web"], n, p=[0.5, 0.3, 0.2])
    region, size = rng.choice(["north", "south"], n, p=[0.2, 0.8]), rng.gamma(4, 1, n)
    price = 10 * size + 5 * (shop == "web") + 2 * rng.normal(size=n)
    price[rng.random(n) < 0.03] = np.nan
    return pd.DataFrame({"shop": shop, "region": region, "size": size, "price": price})


@pytest.fixture(scope="module")
def first():
    return bo.sketch(orders(4000), rng=0)


def compared(a, rows, **options):
    return bo.compare(a, rows, n_resamples=99, rng=0, n_jobs=1, **options)


def test_each_segment_has_the_sums_of_its_rows():
    rows = orders(3000).assign(w=np.arange(3000) % 3 + 1.0)
    made = bo.sketch(iter([rows[:1000], rows[1000:]]), weights="w", rng=0)
    own, encoding = made.segment_map, made.features.encoding
    j = own.numbers.numeric.index("price")
    x = ((rows.price - own.numbers.center[j]) / own.numbers.scale[j]).clip(-FAR, FAR)
    assert {1, 2} <= {*own.segments.n_conditions}
    for i in range(0, len(own.segments.boxes), 5):
        inside = rows_of(rows, own.conditions(i, encoding))
        for power, sums in enumerate(own.segments.members[i] @ made.cells, 1):
            found, weight = own.read(sums), rows.w[inside] ** power
            assert_allclose(found.weight, weight.sum())
            assert_allclose(found.missing[own.columns.index("price")], weight @ x[inside].isna())
            for harmonic in (1, 2):
                wave = j + (harmonic - 1) * len(own.owners)
                expected = np.nansum(weight * np.exp(1j * harmonic * FREQUENCY * x[inside]))
                assert_allclose(found.cos[wave] + 1j * found.sin[wave], expected, atol=0.01)


@pytest.mark.parametrize("gaps", [0, 0.01])
def test_cells_have_the_same_sums_through_crossed_partitions_as_alone(gaps):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 17)).astype(np.float32)  # more waves than one vector has
    x[:, 1], x[rng.random(x.shape) < gaps] = x[:, 0] + x[:, 1] / 4, np.nan
    like, table = bo.sketch(x[:2000], rng=0), as_table(x, "x")
    own, encoding = like.segment_map, like.features.encoding
    (crossed,) = own.sum(table, encoding, None, np.zeros(len(x), int), 1)
    assert_allclose(
        own.sum(table, encoding, None, np.arange(len(x)) % 400, 400).sum(0), crossed, atol=1e-8
    )
    z = (x - own.numbers.center) / own.numbers.scale
    z = np.c_[z.clip(-FAR, FAR), own.regression.residuals(z.T, {}).T]
    waves = np.nan_to_num(np.exp(1j * FREQUENCY * np.c_[z, 2 * z]))
    for cell, found in zip(own.cells[::7], map(own.read, crossed[::7]), strict=True):
        inside = np.ones(len(x), bool)
        for key, code in ((own.keys[k], code) for k, code in cell if k >= 0):
            values = x[:, int(key.name)].astype(float)
            inside &= (np.searchsorted(key.bounds, values) == code) & ~np.isnan(values)
        assert found.weight == inside.sum()
        assert_allclose(found.cos + 1j * found.sin, waves[inside].sum(axis=0), atol=0.02)


def test_a_residual_is_as_narrow_as_the_noise(first):
    assert first.segment_map.scales[first.segment_map.waves_of("price")[1]] == pytest.approx(2, 0.1)


FAULTS = {
    "shift": (lambda rows, own, _: rows.assign(price=rows.price + 4 * own), "price", 4),
    "spread": (
        lambda r, own, rng: r.assign(price=r.price + own * rng.normal(0, 4, 4000)),
        "price",
        4,
    ),
    "missingness": (lambda rows, own, _: rows.assign(price=rows.price.mask(own)), "price", 0.97),
    "outliers": (lambda rows, own, _: rows.assign(price=rows.price + 999 * own), "price", 1),
    "share": (lambda rows, own, _: rows[~own], "region", -0.04),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_saved_sketches_show_a_fault_and_its_segment(first, kind):
    rows, (fault, column, size) = orders(4000, 1), FAULTS[kind]
    rows = fault(rows, rows_of(rows, WEB_IN_THE_NORTH), np.random.default_rng(0))
    found = compared(as_saved(first), as_saved(bo.sketch(rows, like=first, rng=0))).findings[0]
    assert (found.kind, found.segment, column in found.columns) == (kind, WEB_IN_THE_NORTH, True)
    assert (found.size, found.signal) == (pytest.approx(size, rel=0.3), kind != "spread")


@pytest.mark.parametrize(
    "options", [{}, {"strata": "day"}, {"weights": "day"}, {"allow": "offset"}]
)
def test_streams_show_a_segment_under_their_options(options):
    x, y = (orders(4000, seed).assign(day=np.arange(4000) % 2 + 1) for seed in (0, 1))
    y["price"] += 4 * rows_of(y, WEB_IN_THE_NORTH) + 30 * ("allow" in options)
    found = compared(iter([x]), iter([y[:999], y[999:]]), **options).findings[0]
    assert (found.columns, found.segment, found.signal) == (("price",), WEB_IN_THE_NORTH, True)


CHANGES_IN_ALL_ROWS = {
    "offset": lambda rows, _: rows.price + 3,
    "gain": lambda rows, _: rows.price * 1.1,
    "noise": lambda rows, rng: rows.price + rng.normal(0, 10, len(rows)),
    "shuffled": lambda rows, rng: rng.permutation(rows.price),
}


@pytest.mark.parametrize("change", CHANGES_IN_ALL_ROWS.values(), ids=CHANGES_IN_ALL_ROWS)
def test_a_change_in_all_rows_is_in_no_segment(first, change):
    rows = orders(4000, 1)
    findings = compared(first, rows.assign(price=change(rows, np.random.default_rng(0)))).findings
    assert [each.segment for each in findings] == [{}] * max(len(findings), 1)


def test_a_cells_pvalue_holds_its_level_in_saved_sketches(first):
    """Each aspect of each shop is one test. Different shops have different rows."""
    own, pvalues = first.segment_map, []
    shops = np.flatnonzero(own.keyed_by("shop") & (own.cells[:, 1, 0] < 0))
    aspects = [
        own.aspects.index(Aspect(how, "price", own.waves_of("price")[1]))
        for how in ("location", "spread")
    ]
    for seed in range(1, 21):
        pair = (protected(bo.sketch(orders(n, seed), like=first, rng=0)) for n in (150, 900))
        with np.errstate(all="ignore"):
            cells = SketchedSegments(own, [tuple(pair)]).cells
            pvalues += [
                2 * norm.sf(cells.normal_scores(cells.gap / cells.error))[shops][:, aspects]
            ]
    assert_level(pvalues)


def test_segments_can_be_turned_off_or_named(first):
    rows = orders(4000, 1)
    rows["price"] += 4 * rows_of(rows, WEB_IN_THE_NORTH)
    assert not any(each.segment for each in compared(first, rows, segments=False).findings)
    assert bo.sketch(rows[:500], segments=False, rng=0).segment_map is None
    with pytest.raises(bo.InputError, match="`segments` are fixed"):
        bo.sketch(rows, like=first, segments="shop")
    with pytest.raises(bo.InputError, match="`segments` names 'region'"):
        bo.sketch(rows, segments="region", exclude="region")


def test_named_columns_come_first_within_the_budget():
    rng = np.random.default_rng(0)
    rows = (
        pd.DataFrame(rng.normal(size=(3000, 30)))
        .add_prefix("x")
        .assign(lot=np.arange(3000) % 40 * 3)
    )
    made = bo.sketch(rows.sample(frac=1, random_state=0), every=300, segments="lot", rng=0)
    own, encoding = made.plan.segment_map, made.plan.features.encoding
    assert {own.conditions(i, encoding)["lot"] for i in range(40)} == {*map(str, rows.lot)}
    assert 0.9 * 48_000 < made.sums["segments"][0].nbytes <= 48_000


@pytest.mark.parametrize("weight", [1.0, 4.0])
def test_no_difference_of_saved_cells_gives_a_row(first, weight):
    """One row is all that the shops' cells leave of the total."""
    own, errors = first.segment_map, []
    shops = own.keyed_by("shop") & (own.cells[:, 1, 0] < 0)
    for seed in range(12):
        rows = orders(200, seed).assign(w=weight)
        rows.loc[0, "shop"] = "kiosk"
        made = bo.sketch(rows, like=first, weights="w", rng=0)
        exact, saved = (
            own.read(s.cells[0, 0] - shops @ s.cells[0]) for s in (made, protected(made))
        )
        assert_allclose(np.hypot(exact.cos[0], exact.sin[0]), weight, rtol=1e-3)
        assert_array_equal(np.r_[saved.cos, saved.sin] % weight, 0)
        errors.append((saved.sin[0] - exact.sin[0]) / weight)
    assert np.std(errors) > 0.3  # a row's own sine has an sd of 0.44


def test_a_small_cell_keeps_only_its_counts(first):
    made = bo.sketch(orders(150), like=first, rng=0)
    before, after = (first.segment_map.read(each.cells[0]) for each in (made, protected(made)))
    small = before.weight[:, 0] < 10
    assert before.cos[small].any()
    assert not np.c_[after.present, after.cos, after.sin][small].any()
    assert_array_equal(after.weight, before.weight)
    assert_array_equal(protected(protected(made)).cells, protected(made).cells)


def test_a_map_with_other_cells_does_not_merge(first):
    with pytest.raises(bo.InputError, match="different feature maps"):
        first.merge(replace(bo.sketch(orders(4000), segments=False, rng=0), parts=()))
