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
from bochner.comparison.verdict import judge, verdict_of
from bochner.inference.combine import check_resamples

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
    noise, alpha, rows = question.noise, float(question.alpha), evidence.rows
    judgement = judge(evidence, noise, question.n_resamples, question.engine, rng)
    verdict = verdict_of(judgement.pvalue, judgement.signal_pvalue, alpha)
    findings = find(evidence, judgement, noise, alpha)

    settings = {
        "noise": noise,
        "alpha": alpha,
        "n_resamples": int(question.n_resamples),
        "resampled": rows.unit if rows else "buckets of a sketch",
        **({"block_length": int(rows.block_length)} if rows and rows.block_length else {}),
        "difference_test": judgement.methods["difference"],
        "signal_test": judgement.methods["signal"],
    }
    return Comparison(
        verdict=verdict,
        pvalue=judgement.pvalue,
        signal_pvalue=judgement.signal_pvalue,
        findings=findings,
        effect_size=effect_size(evidence, rng),
        names=evidence.names,
        n_rows=(evidence.values.x.n_rows, evidence.values.y.n_rows),
        n_dropped=evidence.n_dropped,
        columns=evidence.features.encoding.names,
        left_out=evidence.left_out,
        notes=tuple(notes_on(evidence, judgement, verdict, findings)),
        settings=settings,
        _plot_data=PlotData.of(evidence, findings),
    )
