"""Does a fitted model produce data like the real thing, and where does it fail?

The data is generated: short and long eruptions of a geyser, each with its waiting time. One normal
distribution gets their means and covariance right, so a check of those passes it.
"""

import argparse

import numpy as np
from scipy import stats
from sklearn.mixture import GaussianMixture

import bochner as bo


def eruptions(n, rng):
    long = rng.random(n) < 0.65
    minutes = np.where(long, rng.normal(4.3, 0.4, n), rng.normal(2.0, 0.25, n))
    return np.column_stack([minutes, 33 + 11 * minutes + rng.normal(0, 6, n)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use fewer rows")
    n = 200 if parser.parse_args().quick else 500
    rng = np.random.default_rng(0)
    # A model resembles the rows that it was fitted on too well for a fair test, and it needs
    # enough of them that its error of estimation is not what the test finds.
    training, held_out = eruptions(10 * n, rng), eruptions(n, rng)

    print(f"Generated data: {n} held-out eruptions against {n} from each model.")
    for name, components in {"one normal": 1, "two normals": 2}.items():
        samples = GaussianMixture(components, random_state=0).fit(training).sample(n)[0]
        samples = rng.permutation(samples)
        comparison = bo.compare(held_out, samples, rng=0)
        plain = min(1.0, 2 * stats.ttest_ind(held_out, samples).pvalue.min())
        print(f"{name}: compare p = {comparison.pvalue:.3f}; baseline t-tests p = {plain:.3f}")
        if comparison.verdict != "no_difference":
            kernel = bo.kernels.Gaussian(bandwidth=(0.4, 8.0))  # in minutes, for each column
            witness = bo.witness(held_out, samples, kernel)
            for fault, (duration, wait) in {
                "too few": held_out[witness(held_out).argmax()],
                "too many": samples[witness(samples).argmin()],
            }.items():
                print(f"  {fault} eruptions of {duration:.1f} minutes with a wait of {wait:.0f}")


if __name__ == "__main__":
    main()
