import numpy as np
import pytest

import bochner as bo
from bochner._compute.moments import FAR
from bochner.inference.resampling import Contingency
from bochner.two_sample.counts import _beyond_noise


def table(rng, n):
    return {"depth": 60 + rng.normal(size=n), "price": rng.lognormal(8, 0.5, n)}


@pytest.mark.parametrize("reference", [lambda rows: rows, lambda rows: bo.sketch(rows, rng=0)])
@pytest.mark.parametrize(
    ("name", "value", "side"), [("depth", -999, "below"), ("price", 3e6, "above")]
)
def test_a_few_wild_values_on_one_side_are_signal(reference, name, value, side):
    rng = np.random.default_rng(0)
    a, b = table(rng, 5000), table(rng, 5000)
    b[name][::100] = value
    result = bo.compare(reference(a), b, rng=0)
    (finding,) = [f for f in result.findings if f.kind == "outliers"]
    assert result.verdict == "signal_differs"
    assert (finding.columns, finding.size, finding.signal) == ((name,), 0.01, True)
    assert side in finding.description
    assert "spread" not in {f.kind for f in result.findings}


def test_wild_values_on_both_sides_could_be_noise():
    rng = np.random.default_rng(1)
    a, b = table(rng, 5000), table(rng, 5000)
    b["depth"][::100] += rng.choice([-999, 999], 50)
    result = bo.compare(a, b, rng=0)
    assert result.verdict == "noise_like"
    assert "outliers" in {f.kind for f in result.findings}


@pytest.mark.parametrize("sizes", [(100, 20_000), (20_000, 100), (20_000, 20_000)])
@pytest.mark.parametrize("scale", [0.1, 3, 30])
def test_symmetric_noise_on_a_one_sided_heavy_tail_keeps_the_bound(sizes, scale):
    rng, alarms = np.random.default_rng(2), 0
    for _ in range(20):
        x, y = (rng.pareto(1.0, n) - 1 for n in sizes)
        y += scale * rng.standard_cauchy(len(y))
        counts = np.array([[(np.c_[-z, z][..., None] > FAR).sum(axis=0)] for z in (x, y)])
        ways = Contingency(*counts, *sizes), Contingency(*counts[::-1], *sizes[::-1])
        alarms += min(_beyond_noise(tally).min() for tally in ways) < 0.05 / 20
    assert alarms == 0


def test_one_wild_donor_is_not_counted_row_by_row():
    rng = np.random.default_rng(3)
    a, b = (table(rng, 3000) | {"donor": np.repeat(np.arange(30), 100)} for _ in range(2))
    b["depth"][:100] = -999
    assert bo.compare(a, b, groups="donor", rng=0).verdict == "no_difference"
