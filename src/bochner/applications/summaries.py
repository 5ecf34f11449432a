"""A few rows that stand for many: prototypes, criticisms and quadrature weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from bochner._arrays import Floats, Indices
from bochner._errors import InputError, check_count
from bochner._progress import track
from bochner._text import as_printed, format_table
from bochner.data.columns import Labels
from bochner.data.encoding import Encoding
from bochner.data.matching import match_columns, mostly_missing, usable_rows, warn_left_out
from bochner.data.sources import SAMPLE_ROWS, is_dask, pool_samples
from bochner.data.table import Names, Table, spread_rows, with_columns
from bochner.kernels import Gaussian, InverseMultiquadric, RadialKernel, gram_row_sums
from bochner.regression.least_squares import convex_weights
from bochner.sketches.sketching import Source, open_source

MAX_PROTOTYPES = 2_000
MAX_ROWS = 200_000
_POSITION = "\0position"  # a column that carries each row's place through the sampling
_SWEEPS = 4
_NUGGET = 1e-6  # keeps the weights near equal where the kernel cannot tell the rows apart


@dataclass(frozen=True, eq=False)
class Prototypes:
    """Rows that together resemble the data, and rows that they represent badly.

    Attributes
    ----------
    rows, table
        The prototypes' positions in the data, from 0; and their cells, as a dict of columns.
    weights
        Bayesian quadrature weights: `weights @ f(prototypes)` estimates the mean of f over the
        data. They sum to 1, and none is negative.
    variance
        The variance of that estimate's error, if f is drawn from a Gaussian process whose
        covariance is the kernel. It is also the weighted prototypes' MMD² from the data.
    mmd2, random_mmd2
        The biased MMD² between the data and the equally weighted prototypes, and its expectation
        for as many random rows.
    criticisms, criticism_table, witness
        Positions and cells of rows around which the data is denser than the prototypes, and the
        witness function at each.
    kernel
        The kernel, with its bandwidth.
    n_rows, n_held, n_dropped
        The rows read; the complete ones that the choice was made from; and those that were held
        but left out for a missing cell.
    left_out
        The reason for each column that played no part.
    """

    rows: Indices = field(repr=False)
    table: Mapping[str, NDArray[Any]] = field(repr=False)
    weights: Floats = field(repr=False)
    variance: float
    mmd2: float
    random_mmd2: float
    criticisms: Indices = field(repr=False)
    criticism_table: Mapping[str, NDArray[Any]] = field(repr=False)
    witness: Floats = field(repr=False)
    kernel: RadialKernel = field(repr=False)
    n_rows: int
    n_held: int = field(repr=False)
    n_dropped: int = field(repr=False)
    left_out: Mapping[str, str] = field(repr=False)

    _repr_pretty_ = as_printed

    def __str__(self) -> str:
        names = [*self.table][:8]
        columns = [self.rows, self.weights, *(self.table[name] for name in names)]
        cells = (
            [f"{v:.5g}" if isinstance(v, float | np.floating) else v for v in c] for c in columns
        )
        table = format_table(["row (from 0)", "weight", *names], zip(*cells, strict=True), most=20)
        return f"{self._summary()}\n\n{table}"

    def _summary(self) -> str:
        text = f"Chose {len(self.rows):,} of {self.n_rows:,} rows."
        if self.random_mmd2 > 1e-12:
            ratio = (self.mmd2 / self.random_mmd2) ** 0.5
            text += f" Their MMD from the whole is {ratio:.2f} times that of as many random rows."
        if self.n_dropped:
            held = self.n_held + self.n_dropped
            text += f" {self.n_dropped:,} of the {held:,} rows held had a missing cell"
            text += " and were left out."
        return text


def prototypes(
    data: Any,
    n_prototypes: int = 10,
    *,
    n_criticisms: int = 5,
    kernel: RadialKernel | None = None,
    columns: Names = None,
    exclude: Names = None,
    max_rows: int = SAMPLE_ROWS,
    nan_policy: str = "raise",
    read_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    n_jobs: int | None = None,
) -> Prototypes:
    """Choose the rows whose distribution is nearest to that of all rows, in MMD.

    Kernel herding adds one row at a time, and exchanges then improve the set. The data is read
    once, and nothing is random. Time is O(rows + max_rows²), and memory does not grow with rows.

    Parameters
    ----------
    data
        An array or a table; a list or an iterator of them; or a path, a pattern or a list of paths.
    n_prototypes, n_criticisms
        How many rows of each kind to choose. There are fewer criticisms if few rows deserve one.
    kernel
        By default `InverseMultiquadric(beta=0.1)` on standardised columns, with the median distance
        as its bandwidth: its long reach makes tails count, and so keeps means right. A kernel that
        has a bandwidth works in the data's own units.
    columns, exclude
        The columns by which rows are alike, or those to leave out.
    max_rows
        The most rows to hold. Beyond it, the choice is made from a uniform sample of this size,
        and `mmd2` and `variance` include that sample's expected error.
    read_options
        For files, the options of `read_table`.

    References
    ----------
    Chen, Welling and Smola, "Super-samples from kernel herding", UAI 2010. Huszár and Duvenaud,
    "Optimally-weighted herding is Bayesian quadrature", UAI 2012. Kim, Khanna and Koyejo, "Examples
    are not enough, learn to criticize!", NeurIPS 2016.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(1000, 2))
    >>> found = prototypes(x, 20)
    >>> x[found.rows].shape, found.mmd2 < found.random_mmd2 / 25
    ((20, 2), True)
    """
    check_count("n_prototypes", n_prototypes, most=MAX_PROTOTYPES)
    check_count("n_criticisms", n_criticisms, least=0, most=MAX_PROTOTYPES)
    check_count("max_rows", max_rows, least=n_prototypes, most=MAX_ROWS)
    kernel = InverseMultiquadric(beta=0.1) if kernel is None else kernel
    if not isinstance(kernel, RadialKernel):
        raise InputError(f"`kernel` must be a radial kernel, such as Gaussian(); got {kernel!r}.")
    if is_dask(data):
        raise InputError("For a Dask table, pass (part.compute() for part in data.partitions).")
    source = open_source(data, "`data`", read_options, columns=columns, exclude=exclude)
    name = source.name
    batches = track(_numbered(source, max_rows), f"Reading {name}", show=progress)
    held, n_rows = pool_samples(batches, name, max_rows)

    cells = held.select(each for each in held.names if each != _POSITION)
    matched = match_columns({name: cells}, columns=columns, exclude=exclude)
    used, left_out = matched.tables[name], matched.left_out
    if nan_policy == "omit" and columns is None:  # the few rows that have them are no fair sample
        left_out |= dict.fromkeys(mostly_missing([used]), "mostly missing")
        used = used.select(each for each in used.names if each not in left_out)
    warn_left_out(left_out)
    complete = np.flatnonzero(usable_rows(used, name, nan_policy=nan_policy, least=n_prototypes))
    used = used.take(complete)
    encoding = Encoding.fit([used], standardize=kernel.bandwidth is None, keep_constant=True)
    x = encoding.transform(used)
    herd = Herd.of(kernel.fit(x), x, n_jobs)

    chosen = herd.choose(n_prototypes, progress)
    weights, equal = herd.quadrature(chosen), np.full(n_prototypes, 1 / n_prototypes)
    critics, witness = herd.criticize(chosen, n_criticisms)
    n_complete = n_rows * len(x) / len(held)
    unseen = herd.random_mmd2(len(x), n_complete)
    positions = np.asarray(held[_POSITION], np.intp)[complete]
    # Columns of a user's table that the choice passes over are blank.
    shown = cells.select(n for n in cells.names if not _is_blank(cells, n)).take(complete)
    return Prototypes(
        rows=positions[chosen],
        table=_as_dict(shown.take(chosen)),
        weights=weights,
        variance=herd.mmd2(chosen, weights) + unseen,
        mmd2=herd.mmd2(chosen, equal) + unseen,
        random_mmd2=herd.random_mmd2(n_prototypes, n_complete),
        criticisms=positions[critics],
        criticism_table=_as_dict(shown.take(critics)),
        witness=witness,
        kernel=herd.kernel,
        n_rows=n_rows,
        n_held=len(x),
        n_dropped=len(held) - len(x),
        left_out=left_out,
    )


def _numbered(source: Source, most: int) -> Iterator[tuple[Table, int]]:
    """Yield up to `most` rows of each batch, with their positions, and the batch's length."""
    start = 0
    for batch in (batch for part in source.parts for batch in part.batches()):
        rows = spread_rows(len(batch), most)
        sample = batch.take(rows).compact()
        yield with_columns(sample, {_POSITION: start + rows}), len(batch)
        start += len(batch)
    if not start:
        raise InputError(f"{source.name} has no rows.")


