"""`monitor` watches segments and the joint distribution, and names a fault as `compare` does."""

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from benchmarks.common import as_saved
from benchmarks.monitored_segments import FAULTS, flights, is_named, planted

WEB_IN_THE_NORTH = {"shop": "web", "region": "north"}


def days(first, n_days, n_rows=500):
    """Each day's weather moves every price and temperature. The dew point is never the higher."""
    rng = np.random.default_rng(first)
    n, day = n_days * n_rows, np.repeat(np.arange(n_days), n_rows)
    weather, size = rng.normal(size=(3, n_days))[:, day], rng.gamma(4, 1, n)
    temperature = 15 + 4 * weather[1] + 3 * rng.normal(size=n)
    columns = {
        "shop": rng.choice(["east", "west", "web"], n, p=[0.4, 0.3, 0.3]),
        "region": rng.choice(["north", "south"], n, p=[0.2, 0.8]),
        "size": size,
        "price": 10 * size + 5 * weather[0] + 2 * rng.normal(size=n),
        "temperature": temperature,
        "dew_point": temperature - rng.gamma(4, 0.5, n) * np.exp(weather[2] / 2),
        "returns": rng.poisson(2, n),
    }
    return pd.DataFrame(
        {"date": np.datetime64("2024-01-01") + (first + day).astype("m8[D]"), **columns}
    )


@pytest.fixture(scope="module")
def reference():
    return as_saved(bo.sketch(days(0, 40), time="date", rng=0))


@pytest.fixture(scope="module")
def winter(data):
    return as_saved(bo.sketch(flights().query("date < '2013-04-01'"), time="date", rng=0))


@pytest.mark.parametrize("fault", FAULTS[flights][:3], ids=lambda fault: fault[2])
def test_a_fault_in_one_airlines_flights_at_one_airport_is_named(winter, fault):
    april = flights().query("'2013-04-15' <= date <= '2013-04-30'")
    alarms = [c for c in bo.monitor(winter, planted(april, fault, None)) if c.findings]
    assert len(alarms) >= 0.8 * 16
    assert np.mean([is_named(c, fault, april) for c in alarms]) >= 0.8


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ((WEB_IN_THE_NORTH, "price", "+", 6), "shift", "typical values of"),
        ((WEB_IN_THE_NORTH, "price", "×", 100), "outliers", "far from its usual values, above"),
        ((WEB_IN_THE_NORTH, "returns", "blank", None), "missingness", "and 100% of this day"),
        ((WEB_IN_THE_NORTH, None, "gone", None), "share", "and 0% of this day"),
        (({"shop": "west"}, "price", "noise", 8), "spread", "Noise could explain it"),
    ],
    ids=lambda each: each if isinstance(each, str) and " " not in each else "",
)
def test_a_fault_in_a_segment_is_named_whatever_the_weather(reference, fault, kind, words):
    result = bo.monitor(reference, planted(days(40, 5), fault, np.random.default_rng(0)))
    found = [c.findings[0] for c in result if c.findings]
    named = [each for each in found if (each.kind, each.segment) == (kind, fault[0])]
    assert len(named) >= 4
    assert sum(words in each.description for each in named) == len(named)
    assert all(fault[1] in (None, *each.columns) for each in named)
    assert all(each.signal == (kind != "spread") for each in named)


def test_a_shift_has_its_size_and_its_plot_unless_segments_are_off(reference):
    rows = planted(days(40, 3), (WEB_IN_THE_NORTH, "returns", "+", 3), None)
    result, off = (bo.monitor(reference, rows, segments=on) for on in (True, False))
    assert np.median([c.findings[0].size for c in result]) == pytest.approx(3, abs=0.6)
    assert max(result[0].scores, key=result[0].scores.get) == "returns"
    assert result[0].plot().axes
    assert not any(each.segment for c in off for each in c.findings)


@pytest.mark.parametrize(
    "change",
    [
        lambda rows, _: rows.price + 40,
        lambda rows, _: rows.price * 3,
        lambda rows, rng: rows.price + rng.normal(0, 30, len(rows)),
        lambda rows, rng: rng.permutation(rows.price),
    ],
    ids=["offset", "gain", "noise", "shuffled"],
)
def test_a_change_in_all_rows_is_in_no_segment(reference, change):
    rows = days(40, 4)
    for each in bo.monitor(reference, rows.assign(price=change(rows, np.random.default_rng(0)))):
        assert ("price" in each.findings[0].columns, each.findings[0].segment) == (True, {})


def test_two_swapped_columns_break_their_order(reference):
    rows = days(40, 10)
    result = bo.monitor(
        reference, rows.assign(temperature=rows.dew_point, dew_point=rows.temperature)
    )
    assert result.verdicts == ["signal_differs"] * 10
    words = "'dew_point' is above 'temperature' in 0% of the reference and 100% of this day"
    assert all(any(words in each.description for each in c.findings) for c in result)


def test_what_no_column_or_pair_shows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(10_000, 3)), columns=[*"abc"]).eval("total = a + b")
    reference, new = bo.sketch(rows[:9000], every=300, rng=0), rows[9000:9900]
    tied = bo.monitor(reference, new.assign(c=new.c.abs() * np.sign(new.a * new.b)))
    assert all(c.findings[0].kind == "interaction" and "c" in c.findings[0].columns for c in tied)
    for each in bo.monitor(reference, new.assign(total=new.total + 0.05)):
        assert "total" in each.findings[0].columns
        assert abs(each.findings[0].size) == pytest.approx(0.05, rel=0.1)


@pytest.mark.parametrize("column", ["price", "returns"])
def test_another_unit_and_a_day_of_zeros_are_told_as_such(reference, column):
    today = days(40, 1)
    (scaled,), (zero,) = (
        bo.monitor(reference, today.assign(**{column: factor * today[column]}))
        for factor in (1000, 0)
    )
    assert (scaled.findings[0].kind, scaled.findings[0].size) == ("unit", pytest.approx(1000, 0.3))
    assert "only 0 occurs" in zero.findings[0].description
    assert [each.columns for each in (*scaled.findings, *zero.findings)] == [(column,)] * 2


def test_a_segments_change_can_be_accepted(reference):
    fault = (WEB_IN_THE_NORTH, "returns", "+", 5)
    accepted = reference.accept(planted(days(40, 3), fault, None))
    assert sum(bo.monitor(accepted, planted(days(43, 4), fault, None)).alarms) <= 1
    found = [c.findings[0] for c in bo.monitor(accepted, days(43, 4)) if c.findings]
    assert sum(each.segment == WEB_IN_THE_NORTH and each.size < -3 for each in found) >= 3
