"""Ridge regression on a sum of terms, in which no row is predicted from its own fold."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import scipy  # which loads scipy.linalg when it is first used

from bochner._arrays import Codes, Floats
from bochner._compute.threads import ordered_map
from bochner.regression.least_squares import HeldOut, spectrum
from bochner.regression.terms import ModelMatrix, Term

R = TypeVar("R")
_Likelihood = Callable[[Floats], tuple[Floats, Floats, Floats]]

_FAINTEST = 0.003  # of an eigenvalue: no penalty in use would fit a tenth of such a direction
_RUN = 1_024  # rows, about
_FEW_ROWS = 256  # in a fold
_KEPT_BYTES = 2**27  # of features; the others are computed anew each time
_ROUNDING = 1e-5  # of a hat matrix in float32
_UPDATES = 5


@dataclass(frozen=True, eq=False)
class Folds:
    """Sets of rows that are left out together, and every row's weight.

    The weights add up to the effective number of rows, which is what a fit has to spend.
    """

    members: Sequence[Codes]
    weight: Floats

    @property
    def runs(self) -> list[Sequence[Codes]]:
        """The folds, a few at a time."""
        step = max(1, _RUN * len(self.members) // len(self.weight))
        return [self.members[i : i + step] for i in range(0, len(self.members), step)]


class AdditiveRidge:
    """Weighted least squares at any penalty, from the eigenvectors U of √W · K · √W.

    K is the sum of the terms' kernels, each with the variance that suits the centred `targets`,
    so a penalty of 1 is the likeliest. It comes from their features, or if `exact` from their
    Gram matrices, in O(n³) time.
    """

    def __init__(
        self,
        inputs: Floats,
        terms: Sequence[Term],
        targets: Floats,
        folds: Folds,
        *,
        exact: bool = False,
        n_jobs: int | None = 1,
        keep: bool = True,
    ) -> None:
        self.inputs, self.terms, self.folds, self.n_jobs = inputs, terms, folds, n_jobs
        self.root, self.exact = np.sqrt(folds.weight)[:, None], exact
        self._kept, self._kept_bytes = dict[int, Floats](), keep * _KEPT_BYTES
        self.features = ModelMatrix(terms, inputs)
        self._held_out = dict[tuple[float, int], HeldOut]()
        self.rotation: Floats | None = None
        learn = self._learn_from_rows if exact else self._learn_from_features
        learn(self.root * targets, np.array([term.least for term in terms]))

    def errors(self, targets: Floats, penalty: float = 1.0) -> tuple[Floats, Floats]:
        """Return the errors out of fold, and each prediction's variance over that of the noise."""
        share, scaled = self._share(penalty), self.root * targets
        slopes = (share[:, None] * self._project(scaled)).astype(np.float32)
        errors, leverage = np.empty_like(scaled), np.empty(len(scaled))

        roots = np.sqrt(share, dtype=np.float32)
        self._held_out = {key: each for key, each in self._held_out.items() if key[0] == penalty}

        def work(u: Floats, rows: Codes, run: Sequence[Codes]) -> None:
            left = scaled[rows] - u @ slopes
            for part in _by_length(run):
                own = rows[part]
                if part.shape[1] > _FEW_ROWS:
                    held = HeldOut.of_root(u[part] * share**0.5, _ROUNDING)
                elif (key := (penalty, own[0, 0])) in self._held_out:
                    held = self._held_out[key]
                else:
                    root = u[part] * roots
                    held = self._held_out[key] = HeldOut.of_hat(root @ root.mT, _ROUNDING)
                errors[own], leverage[own] = held.errors(left[part]), held.variance

        list(self._each(work))
        return errors / self.root, leverage / self.folds.weight

    def slopes(self, targets: Floats, penalty: float = 1.0) -> Floats:
        """Return the coefficients of U in the fit to all rows."""
        return self._share(penalty)[:, None] * self._project(self.root * targets)

    def function(self, targets: Floats, penalty: float = 1.0) -> Callable[[Floats], Floats]:
        """Return the fit to all rows, as a function of other inputs."""
        slopes = self.slopes(targets, penalty)
        if self.rotation is None:
            dual = self.root * (self._vectors @ (slopes / self.eigenvalues[:, None]))
            parts = list(zip(self.variances, self.terms, strict=True))
            return lambda new: sum(v * term.gram(new, self.inputs) for v, term in parts) @ dual
        narrow = (self.rotation @ slopes).astype(np.float32)

        def fitted(new: Floats) -> Floats:
            runs = np.split(new, range(_RUN, len(new), _RUN))
            return np.vstack([*ordered_map(lambda r: self.features(r) @ narrow, runs, self.n_jobs)])

        return fitted

    def freedom(self, penalty: float) -> float:
        return float(self._share(penalty).sum())

    def _share(self, penalty: float) -> Floats:
        return self.eigenvalues / (self.eigenvalues + penalty)

    def _learn_from_rows(self, targets: Floats, least: Floats) -> None:
        grams = np.array([term.gram(self.inputs, self.inputs) for term in self.terms])
        grams *= self.root * self.root.T
        self.variances = _likeliest_variances(
            _from_rows(grams, targets), least, self.folds.weight.sum()
        )
        gram = np.tensordot(self.variances, grams, 1)
        self.eigenvalues, self._vectors = spectrum(gram, least=_FAINTEST)

    def _learn_from_features(self, targets: Floats, least: Floats) -> None:
        def second_moments(phi: Floats, rows: Codes, _: object) -> Floats:
            wide = np.hstack([phi, targets[rows]])  # float32 could make them indefinite
            return wide.T @ wide

        member, p = self.features.member, len(self.features.member)
        both = sum(self._each(second_moments), np.zeros((1, 1)))
        moments = both[:p, :p]
        likelihood = _from_features(moments, both[:p, p:], both.diagonal()[p:], member)
        self.variances = _likeliest_variances(likelihood, least, self.folds.weight.sum())
        scale = np.sqrt(member @ self.variances)[:, None]
        self.eigenvalues, vectors = spectrum(moments * scale * scale.T, least=_FAINTEST)
        self.rotation = (scale * vectors / np.sqrt(self.eigenvalues)).astype(np.float32)
        for key in self._kept:
            self._kept[key] = self._kept[key] @ self.rotation

    def _project(self, scaled: Floats) -> Floats:
        narrow = scaled.astype(np.float32)
        return sum(self._each(lambda u, rows, _: u.T @ narrow[rows]), np.zeros((1, 1)))

    def _each(self, work: Callable[[Floats, Codes, Sequence[Codes]], R]) -> Iterator[R]:
        """Work on each run's rows of U, or until that is known, of the weighted features."""
        runs = self.folds.runs

        def one(i: int) -> R:
            rows = np.concatenate(runs[i])
            if (u := self._vectors[rows] if self.exact else self._kept.get(i)) is None:
                u = self.features(self.inputs[rows]) * self.root[rows].astype(np.float32)
                u = u if self.rotation is None else u @ self.rotation
                if i * u.nbytes <= self._kept_bytes:
                    self._kept[i] = u
            return work(u, rows, runs[i])

        return ordered_map(one, range(len(runs)), self.n_jobs)


