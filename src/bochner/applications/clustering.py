"""k-means from a sketch alone: decode the sketch into a mixture, then cluster the mixture."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, special
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

from bochner._arrays import Complex, Floats, Indices
from bochner._compute.moments import AXIS_FREQUENCIES
from bochner._compute.threads import serial_blas
from bochner._errors import DataWarning, InputError, check_count, listing
from bochner._random import Seed
from bochner.data.encoding import Encoding
from bochner.data.fitted import encode_points, layout_of
from bochner.embeddings.feature_map import PAIR_FREQUENCIES
from bochner.sketches.sketch import Sketch
from bochner.sketches.strata import StratifiedSketch

MAX_CLUSTERS = 50
_STARTS = 16  # of the search for each new component


@dataclass(frozen=True, eq=False)
class Clusters:
    """Cluster centres, the heaviest first.

    Attributes
    ----------
    centers, columns
        Shape (clusters, columns), in the data's own units; and the columns' names.
    weights
        The estimated share of the rows that lie nearest to each centre.
    unexplained
        The size of what the decoded mixture misses of the sketch, as a share of the sketch's size.
    """

    centers: Floats = field(repr=False)
    weights: Floats
    columns: tuple[str, ...]
    unexplained: float
    _named: bool = field(repr=False)

    def predict(self, rows: Any) -> Indices:
        """Return the number of each row's nearest centre."""
        origin = self.centers[0]
        encoding = Encoding(self.columns, tuple(origin), (1.0,) * len(origin), {})
        layout = layout_of(encoding, self.columns, named=self._named)
        x = encode_points(rows, "rows", layout, encoding)
        return pairwise_distances_argmin(x, self.centers - origin)


def sketch_kmeans(sketch: Sketch, n_clusters: int, *, rng: Seed = None) -> Clusters:
    """Find k-means centres and their weights from a sketch, without the rows.

    A mixture of Gaussians is fitted to the sketch's characteristic function, one component at a
    time, until there are twice as many as clusters. k-means then runs on draws from that mixture.
    Distances are in the data's own units, as in scikit-learn. Time grows with the square of
    `n_clusters`, and does not depend on the number of rows.

    References
    ----------
    Keriven, Tremblay, Traonmilin and Gribonval, "Compressive k-means", ICASSP 2017. Keriven,
    Bourrier, Gribonval and Pérez, "Sketching for large-scale learning of mixture models", 2018.

    Examples
    --------
    >>> import bochner as bo
    >>> x = np.random.default_rng(0).normal(size=(4000, 2))
    >>> x[:1000] += 10
    >>> found = sketch_kmeans(bo.sketch(x + 5, rng=0), 2, rng=0)
    >>> found.centers.round().tolist(), found.weights.round(2).tolist()
    ([[5.0, 5.0], [15.0, 15.0]], [0.75, 0.25])
    """
    if not isinstance(sketch, Sketch):
        raise InputError(
            f"`sketch` must be made by bochner.sketch(data); got {type(sketch).__name__}."
        )
    check_count("n_clusters", n_clusters, most=MAX_CLUSTERS)
    if isinstance(sketch, StratifiedSketch):
        raise InputError("Clusters are found in a sketch without `strata`.")
    encoding, generator = sketch.features.encoding, np.random.default_rng(rng)
    if encoding.levels:
        raise InputError(
            f"k-means needs numbers, but column {listing(encoding.levels)} of the sketch holds "
            "text. Sketch the data again with that column in `exclude`."
        )
    if sketch.values.n_rows < n_clusters:
        raise InputError(
            f"The sketch has {sketch.values.n_rows} row(s), too few for {n_clusters} clusters."
        )

    decoder = Decoder.of(sketch)
    if 2 * n_clusters * encoding.width > len(decoder.frequencies):
        raise InputError(
            f"{n_clusters} centres in {encoding.width} columns are more unknowns than the sketch's "
            f"{len(decoder.frequencies)} frequencies can fix. Use fewer clusters or columns."
        )
    with serial_blas():
        mixture = decoder.decode(max(2 * n_clusters, n_clusters + 8), generator)
    unexplained, by_chance = decoder.misfit(mixture, sketch.values.n_rows)
    if unexplained > max(0.01, by_chance):
        warnings.warn(
            f"The decoded mixture misses {unexplained:.1%} of the sketch, more than chance would, "
            "so the centres may be worse than those of k-means on the rows.",
            DataWarning,
            stacklevel=2,
        )

    points, shares = mixture.draw(1000, generator)
    mean, square = sketch.values.mean("moments").T
    points = np.where(square - mean**2 > 1e-12, points, mean)  # a constant column stays exact
    kmeans = KMeans(n_clusters, n_init=10, random_state=int(generator.integers(2**31)))
    labels = kmeans.fit_predict(points * encoding.scale, sample_weight=shares)
    weights = np.bincount(labels, shares, n_clusters) / shares.sum()
    order = np.argsort(-weights)
    centers = kmeans.cluster_centers_[order] + encoding.center
    return Clusters(centers, weights[order], encoding.numeric, unexplained, sketch.named)


