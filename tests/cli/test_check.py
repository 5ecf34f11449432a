"""`bochner check`: what a scheduler and a pull request see, and what becomes of the references."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import bochner as bo
from benchmarks.check import censored_alarms

START = pd.Timestamp("2024-01-01")


def date(day):
    return f"{START + pd.Timedelta(days=day):%Y-%m-%d}"


def rows(day, n_days=1, n=60, **changes):
    """Miles are the same quantiles every day, but for a little noise, so no alarm is by chance."""
    rng = np.random.default_rng(day)
    at = START + pd.to_timedelta(day + np.arange(n * n_days) / n, "D").round("s")
    miles = np.tile(np.arange(n) * 37 % n / n * 10 + 5, n_days) + rng.normal(0, 0.01, len(at))
    return pd.DataFrame({"at": at, "miles": miles}).assign(**changes)


def km(table):
    return table.assign(miles=table.miles * 1.609)


@pytest.fixture
def check(cli, tmp_path, monkeypatch):
    """Write the file of checks, or run it. Gives the exit status and each table's result."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()

    def run(*args, toml=None):
        if toml is not None:
            Path("c.toml").write_text(toml, "utf-8")
        status, out, error = cli("check", "c.toml", "--json", *args)
        assert "Traceback" not in error, error
        return status, {t["name"]: t for t in json.loads(out)["tables"]} if out else error

    return run


DAILY = '[tables.t]\nsource = "in"\ntime = "at"\nsegments = false\n'


def deliver(day, table=None):
    (rows(day) if table is None else table).to_parquet(f"in/{day}.parquet")


def kept(name="t"):
    return bo.load(f"c.state/{name}.sketch").periods


@pytest.fixture
def started(check):
    deliver(0, rows(0, 10))
    assert check(toml=DAILY)[0] == 0
    return check


def test_sixty_days_of_three_tables(check):
    Path("c.toml").write_text(
        """
        [defaults]
        alpha = 0.01
        keep = 21
        segments = false
        [tables.trips]
        source = "in/*.parquet"
        time = "at"
        [tables.stock]
        source = "stock.parquet"
        every = "day"
        [tables.features]
        source = "features.csv"
        n_resamples = 199
        search = "off"
        """
    )
    failed = {}
    for day in range(60):
        trips = km(rows(day)) if day >= 40 else rows(day)
        if day not in (15, 22):  # the first comes a day late, and the second never
            deliver(
                day,
                trips.assign(miles=trips.miles.mask(trips.index % 4 == 0, -999))
                if day == 30
                else trips,
            )
        if day == 16:
            deliver(15)
        Path(f"in/{day - 2}.parquet").unlink(missing_ok=True)
        if day != 25:  # yesterday's file stays
            rows(day)[["miles"]].to_parquet("stock.parquet")
        if day % 10 == 0:
            (km(rows(day)) if day >= 50 else rows(day))[["miles"]].to_csv(
                "features.csv", index=False
            )
        status, tables = first = check("--date", date(day))
        failed |= {(day, name): t["reason"] for name, t in tables.items() if t["status"] != "pass"}
        assert status == any(t["status"] == "fail" for t in tables.values())
        if day in (12, 22, 30):
            saved = Path("c.state/trips.sketch").read_bytes()
            assert check("--date", date(day)) == first
            assert Path("c.state/trips.sketch").read_bytes() == saved
        if day == 35:
            assert {date(22), date(30)} == {*map(date, range(13, 36))} - {*kept("trips")}
        if name := {41: "trips", 50: "features"}.get(day):
            assert check("--date", date(day), "--accept", name)[0] == 0
            assert check("--date", date(day))[0] == 0
    expected = {
        (15, "trips"): "No rows have come",
        (22, "trips"): "No rows have come",
        (25, "stock"): "No rows have come",
        (30, "trips"): "'miles'",
        (40, "trips"): "as in another unit",
        (41, "trips"): "as in another unit",
        (50, "features"): "as in another unit",
    }
    assert failed.keys() == expected.keys()
    assert all(text in failed[key] for key, text in expected.items())
    assert kept("trips") == [*map(date, range(39, 60))]
    deliver(60)
    rows(60)[["miles"]].to_csv("features.csv", index=False)
    assert [t["status"] for t in check()[1].values()] == ["fail", "pass", "fail"]


