"""Choosing the columns and rows that a comparison keeps for its plots."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from bochner._arrays import Mask
from bochner._compute.moments import AXIS_FREQUENCIES, EDGES
from bochner.comparison.unit_views import unit_views
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.table import Table, spread_rows
from bochner.embeddings.summary import ratio
from bochner.findings.novelty import Novelty
from bochner.inference.estimate import Estimate
from bochner.kernels import Gaussian
from bochner.results.finding import Finding
from bochner.results.plot_data import (
    N_EXAMPLES,
    CategoryView,
    Histograms,
    NumericView,
    PlotData,
    VectorView,
)
from bochner.results.segments import as_label
from bochner.results.witness import Witness
from bochner.two_sample.distances import witness
from bochner.two_sample.sums import Sums

_COLUMNS = 6
_ROWS = 2_000


def plot_data_of(
    sums: Sums,
    findings: Sequence[Finding],
    suspects: Sequence[str],
    novelties: Mapping[str, Novelty],
) -> PlotData:
    found = _of_columns(sums, findings, suspects)
    if (rows := sums.rows) and findings and (name := findings[0].columns[0]) in novelties:
        novelty = novelties[name]
        sample = novelty.design.sample
        found = PlotData(
            {k: v for k, v in found.views.items() if k in _named(findings)},
            positions=tuple(rows.positions[novelty.rows[sample == j]] for j in (0, 1)),
            vector=VectorView(name, novelty.places, sample, novelty.examples(N_EXAMPLES)),
            by_parts=found,
        )
    return replace(
        found,
        beside=tuple(map(Table.take, rows.beside if rows else (), found.positions)),
        units=tuple(islice(unit_views(sums, findings), _COLUMNS)),
        in_segments=dict(islice(_in_segments(sums, findings), _COLUMNS // 2)),
        sds=dict(zip(sums.features.encoding.numeric, sums.features.encoding.scale, strict=True)),
    )


def _is_within_a_segment(finding: Finding) -> bool:
    return bool(finding.segment) and finding.segment.keys().isdisjoint(finding.columns)


def _in_segments(
    sums: Sums, findings: Sequence[Finding]
) -> Iterator[tuple[tuple[str, str], Histograms | CategoryView]]:
    """A change in a few rows cannot be seen in the whole column, so draw those rows alone."""
    for each in filter(_is_within_a_segment, findings):
        if not sums.rows or (name := each.columns[0]) not in sums.rows.columns:
            continue
        inside, column = sums.rows.rows_in(each.segment), sums.rows.column(name)
        key = name, as_label(each.segment, sums.details_of_segments)
        if each.kind == "missingness":
            column = Labels(is_missing(column).astype(np.int32), ("filled", "missing"))
        if view := _view_of_rows(sums, column, inside):
            yield key, view


def _view_of_rows(sums: Sums, column: Column, inside: Mask) -> Histograms | CategoryView | None:
    values = column.codes if isinstance(column, Labels) else column
    samples = sums.samples(np.where(inside & ~is_missing(column), values, np.nan))
    if not all(len(weights) for _, weights in samples):
        return None
    ends = np.quantile(np.hstack([x[0] for x, _ in samples]), [0.002, 0.998])
    edges = np.linspace(ends[0], max(ends[1], np.nextafter(ends[0], np.inf)), 257)
    edges = np.arange(len(column.levels) + 1.0) if isinstance(column, Labels) else edges
    shares = np.array([np.histogram(x[0], edges, weights=w)[0] / w.sum() for x, w in samples])
    if isinstance(column, Labels):
        return CategoryView([*column.levels], shares)
    return Histograms(edges, shares * [[len(weights)] for _, weights in samples])


def _of_columns(sums: Sums, findings: Sequence[Finding], suspects: Sequence[str]) -> PlotData:
    encoding = sums.features.encoding
    named = _named(findings) or list(suspects)
    named = [name for name in named if name in encoding.names]
    order = list(dict.fromkeys([*named, *encoding.names]))
    filled = sums.values.total("histograms").sum(axis=1) > 0
    blank = {name for name, some in zip(encoding.numeric, filled, strict=True) if not some}
    order = [name for name in order if name not in blank]
    views = {name: _view(sums, name) for name in order[:_COLUMNS]}
    pairs = [f.columns for f in findings if len(f.columns) == 2]
    pairs = [pair for pair in pairs if set(pair) <= set(encoding.numeric)]
    numeric = tuple(name for name in order if name in encoding.numeric)[:2]
    leading = pairs[0] if pairs and pairs[0] == findings[0].columns else numeric

    columns = list(dict.fromkeys(named))[:_COLUMNS] or order[:100]
    if (rows := sums.rows) is None:
        return PlotData(views, leading)
    # The witness needs complete rows, so it takes the columns that most rows have together.
    tables, usable = list(rows.tables.values()), [np.ones(n, bool) for n in rows.n_rows]
    if findings and _is_within_a_segment(findings[0]):  # its rows are the examples
        usable = rows.by_table(rows.rows_in(findings[0].segment))
    chosen, fewest = list[str](), [max(np.count_nonzero(each) / 4, 2) for each in usable]
    for name in dict.fromkeys([*leading, *columns]):
        pairs_of = zip(usable, tables, strict=True)
        fewer = [own & ~is_missing(t[name]) if t.n_missing[name] else own for own, t in pairs_of]
        if all(np.count_nonzero(each) >= n for each, n in zip(fewer, fewest, strict=True)):
            usable, chosen = fewer, [*chosen, name]
    if not chosen:
        return PlotData(views)
    kept = [np.flatnonzero(each)[spread_rows(each.sum(), _ROWS)] for each in usable]
    selected = (table.select(n for n in order if n in chosen) for table in tables)
    positions = map(np.take, rows.by_table(rows.positions), kept)
    leading = tuple(name for name in leading if name in chosen)
    some = tuple(map(Table.take, selected, kept))
    return PlotData(views, leading, some, tuple(positions), _sharp_witness)


def _sharp_witness(x: Table, y: Table) -> Witness:
    """Return a witness at half the default bandwidth, which is sharper about where."""
    # As unnamed tables, they keep every column: the comparison has already chosen them.
    wide = witness(replace(x, named=False), replace(y, named=False))
    assert isinstance(wide.kernel, Gaussian)
    return replace(wide, kernel=Gaussian(float(np.asarray(wide.kernel.bandwidth)) / 2))


def _named(findings: Sequence[Finding]) -> list[str]:
    return [name for each in findings for name in each.columns]


def _view(sums: Sums, name: str) -> NumericView | CategoryView:
    encoding, summaries = sums.features.encoding, sums.values.parts
    if name in encoding.levels:
        return CategoryView(*sums.level_shares(name))
    j = encoding.numeric.index(name)
    phi, errors = [], []
    for summary in summaries:
        present = summary.present("axes", [j])[:, 0, 0]
        phi.append(summary.mean("axes", [j])[0])
        influence = ratio(summary.sums["axes"][:, j] - np.outer(present, phi[-1]), present.sum())
        turned = Estimate(phi[-1], influence) * np.exp(-1j * np.angle(phi[-1]))
        errors.append([turned.real.half_width(), turned.imag.half_width()])
    return NumericView(
        encoding.center[j] + encoding.scale[j] * EDGES,
        np.array([summary.totals["histograms"][j] for summary in summaries]),
        AXIS_FREQUENCIES / encoding.scale[j],
        np.array(phi),
        *np.swapaxes(errors, 0, 1),
    )
