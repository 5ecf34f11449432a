"""Summaries, clusters and causal directions, against known answers and baselines."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.cluster import KMeans
from sklearn.feature_selection import mutual_info_regression
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.metrics.pairwise import rbf_kernel

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row
from bochner.data.table import spread_rows

warnings.simplefilter("ignore", bo.DataWarning)
warnings.simplefilter("ignore", np.exceptions.RankWarning)  # a cubic on three distinct values


def magic(options):
    rows = pd.read_parquet(DATA / "two_sample" / "magic.parquet").drop(columns="label").to_numpy()
    return rows[::5] if options.quick else rows


def summaries(options):
    """100 rows of MAGIC: MMD over that of random rows, and errors of means of smooth functions."""
    x = magic(options)
    z, rngs = (x - x.mean(axis=0)) / x.std(axis=0), generators(options, "summaries", 200)
    found = bo.prototypes(x, 100)
    streams = []
    for order in np.argsort(x, axis=0).T:  # the worst order for a stream: sorted by a column
        held = bo.prototypes(iter(np.array_split(x[order], 40)), 100, max_rows=len(x) // 10)
        streams.append((order[held.rows], held.weights))
    kmeans = KMeans(100, n_init=1, random_state=options.seed).fit(z)
    medoids = pairwise_distances_argmin_min(kmeans.cluster_centers_, z)[0]
    equal = np.full(100, 0.01)
    choices = {
        "random rows": [(rng.choice(len(x), 100, replace=False), equal) for rng in rngs],
        "prototypes": [(found.rows, equal)],
        "prototypes, weighted": [(found.rows, found.weights)],
        "10 sorted streams, a tenth held": [(rows, equal) for rows, _ in streams],
        "the same, weighted": streams,
        "rows nearest k-means centres": [(medoids, equal)],
        "the same, weighted by size": [(medoids, np.bincount(kmeans.labels_) / len(x))],
    }

    # The yardsticks share no code with the product, and scale the columns in another way.
    median = np.median(np.linalg.norm(z - rngs[0].permutation(z), axis=1))
    columns = []
    for gamma in 0.5 / (median * np.array([1, 0.5, 0.25])) ** 2:
        near = np.hstack([rbf_kernel(p, z, gamma).mean(axis=1) for p in np.array_split(z, 200)])
        columns.append(
            [
                np.mean(
                    [
                        np.sqrt(
                            w @ rbf_kernel(z[i], gamma=gamma) @ w - 2 * w @ near[i] + near.mean()
                        )
                        for i, w in picks
                    ]
                )
                for picks in choices.values()
            ]
        )
    u = z @ rngs[1].normal(0, 1 / median, (10, 200)) + rngs[1].uniform(-2, 2, 200)
    for f in (np.cos(u), np.tanh(u), np.logaddexp(0, u)):
        errors = [[w @ f[i] - f.mean(axis=0) for i, w in picks] for picks in choices.values()]
        columns.append([np.sqrt(np.mean(np.square(each))) for each in errors])
    header("choice", "MMD", "half the bandwidth", "a quarter", "cos", "tanh", "softplus")
    for name, figures in zip(choices, np.transpose(columns), strict=True):
        row(name, *figures / np.array(columns)[:, 0])


def clusters(options):
    """Squared error over that of k-means on all rows: 10 Gaussians, 10 columns, 50,000 rows."""

    def compete(x, rng):
        sketch, start = bo.sketch(x, rng=rng), time.process_time()
        found = bo.sketch_kmeans(sketch, 10, rng=rng)
        seconds = time.process_time() - start
        best = KMeans(10, n_init=5, random_state=options.seed).fit(x).inertia_
        sampled = KMeans(10, n_init=5, random_state=options.seed).fit(rng.choice(x, 1000))
        centers = found.centers, sampled.cluster_centers_
        errors = [np.sum(pairwise_distances_argmin_min(x, c)[1] ** 2) / best for c in centers]
        return *errors, seconds

    def gaussians(rng, spread, evenness):
        member = rng.choice(10, 50_000, p=rng.dirichlet(np.full(10, evenness)))
        return rng.normal(0, spread, (10, 10))[member] + rng.normal(size=(50_000, 10))

    problems = {
        "centres' sd 2, even sizes": lambda rng: gaussians(rng, 2, 1000),
        "centres' sd 5, even sizes": lambda rng: gaussians(rng, 5, 1000),
        "centres' sd 5, uneven sizes": lambda rng: gaussians(rng, 5, 2),
        "centres' sd 20, even sizes": lambda rng: gaussians(rng, 20, 1000),
        "MAGIC": lambda rng: magic(options),
    }
    header("data", "sketch: median", "worst", "k-means on 1,000 rows: median", "CPU seconds")
    for name, draw in problems.items():
        results = [compete(draw(rng), rng) for rng in generators(options, name, 8)]
        ours, sampled, seconds = np.transpose(results)
        ratios = (f"{ratio:.3f}" for ratio in (np.median(ours), ours.max(), np.median(sampled)))
        row(name, *ratios, np.median(seconds))


def unseen_pair(family, rng, n=500):
    """Draw a cause and its effect from a family that the classifier was not trained on."""

    def curve(*inputs, width=1.0):
        z = np.column_stack([stats.zscore(each) for each in inputs])
        omega = rng.normal(0, 1 / width, (z.shape[1], 30))
        return stats.zscore(np.cos(z @ omega + rng.uniform(0, 7, 30)) @ rng.normal(size=30))

    def warped():
        steps = np.exp(curve(np.linspace(-1, 1, n), width=1.5) * 0.7)
        return stats.zscore(np.cumsum(steps)[stats.rankdata(rng.random(n)).astype(int) - 1])

    x, e = rng.normal(size=(2, n))
    sigmoid = stats.zscore(special.expit(rng.uniform(1, 3) * (x + rng.uniform(-1, 1))))
    match family:
        case "additive":
            y = curve(x) + 0.3 * e
        case "location and scale":
            y = curve(x) + 0.3 * e * (0.3 + np.abs(curve(x)))
        case "multiplicative":
            y = (sigmoid - sigmoid.min()) * rng.uniform(0.5, 1.5, n)
        case "linear, not normal":
            x, e = rng.laplace(size=n), rng.uniform(-2, 2, n)
            y = x + e
        case "noise inside the curve":
            x = warped() + 0.3 * x
            y = curve(x, warped(), width=2.5) + x + 0.1 * e
    return np.column_stack([x, y])


def regression_error(pair):
    """RECI (Blöbaum et al., 2018): the effect is the column that a cubic predicts better."""
    x, y = ((pair - pair.min(axis=0)) / np.ptp(pair, axis=0)).T
    errors = [np.var(b - np.polyval(np.polyfit(a, b, 3), a)) for a, b in ((x, y), (y, x))]
    return errors[1] - errors[0]


def entropy(pair):
    """IGCI (Daniušis et al., 2010): on [0, 1], the cause is the column with more entropy."""
    gaps = [np.diff(np.unique(column)) / np.ptp(column) for column in pair.T]
    x, y = (np.log(each * len(each)).mean() for each in gaps)
    return x - y


def _broken_line(x, y):
    """Return leave-one-out predictions, with the number of knots that predicts best."""
    errors = []
    for m in (2, 3, 4, 6, 9, 13, 20, 30):
        if m <= max(2, len(x) ** 0.5 / 1.5):
            knots = np.unique(np.quantile(x, np.linspace(0, 1, m)))
            q = np.linalg.qr(np.array([np.interp(x, knots, e) for e in np.eye(len(knots))]).T)[0]
            errors.append((y - q @ (q.T @ y)) / (1 - np.sum(q**2, axis=1).clip(0, 0.99)))
    return y - min(errors, key=np.linalg.norm)


def residual_information(pair):
    """After GRCI (Strobl and Lasko, 2023): the effect's scaled residual says less of the cause."""

    def information(x, y):
        errors = y - _broken_line(x, y)
        scale = np.maximum(_broken_line(x, abs(errors)), 0.05 * abs(errors).mean())
        return mutual_info_regression(x[:, None], errors / scale, n_neighbors=10, random_state=0)[0]

    x, y = stats.zscore(pair[spread_rows(len(pair), 5_000)].astype(float)).T
    return information(y, x) - information(x, y)


