"""Level and power of the two-sample tests and of the verdict, at α = 0.05."""

from collections import Counter

import numpy as np

import bochner as bo
from benchmarks import problems
from benchmarks.common import DATA, generators, header, main, row
from benchmarks.problems import chi_square

QUICKLY = {"n_resamples": 199, "n_jobs": 1}


def one_distribution(options):
    """Any verdict but no_difference, when both samples have one distribution."""

    def mixed(rng, n):
        table = {f"x{j}": column for j, column in enumerate(rng.lognormal(size=(3, n)))}
        table["x0"] = np.where(rng.random(n) < 0.05, np.nan, table["x0"])
        table["rare"] = rng.random(n) < 0.02
        return table | {"kind": rng.choice(list("abcd"), n, p=[0.6, 0.3, 0.08, 0.02])}

    cells = {
        "10 + 15 normal rows": lambda rng: (rng.normal(size=(10, 3)), rng.normal(size=(15, 3))),
        "60 + 90 coin flips": lambda rng: (rng.random((60, 3)) < 0.5, rng.random((90, 3)) < 0.5),
        "500 + 50 with categories and gaps": lambda rng: (mixed(rng, 500), mixed(rng, 50)),
    }
    header("samples", "not `no_difference`", "`signal_differs`")
    for name, draw in cells.items():
        runs = [bo.compare(*draw(r), rng=r, **QUICKLY) for r in generators(options, name, 1000)]
        verdicts = np.array([each.verdict for each in runs])
        row(name, np.mean(verdicts != "no_difference"), np.mean(verdicts == "signal_differs"))


def _noise_invariant_power(options, cells, repeats):
    header("problem", "rows each", "`phase_test`", "`signal_differs`", "sign flips", "SME")
    for name, n, draw in cells:
        rejections = []
        for rng in generators(options, (name, n), repeats):
            x, y = draw(rng, n)
            pvalues = [
                bo.phase_test(x, y, rng=rng, **QUICKLY).pvalue,
                bo.compare(x, y, rng=rng, **QUICKLY).signal_pvalue,
                bo.asymmetry_test(x, y, rng=rng, **QUICKLY).pvalue,
                bo.asymmetry_test(x, y, "sme", rng=rng, **QUICKLY).pvalue,
            ]
            rejections.append(np.array(pvalues) <= 0.05)
        row(name, f"{n:,}", *np.mean(rejections, axis=0))


def phase_power(options):
    """Power on χ²(4)/4 against χ²(8)/8 in five columns, which have equal means."""

    def low(rng, n):
        return chi_square(rng, n, 4, 0.01), chi_square(rng, n, 8, 0.05)

    def high(rng, n):
        return chi_square(rng, n, 4, 0.25), chi_square(rng, n, 8, 0.5)

    cells = [
        ("noise 0.01 and 0.05", 150, low),
        ("noise 0.25 and 0.5", 300, high),
        ("the first, rotated", 250, lambda rng, n: problems.rotated(rng, *low(rng, n))),
        ("the second, rotated", 500, lambda rng, n: problems.rotated(rng, *high(rng, n))),
    ]
    _noise_invariant_power(options, cells, 300)


def higgs(options):
    """Power on Higgs background against signal plus noise, in the 7 high-level columns."""
    columns = ["m_jj", "m_jjj", "m_lv", "m_jlv", "m_bb", "m_wbb", "m_wwbb"]
    background, signal = problems.labelled("higgs", columns).values()

    def draw(rng, n):
        x, y = (rng.choice(rows, n, replace=False) for rows in (background, signal))
        return x, y + 0.5 * background.std(axis=0) * rng.normal(size=y.shape)

    _noise_invariant_power(options, [("Higgs", n, draw) for n in (100, 300, 1000)], 200)


def mmd_power(options):
    """Power on four unit normals at (±20, ±20), 500 + 500 rows, with one's sd changed."""
    header("sd", "default `mmd_test`", "one median bandwidth")
    for sd in (0.6, 1.0, 1.6):
        rejections = []
        for rng in generators(options, ("blobs", sd), 500):
            x, y = problems.four_blobs(rng, 500), problems.four_blobs(rng, 500, sd)
            kernels = (None, bo.kernels.Gaussian())
            rejections.append([bo.mmd_test(x, y, k, rng=rng, n_jobs=1).pvalue for k in kernels])
        row(sd, *np.mean(np.array(rejections) <= 0.05, axis=0))


def real_data(options):
    """Verdicts on the wine files, and on random halves of the MAGIC gamma rows."""
    gamma = problems.labelled("magic")["g"]
    header("comparison", "verdicts")
    wines = (DATA / "two_sample" / f"winequality-{color}.csv" for color in ("red", "white"))
    row("red against white wine", bo.compare(*wines, rng=options.seed).verdict)
    for name, sd in (("MAGIC halves", 0.0), ("MAGIC halves, one with noise of 0.5 sd", 0.5)):
        verdicts = Counter()
        for rng in generators(options, name, 100):
            x, y = np.array_split(rng.permutation(gamma), 2)
            y += sd * gamma.std(axis=0) * rng.normal(size=y.shape)
            verdicts[bo.compare(x, y, rng=rng, **QUICKLY).verdict] += 1
        row(name, ", ".join(f"{verdict} {n}" for verdict, n in verdicts.most_common()))


if __name__ == "__main__":
    main(one_distribution, phase_power, higgs, mmd_power, real_data)