def test_the_manuals_example(check, cli):
    page = (Path(__file__).parents[2] / "docs" / "check.md").read_text("utf-8")
    toml, console = re.findall(r"^```(?:toml|console)\n(.*?)^```", page, re.S | re.M)
    Path("checks.toml").write_text(toml)
    Path("orders").mkdir()
    orders = pd.concat([rows(60, 14), rows(74, miles=lambda table: 100 * table.miles)])
    orders["at"] = orders["at"].dt.tz_localize("Europe/Berlin")
    orders.set_axis(["placed_at", "price"], axis=1).to_csv("orders/march.csv", index=False)
    for day, name in enumerate(["training.csv", "features.csv"]):
        rows(day, customer_id=day).drop(columns="at").to_csv(name, index=False)
    for step, status in zip(console.split("$ bochner ")[1:], (1, 0), strict=True):
        command, _, shown = step.partition("\n")
        found = cli(*command.split())
        assert found[0] == status
        assert all(part.strip() in found[1] for part in shown.split("..."))


def test_a_bad_day_fails_once_and_again_only_when_it_is_asked_for(started):
    deliver(10, km(rows(10)))
    assert started()[0] == started()[0] == 1
    deliver(11)
    assert (started()[0], started("--date", date(10))[0], date(10) in kept()) == (0, 1, False)
    deliver(10)
    assert (started()[0], date(10) in kept()) == (0, True)


def test_today_is_judged_as_it_fills_and_in_full_once_it_is_over(started, monkeypatch):
    def at(hours):
        moment = (START + pd.Timedelta(days=10, hours=hours)).to_pydatetime().timestamp()
        monkeypatch.setattr(time, "time", lambda: moment)
        status, tables = started()
        return status, tables["t"]["reason"][:10], date(10) in kept()

    deliver(10, rows(10)[:15])
    assert [at(6), at(26)] == [(0, date(10), False), (1, date(10), False)]
    deliver(10)
    assert at(27) == (0, date(10), True)
    assert [at(27 + 20), at(12 + 37 + 24)] == [(0, date(10), True), (1, date(12), True)]


def test_keeping_alarms_out_of_the_reference_does_not_breed_them():
    scores = np.abs(np.random.default_rng(0).normal(size=(1100, 100))).max(axis=1)
    fixed, adapted = (np.mean([*censored_alarms(scores, each)][365:]) for each in (False, True))
    assert 0.02 < adapted < 0.09 < 0.2 < fixed


def test_a_weekend_without_rows_is_not_missed(check):
    table = rows(0, 12)
    deliver(0, table[table["at"].dt.dayofweek < 5])
    assert [check("--date", date(day), toml=DAILY)[0] for day in (11, 13, 14)] == [0, 0, 1]


def test_an_empty_or_absent_source_fails(started):
    deliver(0, rows(10)[:0])
    assert started()[1]["t"]["reason"] == "There are no rows in 'in'."
    Path("in/0.parquet").unlink()
    assert started()[1]["t"]["reason"] == "There is no file 'in'."


def test_stragglers_do_not_undo_a_day(started):
    Path("in/0.parquet").unlink()
    deliver(10, pd.concat([rows(9)[-3:], rows(10)]))
    assert (started()[0], bo.load("c.state/t.sketch").n_rows) == (0, 660)


def test_a_broken_file_or_a_new_type_holds_up_no_later_day(started):
    Path("in/10.parquet").write_bytes(b"")
    deliver(11, rows(11, miles="far"))
    deliver(12)
    status, tables = first = started()
    found = [(each["name"], each["status"]) for each in tables["t"]["outcomes"]]
    assert found == [(date(10), "fail"), (date(11), "error"), (date(12), "pass"), ("", "error")]
    assert (status, started()[0]) == (2, 2), first
    deliver(13)
    assert started()[0] == 0


