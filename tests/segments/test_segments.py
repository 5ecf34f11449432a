import numpy as np
import pandas as pd
import pytest

import bochner as bo
from bochner.design.options import DesignOptions
from bochner.design.problem import Problem
from bochner.segments.discovery import discover

QUICKLY = {"n_resamples": 199, "rng": 0}
TRUE = {"shop": "c", "channel": "web"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def orders(rng, n=3000):
    items = rng.gamma(6, 2, n)
    return pd.DataFrame(
        {
            "shop": rng.choice([*"abcde"], n),
            "channel": rng.choice(["web", "phone", "desk"], n),
            "age": rng.integers(18, 90, n).astype(float),
            "items": items,
            "price": 10 * items + rng.normal(0, 5, n),
            "wait": rng.normal(30, 5, n),
        }
    )


def in_true(rows):
    return (rows.shop == "c") & (rows.channel == "web")


def changed(rows, name, values, where=in_true):
    return rows.assign(**{name: rows[name].mask(where(rows), values)})


CHANGES = {
    "shift": (lambda b, r: changed(b, "price", b.price + 12), "price", 12),
    "unit": (lambda b, r: changed(b, "wait", 60 * b.wait), "wait", 60),
    "spread": (lambda b, r: changed(b, "price", b.price + r.normal(0, 20, len(b))), "price", 20),
    "missingness": (
        lambda b, r: changed(b, "wait", b.wait.where(r.random(len(b)) < 0.5)),
        "wait",
        0.5,
    ),
    "pile_up": (lambda b, r: changed(b, "wait", 0), "wait", 1),
    "share": (lambda b, r: b[~in_true(b)], None, -1 / 15),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_the_first_finding_has_the_kind_the_rows_and_the_size(rng, kind):
    change, column, size = CHANGES[kind]
    b = change(orders(rng), rng)
    result = bo.compare(orders(rng), b, **QUICKLY)
    first = result.findings[0]
    assert (first.kind, first.segment) == (kind, TRUE)
    assert first.columns == ((column,) if column else (*TRUE,))
    assert first.size == pytest.approx(size, rel=0.25)
    assert first.signal == (kind != "spread")
    assert f"({in_true(b).sum()} rows" in first.description


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.1, 0.9), (0.45, 0.5, 0.05)])
def test_a_flag_in_numbers_makes_a_segment_as_a_category_does(rng, shares):
    a, b = (orders(rng).assign(flag=rng.choice(len(shares), 3000, p=shares)) for _ in "ab")
    b = changed(b, "wait", b.wait + 10, lambda rows: rows.flag == 0)
    first = bo.compare(a, b, **QUICKLY).findings[0]
    assert (first.kind, first.columns, first.segment) == ("shift", ("wait",), {"flag": 0})


def test_a_fault_in_a_segment_and_plain_noise_are_not_taken_for_proportional_noise(rng):
    b = orders(rng).assign(wait=rng.normal(130, 15, 3000))
    b = changed(b, "items", b["items"] / 40, lambda rows: rows.shop == "c")
    result = bo.compare(orders(rng).assign(wait=rng.normal(130, 10, 3000)), b, **QUICKLY)
    assert result.verdict == "signal_differs"
    assert not any("proportion" in str(note) for note in result.notes)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_shift_off_a_floor_is_no_loss_of_rows_but_a_cut_is(rng, sign):
    def first(change):
        a, b = (orders(rng, 1500).assign(delay=rng.exponential(size=1500)) for _ in "ab")
        a, b = (each.assign(delay=sign * each.delay) for each in (a, change(b)))
        return bo.compare(a, b, **QUICKLY).findings[0]

    shift, cut = first(lambda b: b.assign(delay=b.delay + 0.5)), first(lambda b: b[b.delay < 1.4])
    assert (shift.kind, shift.columns, shift.signal) == ("shift", ("delay",), True)
    assert cut.kind == "share"
    assert sorted(map(abs, cut.segment["delay"])) == [pytest.approx(1.4, abs=0.02), np.inf]


def test_cuts_are_found_and_are_round(rng):
    b = orders(rng, 6000)
    b = changed(
        b, "wait", b.wait + 15, lambda r: (r.age > 60) & (r["items"] <= 10) & (r.shop == "a")
    )
    first = bo.compare(orders(rng, 6000), b, **QUICKLY).findings[0]
    assert first.columns == ("wait",)
    assert first.segment == {
        "shop": "a",
        "age": (pytest.approx(60, abs=1), np.inf),
        "items": (-np.inf, pytest.approx(10, abs=0.3)),
    }
    assert first.segment["items"][1] == round(first.segment["items"][1], 2)


def test_new_values_of_a_discrete_column_are_a_segments_shift_and_no_pile_up(rng):
    a, b = (orders(rng).assign(stars=1.0 * rng.integers(3, size=3000)) for _ in range(2))
    b = changed(b, "stars", b.stars + 1.5, lambda rows: rows.age > 80)
    first = bo.compare(a, b, **QUICKLY).findings[0]
    assert (first.kind, first.columns, [*first.segment]) == ("shift", ("stars",), ["age"])


def test_two_columns_in_one_segment_and_a_second_segment_are_all_told(rng):
    b = orders(rng)
    b = changed(changed(b, "wait", b.wait + 10), "age", np.nan)
    b = changed(b, "price", b.price + 10, lambda r: r.shop == "a")
    told = [(each.columns, each.segment) for each in bo.compare(orders(rng), b, **QUICKLY).findings]
    for each in ((("wait",), TRUE), (("age",), TRUE), (("price",), {"shop": "a"})):
        assert each in told