def _by_length(run: Sequence[Codes]) -> Iterator[Codes]:
    """Yield the folds of each length as one array, of their places among the run's rows."""
    lengths = np.array([len(fold) for fold in run])
    for length in np.unique(lengths):
        yield (lengths.cumsum() - lengths)[lengths == length, None] + np.arange(length)


def _likeliest_variances(likelihood: _Likelihood, least: Floats, n_rows: float) -> Floats:
    """Find the terms' variances by MacKay's updates of the marginal likelihood.

    With P = (I + Σ variance·K)⁻¹, `likelihood` gives tᵀPKPt for each K and target t, trace(PK) for
    each K, and tᵀPt for each t. None falls below its least: faint effects must be removed too.
    """
    most = 1e5 / np.sqrt(n_rows)  # beyond it, float32 rounding outweighs the penalty
    variances = 3 * least
    for _ in range(_UPDATES):
        fits, traces, errors = likelihood(variances)
        if not (varies := errors > 0).any():
            break
        gains = n_rows * np.mean(fits[:, varies] / errors[varies], axis=1)
        variances = np.clip(variances * gains / np.maximum(traces, 1e-12), least, most)
    return variances


def _from_rows(grams: Floats, targets: Floats) -> _Likelihood:
    def likelihood(variances: Floats) -> tuple[Floats, Floats, Floats]:
        root = _inverse_root(np.tensordot(variances, grams, 1))
        dual = root.T @ (root @ targets)
        fits = np.sum(dual * (grams @ dual), axis=1)
        return fits, np.tensordot(grams, root.T @ root), np.sum(targets * dual, axis=0)

    return likelihood


def _from_features(moments: Floats, sums: Floats, totals: Floats, member: Floats) -> _Likelihood:
    def likelihood(variances: Floats) -> tuple[Floats, Floats, Floats]:
        scale = np.sqrt(member @ variances)[:, None]
        root = _inverse_root(moments * scale * scale.T)
        whitened = root @ (scale * sums)
        fits = member.T @ (root.T @ whitened / scale) ** 2
        traces = member.T @ ((1 - np.sum(root**2, axis=0)) / scale[:, 0] ** 2)
        return fits, traces, totals - np.sum(whitened**2, axis=0)

    return likelihood


def _inverse_root(matrix: Floats) -> Floats:
    """Return R with RᵀR = (I + matrix)⁻¹."""
    return scipy.linalg.lapack.dtrtri(np.linalg.cholesky(matrix + np.eye(len(matrix))), lower=True)[
        0
    ]
