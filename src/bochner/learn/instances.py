"""Multiple-instance logistic regression: a bag's odds of a class are the mean of its rows' odds.

One row with high odds is then enough, and the fit learns from bags' labels which rows those are
(Ramon and De Raedt, "Multi instance neural networks", 2000). A row's log odds are linear in two
sets of features: Nyström's of a Gaussian kernel on all columns, and random Fourier features that
look at two columns each.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bochner._arrays import Floats
from bochner._compute.fourier import fourier_rows
from bochner._compute.gram import squared_distances
from bochner.data.bags import Bags, bag_of_row, row_shares, thinned
from bochner.embeddings.nearness import Nearness
from bochner.embeddings.pooling import Pooling
from bochner.regression.least_squares import spectrum

SMALL_BAG = 64  # rows. Larger bags are thinned for the fit, which could lose the rows that count.
_N_FOLDS = 5
_PENALTY = 0.03  # from cross-validation, in which 0.01 and 0.1 did about as well
_MOST_ROWS = 16_384  # and fewer beyond four classes, each of which needs fits of its own


@dataclass(frozen=True, eq=False)
class InstanceModel(Pooling):
    """Its features are the probability of each class, by each of several fits."""

    frequencies: Floats
    nearness: Nearness
    coefficients: Floats
    intercepts: Floats

    @classmethod
    def unfitted(cls, frequencies: Floats, nearness: Nearness) -> "InstanceModel":
        return cls(frequencies, nearness, np.empty((0, 0)), np.empty(0))

    @property
    def width(self) -> int:
        return len(self.intercepts)

    def scores(self, rows: Floats) -> Floats:
        return self.intercepts + self._basis(rows, np.float64) @ self.coefficients

    def link(self, means: Floats) -> tuple[Floats, Floats]:
        return (chances := means / (1 + means)), chances / (1 + means)

    def cross_fit(
        self, copies: list[Bags], targets: Floats, weights: Floats
    ) -> tuple["InstanceModel", Floats]:
        """Fit without each fold of bags in turn. Return held-out features: (copies, bags, width).

        A bag's held-out probabilities stand in the columns of every fit, so a ridge regression on
        them weighs the fits alike. Of two classes, either may be the one that a few rows decide.
        """
        classes = np.hstack([1 - targets, targets]) if targets.shape[1] == 1 else targets
        (n, k), sizes = classes.shape, copies[0].sizes
        order = (rng := np.random.default_rng(0)).permutation(n)
        fold = np.argsort(order[classes[order].argmax(axis=1).argsort(stable=True)]) % _N_FOLDS
        counts = (weights / weights.mean())[:, None] * (fold[:, None] != np.arange(_N_FOLDS))
        used = order[np.cumsum(sizes[order].clip(max=SMALL_BAG)) <= _MOST_ROWS / max(1, k / 4)]
        bags, labels = thinned(copies[0][used], SMALL_BAG, rng), np.tile(classes[used], _N_FOLDS)
        model = self._fit(bags, labels, counts[used].repeat(k, axis=1))
        held_out = [model(bags).reshape(n, _N_FOLDS, k)[np.arange(n), fold] for bags in copies]
        return model, np.tile(held_out, _N_FOLDS)

    def _fit(self, bags: Bags, labels: Floats, counts: Floats) -> "InstanceModel":
        """Fit each column of `labels`, in which a bag counts as that column of `counts` says."""
        basis, owner, starts = self._basis(bags.values, np.float32), bag_of_row(bags), bags.offsets
        basis -= (middle := basis.mean(axis=0))
        marks, m = self.nearness.landmarks, self.nearness.width
        values, vectors = spectrum(np.exp(-squared_distances(marks, marks) / 2), least=1e-6)
        whiten = (vectors / np.sqrt(values)) @ vectors.T
        basis[:, :m] = basis[:, :m] @ whiten
        basis /= (spread := float(np.sqrt(basis.var(axis=0).sum())) or 1.0)
        log_shares = np.log(row_shares(bags) + 1e-300).astype(np.float32)[:, None]

        def loss(flat: Floats) -> tuple[float, Floats]:
            intercepts, slopes = np.split(flat.reshape(-1, labels.shape[1]), [1])
            scores = basis @ slopes.astype(np.float32) + log_shares
            top = np.maximum.reduceat(scores, starts[:-1])
            odds = np.exp(scores - top[owner])
            totals = np.add.reduceat(odds, starts[:-1])
            logits = intercepts + top + np.log(totals)
            errors = counts * (expit(logits) - labels)
            pull = basis.T @ ((errors / totals).astype(np.float32)[owner] * odds)
            deviance = np.sum(counts * (np.logaddexp(0, logits) - labels * logits))
            gradient = np.append(errors.sum(axis=0), pull + _PENALTY * slopes)
            return deviance + _PENALTY / 2 * np.sum(slopes**2), gradient

        start = np.zeros((1 + len(middle)) * labels.shape[1])
        best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 40}).x
        intercepts, slopes = np.split(best.reshape(-1, labels.shape[1]), [1])
        slopes = np.vstack([whiten @ slopes[:m], slopes[m:]]) / spread
        return replace(self, coefficients=slopes, intercepts=intercepts[0] - middle @ slopes)

    def _basis(self, rows: Floats, dtype: type) -> Floats:
        fourier = fourier_rows(np.arcsinh(rows), self.frequencies, dtype=dtype, n_jobs=1)
        fourier /= 2 * len(self.frequencies) ** 0.5
        return np.hstack([np.exp(self.nearness.scores(rows, power=1)), fourier], dtype=dtype)
