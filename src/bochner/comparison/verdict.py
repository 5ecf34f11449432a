"""From evidence to two p-values, a verdict, and the findings behind it."""

from dataclasses import dataclass
from operator import sub

import numpy as np

from bochner._compute.engine import Engine
from bochner.comparison.evidence import Evidence
from bochner.comparison.scores import dependence_scores, shape_gap, share_scores
from bochner.stats.asymmetry import asymmetry_scores
from bochner.stats.calibration import Permutations
from bochner.stats.influence import amplitude_gap
from bochner.stats.mmd import exact_statistics, feature_statistics
from bochner.stats.phase import MIN_ALL_PAIRS, phase_scores
from bochner.stats.resampling import Floats, fuse, permutation_pvalue, standardize, strongest


@dataclass(frozen=True)
class Judgement:
    """The two p-values, the tests behind them, and each candidate finding's scores, by family."""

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
    encoding, pair_features = evidence.features.encoding, evidence.pair_features
    d = len(encoding.numeric)
    permutations = evidence.values.permutations(n_resamples, rng)
    flips = evidence.values.sign_flips(n_resamples, rng)
    pair_permutations, pair_flips = permutations, flips
    if evidence.pairs is not evidence.values:
        pair_permutations = evidence.pairs.permutations(n_resamples, rng)
        pair_flips = evidence.pairs.sign_flips(n_resamples, rng)

    # Noise changes neither categories nor gaps, so permutations serve them under both nulls.
    shares = share_scores(permutations, encoding)
    gaps = shares[:, :0]
    if evidence.gaps is not None:
        gaps = evidence.gaps.permutations(n_resamples, rng).scores("missing", sub)
    counted = [strongest(shares), strongest(gaps)]

    mmd_method, mmd = _mmd_scores(evidence, permutations, engine)
    anything = [
        mmd,
        phase_scores(permutations, d).overall,
        strongest(permutations.scores("axes", amplitude_gap)[:, :d]),
        *(strongest(s) for s in dependence_scores(pair_permutations, pair_features)),
        *counted,
    ]

    phases = phase_scores(flips, d)
    moduli, twists = dependence_scores(pair_flips, pair_features)
    signal_method, signal = "all_pairs", [phases.overall, strongest(twists), *counted]
    if noise == "independent":
        signal.append(strongest(moduli))
    if evidence.rows is not None and min(flips.x.n_rows, flips.y.n_rows) < MIN_ALL_PAIRS:
        exact = asymmetry_scores(evidence.rows, n_resamples, engine, rng)
        signal_method, signal = "sign_flip", [exact, *counted]

    pvalue = permutation_pvalue(fuse(np.hstack(anything)))
    return Judgement(
        pvalue=pvalue,
        signal_pvalue=max(pvalue, permutation_pvalue(fuse(np.hstack(signal)))),
        methods={"difference": mmd_method, "signal": signal_method},
        candidates={
            "shift": phases.locations,
            "shape": flips.scores("axes", shape_gap)[:, :d],
            "spread": flips.scores("axes", amplitude_gap)[:, :d],
            "asymmetric_dependence": twists,
            "dependence": moduli,
            "category_shares": shares,
            "missingness": gaps,
        },
    )


def _mmd_scores(
    evidence: Evidence, permutations: Permutations, engine: Engine
) -> tuple[str, Floats]:
    rows, buckets = evidence.rows, evidence.values.buckets
    if "mmd" in evidence.features.banks:
        method, (mmd2, slack) = "features", feature_statistics(permutations)
    else:
        assert rows is not None
        assert buckets is not None
        method, kernels = "exact", rows.fitted_kernels()
        mmd2, slack = exact_statistics(rows, kernels, buckets, permutations.signs, engine)
    return method, standardize(mmd2, slack=slack)
