"""False `signal_differs` on awkward data: one signal, and symmetric noise on the second sample."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row
from benchmarks.problems import NOISES, labelled
from benchmarks.two_sample import QUICKLY


@cache
def _real(name):
    if name == "MAGIC":
        return labelled("magic")["g"][:, [0, 2, 5]]
    flights = pd.read_parquet(DATA / "designs" / "flights_2013.parquet")
    return flights[["dep_delay", "arr_delay", "distance"]].dropna().to_numpy()


def _coded(rng, n):
    return np.where(rng.random((n, 2)) < 0.05, -999, rng.gamma(2, size=(n, 2)))


def _with_levels(rng, n):
    """The last column becomes a category with rare levels, and moves the first."""
    level = rng.choice(6, n, p=[0.7, 0.2, 0.06, 0.025, 0.01, 0.005])
    return np.c_[rng.exponential(size=n) + level, rng.poisson(1, n), level]


SIGNALS = {  # how to draw n rows, and the sd that noise is measured in
    "sparse": (lambda r, n: (r.random((n, 3)) < 0.03) * r.exponential(5, (n, 3)), 1.2),
    "0/1, 2%": (lambda r, n: 1.0 * (r.random((n, 10)) < 0.02), 0.14),
    "0/1, 20%": (lambda r, n: 1.0 * (r.random((n, 3)) < 0.2), 0.4),
    "counts": (lambda r, n: 1.0 * r.negative_binomial(0.5, 0.3, (n, 3)), 2.0),
    "rare levels": (_with_levels, 1.2),
    "codes": (_coded, 1.4),
    "heavy tails": (lambda r, n: r.pareto(1.2, (n, 2)), 1.5),
    "flights": (lambda r, n: r.choice(_real("flights"), n), np.array([40, 45, 730])),
    "MAGIC": (lambda r, n: r.choice(_real("MAGIC"), n), np.array([26, 0.46, 40])),
}
SIZES = [  # rows of the clean sample and of the noisy one, and whether the first is sketched
    (30, 30, False),
    (100, 100, False),
    (300, 300, False),
    (2000, 200, False),
    (100, 1000, False),
    (10_000, 200, True),
    (300, 20_000, True),
]
SDS = (0.05, 0.2, 0.7, 2.0)


class Cell(NamedTuple):
    signal: str
    noise: str
    sd: float
    n: int
    k: int
    sketched: bool

    def draw(self, rng):
        draw, unit = SIGNALS[self.signal]
        x, y = draw(rng, self.n), draw(rng, self.k)
        noisy = y + self.sd * unit * NOISES[self.noise](rng, y.shape)
        a, b = ({f"x{j}": column for j, column in enumerate(rows.T)} for rows in (x, noisy))
        if self.signal == "rare levels":
            a["x2"], b["x2"] = (np.array(list("pqrstu"))[rows[:, 2].astype(int)] for rows in (x, y))
        return bo.sketch(a, n_jobs=1, rng=rng) if self.sketched else a, b

    def false_alarms(self, options, repeats):
        runs = (
            bo.compare(*self.draw(r), rng=r, **QUICKLY)
            for r in generators(options, (*self, repeats), repeats)
        )
        return np.mean([run.verdict == "signal_differs" for run in runs])

    def cells(self):
        rows = f"{self.n:,}{' sketched' * self.sketched} + {self.k:,}"
        return self.signal, f"{self.noise} {self.sd:.2g}", rows


GRID = [
    Cell(signal, [*NOISES][(i + j // 2 + i // 4) % 4], SDS[(i + j) % 4], *sizes)
    for i, signal in enumerate(SIGNALS)
    for j, sizes in enumerate(SIZES)
]


def grid(options):
    """Nine signals by seven sizes, 400 repeats each, and 2,000 more for a cell above 0.07."""
    header("signal", "noise (sd)", "clean + noisy rows", "400 repeats", "2,000 repeats")
    rates = []
    for cell in GRID:
        rate = cell.false_alarms(options, 400)
        again = cell.false_alarms(options, 2000) if rate > 0.07 and not options.quick else None
        row(*cell.cells(), rate, "" if again is None else again)
        rates.append(rate if again is None else again)
    large = [rate for rate, cell in zip(rates, GRID, strict=True) if min(cell.n, cell.k) >= 100]
    print(f"\nWorst {max(rates):.3g}; median of cells of 100 rows or more {np.median(large):.3g}.")


def random_cell(rng):
    n, k = np.exp(rng.uniform(np.log(30), np.log(3000), 2)).astype(int).tolist()
    signal, noise = (str(rng.choice([*each])) for each in (SIGNALS, NOISES))
    sd = float(np.exp(rng.uniform(np.log(0.05), np.log(2))))
    return Cell(signal, noise, sd, n, k, bool(rng.random() < 0.25))


def random_cells(options):
    """200 cells drawn at random: 40 repeats each, then 400 fresh ones for the ten worst."""
    cells = [*map(random_cell, generators(options, "cells", 200))]
    first = [cell.false_alarms(options, 40) for cell in cells]
    header("signal", "noise (sd)", "clean + noisy rows", "40 repeats", "400 fresh repeats")
    for i in np.argsort(first)[::-1][:10]:
        row(*cells[i].cells(), first[i], cells[i].false_alarms(options, 400))
    print(f"\nMean over all cells {np.mean(first):.3g}.")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bo.DataWarning)
    main(grid, random_cells)
