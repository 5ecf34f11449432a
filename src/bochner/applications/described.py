"""A few numbers that say what a simulation's rows tell of its parameters."""

from dataclasses import dataclass

import numpy as np
from sklearn.neighbors import NearestNeighbors

from bochner._arrays import Floats
from bochner.data.bags import Bags, bag_means, bag_of_row, bag_totals
from bochner.learn.features import FourierFeatures, PhaseFeatures
from bochner.learn.ridge import fit_ridges

_FREQUENCIES = 64
_FEW_COLUMNS = 8
_EXPLAINED = 0.05  # the least share of a variance that is worth a statistic
_NEIGHBOURS_AMONG = 2_000


@dataclass(frozen=True, eq=False)
class Described:
    """The `moments` and the mean `embedding` of the observed rows, then of each simulation's."""

    moments: Floats
    embedding: Floats
    whole: bool  # the moments are the data itself: one short row

    @classmethod
    def of(cls, runs: list[Floats], features: str, rng: np.random.Generator) -> "Described":
        bags, phase = Bags(runs), features == "phase"
        embed = (PhaseFeatures if phase else FourierFeatures)(
            n_frequencies=_FREQUENCIES, random_state=rng
        )
        moments: list[Floats] = [bag_means(bags)]
        if len(runs[0]) > 1 and not phase:
            moments += _spreads(bags, moments[0])
        whole = len(runs[0]) == 1 and len(bags.columns) <= _FEW_COLUMNS
        return cls(_tamed(np.hstack(moments)), embed.fit_transform(bags), whole)

    def fit_pvalue(self) -> float:
        some = self.embedding[:_NEIGHBOURS_AMONG]
        nearest = NearestNeighbors(n_neighbors=1).fit(some).kneighbors()[0]
        return float(np.mean(nearest >= nearest[0] - 1e-6))

    def components(self, most: int) -> Floats:
        """The directions in which simulations differ most, whatever their parameters.

        The embedding counts only for what the moments do not tell of it. Otherwise it would blur
        the moments, which are often sufficient, and add components that are only their squares.
        """
        if self.whole:
            return self.moments
        moments, embedding = np.hsplit(self._both, [self.moments.shape[1]])
        known = np.c_[moments, np.ones(len(moments))]
        rest = embedding - known @ np.linalg.lstsq(known[1:], embedding[1:])[0]
        return _leading(np.hstack([moments, rest]), most, _EXPLAINED)

    def learned(self, draws: Floats) -> Floats:
        """Predict the parameters, and then the products of their errors.

        The products tell of the posterior's spread, and of modes on either side of its mean.
        """
        if self.whole:
            return self.moments
        p, scores = draws.shape[1], _leading(draws, draws.shape[1], 0.0, observed=False)
        means = self._predict(scores)
        errors, (i, j) = scores - means[1:], np.triu_indices(scores.shape[1])
        products = errors[:, i] * errors[:, j]
        spreads = self._predict(np.sign(products) * np.abs(products) ** 0.5)
        return _leading(np.hstack([means, spreads]), 2 * p, _EXPLAINED)

    @property
    def _both(self) -> Floats:
        """The whole embedding counts as much as one moment."""
        spread = self.embedding.var(axis=0).sum() ** 0.5
        return np.hstack([self.moments, self.embedding / (spread or 1)])

    def _predict(self, targets: Floats) -> Floats:
        """Return held-out predictions, since the observed rows were not fitted to either.

        They are in the targets' sds, and from the moments alone unless the embedding helps.
        """
        targets = (targets - targets.mean(axis=0)) / (targets.std(axis=0) + 1e-12)
        ones, found = np.ones(len(targets)), []
        for x in self.moments, self._both:
            ((ridge, held_out),) = fit_ridges(
                x[None, 1:].copy(), targets, ones, [None], n_landmarks=512
            )
            found.append(np.vstack([ridge(x[:1]), held_out[0]]))
        plain, rich = (((each[1:] - targets) ** 2).mean(axis=0) for each in found)
        return np.where(rich < (1 - _EXPLAINED) * plain, found[1], found[0])


def _spreads(bags: Bags, means: Floats) -> list[Floats]:
    """Return log sds and, of a few columns, Fisher's z: on those scales errors are even."""
    x, n = bags.values - means[bag_of_row(bags)], bags.sizes[:, None]
    sds = np.sqrt(bag_totals(bags, x * x) / n)
    sds += 0.01 * sds[0] + 1e-9 * sds.mean(axis=0) + 1e-100
    pairs = zip(*np.triu_indices(x.shape[1] * (x.shape[1] <= _FEW_COLUMNS), 1), strict=True)
    correlations = (
        bag_totals(bags, x[:, [i]] * x[:, [j]]) / n / sds[:, [i]] / sds[:, [j]] for i, j in pairs
    )
    return [np.log(sds), *map(np.arctanh, correlations)]


def _tamed(x: Floats) -> Floats:
    """Standardise the columns, and pull in their far tails."""
    x = x - np.median(x, axis=0)
    spread = np.quantile(np.abs(x), 0.9, axis=0)
    return 8 * np.arcsinh(x / (5 * np.where(spread > 0, spread, np.abs(x).max(axis=0) + 1e-100)))


def _leading(x: Floats, most: int, least: float, *, observed: bool = True) -> Floats:
    """Return the first principal component, and up to `most` with a variance above `least`."""
    x = x - x[observed:].mean(axis=0)
    variances, axes = np.linalg.eigh(x[observed:].T @ x[observed:] / len(x))
    count = np.clip(np.sum(variances > least + 1e-9 * variances[-1]), 1, most)
    return x @ axes[:, -count:] / np.sqrt(variances[-count:].clip(1e-24))
