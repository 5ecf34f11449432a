import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bochner as bo

ROLES = ("--bag", "site", "--label", "y")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    y = np.repeat(rng.uniform(1, 3, 24), 60)
    site = np.repeat(["=cmd()", *(f"{i:03}" for i in range(23))], 60)
    kind = rng.choice(["p", "q"], len(y))
    return pd.DataFrame({"site": site, "x": rng.normal(0, y), "kind": kind, "y": y})


@pytest.fixture
def table(frame, tmp_path):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def test_fit_then_predict_equals_the_library(cli, frame, table, tmp_path):
    status, out, _ = cli("fit", table, *ROLES, "-o", tmp_path / "m")
    assert (status, "Regression of 'y' on 24 bags" in out) == (0, True)
    found = pd.read_csv(io.StringIO(cli("predict", tmp_path / "m", table)[1]))
    bags = bo.Bags.from_frame(frame, by="site", label="y")
    model = bo.BagRegressor(random_state=0).fit(bags)
    assert found["bag"].tolist()[:2] == ["'=cmd()", "000"]
    assert_allclose(found[["lower", "upper"]].T, model.predict_interval(bags), atol=1e-3)

    frame.assign(x=frame.x * np.where(frame.site == "000", 9, 1)).to_csv(table, index=False)
    levels = pd.read_csv(io.StringIO(cli("predict", tmp_path / "m", table)[1])).noise_level
    assert np.flatnonzero(levels).tolist() == [1]

    frame.drop(columns="x").to_csv(table, index=False)
    status, _, err = cli("predict", tmp_path / "m", table)
    assert (status, "'x'" in err) == (2, True)


def test_several_keys_and_a_covariate_reach_predict(cli, frame, table, tmp_path):
    frame = frame.assign(half=np.arange(len(frame)) % 2, depth=frame.y.round(1))
    frame.to_csv(table, index=False)
    roles = "--bag", "site", "--bag", "half", "--label", "y", "--covariates", "depth"
    assert "on 48 bags" in cli("fit", table, *roles, "-o", tmp_path / "m")[1]
    found = pd.DataFrame(json.loads(cli("predict", tmp_path / "m", table, "--json")[1]))
    assert found.bag[2] == "000 / 0"
    assert_allclose(found.prediction, frame.y[::30], atol=0.15)


@pytest.mark.parametrize("in_folder", [False, True])
def test_covariates_come_from_the_table_of_labels(cli, frame, table, tmp_path, in_folder):
    frame = frame.assign(site=frame.site.replace("=cmd()", "023")).drop(columns="kind")
    facts = frame.groupby("site", as_index=False).y.first()
    facts = facts.assign(depth=facts.y.round(1), zone=facts.index % 2)
    frame[["site", "x"]].to_csv(table, index=False)
    if in_folder:
        (table := tmp_path / "bags").mkdir()
        for site, rows in frame.groupby("site"):
            rows[["x"]].to_csv(table / f"{site}.csv", index=False)
    facts.to_csv(second := tmp_path / "facts.csv", index=False)
    roles = *ROLES, "--labels", second, "--covariates", "depth,zone", "--categorical", "zone"
    model = tmp_path / "m"
    assert cli("fit", table, *roles, "-o", model)[0] == 0
    assert list(bo.load(model).inputs_.layout.levels) == ["zone"]
    facts.drop(columns="y").to_csv(second, index=False)
    found = pd.DataFrame(json.loads(cli("predict", model, table, "--labels", second, "--json")[1]))
    assert_allclose(found.sort_values("bag").prediction, facts.y, atol=0.15)
    assert "may also come from --labels" in cli("predict", model, table)[2]
    frame.assign(depth=9).to_csv(table := tmp_path / "both.csv", index=False)
    assert "is 9 in its rows" in cli("predict", model, table, "--labels", second)[2]


def test_a_comma_is_part_of_the_bag_columns_name(cli, frame, table, tmp_path):
    frame.rename(columns={"site": "site, id"}).to_csv(table, index=False)
    roles = "--bag", "site, id", "--label", "y"
    assert "on 24 bags" in cli("fit", table, *roles, "-o", tmp_path / "m")[1]


