"""The little that a comparison keeps of its data, in order to draw it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bochner._compute.moments import EDGES
from bochner.comparison.evidence import Evidence
from bochner.comparison.finding import Finding
from bochner.comparison.novelty import Novelty
from bochner.data.columns import is_missing
from bochner.data.table import Table, spread_rows
from bochner.embeddings.feature_map import AXIS_FREQUENCIES
from bochner.embeddings.summary import ratio
from bochner.inference.combine import Floats
from bochner.kernels import Gaussian
from bochner.two_sample.witness import Witness, witness

_COLUMNS = 6
_ROWS = 2_000
_EXAMPLES = 5


@dataclass(frozen=True)
class NumericView:
    """A column's histograms and characteristic functions. Axis 0 is the sample."""

    edges: Floats
    counts: Floats
    frequencies: Floats
    phi: NDArray[np.complex128]
    radial_error: Floats  # standard errors of φ, along it and across it
    tangential_error: Floats


@dataclass(frozen=True)
class CategoryView:
    levels: list[str]
    shares: Floats


@dataclass(frozen=True, eq=False)
class PlotData:
    """Views of the leading columns and, unless the data was sketched, some of its rows.

    If a vector leads the findings, `novelty` has its name and chooses the example rows. `beside`
    has the kept rows of the columns to show with them. `by_parts` then draws the vector's parts
    as columns, for a user who asks for a picture of columns.
    """

    views: dict[str, NumericView | CategoryView]
    leading_pair: tuple[str, ...]
    tables: tuple[Table, ...]
    positions: tuple[NDArray[np.integer], ...]
    novelty: tuple[str, Novelty] | None = None
    beside: tuple[Table, ...] = ()
    by_parts: "PlotData | None" = None

    @classmethod
    def of(
        cls,
        evidence: Evidence,
        findings: Sequence[Finding],
        suspects: Sequence[str],
        novelties: Mapping[str, Novelty],
    ) -> "PlotData":
        found = cls._of_columns(evidence, findings, suspects)
        if (rows := evidence.rows) and findings and (name := findings[0].columns[0]) in novelties:
            novelty = novelties[name]
            positions = (rows.positions[novelty.rows[novelty.design.sample == j]] for j in (0, 1))
            views = {k: v for k, v in found.views.items() if k in _named(findings)}
            found = cls(views, (), (), tuple(positions), (name, novelty), by_parts=found)
        return replace(found, beside=tuple(map(Table.take, evidence.beside, found.positions)))

    @classmethod
    def _of_columns(
        cls, evidence: Evidence, findings: Sequence[Finding], suspects: Sequence[str]
    ) -> "PlotData":
        encoding = evidence.features.encoding
        named = _named(findings) or list(suspects)
        named = [name for name in named if name in encoding.names]
        order = list(dict.fromkeys([*named, *encoding.names]))
        filled = evidence.values.total("histograms").sum(axis=1) > 0
        blank = {name for name, some in zip(encoding.numeric, filled, strict=True) if not some}
        order = [name for name in order if name not in blank]
        views = {name: _view(evidence, name) for name in order[:_COLUMNS]}
        pairs = [f.columns for f in findings if len(f.columns) == 2]
        pairs = [pair for pair in pairs if set(pair) <= set(encoding.numeric)]
        numeric = tuple(name for name in order if name in encoding.numeric)[:2]
        leading = pairs[0] if pairs and pairs[0] == findings[0].columns else numeric

        columns = list(dict.fromkeys(named))[:_COLUMNS] or order[:100]
        if (rows := evidence.rows) is None:
            return cls(views, leading, (), ())
        # The witness needs complete rows, so it takes the columns that most rows have together.
        tables, usable = list(rows.tables.values()), [np.ones(n, bool) for n in rows.n_rows]
        chosen: list[str] = []
        for name in dict.fromkeys([*leading, *columns]):
            pairs_of = zip(usable, tables, strict=True)
            fewer = [
                own & ~is_missing(t[name]) if t.n_missing[name] else own for own, t in pairs_of
            ]
            if all(np.count_nonzero(each) >= max(len(each) / 4, 2) for each in fewer):
                usable, chosen = fewer, [*chosen, name]
        if not chosen:
            return cls(views, (), (), ())
        kept = [np.flatnonzero(each)[spread_rows(each.sum(), _ROWS)] for each in usable]
        selected = (table.select(n for n in order if n in chosen) for table in tables)
        positions = map(np.take, rows.by_table(rows.positions), kept)
        leading = tuple(name for name in leading if name in chosen)
        return cls(views, leading, tuple(map(Table.take, selected, kept)), tuple(positions))

    def witness(self, columns: Sequence[str]) -> Witness:
        """Return a witness at half the usual bandwidth, which is sharper about where."""
        # As unnamed tables, they keep every column: the comparison has already chosen them.
        x, y = (replace(table.select(columns), named=False) for table in self.tables)
        wide = witness(x, y)
        assert isinstance(wide.kernel, Gaussian)
        return replace(wide, kernel=Gaussian(float(np.asarray(wide.kernel.bandwidth)) / 2))

    @cached_property
    def overrepresented(self) -> tuple[NDArray[np.integer], ...]:
        """For each sample, the kept rows where the witness favours it most."""
        if self.novelty:
            return tuple(self.novelty[1].examples(side, _EXAMPLES) for side in (0, 1))
        if not self.tables:
            return ()
        f = self.witness(self.tables[0].names)
        x, y = self.tables
        return np.argsort(-f(x))[:_EXAMPLES], np.argsort(f(y))[:_EXAMPLES]


def _named(findings: Sequence[Finding]) -> list[str]:
    return [name for each in findings for name in each.columns]


def _view(evidence: Evidence, name: str) -> NumericView | CategoryView:
    encoding, summaries = evidence.features.encoding, evidence.values.parts
    if name in encoding.levels:
        return CategoryView(*evidence.level_shares(name))
    j = encoding.numeric.index(name)
    phi, errors = [], []
    for summary in summaries:
        present = summary.present("axes", [j])[:, 0, 0]
        phi.append(summary.mean("axes", [j])[0])
        terms = ratio(summary.sums["axes"][:, j] - np.outer(present, phi[-1]), present.sum())
        turned = terms * np.exp(-1j * np.angle(phi[-1]))
        errors.append(np.linalg.norm([turned.real, turned.imag], axis=1))
    return NumericView(
        encoding.center[j] + encoding.scale[j] * EDGES,
        np.array([summary.totals["histograms"][j] for summary in summaries]),
        AXIS_FREQUENCIES / encoding.scale[j],
        np.array(phi),
        *np.swapaxes(errors, 0, 1),
    )
