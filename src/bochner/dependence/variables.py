"""Variables that were measured on the same rows: lining them up, and choosing their kernels."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner._errors import DataWarning, InputError, check_choice
from bochner.data.encoding import Encoding
from bochner.design.design import Design
from bochner.design.options import DesignOptions
from bochner.design.study import Study, fit_encoding
from bochner.inference.random_groups import split_by
from bochner.kernels import (
    Gaussian,
    Kernel,
    RadialKernel,
    bandwidth_ladder,
    has_spectrum,
    median_distance,
)
from bochner.regression.covariates import takes_many_values
from bochner.results.plain import Note

Kernels: TypeAlias = Kernel | Sequence[Kernel | None] | None
"""One kernel for all variables, or one for each."""

T = TypeVar("T")

MIN_ROWS = 4
MAX_EXACT_ROWS = 100_000


@dataclass(frozen=True)
class _Product(Kernel):
    """The product of radial kernels, each on its own run of columns."""

    factors: tuple[tuple[RadialKernel, slice], ...]

    def gram(self, x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.floating]:
        return np.prod([k.gram(x[:, run], y[:, run]) for k, run in self.factors], axis=0)

    def frequencies(self, m: int, _: int, *, rng: np.random.Generator) -> NDArray[np.float64]:
        return np.hstack([k.frequencies(m, r.stop - r.start, rng=rng) for k, r in self.factors])


@dataclass(frozen=True, eq=False)
class Variable:
    """Encoded rows, shape (n, d), and the fitted kernels to look at them with."""

    rows: NDArray[np.float64]
    kernels: Sequence[Kernel]
    is_ladder: bool = False
    encoding: Encoding | None = None

    @classmethod
    def with_ladder(cls, rows: NDArray[np.float64]) -> "Variable":
        """Use Gaussian kernels, from the finest detail that the rows can show to their width.

        The spacing and the number of rungs are conventions. They affect power and not the level.
        """
        median = median_distance(rows)
        # Neighbours in x and y together are much farther apart than neighbours in one of them.
        finest = median * max(1.25 / np.sqrt(len(rows)), 0.02)
        low = min(max(finest, 1.5 * bandwidth_ladder(rows)[0]), median)
        count = min(5, 1 + round(np.log(2 * median / low) / np.log(2.5)))
        widths = np.geomspace(low, 2 * median, count)
        return cls(rows, [Gaussian(width) for width in widths], is_ladder=True)

    @classmethod
    def joined(cls, variables: Sequence["Variable"]) -> "Variable":
        """Return several as one: with a ladder if they had one, or their kernels' product."""
        rows = np.hstack([variable.rows for variable in variables])
        if all(variable.is_ladder for variable in variables):
            return cls.with_ladder(rows)
        factors, start = [], 0
        for variable in variables:
            kernel, width = variable.kernels[len(variable.kernels) // 2], variable.rows.shape[1]
            if not isinstance(kernel, RadialKernel):
                raise InputError(f"More than two variables need radial kernels; got {kernel}.")
            factors.append((kernel, slice(start, start + width)))
            start += width
        return cls(rows, [_Product(tuple(factors))])

    def frequencies(self, m: int, rng: np.random.Generator) -> Floats:
        """Draw m for each kernel, once `choose_method` has found that all have a spectrum."""
        kernels: Any = self.kernels
        return np.vstack([each.frequencies(m, self.rows.shape[1], rng=rng) for each in kernels])

    @property
    def bandwidths(self) -> list[Any]:
        return [k.bandwidth for k in self.kernels if isinstance(k, RadialKernel)]


def leading_eigenpairs(matrix: Floats, most: int) -> tuple[Floats, Floats]:
    """Return the largest eigenvalues that are more than rounding, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    top = np.flatnonzero(values > 1e-4 * values[-1])[::-1][:most]
    return values[top], vectors[:, top]


def paired_rungs(a: Sequence[T], b: Sequence[T]) -> list[tuple[T, T]]:
    """Pair two ladders from narrow to wide, repeating rungs of the shorter."""
    count = max(len(a), len(b))
    return [(a[i * len(a) // count], b[i * len(b) // count]) for i in range(count)]


def by_name(x: Any, y: Any, *more: Any) -> dict[str, Any]:
    return {"x": x, "y": y} | {f"more[{i}]": each for i, each in enumerate(more)}


def line_up(
    data: Mapping[str, Any], options: DesignOptions | None = None, *, nan_policy: str, least: int
) -> Study:
    """Read variables whose rows belong together, and keep the rows that are complete in all."""
    study = Study.of_variables(data, options or DesignOptions(groups=False))
    study = study.complete(nan_policy=nan_policy, least=least)
    return warn(*without_lone_rows(study, least), stacklevel=4)


def variables_of(study: Study, kernel: Kernels, *, default: Kernel | None = None) -> list[Variable]:
    """Pair each variable with its kernel. Where there is none, it gets a ladder of them."""
    kernels: Any = kernel if isinstance(kernel, list | tuple) else [kernel] * len(study.tables)
    if len(kernels) != len(study.tables) or not all(
        each is None or isinstance(each, Kernel) for each in kernels
    ):
        raise InputError(
            "`kernel` must be a kernel, such as bochner.kernels.Gaussian(), or one for each of "
            f"the {len(study.tables)} variables; got {kernel!r}."
        )
    variables = []
    for table, given in zip(study.tables.values(), kernels, strict=True):
        each = given or default
        encoding = fit_encoding([table], [each] if each else [])
        rows = aligned(encoding.transform(table), study.design)
        plain = Variable(rows, [each.fit(rows)]) if each else Variable.with_ladder(rows)
        variables.append(replace(plain, encoding=encoding))
    return variables


def aligned(rows: NDArray[np.float64], design: Design) -> NDArray[np.float64]:
    """Move each stratum to a median of 0, so that gaps between strata set no bandwidth.

    Columns of two values stay as they are, since centring their features does all of this.
    """
    if design.stratum is None:
        return rows
    found, continuous = rows.copy(), takes_many_values(rows)
    for members in split_by(np.arange(len(rows)), design.stratum):
        found[members] -= continuous * np.median(rows[members], axis=0)
    return found


def choose_method(
    method: str, variables: Sequence[Variable], *, exact_rows: int, most: int = MAX_EXACT_ROWS
) -> str:
    """Resolve "auto": exact up to `exact_rows`, and for kernels that have no random features."""
    check_choice("method", method, ("auto", "exact", "features"))
    n_rows = len(variables[0].rows)
    odd = [k for variable in variables for k in variable.kernels if not has_spectrum(k)]
    if method == "features" and odd:
        raise InputError(f'{odd[0]} has no random features. Use method="exact".')
    if method == "auto":
        method = "exact" if odd or n_rows <= exact_rows else "features"
    if method == "exact" and n_rows > most:
        remedy = "take a sample of them" if odd else 'use method="features"'
        raise InputError(
            f"There are {n_rows:,} rows, above the exact method's limit of {most:,}: {remedy}."
        )
    return method


def without_lone_rows(study: Study, least: int) -> tuple[Study, list[Note]]:
    """Leave out the rows that are a stratum of their own, and so can show no dependence."""
    stratum = study.design.stratum
    if stratum is None or not (alone := np.bincount(stratum)[stratum] == 1).any():
        return study, []
    text = (
        f"{alone.sum():,} row(s) are alone in their stratum, such as row "
        f"{study.positions[alone.argmax()]} (from 0), and were left out."
    )
    if np.sum(~alone) < least:
        raise InputError(f"{text} At least {least} others are needed: merge some of the `strata`.")
    return study.take(~alone), [Note(text, "lone_strata")]


def warn(study: Study, notes: list[Note], *, stacklevel: int = 3) -> Study:
    """Give notes as warnings, and keep them for the result."""
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=stacklevel)
    return replace(study, notes=(*study.notes, *notes))