def _is_blank(table: Table, name: str) -> bool:
    return not table.select([name]).complete().any()


def _as_dict(table: Table) -> dict[str, NDArray[Any]]:
    return {
        name: np.array(column.tolist(), object) if isinstance(column, Labels) else column
        for name, column in table.columns.items()
    }


@dataclass(frozen=True, eq=False)
class Herd:
    """Encoded rows `x`, and their embedding at each of them: the mean of k(row, ·) over all."""

    kernel: RadialKernel
    x: Floats
    embedding: Floats

    @classmethod
    def of(cls, kernel: RadialKernel, x: Floats, n_jobs: int | None) -> "Herd":
        return cls(kernel, x, gram_row_sums([kernel], x, x, n_jobs)[0] / len(x))

    def choose(self, count: int, progress: bool = False) -> Indices:
        """Add the row that lowers the MMD most, `count` times. Then try exchanging rows."""
        chosen: list[int] = []
        crowding = np.zeros(len(self.x))  # Σ k(row, prototype) over the prototypes

        def add(size: int) -> None:
            gain = size * self.embedding - crowding
            gain[chosen] = -np.inf
            chosen.append(_first_best(gain))
            crowding[:] += self._near(chosen[-1])

        for size in track(range(1, count + 1), "Choosing rows", show=progress):
            add(size)
        for _ in track(range(_SWEEPS), "Exchanging rows", show=progress):
            before = set(chosen)
            for _ in range(count):
                crowding -= self._near(chosen.pop(0))
                add(count)
            if set(chosen) == before:
                break
        return np.array(chosen, np.intp)

    def quadrature(self, rows: Indices) -> Floats:
        """Return the weights, 0 or more and summing to 1, that make the rows' MMD least."""
        # With weights that sum to 1, MMD² is wᵀCw for the Gram matrix C centred on the data.
        z = self.embedding[rows]
        centred = self._gram(rows) - z - z[:, None] + self.embedding.mean()
        return convex_weights(linalg.cholesky(centred + _NUGGET * np.eye(len(rows))))

    def criticize(self, rows: Indices, count: int) -> tuple[Indices, Floats]:
        """Return up to `count` other rows at separate peaks of the witness, and its values."""
        witness = self.embedding - gram_row_sums([self.kernel], self.x, self.x[rows], 1)[0] / len(
            rows
        )
        found: list[int] = []
        left, bump = witness.copy(), Gaussian(self.kernel.bandwidth)
        left[rows] = 0
        while len(found) < count and left.max() > 1e-9:
            found.append(_first_best(left))
            # Take the peak away, so that its neighbours are not next.
            left -= left[found[-1]] * bump.gram(self.x[found[-1:]], self.x)[0]
        return np.array(found, np.intp), witness[found]

    def mmd2(self, rows: Indices, weights: Floats) -> float:
        """Return the biased MMD² between the weighted rows and all rows."""
        within, across = weights @ self._gram(rows) @ weights, weights @ self.embedding[rows]
        return max(float(within - 2 * across + self.embedding.mean()), 0.0)

    def random_mmd2(self, size: int, total: float) -> float:
        """Return the expected MMD² between `total` rows like these and `size` random ones."""
        return float(1 - self.embedding.mean()) / size * (total - size) / max(total - 1, 1)

    def _near(self, row: int) -> Floats:
        return self.kernel.gram(self.x[[row]], self.x)[0]

    def _gram(self, rows: Indices) -> Floats:
        return self.kernel.gram(self.x[rows], self.x[rows])


def _first_best(values: Floats) -> int:
    """Rounding must not break a tie, or the choice would depend on the units."""
    return int(np.argmax(values >= values.max() - 1e-10))
