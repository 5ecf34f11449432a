"""How long rows stay correlated with their neighbours, and whether sorting explains it.

The correlation length is 2·Σ|k|ρ(k) / Σρ(k) over all lags k. Blocks of L rows miss a share of the
variance of a mean that is this length over 2L. For a slow AR(1) series it is the autocorrelation
time, but it also sees a weak correlation that lasts long.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from bochner._arrays import Codes, Floats, add_by
from bochner.data.columns import Column, Labels, is_missing, quantiles
from bochner.data.samples import hash_of
from bochner.data.table import Table, spread_rows

MAX_ROWS, MAX_COLUMNS = 20_000, 64  # that are looked at; bounds on time
LENGTHS_IN_A_BLOCK = 10  # which then misses 5% of the variance
_LEVEL = 0.001  # of finding a correlation in independent rows
_RESIDUAL_LEVEL = 0.01  # of finding one in what a trend leaves of them
_BATCHES = (1, 8, 64)  # rows whose means are correlated, so that slow waves show under noise
_FEWEST = 12  # batches in a series
_NEIGHBOURS = 4  # so that two samples that take turns have some in their own
_MIXED = 0.05  # the least share of neighbours that are from two samples, if those share a period
_NEARLY_SORTED = 0.9  # a correlation with the position that two random walks seldom both have
_ONE_WAY = 0.5  # rises less falls, as a share of both. A series has about as many of each
_TREND_ROWS = 60  # in fewer, a trend can be fitted to any slow series


class Timeline(NamedTuple):
    """The `rows` of all tables together in order of time, and the `sample` of each of those."""

    rows: Codes
    sample: Codes


class Persistence(NamedTuple):
    """The correlation length of each column that has one, in rows, and which tables show it."""

    lengths: dict[str, float]
    shown: tuple[bool, ...]

    @property
    def length(self) -> float:
        return max(self.lengths.values(), default=0.0)

    @property
    def column(self) -> str:
        return max(self.lengths, key=self.lengths.__getitem__, default="")


def persistence(
    tables: Sequence[Table],
    runs: Sequence[Codes] | None = None,
    *,
    detrend: bool = False,
    timeline: Timeline | None = None,
) -> Persistence:
    """Measure the serial dependence that tables with the same columns have within `runs` of rows.

    With `detrend`, there is none if the rows are independent about a trend that all tables share,
    or that only one has. The first is a sorting by something unseen, and the second a difference.
    Nor is there any if, along a `timeline`, the samples go up and down together.

    >>> steps = np.random.default_rng(0).normal(size=2019)
    >>> table = Table({"noise": steps[:2000], "mean": np.convolve(steps, [1] * 20, "valid")}, 2000)
    >>> [*persistence([table]).lengths]
    ['mean']
    """
    names = some_columns(tables[0].names)
    runs = runs or [np.zeros(len(table), np.intp) for table in tables]
    series = [
        _series(t.select(names).take(slice(MAX_ROWS)), own[:MAX_ROWS])
        for t, own in zip(tables, runs, strict=True)
    ]
    if detrend:
        series = [*map(_without_keys, series, _nearly_sorted_by(series))]
    # Most of the level goes to the plainest sign: that a row's values follow those before it.
    shares = np.full((len(_BATCHES), series[0].shape[1]), 0.1)
    shares[0, : len(names)] = 1
    z = _z_scores(series).max(axis=0)
    found = z > -ndtri(_LEVEL * shares / len(names))
    if timeline and found.any():
        found &= ~_is_shared(np.vstack(series)[timeline.rows], timeline.sample, found.any(axis=0))
    scale, top = np.unravel_index((z + 1e9 * found)[:, :-1].argmax(), z[:, :-1].shape)
    shown = _shown_by([_means(s[:, [top]], _BATCHES[scale])[:, 0] for s in series])
    series = [each for each, own in zip(series, shown, strict=True) if own]
    if not found.any() or (detrend and _is_trend(series, found, int(top))):
        return Persistence({}, (False,) * len(tables))
    lengths: dict[str, float] = {}
    for size, own in zip(_BATCHES, found, strict=True):
        for j in np.flatnonzero(own).tolist():
            columns = _parts_of(j, len(own))
            name = names[(columns.start or 0) % len(names) + int(z[0, columns].argmax())]
            length = size * _length([_means(each[:, columns], size) for each in series])
            lengths[name] = max(length, lengths.get(name, 0.0))
    return Persistence(lengths, shown)


def some_columns(names: Sequence[str], most: int = MAX_COLUMNS) -> list[str]:
    return [names[j] for j in spread_rows(len(names), most)]


def sorted_runs(table: Table, runs: Codes) -> Codes:
    """Cut `runs` of rows into those that tie in all columns by which the table is sorted.

    >>> table = Table({"a": np.arange(40) % 3, "b": np.arange(40) // 20}, 40)
    >>> np.bincount(sorted_runs(table, np.zeros(40, int))).tolist()
    [20, 20]
    """
    for name in some_columns(table.names, 4 * MAX_COLUMNS):
        if (starts := _sorted_at(table[name], runs)) is not None:
            return sorted_runs(table, np.cumsum(starts) - 1)
    return runs


def _sorted_at(column: Column, runs: Codes) -> NDArray[np.bool_] | None:
    """Return the rows at which a new run or value starts, if a column is sorted within runs."""
    rows = np.flatnonzero(~is_missing(column))
    values = column.codes[rows] if isinstance(column, Labels) else column[rows]
    inside = runs[rows[1:]] == runs[rows[:-1]]
    rises, falls = (inside & each for each in (values[1:] > values[:-1], values[1:] < values[:-1]))
    if not (n_steps := np.count_nonzero(rises | falls)) or inside.sum() < _FEWEST:
        return None
    if isinstance(column, Labels):  # levels may come in any order, but each only once
        n_runs = len(rows) - np.count_nonzero(inside)
        kinds = np.unique(runs[rows] * len(column.levels) + values)
        in_order = len(kinds) == n_runs + n_steps <= len(rows) / 2
    else:
        in_order = not (rises.any() and falls.any())
    starts = np.diff(runs, prepend=-1) != 0
    starts[rows[1:][rises | falls]] = True
    return starts if in_order else None


def as_numbers(column: Column) -> NDArray[np.float64]:
    """Return a column as floats, with NaN for blanks. A level's number comes from its name."""
    if isinstance(column, Labels):
        used, place = np.unique(column.codes, return_inverse=True)
        hashes = np.array([hash_of(column.levels[i]) if i >= 0 else np.nan for i in used])
        return (hashes * 0.6180339887498949 % 1)[place]  # similar names have similar checksums
    values = column.astype(np.float64).clip(-1e100, 1e100)
    return np.where(np.isfinite(column), values, np.nan)


def _series(table: Table, runs: Codes) -> Floats:
    """Return the standardised columns, their absolute values, and a last column of zeros.

    The second show changes in spread. The last stands for all columns together.
    """
    values = np.column_stack([_winsorised(as_numbers(c)) for c in table.columns.values()])
    values = standardised(values, runs)
    sizes = standardised(np.where(values == 0, np.nan, np.abs(values)), runs)
    return np.hstack([values, sizes, np.zeros((len(values), 1))])


def _winsorised(values: NDArray[np.float64]) -> Floats:
    """Pull in the tails, so that a few outliers cannot hide a correlation."""
    present = values[~np.isnan(values)]
    low, high = quantiles(present, [0.02, 0.98]) if len(present) else (0, 0)
    return values.clip(low, high) if high > low else values


def standardised(values: Floats, sets: Codes) -> Floats:
    """Give columns a mean of 0 and a variance of 1 within sets of rows. NaN becomes 0."""
    if not len(values):
        return values
    present = ~np.isnan(values)
    values, counts = np.where(present, values, 0), add_by(present.astype(float), sets).clip(1)
    means = add_by(values, sets) / counts
    centred = (values - means[sets]) * present
    spreads = np.sqrt(add_by(centred**2, sets) / counts)
    return centred / np.where(spreads > 1e-12 * np.abs(means), spreads, np.inf)[sets]


def _means(series: Floats, size: int) -> Floats:
    n = len(series) // size
    means = series[: n * size].reshape(n, size, series.shape[1]).mean(axis=1)
    return means if n >= _FEWEST else means[:0]


def _z_scores(series: Sequence[Floats]) -> Floats:
    """Test lag 1 in all tables together, and then in each: (1 + tables, batch sizes, series).

    A sum of products over the root of their squares has light tails whatever the values are, so
    two rare rows that happen to be neighbours do not pass for a correlation.
    """
    sums = np.zeros((2, 1 + len(series), len(_BATCHES), series[0].shape[1]))
    for i, each in enumerate(series, 1):
        for k, size in enumerate(_BATCHES):
            means = _means(each, size)
            products = means[1:] * means[:-1]
            products[:, -1] = products[:, : each.shape[1] // 2].sum(axis=1)
            sums[:, i, k] = products.sum(axis=0), (products**2).sum(axis=0)
    sums[:, 0] = sums.sum(axis=1)
    return sums[0] / np.sqrt(sums[1] + 1e-12)


def _shown_by(series: Sequence[Floats]) -> tuple[bool, ...]:
    """A series is independent only if its lag 1 is near 0, and clearly under another's."""
    rho = np.array([each[1:] @ each[:-1] / (each @ each + 1e-12) for each in series])
    errors = np.array([max(len(each), 1) ** -0.5 for each in series])
    return tuple(((rho > 3 * errors) | (rho + 3 * errors > rho.max())).tolist())


def _length(series: Sequence[Floats]) -> float:
    """Return the correlation length of some columns, summed until ρ is lost in its error."""
    n = max(*map(len, series), 2)
    m = 2 ** (n - 1).bit_length()  # a length with a large prime factor is slow to transform
    spectra = (np.abs(np.fft.rfft(each, 2 * m, axis=0)) ** 2 for each in series if len(each))
    covariances = np.fft.irfft(sum((each.sum(axis=1) for each in spectra), np.zeros(m + 1)))[:n]
    rho = covariances[1:] / (covariances[0] + 1e-12)
    rho = rho[: max(np.argmax(rho < sum(map(len, series)) ** -0.5), 1)].clip(0)
    return float(4 * rho @ np.arange(1, len(rho) + 1) / (1 + 2 * rho.sum()))


def _is_shared(series: NDArray[Any], sample: Codes, found: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Say of each series whether neighbours from two samples are as alike as those from one.

    So they are when the rows of one period, or of one sorted table, are dealt to the samples.
    """
    lags, shared = range(1, _NEIGHBOURS + 1), np.zeros_like(found)
    across = np.concatenate([sample[k:] != sample[:-k] for k in lags])
    for j in np.flatnonzero(found).tolist() if across.mean() > _MIXED else ():
        own = series[:, _parts_of(j, series.shape[1])]
        products = np.concatenate([(own[k:] * own[:-k]).sum(axis=1) for k in lags])[across]
        squares = np.concatenate([((own[k:] - own[:-k]) ** 2).sum(axis=1) for k in lags])
        excess = (across - across.mean()) * (squares - squares.mean())
        alike, apart = (each.sum() / (np.linalg.norm(each) + 1e-12) for each in (products, excess))
        shared[j] = apart < min(alike, -ndtri(_RESIDUAL_LEVEL / found.sum())) and alike > 1
    return shared


def _parts_of(j: int, width: int) -> slice:
    """Return the columns that a series stands for."""
    return slice(width // 2) if j == width - 1 else slice(j, j + 1)


def _nearly_sorted_by(series: Sequence[Floats]) -> list[NDArray[np.bool_]]:
    """Say which columns each table is sorted by in a few runs, or but for some rows, or roughly.

    Most steps of such a column go one way, or it follows the position in all of several tables.
    """
    values = [each[:, : each.shape[1] // 2] for each in series]
    slopes = [np.linspace(-1, 1, len(v)) @ v * 3**0.5 / max(len(v), 1) for v in values]
    steep = np.maximum(np.min(slopes, axis=0), -np.max(slopes, axis=0)) > _NEARLY_SORTED
    signs = [np.sign(np.diff(each, axis=0)) for each in values]
    counts = [(np.abs(each.sum(axis=0)), np.abs(each).sum(axis=0)) for each in signs]
    one_way = [net > np.maximum(_ONE_WAY * n, 3 * n**0.5) for net, n in counts]
    return [each | (steep & (len(series) > 1)) for each in one_way]


def _without_keys(series: Floats, keys: NDArray[np.bool_]) -> Floats:
    """Take out the columns by which rows are sorted, and what cubics in them explain."""
    if not keys.any():
        return series
    own = series[:, np.flatnonzero(keys)[:3]]
    basis = np.hstack([own**power for power in range(4)])
    left = series - basis @ np.linalg.lstsq(basis, series)[0]
    return left * (np.r_[~keys, ~keys, False] & (left.std(axis=0) > 1e-6))


def _is_trend(series: Sequence[Floats], found: NDArray[np.bool_], top: int) -> bool:
    """Say whether fitted trends agree between the tables, and leave no correlation."""
    if min(map(len, series)) < _TREND_ROWS:
        return False
    trends = [_trend(each, top) for each in series]
    left = _z_scores([each - trend for each, trend in zip(series, trends, strict=True)])[0]
    first, *others = (t[np.linspace(0, len(t) - 1, 100).astype(int), top] for t in trends)
    shared = all(4 * first @ each >= first @ first + each @ each for each in others)
    return shared and bool(left[found].max() < -ndtri(_RESIDUAL_LEVEL / found.sum()))


def _trend(series: Floats, top: int) -> Floats:
    """Fit a cubic, and the two stretches in which one column lies farthest from its mean."""
    position = np.linspace(-1, 1, len(series))
    basis, lead = np.ones((len(series), 1)), series[:, top]
    for _ in range(2):  # a stretch runs between the extremes of the cumulative sum
        sums = np.cumsum(lead - basis @ np.linalg.lstsq(basis, lead)[0])
        basis = np.c_[basis, position > position[sums.argmin()], position > position[sums.argmax()]]
    basis = np.c_[basis, position, position**2, position**3]
    return basis @ np.linalg.lstsq(basis, series)[0]
