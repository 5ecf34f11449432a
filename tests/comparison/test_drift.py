"""Monitoring from a few periods, and changes that take many periods to show."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bochner as bo
from benchmarks import monitoring
from benchmarks.common import as_saved
from bochner.findings.columns import shift
from bochner.monitoring import changepoints
from bochner.monitoring.limits import AlarmRule, Ranks
from bochner.monitoring.measures import Measure
from tests.comparison.test_periods import START, days


def drifting(rows, first, slope):
    since = ((rows.date - START).dt.days - first + 1).clip(0)
    return rows.assign(size=rows["size"] + slope * since)


@pytest.fixture(scope="module")
def usual():
    return bo.sketch(days(0, 56), time="date", segments=False, rng=0)


@pytest.fixture(scope="module")
def drifted(usual):
    """By its last day, `size` has moved by five times the sd of its daily mean."""
    return bo.sketch(drifting(days(56, 40), 60, 0.025), like=usual)


@pytest.fixture(scope="module")
def flights(data):
    table = monitoring.flights()
    return table.assign(day=table.date.dt.dayofyear).query("day <= 181").set_index("day")


@pytest.mark.parametrize("n_periods", [5, 14])
def test_a_fitted_tail_holds_its_level_on_heavy_tailed_scores(n_periods):
    scores = 3 * (1 + np.random.default_rng(0).pareto(2.5, (2000, 1 + n_periods, 1)))
    found = [AlarmRule(0.05, n_periods).judge(each[0], each[1:]) for each in scores]
    pvalues, limits = (np.ravel(each) for each in zip(*found, strict=True))
    assert 0.02 < np.mean(pvalues <= 0.05) < 0.075
    assert ((pvalues <= 0.05) == (scores[:, 0, 0] > limits)).all()


def test_a_family_of_many_measures_does_not_drown_the_columns():
    rng, one = np.random.default_rng(0), np.zeros((0, 1))
    measures = [Measure(("x",), shift, (), one, one, family=f) for f in ("columns", "joint")]
    scores = np.abs(rng.normal(size=(400, 61, 2))) * [1, 10]

    def rate(change):
        ranks = (
            Ranks.of(measures, each[0] + change, each[1:], "any", AlarmRule(0.05, 60))
            for each in scores
        )
        return np.mean([each.pvalues.min() <= 0.05 for each in ranks])

    assert 0.01 < rate(0) < 0.09
    assert rate(np.array([4, 0])) > 0.9


def test_limits_say_how_rough_they_are_and_sharpen(usual):
    today = bo.sketch(days(56, 1).assign(size=lambda d: d["size"] + 4), like=usual)
    few, many = (bo.monitor(usual.last(n), today) for n in (5, 56))
    assert few[0].findings[0].columns == many[0].findings[0].columns == ("size",)
    assert "still rough" in few.guarantee
    assert "Pareto tail" in few.methods
    assert "ranked among" in many.guarantee
    assert few.run_length_interval[0] < many.run_length_interval[0] < many.run_length == 20


def test_five_scattered_days_are_enough(usual):
    scattered = usual.take([0, 1, 2, 3, 50])
    result = bo.monitor(scattered, days(56, 1))
    assert (result.n_reference, result[0].limit > 4) == (5, True)


def test_a_short_reference_misses_a_day_but_not_a_weekend_that_it_never_saw():
    new = days(7, 9, 40)
    new = new[(new.date.dt.dayofweek < 5) & (new.date != "2024-01-10")]
    result = bo.monitor(days(0, 5, 40), new, time="date", rng=0)
    assert [(c.names[1], c.verdict) for c in result if not c.n_rows[1]] == [
        ("2024-01-10", "signal_differs")
    ]


def test_without_times_the_promise_names_its_condition_and_the_cure():
    with pytest.warns(bo.DataWarning, match="'date'"):
        result = bo.monitor(days(0, 7, 30), [days(7, 1, 30)], n_resamples=99, rng=0)
    assert "if every batch is a random sample" in result.guarantee
    assert "give `time` ('date' may serve)" in result.guarantee


def test_a_new_fault_during_a_lasting_change_is_an_episode_of_its_own(usual):
    new = days(56, 14).assign(size=lambda d: 1000 * d["size"])
    new.loc[(new.date == "2024-03-05") & (new.index % 8 == 0), "shop"] = None
    result = bo.monitor(usual, new)
    found = {(e.column, e.start, e.lasting, e.gradual) for e in result.episodes}
    assert {("size", "2024-02-26", True, False), ("shop", "2024-03-05", False, False)} <= found
    assert result[8].findings[0].columns == ("size",)
    assert "'shop' is missing" in str(result)


def test_a_drift_is_found_before_it_alarms_and_is_dated(usual, drifted):
    result = bo.monitor(usual, drifted)
    (drift,) = (each for each in result.drifts if each.column == "size")
    low, high = drift.start_interval
    assert drift.gradual
    assert "2024-02-10" < low <= "2024-03-01" <= high < "2024-03-15"
    assert low <= drift.start <= high
    before = [c for c in result if c.names[1] < drift.found]
    assert sum(any("size" in f.columns for f in c.findings) for c in before) < 3
    assert f"90% interval {low} to {high}" in " ".join(str(result).split())
    as_json = json.loads(json.dumps(result.to_dict()))
    assert [low, high] in [each["start_interval"] for each in as_json["drifts"]]
    assert (low, high) in zip(
        *(result.to_pandas()[k] for k in ("start_low", "start_high")), strict=True
    )
    assert f"size\nfrom {drift.start}" in [
        t.get_text() for t in result.plot().axes[1].get_yticklabels()
    ]


def test_a_daily_job_has_the_evidence_of_all_its_days(usual, drifted, cli, tmp_path):
    def daily(n_merged, keep):
        return as_saved(usual.merge(drifted.take(slice(n_merged))).last(keep)), drifted.take(
            [n_merged]
        )

    (whole,) = (each for each in bo.monitor(usual, drifted).drifts if each.column == "size")
    day = drifted.periods.index(whole.found)
    assert [len(bo.monitor(*daily(n, 120)).drifts) for n in (day - 1, day)] == [0, 1]
    reference, today = daily(39, 56)
    bo.save(reference, tmp_path / "usual")
    bo.save(today, tmp_path / "today")
    status, out, _ = cli("monitor", tmp_path / "usual", tmp_path / "today", "--fail-on", "drift")
    assert (status, "A drift in 'size' began about" in out) == (1, True)


def test_a_drift_can_be_accepted(usual, drifted):
    accepted = usual.merge(drifted.take(slice(30))).accept(drifted.take([30]))
    assert not bo.monitor(accepted, drifted.take([31])).drifts
    assert bo.monitor(usual.merge(drifted.take(slice(31))), drifted.take([31])).drifts


def test_a_step_that_the_reference_has_taken_in_is_no_drift(usual):
    later = bo.sketch(days(56, 21).assign(size=lambda d: d["size"] + 5), like=usual)
    assert not bo.monitor(usual.merge(later.take(slice(20))), later.take([20])).drifts


def test_only_periods_can_fail_on_drift():
    with pytest.raises(bo.InputError, match="Only periods"):
        bo.assert_same(
            *np.random.default_rng(0).normal(size=(2, 30)), fail_on="drift", n_resamples=99
        )


@pytest.mark.parametrize("correlation", [0, 0.5])
def test_the_run_length_is_at_least_half_the_limit(correlation):
    series = np.random.default_rng(0).standard_t(2, size=(120, 100))
    for t in range(1, len(series)):
        series[t] += correlation * series[t - 1]
    floors = np.full(100, 1e-3)
    logs = [changepoints.log_evidence(np.arange(n), series[:n], floors) for n in range(10, 120)]
    over = np.array(logs) > np.log(60)
    waited = np.where(over.any(axis=0), 10 + over.argmax(axis=0), 120)
    assert 30 < waited.sum() / over.any(axis=0).sum() < 2000


def test_the_interval_for_the_start_covers():
    rng, times, ends = np.random.default_rng(0), np.arange(80), []
    for change in [0.15 * (times - 49).clip(0), 2.0 * (times >= 50)] * 100:
        series = (change + rng.normal(size=80))[:, None]
        low, high = changepoints.onset(times, series, np.full(1, 0.1)).interval
        ends.append((low, high))
    low, high = np.transpose(ends)
    assert np.mean((low <= 50) & (high >= 50)) > 0.9
    assert np.median(high - low) < 20


def test_a_bayes_factor_is_the_ratio_of_marginal_likelihoods():
    times, series = np.arange(12), np.random.default_rng(0).normal(size=12) + np.arange(12) / 4

    def marginal(shape):
        total = 0
        for (share, correlation), prior in changepoints._NOISES.items():
            noise = (1 - share) * np.eye(12) + share * correlation ** abs(times - times[:, None])
            contrasts = np.diff(np.eye(12))  # free of the level
            law = stats.multivariate_normal(
                cov=contrasts.T @ (noise + np.outer(shape, shape)) @ contrasts
            )
            scales = np.geomspace(0.02, 50, 400)
            density = law.pdf(series @ contrasts / scales[:, None]) / scales**11
            total += prior * integrate.trapezoid(density, np.log(scales))
        return total

    fits = changepoints._regressions(tuple(times), (5,))
    fast = changepoints._log_factors(fits, series[:, None], np.zeros(1))[:, 0]
    shapes = changepoints._shapes(times, np.array([5]))
    assert_allclose(
        fast, [np.log(marginal(each) / marginal(0 * each)) for each in shapes], atol=1e-4
    )


def test_a_week_of_flights_is_a_reference(flights):
    """Days that share a reference share its luck, so six weeks each judge the next."""
    rng, alarms = np.random.default_rng(0), []
    for first in range(1, 167, 28):
        week = bo.sketch(flights.loc[first : first + 6], time="date", rng=0)
        alarms += bo.monitor(week, flights.loc[first + 7 : first + 13]).alarms
    assert np.mean(alarms) < 0.15
    today = flights.loc[first + 7].reset_index(drop=True)
    assert all(bo.monitor(week, bug(today, rng)).alarms[0] for _, bug in monitoring.BUGS.values())


def test_a_week_of_hours_does_not_take_each_day_for_a_change(flights):
    hours = flights.assign(date=flights.date + pd.to_timedelta(flights.sched_dep_time // 100, "h"))
    result = bo.monitor(hours.loc[84:90], hours.loc[91:97], time="date", every="hour", rng=0)
    assert np.mean(result.alarms) < 0.05
    assert not any(each.lasting for each in result.episodes)


def test_air_time_that_grows_from_april_is_found_with_its_start(flights):
    grown = flights.assign(
        air_time=(flights.air_time * (1 + 0.003 * (flights.index - 90).to_numpy().clip(0))).round()
    )
    winter = bo.sketch(grown.loc[:90], time="date", segments=False, rng=0)
    spring = bo.sketch(grown.loc[91:], like=winter)
    rolled = winter.merge(spring.take(slice(90))).last(90)
    (fixed,) = (
        e for e in bo.monitor(winter, spring.take(slice(48))).drifts if e.column == "air_time"
    )
    assert fixed.found < "2013-05-19"
    assert fixed.start_interval[0] <= "2013-04-01" <= fixed.start_interval[1] < "2013-05-19"
    assert "air_time" in [each.column for each in bo.monitor(rolled, spring.take([90])).drifts]
