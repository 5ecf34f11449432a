"""The summary says first what was found, and only what the data bears out."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

import bochner as bo

QUICKLY = {"n_resamples": 99, "n_jobs": 1, "rng": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("given", [["age", "bmi"], None])
def test_the_patients_get_their_findings_first_and_no_instrument(given):
    rows = load_diabetes(scaled=False).data
    names = ["age", "sex", "bmi", "pressure", "cholesterol", "ldl", "hdl"]
    a, b = (dict(zip(names, rows[rows[:, 1] == sex].T, strict=False)) for sex in (1, 2))
    text = str(bo.compare(a, b, given=given, exclude="sex", **QUICKLY))
    assert text.splitlines()[2].startswith("Findings")
    assert not re.search("instrument|offset|gain", text, re.IGNORECASE)


def test_an_instrument_is_told_of_after_the_findings_in_shares_that_add_up(rng):
    x, y = rng.gamma(2, size=(2, 1000, 2))
    text = " ".join(str(bo.compare(x, 0.3 + 1.3 * y, **QUICKLY)).split())
    findings, account = text.split("Offsets account")
    assert "Findings" in findings
    assert sum(map(int, re.findall(r"(\d+)%", account.split(". ")[0]))) == 100


def test_a_move_of_some_rows_is_no_instrument_unless_one_is_asked_about(rng):
    x, y = rng.normal(size=(2, 1500, 8))
    y[:450] += np.r_[3, [0.7] * 7]
    result = bo.compare(x, y, **QUICKLY)
    assert result.breakdown["offset"] > 0.5
    assert "Offsets" not in str(result)
    assert "Offsets account" in str(bo.compare(x, y, allow="offset", **QUICKLY))


def test_stimulated_cells_are_not_blamed_on_the_instrument(data):
    cells = pd.read_parquet(data / "cells" / "bcr_xl.parquet").sample(4000, random_state=0)
    x, y = (rows for _, rows in cells.groupby("condition"))
    result = bo.compare(x, y, exclude="condition", groups="donor", paired=True, **QUICKLY)
    assert result.verdict == "signal_differs"
    assert not re.search("instrument|Offsets", str(result))


def test_jitter_is_far_smaller_than_shuffled_columns(data, rng):
    wine = pd.read_csv(data / "two_sample" / "winequality-white.csv", sep=";").to_numpy()
    a, b = rng.permutation(wine)[:2000].reshape(2, 1000, -1)
    jittered = bo.compare(a, b + 0.01 * b.std(axis=0) * rng.normal(size=b.shape), **QUICKLY)
    assert jittered.verdict != "no_difference"
    shuffled = bo.compare(a, rng.permuted(b, axis=0), **QUICKLY)
    assert 3 * jittered.effect_size.interval[1] < shuffled.effect_size.interval[0]


@pytest.mark.parametrize("draw", ["normal", "exponential"])
@pytest.mark.parametrize("shift", [0.2, 1, 3, 25.1])
def test_the_effect_size_of_a_shift_is_cohens_d_from_rows_and_sketches(rng, draw, shift):
    x, y = getattr(rng, draw)(size=(2, 3000, 2))
    for reference in (x, bo.sketch(x, rng=0)):
        size = bo.compare(reference, y + np.r_[shift, 0], **QUICKLY).effect_size.size
        assert size == pytest.approx(min(shift, 5), abs=0.1, rel=0.2)


def test_shares_count_alike_as_numbers_levels_or_missing_cells(rng):
    x, y = (np.arange(2000) < n for n in (1000, 1400))
    x, y = rng.permutation(x), rng.permutation(y)
    forms = [(1.0, 0.0), ("p", "q"), (rng.normal(size=2000), np.nan)]
    for form in forms:
        a, b = ({"c": np.where(each, *form)} for each in (x, y))
        size = bo.compare(a, b, **QUICKLY).effect_size.size
        assert size == pytest.approx(0.2 / 0.23**0.5, rel=0.35)


def test_the_interval_covers_the_shift_and_no_seed_moves_the_size():
    covered, options = [], {"n_resamples": 19, "search": "off", "n_jobs": 1}
    for rng in map(np.random.default_rng, range(40)):
        x, y = rng.normal(size=(2, 100, 3))
        effect = bo.compare(x, y := y + np.r_[1, 0, 0], rng=0, **options).effect_size
        covered.append(effect.interval[0] < 1 < effect.interval[1] < effect.interval[0] + 0.8)
    assert sum(covered) >= 34
    assert bo.compare(x, y, rng=1, **options).effect_size.size == pytest.approx(effect.size, 1e-3)


@pytest.mark.parametrize("form", ["rows", "sketch", "pairs"])
def test_a_shuffled_column_is_not_within_the_tolerance_but_a_looser_relation_is(rng, form):
    u, v, w = rng.normal(size=(3, 4000))
    a = {"u": u, "v": 50 * (u + 0.3 * v)}
    reference = bo.sketch(a, rng=0) if form == "sketch" else a
    options = QUICKLY | {"tolerance": 0.25, "paired": form == "pairs"}
    with pytest.raises(AssertionError, match=r"relation\sof\s'[uv]'"):
        bo.assert_same(reference, a | {"v": rng.permutation(a["v"])}, **options)
    assert bo.compare(reference, a | {"v": a["v"] + 15 * w}, **options).within_tolerance
