"""The data sets and plain baselines of the benchmarks on bags."""

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks.common import DATA
from bochner import Bags


def table(name):
    return pd.read_parquet(DATA / "bags" / f"{name}.parquet")


def _bags(name, **options):
    return Bags.from_frame(table(name), by="bag", label="label", **options)


def stars():
    return _bags("star_clusters", columns=["g_mag", "bp_rp", "parallax"])


def soybean():
    return _bags("soybean_yield", columns=["evi", "precip_mm", "tmax_k"])


def musk():
    return _bags("musk1")


def leukaemia():
    return _bags("aml_flow", exclude="split")


def schools():
    """Each school's mean `MathAch`, from its pupils' other columns and two covariates."""
    rows = pd.read_parquet(DATA / "designs" / "schools.parquet")
    rows["label"] = rows.groupby("School").MathAch.transform("mean")
    columns = {"columns": ["SES", "Minority", "Sex"], "covariates": ["Size", "Sector"]}
    return Bags.from_frame(rows, by="School", label="label", **columns)


def misr1(path):
    """Read the aerosol set: 100 consecutive rows a bag, features in columns 1-16, label in 17."""
    rows = loadmat(path)["MISR1"]
    blocks = rows.reshape(-1, 100, rows.shape[1])
    return Bags(blocks[:, :, 1:17], labels=blocks[:, 0, 17])


def summaries(bags):
    """Return each column's mean, sd, skewness, kurtosis and five quantiles, and correlations."""
    upper = np.triu_indices(len(bags.columns) if len(bags.columns) <= 20 else 0, 1)
    rows = []
    for bag in bags:
        mean, sd = bag.mean(axis=0), bag.std(axis=0)
        z = (bag - mean) / np.where(sd > 0, sd, 1)
        squares = z * z
        moments = [mean, sd, (squares * z).mean(axis=0), (squares * squares).mean(axis=0)]
        quantiles = np.quantile(bag, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
        rows.append(np.concatenate([*moments, *quantiles, (z.T @ z / len(z))[upper]]))
    return np.array(rows)


def boosting(n_bags, classify=False):
    """Return boosting on moments and quantiles. Its default leaves are too big for a few bags."""
    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    booster = kind(min_samples_leaf=int(np.clip(n_bags // 10, 2, 20)), random_state=0)
    return make_pipeline(FunctionTransformer(summaries), booster)
