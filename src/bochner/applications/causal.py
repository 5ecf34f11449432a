"""Which of two columns causes the other, as classification of their embeddings.

Beside the embeddings stand the traces that a cause leaves: fit the effect's location and scale, and
look at what remains. In the true direction the remainder tends to be independent of the cause, and
the whole model the simpler of the two (Immer et al., ICML 2023; Strobl and Lasko, J. Comput. Sci.
2023).
"""

import warnings
from collections.abc import Iterable
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from numpy.typing import ArrayLike, NDArray
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.utils.validation import check_is_fitted

from bochner._arrays import Floats, mid_ranks
from bochner._compute.fourier import fourier_sums
from bochner._compute.threads import serial_blas
from bochner._errors import InputError, check_count, listing
from bochner._progress import track
from bochner._random import generator
from bochner.applications.pairs import distorted_pair, synthetic_pair, z_scores
from bochner.data.bags import Bags
from bochner.data.cells import detached
from bochner.data.table import as_matrix, spread_rows
from bochner.kernels import Gaussian

_MIN_ROWS = 20
MIN_PAIRS = 20
MAX_PAIRS = 200_000
_FOLDS = 3
_MARGIN = np.geomspace(0.3, 8, 16)
_JOINT = (Gaussian(1.0), Gaussian(0.4))
_COSINES = 8
N_TRACES = 21
_MOST_ROWS = 5_000
_TERMS = 12
_PENALTIES = np.geomspace(1e-4, 1e2, 10)


