"""Changes among like rows that cancel on average."""

import json

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from benchmarks.common import as_saved
from benchmarks.given import CANCELLING, reversed_relation, swapped
from tests.level import assert_level

QUICKLY = {"n_resamples": 99, "n_jobs": 1, "rng": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sites(rng, n, n_sites=4):
    site = rng.integers(n_sites, size=n)
    y = site + (1 + site % 2) * rng.exponential(size=n)
    return pd.DataFrame({"site": np.char.add("s", site.astype(str)), "y": y})


@pytest.mark.parametrize("name", CANCELLING)
def test_it_is_found_and_located_and_never_within_the_tolerance(rng, name):
    draw, design = CANCELLING[name]
    result = bo.compare(*draw(rng), tolerance=0.2, **design, rng=0, n_jobs=1)
    assert result.verdict == ("noise_like" if "sds" in name else "signal_differs")
    assert result.findings[0].segment
    assert result.within_tolerance is not True


@pytest.mark.parametrize("option", ["strata", "given"])
def test_swapped_sites_are_sized_from_their_own_rows(rng, option):
    x, y = swapped(rng)
    result = bo.compare(x, y, tolerance=0.2, **{option: "site"}, **QUICKLY)
    (finding,) = result.findings
    a, b = (each.y[each.site == finding.segment["site"]] for each in (x, y))
    error = (a.var() / len(a) + b.var() / len(b)) ** 0.5
    assert finding.size == pytest.approx(
        b.mean() - a.mean(), rel=0.03 if option == "given" else 1e-6
    )
    assert np.ptp(finding.interval) == pytest.approx(2 * 1.96 * error, rel=0.05)
    site = finding.segment["site"]
    assert str(finding).startswith(f"Where 'site' is {site!r} ({len(b)} rows in B), the mean")
    assert result.within_tolerance is False
    assert result.effect_size.size == pytest.approx(2, abs=0.25)


def test_a_reversed_relation_is_sized_in_a_range_of_the_covariate(rng):
    x, y = reversed_relation(rng)
    result = bo.compare(x, y, columns="y", given="z0", tolerance=0.2, **QUICKLY)
    (low, high), finding = result.findings[0].segment["z0"], result.findings[0]
    a, b = (each.y[(low < each.z0) & (each.z0 <= high)].eq("yes").mean() for each in (x, y))
    assert finding.size == pytest.approx(abs(b - a), abs=0.03)
    assert result.within_tolerance is False
    assert (
        None
        in json.loads(json.dumps(result.to_dict(), allow_nan=False))["findings"][0]["segment"]["z0"]
    )


@pytest.mark.parametrize("option", ["strata", "given"])
def test_equal_samples_are_within_the_tolerance_and_one_odd_site_is_not(rng, option):
    x, y = sites(rng, 4000, 10), sites(rng, 4000, 10)
    options = {option: "site", "tolerance": {"y": 0.5}, **QUICKLY}
    assert bo.compare(x, y, **options).within_tolerance is True
    odd = bo.compare(x, y.assign(y=y.y + 1.5 * (y.site == "s4")), **options)
    assert odd.within_tolerance is False
    assert odd.distances[0].segment == odd.findings[0].segment == {"site": "s4"}


def test_chance_in_tiny_strata_is_not_taken_for_a_distance(rng):
    x, y = sites(rng, 600, 200), sites(rng, 600, 200)
    assert bo.compare(x, y, strata="site", tolerance={"y": 0.3}, **QUICKLY).within_tolerance is None


def test_a_change_that_is_the_same_everywhere_has_no_segment(rng):
    results = (
        bo.compare(
            sites(rng, 800), (y := sites(rng, 400)).assign(y=y.y + 1), strata="site", **QUICKLY
        )
        for _ in range(8)
    )
    segments = [any(each.segment for each in result.findings) for result in results]
    assert sum(segments) <= 1


def test_small_cells_hold_the_level_with_noise_and_with_weights():
    pvalues = []
    for rng in map(np.random.default_rng, range(30)):
        x, y = sites(rng, 600, 20), sites(rng, 200, 20)
        y["y"] += rng.normal(0, 3, 200)
        pvalues.append(bo.phase_test(x, y, strata="site", **QUICKLY).pvalue)
        x, y = sites(rng, 300), sites(rng, 400)
        y["w"] = np.where(y.y > 4, 10.0, 1.0)
        y = y[rng.random(400) < 1 / y.w]
        pvalues.append(bo.phase_test(x, y, strata="site", weights="w", **QUICKLY).pvalue)
    assert_level(pvalues)


def test_the_plain_tests_and_many_groups_find_it_too(rng):
    x, y = swapped(rng)
    for test in (bo.mmd_test, bo.phase_test):
        assert test(x, y, strata="site", **QUICKLY).pvalue <= 0.02
    table = pd.concat(
        [x.assign(arm="a"), y.assign(arm="b"), x.assign(arm="c", y=rng.normal(1, 1, 500))]
    )
    assert bo.compare_groups(table, "arm", strata="site", rng=0, n_jobs=1).signal_pvalue <= 0.01


def test_a_saved_sketch_gets_the_names_of_its_strata_from_the_rows(rng):
    x, y = swapped(rng)
    saved = as_saved(bo.sketch(x, strata="site", rng=0))
    assert bo.compare(saved, y, **QUICKLY).findings[0].segment["site"] in ("s0", "s1")
    other = as_saved(bo.sketch(y, like=saved, rng=1))
    assert bo.compare(saved, other, **QUICKLY).findings[0].segment["site"].startswith("(level ")


def test_an_offset_does_not_excuse_it(rng):
    x, y = swapped(rng)
    result = bo.compare(x, y.assign(y=y.y + 3), strata="site", allow="offset", **QUICKLY)
    assert result.verdict == "signal_differs"
    assert abs(result.findings[0].size) == pytest.approx(2, abs=0.4)


def test_a_segment_has_each_column_of_the_strata(rng):
    x, y = (
        each.assign(sex=rng.choice(["f", "m"], 800)) for each in (sites(rng, 800), sites(rng, 800))
    )
    y["y"] += 2 * (y.site == "s2") * (y.sex == "f")
    result = bo.compare(x, y, strata=["site", "sex"], **QUICKLY)
    assert result.findings[0].segment == {"site": "s2", "sex": "f"}
