"""`sequential=True`: what is claimed holds however often the growing tables are compared."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import norm, ranksums

import bochner as bo
from benchmarks import sequential as bench
from benchmarks.sequential import daily, experiment, first, in_one_pass, look_by_look
from bochner.inference.contrast import Contrast
from bochner.inference.e_values import critical_z, e_value, joint_e_value
from bochner.two_sample.sequential import _bispectra, _difference, _waves
from tests.level import assert_rate

compare = partial(bo.compare, sequential=True, n_jobs=1, rng=0)


def generators(label, n):
    return [np.random.default_rng([label, i]) for i in range(n)]


def kinds(result):
    return [(each.columns, each.kind) for each in result.findings]


@pytest.mark.parametrize("precision", [5, 1000])
def test_an_e_value_has_mean_one_and_reaches_its_bound_at_the_critical_z(precision):
    mean = quad(lambda z: 2 * e_value(z, precision) * norm.pdf(z), 0, 30)[0]
    assert 0.9 < mean <= 1 + 1e-6  # the widest priors have some of their mass beyond 30
    assert e_value(critical_z(0.01, precision), precision) == pytest.approx(100)


def test_a_copy_of_a_z_score_is_no_new_evidence():
    twice = joint_e_value(np.array([3.0, 3.0]), np.ones((2, 2)), 100)
    assert twice == pytest.approx(e_value(3.0, 200))


def test_a_contrast_is_the_coefficient_of_a_weighted_regression():
    rng = np.random.default_rng(0)
    sample, stratum, weight = rng.integers(2, size=200), np.arange(200) % 3, rng.uniform(1, 3, 200)
    z, y = rng.normal(sample + stratum, size=(2, 200))
    contrast = Contrast(sample, weight, stratum, z[None], np.arange(200), paired=False)
    (value,), _ = contrast.measure(_difference, y[None, None])
    x = np.c_[sample, z, np.eye(3)[stratum]] * weight[:, None] ** 0.5
    assert value == pytest.approx(np.linalg.lstsq(x, y * weight**0.5)[0][0])


def test_calls_on_the_first_rows_agree_with_one_pass_over_all():
    """So a later call goes on with the same e-process, whatever the seed, new levels or gaps."""

    def draw(rng, in_b):
        return bench.late_levels(rng, in_b) | {"x": rng.gamma(4, 1 + 0.15 * in_b)}

    x, y, sizes = experiment(np.random.default_rng(0), draw, daily(1000, 6), share=0.2)
    calls = [compare(first(x, n), first(y, m), rng=int(n), groups=False) for n, m in sizes]
    pvalues = [(each.pvalue, each.signal_pvalue) for each in calls]
    assert_allclose(np.transpose(pvalues), in_one_pass(x, y, sizes), rtol=0.02)  # levels to come
    assert calls[-1].verdict == "signal_differs"
    ends = [next(e.interval for e in each.estimates if e.column == "x") for each in calls]
    assert_allclose(np.transpose(ends), bench.running_limits(x["x"], y["x"], sizes)[0], atol=2e-3)


def test_an_a_a_test_on_each_of_14_days_keeps_its_level():
    """The t-test, repeated in the same way, shows that these runs can tell."""
    ours, repeated = [], []
    for i, rng in enumerate(generators(1, 360)):
        x, y, sizes = experiment(rng, bench.normal, daily(100, 14), (0.5, 0.1)[i % 2])
        ours.append(in_one_pass(x, y, sizes)[0].min() <= 0.05)
        low, high = bench.running_limits(x["x0"], y["x0"], sizes)[1]
        repeated.append(np.any((low > 0) | (high < 0)))
    assert_rate(ours)
    assert np.mean(repeated) > 0.12


def test_heavy_noise_on_a_small_sample_is_no_signal():
    draw, looks = bench.ONE_SIGNAL["Cauchy noise on B"], daily(40, 12)
    runs = (in_one_pass(*experiment(rng, draw, looks, 0.1)) for rng in generators(2, 60))
    different, signal = np.transpose([np.min(each, axis=1) for each in runs])
    assert np.sum(signal <= 0.05) <= 4
    assert np.sum(different <= 0.05) > 15


def test_the_terms_of_error_add_up_to_a_statistic_that_is_not_linear():
    """So a few rows that happen to lie close together cannot make it look precise."""
    sample, x = 1 * (np.arange(90) < 10), np.random.default_rng(0).exponential(size=90)
    contrast = Contrast(
        sample, np.ones(90), 0 * sample, x[:0].reshape(0, 90), np.arange(90), paired=False
    )
    value, terms = contrast.measure(_bispectra, np.array([_waves([1, 2], x)], float))
    assert terms[0].sum() * (89 / 90) ** 0.5 == pytest.approx(value[0])


def test_intervals_of_rare_and_heavy_revenue_hold_at_all_of_365_looks():
    (draw, truth), missed = bench.CHANGES_IN_MEAN["their revenue"], []
    for rng in generators(3, 360):
        x, y, sizes = experiment(rng, lambda *a: {"x": draw(*a)}, daily(5))
        with np.errstate(all="ignore"):
            low, high = bench.running_limits(x["x"], y["x"], sizes[::5])[0]
        missed.append(np.any((low > truth) | (high < truth)))
    assert_rate(missed)


@pytest.mark.parametrize("name", bench.DESIGNS)
def test_a_design_gives_no_alarm_until_there_is_a_change(name):
    make, design, of_signal = bench.DESIGNS[name]
    x, y, sizes = make(np.random.default_rng(0), looks=np.array([500, 2000, 6000]))
    assert look_by_look(x, y, sizes, **design)[int(of_signal)].min() > 0.01
    result = compare(x, y | {"x": y["x"] + 2}, **design)
    assert (result.verdict, kinds(result)[0]) == ("signal_differs", (("x",), "shift"))
    low, high = next(each.interval for each in result.estimates if each.column == "x")
    assert low < 2 < high


@pytest.mark.parametrize("name", [*bench.CHANGES])
def test_it_stops_within_two_and_a_half_times_the_rows_of_one_look(name):
    change, needed = bench.CHANGES[name]
    draw, looks = partial(bench.changed, change=change, n_columns=1), daily(needed // 4, 10)
    runs = [in_one_pass(*experiment(rng, draw, looks))[0] for rng in generators(4, 15)]
    assert np.mean(np.min(runs, axis=1) <= 0.05) > 0.5


def table(rng, n):
    return {
        "x": rng.normal(size=n),
        "z": rng.normal(size=n),
        "device": rng.choice(["phone", "tablet", "desk"], n),
    }


CHANGES = {
    "shift": (lambda t: {"x": t["x"] + 0.4}, True),
    "spread": (lambda t: {"x": t["x"] * 1.5}, False),
    "shape": (lambda t: {"x": (t["x"] + 0.3 * (t["x"] ** 2 - 1)) / 1.086}, True),
    "category_shares": (
        lambda t: {"device": np.where(t["x"] ** 2 < 0.002, "tv", t["device"])},
        True,
    ),
    "missingness": (lambda t: {"x": np.where(np.arange(3000) % 20, t["x"], np.nan)}, True),
    "dependence": (lambda t: {"z": 0.6 * t["x"] + 0.8 * t["z"]}, False),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_a_change_is_named_as_compare_names_it(kind):
    rng, (change, signal) = np.random.default_rng(0), CHANGES[kind]
    x, y = table(rng, 9000), table(rng, 3000)
    result = compare(x, y | change(y))
    assert kind in [each.kind for each in result.findings[:2]]
    assert result.verdict == ("signal_differs" if signal else "noise_like")
    assert all(result.pvalue <= each.pvalue <= 0.05 for each in result.findings)
    if kind == "dependence":
        assert compare(x, y | change(y), noise="independent").verdict == "signal_differs"


def test_a_change_of_scale_in_heavy_tails_is_nearly_as_plain_as_in_ranks():
    x, y = np.random.default_rng(0).lognormal(0, 2, (2, 20_000)) * [[1], [1.5]]
    z = (-2 * np.log(compare(x, y).signal_pvalue)) ** 0.5
    assert z > 0.75 * ranksums(y, x).statistic


def test_the_levels_of_a_named_column_get_sequential_estimates():
    rng = np.random.default_rng(0)
    x, y = table(rng, 600), table(rng, 600)
    ours = compare(x, y, segments="device").estimates
    plain = bo.compare(x, y, segments="device", rng=0, n_resamples=19, n_jobs=1).estimates
    assert ours[-1].segment == plain[-1].segment != ""
    assert np.ptp(ours[-1].interval) > 1.6 * np.ptp(plain[-1].interval)


def test_effects_that_cancel_between_levels_are_found():
    rng = np.random.default_rng(0)
    x, y = table(rng, 3000), table(rng, 3000)
    y["x"] += 0.5 * (y["device"] == "phone") - 0.5 * (y["device"] == "desk")
    assert "where 'device' is" in str(compare(x, y).findings[0]).lower()


def test_the_result_says_what_holds_and_its_intervals_are_wider():
    rng = np.random.default_rng(0)
    x, y = table(rng, 2000), table(rng, 2000)
    y["x"] += 0.5
    ours, plain = compare(x, y), bo.compare(x, y, rng=0, n_resamples=99, n_jobs=1)
    for own, once in zip(ours.estimates, plain.estimates, strict=True):
        assert own.difference == pytest.approx(once.difference)
        assert 1.6 < np.ptp(own.interval) / np.ptp(once.interval) < 2
        assert (own.pvalue <= 0.05) == (own.low * own.high > 0)
    assert np.ptp(ours.effect_size.interval) > 1.6 * np.ptp(plain.effect_size.interval)
    assert ours.findings[0].interval == ours.estimates[0].interval
    assert "however often" in str(ours)
    assert "e-values" in ours.to_dict()["methods"]
    assert "resamples" not in ours.methods


def test_units_and_the_order_of_the_samples_do_not_matter():
    x, y = np.random.default_rng(0).exponential([[[1]], [[1.3]]], size=(2, 900, 2))
    pvalue = compare(x, y[:500]).pvalue
    assert compare(y[:500], x).pvalue == pytest.approx(pvalue)
    assert pvalue < 0.05
    assert compare(1e-9 * x + 1, 1e-9 * y[:500] + 1).pvalue == pytest.approx(pvalue, rel=1e-3)


def test_a_tolerance_stops_an_experiment_later_than_one_look_would():
    x, y = np.random.default_rng(0).normal(size=(2, 8000, 1))
    early = partial(bo.compare, x[:900], y[:900], tolerance=0.2, rng=0, n_resamples=99)
    assert early().within_tolerance
    assert early(sequential=True).within_tolerance is None
    assert bo.assert_same(x, y, tolerance=0.2, sequential=True).within_tolerance
    with pytest.raises(AssertionError, match="not within the tolerance"):
        bo.assert_same(x, y + 0.5, tolerance=0.2, sequential=True)


def test_users_who_return_are_found_by_their_name():
    x, y, _ = experiment(np.random.default_rng(0), bench.users, [4000])
    result = compare(x, y)
    assert result.pvalue == compare(x, y, groups="user").pvalue > 0.05
    assert compare(x, y, groups=False, exclude="user").pvalue < 0.05


def test_levels_that_only_one_sample_has_seen_so_far_are_no_difference():
    x, y = np.char.add("page ", np.random.default_rng(0).integers(600, size=(2, 500)).astype(str))
    assert compare({"page": x}, {"page": y}, columns="page", groups=False).pvalue > 0.05


def test_flights_that_are_split_at_random_need_no_blocks(data):
    flights = bo.read_table(data / "designs" / "flights_2013.parquet").take(slice(14_000))
    in_b = np.random.default_rng(0).random(len(flights)) < 0.5
    x, y = ({n: flights[n][own] for n in ("date", "dep_delay", "origin")} for own in (~in_b, in_b))
    result = compare(x, y)
    assert (result.verdict, result.checks) == ("no_difference", ())
    result = compare(x, y | {"dep_delay": y["dep_delay"] + 3})
    assert kinds(result)[0] == (("dep_delay",), "shift")
    assert "does no harm" in str(result)


def test_too_few_groups_are_no_evidence_of_sameness():
    x = {"site": np.arange(400) % 5, "x": np.random.default_rng(0).normal(size=400)}
    result = compare(x, x | {"x": x["x"] + 9}, groups="site")
    assert result.headline.startswith("There are too few groups")


def test_the_arms_of_one_table_are_compared_two_at_a_time():
    rng = np.random.default_rng(0)
    arm = rng.permutation(np.repeat(["a", "b", "c"], 600))
    x = rng.normal(0.3 * (arm == "c"))
    result = bo.compare_groups({"arm": arm, "x": x}, "arm", sequential=True, groups=False)
    pairs = ([x[arm == name] for name in pair] for pair in ("ab", "ac", "bc"))
    least = min(compare(*pair, groups=False).pvalue for pair in pairs)
    assert result.pvalue == pytest.approx(3 * least, abs=1e-11)
    assert "e-values" in result.methods
    with pytest.raises(bo.InputError, match="holds for one look"):
        bo.compare_groups({"arm": arm, "x": x}, "arm", control="a", sequential=True)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"allow": "offset"}, "each look would be a new test"),
        ({"search": "more"}, "each look would be a new test"),
        ({"noise": "independent"}, "up to 24 columns"),
    ],
)
def test_options_without_a_sequential_form_say_why(options, why):
    x, y = np.random.default_rng(0).normal(size=(2, 50, 25))
    with pytest.raises(bo.InputError, match=why):
        compare(x, y, **options)


def test_a_sketch_has_no_order_of_arrival():
    x, y = np.random.default_rng(0).normal(size=(2, 500, 2))
    with pytest.raises(bo.InputError, match="needs the rows"):
        compare(bo.sketch(x), y)