def test_a_folder_of_bags_with_a_table_of_classes(cli, frame, tmp_path):
    (folder := tmp_path / "bags").mkdir()
    for i, (_, rows) in enumerate(frame.groupby("site")):
        rows[["x"]].to_csv(folder / f"s{i}.csv", index=False)
    wide = np.where(frame.groupby("site")["y"].first() > 2, "wide", "narrow")
    labels = pd.DataFrame({"site": [f"s{i}" for i in range(24)], "y": wide})
    labels.to_csv(tmp_path / "labels.csv", index=False)
    model = tmp_path / "m"
    assert cli("fit", folder, *ROLES, "--labels", tmp_path / "labels.csv", "-o", model)[0] == 0
    found = pd.DataFrame(json.loads(cli("predict", model, folder, "--json")[1]))
    truth = labels.set_index(labels["site"] + ".csv").loc[found["bag"], "y"]
    assert np.mean(found["prediction"] == truth.to_numpy()) > 0.85
    assert_allclose(found["p_wide"] + found["p_narrow"], 1)


def test_evaluate_shows_baselines_and_the_cost_of_noise(cli, table, tmp_path):
    _, out, _ = cli("evaluate", table, *ROLES, "--folds", 3, "--json", "--plot", tmp_path / "p.png")
    report = json.loads(out)
    rmse = {model: scores["rmse"] for model, scores in report["scores"].items()}
    assert rmse["bochner"] < 0.7 * min(rmse["mean label"], rmse["bag means, linear"])
    curve = report["noise_curve"]["scores"]["bochner"]["rmse"]
    assert curve[0] == rmse["bochner"] < curve[-1]
    bands = report["noise_curve"]["intervals"]["bochner"]["rmse"]
    assert bands[0] == report["intervals"]["bochner"]["rmse"]
    assert all(low < score < high for score, (low, high) in zip(curve, bands, strict=True))
    lead = report["leads"]["mean label"]["rmse"]
    assert lead["lead"] == pytest.approx(rmse["mean label"] - rmse["bochner"])
    assert lead["verdict"] == "ahead"
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_says_in_words_which_leads_are_beyond_chance(cli, frame, table):
    frame.assign(z=frame.site.map(lambda s: ord(s[-1]) % 3)).to_csv(table, index=False)
    out = cli("evaluate", table, "--bag", "site", "--label", "y,z", "--folds", 3)[1]
    assert "In rmse y, its lead over every baseline is beyond chance." in out
    assert "In rmse z, these bags do not show it to be better than 'bag means, linear'" in out


def test_several_labels_give_several_predictions(cli, frame, table, tmp_path):
    frame.assign(z=-frame["y"]).to_csv(table, index=False)
    cli("fit", table, "--bag", "site", "--label", "y,z", "-o", tmp_path / "m")
    cli("predict", tmp_path / "m", table, "-o", tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv")
    assert_allclose(found["prediction_y"], -found["prediction_z"], atol=1e-6)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["fit", "{}", "--bag", "site", "--label", "x", "-o", "{}.m"], "varies in bag '=cmd()'"),
        (["fit", "{}", "--bag", "site", "--label", "nope", "-o", "{}.m"], "'nope'"),
        (["fit", "{}", "--label", "y", "-o", "{}.m"], "--bag"),
        (["fit", "{}", *ROLES, "-o", "{}"], "is an input"),
        (["evaluate", "{}", *ROLES, "--folds", "30"], "too few for 30 folds"),
        (["evaluate", "{}", *ROLES, "--plot", "{}.txt"], "must end in"),
        (["predict", "{}", "{}"], "not written by Bochner"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(cli, table, args, message):
    status, out, err = cli(*(arg.format(table) for arg in args))
    assert (status, out) == (2, "")
    assert message in err


def test_cytometry_files_are_classified_from_their_folder(cli, data):
    _, out, err = cli("evaluate", data / "formats" / "fcs_aml", "--label", "Label", "--json")
    report = json.loads(out)
    assert (report["n_bags"], len(report["columns"])) == (20, 7)
    assert "'dataset'" in err
    assert report["scores"]["bochner"]["auc"] >= 0.95
