"""Times are read as the times that they mean, or refused where they are used."""

import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import bochner as bo
from bochner.data.table import as_table, stack

pytestmark = pytest.mark.filterwarnings("ignore::bochner._errors.DataWarning")


def read(cells, name="x"):
    return as_table({name: cells}, "t")[name]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["18.00.00", "9.30.00"], "1970-01-01T18:00"),
        (["10.11.12", "10.45.12"], "1970-01-01T10:11:12"),
        (["10.11.12", "31.12.12"], "2012-11-10"),
        (["31/03/2004 18.00.00"], "2004-03-31T18:00"),
        (["31.3.2004 18.05"], "2004-03-31T18:05"),
        (["2024-01-31 22:30 EST"], "2024-02-01T03:30"),
        (["Wed Jul 31 22:30:00 CEST 2024"], "2024-07-31T20:30"),
        (["2024-01-31 22:30 GMT+8"], "2024-01-31T14:30"),
        (["2024-10", "2024-14"], "2024-03-04"),
        (["2024-10", "2024-11"], "2024-10-01"),
        (["2021-W01"], "2021-01-04"),
        (["2024-W10-3"], "2024-03-06"),
    ],
)
def test_the_whole_column_shows_what_a_cell_means(cells, first):
    assert read(cells)[0] == np.datetime64(first)


def test_a_name_tells_weeks_from_months():
    assert read(["2024-10", "2024-11"], "year_week")[0] == np.datetime64("2024-03-04")


@pytest.mark.parametrize("cells", [["1.00.00", "2.10.30"], ["2012-13", "2013-14", "2014-15"]])
def test_versions_and_seasons_are_categories(cells):
    assert read(cells).tolist() == cells


def test_minutes_and_seconds_are_a_duration():
    table = as_table({"lap": ["05:30", "45:10.5", ""]}, "t")
    assert_array_equal(table["lap"], [330, 2710.5, np.nan])
    assert table.about("lap").unit == "duration"


def test_a_clock_with_dots_is_left_out_and_named():
    table = {"Time": [f"{hour}.00.00" for hour in range(24)] * 2, "u": np.sin(np.arange(48))}
    assert bo.compare(table, table, rng=0).left_out == {"Time": "a date or time"}


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["2024-01-30 22:30 IST", "2024-01-31 22:30 IST"], "'IST' does not name one time zone"),
        (["25/01/2024", "01/26/2024"], "some have the day first and some the month"),
        (["2024-01-30", "01/02/2024"], "the day or the month first"),
    ],
)
def test_doubtful_times_are_refused_only_where_they_are_used(cells, cause):
    table = {"on": cells * 10, "u": np.sin(np.arange(20))}
    assert bo.compare(table, table, rng=0).left_out == {"on": "a date or time"}
    with pytest.raises(bo.InputError, match=cause):
        bo.sketch(table, time="on")
    with pytest.raises(bo.InputError, match=cause):
        bo.compare(table, table, columns="on")


def test_dates_that_could_be_in_either_order_follow_the_other_table():
    early = {"on": [f"02/{day:02}/2024" for day in range(1, 13)] * 5}
    whole = {"on": [*early["on"], "02/13/2024"]}
    for reference in (whole, bo.sketch(whole, columns="on", rng=0)):
        assert bo.compare(reference, early, columns="on", rng=0).verdict == "no_difference"


def test_far_dates_survive_beside_nanoseconds():
    parts = [np.array(["2024-01-31"], "M8[ns]"), np.array(["9999-12-31"], "M8[s]")]
    whole = stack([as_table({"t": part}, "t") for part in parts])["t"]
    assert [*map(str, whole.astype("M8[D]"))] == ["2024-01-31", "9999-12-31"]


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamp_ns", "timestamptz", "varchar"])
def test_an_infinite_time_is_missing(kind):
    query = f"SELECT unnest(['infinity', '-infinity', '2024-01-31'])::{kind} AS t"
    with duckdb.connect() as database:
        times = as_table(database.execute("SET TimeZone = 'UTC'").sql(query), "t")["t"]
    assert_array_equal(times, np.array(["NaT", "NaT", "2024-01-31"], "M8[D]"))


