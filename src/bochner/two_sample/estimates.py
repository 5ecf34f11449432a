"""Each column's mean, and each level's share, in both samples: from rows or from sketches."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bochner._arrays import Codes, Floats, Mask, spans
from bochner._text import naturally
from bochner.data.columns import Labels, is_missing
from bochner.data.table import About, Table
from bochner.design.design import renumber
from bochner.embeddings.summary import ratio
from bochner.inference.e_values import anytime_limits
from bochner.inference.two_means import Jackknife, Limits, Means, Shares
from bochner.results.estimates import ColumnEstimate, Estimates, benjamini_hochberg
from bochner.results.finding import Segment
from bochner.results.segments import as_label
from bochner.two_sample.local import KeyedSums

if TYPE_CHECKING:
    from bochner.two_sample.sums import Sums

OTHER = "(other)"
_AGREE = 3  # standard errors, within which two estimates are of one thing


class Entry(NamedTuple):
    """A column or one of its levels. Its `means` are in a `unit` that keeps their squares finite.

    A relative change has a meaning only for values that count `from_zero`.
    """

    name: str
    level: str | None
    means: Means | Shares
    n_units: Any
    from_zero: bool = True
    unit: float = 1.0
    about: About = About()
    segment: str = ""


def estimate_columns(sums: "Sums") -> Estimates:
    """Estimate the columns that are compared: in all rows, then in each named level."""
    with np.errstate(all="ignore"):  # what has too few values becomes NaN
        entries = [
            each._replace(segment=as_label(segment)) if segment else each
            for segment, reader in _readers(sums)
            for each in _entries(sums, reader, segment)
        ]
    return tabulate(entries, sequential=sums.sequential)


def _readers(sums: "Sums") -> Iterator[tuple[Segment, "_FromRows | _FromSketches | _FromPieces"]]:
    if sums.rows:
        yield {}, _FromRows(sums)
        yield from ((segment, _FromRows(sums, rows)) for segment, rows in sums.rows.named_levels())
    elif not sums.estimated:
        yield {}, _FromSketches(sums)
    for pieces in sums.estimated:
        cells = sorted(
            enumerate(pieces.partition.cells), key=lambda c: [*map(naturally, c[1].values())]
        )
        yield from ((cell, _FromPieces(sums, pieces, i)) for i, cell in cells)


def _entries(
    sums: "Sums", reader: "_FromRows | _FromSketches | _FromPieces", but: Collection[str] = ()
) -> Iterator[Entry]:
    levels, compared = sums.features.encoding.levels, {*sums.features.encoding.names} - {*but}
    for name in filter(compared.__contains__, reader.names):
        about = sums.units(name).about
        if name not in levels:
            yield reader.mean(name)._replace(about=about)
        if name in levels or about.unit == "level":
            yield from reader.levels(name, about.order)


def tabulate(entries: Sequence[Entry], *, sequential: bool = False) -> Estimates:
    """Give the entries their intervals and p-values: for one look, or for any number of them."""
    found = np.empty((2 + len(Limits._fields), len(entries)))
    with np.errstate(all="ignore"):
        for kind in (Means, Shares):
            if own := [i for i, each in enumerate(entries) if isinstance(each.means, kind)]:
                together = kind(*np.array([entries[i].means for i in own], float).T)
                n_units = np.array([entries[i].n_units for i in own], float).T
                limits = anytime_limits(together, *n_units) if sequential else together.limits()
                found[:, own] = together.a, together.b, *limits
        a, b, gap, low, high, pvalues, least, most = found
        from_zero = [e.from_zero and e.about.unit not in ("time", "level") for e in entries]
        relative = np.where((a > 0) * from_zero, [gap / a, least.clip(-1), most], np.nan)
        amounts = np.array([a, b, gap, low, high]) * [each.unit for each in entries]
    numbers = np.vstack([amounts, pvalues, benjamini_hochberg(pvalues), relative]).T
    return Estimates(
        map(_row, entries, np.where(np.isfinite(numbers), numbers, np.array(None)).tolist())
    )


def _row(entry: Entry, numbers: Any) -> ColumnEstimate:
    name, level = entry.name, entry.level
    is_share = isinstance(entry.means, Shares) or level is not None
    numbers += [*(round(float(n)) for n in entry.n_units), (name, level), is_share, entry.about]
    return ColumnEstimate(entry.segment, name if level is None else f"{name}={level}", *numbers)


def _of_heavy_rows(sums: "Sums", rows: Any = slice(None)) -> Callable[[Floats], float]:
    """Return the variance of missed heavy rows, by the influence values of rows or of buckets."""
    heavy, of_row = sums.sources[0].heavy_rows(sums.random_groups), sums.random_groups.of_row

    def missed(influence: Floats) -> float:
        if not heavy or not np.isfinite(influence).all():
            return 0.0
        grouped = (
            influence if of_row is None else np.bincount(of_row[rows], influence, len(heavy.weight))
        )
        scale = np.abs(grouped).max() or 1.0  # for single precision
        return float(heavy.variances(grouped[:, None] / scale)[0] * scale**2)

    return missed


class _FromRows:
    """Every unit counts on its own, so nothing depends on the seed or on the order of the rows.

    Within the rows of a `level`, each group counts once, and all that a sample lacks is NaN.
    """

    def __init__(self, sums: "Sums", level: Mask | None = None) -> None:
        assert sums.rows is not None
        rows, weight = sums.rows, sums.rows.design.contrast_weight
        if level is not None:
            stratum = 0 * rows.design.sample if rows.design.stratum is None else rows.design.stratum
            weight, rows = rows.design.by_unit(2 * stratum + level)[level], rows.take(level)
        self.rows, self.design, self.names = rows, rows.design, rows.columns
        self.weight, self.residualised = 1.0 if weight is None else weight, sums.has_covariates
        self.missed = _of_heavy_rows(sums, slice(None) if level is None else level)
        self.single_rows = sum(self.design.n_units) == len(self.design.sample)
        self.independent = self.single_rows and self.design.is_plain
        self.sequential, numeric = sums.sequential, sums.features.encoding.numeric
        self.moments: dict[str, Any] = {}
        for run in spans(len(numeric), 64):  # columns, whose copies stay in the cache
            tables = [table.bare(numeric[run]) for table in rows.tables.values()]
            self.moments.update(zip(numeric[run], _moments(tables), strict=True))

    def mean(self, name: str) -> Entry:
        """A column of 0 and 1 is a share."""
        low, high, unit, n_units, centers, variances = self.moments[name]
        if low == 0 and high == 1 and not self.residualised:
            values, present = self._values(name)
            if not (values % 1).any():
                return next(self._shares(name, np.where(present, 1 - values, -1), [None]))
        if self.independent and not (self.sequential or self.residualised):
            means = Means.welch(centers, variances, n_units)
            return Entry(name, None, means, n_units, low >= 0, unit)
        values, present = self._values(name)
        jackknife = self._jackknife(present)
        means = jackknife.means(values / unit, by_kurtosis=self.sequential)
        n_units = jackknife.n_units
        if self.design.subject is not None:
            # Whole pairs are far more precise, and stand for all unless the rest say otherwise.
            pairs = self._of_rows(present, self.design.subject)
            within = pairs.means(values / unit, by_kurtosis=self.sequential)
            gap = (within.b - within.a) - (means.b - means.a)
            if within.variance < means.variance and gap**2 <= _AGREE**2 * means.variance:
                means, n_units = within, pairs.n_units
        return Entry(name, None, means, n_units, low >= 0, unit)

    def _values(self, name: str) -> tuple[Floats, Mask]:
        """Return a column, with 0 for a missing cell, and which cells are present."""
        values = np.asarray(self.rows.column(name), np.float64)
        present = ~is_missing(values)
        if self.residualised:
            values = np.asarray(self.rows.adjusted.column(name), np.float64)
        return np.where(present, values, 0), present

    def levels(self, name: str, order: Sequence[str]) -> Iterator[Entry]:
        if isinstance(column := self.rows.column(name), Labels):
            order = sorted(column.compact().levels)
            return self._shares(name, column.positions(order), order)
        return self._shares(name, np.where(is_missing(column), -1, column), order)

    def _shares(self, name: str, codes: Any, levels: Sequence[str | None]) -> Iterator[Entry]:
        codes = codes.astype(np.intp)
        if self.independent:
            parts = self.rows.by_table(codes)
            counts = np.array([np.bincount(p + 1, minlength=len(levels) + 2)[1:] for p in parts])
            n_rows = counts.sum(axis=1)
            for level, (a, b) in zip(levels, counts.T / n_rows, strict=False):
                yield Entry(name, level, Shares(a, b, n_rows[0], n_rows[1]), n_rows)
            return
        jackknife = self._jackknife(codes >= 0)
        for i, level in enumerate(levels):
            shares = jackknife.shares(1.0 * (codes == i))
            if self.single_rows and self.design.weight is None:  # the counts give the variance
                shares = shares._replace(degrees_of_freedom=np.inf)
            yield Entry(name, level, shares, jackknife.n_units)

    def _jackknife(self, present: Mask) -> Jackknife:
        return self._of_all_rows if present.all() else self._of_rows(present)

    @cached_property
    def _of_all_rows(self) -> Jackknife:
        return self._of_rows(np.ones(len(self.design.sample), bool))

    def _of_rows(self, present: Mask, subject: Codes | None = None) -> Jackknife:
        design = self.design
        stratum = 0 * design.sample if design.stratum is None else design.stratum
        cluster = stratum if design.paired else design.unit
        stratum = stratum if subject is None else subject
        return Jackknife(design.sample, present * self.weight, stratum, cluster, self.missed)


def _moments(tables: Sequence[Table]) -> Iterator[tuple[Any, ...]]:
    """Yield each column's extremes and unit, and in that each table's count, mean and variance."""
    runs = [(j, _of_run(t.take(rows))) for j, t in enumerate(tables) for rows in t.runs()]
    low, high, n, means, sds = np.array([each for _, each in runs]).transpose(1, 2, 0)
    unit = _unit(low := low.min(axis=1), high := high.max(axis=1))
    means, sds = means / unit[:, None], sds / unit[:, None]
    n = n * np.equal.outer([0, 1], [j for j, _ in runs])[:, None]  # (tables, columns, runs)
    mean = np.vecdot(shares := n / n.sum(axis=2, keepdims=True), means)
    variance = np.vecdot(shares, sds**2 + (means - mean[..., None]) ** 2)
    return zip(low, high, unit, n.sum(axis=2).T, mean.T, variance.T, strict=True)


def _of_run(table: Table) -> list[Floats]:
    x = np.array([*table.columns.values()], np.float64)
    x[missing := ~np.isfinite(x)] = 0
    low, high, n = x.min(axis=1), x.max(axis=1), len(table) - missing.sum(axis=1)
    x /= (unit := _unit(low, high))[:, None]
    x -= (mean := x.sum(axis=1) / n.clip(1))[:, None]
    x[missing] = 0
    return [low, high, n, mean * unit, np.sqrt(np.vecdot(x, x) / n.clip(1)) * unit]


def _unit(low: Floats, high: Floats) -> Floats:
    return 2.0 ** (np.frexp(np.maximum(-low, high))[1] - 1)


class _FromPieces:
    """Rows that were passed over, by each random group's sums in one `level` of a partition."""

    def __init__(self, sums: "Sums", pieces: KeyedSums, level: int) -> None:
        assert sums.drawn is not None
        self.sums, self.pieces, self.names = sums, pieces, sums.drawn.columns
        self.inside = getattr(pieces, "level", pieces.cell) == level
        self.encoding = sums.features.encoding

    def mean(self, name: str) -> Entry:
        j, profile = self.encoding.numeric.index(name), self.sums.profile(name)
        center, scale = self.encoding.center[j], self.encoding.scale[j]
        sums, present = (each[self.inside, j] for each in self.pieces.sums["moments"])
        values, squares = ratio(sums, present).T
        jackknife, n_units, n_rows = self._jackknife(present[:, 0])
        if profile.is_binary and not self.sums.has_covariates:
            return Entry(name, None, jackknife.shares(center + scale * values, n_rows), n_units)
        means = jackknife.means(values + center / scale)
        if self.sums.values.counts_rows:
            first, second = np.array([jackknife.means(v)[:2] for v in (values, squares)])
            means = Means.welch(first + center / scale, (second - first**2).clip(0), n_rows)
        return Entry(name, None, means, n_units, profile.counts_from_zero, scale)

    def levels(self, name: str, order: Sequence[str]) -> Iterator[Entry]:
        """An ordered category has only its mean place."""
        if name not in self.encoding.levels:
            return
        sparse, filled = self.pieces.sums["levels"]
        counts = sparse.tocsr()[self.inside].toarray()
        present = filled[self.inside, [*self.encoding.levels].index(name), 0]
        counts = counts[:, np.array(self.encoding.owners[len(self.encoding.numeric) :]) == name]
        jackknife, n_units, n_rows = self._jackknife(present)
        for level, own in sorted(zip(self.encoding.levels[name], counts.T, strict=True)):
            shares = jackknife.shares(ratio(own, present), n_rows)
            if self.sums.values.counts_rows:
                shares = Shares(shares.a, shares.b, *n_rows)
            yield Entry(name, level, shares, n_units)

    def _jackknife(self, present: Floats) -> tuple[Jackknife, Any, Floats]:
        """Also return each sample's units, and its effective rows."""
        design, pieces = self.sums.design, self.pieces
        assert design is not None
        sample, group = pieces.sample[self.inside], pieces.group[self.inside]
        pair = 0 * group if design.stratum is None else renumber(design.stratum[group])
        jackknife = Jackknife(sample, present, pair, pair if design.paired else renumber(group))
        weight, squares = pieces.weights[self.inside].T
        filled, squares = (np.bincount(sample, v, 2) for v in (present, squares * present / weight))
        n_rows = ratio(filled**2, squares)
        few = sum(design.n_units) == len(design.sample)
        n_units = n_rows if design.resampled == "rows" else np.minimum(design.n_units, n_rows)
        return jackknife, jackknife.n_units if few else n_units, n_rows


