"""What the tests of independence share: a choice of method, and HSIC under the design's nulls."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner._compute.engine import Engine
from bochner.data.samples import with_hashed_levels
from bochner.dependence import centering, shifts
from bochner.dependence.centering import Features, Floats, Tiles
from bochner.dependence.flips import Flips, exact_flipped, feature_flipped
from bochner.dependence.shifts import Order, Shifts
from bochner.dependence.variables import (
    MAX_EXACT_ROWS,
    Kernels,
    Variable,
    choose_method,
    variables_of,
)
from bochner.dependence.weighting import Weighting
from bochner.inference.combine import check_resamples, permutation_pvalue
from bochner.inference.design import Design
from bochner.inference.inputs import Study
from bochner.inference.notes import Note

_EXACT_ROWS = 3_000
_EXACT_ROWS_IN_UNITS = 500  # few units make few shifts, so the exact method has to start over often
# With strata or weights it stores the Gram matrices, and each resample takes O(n²) time.
_STORED_ROWS, _MAX_STORED_ROWS = 250, 2_000


@dataclass(frozen=True, eq=False)
class Resampler:
    """Computes HSIC under the null. A *side* is a variable in the form that its method needs.

    Each row of `units` lists rows of the data that are permuted together. Without `units`, no
    permutation is valid, and the terms get random signs.
    """

    method: str
    weighting: Weighting
    units: Order | None
    n_resamples: int
    engine: Engine
    rng: np.random.Generator

    def side(self, variable: Variable) -> Tiles | Features:
        dtype, n_jobs = self.engine.dtype, self.engine.n_jobs
        if self.method == "exact":
            return self._within_strata(centering.centered_tiles(variable, dtype, n_jobs))
        m = 60 if variable.rows.shape[1] == 1 else 96
        features = centering.centered_features(variable, m, dtype, self.rng, n_jobs)
        return self._within_strata(features)

    def product(self, a: Any, b: Any) -> Tiles | Features:
        if self.method == "exact":
            return self._within_strata(centering.multiply_tiles(a, b))
        return self._within_strata(centering.multiply_features(a, b, self.rng))

    def hsic(self, a: Any, b: Any) -> list[Floats]:
        """Return biased HSIC, observed and then resampled: (1 + resamples, a kernels, b kernels).

        There is one array for each null, and all must reject. Sign flips fail where rare values
        never coincide, since the terms then show no spread. So permuted rows stand guard.
        """
        permuted = self.permuted(*self.permutable(a, b))
        if self.units is not None:
            return [permuted]
        flipped = self.flipped(a, b)
        return [flipped, np.concatenate([flipped[:1], permuted[1:]])]

    def statistics(self, a: Any, b: Any) -> tuple[Floats, float]:
        """Return one statistic and its least significant null, and their rounding error."""
        each = (shifts.combine(null, self.engine.dtype) for null in self.hsic(a, b))
        return max(each, key=lambda found: permutation_pvalue(found[0], slack=found[1]))

    @property
    def details(self) -> dict[str, Any]:
        if self.units is None:
            return {"null": "sign flips"}
        return {"null": "permutations", "units": list(self.units.shape)}

    def flipped(self, a: Any, b: Any) -> Floats:
        flips = Flips.draw(self.weighting, self.n_resamples, self.rng)
        compute: Any = exact_flipped if self.method == "exact" else feature_flipped
        return compute(a, b, flips, self.engine.n_jobs)

    def permutable(self, a: Any, b: Any) -> list[Any]:
        """Return the sides that `permuted` takes, in which rows carry their weights."""
        if (weight := self.weighting.design.weight) is None:
            return [a, b]
        lengths = (centering.squared_lengths(side, len(weight)) for side in (a, b))
        factor = self.weighting.when_permuted(*lengths).astype(self.engine.dtype)
        plain, n_jobs = self.weighting.unweighted, self.engine.n_jobs
        return [centering.within_strata(centering.scaled(s, factor), plain, n_jobs) for s in (a, b)]

    def permuted(self, a: Any, b: Any) -> Floats:
        draw, n_jobs = (self.n_resamples, self.rng), self.engine.n_jobs
        stratum, units = self.weighting.design.stratum, self.units
        if units is None:
            units = np.arange(len(self.weighting.stratum))[:, None]
        if stratum is None and self.method == "exact":
            return shifts.exact_hsic(a, b, Shifts.in_one_cycle(units, *draw), n_jobs)
        if stratum is None:
            return shifts.feature_hsic(a, b, Shifts.in_short_cycles(units, *draw), n_jobs)
        if self.method == "exact":
            orders = shifts.orders_in_strata(units, stratum, 1 + self.n_resamples, self.rng)
            return shifts.reordered_hsic(a, b, orders.reshape(len(orders), -1), n_jobs)
        return shifts.feature_hsic(a, b, Shifts.in_strata(units, stratum, *draw), n_jobs)

    def _within_strata(self, side: Tiles | Features) -> Tiles | Features:
        if self.weighting.design.is_plain:
            return side
        return centering.within_strata(side, self.weighting, self.engine.n_jobs)


def choose_units(
    design: Design, rng: np.random.Generator
) -> tuple[NDArray[np.bool_], Order | None]:
    """Say which rows to keep, and return the units of those, if they can change places.

    Weights that differ within a stratum rule that out: rows that were selected by x and by y are
    dependent in the sample. So do units that span strata, and strata of one group.
    """
    keep = np.ones(len(design.unit), bool)
    if Weighting(design).is_selective or not design.is_nested:
        return keep, None
    units = design.equal_units(rng)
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
    n_resamples: int,
    engine: Engine,
    rng: np.random.Generator,
) -> tuple[Study, list[Variable], Resampler]:
    """Keep the rows that can take part, give each variable its kernels, and choose the method."""
    check_resamples(n_resamples)
    keep, units = choose_units(study.design, rng)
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
    return study, variables, Resampler(method, weighting, units, n_resamples, engine, rng)
