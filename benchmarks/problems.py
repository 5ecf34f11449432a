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


def skewed(rng, n, d=3):
    return SIGNALS["correlated"](rng, n, d)


def pairs(rng, n=60):
    """Each subject is measured twice, with a correlation of 0.9."""
    signal = skewed(rng, n)
    return *(signal + rng.normal(size=(2, n, 3)) / 3), {"paired": True}


def paired_donors(rng, n_donors=10):
    """The same donors before and after, with other cells each time and an offset for each visit."""
    offsets, sides = 2 * rng.normal(size=(n_donors, 3)), []
    for _ in range(2):
        donor = np.repeat(np.arange(n_donors), rng.integers(10, 40, n_donors))
        visits = offsets + 0.3 * rng.normal(size=offsets.shape)
        sides.append((skewed(rng, len(donor)) + visits[donor], donor))
    (x, in_x), (y, in_y) = sides
    return x, y, {"groups": (in_x, in_y), "paired": True}


def uneven_donors(rng, n_donors=10):
    """A's donors have five times as many rows as B's."""
    sides = [
        np.repeat(np.arange(n_donors), rng.integers(*ends, n_donors))
        for ends in ((25, 50), (5, 10))
    ]
    x, y = (skewed(rng, len(d)) + 0.3 * rng.normal(size=(n_donors, 3))[d] for d in sides)
    return x, y, {"groups": tuple(sides)}


def strata(rng, n=200):
    """Four sites with means 2 sd apart and spreads from 0.5 to 2, in opposite mixes."""
    mix, spreads = np.array([0.6, 0.25, 0.1, 0.05]), np.array([0.5, 1, 1.5, 2])
    sites = [rng.choice(4, n, p=p) for p in (mix, mix[::-1])]
    x, y = (skewed(rng, n) * spreads[s, None] + 2 * s[:, None] for s in sites)
    return x, y, {"strata": tuple(sites)}


def biased(rng, n=300):
    """B keeps rows with a chance from 0.1 to 1 that rises with the first column."""
    rows = skewed(rng, 6 * n)
    chance = 0.1 + 0.9 / (1 + np.exp(-3 * (rows[:, 0] - 1.4)))
    kept = np.flatnonzero(rng.random(len(rows)) < chance)[:n]
    return skewed(rng, n), rows[kept], {"weights": (None, 1 / chance[kept])}


def with_gaps(rng, shares, n=200):
    x, y = (np.where(rng.random((n, 4)) < p, np.nan, skewed(rng, n, 4)) for p in shares)
    return x, y, {}


DESIGNS = {
    "60 pairs, correlation 0.9": pairs,
    "10 donors before and after": paired_donors,
    "10 large donors and 10 small": uneven_donors,
    "4 strata in opposite mixes": strata,
    "weights that vary tenfold": biased,
    "30% missing in both": lambda rng: with_gaps(rng, (0.3, 0.3)),
    "30% missing in B alone": lambda rng: with_gaps(rng, (0.0, 0.3)),
}


def many_groups(rng, n_groups, sizes):
    """Return groups of one distribution, and the same with each group's own amount of noise."""
    group = np.repeat(np.arange(n_groups), rng.integers(*sizes, n_groups))
    rows = skewed(rng, len(group), 2)
    noisy = rows + rng.uniform(0, 1.5, n_groups)[group, None] * rng.normal(size=rows.shape)
    return [{"group": group, "a": each[:, 0], "b": each[:, 1]} for each in (rows, noisy)]


def subjects(rng, a=range(20), b=range(20), rows=25, *, same=False, name="patient_id", text=True):
    """Shuffled rows of the subjects numbered `a` and `b`, who vary as much as their rows do.

    Only with `same` does one number mean one subject. `rows` may be a range for each table.
    """
    effects, tables = rng.normal(size=(2, max(*a, *b) + 1, 2)), []
    for side, (own, size) in enumerate(zip((a, b), np.broadcast_to(rows, (2, 2)), strict=True)):
        who = rng.permutation(np.repeat(own, rng.integers(*size, len(own), endpoint=True)))
        values = effects[side * (not same), who] + rng.gamma(4, 0.5, (len(who), 2))
        if same and size.max() > 1:  # each subject has a change of their own, too
            values += 0.5 * rng.normal(size=effects.shape[1:])[who]
        labels = [f"s{i}" for i in who] if text else who
        tables.append({name: labels, "u": values[:, 0], "v": values[:, 1]})
    return tables


def ar1(rng, rho, n=500, width=1):
    return autoregressive(rng, n, width, rho)


def shuffled_series(rng, rho, n=500):
    order, time = rng.permutation(n), np.datetime64("2024-01-01T00") + np.arange(n)
    return {"time": time[order], "u": ar1(rng, rho, n)[order, 0]}


def copied(rng, times, n=150, digits=12):
    """Rows that each occur one of some numbers of `times`."""
    rows = rng.gamma(2, size=(n, 3)).round(digits)
    return rng.permutation(np.repeat(rows, rng.choice(times, n), axis=0))


def _twice(draw, *args, **options):
    return lambda rng: [draw(rng, *args, **options) for _ in range(2)]


DEPENDENT_ROWS = {
    "20 patients a side, 25 rows each": subjects,
    "5 patients a side": lambda rng: subjects(rng, range(5), range(5, 10), 60, text=False),
    "8 and 25 patients, of 2 to 60 rows": lambda rng: subjects(rng, range(8), range(25), [2, 60]),
    "12 patients of 50 rows, and 12 of 5": lambda rng: subjects(
        rng, range(12), range(12), [[50, 50], [5, 5]]
    ),
    "300 patients a side, of 1 to 3 rows": lambda rng: subjects(
        rng, range(300), range(300, 600), [1, 3]
    ),
    "the same 12 patients, of 10 to 40 rows": lambda rng: subjects(
        rng, range(12), range(12), [10, 40], same=True
    ),
    "20 patients a side, 12 in both": lambda rng: subjects(
        rng, range(20), range(8, 28), [5, 20], same=True
    ),
    "60 single rows a side, 40 in both": lambda rng: subjects(
        rng, range(60), range(20, 80), 1, same=True
    ),
    "200 single rows, 40 of them again": lambda rng: subjects(
        rng, range(200), range(40), 1, same=True
    ),
    "20 groups a side, in a column `g`": lambda rng: subjects(rng, name="g", text=False),
    "AR(1), 0.3": _twice(ar1, 0.3),
    "AR(1), 0.5": _twice(ar1, 0.5),
    "AR(1), 0.9": _twice(ar1, 0.9),
    "AR(1), 0.7, 5 columns": _twice(ar1, 0.7, width=5),
    "AR(1), 0.9, 1,000 rows and 250": lambda rng: [ar1(rng, 0.9, n) for n in (1000, 250)],
    "AR(1), 0.8, and independent rows": lambda rng: [ar1(rng, rho) for rho in (0.8, 0)],
    "AR(1), 0.8, shuffled, with times": _twice(shuffled_series, 0.8),
    "every row three times": _twice(copied, [3]),
    "every row three times, whole numbers": _twice(copied, [3], digits=0),
    "each row 1 to 4 times": _twice(copied, [1, 2, 3, 4]),
    "B's rows three times": lambda rng: [copied(rng, [times]) for times in (1, 3)],
}
"""Two tables from one population, whose rows are not independent."""