def test_a_lost_column_fails_and_can_be_accepted(check):
    deliver(0, rows(0, 10, fare=lambda table: table.miles % 3))
    check(toml=DAILY)
    deliver(10)
    status, tables = check()
    assert (status, "'fare' is missing in" in tables["t"]["reason"]) == (1, True)
    check("--accept", "t")
    deliver(11)
    assert check()[0] == 0
    deliver(12, rows(12, fare=1.0))
    assert check()[0] == 1


@pytest.mark.parametrize("reference", ["history.csv", "usual.sketch"])
def test_it_starts_from_history_or_keeps_a_sketch_of_the_users(check, cli, reference):
    rows(0, 10).to_csv("history.csv", index=False)
    cli("sketch", "history.csv", "--time", "at", "-o", "usual.sketch")
    deliver(12)
    toml = DAILY.replace('time = "at"', "") if "sketch" in reference else DAILY
    (outcome,) = check(toml=f'{toml}reference = "{reference}"')[1]["t"]["outcomes"]
    assert outcome["verdict"] == "no_difference"
    assert len(bo.load(reference).periods if "sketch" in reference else kept()) == 11


def test_noise_fails_a_monitored_table_unless_only_signal_is_to(started):
    deliver(10, rows(10, miles=lambda table: table.miles.round()))
    assert [started()[0], started(toml=DAILY + "fail_on = 'signal'")[0]] == [1, 0]
    assert date(10) not in kept()


def test_a_fault_in_a_segment_is_named(check):
    shops = {"shop": lambda table: table.index % 3, "other": 1}
    deliver(0, rows(0, 10, 150, **shops))
    deliver(10, rows(10, 1, 150, **shops).eval("miles = miles + 6 * (shop == 2)"))
    toml = DAILY.replace("false", "'shop'") + "columns = 'miles'"
    assert check(toml=toml)[1]["t"]["outcomes"][0]["findings"][0]["segment"] == {"shop": "2"}


def test_a_drift_is_a_note_unless_it_is_to_fail(check):
    def slowly(day):
        return rows(day, miles=lambda table: table.miles + 0.06 * max(day - 30, 0))

    deliver(0, pd.concat(map(slowly, range(55))))
    status, tables = check(toml=DAILY)
    assert (status, "in 'miles' began" in " ".join(tables["t"]["notes"])) == (0, True)
    deliver(55, slowly(55))
    assert (check(toml=DAILY + "fail_on = 'drift'")[0], check("--accept", "t")[0]) == (1, 0)
    deliver(56, slowly(55).assign(at=rows(56)["at"]))
    assert check()[0] == 0


def test_options_that_need_rows_read_them_from_the_source(check):
    deliver(0, rows(0, 10))
    assert check(toml=DAILY + "allow = {miles = ['offset']}")[0] == 0
    deliver(10, rows(10, miles=lambda table: table.miles + 20))
    assert check()[0] == 0
    assert check(toml=DAILY)[0] == 1  # other options judge the same day anew


def test_a_damaged_reference_is_reported_and_left_alone(started):
    (path := Path("c.state/t.sketch")).write_bytes(damaged := path.read_bytes()[:500])
    deliver(10)
    assert (started("--accept", "t")[0], path.read_bytes()) == (2, damaged)


def test_a_job_that_dies_between_its_two_files_is_retried(started):
    ledger = Path("c.state/t.json").read_bytes()
    deliver(10)
    started()
    Path("c.state/t.json").write_bytes(ledger)
    assert started()[1]["t"]["reason"].startswith(date(10))
    assert bo.load("c.state/t.sketch").n_rows == 660


def test_two_jobs_take_turns(started):
    deliver(10)
    with bo.locked("c.state/t.json"):
        other = subprocess.Popen([sys.executable, "-m", "bochner", "check", "c.toml"])
        assert started()[0] == 0
    assert (other.wait(300), bo.load("c.state/t.sketch").n_rows) == (0, 660)


def test_an_accepted_table_stands_in_for_its_reference_until_that_changes(check):
    for name, table in {"a.csv": rows(0), "b.csv": km(rows(1))}.items():
        table.to_csv(name, index=False)
    before = Path("a.csv").read_bytes()
    toml = '[tables.t]\nsource = "b.csv"\nreference = "a.csv"\nn-resamples = 99'
    assert [check(toml=toml)[0], check("--accept", "t")[0], check()[0]] == [1, 0, 0]
    assert Path("a.csv").read_bytes() == before
    rows(2).to_csv("a.csv", index=False)
    assert check()[0] == 1


