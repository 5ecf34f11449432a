"""What the tests of independence share: a choice of method, and HSIC under the design's nulls."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, add_by
from bochner._compute.engine import Engine
from bochner._random import fixed_generator
from bochner.data.samples import with_hashed_levels
from bochner.dependence.features import CenteredFeatures
from bochner.dependence.grams import CenteredGrams
from bochner.dependence.variables import (
    MAX_EXACT_ROWS,
    Kernels,
    Variable,
    choose_method,
    variables_of,
)
from bochner.design.design import Design
from bochner.design.study import Study
from bochner.design.weighting import Flips, Weighting
from bochner.inference.cyclic_shifts import Order
from bochner.inference.monte_carlo import STAGES, Outcome, check_resamples, until_decided
from bochner.inference.null_distribution import NullDistribution
from bochner.results.plain import Note

Centered = TypeVar("Centered", CenteredGrams, CenteredFeatures)
_METHODS: dict[str, Any] = {"exact": CenteredGrams, "features": CenteredFeatures}

# Up to these sizes "auto" is exact. They are conventions about time: both hold the level.
_EXACT_ROWS = 3_000
_EXACT_ROWS_IN_UNITS = 500  # few units make few shifts, so the exact method has to start over often
# With strata or weights it stores the Gram matrices, and each resample takes O(n²) time.
_STORED_ROWS, _MAX_STORED_ROWS = 250, 2_000
_AFFORDABLE = 30_000_000  # rows × resamples, beyond the first stage; a bound on time
# Of each variable, along which missed rows are looked for. More would add noise, and cost power.
_COMPONENTS = 4


@dataclass(frozen=True, eq=False)
class HsicResampler:
    """Computes HSIC under the null, by one `method`.

    Each row of `units` lists rows of the data that are permuted together. Without `units`, no
    permutation is valid, and the terms get random signs.
    """

    method: str
    weighting: Weighting
    units: Order | None
    n_resamples: int
    engine: Engine
    rng: np.random.Generator
    fixed: np.random.Generator = field(default_factory=fixed_generator)

    def until_decided(
        self, test: Callable[["HsicResampler"], Outcome], n_resamples: int | None
    ) -> Outcome:
        """Run a test with the resamples that were asked for, or that its p-value needs."""
        return until_decided(
            lambda n: test(replace(self, n_resamples=n, fixed=fixed_generator())),
            n_resamples,
            affordable=_AFFORDABLE / len(self.weighting.stratum),
        )

    @property
    def details(self) -> dict[str, Any]:
        if self.units is None:
            return {"null": "sign flips"}
        return {"null": "permutations", "units": list(self.units.shape)}

    def centered(self, variable: Variable) -> Any:
        """Return a variable in the form that the method needs."""
        return self._within_strata(_METHODS[self.method].of(variable, self.engine, self.fixed))

    def product(self, a: Centered, b: Centered) -> Centered:
        return self._within_strata(a.times(b, self.fixed))

    def test(self, a: Centered, b: Centered) -> NullDistribution:
        """Return one statistic: HSIC itself, or the soft maximum over several kernels."""
        null = self.hsic(a, b)
        return null if null.observed.size == 1 else null.z_scores().soft_maximum()

    def hsic(self, a: Centered, b: Centered) -> NullDistribution:
        """Return biased HSIC, with a column for each pair of a kernel of `a` and one of `b`."""
        permuted = self.permuted(*self.permutable(a, b))
        null = either_scheme(permuted, self.flipped(a, b) if self.units is None else None)
        return null.with_ties(relative=200 * float(np.finfo(self.engine.dtype).eps))

    def flipped(self, a: Centered, b: Centered) -> Floats:
        flips = Flips.draw(self.weighting, self.n_resamples, self.rng)
        hsic = a.flipped_hsic(b, flips)
        if self.weighting.is_selective:
            hsic[1:] += self._of_heavy_rows(a, b, flips)
        return hsic.clip(0)

    def _of_heavy_rows(self, a: Centered, b: Centered, flips: Flips) -> Floats:
        """Return what missed rows add to each resample's HSIC, along the leading components."""
        weight, n = self.weighting.weight, a.n_rows
        (x, of_x), (y, of_y) = (each.components(weight, _COMPONENTS) for each in (a, b))
        terms = (x[:, :, None] * y[:, None]).reshape(n, -1)
        expected, seen = np.kron(x.T * weight @ x, y.T * weight @ y) / n, terms.T * weight @ terms
        errors = self.weighting.missed_errors(expected, seen, self.n_resamples, self.rng)
        sums = flips.signs @ add_by(terms * self.weighting.when_flipped[:, None], flips.group)
        shape = len(errors), x.shape[1], y.shape[1]
        left = of_x[:, None] @ errors.reshape(shape)
        right = (errors + 2 * sums).reshape(shape) @ of_y[:, None]
        return np.einsum("krij,lrij->rkl", left, right) / n**2

    def permuted(self, a: Centered, b: Centered) -> Floats:
        units = np.arange(a.n_rows)[:, None] if self.units is None else self.units
        return a.permuted_hsic(b, units, self.weighting.design.stratum, self.n_resamples, self.rng)

    def permutable(self, a: Centered, b: Centered) -> list[Centered]:
        """Return the forms that `permuted` takes, in which rows carry their weights."""
        if self.weighting.design.weight is None:
            return [a, b]
        factor = self.weighting.when_permuted(a.squared_lengths(), b.squared_lengths())
        factor = factor.astype(self.engine.dtype)
        return [each.scaled(factor).within_strata(self.weighting.unweighted) for each in (a, b)]

    def _within_strata(self, centered: Centered) -> Centered:
        plain = self.weighting.design.is_plain
        return centered if plain else centered.within_strata(self.weighting)


