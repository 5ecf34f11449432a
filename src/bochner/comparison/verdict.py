"""From evidence to two p-values, a verdict, and the findings behind it."""

from dataclasses import dataclass

import numpy as np

from bochner._compute.engine import Engine
from bochner.comparison.contrasts import dependence_statistics, mean_statistics, shape_contrast
from bochner.comparison.counts import count_statistics
from bochner.comparison.evidence import Evidence
from bochner.comparison.outliers import outlier_statistics
from bochner.embeddings.feature_map import FeatureMap
from bochner.inference.combine import Floats, fuse, normal_scores, permutation_pvalue
from bochner.inference.estimate import amplitude_contrast
from bochner.inference.nulls import Permutations, Pooled, best_score
from bochner.two_sample.asymmetry import asymmetry_scores
from bochner.two_sample.mmd import SHARPNESS, exact_statistics, feature_statistics, whitened_scores
from bochner.two_sample.phase import MIN_ALL_PAIRS, phase_scores


@dataclass(frozen=True)
class Judgement:
    """The two p-values, the tests behind them, and the statistics of candidate findings."""

    pvalue: float
    signal_pvalue: float
    methods: dict[str, str]
    candidates: dict[str, Floats]


def verdict_of(pvalue: float, signal_pvalue: float, alpha: float) -> str:
    if signal_pvalue <= alpha:
        return "signal_differs"
    return "noise_like" if pvalue <= alpha else "no_difference"


def judge(
    evidence: Evidence, noise: str, n_resamples: int, engine: Engine, rng: np.random.Generator
) -> Judgement:
    """Test "one distribution" with every statistic, and "one signal" with those that noise spares.

    The first null implies the second, so the second is rejected only together with the first
    (closed testing). Each wrong verdict then has probability at most alpha, and neither test needs
    a correction.
    """
    pair_features, d = evidence.pair_features, len(evidence.features.encoding.numeric)
    pooled = evidence.values.pooled(n_resamples, rng)
    flips = evidence.values.sign_flips(n_resamples, rng)
    pair_pooled, pair_flips = pooled, flips
    if evidence.pairs is not evidence.values:
        pair_pooled = evidence.pairs.pooled(n_resamples, rng)
        pair_flips = evidence.pairs.sign_flips(n_resamples, rng)

    # Noise changes neither categories nor gaps, so their statistics serve under both nulls.
    shares, gaps = count_statistics(evidence, pooled[0], n_resamples, rng)
    counted = [best_score(shares), best_score(gaps)]
    outliers, one_sided = outlier_statistics(evidence, n_resamples, rng)

    def any_difference(null: Pooled, of_pairs: Pooled) -> float:
        scores = [
            _mmd_scores(evidence, null, engine),
            phase_scores(null, d).overall,
            best_score(null.statistics("axes", amplitude_contrast)[:, :d]),
            *map(best_score, dependence_statistics(of_pairs, pair_features)),
            *counted,
            best_score(outliers),
        ]
        return permutation_pvalue(fuse(np.hstack(scores), sharpness=SHARPNESS))

    phases = phase_scores(flips, d)
    moduli, twists = dependence_statistics(pair_flips, pair_features)
    untouchable = noise_cannot_link(pair_features, noise)
    linked = [best_score(twists), best_score(moduli[:, untouchable])]
    signal_method, signal = "all_pairs", [phases.overall, *linked, *counted, best_score(one_sided)]
    if evidence.rows is not None and min(flips.x.n_rows, flips.y.n_rows) < MIN_ALL_PAIRS:
        exact = asymmetry_scores(evidence.rows, n_resamples, engine, rng)
        signal_method, signal = "sign_flip", [exact, *counted]

    pvalue = max(map(any_difference, pooled, pair_pooled))
    return Judgement(
        pvalue=pvalue,
        signal_pvalue=max(pvalue, permutation_pvalue(fuse(np.hstack(signal)))),
        methods={
            "difference": "exact" if evidence.exact_kernels else "features",
            "signal": signal_method,
        },
        candidates={
            "shift": phases.locations,
            "mean": mean_statistics(evidence.values, n_resamples, rng),
            "shape": flips.statistics("axes", shape_contrast)[:, :d],
            "spread": flips.statistics("axes", amplitude_contrast)[:, :d],
            "asymmetric_dependence": twists,
            "dependence": moduli,
            "category_shares": shares,
            "missingness": gaps,
            "one_sided_outliers": one_sided,
            "outliers": outliers,
        },
    )


def noise_cannot_link(features: FeatureMap, noise: str) -> np.ndarray:
    """Say for which pairs any change in dependence is signal. A category never carries noise."""
    categorical = (features.pairs >= len(features.encoding.numeric)).any(axis=1)
    return np.logical_or(categorical, noise == "independent")


def _mmd_scores(evidence: Evidence, null: Pooled, engine: Engine) -> Floats:
    rows, kernels, buckets = evidence.rows, evidence.exact_kernels, evidence.values.buckets
    if rows and kernels and buckets and isinstance(null, Permutations):
        mmd2, slack = exact_statistics(rows, kernels, buckets, null.signs, engine)
    else:
        mmd2, slack = feature_statistics(null)
    return np.hstack([normal_scores(mmd2, slack=slack), whitened_scores(null)])
