"""`strata`, `given` and `allow` in `monitor`."""

import numpy as np
import pytest

import bochner as bo
from benchmarks.monitoring import drifting, patients
from tests.level import assert_level

OLD = 150  # days: so many that new ones, which all share the reference's luck, are near independent


def first(result):
    return [(each.findings[0].columns, each.findings[0].kind) for each in result if each.findings]


def monitored(change, n_new=60, n_old=OLD, mix=None, n_rows=150, **options):
    rng = np.random.default_rng(0)
    old, new = patients(rng, 0, n_old, n_rows), patients(rng, n_old, n_new, n_rows, **mix or {})
    return bo.monitor(old, change(new, rng), time="date", rng=0, **options)


def same(days, _):
    return days


@pytest.mark.parametrize(
    ("mix", "options"),
    [
        ({"north": 0.75}, {"strata": "site"}),
        ({"older": 6}, {"given": "age"}),
        ({"north": 0.7, "older": 5}, {"strata": "site", "given": "age"}),
    ],
    ids=["strata", "given", "both"],
)
def test_periods_of_another_mix_hold_the_level(mix, options):
    assert_level([each.pvalue for each in monitored(same, mix=mix, **options)])
    hidden = [*options.values()]
    assert np.mean(monitored(same, 20, 40, mix, exclude=hidden).alarms) > 0.6


def test_periods_show_a_change_that_the_mix_cancels():
    def higher(days, _):  # the north's are 20 lower
        return days.assign(pressure=days.pressure + 5)

    mix = {"north": 0.75}
    found = monitored(higher, 10, 40, mix, strata="site", given="age")
    assert first(found).count((("pressure",), "shift")) >= 9
    assert np.mean([each.findings[0].size for each in found]) == pytest.approx(5, abs=1)
    assert "reference's mix of 'site', 'age'" in found.notes[0].replace(" and ", ", ")
    plain = monitored(higher, 10, 40, mix, columns="pressure")
    assert (("pressure",), "shift") not in first(plain)


def test_a_broken_period_hides_no_change_in_another():
    def broken(days, _):
        last = days.date == days.date.max()
        return days.assign(pressure=np.where(last, days.pressure + 8, days.pressure * 1000))

    found = monitored(broken, 4, 20, given=["age", "site"])[3].findings[0]
    assert (found.columns, found.size) == (("pressure",), pytest.approx(8, abs=2))


def test_weights_show_a_category_that_the_mix_cancels():
    def as_before(days, rng):
        return days.assign(ward=days.ward.mask(rng.random(len(days)) < 0.26, "day"))

    options = {"n_new": 10, "n_old": 40, "mix": {"north": 0.8}, "n_rows": 1000}
    found = monitored(as_before, **options, columns="ward", strata="site")
    assert first(found).count((("ward",), "category_shares")) >= 9
    assert sum(monitored(as_before, **options, columns="ward").alarms) <= 3


@pytest.mark.parametrize(
    ("mix", "options"), [({}, {}), ({"older": 5}, {"given": "age"})], ids=["alone", "given"]
)
def test_periods_with_offsets_and_noise_hold_the_level_of_the_signal(mix, options):
    found = monitored(drifting, mix=mix, allow={"dose": "offset"}, **options)
    assert_level([each.signal_pvalue for each in found])
    assert np.mean(found.alarms) > 0.9
    assert "What was allowed could explain it." in str(found)


def test_periods_show_a_shape_under_offsets():
    def mirrored(days, rng):
        return drifting(days.assign(dose=-days.dose), rng, noise=0)

    found = monitored(mirrored, 10, 40, n_rows=400, allow="offset")
    assert found.verdicts.count("signal_differs") >= 9
    assert all(each.findings[0].columns == ("dose",) for each in found)
    assert found[0].findings[0].description.startswith("Beyond what was allowed, 'dose'")


@pytest.mark.parametrize(
    ("allow", "verdict"),
    [("offset", "signal_differs"), ("proportional", "signal_differs"), ("gain", "noise_like")],
)
def test_a_gain_is_signal_in_a_period_unless_it_is_allowed(allow, verdict):
    def stretched(days, _):
        return days.assign(dose=3 * days.dose)

    found = monitored(stretched, 5, 25, n_rows=400, allow={"dose": allow}, columns="dose")
    assert found.verdicts.count(verdict) >= 4


def test_a_tolerance_of_periods_is_about_what_the_adjustments_leave():
    def higher(days, _):
        return days.assign(dose=days.dose + 50)

    options = {"n_new": 2, "n_old": 20, "mix": {"north": 0.75}, "n_rows": 2000, "strata": "site"}
    options["tolerance"] = {"dose": 0.5, "pressure": 4}
    assert monitored(higher, **options, allow={"dose": "offset"}).within_tolerance
    assert monitored(higher, **options).within_tolerance is False


