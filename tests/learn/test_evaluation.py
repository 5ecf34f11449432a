import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bochner import Bags
from bochner.data.bags import bag_means
from bochner.learn.evaluation import baselines, folds, score_models, with_intervals


def on_means(model):
    return make_pipeline(FunctionTransformer(bag_means), model)


def classes(n, n_classes, signal):
    y = np.arange(n) % n_classes
    return Bags(
        np.random.default_rng(0).normal(signal * y[:, None, None], size=(n, 2, 1)), labels=y
    )


def evaluated(models, bags, classify=True):
    return with_intervals(score_models(models, bags, folds(bags, 5, classify=classify, seed=0)))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_auc_is_that_of_scikit_learn_also_with_ties(n_classes):
    bags, model = classes(61, n_classes, 0.7), on_means(KNeighborsClassifier())
    found = score_models({"m": model}, bags, [(np.arange(30), np.arange(30, 61))])
    hits = bags.labels[30:, None] == np.arange(n_classes)
    expected = roc_auc_score(hits, model.fit(bags[:30], bags.labels[:30]).predict_proba(bags[30:]))
    assert found.mean("m", "auc") == pytest.approx(expected)


def test_the_interval_of_an_auc_has_the_variance_of_hanley_and_mcneil_and_the_folds_factor():
    found = evaluated({"m": on_means(LogisticRegression())}, classes(2000, 2, 0.5))
    (a,), (low, high) = found.mean("m", "auc"), found.intervals["m"]["auc"][:, 0]
    variance = (a / (2 - a) + 2 * a**2 / (1 + a) - 2 * a**2) / 1000
    assert (high - low) / 2 == pytest.approx(1.96 * 1.5 * variance**0.5, rel=0.05)


def test_a_perfect_score_on_few_bags_is_not_certain_and_equal_models_do_not_differ():
    same = on_means(LogisticRegression())
    constant = baselines(classify=True)["commonest class"]
    found = evaluated({"m": same, "same": same, "constant": constant}, classes(20, 2, 30))
    for metric in "accuracy", "auc":
        low, high = found.intervals["m"][metric][:, 0]
        assert 0.6 < low < stats.binomtest(20, 20).proportion_ci().low
        assert high == 1
        assert found.leads["same"][metric][0].high > 0.1
    assert {(v.verdict, v.pvalue) for (v,) in found.leads["same"].values()} == {
        ("within chance", 1)
    }
    assert {lead.verdict for (lead,) in found.leads["constant"].values()} == {"ahead"}


def test_a_perfect_auc_is_less_certain_if_a_class_is_rare():
    lows = []
    for y in np.arange(50) < 25, np.arange(50) < 5:
        bags = Bags(9.0 * y[:, None, None], labels=y)
        lows.append(evaluated({"m": on_means(LogisticRegression())}, bags).intervals["m"]["auc"][0])
    assert 0.5 < lows[1] < lows[0] < 0.9


def test_a_lead_is_the_paired_t_test_with_the_factor_of_nadeau_and_bengio():
    y = np.random.default_rng(0).normal(size=40)
    models = {c: DummyRegressor(strategy="constant", constant=c) for c in (5.0, 0.2)}
    (lead,) = evaluated(models, Bags(y[:, None, None], labels=y), classify=False).leads[0.2]["mae"]
    paired = stats.ttest_rel(abs(y - 0.2), abs(y - 5))
    low, high = paired.confidence_interval()
    assert_allclose([lead.lead, lead.high - lead.low], [(low + high) / 2, 1.5 * (high - low)])
    assert_allclose(lead.pvalue, 2 * stats.t.cdf(paired.statistic / 1.5, 39))
    assert lead.verdict == "behind"


def test_an_error_of_zero_has_an_interval():
    bags = Bags(np.arange(10.0)[:, None, None], labels=np.ones(10))
    found = evaluated({"m": DummyRegressor(), "same": DummyRegressor()}, bags, classify=False)
    assert_allclose(found.intervals["m"]["rmse"], 0, atol=1e-12)
    assert found.leads["same"]["rmse"][0].pvalue == 1