def both_ways(score, pairs):
    """Return 1 for a pair that is judged right as it is and swapped, and a half for one of them."""
    forward, backward = score(pairs), score([pair[:, ::-1] for pair in pairs])
    return ((forward > 0).astype(float) + (backward <= 0)) / 2


BASELINES = {
    "RECI": lambda pairs: np.array([regression_error(pair) for pair in pairs]),
    "IGCI": lambda pairs: np.array([entropy(pair) for pair in pairs]),
    "residuals": lambda pairs: np.array([residual_information(pair) for pair in pairs]),
}
FAMILIES = [
    "additive",
    "location and scale",
    "multiplicative",
    "linear, not normal",
    "noise inside the curve",
]


def classifier(options, rng):
    size = {"n_pairs": 1000} if options.quick else {}
    return bo.CauseEffectClassifier(random_state=rng, **size).fit()


def judged(model, pairs, weights=None):
    """Return the accuracy, and the confidence that the model states."""
    odds = model.decision_function(pairs)  # which changes sign exactly if a pair is swapped
    found = (np.sign(odds) + 1) / 2, special.expit(np.abs(odds))
    return np.average(found, axis=1, weights=weights)


def cause_and_effect(options):
    """Three seeds, each on every set of pairs. Do not tune on the Tübingen pairs or on SIM."""
    table = pd.read_parquet(DATA / "bags" / "tuebingen_pairs.parquet")
    bags = bo.Bags.from_frame(table, by="bag", columns=["x", "y"], label="label")
    sim = np.load(DATA / "bags" / "sim_pairs.npz")

    def cause_first(pairs, labels):
        return [pair if label else pair[:, ::-1] for pair, label in zip(pairs, labels, strict=True)]

    real = cause_first(bags, bags.labels)
    sets = {
        "Tübingen, weighted": (real, table.groupby("bag")["weight"].first()[bags.ids].to_numpy()),
        "Tübingen, unweighted": (real, None),
        "SIM": (cause_first(sim["pairs"], sim["first_is_cause"]), None),
        **{f: ([unseen_pair(f, r) for r in generators(options, f, 200)], None) for f in FAMILIES},
    }
    models = [classifier(options, rng) for rng in generators(options, "tuebingen", 3)]
    header("pairs", "accuracy", "least", "most", "stated confidence", *BASELINES)
    for name, (pairs, weights) in sets.items():
        right, stated = np.transpose([judged(model, pairs, weights) for model in models])
        plain = (np.average(both_ways(f, pairs), weights=weights) for f in BASELINES.values())
        row(name, right.mean(), right.min(), right.max(), stated.mean(), *plain)


if __name__ == "__main__":
    main(summaries, clusters, cause_and_effect)