def either_scheme(permuted: Floats, flipped: Floats | None) -> NullDistribution:
    """Return the permuted values or, where rows cannot change places, the flipped ones.

    The wild bootstrap underestimates the variance where rare values never coincide, so beside it we
    also permute, and report the larger p-value.
    """
    found = {"permutations": permuted}
    if flipped is not None:
        found = {"sign flips": flipped, "permutations": np.vstack([flipped[:1], permuted[1:]])}
    return NullDistribution(found).map(lambda values: values.reshape(len(values), -1))


def choose_units(design: Design) -> tuple[NDArray[np.bool_], Order | None]:
    """Say which rows to keep, and return the units of those, if they can change places.

    Weights that differ within a stratum rule that out: rows that were selected by x and by y are
    dependent in the sample. So do units that span strata, and strata of one group.
    """
    keep = np.ones(len(design.unit), bool)
    if Weighting(design).is_selective or not design.is_nested:
        return keep, None
    units = design.equal_units(fixed_generator())
    if design.stratum is not None and design.resampled != "rows":
        first = np.unique(design.unit, return_index=True)[1]
        alone = np.bincount(design.stratum[first]).min() < 2
        if alone or np.ptp(design.stratum[units], axis=1).any():
            return keep, None
    keep = np.bincount(units.ravel(), minlength=len(keep)) > 0
    return keep, (np.cumsum(keep) - 1)[units]


def plan_resampling(
    study: Study,
    kernel: Kernels,
    method: str,
    n_resamples: int | None,
    engine: Engine,
    rng: np.random.Generator,
) -> tuple[Study, list[Variable], HsicResampler]:
    """Keep the rows that can take part, give each variable its kernels, and choose the method."""
    check_resamples(n_resamples)
    study = study.in_canonical_order()
    keep, units = choose_units(study.design)
    if not keep.all():
        text = (
            f"Only {study.design.resampled} of one size can change places, so {np.sum(~keep):,} "
            f"of {len(keep):,} rows were left out."
        )
        study = replace(study.take(keep), notes=(*study.notes, Note(text, "uneven_units")))
    tables = {name: with_hashed_levels({name: t})[name] for name, t in study.tables.items()}
    variables = variables_of(replace(study, tables=tables), kernel)
    exact_rows, most = _STORED_ROWS, _MAX_STORED_ROWS
    if study.design.is_plain and units is not None:
        exact_rows = _EXACT_ROWS if units.shape[1] == 1 else _EXACT_ROWS_IN_UNITS
        most = MAX_EXACT_ROWS
    method = choose_method(method, variables, exact_rows=exact_rows, most=most)
    weighting = Weighting(study.design)
    return study, variables, HsicResampler(method, weighting, units, STAGES[0], engine, rng)
