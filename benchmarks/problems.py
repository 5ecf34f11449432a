"""The two-sample problems that several benchmarks draw from."""

import numpy as np

import bochner as bo
from benchmarks.common import DATA

SIGNALS = {  # each has variance near 1 in every column
    "χ²": lambda rng, n, d: rng.chisquare(4, (n, d)) / 8**0.5,
    "log-normal": lambda rng, n, d: rng.lognormal(size=(n, d)) / 2.16,
    "Poisson": lambda rng, n, d: rng.poisson(2, (n, d)) / 2**0.5,
    "correlated": lambda rng, n, d: (
        (rng.exponential(size=(n, d)) + rng.exponential(size=(n, 1))) / 2**0.5
    ),
}
NOISES = {  # variance 1, or for Cauchy an interquartile range of 1
    "Gaussian": lambda rng, shape: rng.normal(size=shape),
    "Laplace": lambda rng, shape: rng.laplace(size=shape) / 2**0.5,
    "Cauchy": lambda rng, shape: rng.standard_cauchy(shape) / 2,
    "uniform": lambda rng, shape: rng.uniform(-1, 1, shape) * 3**0.5,
}


def chi_square(rng, n, nu, noise, d=5):
    """χ²(ν)/ν columns, plus normal noise with that share of their variance."""
    return rng.chisquare(nu, (n, d)) / nu + (noise * 2 / nu) ** 0.5 * rng.normal(size=(n, d))


def rotated(rng, x, y):
    rotation = np.linalg.qr(rng.normal(size=(x.shape[1],) * 2))[0]
    return x @ rotation, y @ rotation


def four_blobs(rng, n, sd=1.0):
    """Unit normals at (±20, ±20), of which one has the given sd."""
    corner = rng.integers(4, size=n)
    centers = 20 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[corner]
    return centers + rng.normal(size=(n, 2)) * np.where(corner == 0, sd, 1.0)[:, None]


def autoregressive(rng, n, d=2, rho=0.9):
    from scipy.signal import lfilter

    return lfilter([(1 - rho**2) ** 0.5], [1, -rho], rng.normal(size=(n + 200, d)), axis=0)[200:]


def donors(rng, n_donors, d=3):
    """Skewed rows from donors of uneven size, each with an offset. Returns rows and donors."""
    donor = np.repeat(np.arange(n_donors), rng.integers(20, 100, n_donors))
    offsets = 0.5 * rng.normal(size=(n_donors, d))
    return SIGNALS["χ²"](rng, len(donor), d) + offsets[donor], donor


def labelled(name, columns=None):
    """Return the rows of a file in two_sample/ for each value of its label."""
    if not DATA.is_dir():
        raise FileNotFoundError(DATA)
    table = bo.read_table(DATA / "two_sample" / f"{name}.parquet")
    names = columns or [column for column in table.names if column != "label"]
    rows, labels = np.column_stack([table[n] for n in names]), np.array(table["label"].tolist())
    return {label.item(): rows[labels == label].astype(float) for label in np.unique(labels)}
