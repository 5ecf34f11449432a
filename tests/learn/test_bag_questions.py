"""Covariates, several keys, importances, the association test and subgroups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bochner as bo
from bochner.data.bags import as_long_table

SMALL = {"n_frequencies": 32, "random_state": 0}
ROLES = {"by": ["farm", "year"], "label": "crop", "covariates": ["rain", "soil"]}


def fields(n, seed):
    """The crop follows the spread of `green`, the rain and the soil, and not `idle`."""
    rng = np.random.default_rng(seed)
    spread, rain, soil = rng.uniform(1, 3, n), rng.normal(50, 10, n), rng.choice(["a", "b"], n)
    each = {"farm": np.arange(n) // 2, "year": 2020 + np.arange(n) % 2, "rain": rain, "soil": soil}
    crop = 2 * spread + rain / 10 + (soil == "a")
    rows = pd.DataFrame(each | {"crop": crop}).loc[np.repeat(np.arange(n), 60)]
    return rows.assign(green=rng.normal(0, np.repeat(spread, 60)), idle=rng.normal(size=60 * n))


@pytest.mark.parametrize(
    "model",
    [
        bo.BagRegressor(**SMALL),
        bo.BagRegressor(center=True, noise=0.1, **SMALL),
        bo.BagNetRegressor(features="fourier", center=True, max_steps=300, **SMALL),
    ],
    ids=["ridge", "centred ridge", "centred network"],
)
def test_covariates_count_and_importances_say_so(model, tmp_path):
    train, test = (bo.Bags.from_frame(fields(n, n), **ROLES) for n in (150, 60))
    bo.save(model.fit(train), tmp_path / "model.npz")
    model = bo.load(tmp_path / "model.npz")
    assert model.score(test, test.labels) > 0.8
    found = model.importances(test, random_state=0)
    assert set(list(found)[:2]) == {"green", "rain"}
    assert found["soil"] > 0.05 > abs(found["idle"])


def test_several_keys_name_a_bag_also_in_a_table_of_labels():
    rows = fields(4, 0)
    labels = rows.drop_duplicates(["farm", "year"])[::-1].astype({"year": float})
    bags = bo.Bags.from_frame(rows.drop(columns="crop"), **ROLES, labels=labels)
    assert bags.ids.tolist() == ["0 / 2020", "0 / 2021", "1 / 2020", "1 / 2021"]
    assert_allclose(bags.labels, labels.crop[::-1])


def test_a_number_names_its_bag_with_or_without_a_point_and_strangers_are_shown():
    rows = {"bag": ["7", "8.0", "9", "9.0"], "x": [0.1, 0.5, 0.2, 0.9]}
    labels = {"bag": ["9.0", "9", "8", "7.0"], "y": [4, 3, 2, 1]}
    assert bo.Bags.from_frame(rows, by="bag", label="y", labels=labels).labels.tolist() == [
        1,
        2,
        3,
        4,
    ]
    with pytest.raises(bo.InputError, match="rows for 'no 7' match no bag"):
        bo.Bags.from_frame(rows, by="bag", label="y", labels={"bag": ["no 7"], "y": [1]})


def two_tables():
    rows = fields(6, 0)
    return rows, rows.drop_duplicates(["farm", "year"])[::-1].reset_index(drop=True)


@pytest.mark.parametrize("moved", [["rain", "soil"], ["soil"], []])
def test_covariates_are_the_same_from_either_table_or_both(moved):
    rows, facts = two_tables()
    expected = bo.Bags.from_frame(rows, **ROLES)
    facts = facts.astype({"rain": np.float32}).drop(columns="crop")
    unlabelled = rows.drop(columns=["crop", *moved])
    found = bo.Bags.from_frame(unlabelled, **ROLES | {"label": None}, labels=facts)
    assert (found.columns, found.labels) == (expected.columns, None)
    assert found.layout.covariates == ("rain", "soil")
    for name, column in as_long_table(expected).columns.items():
        assert as_long_table(found)[name].tolist() == pytest.approx(column.tolist())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(rain=t.rain + (t.index == 0)), "'rain' of bag '2 / 2021' is .* but"),
        (lambda t: t.assign(soil="peat"), "in its rows, but 'peat' in the table of labels"),
        (lambda t: t[1:], "table of labels is missing for bag '2 / 2021'"),
        (
            lambda t: t.assign(rain=t.rain.where(t.index > 0)),
            "'rain' is missing for bag '2 / 2021'",
        ),
        (lambda t: pd.concat([t, t[:1].assign(rain=-1.0)]), "'rain' varies in bag '2 / 2021'"),
    ],
)
def test_faults_in_a_table_of_covariates_are_named(change, message):
    rows, facts = two_tables()
    with pytest.raises(bo.InputError, match=message):
        bo.Bags.from_frame(rows, **ROLES, labels=change(facts))


def test_a_covariate_that_varies_is_refused():
    with pytest.raises(bo.InputError, match="covariate 'idle' varies in bag '0 / 2020'"):
        bo.Bags.from_frame(fields(4, 0), **ROLES | {"covariates": "idle"})


def test_the_association_test_has_level_and_power():
    def pvalues(seed):
        rng = np.random.default_rng(seed)
        bags = [rng.normal(0, 1 + i % 2, (40, 2)) for i in range(20)]
        labels = ["narrow", "wide"] * 10
        tests = (
            bo.association_test(bags, y, n_resamples=99, rng=rng)
            for y in (rng.permutation(labels), labels)
        )
        return [each.pvalue for each in tests]

    alarms, found = np.mean(np.array([*map(pvalues, range(40))]) <= 0.05, axis=0)
    assert alarms <= 0.15
    assert found >= 0.9


def subgroup_coverage(rows, by, **options):
    bags = bo.Bags.from_frame(rows, by="bag", label="label", exclude="value")
    model = bo.BagRegressor(**SMALL | options, noise=0).fit(bags)
    found = pd.DataFrame(model.predict_subgroups(bags, by=by))
    truth = rows.groupby(["bag", by]).value.mean()[[*zip(found.bag, found.group, strict=True)]]
    return (
        ((found.lower <= truth.values) & (truth.values <= found.upper)).groupby(found.group).mean()
    )


def test_subgroups_are_covered_where_context_hides_their_contrast():
    """The minority is 1 lower, but its bags are so much higher that labels show nothing of it."""
    rng = np.random.default_rng(0)
    bag, share = np.repeat(np.arange(60), 300), rng.uniform(0.1, 0.3, 60)
    rows = pd.DataFrame({"bag": bag, "minor": 1.0 * (rng.random(len(bag)) < share[bag])})
    rows["x"] = rng.normal(rng.normal(0, 0.2, 60)[bag])
    rows["value"] = rows.x - rows.minor + share[bag] + rng.normal(size=len(bag))
    rows["label"] = rows.groupby("bag").value.transform("mean")
    assert subgroup_coverage(rows, "minor").min() >= 0.85


def test_subgroups_are_covered_where_bags_are_random_samples_and_the_model_levels_off():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(30_000, 3)), columns=[*"xyz"])
    rows = rows.assign(bag=rows.index // 300, minor=1.0 * (rng.random(len(rows)) < 0.3))
    rows["value"] = rows.minor + rng.normal(0, 0.1, len(rows))
    rows["label"] = rows.groupby("bag").value.transform("mean")
    assert subgroup_coverage(rows, "minor", outer="gaussian").min() >= 0.85


def test_a_large_subgroup_is_covered_where_rows_stand_for_the_label_only_roughly():
    rng = np.random.default_rng(0)
    bag, label = np.repeat(np.arange(100), 100), rng.normal(size=100)
    rows = pd.DataFrame({"bag": bag, "minor": 1.0 * (rng.random(len(bag)) < 0.05)})
    rows["x"] = rows["value"] = rng.normal((label + rng.normal(0, 0.3, 100))[bag], 0.5)
    assert subgroup_coverage(rows.assign(label=label[bag]), "minor")[0.0] >= 0.8


def test_subgroups_add_up_and_shrink_where_shares_hardly_vary():
    rng = np.random.default_rng(0)
    bag, context = np.repeat(np.arange(80), 200), rng.normal(0, 0.5, 80)
    old, tall = rng.random(len(bag)) < rng.random(80)[bag], rng.random(len(bag)) < 0.5
    rows = pd.DataFrame({"bag": bag, "old": 1.0 * old, "tall": 1.0 * tall})
    rows["value"] = 10 * old + context[bag]
    rows["label"] = rows.groupby("bag").value.transform("mean")
    bags = bo.Bags.from_frame(rows, by="bag", label="label", exclude="value")
    model = bo.BagRegressor(**SMALL).fit(bags)
    for by, most in ("old", 2.0), ("tall", 0.5):  # the label itself is 5.8 off for "old"
        found = pd.DataFrame(model.predict_subgroups(bags, by=by)).sort_values(["bag", "group"])
        truth = rows.groupby(["bag", by]).value.mean().to_numpy()
        totals = (found.prediction * found.rows).groupby(found.bag).sum() / 200
        assert_allclose(totals, bags.labels)
        assert np.sqrt(np.mean((found.prediction - truth) ** 2)) < most
        assert np.mean((found.lower <= truth) & (truth <= found.upper)) >= 0.85