class _FromSketches:
    """Totals are all that plain rows need. With weights or strata, the buckets give variances."""

    def __init__(self, sums: "Sums") -> None:
        self.sums, self.names, self.parts = sums, sums.missing_columns, sums.values.parts
        self.encoding = sums.features.encoding
        self.places = {name: j for j, name in reversed([*enumerate(self.encoding.owners)])}
        self.independent = all(part.weights is None for part in self.parts)
        self.sizes = np.array([(part.n_rows, part.effective_rows) for part in self.parts]).T

    def mean(self, name: str) -> Entry:
        j, profile = self.places[name], self.sums.profile(name)
        scale = self.encoding.scale[j]
        centers = self.sums.centers.get(name, np.array([self.encoding.center[j]]))
        offsets = centers[self.sums.random_groups.stratum] / scale
        sums, present = (each[:, 0, 0] for each in self.sums.values.read("moments", [j]))
        values, (n_rows, effective) = ratio(sums, present) + offsets, self._filled(present)
        if profile.is_binary:
            jackknife = None if self.independent else self._jackknife(present)
            shares = self._shares(profile.share_of(1), jackknife, scale * values, effective)
            return Entry(name, None, shares, n_rows)
        if self.independent:
            means, variances = self.sums.values.moments(j)
            found = Means.welch(np.where(n_rows > 0, means + offsets[0], np.nan), variances, n_rows)
        else:
            found = self._jackknife(present).means(values)
        return Entry(name, None, found, n_rows, profile.counts_from_zero, scale)

    def levels(self, name: str, order: Sequence[str]) -> Iterator[Entry]:
        """Buckets count only the map's own levels, so others have the design effect of weights."""
        j, known = self.places[name], self.encoding.levels.get(name, ())
        if known:
            own = j - len(self.encoding.numeric) + np.arange(len(known))
            counts = np.vstack([part.sums["levels"][:, 0, own] for part in self.parts])
            present = counts.sum(axis=1)
            jackknife = None if self.independent else self._jackknife(present)
            in_buckets = dict(zip(known, ratio(counts.T, present), strict=True))
            levels, shares = self.sums.level_shares(name)
            by_level = dict(zip(levels[:-1], shares.T, strict=False)) | self.sums.new_shares(name)
            by_level = dict(sorted(by_level.items()))
            if ((rest := shares.sum(axis=1) - sum(by_level.values())) > 1e-12).any():
                by_level[OTHER] = rest.clip(0)
        else:
            present = self.sums.values.read("moments", [j])[1][:, 0, 0]
            jackknife, in_buckets = None, {}
            by_level = {v: self.sums.profile(name).share_of(i) for i, v in enumerate(order)}
        n_rows, effective = self._filled(present)
        for level, both in by_level.items():
            shares_of = self._shares(both, jackknife, in_buckets.get(level), effective)
            yield Entry(name, level, shares_of, n_rows)

    def _shares(
        self, shares: Floats, jackknife: Jackknife | None, in_buckets: Floats | None, n: Floats
    ) -> Shares:
        a, b = np.where(n > 0, shares.clip(0, 1), np.nan)
        if jackknife is None or in_buckets is None:
            return Shares(a, b, n[0], n[1])
        return jackknife.shares(in_buckets, n)._replace(a=a, b=b)

    def _filled(self, present: Floats) -> Floats:
        """Return the rows that have a value, and their effective number."""
        weights = np.bincount(self.sums.random_groups.sample, present)
        return self.sizes * weights / [part.weight.sum() for part in self.parts]

    def _jackknife(self, present: Floats) -> Jackknife:
        groups = self.sums.random_groups
        own = np.arange(len(present))
        return Jackknife(groups.sample, present, groups.stratum, own, _of_heavy_rows(self.sums))
