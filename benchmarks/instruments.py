"""Offsets, gains and other noise: allowing for them, measuring them and taking them out."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row
from benchmarks.problems import labelled
from benchmarks.two_sample import QUICKLY

AFFINE = ["offset", "gain"]
MARKERS = [f"m{i}" for i in range(1, 26)]


def cytometry():
    cells = pd.read_parquet(DATA / "two_sample" / "cytof_replicates.parquet")
    return {key: np.log1p(rows[MARKERS]) for key, rows in cells.groupby(["person", "visit", "day"])}


def signals():
    """Functions that draw n rows of d columns. Real rows are MAGIC's, or cells for 25 columns."""
    real = {
        25: cytometry()[1, "baseline", 1].to_numpy(),
        5: labelled("magic")["g"][:, [0, 2, 4, 5, 7]],
    }
    real[1] = real[5][:, :1]
    return {
        "skewed": lambda rng, n, d: rng.chisquare(4, (n, d)),
        "symmetric": lambda rng, n, d: rng.normal(size=(n, d)) + rng.laplace(size=(n, 1)) / 2,
        "real": lambda rng, n, d: rng.choice(real[d], n),
    }


def instrument(signal, rng, noise=None):
    """Give each column an offset, a gain of 0.7 to 1.4 and normal noise of up to 0.7 sd."""
    sd, d = signal.std(axis=0), signal.shape[1]
    offset, gain = sd * rng.normal(size=d), np.exp(rng.uniform(*np.log([0.7, 1.4]), d))
    extra = gain * sd * (rng.uniform(0, 0.7, d) if noise is None else noise)
    return offset + gain * signal + extra * rng.normal(size=signal.shape), (offset, gain, extra)


def signal_rate(options, label, repeats, draw, **settings):
    runs = (
        bo.compare(*draw(r), rng=r, **settings, **QUICKLY)
        for r in generators(options, label, repeats)
    )
    return np.mean([run.verdict == "signal_differs" for run in runs])


def level(options):
    """False `signal_differs` with offsets and gains allowed, over 1,000 repeats."""
    header("signal", "1 column, 5,000 rows", "1 column, 100", "5 columns, 500", "25 columns, 100")
    for name, signal in signals().items():
        rates = []
        for d, n in ((1, 5000), (1, 100), (5, 500), (25, 100)):

            def draw(rng, signal=signal, n=n, d=d):
                return signal(rng, n, d), instrument(signal(rng, n, d), rng)[0]

            rates.append(signal_rate(options, (name, d, n), 1000, draw, allow=AFFINE))
        row(name, *rates)


