"""The steps that every comparison takes once it has its evidence."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from bochner._compute.engine import Engine
from bochner._errors import InputError, check_choice
from bochner.comparison.effect import effect_size
from bochner.comparison.evidence import Evidence
from bochner.comparison.findings import find
from bochner.comparison.notes import notes_on
from bochner.comparison.plot_data import PlotData
from bochner.comparison.result import Comparison
from bochner.inference.combine import check_resamples, fuse, permutation_pvalue
from bochner.inference.nulls import Null, Permutations, Rescaled, SignFlips
from bochner.two_sample.asymmetry import asymmetry_scores
from bochner.two_sample.phase import MIN_ALL_PAIRS
from bochner.two_sample.statistics import SHARPNESS, TABLE, pvalue, votes

_MAX_SCORES = 100_000_000


@dataclass(frozen=True)
class Question:
    """What is asked of the evidence."""

    noise: str
    alpha: float
    n_resamples: int
    engine: Engine

    def __post_init__(self) -> None:
        check_choice("noise", self.noise, ("symmetric", "independent"))
        check_resamples(self.n_resamples)
        check_alpha(self.alpha)
        if 1 / (1 + self.n_resamples) > self.alpha:
            raise InputError(
                f"With {self.n_resamples} resamples no p-value can reach alpha = {self.alpha:g}. "
                f"Use at least {np.ceil(1 / self.alpha) - 1:.0f}."
            )

    def check_size(self, n_columns: int) -> None:
        if 3 * n_columns * self.n_resamples > _MAX_SCORES:
            raise InputError(
                f"With {n_columns:,} columns, the limit is {_MAX_SCORES // (3 * n_columns):,} "
                f"resamples; {self.n_resamples:,} are needed here."
            )


def check_alpha(alpha: float) -> None:
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise InputError(f"`alpha` must lie between 0 and 1; got {alpha!r}.")


def conclude(evidence: Evidence, question: Question, rng: np.random.Generator) -> Comparison:
    """Test "one distribution" with every statistic, and "one signal" with those that noise spares.

    The first null implies the second, so the second is rejected only together with the first
    (closed testing). Each wrong verdict then has probability at most alpha, and neither test needs
    a correction.
    """
    noise, alpha, n_resamples = question.noise, float(question.alpha), question.n_resamples
    values, rows, buckets = evidence.values, evidence.rows, evidence.buckets
    sources = [each for each in (values, evidence.pairs, evidence.gaps) if each]
    if buckets:
        pooled: list[Null] = [Permutations(sources, buckets.relabel(n_resamples, rng), rng)]
    else:
        smaller, larger = sorted(summary.counts.mean() for summary in (values.x, values.y))
        flips = (False, True) if larger > 1.5 * smaller else (False,)  # or nearly exchangeable
        pooled = [Rescaled(sources, n_resamples, rng, flip) for flip in flips]
    flipped = SignFlips(sources, n_resamples, rng)
    flipped.for_counts = pooled[-1].for_counts = pooled[0]

    blind = [each for each in TABLE if noise in each.blind_to]
    method, signal = "all_pairs", votes(blind, flipped)
    if rows is not None and min(rows.n_rows) < MIN_ALL_PAIRS:
        counted = votes([each for each in blind if each.counted], flipped)
        exact = asymmetry_scores(rows, n_resamples, question.engine, rng)
        method, signal = "sign_flip", np.hstack([exact, counted])
    any_difference = pvalue(TABLE, pooled, SHARPNESS)
    signal_pvalue = max(any_difference, permutation_pvalue(fuse(signal)))
    verdict = "noise_like" if any_difference <= alpha else "no_difference"
    verdict = "signal_differs" if signal_pvalue <= alpha else verdict
    findings = find(evidence, flipped, (any_difference, signal_pvalue), noise, alpha)

    settings = {"noise": noise, "alpha": alpha, "n_resamples": int(question.n_resamples)}
    settings |= rows.design.settings if rows else {"resampled": "buckets of a sketch"}
    settings["difference_test"] = "exact" if values.exact_mmd else "features"
    return Comparison(
        verdict=verdict,
        pvalue=any_difference,
        signal_pvalue=signal_pvalue,
        findings=findings,
        effect_size=effect_size(evidence, rng),
        names=evidence.names,
        n_rows=(evidence.values.x.n_rows, evidence.values.y.n_rows),
        n_dropped=evidence.n_dropped,
        columns=evidence.features.encoding.names,
        left_out=evidence.left_out,
        notes=tuple(notes_on(evidence, method, verdict, findings)),
        settings=settings | {"signal_test": method},
        _plot_data=PlotData.of(evidence, findings),
    )