@dataclass(frozen=True, eq=False)
class TiedMixture:
    """Component k has the means `means[k]` and the sds `sizes[k] * shape`.

    One shape for all keeps the unknowns fewer than a sketch's frequencies.
    """

    shape: Floats
    means: Floats
    sizes: Floats
    weights: Floats

    @classmethod
    def unpack(cls, flat: Floats, width: int) -> "TiedMixture":
        """Read the shape, and then each component's means, size and log weight."""
        parts = flat[width:].reshape(-1, width + 2)
        return cls(flat[:width], parts[:, :width], parts[:, -2], special.softmax(parts[:, -1]))

    def pack(self) -> Floats:
        parts = np.column_stack([self.means, self.sizes, np.log(self.weights + 1e-12)])
        return np.append(self.shape, parts)

    def draw(self, each: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return `each` points from every component, in mirrored pairs, and their weights."""
        noise = rng.standard_normal((each // 2, *self.means.shape))
        points = self.means + np.outer(self.sizes, self.shape) * np.concatenate([noise, -noise])
        return points.reshape(-1, len(self.shape)), np.tile(self.weights / each, each)


@dataclass(frozen=True, eq=False)
class Decoder:
    """Weighted least squares between a mixture's characteristic function and the sketch's, `phi`.

    Low frequencies have less sampling error, and so more `precision`. They are also what shows a
    small, distant cluster.
    """

    frequencies: Floats
    phi: Complex
    precision: Floats

    @classmethod
    def of(cls, sketch: Sketch) -> "Decoder":
        features, axes = sketch.features, np.eye(sketch.features.encoding.width)
        found = {**features.banks, "axes": AXIS_FREQUENCIES[:, None] * axes[:, None]}
        if len(features.pairs):
            found["pairs"] = PAIR_FREQUENCIES @ axes[features.pairs]
        frequencies = np.vstack([each.reshape(-1, len(axes)) for each in found.values()])
        phi = np.concatenate([sketch.values.mean(name).ravel() for name in found])
        return cls(frequencies, phi, 1 / (1.1 - np.abs(phi) ** 2))

    def decode(self, size: int, rng: np.random.Generator) -> TiedMixture:
        """Add components one at a time where the residual is, and adjust all after each."""
        d = self.frequencies.shape[1]
        mixture = TiedMixture(np.ones(d), np.zeros((1, d)), np.ones(1), np.ones(1))
        for _ in range(size - 1):
            mixture = TiedMixture.unpack(_minimize(self.loss, mixture.pack(), 80), d)
            mixture = self._grow(mixture, rng)
        return TiedMixture.unpack(_minimize(self.loss, mixture.pack(), 400), d)

    def misfit(self, mixture: TiedMixture, n_rows: int) -> tuple[float, float]:
        """Return the sizes of the residual and of sampling error, as shares of the sketch's."""
        power = np.abs(self.phi) ** 2
        squares = [self.loss(mixture.pack())[0], self.precision @ np.abs(1 - power) / n_rows]
        residual, sampling = np.sqrt(np.array(squares) / (self.precision @ power))
        return float(residual), float(sampling)

    def loss(self, flat: Floats) -> tuple[float, Floats]:
        """Return Σ precision · |φ_mixture − φ|² for a packed mixture, and its gradient."""
        mixture = TiedMixture.unpack(flat, self.frequencies.shape[1])
        shape, sizes, weights = mixture.shape, mixture.sizes, mixture.weights
        atoms, _, decay = self._atoms(shape, mixture.means, sizes)
        residual = weights @ atoms - self.phi
        pull = 2 * weights[:, None] * atoms * (self.precision * residual).conj()
        by_weight = pull.real.sum(axis=1)
        by_part = [
            -pull.imag @ self.frequencies,
            -pull.real @ decay * sizes,
            by_weight - weights * by_weight.sum(),
        ]
        by_shape = -(sizes**2) @ pull.real @ self.frequencies**2 * shape
        value = self.precision @ np.abs(residual) ** 2
        return float(value), np.append(by_shape, np.column_stack(by_part))

    def disagreement(self, flat: Floats, shape: Floats, residual: Complex) -> tuple[float, Floats]:
        """Return minus the summed correlation of candidates with the residual, and its gradient."""
        candidates = flat.reshape(-1, len(shape) + 1)
        terms, energy, decay = self._overlap(candidates, shape, residual)
        overlap, norm2 = terms.real.sum(axis=1), energy.sum(axis=1)
        by_size = (terms.real @ decay - overlap / norm2 * (energy @ decay)) * candidates[:, -1]
        gradient = np.column_stack([terms.imag @ self.frequencies, by_size]) / norm2[:, None] ** 0.5
        return -float(np.sum(overlap / norm2**0.5)), gradient.ravel()

    def _grow(self, mixture: TiedMixture, rng: np.random.Generator) -> TiedMixture:
        shape, sizes, weights = mixture.shape, np.abs(mixture.sizes), mixture.weights
        residual = self.phi - weights @ self._atoms(shape, mixture.means, sizes)[0]
        # Search from inside the wide components, and from all over the data. Starts are blurred,
        # since a narrow Gaussian feels nothing from afar.
        odds, unit = np.sqrt(weights) * sizes + 1e-12, np.sqrt(np.mean(shape**2)) + 1e-12
        parents = rng.choice(len(odds), _STARTS, p=odds / odds.sum())
        noise = rng.standard_normal((_STARTS, len(shape)))
        means = mixture.means[parents] + np.outer(sizes[parents], shape) * noise
        means[::3] = noise[::3]
        starts = np.column_stack([means, np.maximum(0.7 * sizes[parents], 0.3 / unit)])
        objective = partial(self.disagreement, shape=shape, residual=residual)
        found = _minimize(objective, starts.ravel(), 40).reshape(starts.shape)

        terms, energy, _ = self._overlap(found, shape, residual)
        overlap, norm2 = terms.real.sum(axis=1), energy.sum(axis=1)
        best = np.argmax(overlap / norm2**0.5)
        return TiedMixture(
            shape,
            np.vstack([mixture.means, found[best, :-1]]),
            np.append(sizes, found[best, -1]),
            np.append(weights, np.clip(overlap[best] / norm2[best], 1e-3, 0.5)),
        )

    def _overlap(
        self, candidates: Floats, shape: Floats, residual: Complex
    ) -> tuple[Complex, Floats, Floats]:
        """Return the terms of each candidate's product with the residual, and with itself."""
        atoms, moduli, decay = self._atoms(shape, candidates[:, :-1], candidates[:, -1])
        return atoms * (self.precision * residual).conj(), moduli**2 * self.precision + 1e-12, decay

    def _atoms(self, shape: Floats, means: Floats, sizes: Floats) -> tuple[Complex, Floats, Floats]:
        """Return each Gaussian's exp(i ω·mean − size²·decay/2), its modulus, and the decay."""
        decay = self.frequencies**2 @ shape**2
        angles = (means @ self.frequencies.T).astype(np.float32)  # NumPy vectorises float32 only
        moduli = np.exp(np.maximum(-0.5 * np.outer(sizes**2, decay), -30).astype(np.float32))
        return moduli * (np.cos(angles) + 1j * np.sin(angles)), moduli, decay


def _minimize(
    objective: Callable[[Floats], tuple[float, Floats]], start: Floats, steps: int
) -> Floats:
    options = {"maxiter": steps}
    return optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
