"""Bad and awkward input to the dependence functions, and the command that calls them."""

import json

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from bochner.kernels import Brownian, Gaussian

EVERY_FUNCTION = pytest.mark.parametrize(
    "function",
    [
        bo.hsic,
        bo.hsic_test,
        bo.distance_correlation,
        bo.distance_covariance,
        bo.dependence_witness,
        lambda x, y, **options: bo.interaction_test(x, y, y, **options),
        lambda x, y, **options: bo.conditional_independence_test(x, y, y, **options),
    ],
)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    z, e, f, w = rng.normal(size=(4, 200))
    site = rng.choice(["north", "south"], 200)
    return pd.DataFrame({"a": z + e / 2, "b": z**2 + f / 2, "z": z, "noise": w, "site": site})


@pytest.fixture
def path(frame, tmp_path):
    frame.loc[:4, "a"] = np.nan
    frame.assign(row=range(200), donor=np.arange(200) // 10).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


@EVERY_FUNCTION
def test_rows_that_do_not_line_up_are_refused(function, frame):
    with pytest.raises(bo.InputError, match="`x` has 200 and `y` has 199"):
        function(frame.a, frame.b[1:])
    with pytest.raises(bo.InputError, match="indexes of `x` and `y` disagree"):
        function(frame[["a"]], frame.b.set_axis(frame.index + 1))


@EVERY_FUNCTION
def test_too_little_data_is_refused(function):
    for n in (0, 1):
        with pytest.raises(bo.InputError, match=r"x has \d usable row.*at least \d+"):
            function(np.zeros(n), np.zeros(n))
    with pytest.raises(bo.InputError, match="x has no columns"):
        function(np.zeros((30, 0)), np.zeros(30))


@EVERY_FUNCTION
def test_bad_cells_are_named(function, frame):
    frame.loc[3, "a"] = np.inf
    with pytest.raises(bo.InputError, match="Column 'a' of x has 1 missing"):
        function(frame[["a"]], frame.b)
    function(frame[["a"]], frame.b, nan_policy="omit")
    with pytest.raises(bo.InputError, match="oops"):
        function({"a": [*map(str, frame.z[1:]), "oops"]}, frame.b)


def test_a_gap_in_either_variable_takes_the_row_from_both(frame):
    x, y = frame.a.mask(frame.index < 3), frame.b.mask(frame.index > 195)
    result = bo.hsic_test(x, y, nan_policy="omit", rng=0)
    assert (result.n_rows, result.n_dropped) == ((193,), (7,))
    assert result.statistic == bo.hsic_test(x[3:196], y[3:196], rng=0).statistic


def test_identifiers_are_left_out_and_named(frame):
    x = frame[["a"]].assign(row=range(200), name=[f"n{i}" for i in range(200)])
    with pytest.warns(bo.DataWarning, match="'row'.*'name'"):
        result = bo.hsic_test(x, frame.b, rng=0)
    assert result.statistic == bo.hsic_test(frame.a, frame.b, rng=0).statistic
    with pytest.warns(bo.DataWarning, match="'row'.*'name'.*'flat'"):
        assert bo.pairwise_dependence(x.assign(b=frame.b, flat=1)).columns == ("a", "b")


def test_a_date_on_its_own_is_a_variable():
    days = pd.Series(pd.date_range("2024-01-01", periods=50))
    assert bo.distance_correlation(days, np.arange(50.0)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "rbf"}, "`kernel` must be a kernel"),
        ({"kernel": [Gaussian()] * 3}, "each of the 2 variables"),
        ({"kernel": Brownian(), "method": "features"}, "no random features"),
        ({"method": "fast"}, "`method`"),
        ({"dtype": "int"}, "`dtype`"),
        ({"n_resamples": 0}, "`n_resamples`"),
        ({"block_length": 60}, "3 blocks"),
        ({"groups": np.arange(200) % 2}, "2 groups"),
        ({"groups": np.arange(5)}, "`groups` has 5"),
        ({"groups": np.arange(200), "block_length": 2}, "not both"),
    ],
)
def test_bad_options_are_named(options, message, frame):
    with pytest.raises(bo.InputError, match=message):
        bo.hsic_test(frame.a, frame.b, **options)


