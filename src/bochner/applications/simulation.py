"""Drawing from a user's prior and running their simulator: in parallel, and repeatably."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from bochner._arrays import Floats
from bochner._errors import InputError, listing
from bochner.data.cells import detached
from bochner.data.encoding import Encoding
from bochner.data.table import Table, as_matrix, as_table


@dataclass(frozen=True)
class Prior:
    """A SciPy distribution, a function `(size, rng)`, or a dict of either by parameter."""

    given: Any

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Return shape (size,) or (size, parameters)."""
        if not isinstance(self.given, Mapping):
            return _sample(self.given, size, rng)
        columns = [_sample(each, size, rng) for each in self.given.values()]
        if not columns or any(column.ndim != 1 for column in columns):
            raise InputError("As a dict, `prior` needs one entry for each single parameter.")
        return np.column_stack(columns)

    @cached_property
    def is_scalar(self) -> bool:
        return self.draw(2, np.random.default_rng(0)).ndim == 1

    def argument(self, draw: Floats) -> Any:
        """Return one draw as the simulator takes it: a number, an array or a dict."""
        if isinstance(self.given, Mapping):
            return dict(zip(self.given, draw.tolist(), strict=True))
        return draw.item() if self.is_scalar else draw.copy()


@dataclass(frozen=True)
class Simulator:
    """The user's function, with its rows checked and put on the observed rows' scales.

    `moduli`, if given, is each observed column's |φ(1)|, which simulations are brought down to.
    """

    function: Callable[[Any, np.random.Generator], Any]
    encoding: Encoding
    named: bool
    moduli: Floats | None

    def run(
        self, arguments: list[Any], rng: np.random.Generator, n_jobs: int
    ) -> Iterator[Floats | str]:
        """Yield each simulation's rows, or why it failed. Each has a generator of its own."""
        seeds = np.random.SeedSequence(int(rng.integers(2**63))).spawn(len(arguments))
        if n_jobs == 1:
            return map(self._once, arguments, seeds)
        # Processes, because a simulator is often plain Python, which threads cannot speed up.
        jobs = map(delayed(self._once), arguments, seeds)
        return Parallel(n_jobs, return_as="generator")(jobs)

    def _once(self, argument: Any, seed: np.random.SeedSequence) -> Floats | str:
        rng = np.random.default_rng(seed)
        try:
            rows = self._encode(self.function(argument, rng))
        except Exception as error:  # whatever goes wrong in the user's code is counted
            return f"{type(error).__name__}: {error}"
        if self.moduli is not None:
            # Normal noise of variance v leaves phases alone and multiplies |φ(1)| by exp(−v/2).
            variance = 2 * np.log(np.maximum(moduli(rows) / self.moduli, 1))
            rows += np.sqrt(variance) * rng.standard_normal(rows.shape)
        return rows

    def _encode(self, output: Any) -> Floats:
        names = self.encoding.numeric
        if not isinstance(output, np.ndarray) or output.dtype.names:
            output = as_table(output, "the simulation")
            if self.named and output.named:
                output = output.select(output.find(name, "The simulation") for name in names)
        rows = as_matrix(output, "the simulation")
        if not len(rows) or rows.shape[1] != len(names):
            raise InputError(
                f"The simulation has shape {rows.shape}; rows of {len(names)} column(s) are needed."
            )
        return (rows - np.array(self.encoding.center)) / self.encoding.scale

    @classmethod
    def like(cls, function: Any, observed: Table, *, add_noise: bool) -> "Simulator":
        if not callable(function):
            raise InputError(f"`simulator` must be a function (parameters, rng); got {function!r}.")
        encoding = Encoding.fit([observed], keep_constant=True)
        if encoding.levels:
            raise InputError(
                f"Column {listing(encoding.levels)} of `observed` holds text. Turn it into "
                "numbers, such as a column of 0 and 1 for each level."
            )
        target = moduli(encoding.transform(observed)) if add_noise else None
        return cls(function, encoding, observed.named, target)


def moduli(rows: Floats) -> Floats:
    """Return |φ(1)| of each column: a measure of spread that heavy tails cannot upset."""
    angles = rows.astype(np.float32)
    return np.hypot(np.cos(angles).mean(axis=0), np.sin(angles).mean(axis=0)) + np.float64(1e-9)


def _sample(prior: Any, size: int, rng: np.random.Generator) -> Floats:
    if hasattr(prior, "rvs"):
        draws = np.asarray(prior.rvs(size=size, random_state=rng), np.float64)
    elif callable(prior):
        draws = np.asarray(detached(prior(size, rng)), np.float64)
    else:
        raise InputError(
            "`prior` must be a SciPy distribution such as scipy.stats.norm(0, 1), a function "
            f"(size, rng) that returns draws, or a dict of these; got {prior!r}."
        )
    if draws.ndim not in (1, 2) or len(draws) != size or not np.isfinite(draws).all():
        raise InputError(
            f"Asked for {size:,} draws, `prior` must give finite numbers of shape ({size},) or "
            f"({size}, parameters); got shape {draws.shape}."
        )
    return draws