@pytest.mark.parametrize(
    "freq", ["Y", "Y-MAR", "Q", "Q-FEB", "M", "W", "W-MON", "W-SAT", "D", "h", "15min"]
)
def test_a_period_is_the_time_at_which_it_starts(tmp_path, freq):
    periods = pd.Series(pd.PeriodIndex(["1969-05-17", None, "2023-01-31 10:15"], freq=freq))
    frame, expected = periods.to_frame("p"), periods.dt.start_time.to_numpy()
    frame.to_parquet(path := tmp_path / "t.parquet")
    tables = frame, frame.astype(object), pa.table(frame), pl.from_pandas(frame)
    for table in (*tables, bo.read_table(path)):
        assert_array_equal(as_table(table, "t")["p"], expected)


def test_periods_and_intervals_are_read_without_pandas(tmp_path):
    months = pd.period_range("2023-01", periods=2, freq="M")
    frame = pd.DataFrame({"p": months, "i": pd.interval_range(0, 2)})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.assign(i=pd.cut([1, 2], [0, 1, 2])).to_feather(tmp_path / "t.feather")
    program = """if True:
        import sys, bochner as bo
        for path in sys.argv[1:]:
            table = bo.read_table(path)
            assert (str(table["p"][1])[:10], table["i"].tolist()[1]) == ("2023-02-01", "(1, 2]")
        assert "pandas" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program, *tmp_path.iterdir()], check=True)


MOMENTS = pd.date_range("2024-01-30", periods=72, freq="h")
SECONDS = MOMENTS.as_unit("s").astype("int64").to_numpy()
DAYS = ["2024-01-30", "2024-01-31", "2024-02-01"]
VALUES = np.sin(np.arange(72))


@pytest.mark.parametrize("every", [None, "day"])
@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("x", SECONDS),
        ("x", SECONDS + 0.25),
        ("x", SECONDS * 10**3),
        ("x", SECONDS * 10**9),
        ("ts", SECONDS // 86_400 * 86_400),
        ("x", SECONDS / 86_400 + 25_569),
        ("date", SECONDS // 86_400 + 25_569),
        ("day", SECONDS // 86_400 + 25_569),
        ("x", MOMENTS.strftime("%Y%m%d").astype(int)),
        ("x", MOMENTS.strftime("%Y%m%d%H").astype(int)),
        ("x", MOMENTS.strftime("%Y%m%d%H%M%S").astype(int)),
    ],
    ids=lambda value: value if isinstance(value, str) else str(value[0]),
)
def test_numbers_can_be_the_time(name, times, every):
    assert bo.sketch({name: times, "u": VALUES}, time=name, every=every).periods == DAYS


def test_a_spreadsheets_hours_are_not_rounded_down():
    table = {"at": SECONDS / 86_400 + 25_569, "u": VALUES}
    assert len(bo.sketch(table, time="at", every="hour").periods) == 72


def test_lots_are_no_dates_unless_they_are_cut_by_the_calendar():
    table = {"lot": SECONDS // 86_400 + 25_569, "u": VALUES}
    assert bo.sketch(table, time="lot").periods[0] == "period 45321"
    assert bo.sketch(table, time="lot", every="day").periods == DAYS


@pytest.mark.parametrize("name", [None, "at"])
def test_an_index_can_be_the_time(name):
    frame = pd.DataFrame({"u": VALUES}, MOMENTS.rename(name))
    for time in (name or "index", frame.index):
        assert (usual := bo.sketch(frame, time=time)).periods == DAYS
    assert bo.sketch(frame[48:], like=usual).periods == DAYS[2:]
    with pytest.raises(bo.InputError, match="the data's index"):
        bo.sketch(frame, time=MOMENTS[::-1])