def test_a_period_that_cannot_be_balanced_is_named():
    def closed(days, _):
        return days[(days.site == "north") | (days.date > days.date.min())]

    (note,) = (n for n in monitored(closed, 3, 20, strata="site").notes if n.kind == "no_overlap")
    assert "1 day(s)" in note
    assert "'site': '2024-01-21'" in note


def test_named_batches_without_dates_are_adjusted_as_periods_are():
    rng = np.random.default_rng(0)
    old, new = patients(rng, 0, 20), patients(rng, 20, 3, older=5)
    batches = {str(day.date()): rows.drop(columns="date") for day, rows in new.groupby("date")}
    batches |= {"no age": new.drop(columns=["date", "age"])}
    with pytest.warns(bo.DataWarning, match="no age.*'age'"):
        named = bo.monitor(old, batches, time="date", given="age", on_error="skip", rng=0)
    dated = bo.monitor(old, new, time="date", given="age", rng=0)
    assert [each.names for each in named] == [each.names for each in dated]
    assert [each.n_rows for each in named] == [each.n_rows for each in dated]
    assert [each.effect_size.size for each in named] == pytest.approx(
        [each.effect_size.size for each in dated]
    )


@pytest.mark.parametrize("option", [{"strata": "site"}, {"given": "age"}, {"allow": "offset"}])
def test_a_sketch_of_periods_has_no_rows_to_adjust(option):
    old = patients(np.random.default_rng(0), 0, 20)
    usual = bo.sketch(old, time="date", rng=0)
    with pytest.raises(bo.InputError, match=r"reference is a sketch.* keeps no rows"):
        bo.monitor(usual, old, **option)
    with pytest.raises(bo.InputError, match=r"batch 1 is a sketch.* keeps no rows"):
        bo.monitor(old, [usual], time="date", **option)


@pytest.mark.parametrize(
    ("option", "why"),
    [
        ({"allow": "rounding"}, "coarsened"),
        ({"groups": "site"}, "ranked, not resampled"),
        ({"strata": "site", "given": "site"}, "leave it out of `given`"),
    ],
)
def test_what_has_no_meaning_for_periods_is_refused(option, why):
    with pytest.raises(bo.InputError, match=why):
        monitored(same, 1, 20, **option)


def undated(rng, **mix):
    return patients(rng, 0, 1, n_rows=500, **mix).drop(columns="date")


def test_without_periods_each_batch_is_compared_with_the_rows():
    rng = np.random.default_rng(0)
    old, new = undated(rng), undated(rng, north=0.75, older=5)
    batches = [new, new.assign(dose=3 * new.dose), new.assign(pressure=new.pressure + 5)]
    options = {"strata": "site", "given": "age", "allow": {"dose": "gain"}, "alpha": 0.02}
    found = bo.monitor(iter([old[:200], old[200:]]), batches, **options, rng=0)
    assert found.verdicts == ["no_difference", "noise_like", "signal_differs"]
    assert found[2].findings[0].size == pytest.approx(5, abs=1.5)


def test_a_sketched_reference_takes_its_strata_and_offsets():
    rng = np.random.default_rng(0)
    old, new = bo.sketch(undated(rng), strata="site", rng=0), undated(rng, north=0.75)
    batches = [new, new.assign(dose=new.dose + 50), new.assign(dose=-new.dose)]
    found = bo.monitor(old, batches, strata="site", allow="offset", alpha=0.02, rng=0)
    assert found.verdicts == ["no_difference", "noise_like", "signal_differs"]
    for option in ({"given": "age"}, {"allow": "gain"}, {"paired": True}):
        with pytest.raises(bo.InputError, match="needs the rows"):
            bo.monitor(old, batches, on_error="skip", **option)


@pytest.mark.parametrize("periods", [[], ["--time", "date"]])
def test_the_command_takes_them_as_flags(cli, tmp_path, periods):
    rng, paths = np.random.default_rng(0), [tmp_path / "old.csv", tmp_path / "new.csv"]
    old = patients(rng, 0, 100, 30)
    new = patients(rng, 100, 1, 30, north=0.7).assign(dose=lambda rows: rows.dose + 50)
    old.to_csv(paths[0], index=False)
    new.to_csv(paths[1], index=False)
    flags = ["--columns", "pressure,dose", *periods, "--strata", "site", "--given", "age"]
    flags += ["--alpha", "0.01", "--fail-on", "signal"]
    assert cli("monitor", *paths, *flags)[0] == 1
    code, printed, _ = cli("monitor", *paths, *flags, "--allow", "dose=offset")
    assert (code, "noise_like" in printed) == (0, True)
