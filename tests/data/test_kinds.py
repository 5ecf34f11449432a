"""Codes, categories, orders and clocks mean the same however a table holds them."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bochner as bo
from bochner._errors import DataWarning, InputError

N = 600
GRADES = ["poor", "fair", "good", "fine", "best"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def table(rng, **columns):
    return pd.DataFrame({"x": rng.normal(size=N), **columns})


@pytest.fixture
def sites(rng):
    """Two tables whose sites differ as symmetric noise would make a measurement differ."""
    shares = [0.1, 0.8, 0.1], [0.4, 0.2, 0.4]
    return [table(rng, site=np.repeat([101, 102, 103], np.int_(np.multiply(p, N)))) for p in shares]


def kinds(result, name):
    return {finding.kind for finding in result.findings if finding.columns == (name,)}


def test_whole_numbers_held_as_text_are_categories_with_a_note(sites):
    result = bo.compare(*(each.astype({"site": str}) for each in sites), rng=0)
    assert result.verdict == "signal_differs"
    assert "'site' holds whole numbers as text" in str(result)


def test_digits_stay_numbers_beside_numbers(sites):
    a, b = sites
    expected = bo.compare(a, b, rng=0)
    assert expected.verdict == "noise_like"
    assert bo.compare(a.astype({"site": str}), b, rng=0).findings == expected.findings
    sketch = bo.sketch(a, rng=0)
    found = [bo.compare(sketch, each, rng=0).findings for each in (b, b.astype({"site": str}))]
    assert kinds(bo.compare(sketch, b, rng=0), "site") == {f.kind for f in found[1]}


def test_school_ids_held_as_text_are_categories(data):
    schools = pd.read_parquet(data / "designs" / "schools.parquet")[:2000]
    z = schools[["School"]]
    tests = [
        bo.conditional_independence_test(schools["SES"], schools["MathAch"], each, rng=0)
        for each in (z.astype(str).astype("category"), z.astype(str), z)
    ]
    assert tests[0].statistic == tests[1].statistic != tests[2].statistic


def test_an_option_names_further_categories(cli, tmp_path, sites):
    a, b = sites
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for each, path in zip(sites, paths, strict=True):
        each.to_csv(path, index=False)
    both = pd.concat([a.assign(lab="a"), b.assign(lab="b")])
    option = {"categorical": "Site", "rng": 0}
    results = [
        bo.compare(a, b, **option),
        bo.compare(*paths, **option),
        bo.compare(bo.sketch(a, **option), b, rng=0),
        bo.compare_groups(both, "lab", **option)[0],
        bo.monitor(a, [b], **option)[0],
    ]
    assert {result.verdict for result in results} == {"signal_differs"}
    assert cli("compare", *paths, "--fail-on", "signal")[0] == 0
    for command in ("compare", "monitor"):
        assert cli(command, *paths, "--fail-on", "signal", "--categorical", "site")[0] == 1
    assert "site" in bo.Bags.from_frame(both, by="lab", categorical="site").layout.levels
    with pytest.raises(InputError, match="no column 'sight'"):
        bo.compare(a, b, categorical="sight")


def test_codes_with_leading_zeros_in_a_file_are_categories(tmp_path):
    (path := tmp_path / "t.csv").write_text("zip,n,x\n10115,0,0.5\n01067,10,01.5\n")
    found = {name: column.tolist() for name, column in bo.read_table(path).columns.items()}
    assert found == {"zip": ["10115", "01067"], "n": [0, 10], "x": [0.5, 1.5]}


@pytest.mark.parametrize("levels", [[1, 2, 3], ["01", "02", "03"], [1.0, 2.0, 3.0]])
def test_categories_equal_their_own_codes(rng, levels):
    a = table(rng, code=rng.integers(1, 4, N))
    b = a.assign(code=pd.Categorical.from_codes(a["code"] - 1, levels))
    for pair in [(a, b), (b, a), (bo.sketch(a, rng=0), b), (bo.sketch(b, rng=0), a)]:
        assert bo.compare(*pair, rng=0).pvalue == 1


@pytest.mark.filterwarnings("ignore:.*read as categories")
@pytest.mark.parametrize("held", ["frame", "file", "batches", "dask"])
def test_a_word_among_codes_is_a_new_level(tmp_path, rng, held):
    a = table(rng, code=rng.integers(1, 4, N))
    b = a.assign(code=[*a["code"][:-60].astype(str), *["other"] * 60])
    if held == "file":
        b.to_csv(b := tmp_path / "b.csv", index=False)
    elif held == "batches":
        b = iter([b[:300], b[300:]])
    elif held == "dask":
        b = pytest.importorskip("dask.dataframe").from_pandas(b, npartitions=4)
    result = bo.compare(a, b, rng=0)
    assert result.verdict == "signal_differs"
    assert "other" in result.findings[0].description


def test_a_measurement_is_never_taken_for_codes(rng):
    with pytest.raises(InputError, match=r"'x' holds numbers in .?x"):
        bo.mmd_test(table(rng), {"x": rng.choice([*"ab"], N)})


def graded(codes):
    return pd.Categorical.from_codes(codes, GRADES, ordered=True)


def test_ordered_categories_use_their_order(rng):
    low, high = rng.binomial(4, 0.4, N), rng.binomial(4, 0.55, N)
    expected = bo.mmd_test({"g": low}, {"g": high}, rng=0).statistic
    for other in (graded(high), np.take(GRADES, high)):
        assert bo.mmd_test({"g": graded(low)}, {"g": other}, rng=0).statistic == expected
    y = low + rng.normal(size=N)
    assert bo.hsic_test(graded(low), y, rng=0).statistic == bo.hsic_test(low, y, rng=0).statistic
    a, b = {"g": graded(low)}, {"g": graded(high)}
    for first in (a, bo.sketch(a, rng=0)):
        finding = bo.compare(first, b, rng=0).findings[0]
        assert (finding.kind, "levels higher" in finding.description) == ("shift", True)


def test_a_level_outside_the_order_is_a_new_level(rng):
    a = {"g": graded(rng.integers(5, size=N))}
    b = {"g": rng.choice([*GRADES, "void"], N)}
    assert "void" in bo.compare(a, b, rng=0).findings[0].description


def long_table(rng, n_bags=30):
    share = np.repeat(rng.uniform(0.2, 0.8, n_bags), 20)
    return table(rng, bag=np.arange(N) // 20, g=rng.binomial(4, share), y=share)


def fitted(frame):
    return bo.BagRegressor(random_state=0).fit(bo.Bags.from_frame(frame, by="bag", label="y"))


def predicted(model, frame):
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return model.predict(bo.Bags.from_frame(frame, by="bag", label="y"))


def test_a_model_keeps_the_order_that_it_was_fitted_on(tmp_path, rng):
    frame = long_table(rng)
    bo.save(fitted(frame.assign(g=graded(frame["g"]))), tmp_path / "model")
    model, words = bo.load(tmp_path / "model"), np.take(GRADES, frame["g"])
    assert_allclose(predicted(model, frame.assign(g=words)), predicted(fitted(frame), frame))
    with pytest.raises(InputError, match=r"'g' holds 'void'.*'poor'"):
        predicted(model, frame.assign(g="void"))


def test_a_model_keeps_the_kinds_that_it_was_fitted_on(rng):
    numbers = long_table(rng)
    text = numbers.astype({"g": str})
    with pytest.warns(DataWarning, match="whole numbers as text"):
        models = fitted(numbers), fitted(text)
    assert [model.inputs_.encoding.numeric for model in models] == [("x", "g"), ("x",)]
    for model in models:
        assert_array_equal(predicted(model, numbers), predicted(model, text))


CLOCKS = {
    "HDR-T": lambda rng, start: start + np.cumsum(rng.exponential(0.01, N)),
    "q": lambda rng, start: start + np.arange(N) / 8,
    "Messpunkt": lambda rng, start: start + np.cumsum(rng.integers(0, 40, N)),
    "Uhr": lambda rng, start: [f"{start // 60}:{i // 60:02}:{i % 60:02}" for i in range(N)],
    "an": lambda rng, start: pd.to_datetime(start + np.arange(N), unit="h").strftime("%d.%m.%Y"),
}


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("name", CLOCKS)
def test_a_clock_is_left_out_under_any_name(rng, name):
    a = table(rng, **{name: CLOCKS[name](rng, 0)})
    b = a.assign(**{name: CLOCKS[name](rng, 900)})
    for first in (a, bo.sketch(a, rng=0)):
        result = bo.compare(first, b, rng=0)
        assert (result.pvalue, [*result.left_out]) == (1, [name])


def test_a_sorted_measurement_is_no_clock(rng):
    a, b = (table(rng, v=np.sort(rng.normal(m, size=N)), u=rng.random(N)) for m in (0, 1))
    assert not bo.compare(a, b, rng=0).left_out
    assert not bo.compare(a.sort_values("u"), b, rng=0).left_out


@pytest.mark.parametrize(
    ("unit", "words"), [("ms", "milliseconds"), ("m", "minutes"), ("h", "hours"), ("D", "days")]
)
def test_sizes_of_durations_and_times_are_worded_in_their_units(rng, unit, words):
    a, b = (pd.to_timedelta(rng.gamma(9, size=N) + shift, unit) for shift in (0, 5))
    for origin in (pd.Timedelta(0), pd.Timestamp("2024-01-01")):
        x, y = {"t": origin + a}, {"t": origin + b}
        for first in (x, bo.sketch(x, columns="t", rng=0)):
            result = bo.compare(first, y, columns="t", rng=0)
            assert words in result.findings[0].description
            assert "e+0" not in json.dumps([f.description for f in result.findings])