def level_large(options):
    """The same on large real tables, and under other designs, over 200 repeats."""
    header("samples", "`signal_differs`")
    real, skewed = signals()["real"], signals()["skewed"]
    for d, n in ((5, 5000), (25, 2000)):

        def draw(rng, n=n, d=d):
            return real(rng, n, d), instrument(real(rng, n, d), rng)[0]

        row(f"real, {d} columns, {n:,} rows", signal_rate(options, (d, n), 200, draw, allow=AFFINE))

    def pairs(rng):
        signal = skewed(rng, 200, 3)
        return signal + rng.normal(size=signal.shape) / 2, instrument(signal, rng)[0]

    def within(sets, spread):
        def draw(rng):
            x, y = (skewed(rng, 600, 3) + spread(rng)[own] for own in sets)
            return x, instrument(y, rng)[0]

        return draw

    donors, sites = [np.arange(600) % 20] * 2, [np.arange(600) % 5 // k for k in (2, 3)]
    sites = [np.minimum(sites[0], 1), sites[1]]
    designs = {
        "200 pairs": (pairs, {"paired": True}),
        "20 + 20 donors": (within(donors, lambda r: r.normal(size=(20, 3))), {"groups": donors}),
        "2 strata in other mixes": (within(sites, lambda r: np.c_[[0, 9]]), {"strata": sites}),
    }
    for name, (draw, design) in designs.items():
        row(name, signal_rate(options, name, 200, draw, allow=AFFINE, **design))


def power(options):
    """MAGIC's gamma against hadron rows, through an instrument, over 100 repeats."""
    header("columns", "rows each", "`signal_differs`")
    magic = labelled("magic")
    for d, n in ((10, 500), (5, 500), (10, 100)):

        def draw(rng, n=n, d=d):
            x, y = (rng.choice(magic[kind][:, :d], n, replace=False) for kind in "gh")
            return x, instrument(y, rng)[0]

        row(d, n, signal_rate(options, (d, n), 100, draw, allow=AFFINE))


OTHER_NOISES = {
    "proportional": lambda x, y, rng: (x, y * rng.lognormal(-0.125, 0.5, y.shape)),
    "counts": lambda x, y, rng: (rng.poisson(20 * x), rng.poisson(2 * y)),
    "rounding": lambda x, y, rng: (x, y.round()),
}
CHANGES = {  # real ones, each with the `noise` that cannot explain it
    "scaled": (lambda y, rng: y * [1.5, 1], "symmetric"),
    "unrelated": (lambda y, rng: rng.permuted(y, axis=0), "independent"),
}


def other_noise(options):
    """Kappa and lambda of 1,000 + 1,000 people: 400 repeats, and 50 in the other columns."""
    header("`allow`", "one signal", "not allowed", "suggested", "kappa × 1.5", "unrelated columns")
    people = pd.read_parquet(DATA / "two_sample" / "light_chains.parquet")[["kappa", "lambda"]]
    for word, noise in OTHER_NOISES.items():

        def draw(rng, change=lambda y, rng: y, noise=noise):
            x, y = np.split(rng.choice(people.to_numpy(), 2000, replace=False), 2)
            return noise(x, change(y, rng), rng)

        plain = [bo.compare(*draw(r), rng=r, **QUICKLY) for r in generators(options, word, 50)]
        row(
            word,
            signal_rate(options, word, 400, draw, allow=word),
            np.mean([run.verdict == "signal_differs" for run in plain]),
            np.mean([f'allow="{word}"' in " ".join(run.notes) for run in plain]),
            *(
                signal_rate(options, (word, name), 50, partial(draw, change=c), allow=word, noise=n)
                for name, (c, n) in CHANGES.items()
            ),
        )


def estimates(options):
    """Five χ²(4) columns with noise of 0.7 sd, over 200 repeats."""
    header(
        "rows", "separable", "gain's median error", "z-scoring's", "offset covered", "gain", "noise"
    )
    for n in (500, 5000):
        errors, covered, separable = [], [], []
        for rng in generators(options, n, 200):
            x, (y, truth) = rng.chisquare(4, (n, 5)), instrument(rng.chisquare(4, (n, 5)), rng, 0.7)
            found = bo.compare(x, y, rng=rng, **QUICKLY).breakdown_by_column.values()
            for each, ratio, true in zip(
                found, y.std(0) / x.std(0), np.transpose(truth), strict=True
            ):
                separable.append(each.separable)
                errors.append([each.gain / true[1] - 1, ratio / true[1] - 1])
                ends = each.offset_interval, each.gain_interval, each.noise_interval
                if each.separable:
                    covered.append([a <= t <= b for (a, b), t in zip(ends, true, strict=True)])
        row(n, np.mean(separable), *np.median(np.abs(errors), axis=0), *np.mean(covered, axis=0))


def z_scored(source, reference, rows):
    return (rows - source.mean()) / source.std() * reference.std() + reference.mean()


def aligned(source, reference, rows, **settings):
    """Return the rows as they are, z-scored, and aligned by each method."""
    maps = (
        bo.Aligner(method, **settings).fit(source, reference) for method in ("affine", "linear")
    )
    return [rows, z_scored(source, reference, rows), *(each.transform(rows) for each in maps)]


def cells(options):
    """Day 1 onto day 2. The MMD has bandwidth 4 on columns scaled by day 2, on held-out cells."""
    runs, rng, kernel = cytometry(), np.random.default_rng(options.seed), bo.kernels.Gaussian(4.0)
    header("person, visit", "offsets' share", "fitted on", "raw", "z-scoring", "affine", "linear")
    halves = {
        key: [rows.iloc[part] for part in np.array_split(rng.permutation(len(rows)), 2)]
        for key, rows in runs.items()
    }
    for person, visit in dict.fromkeys(key[:2] for key in runs):
        share = bo.compare(*(runs[person, visit, day] for day in (1, 2)), rng=rng).breakdown[
            "offset"
        ]
        held, goal = (halves[person, visit, day][1][:3000] for day in (1, 2))
        for seen in sorted(("baseline", "3month"), key=lambda each: each != visit):
            tries = aligned(*(halves[person, seen, day][0] for day in (1, 2)), held)
            sizes = (bo.mmd2(each / goal.std(), goal / goal.std(), kernel) for each in tries)
            label = "other cells" if seen == visit else "the other visit"
            row(f"{person}, {visit}", share, label, *(max(size, 0.0) ** 0.5 for size in sizes))


def tablets(options):
    """RMSE of the assay on instrument 2, by PLS on instrument 1: 30 standards, 20 random splits."""
    spectra = pd.read_parquet(DATA / "two_sample" / "nir_tablets.parquet")
    first, second = (
        rows.set_index("tablet").sort_index() for _, rows in spectra.groupby("instrument")
    )
    assay, first, second = first.assay, first.filter(like="nm"), second.filter(like="nm")
    header(
        "components", "instrument 1", "raw", "z-scoring", "affine", "linear", "gap closed by linear"
    )
    for components in (5, 10):
        errors = []
        for rng in generators(options, "tablets", 20):
            standards, train, test = np.split(rng.permutation(len(assay)), [30, 430])
            model = PLSRegression(components, scale=False).fit(first.iloc[train], assay.iloc[train])
            tries = aligned(
                second.iloc[standards], first.iloc[standards], second.iloc[test], paired=True
            )
            misses = (model.predict(each) - assay.iloc[test] for each in (first.iloc[test], *tries))
            errors.append([np.mean(each**2) ** 0.5 for each in misses])
        own, raw, *others = np.mean(errors, axis=0)
        row(components, own, raw, *others, (raw - others[-1]) / (raw - own))


EDGES = {  # each puts B at a distance of 0.3 from a standard normal A
    "a shift": lambda y, rng: y + 0.3,
    "a wider spread": lambda y, rng: y * (1 + 0.3 * (np.pi / 2) ** 0.5),
    "7.5% moved by 4 sd": lambda y, rng: y + 4 * (rng.random(len(y)) < 0.075),
    "1% moved by 30 sd": lambda y, rng: y + 30 * (rng.random(len(y)) < 0.01),
}


def tolerance(options):
    """How often `within_tolerance` is True and False, over 500 repeats."""
    header("B", "rows each", "tolerance", "True", "False")

    def rates(name, n, draw, amount, repeats=500):
        found = [
            bo.compare(
                *draw(rng), tolerance=amount, rng=rng, n_resamples=19, n_jobs=1
            ).within_tolerance
            for rng in generators(options, (name, n), repeats)
        ]
        row(name, n, amount, found.count(True) / len(found), found.count(False) / len(found))

    for name, change in EDGES.items():
        for n in (200, 2000):
            rates(name, n, lambda r, c=change, n=n: (r.normal(size=n), c(r.normal(size=n), r)), 0.3)
    shares = [[0.5, 0.3, 0.2], [0.4, 0.35, 0.25]]
    rates(
        "a tenth change level", 1000, lambda r: [r.choice([*"abc"], 1000, p=p) for p in shares], 0.1
    )
    rates("as A, 5 normal columns", 2000, lambda r: r.normal(size=(2, 2000, 5)), 0.2, 200)
    rates("as A, 5 χ²(4) columns", 2000, lambda r: r.chisquare(4, (2, 2000, 5)), 0.2, 200)


SHAPES = {
    "as A": lambda y, _: y,
    "one column is normal": lambda y, rng: np.c_[y[:, :2], rng.normal(size=len(y))],
}


def sketched(options):
    """`allow="offset"` from a sketch and from rows: 500 rows of three columns, 200 repeats."""
    header("B, beside offsets and noise", "from", "signal p ≤ 0.05", "signal p ≤ 0.25")
    for name, change in SHAPES.items():
        found = []
        for rng in generators(options, ("sketched", name), 200):
            x, y = rng.exponential(size=(2, 500, 3))
            y = np.add(change(y, rng), [0.5, 30, -4000]) + rng.laplace(0, 0.35, y.shape)
            run = partial(bo.compare, y=y, allow="offset", n_resamples=199, n_jobs=1, rng=rng)
            found.append([run(a).signal_pvalue for a in (bo.sketch(x, n_jobs=1, rng=rng), x)])
        for source, pvalues in zip(("a sketch", "rows"), np.transpose(found), strict=True):
            row(name, source, np.mean(pvalues <= 0.05), np.mean(pvalues <= 0.25))


if __name__ == "__main__":
    warnings.simplefilter("ignore", bo.DataWarning)
    main(level, level_large, power, sketched, other_noise, estimates, cells, tablets, tolerance)