class CauseEffectClassifier(ClassifierMixin, BaseEstimator):
    """Guess from a sample of two numeric columns which one causes the other.

    Each pair is embedded by the characteristic functions of its two margins, of its joint sample,
    and of each column with the other's residuals. A location and scale are also fitted both ways,
    and what remains is scored for independence. Small neural networks learn the direction from
    these. Swapping the columns swaps the probabilities exactly, and units do not matter.

    It assumes that one column does cause the other: it cannot detect a common cause or
    independence. Half of the pairs on which its probabilities are calibrated are of a family that
    it never learned from, and that breaks its assumptions, as real pairs often do. If you give
    your own pairs, probabilities hold for pairs like those.

    Parameters
    ----------
    n_pairs
        How many synthetic pairs to train on, if `fit` is given none.
    random_state, progress
        The seed, and whether to show a bar.

    References
    ----------
    Lopez-Paz, Muandet, Schölkopf and Tolstikhin, "Towards a learning theory of cause-effect
    inference", ICML 2015.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> dose = rng.uniform(-2, 2, 500)
    >>> pair = np.column_stack([dose, dose**2 + rng.normal(0, 0.3, 500)])
    >>> model = CauseEffectClassifier(n_pairs=300, random_state=0).fit()
    >>> model.predict([pair, pair[:, ::-1]]).tolist()
    [1, 0]
    """

    def __init__(
        self, *, n_pairs: int = 20_000, random_state: Any = None, progress: bool = False
    ) -> None:
        self.n_pairs = n_pairs
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any = None, y: ArrayLike | None = None) -> Self:
        """Train on synthetic pairs, or on your own: `Bags` or a list of arrays of shape (n, 2).

        `y` is 1 where the first column is the cause and 0 where the second is. It defaults to
        `X.labels`.
        """
        rng = generator(self.random_state)
        pairs: Iterable[Floats]
        if synthetic := X is None and y is None:
            check_count("n_pairs", self.n_pairs, least=MIN_PAIRS, most=MAX_PAIRS)
            count, pairs = self.n_pairs, (synthetic_pair(rng) for _ in range(self.n_pairs))
        else:
            count = len(pairs := _oriented(X, y))
        frequencies = np.vstack([kernel.frequencies(24, 2, rng=rng) for kernel in _JOINT])
        shown = track(pairs, "Embedding pairs", show=self.progress, total=count)
        features = _embed(shown, frequencies)
        center, scale = features.mean(axis=(0, 1)), features.std(axis=(0, 1)) + np.float32(1e-3)
        features = (features - center) / scale

        # Each network's held-out third shows how far its log odds are to be believed.
        networks, scores, fold = [], np.empty(count), rng.permutation(count) % _FOLDS
        for k in track(range(_FOLDS), "Training", show=self.progress):
            # The traces alone carry over better to other kinds of pair, so they get a network too.
            own = [_train(features[:, fold != k, first:], rng) for first in (0, -2 * N_TRACES)]
            scores[fold == k] = _log_odds(own, features[:, fold == k])
            networks += own
        held_out: list[Floats] = [scores]
        if synthetic:  # a real pair may or may not be like these, and its features do not say which
            unlike = _embed((distorted_pair(rng) for _ in range(50 + count // 10)), frequencies)
            held_out.append(_log_odds(networks, (unlike - center) / scale))
        self.frequencies_, self.center_, self.scale_ = frequencies, center, scale
        self.networks_, self.slope_ = networks, _slope(held_out)
        self.classes_ = np.array([0, 1])
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return the log odds that each pair's first column causes its second."""
        check_is_fitted(self)
        features = _embed(_as_pairs(X), self.frequencies_)
        features = features[..., : len(self.center_)]  # a model of format 1 knows no traces
        return self.slope_ * _log_odds(self.networks_, (features - self.center_) / self.scale_)

    def predict_proba(self, X: Any) -> Floats:
        """Return shape (pairs, 2). Column 1 is the probability that the first causes the second."""
        return special.expit(self.decision_function(X)[:, None] * [-1, 1])

    def predict(self, X: Any) -> NDArray[np.int64]:
        """Return 1 for each pair whose first column is the likelier cause, and else 0."""
        return (self.decision_function(X) > 0).astype(np.int64)


def _as_pairs(data: Any) -> list[Floats]:
    """Columns go by position, not by name: their order is the question."""
    if isinstance(data, Bags):
        if data.layout.levels or data.weights is not None:
            raise InputError("The pairs must be two numeric columns, without row weights.")
    elif not (isinstance(data, list | tuple) or np.ndim(data) == 3) or not len(data):
        raise InputError("`X` must be `Bags` or a list of pairs. For one pair, pass [pair].")
    pairs: list[Floats] = [
        as_matrix(data[i], f"X[{i}]").astype(np.float64) for i in range(len(data))
    ]
    for i, pair in enumerate(pairs):
        if pair.shape[1] != 2 or len(pair) < _MIN_ROWS:
            raise InputError(
                f"`X[{i}]` has shape {pair.shape}; a pair needs 2 columns and {_MIN_ROWS} rows."
            )
        if not np.ptp(pair, axis=0).all():
            raise InputError(f"`X[{i}]` has a constant column, which shows no cause or effect.")
    return pairs


def _oriented(data: Any, y: ArrayLike | None) -> list[Floats]:
    """Return the user's pairs with the cause first."""
    pairs = _as_pairs(data)
    labels = np.asarray(getattr(data, "labels", None) if y is None else detached(y))
    if labels.shape != (len(pairs),) or not np.isin(labels, (0, 1)).all():
        raise InputError(
            f"`y` needs a 1 (the first column is the cause) or a 0 for each of {len(pairs):,} "
            f"pairs; got {listing(labels.ravel().tolist(), 4)}."
        )
    if len(pairs) < MIN_PAIRS:
        raise InputError(f"There are {len(pairs)} pairs to learn from; {MIN_PAIRS} are needed.")
    return [pair if label else pair[:, ::-1] for pair, label in zip(pairs, labels, strict=True)]


def _embed(pairs: Iterable[Floats], frequencies: Floats) -> NDArray[np.float32]:
    """Return shape (2, pairs, features): the pairs as they are, and with their columns swapped."""
    # Frequencies for the first column of a view alone, for its first two, and for its last two.
    omega = np.vstack([np.outer(_MARGIN, [1, 0, 0, 0]), np.kron(np.eye(2), frequencies)])
    parts, traced, stream = [], [], iter(pairs)
    with serial_blas():
        while batch := [[*map(_canonical, pair.T)] for pair in islice(stream, 64)]:
            views = [_view(*columns) for x, y in batch for columns in ((x, y), (y, x))]
            sizes = np.array([len(rows) for rows, _ in views])
            offsets = np.append(0, np.cumsum(sizes))
            rows = np.vstack([rows for rows, _ in views])
            phi = fourier_sums(rows, omega, offsets=offsets, n_jobs=1) / sizes[:, None]
            part = np.column_stack([phi.real, phi.imag, [spread for _, spread in views]])
            parts.append(part.astype(np.float32).reshape(len(batch), 2, -1))
            traced.append(np.array([(traces(x, y), traces(y, x)) for x, y in batch], np.float32))
    kinds = map(np.concatenate, (parts, traced))
    return np.dstack([np.stack([both, both[:, ::-1]]).reshape(2, len(both), -1) for both in kinds])


def _canonical(column: Floats) -> Floats:
    """Standardise a column and turn its longer tail to the right, so that units drop out."""
    x = z_scores(np.ascontiguousarray(column))
    return x if (x * x) @ x >= 0 else -x


def _view(x: Floats, y: Floats) -> tuple[Floats, float]:
    """Return x, y, x's ranks and y's residuals from a smooth curve in x; and their log spread."""
    ranks = mid_ranks(x) / len(x)
    basis = np.vstack([x, cosines(ranks, _COSINES).T])
    residuals = y - np.linalg.solve(basis @ basis.T + 0.1 * np.eye(len(basis)), basis @ y) @ basis
    rows = np.column_stack([x, y, (ranks - 0.5) * 12**0.5, z_scores(residuals)])
    return rows, float(np.log(residuals.std() + 0.01))


def _train(features: NDArray[np.float32], rng: np.random.Generator) -> list[NDArray[np.float32]]:
    """Fit a network to tell `features[0]` from `features[1]`. Return its weights and biases."""
    n = features.shape[1]
    network = MLPClassifier(
        (128, 32),
        alpha=0.4,
        batch_size=min(200, n // 4),
        max_iter=25,
        random_state=int(rng.integers(2**31)),
    )
    with warnings.catch_warnings(), serial_blas():
        warnings.simplefilter("ignore", ConvergenceWarning)  # stopping early is the intent
        # scikit-learn turns Ctrl-C into a warning and a half-trained network.
        warnings.filterwarnings("error", "Training interrupted")
        try:
            network.fit(features.reshape(2 * n, -1), np.repeat([1, 0], n))
        except UserWarning:
            raise KeyboardInterrupt from None
    return [np.vstack(layer) for layer in zip(network.coefs_, network.intercepts_, strict=True)]


def _slope(families: list[Floats]) -> float:
    """Return the factor that calibrates scores of true directions. Each family weighs the same."""
    scores = np.concatenate(families)
    weights = np.concatenate([np.full(len(f), len(families[0]) / len(f)) for f in families])
    both, truth = np.append(scores, -scores)[:, None], np.repeat([1, 0], len(scores))
    fitted = LogisticRegression(fit_intercept=False).fit(both, truth, np.tile(weights, 2))
    return float(max(fitted.coef_.item(), 0))


def _log_odds(networks: list[list[NDArray[np.float32]]], features: NDArray[np.float32]) -> Floats:
    """Return half the networks' mean output for each pair, less half that for the swapped pair."""

    def output(layers: list[NDArray[np.float32]], z: NDArray[np.float32]) -> Floats:
        z = z[:, 1 - len(layers[0]) :].copy()  # a narrow network reads the last features
        for layer in layers[:-1]:
            z = np.maximum(z @ layer[:-1] + layer[-1], 0)
        return (z @ layers[-1][:-1] + layers[-1][-1])[:, 0].astype(np.float64)

    forward, backward = (np.mean([output(each, z) for each in networks], axis=0) for z in features)
    return (forward - backward) / 2


def cosines(ranks: Floats, count: int) -> Floats:
    """Return cos(kπ·rank) from k = 0: the smoothest functions of a column, whatever its shape."""
    return np.asarray(chebvander(np.cos(np.pi * ranks), count - 1), np.float64)


def traces(x: Floats, y: Floats) -> list[float]:
    """Return `N_TRACES` numbers on how well standardised x explains y."""
    if len(x) > _MOST_ROWS:
        rows = np.lexsort((y, x))[spread_rows(len(x), _MOST_ROWS)]
        x, y = x[rows], y[rows]
    of_x = cosines(mid_ranks(x) / len(x), _TERMS)
    basis = np.column_stack([x, of_x])
    additive = y - _smooth(basis, y, np.ones(len(x)))
    floor = 0.2 * np.abs(additive).mean() + 1e-3
    scale = np.exp(_smooth(basis, np.log(np.abs(additive) + floor), np.ones(len(x))))
    scaled = (y - _smooth(basis, y, np.mean(scale**-2) ** -1 / scale**2)) / scale
    found = [_entropy(x), np.log(np.ptp(x) + 1e-3), np.log(len(np.unique(x)) / len(x))]
    found += [np.log(scale).mean(), np.log(scale).std(), np.log(len(x))]
    for remainder in y - x * (x @ y) / len(x), additive, scaled:
        found += [np.log(remainder.std() + 1e-3), _entropy(remainder), *_hsic(of_x, remainder)]
    return found


def _smooth(basis: Floats, y: Floats, weights: Floats) -> Floats:
    """Regress with a penalty on curvature, which generalised cross-validation chooses."""
    gram, moments = basis.T * weights @ basis, basis.T @ (weights * y)
    roughness = np.diag(np.append(0, np.arange(_TERMS)) ** 4 + 1e-2)
    inverses = np.linalg.inv(gram + _PENALTIES[:, None, None] * roughness)
    fitted = inverses @ moments @ basis.T
    free = len(y) - 1.4 * np.einsum("pij,ji->p", inverses, gram)
    return fitted[np.argmin((y - fitted) ** 2 @ weights / free.clip(1) ** 2)]


def _hsic(of_x: Floats, remainder: Floats) -> Floats:
    """Return the log HSIC of ranks, for a smooth, a middling and a rough kernel."""
    others = cosines(mid_ranks(remainder.round(9)) / len(remainder), _TERMS)[:, 1:]
    squares = (of_x[:, 1:].T @ (others - others.mean(axis=0)) / len(others)) ** 2
    spectra = np.arange(1.0, _TERMS) ** -np.array([[2], [1], [0]])
    return np.log(np.vecdot(spectra @ squares, spectra) + 1e-6)


def _entropy(x: Floats) -> float:
    """Vasicek's estimate from spacings, for a standard deviation of 1."""
    ordered, m = np.sort(z_scores(x)), round(len(x) ** 0.5 / 2)
    return float(np.log((ordered[2 * m :] - ordered[: -2 * m] + 1e-3) * len(x) / (2 * m)).mean())