def test_a_segment_shows_beside_a_change_in_all_rows(rng):
    b = orders(rng)
    b = changed(b.assign(wait=b.wait + 5), "wait", b.wait + 15)
    findings = bo.compare(orders(rng), b, **QUICKLY).findings
    assert [each.segment for each in findings if each.kind == "shift"][:2] == [{}, TRUE]


def test_the_search_can_be_turned_off(rng):
    a, b = orders(rng), CHANGES["unit"][0](orders(rng), rng)
    assert not any(each.segment for each in bo.compare(a, b, segments=False, **QUICKLY).findings)


def test_a_segment_outside_the_tolerance_fails_it(rng):
    b = orders(rng)
    result = bo.compare(orders(rng), changed(b, "wait", b.wait + 10), tolerance=0.3, **QUICKLY)
    assert result.within_tolerance is False


def with_design(name, rng):
    """Return two tables that differ only as the design allows, and its options."""
    a, b = orders(rng), orders(rng)
    if name == "paired":
        return a, a.assign(wait=a.wait + rng.normal(size=len(a))), {"paired": True}
    if name == "groups":
        for j, rows in enumerate((a, b)):
            rows["user"] = j * 1000 + (user := rng.integers(300, size=len(rows)))
            rows["wait"] += 3 * rng.normal(size=300)[user]
        return a, b, {"groups": "user"}
    if name == "weights":
        b = b[(b.wait < 33) | (rng.random(len(b)) < 0.3)]
        return a.assign(w=1.0), b.assign(w=np.where(b.wait < 33, 1, 1 / 0.3)), {"weights": "w"}
    if name == "allow":
        return a, b.assign(wait=b.wait + 100), {"allow": {"wait": "offset"}}
    b = b[rng.random(len(b)) < b.age / 90]
    a, b = (r.assign(wait=r.wait + r.age // 30 * 8, old=(r.age // 30).astype(str)) for r in (a, b))
    exclude = {"strata": "age", "given": "old"}[name]
    return a, b, {name: "age" if name == "given" else "old", "exclude": exclude}


@pytest.mark.parametrize("design", ["paired", "groups", "weights", "strata", "given", "allow"])
def test_a_segment_is_found_under_each_design(rng, design):
    a, b, options = with_design(design, rng)
    size = 1 if design == "paired" else 10
    first = bo.compare(a, changed(b, "wait", b.wait + size), **options, **QUICKLY).findings[0]
    assert (first.columns, first.segment, first.signal) == (("wait",), TRUE, True)
    assert first.size == pytest.approx(size, rel=0.3)


def found_in(a, b):
    problem = Problem.of_samples({"a": a, "b": b}, DesignOptions(groups=False))
    return [each for each in discover(problem) if each.pvalue < 0.01]


IN_ALL_ROWS = {
    "nothing": lambda b, r: b,
    "shift": lambda b, r: b.assign(items=b["items"] + 0.3),
    "gain": lambda b, r: b.assign(price=b.price * 1.02),
    "noise": lambda b, r: b.assign(items=b["items"] + r.normal(0, 2, len(b))),
    "rounding": lambda b, r: b.assign(items=(b["items"] / 5).round() * 5),
    "slope": lambda b, r: b.assign(wait=b.wait + (b.age - 54) / 20),
    "blanks": lambda b, r: b.assign(age=b.age.where(r.random(len(b)) > 0.03)),
}


def test_a_change_in_all_rows_is_no_segments(rng):
    found = [
        name
        for name, change in [*IN_ALL_ROWS.items()] * 3
        if found_in(orders(rng, 1500), change(orders(rng, 1500), rng))
    ]
    assert len(found) <= 2, found


def test_noise_in_a_segment_is_no_signal_in_any(rng):
    for _ in range(5):
        b = orders(rng)
        b = changed(b, "items", b["items"] + rng.normal(0, 8, len(b)), lambda r: r.age > 75)
        found = found_in(orders(rng), b)
        assert found[0].outcome.column == "items"
        assert not any(each.signal and each.pvalue < 1e-4 for each in found)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_and_offsets_do_not_matter(rng, scale):
    a, b = orders(rng), CHANGES["shift"][0](orders(rng), rng)
    plain = found_in(a, b)[0]
    other = found_in(*(each.assign(items=(each["items"] + 1e4) * scale) for each in (a, b)))[0]
    assert other.segment == plain.segment
    assert other.z == pytest.approx(plain.z, rel=1e-3)


def test_one_airlines_feed_at_one_airport(data):
    flights = pd.read_parquet(data / "designs/flights_2013.parquet")
    april = flights[flights.date.astype(str).str.startswith("2013-04")].sample(
        frac=1, random_state=0
    )
    a, b = april[::2], april[1::2]
    b = changed(b, "air_time", b.air_time + 30, lambda r: (r.carrier == "UA") & (r.origin == "LGA"))
    result = bo.compare(a, b, **QUICKLY)
    assert result.verdict == "signal_differs"
    first = result.findings[0]
    assert (first.columns, first.segment) == (("air_time",), {"carrier": "UA", "origin": "LGA"})
    assert first.size == pytest.approx(30, abs=3)
