"""How often the 95% intervals of `estimates` hold the truth, and what they cost."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import norm

import bochner as bo
from benchmarks.common import best_times, generators, header, main, row
from bochner.comparison.from_rows import sum_rows
from bochner.comparison.pipeline import adjust
from bochner.comparison.reading import Roles
from bochner.design.options import DesignOptions
from bochner.two_sample.estimates import estimate_columns
from bochner.two_sample.question import Question

SHIFT, WIDTH = 0.5, 10  # each table has WIDTH independent columns of each kind


def _rows(rng, n, b):
    return rng.normal(size=(n, WIDTH)), {}


def _pairs(rng, n, b):
    subjects = np.random.default_rng(rng.bit_generator.seed_seq).normal(size=(n, WIDTH))
    return 0.8 * subjects + 0.6 * rng.spawn(1)[0].normal(size=(n, WIDTH)), {}


def _donors(rng, n, b, spread=0.8):
    donor = np.repeat(np.arange(n), np.ceil(rng.lognormal(3, spread, n)).astype(int))
    z = 0.6 * rng.normal(size=(n, WIDTH))[donor] + 0.8 * rng.normal(size=(len(donor), WIDTH))
    return z, {"donor": donor}


def _series(rng, n, b):
    return lfilter([0.6], [1, -0.8], rng.normal(size=(n + 50, WIDTH)), axis=0)[50:], {}


def _weighted(rng, n, b):
    """Rows that are high in a factor of all columns are kept one time in ten."""
    factor = rng.normal(size=n)
    weight = np.where(factor > 0.5, 10, 1)
    kept = rng.random(n) * weight < 1
    z = 0.6 * factor[:, None] + 0.8 * rng.normal(size=(n, WIDTH))
    return z[kept], {"w": weight[kept]}


def _sites(rng, n, b):
    return rng.normal(size=(n, WIDTH)), {"site": rng.binomial(5, 0.4 + 0.2 * b, n)}


DESIGNS = {  # standard normal scores, the sizes, and the options
    "10 and 30 rows": (_rows, (10, 30), {}),
    "200 rows": (_rows, (200, 200), {}),
    "20 pairs": (_pairs, (20, 20), {"paired": True}),
    "4 and 6 donors of 20 rows": (lambda *a: _donors(*a, 0), (4, 6), {"groups": "donor"}),
    "8 donors of unequal size": (_donors, (8, 8), {"groups": "donor"}),
    "AR(1) of 0.8, 600 rows": (_series, (600, 600), {"block_length": "auto"}),
    "weights of 1 and 10, about 200 rows": (_weighted, (280, 280), {"weights": "w"}),
    "6 strata, 60 rows": (_sites, (60, 60), {"strata": "site"}),
    "`given`, 15 rows": (_rows, (15, 15), {"given": "age"}),
    "`given`, 200 rows": (_rows, (200, 200), {"given": "age"}),
    "sketches with weights": (_weighted, (1400, 1400), {"weights": "w", "sketched": True}),
}


def _table(rng, draw, n, b, given):
    """Return numbers, and categories whose level "high" is common or rare, with 5% blank."""
    z, design = draw(rng, n, b)
    z, age = z + SHIFT * b, rng.normal(0.5 * b * (n > 100), size=len(z))
    added = design.get("site", 0) + age * given
    columns = {f"mean{j}": 10 + z[:, j] + added for j in range(WIDTH)}
    for name, edge in (("common", 0.5), ("rare", 2.3)):
        columns |= {f"{name}{j}": np.where(z[:, j] > edge, "high", "low") for j in range(WIDTH)}
    table = pd.DataFrame(columns).mask(rng.random((len(z), 3 * WIDTH)) < 0.05)
    return table.assign(**design, **{"age": age} if given else {})


def coverage(options):
    """The share of intervals that hold the true difference, and the true relative change."""
    header("design", "mean", "share near 0.4", "share near 0.02", "relative change of a share")
    common, rare = (norm.sf(edge - np.array([0, SHIFT])) for edge in (0.5, 2.3))
    truths = {"mean": SHIFT, "common": np.ptp(common), "rare": np.ptp(rare)}
    for name, (draw, sizes, design) in DESIGNS.items():
        held = {kind: [] for kind in (*truths, "relative")}
        for rng in generators(options, name, 100):
            x, y = (_table(rng, draw, n, b, "given" in design) for b, n in enumerate(sizes))
            for each in _estimates(x, y, rng, **design):
                kind = each.column.split("=")[0].rstrip("0123456789")
                if each.interval and not each.column.endswith("low"):
                    held[kind].append(each.low <= truths[kind] <= each.high)
                    if kind == "common" and each.relative is not None:
                        true = common[1] / common[0] - 1
                        held["relative"].append(each.relative_low <= true <= each.relative_high)
        row(name, *(float(np.mean(each)) for each in held.values()))


def _estimates(x, y, rng, sketched=False, **design):
    tables = (iter([x]), iter([y])) if sketched else (x, y)
    return bo.compare(*tables, **design, n_resamples=19, search="off", n_jobs=1, rng=rng).estimates


def speed(options):
    """Seconds for the estimates alone, and for the whole comparison, on one core."""
    header("table", "estimates", "`compare`")
    rng, question = np.random.default_rng(options.seed), Question()
    tables = {
        "2,000 columns, 200 rows": lambda: pd.DataFrame(rng.normal(size=(200, 2000))).add_prefix(
            "c"
        ),
        "900 levels, 10,000 rows": lambda: pd.DataFrame({"c": rng.integers(900, size=10_000)}).map(
            "v{}".format
        ),
        "10 columns, 500,000 rows": lambda: pd.DataFrame(rng.normal(size=(500_000, 10))).add_prefix(
            "c"
        ),
    }
    for name, draw in tables.items():
        for weights in (None, "w"):
            x, y = (draw().assign(w=lambda t: rng.uniform(1, 3, len(t))) for _ in "xy")
            problem = Roles(DesignOptions(weights=weights)).problem({"x": x, "y": y})
            sums = sum_rows(adjust(problem, question, rng), question.engine, rng)
            contenders = {
                "estimates": lambda sums=sums: estimate_columns(sums),
                "compare": lambda x=x, y=y, w=weights: bo.compare(x, y, weights=w, n_jobs=1, rng=0),
            }
            row(name + ", weighted" * bool(weights), *best_times(contenders, 1).values())


if __name__ == "__main__":
    main(coverage, speed)
