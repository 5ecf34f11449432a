"""A learned direction blames the columns that carry its difference, whatever their weights."""

import numpy as np
import pytest

import bochner as bo
from benchmarks.findings import blame_cases

CASES = blame_cases()


def combinations_in(case, repeats):
    """Yield what changed, and the columns of all findings and of the combinations among them."""
    for rng in map(np.random.default_rng, range(repeats)):
        x, y, causes = CASES[case](rng)
        found = bo.compare(x, y, n_resamples=99, n_jobs=1, rng=0).findings
        combined = [{*f.columns} for f in found if f.kind == "combination"]
        yield causes, [{*f.columns} for f in found], combined


@pytest.mark.parametrize(
    "case",
    ["MAGIC, `fAsym` + 1 sd", "flights, any column + 0.4 sd", "collinear, any column + 0.4 sd"],
)
def test_a_shifted_column_is_named_alone(case, request):
    if "collinear" not in case:
        request.getfixturevalue("data")
    runs = [*combinations_in(case, 5)]
    assert sum(found[:1] == causes and not combined for causes, found, combined in runs) >= 4


@pytest.mark.parametrize(
    "case", ["collinear, a sum holds less well", "the same, and another column + 1 sd"]
)
def test_a_sum_that_changed_is_named_by_its_own_terms(case):
    runs = combinations_in(case, 7)
    assert sum(combined == [{"total", "a", "b", "c"}] for *_, combined in runs) >= 3


def test_whole_numbers_that_were_shifted_have_not_lost_their_rounding():
    x, y = np.random.default_rng(0).poisson(9, (2, 600))
    found = bo.compare(x, y + 1.3, n_resamples=99, n_jobs=1, rng=0).findings
    assert found[0].kind == "shift"
    assert "rounding" not in [each.kind for each in found]
