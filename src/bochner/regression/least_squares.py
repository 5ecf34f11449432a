"""The algebra that our ridge regressions share: above all, held-out folds without a second fit.

A fit is ŷ = H y, with the hat matrix H. If a fold had been left out, its errors would have been
(I − H_fold)⁻¹ times its residuals y − ŷ, so one fit serves all folds.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy  # which loads scipy.linalg when it is first used

from bochner._arrays import Floats, Mask


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The matrices (I − H_fold)⁻¹ of folds of one size, along any leading axes.

    With a `root` of H_fold, `inverse` is the smaller (I − rootᵀ·root)⁻¹ of Woodbury's identity.
    """

    inverse: Floats
    root: Floats | None = None

    @classmethod
    def of_hat(cls, hat: Floats, rounding: float) -> Self:
        """`rounding` is the error of the blocks `hat`, which must not leave a leverage of 1."""
        rest = (1 + rounding) * np.eye(size := hat.shape[-1], dtype=hat.dtype) - hat
        return cls(1 / rest if size == 1 else np.linalg.inv(rest))

    @classmethod
    def of_root(cls, root: Floats, rounding: float) -> Self:
        """For long folds, whose H_fold is root·rootᵀ."""
        return cls(cls.of_hat(root.mT @ root, rounding).inverse, root)

    def errors(self, residuals: Floats) -> Floats:
        """Turn residuals of shape (..., rows, outputs) into the errors of a fit without them."""
        if self.root is None:
            return self.inverse @ residuals
        return residuals + self.root @ (self.inverse @ (self.root.mT @ residuals))

    @property
    def variance(self) -> Floats:
        """Of each held-out prediction, over that of the noise."""
        if self.root is None:
            return np.linalg.diagonal(self.inverse).clip(1) - 1
        return np.vecdot(self.root @ self.inverse, self.root)


@dataclass(frozen=True, eq=False)
class FoldFit:
    """Kernel ridge regression without one fold, for targets that are 0 within that fold.

    Its I − H is a Schur complement of the `whole` one: whole + acrossᵀ·to_held, never formed.
    """

    whole: Floats
    across: Floats
    to_held: Floats

    @classmethod
    def without(cls, held: Mask, whole: Floats) -> Self:
        """`whole` is the `residual_maker` of all rows."""
        hat = np.eye(held.sum(), dtype=whole.dtype) - whole[np.ix_(held, held)]
        across = whole[held] * ~held
        return cls(whole, across, -HeldOut.of_hat(hat, 0).errors(across))

    def predict(self, targets: Floats) -> Floats:
        """Return predictions for the held-out fold."""
        return self.to_held @ targets

    def leave_one_out(self, targets: Floats) -> Floats:
        """Predict each of the other rows from a fit without it, too."""
        residuals = self.whole @ targets + self.predict(targets) @ self.across
        return targets - residuals / self._diagonal

    @cached_property
    def _diagonal(self) -> Floats:
        return np.diag(self.whole) + np.einsum("hi,hi->i", self.across, self.to_held)


def residual_maker(gram: Floats, penalty: float) -> Floats:
    """Return I − H = penalty·(K + penalty·I)⁻¹, by Cholesky's factor. `gram` is used up."""
    gram /= penalty
    gram[np.diag_indices_from(gram)] += 1
    factor, invert = scipy.linalg.get_lapack_funcs(("potrf", "potri"), [gram])
    half = invert(factor(gram.T, overwrite_a=True)[0], overwrite_c=True)[0]
    half[np.diag_indices_from(half)] /= 2
    return np.add(half, half.T, order="C")


def spectrum(matrix: Floats, *, least: float = 0, share: float = 0) -> tuple[Floats, Floats]:
    """Return the eigenvalues above `least` and a `share` of the largest, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    first = np.searchsorted(values, max(least, share * values[-1]), side="right")
    return values[first:], vectors[:, first:]


def convex_weights(columns: Floats) -> Floats:
    """Return the weights, 0 or more and summing to 1, that make the columns' mixture shortest."""
    from scipy.optimize import nnls  # slow to load, and most comparisons never need it

    # Any solution of this problem without the constraint on the sum is a multiple of the one with.
    system = np.vstack([columns, np.ones(columns.shape[1])])
    weights = nnls(system, np.append(np.zeros(len(columns)), 1), maxiter=100 * columns.shape[1])[0]
    return weights / weights.sum()
