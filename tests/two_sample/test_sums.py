"""The sums of several strata, each from its own two sketches."""

import numpy as np
import pytest

import bochner as bo
from bochner.comparison.from_sketches import sum_sketches
from bochner.comparison.pipeline import compare_sums
from bochner.two_sample.question import Question
from bochner.two_sample.sums import Sums

SIZES = [(300, 60), (100, 100), (60, 300)]  # of A and of B


def site(rng, j, n, shift=0.0):
    kind = np.where(rng.random(n) < 0.2 + 0.3 * j, "p", "q")
    cells = np.where(rng.random(n) < 0.1 * j, np.nan, rng.normal(size=n))  # the first lacks none
    return {"y": j + shift + rng.gamma(2, size=n), "kind": kind, "v": cells}


@pytest.fixture(scope="module")
def like():
    return bo.sketch(site(np.random.default_rng(0), 1, 500), rng=0)


def compare_strata(like, seed, shift):
    rng = np.random.default_rng(seed)

    def sums(j, n, k):
        a, b = (bo.sketch(t, like=like, rng=rng) for t in (site(rng, j, n), site(rng, j, k, shift)))
        return sum_sketches(a, b, ("x", "y"), rng)

    joined = Sums.of_strata([sums(j, *sizes) for j, sizes in enumerate(SIZES)])
    return compare_sums(joined, Question(n_resamples=99), seed, rng)


def test_another_mix_of_strata_is_no_difference(like):
    assert np.median([compare_strata(like, seed, 0).pvalue for seed in range(5)]) > 0.05


def test_a_shift_within_strata_is_found_and_sized(like):
    result = compare_strata(like, 0, -1)
    assert (result.n_rows, result.settings["n_strata"]) == ((460, 460), 3)
    assert (result.findings[0].columns, result.findings[0].kind) == (("y",), "shift")
    assert result.findings[0].size == pytest.approx(-1, abs=0.45)
