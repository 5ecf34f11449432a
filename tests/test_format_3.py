"""Files of format 3 open whole, and answer as they did when they were written.

`python -m tests.test_format_3` writes those that are missing. One that exists is never made again.
"""

import gzip
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

import bochner as bo
from bochner import storage
from bochner.kernels import Gaussian, InverseMultiquadric, Laplace, Matern

FOLDER = Path(__file__).parent / "fixtures" / "format3"
SMALL = {"n_frequencies": 8, "random_state": 0}


def normals(n, d, start=0):
    """Values that need no generator, so that they are the same in every version of NumPy."""
    counts = np.arange(start + 1, start + n + 1)[:, None]
    return ndtri((counts**2 * np.sqrt([2, 3, 5, 7, 11, 13][:d]) % 1).clip(1e-6)).T


def orders(n, start=0):
    size, error, place, gap, mood = normals(n, 5, start)
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2025-03-01", tz="UTC")
            + pd.to_timedelta((start + np.arange(n)) * 24, "min"),
            "shop": np.select([place < -0.4, place < 0.5], ["north", "süd"], "web"),
            "rating": pd.cut(mood, [-9, -1, 0.5, 9], labels=["poor", "fair", "good"]),
            "items": np.exp(size / 2),
            "price": np.where(gap > 1.9, np.nan, 10 * np.exp(size / 2) + error),
        }
    )


def bags(start=0, n=60):
    """The label is the spread of one column, and for classes a few far rows of the other."""
    x, spreads = normals(40 * n, 2, start).T.reshape(n, 40, 2), 1 + np.arange(n) / n
    x[..., 0] *= spreads[:, None]
    x[::2, :2, 1] += 5
    return [*x], spreads, np.array(["ill", "well"] * (n // 2))


NEW = bags(5000, 4)[0]


def regress(model):
    return model.fit(*bags()[:2])


def classify(model):
    return model.fit(*bags()[::2])


def compared(sketch):
    new = orders(600, 5000).drop(columns="day")
    new.loc[new.shop == "web", "price"] += 8
    result = bo.compare(sketch, new, n_resamples=199, rng=0)
    assert (result.findings[0].columns, result.findings[0].segment) == (("price",), {"shop": "web"})
    means = result.estimates.to_pandas().query("segment == ''").set_index("column")["a"]
    return [sketch.n_rows, *means[["items", "price", "rating=fair"]]]


def monitored(sketch):
    new = orders(58, 1498)  # of the next day
    new["price"] *= 100
    (period, *_) = bo.monitor(sketch, new, rng=0)
    assert period.findings[0].columns == ("price",)
    return [sketch.n_rows, len(sketch.keys)]


def aligner():
    u, v = normals(200, 2) ** 2
    return bo.Aligner().fit({"u": 3 + 2 * u, "v": v - 1}, {"u": u, "v": v})


def causes():
    x, error = normals(12_000, 2).reshape(2, 40, 300)
    return np.stack([x, np.sin(2 * x + np.arange(40)[:, None]) + error / 5], axis=2)


def gram(kernel):
    return kernel.gram(NEW[0][:3], NEW[1][:2])


CASES = {
    "sketch": (lambda: bo.sketch(orders(600), exclude="day", rng=0), compared),
    "strata": (lambda: bo.sketch(orders(600), exclude="day", strata="shop", rng=0), compared),
    "periods": (
        lambda: bo.sketch(orders(1498), time="day", zone="Europe/Berlin", rng=0),
        monitored,
    ),
    "aligner": (aligner, lambda a: [*a.transform({"u": [5.0, 9], "v": [0.0, 2]}).values()]),
    "regressor": (
        lambda: regress(bo.BagRegressor(**SMALL)),
        lambda m: [*m.predict_interval(NEW), m.noise_level(NEW)],
    ),
    "classifier": (lambda: classify(bo.BagClassifier(**SMALL)), lambda m: m.predict_proba(NEW)),
    "net-regressor": (
        lambda: regress(bo.BagNetRegressor(n_hidden=4, max_steps=50, **SMALL)),
        lambda m: m.predict_interval(NEW),
    ),
    "net-classifier": (
        lambda: classify(bo.BagNetClassifier(n_hidden=4, max_steps=50, **SMALL)),
        lambda m: m.predict_proba(NEW),
    ),
    "fourier": (
        lambda: regress(bo.FourierFeatures(kernel=Laplace(), **SMALL)),
        lambda m: m.transform(NEW[:1]),
    ),
    "phases": (
        lambda: regress(bo.PhaseFeatures(kernel=Matern(), **SMALL)),
        lambda m: m.transform(NEW[:1]),
    ),
    "cause": (
        lambda: bo.CauseEffectClassifier(n_pairs=200, random_state=0).fit(),
        lambda m: m.decision_function(causes()[:3]),
    ),
    "gaussian": (lambda: Gaussian(2.0), gram),
    "multiquadric": (lambda: InverseMultiquadric(2.0), gram),
}


def unpacked(name, folder):
    packed = (FOLDER / f"{name}.npz.gz").read_bytes()
    (path := Path(folder, name)).write_bytes(gzip.decompress(packed))
    return path


def header(path):
    return np.load(path)["header"].tobytes().decode()


@pytest.mark.parametrize("name", CASES)
def test_a_file_answers_as_it_did(tmp_path, name):
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    found = CASES[name][1](bo.load(unpacked(name, tmp_path)))
    assert_allclose(found, expected, rtol=2e-3, atol=2e-4)


def test_the_files_hold_every_class_that_can_be_saved(tmp_path):
    headers = " ".join(header(unpacked(name, tmp_path)) for name in CASES)
    assert {*re.findall(r'"type": "(\w+)"', headers)} == {*storage._TYPES}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, (make, answer) in CASES.items():
        if not (FOLDER / f"{name}.npz.gz").exists():
            with tempfile.TemporaryDirectory() as folder:
                bo.save(make(), path := Path(folder, name))
                answers = np.asarray(answer(bo.load(path)), float).round(6).tolist()
                (FOLDER / f"{name}.json").write_text(json.dumps(answers) + "\n")
                (FOLDER / f"{name}.npz.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
