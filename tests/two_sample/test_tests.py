"""Claims that hold for every two-sample test, then each test's own level and power."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.optimize import check_grad
from scipy.signal import lfilter

import bochner as bo
from bochner.kernels import Brownian, Gaussian, Kernel, Laplace
from bochner.two_sample import differences
from tests.level import assert_levels

TESTS = {
    "mmd": bo.mmd_test,
    "mmd, one kernel": partial(bo.mmd_test, kernel=Gaussian()),
    "mmd, features": partial(bo.mmd_test, method="features"),
    "phase": bo.phase_test,
    "sign flips": bo.asymmetry_test,
    "sme": partial(bo.asymmetry_test, method="sme"),
    "compare": bo.compare,
}
INVARIANT_TO_NOISE = ["phase", "sign flips", "sme"]


@pytest.fixture(params=TESTS)
def test(request):
    return partial(TESTS[request.param], n_resamples=99, rng=0)


@pytest.fixture
def pair():
    rng = np.random.default_rng(0)
    return rng.exponential(size=(60, 2)), 0.1 + rng.exponential(size=(90, 2))


def pvalues(test, draw, repeats, seed=0):
    """Cases that are pooled each need a `seed` of their own."""
    generators = (np.random.default_rng([i, seed]) for i in range(repeats))
    return np.array([test(*draw(r), n_resamples=99, n_jobs=1, rng=r).pvalue for r in generators])


def rejections(test, draw, repeats):
    return np.mean(pvalues(test, draw, repeats) <= 0.05)


def test_far_apart_samples_get_the_smallest_pvalue(test):
    x, y = np.random.default_rng(1).normal(size=(2, 30))
    assert test(x, y + 10).pvalue == 0.01


@pytest.mark.parametrize("name", ["mmd", "mmd, one kernel", "mmd, features", "phase", "compare"])
def test_a_tied_sample_against_itself_gives_one(name):
    x = np.random.default_rng(2).integers(3, size=(200, 2)) / 10
    assert TESTS[name](x, x, rng=0).pvalue == 1


def test_constant_samples_give_one(test):
    assert test(np.full((30, 2), 0.1), np.full((40, 2), 0.1)).pvalue == 1


def test_a_mostly_zero_column_works(test):
    x = np.repeat([0, 1], [90, 10])
    assert test(x, x[::-1]).pvalue > 0.2


def test_a_constant_column_changes_nothing(test, pair):
    wider = [np.c_[each[:, 0], np.full(len(each), 7.0), each[:, 1]] for each in pair]
    assert test(*wider).pvalue == test(*pair).pvalue


@pytest.mark.parametrize("change", [1e9, 1e-9, np.array([1, 1e5])], ids=str)
def test_units_do_not_matter(test, pair, change):
    assert test(pair[0] * change, pair[1] * change).pvalue == test(*pair).pvalue


def test_offsets_do_not_matter(test, pair):
    pvalue = test(*pair).pvalue
    assert test(*(each + 1e9 for each in pair)).pvalue == pytest.approx(pvalue, abs=0.011)
    narrow = [(each + 1e5).astype(np.float32) for each in pair]
    pvalue = test(*(each.astype(float) - 1e5 for each in narrow)).pvalue  # rounding makes ties
    assert test(*narrow).pvalue == pytest.approx(pvalue, abs=0.011)


def test_types_and_layouts_do_not_matter(test):
    x, y = np.random.default_rng(3).poisson(3, size=(2, 50, 2))
    frozen = np.asfortranarray(x, np.float32)
    frozen.flags.writeable = False
    frames = [{"a": each[:, 0], "b": each[:, 1]} for each in (x, y)]
    forms = [
        (frozen, np.repeat(y, 2, axis=0)[::2]),
        (x.tolist(), y.astype(np.uint8)),
        (pd.DataFrame(frames[0]), pl.DataFrame(frames[1]).select("b", "a")),
        (pa.table(frames[0]), pd.DataFrame(frames[1]).rename(columns=str.upper)),
    ]
    assert {test(*form).pvalue for form in forms} == {test(x.astype(float), y).pvalue}
    assert test(x > 2, y > 2).pvalue == test(1.0 * (x > 2), 1.0 * (y > 2)).pvalue


def test_threads_and_repeats_do_not_matter(test):
    x, y = np.random.default_rng(4).normal(size=(2, 450, 2))
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    assert test(x, y, n_jobs=1).to_dict() == test(x, y, n_jobs=2).to_dict()
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_a_torch_device_gives_the_same_answer(test, pair):
    assert test(*pair, device="cpu").pvalue == pytest.approx(test(*pair).pvalue, abs=0.011)
    with pytest.raises(ValueError, match="device 'cuda:99' cannot be used"):
        test(*pair, device="cuda:99")


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones((1, 2)), np.ones((100, 2)), r"x`? has 1 usable row.*at least \d"),
        (np.ones((100, 2)), np.ones((0, 2)), r"y`? has 0 usable row"),
        (np.ones((50, 0)), np.ones((50, 0)), r"x`? has no columns"),
        (np.ones((50, 2)), np.ones(50), r"x`? has 2 and `?y`? has 1"),
    ],
)
def test_bad_shapes_are_named(test, x, y, message):
    with pytest.raises(ValueError, match=message):
        test(x, y)


@pytest.mark.parametrize(
    "option",
    [{"n_resamples": 0}, {"n_resamples": 10**9}, {"n_jobs": 0}, {"dtype": "int8"}],
    ids=str,
)
def test_bad_options_are_named(test, pair, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        test(*pair, **option)


@pytest.mark.parametrize("name", ["mmd", "phase", "sign flips"])
def test_missing_cells_are_refused_or_counted(name, pair):
    table = pd.DataFrame(pair[0], columns=["a", "b"])
    table.loc[[3, 4], "b"] = np.nan, np.inf
    with pytest.raises(ValueError, match="Column 'b' of `x` has 2 missing"):
        TESTS[name](table, table)
    result = TESTS[name](table, table, nan_policy="omit", rng=0)
    assert (result.n_rows, result.n_dropped) == ((58, 58), (2, 2))
    assert result.pvalue > 0.2


def test_a_row_number_is_left_out_with_a_warning(pair):
    x, y = ({"row": start + np.arange(60), "v": pair[0][:, 0]} for start in (0, 60))
    with pytest.warns(bo.DataWarning, match="'row'"):
        assert bo.mmd_test(x, y, rng=0).pvalue == 1


DONOR = np.repeat(np.arange(10), np.arange(10, 30, 2))


def uneven(rng):
    return rng.lognormal(size=(150, 2)), rng.lognormal(size=(25, 2))


def donors(rng):
    return rng.exponential(size=(2, len(DONOR), 2)) + rng.normal(size=(2, 10, 2))[:, DONOR]


def noisy(rng):
    x, y = rng.exponential(size=(2, 200, 2))
    return x, y + rng.uniform(-2, 2, y.shape)


@pytest.mark.parametrize("name", TESTS)
def test_the_level_holds(name):
    cases = {
        "uneven sizes": pvalues(TESTS[name], uneven, 150),
        "groups": pvalues(partial(TESTS[name], groups=(DONOR, DONOR)), donors, 100, seed=1),
    }
    if name in INVARIANT_TO_NOISE:
        cases["noise"] = pvalues(TESTS[name], noisy, 120, seed=2)
    assert_levels(cases)
    of_rows = partial(TESTS[name], groups=False)
    assert rejections(of_rows, donors, 20) >= 0.3  # rows are the wrong thing to resample


def test_the_mmd_sees_noise():
    assert rejections(bo.mmd_test, noisy, 10) == 1


@pytest.mark.parametrize("name", INVARIANT_TO_NOISE)
def test_skew_is_found_under_noise(name):
    def mirrored(rng):
        x, y = rng.exponential(size=(2, 400))
        return x, 2 - y + 0.3 * rng.normal(size=y.shape)

    assert rejections(TESTS[name], mirrored, 20) >= 0.75


def test_phase_test_has_power_on_chi_squares_of_equal_mean():
    def draw(rng):
        return rng.chisquare(4, (150, 5)) / 4, rng.chisquare(8, (150, 5)) / 8

    assert rejections(bo.phase_test, draw, 40) >= 0.85


@pytest.mark.parametrize("method", ["exact", "features"])
def test_many_bandwidths_find_fine_structure(method):
    def draw(rng):
        corners = rng.choice([-20, 20], (2, 500, 2))
        spread = np.where((corners > 0).all(axis=2) * [[False], [True]], 0.6, 1)
        return corners + spread[..., None] * rng.normal(size=corners.shape)

    assert rejections(partial(bo.mmd_test, method=method), draw, 20) >= 0.8
    assert rejections(partial(bo.mmd_test, kernel=Gaussian(), method=method), draw, 20) <= 0.2


@pytest.mark.parametrize("kernel", [Gaussian(1.0), Laplace(2.0)])
def test_features_estimate_the_exact_statistic(kernel, pair):
    exact, features = (bo.mmd_test(*pair, kernel, m, rng=0) for m in ("exact", "features"))
    assert features.statistic == pytest.approx(exact.statistic, rel=0.15)


def test_a_very_wide_kernel_is_not_lost_to_rounding(pair):
    assert bo.mmd_test(pair[0], pair[1] + 1, Gaussian(1e4), rng=0).pvalue == 0.001


def test_kernels_without_features_run_exactly():
    @dataclass(frozen=True)
    class Quadratic(Kernel):
        def gram(self, x, y):
            return (1 + x @ y.T) ** 2

    x, y = 5 + np.random.default_rng(5).normal(size=(2, 80, 2))
    for kernel in (Quadratic(), Brownian()):
        truth = kernel(x).mean() + kernel(y).mean() - 2 * kernel(x, y).mean()
        assert bo.mmd_test(x, y, kernel).statistic == pytest.approx(truth, rel=1e-2)
        with pytest.raises(ValueError, match="no random features"):
            bo.mmd_test(x, y, kernel, "features")


def test_large_and_lopsided_samples_run_in_linear_time(test):
    rng = np.random.default_rng(6)
    x, y = rng.exponential(size=(2, 30_000, 2))
    assert test(x, y + 0.1).pvalue == 0.01
    assert test(x, y[:100] + 1).pvalue == 0.01


def test_small_samples_fall_back_to_the_exact_test(pair):
    assert bo.phase_test(pair[0][:12], pair[1]).method == "sign_flip"
    assert bo.phase_test(*pair).method == "all_pairs"


def test_blocks_hold_the_level():
    def draw(rng):
        return np.split(lfilter([1], [1, -0.9], rng.normal(size=4200)), [100, 2150])[1:]

    tests = {n: partial(bo.phase_test, block_length=n) for n in (100, "auto")}
    assert_levels({n: pvalues(tests[n], draw, 120, seed) for seed, n in enumerate(tests)})
    assert rejections(partial(bo.phase_test, groups=False), draw, 20) >= 0.4


def test_groups_keep_power_and_need_enough_of_them():
    rng, donor = np.random.default_rng(7), np.repeat(np.arange(10), 20)
    x, y = (
        {"donor": donor, "v": s + rng.normal(size=200) + rng.normal(size=10)[donor] / 3}
        for s in (0, 1)
    )
    assert bo.compare(x, y, groups="donor", rng=0).verdict == "signal_differs"
    with pytest.raises(ValueError, match="3 groups; at least 4"):
        bo.mmd_test(x["v"], y["v"], groups=(donor % 3, donor))


def test_the_sme_gradient_is_right():
    rng = np.random.default_rng(8)
    z, start = rng.exponential(size=(40, 2)) - 1, rng.normal(size=7)
    value, gradient = (lambda p, i=i: differences.objective(p, z)[i] for i in (0, 1))
    assert check_grad(value, gradient, start) < 1e-5
    found, width = differences.optimize(z, rng)
    assert differences.objective(np.append(found, np.log(width)), z)[0] < value(start)
