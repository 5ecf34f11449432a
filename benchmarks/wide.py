"""Images, embeddings and rules among many columns, beside classifiers and per-column KS."""

import warnings
from functools import partial

import numpy as np
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import bochner as bo
from benchmarks import problems
from benchmarks.common import generators, header, main, row
from benchmarks.two_sample import QUICKLY
from benchmarks.wide_problems import blob, mnist, sign_rule, topics

PROBLEMS = {
    "MNIST without 6 and 8": partial(mnist, without=[6, 8]),
    "MNIST without 8": partial(mnist, without=[8]),
    "Blob, 180 rows": blob,
    "a rule among 3 of 20 columns": sign_rule,
    "5% on networks": partial(topics, share=0.05, other="asyncio"),
    "10% on networks": partial(topics, share=0.1, other="asyncio"),
    "5% on plotting": partial(topics, share=0.05, other="matplotlib"),
    "10% on plotting": partial(topics, share=0.1, other="matplotlib"),
}
NULLS = {
    "MNIST": mnist,
    "Blob": partial(blob, differ=False),
    "20 normal columns": partial(sign_rule, differ=False),
    "sentences": partial(topics, share=0.0),
}


def repeats_of(name):
    """Sentences take several times as long, so their second topic gets fewer."""
    return 50 if "plotting" in name else 500


def held_out(model, x, y):
    """Train on half of the rows, and compare the mean scores of the others."""
    (x_train, x_test), (y_train, y_test) = np.array_split(x, 2), np.array_split(y, 2)
    model.fit(np.vstack([x_train, y_train]), np.repeat([0, 1], [len(x_train), len(y_train)]))
    scores = (model.predict_proba(each)[:, 1] for each in (x_test, y_test))
    return stats.ttest_ind(*scores, alternative="less").pvalue


def power(options):
    """`mmd_test` and `compare` on plain arrays, over 500 repeats; 50 on plotting."""
    header("problem", "`mmd_test`", "`compare`", "`signal_differs`", "first finding", "dead named")
    for name, draw in PROBLEMS.items():
        found, firsts, n_dead = [], [], 0
        for rng in generators(options, name, repeats_of(name)):
            x, y = draw(rng)
            run = bo.compare(x, y, rng=rng, **QUICKLY)
            found.append(
                [bo.mmd_test(x, y, rng=rng, **QUICKLY).pvalue, run.pvalue, run.signal_pvalue]
            )
            firsts += [", ".join(each.columns) for each in run.findings[:1]]
            sds = np.vstack([x, y]).std(axis=0)
            dead = {str(j) for j in np.flatnonzero(sds < 1e-6 * np.median(sds))}
            n_dead += any(dead.intersection(each.columns) for each in run.findings)
        top = max(set(firsts), key=firsts.count, default="none")
        row(
            name,
            *np.mean(np.array(found) <= 0.05, axis=0),
            f"{top}: {firsts.count(top) / len(found):.2f}",
            n_dead,
        )


def baselines(options):
    """Classifiers and Bonferroni's KS on the same draws."""
    header("problem", "boosting", "logistic", "KS")
    for name, draw in PROBLEMS.items():
        found = []
        for rng in generators(options, name, repeats_of(name)):
            x, y = draw(rng)
            x, y = x / (spread := np.vstack([x, y]).std()), y / spread
            trees = HistGradientBoostingClassifier(
                max_iter=50, max_depth=4, max_features=0.3, max_bins=32, random_state=0
            )
            least = stats.ks_2samp(x, y, method="asymp").pvalue.min()
            found.append(
                [
                    held_out(trees, x, y),
                    held_out(LogisticRegression(C=0.01), x, y),
                    least * x.shape[1],
                ]
            )
        row(name, *np.mean(np.array(found) <= 0.05, axis=0))


def level(options):
    """One distribution, and one signal with noise of half the shared sd, over 500 repeats."""
    header(
        "data",
        "`mmd_test`",
        "any verdict",
        "`phase_test` with noise",
        "`signal_differs` with noise",
    )
    for name, draw in NULLS.items():
        found = []
        for rng in generators(options, name, 500):
            x, y = draw(rng)
            noisy = y + 0.5 * x.var(axis=0).mean() ** 0.5 * rng.normal(size=y.shape)
            found.append(
                [
                    bo.mmd_test(x, y, rng=rng, **QUICKLY).pvalue,
                    bo.compare(x, y, rng=rng, **QUICKLY).pvalue,
                    bo.phase_test(x, noisy, rng=rng, **QUICKLY).pvalue,
                    bo.compare(x, noisy, rng=rng, **QUICKLY).signal_pvalue,
                ]
            )
        row(name, *np.mean(np.array(found) <= 0.05, axis=0))


def shares(options):
    """The share of a new kind, in the runs that report one, of 30."""
    header("problem", "true share", "reported", "mean estimate", "covered")
    cases = {
        "MNIST without 6 and 8": (PROBLEMS["MNIST without 6 and 8"], 0.196),
        "10% on networks": (PROBLEMS["10% on networks"], 0.1),
        "30% on plotting": (partial(topics, share=0.3), 0.3),
    }
    for name, (draw, truth) in cases.items():
        runs = [
            bo.compare(*({"v": list(each)} for each in draw(rng)), rng=rng, **QUICKLY)
            for rng in generators(options, ("shares", name), 30)
        ]
        found = [run.findings[0] for run in runs if run.is_of_kinds]
        covered = np.mean([each.interval[0] <= truth <= each.interval[1] for each in found])
        row(name, truth, len(found) / len(runs), np.mean([each.size for each in found]), covered)


def rotated(options):
    """`phase_test` on the rotated χ² problem, over 300 repeats."""
    header("rows each", "default", 'search="off"')
    for n in (100, 150, 200, 250):
        found = []
        for rng in generators(options, ("rotated", n), 300):
            both = problems.chi_square(rng, n, 4, 0.01), problems.chi_square(rng, n, 8, 0.05)
            x, y = problems.rotated(rng, *both)
            tests = (bo.phase_test(x, y, search=s, rng=rng, **QUICKLY) for s in ("auto", "off"))
            found.append([each.pvalue <= 0.05 for each in tests])
        row(n, *np.mean(found, axis=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore", bo.DataWarning)
    main(power, baselines, level, shares, rotated)
