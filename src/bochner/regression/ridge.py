"""Ridge regression on a sum of blocks, in which no row is predicted from its own fold."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from bochner._arrays import Floats
from bochner._compute.threads import ordered_map
from bochner.inference.buckets import Codes
from bochner.regression.blocks import Block, Features
from bochner.regression.variances import by_features, by_rows, likeliest

R = TypeVar("R")

_FAINTEST = 0.003  # of an eigenvalue: no penalty in use would fit a tenth of such a direction
_RUN = 1_024  # rows, about
_FEW_ROWS = 256  # in a fold
_KEPT_BYTES = 2**27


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


class Ridge:
    """Weighted least squares at any penalty, from the eigenvectors U of √W · K · √W.

    K is the sum of the blocks' kernels, each with the variance that suits the centred `targets`,
    so a penalty of 1 is the likeliest. It comes from their features, or if `exact` from their
    Gram matrices, in O(n³) time. With the hat matrix H, the errors that a fold would have had if it
    had been left out are (I − H_fold)⁻¹ times those that it has, so one fit serves all folds.
    """

    def __init__(
        self,
        inputs: Floats,
        blocks: Sequence[Block],
        targets: Floats,
        folds: Folds,
        *,
        exact: bool = False,
        n_jobs: int | None = 1,
    ) -> None:
        self.inputs, self.blocks, self.folds, self.n_jobs = inputs, blocks, folds, n_jobs
        self.root, self.exact = np.sqrt(folds.weight)[:, None], exact
        self._kept: dict[int, Floats] = {}
        self._features, self._inverses = Features(blocks, inputs), dict[tuple[float, int], Floats]()
        self.rotation: Floats | None = None
        learn = self._learn_from_rows if exact else self._learn_from_features
        learn(self.root * targets, np.array([block.least for block in blocks]))

    def errors(self, targets: Floats, penalty: float = 1.0) -> tuple[Floats, Floats]:
        """Return the errors out of fold, and each prediction's variance over that of the noise."""
        share, scaled = self._share(penalty), self.root * targets
        slopes = (share[:, None] * self._project(scaled)).astype(np.float32)
        errors, leverage = np.empty_like(scaled), np.empty(len(scaled))

        roots = np.sqrt(share, dtype=np.float32)
        self._inverses = {key: each for key, each in self._inverses.items() if key[0] == penalty}

        def work(u: Floats, rows: Codes, run: Sequence[Codes]) -> None:
            left = scaled[rows] - u @ slopes
            for part in _by_length(run):
                own = rows[part]
                if part.shape[1] > _FEW_ROWS:
                    errors[own], leverage[own] = _left_out(u[part] * share**0.5, left[part])
                    continue
                if (inverse := self._inverses.get(key := (penalty, own[0, 0]))) is None:
                    inverse = self._inverses[key] = _resolvent((root := u[part] * roots) @ root.mT)
                errors[own] = inverse @ left[part]
                leverage[own] = np.linalg.diagonal(inverse).clip(1) - 1

        list(self._each(work))
        return errors / self.root, leverage / self.folds.weight

    def function(self, targets: Floats, penalty: float = 1.0) -> Callable[[Floats], Floats]:
        """Return the fit to all rows, as a function of other inputs."""
        slopes = self._share(penalty)[:, None] * self._project(self.root * targets)
        if self.rotation is None:
            dual = self.root * (self._vectors @ (slopes / self.eigenvalues[:, None]))
            parts = list(zip(self.variances, self.blocks, strict=True))
            return lambda new: sum(v * block.gram(new, self.inputs) for v, block in parts) @ dual
        narrow = (self.rotation @ slopes).astype(np.float32)

        def fitted(new: Floats) -> Floats:
            runs = np.split(new, range(_RUN, len(new), _RUN))
            return np.vstack(
                [*ordered_map(lambda r: self._features(r) @ narrow, runs, self.n_jobs)]
            )

        return fitted

    def freedom(self, penalty: float) -> float:
        return float(self._share(penalty).sum())

    def _share(self, penalty: float) -> Floats:
        return self.eigenvalues / (self.eigenvalues + penalty)

    def _learn_from_rows(self, targets: Floats, least: Floats) -> None:
        grams = np.array([block.gram(self.inputs, self.inputs) for block in self.blocks])
        grams *= self.root * self.root.T
        self.variances = likeliest(by_rows(grams, targets), least, self.folds.weight.sum())
        values, vectors = np.linalg.eigh(np.tensordot(self.variances, grams, 1))
        used = values > _FAINTEST
        self.eigenvalues, self._vectors = values[used], vectors[:, used]

    def _learn_from_features(self, targets: Floats, least: Floats) -> None:
        def second_moments(phi: Floats, rows: Codes, _: object) -> Floats:
            wide = np.hstack([phi, targets[rows]])  # float32 could make them indefinite
            return wide.T @ wide

        member, p = self._features.member, len(self._features.member)
        both = sum(self._each(second_moments), np.zeros((1, 1)))
        moments = both[:p, :p]
        evidence = by_features(moments, both[:p, p:], both.diagonal()[p:], member)
        self.variances = likeliest(evidence, least, self.folds.weight.sum())
        scale = np.sqrt(member @ self.variances)[:, None]
        values, vectors = np.linalg.eigh(moments * scale * scale.T)
        self.eigenvalues = values[used := values > _FAINTEST]
        self.rotation = (scale * vectors[:, used] / np.sqrt(self.eigenvalues)).astype(np.float32)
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
                u = self._features(self.inputs[rows]) * self.root[rows].astype(np.float32)
                u = u if self.rotation is None else u @ self.rotation
                if i * u.nbytes <= _KEPT_BYTES:
                    self._kept[i] = u
            return work(u, rows, runs[i])

        return ordered_map(one, range(len(runs)), self.n_jobs)


def _by_length(run: Sequence[Codes]) -> Iterator[Codes]:
    """Yield the folds of each length as one array, of their places among the run's rows."""
    lengths = np.array([len(fold) for fold in run])
    for length in np.unique(lengths):
        yield (lengths.cumsum() - lengths)[lengths == length, None] + np.arange(length)


def _resolvent(hat: Floats) -> Floats:
    """Return (I − hat)⁻¹. Rounding must not leave a row with a leverage of 1."""
    return np.linalg.inv((1 + 1e-5) * np.eye(hat.shape[-1]) - hat)


def _left_out(root: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Do long folds, whose H is root · rootᵀ, by Woodbury's identity."""
    spread = root @ _resolvent(root.mT @ root)
    return errors + spread @ (root.mT @ errors), np.sum(spread * root, axis=-1)
