"""Images, embeddings and rules among many columns. Each draws two samples, alike if asked."""

from functools import cache

import numpy as np
import pandas as pd

from benchmarks.common import DATA
from benchmarks.sentences import embeddings


@cache
def _digits():
    table = pd.read_parquet(DATA / "two_sample" / "mnist_7x7.parquet")
    return np.stack(table.drop(columns="digit").iloc[:, 0]).astype(float), table.digit.to_numpy()


def mnist(rng, without=(), n=500):
    images, digits = _digits()
    order = rng.permutation(len(digits))
    others = order[n:][~np.isin(digits[order[n:]], without)]
    return images[order[:n]], images[others[:n]]


def blob(rng, differ=True, n=180):
    """Nine normals on a grid, whose columns are correlated in B (Liu et al., ICML 2020)."""
    steps = 0.02 + 0.002 * np.arange(4)
    samples = []
    for covariance in (np.zeros(9), np.r_[-steps, 0, steps] * differ):
        which, (u, v) = rng.integers(9, size=n), rng.normal(size=(2, n))
        r = covariance[which] / 0.03
        within = 0.03**0.5 * np.c_[u, r * u + np.sqrt(1 - r**2) * v]
        samples.append(np.transpose(np.divmod(which, 3)) + within)
    return samples


def sign_rule(rng, differ=True, n=1000, d=20):
    """In B, column 11 has the sign of the product of columns 3 and 7."""
    x, y = rng.normal(size=(2, n, d))
    if differ:
        y[:, 11] = np.abs(y[:, 11]) * np.sign(y[:, 3] * y[:, 7])
    return x, y


def topics(rng, share, usual="sklearn", other="matplotlib", n=500):
    """Sentences from one library's manual. A share of B's are from another's."""
    k = round(share * n)
    own, foreign = (
        rng.choice(embeddings(name), size, replace=False)
        for name, size in ((usual, 2 * n - k), (other, k))
    )
    return own[:n], rng.permutation(np.vstack([own[n:], foreign]))