def test_limits_are_stated():
    x = np.random.default_rng(0).normal(size=(100_001, 2))
    with pytest.raises(bo.InputError, match="limit of 100,000"):
        bo.distance_correlation(x, x)
    with pytest.raises(bo.InputError, match="limit of 300"):
        bo.pairwise_dependence(x[:3010].reshape(20, 301))
    with pytest.raises(bo.InputError, match="radial"):
        bo.hsic(x[:9], x[:9], x[:9], kernel=Brownian())
    with pytest.raises(bo.InputError, match="two variables only"):
        bo.hsic(x[:9], x[:9], x[:9], unbiased=True)


def test_the_command_tests_named_columns(cli, path, tmp_path):
    status, out, _ = cli("independence", path, "--x", "A,site", "--y", "b", "--json")
    result = json.loads(out)
    assert (status, result["x"], result["pvalue"]) == (0, ["a", "site"], 0.001)
    assert result["n_dropped"] == [5]
    named = "independence", path, "--x", "a", "--y", "b"
    assert cli(*named, "--plot", tmp_path / "w.svg")[1].startswith("Dependent: a and b")
    assert "<svg" in (tmp_path / "w.svg").read_text()
    assert cli(*named, "--given", "z,row")[1].startswith("No evidence of dependence")
    assert "19 groups or blocks of 10" in cli(*named, "--groups", "donor")[1]
    assert "13 groups or blocks of 15" in cli(*named, "--block-length", "15")[1]


@pytest.mark.parametrize("variables", ["", "--x a --y b", "--x a --y b --given z"])
def test_the_command_takes_strata_and_weights(cli, frame, variables, tmp_path):
    frame.assign(w=np.tile([1, 3], 100)).to_csv(path := tmp_path / "t.csv", index=False)
    chosen = variables.split() or ["--columns", "a,b"]
    command = "independence", path, *chosen, "--strata", "Site", "--weights", "w"
    assert "within 2 strata" in (out := cli(*command)[1])
    assert "count as 160 of equal weight" in out
    result = json.loads(cli(*command, "--json")[1])
    assert (result["seed"], result["details"]["effective_rows"]) == (0, [160])
    assert variables or result["columns"] == ["a", "b"]


def test_the_command_tests_every_pair(cli, path, tmp_path):
    _, out, err = cli("independence", path, "--exclude", "donor", "--plot", tmp_path / "m.png")
    assert out.startswith("3 of 10 pairs are dependent")
    assert "'row' (a row number)" in err
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")
    first, again = (cli("independence", path, "--columns", "z,b,a", "--json")[1] for _ in range(2))
    assert first == again
    assert sorted(pair["n_rows"] for pair in json.loads(first)["pairs"]) == [195, 195, 200]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--given z", "--given needs --x and --y"),
        ("--x a", "both --x and --y"),
        ("--x a --y nope", "no column 'nope'"),
        ("--x a --y b --given A", "both --x and --given"),
        ("--x a --y b --exclude z", "every pair"),
        ("--x a --y b --given z --plot p.png", "--plot cannot"),
        ("--plot p.doc", "must end in"),
        ("--x a --y b --strata site --plot p.png", "cannot allow for --strata"),
        ("--x a --y b --weights noise", "`weights` of the data are negative"),
        ("--strata nope", "no column 'nope'"),
        ("--columns a", "at least 2"),
        ("--alpha 5", "between 0 and 1"),
    ],
)
def test_the_command_explains_a_mistake(cli, path, arguments, message):
    status, out, err = cli("independence", path, *arguments.split())
    assert (status, out) == (2, "")
    assert message in err


def test_penguins_bills_are_related_within_species_too(cli, data):
    table = data / "two_sample" / "penguins.csv"
    names = "--x", "bill_length_mm", "--y", "bill_depth_mm", "--given", "species"
    assert json.loads(cli("independence", table, *names, "--json")[1])["pvalue"] == 0.001