def test_a_table_without_a_reference_starts_from_its_first_rows(check):
    Path("in/site=north").mkdir()
    rows(0).to_csv("in/site=north/a.csv", index=False)
    toml = '[tables."a/b"]\nsource = "in"\nn_resamples = 99'
    assert [check(toml=toml)[0], check()[0]] == [0, 0]
    pd.concat([rows(0), rows(1)[:5]]).to_csv("in/site=north/a.csv", index=False)
    assert check()[0] == 0
    km(rows(1)).to_csv("in/site=north/a.csv", index=False)
    assert check()[0] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("exlude = 'x'", "no key 'exlude'. Did you mean 'exclude'?"),
        ("paired = true", "is monitored has no key 'paired'"),
        ("html = 'x.html'", "no key 'html'"),
        ("alpha = 'low'", "Invalid value for 'alpha'"),
        ("alpha = [0.1, 0.2]", "takes one value"),
        ("complete = 1", "must be true or false"),
        ("keep = 3", "at least 7"),
        ("every = 100", "no place in time"),
        ("columns = ['a, b']", "no column 'a, b'"),
        ("fail_on = 'tolerance'", "give one"),
    ],
)
def test_a_mistake_in_one_table_is_named_and_stops_no_other(check, line, message):
    deliver(0)
    status, tables = check(toml=f"{DAILY}{line}\n{DAILY.replace('.t]', '.u]')}")
    assert (status, tables["t"]["status"], tables["u"]["status"]) == (2, "error", "pass")
    assert message in tables["t"]["reason"]


@pytest.mark.parametrize(
    ("toml", "args", "message"),
    [
        ("[table.t]", (), "Did you mean 'tables'?"),
        ("[defaults]\nalfa = 1\n" + DAILY, (), "no key 'alfa'"),
        ("", (), "needs a section"),
        ('state = "C:\\Users"', (), "single quotes"),
        (DAILY, ("--accept", "u"), "no table 'u'"),
        (DAILY, ("--date", "2024-01-01T00:00+02:00"), "--date takes"),
        (DAILY, ("--markdown", "in/0.parquet"), "is an input"),
        (DAILY, ("--junit", "notes.md"), "no earlier report"),
    ],
)
def test_a_mistake_in_the_file_or_the_flags_stops_all(check, toml, args, message):
    deliver(0)
    Path("notes.md").write_text("mine")
    status, error = check(*args, toml=toml)
    assert (status, message in error, Path("c.state").exists()) == (2, True, False)


def test_users_text_stays_text_in_every_report(check):
    name, column = "<img src=x> `a` | @all", "<b>[x](http://e.org)</b>&\x01 *www.e.org* #1"
    table = pd.concat([rows(0, 10), km(rows(10))])
    table.rename(columns={"miles": column}).to_parquet("in/rows.parquet", index=False)
    outputs = ("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    toml = DAILY.replace(".t]", f".'{name}']") + "[tables.other]\nsource = 'nothing.csv'"
    status, tables = check(*outputs, toml=toml)
    assert (status, repr(column) in tables[name]["reason"]) == (2, True)

    suite = ElementTree.parse("r.xml").find("testsuite")
    assert [suite.get(each) for each in ("tests", "failures", "errors")] == ["2", "1", "1"]
    assert (suite[0].get("name"), suite[0][0].get("message")) == (name, tables[name]["reason"])

    inline = [
        t
        for each in MarkdownIt().parse(Path("r.md").read_text("utf-8"))
        for t in each.children or ()
    ]
    assert {each.type for each in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert name in [each.content for each in inline]
    assert not [each for each in inline if each.type == "text" and {*"@#<"} & {*each.content}]

    page = Path("r.html").read_text("utf-8")
    assert (page.count("<img"), "<b>[x]" in page, "&lt;b&gt;[x]" in page) == (2, False, True)
