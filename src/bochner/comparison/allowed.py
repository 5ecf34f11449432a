"""Testing the signal beyond the effects that the user allows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bochner._arrays import Floats
from bochner._errors import listing
from bochner.comparison.evidence import Evidence
from bochner.comparison.from_rows import evidence_from_rows
from bochner.comparison.hypotheses import Hypotheses
from bochner.comparison.question import Question
from bochner.data.columns import Column, Labels
from bochner.findings.columns import measure_shift, shift
from bochner.findings.kind import Candidate, Rejection
from bochner.findings.selection import find
from bochner.inference.estimate import Estimate
from bochner.inference.resampling import Scheme
from bochner.inference.wild_bootstrap import SignFlips
from bochner.instruments.allowances import Adjusted, adjust, by_column
from bochner.instruments.correction import with_fit_errors
from bochner.instruments.phases import Fit
from bochner.instruments.sides import Pooled
from bochner.results.plain import Note
from bochner.two_sample.averages import average_sums
from bochner.two_sample.samples import Samples
from bochner.two_sample.statistics import (
    ALL_PHASES,
    JOINT_PHASES,
    LOW_PHASES,
    SHAPE,
    TABLE,
    Statistic,
)


@dataclass(frozen=True, eq=False)
class Allowed:
    """The `columns` that have allowances, with those effects taken out."""

    rows: Samples
    pooled: Pooled
    columns: Mapping[str, Adjusted]

    @classmethod
    def of(cls, evidence: Evidence, question: Question, rng: np.random.Generator) -> "Allowed":
        rows = evidence.rows
        assert rows is not None
        a, b = rows.tables.values()
        words = {
            n: w for n, w in by_column(question.allow, a).items() if n in rows.encoding.numeric
        }
        pooled = Pooled.of(rows.design, evidence.buckets, question.engine)
        return cls(rows, pooled, adjust(a, b, words, pooled, rng))

    @property
    def loose(self) -> list[str]:
        """The columns whose map is too unsure for their relations with others to be tested.

        Its error δ is allowed for to first order. The next, δ², must stay below sampling error.
        """
        n_rows = min(self.rows.n_rows)
        return [
            name
            for name, fit in self._gains.items()
            if not fit.identified or np.sum(fit.parameter.influence**2) ** 2 * n_rows > 1
        ]

    @property
    def notes(self) -> list[Note]:
        if not (loose := self.loose):
            return []
        text = (
            f"Gain and noise cannot be told apart in {listing(loose, 5)}: that takes a skewed "
            "signal and enough rows."
        )
        alone = " So relations with other columns were not tested." * (len(self.rows.columns) > 1)
        return [Note(text + alone, "gain_or_noise")]

    def test(
        self,
        pvalue: float,
        plain: Evidence,
        null: SignFlips,
        question: Question,
        rng: np.random.Generator,
    ) -> tuple[float, list[Candidate], tuple[str, ...]]:
        """Return the signal's p-value, its findings, and the likeliest columns."""
        evidence = self._evidence(question, rng)
        draw = evidence.buckets.draw(question.n_resamples, rng)
        hypotheses = Hypotheses.of(evidence, draw, question.noise, [*self._statistics()])
        overall = pvalue, max(pvalue, hypotheses.signal_pvalue(evidence, question, rng))
        if overall[1] > question.alpha:
            return overall[1], [], ()
        findings, suspects = find(evidence, hypotheses, overall, question)
        everything = (each for top in findings for each in ([top] if top.signal else top.echoes))
        beyond = [self._as_beyond(each, plain, null) for each in everything if each.signal]
        return overall[1], beyond, suspects

    def beside(self, beyond: Sequence[Candidate], plain: Sequence[Candidate]) -> list[Candidate]:
        """Follow the findings of signal with the differences that noise or allowances explain."""
        known = {(each.columns, each.kind) for each in beyond}

        def demoted(findings: Sequence[Candidate]) -> Iterator[Candidate]:
            for each in findings:
                explained = self._touches(each) or not each.signal
                if explained and (each.columns, each.kind) not in known:
                    echoes = tuple(demoted(each.echoes))
                    yield replace(each, signal=False, allowed=each.signal, echoes=echoes)

        return [*beyond, *demoted(plain)]

    @property
    def _gains(self) -> dict[str, Fit]:
        return {name: c.fit for name, c in self.columns.items() if c.fit and c.fit.family.reach}

    def _having(self, *words: str) -> list[str]:
        return [name for name, column in self.columns.items() if column.words.intersection(words)]

    def _evidence(self, question: Question, rng: np.random.Generator) -> Evidence:
        tables = {
            source: replace(table, columns={**table.columns, **self._tested(side)})
            for side, (source, table) in enumerate(self.rows.tables.items())
        }
        rows, engine = replace(self.rows, tables=tables), question.engine
        if not any(column.fit for column in self.columns.values()):
            return evidence_from_rows(rows, engine, rng, only_signal=True)
        buckets, weights = self.pooled.buckets, self.pooled.weights
        design = replace(rows.design, stratum=None, partner=None, paired=False, weight=weights)
        # The rows are tested as the fit saw them: weights balance the strata, and the frequencies
        # are its own. At others, a gain that is off by chance would leave a gap.
        scales = {name: fit.scale for name, fit in self._gains.items()}
        rows = replace(rows, design=design, scales=scales)
        evidence = evidence_from_rows(rows, engine, rng, only_signal=True, buckets=buckets)
        b, own = [*rows.tables.values()][1], None if weights is None else rows.by_table(weights)[1]
        sources = [with_fit_errors(each, b, own, self.columns) for each in evidence.sources]
        if levelled := {
            name: np.concatenate(self.columns[name].coarse)
            for name in rows.encoding.numeric
            if name in self._having("proportional") and name not in self._having("offset", "gain")
        }:
            sources.append(average_sums(levelled, rows.encoding, buckets, weights))
        return replace(evidence, sources=sources)

    def _tested(self, side: int) -> dict[str, Column]:
        found: dict[str, Column] = {name: c.tested[side] for name, c in self.columns.items()}
        for name in set(self._having("proportional")).difference(self._having("offset")):
            if any((each == 0).any() for each in self.columns[name].coarse):
                values = self.columns[name].coarse[side]
                codes = np.where(np.isnan(values), -1, values > 0).astype(np.int32)
                found[f"{name} (0 or not)"] = Labels(codes, ("0", "above 0"))
        return dict(sorted(found.items()))

    def _statistics(self) -> Iterator[Statistic]:
        """Keep each statistic off the columns whose fit would spoil it."""
        spoilt = {
            "any fit": [name for name, column in self.columns.items() if column.fit],
            "a gain": [*self._gains],
            "a loose gain": self.loose,
        }
        gaps = {name: fit.left for name, fit in self._gains.items()}
        for each in TABLE:
            if gaps and each in (LOW_PHASES, SHAPE):
                yield _by_misfit(each, gaps)
            elif not (gaps and each in (ALL_PHASES, JOINT_PHASES)):  # J-tests; see `_by_misfit`
                yield _sparing(each, names) if (names := spoilt.get(each.spoilt_by)) else each

    def _touches(self, found: Candidate) -> bool:
        return found.kind.adjustable and any(name in self.columns for name in found.columns)

    def _as_beyond(self, found: Candidate, plain: Evidence, null: SignFlips) -> Candidate:
        """Say on what scale it was found. A shift in logarithms is given as the plain one."""
        if not self._touches(found):
            return found
        logs = any(name in self._having("proportional") for name in found.columns)
        if logs and found.kind is shift:
            change = measure_shift(Rejection(plain, "shift", found.columns, null))
            return replace(found, change=change, strength=change.strength, echoes=())
        return replace(found, lead=f"beyond what was allowed, {'and in logarithms, ' * logs}")


def _sparing(statistic: Statistic, names: Collection[str]) -> Statistic:
    def compute(null: Scheme) -> Floats:
        features, values = null.source(statistic.needs).features, null.once(statistic.compute)
        free = ~np.isin(features.encoding.owners, list(names))
        kept = np.all(free[features.pairs], axis=1) if statistic.needs == "pairs" else free
        return values * kept[: values.shape[1]]

    return replace(statistic, compute=compute)


def _by_misfit(statistic: Statistic, gaps: Mapping[str, Estimate]) -> Statistic:
    """Judge the shapes of some columns by the very gaps that their fits made least.

    The least gap is no larger than that at the true gain, so the latter's null distribution is safe
    (Anderson and Rubin, 1949). A J-test is not: it counts most the directions that the fit has
    emptied of variance, where all that remains is the error of treating the fit as linear.
    """

    def compute(null: Scheme) -> Floats:
        values = null.once(statistic.compute).copy()
        for j, name in enumerate(null.source("axes").features.encoding.numeric):
            if gap := gaps.get(name):
                draws = null.draw.signs @ (gap.influence + gap.value / len(gap.influence))
                values[:, j] = np.sum(draws**2, axis=1)
        return values

    return replace(statistic, compute=compute)
