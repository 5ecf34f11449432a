"""`impact` against the metric that the hidden labels give."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import bochner as bo
from bochner.performance.discrepancy import Binning, Discrepancy
from bochner.performance.metrics import METRICS, Predictions
from bochner.performance.shift import SharedColumn, ShiftSearch
from tests.level import assert_rate

COLUMNS = ["a", "b", "c", "d"]


def people(n, seed):
    """Skewed columns that share a cause. The outcome follows `a` most, and is surer at high `c`."""
    rng = np.random.default_rng(seed)
    x = rng.gamma(3, size=(n, 1)) + rng.gamma(1, size=(n, 4))
    rows = pd.DataFrame(x, columns=COLUMNS)
    rows["amount"] = 2 * rows.a + 0.3 * rows.b + rng.normal(size=n) * 12 / (1 + rows.c)
    return rows.assign(y=rows.amount > 8.5)


TRAINING = people(2000, 0)
CLASSIFIER = LogisticRegression().fit(TRAINING[COLUMNS], TRAINING.y)


def noisy(column, sd):
    return column + sd * np.random.default_rng(9).normal(size=len(column))


def accuracy(rows, model=CLASSIFIER):
    return model.score(rows[model.feature_names_in_], rows.y)


def scored(rows):
    return rows.drop(columns="amount").assign(p=CLASSIFIER.predict_proba(rows[COLUMNS])[:, 1])


def run(new, old=None, **options):
    old = people(3000, 1) if old is None else old
    return bo.impact(old, new.drop(columns="y"), **{"target": "y", "model": CLASSIFIER} | options)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_metrics_are_scikit_learns(n_classes):
    rng = np.random.default_rng(0)
    truth, weights = rng.integers(n_classes, size=200), rng.random(200)
    scores = rng.multinomial(10, np.ones(n_classes) / n_classes, 200) / 10
    p = Predictions(scores.argmax(axis=1), scores[:, 1:] if n_classes == 2 else scores)
    average = "binary" if n_classes == 2 else "macro"
    oracles = {
        "accuracy": metrics.accuracy_score,
        "f1": lambda *both, **more: metrics.f1_score(*both, average=average, **more),
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "auc": lambda y, _, **k: metrics.roc_auc_score(
            y, p.scores.squeeze(), multi_class="ovr", **k
        ),
    }
    for name, oracle in oracles.items():
        expected = oracle(truth, p.predicted, sample_weight=weights)
        assert METRICS[name](truth, p, weights) == pytest.approx(expected)


def test_updating_one_column_gives_the_residuals_of_the_whole():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(2, 3, 300))
    old[1, :20] = np.nan
    bins = [Binning.of(*both, is_category=False) for both in zip(old, new, strict=True)]
    binned, target = ([each(v) for each, v in zip(bins, t, strict=True)] for t in (old, new))
    discrepancy, weights = Discrepancy(bins, binned, target, rng), rng.dirichlet(np.ones(300))
    fast = discrepancy.by_values(1, binned, weights, discrepancy.scores(binned))(2 * old[1])
    binned[1] = bins[1](2 * old[1])
    assert fast == pytest.approx(discrepancy.residuals(binned, weights, discrepancy.scores(binned)))


ERRORS = {
    "noise of sd": lambda a: noisy(a, 3),
    "an offset of": lambda a: a + 2,
    "a factor of": lambda a: a * 1000,
    "another scale": lambda a: np.log(a),
    "other values": lambda a: a.mask(np.arange(len(a)) % 3 == 0, -999),
}


@pytest.mark.parametrize("words", ERRORS)
@pytest.mark.parametrize("by_scores", [False, True])
def test_a_changed_measurement_is_named_and_priced(words, by_scores):
    new = (clean := people(3000, 2)).assign(a=ERRORS[words](clean.a))
    how = {"old": scored(people(3000, 1)), "score": "p", "model": None} if by_scores else {}
    result = run(scored(new) if by_scores else new, **how)
    assert (result.cause, result.changes[0].column) == ("measurement", "a")
    assert words in result.changes[0].description
    assert result.reference - accuracy(new) > 0.07
    assert result.estimate == pytest.approx(accuracy(new), abs=0.035)
    assert result.by_column["a"] == pytest.approx(accuracy(new) - accuracy(clean), abs=0.035)
    assert result.drops(0.03)
    assert not result.drops(0.5)


def test_selection_is_not_replayed_and_its_weights_beat_calibration():
    """Where `c` is low the outcome is unsure, which the scores do not show."""
    new = (rows := people(12_000, 3))[rows.c < 2.5]
    result = run(new, people(12_000, 1))
    alone = run(scored(new)[["p", "y"]], scored(people(12_000, 1)), model=None, score="p")
    assert (result.cause, [each.column for each in result.changes]) == ("population", ["c"])
    assert abs(result.estimate - accuracy(new)) < 0.025
    assert alone.cause == "unclear"
    assert "no column but the scores" in alone.notes[-1]
    model = LinearRegression().fit(TRAINING[COLUMNS], TRAINING.amount)
    result = run(new, people(12_000, 1), target="amount", model=model)
    truth = metrics.root_mean_squared_error(new.amount, model.predict(new[COLUMNS]))
    assert truth > 1.3 * result.reference
    assert result.estimate == pytest.approx(truth, rel=0.06)
    assert result.realized.value == pytest.approx(truth)


def test_the_costliest_change_comes_first_though_another_is_larger():
    new = (rows := people(6000, 4))[rows.c > 3]
    new = new.assign(a=noisy(new.a, 2.5), d=new.d * 1.6)
    result = run(new)
    causes = {each.column: each.cause for each in result.changes}
    assert causes == {"a": "measurement", "c": "population", "d": "measurement"}
    assert next(iter(result.by_column)) == "a"
    assert result.estimate == pytest.approx(accuracy(new), abs=0.03)


def test_a_column_that_is_both_selected_on_and_in_another_unit():
    new = (rows := people(6000, 4))[rows.a > 4]
    result = run(new := new.assign(a=new.a * 0.4))
    assert (result.cause, result.changes[0].column) == ("measurement", "a")
    assert result.estimate == pytest.approx(accuracy(new), abs=0.04)


def test_where_an_offset_and_selection_look_alike_the_interval_covers_both():
    rng = np.random.default_rng(5)
    x, later = rng.normal(size=(2, 6000, 2))
    model = SimpleNamespace(predict=lambda rows: rows[:, 0] > 0)
    result = bo.impact(
        x, later + np.array([0.4, 0]), target=x[:, 0] > 0.3 * rng.normal(size=6000), model=model
    )
    error = 0.3 * rng.normal(size=6000)
    offset, moved = (np.mean((later[:, 0] + s > error) == (later[:, 0] > -0.4)) for s in (0, 0.4))
    assert moved - offset > 0.05
    assert result.cause == "unclear"
    assert result.interval[0] < offset + 0.005
    assert result.interval[1] > moved - 0.005


def test_with_no_change_the_interval_holds_and_the_gate_stays_open():
    model, missed, alarms = lambda rows: rows[:, 0] > 0, [], []
    for seed in range(360):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(500, 2))
        y = x[:, 0] > 0.6 * rng.normal(size=500)
        result = bo.impact(x[:300], x[300:], target=y[:300], model=model, rng=seed)
        missed.append(
            not result.interval[0] <= np.mean(model(x[300:]) == y[300:]) <= result.interval[1]
        )
        alarms.append(result.cause != "none")
    assert_rate(missed)
    assert_rate(alarms)
    assert sum(missed) > 2


def test_a_few_rows_of_many_related_columns_show_no_change():
    found = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.standard_t(4, (530, 1)) + 0.2 * rng.standard_t(3, (530, 10))
        columns = [
            SharedColumn(str(j), each[:500], each[500 + 20 * (seed % 2) :])
            for j, each in enumerate(x.T)
        ]
        found.append(ShiftSearch(columns, rng).readings().best.terms)
    assert sum(map(bool, found)) <= 4


def test_labels_split_the_change_and_play_no_part_in_the_estimate():
    new = people(3000, 6)
    new = new.assign(a=new.a + 2, y=new.y ^ (new.d > 5.5))
    result = bo.impact(people(3000, 1), new, target="y", model=CLASSIFIER)
    real = result.realized
    assert result.estimate == run(new).estimate
    assert real.value == pytest.approx(accuracy(new))
    assert real.inputs + real.relation == pytest.approx(real.value - result.reference)
    assert real.inputs < -0.05
    assert real.relation_interval[1] < -0.05
    some = new.assign(y=new.y.astype(object).mask(new.index >= 1000))
    real = bo.impact(people(3000, 1), some, target="y", model=CLASSIFIER).realized
    assert (real.n_rows, real.value) == (1000, pytest.approx(accuracy(new[:1000])))


def test_periods_show_when_it_began():
    new = people(2405, 7).assign(day=np.datetime64("2024-03-01") + np.arange(2405) // 600)
    new.loc[1200:, "a"] *= 0.4
    result = run(new, time="day")
    table = result.to_pandas()
    assert table.period.tolist() == [f"2024-03-0{day}" for day in (1, 2, 3, 4)]
    assert table.cause.tolist()[2:] == ["measurement"] * 2
    assert table.costliest.tolist()[2:] == ["a", "a"]
    assert [each.drops(0.03) for each in result.periods] == [False, False, True, True]
    assert result.estimate == pytest.approx(table.estimate.mean())
    assert "Left out: 5 row(s)" in str(result)
    assert len(result.plot().axes) == 2
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["periods"][3]["n_rows"] == 600
    assert result.to_polars().shape == table.shape


@pytest.mark.parametrize("form", ["pandas", "category", "polars"])
def test_a_pipeline_gets_its_categories_as_it_had_them(form):
    def rows(seed):
        table = people(2000, seed)
        return table.assign(
            size=np.where(table.a > 4, "large", "small"), y=table.y.map({True: "yes", False: "no"})
        )

    def shaped(table):
        table = table.astype({"size": "category"}) if form == "category" else table
        return pl.from_pandas(table) if form == "polars" else table

    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["size"]), remainder="passthrough"
    )
    model = make_pipeline(encoder, LogisticRegression()).fit(rows(0)[["size", "b"]], rows(0).y)
    new = rows(2).assign(size=np.random.default_rng(0).permutation(rows(2)["size"]))
    result = bo.impact(shaped(rows(1)), shaped(new), target="y", model=model, metric="f1")
    truth = metrics.f1_score(new.y, model.predict(new[["size", "b"]]), pos_label="yes")
    assert (result.cause, result.realized.value) == ("measurement", pytest.approx(truth))
    assert result.estimate == pytest.approx(truth, abs=0.05)
    assert result.reference - truth > 0.1


def test_several_classes_from_a_model_from_probabilities_and_from_classes():
    def rows(seed):
        table = people(2000, seed)
        return table[COLUMNS].assign(
            y=np.array(["low", "mid", "top"])[np.digitize(table.amount, [7, 11])]
        )

    model = LogisticRegression(max_iter=500).fit(rows(0)[COLUMNS], rows(0).y)
    old, new = rows(1), rows(2).assign(a=rows(2).a + 2)
    outputs = [
        {
            "class": model.predict(t[COLUMNS]),
            **dict(zip("pqr", model.predict_proba(t[COLUMNS]).T, strict=True)),
        }
        for t in (old, new)
    ]
    old, new = (t.assign(**own) for t, own in zip((old, new), outputs, strict=True))
    for how in ({"model": model}, {"score": [*"pqr"]}, {"score": "class"}):
        result = bo.impact(old, new, target="y", columns=COLUMNS, **how)
        assert result.reference == pytest.approx(accuracy(old, model))
        assert result.estimate == pytest.approx(accuracy(new, model), abs=0.05)


def test_scores_of_the_first_class_and_columns_that_are_no_inputs():
    def rows(seed):
        table = scored(people(1000, seed))
        more = {"predicted": table.p > 0.5, "row_id": np.arange(1000) + 1000 * seed, "year": seed}
        return table.assign(y=table.y.map({True: "a", False: "b"}), **more)

    result = bo.impact(rows(1), rows(2), target="y", score="p")
    assert result.reference == pytest.approx(accuracy(people(1000, 1)))
    assert sorted(result.by_column) == COLUMNS


def test_scores_that_move_while_the_columns_do_not_are_told_of():
    result = run(
        scored(people(2000, 2)).assign(p=lambda t: t.p**3),
        scored(people(2000, 1)),
        model=None,
        score="p",
    )
    assert result.cause == "unclear"
    assert "the columns do not explain" in result.notes[-1]


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({}, {"score": None}, "either `model`, or `score`"),
        ({}, {"metric": "r2"}, "`metric` must be one of"),
        ({}, {"target": "label"}, "no column 'label'"),
        ({}, {"target": [0, 1]}, "2 labels for 100 rows"),
        ({}, {"positive": "maybe"}, "`positive` must be one of two"),
        ({}, {"every": "day"}, "name their column of dates"),
        ({}, {"score": None, "model": lambda rows: 1}, "one prediction for each row"),
        ({"p": lambda t: 9 * t.p - 4}, {}, "Give the `threshold`"),
        ({"p": lambda t: t.p.mask(t.index < 3)}, {}, "missing in 3 row"),
        ({"y": True}, {}, "1 class"),
        ({"y": np.nan}, {}, "0 labelled"),
        ({"a": np.nan}, {"score": None, "model": CLASSIFIER}, "The model failed on `reference`"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, options, words):
    rows = scored(people(100, 0)).assign(**change)
    with pytest.raises(bo.InputError, match=words):
        bo.impact(rows, rows, **{"target": "y", "score": "p"} | options)


def test_the_command_and_check_fail_on_a_drop(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scored(people(1500, 1)).to_csv("old.csv", index=False)
    for name, factor in (("same", 1), ("broken", 0.3)):
        rows = scored(people(1500, 2).assign(a=lambda t, factor=factor: factor * t.a))
        rows.drop(columns="y").to_csv(f"{name}.csv", index=False, sep=";")
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(CLASSIFIER))
    words = "impact", "old.csv", "broken.csv", "--target", "y"
    status, out, _ = cli(
        *words, "--model", "model.pkl", "--max-drop", "0.05", "--plot", "a.png", "--csv", "a.csv"
    )
    assert status == 1
    assert "a factor of 0." in out
    assert pd.read_csv("a.csv").costliest.tolist() == ["a"]
    assert cli(*words, "--model", "old.csv")[0] == 2
    status, out, _ = cli(*words, "--score", "p", "--json")
    assert (status, json.loads(out)["cause"]) == (0, "measurement")
    table = '[tables.{0}]\nsource = "{0}.csv"\nreference = "old.csv"\ntarget = "y"\nscore = "p"\n'
    toml = "[defaults]\nmax_drop = 0.02\n" + table.format("same") + table.format("broken")
    (tmp_path / "checks.toml").write_text(toml)
    status, out, _ = cli("check", "checks.toml", "--json", "--html", "r.html", "--junit", "r.xml")
    same, broken = json.loads(out)["tables"]
    assert (status, same["status"], broken["status"]) == (1, "pass", "fail")
    assert "The costliest change is in 'a'" in broken["reason"]
