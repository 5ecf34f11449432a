"""Checks that a test holds its level, and that would fail if it had twice the level.

All are binomial tests. They refuse a simulation too small to tell the two apart, so pool the runs
of similar cases into one call.
"""

import numpy as np
from scipy.stats import binom

FALSE_FAILURE = 0.003  # of one count, where the rate is right: other processors draw other runs
POWER = 0.8  # against twice the rate


def assert_rate(alarms, rate=0.05):
    """Check a flag for each independent run where the null holds. At 0.05 it takes 360 runs."""
    _assert_counts({rate: np.ravel(alarms)})


def assert_level(pvalues, alpha=0.05):
    """Check P(p ≤ t) ≤ t at `alpha`, 2·`alpha` and 0.25, for independent runs under the null.

    The count at 0.25 shows p-values that are half of what they should be in as few as 52 runs. A
    fault in the tail alone takes as many runs as `assert_rate` does, so give more if you can.
    """
    pvalues = np.ravel(pvalues)
    assert ((pvalues > 0) & (pvalues <= 1)).all(), "these are not p-values"
    assert pvalues.min() <= 0.25, "a test that never rejects holds any level"
    _assert_counts({t: pvalues <= t for t in (alpha, 2 * alpha, 0.25)})


def assert_levels(by_case, alpha=0.05):
    """Check the p-values of several cases pooled, and each case alone for a gross fault."""
    for case, pvalues in by_case.items():
        for rate in (alpha, 0.25):
            most = binom.isf(FALSE_FAILURE / len(by_case), len(pvalues), rate)
            assert np.count_nonzero(pvalues <= rate) <= most, f"too many under {rate} in {case}"
    assert_level(np.concatenate([*by_case.values()]), alpha)


def _assert_counts(alarms_by_rate):
    powers = []
    for rate, alarms in alarms_by_rate.items():
        count, n = np.count_nonzero(alarms), len(alarms)
        most = binom.isf(FALSE_FAILURE, n, rate)
        assert count <= most, f"{count} alarms in {n} runs, where {rate:g} allows {most:.0f}"
        powers.append(binom.sf(most, n, min(2 * rate, 1)))
    assert max(powers) >= POWER, f"{n} runs show twice the level with chance {max(powers):.2f} only"
