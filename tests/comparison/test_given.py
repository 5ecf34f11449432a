"""Comparing like with like."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

import bochner as bo
from benchmarks import given
from bochner.adjust.covariates import overlap_weights
from bochner.design.design import Design
from tests.level import assert_level

QUICKLY = {"n_resamples": 99, "n_jobs": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def people(rng, n=300, effect=0.0, older=8):
    """Controls and treated people, who are older. Pressure jumps at 55."""

    def draw(older, effect):
        age = rng.normal(50 + older, 10, n)
        pressure = 100 + age / 2 + 8 * (age > 55) + effect + rng.normal(0, 5, n)
        return pd.DataFrame({"age": age, "pressure": pressure, "pulse": rng.gamma(20, 3, n)})

    return draw(0, 0), draw(older, effect)


def results(draw, repeats, first_seed=0):
    cases = (
        (*draw(rng), rng) for rng in map(np.random.default_rng, first_seed + np.arange(repeats))
    )
    return [bo.compare(x, y, rng=rng, **design, **QUICKLY) for x, y, design, rng in cases]


def verdicts(draw, repeats):
    return [each.verdict for each in results(draw, repeats)]


def with_months(rng):
    return *(each.assign(months=each.age // 1 * 12) for each in people(rng)), {"given": "age"}


def test_a_difference_in_the_mix_alone_is_none():
    assert verdicts(lambda rng: (*people(rng), {"exclude": "age"}), 3) == ["signal_differs"] * 3
    nulls = [
        (lambda rng: (*people(rng), {"given": "age"}), 25, 4),
        (partial(given.donors, 40), 12, 3),
        (partial(given.survey, 300), 12, 3),
        (with_months, 8, 2),  # a column that the covariates fix
    ]
    pooled = []
    for draw, repeats, most in nulls:
        pooled += (pvalues := [each.pvalue for each in results(draw, repeats, len(pooled))])
        assert np.count_nonzero(np.array(pvalues) <= 0.05) <= most
    assert_level(pooled)


def test_an_allowance_for_another_column_keeps_the_regression():
    def draw(rng):
        z, errors, other = rng.normal(size=(3, 2, 400))
        z[1] += 0.5
        x, y = ({"z": z[j], "y": 5 * z[j] + errors[j] + j / 2, "other": other[j]} for j in (0, 1))
        return x, y, {"given": "z", "allow": {"other": "offset"}}

    assert verdicts(draw, 4) == ["signal_differs"] * 4


def test_noise_is_still_no_signal():
    def draw(rng):
        x, y = people(rng)
        return x, y.assign(pressure=y.pressure + rng.normal(0, 8, len(y))), {"given": "age"}

    assert verdicts(draw, 12).count("noise_like") >= 9


@pytest.mark.parametrize("regressor", [None, LinearRegression()])
def test_an_effect_is_named_and_sized_beside_the_plain_difference(rng, regressor):
    result = bo.compare(*people(rng, 1000, effect=-3), given="Age", regressor=regressor, rng=0)
    first, gap = result.findings[0], result.adjustment.means["pressure"]
    assert (first.columns, first.kind, result.columns) == (
        ("pressure",),
        "shift",
        ("pressure", "pulse"),
    )
    assert first.size == gap.adjusted == pytest.approx(-3, abs=0.9)
    assert gap.plain == pytest.approx(3.4, abs=1.3)
    (age,) = result.adjustment.covariates
    assert (age.before, age.after) == (pytest.approx(0.8, abs=0.15), pytest.approx(0, abs=0.02))
    assert str(result).startswith("signal_differs: Among rows that are alike in 'age', the signal")
    assert json.loads(json.dumps(result.to_dict()))["adjustment"]["means"]["pulse"]["interval"]
    assert "Among like rows" in result.to_html()


def test_it_says_how_much_the_covariates_explain(rng):
    everything, nothing = people(rng, 1000), people(rng, 1000, effect=8, older=0)
    shares = [
        bo.compare(*each, given="age", rng=0).adjustment.explained for each in (everything, nothing)
    ]
    assert shares == pytest.approx([1, 0], abs=0.25)


@pytest.mark.parametrize("words", [("no", "yes"), (0, 1)])
def test_an_outcome_of_two_values_is_compared_given_its_inputs(rng, words):
    def draw(moved, odds):
        z = rng.normal(moved, 1, 1500)
        return {"z": z, "sold": np.take(words, rng.random(1500) < expit(3 * z + odds))}

    (finding,) = bo.compare(draw(0, 0), draw(0.7, -1), given="z", rng=0).findings
    assert (finding.columns, finding.kind in ("shift", "category_shares")) == (("sold",), True)


def test_rows_without_a_counterpart_are_set_aside_and_counted(rng):
    x, y = (each.assign(site=rng.choice(["p", "q"], 300)) for each in people(rng, older=0))
    y.loc[:49, ["site", "pressure"]] = "new", 500.0
    y.loc[50:79, ["age", "pressure"]] = 120.0, 0.0
    result = bo.compare(x, y, given=["age", "site"], rng=0)
    assert 80 <= result.adjustment.n_set_aside[1] == result.n_dropped[1] < 100
    assert abs(result.adjustment.means["pressure"].adjusted) < 2
    assert {c.column: c.n_outside for c in result.adjustment.covariates}["site"] == 50


def test_no_overlap_is_refused_also_when_each_covariate_alone_has_it(rng):
    x, y = (each.assign(height=rng.normal(size=300)) for each in people(rng, older=60))
    with pytest.raises(bo.InputError, match=r"hardly overlap .* above all in 'age'"):
        bo.compare(x, y, given=["height", "age"])
    u, v = rng.normal(size=(2, 2, 600))
    x, y = ({"u": u[i], "gap": u[i] + i + v[i] / 30, "v": v[i] ** 2} for i in (0, 1))
    with pytest.raises(bo.InputError, match="above all in 'gap'"):
        bo.compare(x, y, given=["u", "gap"], rng=0)


def test_a_covariate_that_separates_a_few_donors_is_refused(rng):
    donor = np.repeat(np.arange(4), 30)
    x, y = (
        {"donor": donor + 4 * j, "batch": [b] * 120, "u": rng.normal(size=120)}
        for j, b in enumerate("pq")
    )
    with pytest.raises(bo.InputError, match="above all in 'batch'"):
        bo.compare(x, y, given="batch", groups="donor")


def test_gaps_and_strata_are_covariates_too(rng):
    x, y = (
        each.assign(site=rng.choice(["p", "q"], 600, p=[p, 1 - p]))
        for each, p in zip(people(rng, 600), (0.3, 0.7), strict=True)
    )
    for each in (x, y):
        each["pressure"] += 10 * (each.site == "p")
        each.loc[rng.random(600) < 0.1, "pressure"] = np.nan
        each.loc[each.age > 70, "age"] = np.nan
    result = bo.compare(x, y, given="age", strata="site", rng=0)
    assert {each.column for each in result.adjustment.covariates} == {"age", "site"}
    assert abs(result.adjustment.means["pressure"].adjusted) < 1.5


@pytest.mark.parametrize("sizes", [(10, 10), (17, 26), (30, 30)])
def test_a_trial_keeps_every_patient_and_gets_the_estimate_of_an_ancova(rng, sizes):
    arm = np.repeat([0, 1], sizes)
    z = np.vstack(
        [np.linspace(-1, 1, n)[rng.permuted(np.indices((n, 2))[0], axis=0)] for n in sizes]
    )
    z += arm[:, None] / 10  # so each arm has the most extreme patient at one end
    y = z @ [[2.0], [-1.0]] + 3 * arm[:, None] + rng.normal(size=(len(z), 1))
    result = given.compare_arms(y, z, arm, rng)
    assert (result.verdict, result.n_rows) == ("signal_differs", sizes)
    coefficient = np.linalg.lstsq(np.c_[arm, np.ones(len(z)), z], y)[0][0, 0]
    assert result.adjustment.means["y0"].adjusted == pytest.approx(coefficient, rel=1e-4)


def test_a_trial_has_about_the_pvalue_of_an_ancova():
    ratios = []
    for rng in map(np.random.default_rng, range(15)):
        data = given.trial(rng, 30, 1, 2, [0.45])
        ratios.append(given.compare_arms(*data, rng).pvalue / given.ancova(*data)[0])
    assert np.median(ratios) < 2  # without the baselines it is over 4


def test_an_imbalance_that_may_be_chance_is_no_difference_in_a_small_study():
    pvalues = []
    for rng in map(np.random.default_rng, range(55)):
        y, z, arm = given.trial(rng, 15, 1, 1, [0], imbalance=0.8)
        kind = np.where(z[:, 0] + rng.normal(size=30) / 2 > 0, "high", "low")
        pvalues.append(given.compare_arms(y + 3 * z, z, arm, rng, kind=kind).pvalue)
    assert_level(pvalues)


def test_overlap_weights_balance_every_term(rng):
    terms = rng.normal(size=(4000, 3))
    in_b = rng.random(4000) < expit(terms[:, 0] ** 2 / 2 - terms[:, 1])  # not the model's form
    weight, _ = overlap_weights(terms, in_b, np.ones(4000), Design(1 * in_b, np.arange(4000)))
    x, y = (np.average(terms[rows], 0, weight[rows]) for rows in (~in_b, in_b))
    assert x == pytest.approx(y, abs=0.005)


def test_groups_of_one_table_and_the_command_take_it(rng, cli, tmp_path):
    x, y = people(rng, effect=4)
    table = pd.concat(
        [x.assign(arm="control"), y.assign(arm="drug"), people(rng)[1].assign(arm="sham")]
    )
    arms = bo.compare_groups(table, "arm", given="age", alpha=0.01, rng=0)
    assert arms.verdicts == ["signal_differs", "no_difference", "signal_differs"]
    assert arms.explanation.startswith("Before the covariates")
    for name, rows in {"x": x, "y": y, "both": table[:600]}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    for data in ([tmp_path / "x.csv", tmp_path / "y.csv"], [tmp_path / "both.csv", "--by", "arm"]):
        found = json.loads(
            cli("compare", *data, "--given", "age", "--columns", "pressure", "--json")[1]
        )
        assert found["findings"][0]["size"] == pytest.approx(4, abs=1.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": "weight"}, "has no column 'weight'"),
        ({"given": ["age", "pressure", "pulse"]}, "none is left"),
        ({"given": "age", "exclude": "age"}, "both `given` and `exclude`"),
        ({"given": "age", "paired": True}, "`paired` or `given`"),
        ({"given": "age", "weights": "age"}, "describes the design"),
        ({"regressor": LinearRegression()}, "`given`, which is empty"),
        ({"given": "age", "regressor": LogisticRegression()}, "must be a scikit-learn regressor"),
    ],
)
def test_it_refuses_what_has_no_meaning(rng, options, message):
    with pytest.raises(bo.InputError, match=message):
        bo.compare(*people(rng), **options)


def test_a_sketch_has_no_rows_to_weigh(rng):
    x, y = people(rng)
    with pytest.raises(bo.InputError, match="Cannot use `given`"):
        bo.compare(bo.sketch(x, rng=0), y, given="age")


def test_a_difference_that_the_covariates_reverse_is_not_said_to_be_explained():
    rng = np.random.default_rng(0)
    age = rng.normal([[50], [60]], 10, (2, 600))
    pressure = age / 2 - [[0], [2]] + rng.normal(0, 5, (2, 600))
    a, b = ({"age": x, "pressure": y} for x, y in zip(age, pressure, strict=True))
    text = " ".join(bo.compare(a, b, given="age", n_resamples=99, rng=0).adjustment.describe())
    assert "the plain difference in 'pressure' is reversed" in text
    assert "explain" not in text
