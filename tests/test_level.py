import numpy as np
import pytest

from tests.level import assert_level, assert_levels, assert_rate


def share_failed(check, runs):
    failed = 0
    for each in runs:
        try:
            check(each)
        except AssertionError:
            failed += 1
    return failed / len(runs)


@pytest.mark.parametrize(
    ("check", "n"), [(assert_level, 60), (lambda pvalues: assert_rate(pvalues <= 0.05), 400)]
)
def test_the_level_passes_and_twice_the_level_fails(check, n):
    uniform = np.random.default_rng(0).random((100, n))
    assert share_failed(check, uniform) <= 0.05
    assert share_failed(check, uniform / 2) >= 0.7


def test_too_few_runs_and_a_test_that_never_rejects_fail():
    with pytest.raises(AssertionError, match="100 runs"):
        assert_rate(np.zeros(100, bool))
    with pytest.raises(AssertionError, match="never rejects"):
        assert_level(np.ones(1000))


def test_one_bad_case_does_not_hide_among_good_ones():
    even = np.arange(1, 41) / 40
    assert_levels(dict.fromkeys(range(30), even))
    with pytest.raises(AssertionError, match="in bad"):
        assert_levels(dict.fromkeys(range(30), even) | {"bad": even / 5})
