"""`allow="offset"` on sketches and streams."""

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from tests.level import assert_level

OFFSETS = {"a": 0.7, "b": -4000.0}


def table(rng, n=600, slope=0.5):
    a, b, c = rng.exponential(size=(3, n))
    return pd.DataFrame({"a": a, "b": b + slope * a, "c": c, "kind": np.where(c > 1, "x", "y")})


def moved(rows, rng=None):
    noise = 0 if rng is None else rng.laplace(0, 0.5, len(rows))
    return rows.assign(**{name: rows[name] + by + noise for name, by in OFFSETS.items()})


def compared(x, y, **options):
    return bo.compare(bo.sketch(x, rng=0), y, **{"allow": "offset", "rng": 0} | options)


def test_offsets_and_noise_hold_the_level_of_the_signal():
    like = bo.sketch(table(np.random.default_rng(0)), columns=[*OFFSETS], rng=0)
    results = [
        bo.compare(
            bo.sketch(table(rng, 300), like=like, rng=rng),
            moved(table(rng, 300), rng),
            allow=dict.fromkeys(OFFSETS, "offset"),
            n_resamples=199,
            rng=rng,
        )
        for rng in np.random.default_rng(0).spawn(60)
    ]
    assert_level([each.signal_pvalue for each in results])
    assert "no_difference" not in {each.verdict for each in results}


CHANGES = {
    "shape": lambda rows, rng: rows.assign(a=-rows.a, b=rows.b),
    "far shape": lambda rows, rng: rows.assign(b=rng.normal(size=len(rows))),
    "shift": lambda rows, rng: rows.assign(c=rows.c + 0.4),
    "share": lambda rows, rng: rows.assign(kind=np.where(rows.c > 0.5, "x", "y")),
    "missing": lambda rows, rng: rows.assign(b=rows.b.mask(rng.random(len(rows)) < 0.1)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_sketches_and_streams_find_what_rows_do(change):
    rng = np.random.default_rng(0)
    x, y = table(rng, 2000, 0), moved(CHANGES[change](table(rng, 2000, 0), rng))
    options = {"allow": dict.fromkeys(OFFSETS, "offset"), "rng": 0}
    # Rows alone can show in which range of `c` a level's share has changed.
    expected = bo.compare(x, y, **options, segments=change != "share").findings[0]
    for found in (compared(x, y, **options), bo.compare(iter([x]), iter([y]), **options)):
        assert found.verdict == "signal_differs"
        first = found.findings[0]
        assert (first.columns, first.kind) == (expected.columns, expected.kind)
        assert first.description[:24] == expected.description[:24]
        assert first.size == pytest.approx(expected.size, rel=0.4)


def test_a_relation_is_told_without_the_offset():
    rng = np.random.default_rng(0)
    x, y = (table(rng, 2000, 0).drop(columns="c") for _ in "xy")
    first = compared(x, moved(y.assign(b=y.b + (y.kind == "x")))).findings
    (told,) = (each.description for each in first if each.columns == ("b", "kind"))
    assert "4,0" not in told
    assert "3,9" not in told


def test_offsets_are_named_as_allowed_and_measured_at_any_size():
    rng = np.random.default_rng(0)
    found = compared(table(rng, 2000), moved(table(rng, 2000)), alpha=0.01)
    assert found.verdict == "noise_like"
    assert found.findings[0].description.endswith("What was allowed could explain it.")
    for name, by in OFFSETS.items():
        assert found.breakdown_by_column[name].offset == pytest.approx(by, abs=0.15)


def test_a_tolerance_is_about_what_the_offset_leaves():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 5000))
    assert compared(x, y + 0.5, tolerance=0.25).within_tolerance
    assert compared(x, y + 0.5, tolerance=0.25, allow=None).within_tolerance is False
    assert compared(x, 2 * y + 0.5, tolerance=0.25).within_tolerance is False
    assert compared(x, y + 5000, tolerance=0.25).within_tolerance is not False


def test_other_allowances_need_the_rows():
    x = table(np.random.default_rng(0))
    with pytest.raises(bo.InputError, match=r"'gain' here: it needs the rows.* Only an offset"):
        compared(x, x, allow={"a": ["offset", "gain"]})


def test_a_sketch_with_periods_takes_offsets_too():
    rng = np.random.default_rng(0)
    usual, new = bo.sketch(table(rng, 3000), every=100, rng=0), table(rng, 3000)
    verdicts = [
        bo.compare(usual, moved(rows), allow="offset", alpha=0.01, rng=0).verdict
        for rows in (new, new.assign(c=-new.c))
    ]
    assert verdicts == ["noise_like", "signal_differs"]
