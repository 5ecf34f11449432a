"""Monitoring periods against the reference's usual variation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bochner as bo
from benchmarks import monitoring
from benchmarks.common import as_saved
from bochner.embeddings.grid import Grid
from bochner.findings.columns import shift
from bochner.monitoring.measures import Measure
from bochner.monitoring.scores import Windows
from tests.level import assert_level

START = pd.Timestamp("2024-01-01")  # a Monday


def days(first, n_days, n_rows=300, seed=0):
    """Every day has offsets of its own, and a weekend has higher prices."""
    rng = np.random.default_rng([seed, first])
    day = np.repeat(np.arange(first, first + n_days), n_rows)
    own = 0.15 * rng.normal(size=(2, n_days))[:, day - first]
    size, shop = rng.gamma(4, 0.5, len(day)) + own[0], rng.choice(["east", "west", "web"], len(day))
    price = (
        size + 1.0 * (shop == "web") + rng.normal(size=len(day)) / 2 + own[1] + 1.5 * (day % 7 > 4)
    )
    return pd.DataFrame(
        {"date": START + pd.to_timedelta(day, "D"), "size": size, "price": price, "shop": shop}
    )


@pytest.fixture(scope="module")
def reference():
    return bo.sketch(days(0, 84), time="date", rng=0)


def assert_same_sums(first, second):
    assert_array_equal(first.keys, second.keys)
    for name, sums in first.sums.items():
        assert_allclose(sums, second.sums[name], rtol=1e-4, atol=2e-3)


@pytest.fixture(scope="module")
def references():
    """Independent ones, since days that are ranked against one reference share its luck."""
    return [bo.sketch(days(0, 35, 60, seed), time="date", rng=seed) for seed in range(1, 81)]


def next_day(references, change=lambda day, _: day, first=35):
    rng = np.random.default_rng(0)
    new = (change(days(first, 1, 60, seed), rng) for seed in range(1, 1 + len(references)))
    return [bo.monitor(*each)[0] for each in zip(references, new, strict=True)]


@pytest.mark.parametrize("first", [35, 40], ids=["Monday", "Saturday"])
def test_ordinary_days_hold_the_level(references, first):
    assert_level([each.pvalue for each in next_day(references, first=first)])


def test_levels_that_were_common_by_luck_raise_no_alarm_but_a_new_one_does():
    """Without an allowance for their choice, two days in three alarm."""
    alarms = []
    for seed in range(6):
        rows = monitoring.shops(np.random.default_rng(seed), 25, 1000)
        usual, new = bo.sketch(rows[:18_000], time="date", rng=0), rows[18_000:].copy()
        alarms += bo.monitor(usual, new).alarms
        new.iloc[::10, 1] = "new"
        assert all("'new'" in str(each.findings[0]) for each in bo.monitor(usual, new))
    assert np.mean(alarms) < 0.3


def test_noise_holds_the_level_of_the_signal(references):
    def noisy(day, rng):
        return day.assign(price=day.price + 2 * rng.laplace(size=len(day)))

    results = next_day(references, noisy)
    assert_level([each.signal_pvalue for each in results])
    assert np.mean([each.verdict != "no_difference" for each in results]) > 0.7


def test_the_rate_is_for_one_day_and_needs_periods(reference):
    assert "for one day, not for the series" in bo.monitor(reference, days(84, 2)).guarantee
    assert all(bo.monitor(days(0, 60), days(60, 7).groupby("date"), rng=0).alarms[5:])


@pytest.mark.parametrize("n_rows", [15, 10_000])
def test_a_period_of_another_size_is_unusual_first_in_that(reference, n_rows):
    """It is not exchangeable with the others, so its further findings have no exact level."""
    result = bo.monitor(reference, days(84, 20, n_rows))
    assert [c.findings[0].kind for c in result] == ["rows"] * 20
    assert sum(len(c.findings) > 1 for c in result) <= 5


BUGS = {
    "shift": (lambda d, r: {"size": d["size"] + 1.5}, "The mean of 'size' is"),
    "missingness": (lambda d, r: {"price": d.price.mask(r.random(300) < 0.1)}, "is missing in"),
    "unit": (lambda d, r: {"price": 1000 * d.price}, "as in another unit. The mean is"),
    "outliers": (lambda d, r: {"size": d["size"].mask(d.index % 30 == 0, -999)}, "values, below"),
    "category_shares": (
        lambda d, r: {"shop": d.shop.mask(d.index % 15 == 0, "app")},
        "such as 'app'",
    ),
    "dependence": (lambda d, r: {"size": r.permutation(d["size"])}, "robust correlation of"),
}


@pytest.mark.parametrize("kind", BUGS)
def test_a_bug_is_named_in_terms_of_the_usual(reference, kind):
    today, (change, words) = days(84, 1), BUGS[kind]
    changed = change(today, np.random.default_rng(0))
    (result,) = bo.monitor(reference, today.assign(**changed))
    first = result.findings[0]
    assert (first.kind, {*changed} <= {*first.columns}) == (kind, True)
    assert words in first.description
    assert "; on reference days it was" in first.description


def test_the_weekly_pattern_is_allowed_for(reference):
    monday_as_saturday = days(89, 1).assign(date=START + pd.Timedelta(days=91))
    (result,) = bo.monitor(reference, monday_as_saturday)
    assert "'price'" in result.findings[0].description
    assert "on reference Mondays" in result.findings[0].description


def test_a_unit_is_measured_against_like_days(reference):
    weekends = days(89, 2)
    found = bo.monitor(reference, weekends.assign(price=1000 * weekends.price))
    assert [c.findings[0].kind for c in found] == ["unit"] * 2
    assert [c.findings[0].size for c in found] == pytest.approx([1000] * 2, rel=0.2)


def test_noise_is_told_from_signal(reference):
    new, rng = days(84, 20), np.random.default_rng(0)
    noisy = new.assign(price=new.price + 2 * rng.laplace(size=len(new)))
    assert bo.monitor(reference, noisy).verdicts.count("noise_like") >= 16
    assert (
        bo.monitor(reference, noisy.assign(price=noisy.price + 3)).verdicts
        == ["signal_differs"] * 20
    )
    loose = new.assign(price=new.groupby(["date", "shop"]).price.transform(rng.permutation))
    assert bo.monitor(reference, loose, noise="independent").verdicts.count("signal_differs") >= 16


def test_a_bad_day_is_told_from_a_lasting_change(reference):
    new = days(84, 20)
    new.loc[new.date == "2024-03-28", "shop"] = "web"
    new.loc[new.date >= "2024-04-06", "size"] *= 1000
    result = bo.monitor(reference, new[new.date != "2024-04-01"])
    found = {e.start: (e.column, e.lasting, e.ongoing) for e in result.episodes}
    assert found["2024-03-28"] == ("shop", False, False)
    assert found["2024-04-01"] == ("(rows)", False, False)
    assert [e.start for e in result.episodes if e.lasting and e.ongoing] in (
        ["2024-04-06"],
        ["2024-04-05"],
        ["2024-04-04"],
    )
    assert "There are no rows; reference days had 300" in str(result)
    assert (
        result.to_pandas().alarm.tolist() == result.to_polars()["alarm"].to_list() == result.alarms
    )
    assert json.loads(json.dumps(result.to_dict()))["episodes"]


def test_days_that_the_reference_lacks_too_are_no_alarm():
    weekdays = [each[each.date.dt.dayofweek < 5] for each in (days(0, 56), days(56, 14))]
    result = bo.monitor(weekdays[0], weekdays[1][weekdays[1].date != "2024-03-06"], time="date")
    assert [c.names[1] for c in result if not c.n_rows[1]] == ["2024-03-06"]
    assert len(result) == 10


def test_checks_and_the_tolerance_are_kept(reference):
    today = days(84, 1, 3000).assign(extra=1)
    today.loc[:50, "shop"] = "EAST"
    (result,) = bo.monitor(reference, today, tolerance={"size": 0.9})
    assert ({c.kind for c in result.checks}, result.within_tolerance) == (
        {"gained_column", "spelling"},
        True,
    )
    moved = today.assign(size=today["size"] + 2)
    assert bo.monitor(reference, moved, tolerance={"size": 0.9}).within_tolerance is False


@pytest.mark.parametrize(
    "form",
    [
        "shuffled",
        "group-by",
        "chunks",
        "files",
        "partitions",
        "dask",
        "sketch",
        "20240325",
        "25/03/2024",
    ],
)
def test_every_form_of_new_data_gives_one_result(reference, tmp_path, form):
    new = days(84, 6)
    if form in ("files", "partitions"):
        for date, rows in new.groupby(new.date.astype(str)):
            folder = tmp_path / (f"date={date}" if form == "partitions" else "")
            folder.mkdir(exist_ok=True)
            rows.drop(columns=["date"] * (form == "partitions")).to_parquet(
                folder / f"{date}.parquet", index=False
            )
    forms = {
        "shuffled": lambda: new.sample(frac=1, random_state=0),
        "group-by": lambda: new.groupby("date"),
        "chunks": lambda: (new[i : i + 250] for i in range(0, len(new), 250)),
        "dask": lambda: pytest.importorskip("dask.dataframe").from_pandas(new, npartitions=4),
        "sketch": lambda: bo.sketch(new, like=reference),
        "20240325": lambda: new.assign(date=new.date.dt.strftime("%Y%m%d").astype(int)),
        "25/03/2024": lambda: new.assign(date=new.date.dt.strftime("%d/%m/%Y")),
    }
    found, expected = (
        bo.monitor(reference, each) for each in (forms.get(form, lambda: tmp_path)(), new)
    )
    assert [c.names for c in found] == [c.names for c in expected]
    assert [c.score for c in found] == pytest.approx([c.score for c in expected], rel=0.01)


def test_batches_without_times_are_the_next_periods(reference):
    plain = days(84, 1).drop(columns="date")
    result = bo.monitor(
        reference, {"good": plain, "none": plain[:0], "bad": plain.assign(size=0.0)}
    )
    assert ([c.names[1] for c in result], result.alarms[1:]) == (
        ["good", "none", "bad"],
        [True] * 2,
    )
    assert "weekly patterns are not allowed for" in str(result).replace("\n", " ")
    with pytest.raises(bo.InputError, match="but batch 2 has not"):
        bo.monitor(reference, [days(84, 1), plain])


@pytest.mark.parametrize(
    ("every", "names"),
    [
        ("hour", ["2024-01-31 23:00", "2024-02-01 00:00", "2024-02-05 00:00"]),
        ("Day", ["2024-01-31", "2024-02-01", "2024-02-05"]),
        ("week", ["week of 2024-01-29", "week of 2024-02-05"]),
        ("month", ["2024-01", "2024-02"]),
        (2, ["period 1", "period 2"]),
    ],
)
def test_periods_are_cut_and_named_by_the_calendar(every, names):
    times = np.array(["2024-01-31T23:59", "2024-02-01T00:00", "2024-02-05T00:30", "NaT"], "M8[s]")
    assert bo.sketch({"at": times, "u": [1, 3, 2, 4.5]}, time="AT", every=every).periods == names


def test_periods_can_be_numbered_or_counted_in_rows():
    rows = np.random.default_rng(0).normal(size=(6000, 2))
    assert bo.monitor(rows[:5000], rows[5000:] + 1, every=200).alarms == [True] * 5
    first = bo.sketch(rows[:4000], every=200, rng=0)
    assert_same_sums(
        first.merge(bo.sketch(rows[4000:], like=first)),
        bo.sketch(iter(np.split(rows, 5)), like=first),
    )
    table = {"run": np.arange(6000) // 200, "u": rows[:, 0]}
    assert bo.sketch(table, time="run").periods[-1] == "period 29"


def test_the_reference_merges_drops_its_oldest_and_is_saved(reference, tmp_path):
    later = days(84, 10).assign(shop=lambda d: d.shop.replace("web", "app"))
    rolled = reference.merge(
        *(bo.sketch(part, like=reference) for part in (later[::2], later[1::2]))
    ).last(30)
    bo.save(rolled, tmp_path / "reference")
    loaded, direct = (
        bo.load(tmp_path / "reference"),
        as_saved(bo.sketch([days(0, 84)[-6000:], later], like=reference)),
    )
    assert_same_sums(loaded, direct)
    assert (loaded.unseen, loaded.n_rows) == (direct.unseen, 9000)


def test_a_saved_reference_of_format_2_still_finds_a_shift():
    saved = bo.load(Path(__file__).parents[1] / "fixtures" / "format2-periods.npz")
    (result,) = bo.monitor(saved, days(21, 1).assign(size=lambda d: d["size"] + 3))
    assert (saved.n_rows, result.findings[0].columns) == (6300, ("size",))


def test_weights_count_as_copies_of_rows():
    rows = days(0, 3).assign(weight=np.tile([0, 1, 2], 300))
    weighted = bo.sketch(rows, time="date", weights="weight", rng=0)
    copies = bo.sketch(
        rows.loc[rows.index.repeat(rows.weight)].drop(columns="weight"), like=weighted
    )
    copies.sums["rows"][:, [0, 2]] = 200, 500
    assert_same_sums(weighted, copies)


def test_cells_by_group_are_the_cells_of_each_group():
    rng = np.random.default_rng(0)
    column = np.where(rng.random(500) < 0.1, np.nan, rng.gamma(2, size=500).round(1))
    grid, group, weights = Grid.fit(column, 10), rng.integers(3, size=500), rng.random(500)
    each = [grid.count(column[group == i], weights[group == i]) for i in range(4)]
    assert_allclose(grid.count_by(column, weights, group, 4), each, atol=1e-9)


def test_a_reference_period_is_scored_as_a_new_one_without_its_window():
    rng, keys = np.random.default_rng(0), np.arange(40)
    value, variance = rng.normal(size=(41, 1)), np.full((41, 1), 0.1)
    layout = Windows.of(keys, np.array([43]), ())
    usual = layout.score(Measure((), shift, (), value, variance)).baseline[0]
    for i in (0, 17, 39):
        rest = np.append(keys[(keys <= i - 4) | (keys >= i + 10)], i)
        alone = Windows.of(rest[:-1], np.array([99]), ()).score(
            Measure((), shift, (), value[rest], variance[rest])
        )
        assert usual[i] == pytest.approx(alone.new[0])


def test_a_daily_job_takes_two_commands(cli, tmp_path):
    old, today, saved, page = (tmp_path / n for n in ("old.csv", "today.csv", "usual", "page.html"))
    days(0, 40).to_csv(old, index=False)
    days(40, 1).assign(shop="<b>shut</b>").to_csv(today, index=False)
    assert (
        "in 40 day(s)"
        in cli("sketch", old, "--time", "date", "--columns", "shop,size", "-o", saved)[1]
    )
    status, out, _ = cli("monitor", saved, today, "--fail-on", "signal", "--html", page)
    assert (status, out.splitlines()[0]) == (
        1,
        "2024-02-10 is unusual in its signal, and 1 check(s) failed.",
    )
    assert ("<b>shut" in page.read_text("utf-8"), page.read_text("utf-8").count("<img")) == (
        False,
        2,
    )
    assert cli("monitor", old, old, "--time", "date", "--every", "day")[0] == 0
    cli("sketch", today, "--like", saved, "-o", tmp_path / "new")
    assert cli("merge", saved, tmp_path / "new", "-o", saved, "--keep", 30)[0] == 0
    assert bo.load(saved).periods[::29] == ["2024-01-12", "2024-02-10"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "date", "every": "month"}, r"has 1 month\(s\), and needs at least 5"),
        ({"time": "date", "every": "fortnight"}, "`every` must be one of"),
        ({"every": "day"}, "name their column of dates"),
        ({"time": "shop"}, "must hold"),
        ({"time": "size", "every": "day"}, "must hold dates"),
        ({"time": "date", "horizon": 365}, "leave out `horizon`"),
        ({"time": "date", "n_resamples": 99}, "`n_resamples` does not apply"),
        ({"time": "size", "every": 100}, "sort it by 'size'"),
    ],
)
def test_it_refuses_what_has_no_meaning(options, message):
    with pytest.raises(bo.InputError, match=message):
        bo.monitor(days(0, 30, 50), days(30, 2, 50), **options)


def test_sketches_with_and_without_periods_do_not_mix(reference):
    plain, new = bo.sketch(days(0, 2).drop(columns="date"), rng=0), days(84, 1)
    mistakes = {
        "has no periods": lambda: bo.monitor(plain, new, time="date"),
        "periods are fixed": lambda: bo.monitor(reference, new, every="week"),
        "different feature maps": lambda: bo.compare(reference, plain),
        "differ in their periods": lambda: reference.merge(plain),
        "no column 'date'": lambda: bo.sketch(new.drop(columns="date"), like=reference),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(bo.InputError, match=message):
            mistake()


def test_real_days_in_random_order_hold_the_level(data):
    """With 120 days as the reference and 120 as new, a rate of 0.25 has an sd of 0.056."""
    year = bo.sketch(monitoring.flights(), time="date", rng=0)
    order = np.random.default_rng(0).permutation(365)
    old, new = (year.take(np.sort(some)) for some in (order[:120], order[120:240]))
    found = [c.pvalue for c in bo.monitor(old, new) if c.n_rows[1]]
    assert 0.05 < np.mean(np.array(found) <= 0.25) < 0.25 + 2.75 * 0.056


def test_april_is_quiet_and_each_bug_is_named(data):
    table = monitoring.flights()
    usual = bo.sketch(table[table.date < "2013-04-01"], time="date", rng=0)
    april = table[table.date.dt.month == 4]
    assert sum(bo.monitor(usual, april).alarms) <= 5
    for column, bug in monitoring.BUGS.values():
        result = bo.monitor(usual, bug(april, np.random.default_rng(0)))
        assert sum(column in c.findings[0].columns for c in result) >= 27


@pytest.mark.parametrize("held_as", ["file", "str", "category"])
def test_the_reference_settles_whether_the_day_comes_first(reference, tmp_path, held_as):
    def written(rows, form):
        rows = rows.assign(date=rows.date.dt.strftime(form))
        if held_as != "file":
            return rows.astype({"date": held_as})
        rows.to_csv(tmp_path / "rows.csv", index=False)
        return tmp_path / "rows.csv"

    for form in ("%m/%d/%Y", "%d.%m.%Y 08:30"):
        usual = bo.sketch(written(days(0, 30, 30), form), time="date", rng=0)
        assert bo.monitor(usual, written(days(63, 1, 30), form))[0].names[1] == "2024-03-04"
    with pytest.raises(bo.InputError, match="may be 2024-04-03 or 2024-03-04"):
        bo.monitor(reference, written(days(63, 1), "%m/%d/%Y"))


def test_an_unusual_period_draws_its_own_number(reference):
    new = days(84, 3)
    new.loc[new.date == new.date.max(), "size"] += 5
    last = bo.monitor(reference, new[new.date != START + pd.Timedelta(85, "D")], rng=0)[-1]
    marked = last.plot().axes[0].lines[-1]
    assert (marked.get_label(), marked.get_xdata()[0]) == (last.names[1], 84 + 1)
    assert last.to_html().count("data:image/png") == 1
    with pytest.raises(bo.InputError, match="one plot"):
        last.plot("witness")


@pytest.mark.parametrize("written", ["%Y-%m-%d", "%m/%d/%Y", None])
def test_rows_that_are_counted_must_be_in_order_across_batches(written, tmp_path):
    def part(first, n_days):
        rows = days(first, n_days, 50)
        return rows.assign(date=rows.date.dt.strftime(written)) if written else rows

    options = {"time": "date", "every": 50, "rng": 0}
    usual = bo.sketch(part(0, 31), **options)
    early, late = part(31, 5), part(60, 5)  # of February and March, so day and month could swap
    assert len(bo.monitor(usual, [early, late])) == 10
    with pytest.raises(bo.InputError, match="sort it by 'date'"):
        bo.monitor(usual, [late, early])
    bo.save(usual.merge(bo.sketch(late, like=usual)), tmp_path / "usual")
    with pytest.raises(bo.InputError, match="sort it by 'date'"):
        bo.load(tmp_path / "usual").merge(bo.sketch(early, like=usual))


def test_order_is_checked_past_a_gap_and_between_big_parts():
    late, early = days(30, 30, 400), days(0, 30, 400)
    gap = pd.concat([late[:100], late[:1].assign(date=pd.NaT), early[:100]])
    for data in ([late, early], gap):
        with pytest.raises(bo.InputError, match="sort it by 'date'"):
            bo.sketch(data, time="date", every=400)


def test_a_stuck_column_fails_a_check_but_the_weekday_does_not():
    old, new = (
        rows.assign(weekday=rows.date.dt.day_name(), version=1.5)
        for rows in (days(0, 28, 100), days(28, 3, 100))
    )
    new.loc[100:199, "size"], new.loc[200:, "version"] = 2.25, 1.75
    found = [
        [(c.kind, *c.columns) for c in day.checks] for day in bo.monitor(old, new, time="date")
    ]
    assert found == [[], [("stuck", "size")], [("constant", "version")]]
