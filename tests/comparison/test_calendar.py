"""Periods in the user's zone, partial periods, and accepting a change."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bochner as bo
from benchmarks.common import as_saved

QUICK = {"segments": False, "rng": 0}


def events(start, n_days, zone=None, per_hour=15, seed=0):
    """The size grows in the course of the day, and evenings are for the web."""
    rng = np.random.default_rng([seed, pd.Timestamp(start).toordinal()])
    ends = pd.date_range(start, periods=n_days + 1, tz=zone)[[0, -1]]
    n = int((ends[1] - ends[0]) / pd.Timedelta("1h")) * per_hour
    at = ends[0] + pd.to_timedelta((np.arange(n) + rng.random(n)) * 3600 // per_hour, "s")
    hour, own = at.hour.to_numpy(), 0.1 * rng.normal(size=(2, 367))[:, at.dayofyear]
    shop = np.where(rng.random(n) < hour / 24, "web", "street")
    size, miles = rng.normal(hour / 6 + own[0]), rng.gamma(9, 1 + own[1] / 10)
    return pd.DataFrame({"at": at, "size": size, "miles": miles, "shop": shop})


def rows_by_period(sketch):
    return dict(zip(sketch.periods, sketch.sums["rows"][:, 0].tolist(), strict=True))


def alarmed(result, column):
    return [bool(c.findings) and column in c.findings[0].columns for c in result]


def assert_quiet(result):
    """By chance one period in twenty is above the limit, but not far above."""
    assert all(c.n_rows[1] and c.score < 1.5 * c.limit for c in result), result
    assert not result.checks


def written(rows, path):
    rows.to_csv(path, index=False) if path.suffix == ".csv" else rows.to_parquet(path)
    return path


FORMS = {
    "pandas": lambda rows, _: rows,
    "Polars": lambda rows, _: pl.from_pandas(rows),
    "Arrow": lambda rows, _: pa.table(rows),
    "Arrow in pandas": lambda rows, _: pa.table(rows).to_pandas(types_mapper=pd.ArrowDtype),
    "Parquet": lambda rows, folder: written(rows, folder / "rows.parquet"),
    "CSV": lambda rows, folder: written(rows, folder / "rows.csv"),
    "text": lambda rows, _: rows.assign(at=rows["at"].dt.strftime("%Y-%m-%dT%H:%M:%S%z")),
    "categories": lambda rows, _: rows.astype({"at": str}).astype({"at": "category"}),
    "objects": lambda rows, _: rows.astype({"at": object}).to_dict("records"),
    "shuffled chunks": lambda rows, _: (
        rows.astype({"at": str}).sample(frac=1, random_state=0)[i::5] for i in range(5)
    ),
    "index": lambda rows, _: rows.set_index("at"),
}


@pytest.mark.parametrize("form", FORMS)
def test_days_follow_the_clocks_of_any_source(form, tmp_path):
    rows = events("2024-11-02", 3, "America/New_York", 2)
    found = rows_by_period(bo.sketch(FORMS[form](rows, tmp_path), time="at", **QUICK))
    assert found == {"2024-11-02": 48, "2024-11-03": 50, "2024-11-04": 48}


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Asia/Kolkata", "+05:45"])
def test_a_named_zone_cuts_utc_and_unix_time(zone, cli, tmp_path):
    rows = events("2024-03-30", 3, zone, 2)
    expected = rows["at"].dt.strftime("%Y-%m-%d").value_counts().to_dict()
    utc = rows.assign(at=rows["at"].dt.tz_convert("UTC"))
    unix = rows.assign(at=rows["at"].map(pd.Timestamp.timestamp))
    assert rows_by_period(bo.sketch(unix, time="at", zone=zone)) == expected
    file, saved = written(utc, tmp_path / "utc.csv"), tmp_path / "saved"
    assert cli("sketch", file, "--time", "at", "--zone", zone, "-o", saved)[0] == 0
    assert rows_by_period(bo.sketch(utc, like=bo.load(saved))) == expected


def test_times_without_one_zone_are_cut_with_a_warning():
    rows = events("2024-01-01", 2, "America/New_York", 2)
    with pytest.warns(bo.DataWarning, match="count as Asia/Tokyo's own"):
        naive = bo.sketch(events("2024-01-01", 2, None, 2), time="at", zone="Asia/Tokyo")
    assert naive.periods == ["2024-01-01", "2024-01-02"]
    text, utc = (rows.assign(at=rows["at"].dt.tz_convert(z).astype(str)) for z in ("EST", "UTC"))
    with pytest.warns(bo.DataWarning, match="several zones"):
        assert len(bo.sketch(pd.concat([text, utc]), time="at").periods) == 3
    with pytest.warns(bo.DataWarning, match="not all in the reference's zone"):
        assert bo.sketch(utc, like=bo.sketch(text, time="at")).periods == naive.periods


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "at", "zone": "Berlin"}, "such as 'Europe/Berlin'"),
        ({"time": "at", "zone": "../x"}, "such as 'Europe/Berlin'"),
        ({"zone": "UTC"}, "name the times"),
        ({"time": "at", "every": 10, "zone": "UTC"}, "leave out `zone`"),
    ],
)
def test_a_zone_that_means_nothing_is_refused(options, message):
    with pytest.raises(bo.InputError, match=message):
        bo.sketch(events("2024-01-01", 2, "UTC", 2), **options)


def test_a_file_keeps_no_rows_time_and_no_sum_of_a_thin_hour():
    rows = events("2024-01-01", 2, "Europe/Berlin", 8)
    rows = rows[(rows["at"].dt.hour > 0) | (rows.index == 0)].astype({"at": str})
    saved = as_saved(bo.sketch(rows.assign(paid=rows["at"]), time="at", columns=["paid", "size"]))
    assert not any(about.offsets for about in saved.plan.details.values())
    assert saved.profile["moments"].any(axis=(1, 2)).tolist() == [False] + [True] * 23


def test_an_old_sketch_keeps_its_days_in_utc():
    saved = bo.load(Path(__file__).parents[1] / "fixtures" / "format2-periods.npz")
    rows = events("2024-02-01", 1, "America/New_York").rename(columns={"at": "date"})
    assert bo.sketch(rows.assign(price=1.0), like=saved).periods == ["2024-02-01", "2024-02-02"]
    with pytest.raises(bo.InputError, match="not cut in America/New_York"):
        bo.sketch(rows, like=saved, zone="America/New_York")


@pytest.mark.parametrize("every", ["day", "hour"])
@pytest.mark.parametrize("night", ["2024-03-31", "2024-10-27"])
def test_a_change_of_the_clocks_is_no_alarm(every, night):
    """The counts are so steady that one hour more or less would stand out."""
    old, new = (
        events(start, n, "Europe/Berlin", 40).astype({"at": str})
        for start, n in ((pd.Timestamp(night) - pd.Timedelta("6D"), 6), (night, 1))
    )
    new = new[: 200 if every == "hour" else None]
    result = bo.monitor(old, new, time="at", every=every, complete=True, **QUICK)
    assert all(c.n_rows[1] and c.scores["(rows)"] < 1 for c in result)
    assert len(result) == (1 if every == "day" else 5 if "03" in night else 4)


@pytest.fixture(scope="module")
def usual():
    return as_saved(bo.sketch(events("2024-01-01", 35, "Europe/Berlin"), time="at", rng=0))


@pytest.fixture(scope="module")
def week():
    return events("2024-02-05", 7, "Europe/Berlin")


def test_an_ordinary_local_day_is_one_quiet_period(usual, week):
    result = bo.monitor(usual, week.assign(at=week["at"].dt.tz_convert("UTC")))
    assert [c.n_rows[1] for c in result] == [360] * 7
    assert_quiet(result)


@pytest.mark.parametrize("hours", [3, 12, 12.6, 20])
def test_today_is_judged_on_what_has_come(usual, week, hours):
    so_far = week[: int(15 * hours)]
    assert_quiet(result := bo.monitor(usual, so_far))
    assert "judged by what that stretch of other days holds" in result.notes[0]
    assert alarmed(bo.monitor(usual, so_far.assign(miles=so_far.miles * 2)), "miles") == [True]


def test_a_week_of_dates_alone_may_be_partial():
    rows = events("2024-01-01", 20 * 7 + 3, per_hour=3)
    rows = rows.assign(
        at=rows["at"].dt.normalize(), size=rows["size"] + 3 * rows["at"].dt.dayofweek
    )
    old, new = rows[: -3 * 72], rows[-3 * 72 :]
    assert_quiet(bo.monitor(old, new, time="at", every="week", **QUICK))
    assert all(bo.monitor(old, new.assign(size=new["size"] + 6), time="at", every="week").alarms)


@pytest.mark.parametrize("length", ["0s", "8h"])
def test_days_that_start_at_will_are_not_taken_for_partial(length):
    rows, rng = events("2024-01-01", 29), np.random.default_rng(0)
    starts = pd.to_timedelta(rng.uniform(0, 12, 29).repeat(360), "h")
    rows["at"] = rows["at"].dt.normalize() + starts + rng.random(len(rows)) * pd.Timedelta(length)
    usual, today = bo.sketch(rows[:-360], time="at", **QUICK), rows[-360:]
    assert_quiet(result := bo.monitor(usual, today))
    assert not result.notes
    assert bo.monitor(usual, today[::2])[0].findings[0].kind == "rows"


def test_too_few_rows_by_noon_are_an_alarm(usual, week):
    assert bo.monitor(usual, week[:180:4])[0].findings[0].kind == "rows"


def test_a_feed_that_stopped_at_noon_alarms_once_the_day_is_over(usual, week):
    for result in (
        bo.monitor(usual, week[:720].drop(range(180, 360))),
        bo.monitor(usual, week[:180], complete=True),
        bo.monitor(usual, week[180:360]),
    ):
        assert "rows" in [each.kind for each in result[0].findings]


def test_data_may_be_split_or_windowed_at_any_time(usual, week):
    assert_quiet(bo.monitor(usual.merge(bo.sketch(week[:150], like=usual)), week[150:720]))
    assert_quiet(bo.monitor(usual, week[150:510]))


@pytest.mark.parametrize("options", [{"strata": "shop"}, {"allow": {"miles": "offset"}}])
def test_adjusted_periods_may_be_partial(week, options):
    old = events("2024-01-22", 14, "Europe/Berlin")
    assert_quiet(bo.monitor(old, week[:180], time="at", **QUICK, **options))


def test_the_sunday_before_whole_weeks_blinds_nothing():
    old, new = events("2023-12-31", 1 + 32 * 7, per_hour=2), events("2024-08-12", 70, per_hour=2)
    new["miles"] += 0.5 * new.miles.std()
    assert all(alarmed(bo.monitor(old, new, time="at", every="week", **QUICK), "miles"))


@pytest.mark.parametrize("kept", [np.s_[::72], np.s_[:100]], ids=["5 rows", "a morning"])
def test_a_broken_day_in_the_reference_does_not_blind_the_count(week, kept):
    old = events("2024-01-08", 28, "Europe/Berlin")
    old = pd.concat([old[:3600], old[3600:3960][kept], old[3960:]])
    result = bo.monitor(old, week[::2], time="at", **QUICK)
    assert [c.findings[0].kind for c in result] == ["rows"] * 7


@pytest.mark.parametrize("n_new", [1, 31])
def test_a_period_is_never_its_own_baseline(n_new):
    rows = events("2024-01-01", 31, per_hour=4)
    rows.loc[len(rows) - 96 :, "miles"] *= 3
    result = bo.monitor(rows, rows[-96 * n_new :], time="at", **QUICK)
    assert (len(result), alarmed(result, "miles")[-1]) == (n_new, True)
    assert sum(result.alarms) <= 6


CHANGES = {
    "km": ("miles", lambda rows: rows.assign(miles=1.609 * rows.miles)),
    "metres": ("miles", lambda rows: rows.assign(miles=1609 * rows.miles)),
    "a thousandth": ("miles", lambda rows: rows.assign(miles=rows.miles / 1000)),
    "renamed": ("shop", lambda rows: rows.replace({"shop": {"web": "app"}})),
    "gaps": ("miles", lambda rows: rows.assign(miles=rows.miles.mask(rows.index % 3 == 0))),
}


@pytest.mark.parametrize("name", CHANGES)
def test_an_accepted_change_is_usual_and_the_old_state_an_alarm(usual, week, name):
    (column, change), today, later = CHANGES[name], week[:360], week[360:1440]
    accepted = as_saved(usual.accept(change(today)))
    assert_quiet(bo.monitor(accepted, change(week)))
    assert all(alarmed(bo.monitor(accepted, later), column))
    shifted = change(later.assign(size=later["size"] + 1.5))
    assert all(alarmed(bo.monitor(accepted, shifted), "size"))


def test_an_accepted_change_outlasts_merging_and_forgetting(usual, week, cli, tmp_path):
    km, files = CHANGES["km"][1], [tmp_path / name for name in ("usual", "today")]
    first = pd.concat([week[:360], km(week[360:1080])])  # the change comes on the second day
    for sketch, file in zip((usual, bo.sketch(first, like=usual)), files, strict=True):
        bo.save(sketch, file)
    assert cli("merge", *files, "--accept", "--keep", 30, "-o", files[0])[0] == 0
    later, accepted = events("2024-02-08", 12, "Europe/Berlin"), bo.load(files[0])
    merged = bo.sketch(km(later[:3240]), like=accepted).merge(accepted)
    for reference in (accepted, merged, merged.last(14), merged.last(8)):
        assert_quiet(bo.monitor(reference, km(later[3240:])))
        found = [c.findings[0] for c in bo.monitor(reference, later[3240:])]
        assert [each.columns for each in found] == [("miles",)] * 3
    back = merged.accept(later[3240:3600])
    assert_quiet(bo.monitor(back, later[3600:]))
    assert all(alarmed(bo.monitor(back, km(later[3600:])), "miles"))


@pytest.mark.parametrize("step", [3, 15])
def test_far_fewer_rows_can_be_accepted(usual, week, step):
    accepted = usual.accept(week[:360:step]).last(30)
    assert all(c.scores["(rows)"] < 2 for c in bo.monitor(accepted, week[360:1080:step]))
    assert [c.findings[0].kind for c in bo.monitor(accepted, week[360:1080])] == ["rows"] * 2


def test_the_count_a_new_column_and_a_constant_can_be_accepted():
    old, new = events("2024-01-01", 10).assign(version=1), events("2024-01-11", 3, per_hour=60)
    changed = new.assign(version=2, note=0.5)
    accepted = bo.sketch(old, time="at", rng=0).accept(changed[:1440])
    assert_quiet(bo.monitor(accepted, changed[1440:]))
    (before,) = bo.monitor(accepted, new[1440:2880:4].assign(version=1))
    assert {each.kind for each in before.checks} == {"constant", "lost_column"}
    assert "rows" in [each.kind for each in before.findings]
